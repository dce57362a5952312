//! A fit at one horizon: the traces cut into shooting intervals, with a location and a start for each.

use rayon::prelude::*;

use super::samples::{Samples, Span};
use super::scales::stamp;
use super::scenario::sample;
use super::shooting::{Engine, Interval, Settings, Shooting, Unknown};
use crate::expr::VarId;
use crate::model::{LocationId, Role, Timing, Variables};
use crate::numeric::solver::{Prior, Range, Solution, Solver, Stop};
use crate::numeric::{least_by, mean};
use crate::simulate::RunState;

/// Each horizon is this many times the one before.
const GROWTH: usize = 4;
/// The shortest horizon has at least this many rows for each unknown of a start, and spans that share of the time scale.
const ROWS_AN_UNKNOWN: usize = 5;
const SHARE_OF_TIME_SCALE: usize = 5;
/// Longer runs add nothing that many of this length don't, and their matrices would fill the memory.
const LONGEST_HORIZON: usize = 30_000;
/// A start is nearly linear, so these steps bring it near enough to compare locations.
const START: Stop = Stop { steps: 3, gain: 0.1, chance: 1.0 };
/// No other location is tried for an interval that errs by less than this many times what the one before did.
const AS_GOOD: f64 = 1.3;
/// Another location must cut the error to this share. Most intervals can't tell, and then the earlier rows decide.
const CLEARLY_BETTER: f64 = 0.9;
/// At most this many locations are tried for one interval.
const MOST_LOCATIONS: usize = 8;
/// And this many phases of a controller's scan.
const MOST_PHASES: usize = 10;
/// The noise is known to about 5%, so residuals within this factor of it may be nothing else.
pub(crate) const AT_NOISE: f64 = 1.2;
/// Residuals that are nothing but noise have no more redundancy than this.
pub(crate) const WHITE: f64 = 2.5;

/// What the fits of one model share.
#[derive(Clone, Copy)]
pub(crate) struct Fitter<'e, 'a> {
    pub engine: &'e Engine<'a>,
    pub samples: &'e Samples<'e>,
    /// The range of each parameter, and the indices of those that are fitted.
    pub ranges: &'e [Range],
    pub free: &'e [usize],
    pub settings: Settings,
}

/// The intervals of one horizon, and the best values so far.
#[derive(Debug, Clone)]
pub(crate) struct Stage {
    pub horizon: usize,
    pub intervals: Vec<Interval>,
    pub solution: Solution,
}

/// An interval whose start has been fitted.
struct Begun {
    interval: Interval,
    /// Over the noise.
    error: f64,
}

impl Stage {
    /// The start of the interval that begins at this row, if one does.
    fn start_at(&self, trace: usize, row: usize) -> Option<RunState> {
        let index =
            self.intervals.binary_search_by_key(&(trace, row), |interval| (interval.trace, interval.row)).ok()?;
        Some(self.intervals[index].state_at(&self.solution.starts[index]))
    }
}

impl<'e, 'a> Fitter<'e, 'a> {
    /// The lengths of intervals, from the shortest up to the longest of `spans`.
    pub fn horizons(&self, spans: &[Span]) -> Vec<usize> {
        let longest = spans.iter().map(|span| span.rows.len()).max().unwrap_or(1).min(LONGEST_HORIZON);
        let unknowns = self.engine.automaton.variables.memory().len() + 1;
        let least = (ROWS_AN_UNKNOWN * unknowns).max(self.samples.time_scale / SHARE_OF_TIME_SCALE);
        let levels = (1..).take_while(|level| longest / GROWTH.pow(*level) >= least).count() as u32;
        // Each is a multiple of the one before, so that its intervals begin where shorter ones did.
        let parts = (longest / GROWTH.pow(levels) / least).max(1);
        let shortest = longest.div_ceil(parts * GROWTH.pow(levels));
        let longer = (0..=levels).map(|level| parts * shortest * GROWTH.pow(level));
        (parts > 1).then_some(shortest).into_iter().chain(longer).collect()
    }

    /// Calls `work` with the solver of these intervals.
    pub fn solve<T>(&self, intervals: &[Interval], work: impl FnOnce(&Solver<Shooting>) -> T) -> T {
        let (traces, intervals) = (self.samples.traces, intervals.to_vec());
        let shooting = Shooting { engine: self.engine, traces, intervals, settings: self.settings };
        work(&Solver { blocks: &shooting, noise: &self.samples.least_scales(), ranges: self.ranges })
    }

