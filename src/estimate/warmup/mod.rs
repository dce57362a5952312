//! Estimates of the location and the unmeasured values, from measured rows.
//!
//! For each location, the start of a run is fitted to the measurements. The likeliest run gives the state at the last
//! row. If none explains the rows, shorter tails of them are tried.

mod candidates;
mod fit;

use std::ops::Range;

use fit::{Attempt, FAR, Window};

use super::scenario::sample;
use super::shooting::{Engine, Settings};
use crate::expr::VarId;
use crate::model::{Role, Timing};
use crate::numeric::{SIGMA_PER_MEDIAN, median};
use crate::simulate::{RunState, Simulator, TOLERANCE, seen_range};
use crate::{Automaton, Result, Trace};

/// The most rows in one fit. More would add the model's own error faster than they remove noise.
const WINDOW: usize = 64;
/// The most rows that [`Estimator::follow`] looks at. Earlier ones matter only to a timer that runs for longer.
const HISTORY: usize = 64 * WINDOW;
/// A window shows a signal's slope and bend once it has moved by this many times its noise, or that share of its range.
const CLEAR: f64 = 30.0;
const MOVED: f64 = 0.3;
/// No residual below this share of a signal's scale is told from zero: it is the accuracy of a run.
const RESOLUTION: f64 = 1e-8;
/// The least noise, as a share of a signal's scale. A step across a corner in a flow can be off by this much.
const LEAST_NOISE: f64 = 1e-7;
/// The integrator's error is amplified in high derivatives, so fits use a tighter tolerance than runs.
const SETTINGS: Settings = Settings { tolerance: 0.01 * TOLERANCE, ..Settings::EXACT };
/// Hidden states may be slow, so a window of a model that has some is at least this long.
const HIDDEN_WINDOW: usize = 4 * WINDOW;
/// The share of cells that may be outliers in rows that count as explained.
const OUTLIERS: f64 = 0.1;
/// The fewest residuals from which their noise is estimated.
const FEWEST_FOR_NOISE: usize = 8;

/// The state at the last of some rows.
#[derive(Debug, Clone, PartialEq)]
pub struct Estimate {
    /// The state.
    pub state: RunState,
    /// How many rows, counted back from the last, one run explains. With 0, the states are just the last measurements.
    pub explained: usize,
}

/// A state or output.
struct Signal {
    id: VarId,
    /// The size of its changes.
    scale: f64,
    resolution: f64,
    /// The standard deviation that a sample counts as having, however closely a run meets it.
    least_error: f64,
    /// The standard deviation of the residuals that a right run leaves.
    noise: f64,
}

/// Estimates the state of one automaton from rows of traces.
pub struct Estimator<'a> {
    automaton: &'a Automaton,
    engine: Engine<'a>,
    settings: Settings,
    simulator: Simulator<'a>,
    /// The states that no column holds.
    hidden: Vec<VarId>,
    signals: Vec<Signal>,
    /// How many rows it takes to tell the state: the highest order of a differential or difference equation.
    order: usize,
}

impl<'a> Estimator<'a> {
    /// An estimator that serves any number of estimates.
    pub fn new(automaton: &'a Automaton) -> Self {
        Self::with(automaton, SETTINGS)
    }

    /// The same, with runs made in another way.
    pub(crate) fn with(automaton: &'a Automaton, settings: Settings) -> Self {
        let variables = &automaton.variables;
        let order = |id| variables.signal(id).1 + usize::from(automaton.timing != Timing::Discrete);
        let hidden = variables.with_role(|role| role == Role::State);
        let hidden: Vec<VarId> = hidden.into_iter().filter(|id| variables[*id].column.is_none()).collect();
        let order = variables.memory().into_iter().map(order).max().unwrap_or(0) + hidden.len();
        let sizes = variables.iter().map(|(id, _)| seen_range(automaton, id).unwrap_or(1.0)).collect();
        let engine = Engine::new(automaton, sizes);
        let values: Vec<f64> = automaton.parameters.iter().map(|parameter| parameter.value).collect();
        let mut simulator = engine.simulator(&values, &[], settings);
        simulator.record_switches();
        Self { automaton, engine, settings, simulator, hidden, signals: Vec::new(), order }
    }

    /// The state at the last of `rows`, from at most 64 of them. The trace must pass
    /// [`check_scenario`](super::check_scenario).
    ///
    /// `previous` is an estimate for the first of `rows`, if there is one. It settles what the measurements can't:
    /// `dwell`, and which of two locations with one mode it is. Without it, `dwell` counts from the first of `rows`
    /// unless a switch is seen.
    pub fn estimate(&mut self, trace: &Trace, rows: Range<usize>, previous: Option<&RunState>) -> Result<Estimate> {
        let first = rows.start.max(rows.end.saturating_sub(WINDOW));
        let (mut states, explained) =
            self.explain(trace, first..rows.end, previous.filter(|_| first == rows.start), rows.start)?;
        Ok(Estimate { state: states.swap_remove(states.len() - 1), explained })
    }

