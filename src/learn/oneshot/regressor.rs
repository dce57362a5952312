//! What the learning loop needs of a regression method.

use crate::expr::{Expr, VarId};
use crate::learn::prepare::WeakRows;
use crate::model::Equation;

/// The right-hand side of one equation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Formula {
    /// The summands, as (coefficient, term).
    pub terms: Vec<(f64, Expr)>,
    /// The standard error of each coefficient. Empty when unknown.
    pub errors: Vec<f64>,
}

impl Formula {
    pub fn value(&self) -> Expr {
        Expr::weighted_sum(self.terms.iter().cloned())
    }

    pub fn equation(&self, target: VarId) -> Equation {
        let mut equation = Equation::new(target, self.value());
        // A term such as `x - 1` becomes several summands, which have no errors of their own.
        if equation.value.terms().len() == self.errors.len() && self.errors.iter().all(|error| error.is_finite()) {
            let factor = |term: &Expr| term.terms().first().map_or(1.0, |(factor, _)| factor.abs());
            equation.standard_errors =
                self.terms.iter().zip(&self.errors).map(|((_, term), e)| e * factor(term)).collect();
        }
        equation
    }
}

/// A regression method over one domain. Each call gives one formula for each target of the weak form.
pub(super) trait Regressor: Sync {
    /// Terms whose weighted sums follow any flow of the domain over a short window.
    fn local_terms(&self) -> &[Expr];

    /// Whether formulas are weighted sums of exactly those terms, with no other constants.
    fn is_linear(&self) -> bool;

    /// The simplest formulas that explain the weak-form rows `at`.
    /// `known` holds those of other modes and shorter windows.
    fn identify(&self, weak_rows: &WeakRows, at: &[usize], known: &[&[Formula]]) -> Vec<Formula>;

    /// Like [`identify`](Self::identify), but quick: it may keep to the structure of `from`.
    fn refit(&self, weak_rows: &WeakRows, at: &[usize], from: &[&[Formula]]) -> Vec<Formula> {
        self.identify(weak_rows, at, from)
    }
}