    /// Cuts `spans` into intervals and fits their starts, with the parameters at `values`.
    ///
    /// Each start is first taken from `earlier`, or from the end of the interval before, so that hidden states and
    /// the location carry over.
    pub fn stage(&self, values: &[f64], spans: &[Span], horizon: usize, earlier: Option<&Stage>) -> Stage {
        let each = spans.par_iter().map(|span| self.sweep(values, span, horizon, earlier));
        let intervals: Vec<Interval> = each.flatten_iter().collect();
        let solution = self.solve(&intervals, |solver| solver.begin(values.to_vec(), solver.blocks.starts()));
        Stage { horizon, intervals, solution }
    }

    /// Improves the starts and the free parameters. Says whether that converged.
    pub fn improve(&self, stage: &mut Stage, stop: Stop) -> bool {
        self.solve(&stage.intervals, |solver| solver.descend(&mut stage.solution, self.free, stop))
    }

    /// The root mean square error of each signal.
    pub fn errors(&self, solution: &Solution) -> Vec<f64> {
        let signals = self.samples.signals.iter().enumerate();
        signals.map(|(index, signal)| solution.residuals.error(index, signal.size)).collect()
    }

    /// Those errors as one multiple of the noise.
    pub fn error(&self, solution: &Solution) -> f64 {
        let ratios =
            self.errors(solution).into_iter().zip(&self.samples.signals).map(|(error, each)| error / each.noise);
        mean(ratios.map(|ratio| ratio.max(1.0 / AT_NOISE).ln())).exp()
    }

    /// Whether nothing but noise is left.
    pub fn is_at_noise(&self, solution: &Solution) -> bool {
        self.error(solution) < AT_NOISE && solution.residuals.redundancy() < WHITE
    }

    fn sweep(&self, values: &[f64], span: &Span, horizon: usize, earlier: Option<&Stage>) -> Vec<Interval> {
        let (automaton, trace) = (self.engine.automaton, &self.samples.traces[span.trace]);
        let first = span.rows.start.max(lead_in(&automaton.variables));
        let count =
            ((span.rows.end.saturating_sub(first) + horizon / 2) / horizon).max(usize::from(first < span.rows.end));
        let mut simulator = self.engine.simulator(values, &[], self.settings);
        let mut carried = RunState::new(automaton.start.location, automaton.start.values.clone());
        let (now, began) = (trace.time()[first.min(trace.rows() - 1)], trace.time()[0]);
        stamp(automaton, &mut carried.values, now);
        if automaton.timing == Timing::Sampled {
            let slack = 0.5 * self.samples.spacing.min(automaton.period);
            carried.until_check = (began - now + slack).rem_euclid(automaton.period) - slack;
        }
        let (mut intervals, mut usual) = (Vec::new(), earlier.map_or(1.0, |earlier| self.error(&earlier.solution)));
        for index in 0..count {
            let row = first + index * horizon;
            let last = if index + 1 == count { span.rows.end - 1 } else { row + horizon - 1 };
            let begin = |state: RunState| self.begin(values, self.interval(span.trace, row, last, state));
            let known = earlier.and_then(|earlier| earlier.start_at(span.trace, row));
            let continued = self.guess(carried, span.trace, row);
            let mut best = begin(known.clone().unwrap_or_else(|| continued.clone()));
            let mut others: Vec<RunState> =
                known.filter(|_| index > 0).map(|_| continued.clone()).into_iter().collect();
            let locations = (0..automaton.locations.len()).map(LocationId);
            let elsewhere = locations.filter(|location| *location != best.interval.state.location);
            let elsewhere = elsewhere.map(|location| {
                let mut state = RunState::new(location, best.interval.state.values.clone());
                state.until_check = best.interval.state.until_check;
                stamp(automaton, &mut state.values, trace.time()[row]);
                state
            });
            let may_wait = !self.settings.follows_edges || self.phases().next().is_some();
            let staying = elsewhere.filter(|state| may_wait || !simulator.leaves_at_once(state, trace, row));
            others.extend(staying.take(MOST_LOCATIONS));
            for state in others {
                if best.error > AS_GOOD * usual.max(1.0) || !self.settings.follows_edges {
                    let other = begin(state);
                    best = if other.error < CLEARLY_BETTER * best.error { other } else { best };
                }
            }
            for until_check in self.phases().filter(|_| self.settings.follows_edges) {
                if best.error > AS_GOOD * usual.max(1.0) {
                    let mut state = best.interval.state.clone();
                    state.until_check = until_check;
                    let other = begin(state);
                    best = if other.error < CLEARLY_BETTER * best.error { other } else { best };
                }
            }
            usual = usual.min(best.error).midpoint(best.error);
            let onwards = Interval { last: (last + 1).min(span.rows.end - 1), ..best.interval.clone() };
            let end = (index + 1 < count).then(|| onwards.run(&mut simulator, trace, &onwards.start(), |_, _, _| ()));
            carried = end.flatten().unwrap_or(continued);
            intervals.push(best.interval);
        }
        intervals
    }

