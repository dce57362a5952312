//! An automaton as identifiers and printed expressions.

use serde::Serialize;

use super::affine::Affine;
use super::bench::Bench;
use super::language::{Language, Printer};
use super::tuning::Tuning;
use crate::expr::{Expr, VarId};
use crate::formats::export::Float;
use crate::formats::names::{Case, Namer, comment};
use crate::model::{Clause, Equation, Inequality, LocationId, ModeId, Role, Timing, Variables};
use crate::simulate::{PATIENCE, RunState};
use crate::{Automaton, Result};

/// Where a series of this many terms will do, so will one step of the integrator, and the code is shorter without it.
const RUNGE_KUTTA_TERMS: usize = 4;

/// What the templates see. In an expression, `x` is the state, `u` the input, and `time` and `dwell` the clocks.
#[derive(Serialize)]
pub(in crate::formats::export) struct Lowered {
    #[serde(skip)]
    pub(super) printer: Printer,
    title: String,
    /// Begins each public name in C.
    pub(in crate::formats::export) prefix: String,
    timing: &'static str,
    single: bool,
    period: String,
    patience: usize,
    /// The terms in the series of affine flows. 0 if no flow gains by one.
    terms: usize,
    constants: Vec<Constant>,
    functions: Vec<&'static str>,
    /// The fields of `State`.
    pub(in crate::formats::export) states: Vec<Field>,
    /// The fields of `Input`.
    pub(in crate::formats::export) inputs: Vec<Field>,
    /// The fields of `Output`: the states and outputs that traces hold.
    pub(in crate::formats::export) outputs: Vec<Field>,
    /// What a discrete step does first: each past sample with the sample after it, oldest first.
    shifts: Vec<Assignment>,
    /// Whether nothing but the location and past inputs carries over from row to row.
    memoryless: bool,
    /// Whether some output is not a state.
    has_static_maps: bool,
    modes: Vec<Mode>,
    locations: Vec<Location>,
    edges: Vec<Edge>,
    /// The most inequalities in one location, and at least 1.
    margins: usize,
    pub(super) start: Start,
    pub(super) bench: Option<Bench>,
}

#[derive(Serialize)]
struct Constant {
    name: &'static str,
    value: String,
    about: &'static str,
}

#[derive(Serialize)]
pub(in crate::formats::export) struct Field {
    #[serde(skip)]
    pub(in crate::formats::export) id: VarId,
    pub(in crate::formats::export) name: String,
    about: String,
    is_input: bool,
    smooth: bool,
    least_scale: String,
    most_scale: String,
    noise: String,
    unit: String,
    drift: String,
}

#[derive(Serialize)]
struct Assignment {
    target: String,
    value: String,
}

#[derive(Serialize)]
struct Mode {
    name: String,
    literal: String,
    text: Vec<String>,
    /// The rate of each state field, or with discrete timing the new sample of each state.
    flow: Vec<Assignment>,
    /// The value of each output field.
    outputs: Vec<Assignment>,
    #[serde(flatten)]
    closed_form: ClosedForm,
}

/// What steps an affine flow without the integrator. It is empty for other flows.
#[derive(Serialize, Default)]
struct ClosedForm {
    /// Each state field after half a period and after a whole one. Sampled switching needs only the latter.
    leaps: Vec<Vec<Assignment>>,
    /// The rate of each state field without inputs and constants, if the flow has a short series.
    linear: Vec<Assignment>,
    /// How many terms that series needs.
    terms: Option<usize>,
}

#[derive(Serialize)]
struct Location {
    name: String,
    about: String,
    mode: String,
    /// For each inequality of its guards, an expression that is positive where it holds.
    margins: Vec<String>,
    exits: Vec<Exit>,
}

/// One clause of a guard.
#[derive(Serialize)]
struct Exit {
    edge: usize,
    /// A condition on the margins `m`. Empty if it always holds.
    condition: String,
    text: String,
}

