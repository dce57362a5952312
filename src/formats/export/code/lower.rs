//! An automaton as the templates see it.

use serde::Serialize;

use super::bench::Bench;
use super::delays::Delays;
use super::language::{Language, Printer};
use super::parameters::{self, Named};
use super::scope::{Assignment, Edge, Field, Location, Mode, Scope, output_fields};
use super::stiff::{self, Method};
use super::tuning::OUTLIERS;
use super::{Settings, conditioning};
use crate::expr::{Expr, VarId};
use crate::formats::export::Float;
use crate::formats::names::comment;
use crate::model::{DEFAULT_NAME, LocationId, ModeId, Role, Timing, Variables};
use crate::simulate::{PATIENCE, RunState};
use crate::{Automaton, Result};

/// The public names of C without their prefix, apart from those of modes, locations and parameters.
const C_NAMES: &str = "real state input output mode location model start new step step_with recall observe mode_of \
    mode_name guess tracker track follow predict PERIOD HISTORY";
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
    /// The public names that C also offers with the model's name as their prefix, if that is another.
    aliases: Vec<String>,
    /// Whether it is the C inside an FMU.
    unit: bool,
    timing: &'static str,
    single: bool,
    period: String,
    /// What the period loses as an `f32`.
    period_residue: String,
    patience: usize,
    outliers: usize,
    pub(in crate::formats::export) parameters: Vec<Named>,
    /// The conditions on parameters under which the closed forms of affine flows hold.
    premises: Vec<String>,
    pub(super) delays: Option<Delays>,
    stiff: Option<Method>,
    /// The terms in the series of affine flows. 0 if no flow gains by one.
    terms: usize,
    constants: Vec<Constant>,
    functions: Vec<&'static str>,
    /// The fields of `State`.
    pub(in crate::formats::export) states: Vec<Field>,
    /// The fields of `Input`.
    pub(in crate::formats::export) inputs: Vec<Field>,
    /// The fields of `Output`: the outputs and the measured states.
    pub(in crate::formats::export) outputs: Vec<Field>,
    /// What a discrete step does first: each past sample with the sample after it, oldest first.
    shifts: Vec<Assignment>,
    /// Whether nothing but the location and past inputs carries over from row to row.
    memoryless: bool,
    /// Whether some output is not a state.
    has_static_maps: bool,
    has_hidden_states: bool,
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

#[derive(Serialize, Default)]
pub(super) struct Start {
    location: String,
    state: Vec<Assignment>,
    time: String,
    dwell: String,
    until_check: String,
}

