//! Follows one trace with runs of the model, and notes where none can follow it.
//!
//! It predicts a horizon ahead. Where the prediction leaves ε, it fits a new run across that row. If there is none, it
//! fits one that begins there, and asks whether an edge accounts for the break. If there is none either, no mode
//! explains the row.

use std::collections::VecDeque;
use std::ops::Range;

use super::edges::{Edges, Side, switched};
use super::{Cause, Event, Options, Tally, is_approximate};
use crate::model::{Accuracy, Variables};
use crate::simulate::{Estimator, Outset, RunState, Simulator};
use crate::{Automaton, Result, Trace};

/// A new run is fitted back over this many horizons.
const HORIZONS_BACK: usize = 2;

/// A run that begins anew must explain this many rows more than it has values to fit for one signal.
const SPARE_ROWS: usize = 5;

/// The rows on each side of an interval that a smooth input depends on.
const INPUT_REACH: usize = 3;

/// At most one sample in this many, and one more, may be a lone outlier.
const ROWS_PER_OUTLIER: usize = 16;

/// The state is estimated anew once the mean error of a prediction passes this share of ε, well above that of noise.
const DRIFT: f64 = 0.2;

/// In rows that nothing explains, the search for a run skips this share of their count so far, so it stays cheap.
const GAP_PER_STRIDE: usize = 8;

/// A model that only approximates its plant errs more on new traces than in training, and in bursts. Its deviations
/// count once a prediction misses by this many times ε.
const CLEAR_MISS: f64 = 4.0;

/// Hears of each row of a trace once, in order.
pub(crate) trait Observer {
    /// The state of the run that explains a row, if one does.
    fn followed(&mut self, _row: usize, _state: Option<&RunState>) {}
    /// The state of the free run at a row.
    fn ran_free(&mut self, _row: usize, _state: &RunState) {}
}

impl Observer for () {}

/// The check of one trace, which may still be growing.
pub(crate) struct Monitor<'a> {
    /// It has an ε for each state and output.
    automaton: &'a Automaton,
    estimator: Estimator<'a>,
    simulator: Simulator<'a>,
    horizon: usize,
    /// The first row that has not been judged.
    next: usize,
    /// The states at the rows just before `next`, back to the latest break. Empty where the trace is lost.
    recent: VecDeque<RunState>,
    /// Whether a switch was seen since the trace was last lost, so that `dwell` is known.
    timed: bool,
    /// How many rows in a row nothing has explained.
    gap: usize,
    /// The first row whose prediction has not been scored.
    unscored: usize,
    /// The row that the free run has reached, and its state there.
    free: Option<(usize, RunState)>,
    tally: Tally,
}

impl<'a> Monitor<'a> {
    pub fn new(automaton: &'a Automaton, options: &Options) -> Self {
        Self {
            automaton,
            estimator: Estimator::new(automaton),
            simulator: Simulator::new(automaton),
            horizon: options.horizon,
            next: 0,
            recent: VecDeque::new(),
            timed: false,
            gap: 0,
            unscored: 0,
            free: None,
            tally: Tally::new(automaton.accuracy.len(), automaton.accuracy.iter().any(is_approximate)),
        }
    }

    /// Checks a complete trace.
    pub fn whole(
        automaton: &Automaton,
        trace: &Trace,
        options: &Options,
        observer: &mut impl Observer,
    ) -> Result<Tally> {
        let mut monitor = Monitor::new(automaton, options);
        monitor.advance(trace, true, observer)?;
        Ok(monitor.tally)
    }

    /// Judges the rows that later ones can't change, so the result does not depend on how they arrive.
    pub fn advance(&mut self, trace: &Trace, complete: bool, observer: &mut impl Observer) -> Result<()> {
        while self.next < trace.rows() && (complete || self.reach() + INPUT_REACH <= trace.rows()) {
            if self.tally.rows == 0 {
                self.begin(trace, observer)?;
            }
            if self.recent.is_empty() {
                self.search(trace, observer);
            } else {
                self.predict(trace, observer);
            }
            self.run_free(trace, observer);
        }
        if complete {
            self.tally.end_deviation();
        }
        Ok(())
    }

