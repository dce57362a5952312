//! The joint fit of flows, guards and resets: runs of the whole automaton against the measured rows.
//!
//! The traces are cut into pieces, each with a start of its own (multiple shooting). The pieces are short at first,
//! so that switches stay aligned, and then ever longer, so that the model holds when it runs free.

use super::candidate::Candidate;
use super::modes::Problem;
use super::runs::{Outset, Runs};
use super::shots::Shots;
use super::tunable::Tunable;
use crate::Result;
use crate::expr::VarId;
use crate::numeric::mean;
use crate::numeric::multiple_shooting::{Estimate, Fit};

/// Each horizon is this many times the one before.
const GROWTH: usize = 4;

/// Runs across this many visits show a cycle's timing. Much longer ones graze guards, and their slopes are erratic.
const ENOUGH_VISITS: usize = 6;
/// They must also span this many swings, since spurious modes make visits short.
const ENOUGH_SWINGS: usize = 12;
/// The noise is known to about 5%, so residuals within this factor of it may be nothing else.
const AT_NOISE: f64 = 1.2;
/// Residuals that are nothing but noise have no more redundancy than this.
const WHITE: f64 = 2.5;
/// Runs that err by this share of a signal's range have lost the trace, and say nothing about parameters.
const LOST: f64 = 0.12;
/// A constant errs by about this share of a signal's range.
pub(super) const FAR_OFF: f64 = 0.3;
/// The shortest horizon spans this many samples of the grid, enough to pin down a start.
const LEAST_SAMPLES: usize = 12;
/// A run across this many visits still takes each edge within a few rows of where the traces do.
const FOLLOWED_VISITS: usize = 2;
/// Switches that no guard explains are real if starting anew at each leaves no more than this share of the error.
const STRAY_GAIN: f64 = 0.5;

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
    /// Enough to judge an edit of a fitted candidate.
    pub const QUICK: Self = Self { rows: 6000, steps: 4, selections: 0 };
    /// Beyond this many rows, the standard errors are small enough for any use.
    pub const FULL: Self = Self { rows: 30_000, steps: 20, selections: 3 };
    /// Exact rows pin the constants down with far fewer, and their terms are known.
    pub const EXACT: Self = Self { rows: 5000, steps: 10, selections: 0 };

    pub fn rows(self) -> usize {
        self.rows
    }

    /// Whether a model may be given out after it.
    pub fn is_final(self) -> bool {
        self == Self::FULL || self == Self::EXACT
    }
}

/// The lengths of the pieces, in rows. All candidates share them, so that their errors compare.
pub(super) struct Horizons {
    /// From the shortest up to the longest trace.
    all: Vec<usize>,
    /// Shorter pieces end before a signal has swung. Any model follows those, so they are left out of its error.
    least_judged: usize,
    /// The rows in which a signal swings.
    pub swing: usize,
}

impl Horizons {
    pub fn new(longest: usize, swing: usize) -> Self {
        // Even the shortest traces get two, or a poor start would have no shorter pieces to recover on.
        let least = |rows: usize| if rows == longest { LEAST_SAMPLES / 2 } else { LEAST_SAMPLES };
        let shorter = |rows: &usize| Some(rows / GROWTH).filter(|next| *next >= least(*rows));
        let mut all: Vec<usize> = std::iter::successors(Some(longest.min(Effort::FULL.rows)), shorter).collect();
        all.reverse();
        Self { swing, least_judged: (swing / 2).min(all[all.len().saturating_sub(2)]), all }
    }

    /// Only the `count` longest.
    pub fn longest(&self, count: usize) -> Self {
        Self { all: self.all[self.all.len().saturating_sub(count)..].to_vec(), ..*self }
    }

    /// Those that a candidate from a grid of this stride is fitted at, and the index of the first that is judged.
    fn of(&self, stride: usize, effort: Effort) -> (Vec<usize>, usize) {
        let reach = self.all.iter().filter(|rows| **rows <= effort.rows).count().max(1);
        let judged = self.all.partition_point(|rows| *rows < self.least_judged).min(reach.saturating_sub(2));
        let first = self.all.partition_point(|rows| *rows < LEAST_SAMPLES * stride).min(judged);
        (self.all[first..reach].to_vec(), judged - first)
    }
}

