//! The neighbours of a formula: one part added, exchanged or taken away.
//!
//! There are thousands of ways to add or exchange a part. Each is first judged by one linearised least squares step,
//! which costs a few dot products, and only the best few of each kind are fitted.

use std::f64::consts::FRAC_PI_2;
use std::slice::from_ref;

use super::basis::{Basis, CANCELLED, add_scaled};
use super::evaluate::{Site, multiply, sites, total};
use super::fit::{Constant, Solved, constants};
use super::form::{CONSTANT_COST, Factor, Sum, Term, is_fitted};
use super::library::{Entry, Library};
use super::samples::Samples;
use crate::expr::Func;
use crate::numeric::dot;
use crate::numeric::least_by;

/// Factors are picked from this many of the cheapest monomials, and so are the terms of inner sums.
const FACTOR_MONOMIALS: usize = 48;
/// A new term is a function times one of at most this many of the cheapest monomials.
const MULTIPLIERS: usize = 6;

/// A formula to fit, with the sum of squared residuals that it promises.
pub(super) struct Proposal {
    pub sum: Sum,
    pub squares: f64,
}

impl From<Sum> for Proposal {
    fn from(sum: Sum) -> Self {
        Self { sum, squares: f64::INFINITY }
    }
}

/// A place where a library entry times `base` can become a term.
struct Opening<'a> {
    site: &'a Site<'a>,
    /// The terms of the site's sum that the new one replaces.
    replaced: std::ops::Range<usize>,
    base: Term,
    /// The site's weights times the values of `base`.
    weights: Vec<f64>,
    /// Spans what refitting the other constants can do.
    basis: Basis,
    /// What is left to explain after that.
    residual: Vec<f64>,
}

struct Change<'a> {
    opening: &'a Opening<'a>,
    entry: &'a Entry,
    coefficient: f64,
    squares: f64,
    score: f64,
}

/// Formulas with a term added, or with a factor added or exchanged: the `count` most promising of each kind.
pub(super) fn extensions(samples: &Samples, library: &Library, parent: &Sum, count: usize) -> Vec<Proposal> {
    let Some(solved) = Solved::new(samples, parent.clone()) else { return Vec::new() };
    let sites = sites(samples, &solved.sum, &solved.terms);
    let around = Around { samples, solved: &solved, constants: constants(samples, &sites) };
    let openings: Vec<Opening> = sites.iter().flat_map(|site| around.openings(site, library)).collect();
    // Changes compete only with their own kind: one with a constant still to tune promises less than it will give.
    let mut kinds: [Vec<Change>; 8] = Default::default();
    for opening in &openings {
        let (is_inner, is_addition) = (!opening.site.path.is_empty(), opening.replaced.is_empty());
        let kind = 4 * usize::from(is_inner) + 2 * usize::from(is_addition);
        let every_monomial = is_addition && !is_inner && opening.base.0.is_empty();
        let monomials = library.monomials.iter().take(if every_monomial { usize::MAX } else { FACTOR_MONOMIALS });
        let functions = library.functions.iter().filter(|_| opening.site.path.len() <= 1);
        kinds[kind].extend(opening.changes(samples, count, monomials.chain(functions).map(from_ref)));
        if opening.site.path.len() + usize::from(is_addition) <= 1 {
            kinds[kind + 1].extend(opening.changes(samples, count, library.tunable.iter().map(Vec::as_slice)));
        }
    }
    let mut proposals: Vec<Proposal> = Vec::new();
    for mut changes in kinds {
        changes.sort_by(|a, b| a.score.total_cmp(&b.score));
        let mut keys = vec![parent.key()];
        let distinct = changes.iter().map(|change| change.proposal(&solved.sum)).filter(|proposal| {
            let key = proposal.sum.key();
            !keys.contains(&key) && (keys.push(key), true).1
        });
        proposals.extend(distinct.take(count));
    }
    proposals
}

struct Around<'a> {
    samples: &'a Samples,
    solved: &'a Solved,
    constants: Vec<Constant>,
}

