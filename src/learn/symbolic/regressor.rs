//! Symbolic regression as a regression method of the learning loop.

use rayon::prelude::*;

use super::fit::Fit;
use super::form::{Sum, Term};
use super::samples::Samples;
use super::{finish, revise, search};
use crate::expr::Expr;
use crate::learn::prepare::{Batch, Level, Probes};
use crate::learn::regressor::{Formula, Regressor};
use crate::spec::Symbolic;

/// The polynomial that stands in for any formula on a short window has this degree,
const LOCAL_DEGREE: usize = 4;
/// or a lower one if it would have more terms than this, since the window must be longer than that.
const MOST_LOCAL_TERMS: usize = 15;

/// Regression on `symbolic(variables) { operators }`.
pub(in crate::learn) struct SymbolicRegressor {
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

    /// The problem of one target. Noise averages out over many probes, so only the rest of the expected error is tolerance.
    fn samples(&self, batch: &Batch, target: usize, level: Level) -> Samples {
        let unit = (level.scale * (1.0 - level.random).max(level.systematic).sqrt()).recip();
        Samples {
            nodes_per_row: batch.nodes_per_probe,
            variables: self.domain.variables.iter().map(|&id| (id, batch.variables[id.0].clone())).collect(),
            kernel: batch.kernel.iter().map(|weight| weight * unit).collect(),
            target: batch.measured[target].iter().map(|side| side * unit).collect(),
        }
    }

    fn fit(
        &self,
        probes: &Probes,
        at: &[usize],
        known: &[&[Formula]],
        method: fn(&Samples, &Symbolic, &[Sum]) -> Fit,
    ) -> Vec<Formula> {
        let batch = probes.batch(at, &self.domain.variables);
        let of_target = |(target, &level): (usize, &Level)| {
            let samples = self.samples(&batch, target, level);
            let hints = known.iter().filter_map(|formulas| Sum::from_expr(&formulas[target].value()));
            let hints: Vec<Sum> = hints.map(Sum::normalized).collect();
            let fit = method(&samples, &self.domain, &hints);
            finish::formula(&samples, fit, level.exact)
        };
        probes.levels.par_iter().enumerate().map(of_target).collect()
    }
}

impl Regressor for SymbolicRegressor {
    fn local_terms(&self) -> &[Expr] {
        &self.local_terms
    }

    fn is_linear(&self) -> bool {
        false
    }

    fn identify(&self, probes: &Probes, at: &[usize], known: &[&[Formula]]) -> Vec<Formula> {
        self.fit(probes, at, known, search)
    }

    fn refit(&self, probes: &Probes, at: &[usize], from: &[&[Formula]]) -> Vec<Formula> {
        self.fit(probes, at, from, revise)
    }
}