#[derive(Serialize)]
struct Edge {
    to: String,
    reset: Vec<Assignment>,
    /// The indices of the state fields that stand still in a pause that it begins.
    resting: Vec<usize>,
    /// Whether no edge can follow it at the same instant.
    settles: bool,
}

#[derive(Serialize, Default)]
pub(super) struct Start {
    location: String,
    state: Vec<Assignment>,
    time: String,
    dwell: String,
    until_check: String,
}

/// What the parts of a [`Lowered`] are made from.
struct Scope<'a> {
    automaton: &'a Automaton,
    printer: Printer,
    tuning: Tuning<'a>,
    fields: Vec<String>,
    modes: Vec<String>,
    locations: Vec<String>,
}

impl Lowered {
    pub(in crate::formats::export) fn new(automaton: &Automaton, language: Language, float: Float) -> Result<Self> {
        let (variables, scope) = (&automaton.variables, Scope::new(automaton, language, float));
        let (printer, fields) = (&scope.printer, |ids: &[VarId]| ids.iter().map(|&id| scope.field(id)).collect());
        let states = state_fields(variables);
        let locations: Vec<_> = (0..automaton.locations.len()).map(|index| scope.location(LocationId(index))).collect();
        let modes: Vec<_> = (0..automaton.modes.len()).map(|index| scope.mode(ModeId(index))).collect();
        let constant = |(name, value, about)| Constant { name, value: printer.coefficient(value), about };
        let mut lowered = Self {
            title: comment(&automaton.name),
            prefix: Namer::new(Case::Snake, ["real"]).name(&automaton.name),
            timing: match automaton.timing {
                Timing::Continuous => "continuous",
                Timing::Sampled => "sampled",
                Timing::Discrete => "discrete",
            },
            single: float == Float::F32,
            period: printer.coefficient(automaton.period),
            patience: PATIENCE,
            constants: scope.tuning.constants().into_iter().map(constant).collect(),
            states: fields(&states),
            inputs: fields(&variables.inputs()),
            outputs: fields(&variables.predicted()),
            shifts: states.iter().rev().filter_map(|&id| scope.shift(id)).collect(),
            memoryless: variables.memory().is_empty(),
            has_static_maps: !variables.with_role(|role| role == Role::Output).is_empty(),
            terms: modes
                .iter()
                .filter_map(|mode| mode.closed_form.terms)
                .filter(|terms| *terms > RUNGE_KUTTA_TERMS)
                .max()
                .unwrap_or(0),
            modes,
            margins: locations.iter().map(|location| location.margins.len()).fold(1, usize::max),
            locations,
            edges: automaton.edges.iter().map(|edge| scope.edge(edge, &states)).collect(),
            start: Start::default(),
            bench: None,
            functions: printer.finish()?,
            printer: scope.printer,
        };
        lowered.start_at(&RunState::new(automaton.start.location, automaton.start.values.clone()));
        lowered.printer.finish()?;
        Ok(lowered)
    }

    /// Changes a constant of the generated code, if the model has it.
    pub(in crate::formats::export) fn set_constant(&mut self, name: &str, value: f64) {
        if let Some(constant) = self.constants.iter_mut().find(|constant| constant.name == name) {
            constant.value = self.printer.number(value);
        }
    }

    /// Makes `state` the start of the generated model.
    pub(super) fn start_at(&mut self, state: &RunState) {
        let value = |id: VarId| self.printer.number(state.values[id.0]);
        let assign = |field: &Field| Assignment { target: field.name.clone(), value: value(field.id) };
        self.start = Start {
            location: self.locations[state.location.0].name.clone(),
            state: self.states.iter().map(assign).collect(),
            time: value(Variables::TIME),
            dwell: value(Variables::DWELL),
            until_check: self.printer.number(state.until_check),
        };
    }
}

