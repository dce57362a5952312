//! Reduces any number of rows to the few that a plot can show.

use super::GUARD_PLOTS;
use crate::check::{Deviation, Observer, switched};
use crate::expr::VarId;
use crate::model::{Inequality, ModeId, Role, Timing, Variables};
use crate::simulate::RunState;
use crate::{Automaton, Trace};

/// A curve is reduced to its least and greatest value in each of this many slices of time, each under two pixels wide.
const SLICES: f64 = 600.0;

/// A cloud of points is thinned to between half of this and this many.
const CLOUD_POINTS: usize = 400;

/// A sample, and the mode that explains its row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Point {
    pub time: f64,
    pub value: f64,
    pub mode: Option<ModeId>,
}

/// The extremes of a signal in each slice of time, so that a spike of one row stays visible.
#[derive(Debug, Clone, Default)]
pub(super) struct Curve {
    /// The slice, with its lowest and its highest point.
    slices: Vec<(usize, Point, Point)>,
}

impl Curve {
    #[inline]
    fn add(&mut self, slice: usize, point: Point) {
        match self.slices.last_mut() {
            _ if !point.value.is_finite() => {}
            Some((last, low, _)) if *last == slice && point.value < low.value => *low = point,
            Some((last, _, high)) if *last == slice && point.value >= high.value => *high = point,
            Some((last, ..)) if *last == slice => {}
            _ => self.slices.push((slice, point, point)),
        }
    }

    /// The points in order of time.
    pub fn points(&self) -> Vec<Point> {
        let ordered =
            |&(_, low, high): &(usize, Point, Point)| if low.time <= high.time { [low, high] } else { [high, low] };
        let mut points: Vec<_> = self.slices.iter().flat_map(ordered).collect();
        points.dedup();
        points
    }
}

/// Times and values, thinned evenly as they grow.
#[derive(Debug, Clone, Default)]
pub(super) struct Cloud {
    pub points: Vec<(f64, f64)>,
    offered: usize,
    halvings: u32,
}

impl Cloud {
    #[inline]
    fn offer(&mut self, point: impl FnOnce() -> (f64, f64)) {
        if self.offered.trailing_zeros() >= self.halvings {
            self.points.push(point());
        }
        self.offered += 1;
        if self.points.len() > CLOUD_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
    }
}

/// The left side of one inequality of a guard, in the location that its edge leaves.
#[derive(Debug, Clone, Default)]
pub(super) struct Crossings {
    /// At rows that stay there.
    pub stays: Cloud,
    /// Where the edge is taken.
    pub switches: Cloud,
}

impl Crossings {
    /// Those of all traces, for the inequality with this index among the drawn ones.
    pub fn joined(samples: &[Samples], index: usize) -> Self {
        let mut all = Self::default();
        for Self { stays, switches } in samples.iter().map(|samples| &samples.crossings[index]) {
            stays.points.iter().for_each(|point| all.stays.offer(|| *point));
            switches.points.iter().for_each(|point| all.switches.offer(|| *point));
        }
        all
    }
}

/// The inequalities that are drawn, each with the index of its edge.
pub(super) fn drawn_inequalities(automaton: &Automaton) -> impl Iterator<Item = (usize, &Inequality)> {
    let edges = automaton.edges.iter().enumerate();
    edges.flat_map(|(index, edge)| edge.guard.inequalities().map(move |each| (index, each))).take(GUARD_PLOTS)
}

/// An inequality as it is drawn: `T` against the value of `high`, rather than `T - high` against 0.
pub(super) fn against_level(inequality: &Inequality) -> Inequality {
    match inequality.sides() {
        (value, right) if right.variables().is_empty() => {
            Inequality::new(value, inequality.comparison, right.eval(&[]))
        }
        _ => inequality.clone(),
    }
}

/// The variables that only a run shows: hidden states and outputs, and delayed inputs.
fn unmeasured(variables: &Variables) -> impl Iterator<Item = VarId> {
    variables.iter().filter(|(_, each)| each.is_hidden() || each.delay.is_some()).map(|(id, _)| id)
}

/// The curves of one state or output.
#[derive(Debug, Clone, Default)]
pub(super) struct SignalCurves {
    pub measured: Curve,
    pub free_run: Curve,
    /// Measured minus the run that explains the row. A point with no mode breaks the line.
    pub residual: Curve,
}

/// What is drawn of one trace.
#[derive(Debug)]
pub(super) struct Samples {
    /// The first and the last time.
    pub span: (f64, f64),
    pub signals: Vec<SignalCurves>,
    /// The free run of each hidden signal and each delayed input.
    pub unmeasured: Vec<(VarId, Curve)>,
    pub inputs: Vec<Curve>,
    pub crossings: Vec<Crossings>,
    /// The first and the last time of each stretch of deviations.
    pub deviations: Vec<(f64, f64)>,
}

/// Collects the samples of one trace while it is checked.
pub(super) struct Recorder<'a> {
    automaton: &'a Automaton,
    trace: &'a Trace,
    inequalities: Vec<(usize, Inequality)>,
    /// The states at the last two rows, the later last, with the measurements in place of the states.
    recent: Vec<RunState>,
    samples: Samples,
}

