//! The joint fit of flows, guards and resets: runs of the whole automaton against the measured rows.
//!
//! The traces are cut into pieces, each with a start of its own (multiple shooting). The pieces are short at first,
//! so that switches stay aligned, and then ever longer, so that the model holds when it runs free.

use super::candidate::Candidate;
use super::intervals::{Intervals, Joint};
use super::modes::Problem;
use super::runs::{Outset, Runs};
use super::tunable::Tunable;
use crate::Result;
use crate::estimate::shooting::{Engine, Settings, Shooting};
use crate::estimate::stage::{AT_NOISE, WHITE};
use crate::expr::VarId;
use crate::numeric::mean;
use crate::numeric::solver::{Solution, Solver, Stop};

/// Each horizon is this many times the one before.
const GROWTH: usize = 4;

/// Runs across this many visits show a cycle's timing.
/// Much longer ones graze guards, and their sensitivities are erratic.
const ENOUGH_VISITS: usize = 6;
/// They must also span this many time scales, since spurious modes make visits short.
const ENOUGH_TIME_SCALES: usize = 12;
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
    /// Shorter pieces end within one time scale. Any model follows those, so they are left out of its error.
    least_judged: usize,
    /// The signals' time scale, in rows.
    pub time_scale: usize,
}

impl Horizons {
    pub fn new(longest: usize, time_scale: usize) -> Self {
        // Even the shortest traces get two, or a poor start would have no shorter pieces to recover on.
        let least = |rows: usize| if rows == longest { LEAST_SAMPLES / 2 } else { LEAST_SAMPLES };
        let shorter = |rows: &usize| Some(rows / GROWTH).filter(|next| *next >= least(*rows));
        let mut all: Vec<usize> = std::iter::successors(Some(longest.min(Effort::FULL.rows)), shorter).collect();
        all.reverse();
        Self { time_scale, least_judged: (time_scale / 2).min(all[all.len().saturating_sub(2)]), all }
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
    intervals: Intervals<'a>,
    solution: Solution,
    /// Pieces that end at unexplained switches flatter the model, so it is also run without those ends.
    cut: Outcome,
    uncut: Outcome,
}

/// The fit of one candidate.
struct Polisher<'a> {
    joint: Joint<'a>,
    noise: &'a [f64],
    effort: Effort,
    /// Runs of the candidate that an earlier fit left.
    fitted: &'a [(Outset, usize)],
}

