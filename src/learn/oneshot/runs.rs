//! Runs of a whole automaton over the training traces, started from what the learner knows of them.

use std::collections::HashMap;

use super::guards::Structure;
use super::modes::Problem;
use super::switches::{Segmentation, dynamics};
use crate::Automaton;
use crate::estimate::shooting::{Interval, STEPS_A_ROW, Unknown, measured};
use crate::expr::VarId;
use crate::learn::Segment;
use crate::learn::deviation::{Stretch, connects};
use crate::learn::prepare::Data;
use crate::model::{Accuracy, LocationId, Role, Timing, Variables};
use crate::simulate::{RunState, Simulator, Stepper};

/// A run through a switch that no fit has seen may stray by this many tolerances.
const TAIL_TOLERANCES: f64 = 3.0;

/// Where a run begins.
#[derive(Debug, Clone)]
pub(super) struct Outset {
    pub trace: usize,
    /// The first row that the run gives.
    pub row: usize,
    pub location: LocationId,
    /// The memory there, and then the dwell if a guard of the location reads it. That of a discrete model is the dwell
    /// at the row before.
    pub start: Vec<f64>,
    /// The dwell, where it is not among the unknowns in `start`.
    pub dwell: f64,
}

/// The stretches of all traces. `fitted` are starts that a fit has improved, and `free_runs` is by trace.
pub(super) fn stretches(
    runs: &Runs,
    automaton: &Automaton,
    fitted: &[(Outset, usize)],
    free_runs: &HashMap<usize, Vec<f64>>,
) -> Vec<Stretch> {
    let (visits, locations) = (&runs.found.visits, &runs.structure.locations);
    let mut goes_on: Vec<bool> = visits.iter().map(|visit| visit.exit.is_some()).collect();
    runs.structure.unexplained.iter().for_each(|visit| goes_on[*visit] = false);
    let mut stretches: Vec<Stretch> = Vec::new();
    for (index, visit) in visits.iter().enumerate() {
        if index == 0 || !goes_on[index - 1] || !connects(automaton, locations[index - 1], locations[index]) {
            let first = runs.outset(automaton, index, *visit.rows.start());
            let place = |outset: &Outset| (outset.trace, outset.row, outset.location);
            let better = fitted.iter().map(|(outset, _)| outset).find(|outset| place(outset) == place(&first));
            let Outset { trace, row, start, .. } = better.unwrap_or(&first).clone();
            stretches.push(Stretch { trace, row, start, visits: Vec::new(), free_run: free_runs.get(&trace).cloned() });
        }
        stretches.last_mut().into_iter().for_each(|last| last.visits.push((locations[index], *visit.rows.end())));
    }
    stretches
}

impl Outset {
    /// The interval from here to the row `last`, whose unknowns are those of `start`.
    pub fn interval(&self, data: &Data, last: usize) -> Interval {
        let (trace, variables) = (&data.traces[self.trace], data.variables());
        // A discrete model stands at the row before, where each past sample is one row younger.
        let skips_first = data.is_discrete() && self.row > 0;
        let (row, mut values) = (self.row - usize::from(skips_first), vec![0.0; variables.count()]);
        for id in variables.with_role(|role| matches!(role, Role::Past { .. })) {
            let (signal, lag) = variables.signal(id);
            values[id.0] = trace.column(signal)[row.saturating_sub(lag)];
        }
        values[Variables::DWELL.0] = self.dwell - (trace.time()[self.row] - trace.time()[row]);
        let place = |id: VarId| if let Role::Past { of } = variables[id].role { of } else { id };
        let ids = variables.memory().into_iter().map(place).chain([Variables::DWELL]).take(self.start.len());
        let unknowns: Vec<Unknown> = ids.map(|id| Unknown { id, prior: None }).collect();
        unknowns.iter().zip(&self.start).for_each(|(unknown, value)| values[unknown.id.0] = *value);
        let state = RunState::new(self.location, values);
        Interval { trace: self.trace, row, last, state, unknowns, skips_first, weight: 1.0 }
    }
}

pub(super) struct Runs<'a> {
    pub problem: &'a Problem<'a>,
    pub found: &'a Segmentation,
    pub structure: &'a Structure,
    pub memory: Vec<VarId>,
    pub signals: Vec<VarId>,
}

impl<'a> Runs<'a> {
    pub fn new(problem: &'a Problem<'a>, found: &'a Segmentation, structure: &'a Structure) -> Self {
        let variables = problem.data.variables();
        Self { problem, found, structure, memory: variables.memory(), signals: variables.predicted() }
    }