impl Around<'_> {
    fn openings<'a>(&self, site: &'a Site<'a>, library: &Library) -> Vec<Opening<'a>> {
        let mut openings = Vec::new();
        let mut open = |replaced, base, weights| openings.push(self.opening(site, replaced, base, weights));
        let times = |values: &[f64]| {
            let mut weights = site.weights.clone();
            multiply(&mut weights, values, 1);
            weights
        };
        let multipliers = library.monomials.iter().filter(|entry| entry.cost <= f64::from(site.path.is_empty()));
        multipliers.take(MULTIPLIERS).for_each(|entry| open(0..0, entry.term.clone(), times(&entry.values)));
        for (index, ((_, term), values)) in site.sum.0.iter().zip(site.terms).enumerate() {
            open(index..index + 1, term.clone(), times(&values.product));
            for factor in 0..term.0.len() {
                open(index..index + 1, term.without(factor), values.weighted(term, &site.weights, Some(factor)));
            }
        }
        if site.path.is_empty() && site.sum.0.len() > 1 {
            let whole = total(self.samples, site.sum, site.terms);
            open(0..site.sum.0.len(), Term::nested(None, site.sum.clone(), 1), times(&whole));
        }
        openings
    }

    fn opening<'a>(
        &self,
        site: &'a Site<'a>,
        replaced: std::ops::Range<usize>,
        base: Term,
        weights: Vec<f64>,
    ) -> Opening<'a> {
        let mut residual = self.solved.residual.clone();
        for index in replaced.clone() {
            add_scaled(
                &mut residual,
                site.sum.0[index].0,
                &self.samples.column(&site.weights, &site.terms[index].product),
            );
        }
        let is_replaced = |constant: &&Constant| {
            let term = constant.path.get(site.path.len()).map_or(constant.term, |(term, _)| *term);
            constant.path.starts_with(&site.path) && replaced.contains(&term)
        };
        let mut basis = Basis::default();
        self.constants
            .iter()
            .filter(|constant| !is_replaced(constant))
            .for_each(|kept| _ = basis.push(kept.column.clone()));
        basis.deflate(&mut residual);
        Opening { site, replaced, base, weights, basis, residual }
    }
}

impl<'a> Opening<'a> {
    /// For each list of entries, the change that promises most.
    fn changes(&'a self, samples: &Samples, count: usize, lists: impl Iterator<Item = &'a [Entry]>) -> Vec<Change<'a>> {
        let before = dot(&self.residual, &self.residual);
        let freed: f64 =
            self.site.sum.0[self.replaced.clone()].iter().map(|(_, term)| CONSTANT_COST + term.cost()).sum();
        let cost = CONSTANT_COST + self.base.cost() - freed;
        let mut column = Vec::new();
        let mut change = |entry: &'a Entry| {
            samples.fill_column(&mut column, &self.weights, &entry.values);
            let (length, along) = (dot(&column, &column), dot(&column, &self.residual));
            let left =
                length - self.basis.directions.iter().map(|direction| dot(direction, &column).powi(2)).sum::<f64>();
            let squares = (before - along * along / left).max(0.0);
            (left > CANCELLED * length).then_some(Change {
                opening: self,
                entry,
                coefficient: along / left,
                squares,
                score: 0.0,
            })
        };
        let best = lists.filter_map(|list| least_by(list.iter().filter_map(&mut change), |change| change.squares));
        let mut changes: Vec<Change> = best
            .map(|change| Change { score: samples.score(change.squares, cost + change.entry.cost), ..change })
            .collect();
        changes.sort_by(|a, b| a.score.total_cmp(&b.score));
        // One of them may give the parent again.
        changes.truncate(count + 1);
        changes
    }
}

impl Change<'_> {
    fn proposal(&self, parent: &Sum) -> Proposal {
        let Opening { site, replaced, base, .. } = self.opening;
        let summand = (self.coefficient, base.times(&self.entry.term));
        let sum = parent.edited(&site.path, |sum| _ = sum.0.splice(replaced.clone(), [summand]));
        Proposal { sum: sum.normalized(), squares: self.squares }
    }
}

