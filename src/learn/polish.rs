//! The joint fit of flows, guards and resets: runs of the whole automaton against the measured rows.
//!
//! The traces are cut into pieces, each with a start of its own (multiple shooting). The pieces are short at first,
//! so that switches stay aligned, and then ever longer, so that the model holds when it runs free.

use std::collections::BTreeSet;

use nalgebra::DMatrix;

use super::candidate::Candidate;
use super::modes::Problem;
use super::numeric::multiple_shooting::{Estimate, Fit, Pieces};
use super::numeric::{mean, spread};
use super::parameters::NUDGE;
use super::runs::{Outset, Runs, STEPS_A_ROW};
use super::tunable::Tunable;
use crate::expr::VarId;
use crate::simulate::Simulator;
use crate::{Automaton, Result};

/// Each horizon is this many times the one before.
const GROWTH: usize = 4;

/// Runs across this many visits show a cycle's timing. Much longer ones graze guards, and respond to nudges erratically.
const ENOUGH_VISITS: usize = 6;
/// However few rows are fitted, they show this many visits of each location.
const SEEN_VISITS: usize = 4;
/// Solver error that is far below any noise, and still far below a finite difference's effect.
const SOLVER_TOLERANCE: f64 = 1e-7;
/// A normal distribution's standard deviation over its mean absolute value.
const SIGMA_PER_MEAN: f64 = 1.2533;
/// The noise is known to about 5%, so residuals within this factor of it may be nothing else.
const AT_NOISE: f64 = 1.2;
/// Residuals that are nothing but noise have no more redundancy than this.
const WHITE: f64 = 2.5;
/// Runs that err by this share of a signal's range have lost the trace, and say nothing about parameters.
const LOST: f64 = 0.12;
/// A nudge that changes a sample by this share of its range has changed which edges are taken before it.
const LEAP: f64 = 2e-2;

/// How much work a fit gets.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Effort {
    /// The most rows that are fitted.
    rows: usize,
    /// The steps at one horizon.
    steps: usize,
    /// The rounds in which terms may come and go.
    selections: usize,
}

impl Effort {
    /// Enough to rank candidates.
    pub const BRIEF: Self = Self { rows: 6000, steps: 6, selections: 1 };
    /// Beyond this many rows, the standard errors are small enough for any use.
    pub const FULL: Self = Self { rows: 30_000, steps: 20, selections: 3 };
    /// Exact rows pin the constants down with far fewer, and their terms are known.
    pub const EXACT: Self = Self { rows: 5000, steps: 10, selections: 0 };
}

/// The pieces of one horizon.
struct Shots<'a> {
    tunable: &'a Tunable<'a>,
    runs: &'a Runs<'a>,
    /// Where each begins, and its last row.
    pieces: Vec<(Outset, usize)>,
}

/// The automaton, and then the same with each free parameter nudged, with that nudge. Empty if one is invalid.
type Nudged = Vec<(Automaton, f64)>;

impl Pieces for Shots<'_> {
    type Model = Nudged;

    fn prepare(&self, values: &[f64], free: &[usize]) -> Nudged {
        let nudged = |parameter: Option<usize>| {
            let (mut values, step) = (values.to_vec(), parameter.map_or(0.0, |i| self.tunable.parameters.steps[i]));
            parameter.into_iter().for_each(|i| values[i] += step);
            Some((self.tunable.automaton(&values, &[]).ok()?, step))
        };
        let all = [None].into_iter().chain(free.iter().copied().map(Some)).map(nudged);
        all.collect::<Option<Nudged>>().unwrap_or_default()
    }

    fn run(&self, model: &Nudged, piece: usize, start: &[f64], slopes: bool) -> DMatrix<f64> {
        let ((outset, last), problem) = (&self.pieces[piece], self.runs.problem);
        let (trace, signals) = (&problem.data.traces[outset.trace], &self.runs.signals);
        let samples = (last - outset.row + 1) * signals.len();
        let simulated = |automaton: Option<&(Automaton, f64)>, start: &[f64]| {
            let mut values = Vec::with_capacity(samples);
            if let Some((automaton, _)) = automaton {
                let mut simulator = Simulator::new(automaton);
                simulator.limit_steps(STEPS_A_ROW);
                if !problem.is_exact() {
                    simulator.set_tolerance(SOLVER_TOLERANCE);
                }
                self.runs.run(&mut simulator, outset, start, *last, |_, state| {
                    values.extend(signals.iter().map(|id| state.values[id.0]))
                });
            }
            values.resize(samples, f64::NAN);
            values
        };
        let base = simulated(model.first(), start);
        let mut entries = Vec::new();
        let sizes: Vec<f64> = signals.iter().map(|id| problem.grid.sizes[id.0]).collect();
        let mut slope = |moved: Vec<f64>, step: f64| {
            let changes = moved.iter().zip(&base).map(|(moved, base)| moved - base).zip(sizes.iter().cycle());
            // The solver's own error is no slope, and nor is a jump that the nudge has moved past a row.
            let matters = changes.clone().any(|(change, size)| change.abs() > SOLVER_TOLERANCE * size);
            entries.extend(
                changes.map(|(change, size)| if matters && change.abs() < LEAP * size { change / step } else { 0.0 }),
            );
        };
        for i in (0..start.len()).filter(|_| slopes) {
            let size = self
                .runs
                .memory
                .get(i)
                .map_or(problem.data.period * problem.grid.stride as f64, |id| problem.grid.sizes[id.0]);
            let mut start = start.to_vec();
            start[i] += NUDGE * size;
            slope(simulated(model.first(), &start), NUDGE * size);
        }
        model.iter().skip(1).filter(|_| slopes).for_each(|nudged| slope(simulated(Some(nudged), start), nudged.1));
        let measured: Vec<f64> = (outset.row..=*last)
            .flat_map(|row| signals.iter().map(move |id| self.runs.measured(trace, *id, row)))
            .collect();
        entries.extend(measured.iter().zip(&base).map(|(measured, base)| measured - base));
        let mut matrix = DMatrix::from_vec(samples, entries.len() / samples, entries);
        (0..samples).filter(|&i| measured[i].is_nan()).for_each(|i| matrix.row_mut(i).fill(0.0));
        matrix
    }
}

