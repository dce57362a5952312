//! The pieces of the joint fit: where each begins and ends, and its run with the slopes of that run.

use std::collections::BTreeSet;

use nalgebra::DMatrix;

use super::prepare::STEP;
use super::runs::{Outset, Runs, STEPS_A_ROW};
use super::slopes::{self, Passage, Slopes};
use super::tunable::Tunable;
use crate::expr::VarId;
use crate::model::{Role, Timing, Variable, Variables};
use crate::numeric::multiple_shooting::{Estimate, Pieces};
use crate::numeric::{mean, spread};
use crate::simulate::{SAME_INSTANT, Simulator};
use crate::{Automaton, Trace};

/// However few rows are fitted, they show this many visits of each location.
const SEEN_VISITS: usize = 4;
/// The solver's error in one step is this share of the noise, and no less or more than these shares of a range.
const SOLVER_SHARE: f64 = 1e-3;
const SOLVER_TOLERANCES: [f64; 2] = [1e-7, 1e-5];
/// A rough run takes this many rows as the model's period. Its pauses are then long enough that chattering is cheap.
const ROUGH_PERIODS: f64 = 4.0;
/// Chatter then takes fewer steps than this a row, and so does a flow that the rows could show.
const ROUGH_STEPS_A_ROW: usize = 12;
/// A residual counts as no more than this many times the mean. A jump that is a row late says little of a model.
const CLIPPED: f64 = 8.0;

/// The pieces of one horizon.
pub(super) struct Shots<'a> {
    pub tunable: &'a Tunable<'a>,
    pub runs: &'a Runs<'a>,
    /// Where each begins, and its last row.
    pub pieces: Vec<(Outset, usize)>,
    /// The factor on the residuals of each.
    pub weights: Vec<f64>,
    /// Whether runs may trade accuracy for speed, as those of a model that misses the plant may.
    pub is_rough: bool,
}

/// The automaton at some parameters.
pub(super) struct Model {
    /// `None` if it is not valid there.
    automaton: Option<Automaton>,
    /// Its modes and edges, linearised in so many parameters. `None` if no slopes are wanted.
    linearised: Option<(Vec<slopes::Flow>, Vec<slopes::Edge>, usize)>,
}

impl Pieces for Shots<'_> {
    type Model = Model;

    fn prepare(&self, values: &[f64], free: Option<&[usize]>) -> Model {
        let linearised = |free: &[usize]| {
            let (flows, edges) = self.tunable.linearised(values, free);
            (flows, edges, free.len())
        };
        let mut parts = self.tunable.parts(values, &[]);
        if self.is_rough && parts.timing == Timing::Continuous {
            parts.period = ROUGH_PERIODS * self.runs.problem.data.mean_interval();
        }
        Model { automaton: Automaton::new(parts).ok(), linearised: free.map(linearised) }
    }

    fn run(&self, model: &Model, piece: usize, start: &[f64]) -> DMatrix<f64> {
        let ((outset, last), problem) = (&self.pieces[piece], self.runs.problem);
        let (trace, signals) = (&problem.data.traces[outset.trace], &self.runs.signals);
        let unknowns = model.linearised.as_ref().map_or(0, |(.., free)| start.len() + free);
        let mut matrix = DMatrix::zeros((last - outset.row + 1) * signals.len(), unknowns + 1);
        let mut residuals = Vec::with_capacity(matrix.nrows());
        if let Some(automaton) = &model.automaton {
            let (mut simulator, mut rows) = (Simulator::new(automaton), Vec::new());
            simulator.limit_steps(if self.is_rough && automaton.timing == Timing::Continuous {
                ROUGH_STEPS_A_ROW
            } else {
                STEPS_A_ROW
            });
            if !problem.is_exact() {
                simulator.set_tolerance(self.tolerance());
            }
            if unknowns > 0 {
                simulator.record_states();
            }
            self.runs.run(&mut simulator, outset, start, *last, |_, state| {
                residuals.extend(signals.iter().map(|id| -state.values[id.0]));
                rows.extend_from_slice(if unknowns > 0 { &state.values } else { &[] });
            });
            if let Some((flows, edges, free)) = model.linearised.as_ref().filter(|_| !rows.is_empty()) {
                let start: Vec<VarId> =
                    self.runs.memory.iter().copied().chain([Variables::DWELL]).take(start.len()).collect();
                let slopes = Slopes::new(problem.data, &problem.grid.sizes, flows, &start, *free);
                Replay { automaton, simulator: &simulator, trace, outset, sizes: &problem.grid.sizes, rows: &rows }
                    .slopes(slopes, edges.clone(), signals, &mut matrix);
            }
        }
        residuals.resize(matrix.nrows(), f64::NAN);
        let measured = (outset.row..=*last).flat_map(|row| signals.iter().map(move |id| (*id, row)));
        for (at, ((id, row), residual)) in measured.zip(residuals).enumerate() {
            match self.runs.measured(trace, id, row) {
                measured if measured.is_nan() => matrix.row_mut(at).fill(0.0),
                measured => matrix[(at, unknowns)] = measured + residual,
            }
        }
        matrix * self.weights[piece]
    }
}

