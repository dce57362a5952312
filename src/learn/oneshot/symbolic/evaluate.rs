//! A formula's values at every node, and how it responds to a change within it.

use super::basis::add_scaled;
use super::form::{Factor, Path, Sum, Term};
use super::samples::Samples;
use crate::expr::Func;

/// The values of a term and of its parts.
pub(super) struct Values {
    pub product: Vec<f64>,
    factors: Vec<FactorValues>,
}

struct FactorValues {
    /// Before the power is taken.
    base: Vec<f64>,
    /// For a nested factor, the values of its sum and of that sum's terms.
    argument: Vec<f64>,
    terms: Vec<Values>,
}

/// A sum within a formula, or the formula itself.
pub(super) struct Site<'a> {
    pub path: Path,
    pub sum: &'a Sum,
    pub terms: &'a [Values],
    /// At each node, the kernel times the derivative of the formula with respect to this sum.
    pub weights: Vec<f64>,
}

/// The values of each term. `None` if the formula has a pole within the data's range, or is undefined in it.
pub(super) fn evaluate(samples: &Samples, sum: &Sum) -> Option<Vec<Values>> {
    sum.0.iter().map(|(_, term)| evaluate_term(samples, term)).collect()
}

pub(super) fn evaluate_term(samples: &Samples, term: &Term) -> Option<Values> {
    let mut values = Values { product: vec![1.0; samples.kernel.len()], factors: Vec::new() };
    for (factor, exponent) in &term.0 {
        let factor = evaluate_factor(samples, factor)?;
        if *exponent < 0 && !(factor.base.iter().all(|x| *x > 0.0) || factor.base.iter().all(|x| *x < 0.0)) {
            return None;
        }
        multiply(&mut values.product, &factor.base, *exponent);
        values.factors.push(factor);
    }
    values.product.iter().all(|x| x.is_finite()).then_some(values)
}

fn evaluate_factor(samples: &Samples, factor: &Factor) -> Option<FactorValues> {
    let (func, sum) = match factor {
        Factor::Nested(func, sum) => (func, sum),
        Factor::Var(id) => {
            return Some(FactorValues { base: samples.values(*id).to_vec(), argument: Vec::new(), terms: Vec::new() });
        }
    };
    let terms = evaluate(samples, sum)?;
    let argument = total(samples, sum, &terms);
    // A root is 0 below 0. That lets a level run empty, but a root of anything else would hide a switch in its kink.
    let is_level = matches!(&sum.0[..], [(1.0, term)] if term.is_monomial() && term.0.len() == 1);
    if *func == Some(Func::Sqrt) && !is_level && argument.iter().any(|x| *x < 0.0) {
        return None;
    }
    let base = func.map_or_else(|| argument.clone(), |func| argument.iter().map(|x| func.apply(*x)).collect());
    Some(FactorValues { base, argument, terms })
}

/// The values of a sum, given those of its terms.
pub(super) fn total(samples: &Samples, sum: &Sum, terms: &[Values]) -> Vec<f64> {
    let mut total = vec![0.0; samples.kernel.len()];
    sum.0.iter().zip(terms).for_each(|((coefficient, _), term)| add_scaled(&mut total, *coefficient, &term.product));
    total
}

/// `product *= base^exponent`.
pub(super) fn multiply(product: &mut [f64], base: &[f64], exponent: i32) {
    for _ in 0..exponent {
        product.iter_mut().zip(base).for_each(|(product, base)| *product *= base);
    }
    for _ in exponent..0 {
        product.iter_mut().zip(base).for_each(|(product, base)| *product /= base);
    }
}

impl Values {
    /// `weights` times the term, with the factor at `skipped` left out.
    pub fn weighted(&self, term: &Term, weights: &[f64], skipped: Option<usize>) -> Vec<f64> {
        let mut product = weights.to_vec();
        for (index, (factor, (_, exponent))) in self.factors.iter().zip(&term.0).enumerate() {
            multiply(&mut product, &factor.base, if skipped == Some(index) { 0 } else { *exponent });
        }
        product
    }
}

/// The derivative of `func` at `x`, where its value is `y`.
fn slope(func: Func, x: f64, y: f64) -> f64 {
    match func {
        Func::Sin => x.cos(),
        Func::Cos => -x.sin(),
        Func::Exp => y,
        Func::Log => x.recip(),
        Func::Sqrt if y > 0.0 => 0.5 / y,
        Func::Sqrt | Func::Sign => 0.0,
        Func::Abs => x.signum(),
        Func::Tanh => 1.0 - y * y,
    }
}

/// The formula itself and then every sum within it, by reverse differentiation.
pub(super) fn sites<'a>(samples: &Samples, sum: &'a Sum, terms: &'a [Values]) -> Vec<Site<'a>> {
    let mut sites = vec![Site { path: Path::new(), sum, terms, weights: samples.kernel.clone() }];
    let mut next = 0;
    while let Some(site) = sites.get(next) {
        let inner = site.inner_sites();
        sites.extend(inner);
        next += 1;
    }
    sites
}

impl<'a> Site<'a> {
    fn inner_sites(&self) -> Vec<Site<'a>> {
        let mut sites = Vec::new();
        for (i, ((coefficient, term), values)) in self.sum.0.iter().zip(self.terms).enumerate() {
            for (j, ((factor, exponent), factor_values)) in term.0.iter().zip(&values.factors).enumerate() {
                let Factor::Nested(func, sum) = factor else { continue };
                let mut weights = values.weighted(term, &self.weights, Some(j));
                multiply(&mut weights, &factor_values.base, exponent - 1);
                for (weight, (x, y)) in weights.iter_mut().zip(factor_values.argument.iter().zip(&factor_values.base)) {
                    *weight *= coefficient * f64::from(*exponent) * func.map_or(1.0, |func| slope(func, *x, *y));
                }
                sites.push(Site {
                    path: [&self.path[..], &[(i, j)]].concat(),
                    sum,
                    terms: &factor_values.terms,
                    weights,
                });
            }
        }
        sites
    }
}