    /// The times until the next check to try, if a controller scans more slowly than the rows come.
    fn phases(&self) -> impl Iterator<Item = f64> {
        let automaton = self.engine.automaton;
        let rows = (automaton.period / self.samples.spacing).round() as usize;
        let count = if automaton.timing == Timing::Sampled && rows > 1 { rows.min(MOST_PHASES) } else { 0 };
        (0..count).map(move |phase| automaton.period * phase as f64 / count as f64)
    }

    /// `state` with what the measurements say of a row.
    fn guess(&self, state: RunState, trace: usize, row: usize) -> RunState {
        let (automaton, trace) = (self.engine.automaton, &self.samples.traces[trace]);
        let mut guess = RunState::new(state.location, state.values);
        guess.until_check = state.until_check;
        for (id, _) in automaton.variables.iter() {
            let (signal, steps) = automaton.variables.signal(id);
            if automaton.variables[signal].column.is_some()
                && !matches!(automaton.variables[id].role, Role::Derivative { .. })
            {
                let nearest = (row.saturating_sub(steps)..trace.rows()).take(ROWS_AN_UNKNOWN);
                guess.values[id.0] =
                    nearest.filter_map(|row| sample(trace, signal, row)).next().unwrap_or(guess.values[id.0]);
            }
        }
        guess
    }

    /// The interval that begins with `state`, whose memory and timers are unknown.
    pub fn interval(&self, trace: usize, row: usize, last: usize, mut state: RunState) -> Interval {
        let automaton = self.engine.automaton;
        let variables = &automaton.variables;
        let known = if row == lead_in(variables) { &self.engine.known[..] } else { &[] };
        known.iter().for_each(|id| state.values[id.0] = automaton.start.values[id.0]);
        let is_unknown = |id: &VarId| {
            // The oldest past sample drops out before the next row reads it.
            let is_read = automaton.timing != Timing::Discrete || variables.past(*id).is_some();
            variables[variables.signal(*id).0].role == Role::State && is_read && !known.contains(id)
        };
        let is_timed =
            automaton.edges_from(state.location).any(|(_, edge)| edge.guard.variables().contains(&Variables::DWELL));
        let ids = variables.iter().map(|(id, _)| id).filter(is_unknown).chain(is_timed.then_some(Variables::DWELL));
        // The prior is weak. It only keeps what these rows don't show from straying.
        let prior = |id: VarId| Prior { centre: state.values[id.0], spread: self.engine.sizes[id.0] };
        let unknowns = ids.map(|id| Unknown { id, prior: Some(prior(id)) }).collect();
        Interval { trace, row, last, state, unknowns, skips_first: false, weight: 1.0 }
    }

    /// Fits the start of one interval. A timer that began before it may be anywhere in its course.
    fn begin(&self, values: &[f64], interval: Interval) -> Begun {
        /// The shares of its longest stay at which a timer is also tried.
        const TIMER_STARTS: [f64; 3] = [0.0, 0.4, 0.8];
        self.solve(std::slice::from_ref(&interval), |solver| {
            let mut starts = vec![interval.start()];
            if interval.unknowns.last().is_some_and(|unknown| unknown.id == Variables::DWELL) {
                let others = &starts[0][..interval.unknowns.len() - 1];
                // The clock of one part among several is `dwell` plus a hidden state.
                let (automaton, location) = (self.engine.automaton, interval.state.location);
                let sides = automaton.edges_from(location).flat_map(|(_, edge)| edge.guard.inequalities());
                let clocks = sides.map(|each| each.value.variables()).filter(|read| read.contains(&Variables::DWELL));
                let clocks =
                    clocks.flatten().filter(|id| automaton.variables[*id].is_hidden()).chain([Variables::DWELL]);
                let longest = clocks.map(|id| self.engine.sizes[id.0]).fold(0.0, f64::max);
                starts.extend(TIMER_STARTS.map(|share| [others, &[share * longest]].concat()));
            }
            let begun = starts.into_iter().map(|start| solver.begin(values.to_vec(), vec![start]));
            let mut solution = least_by(begun, |solution| self.error(solution)).expect("errors are never NaN");
            solver.descend(&mut solution, &[], START);
            let state = interval.state_at(&solution.starts[0]);
            Begun { error: self.error(&solution), interval: Interval { state, ..interval.clone() } }
        })
    }
}

/// The first row at which a run can start: the rows before it hold its measured past samples.
pub(crate) fn lead_in(variables: &Variables) -> usize {
    let past = variables.with_role(|role| matches!(role, Role::Past { .. })).into_iter().map(|id| variables.signal(id));
    past.filter(|(signal, _)| variables[*signal].column.is_some()).map(|(_, lag)| lag - 1).max().unwrap_or(0)
}