/// A run that was recorded.
struct Replay<'a> {
    automaton: &'a Automaton,
    simulator: &'a Simulator<'a>,
    trace: &'a Trace,
    outset: &'a Outset,
    /// The range of each variable.
    sizes: &'a [f64],
    /// Every variable at each row that it reached.
    rows: &'a [f64],
}

impl Replay<'_> {
    /// Writes the slopes of the `signals` at each row to `matrix`.
    fn slopes(&self, mut slopes: Slopes, mut edges: Vec<slopes::Edge>, signals: &[VarId], matrix: &mut DMatrix<f64>) {
        let (automaton, switches) = (self.automaton, self.simulator.switches());
        let mut mode = automaton.locations[self.outset.location.0].mode.0;
        let (mut from, mut next) = (&self.rows[..automaton.variables.count()], 0);
        let (mut resting, mut rests_until) = (Vec::new(), f64::NEG_INFINITY);
        for (index, values) in self.rows.chunks_exact(automaton.variables.count()).enumerate() {
            let is_due = |next: usize| switches.get(next).is_some_and(|switch| switch.row <= self.outset.row + index);
            while is_due(next) {
                let (switch, passage) = (switches[next], self.passage(next));
                slopes.flow(mode, from, passage.values[0], if switch.time <= rests_until { &resting } else { &[] });
                (mode, from) = (passage.modes[1], passage.values[1]);
                slopes.switch(&mut edges[switch.edge], passage);
                if self.simulator.begins_pause(next) {
                    resting = automaton.resting(&automaton.edges[switch.edge]);
                    rests_until = switch.time + automaton.pause() + SAME_INSTANT * automaton.period;
                }
                next += 1;
            }
            slopes.flow(mode, from, values, if values[Variables::TIME.0] <= rests_until { &resting } else { &[] });
            slopes.row(mode, values);
            for (signal, id) in signals.iter().enumerate() {
                matrix
                    .row_mut(index * signals.len() + signal)
                    .iter_mut()
                    .zip(slopes.of(*id))
                    .for_each(|(a, b)| *a = *b);
            }
            slopes.shift();
            from = values;
        }
    }

    fn passage(&self, index: usize) -> Passage<'_> {
        /// A run that takes an edge back within this many periods has only touched the other side.
        const AT_ONCE: f64 = 1e-6;
        let (automaton, switches, time) = (self.automaton, self.simulator.switches(), self.trace.time());
        let (switch, edge) = (switches[index], &automaton.edges[switches[index].edge]);
        let rate = |(id, variable): (VarId, &Variable)| {
            let Role::Input { held } = variable.role else { return 0.0 };
            // A held input that moves in small steps is nearly smooth, so a threshold on it has a slope too.
            let (column, row) = (self.trace.column(id), switch.row.saturating_sub(usize::from(held)).max(1));
            let change = column[row] - column[row - 1];
            let is_smooth = automaton.timing == Timing::Continuous && !(held && change.abs() > STEP * self.sizes[id.0]);
            Some(change / (time[row] - time[row - 1])).filter(|rate| is_smooth && rate.is_finite()).unwrap_or(0.0)
        };
        let returns = switches.get(index + 1).is_some_and(|next| {
            automaton.edges[next.edge].to == edge.from && next.time - switch.time < AT_ONCE * automaton.period
        });
        Passage {
            modes: [edge.from, edge.to].map(|location| automaton.locations[location.0].mode.0),
            values: self.simulator.states_around(index),
            rates: automaton.variables.iter().map(rate).collect(),
            is_chained: index > 0
                && self.simulator.states_around(index - 1)[1] == self.simulator.states_around(index)[0],
            interval: time[switch.row.max(2) - 1] - time[switch.row.max(2) - 2],
            slides: returns || self.simulator.begins_pause(index),
        }
    }
}