impl<'a> Shots<'a> {
    /// Cuts the traces into pieces of about `horizon` rows, in the middle of visits. With `cut`, a piece also ends
    /// at a switch that no guard explains, and at rows that no mode explains.
    fn new(tunable: &'a Tunable<'a>, runs: &'a Runs<'a>, horizon: usize, cut: bool, most: usize) -> Self {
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
        Self { tunable, runs, pieces: kept.into_iter().map(|i| pieces[i].clone()).collect() }
    }

    /// Takes each piece's start from the run of the shorter pieces that passes through it.
    fn starts(&self, shorter: Option<(&Shots, &Estimate)>) -> Vec<Vec<f64>> {
        let automaton = shorter.and_then(|(_, estimate)| self.tunable.automaton(&estimate.parameters, &[]).ok());
        let inherited = |outset: &Outset| {
            let (shots, estimate) = shorter?;
            let within =
                |(own, last): &(Outset, usize)| own.trace == outset.trace && (own.row..=*last).contains(&outset.row);
            let index = shots.pieces.iter().position(within)?;
            self.runs.reached(automaton.as_ref()?, &shots.pieces[index].0, &estimate.starts[index], outset)
        };
        self.pieces.iter().map(|(outset, _)| inherited(outset).unwrap_or_else(|| outset.start.clone())).collect()
    }

    /// Each signal's mean error, as the standard deviation of normal noise with that mean.
    fn errors(&self, estimate: &Estimate) -> Vec<f64> {
        let of = |(i, id): (usize, &VarId)| {
            SIGMA_PER_MEAN * mean(estimate.residuals(i).map(|r| r.abs().min(self.runs.problem.data.sizes[id.0])))
        };
        self.runs.signals.iter().enumerate().map(of).collect()
    }
}

/// How a fit at one horizon came out.
struct Outcome {
    /// The error over the noise.
    error: f64,
    at_noise: bool,
    lost: bool,
}

impl Outcome {
    fn of(shots: &Shots, estimate: &Estimate, noise: &[f64]) -> Self {
        let errors = shots.errors(estimate);
        let error = mean(errors.iter().zip(noise).map(|(error, noise)| (error / noise).max(1.0 / AT_NOISE).ln())).exp();
        let sizes = shots.runs.signals.iter().map(|id| shots.runs.problem.data.sizes[id.0]);
        let lost =
            errors.iter().zip(sizes).zip(noise).any(|((error, size), noise)| *error > LOST * size + AT_NOISE * noise);
        Self { error, at_noise: error < AT_NOISE && estimate.redundancy() < WHITE, lost }
    }
}

/// The horizons in rows, up to the longest trace. All candidates share them, so that their errors compare.
pub(super) fn horizons(longest: usize, stride: usize) -> Vec<usize> {
    /// The shortest horizon spans this many samples of the grid, enough to pin down a start.
    const LEAST_SAMPLES: usize = 12;
    let all = std::iter::successors(Some(longest.min(Effort::FULL.rows)), |rows| {
        Some(rows / GROWTH).filter(|rows| *rows >= LEAST_SAMPLES * stride)
    });
    let mut all: Vec<usize> = all.collect();
    all.reverse();
    all
}