    /// How many rows at the start of the trace are no longer needed. The caller must remove them.
    pub fn forget(&mut self, trace: &Trace) -> usize {
        let count = self.next.saturating_sub(self.back() + INPUT_REACH + self.estimator.lead_in() + 1);
        // Delayed inputs read still earlier rows.
        let delay = self.automaton.variables.delayed().map(|(.., delay)| delay.eval(&[])).reduce(f64::max);
        let earliest = |delay: f64| trace.time().partition_point(|time| time + delay < trace.time()[count]);
        let count = delay.filter(|_| count > 0).map_or(count, |delay| earliest(delay).saturating_sub(INPUT_REACH));
        self.next -= count;
        self.unscored = self.unscored.saturating_sub(count);
        self.free.iter_mut().for_each(|(row, _)| *row -= count);
        count
    }

    /// What has happened since the last call.
    pub fn events(&mut self) -> impl Iterator<Item = Event> {
        self.tally.events.drain(..)
    }

    pub fn into_tally(self) -> Tally {
        self.tally
    }

    fn back(&self) -> usize {
        HORIZONS_BACK * self.horizon
    }

    fn shortest(&self) -> usize {
        self.estimator.order() + SPARE_ROWS
    }

    /// The end of the rows that the next step may look at.
    fn reach(&self) -> usize {
        self.next + self.horizon + self.shortest()
    }

    /// Starts the free run as `simulate` does, and passes the rows that only give past samples.
    fn begin(&mut self, trace: &Trace, observer: &mut impl Observer) -> Result<()> {
        let warmup = crate::estimate::DEFAULT_WARMUP.min(self.reach()).min(trace.rows().div_ceil(2));
        crate::simulate::check_scenario(self.automaton, trace)?;
        let outset = Outset::new(self.automaton, trace, Some(warmup.max(self.estimator.order()))).ok();
        self.free = outset.map(|outset| (outset.row, outset.state));
        self.pass_over(self.estimator.lead_in().min(trace.rows() - 1), observer);
        Ok(())
    }

    fn run_free(&mut self, trace: &Trace, observer: &mut impl Observer) {
        let Some((row, state)) = self.free.as_mut().filter(|(row, _)| *row + 1 < self.next) else { return };
        let on_row = |row: usize, state: &RunState| {
            let errors = errors(self.automaton, trace, row, state);
            self.tally.free_run.iter_mut().zip(errors).for_each(|(squares, error)| squares.add(error));
            observer.ran_free(row, state);
        };
        self.tally.diverged = self.simulator.advance(state, trace, *row, self.next - 1, on_row).is_err();
        *row = self.next - 1;
        self.free.take_if(|_| self.tally.diverged);
    }

    /// Runs on from the latest state, and mends the run where it fails.
    fn predict(&mut self, trace: &Trace, observer: &mut impl Observer) {
        let (first, reach) = (self.next, self.reach().min(trace.rows()));
        let end = trace.rows().min(first + self.horizon);
        let (mut state, mut states) = (self.recent[self.recent.len() - 1].clone(), Vec::with_capacity(self.horizon));
        // A run that diverges just explains fewer rows.
        let _ = self.simulator.advance(&mut state, trace, first - 1, end - 1, |_, state| states.push(state.clone()));
        for (row, state) in (first..).zip(&states).filter(|(row, _)| *row >= self.unscored) {
            let errors = errors(self.automaton, trace, row, state);
            self.tally.short_horizon.iter_mut().zip(errors).for_each(|(squares, error)| squares.add(error));
        }
        self.unscored = end;
        states.truncate(self.explained(trace, first, &states));
        if first + states.len() < end {
            self.accept(trace, states, observer);
            let strays = self.strays(trace, reach);
            self.mend(trace, reach, observer);
            if strays {
                self.tally.confirm();
            }
        } else {
            let refitted = self.drifts(trace, first, &states).then(|| self.refit(trace, end)).flatten();
            self.accept(trace, refitted.unwrap_or(states), observer);
        }
    }

