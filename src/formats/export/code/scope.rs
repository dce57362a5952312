//! The parts of an automaton as identifiers and printed expressions.

use serde::Serialize;

use super::affine::Affine;
use super::language::{Language, Printer};
use super::parameters::Named;
use super::tuning::Tuning;
use super::{Settings, delays, differences, stiff};
use crate::Automaton;
use crate::expr::{Expr, VarId};
use crate::formats::export::Float;
use crate::formats::names::{Case, Namer, comment};
use crate::model::{Clause, Equation, Inequality, LocationId, ModeId, Role, Timing, Variables};

#[derive(Serialize)]
pub(in crate::formats::export) struct Field {
    #[serde(skip)]
    pub(in crate::formats::export) id: VarId,
    pub(in crate::formats::export) name: String,
    about: String,
    is_input: bool,
    is_measured: bool,
    smooth: bool,
    least_scale: String,
    most_scale: String,
    noise: String,
    unit: String,
    drift: String,
    ignorance: String,
    /// The index of the state field with the latest sample of its signal.
    latest: usize,
}

#[derive(Serialize)]
pub(super) struct Assignment {
    pub(super) target: String,
    pub(super) value: String,
    /// The field that the value is added to, if it is a change.
    pub(super) base: Option<String>,
}

/// An entry of a Jacobian.
#[derive(Serialize)]
struct Slope {
    row: usize,
    column: usize,
    value: String,
}

#[derive(Serialize)]
pub(super) struct Mode {
    name: String,
    literal: String,
    text: Vec<String>,
    /// The rate of each state field, or with discrete timing the new sample of each state.
    flow: Vec<Assignment>,
    /// The value of each output field.
    outputs: Vec<Assignment>,
    /// Empty unless the model is stiff.
    jacobian: Vec<Slope>,
    #[serde(flatten)]
    pub(super) closed_form: ClosedForm,
}

