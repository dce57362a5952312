//! What each param stands for, and the value of formulas over them.

use super::component::{Component, Location, right_side};
use crate::expr::{Expr, Parameter, VarId};
use crate::fault::Parsed;
use crate::formats::import::draft::Draft;
use crate::formats::interchange::evaluate::{Scope, Value};
use crate::formats::interchange::notes::VariableNote;
use crate::formats::interchange::syntax::{Kind, Node, Relation};
use crate::model::{Bounds, Guard, Role, Timing, Variables};

/// A variable with one of these names that only ever grows at rate 1 is the time of traces, and needs no column.
const TIME_NAMES: [&str; 6] = ["t", "time", "tglobal", "t_global", "global_time", "globaltime"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// The parameter with this index.
    Parameter(usize),
    /// The unknown that widens a flow, which is 0 in the nominal one.
    Error,
    /// The time, plus this.
    Time(f64),
    Dwell,
    /// The clock of a sample period or of a pause, which the timing replaces.
    Clock,
    /// A state, a derivative, a past sample or, in a discrete model, an output.
    State(VarId),
    /// A variable that invariants define.
    Output(VarId),
    Input(VarId),
    Unused,
}

pub(super) struct Reader<'a> {
    pub(super) component: &'a Component<'a>,
    /// By param.
    pub(super) meanings: Vec<Meaning>,
    pub(super) draft: Draft,
}

impl<'a> Reader<'a> {
    /// `ranges` hold the constants and start values, by param.
    pub(super) fn new(component: &'a Component, ranges: &[Option<Bounds>]) -> Parsed<Self> {
        let values: Vec<_> = ranges.iter().map(|range| range.and_then(middle)).collect();
        let params = &component.params;
        let is_signal =
            |index: &usize| !is_time(component, *index) && !matches!(params[*index].note, Some(VariableNote::Dwell));
        let mut draft =
            Draft::new(component.name, (0..params.len()).filter(is_signal).map(|index| params[index].outer.as_str()));
        if let Some(note) = &component.note {
            draft.definition.layout = note.layout.clone();
            let has_clock = params.iter().any(|param| param.note == Some(VariableNote::SampleClock));
            draft.definition.timing = if note.discrete {
                Timing::Discrete
            } else if has_clock {
                Timing::Sampled
            } else {
                Timing::Continuous
            };
        }
        let begins =
            (0..params.len()).find(|index| is_time(component, *index)).and_then(|index| values[index]).unwrap_or(0.0);
        draft.set_start(Variables::TIME, begins);
        let mut reader = Self { component, meanings: Vec::new(), draft };
        for (index, value) in values.iter().enumerate() {
            let meaning = reader.declare(index, ranges[index], begins)?;
            reader.meanings.push(meaning);
            match (meaning, *value) {
                (Meaning::State(id) | Meaning::Input(id), Some(value)) => reader.set_start(id, value),
                (Meaning::Dwell, Some(value)) => reader.draft.set_start(Variables::DWELL, value),
                _ => {}
            }
        }
        Ok(reader)
    }

    fn set_start(&mut self, id: VarId, value: f64) {
        let variables = &self.draft.definition.variables;
        match variables[id].role {
            // An input is drawn a step ahead, so its past samples have moved already.
            Role::Past { of } if variables[variables.signal(id).0].role != Role::State => {
                self.draft.set_start(of, value)
            }
            _ => self.draft.set_start(id, value),
        }
    }

