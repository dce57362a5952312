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
use form::Sum;
use library::Library;
use population::{Population, Rounds};
use rules::Rules;
use samples::Samples;

use super::numeric::least_by;
use crate::spec::Symbolic;

/// The candidates that one search may fit, unless the spec says otherwise.
const BUDGET: usize = 2000;
/// Enough for the first formulas and their nearest neighbours.
const BRIEF_BUDGET: usize = 150;
/// Structures are sought on this many rows: several for each constant, yet few enough to stay in the cache.
const SEARCH_ROWS: usize = 96;
/// The best structures found there are compared on all rows.
const FINALISTS: usize = 12;
/// A formula this cheap has one term with no constant in it. Those are all tried at the start, so none is cheaper.
const SIMPLEST_TUNABLE_COST: f64 = 5.5;
const WIDE: Rounds = Rounds { parents: 6, changes: 3, patience: 0.2 };
/// The changes of each kind that are fitted for the first parents, from which most laws are one step away.
const FIRST_CHANGES: usize = 12;
/// For all rows, where a round costs far more.
const NARROW: Rounds = Rounds { parents: 1, changes: 2, patience: 0.0 };

/// The cheapest formula within the tolerance or, if there is none, the one with the shortest description of the rows.
fn search(samples: &Samples, domain: &Symbolic, hints: &[Sum]) -> Fit {
    let (rules, budget) = (Rules(domain), domain.budget.unwrap_or(BUDGET));
    let mut all = Population::new(samples, rules, usize::MAX);
    if samples.rows() == 0 {
        return all.best().clone();
    }
    all.offer(hints.iter().cloned());
    all.offer(explore(&samples.subset(SEARCH_ROWS, domain.seed), rules, budget, hints));
    if all.solved_at().is_none() && samples.rows() > SEARCH_ROWS && budget >= BUDGET {
        // A weak term may stand out from the noise only now.
        let library = Library::plain(samples, rules);
        all.offer(seeds::polynomials(samples, &library));
        all.evolve(&library, NARROW);
    }
    simplified(samples, all.best().clone(), |sum| rules.allows(sum))
}

/// Like [`search`], but quick: it refits the hints, and searches briefly only if none is then within the tolerance.
fn revise(samples: &Samples, domain: &Symbolic, hints: &[Sum]) -> Fit {
    let mut all = Population::new(samples, Rules(domain), usize::MAX);
    all.offer(hints.iter().cloned());
    if all.solved_at().is_some() {
        return simplified(samples, all.best().clone(), |sum| Rules(domain).allows(sum));
    }
    let budget = domain.budget.unwrap_or(BUDGET).min(BRIEF_BUDGET);
    search(samples, &Symbolic { budget: Some(budget), ..domain.clone() }, hints)
}

/// The best structures for a few rows. The stages grow dearer, and stop once no cheaper solution is likely.
fn explore(samples: &Samples, rules: Rules, budget: usize, hints: &[Sum]) -> Vec<Sum> {
    let mut population = Population::new(samples, rules, budget);
    let mut library = Library::plain(samples, rules);
    population.offer(hints.iter().cloned().chain(seeds::polynomials(samples, &library)));
    population.offer(seeds::plain_sums(samples, rules, &library));
    if population.solved_at().is_none_or(|cost| cost > SIMPLEST_TUNABLE_COST) {
        library.add_tunable(samples, rules);
        population.offer(seeds::inverted(samples, rules, &library));
        // Most laws are linear but for one term, which stands out best beside all the linear ones.
        population.vary(&library, &[0, 1].map(|degree| seeds::full_polynomial(&library, degree)), FIRST_CHANGES);
        population.evolve(&library, WIDE);
    }
    population.leaders(FINALISTS)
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