    /// The state at each of `rows` on the likeliest single run through them, however far from them it stays.
    pub(crate) fn likeliest_run(
        &mut self,
        trace: &Trace,
        rows: Range<usize>,
        previous: Option<&RunState>,
    ) -> Option<Vec<RunState>> {
        self.measure_signals(trace, rows.clone());
        let (window, mut states) = (self.window(trace, rows.start, rows.end - 1), Vec::new());
        let best = self.best(&window, previous, rows.start)?;
        self.replay(&window, best, 0, &mut states);
        Some(states)
    }

    /// How many rows it takes to tell the state.
    pub(crate) fn order(&self) -> usize {
        self.order
    }

    /// The first row at which a run can start: the rows before it hold its past samples.
    pub(crate) fn lead_in(&self) -> usize {
        super::stage::lead_in(&self.automaton.variables)
    }

    /// The state at each of the last 4,000 or so of `rows`, estimated window by window.
    pub(crate) fn follow(&mut self, trace: &Trace, rows: Range<usize>) -> Result<Vec<RunState>> {
        let mut history: Vec<RunState> = Vec::new();
        if rows.is_empty() {
            return Ok(history);
        }
        // Windows of even length, of which each begins at the last row of the one before.
        let (intervals, length) = (rows.len().min(HISTORY) - 1, self.window_rows(trace, rows.clone()));
        let windows = if length > WINDOW { intervals / (length - 1) } else { intervals.div_ceil(WINDOW - 1) }.max(1);
        let border = |index: usize| rows.end - 1 - intervals + intervals * index / windows;
        // The first windows may end before the past samples of a long difference equation are all there.
        let order = self.order;
        for index in (0..windows).filter(|index| index + 1 == windows || border(index + 1) >= order) {
            let previous = history.pop();
            history.extend(self.explain(trace, border(index)..border(index + 1) + 1, previous.as_ref(), rows.start)?.0);
        }
        Ok(history)
    }

    /// The rows of a window. An oscilloscope takes hundreds before a signal has moved out of its noise.
    fn window_rows(&mut self, trace: &Trace, rows: Range<usize>) -> usize {
        self.measure_signals(trace, rows.clone());
        let moves = |signal: &Signal, length: usize| {
            let change = |row| Some((sample(trace, signal.id, row)? - sample(trace, signal.id, row - length)?).abs());
            let ends = (rows.start.max(rows.end.saturating_sub(HISTORY)) + length..rows.end).step_by(length / WINDOW);
            median(ends.filter_map(change)).unwrap_or(0.0) > (CLEAR * signal.noise).min(MOVED * signal.scale)
        };
        let is_short =
            |length: &usize| *length < rows.len() && !self.signals.iter().any(|signal| moves(signal, *length));
        let lengths =
            std::iter::successors(Some(WINDOW), |length| Some(2 * length).filter(|next| *next <= HISTORY / 2));
        let length = lengths.take_while(is_short).last().map_or(WINDOW, |length| 2 * length);
        if self.hidden.is_empty() { length } else { length.max(HIDDEN_WINDOW) }
    }

    /// The state at each of `rows`, and how many of the last are explained.
    pub(crate) fn explain(
        &mut self,
        trace: &Trace,
        rows: Range<usize>,
        previous: Option<&RunState>,
        origin: usize,
    ) -> Result<(Vec<RunState>, usize)> {
        let discrete = self.automaton.timing == Timing::Discrete;
        let needed = if discrete { (self.order - self.hidden.len()).max(1) } else { 1 };
        if rows.is_empty() || rows.end < needed {
            return Err(trace.error(format!("the model needs a warm-up of at least {needed} rows")));
        }
        if rows.end > trace.rows() {
            return Err(trace.error(format!("it has no row {}", rows.end - 1)));
        }
        self.measure_signals(trace, rows.clone());
        let last = rows.end - 1;
        let mut first = rows.start.max(self.lead_in()).min(last);
        let shortest = if discrete { self.order.min(1) + 1 } else { self.order + 2 };
        let mut states: Vec<RunState> = Vec::new();
        loop {
            let window = self.window(trace, first, last);
            let earlier = states.get(first - rows.start).or(previous);
            let best = self.best(&window, earlier, origin);
            let mut explained = false;
            if let Some(best) = best {
                if !discrete && states.is_empty() {
                    self.raise_noise(&best);
                }
                explained = self.explains(&best, OUTLIERS);
                self.replay(&window, best, first - rows.start, &mut states);
            }
            if explained {
                return Ok((states, rows.end - first));
            }
            // A few rows can be met by any hidden states at all.
            if !self.hidden.is_empty() && !states.is_empty() {
                return Ok((states, 0));
            }
            if window.rows() <= shortest {
                return self.fall_back(trace, last, states).map(|states| (states, 0));
            }
            first = rows.end - (window.rows() * 2 / 3).max(shortest);
        }
    }

