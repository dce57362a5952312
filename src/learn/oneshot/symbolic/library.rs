//! The small terms that formulas are built from, with their values on the samples.

use std::collections::{BTreeMap, HashMap};
use std::f64::consts::FRAC_PI_2;

use super::evaluate::evaluate_term;
use super::form::{Key, Sum, Term};
use super::rules::Rules;
use super::samples::Samples;
use crate::expr::{Func, VarId};
use crate::numeric::extremes;

/// The highest degree of a monomial here. The search raises a power from there, a step at a time.
const MOST_DEGREE: usize = 6;
/// A further degree is left out if it would make more monomials than this.
const MOST_MONOMIALS: usize = 330;
/// Functions take arguments of two variables only if there are no more variables than this.
const MOST_PAIRED_VARIABLES: usize = 5;

/// Starting values for the constants within a function, in units of its argument's range. They lie close enough
/// together that a fit from the nearest converges.
struct Starts {
    /// How far outside the range a pole or a branch point lies.
    gaps: &'static [f64],
    /// By how much an exponent changes across the range.
    rates: &'static [f64],
    /// How many frequencies are tried, `RADIANS_APART` apart across the range.
    frequencies: usize,
}

const OF_VARIABLE: Starts = Starts { gaps: &[0.03, 0.2, 1.5], rates: &[0.7, 2.0, 5.0, 15.0], frequencies: 32 };
const OF_PRODUCT: Starts = Starts { gaps: &[0.05, 0.7], rates: &[1.5, 6.0], frequencies: 3 };
const RADIANS_APART: f64 = 2.0;
/// This leaves nine rows to the fastest wave's period. Among faster ones, some would fit any noise.
const ROWS_PER_FREQUENCY: usize = 3;

/// A term with its value at each node.
pub(super) struct Entry {
    pub term: Term,
    pub values: Vec<f64>,
    pub cost: f64,
}

pub(super) struct Library {
    /// Monomials, cheapest first.
    pub monomials: Vec<Entry>,
    /// Functions with no constant in them.
    pub functions: Vec<Entry>,
    /// Functions with constants in them: for each structure, an entry for each start.
    pub tunable: Vec<Vec<Entry>>,
}

impl Library {
    /// The terms with no constant in them.
    pub fn plain(samples: &Samples, rules: Rules) -> Self {
        let functions = entries(samples, rules, functions(&rules.0.variables));
        Self { monomials: monomials(samples, rules), functions, tunable: Vec::new() }
    }

    /// Adds the terms with constants in them.
    pub fn add_tunable(&mut self, samples: &Samples, rules: Rules) {
        let variables = &rules.0.variables;
        let powers = [2, -1].into_iter().flat_map(|n| variables.iter().map(move |&id| Term::variable(id, n)));
        let products = pairs(variables).into_iter().flat_map(|(a, b)| [a.times(&b), a.times(&b.pow(-1))]);
        // With a phase, either does the work of both.
        let wave = if rules.allows_call(Func::Sin) { Func::Sin } else { Func::Cos };
        let mut structures: Vec<Vec<Entry>> = Vec::new();
        let mut positions: HashMap<Key, usize> = HashMap::new();
        let arguments = variables.iter().map(|&id| Term::variable(id, 1)).chain(powers).chain(products);
        for argument in entries(samples, rules, arguments) {
            let mut starts = if argument.cost <= 1.0 { OF_VARIABLE } else { OF_PRODUCT };
            starts.frequencies = starts.frequencies.min(samples.rows() / ROWS_PER_FREQUENCY);
            for entry in
                tunable(&argument, &starts, wave).into_iter().filter_map(|term| Entry::new(samples, rules, term))
            {
                let position = *positions.entry(entry.term.key()).or_insert(structures.len());
                structures.resize_with(structures.len().max(position + 1), Vec::new);
                structures[position].push(entry);
            }
        }
        self.tunable = structures;
    }
}

impl Entry {
    pub fn new(samples: &Samples, rules: Rules, term: Term) -> Option<Self> {
        let (_, term) = rules.allows_term(&term).then(|| term.normalized())?;
        Some(Self { values: evaluate_term(samples, &term)?.product, cost: term.cost(), term })
    }
}

/// Those of `terms` that are allowed and defined, each once, cheapest first.
fn entries(samples: &Samples, rules: Rules, terms: impl IntoIterator<Item = Term>) -> Vec<Entry> {
    let entries = terms.into_iter().filter_map(|term| Entry::new(samples, rules, term));
    let distinct: BTreeMap<Key, Entry> = entries.map(|entry| (entry.term.key(), entry)).collect();
    let mut entries: Vec<Entry> = distinct.into_values().collect();
    entries.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    entries
}

/// Ordered pairs of different variables.
fn pairs(variables: &[VarId]) -> Vec<(Term, Term)> {
    let few = if variables.len() <= MOST_PAIRED_VARIABLES { variables } else { &[] };
    let all = few.iter().flat_map(|&a| few.iter().map(move |&b| (a, b))).filter(|(a, b)| a != b);
    all.map(|(a, b)| (Term::variable(a, 1), Term::variable(b, 1))).collect()
}