    /// Whether some switch has no guard, or some rows have no mode.
    pub fn is_broken(&self) -> bool {
        let (data, covered) = (self.problem.data, self.found.covered_rows());
        !self.structure.unexplained.is_empty() || covered + data.traces.len() * self.problem.grid.stride < data.rows()
    }

    /// A run from about `row` of a visit.
    pub fn outset(&self, automaton: &Automaton, index: usize, row: usize) -> Outset {
        let (visit, data) = (&self.found.visits[index], self.problem.data);
        let (trace, location) = (&data.traces[visit.trace], self.structure.locations[index]);
        // A discrete model needs its past samples, which the first rows lack.
        let has_past = |row: &usize| self.problem.live[self.problem.grid.sample(visit.trace, *row)];
        let row = if data.is_discrete() { (row..=*visit.rows.end()).find(has_past).unwrap_or(row) } else { row };
        let anchor = &visit.anchors[0];
        let mut start = self.found.guess(self.problem, visit, &self.memory, row);
        if !data.is_discrete()
            && !anchor.memory.is_empty()
            && row.abs_diff(anchor.row) <= (data.depth() + 1) * self.problem.grid.stride
        {
            let dynamics = dynamics(self.problem, &self.found.flows[visit.mode]);
            let mut stepper = Stepper::new(&dynamics, trace);
            stepper.place(anchor.row, &anchor.memory);
            stepper.advance(trace.time()[row]);
            start = Some(stepper.memory().collect())
                .filter(|memory: &Vec<f64>| memory.iter().all(|x| x.is_finite()))
                .unwrap_or(start);
        }
        let timers = automaton
            .edges_from(location)
            .flat_map(|(_, edge)| edge.guard.inequalities().map(move |inequality| (edge, inequality)));
        let mut timers = timers.filter(|(_, timer)| timer.value.variables().contains(&Variables::DWELL)).peekable();
        // A timer that is only ever seen from the start of a trace can't be told from its own starting value.
        let is_entered =
            |visit: usize| self.structure.locations[visit] == location && self.found.visits[visit - 1].exit.is_some();
        if timers.peek().is_some() && (1..self.found.visits.len()).any(is_entered) {
            let entry = index.checked_sub(1).and_then(|last| self.found.visits[last].exit.as_ref());
            // A timer that began before the trace began as long before its end as it runs.
            let next = |edge: &crate::model::Edge| self.structure.locations.get(index + 1) == Some(&edge.to);
            let length = timers
                .find(|(edge, timer)| next(edge) && timer.value == crate::expr::Expr::Var(Variables::DWELL))
                .map(|(_, timer)| timer.threshold);
            let inferred = visit.exit.as_ref().zip(length).map(|(exit, length)| exit.time - length);
            let first = trace.time()[*visit.rows.start()];
            start.push(
                trace.time()[row.saturating_sub(usize::from(data.is_discrete()))]
                    - entry.map(|entry| entry.time).or(inferred.map(|time| time.min(first))).unwrap_or(first),
            );
        }
        Outset { trace: visit.trace, row, location, start, dwell: trace.time()[row] - trace.time()[0] }
    }

    /// Runs from `outset`, but with the values `start`, to the row `last`. Says whether the run got there.
    pub fn run(
        &self,
        simulator: &mut Simulator,
        outset: &Outset,
        start: &[f64],
        last: usize,
        mut on_row: impl FnMut(usize, &RunState),
    ) -> bool {
        let data = self.problem.data;
        let interval = outset.interval(data, last);
        interval.run(simulator, &data.traces[outset.trace], start, |row, state, _| on_row(row, state)).is_some()
    }

    /// The start that `outset` has in a run from `earlier` with the values `start`, if that run gets to its location.
    pub fn reached(&self, automaton: &Automaton, earlier: &Outset, start: &[f64], outset: &Outset) -> Option<Vec<f64>> {
        let mut found = None;
        self.run(&mut Simulator::new(automaton), earlier, start, outset.row, |row, state| {
            if row == outset.row && state.location == outset.location {
                let ids = self.memory.iter().chain([&Variables::DWELL]).take(outset.start.len());
                let time = self.problem.data.traces[outset.trace].time();
                let step = if automaton.timing == Timing::Discrete { time[row] - time[row.max(1) - 1] } else { 0.0 };
                found =
                    Some(ids.map(|id| state.values[id.0] - if *id == Variables::DWELL { step } else { 0.0 }).collect());
            }
        });
        found
    }