    /// Whether the latest run strays further from the trace before `reach` than the model's own error can account for.
    fn strays(&mut self, trace: &Trace, reach: usize) -> bool {
        let (mut state, mut strays) = (self.recent[self.recent.len() - 1].clone(), false);
        let limit = |accuracy: &Accuracy| accuracy.tolerance * if is_approximate(accuracy) { CLEAR_MISS } else { 1.0 };
        let on_row = |row: usize, state: &RunState| {
            let mut errors = errors(self.automaton, trace, row, state).zip(&self.automaton.accuracy);
            strays |= errors.any(|(error, accuracy)| error.abs() > limit(accuracy));
        };
        self.simulator.advance(&mut state, trace, self.next - 1, reach - 1, on_row).is_err() || strays
    }

    /// Finds a run that explains the row `next`, which the latest run does not.
    fn mend(&mut self, trace: &Trace, reach: usize, observer: &mut impl Observer) {
        // The shorter run ends before a real fault that lies just ahead.
        let ends = [self.next + self.horizon, self.next + 2].map(|end| end.min(reach));
        if let Some(states) = ends.into_iter().find_map(|end| self.refit(trace, end)) {
            return self.accept(trace, states, observer);
        }
        // An edge taken a little early or late shows only some rows later, so the break may be there.
        let latest_switch = (1..self.recent.len()).rfind(|i| switched(&self.recent[i - 1], &self.recent[*i]));
        for kept in latest_switch.into_iter().chain([self.recent.len()]) {
            let first = self.next + kept - self.recent.len();
            let Some(mut states) = self.fit_anew(trace, first, reach) else { continue };
            let before = Side { state: &self.recent[kept - 1], neighbour: &self.recent[kept.saturating_sub(2)] };
            let after = Side { state: &states[0], neighbour: states.get(1).unwrap_or(&states[0]) };
            if let Some(cause) = Edges(self.automaton).junction(before, after) {
                self.tally.flag(trace, first, cause);
            }
            self.timed = false;
            let new = states.split_off(self.next - first);
            self.recent = states.into();
            return self.accept(trace, new, observer);
        }
        self.recent.clear();
        self.lose(trace, observer);
    }

    /// Looks for a run that begins at the row `next`.
    fn search(&mut self, trace: &Trace, observer: &mut impl Observer) {
        let (first, reach) = (self.next, self.reach().min(trace.rows()));
        let measured = |accuracy: &Accuracy| !trace.column(accuracy.signal)[first].is_nan();
        if !self.automaton.accuracy.iter().any(measured) {
            return self.pass_over(1, observer);
        }
        // Any run explains the last row or two, which must not end a deviation.
        let enough = self.gap == 0 || reach - first >= self.shortest();
        match enough.then(|| self.fit_anew(trace, first, reach)).flatten() {
            Some(states) => self.accept(trace, states, observer),
            None => self.lose(trace, observer),
        }
    }

    /// The states from `next` to `end` of a run that also explains the recent rows.
    fn refit(&mut self, trace: &Trace, end: usize) -> Option<Vec<RunState>> {
        let known = self.recent[0].clone();
        let mut states = self.fit(trace, self.next - self.recent.len()..end, Some(&known))?;
        let known = Side { state: &known, neighbour: self.recent.get(1).unwrap_or(&known) };
        if self.timed && Edges(self.automaton).rewrites(known, &states[0]) {
            // The samples can't tell, but what came before can. Only a run with no switch survives the correction.
            if states.windows(2).any(|pair| switched(&pair[0], &pair[1])) {
                return None;
            }
            let shift = known.state.values[Variables::DWELL.0] - states[0].values[Variables::DWELL.0];
            for state in &mut states {
                state.location = known.state.location;
                state.values[Variables::DWELL.0] += shift;
            }
        }
        let new = states.split_off(self.recent.len());
        self.recent = states.into();
        Some(new)
    }