impl<'a> Shots<'a> {
    /// Cuts the traces into pieces of about `horizon` rows, in the middle of visits. With `cut`, a piece also ends
    /// at a switch that no guard explains, and at rows that no mode explains.
    pub fn new(tunable: &'a Tunable<'a>, runs: &'a Runs<'a>, horizon: usize, cut: bool, most: usize) -> Self {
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
            let own: Vec<_> =
                visits.iter().zip(&runs.structure.locations).filter(|(_, own)| own.0 == location).collect();
            let piece = |i: usize| {
                pieces.partition_point(|(outset, _)| {
                    (outset.trace, outset.row) <= (own[i].0.trace, *own[i].0.rows.start())
                })
            };
            kept.extend(spread(own.len(), (most / horizon).clamp(1, SEEN_VISITS)).map(|i| piece(i).saturating_sub(1)));
        }
        Self {
            tunable,
            runs,
            is_rough: false,
            weights: vec![1.0; kept.len()],
            pieces: kept.into_iter().map(|i| pieces[i].clone()).collect(),
        }
    }

    /// The pieces of several horizons, each with its weight.
    pub fn together<'s>(&'s self, each: impl Iterator<Item = (&'s Self, f64)>) -> Self {
        let (pieces, weights) =
            each.flat_map(|(shots, weight)| shots.pieces.iter().map(move |piece| (piece.clone(), weight))).unzip();
        Self { pieces, weights, ..*self }
    }

    /// The pieces with the starts of `estimate`.
    pub fn fitted(&self, estimate: &Estimate) -> Vec<(Outset, usize)> {
        let each = self.pieces.iter().zip(&estimate.starts);
        each.map(|((outset, last), start)| (Outset { start: start.clone(), ..outset.clone() }, *last)).collect()
    }

    /// Takes each piece's start from the `fitted` run that passes through it, at the parameters `values`.
    pub fn starts(&self, values: &[f64], fitted: &[(Outset, usize)]) -> Vec<Vec<f64>> {
        let automaton = self.tunable.automaton(values, &[]).ok();
        let inherited = |outset: &Outset| {
            let (earlier, _) = fitted
                .iter()
                .find(|(own, last)| own.trace == outset.trace && (own.row..=*last).contains(&outset.row))?;
            self.runs.reached(automaton.as_ref()?, earlier, &earlier.start, outset)
        };
        self.pieces.iter().map(|(outset, _)| inherited(outset).unwrap_or_else(|| outset.start.clone())).collect()
    }

    fn tolerance(&self) -> f64 {
        let data = self.runs.problem.data;
        let shares = self.runs.signals.iter().map(|id| data.noise[id.0].absolute / data.sizes[id.0]);
        (SOLVER_SHARE * shares.fold(f64::INFINITY, f64::min)).clamp(SOLVER_TOLERANCES[0], SOLVER_TOLERANCES[1])
    }

    /// Each signal's root mean square error, with outliers clipped.
    pub fn errors(&self, estimate: &Estimate) -> Vec<f64> {
        let of = |(i, id): (usize, &VarId)| {
            let sizes = estimate.residuals(i).map(|r| r.abs().min(self.runs.problem.data.sizes[id.0]));
            let most = CLIPPED * mean(sizes.clone());
            mean(sizes.map(|size| size.min(most).powi(2))).sqrt()
        };
        self.runs.signals.iter().enumerate().map(of).collect()
    }
}