/// How a fit came out.
#[derive(Clone, Copy)]
struct Outcome {
    /// The error over the noise.
    error: f64,
    at_noise: bool,
    lost: bool,
}

/// A fit at one horizon.
struct Stage<'a> {
    horizon: usize,
    shots: Shots<'a>,
    estimate: Estimate,
    /// Pieces that end at unexplained switches flatter the model, so it is also run without those ends.
    cut: Outcome,
    uncut: Outcome,
}

/// The fit of one candidate.
struct Polisher<'a> {
    tunable: &'a Tunable<'a>,
    runs: &'a Runs<'a>,
    noise: &'a [f64],
    effort: Effort,
    is_rough: bool,
    /// Runs of the candidate that an earlier fit left.
    fitted: &'a [(Outset, usize)],
}

impl<'a> Polisher<'a> {
    fn fit<'s>(&'s self, shots: &'s Shots<'a>) -> Fit<'s, Shots<'a>> {
        Fit {
            pieces: shots,
            noise: self.noise,
            sizes: &self.tunable.parameters.sizes,
            erratic: &self.tunable.guard_parameters,
        }
    }

    fn shots(&self, horizon: usize, cut: bool, most: usize) -> Shots<'a> {
        Shots { is_rough: self.is_rough, ..Shots::new(self.tunable, self.runs, horizon, cut, most) }
    }

    /// The pieces of one horizon with their starts fitted, and the parameters as `from` has them.
    fn begin(&self, shots: &Shots<'a>, from: Option<(&Shots, &Estimate)>, steps: usize) -> Estimate {
        let (values, fitted) = match from {
            Some((shots, estimate)) => (estimate.parameters.clone(), shots.fitted(estimate)),
            None => (self.tunable.parameters.values.clone(), self.fitted.to_vec()),
        };
        let starts = shots.starts(&values, &fitted);
        let mut estimate = self.fit(shots).begin(values, starts);
        self.fit(shots).descend(&mut estimate, &[], steps);
        estimate
    }

    fn improve(&self, shots: &Shots<'a>, estimate: &mut Estimate, selects: bool) {
        let (fit, parameters) = (self.fit(shots), &self.tunable.parameters);
        fit.descend(estimate, &parameters.active(&estimate.parameters), self.effort.steps);
        (0..self.effort.selections)
            .filter(|_| selects)
            .all(|_| fit.select(estimate, &parameters.fixed(), &parameters.optional(), self.effort.steps));
    }

    fn stage(&self, horizon: usize, from: Option<&Stage>, selects: bool) -> Stage<'a> {
        let shots = self.shots(horizon, true, self.effort.rows);
        let mut estimate = self.begin(&shots, from.map(|from| (&from.shots, &from.estimate)), 2);
        self.improve(&shots, &mut estimate, selects);
        self.judged(horizon, shots, estimate)
    }

    fn judged(&self, horizon: usize, shots: Shots<'a>, estimate: Estimate) -> Stage<'a> {
        let cut = self.outcome(&shots, &estimate);
        let uncut = self.runs.is_broken().then(|| {
            let whole = self.shots(horizon, false, GROWTH * self.effort.rows);
            self.outcome(&whole, &self.begin(&whole, Some((&shots, &estimate)), Effort::BRIEF.steps))
        });
        let uncut = uncut.unwrap_or(cut);
        log::trace!("runs of {horizon} rows err by {:.3}, and uncut by {:.3}", cut.error, uncut.error);
        Stage { horizon, shots, estimate, cut, uncut }
    }

    fn outcome(&self, shots: &Shots, estimate: &Estimate) -> Outcome {
        let (data, errors) = (self.runs.problem.data, shots.errors(estimate));
        let each = || errors.iter().zip(&self.runs.signals).zip(self.noise);
        // A run that has lost the trace is no better or worse for how far off it has gone.
        let ratio = |((error, id), noise): ((&f64, &VarId), &f64)| error.min(FAR_OFF * data.sizes[id.0]) / noise;
        let error = mean(each().map(|own| ratio(own).max(1.0 / AT_NOISE).ln())).exp();
        let lost = each().any(|((error, id), noise)| *error > LOST * data.sizes[id.0] + AT_NOISE * noise);
        Outcome { error, at_noise: error < AT_NOISE && estimate.redundancy() < WHITE, lost }
    }

    /// Fits at ever longer horizons, for as long as runs follow the traces. The last stage is the one to keep.
    ///
    /// A model that leaves only noise over `proving` rows is taken to be right.
    fn climb(&self, horizons: &[usize], proving: usize) -> Vec<Stage<'a>> {
        let mut stages = vec![self.stage(horizons[0], None, true)];
        // A model that leaves only noise needs just one longer horizon, to pin down how its cycles keep time.
        let enough = horizons[1..].iter().find(|rows| **rows >= proving).or(horizons[1..].last());
        if let Some(&horizon) = enough.filter(|_| stages[0].uncut.at_noise) {
            let stage = self.stage(horizon, stages.last(), self.effort.is_final());
            if stage.uncut.at_noise {
                stages.push(stage);
                return stages;
            }
        }
        for &horizon in &horizons[1..] {
            let (stage, last) = (self.stage(horizon, stages.last(), false), &stages[stages.len() - 1]);
            // A system that is sensitive to its start can't be followed far, and trying would bend a good model.
            let is_proven = last.cut.at_noise && last.horizon >= proving;
            if stage.cut.lost || (is_proven && stage.cut.error > AT_NOISE * last.cut.error) {
                break;
            }
            stages.push(stage);
        }
        stages
    }

    /// The stages of a model that has been fitted before, for as long as runs follow the traces.
    fn resume(&self, horizons: &[usize]) -> Vec<Stage<'a>> {
        let stage = |&horizon: &usize| {
            let shots = self.shots(horizon, true, self.effort.rows);
            let estimate = self.begin(&shots, None, 2);
            let cut = self.outcome(&shots, &estimate);
            Stage { horizon, shots, estimate, cut, uncut: cut }
        };
        let mut stages: Vec<Stage> = horizons.iter().map(stage).collect();
        stages.truncate(stages.iter().rposition(|stage| !stage.cut.lost).unwrap_or(0) + 1);
        stages
    }

    /// Fits all the `stages` at once, each weighted by its own error.
    ///
    /// The longest alone shows a plant outside Φ as a few slow errors, and would bend the flows to suit those.
    fn blend(&self, stages: &mut Vec<Stage<'a>>) {
        let Some(last) = stages.last() else { return };

        let parameters = last.estimate.parameters.clone();
        let weighted = stages.iter().map(|stage| (&stage.shots, last.cut.error / stage.cut.error));
        let all = last.shots.together(weighted);
        let starts = stages.iter().flat_map(|stage| stage.estimate.starts.iter().cloned()).collect();
        let mut estimate = self.fit(&all).begin(parameters, starts);
        self.fit(&all).descend(&mut estimate, &[], 2);
        self.improve(&all, &mut estimate, true);
        let mut starts = estimate.starts.into_iter();
        for Stage { horizon, shots, .. } in std::mem::take(stages) {
            let own =
                self.fit(&shots).begin(estimate.parameters.clone(), starts.by_ref().take(shots.pieces.len()).collect());
            stages.push(self.judged(horizon, shots, own));
        }
    }
}