/// What steps an affine flow without the integrator. It is empty for other flows.
#[derive(Serialize, Default)]
pub(super) struct ClosedForm {
    /// Each state field after half a period and after a whole one. Sampled switching needs only the latter.
    /// In `f32` it is the field's change.
    pub(super) leaps: Vec<Vec<Assignment>>,
    /// The rate of each state field without inputs and constants, if the flow has a short series.
    linear: Vec<Assignment>,
    /// How many terms that series needs.
    pub(super) terms: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Location {
    pub(super) name: String,
    about: String,
    mode: String,
    /// For each inequality of its guards, an expression that is positive where it holds.
    pub(super) margins: Vec<String>,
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
pub(super) struct Edge {
    to: String,
    reset: Vec<Assignment>,
    /// The indices of the state fields that stand still in a pause that it begins.
    resting: Vec<usize>,
    /// Whether no edge can follow it at the same instant.
    settles: bool,
}

/// What the parts of generated code are made from.
pub(super) struct Scope<'a> {
    /// It has the parameters that stay names.
    automaton: &'a Automaton,
    /// The same with values in place of all names, to be analysed.
    bound: &'a Automaton,
    pub(super) printer: Printer,
    pub(super) tuning: Tuning<'a>,
    /// What carries over from one step to the next.
    pub(super) states: Vec<VarId>,
    /// The identifier of each variable.
    pub(super) fields: Vec<String>,
    pub(super) modes: Vec<String>,
    pub(super) locations: Vec<String>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        automaton: &'a Automaton,
        bound: &'a Automaton,
        parameters: &[Named],
        settings: &Settings,
    ) -> Self {
        let (language, variables, late) = (settings.language, &automaton.variables, delays::late(automaton));
        let fields = Namer::new(Case::Snake, language.keywords()).variables(variables);
        let path = |(id, field): (usize, &String)| match variables[VarId(id)].role {
            Role::Time => "time".to_owned(),
            Role::Dwell => "dwell".to_owned(),
            Role::Input { .. } => format!("u.{field}"),
            Role::Delayed { of } => match late.iter().position(|each| each.0 == VarId(id)) {
                Some(index) => format!("late{}[{index}]", if language == Language::C { ".at" } else { "" }),
                None => format!("u.{}", fields[of.0]),
            },
            _ => format!("x.{field}"),
        };
        let paths = fields.iter().enumerate().map(path).chain(fields.iter().map(|field| format!("residue.{field}")));
        let parameters = parameters.iter().map(|each| (each.parameter.name.clone(), each.path(settings)));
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
            printer: Printer::new(language, settings.float, paths.collect(), parameters.collect()),
            bound,
            states: state_fields(variables),
            tuning: Tuning::new(bound, settings.float),
            fields,
            modes: variants(automaton.modes.iter().map(|mode| &mode.name).collect()),
            locations: variants(automaton.locations.iter().map(|location| &location.name).collect()),
        }
    }

    pub(super) fn field(&self, id: VarId) -> Field {
        let (variable, number) = (&self.automaton.variables[id], |x| self.printer.coefficient(x));
        let mut about = format!("`{}`", variable.name);
        if let Some(column) = variable.column.as_ref().filter(|column| **column != variable.name) {
            about += &format!(", the column \"{column}\"");
        } else if variable.column.is_none() && matches!(variable.role, Role::State | Role::Output) {
            about += ", which is not measured";
        }
        let signal = self.automaton.variables.signal(id).0;
        let [least_scale, most_scale] = self.tuning.scale(id).map(number);
        Field {
            id,
            name: self.fields[id.0].clone(),
            about: comment(&about),
            is_input: matches!(variable.role, Role::Input { .. }),
            is_measured: variable.column.is_some(),
            smooth: variable.role == Role::Input { held: false },
            least_scale,
            most_scale,
            noise: number(self.tuning.noise(id)),
            unit: number(self.tuning.unit(id)),
            drift: number(self.tuning.drift(id)),
            ignorance: number(self.tuning.ignorance(id)),
            latest: self.states.iter().position(|state| *state == signal).unwrap_or(0),
        }
    }

    fn assign(&self, target: VarId, value: &Expr) -> Assignment {
        Assignment { target: self.fields[target.0].clone(), value: self.printer.expression(value), base: None }
    }

    pub(super) fn shift(&self, id: VarId) -> Option<Assignment> {
        let Role::Past { of } = self.automaton.variables[id].role else { return None };
        Some(Assignment { target: self.fields[id.0].clone(), value: self.fields[of.0].clone(), base: None })
    }

    /// The new sample of a state, or in `f32` its change if that keeps more digits.
    fn new_sample(&self, equation: &Equation) -> Assignment {
        let single = self.printer.float == Float::F32;
        match single.then(|| differences::as_change(&self.automaton.variables, equation)).flatten() {
            Some((last, change)) => {
                let change = self.printer.without_negligible(&change);
                Assignment { base: Some(self.fields[last.0].clone()), ..self.assign(equation.target, &change) }
            }
            None => self.assign(equation.target, &equation.value),
        }
    }

    pub(super) fn mode(&self, id: ModeId, is_stiff: bool) -> Mode {
        let (automaton, mode) = (self.automaton, &self.automaton.modes[id.0]);
        let is_output = |equation: &&Equation| automaton.variables[equation.target].role == Role::Output;
        let output = |id: VarId| {
            let equation = mode.flow.iter().filter(is_output).find(|equation| equation.target == id);
            self.assign(id, equation.map_or(&Expr::Var(id), |equation| &equation.value))
        };
        let jacobian = if is_stiff { stiff::jacobian(automaton, id) } else { Vec::new() };
        let slope = |(row, column, slope)| Slope { row, column, value: self.printer.expression(&slope) };
        Mode {
            name: self.modes[id.0].clone(),
            literal: self.printer.language.string(&mode.name),
            text: mode.flow.iter().map(|equation| summary(&automaton.flow_text(equation))).collect(),
            flow: match automaton.timing {
                Timing::Discrete => {
                    mode.flow.iter().filter(|each| !is_output(each)).map(|each| self.new_sample(each)).collect()
                }
                _ => automaton.rates(id).iter().map(|(target, rate)| self.assign(*target, rate)).collect(),
            },
            outputs: output_fields(&automaton.variables).into_iter().map(output).collect(),
            jacobian: jacobian.into_iter().map(slope).collect(),
            closed_form: self.closed_form(id).unwrap_or_default(),
        }
    }

    fn closed_form(&self, id: ModeId) -> Option<ClosedForm> {
        let affine = Affine::new(self.bound, id)?;
        let print = |values: Vec<(VarId, Expr)>| {
            values.iter().map(|(target, value)| self.assign(*target, &self.printer.without_negligible(value))).collect()
        };
        let shares: &[f64] = if self.automaton.timing == Timing::Continuous { &[0.5, 1.0] } else { &[1.0] };
        // Adding a small change to the state rounds less than multiplying the state by almost 1.
        let added = |(id, change)| (id, if self.printer.float == Float::F32 { change } else { Expr::Var(id) + change });
        let leap =
            |share: &f64| Some(print(affine.leap(share * self.automaton.period)?.into_iter().map(added).collect()));
        let leaps = shares.iter().map(leap);
        let (leaps, terms) = (leaps.collect::<Option<_>>()?, affine.series_terms(&self.tuning));
        Some(ClosedForm { leaps, linear: terms.map(|_| print(affine.linear_part())).unwrap_or_default(), terms })
    }

    pub(super) fn location(&self, id: LocationId) -> Location {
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

    pub(super) fn edge(&self, edge: &crate::model::Edge) -> Edge {
        let resting = self.automaton.resting(edge);
        Edge {
            to: self.locations[edge.to.0].clone(),
            reset: edge.reset.iter().map(|equation| self.assign(equation.target, &equation.value)).collect(),
            resting: (0..self.states.len()).filter(|&index| resting.contains(&self.states[index])).collect(),
            settles: settles(self.automaton, edge),
        }
    }
}