impl Lowered {
    pub(in crate::formats::export) fn new(automaton: &Automaton, settings: &Settings) -> Result<Self> {
        let (bound, (mut parameters, named)) = (automaton.bind()?, parameters::name(automaton, settings)?);
        let (variables, scope) = (&automaton.variables, Scope::new(&named, &bound, &parameters, settings));
        let (printer, fields) = (&scope.printer, |ids: &[VarId]| ids.iter().map(|&id| scope.field(id)).collect());
        parameters.iter_mut().for_each(|each| each.value = printer.coefficient(each.parameter.value));
        let delays = Delays::new(automaton, settings, printer, &scope.fields)?;
        let is_stiff = stiff::is_stiff(&bound, settings.target())?;
        let locations: Vec<_> = (0..automaton.locations.len()).map(|index| scope.location(LocationId(index))).collect();
        let modes: Vec<_> = (0..automaton.modes.len()).map(|index| scope.mode(ModeId(index), is_stiff)).collect();
        let mut constants = scope.tuning.constants();
        constants.extend(is_stiff.then(|| scope.tuning.stiff_constant()));
        constants.extend(delays.iter().flat_map(|delays| scope.tuning.delay_constants(delays.longest_time)));
        let constant = |(name, value, about)| Constant { name, value: printer.coefficient(value), about };
        let terms = modes.iter().filter_map(|mode| mode.closed_form.terms).filter(|terms| *terms > RUNGE_KUTTA_TERMS);
        let mut lowered = Self {
            title: comment(&automaton.name),
            prefix: settings.prefix.clone(),
            aliases: aliases(automaton, settings, &scope, &parameters),
            unit: settings.is_unit,
            timing: match automaton.timing {
                Timing::Continuous => "continuous",
                Timing::Sampled => "sampled",
                Timing::Discrete => "discrete",
            },
            single: settings.float == Float::F32,
            period: printer.coefficient(automaton.period),
            period_residue: printer.number(automaton.period - f64::from(automaton.period as f32)),
            patience: PATIENCE,
            outliers: OUTLIERS,
            parameters,
            premises: premises(&named, &modes, printer),
            delays,
            stiff: is_stiff.then(|| Method::new(printer)),
            constants: constants.into_iter().map(constant).collect(),
            states: fields(&scope.states),
            inputs: fields(&variables.inputs()),
            outputs: fields(&output_fields(variables)),
            shifts: scope.states.iter().rev().filter_map(|&id| scope.shift(id)).collect(),
            memoryless: variables.memory().is_empty(),
            has_static_maps: !variables.with_role(|role| role == Role::Output).is_empty(),
            has_hidden_states: output_fields(variables) != variables.predicted(),
            terms: terms.max().unwrap_or(0),
            modes,
            margins: locations.iter().map(|location| location.margins.len()).fold(1, usize::max),
            locations,
            edges: named.edges.iter().map(|edge| scope.edge(edge)).collect(),
            start: Start::default(),
            bench: None,
            functions: printer.finish()?,
            printer: scope.printer,
        };
        lowered.start_at(&RunState::new(automaton.start.location, automaton.start.values.clone()));
        lowered.check_single(|| conditioning::check(&bound))?;
        Ok(lowered)
    }

    /// Runs a check of conditioning if the numbers are `f32`.
    pub(super) fn check_single(&self, check: impl FnOnce() -> Result<(), String>) -> Result<()> {
        let checked = if self.single { check() } else { Ok(()) };
        checked.map_err(|cause| self.printer.language.target().refusal(format!("{cause}; use f64")))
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
        let assign = |field: &Field| Assignment { target: field.name.clone(), value: value(field.id), base: None };
        self.start = Start {
            location: self.locations[state.location.0].name.clone(),
            state: self.states.iter().map(assign).collect(),
            time: value(Variables::TIME),
            dwell: value(Variables::DWELL),
            until_check: self.printer.number(state.until_check),
        };
    }
}

/// That each parameter of an affine flow still has its value.
fn premises(named: &Automaton, modes: &[Mode], printer: &Printer) -> Vec<String> {
    let affine = (0..modes.len()).filter(|index| !modes[*index].closed_form.leaps.is_empty());
    let rates: Vec<_> = affine.flat_map(|index| named.rates(ModeId(index))).collect();
    let read: Vec<_> = rates.iter().flat_map(|(_, rate)| rate.parameters()).collect();
    let parameters = named.parameters.iter().filter(|parameter| read.contains(parameter));
    parameters
        .map(|each| format!("{} == {}", printer.expression(&Expr::Param(each.clone())), printer.number(each.value)))
        .collect()
}

fn aliases(automaton: &Automaton, settings: &Settings, scope: &Scope, parameters: &[Named]) -> Vec<String> {
    let is_renamed = automaton.name == DEFAULT_NAME && settings.prefix != DEFAULT_NAME;
    if !is_renamed || settings.language != Language::C || settings.is_unit {
        return Vec::new();
    }
    let modes = scope.modes.iter().map(|name| format!("mode_{name}"));
    let locations = scope.locations.iter().map(|name| format!("location_{name}"));
    let constants = modes.chain(locations).chain(parameters.iter().map(|each| format!("parameter_{}", each.name)));
    C_NAMES.split_whitespace().map(str::to_owned).chain(constants.map(|name| name.to_uppercase())).collect()
}