/// What carries over from one step to the next. An input with past samples does, since it becomes one.
fn state_fields(variables: &Variables) -> Vec<VarId> {
    let carried = |id: &VarId| match variables[*id].role {
        Role::Delayed { .. } => todo!(),
        Role::State | Role::Derivative { .. } | Role::Past { .. } => true,
        Role::Input { .. } => variables.past(*id).is_some(),
        Role::Time | Role::Dwell | Role::Output => false,
    };
    (0..variables.count()).map(VarId).filter(carried).collect()
}

impl<'a> Scope<'a> {
    fn new(automaton: &'a Automaton, language: Language, float: Float) -> Self {
        let fields = Namer::new(Case::Snake, language.keywords()).variables(&automaton.variables);
        let path = |(id, field): (usize, &String)| match automaton.variables[VarId(id)].role {
            Role::Time => "time".to_owned(),
            Role::Dwell => "dwell".to_owned(),
            Role::Input { .. } => format!("u.{field}"),
            _ => format!("x.{field}"),
        };
        // C's constants have a prefix and are in upper case, so no keyword is in their way.
        let variants = |names: Vec<&String>| {
            let mut namer = match language {
                Language::Rust => Namer::new(Case::Camel, language.keywords()),
                Language::C => Namer::new(Case::Snake, []),
            };
            names.into_iter().map(|name| namer.name(name)).collect()
        };
        Self {
            automaton,
            printer: Printer::new(language, float, fields.iter().enumerate().map(path).collect()),
            tuning: Tuning::new(automaton, float),
            fields,
            modes: variants(automaton.modes.iter().map(|mode| &mode.name).collect()),
            locations: variants(automaton.locations.iter().map(|location| &location.name).collect()),
        }
    }

    fn field(&self, id: VarId) -> Field {
        let (variable, number) = (&self.automaton.variables[id], |x| self.printer.coefficient(x));
        let mut about = format!("`{}`", variable.name);
        if let Some(column) = variable.column.as_ref().filter(|column| **column != variable.name) {
            about += &format!(", the column \"{column}\"");
        }
        let [least_scale, most_scale] = self.tuning.scale(id).map(number);
        Field {
            id,
            name: self.fields[id.0].clone(),
            about: comment(&about),
            is_input: matches!(variable.role, Role::Input { .. }),
            smooth: variable.role == Role::Input { held: false },
            least_scale,
            most_scale,
            noise: number(self.tuning.noise(id)),
            unit: number(self.tuning.unit(id)),
            drift: number(self.tuning.drift(id)),
        }
    }

    fn assign(&self, target: VarId, value: &Expr) -> Assignment {
        Assignment { target: self.fields[target.0].clone(), value: self.printer.expression(value) }
    }

