//! The sensitivities of a run to its start and to parameters, carried along the run itself.
//!
//! Between switches they follow the variational equation S' = J S + P, with J and P frozen in the middle of each
//! interval. That is solved exactly, so it holds for stiff flows too. At a switch they take the saltation matrix
//! (Aizerman and Gantmacher 1958). It costs about one more run, and for a nonlinear flow errs by about a hundredth,
//! which a fit does not notice.

use std::sync::Arc;

use super::code::{Code, EdgeGradient, LocationGradient};
use super::gradient::{Gradient, Table};
use super::inputs::Inputs;
use super::simulator::{RunState, value_at};
use crate::Trace;
use crate::expr::{Expr, VarId};
use crate::model::{LocationId, Role, Timing, Variables};
use crate::numeric::exponential::Exponential;

/// An inequality was crossed if it was at its threshold within this many periods of the switch. A run that takes an
/// edge back as soon has only touched the other side.
const AT_ONCE: f64 = 1e-6;

/// An edge that a run takes before a row of a trace.
pub(super) struct Passage<'a> {
    pub edge: usize,
    pub trace: &'a Trace,
    pub row: usize,
    pub inputs: &'a Inputs,
}

/// Copies of the gradients that runs have needed so far, at the present values of the parameters.
struct Gradients<'a> {
    code: Arc<Code<'a>>,
    parameters: Vec<f64>,
    locations: Vec<Option<Box<LocationGradient>>>,
    edges: Vec<Option<Box<EdgeGradient>>>,
}

impl Gradients<'_> {
    #[inline]
    fn location(&mut self, location: LocationId) -> &mut LocationGradient {
        self.locations[location.0].get_or_insert_with(|| self.code.location_gradient(location, &self.parameters))
    }

    fn edge(&mut self, index: usize) -> &mut EdgeGradient {
        self.edges[index].get_or_insert_with(|| self.code.edge_gradient(index, &self.parameters))
    }
}

/// A delayed input, and the derivative of its dead time by each parameter that this reads.
struct DeadTime {
    variable: VarId,
    held: bool,
    partials: Vec<(usize, f64)>,
}

/// The sensitivities of every variable, with a column for each value of the start and then for each free parameter.
pub(super) struct Sensitivities<'a> {
    gradients: Gradients<'a>,
    sizes: Vec<f64>,
    held: Vec<VarId>,
    dead_times: Vec<DeadTime>,
    /// The place of each variable among the memory, if it moves with the flow now.
    lanes: Vec<Option<usize>>,
    memory: Vec<VarId>,
    columns: Vec<Option<usize>>,
    width: usize,
    /// A row for each variable.
    entries: Vec<f64>,
    /// The location and the variables up to which they have been carried.
    location: LocationId,
    values: Vec<f64>,
    /// The time of the latest switch, and its sensitivities.
    instant: f64,
    shift_of_instant: Vec<f64>,
    exponential: Exponential,
    /// Scratch: a row for each expression, and the Jacobian of the memory.
    out: Vec<f64>,
    jacobian: Vec<f64>,
}

impl<'a> Sensitivities<'a> {
    pub fn new(code: Arc<Code<'a>>, parameters: &[f64], held: Vec<VarId>, sizes: &[f64]) -> Self {
        let automaton = code.automaton;
        let dead_time = |(variable, _, delay): (VarId, VarId, &Expr)| {
            let partial = |(index, parameter): (usize, &Arc<_>)| {
                (index, value_at(automaton, &delay.partial(&Expr::Param(Arc::clone(parameter))), parameters))
            };
            let read = automaton.parameters.iter().enumerate().filter(|(_, each)| delay.parameters().contains(each));
            DeadTime { variable, held: held.contains(&variable), partials: read.map(partial).collect() }
        };
        let (count, memory) = (automaton.variables.count(), automaton.variables.memory());
        Self {
            gradients: Gradients {
                code,
                parameters: parameters.to_vec(),
                locations: vec![None; automaton.locations.len()],
                edges: vec![None; automaton.edges.len()],
            },
            sizes: sizes.to_vec(),
            dead_times: automaton.variables.delayed().map(dead_time).collect(),
            held,
            lanes: vec![None; count],
            columns: vec![None; parameters.len()],
            width: 0,
            entries: Vec::new(),
            location: automaton.start.location,
            values: vec![0.0; count],
            instant: f64::NAN,
            shift_of_instant: Vec::new(),
            exponential: Exponential::new(memory.len()),
            out: Vec::new(),
            jacobian: vec![0.0; memory.len().pow(2)],
            memory,
        }
    }

    /// Begins a run whose unknowns are the values of `start` and the `free` parameters.
    pub fn begin(&mut self, start: &[VarId], free: &[usize]) {
        self.width = start.len() + free.len();
        self.columns.fill(None);
        free.iter().zip(start.len()..).for_each(|(index, column)| self.columns[*index] = Some(column));
        self.entries.clear();
        self.entries.resize(self.values.len() * self.width, 0.0);
        start.iter().enumerate().for_each(|(column, id)| self.entries[id.0 * self.width + column] = 1.0);
        self.shift_of_instant.resize(self.width, 0.0);
        self.instant = f64::NAN;
        self.exponential.forget();
        self.rest(&[]);
    }