impl<'a> Recorder<'a> {
    pub fn new(automaton: &'a Automaton, trace: &'a Trace) -> Self {
        let inequalities: Vec<_> =
            drawn_inequalities(automaton).map(|(edge, each)| (edge, against_level(each))).collect();
        let samples = Samples {
            span: (trace.time()[0], trace.time()[trace.rows() - 1]),
            signals: vec![SignalCurves::default(); automaton.accuracy.len()],
            unmeasured: unmeasured(&automaton.variables).map(|id| (id, Curve::default())).collect(),
            inputs: Vec::new(),
            crossings: vec![Crossings::default(); inequalities.len()],
            deviations: Vec::new(),
        };
        Self { automaton, trace, inequalities, recent: Vec::new(), samples }
    }

    pub fn finish(mut self, deviations: &[Deviation]) -> Samples {
        for id in self.automaton.variables.inputs() {
            let mut curve = Curve::default();
            for (&time, &value) in self.trace.time().iter().zip(self.trace.column(id)) {
                curve.add(self.slice(time), Point { time, value, mode: None });
            }
            self.samples.inputs.push(curve);
        }
        let mut rows = (0..self.trace.rows()).peekable();
        let mut time_of = |number: usize| {
            while rows.next_if(|row| self.trace.file_row(*row) < number).is_some() {}
            rows.peek().map_or(self.samples.span.1, |row| self.trace.time()[*row])
        };
        let times: Vec<_> = deviations.iter().map(|each| (time_of(each.first_row), time_of(each.last_row))).collect();
        let stretches = times.chunk_by(|one, next| self.slice(next.0) <= self.slice(one.1) + 1);
        self.samples.deviations = stretches.map(|stretch| (stretch[0].0, stretch[stretch.len() - 1].1)).collect();
        self.samples
    }

    #[inline]
    fn slice(&self, time: f64) -> usize {
        let (first, last) = self.samples.span;
        ((time - first) / (last - first) * SLICES) as usize
    }

    /// The values that the guards saw when the trace took an edge between the latest row and `after`.
    fn at_switch(&self, after: &RunState) -> Vec<f64> {
        let (time, dwell) = (Variables::TIME.0, Variables::DWELL.0);
        match (&self.recent[..], self.automaton.timing) {
            ([.., before], Timing::Discrete) => {
                let mut values = after.values.clone();
                values[dwell] = before.values[dwell] + after.values[time] - before.values[time];
                values
            }
            ([earlier, before], _) if earlier.values[time] < before.values[time] && !switched(earlier, before) => {
                let instant = (after.values[time] - after.values[dwell]).max(before.values[time]);
                let share = (instant - before.values[time]) / (before.values[time] - earlier.values[time]);
                let line = before.values.iter().zip(&earlier.values).map(|(b, e)| b + share * (b - e));
                let mut values: Vec<_> = line.collect();
                if instant >= after.values[time] {
                    let is_given = |role| matches!(role, Role::Input { .. } | Role::Delayed { .. });
                    self.automaton
                        .variables
                        .with_role(is_given)
                        .iter()
                        .for_each(|id| values[id.0] = after.values[id.0]);
                }
                values
            }
            (recent, _) => recent.last().unwrap_or(after).values.clone(),
        }
    }

    fn note_guards(&mut self, state: &RunState) {
        let time = state.values[Variables::TIME.0];
        let left = self.recent.last().filter(|before| switched(before, state)).map(|before| before.location);
        let taken = left.and_then(|from| {
            let values = self.at_switch(state);
            let edges = || self.automaton.edges_from(from).filter(|(_, edge)| edge.to == state.location);
            let holding = edges().find(|(_, edge)| edge.guard.holds(&values));
            holding.or(edges().next()).map(|(index, _)| (index, values))
        });
        for (&(edge, ref inequality), crossings) in self.inequalities.iter().zip(&mut self.samples.crossings) {
            match &taken {
                Some((index, values)) if *index == edge => {
                    crossings.switches.offer(|| (time, inequality.value.eval(values)))
                }
                _ if self.automaton.edges[edge].from == state.location => {
                    crossings.stays.offer(|| (time, inequality.value.eval(&state.values)));
                }
                _ => {}
            }
        }
    }
}

impl Observer for Recorder<'_> {
    fn followed(&mut self, row: usize, state: Option<&RunState>) {
        let time = self.trace.time()[row];
        let (slice, mode) = (self.slice(time), state.map(|state| self.automaton.locations[state.location.0].mode));
        let mut measured = state.cloned();
        for (accuracy, curves) in self.automaton.accuracy.iter().zip(&mut self.samples.signals) {
            let value = self.trace.column(accuracy.signal).get(row).copied().unwrap_or(f64::NAN);
            curves.measured.add(slice, Point { time, value, mode });
            if let Some(state) = measured.as_mut().filter(|_| !value.is_nan()) {
                let fitted = std::mem::replace(&mut state.values[accuracy.signal.0], value);
                curves.residual.add(slice, Point { time, value: value - fitted, mode });
            } else if mode.is_none() {
                curves.residual.add(slice, Point { time, value: 0.0, mode });
            }
        }
        let Some(state) = measured else { return self.recent.clear() };
        self.note_guards(&state);
        self.recent.drain(..self.recent.len().saturating_sub(1));
        self.recent.push(state);
    }

    fn ran_free(&mut self, row: usize, state: &RunState) {
        let time = self.trace.time()[row];
        let slice = self.slice(time);
        for (accuracy, curves) in self.automaton.accuracy.iter().zip(&mut self.samples.signals) {
            curves.free_run.add(slice, Point { time, value: state.values[accuracy.signal.0], mode: None });
        }
        let mode = Some(self.automaton.locations[state.location.0].mode);
        for (id, curve) in &mut self.samples.unmeasured {
            curve.add(slice, Point { time, value: state.values[id.0], mode });
        }
    }
}
