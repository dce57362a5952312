//! The joint fit of flows, guards and resets: runs of the whole automaton against the measured rows.
//!
//! The traces are cut into pieces, each with a start of its own (multiple shooting). The pieces are short at first,
//! so that switches stay aligned, and then ever longer, so that the model holds when it runs free.

use super::candidate::Candidate;
use super::modes::Problem;
use super::numeric::mean;
use super::numeric::multiple_shooting::{Estimate, Fit};
use super::runs::{Outset, Runs};
use super::shots::Shots;
use super::tunable::Tunable;
use crate::Result;

/// Each horizon is this many times the one before.
const GROWTH: usize = 4;

/// Runs across this many visits show a cycle's timing. Much longer ones graze guards, and their slopes are erratic.
const ENOUGH_VISITS: usize = 6;
/// The noise is known to about 5%, so residuals within this factor of it may be nothing else.
const AT_NOISE: f64 = 1.2;
/// Residuals that are nothing but noise have no more redundancy than this.
const WHITE: f64 = 2.5;
/// Runs that err by this share of a signal's range have lost the trace, and say nothing about parameters.
const LOST: f64 = 0.12;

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
        let fit = Fit { pieces: &shots, noise, sizes: &parameters.sizes };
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
            let fit = Fit { pieces: &whole, noise, sizes: &parameters.sizes };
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
    let found = Fit { pieces: &shots, noise, sizes: &parameters.sizes }.standard_errors(&estimate, &active);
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