    /// Those of one variable.
    #[inline]
    pub fn of(&self, id: VarId) -> &[f64] {
        &self.entries[id.0 * self.width..][..self.width]
    }

    /// Notes that the run stands at `state`, with no time passing.
    #[inline]
    pub fn stand_at(&mut self, state: &RunState) {
        self.values.copy_from_slice(&state.values);
        self.location = state.location;
    }

    /// Makes these variables stand still, and all others move.
    pub fn rest(&mut self, resting: &[VarId]) {
        for (lane, id) in self.memory.iter().enumerate() {
            self.lanes[id.0] = (!resting.contains(id)).then_some(lane);
        }
    }

    /// Follows the flow up to `state`. No row, switch or step of an input lies between.
    #[inline]
    pub fn flow(&mut self, state: &RunState) {
        let (length, width, size) = (state.time() - self.values[Variables::TIME.0], self.width, self.memory.len());
        if length > 0.0 && self.gradients.code.automaton.timing != Timing::Discrete {
            self.follow_smooth_delays(state, length);
            self.values.iter_mut().zip(&state.values).for_each(|(middle, end)| *middle = 0.5 * (*middle + end));
            self.held.iter().for_each(|id| self.values[id.0] = state.values[id.0]);
            let rates = &mut self.gradients.location(state.location).rates;
            rates.formulas.evaluate(&self.values);
            rates.chain(Table { entries: &self.entries, width, columns: &self.columns }, &mut self.out);
            self.jacobian.fill(0.0);
            for (of, by, partial) in rates.jacobian() {
                if let (Some(row), Some(column)) = (self.lanes[self.memory[of].0], self.lanes[by]) {
                    self.jacobian[row * size + column] = partial;
                }
            }
            let integral = self.exponential.integral(&self.jacobian, length);
            for (id, weights) in self.memory.iter().zip(integral.chunks_exact(size.max(1))) {
                let row = &mut self.entries[id.0 * width..][..width];
                for (lane, weight) in weights.iter().enumerate() {
                    if *weight != 0.0 && self.lanes[self.memory[lane].0].is_some() {
                        let change = &self.out[lane * width..][..width];
                        row.iter_mut().zip(change).for_each(|(entry, change)| *entry += weight * change);
                    }
                }
            }
        }
        self.stand_at(state);
    }

    /// A longer dead time gives a smooth input an earlier value.
    #[inline]
    fn follow_smooth_delays(&mut self, state: &RunState, length: f64) {
        for DeadTime { variable, partials, .. } in self.dead_times.iter().filter(|dead_time| !dead_time.held) {
            let rate = (state.values[variable.0] - self.values[variable.0]) / length;
            for (column, partial) in partials.iter().filter_map(|(index, by)| Some((self.columns[*index]?, by))) {
                self.entries[variable.0 * self.width + column] = -rate * partial;
            }
        }
    }

    /// Takes the step of delayed input `index`, if it is held. That is a switch whose instant the dead time moves.
    pub fn step_of_input(&mut self, index: usize, state: &RunState) {
        let DeadTime { variable, held, ref partials } = self.dead_times[index];
        if held && state.values[variable.0] != self.values[variable.0] {
            self.shift_of_instant.fill(0.0);
            for (column, partial) in partials.iter().filter_map(|(index, by)| Some((self.columns[*index]?, by))) {
                self.shift_of_instant[column] = *partial;
            }
            self.instant = state.time();
            let before = self.rates(self.location, &self.values.clone());
            self.values[variable.0] = state.values[variable.0];
            let after = self.rates(self.location, &self.values.clone());
            self.wait(&before, 1.0);
            self.wait(&after, -1.0);
        }
    }

    /// Gives the signals that a row computes their sensitivities: with `only_outputs`, not the states.
    #[inline]
    pub fn row(&mut self, state: &RunState, only_outputs: bool) {
        // A delayed input that steps at a row does so there, before the integrator asks for it.
        for index in 0..self.dead_times.len() {
            self.step_of_input(index, state);
        }
        let variables = &self.gradients.code.automaton.variables;
        let row = &mut self.gradients.location(state.location).row;
        if !row.targets.is_empty() {
            row.formulas.evaluate(&state.values);
            row.chain(Table { entries: &self.entries, width: self.width, columns: &self.columns }, &mut self.out);
            let keeps = |id: VarId| only_outputs && variables[id].role != Role::Output;
            assign(row, &self.out, self.width, &mut self.entries, keeps);
        }
        self.stand_at(state);
    }