    fn assign_all<'e>(&self, equations: impl Iterator<Item = &'e Equation>) -> Vec<Assignment> {
        equations.map(|equation| self.assign(equation.target, &equation.value)).collect()
    }

    fn shift(&self, id: VarId) -> Option<Assignment> {
        let Role::Past { of } = self.automaton.variables[id].role else { return None };
        Some(Assignment { target: self.fields[id.0].clone(), value: self.fields[of.0].clone() })
    }

    fn mode(&self, id: ModeId) -> Mode {
        let (automaton, mode) = (self.automaton, &self.automaton.modes[id.0]);
        let is_output = |equation: &&Equation| automaton.variables[equation.target].role == Role::Output;
        let output = |id: VarId| {
            let equation = mode.flow.iter().filter(is_output).find(|equation| equation.target == id);
            self.assign(id, equation.map_or(&Expr::Var(id), |equation| &equation.value))
        };
        Mode {
            name: self.modes[id.0].clone(),
            literal: self.printer.language.string(&mode.name),
            text: mode.flow.iter().map(|equation| summary(&automaton.flow_text(equation))).collect(),
            flow: match automaton.timing {
                Timing::Discrete => self.assign_all(mode.flow.iter().filter(|equation| !is_output(equation))),
                _ => automaton.rates(id).iter().map(|(target, rate)| self.assign(*target, rate)).collect(),
            },
            outputs: automaton.variables.predicted().into_iter().map(output).collect(),
            closed_form: self.closed_form(id).unwrap_or_default(),
        }
    }

    fn closed_form(&self, id: ModeId) -> Option<ClosedForm> {
        let affine = Affine::new(self.automaton, id)?;
        let print = |values: Vec<(VarId, Expr)>| {
            values.iter().map(|(target, value)| self.assign(*target, &self.printer.without_negligible(value))).collect()
        };
        let shares: &[f64] = if self.automaton.timing == Timing::Continuous { &[0.5, 1.0] } else { &[1.0] };
        let leaps = shares.iter().map(|share| affine.leap(share * self.automaton.period).map(print));
        let (leaps, terms) = (leaps.collect::<Option<_>>()?, affine.series_terms(&self.tuning));
        Some(ClosedForm { leaps, linear: terms.map(|_| print(affine.linear_part())).unwrap_or_default(), terms })
    }

    fn location(&self, id: LocationId) -> Location {
        let (automaton, location) = (self.automaton, &self.automaton.locations[id.0]);
        let (mut margins, mut exits) = (Vec::new(), Vec::new());
        for (index, edge) in automaton.edges_from(id) {
            for clause in &edge.guard.0 {
                let guard = automaton.guard_text(&crate::model::Guard(vec![clause.clone()]));
                let text = summary(&format!("to {} when {guard}", automaton.locations[edge.to.0].name));
                exits.push(Exit { edge: index, condition: self.condition(clause, margins.len()), text });
                margins.extend(clause.iter().map(|inequality| self.printer.expression(&margin(inequality))));
            }
        }
        let (name, mode) = (self.locations[id.0].clone(), self.modes[location.mode.0].clone());
        Location { name, about: comment(&location.name), mode, margins, exits }
    }

    fn condition(&self, clause: &Clause, first_margin: usize) -> String {
        let test = |(index, inequality): (usize, &Inequality)| {
            let relation = if inequality.comparison.holds(0.0, 0.0) { ">=" } else { ">" };
            format!("m[{}] {relation} {}", first_margin + index, self.printer.number(0.0))
        };
        clause.iter().enumerate().map(test).collect::<Vec<_>>().join(" && ")
    }

    fn edge(&self, edge: &crate::model::Edge, states: &[VarId]) -> Edge {
        let resting = self.automaton.resting(edge);
        Edge {
            to: self.locations[edge.to.0].clone(),
            reset: self.assign_all(edge.reset.iter()),
            resting: (0..states.len()).filter(|&index| resting.contains(&states[index])).collect(),
            settles: settles(self.automaton, edge),
        }
    }
}

/// Whether an edge's guard rules out each guard of the location that it enters. Only exact opposites count, so that
/// rounding can't let both hold.
fn settles(automaton: &Automaton, edge: &crate::model::Edge) -> bool {
    let lasts = |own: &Inequality| edge.reset.is_empty() && !own.value.variables().contains(&Variables::DWELL);
    let opposes = |own: &Inequality, next: &Inequality| {
        (own.threshold, &own.value) == (next.threshold, &next.value) && own.negated().comparison == next.comparison
    };
    let excludes = |own: &Clause, next: &Clause| own.iter().any(|a| next.iter().any(|b| opposes(a, b)) && lasts(a));
    let mut clauses = automaton.edges_from(edge.to).flat_map(|(_, next)| &next.guard.0);
    clauses.all(|next| edge.guard.0.iter().all(|own| excludes(own, next)))
}

/// A difference of floats is zero only if they are equal, so its sign decides the inequality exactly.
fn margin(inequality: &Inequality) -> Expr {
    let (value, threshold) = (inequality.value.clone(), Expr::Const(inequality.threshold));
    if inequality.comparison.is_above() { value - threshold } else { threshold - value }
}

/// As much of `text` as fits a comment of one line.
fn summary(text: &str) -> String {
    const LONGEST: usize = 110;
    comment(&text.char_indices().nth(LONGEST).map_or(text.to_owned(), |(end, _)| format!("{} ...", &text[..end])))
}
