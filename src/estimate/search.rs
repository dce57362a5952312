//! The search for a model's best parameters from a poor first guess.
//!
//! Short intervals keep a wrong model in step with the traces, so their cost has few local minima. Each fit begins
//! there and goes on to ever longer ones. Fits from scattered values follow, until one leaves only noise or several agree.

use rayon::prelude::*;

use super::samples::{Span, rows, subset};
use super::shooting::Settings;
use super::stage::{AT_NOISE, Fitter, Stage};
use crate::model::Timing;
use crate::numeric::solver::Stop;
use crate::numeric::{least_by, mean};

/// The search fits this many rows, in spans of at most that many. The best result is then fitted to all.
const SEARCH_ROWS: usize = 3000;
const SPAN_ROWS: usize = 1100;
/// Traces with up to this many times as many are searched whole, which costs less than a second fit.
const NEARLY_ALL: f64 = 1.5;
/// If those rows prove to have missed something, the search is repeated with this many times more.
const MORE_ROWS: usize = 4;
/// The first values that are tried at most, and at a time. A fixed batch makes the result free of the thread count.
const MOST_STARTS: usize = 32;
const BATCH: usize = 2;
/// The search ends once this many fits have come within that share of the best error.
const AGREEING: usize = 4;
const SAME_ERROR: f64 = 0.01;
/// A parameter without bounds is tried up to this factor above and below its guess.
const SCATTER: f64 = 10.0;
/// The steps at one horizon of the search.
const BRIEF: Stop = Stop { steps: 12, gain: 3e-3, chance: 1.0 };
/// The last fit ends when a step gains less than a twentieth of one independent sample.
const THOROUGH: Stop = Stop { steps: 300, gain: 1e-5, chance: 0.05 };
/// Runs that err by this share of a signal's standard deviation, and that many times more than shorter ones, are out
/// of step with the traces. Fitting them would favour a flat line.
const LOST: f64 = 0.5;
const LOST_GROWTH: f64 = 2.0;
/// The rounds of a scan for thresholds that only a scan can place.
const FINE_ROUNDS: usize = 4;

/// A fit at ever longer horizons.
#[derive(Clone)]
pub(crate) struct Climb {
    /// That of the longest horizon at which runs stay in step with the traces.
    pub stage: Stage,
    /// The logarithm of the error at the two longest horizons. The least is the best.
    pub score: f64,
    pub at_noise: bool,
}

impl Fitter<'_, '_> {
    fn scan_rounds(&self) -> usize {
        if self.engine.automaton.timing == Timing::Continuous { 1 } else { FINE_ROUNDS }
    }

    /// Whether runs of `shorter` leave only noise, and longer ones can't. Where guards are checked now and then, the
    /// least error can put a switch off by a whole check, and every later one with it.
    fn has_slipped(&self, stage: &Stage, shorter: &Stage) -> bool {
        let automaton = self.engine.automaton;
        (automaton.timing != Timing::Continuous && !automaton.edges.is_empty())
            && shorter.horizon >= self.samples.time_scale
            && self.error(&shorter.solution) < AT_NOISE
            && self.error(&stage.solution) > AT_NOISE * self.error(&shorter.solution)
    }

    fn is_lost(&self, stage: &Stage, shorter: &Stage) -> bool {
        let errors = self.errors(&stage.solution).into_iter().zip(self.errors(&shorter.solution));
        errors
            .zip(&self.samples.signals)
            .any(|((error, before), signal)| error > LOST * signal.deviation && error > LOST_GROWTH * before)
    }

    /// Improves a stage by steps, and by scans of what steps can't move.
    pub fn refine(&self, stage: &mut Stage, spans: &[Span], scans: bool) {
        self.improve(stage, BRIEF);
        if scans && !self.is_at_noise(&stage.solution) {
            let moved = self.scan(stage, self.scan_rounds());
            // The locations were chosen for other values.
            if moved || self.engine.automaton.locations.len() > 1 {
                *stage = self.stage(&stage.solution.parameters, spans, stage.horizon, Some(stage));
                self.improve(stage, BRIEF);
            }
        }
    }