    /// Moves each sample of a discrete model one place into the past.
    pub fn shift(&mut self, shifts: &[(VarId, VarId)]) {
        for (older, newer) in shifts {
            self.entries.copy_within(newer.0 * self.width..(newer.0 + 1) * self.width, older.0 * self.width);
        }
    }

    /// Takes an edge that leads to `state`. `turns_back` says whether the run would leave again from some values.
    pub fn switch(&mut self, passage: Passage, state: &RunState, turns_back: impl FnOnce(&[f64]) -> bool) {
        let (automaton, width) = (self.gradients.code.automaton, self.width);
        let mut before = self.rates(self.location, &self.values.clone());
        let mut after = self.rates(state.location, &state.values);
        for rates in [&mut before, &mut after] {
            passage.inputs.write_rates(passage.trace, passage.row, &self.sizes, rates);
        }
        let EdgeGradient { reset, margins } = self.gradients.edge(passage.edge);
        // An edge at the instant of the one before is taken because of that, and moves with it.
        if state.time() != self.instant {
            self.shift_of_instant.fill(0.0);
            margins.formulas.evaluate(&self.values);
            let time = passage.trace.time();
            let interval = time.get(passage.row.max(2) - 1).map_or(0.0, |last| last - time[passage.row.max(2) - 2]);
            if let Some((index, rate)) = crossed(margins, &before, &self.held, automaton.period, interval) {
                margins.chain(Table { entries: &self.entries, width, columns: &self.columns }, &mut self.out);
                let margin = &self.out[index * width..][..width];
                self.shift_of_instant.iter_mut().zip(margin).for_each(|(shift, margin)| *shift = -margin / rate);
                // A run that chatters follows the mean of the two flows that keeps to the border (Filippov).
                let back = margins.rate(index, &after);
                let ahead = state.values.iter().zip(&after).map(|(x, rate)| x + AT_ONCE * automaton.period * rate);
                if reset.targets.is_empty() && rate * back < 0.0 && turns_back(&ahead.collect::<Vec<_>>()) {
                    let share = rate / (rate - back);
                    after
                        .iter_mut()
                        .zip(&before)
                        .for_each(|(after, before)| *after = before + share * (*after - before));
                }
            }
        }
        self.instant = state.time();
        self.wait(&before, 1.0);
        let reset = &mut self.gradients.edge(passage.edge).reset;
        reset.formulas.evaluate(&self.values);
        reset.chain(Table { entries: &self.entries, width, columns: &self.columns }, &mut self.out);
        assign(reset, &self.out, width, &mut self.entries, |_| false);
        self.entries[Variables::DWELL.0 * width..][..width].fill(0.0);
        self.wait(&after, -1.0);
        self.stand_at(state);
    }

    /// The rate of every variable but the inputs.
    fn rates(&mut self, location: LocationId, values: &[f64]) -> Vec<f64> {
        let (flow, mut rates) = (&mut self.gradients.location(location).rates, vec![0.0; values.len()]);
        flow.formulas.evaluate(values);
        flow.targets.iter().enumerate().for_each(|(index, id)| rates[id.0] = flow.formulas.value(index));
        (rates[Variables::TIME.0], rates[Variables::DWELL.0]) = (1.0, 1.0);
        rates
    }

    /// Adds `sign` times what the variables cover at `rates` while the instant of a switch shifts.
    fn wait(&mut self, rates: &[f64], sign: f64) {
        for (row, rate) in self.entries.chunks_exact_mut(self.width.max(1)).zip(rates) {
            row.iter_mut().zip(&self.shift_of_instant).for_each(|(entry, shift)| *entry += sign * rate * shift);
        }
    }
}

/// The inequality whose crossing set off an edge, and its rate. There is none if a held input took a large step.
fn crossed(margins: &Gradient, rates: &[f64], held: &[VarId], period: f64, interval: f64) -> Option<(usize, f64)> {
    let within = |rates: &[f64], time: f64| {
        let mut each = (0..margins.targets.len()).map(|index| (index, margins.rate(index, rates)));
        each.find(|(index, rate)| margins.formulas.value(*index).abs() < time * rate.abs())
    };
    let (mut flowing, mut stepping) = (rates.to_vec(), vec![0.0; rates.len()]);
    held.iter().for_each(|id| stepping[id.0] = std::mem::take(&mut flowing[id.0]));
    let stepped = || within(&stepping, interval).map(|(index, _)| (index, margins.rate(index, rates)));
    within(&flowing, AT_ONCE * period).or_else(|| stepped().filter(|(_, rate)| *rate != 0.0))
}

/// Copies the `rows` of the equations' targets to their places in `entries`, but for those that `keeps` picks.
#[inline]
fn assign(equations: &Gradient, rows: &[f64], width: usize, entries: &mut [f64], keeps: impl Fn(VarId) -> bool) {
    for (index, id) in equations.targets.iter().enumerate().filter(|(_, id)| !keeps(**id)) {
        entries[id.0 * width..][..width].copy_from_slice(&rows[index * width..][..width]);
    }
}