    /// Overwrites `states` from `offset` on with the rows of a run. Rows before it that have no state get its first.
    fn replay(&mut self, window: &Window, run: Attempt, offset: usize, states: &mut Vec<RunState>) {
        states.truncate(offset);
        self.attempt(window, run.start, run.free, |state| states.resize(offset.max(states.len()) + 1, state.clone()));
    }

    /// Where no run explains even the last rows, their measurements are the best that is known of the states.
    fn fall_back(&self, trace: &Trace, last: usize, mut states: Vec<RunState>) -> Result<Vec<RunState>> {
        let Some(state) = states.last_mut() else {
            return Err(trace.error(format!("no mode gives finite values for the measurements up to row {last}")));
        };
        for (id, variable) in self.automaton.variables.iter() {
            let (signal, lag) = self.automaton.variables.signal(id);
            if matches!(variable.role, Role::State | Role::Past { .. })
                && let Some(measured) = last.checked_sub(lag).and_then(|row| sample(trace, signal, row))
            {
                state.values[id.0] = measured;
            }
        }
        Ok(states)
    }

    /// Takes each signal's scale and noise from the model, or else from the rows.
    fn measure_signals(&mut self, trace: &Trace, rows: Range<usize>) {
        let automaton = self.automaton;
        let signal = |id: VarId| {
            let size = median(rows.clone().filter_map(|row| sample(trace, id, row)).map(f64::abs));
            let scale = seen_range(automaton, id).or(size.filter(|size| *size > 0.0)).unwrap_or(1.0);
            let resolution = RESOLUTION * scale;
            let accuracy = automaton.accuracy.iter().find(|accuracy| accuracy.signal == id);
            let noise = accuracy.map_or(0.0, |accuracy| accuracy.noise.max(accuracy.tolerance / FAR));
            let is_approximate = accuracy.is_some_and(|accuracy| noise > 2.0 * accuracy.noise);
            let least_error = if is_approximate && !self.hidden.is_empty() { noise } else { resolution };
            Signal { id, scale, resolution, least_error, noise: noise.max(LEAST_NOISE * scale) }
        };
        self.signals = automaton.variables.measured().into_iter().map(signal).collect();
        if self.hidden.iter().any(|id| seen_range(automaton, *id).is_none()) && !rows.is_empty() {
            self.measure_hidden(trace, rows);
        }
    }

    /// Takes the size of hidden states that training has not seen from a run of the model's own start.
    fn measure_hidden(&mut self, trace: &Trace, rows: Range<usize>) {
        let mut state = RunState::new(self.automaton.start.location, self.automaton.start.values.clone());
        let mut peaks: Vec<f64> = state.values.iter().map(|value| value.abs()).collect();
        self.simulator.follow_edges(true);
        // A run that diverges has still shown something.
        let first = rows.start.max(rows.end.saturating_sub(HISTORY));
        let _ = self.simulator.advance(&mut state, trace, first, rows.end - 1, |_, state| {
            peaks.iter_mut().zip(&state.values).for_each(|(peak, value)| *peak = peak.max(value.abs()));
        });
        for (id, _) in self.automaton.variables.iter().filter(|(id, _)| seen_range(self.automaton, *id).is_none()) {
            self.engine.sizes[id.0] = Some(peaks[id.0]).filter(|peak| peak.is_normal()).unwrap_or(1.0);
        }
    }

    /// Allows for rows that are noisier than the training traces. Second differences of the residuals keep the noise,
    /// and lose the smooth error of a wrong run.
    fn raise_noise(&mut self, run: &Attempt) {
        for index in 0..self.signals.len() {
            let residuals: Vec<_> = self.residuals_of(run, index).collect();
            if residuals.len() >= FEWEST_FOR_NOISE {
                let bends = residuals.windows(3).map(|r| (r[0] - 2.0 * r[1] + r[2]).abs());
                let noise = SIGMA_PER_MEDIAN * median(bends).unwrap_or(0.0) / 6.0_f64.sqrt();
                self.signals[index].noise = self.signals[index].noise.max(noise);
            }
        }
    }
}