/// Every formula with a part taken away or made simpler.
pub(super) fn reductions(parent: &Sum) -> Vec<Sum> {
    let mut found = Vec::new();
    for (path, sum) in parent.sums() {
        for (index, (coefficient, term)) in sum.0.iter().enumerate() {
            if sum.0.len() > 1 {
                found.push(parent.edited(&path, |sum| _ = sum.0.remove(index)));
            }
            if !path.is_empty() && is_fitted(*coefficient) {
                found.push(parent.edited(&path, |sum| sum.0[index].0 = coefficient.signum()));
            }
            let simpler = (0..term.0.len()).flat_map(|factor| simpler_factors(term, factor));
            found.extend(simpler.map(|simpler| parent.edited(&path, |sum| sum.0[index].1 = simpler)));
        }
    }
    found.into_iter().map(Sum::normalized).collect()
}

/// The term with one function left out, or with a wave's phase of a quarter turn traded for the other wave.
fn simpler_factors(term: &Term, index: usize) -> Vec<Term> {
    let (Factor::Nested(func, sum), exponent) = &term.0[index] else { return Vec::new() };
    let rest = term.without(index);
    let mut found = vec![rest.clone()];
    if let (Some(wave @ (Func::Sin | Func::Cos)), [(phase, constant), others @ ..]) = (func, &sum.0[..])
        && constant.0.is_empty()
        && phase.abs() > FRAC_PI_2 / 2.0
    {
        let other = if *wave == Func::Sin { Func::Cos } else { Func::Sin };
        found.push(rest.times(&Term::nested(Some(other), Sum(others.to_vec()), *exponent)));
    }
    found
}

/// Other ways to write a formula, and its functions at other powers. No single small change leads to these.
pub(super) fn rewritings(parent: &Sum) -> Vec<Sum> {
    let mut found = Vec::new();
    for (index, (coefficient, term)) in parent.0.iter().enumerate() {
        for (position, (factor, exponent)) in term.0.iter().enumerate() {
            let Factor::Nested(func, sum) = factor else { continue };
            let rest = term.without(position);
            let powers: &[(Option<Func>, i32)] = match (func, exponent) {
                (None, -1) => &[(None, -2), (Some(Func::Sqrt), -1), (Some(Func::Sqrt), -3)],
                (None, -2) | (Some(Func::Sqrt), ..0) => &[(None, -1), (Some(Func::Sqrt), -3)],
                (Some(Func::Sin | Func::Cos | Func::Log), 1) => &[(*func, 2), (*func, -1)],
                _ => &[],
            };
            let raised = powers.iter().map(|&(func, exponent)| rest.times(&Term::nested(func, sum.clone(), exponent)));
            found.extend(raised.map(|term| parent.edited(&[], |sum| sum.0[index].1 = term)));
            found.extend(gathered(parent, &Term(vec![(factor.clone(), *exponent)])));
            if (*func, *exponent) == (None, 1) {
                let summands = sum.0.iter().map(|(weight, term)| (coefficient * weight, rest.times(term)));
                let opened = parent.edited(&[], |sum| _ = sum.0.splice(index..=index, summands));
                // Beside the whole part of an improper fraction, a fit drops what long division would.
                let whole =
                    Term(rest.0.iter().filter(|(factor, _)| matches!(factor, Factor::Var(_))).cloned().collect());
                found.extend([opened.edited(&[], |sum| sum.0.push((1.0, whole))), opened]);
            }
        }
    }
    found.into_iter().map(Sum::normalized).collect()
}

/// The formula with `common` taken out of the terms that have such a factor, if several do: `a/b + c/b` as `(a + c)/b`.
fn gathered(parent: &Sum, common: &Term) -> Option<Sum> {
    let (mut sharing, mut others) = (Sum::default(), Sum::default());
    for (coefficient, term) in &parent.0 {
        match term.0.iter().position(|factor| Term(vec![factor.clone()]).key() == common.key()) {
            Some(position) => sharing.0.push((*coefficient, term.without(position))),
            None => others.0.push((*coefficient, term.clone())),
        }
    }
    let several = sharing.0.len() > 1;
    others.0.push((1.0, Term::nested(None, sharing, 1).times(common)));
    several.then_some(others)
}