/// The products of `factors`, degree after degree while there are not too many.
fn products(factors: &[Entry]) -> Vec<Term> {
    let mut all: BTreeMap<Key, Term> = factors.iter().map(|factor| (factor.term.key(), factor.term.clone())).collect();
    let mut newest: Vec<Term> = all.values().cloned().collect();
    for degree in 2..=MOST_DEGREE {
        // Each new product arises from at most `degree` lower ones.
        if newest.len() * factors.len() > degree * MOST_MONOMIALS {
            break;
        }
        let raised = newest.iter().flat_map(|term| factors.iter().map(|factor| term.times(&factor.term)));
        let new: BTreeMap<Key, Term> =
            raised.map(|term| (term.key(), term)).filter(|(key, _)| !all.contains_key(key)).collect();
        if all.len() + new.len() > MOST_MONOMIALS {
            break;
        }
        newest = new.values().cloned().collect();
        all.extend(new);
    }
    all.into_values().collect()
}

/// Those without a quotient are fewer, so they go to a higher degree.
fn monomials(samples: &Samples, rules: Rules) -> Vec<Entry> {
    let powers = |exponent| rules.0.variables.iter().map(move |&id| Term::variable(id, exponent));
    let polynomial = products(&entries(samples, rules, powers(1)));
    let rational = products(&entries(samples, rules, powers(1).chain(powers(-1))));
    entries(samples, rules, [Term::default()].into_iter().chain(polynomial).chain(rational))
}

fn functions(variables: &[VarId]) -> Vec<Term> {
    let mut arguments: Vec<Sum> = variables.iter().map(|&id| Sum::of([Term::variable(id, 1)])).collect();
    let mut terms = Vec::new();
    for (a, b) in pairs(variables) {
        let norm = Sum::of([a.clone().pow(2), b.clone().pow(2)]);
        terms.extend([1, -1, -2, -3].map(|exponent| Term::nested(Some(Func::Sqrt), norm.clone(), exponent)));
        terms.push(Term::nested(None, norm, -1));
        arguments.extend([Sum::of([a.times(&b)]), Sum::of([a.times(&b.clone().pow(-1))])]);
        arguments.extend([1.0, -1.0].map(|sign| Sum(vec![(1.0, a.clone()), (sign, b.clone())])));
    }
    for argument in arguments {
        terms.extend(Func::ALL.map(|func| Term::nested(Some(func), argument.clone(), 1)));
        terms.push(Term::nested(Some(Func::Sqrt), argument.clone(), -1));
        if argument.0.len() > 1 {
            terms.push(Term::nested(None, argument, -1));
        }
    }
    terms
}

fn tunable(argument: &Entry, starts: &Starts, wave: Func) -> Vec<Term> {
    let (low, high) = extremes(argument.values.iter().copied());
    let (range, middle) = (high - low, 0.5 * (low + high));
    let mut terms = Vec::new();
    if range <= 0.0 {
        return terms;
    }
    let mut add = |func, exponent, offset: f64, slope: f64| {
        let sum = Sum(vec![(offset, Term::default()), (slope, argument.term.clone())]);
        terms.push(Term::nested(func, sum, exponent));
    };
    for gap in starts.gaps.iter() {
        for (offset, slope) in [(gap * range - low, 1.0), (gap * range + high, -1.0)] {
            for (func, exponent) in [(None, -1), (Some(Func::Sqrt), 1), (Some(Func::Sqrt), -1), (Some(Func::Log), 1)] {
                add(func, exponent, offset, slope);
            }
        }
    }
    for rate in starts.rates.iter() {
        add(Some(Func::Exp), 1, 0.0, rate / range);
        add(Some(Func::Exp), 1, 0.0, -rate / range);
        add(Some(Func::Tanh), 1, 0.0, 2.0 * rate / low.abs().max(high.abs()));
        add(Some(Func::Tanh), 1, -2.0 * rate * middle / range, 2.0 * rate / range);
    }
    for frequency in (1..=starts.frequencies).map(|n| RADIANS_APART * n as f64 / range) {
        add(Some(wave), 1, -frequency * middle, frequency);
        add(Some(wave), 1, FRAC_PI_2 - frequency * middle, frequency);
    }
    add(Some(Func::Abs), 1, -middle, 1.0);
    // A logistic curve is no small change away from any simpler term.
    for rate in starts.rates.iter().flat_map(|rate| [rate / range, -rate / range]).filter(|_| argument.cost <= 1.0) {
        let growth = Term::nested(Some(Func::Exp), Sum(vec![(rate, argument.term.clone())]), 1);
        terms.push(Term::nested(None, Sum(vec![((rate * middle).exp(), Term::default()), (1.0, growth)]), -1));
    }
    terms
}
