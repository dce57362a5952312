//! Follows long traces with a finished automaton, to find their segments and the places that it can't explain.
//!
//! The automaton runs free for as long as it stays within ε. Then its state is estimated anew.

use std::ops::Range;

use rayon::prelude::*;

use super::Segment;
use crate::model::Variables;
use crate::simulate::{Estimator, RunState, Simulator};
use crate::{Automaton, Result, Trace};

/// The rows that one thread follows at a time.
const SHARE: usize = 1 << 19;
/// The rows from which a state is estimated.
const WINDOW: usize = 64;
/// An estimate after a drift begins this many rows before it, so that it must explain the place itself.
const OVERLAP: usize = 16;
/// A run has lost the trace after this many rows in a row past ε. Fewer are glitches, or a jump that is a row late.
const STRAYING: usize = 3;
/// The rows of one call to the simulator grow up to this many, as those past a loss are wasted.
const LONGEST_RUN: usize = 2048;

#[derive(Default)]
pub(super) struct Followed {
    pub segments: Vec<Segment>,
    /// The trace and the row of each place at which no run of the automaton goes on.
    pub breaks: Vec<(usize, usize)>,
}

pub(super) fn follow(automaton: &Automaton, traces: &[&Trace]) -> Result<Followed> {
    let automaton = &crate::check::with_tolerances(automaton, &[], &Default::default())?;
    let shares = |(index, trace): (usize, &&Trace)| {
        let (rows, count) = (trace.rows(), trace.rows().div_ceil(SHARE));
        (0..count).map(move |i| (index, i * rows / count..(i + 1) * rows / count))
    };
    let shares: Vec<(usize, Range<usize>)> = traces.iter().enumerate().flat_map(shares).collect();
    let one = |(index, rows): &(usize, Range<usize>)| {
        let mut follower =
            Follower { automaton, trace: traces[*index], index: *index, found: Followed::default(), dwell: 0.0 };
        follower.follow(rows.clone());
        follower.found
    };
    let mut all = Followed::default();
    for mut part in shares.par_iter().map(one).collect::<Vec<_>>() {
        if let (Some(last), Some(first)) = (all.segments.last_mut(), part.segments.first())
            && (last.trace, last.last_row + 1, last.location) == (first.trace, first.first_row, first.location)
        {
            last.last_row = part.segments.remove(0).last_row;
        }
        all.segments.append(&mut part.segments);
        all.breaks.append(&mut part.breaks);
    }
    Ok(all)
}

struct Follower<'a> {
    automaton: &'a Automaton,
    trace: &'a Trace,
    index: usize,
    found: Followed,
    /// The dwell at the last row that was labelled.
    dwell: f64,
}

impl Follower<'_> {
    fn follow(&mut self, rows: Range<usize>) {
        let (mut estimator, mut simulator) = (Estimator::new(self.automaton), Simulator::new(self.automaton));
        let lead_in = estimator.lead_in();
        let (mut row, mut earlier) = (rows.start, None::<(usize, RunState)>);
        while row < rows.end {
            // The state some rows back knows the dwell and the location, which a window of rows may not show.
            let back = earlier.take().and_then(|(from, mut state)| {
                let to = row.saturating_sub(OVERLAP).max(from);
                simulator.advance(&mut state, self.trace, from, to, |_, _| ()).ok().map(|()| (to, state))
            });
            let end = (row + WINDOW - OVERLAP).min(self.trace.rows());
            let mut estimate = |first: usize, previous: Option<&RunState>| {
                let (states, explained) = estimator.explain(self.trace, first..end, previous, first).ok()?;
                Some((first + states.len() - explained, first, states)).filter(|_| explained > 0)
            };
            let through = back
                .as_ref()
                .and_then(|(first, state)| estimate(*first, Some(state)))
                .filter(|(known, first, _)| *known <= first + lead_in);
            self.found.breaks.extend((back.is_some() && through.is_none()).then_some((self.index, row)));
            let Some((known, first, mut states)) = through.or_else(|| estimate(row, None)) else {
                self.found.breaks.push((self.index, row));
                row = end;
                continue;
            };
            let from = if known <= row + lead_in { row } else { known };
            self.forget(from);
            (from..end.min(rows.end)).for_each(|row| self.label(row, &states[row - first]));
            let state = states.swap_remove(states.len() - 1);
            (row, earlier) = self.run(&mut simulator, state, end - 1, rows.end);
        }
    }

    /// Runs free from `row`. Gives the first row that is lost or `end`, and a state not far before it.
    fn run(
        &mut self,
        simulator: &mut Simulator,
        mut state: RunState,
        mut row: usize,
        end: usize,
    ) -> (usize, Option<(usize, RunState)>) {
        let (trace, accuracy) = (self.trace, &self.automaton.accuracy);
        let (mut length, mut straying, first) = (WINDOW, 0, row + 1);
        while row + 1 < end {
            let (start, last, mut lost) = ((row, state.clone()), (row + length).min(end - 1), None);
            let outcome = simulator.advance(&mut state, trace, row, last, |row, state| {
                if lost.is_none() {
                    let strays = accuracy.iter().any(|accuracy| {
                        (trace.column(accuracy.signal)[row] - state.values[accuracy.signal.0]).abs()
                            > accuracy.tolerance
                    });
                    straying = if strays { straying + 1 } else { 0 };
                    lost = (straying == STRAYING).then(|| row + 1 - STRAYING);
                    self.label(row, state);
                }
            });
            if let Some(lost) = lost.or(outcome.is_err().then_some(row + 1)) {
                let lost = lost.max(first).max(start.0 + 1);
                self.forget(lost);
                return (lost, Some(start));
            }
            (row, length) = (last, (2 * length).min(LONGEST_RUN));
        }
        (end, None)
    }

    #[inline]
    fn label(&mut self, row: usize, state: &RunState) {
        let dwell = std::mem::replace(&mut self.dwell, state.values[Variables::DWELL.0]);
        // A ball at rest takes its self-loop at every row, and is still one segment.
        let looped = self.dwell < self.automaton.period && dwell > 2.0 * self.automaton.period;
        match self.found.segments.last_mut() {
            Some(last) if last.last_row + 1 == row && last.location == state.location && !looped => last.last_row = row,
            _ => {
                let (location, mode) = (state.location, self.automaton.locations[state.location.0].mode);
                self.found.segments.push(Segment { trace: self.index, first_row: row, last_row: row, mode, location });
            }
        }
    }

    /// Takes back the labels from `row` on.
    fn forget(&mut self, row: usize) {
        while self.found.segments.pop_if(|last| last.first_row >= row).is_some() {}
        self.found.segments.last_mut().into_iter().for_each(|last| last.last_row = last.last_row.min(row - 1));
    }
}
