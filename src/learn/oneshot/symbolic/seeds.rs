//! First formulas, from regressions that are linear or can be made so.

use rayon::prelude::*;

use super::evaluate::multiply;
use super::form::{CONSTANT_COST, Sum, Term};
use super::library::{Entry, Library};
use super::pursuit::{Beam, Choice, Column, pursue};
use super::rules::Rules;
use super::samples::Samples;
use crate::expr::Func;
use crate::numeric::dot;

/// For weighted sums. It goes deeper than a law is long, since wrong first choices are dropped only afterwards.
const SUMS: Beam = Beam { width: 8, depth: 12 };
/// For the sum inside a function or a quotient, of which many are tried.
const INNER_SUMS: Beam = Beam { width: 4, depth: 5 };
/// How many choices of each length become seeds.
const SEEDS_PER_LENGTH: usize = 3;
/// Products of a function and a small monomial are tried up to this many, cheapest first.
const MOST_PRODUCTS: usize = 600;
/// The terms of an inner sum are picked from this many of the cheapest.
const INNER_TERMS: usize = 120;
/// Full polynomials are fitted up to this many terms. Dropping the needless ones costs the cube of that.
const MOST_FULL_TERMS: usize = 36;
/// A monomial of one or two variables costs no more than this.
const SMALL: f64 = 2.0;

fn column(samples: &Samples, weights: &[f64], entry: &Entry) -> Column {
    Column { values: samples.column(weights, &entry.values), cost: CONSTANT_COST + entry.cost }
}

fn best(choices: Vec<Vec<Choice>>, count: usize) -> impl Iterator<Item = Choice> {
    choices.into_iter().flat_map(move |of_length| of_length.into_iter().take(count))
}

fn chosen(choice: &Choice, entries: &[&Entry]) -> Sum {
    Sum(choice.terms.iter().map(|&(coefficient, index)| (coefficient, entries[index].term.clone())).collect())
}

fn sparse_sums(samples: &Samples, entries: &[&Entry]) -> Vec<Sum> {
    let columns: Vec<Column> = entries.iter().map(|entry| column(samples, &samples.kernel, entry)).collect();
    best(pursue(samples, &columns, &samples.target, SUMS), SEEDS_PER_LENGTH)
        .map(|choice| chosen(&choice, entries))
        .collect()
}

/// The degree of a term of a polynomial.
fn degree(term: &Term) -> Option<i32> {
    term.0.iter().map(|(_, exponent)| (*exponent > 0).then_some(*exponent)).sum()
}

fn polynomial_terms(library: &Library) -> impl Iterator<Item = &Entry> {
    library.monomials.iter().filter(|entry| degree(&entry.term).is_some())
}

/// The polynomial with every term up to this degree.
pub(super) fn full_polynomial(library: &Library, most: i32) -> Sum {
    Sum::of(polynomial_terms(library).filter(|entry| degree(&entry.term) <= Some(most)).map(|entry| entry.term.clone()))
}

/// Sparse polynomials, and full ones: on correlated variables, dropping terms finds what adding them misses.
pub(super) fn polynomials(samples: &Samples, library: &Library) -> Vec<Sum> {
    let full = (0..=4).map(|most| full_polynomial(library, most));
    let full = full.filter(|sum| sum.0.len() <= MOST_FULL_TERMS.min(samples.rows() - 1).max(1));
    full.chain(sparse_sums(samples, &polynomial_terms(library).collect::<Vec<_>>())).collect()
}

/// Sparse sums of all the terms that hold no constant.
pub(super) fn plain_sums(samples: &Samples, rules: Rules, library: &Library) -> Vec<Sum> {
    let simple = || library.functions.iter().filter(|entry| entry.cost == library.functions[0].cost);
    let small = library.monomials.iter().filter(|entry| entry.cost > 0.0 && entry.cost <= SMALL).chain(simple());
    let mut pairs: Vec<(&Entry, &Entry)> = small.flat_map(|a| simple().map(move |b| (a, b))).collect();
    pairs.sort_by(|a, b| (a.0.cost + a.1.cost).total_cmp(&(b.0.cost + b.1.cost)));
    let product = |(a, b): (&Entry, &Entry)| {
        let (term, mut values) = (a.term.times(&b.term), a.values.clone());
        multiply(&mut values, &b.values, 1);
        Entry { cost: term.cost(), term, values }
    };
    let products: Vec<Entry> =
        pairs.into_iter().take(MOST_PRODUCTS).map(product).filter(|entry| rules.allows_term(&entry.term)).collect();
    let entries: Vec<&Entry> = library.monomials.iter().chain(&library.functions).chain(&products).collect();
    if entries.len() == polynomial_terms(library).count() { Vec::new() } else { sparse_sums(samples, &entries) }
}