impl<'a> Polisher<'a> {
    fn fit<'s>(&'s self, intervals: &'s Intervals<'a>) -> Solver<'s, Shooting<'a, 'a>> {
        Solver { blocks: &intervals.shooting, noise: self.noise, ranges: &self.joint.tunable.parameters.ranges }
    }

    fn intervals(&self, horizon: usize, cut: bool, most: usize) -> Intervals<'a> {
        Intervals::new(&self.joint, horizon, cut, most)
    }

    /// The pieces of one horizon with their starts fitted, and the parameters as `from` has them.
    fn begin(&self, intervals: &Intervals<'a>, from: Option<(&Intervals, &Solution)>, steps: usize) -> Solution {
        let (values, fitted) = match from {
            Some((intervals, solution)) => (solution.parameters.clone(), intervals.fitted(solution)),
            None => (self.joint.tunable.parameters.values.clone(), self.fitted.to_vec()),
        };
        let starts = intervals.starts(&self.joint, &values, &fitted);
        let mut solution = self.fit(intervals).begin(values, starts);
        self.fit(intervals).descend(&mut solution, &[], Stop::after(steps));
        solution
    }

    fn improve(&self, intervals: &Intervals<'a>, solution: &mut Solution, selects: bool) {
        let (fit, parameters) = (self.fit(intervals), &self.joint.tunable.parameters);
        fit.descend(solution, &parameters.active(&solution.parameters), Stop::after(self.effort.steps));
        (0..self.effort.selections)
            .filter(|_| selects)
            .all(|_| fit.select(solution, &parameters.fixed(), &parameters.optional(), Stop::after(self.effort.steps)));
    }

    fn stage(&self, horizon: usize, from: Option<&Stage>, selects: bool) -> Stage<'a> {
        let intervals = self.intervals(horizon, true, self.effort.rows);
        let mut solution = self.begin(&intervals, from.map(|from| (&from.intervals, &from.solution)), 2);
        self.improve(&intervals, &mut solution, selects);
        self.judged(horizon, intervals, solution)
    }

    fn judged(&self, horizon: usize, intervals: Intervals<'a>, solution: Solution) -> Stage<'a> {
        let cut = self.outcome(&solution);
        let uncut = self.joint.runs.is_broken().then(|| {
            let whole = self.intervals(horizon, false, GROWTH * self.effort.rows);
            self.outcome(&self.begin(&whole, Some((&intervals, &solution)), Effort::BRIEF.steps))
        });
        let uncut = uncut.unwrap_or(cut);
        log::trace!("runs of {horizon} rows err by {:.3}, and uncut by {:.3}", cut.error, uncut.error);
        Stage { horizon, intervals, solution, cut, uncut }
    }

    fn outcome(&self, solution: &Solution) -> Outcome {
        let (data, signals) = (self.joint.runs.problem.data, self.joint.runs.signals.iter().enumerate());
        let errors: Vec<f64> = signals.map(|(signal, id)| solution.residuals.error(signal, data.sizes[id.0])).collect();
        let each = || errors.iter().zip(&self.joint.runs.signals).zip(self.noise);
        // A run that has lost the trace is no better or worse for how far off it has gone.
        let ratio = |((error, id), noise): ((&f64, &VarId), &f64)| error.min(FAR_OFF * data.sizes[id.0]) / noise;
        let error = mean(each().map(|signal| ratio(signal).max(1.0 / AT_NOISE).ln())).exp();
        let lost = each().any(|((error, id), noise)| *error > LOST * data.sizes[id.0] + AT_NOISE * noise);
        Outcome { error, at_noise: error < AT_NOISE && solution.residuals.redundancy() < WHITE, lost }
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
            let intervals = self.intervals(horizon, true, self.effort.rows);
            let solution = self.begin(&intervals, None, 2);
            let cut = self.outcome(&solution);
            Stage { horizon, intervals, solution, cut, uncut: cut }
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

        let parameters = last.solution.parameters.clone();
        let weighted = stages.iter().map(|stage| (&stage.intervals, last.cut.error / stage.cut.error));
        let all = last.intervals.together(weighted);
        let starts = stages.iter().flat_map(|stage| stage.solution.starts.iter().cloned()).collect();
        let mut solution = self.fit(&all).begin(parameters, starts);
        self.fit(&all).descend(&mut solution, &[], Stop::after(2));
        self.improve(&all, &mut solution, true);
        let mut starts = solution.starts.into_iter();
        for Stage { horizon, intervals, .. } in std::mem::take(stages) {
            let stage_solution = self
                .fit(&intervals)
                .begin(solution.parameters.clone(), starts.by_ref().take(intervals.pieces.len()).collect());
            stages.push(self.judged(horizon, intervals, stage_solution));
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
    let parametric = tunable.parametric();
    let engine = Engine::new(&parametric, problem.grid.sizes.clone());
    let settings = settings(problem, is_settled || !effort.is_final());
    let joint = Joint { tunable: &tunable, runs: &runs, engine: &engine, settings };
    let (parameters, polisher) = (&tunable.parameters, Polisher { joint, noise, effort, fitted: &candidate.fitted });
    let visit = problem.data.rows() / runs.found.visits.len();
    let proving = (ENOUGH_VISITS * visit).max(ENOUGH_TIME_SCALES * horizons.time_scale);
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
            let whole = polisher.intervals(horizon, false, effort.rows);
            polisher.outcome(&polisher.begin(&whole, Some((&top.intervals, &top.solution)), 2)).error
        }
    };
    let error = mean(horizons[judged..].iter().map(|horizon| error_at(horizon).ln())).exp();
    let (values, mut standard_errors) = (&top.solution.parameters, vec![0.0; parameters.values.len()]);
    let active = parameters.active(values);
    if effort.is_final() {
        let found = polisher.fit(&top.intervals).standard_errors(&top.solution, &active);
        active.iter().zip(found).for_each(|(&i, error)| standard_errors[i] = error);
    }
    let automaton = tunable.automaton(values, &standard_errors)?;
    let flows = tunable.flows.iter().map(|templates| parameters.rebuilt(templates, values, &standard_errors)).collect();
    let fitted = top.intervals.fitted(&top.solution);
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
    let parametric = tunable.parametric();
    let engine = Engine::new(&parametric, problem.grid.sizes.clone());
    let joint = Joint { tunable: &tunable, runs: &runs, engine: &engine, settings: settings(problem, true) };
    let polisher = Polisher { joint, noise, effort: Effort::FULL, fitted: &candidate.fitted };
    let visit = problem.data.rows() / candidate.found.visits.len();
    let horizon = (FOLLOWED_VISITS * visit).max(horizons.least_judged);
    let intervals = polisher.intervals(horizon, candidate.has_strays, problem.data.rows());
    intervals.fitted(&polisher.begin(&intervals, None, Effort::BRIEF.steps))
}

/// How the runs of a fit are made. Rough ones trade accuracy for speed, as those of a model that misses the plant may.
pub(super) fn settings(problem: &Problem, is_rough: bool) -> Settings {
    let data = problem.data;
    let shares = data.variables().measured().into_iter().map(|id| data.noise[id.0].absolute / data.sizes[id.0]);
    let mut settings = Settings::for_noise(shares.fold(f64::INFINITY, f64::min));
    if problem.is_exact() {
        settings.tolerance = Settings::EXACT.tolerance;
    }
    if is_rough { settings.rough(data.mean_interval()) } else { settings }
}
