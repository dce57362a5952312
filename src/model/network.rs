//! A model as a network: shared equations, and small automata that each set what they change.

use std::sync::Arc;

use super::bind::{bind_guards, map_equations, map_graph, replaced};
use super::layout::Layout;
use super::{
    Accuracy, Automaton, Bounds, Definition, Edge, Equation, Location, LocationId, Mode, Start, Timing, Variables,
    validate,
};
use crate::Result;
use crate::expr::{Expr, Parameter, VarId};

/// The name of the one part of a model that is a single automaton.
const MAIN: &str = "main";

/// A small automaton within a model. In its expressions, `dwell` is the time since it last took an edge.
#[derive(Debug, Clone, PartialEq)]
pub struct Part {
    /// An identifier, distinct among parts.
    pub name: String,
    /// The column that logs its location, if any. A run never reads it.
    pub label: Option<String>,
    /// Its modes. They all have equations for the same states, outputs and terms.
    pub modes: Vec<Mode>,
    /// Its locations.
    pub locations: Vec<Location>,
    /// Its edges. Of two that are enabled at once, the earlier is taken.
    pub edges: Vec<Edge>,
    /// Where it begins when no scenario says otherwise.
    pub start: LocationId,
}

impl Part {
    /// The one part of a single automaton.
    pub(super) fn main(modes: Vec<Mode>, locations: Vec<Location>, edges: Vec<Edge>, start: LocationId) -> Self {
        Self { name: MAIN.to_owned(), label: None, modes, locations, edges, start }
    }
}

/// The contents of a model, before validation. Fields that a [`Definition`] also has mean the same.
#[derive(Debug, Clone, PartialEq)]
pub struct Network {
    /// An identifier that names the exported model.
    pub name: String,
    /// How trace files are read for this model.
    pub layout: Layout,
    /// The variables.
    pub variables: Variables,
    /// The terms: hidden outputs that a part sets, and that every expression but a term's may read.
    pub terms: Vec<VarId>,
    /// The named constants.
    pub parameters: Vec<Arc<Parameter>>,
    /// How time passes.
    pub timing: Timing,
    /// The sample period.
    pub period: f64,
    /// The length of a typical run.
    pub horizon: f64,
    /// The flow equations that no part sets.
    pub shared: Vec<Equation>,
    /// The parts. Of two edges that are enabled at once, that of the earlier part is taken.
    pub parts: Vec<Part>,
    /// The values that each variable took in training, in any location, by [`VarId`]. Empty when unknown.
    pub seen: Vec<Bounds>,
    /// The value of each variable when no scenario says otherwise, by [`VarId`].
    pub start: Vec<f64>,
    /// One entry for each measured signal of a learned or fitted model.
    pub accuracy: Vec<Accuracy>,
}

impl Network {
    /// The part, if it is the only one and has neither a name nor a label. Files and `show` then don't speak of parts.
    pub(super) fn main_part(&self) -> Option<&Part> {
        self.parts.first().filter(|part| self.parts.len() == 1 && part.name == MAIN && part.label.is_none())
    }

    /// All but the equations and the parts, as a definition with no mode.
    pub(super) fn frame(&self) -> Definition {
        Definition {
            name: self.name.clone(),
            layout: self.layout.clone(),
            variables: self.variables.clone(),
            parameters: self.parameters.clone(),
            timing: self.timing,
            period: self.period,
            horizon: self.horizon,
            modes: Vec::new(),
            locations: Vec::new(),
            edges: Vec::new(),
            start: Start { location: LocationId(0), values: self.start.clone() },
            accuracy: self.accuracy.clone(),
        }
    }

    /// One part as a definition, to be checked or printed. It lacks the equations that the part does not set.
    pub(super) fn alone(&self, part: &Part) -> Definition {
        let Part { modes, locations, edges, start, .. } = part.clone();
        Definition {
            modes,
            locations,
            edges,
            start: Start { location: start, values: self.start.clone() },
            ..self.frame()
        }
    }

    /// Rewrites every expression.
    pub(crate) fn map_expressions(&mut self, mut change: impl FnMut(&Expr) -> Expr) {
        map_equations(&mut self.shared, &mut change);
        self.parts.iter_mut().for_each(|part| map_graph(&mut part.modes, &mut part.edges, &mut change));
        self.variables.map_delays(&mut change);
    }

    /// Puts values in place of the parameters that `binds` picks.
    pub(crate) fn bind_some(&mut self, binds: impl Fn(&Parameter) -> bool) {
        let value = |parameter: &Parameter| binds(parameter).then_some(Expr::Const(parameter.value));
        self.parts.iter_mut().for_each(|part| bind_guards(&mut part.edges, &value));
        self.map_expressions(|expr| expr.substitute_parameters(&value));
        self.parameters.retain(|parameter| !binds(parameter));
    }

    /// Replaces the parameters that have the names of `new` ones.
    pub fn set_parameters(&mut self, new: &[Arc<Parameter>]) {
        self.map_expressions(|expr| expr.substitute_parameters(&|old| replaced(old, new).map(Expr::Param)));
        for parameter in &mut self.parameters {
            *parameter = replaced(parameter, new).unwrap_or_else(|| parameter.clone());
        }
    }
}

/// A network that has passed validation: what a model file holds. It dereferences to its [`Network`].
///
/// To run, check or export it, [`flatten`](Self::flatten) it.
#[derive(Debug, Clone, PartialEq)]
pub struct Model(Network);

impl Model {
    /// Validates `network`.
    pub fn new(network: Network) -> Result<Self> {
        validate::network(&network)?;
        Ok(Self(network))
    }

    /// The contents, to be changed and validated again.
    pub fn into_network(self) -> Network {
        self.0
    }

    /// Replaces the parameters that have the names of `new` ones. If the result is not valid, nothing changes.
    pub fn set_parameters(&mut self, new: &[Arc<Parameter>]) -> Result<()> {
        let mut network = self.0.clone();
        network.set_parameters(new);
        *self = Self::new(network)?;
        Ok(())
    }
}

impl From<Automaton> for Model {
    /// A model of one part that sets everything.
    fn from(automaton: Automaton) -> Self {
        let flat = automaton.into_definition();
        Self(Network {
            name: flat.name,
            layout: flat.layout,
            variables: flat.variables,
            terms: Vec::new(),
            parameters: flat.parameters,
            timing: flat.timing,
            period: flat.period,
            horizon: flat.horizon,
            shared: Vec::new(),
            parts: vec![Part::main(flat.modes, flat.locations, flat.edges, flat.start.location)],
            seen: Vec::new(),
            start: flat.start.values,
            accuracy: flat.accuracy,
        })
    }
}

impl std::ops::Deref for Model {
    type Target = Network;

    fn deref(&self) -> &Network {
        &self.0
    }
}
