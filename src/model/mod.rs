//! The hybrid automaton: what the learner and the importers produce, and the simulator and exporters consume.
//!
//! A [`Model`] is a network of small ones, and flattens to one. `docs/semantics.md` says how they run.

mod bind;
mod file;
mod flatten;
mod guard;
pub(crate) mod layout;
mod network;
pub(crate) mod sets;
pub(crate) mod show;
#[cfg(test)]
mod tests;
mod validate;
mod variables;

pub use guard::{Clause, Comparison, Guard, Inequality};
pub use network::{Model, Network, Part};
pub use variables::{Role, Variable, Variables};

use std::sync::Arc;

use crate::Result;
use crate::expr::{Expr, Parameter, VarId};
use crate::model::layout::Layout;

/// The name of a model whose spec has no `system` line.
pub(crate) const DEFAULT_NAME: &str = "learned";

/// The index of a [`Mode`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModeId(pub usize);

/// The index of a [`Location`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId(pub usize);

/// How time passes, and when guards are checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// Differential equations, with an edge taken as soon as its guard holds.
    Continuous,
    /// Differential equations, with guards checked once a period.
    Sampled,
    /// Difference equations and static maps, with one step a row.
    Discrete,
}

/// A right-hand side for one variable, in a flow or a reset.
#[derive(Debug, Clone, PartialEq)]
pub struct Equation {
    /// The variable. A differential equation gives its derivative, and any other equation its value.
    pub target: VarId,
    /// The right-hand side.
    pub value: Expr,
    /// The standard error of each coefficient in `value.terms()`. Empty when unknown.
    pub standard_errors: Vec<f64>,
    /// How far the training traces stray from `value`, in its unit. 0 when unknown.
    pub deviation: f64,
}

impl Equation {
    /// An equation with no error figures.
    pub fn new(target: VarId, value: Expr) -> Self {
        Self { target, value, standard_errors: Vec::new(), deviation: 0.0 }
    }
}

/// A flow function. Several locations may share one.
#[derive(Debug, Clone, PartialEq)]
pub struct Mode {
    /// An identifier, distinct among modes.
    pub name: String,
    /// One equation for each state and output. That of `x''` has the target `x'`, the highest derivative.
    pub flow: Vec<Equation>,
}

/// A closed range of values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The least value.
    pub low: f64,
    /// The greatest value.
    pub high: f64,
}

impl Bounds {
    /// The least range that holds both.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }
}

/// A node of the automaton.
#[derive(Debug, Clone, PartialEq)]
pub struct Location {
    /// An identifier, distinct among locations.
    pub name: String,
    /// The flow that holds here.
    pub mode: ModeId,
    /// The values that each variable took here in training, by [`VarId`]. Empty when unknown.
    pub seen: Vec<Bounds>,
}

/// A way out of a location.
#[derive(Debug, Clone, PartialEq)]
pub struct Edge {
    /// The location that it leaves.
    pub from: LocationId,
    /// The location that it enters, which may be the same.
    pub to: LocationId,
    /// When it is taken.
    pub guard: Guard,
    /// Simultaneous assignments to [`Variables::memory`]. Other variables keep their values.
    pub reset: Vec<Equation>,
    /// How many switches in the training traces it explains. `None` when it was not learned.
    pub switches: Option<usize>,
}

/// Where a run begins when no scenario says otherwise.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    /// The location.
    pub location: LocationId,
    /// The value of each variable, by [`VarId`].
    pub values: Vec<f64>,
}

/// How closely the model follows one state or output of the training traces, in that signal's unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Accuracy {
    /// The state or output.
    pub signal: VarId,
    /// The standard deviation of its measurement noise.
    pub noise: f64,
    /// ε: how far a sample may lie from a flow's short simulation and still be explained by it.
    pub tolerance: f64,
    /// The root mean square error of free runs over the training traces. `None` when one diverged.
    pub free_run: Option<f64>,
    /// How far the training samples lie from the runs that the deviations of flows and guards allow. 0 when unknown.
    pub deviation: f64,
}

/// The contents of an automaton, before validation.
#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    /// An identifier that names the exported model.
    pub name: String,
    /// How trace files are read for this model.
    pub layout: Layout,
    /// The variables.
    pub variables: Variables,
    /// The named constants. Every one that an expression reads is listed.
    pub parameters: Vec<Arc<Parameter>>,
    /// How time passes.
    pub timing: Timing,
    /// The sample period. With continuous switching it is only the time scale that sets the pause.
    pub period: f64,
    /// The length of a typical run: the default horizon of exports.
    pub horizon: f64,
    /// The flows.
    pub modes: Vec<Mode>,
    /// The locations.
    pub locations: Vec<Location>,
    /// The edges. Of two that are enabled at once, the earlier is taken.
    pub edges: Vec<Edge>,
    /// The default start.
    pub start: Start,
    /// One entry for each measured signal of a learned or fitted model. Empty for an imported one.
    pub accuracy: Vec<Accuracy>,
}

