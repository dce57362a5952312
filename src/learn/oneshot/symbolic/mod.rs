//! Symbolic regression: the cheapest formula of a domain that explains some rows. `docs/symbolic.md` has the method.

mod basis;
mod evaluate;
mod finish;
mod fit;
mod form;
mod library;
mod moves;
mod population;
mod pursuit;
mod regressor;
mod rules;
mod samples;
mod seeds;
#[cfg(test)]
mod tests;

pub(super) use regressor::SymbolicRegressor;

use fit::{Fit, ROUGH, THOROUGH};
use form::{Sum, Term};
use library::Library;
use population::{Population, Rounds};
use rules::Rules;
use samples::Samples;

use crate::numeric::least_by;
use crate::spec::Symbolic;

/// The candidates that one search may fit, unless the spec says otherwise.
const BUDGET: usize = 2000;
/// Enough for the first formulas and their nearest neighbours.
const BRIEF_BUDGET: usize = 150;
/// Structures are first sought on this many rows: several for each constant, yet few enough to stay in the cache.
const FEW_ROWS: usize = 96;
/// They are then refined on this many, where a weaker term stands out from the noise.
const MORE_ROWS: usize = 512;
/// The best structures of one stage that go on to the next.
const FINALISTS: usize = 12;
/// A formula this cheap has one term with no constant in it. Those are all tried at the start, so none is cheaper.
const SIMPLEST_TUNABLE_COST: f64 = 5.5;
/// The changes of each kind that are fitted for the first parents, from which most laws are one step away.
const FIRST_CHANGES: usize = 12;
const ON_FEW_ROWS: Rounds = Rounds { parents: 6, changes: 3, patience: 0.2 };
/// A round costs five times as much there.
const ON_MORE_ROWS: Rounds = Rounds { parents: 2, changes: 3, patience: 0.0 };
/// A revised formula may cost this much more than its hints together: one more term. With many more, one polynomial
/// would follow two short segments of different modes.
const MOST_GROWTH: f64 = 8.0;

/// The cheapest formula within the tolerance or, if there is none, the one with the shortest description of the rows.
fn search(samples: &Samples, domain: &Symbolic, hints: &[Sum]) -> Fit {
    let (rules, budget) = (Rules(domain), domain.budget.unwrap_or(BUDGET));
    let mut all = Population::new(samples, rules, usize::MAX);
    if samples.rows() == 0 {
        return all.best().clone();
    }
    let few = samples.subset(FEW_ROWS, domain.seed);
    let first = explore(&few, rules, budget, hints);
    all.offer(hints.iter().cloned().chain(first.leaders(FINALISTS)));
    // Without noise, more rows help only if the few have missed a part of the data.
    let more_may_help = samples.rows() > FEW_ROWS && (!samples.exact || first.solved_at().is_some());
    if all.solved_at().is_none() && more_may_help {
        let more = samples.subset(MORE_ROWS, domain.seed);
        let mut second = Population::new(&more, rules, first.budget().max(budget.min(BRIEF_BUDGET)));
        let mut library = Library::plain(&more, rules);
        second.offer(all.leaders(FINALISTS).into_iter().chain(seeds::plain_sums(&more, rules, &library)));
        library.add_tunable(&more, rules);
        second.evolve(&library, ON_MORE_ROWS);
        all.offer(second.leaders(FINALISTS).into_iter().chain(seeds::polynomials(&more, &library)));
        all.offer([with_linear_terms(&all.best().sum, domain)]);
    }
    simplified(samples, all.best().clone(), |sum| rules.allows(sum))
}

/// Like [`search`], but quick, for rows that the hints nearly explain. It refits them, with any linear term that they
/// lack. If that fails on exact rows, it searches briefly.
fn revise(samples: &Samples, domain: &Symbolic, hints: &[Sum]) -> Fit {
    let mut all = Population::new(samples, Rules(domain), usize::MAX);
    all.offer(hints.iter().cloned());
    if all.solved_at().is_none() {
        all.offer([with_linear_terms(&all.best().sum, domain)]);
    }
    if all.solved_at().is_none() && samples.exact {
        let budget = domain.budget.unwrap_or(BUDGET).min(BRIEF_BUDGET);
        let found = search(samples, &Symbolic { budget: Some(budget), ..domain.clone() }, hints);
        if found.cost <= hints.iter().map(Sum::cost).sum::<f64>() + MOST_GROWTH {
            return found;
        }
    }
    Fit::new(samples, all.best().sum.clone(), THOROUGH).unwrap_or_else(|| all.best().clone())
}

fn with_linear_terms(sum: &Sum, domain: &Symbolic) -> Sum {
    let linear = Sum::of(domain.variables.iter().map(|&id| Term::variable(id, 1)).chain([Term::default()]));
    Sum([linear.0, sum.0.clone()].concat())
}

/// The structures that suit a few rows. The steps grow dearer, and stop once no cheaper solution is likely.
fn explore<'a>(samples: &'a Samples, rules: Rules<'a>, budget: usize, hints: &[Sum]) -> Population<'a> {
    let mut population = Population::new(samples, rules, budget);
    let mut library = Library::plain(samples, rules);
    population.offer(hints.iter().cloned().chain(seeds::polynomials(samples, &library)));
    population.offer(seeds::plain_sums(samples, rules, &library));
    if population.solved_at().is_none_or(|cost| cost > SIMPLEST_TUNABLE_COST) && population.budget() > 0 {
        library.add_tunable(samples, rules);
        population.offer(seeds::inverted(samples, rules, &library));
        // Most laws are linear but for one term, which stands out best beside all the linear ones.
        population.vary(&library, &[0, 1].map(|degree| seeds::full_polynomial(&library, degree)), FIRST_CHANGES);
        population.evolve(&library, ON_FEW_ROWS);
    }
    population
}

/// Takes parts away while that improves the score, and fits the constants to the end.
fn simplified(samples: &Samples, mut best: Fit, allows: impl Fn(&Sum) -> bool) -> Fit {
    // Without inner constants, the fit has already dropped all that can go.
    while best.sum.constants() > best.sum.0.len() {
        best = Fit::new(samples, best.sum.clone(), THOROUGH).unwrap_or(best);
        let fits =
            moves::reductions(&best.sum).into_iter().filter(&allows).filter_map(|sum| Fit::new(samples, sum, ROUGH));
        match least_by(fits, |fit| fit.score).filter(|fit| fit.score < best.score && fit.cost < best.cost) {
            Some(simpler) => best = simpler,
            None => break,
        }
    }
    best
}
