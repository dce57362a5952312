//! The model's declarations.

use serde::Serialize;

use super::{Writer, real, string};
use crate::expr::{Expr, VarId, rounded};
use crate::model::sets::magnitude;
use crate::model::{Role, Timing, Variables};

#[derive(Debug, Default, Serialize)]
pub(super) struct Declaration {
    /// The type with its prefixes.
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) attributes: Vec<String>,
    pub(super) binding: Option<String>,
    pub(super) description: String,
    /// What `import` can't tell from the equations.
    pub(super) notes: Vec<String>,
}

impl Declaration {
    pub(super) fn new(kind: &str, name: &str, description: &str) -> Self {
        let description = if description.is_empty() { String::new() } else { string(description) };
        Self { kind: kind.to_owned(), name: name.to_owned(), description, ..Self::default() }
    }

    fn starting_at(mut self, value: &str) -> Self {
        self.attributes.extend([format!("start = {value}"), "fixed = true".into()]);
        self
    }
}

/// The note that gives back a name which is no identifier in Modelica.
fn name_note(name: &str, identifier: &str) -> Option<String> {
    (name != identifier).then(|| format!("name = {}", string(name)))
}

impl Writer<'_> {
    /// Declares the automaton's parameters. One that a fit leaves alone is a `constant`.
    pub(super) fn declare_named_parameters(&mut self) {
        for parameter in &self.automaton.parameters {
            let name = &self.names.parameters[&parameter.name];
            let kind = if parameter.fixed { "constant Real" } else { "parameter Real" };
            let bounds = [("min", parameter.low), ("max", parameter.high)].into_iter();
            let bounds = bounds.filter(|(_, bound)| bound.is_finite());
            self.parameters.push(Declaration {
                attributes: bounds.map(|(side, bound)| format!("{side} = {}", real(bound))).collect(),
                binding: Some(real(parameter.value)),
                notes: name_note(&parameter.name, name).into_iter().collect(),
                ..Declaration::new(kind, name, "")
            });
        }
    }

    /// The public variables, which are the signals, and the protected ones.
    pub(super) fn declarations(&mut self) -> (Vec<Declaration>, Vec<Declaration>) {
        let starts = self.start_parameters();
        let (mut public, mut protected) = (Vec::new(), Vec::new());
        for (id, variable) in self.automaton.variables.iter() {
            let is_signal = matches!(variable.role, Role::State | Role::Output | Role::Input { .. });
            let list = if is_signal { &mut public } else { &mut protected };
            list.extend(self.declare(id, &starts));
        }
        let switching = self.switching();
        let names = &self.names;
        let first = format!("{}.{}", names.location_type, names.locations[self.start.location.0]);
        let location_start = self.namer.name("location_start");
        let parameter = Declaration::new(&format!("parameter {}", names.location_type), &location_start, "");
        self.parameters.push(Declaration { binding: Some(first), ..parameter });
        public.push(Declaration::new(&format!("output {}", names.mode_type), &names.mode, "The flow in force"));
        let location = Declaration::new(&format!("output {}", names.location_type), &names.location, "");
        public.push(location.starting_at(&location_start));
        protected.push(switching);
        protected.extend(self.bench.map(|_| Declaration::new("Scenario", &names.scenario, "")));
        (public, protected)
    }

    /// The parameter that holds the start value of each variable that needs one.
    fn start_parameters(&mut self) -> Vec<Option<String>> {
        let (variables, discrete) = (&self.automaton.variables, self.automaton.timing == Timing::Discrete);
        let each = variables.iter().map(|(id, variable)| {
            let needed = match variable.role {
                Role::State | Role::Derivative { .. } => true,
                Role::Output => discrete,
                _ => variables.past(id).is_some(),
            };
            let wanted = format!("{}_start", self.names.variables[id.0]);
            needed
                .then(|| self.parameter(&wanted, self.start.values[id.0], &format!("Start value of {}", variable.name)))
        });
        each.collect()
    }

    fn declare(&self, id: VarId, starts: &[Option<String>]) -> Option<Declaration> {
        let (variable, name) = (&self.automaton.variables[id], &self.names.variables[id.0]);
        let (kind, start) = match variable.role {
            Role::Delayed { .. } => ("Real", &None),
            Role::Time | Role::Dwell => return None,
            Role::State | Role::Output => ("output Real", &starts[id.0]),
            Role::Input { .. } => (if self.bench.is_some() { "Real" } else { "input Real" }, &None),
            Role::Derivative { .. } => ("Real", &starts[id.0]),
            // Between steps, a past sample already holds the value that the next step reads.
            Role::Past { of } => ("discrete Real", &starts[of.0]),
        };
        let label = variable.column.as_ref().unwrap_or(&variable.name);
        let mut declaration = Declaration::new(kind, name, if label == name { "" } else { label });
        if let Some(start) = start {
            declaration = declaration.starting_at(start);
        }
        // The solver's tolerances are relative to this.
        let nominal = magnitude(&Expr::Var(id), &|id| self.automaton.seen(id));
        let nominal = nominal.filter(|_| self.automaton.timing != Timing::Discrete);
        declaration.attributes.extend(nominal.map(|size| format!("nominal = {}", real(rounded(size, 1)))));
        let column = variable.column.as_ref().filter(|column| *column != name);
        declaration.notes.extend(column.map(|column| format!("column = {}", string(column))));
        let from_scenario = self.bench.and_then(|bench| bench.driven.iter().position(|driven| *driven == id));
        declaration.binding = from_scenario.map(|index| format!("{}.input{}", self.names.scenario, index + 1));
        match (variable.role, &variable.delay) {
            (Role::Input { held: true }, _) => declaration.notes.push("held = true".into()),
            (Role::State | Role::Output, _) if variable.column.is_none() => {
                declaration.notes.extend(["hidden = true".into()].into_iter().chain(name_note(&variable.name, name)));
            }
            (Role::Delayed { of }, Some(time)) => {
                let call =
                    format!("delay({}, {})", self.names.variables[of.0], self.print(time, &|id| self.read(id, false)));
                // A test bench begins after the warm-up, and `delay` would lack the rows before.
                match declaration.binding {
                    Some(_) => declaration.notes.push(format!("means = {call}")),
                    None => declaration.binding = Some(call),
                }
            }
            _ => {}
        }
        Some(declaration)
    }

    /// The instance of the block that takes edges.
    fn switching(&mut self) -> Declaration {
        let automaton = self.automaton;
        let meaning = if automaton.timing == Timing::Continuous { "Time scale of the pause" } else { "Sample period" };
        let period = self.parameter("period", automaton.period, meaning);
        let mut attributes = vec![format!("edges = {}", automaton.edges.len().max(1)), format!("period = {period}")];
        if automaton.reads(Variables::DWELL) {
            let dwell = self.start.values[Variables::DWELL.0];
            let dwell = self.parameter("dwell_start", dwell, "Time since the last edge, at the start");
            attributes.push(format!("dwell_start = {dwell}"));
        }
        if automaton.timing != Timing::Continuous {
            // A static map has no use for start values, so it is computed at once.
            let is_static = automaton.variables.memory().is_empty();
            let at_start = self.bench.is_none() && (automaton.timing == Timing::Sampled || is_static);
            attributes.push(format!("at_start = {at_start}"));
        }
        let driven = match automaton.timing {
            Timing::Continuous => [].as_slice(),
            Timing::Sampled => &["tick"],
            Timing::Discrete => &["tick", "now"],
        };
        let driven = driven.iter().filter(|_| self.bench.is_some());
        attributes.extend(driven.map(|input| format!("{input} = {}.{input}", self.names.scenario)));
        Declaration { attributes, ..Declaration::new("Switching", &self.names.switching, "") }
    }
}