    /// A segment for each visit, and for the rows after the last of a trace that a run explains.
    pub fn segments(&self, automaton: &Automaton) -> Vec<Segment> {
        let (visits, mut segments) = (&self.found.visits, Vec::<Segment>::new());
        for (index, visit) in visits.iter().enumerate() {
            let segment = |location: LocationId, first_row, last_row| Segment {
                trace: visit.trace,
                first_row,
                last_row,
                mode: automaton.locations[location.0].mode,
                location,
            };
            segments.push(segment(self.structure.locations[index], *visit.rows.start(), *visit.rows.end()));
            let is_last = visits.get(index + 1).is_none_or(|next| next.trace != visit.trace);
            for (row, location) in
                (visit.rows.end() + 1..).zip(if is_last { self.tail(automaton, index) } else { Vec::new() })
            {
                match segments.last_mut().filter(|last| last.location == location) {
                    Some(last) => last.last_row = row,
                    None => segments.push(segment(location, row, row)),
                }
            }
        }
        segments
    }

    /// The locations of the rows after a trace's last visit, for as long as a run from that visit explains them.
    ///
    /// A switch near the end of a trace leaves too few rows to show a flow, but the guards know which it is.
    fn tail(&self, automaton: &Automaton, index: usize) -> Vec<LocationId> {
        let (visit, mut locations) = (&self.found.visits[index], Vec::new());
        let (trace, last) = (&self.problem.data.traces[visit.trace], *visit.rows.end());
        if last + 1 < trace.rows() {
            let outset = self.outset(
                automaton,
                index,
                if self.problem.data.is_discrete() { last } else { visit.anchors[1].row },
            );
            self.run(&mut Simulator::new(automaton), &outset, &outset.start, trace.rows() - 1, |row, state| {
                let strays = |accuracy: &Accuracy| {
                    (trace.column(accuracy.signal)[row] - state.values[accuracy.signal.0]).abs()
                        > TAIL_TOLERANCES * accuracy.tolerance
                };
                locations.extend(
                    (row == last + 1 + locations.len() && !automaton.accuracy.iter().any(strays))
                        .then_some(state.location),
                );
            });
        }
        locations
    }

    /// Whether the runs of `pieces` are in each mode for a fair share of the rows that its visits hold.
    ///
    /// A fit may move a threshold until a mode is never entered. The segments would then describe another model.
    pub fn keep_modes(&self, automaton: &Automaton, pieces: &[(Outset, usize)]) -> bool {
        /// Runs that have drifted out of step still reach this share.
        const FAIR_SHARE: f64 = 0.3;
        let (visits, mut simulator) = (&self.found.visits, Simulator::new(automaton));
        simulator.limit_steps(STEPS_A_ROW);
        let (mut held, mut kept) = (vec![0u32; automaton.modes.len()], vec![0u32; automaton.modes.len()]);
        for (outset, last) in pieces {
            self.run(&mut simulator, outset, &outset.start, *last, |row, state| {
                let index = visits.partition_point(|visit| (visit.trace, *visit.rows.end()) < (outset.trace, row));
                if let Some(visit) =
                    visits.get(index).filter(|visit| visit.trace == outset.trace && visit.rows.contains(&row))
                {
                    held[visit.mode] += 1;
                    kept[visit.mode] += u32::from(automaton.locations[state.location.0].mode.0 == visit.mode);
                }
            });
        }
        held.iter().zip(kept).all(|(held, kept)| f64::from(kept) >= FAIR_SHARE * f64::from(*held))
    }

    /// For each signal, the sum of the squared errors of a run to the end of its trace, their number and the largest.
    pub fn squared_errors(&self, automaton: &Automaton, outset: &Outset) -> Option<Vec<(f64, usize, f64)>> {
        let trace = &self.problem.data.traces[outset.trace];
        let mut sums = vec![(0.0, 0, 0.0_f64); self.signals.len()];
        // Rows that exact flows don't explain are reported as such, and are no fault of the run.
        let first = self.found.visits.partition_point(|visit| visit.trace < outset.trace);
        let mut visits = self.found.visits[first..].iter().take_while(|visit| visit.trace == outset.trace).peekable();
        let exact = self.problem.is_exact();
        let add = |row: usize, state: &RunState| {
            while visits.next_if(|visit| *visit.rows.end() < row).is_some() {}
            let counts = !exact || visits.peek().is_some_and(|visit| visit.rows.contains(&row));
            for (sum, id) in sums.iter_mut().zip(&self.signals).filter(|_| counts) {
                let measured = measured(automaton.timing, trace, *id, row);
                if !measured.is_nan() {
                    let error = (measured - state.values[id.0]).abs();
                    *sum = (sum.0 + error * error, sum.1 + 1, sum.2.max(error));
                }
            }
        };
        self.run(&mut Simulator::new(automaton), outset, &outset.start, trace.rows() - 1, add).then_some(sums)
    }
}
