//! The inputs of a run between its rows, delayed ones included.

use crate::data::{Cubic, Trace};
use crate::expr::VarId;
use crate::model::{Role, Variables};

/// A change of a held input by this share of its range is a step. Smaller ones follow a smooth signal.
pub(crate) const STEP: f64 = 0.1;

#[derive(Clone)]
struct Input {
    variable: VarId,
    /// The variable whose column it follows: itself, unless it is delayed.
    source: VarId,
    held: bool,
    delay: f64,
    curve: Cubic,
    /// The times at which the curve begins and ends.
    origin: f64,
    until: f64,
}

impl Input {
    /// The curve on which a delayed input lies at `time`, with the row at which that begins.
    fn delayed_curve(&self, trace: &Trace, time: f64) -> (Option<usize>, Cubic, f64) {
        let (times, samples) = (trace.time(), trace.column(self.source));
        match times.partition_point(|row| row + self.delay <= time).checked_sub(1) {
            Some(row) => (Some(row), Cubic::between(times, samples, row, self.held), times[row] + self.delay),
            None => (None, Cubic([samples[0], 0.0, 0.0, 0.0]), time),
        }
    }
}

/// The curves that the inputs follow now.
#[derive(Clone)]
pub(super) struct Inputs {
    direct: Vec<Input>,
    delayed: Vec<Input>,
    /// A delayed input takes a step that is due within this time, so that rounding does not put it a row late.
    slack: f64,
}

impl Inputs {
    pub(super) fn new(variables: &Variables, slack: f64) -> Self {
        let input = |variable, source: VarId, delay| Input {
            variable,
            source,
            held: variables[source].role == Role::Input { held: true },
            delay,
            curve: Cubic([0.0; 4]),
            origin: 0.0,
            until: f64::NEG_INFINITY,
        };
        Self {
            direct: variables.inputs().into_iter().map(|id| input(id, id, 0.0)).collect(),
            delayed: variables.delayed().map(|(id, of, delay)| input(id, of, delay.eval(&[]))).collect(),
            slack,
        }
    }

    pub(super) fn set_delays(&mut self, delays: impl Iterator<Item = f64>) {
        self.delayed.iter_mut().zip(delays).for_each(|(input, delay)| input.delay = delay.max(0.0));
    }

    /// Forgets the curves of an earlier run.
    pub(super) fn restart(&mut self) {
        self.delayed.iter_mut().for_each(|input| input.until = f64::NEG_INFINITY);
    }

    /// Follows the inputs from `row` on. Returns the row, at most `last`, up to which their curves stay the same.
    pub(super) fn follow(&mut self, trace: &Trace, row: usize, last: usize) -> usize {
        let time = trace.time();
        for input in &mut self.direct {
            input.curve = Cubic::between(time, trace.column(input.variable), row, input.held);
            input.origin = time[row];
        }
        let steady = |next: usize| {
            let same = |input: &Input| input.held && trace.column(input.variable)[next] == input.curve.0[0];
            self.direct.iter().all(same) && time[next - 1] < time[next] && time[next] < time[next + 1]
        };
        (row + 1..last).find(|&next| !steady(next)).unwrap_or(last)
    }

    /// The time up to which the curves of the delayed inputs stay the same.
    #[inline]
    pub(super) fn next_change(&self) -> f64 {
        self.delayed.iter().fold(f64::INFINITY, |next, input| next.min(input.until))
    }

    /// The first delayed input whose curve has ended at `time`.
    #[inline]
    pub(super) fn due(&self, time: f64) -> Option<usize> {
        self.delayed.iter().position(|input| input.until <= time + self.slack)
    }

    /// Moves delayed input `index` on to the curve that it follows from the time in `values`, looking no further than
    /// the row `last`.
    pub(super) fn renew(&mut self, index: usize, trace: &Trace, last: usize, values: &mut [f64]) {
        let (input, time) = (&mut self.delayed[index], values[Variables::TIME.0]);
        let (row, curve, origin) = input.delayed_curve(trace, time + self.slack);
        let samples = trace.column(input.source);
        let next = (row.map_or(0, |row| row + 1)..=last).find(|&next| !input.held || samples[next] != curve.0[0]);
        (input.curve, input.origin) = (curve, origin);
        input.until = next.map_or(f64::INFINITY, |next| trace.time()[next] + input.delay);
        values[input.variable.0] = curve.at((time - origin).max(0.0));
    }

    /// Writes the inputs as they are at `elapsed` after the time `start`.
    #[inline]
    pub(super) fn load(&self, start: f64, elapsed: f64, values: &mut [f64]) {
        for input in self.direct.iter().chain(&self.delayed) {
            values[input.variable.0] = input.curve.at(start - input.origin + elapsed);
        }
    }

    /// Writes time and the inputs as they are at a row.
    #[inline]
    pub(super) fn read_row(&self, trace: &Trace, row: usize, values: &mut [f64]) {
        let time = trace.time()[row];
        values[Variables::TIME.0] = time;
        for input in &self.direct {
            values[input.variable.0] = trace.column(input.variable)[row];
        }
        for input in &self.delayed {
            let is_current = input.origin <= time && time + self.slack < input.until;
            let (_, curve, origin) = if is_current {
                (None, input.curve, input.origin)
            } else {
                input.delayed_curve(trace, time + self.slack)
            };
            values[input.variable.0] = curve.at((time - origin).max(0.0));
        }
    }

    /// The variables that keep their values between rows.
    pub(super) fn held(&self) -> Vec<VarId> {
        self.direct.iter().chain(&self.delayed).filter(|input| input.held).map(|input| input.variable).collect()
    }

    /// Writes how fast each input changes in the interval before `row`. A held one that moves in small steps counts
    /// as smooth, so that a threshold on it has a sensitivity too. `sizes` are the ranges of the variables.
    pub(super) fn write_rates(&self, trace: &Trace, row: usize, sizes: &[f64], rates: &mut [f64]) {
        let time = trace.time();
        for input in &self.direct {
            let (column, row) = (trace.column(input.variable), row.saturating_sub(usize::from(input.held)).max(1));
            let Some(change) = column.get(row).map(|sample| sample - column[row - 1]) else { continue };
            let is_smooth = !input.held || change.abs() <= STEP * sizes[input.variable.0];
            let rate = change / (time[row] - time[row - 1]);
            rates[input.variable.0] = if is_smooth && rate.is_finite() { rate } else { 0.0 };
        }
        self.delayed.iter().for_each(|input| rates[input.variable.0] = input.curve.0[1]);
    }
}
