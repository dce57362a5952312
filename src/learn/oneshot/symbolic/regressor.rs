//! Symbolic regression as a regression method of the learning loop.

use rayon::prelude::*;

use super::form::{Sum, Term};
use super::samples::Samples;
use super::{finish, revise, search};
use crate::expr::Expr;
use crate::learn::oneshot::regressor::{Formula, Regressor};
use crate::learn::prepare::{Level, WeakRows};
use crate::spec::Symbolic;

/// The polynomial that stands in for any formula on a short window has this degree,
const LOCAL_DEGREE: usize = 4;
/// or a lower one if it would have more terms than this, since the window must be longer than that.
const MOST_LOCAL_TERMS: usize = 15;
/// On up to this many rows, a formula that errs less than the noise only fits that noise.
const TRUSTED_ROWS: f64 = 30.0;
/// No flow is within ε if one of its targets has this many times the tolerated variance.
const HOPELESS: f64 = 100.0;

/// Regression on `symbolic(variables) { operators }`.
pub(in crate::learn::oneshot) struct SymbolicRegressor {
    domain: Symbolic,
    local_terms: Vec<Expr>,
}

impl SymbolicRegressor {
    pub fn new(domain: &Symbolic) -> Self {
        let mut terms = vec![Term::default()];
        for degree in 1..=LOCAL_DEGREE {
            let count = (1..=degree).fold(1, |count, d| count * (domain.variables.len() + d) / d);
            if degree == 1 || count <= MOST_LOCAL_TERMS {
                let raised =
                    terms.iter().flat_map(|term| domain.variables.iter().map(|&id| term.times(&Term::variable(id, 1))));
                terms =
                    Sum::of(raised.chain([Term::default()])).normalized().0.into_iter().map(|(_, term)| term).collect();
            }
        }
        Self { domain: domain.clone(), local_terms: terms.iter().map(Term::to_expr).collect() }
    }

    /// The rows of each target, and the formulas that are known for it.
    fn problems(&self, weak_rows: &WeakRows, at: &[usize], known: &[&[Formula]]) -> Vec<(Samples, Vec<Sum>)> {
        let batch = weak_rows.batch(at, &self.domain.variables);
        let of_target = |(target, level): (usize, &Level)| {
            // Noise averages out over many weak-form rows, and then only the rest of the expected error is tolerated.
            let noise = level.random * (TRUSTED_ROWS / batch.weak_rows() as f64).min(1.0);
            let unit = (level.scale * ((1.0 - level.random).max(level.systematic) + noise).sqrt()).recip();
            let samples = Samples {
                nodes_per_row: batch.nodes_per_weak_row,
                variables: self.domain.variables.iter().map(|&id| (id, batch.variables[id.0].clone())).collect(),
                kernel: batch.kernel.iter().map(|weight| weight * unit).collect(),
                target: batch.measured[target].iter().map(|side| side * unit).collect(),
                exact: level.exact,
            };
            let hints = known.iter().filter_map(|formulas| Sum::from_expr(&formulas[target].value()));
            (samples, hints.map(Sum::normalized).collect())
        };
        weak_rows.levels.iter().enumerate().map(of_target).collect()
    }
}

impl Regressor for SymbolicRegressor {
    fn local_terms(&self) -> &[Expr] {
        &self.local_terms
    }

    fn is_linear(&self) -> bool {
        false
    }

    fn identify(&self, weak_rows: &WeakRows, at: &[usize], known: &[&[Formula]]) -> Vec<Formula> {
        // Once one target has no exact formula, the weak-form rows span a switch, so further searches are wasted.
        let mut failed = false;
        let identify = |(samples, hints): (Samples, Vec<Sum>)| {
            let fit = if failed { revise } else { search }(&samples, &self.domain, &hints);
            failed |= samples.exact && fit.squares > HOPELESS * samples.rows() as f64;
            finish::formula(&samples, fit)
        };
        self.problems(weak_rows, at, known).into_iter().map(identify).collect()
    }

    fn refit(&self, weak_rows: &WeakRows, at: &[usize], from: &[&[Formula]]) -> Vec<Formula> {
        let refit =
            |(samples, hints): (Samples, Vec<Sum>)| finish::formula(&samples, revise(&samples, &self.domain, &hints));
        self.problems(weak_rows, at, from).into_par_iter().map(refit).collect()
    }
}