/// Fits the candidate's constants, and sets its error.
pub(super) fn polish(
    problem: &Problem,
    candidate: &mut Candidate,
    noise: &[f64],
    horizons: &[usize],
    effort: Effort,
) -> Result<()> {
    let (tunable, runs) =
        (Tunable::new(problem, candidate), Runs::new(problem, &candidate.found, &candidate.structure));
    let parameters = &tunable.parameters;
    let mut kept: Option<(Shots, Estimate, Outcome)> = None;
    let (mut errors, mut at_noise) = (Vec::new(), true);
    let reach = |rows: usize| horizons.iter().filter(|&&horizon| horizon <= rows).count().max(1);
    let (horizons, compared) = (&horizons[..reach(effort.rows)], reach(Effort::BRIEF.rows.min(effort.rows)));
    let (visits, traces) = (&candidate.found.visits, &problem.data.traces);
    let covered: usize = visits.iter().map(|visit| visit.rows.clone().count()).sum();
    let is_broken = !candidate.structure.unexplained.is_empty()
        || covered + traces.len() * problem.grid.stride < problem.data.rows();
    let enough = ENOUGH_VISITS * problem.data.rows() / candidate.found.visits.len();
    for (level, &horizon) in horizons.iter().enumerate() {
        // A model that leaves only noise needs just one longer horizon, to pin down how its cycles keep time.
        let is_last = level + 1 == horizons.len() || (level > 0 && at_noise && horizon >= enough);
        if level > 0 && at_noise && !is_last {
            errors.push(errors[level - 1]);
            continue;
        }
        let shots = Shots::new(&tunable, &runs, horizon, true, effort.rows);
        let fit = Fit { pieces: &shots, noise };
        let values = kept.as_ref().map_or(&parameters.values, |(_, estimate, _)| &estimate.parameters);
        let mut estimate =
            fit.begin(values.clone(), shots.starts(kept.as_ref().map(|(shots, estimate, _)| (shots, estimate))));
        let active = parameters.active(&estimate.parameters);
        fit.descend(&mut estimate, &[], 2);
        fit.descend(&mut estimate, &active, effort.steps);
        (0..effort.selections)
            .filter(|_| level == 0 || (is_last && !at_noise && effort == Effort::FULL))
            .all(|_| fit.select(&mut estimate, &parameters.fixed(), &parameters.optional(), effort.steps));
        let outcome = Outcome::of(&shots, &estimate, noise);
        // Pieces that end at unexplained switches flatter the model, so its error is taken without those ends.
        let whole = Shots::new(&tunable, &runs, horizon, false, GROWTH * effort.rows);
        let honest = is_broken.then(|| {
            let fit = Fit { pieces: &whole, noise };
            let mut uncut = fit.begin(estimate.parameters.clone(), whole.starts(Some((&shots, &estimate))));
            fit.descend(&mut uncut, &[], Effort::BRIEF.steps);
            Outcome::of(&whole, &uncut, noise)
        });
        errors.push(honest.as_ref().unwrap_or(&outcome).error);
        log::trace!("runs of {horizon} rows err by {:.3}, and uncut by {:.3}", outcome.error, errors[level]);
        at_noise = honest.as_ref().unwrap_or(&outcome).at_noise;
        // A system that is sensitive to its start can't be followed far, and trying would bend a good model.
        if kept
            .as_ref()
            .is_some_and(|(.., last)| outcome.lost || (last.at_noise && outcome.error > AT_NOISE * last.error))
        {
            break;
        }
        kept = Some((shots, estimate, outcome));
        if is_last && at_noise {
            break;
        }
    }
    let Some((shots, estimate, outcome)) = kept else { return Ok(()) };
    let (active, mut standard_errors) = (parameters.active(&estimate.parameters), vec![0.0; estimate.parameters.len()]);
    let found = Fit { pieces: &shots, noise }.standard_errors(&estimate, &active);
    active.iter().zip(found).for_each(|(&i, error)| standard_errors[i] = error);
    let automaton = tunable.automaton(&estimate.parameters, &standard_errors)?;
    let flows = tunable
        .flows
        .iter()
        .map(|templates| parameters.rebuilt(templates, &estimate.parameters, &standard_errors))
        .collect();
    let starts: Vec<_> = shots
        .pieces
        .iter()
        .zip(estimate.starts)
        .map(|((outset, last), start)| (Outset { start, ..outset.clone() }, *last))
        .collect();
    // A run that holds over a long horizon holds over a short one, even if a poor start there said otherwise.
    (1..errors.len()).rev().for_each(|level| errors[level - 1] = errors[level - 1].min(errors[level]));
    errors.resize(compared, errors[errors.len() - 1]);
    candidate.keeps_modes = runs.keep_modes(&automaton, &starts);
    candidate.error = mean(errors.iter().map(|error| error.ln())).exp();
    (candidate.at_noise, candidate.flows_at_noise) = (at_noise, outcome.at_noise);
    (candidate.automaton, candidate.found.flows, candidate.fitted) = (automaton, flows, starts);
    Ok(())
}