    /// Better first values for a model of several modes. Wrong guards force wrong flows, and the two then hold each
    /// other in place. So the flows are fitted alone, to intervals of a few rows that each stay in the location that
    /// suits them, and the thresholds are then scanned.
    fn flows_first(&self, values: &[f64], spans: &[Span]) -> Vec<f64> {
        /// An interval has this many rows for each unknown of its start and one more, so that few hold a switch.
        const ROWS_AN_UNKNOWN: usize = 3;
        /// The locations are chosen and the flows fitted so many times in turn, as in k-means.
        const ROUNDS: usize = 3;
        let staying = Fitter { settings: Settings { follows_edges: false, ..self.settings }, ..*self };
        let horizon = ROWS_AN_UNKNOWN * (self.engine.automaton.variables.memory().len() + 1);
        let mut stage = staying.stage(values, spans, horizon, None);
        for _ in 1..ROUNDS {
            staying.improve(&mut stage, BRIEF);
            stage = staying.stage(&stage.solution.parameters, spans, horizon, None);
        }
        staying.improve(&mut stage, BRIEF);
        let Stage { intervals, solution, .. } = &mut stage;
        *solution = self.solve(intervals, |solver| solver.begin(solution.parameters.clone(), solution.starts.clone()));
        // A threshold that was scanned while another was far off is scanned again.
        for _ in 0..2 {
            self.scan(&mut stage, self.scan_rounds());
        }
        stage.solution.parameters
    }

    /// Fits at each of `horizons` in turn, from these `values`.
    pub fn climb(&self, values: &[f64], spans: &[Span], horizons: &[usize]) -> Climb {
        let mut stage = self.stage(values, spans, horizons[0], None);
        self.refine(&mut stage, spans, true);
        let mut errors = vec![self.error(&stage.solution)];
        for (level, &horizon) in horizons.iter().enumerate().skip(1) {
            let mut longer = self.stage(&stage.solution.parameters, spans, horizon, Some(&stage));
            self.refine(&mut longer, spans, level == 1 || self.scan_rounds() > 1);
            if self.has_slipped(&longer, &stage) {
                errors.resize(horizons.len(), errors[level - 1]);
                break;
            }
            errors.push(self.error(&longer.solution));
            if self.is_lost(&longer, &stage) {
                errors.resize(horizons.len(), errors[level]);
                break;
            }
            stage = longer;
        }
        log::debug!("errors {errors:.3?} at {:.5?}", stage.solution.parameters);
        let score = mean(errors.iter().rev().take(2).map(|error| error.ln()));
        let at_noise = errors.iter().rev().take(2).all(|error| *error < AT_NOISE) && self.is_at_noise(&stage.solution);
        Climb { stage, score, at_noise }
    }

    /// The best fit to `spans` from the `guess`, and from up to `most` other values of the `scattered` parameters.
    pub fn explore(&self, guess: &[f64], scattered: &[usize], spans: &[Span], most: usize) -> Climb {
        let horizons = self.horizons(spans);
        let climb = |start: usize| {
            // Short intervals leave hidden states so free that they may lead astray, so every other fit passes them over.
            let skipped = if start % 2 == 1 { horizons.len().saturating_sub(2) } else { 0 };
            let mut values = self.scatter(guess, scattered, start.saturating_sub(1));
            // Where guards give no derivatives, the flows come first in half of the fits, and elsewhere in a quarter.
            let (automaton, has_flat_guards) = (self.engine.automaton, self.scan_rounds() > 1);
            if automaton.modes.len() > 1 && (start % 4 == 2 || has_flat_guards && start.is_multiple_of(2)) {
                values = self.flows_first(&values, spans);
            }
            self.climb(&values, spans, &horizons[skipped..])
        };
        let mut climbs: Vec<Climb> = Vec::new();
        for first in (0..if scattered.is_empty() { BATCH } else { most.max(BATCH) }).step_by(BATCH) {
            climbs.par_extend((first..first + BATCH).into_par_iter().map(climb));
            let best = least_by(&climbs, |climb| climb.score).expect("errors are never NaN");
            let agrees = |climb: &&Climb| {
                let ratio = self.error(&climb.stage.solution) / self.error(&best.stage.solution);
                climb.stage.horizon == best.stage.horizon && ratio.ln().abs() < SAME_ERROR
            };
            let agreeing = climbs.iter().filter(agrees).count();
            // Many fits agree on a flat line.
            let mut errors = self.errors(&best.stage.solution).into_iter().zip(&self.samples.signals);
            let follows = errors.any(|(error, signal)| error < LOST * signal.deviation);
            if agreeing >= AGREEING && follows || climbs.iter().any(|climb| climb.at_noise) {
                break;
            }
        }
        least_by(climbs, |climb| climb.score).expect("errors are never NaN")
    }

