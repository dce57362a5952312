//! The first rows of each trace, which depend on what came before the recording.

use super::{FittedParameter, StartParameter};
use crate::estimate::scales::stamps;
use crate::estimate::shooting::Interval;
use crate::estimate::stage::{Fitter, Stage, lead_in};
use crate::expr::{VarId, rounded};
use crate::numeric::mean;
use crate::numeric::solver::Prior;
use crate::simulate::value_at;

/// Rows are left out if they err by this many times the typical residual, on average. Noise errs by 0.8.
const MISSED: f64 = 1.5;
/// A start is written with this many digits, more than any noisy trace can tell.
const DIGITS: usize = 9;

impl Fitter<'_, '_> {
    /// Leaves out the first dead time of each trace where the model misses it: the input had moved before the recording
    /// began. Says whether any rows went.
    pub(super) fn skip_unknown_inputs(&self, stage: &mut Stage) -> bool {
        let values = stage.solution.parameters.clone();
        let automaton = self.engine.automaton;
        let delays = automaton.variables.delayed().map(|(.., delay)| value_at(automaton, delay, &values));
        let (dead_time, scales) = (delays.fold(0.0, f64::max), stage.solution.residuals.scales.clone());
        let (mut simulator, mut skipped) = (self.engine.simulator(&values, &[], self.settings), false);
        let blocks = stage.solution.starts.iter_mut().zip(&stage.solution.residuals.blocks);
        for (interval, (start, residuals)) in stage.intervals.iter_mut().zip(blocks) {
            let trace = &self.samples.traces[interval.trace];
            let known = trace.time().partition_point(|time| *time < trace.time()[0] + dead_time);
            let row = known.min(interval.row.midpoint(interval.last));
            let early = residuals.iter().take(row.saturating_sub(interval.row) * scales.len());
            if mean(early.zip(scales.iter().cycle()).map(|(residual, scale)| residual.abs() / scale)) > MISSED
                && let Some(state) =
                    (Interval { last: row, ..interval.clone() }).run(&mut simulator, trace, start, |_, _, _| ())
            {
                (interval.row, interval.state) = (row, state);
                (*start, skipped) = (interval.start(), true);
            }
        }
        skipped
    }

    /// Holds the hidden start of each trace near the model's, as firmly as the residuals are correlated. Otherwise a
    /// start that no plant could have would make up for the model's errors. Says whether anything is held.
    pub(super) fn hold_hidden_starts(&self, stage: &mut Stage) -> bool {
        let (automaton, redundancy) = (self.engine.automaton, stage.solution.residuals.redundancy());
        let is_held =
            |id: VarId| automaton.variables[id].is_hidden() && stamps(automaton).all(|(stamp, _)| stamp != id);
        let first = stage.intervals.iter_mut().filter(|interval| interval.row == lead_in(&automaton.variables));
        let mut held = false;
        for unknown in
            first.flat_map(|interval| &mut interval.unknowns).filter(|each| redundancy > 1.0 && is_held(each.id))
        {
            let spread = self.engine.sizes[unknown.id.0] / redundancy.sqrt();
            (unknown.prior, held) = (Some(Prior { centre: automaton.start.values[unknown.id.0], spread }), true);
        }
        held
    }

    /// The value of the parameter `index` at which the model starts as the first trace does.
    fn value_of_start(&self, stage: &Stage, index: usize, start: &StartParameter) -> f64 {
        let automaton = self.engine.automaton;
        let begun = stage.intervals[0].state_at(&stage.solution.starts[0]).values[start.state.0];
        automaton.parameters[index].value + (begun - automaton.start.values[start.state.0]) / start.slope
    }

    /// Fixes the first trace's start at the parameter's bound, if it lies beyond. Says whether it did.
    pub(super) fn bound_start(&self, stage: &mut Stage, index: usize, start: &StartParameter) -> bool {
        let (parameter, value) = (&self.engine.automaton.parameters[index], self.value_of_start(stage, index, start));
        let excess = value - value.clamp(parameter.low, parameter.high);
        let Some(unknown) = place(stage, start).filter(|_| excess != 0.0) else { return false };
        stage.intervals[0].unknowns.remove(unknown);
        stage.intervals[0].state.values[start.state.0] =
            stage.solution.starts[0].remove(unknown) - excess * start.slope;
        true
    }

    pub(super) fn fitted_start(&self, stage: &Stage, index: usize, start: &StartParameter) -> FittedParameter {
        let parameter = &self.engine.automaton.parameters[index];
        let value = rounded(self.value_of_start(stage, index, start), DIGITS).clamp(parameter.low, parameter.high);
        let error = place(stage, start).and_then(|unknown| self.error_of_start(stage, unknown));
        FittedParameter {
            name: parameter.name.clone(),
            guess: parameter.value,
            value,
            standard_error: error.map(|error| error / start.slope.abs()),
            on_bound: value == parameter.low || value == parameter.high,
        }
    }
}

/// The place of a start among the unknowns of the first interval.
fn place(stage: &Stage, start: &StartParameter) -> Option<usize> {
    stage.intervals[0].unknowns.iter().position(|unknown| unknown.id == start.state)
}