    fn declare(&mut self, index: usize, range: Option<Bounds>, begins: f64) -> Parsed<Meaning> {
        let value = range.and_then(middle);
        let (component, param) = (self.component, &self.component.params[index]);
        let discrete = self.draft.definition.timing == Timing::Discrete;
        let earlier = |name: &str| match component.index.get(name).and_then(|of| self.meanings.get(*of)) {
            Some(Meaning::State(id) | Meaning::Input(id)) => Ok(*id),
            _ => Err(param.element.fault(format!("its note names `{name}`, which is no earlier state or input"))),
        };
        let (name, column, role) = match &param.note {
            _ if is_time(component, index) => return Ok(Meaning::Time(value.unwrap_or(begins) - begins)),
            Some(VariableNote::Dwell) => return Ok(Meaning::Dwell),
            Some(VariableNote::SampleClock | VariableNote::PauseClock) => return Ok(Meaning::Clock),
            Some(VariableNote::Error) => return Ok(Meaning::Error),
            Some(VariableNote::Derivative { of }) => {
                return earlier(of).map(|of| Meaning::State(self.draft.definition.variables.add_derivative(of)));
            }
            Some(VariableNote::Past { of }) => {
                return earlier(of).map(|of| Meaning::State(self.draft.definition.variables.add_past(of)));
            }
            Some(VariableNote::State { column }) => (&param.outer, Some(column), Role::State),
            Some(VariableNote::Output { column }) => (&param.outer, Some(column), Role::Output),
            Some(VariableNote::HiddenState { name }) => (name, None, Role::State),
            Some(VariableNote::HiddenOutput { name }) => (name, None, Role::Output),
            Some(VariableNote::Input { column, held }) => (&param.outer, Some(column), Role::Input { held: *held }),
            _ if param.value.is_some() || param.element.attribute("dynamics") == Some("const") => {
                return Ok(range
                    .zip(value)
                    .map_or(Meaning::Unused, |(range, value)| self.parameter(index, range, value)));
            }
            _ => match guess_role(component, index) {
                Some(role) => (&param.outer, Some(&param.outer), role),
                None => return Ok(Meaning::Unused),
            },
        };
        let id = self.draft.add_signal(name, column.map(String::as_str), role);
        if discrete && role == Role::State {
            self.draft.definition.variables.add_past(id);
        }
        Ok(match role {
            Role::Input { .. } => Meaning::Input(id),
            Role::Output if !discrete => Meaning::Output(id),
            _ => Meaning::State(id),
        })
    }

    /// A range of more than one value gives the bounds. Params that a network maps to one constant share it.
    fn parameter(&mut self, index: usize, range: Bounds, value: f64) -> Meaning {
        let (params, param) = (&self.component.params, &self.component.params[index]);
        let same = params[..index].iter().position(|other| other.outer == param.outer && other.value == param.value);
        if let Some(known @ Meaning::Parameter(_)) = same.map(|same| self.meanings[same]) {
            return known;
        }
        let mut parameter = Parameter::new(&param.outer, value);
        if let Some(VariableNote::Parameter { name, min, max, fixed }) = &param.note {
            let (low, high) = (min.unwrap_or(parameter.low), max.unwrap_or(parameter.high));
            parameter = Parameter { low, high, fixed: *fixed, ..Parameter::new(name, value) };
        }
        if range.low < range.high {
            (parameter.low, parameter.high) = (range.low, range.high);
        }
        Meaning::Parameter(self.draft.add_parameter(parameter))
    }

    pub(super) fn expression(&mut self, location: &Location, node: &Node) -> Parsed<Expr> {
        Formulas { reader: self, location: Some(location) }.real(node)
    }

    pub(super) fn condition(&mut self, location: &Location, node: &Node) -> Parsed<Guard> {
        Formulas { reader: self, location: Some(location) }.guard(node)
    }

    /// The value that a location's invariant gives an output.
    pub(super) fn output(&mut self, location: &Location, index: usize) -> Parsed<Expr> {
        let name = self.component.params[index].name;
        let value = location.invariant.iter().find_map(|part| definition(part, name));
        let value = value.ok_or_else(|| {
            location.element.fault(format!("the invariant of this location does not define `{name}`"))
        })?;
        Formulas { reader: self, location: None }.real(value)
    }

    /// Whether a part of an invariant defines an output.
    pub(super) fn is_definition(&self, part: &Node) -> bool {
        let mut params = self.component.params.iter().zip(&self.meanings);
        params.any(|(param, meaning)| matches!(meaning, Meaning::Output(_)) && definition(part, param.name).is_some())
    }

    /// Whether a formula reads a clock that the timing replaces.
    pub(super) fn reads_clock(&self, part: &Node) -> bool {
        let meaning = |node: &Node| Some(self.meanings[*self.component.index.get(node.name()?)?]);
        part.find(&|node| meaning(node) == Some(Meaning::Clock)).is_some()
    }
}

