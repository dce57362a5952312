//! An imported automaton while it is put together.

use std::collections::{BTreeSet, HashSet};

use super::period::{self, DEFAULT_STEPS};
use crate::expr::{Expr, Parameter, VarId};
use crate::formats::names::{Case, Namer};
use crate::model::layout::Layout;
use crate::model::{
    Definition, Edge, Equation, Guard, Location, LocationId, Mode, ModeId, Role, Start, Timing, Variables,
};
use crate::syntax::is_identifier;
use crate::{Automaton, Error, Result};

/// Values for variables, in the order of their ids.
pub(super) type Assignments = Vec<(VarId, Expr)>;

pub(super) struct Draft {
    pub(super) definition: Definition,
    /// `None` if the source does not say.
    pub(super) period: Option<f64>,
    /// The same for the length of a run.
    pub(super) horizon: Option<f64>,
    /// The parameters on whose present values the structure rests, so that they must be fixed.
    pub(super) structural: BTreeSet<String>,
    /// The name that each mode had in the source, if any.
    mode_labels: Vec<Option<String>>,
    variable_names: HashSet<String>,
    mode_names: HashSet<String>,
    location_names: HashSet<String>,
}

impl Draft {
    /// `signals` are the names that the clocks must leave free.
    pub(super) fn new<'a>(name: &str, signals: impl IntoIterator<Item = &'a str>) -> Self {
        let mut taken: HashSet<_> = signals.into_iter().map(str::to_owned).collect();
        let [time, dwell] = ["time", "dwell"].map(|clock| fresh(&mut taken, clock));
        let definition = Definition {
            name: fresh(&mut HashSet::new(), name),
            layout: Layout::default(),
            variables: Variables::new(&time, &dwell),
            parameters: Vec::new(),
            timing: Timing::Continuous,
            period: 0.0,
            horizon: 1.0,
            modes: Vec::new(),
            locations: Vec::new(),
            edges: Vec::new(),
            start: Start { location: LocationId(0), values: Vec::new() },
            accuracy: Vec::new(),
        };
        let (mode_names, location_names) = Default::default();
        Self {
            definition,
            period: None,
            horizon: None,
            structural: BTreeSet::new(),
            mode_labels: Vec::new(),
            variable_names: [time, dwell].into(),
            mode_names,
            location_names,
        }
    }

    /// Keeps signals from taking these names.
    pub(super) fn reserve(&mut self, names: impl IntoIterator<Item = String>) {
        self.variable_names.extend(names);
    }

    /// Adds a parameter, under its name or one near it. Returns its index.
    pub(super) fn add_parameter(&mut self, parameter: Parameter) -> usize {
        let name = fresh(&mut self.variable_names, &parameter.name);
        self.definition.parameters.push(Parameter { name, ..parameter }.into());
        self.definition.parameters.len() - 1
    }

    /// A signal with no column is hidden.
    pub(super) fn add_signal(&mut self, name: &str, column: Option<&str>, role: Role) -> VarId {
        let (name, variables) = (fresh(&mut self.variable_names, name), &mut self.definition.variables);
        match column {
            Some(column) => variables.add_signal(&name, column, role),
            None => variables.add_hidden(&name, role),
        }
    }

    pub(super) fn set_start(&mut self, id: VarId, value: f64) {
        let values = &mut self.definition.start.values;
        values.resize(values.len().max(id.0 + 1), 0.0);
        values[id.0] = value;
    }

    /// Adds a location. It shares the mode of another that has the same flow and the same `mode` label.
    pub(super) fn add_location(&mut self, name: &str, mode: Option<&str>, flow: Assignments) -> LocationId {
        let (flow, label) = (equations(flow), mode.map(str::to_owned));
        let known = self
            .definition
            .modes
            .iter()
            .zip(&self.mode_labels)
            .position(|(other, its)| *its == label && other.flow == flow);
        let mode = known.unwrap_or_else(|| {
            self.definition.modes.push(Mode { name: fresh(&mut self.mode_names, mode.unwrap_or(name)), flow });
            self.mode_labels.push(label);
            self.definition.modes.len() - 1
        });
        let name = fresh(&mut self.location_names, name);
        self.definition.locations.push(Location { name, mode: ModeId(mode), seen: Vec::new() });
        LocationId(self.definition.locations.len() - 1)
    }

    /// Adds an edge, unless its guard never holds.
    pub(super) fn add_edge(&mut self, from: LocationId, to: LocationId, guard: Guard, mut reset: Assignments) {
        reset.retain(|(target, value)| *value != Expr::Var(*target));
        if !guard.0.is_empty() {
            self.definition.edges.push(Edge { from, to, guard, reset: equations(reset), switches: None });
        }
    }

    /// Joins neighbouring edges that differ only in their guards.
    pub(super) fn join_edges(&mut self) {
        self.definition.edges.dedup_by(|later, earlier| {
            let same = (later.from, later.to, &later.reset) == (earlier.from, earlier.to, &earlier.reset);
            for clause in later.guard.0.iter().filter(|_| same) {
                if !earlier.guard.0.contains(clause) {
                    earlier.guard.0.push(clause.clone());
                }
            }
            same
        });
    }

    pub(super) fn finish(mut self, file_name: &str) -> Result<Automaton> {
        self.definition.start.values.resize(self.definition.variables.count(), 0.0);
        let structural =
            self.definition.parameters.iter().filter(|parameter| self.structural.contains(&parameter.name));
        let fixed: Vec<_> =
            structural.map(|parameter| Parameter { fixed: true, ..(**parameter).clone() }.into()).collect();
        self.definition.set_parameters(&fixed);
        self.definition.horizon = self.horizon.unwrap_or(self.definition.horizon);
        self.definition.period = self.period.unwrap_or(self.definition.horizon / DEFAULT_STEPS);
        let validate = |definition| {
            Automaton::new(definition)
                .map_err(|fault| Error::Invalid { place: file_name.to_owned(), cause: fault.to_string() })
        };
        let automaton = validate(self.definition)?;
        if self.period.is_some() || automaton.timing != Timing::Continuous {
            return Ok(automaton);
        }
        let period = period::guess(&automaton, self.horizon.is_some());
        let horizon = self.horizon.unwrap_or(automaton.horizon.max(DEFAULT_STEPS * period));
        validate(Definition { period, horizon, ..automaton.into_definition() })
    }
}

fn equations(assignments: Assignments) -> Vec<Equation> {
    assignments.into_iter().map(|(target, value)| Equation::new(target, value)).collect()
}

/// `wanted` if it is a name and not yet taken, or else one near it.
fn fresh(taken: &mut HashSet<String>, wanted: &str) -> String {
    let is_free = is_identifier(wanted) && !taken.contains(wanted);
    let name =
        if is_free { wanted.to_owned() } else { Namer::new(Case::Keep, taken.iter().map(String::as_str)).name(wanted) };
    taken.insert(name.clone());
    name
}
