//! Sparse linear regression: the weighted sum of as few of the spec's terms as explain the weak-form rows.

use nalgebra::DMatrix;

use super::regressor::{Formula, Regressor};
use crate::expr::{Expr, Program, VarId};
use crate::learn::prepare::{Level, WeakRows, read_by};
use crate::model::Variables;
use crate::numeric::decimal::shorten;
use crate::numeric::least_squares::Factor;

/// A term that is undefined at more than this share of the weak-form rows is left out.
/// At fewer, those rows are left out instead.
const MOST_UNDEFINED: f64 = 0.1;
/// A term must remove this share of the systematic error's variance, as any term absorbs a little of it.
const SYSTEMATIC_SHARE: f64 = 0.02;
/// The expected noise counts as this many degrees of freedom, for windows that have few of their own.
const PRIOR_FREEDOM: f64 = 2.0;

/// Regression on `linear { terms }` and `matrix`.
pub(super) struct Linear {
    terms: Vec<Expr>,
    read: Vec<VarId>,
    program: Program,
    variables: Variables,
}

/// How much a term costs in the equation of `target`: about 1.
///
/// Among terms that explain the data equally, a person would choose the shortest, and one of the target's own signal.
pub(super) fn price(variables: &Variables, target: VarId, term: &Expr) -> f64 {
    /// Small enough to decide ties only.
    const NUDGE: f64 = 0.01;
    let foreign = term.variables().iter().filter(|&&id| variables.signal(id).0 != variables.signal(target).0).count();
    1.0 + NUDGE * (term.size() + term.variables().len() + foreign) as f64
}

impl Linear {
    pub fn new(variables: &Variables, terms: Vec<Expr>) -> Self {
        Self {
            read: read_by(&terms),
            program: Program::new(variables.count(), &terms),
            terms,
            variables: variables.clone(),
        }
    }

    /// The factor of [`matrix`](Self::matrix), and the number of weak-form rows in it.
    pub fn factor(&self, weak_rows: &WeakRows, at: &[usize]) -> (Factor, usize) {
        let matrix = self.matrix(weak_rows, at);
        let rows = matrix.nrows();
        (Factor::of(matrix), rows)
    }

    /// The terms and then the targets, with a row for each of the weak-form rows `at` that is not void.
    pub fn matrix(&self, weak_rows: &WeakRows, at: &[usize]) -> DMatrix<f64> {
        let batch = weak_rows.batch(at, &self.read);
        let (rows, mut entries) = (batch.weak_rows(), batch.evaluate(&self.program));
        for (measured, level) in batch.measured.iter().zip(&weak_rows.levels) {
            entries.extend(measured.iter().map(|x| x / level.scale));
        }
        let mut matrix = DMatrix::from_vec(rows, self.terms.len() + weak_rows.targets.len(), entries);
        for term in 0..self.terms.len() {
            let undefined: Vec<usize> = (0..rows).filter(|&row| !matrix[(row, term)].is_finite()).collect();
            if undefined.len() as f64 > MOST_UNDEFINED * rows as f64 {
                matrix.column_mut(term).fill(0.0);
            } else {
                undefined.into_iter().for_each(|row| matrix.row_mut(row).fill(0.0));
            }
        }
        matrix
    }

    /// The residual variance of target number `target` when every term is used, and its degrees of freedom.
    pub fn leftover(&self, factor: &Factor, rows: usize, target: usize) -> (f64, f64) {
        let count = self.terms.len();
        (factor.matrix().column(count + target).rows_range(count..).norm_squared(), rows.saturating_sub(count) as f64)
    }

    fn formula(&self, factor: &Factor, rows: usize, target: usize, id: VarId, level: Level) -> Formula {
        let (leftover, freedom) = self.leftover(factor, rows, target);
        let variance = (leftover + PRIOR_FREEDOM * level.random) / (freedom + PRIOR_FREEDOM);
        // The Bayesian information criterion, with an allowance for error that does not average out.
        let unit = variance * (rows as f64).ln().max(2.0) + SYSTEMATIC_SHARE * level.systematic * rows as f64;
        let prices: Vec<f64> = self.terms.iter().map(|term| unit * price(&self.variables, id, term)).collect();
        let column = self.terms.len() + target;
        let fit = factor.solve_sparse(&prices, column);
        let sigma = (fit.residual / rows.saturating_sub(fit.support().len()).max(1) as f64).sqrt();
        let mut coefficients: Vec<f64> = fit.coefficients.iter().map(|c| c * level.scale).collect();
        if level.exact {
            let margins: Vec<f64> = fit.errors.iter().map(|error| error * unit.sqrt() * level.scale).collect();
            let unscaled = |trial: &[f64]| trial.iter().map(|c| c / level.scale).collect::<Vec<_>>();
            shorten(&mut coefficients, &margins, |trial| {
                factor.residual(&unscaled(trial), column) <= fit.residual + unit
            });
        }
        let support = fit.support();
        Formula {
            terms: support.iter().map(|&i| (coefficients[i], self.terms[i].clone())).collect(),
            errors: support.iter().map(|&i| fit.errors[i] * sigma * level.scale).collect(),
        }
    }
}

impl Regressor for Linear {
    fn local_terms(&self) -> &[Expr] {
        &self.terms
    }

    fn is_linear(&self) -> bool {
        true
    }

    fn identify(&self, weak_rows: &WeakRows, at: &[usize], _known: &[&[Formula]]) -> Vec<Formula> {
        let (factor, rows) = self.factor(weak_rows, at);
        let targets = weak_rows.targets.iter().zip(&weak_rows.levels).enumerate();
        targets.map(|(target, (&id, &level))| self.formula(&factor, rows, target, id, level)).collect()
    }
}