/// What carries over from one step to the next. An input with past samples does, since it becomes one.
fn state_fields(variables: &Variables) -> Vec<VarId> {
    let carried = |id: &VarId| match variables[*id].role {
        Role::State | Role::Derivative { .. } | Role::Past { .. } => true,
        Role::Input { .. } => variables.past(*id).is_some(),
        Role::Time | Role::Dwell | Role::Output | Role::Delayed { .. } => false,
    };
    (0..variables.count()).map(VarId).filter(carried).collect()
}

/// The outputs and the measured states. A hidden state is read from the state.
pub(super) fn output_fields(variables: &Variables) -> Vec<VarId> {
    let is_shown = |id: &VarId| variables[*id].column.is_some() || variables[*id].role == Role::Output;
    variables.predicted().into_iter().filter(is_shown).collect()
}

/// Whether an edge's guard rules out each guard of the location that it enters. Only exact opposites count, so that
/// rounding can't let both hold.
fn settles(automaton: &Automaton, edge: &crate::model::Edge) -> bool {
    let lasts = |taken: &Inequality| edge.reset.is_empty() && !taken.value.variables().contains(&Variables::DWELL);
    let opposes = |taken: &Inequality, next: &Inequality| {
        (taken.threshold, &taken.value) == (next.threshold, &next.value)
            && taken.negated().comparison == next.comparison
    };
    let excludes = |taken: &Clause, next: &Clause| taken.iter().any(|a| next.iter().any(|b| opposes(a, b)) && lasts(a));
    let mut clauses = automaton.edges_from(edge.to).flat_map(|(_, next)| &next.guard.0);
    clauses.all(|next| edge.guard.0.iter().all(|taken| excludes(taken, next)))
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
