//! The shooting intervals of the joint fit: where each begins and ends.

use std::collections::BTreeSet;

use super::runs::{Outset, Runs};
use super::tunable::Tunable;
use crate::estimate::shooting::{Engine, Interval, Settings, Shooting};
use crate::numeric::solver::Solution;
use crate::numeric::spread;

/// However few rows are fitted, they show this many visits of each location.
const SEEN_VISITS: usize = 4;

/// What the fits of one candidate share.
pub(super) struct Joint<'a> {
    pub tunable: &'a Tunable<'a>,
    pub runs: &'a Runs<'a>,
    pub engine: &'a Engine<'a>,
    pub settings: Settings,
}

/// The intervals of one horizon.
pub(super) struct Intervals<'a> {
    /// Where each begins, and its last row.
    pub pieces: Vec<(Outset, usize)>,
    pub shooting: Shooting<'a, 'a>,
}

impl<'a> Intervals<'a> {
    /// Cuts the traces into pieces of about `horizon` rows, in the middle of visits. With `cut`, a piece also ends
    /// at a switch that no guard explains, and at rows that no mode explains.
    pub fn new(joint: &Joint<'a>, horizon: usize, cut: bool, most: usize) -> Self {
        let Joint { tunable, runs, engine, settings } = *joint;
        let (visits, mut pieces) = (&runs.found.visits, Vec::<(Outset, usize)>::new());
        let mut open = false;
        for (index, visit) in visits.iter().enumerate() {
            let (first, last) = (*visit.rows.start(), *visit.rows.end());
            let margin = ((last - first) / 2).min(horizon / 2);
            if !open {
                // Right after a switch, the state could be on either side of its guard.
                let entered = index > 0 && visits[index - 1].trace == visit.trace;
                let row = if entered {
                    first + margin / 4
                } else if cut {
                    first
                } else {
                    0
                };
                pieces.push((runs.outset(tunable.base, index, row), last));
            }
            while let Some((outset, end)) = pieces.last_mut() {
                let next = (outset.row + horizon).max(first + margin);
                let enough_left = next + horizon / 2 <= runs.problem.data.traces[visit.trace].rows();
                *end = last;
                if next > last - margin || !enough_left {
                    break;
                }
                let next = runs.outset(tunable.base, index, next);
                *end = next.row - 1;
                pieces.push((next, last));
            }
            let goes_on = visits.get(index + 1).is_some_and(|next| next.trace == visit.trace);
            if let Some((_, end)) = pieces.last_mut().filter(|_| !cut && !goes_on) {
                *end = runs.problem.data.traces[visit.trace].rows() - 1;
            }
            open = if cut {
                visit.exit.is_some() && runs.structure.unexplained.binary_search(&index).is_err()
            } else {
                goes_on
            };
        }
        let rows: usize = pieces.iter().map(|(outset, last)| last - outset.row + 1).sum();

        let mut kept: BTreeSet<usize> = spread(pieces.len(), (pieces.len() * most).div_ceil(rows)).collect();
        // A location that no piece shows would lose its terms, so each is seen at a few of its visits.
        for location in (0..runs.structure.modes.len()).filter(|_| rows > most) {
            let located: Vec<_> =
                visits.iter().zip(&runs.structure.locations).filter(|(_, at)| at.0 == location).collect();
            let piece = |i: usize| {
                pieces.partition_point(|(outset, _)| {
                    (outset.trace, outset.row) <= (located[i].0.trace, *located[i].0.rows.start())
                })
            };
            kept.extend(
                spread(located.len(), (most / horizon).clamp(1, SEEN_VISITS)).map(|i| piece(i).saturating_sub(1)),
            );
        }
        let (pieces, data): (Vec<_>, _) = (kept.into_iter().map(|i| pieces[i].clone()).collect(), runs.problem.data);
        let intervals = pieces.iter().map(|(outset, last)| outset.interval(data, *last)).collect();
        Self { pieces, shooting: Shooting { engine, traces: &data.traces, intervals, settings } }
    }

    /// The intervals of several horizons, each with its weight.
    pub fn together<'s>(&'s self, each: impl Iterator<Item = (&'s Self, f64)>) -> Self {
        let (mut pieces, mut intervals) = (Vec::new(), Vec::new());
        for (more, weight) in each {
            pieces.extend_from_slice(&more.pieces);
            intervals.extend(more.shooting.intervals.iter().map(|interval| Interval { weight, ..interval.clone() }));
        }
        Self { pieces, shooting: Shooting { intervals, ..self.shooting } }
    }

    /// The pieces with the starts of `solution`.
    pub fn fitted(&self, solution: &Solution) -> Vec<(Outset, usize)> {
        let each = self.pieces.iter().zip(&solution.starts);
        each.map(|((outset, last), start)| (Outset { start: start.clone(), ..outset.clone() }, *last)).collect()
    }

    /// Takes each piece's start from the `fitted` run that passes through it, at the parameters `values`.
    pub fn starts(&self, joint: &Joint, values: &[f64], fitted: &[(Outset, usize)]) -> Vec<Vec<f64>> {
        let automaton = joint.tunable.automaton(values, &[]).ok();
        let inherited = |outset: &Outset| {
            let passes = |(earlier, last): &&(Outset, usize)| {
                earlier.trace == outset.trace && (earlier.row..=*last).contains(&outset.row)
            };
            let (earlier, _) = fitted.iter().find(passes)?;
            joint.runs.reached(automaton.as_ref()?, earlier, &earlier.start, outset)
        };
        self.pieces.iter().map(|(outset, _)| inherited(outset).unwrap_or_else(|| outset.start.clone())).collect()
    }
}
