//! Runs of models with differential equations. Steps ignore rows where the inputs allow it, and rows are read off them.

use super::guards::Path;
use super::simulator::{RunState, SAME_INSTANT, Simulator};
use crate::model::{Timing, Variables};
use crate::{Result, Trace};

/// A sampled check happens at a row if it is this near, as a share of the period or the interval between the rows,
/// whichever is shorter. It absorbs the jitter of a logger's clock.
pub(crate) const CHECK_SLACK: f64 = 0.01;

/// A run's place among the rows of a trace.
struct Cursor<'t, F> {
    trace: &'t Trace,
    /// The latest row that was handed on.
    row: usize,
    /// The row up to which the inputs are smooth.
    end: usize,
    /// With sampled switching, when guards are next checked.
    next_check: f64,
    on_row: F,
}

impl<F> Cursor<'_, F> {
    /// The time of the next row, up to `end`.
    fn next_time(&self) -> Option<f64> {
        (self.row < self.end).then(|| self.trace.time()[self.row + 1])
    }

    /// When the next sampled check happens, if that is before the next row is shown.
    fn check_time(&self, period: f64) -> Option<f64> {
        let (previous, next) = (self.trace.time()[self.row], self.next_time()?);
        let slack = CHECK_SLACK * period.min(next - previous);
        if self.next_check <= previous + slack {
            Some(previous)
        } else {
            (self.next_check < next - slack).then_some(self.next_check)
        }
    }
}

impl Simulator<'_> {
    pub(super) fn integrate(
        &mut self,
        state: &mut RunState,
        trace: &Trace,
        from: usize,
        to: usize,
        on_row: impl FnMut(usize, &RunState, &Self),
    ) -> Result<()> {
        let mut cursor = Cursor { trace, row: from, end: from, next_check: state.time() + state.until_check, on_row };
        self.apply_pause(state);
        let mut steps_left = self.steps_a_row.saturating_mul(to + 1 - from.min(to));
        while cursor.row < to {
            cursor.end = self.integrator.inputs.follow(trace, cursor.row, to);
            let mut continued = false;
            while cursor.row < cursor.end {
                let changed = self.renew_delayed(state, trace, to) | self.check_guards(state, &mut cursor);
                let row = cursor.row;
                continued = self.step(state, &mut cursor, continued && !changed)?;
                if cursor.row == row {
                    self.carry(state);
                }
                steps_left = steps_left.checked_sub(1).ok_or_else(|| self.diverged(state, Variables::TIME))?;
            }
        }
        Ok(())
    }

    /// Moves on the delayed inputs whose curves have ended. Returns whether there was one.
    #[inline]
    fn renew_delayed(&mut self, state: &mut RunState, trace: &Trace, last: usize) -> bool {
        let mut renewed = false;
        while let Some(index) = self.integrator.inputs.due(state.time()) {
            self.carry(state);
            self.integrator.inputs.renew(index, trace, last, &mut state.values);
            if let Some(sensitivities) = &mut self.sensitivities {
                sensitivities.step_of_input(index, state);
            }
            renewed = true;
        }
        renewed
    }

    /// Takes the edges that are due now. Returns whether the flow or the state changed.
    fn check_guards<F>(&mut self, state: &mut RunState, cursor: &mut Cursor<F>) -> bool {
        let period = self.automaton.period;
        if self.automaton.timing == Timing::Sampled {
            if cursor.check_time(period).is_none_or(|time| time > state.time()) {
                return false;
            }
            cursor.next_check = (state.time() + period).max(state.time().next_up());
            return self.take_edges(state, cursor.trace, cursor.row + 1);
        }
        if state.paused_by.is_some() && state.dwell() < self.pause - SAME_INSTANT * period {
            return false;
        }
        let changed = state.paused_by.take().is_some() | self.take_edges(state, cursor.trace, cursor.row + 1);
        if changed {
            self.apply_pause(state);
        }
        changed
    }

    fn apply_pause(&mut self, state: &RunState) {
        let resting = state.paused_by.map_or(&[][..], |edge| &self.loaded.edge(edge).resting);
        self.integrator.rest(resting);
        self.sensitivities.iter_mut().for_each(|sensitivities| sensitivities.rest(resting));
    }

    /// Takes one step, up to the first edge in it, and hands on its rows. Returns whether it went to its end.
    fn step<F: FnMut(usize, &RunState, &Self)>(
        &mut self,
        state: &mut RunState,
        cursor: &mut Cursor<F>,
        continued: bool,
    ) -> Result<bool> {
        let (start, mut limit) = (state.time(), cursor.trace.time()[cursor.end]);
        if limit <= start {
            return self.show_row(state, cursor).map(|()| false);
        }
        // A change that rounding puts just before a row waits for it.
        let change = self.integrator.inputs.next_change();
        if change < limit - SAME_INSTANT * self.automaton.period {
            limit = change;
        }
        if state.paused_by.is_some() {
            limit = limit.min((start + (self.pause - state.dwell())).max(start.next_up()));
        }
        let code = self.loaded.location(state.location);
        let end = self.integrator.step(&mut code.rates, &state.values, limit, continued);
        let watched = self.follows_edges && state.paused_by.is_none();
        let edge = match self.automaton.timing {
            Timing::Sampled => self.first_check(state, cursor, start, end)?.map(|time| (time - start, time)),
            _ if watched => {
                code.guards.first_instant(&self.integrator, end - start).map(|after| (after, start + after))
            }
            _ => None,
        };
        let (elapsed, time) = edge.unwrap_or((end - start, end));

        let reach = time + SAME_INSTANT * self.automaton.period;
        while let Some(next) = cursor.next_time().filter(|next| *next <= reach) {
            self.integrator.load(next - start, &mut state.values);
            self.show_row(state, cursor)?;
            if next >= time || cursor.row == cursor.end {
                return Ok(edge.is_none());
            }
        }
        self.integrator.load(elapsed, &mut state.values);
        state.values[Variables::TIME.0] = time;
        self.require_finite(state).map(|()| edge.is_none())
    }

    /// The first sampled check in a step at which a guard holds. The rows before it are handed on.
    fn first_check<F: FnMut(usize, &RunState, &Self)>(
        &mut self,
        state: &mut RunState,
        cursor: &mut Cursor<F>,
        start: f64,
        end: f64,
    ) -> Result<Option<f64>> {
        let period = self.automaton.period;
        loop {
            match (cursor.check_time(period), cursor.next_time()) {
                (Some(time), _) if time < end => {
                    if self.follows_edges
                        && self.loaded.location(state.location).guards.holds_at(&self.integrator, time - start)
                    {
                        return Ok(Some(time));
                    }
                    cursor.next_check = (time + period).max(time.next_up());
                }
                (None, Some(next)) if next < end => {
                    self.integrator.load(next - start, &mut state.values);
                    self.show_row(state, cursor)?;
                }
                _ => return Ok(None),
            }
        }
    }

    /// Hands on the next row, whose states are in `state`.
    #[inline]
    fn show_row<F: FnMut(usize, &RunState, &Self)>(
        &mut self,
        state: &mut RunState,
        cursor: &mut Cursor<F>,
    ) -> Result<()> {
        cursor.row += 1;
        self.carry(state);
        self.integrator.inputs.read_row(cursor.trace, cursor.row, &mut state.values);
        if self.automaton.timing == Timing::Sampled {
            state.until_check = cursor.next_check - state.time();
        }
        self.compute_row(state)?;
        (cursor.on_row)(cursor.row, state, self);
        Ok(())
    }
}