/// Quotients, roots and exponentials of sums.
///
/// Solving `y = m*g(sum)` for the sum makes it a linear regression. That treats `y` as constant across a row's nodes
/// and as free of noise, which is good enough for a start.
pub(super) fn inverted(samples: &Samples, rules: Rules, library: &Library) -> Vec<Sum> {
    let weights = samples.column(&samples.kernel, &vec![1.0; samples.kernel.len()]);
    let level = samples.target.iter().zip(weights).map(|(target, weight)| target / weight);
    let level: Vec<f64> = level.flat_map(|y| std::iter::repeat_n(y, samples.nodes_per_row)).collect();
    let mut entries: Vec<&Entry> = library.monomials.iter().chain(&library.functions).collect();
    entries.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    entries.truncate(INNER_TERMS);
    let inverse =
        Inverse { samples, level, entries, polynomial: polynomial_terms(library).take(INNER_TERMS / 2).collect() };
    let small: Vec<&Entry> =
        polynomial_terms(library).filter(|entry| entry.cost <= SMALL).take(INNER_TERMS / 8).collect();
    let allowed = |func, exponent| rules.allows_term(&Term::nested(func, Sum::default(), exponent));
    let of_monomial = |monomial: &&Entry| {
        let outer = [(None, -1), (Some(Func::Sqrt), 1), (Some(Func::Sqrt), -1), (Some(Func::Exp), 1)];
        let outer = outer.into_iter().filter(|&(func, exponent)| allowed(func, exponent));
        let mut sums: Vec<Sum> =
            outer.flat_map(|(func, exponent)| inverse.function(monomial, func, exponent)).collect();
        sums.extend(allowed(None, -1).then(|| inverse.quotient(monomial)).into_iter().flatten());
        sums
    };
    small.par_iter().flat_map_iter(of_monomial).collect()
}

struct Inverse<'a> {
    samples: &'a Samples,
    /// At each node, the formula's mean over the node's row.
    level: Vec<f64>,
    entries: Vec<&'a Entry>,
    polynomial: Vec<&'a Entry>,
}

impl Inverse<'_> {
    /// `monomial * func(sum)^exponent`.
    fn function(&self, monomial: &Entry, func: Option<Func>, exponent: i32) -> Vec<Sum> {
        // The sum's value, and the formula's derivative with respect to it, which keeps the rows' weights right.
        let solve = |((y, m), kernel): ((&f64, &f64), &f64)| {
            let (ratio, power) = ((y / m).abs(), f64::from(exponent) * func.map_or(1.0, |_| 0.5));
            let (inner, slope) = match func {
                Some(Func::Exp) => (ratio.ln(), *y),
                Some(_) => (ratio.powi(2 * exponent), power * y / ratio.powi(2 * exponent)),
                None => (m / y, y * y / m),
            };
            if inner.is_finite() && slope.is_finite() { (inner, kernel * slope.abs()) } else { (0.0, 0.0) }
        };
        let nodes = self.level.iter().zip(&monomial.values).zip(&self.samples.kernel);
        let (inner, weights): (Vec<f64>, Vec<f64>) = nodes.map(solve).unzip();
        let columns: Vec<Column> = self.entries.iter().map(|entry| column(self.samples, &weights, entry)).collect();
        let choices = pursue(self.samples, &columns, &self.samples.column(&weights, &inner), INNER_SUMS);
        let formula = |choice: Choice| {
            Sum::of([monomial.term.times(&Term::nested(func, chosen(&choice, &self.entries), exponent))])
        };
        best(choices, 1).map(formula).collect()
    }

    /// `p/(lead + q)` for polynomials `p` and `q`, from `y*lead = p - y*q`.
    fn quotient(&self, lead: &Entry) -> Vec<Sum> {
        let (samples, mut weights) = (self.samples, self.samples.kernel.clone());
        multiply(&mut weights, &self.level, 1);
        let others: Vec<&Entry> = self.polynomial.iter().copied().filter(|entry| entry.term != lead.term).collect();
        let above = self.polynomial.iter().map(|entry| column(samples, &samples.kernel, entry));
        let mut columns: Vec<Column> =
            above.chain(others.iter().map(|entry| column(samples, &weights, entry))).collect();
        // The size of the denominator scales the residuals, and must not move them against the tolerance.
        let size = (dot(&lead.values, &lead.values) / lead.values.len() as f64).sqrt();
        let mut target = samples.column(&weights, &lead.values);
        columns.iter_mut().flat_map(|column| &mut column.values).chain(&mut target).for_each(|x| *x /= size);
        let formula = |choice: Choice| {
            let (mut above, mut below) = (Sum::default(), Sum::of([lead.term.clone()]));
            for (coefficient, index) in choice.terms {
                match index.checked_sub(self.polynomial.len()) {
                    None => above.0.push((coefficient, self.polynomial[index].term.clone())),
                    Some(index) => below.0.push((-coefficient, others[index].term.clone())),
                }
            }
            Sum::of([Term::nested(None, above, 1).times(&Term::nested(None, below, -1))])
        };
        best(pursue(samples, &columns, &target, INNER_SUMS), 1).map(formula).collect()
    }
}