/// A hybrid automaton that has passed validation. It dereferences to its [`Definition`].
#[derive(Debug, Clone, PartialEq)]
pub struct Automaton(Definition);

/// Traces show nothing faster than their period, so an edge that repeats ten times faster is Zeno or chatter.
const PAUSE_IN_PERIODS: f64 = 0.1;

impl Automaton {
    /// Validates `definition`.
    pub fn new(definition: Definition) -> Result<Self> {
        validate::automaton(&definition)?;
        Ok(Self(definition))
    }

    /// Takes a definition that the learner has built by the rules, and that no user will see. It builds thousands.
    pub(crate) fn unchecked(definition: Definition) -> Self {
        Self(definition)
    }

    /// The contents, to be changed and validated again.
    pub fn into_definition(self) -> Definition {
        self.0
    }

    /// The same automaton with no column for these states and outputs, and no accuracy figures for them.
    pub fn hiding(&self, signals: &[VarId]) -> Result<Self> {
        let mut definition = self.0.clone();
        signals.iter().for_each(|&signal| definition.variables.set_column(signal, None));
        definition.accuracy.retain(|accuracy| !signals.contains(&accuracy.signal));
        if signals.is_empty() { Ok(Self(definition)) } else { Self::new(definition) }
    }
}

impl Definition {
    /// The mode of a location.
    pub fn mode(&self, location: LocationId) -> &Mode {
        &self.modes[self.locations[location.0].mode.0]
    }

    /// The edges that leave a location, with their indices, in order of priority.
    pub fn edges_from(&self, location: LocationId) -> impl Iterator<Item = (usize, &Edge)> {
        self.edges.iter().enumerate().filter(move |(_, edge)| edge.from == location)
    }

    /// Where a run may stay in a location: each inner list has an inequality that holds.
    ///
    /// Edges are urgent, so this is the closed complement of the guards. It is derived, and so never contradicts them.
    pub fn invariant(&self, location: LocationId) -> Vec<Vec<Inequality>> {
        let clauses = self.edges_from(location).flat_map(|(_, edge)| &edge.guard.0);
        clauses.map(|clause| clause.iter().map(|inequality| inequality.negated().closed()).collect()).collect()
    }

    /// The right-hand side for each of [`Variables::memory`] in a mode with differential equations: `x'` for `x`,
    /// and so on up to the flow's equation.
    pub fn rates(&self, mode: ModeId) -> Vec<(VarId, Expr)> {
        let rate = |id| match self.variables.derivative(id) {
            Some(derivative) => Some(Expr::Var(derivative)),
            None => self.modes[mode.0].flow.iter().find(|equation| equation.target == id).map(|e| e.value.clone()),
        };
        self.variables.memory().into_iter().filter_map(|id| Some((id, rate(id)?))).collect()
    }

    /// The length of the pause that ends Zeno runs and chattering.
    pub fn pause(&self) -> f64 {
        PAUSE_IN_PERIODS * self.period
    }

    /// The variables that stand still during a pause that `edge` began.
    pub fn resting(&self, edge: &Edge) -> Vec<VarId> {
        let mut touched = edge.guard.variables();
        touched.extend(edge.reset.iter().map(|equation| equation.target));
        self.variables.memory().into_iter().filter(|id| edge.from == edge.to && touched.contains(id)).collect()
    }

    /// Whether a flow, a guard or a reset reads a variable.
    pub fn reads(&self, id: VarId) -> bool {
        let flows = self.modes.iter().flat_map(|mode| &mode.flow);
        let mut equations = flows.chain(self.edges.iter().flat_map(|edge| &edge.reset));
        equations.any(|equation| equation.value.variables().contains(&id))
            || self.edges.iter().any(|edge| edge.guard.variables().contains(&id))
    }

    /// The values that a variable took in training, if known.
    pub fn seen(&self, id: VarId) -> Option<Bounds> {
        let each = self.locations.iter().filter_map(|location| location.seen.get(id.0).copied());
        each.reduce(Bounds::hull)
    }
}

impl std::ops::Deref for Automaton {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.0
    }
}