/// Fits the candidate's constants, and sets its error.
pub(super) fn polish(
    problem: &Problem,
    candidate: &mut Candidate,
    noise: &[f64],
    horizons: &Horizons,
    effort: Effort,
) -> Result<()> {
    let (tunable, runs) =
        (Tunable::new(problem, candidate), Runs::new(problem, &candidate.found, &candidate.structure));
    // Short pieces would only lead a model astray that has followed long ones already.
    let is_settled = !candidate.fitted.is_empty() && !candidate.flows_at_noise && !problem.is_exact();
    let (is_rough, fitted) = (is_settled || !effort.is_final(), &candidate.fitted);
    let (parameters, polisher) =
        (&tunable.parameters, Polisher { tunable: &tunable, runs: &runs, noise, effort, is_rough, fitted });
    let visit = problem.data.rows() / runs.found.visits.len();
    let proving = (ENOUGH_VISITS * visit).max(ENOUGH_SWINGS * horizons.swing);
    let (horizons, judged) = horizons.of(problem.grid.stride, effort);
    let mut stages = if is_settled { polisher.resume(&horizons[judged..]) } else { polisher.climb(&horizons, proving) };
    stages.drain(..stages.partition_point(|stage| stage.horizon < horizons[judged]).min(stages.len() - 1));
    let is_proven = stages[stages.len() - 1].horizon >= proving.min(horizons[horizons.len() - 1]);
    if is_settled || !(problem.is_exact() || (is_proven && stages[stages.len() - 1].cut.at_noise)) {
        polisher.blend(&mut stages);
    }
    let top = &stages[stages.len() - 1];
    // No piece lies in a trace that has no visit, so the runs say nothing of it.
    let is_seen = |(index, trace): (usize, &crate::Trace)| {
        trace.rows() < GROWTH * LEAST_SAMPLES
            || runs.found.visits.binary_search_by_key(&index, |visit| visit.trace).is_ok()
    };
    let flows_at_noise = is_proven && top.cut.at_noise;
    let at_noise = is_proven && top.uncut.at_noise && problem.data.traces.iter().enumerate().all(is_seen);
    let error_at = |&horizon: &usize| match stages.iter().find(|stage| stage.horizon == horizon) {
        Some(stage) => stage.uncut.error,
        None if at_noise => top.uncut.error,
        None => {
            let whole = polisher.shots(horizon, false, effort.rows);
            polisher.outcome(&whole, &polisher.begin(&whole, Some((&top.shots, &top.estimate)), 2)).error
        }
    };
    let error = mean(horizons[judged..].iter().map(|horizon| error_at(horizon).ln())).exp();
    let (values, mut standard_errors) = (&top.estimate.parameters, vec![0.0; parameters.values.len()]);
    let active = parameters.active(values);
    if effort.is_final() {
        let found = polisher.fit(&top.shots).standard_errors(&top.estimate, &active);
        active.iter().zip(found).for_each(|(&i, error)| standard_errors[i] = error);
    }
    let automaton = tunable.automaton(values, &standard_errors)?;
    let flows = tunable.flows.iter().map(|templates| parameters.rebuilt(templates, values, &standard_errors)).collect();
    let fitted = top.shots.fitted(&top.estimate);
    let has_strays = top.cut.error < STRAY_GAIN * top.uncut.error;
    (candidate.keeps_modes, candidate.has_strays) = (runs.keep_modes(&automaton, &fitted), has_strays);
    (candidate.error, candidate.at_noise, candidate.flows_at_noise) = (error, at_noise, flows_at_noise);
    (candidate.automaton, candidate.found.flows, candidate.fitted) = (automaton, flows, fitted);
    Ok(())
}

/// Runs of a fitted candidate through all rows that it explains, in pieces short enough to stay in step with them.
pub(super) fn follow(
    problem: &Problem,
    candidate: &Candidate,
    noise: &[f64],
    horizons: &Horizons,
) -> Vec<(Outset, usize)> {
    let (tunable, runs) =
        (Tunable::new(problem, candidate), Runs::new(problem, &candidate.found, &candidate.structure));
    let polisher = Polisher {
        tunable: &tunable,
        runs: &runs,
        noise,
        effort: Effort::FULL,
        is_rough: true,
        fitted: &candidate.fitted,
    };

    let visit = problem.data.rows() / candidate.found.visits.len();
    let horizon = (FOLLOWED_VISITS * visit).max(horizons.least_judged);
    let shots = polisher.shots(horizon, candidate.has_strays, problem.data.rows());
    shots.fitted(&polisher.begin(&shots, None, Effort::BRIEF.steps))
}
