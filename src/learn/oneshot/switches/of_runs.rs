//! Visits as the runs of a fitted automaton have them.
//!
//! The joint fit moves guards, and edits change them, so the visits that a candidate began with go out of date.

use std::ops::RangeInclusive;

use super::{Anchor, Segmentation, Switch, Visit};
use crate::Automaton;
use crate::estimate::shooting::STEPS_A_ROW;
use crate::learn::oneshot::guards::Structure;
use crate::learn::oneshot::runs::{Outset, Runs};
use crate::model::{LocationId, Variables};
use crate::simulate::Simulator;

/// The visits so far.
struct Collector<'a> {
    runs: &'a Runs<'a>,
    automaton: &'a Automaton,
    visits: Vec<Visit>,
    structure: Structure,
    smoothed: Vec<Vec<f64>>,
}

impl Segmentation {
    /// The visits of the runs of `pieces`, which are in order, with their locations. `None` if a run diverges, or no
    /// run is in some location.
    pub fn of_runs(runs: &Runs, automaton: &Automaton, pieces: &[(Outset, usize)]) -> Option<(Self, Structure)> {
        let mut edges = automaton.edges.clone();
        edges.iter_mut().for_each(|edge| edge.switches = Some(0));
        let structure = Structure {
            contradictions: Vec::new(),
            edges,
            locations: Vec::new(),
            unexplained: Vec::new(),
            modes: runs.structure.modes.clone(),
        };
        let smoothed = runs.found.values(runs.problem).to_vec();
        let mut collector = Collector { runs, automaton, visits: Vec::new(), structure, smoothed };
        pieces.iter().try_for_each(|(outset, last)| collector.follow(outset, *last))?;
        let Collector { visits, mut structure, smoothed, .. } = collector;
        structure.edges.retain(|edge| edge.switches != Some(0));
        structure.contradictions = vec![0; structure.edges.len()];
        let is_whole = (0..structure.modes.len()).all(|location| structure.locations.contains(&LocationId(location)));
        is_whole.then(|| (Self { visits, smoothed: Some(smoothed), ..runs.found.clone() }, structure))
    }
}

impl Collector<'_> {
    fn follow(&mut self, outset: &Outset, last: usize) -> Option<()> {
        let (mut simulator, mut rows) = (Simulator::new(self.automaton), Vec::new());
        simulator.limit_steps(STEPS_A_ROW);
        simulator.record_switches();
        let record = |row, state: &crate::simulate::RunState| rows.push((row, state.location, state.values.clone()));
        self.runs.run(&mut simulator, outset, &outset.start, last, record).then_some(())?;
        // A piece may begin a little past a guard. Its first row then belongs with the second.
        if let [(_, first, _), (_, second, _), ..] = &mut rows[..] {
            *first = *second;
        }
        let start = self.runs.problem.data.traces[outset.trace].time()[outset.row];
        let (mut switches, mut ongoing) = (simulator.switches(), Vec::new());
        for (row, location, values) in rows {
            let taken = switches.split_off(..switches.partition_point(|switch| switch.row <= row))?;
            let mut edges: Vec<usize> = taken.iter().map(|switch| switch.edge).collect();
            edges.sort_unstable();
            edges.dedup();
            // Chatter counts once, and an edge that only mends the location in which a piece began does not count.
            let is_mending = |edge: usize| taken.iter().any(|switch| switch.edge == edge && switch.time <= start);
            for &edge in edges.iter().filter(|edge| !ongoing.contains(*edge) && !is_mending(**edge)) {
                self.structure.edges[edge].switches.iter_mut().for_each(|count| *count += 1);
            }
            ongoing.clone_from(&edges);
            let is_entered = row > outset.row + 1 || location == outset.location;
            // A run that chatters or rests takes edges at every row, and has one visit.
            let is_lone = taken.len() == 1 && is_entered;
            let bounces = is_lone && !self.automaton.edges[edges[0]].reset.is_empty();
            let (first, is_stray) = if row == outset.row { self.lead_in(outset) } else { (row, false) };
            if self.add_rows(outset.trace, first..=row, location, &values, bounces || is_stray) {
                self.end_visit(taken.first().map_or(values[Variables::TIME.0], |switch| switch.time), &edges, is_stray);
            }
        }
        Some(())
    }

    /// A piece that follows a break begins some rows into its visit. Gives the first of those rows, and whether
    /// the break is a switch that no guard explained.
    fn lead_in(&self, outset: &Outset) -> (usize, bool) {
        let visits = &self.runs.found.visits;
        let index = visits.partition_point(|visit| (visit.trace, *visit.rows.end()) < (outset.trace, outset.row));
        let first = visits.get(index).map_or(outset.row, |visit| outset.row.min(*visit.rows.start()));
        match self.visits.last() {
            Some(last) if last.trace == outset.trace && last.rows.end() + 1 == outset.row => (outset.row, false),
            _ => (first, self.runs.structure.unexplained.contains(&index.wrapping_sub(1))),
        }
    }

    /// Adds rows, of which the last has these `values`, to the last visit or to a new one. Says whether a switch lies
    /// between the two.
    fn add_rows(
        &mut self,
        trace: usize,
        rows: RangeInclusive<usize>,
        location: LocationId,
        values: &[f64],
        is_new: bool,
    ) -> bool {
        let (first, row) = (*rows.start(), *rows.end());
        let (grid, memory) = (self.runs.problem.grid, &self.runs.memory);
        let (sample, start) = (grid.sample(trace, row), memory.iter().map(|id| values[id.0]).collect());
        if grid.row(trace, sample) == row {
            memory.iter().for_each(|id| self.smoothed[id.0][sample] = values[id.0]);
        }
        let variances = memory.iter().map(|id| (ROUGH * grid.sizes[id.0]).powi(2)).collect();
        let anchor = Anchor { row, memory: start, variances };
        let follows = self.visits.last().is_some_and(|last| last.trace == trace && last.rows.end() + 1 == first);
        if let Some(last) =
            self.visits.last_mut().filter(|_| follows && !is_new && self.structure.locations.last() == Some(&location))
        {
            (last.rows, last.samples.end, last.anchors[1]) = (*last.rows.start()..=row, sample + 1, anchor);
            return false;
        }
        let (mode, anchors) = (self.structure.modes[location.0].0, [anchor.clone(), anchor]);
        self.visits.push(Visit {
            trace,
            mode,
            rows,
            samples: grid.sample(trace, first)..sample + 1,
            anchors,
            exit: None,
        });
        self.structure.locations.push(location);
        follows
    }

    /// Gives the visit before the last its exit, by these `edges`.
    fn end_visit(&mut self, time: f64, edges: &[usize], is_stray: bool) {
        let index = self.visits.len() - 2;
        let anchors = [self.visits[index].anchors[1].clone(), self.visits[index + 1].anchors[0].clone()];
        let is_reset =
            |id| edges.iter().flat_map(|&i| &self.automaton.edges[i].reset).any(|equation| equation.target == id);
        let jumps = self.runs.memory.iter().map(|id| is_reset(*id)).collect();
        self.visits[index].exit = Some(Switch { time, earliest: time, latest: time, located: true, jumps, anchors });

        self.structure.unexplained.extend(is_stray.then_some(index));
    }
}

/// A fitted run is within about this share of each range.
const ROUGH: f64 = 0.01;
