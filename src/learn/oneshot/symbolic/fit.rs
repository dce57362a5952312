//! Fits the constants of one formula.
//!
//! The outer coefficients are solved for exactly. The inner ones move by Levenberg-Marquardt on what that leaves:
//! variable projection, with the derivative of the projection itself left out.

use nalgebra::{DMatrix, DVector};

use super::basis::Basis;
use super::evaluate::{Site, Values, evaluate, sites};
use super::form::{CONSTANT_COST, Path, Sum, is_fitted};
use super::samples::Samples;
use crate::numeric::dot;
use crate::numeric::least_by;

/// A formula with fitted constants.
#[derive(Debug, Clone)]
pub(super) struct Fit {
    pub sum: Sum,
    /// The sum of squared residuals.
    pub squares: f64,
    pub cost: f64,
    pub score: f64,
}

/// When to stop moving the inner constants.
#[derive(Debug, Clone, Copy)]
pub(super) struct Effort {
    /// A step must promise this share of the squared residuals.
    least_gain: f64,
    most_steps: usize,
}

/// Enough to rank candidates. A true formula goes on gaining until it is exact, so it is not cut short.
pub(super) const ROUGH: Effort = Effort { least_gain: 3e-3, most_steps: 20 };
/// Far below the standard errors of the constants.
pub(super) const THOROUGH: Effort = Effort { least_gain: 1e-7, most_steps: 50 };

/// The damping of a first step, which is all but Gauss-Newton: correlated variables make long, narrow valleys.
const LEAST_DAMPING: f64 = 1e-12;
/// The damping after a step has failed, at the least.
const RETRY_DAMPING: f64 = 1e-5;
/// A failed step multiplies the damping by this, and a good one divides it.
const DAMPING_FACTOR: f64 = 30.0;
/// A failed step is also shortened to this share, since damping alone hardly shortens the step of a lone constant.
const RETRY_LENGTH: f64 = 0.3;
/// After this many failed steps in a row, the fit is at its minimum or at a pole.
const MOST_RETRIES: usize = 4;

/// A formula with the best outer coefficients for its inner constants.
pub(super) struct Solved {
    pub sum: Sum,
    pub terms: Vec<Values>,
    pub residual: Vec<f64>,
    squares: f64,
    basis: Basis,
}

/// A fitted coefficient, with the derivative of the rows with respect to it.
pub(super) struct Constant {
    pub path: Path,
    pub term: usize,
    pub value: f64,
    pub column: Vec<f64>,
}

/// The fitted coefficients of these sums.
pub(super) fn constants(samples: &Samples, sites: &[Site]) -> Vec<Constant> {
    let mut constants = Vec::new();
    for site in sites {
        for (term, ((coefficient, _), values)) in site.sum.0.iter().zip(site.terms).enumerate() {
            if site.path.is_empty() || is_fitted(*coefficient) {
                constants.push(Constant {
                    path: site.path.clone(),
                    term,
                    value: *coefficient,
                    column: samples.column(&site.weights, &values.product),
                });
            }
        }
    }
    constants
}

impl Solved {
    /// Terms that depend on earlier ones are dropped.
    pub fn new(samples: &Samples, sum: Sum) -> Option<Self> {
        let mut basis = Basis::default();
        let all = evaluate(samples, &sum)?.into_iter().zip(sum.0);
        let (terms, mut summands): (Vec<_>, Vec<_>) =
            all.filter(|(values, _)| basis.push(samples.column(&samples.kernel, &values.product))).unzip();
        let mut residual = samples.target.clone();
        let coefficients = basis.coefficients(basis.deflate(&mut residual));
        summands.iter_mut().zip(coefficients).for_each(|(summand, coefficient)| summand.0 = coefficient);
        let squares = dot(&residual, &residual);
        squares.is_finite().then_some(Self { sum: Sum(summands), terms, residual, squares, basis })
    }