/// The middle of a range, or else its one finite end.
pub(super) fn middle(Bounds { low, high }: Bounds) -> Option<f64> {
    [low.midpoint(high), low, high].into_iter().find(|value| value.is_finite())
}

fn is_time(component: &Component, index: usize) -> bool {
    let param = &component.params[index];
    let is_named = param
        .note
        .as_ref()
        .map_or(TIME_NAMES.contains(&param.outer.to_lowercase().as_str()), |note| *note == VariableNote::Time);
    let runs = |location: &Location| {
        location.is_urgent || right_side(&location.flow, index).is_some_and(|rate| rate.kind == Kind::Number(1.0))
    };
    let keeps = |value: &Node| value.name() == Some(param.name);
    is_named
        && component.locations.iter().all(runs)
        && component.transitions.iter().all(|each| right_side(&each.assignments, index).is_none_or(keeps))
}

/// The role of a param that has no note, unless nothing uses it.
fn guess_role(component: &Component, index: usize) -> Option<Role> {
    let name = component.params[index].name;
    let (locations, transitions) = (&component.locations, &component.transitions);
    let reads = |node: &Node| node.find(&|node| node.name() == Some(name)).is_some();
    let defines = |part: &Node| definition(part, name).is_some_and(|value| !reads(value));
    let equations =
        || locations.iter().flat_map(|each| &each.flow).chain(transitions.iter().flat_map(|each| &each.assignments));
    if equations().any(|(target, _)| *target == index) {
        Some(Role::State)
    } else if locations.iter().all(|location| location.invariant.iter().any(defines)) {
        Some(Role::Output)
    } else {
        let mut formulas = equations().map(|(_, value)| value).chain(transitions.iter().flat_map(|each| &each.guard));
        formulas.any(reads).then_some(Role::Input { held: false })
    }
}

/// The value in `name == value`.
fn definition<'n>(part: &'n Node, name: &str) -> Option<&'n Node> {
    (part.kind == Kind::Compare(Relation::Equal) && part.operands[0].name() == Some(name)).then(|| &part.operands[1])
}

struct Formulas<'r, 'a> {
    reader: &'r mut Reader<'a>,
    /// Where outputs are defined. `None` inside a definition.
    location: Option<&'r Location<'r>>,
}

impl Scope for Formulas<'_, '_> {
    fn rely_on(&mut self, expr: &Expr) {
        self.reader.draft.structural.extend(expr.parameters().into_iter().map(|parameter| parameter.name.clone()));
    }

    fn name(&mut self, name: &str, node: &Node) -> Parsed<Value> {
        let index = self.reader.component.param(name, node)?;
        let parts = &mut self.reader.draft.definition;
        let is_shifted =
            |id| parts.timing == Timing::Discrete && parts.variables[parts.variables.signal(id).0].role == Role::State;
        Ok(Value::Real(match (self.reader.meanings[index], self.location) {
            (Meaning::Parameter(index), _) => Expr::Param(parts.parameters[index].clone()),
            (Meaning::Error, _) => Expr::Const(0.0),
            (Meaning::Time(offset), _) => Expr::Var(Variables::TIME) + Expr::Const(offset),
            (Meaning::Dwell, _) => Expr::Var(Variables::DWELL),
            // A transition reads the samples before the step has moved them.
            (Meaning::State(id), _) if is_shifted(id) => Expr::Var(parts.variables.add_past(id)),
            (Meaning::State(id) | Meaning::Input(id), _) => Expr::Var(id),
            (Meaning::Output(_), Some(location)) => self.reader.output(location, index)?,
            (Meaning::Output(_), None) => {
                return Err(node.fault("import does not read an output in the definition of another"));
            }
            (Meaning::Clock, _) => {
                return Err(node.fault("this clock stands for the model's timing, and nothing else may read it"));
            }
            (Meaning::Unused, _) => {
                let fault = node.fault(format!("`{name}` has no value"));
                return Err(fault.help(format!(
                    "give it one in the .cfg file beside the model: initially = \"{name} == 1 & ...\""
                )));
            }
        }))
    }
}
