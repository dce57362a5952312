//! The spec: which columns are states and inputs, and the candidate flow functions Φ.

mod dependence;
mod domain;
mod layout;
mod names;
mod parameters;
mod read;
mod scope;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use crate::expr::{Expr, Func, Op, Parameter, VarId};
use crate::model::layout::{Clock, Layout};
use crate::model::{DEFAULT_NAME, Role, Timing, Variables};
use crate::{Error, Result, limits, syntax};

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
    /// The variables that it gives equations for, as in [`Equation::target`](crate::model::Equation::target).
    pub targets: Vec<VarId>,
    /// The part of their right side that is the same in every mode. 0 when there is none.
    pub known: Expr,
    /// The domain of the rest, which may differ by mode. A plain formula has a linear one with no term.
    pub domain: Domain,
}

impl Candidates {
    /// A flow with no known part.
    pub fn new(targets: Vec<VarId>, domain: Domain) -> Self {
        Self { targets, known: Expr::Const(0.0), domain }
    }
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
    /// The parameters at their first guesses, and the constants, which are `fixed`.
    pub parameters: Vec<Arc<Parameter>>,
    /// The flows. Each state and output is the target of exactly one.
    pub flows: Vec<Candidates>,
    /// The states and outputs with no `flow` line, whose flows the learner chooses. `flows` has `matrix` for them.
    pub open: Vec<VarId>,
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
    /// Whether the user gave no spec, so that each column is taken for a state.
    pub is_assumed: bool,
}

impl Spec {
    /// Parses a spec. `file_name` is for error messages.
    pub fn parse(text: &str, file_name: &str) -> Result<Self> {
        limits::SPEC.check(text.len(), file_name)?;
        read::read(text).map_err(|fault| fault.in_file(file_name, text))
    }

    /// Reads a spec file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&crate::text::read(path, limits::SPEC)?, &path.display().to_string())
    }

    /// The spec to use when there is none: each column is a state, and the flows are `matrix` at an order to be found.
    pub fn assume(layout: Layout, state_columns: &[String]) -> Result<Self> {
        if !(1..=limits::SIGNALS).contains(&state_columns.len()) {
            let (count, limit) = (state_columns.len(), limits::SIGNALS);
            let cause = format!("the trace has {count} numeric columns besides time, and a model has 1 to {limit}");
            return Err(Error::Learn { cause: format!("{cause}; name the states in a spec") });
        }
        let mut taken = names::identifiers(state_columns);
        let time = match &layout.time {
            Clock::Column(column) if syntax::is_identifier(column) => column,
            _ => "time",
        };
        let time = names::unused(time, &taken);
        taken.push(time.clone());
        let mut variables = Variables::new(&time, &names::unused("dwell", &taken));
        let states = taken.iter().zip(state_columns);
        let targets: Vec<VarId> =
            states.map(|(name, column)| variables.add_signal(name, column, Role::State)).collect();
        let terms = std::iter::once(Expr::Const(1.0)).chain(targets.iter().copied().map(Expr::Var)).collect();
        let flows = vec![Candidates::new(targets.clone(), Domain::Linear(terms))];
        Ok(Self { flows, open: targets, is_assumed: true, ..Self::without_flows(layout, variables) })
    }

    /// Every setting at its default.
    fn without_flows(layout: Layout, variables: Variables) -> Self {
        Self {
            name: DEFAULT_NAME.to_owned(),
            layout,
            variables,
            parameters: Vec::new(),
            flows: Vec::new(),
            open: Vec::new(),
            guard_terms: None,
            tolerance: Vec::new(),
            window: None,
            step: None,
            timing: None,
            modes: 1..=usize::MAX,
            is_assumed: false,
        }
    }
}
