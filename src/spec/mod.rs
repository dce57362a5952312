//! The spec: which columns are states and inputs, and the candidate flow functions Φ.

use crate::automaton::{Timing, Variables};
use crate::expr::{Expr, Func, Op, VarId};
use crate::trace::Layout;

/// An operator that symbolic regression may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    /// `+`, `-`, `*` or `/`.
    Arithmetic(Op),
    /// `^`: integer powers.
    Power,
    /// A function.
    Call(Func),
}

/// All formulas over some variables and operators.
#[derive(Debug, Clone, PartialEq)]
pub struct Symbolic {
    /// The variables.
    pub variables: Vec<VarId>,
    /// The operators.
    pub operators: Vec<Operator>,
    /// The most nodes in a formula.
    pub size: Option<usize>,
    /// The most candidates that one search tries.
    pub budget: Option<usize>,
    /// The seed of the search's random choices.
    pub seed: u64,
}

/// The functions that a right-hand side is chosen from.
#[derive(Debug, Clone, PartialEq)]
pub enum Domain {
    /// Weighted sums of these terms. `matrix` is this, with 1, every state and every input as the terms.
    Linear(Vec<Expr>),
    /// Formulas.
    Symbolic(Symbolic),
}

/// One `flow` statement.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidates {
    /// The variables that it gives equations for, as in [`Equation::target`](crate::automaton::Equation::target).
    pub targets: Vec<VarId>,
    /// Their domain.
    pub domain: Domain,
}

/// A parsed and checked spec.
#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    /// The model's name.
    pub name: String,
    /// How trace files are read.
    pub layout: Layout,
    /// The declared signals, with the derivatives and past samples that the flows and guards need.
    pub variables: Variables,
    /// The `flow` statements. Each state and output is the target of exactly one.
    pub flows: Vec<Candidates>,
    /// The terms of guards, if the spec lists them.
    pub guard_terms: Option<Vec<Expr>>,
    /// ε for each state and output that the spec gives one for.
    pub tolerance: Vec<(VarId, f64)>,
    /// l_init: the samples in the first window of a new flow.
    pub window: Option<usize>,
    /// l_step: the samples by which that window grows.
    pub step: Option<usize>,
    /// `Discrete` for difference equations and static maps. Otherwise as the spec says, or `None` to detect it.
    pub timing: Option<Timing>,
    /// The numbers of modes that are allowed.
    pub modes: std::ops::RangeInclusive<usize>,
    /// Whether the flows are only assumed, as first-order `matrix`, so that the learner may raise their orders.
    pub find_orders: bool,
}
