//! From the best fit to the formula that the learner gets: with standard errors, and with no needless digits.

use super::basis::{Basis, add_scaled};
use super::evaluate::{evaluate, sites, total};
use super::fit::{Fit, constants};
use super::form::Sum;
use super::samples::Samples;
use crate::learn::oneshot::regressor::Formula;
use crate::numeric::decimal::shorten;
use crate::numeric::dot;

/// Short decimals may make the residuals this many times as large in variance,
const ROUNDING_GROWTH: f64 = 4.0;
/// within these shares of the tolerated variance. Below the first, residuals are only floating-point rounding.
const ROUNDING_SHARES: [f64; 2] = [1e-8, 0.02];

/// On exact rows, constants such as 1.99999999 become short decimals.
pub(super) fn formula(samples: &Samples, fit: Fit) -> Formula {
    let Some(terms) = evaluate(samples, &fit.sum) else { return Formula::default() };
    let mut basis = Basis::default();
    let mut constants = constants(samples, &sites(samples, &fit.sum, &terms));
    constants.retain(|constant| basis.push(constant.column.clone()));
    let variances = basis.variances();
    let with = |values: &[f64]| {
        let mut sum = fit.sum.clone();
        constants
            .iter()
            .zip(values)
            .for_each(|(constant, value)| sum.inner_mut(&constant.path).0[constant.term].0 = *value);
        sum
    };
    let mut values: Vec<f64> = constants.iter().map(|constant| constant.value).collect();
    if samples.exact {
        let [least, most] = ROUNDING_SHARES.map(|share| share * samples.rows() as f64);
        let allowance = (ROUNDING_GROWTH * fit.squares).clamp(least, most);
        let margins: Vec<f64> = variances.iter().map(|variance| (variance * allowance).sqrt()).collect();
        shorten(&mut values, &margins, |trial| squares(samples, &with(trial)) <= fit.squares + allowance);
    }
    let noise = fit.squares / samples.rows().saturating_sub(constants.len()).max(1) as f64;
    let outer = constants.iter().zip(variances).filter(|(constant, _)| constant.path.is_empty());
    Formula {
        terms: with(&values).0.iter().map(|(coefficient, term)| (*coefficient, term.to_expr())).collect(),
        errors: outer.map(|(_, variance)| (variance * noise).sqrt()).collect(),
    }
}

/// The sum of squared residuals of a formula as it stands.
fn squares(samples: &Samples, sum: &Sum) -> f64 {
    evaluate(samples, sum).map_or(f64::INFINITY, |terms| {
        let mut residual = samples.column(&samples.kernel, &total(samples, sum, &terms));
        add_scaled(&mut residual, -1.0, &samples.target);
        dot(&residual, &residual)
    })
}