    /// The best fit to all rows, and whether it converged. `self` makes the last runs, and `rough` those of the search.
    pub fn search(&self, rough: &Fitter, guess: &[f64], scattered: &[usize]) -> (Stage, bool) {
        let spans = self.samples.spans();
        let attempt = |guess: &[f64], most: usize, length: usize| {
            let is_all = rows(&spans) as f64 <= NEARLY_ALL * most as f64;
            let searched = if is_all { spans.clone() } else { subset(&spans, most, length) };
            let found = rough.explore(guess, scattered, &searched, MOST_STARTS);
            let horizons = self.horizons(&spans);
            let first = horizons.partition_point(|rows| *rows <= found.stage.horizon / 4).saturating_sub(1);
            let whole = if is_all {
                found.clone()
            } else {
                rough.climb(&found.stage.solution.parameters, &spans, &horizons[first..])
            };
            (found, whole)
        };
        let (found, mut whole) = attempt(guess, SEARCH_ROWS, SPAN_ROWS);
        if found.at_noise && !whole.at_noise {
            let again = attempt(&whole.stage.solution.parameters, MORE_ROWS * SEARCH_ROWS, MORE_ROWS * SPAN_ROWS).1;
            whole = if again.score < whole.score { again } else { whole };
        }
        if !whole.at_noise && rows(&spans) <= MORE_ROWS * SEARCH_ROWS {
            // A threshold that few switches show, and the first location of a trace, were chosen for other values.
            let mut again = whole.stage.clone();
            rough.refine(&mut again, &spans, true);
            if rough.error(&again.solution) < rough.error(&whole.stage.solution) {
                whole.stage = again;
            }
        }
        self.finish(whole.stage)
    }

    /// Fits a stage until it converges, and says whether it did.
    pub fn finish(&self, mut stage: Stage) -> (Stage, bool) {
        let Stage { intervals, solution, .. } = &mut stage;
        *solution = self.solve(intervals, |solver| solver.begin(solution.parameters.clone(), solution.starts.clone()));
        let converged = self.improve(&mut stage, THOROUGH);
        (stage, converged)
    }

    /// The first values of try number `point`. The first is the `guess`, and the others fill the ranges evenly, by the
    /// additive recurrence of Roberts (2018), which begins in the middle.
    fn scatter(&self, guess: &[f64], scattered: &[usize], point: usize) -> Vec<f64> {
        /// The iteration for the generalised golden ratio gains a bit each time.
        const ROUNDS: usize = 50;
        let ratio = (0..ROUNDS).fold(2.0_f64, |ratio, _| (1.0 + ratio).powf(1.0 / (scattered.len() + 1) as f64));
        let mut values = guess.to_vec();
        for (&index, axis) in scattered.iter().zip(1..).filter(|_| point > 0) {
            let (range, share) = (self.ranges[index], (0.5 + (point - 1) as f64 * ratio.powi(-axis)).fract());
            let [low, high] = [range.low, range.high].map(|bound| range.coordinate(bound));
            let (around, side) = (|size: f64, share: f64| size * SCATTER.powf(2.0 * share - 1.0), 2.0 * share - 1.0);
            let value = if (high - low).is_finite() {
                range.value(low + share * (high - low))
            } else if let Some([least, most]) = self.crossed_between(index) {
                least + share * (most - least)
            } else if self.is_delay(index) {
                share * 2.0 * range.size
            } else if guess[index] == 0.0 {
                let sign = if range.low == 0.0 { 1.0 } else { side };
                around(self.natural_size(index), side.abs()).copysign(sign)
            } else {
                around(guess[index], share)
            };
            values[index] = value.clamp(range.low, range.high);
        }
        values
    }
}