    /// The states of a run that begins at `first` and explains the rows up to `next` and some more.
    fn fit_anew(&mut self, trace: &Trace, first: usize, reach: usize) -> Option<Vec<RunState>> {
        let least = (first + self.shortest()).max(self.next + 2);
        [least.max(self.next + self.horizon), least]
            .into_iter()
            .find_map(|end| self.fit(trace, first..end.min(reach), None))
    }

    fn fit(&mut self, trace: &Trace, rows: Range<usize>, known: Option<&RunState>) -> Option<Vec<RunState>> {
        let states = self.estimator.likeliest_run(trace, rows.clone(), known)?;
        (self.explained(trace, rows.start, &states) == rows.len()).then_some(states)
    }

    /// How many rows from `first` on the states explain. A sample beyond ε is passed if the next is within it.
    fn explained(&self, trace: &Trace, first: usize, states: &[RunState]) -> usize {
        let of_signal = |accuracy: &Accuracy| {
            let (mut outliers, mut pending) = (0, None);
            for (index, (state, sample)) in states.iter().zip(&trace.column(accuracy.signal)[first..]).enumerate() {
                if (state.values[accuracy.signal.0] - sample).abs() > accuracy.tolerance {
                    outliers += 1;
                    if pending.is_some() || outliers > 1 + states.len() / ROWS_PER_OUTLIER {
                        return pending.unwrap_or(index);
                    }
                    pending = Some(index);
                } else if !sample.is_nan() {
                    pending = None;
                }
            }
            pending.unwrap_or(states.len())
        };
        self.automaton.accuracy.iter().map(of_signal).min().unwrap_or(states.len())
    }

    fn drifts(&self, trace: &Trace, first: usize, states: &[RunState]) -> bool {
        self.automaton.accuracy.iter().any(|accuracy| {
            let samples = states.iter().zip(&trace.column(accuracy.signal)[first..]);
            let errors = samples.map(|(state, sample)| state.values[accuracy.signal.0] - sample);
            errors.filter(|error| !error.is_nan()).sum::<f64>().abs() > DRIFT * accuracy.tolerance * states.len() as f64
        })
    }

    /// Takes `states` as those of the rows from `next` on.
    fn accept(&mut self, trace: &Trace, states: Vec<RunState>, observer: &mut impl Observer) {
        for state in states {
            if let Some(earlier) = self.recent.back() {
                self.timed |= switched(earlier, &state);
                if let Some(cause) = Edges(self.automaton).missed(earlier, &state) {
                    self.tally.flag(trace, self.next, cause);
                }
            }
            let errors = errors(self.automaton, trace, self.next, &state).zip(&self.automaton.accuracy);
            self.tally.add_outliers(errors.filter(|(error, accuracy)| error.abs() > accuracy.tolerance).count());
            observer.followed(self.next, Some(&state));
            self.recent.push_back(state);
            self.recent.drain(..self.recent.len().saturating_sub(self.back()));
            self.tally.pass(1, self.back() + self.horizon);
            (self.next, self.gap) = (self.next + 1, 0);
        }
    }

    /// Marks rows from `next` on as explained by nothing.
    fn lose(&mut self, trace: &Trace, observer: &mut impl Observer) {
        let count = (self.gap / GAP_PER_STRIDE).clamp(1, self.horizon).min(trace.rows() - self.next);
        self.tally.flag(trace, self.next, Cause::Unexplained);
        self.tally.flag(trace, self.next + count - 1, Cause::Unexplained);
        (self.gap, self.timed) = (self.gap + count, false);
        if self.gap >= self.shortest() {
            self.tally.confirm();
        }
        self.pass_over(count, observer);
    }

    fn pass_over(&mut self, count: usize, observer: &mut impl Observer) {
        (self.next..self.next + count).for_each(|row| observer.followed(row, None));
        self.tally.pass(count, self.back() + self.horizon);
        self.next += count;
    }
}

/// Simulated minus measured, for each state and output.
fn errors(automaton: &Automaton, trace: &Trace, row: usize, state: &RunState) -> impl Iterator<Item = f64> {
    automaton.accuracy.iter().map(move |accuracy| state.values[accuracy.signal.0] - trace.column(accuracy.signal)[row])
}