    fn descend(mut self, samples: &Samples, effort: Effort) -> Self {
        let mut damping = LEAST_DAMPING;
        for _ in 0..effort.most_steps {
            match self.step(samples, effort, &mut damping) {
                Some(better) => self = better,
                None => break,
            }
        }
        self
    }

    fn step(&self, samples: &Samples, effort: Effort, damping: &mut f64) -> Option<Self> {
        if self.sum.constants() == self.sum.0.len() {
            return None;
        }
        let mut inner = self.inner_constants(samples);
        inner.iter_mut().for_each(|constant| _ = self.basis.deflate(&mut constant.column));
        let count = inner.len();
        let curvature = DMatrix::from_fn(count, count, |i, j| dot(&inner[i].column, &inner[j].column));
        let gradient = DVector::from_fn(count, |i, _| dot(&inner[i].column, &self.residual));
        for retry in 0..MOST_RETRIES {
            let diagonal = curvature.diagonal().map(|entry| *damping * entry + f64::MIN_POSITIVE);
            let step = (&curvature + DMatrix::from_diagonal(&diagonal)).cholesky()?.solve(&gradient);
            if step.dot(&gradient) <= effort.least_gain * self.squares {
                return None;
            }
            let mut sum = self.sum.clone();
            for (constant, change) in inner.iter().zip(&step) {
                sum.inner_mut(&constant.path).0[constant.term].0 += change * RETRY_LENGTH.powi(retry as i32);
            }
            if let Some(trial) = Self::new(samples, sum).filter(|trial| trial.squares < self.squares) {
                *damping = (*damping / DAMPING_FACTOR).max(LEAST_DAMPING);
                return Some(trial);
            }
            *damping = (*damping * DAMPING_FACTOR).max(RETRY_DAMPING);
        }
        None
    }

    fn score(&self, samples: &Samples) -> f64 {
        samples.score(self.squares, self.sum.cost())
    }

    fn inner_constants(&self, samples: &Samples) -> Vec<Constant> {
        constants(samples, &sites(samples, &self.sum, &self.terms)[1..])
    }

    /// The formula without its least useful term, if that has a better score.
    fn pruned(&self, samples: &Samples, effort: Effort) -> Option<Self> {
        // Inner constants can make up for a term, unless they go with it.
        let mut joint = self.basis.clone();
        self.inner_constants(samples).into_iter().for_each(|constant| _ = joint.push(constant.column));
        let (cost, alone, jointly) = (self.sum.cost(), self.basis.variances(), joint.variances());
        let without = |&index: &usize| {
            let (coefficient, term) = &self.sum.0[index];
            let variance = if term.constants() == 0 { jointly[index] } else { alone[index] };
            samples.score(self.squares + coefficient.powi(2) / variance, cost - CONSTANT_COST - term.cost())
        };
        let term = least_by(0..self.sum.0.len(), without).filter(|index| without(index) < self.score(samples))?;
        let shorter = Self::new(samples, self.sum.edited(&[], |sum| _ = sum.0.remove(term)))?.descend(samples, effort);
        Some(shorter).filter(|shorter| shorter.score(samples) < self.score(samples))
    }
}

impl Fit {
    /// Fits `sum` from its present inner constants, and drops the terms that it does not need.
    pub fn new(samples: &Samples, sum: Sum, effort: Effort) -> Option<Self> {
        let mut solved = Solved::new(samples, sum)?.descend(samples, effort);
        while let Some(shorter) = solved.pruned(samples, effort) {
            solved = shorter;
        }
        Some(Self::unchanged(samples, solved.sum.normalized(), solved.squares))
    }

    pub fn unchanged(samples: &Samples, sum: Sum, squares: f64) -> Self {
        let cost = sum.cost();
        Self { sum, squares, cost, score: samples.score(squares, cost) }
    }

    pub fn is_within_tolerance(&self, samples: &Samples) -> bool {
        self.squares <= samples.rows() as f64
    }
}
