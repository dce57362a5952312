//! The runs that might explain a window, and the choice among them.

use super::fit::{FAR, Trial, Unknown, Window, loss};
use super::{Estimator, WINDOW};
use crate::expr::{Expr, VarId};
use crate::model::{LocationId, Role, Timing, Variables};
use crate::numeric::median;
use crate::simulate::integrator::seen_range;
use crate::simulate::{RunState, sample};

/// Finite differences step by this share of a value's scale: far above the integrator's error, and still linear.
const NUDGE: f64 = 1e-5;
/// A derivative is never nudged by more than this share of its range.
const LARGEST_NUDGE: f64 = 1e-2;
/// A timer that ran before the window is tried as running out at these shares of it.
const TIMER_STARTS: [f64; 5] = [0.01, 0.25, 0.5, 0.75, 0.99];
/// Only this many runs that follow edges are fitted, the closest first. A small model has no more.
const MOST_SEEDS: usize = 12;

// What a run pays for an unlikely story, in units of chi-squared: 4 is worth two standard deviations.
const FOR_A_SWITCH: f64 = 2.0;
const FOR_A_TIMER: f64 = 4.0;
const FOR_IGNORING_A_GUARD: f64 = 6.0;
const FOR_LEAVING_THE_PREVIOUS: f64 = 6.0;
const MOST_FOR_AN_UNSEEN_STATE: f64 = 5.0;
/// Only breaks ties.
const FOR_NOT_THE_START: f64 = 1e-3;
/// A state costs 1 when it is this share of its range outside what its location has seen.
const UNSEEN: f64 = 0.05;

/// A fitted run, and what it pays besides its residuals.
struct Candidate {
    trial: Trial,
    penalty: f64,
}

/// A run that follows edges, and is yet to be fitted.
struct Seed {
    trial: Trial,
    unknowns: Vec<Unknown>,
    penalty: f64,
}

/// The robust chi-squared of a run, given each signal's standard deviation.
fn cost(trial: &Trial, spreads: &[f64]) -> f64 {
    trial.residuals.iter().zip(spreads.iter().cycle()).map(|(residual, spread)| loss(residual / spread)).sum()
}

impl Estimator<'_> {
    /// The most likely run through a window. `previous` is an estimate for its first row, and `origin` the row from
    /// which clocks count without one.
    pub(super) fn best(&mut self, window: &Window, previous: Option<&RunState>, origin: usize) -> Option<Trial> {
        let (mut candidates, mut places) = (Vec::new(), Vec::new());
        // Staying in one location is smooth to fit, and most windows hold no switch.
        for location in (0..self.automaton.locations.len()).map(LocationId) {
            let (guess, unknowns) = self.guess(window, location, previous, origin);
            let stay = self.fit(window, guess.clone(), &unknowns, false);
            let free = stay.as_ref().and_then(|stay| self.trial(window, stay.start.clone(), true, |_| ()));
            let calm = free.as_ref().is_some_and(|free| free.switches == 0);
            let penalty = if calm { 0.0 } else { FOR_IGNORING_A_GUARD };
            places.push((guess, unknowns, calm, free));
            candidates.extend(stay.map(|trial| Candidate { trial, penalty }));
        }
        let settled = candidates.iter().any(|each| each.penalty == 0.0 && self.explains(&each.trial, 0.0));
        let mut seeds = Vec::new();
        for (guess, unknowns, calm, free) in places {
            if !calm {
                seeds.extend(free.map(|trial| Seed { trial, unknowns: unknowns.clone(), penalty: 0.0 }));
            }
            if !(calm && settled) {
                seeds.extend(self.seeds(window, guess, unknowns));
            }
        }
        let noise: Vec<_> = self.signals.iter().map(|signal| signal.noise).collect();
        seeds.sort_by_cached_key(|seed| cost(&seed.trial, &noise) as u64);
        for Seed { trial, unknowns, penalty } in seeds.into_iter().take(MOST_SEEDS) {
            candidates.extend(self.fit(window, trial.start, &unknowns, true).map(|trial| Candidate { trial, penalty }));
        }
        for candidate in &mut candidates {
            candidate.penalty += self.surprise(&candidate.trial, previous);
        }
        self.choose(candidates)
    }

    /// Runs from one location that follow edges. They start from fits to the first rows, which precede most switches.
    fn seeds(&mut self, window: &Window, guess: RunState, mut unknowns: Vec<Unknown>) -> Vec<Seed> {
        let mut starts = Vec::new();
        if self.automaton.timing != Timing::Discrete && self.order > 1 {
            for rows in [self.order + 1, window.rows() / 2] {
                let head = self.window(window.trace, window.first, window.last.min(window.first + rows.max(1) - 1));
                starts.extend(self.fit(&head, guess.clone(), &unknowns, false).map(|trial| trial.start));
            }
        }
        let last = starts.pop().unwrap_or(guess);
        let timers = self.timers(last.location);
        let mut seed = |start, unknowns: &[Unknown], penalty| {
            Some(Seed { trial: self.trial(window, start, true, |_| ())?, unknowns: unknowns.to_vec(), penalty })
        };
        let mut seeds: Vec<_> =
            starts.into_iter().chain([last.clone()]).filter_map(|start| seed(start, &unknowns, 0.0)).collect();
        let nudge = NUDGE * window.duration() / window.rows() as f64;
        unknowns.push(Unknown { variable: Variables::DWELL.0, nudge, prior: None });
        for (timer, share) in timers.iter().flat_map(|timer| TIMER_STARTS.map(|share| (timer, share))) {
            let mut start = last.clone();
            start.values[Variables::DWELL.0] = (timer - share * window.duration().min(*timer)).max(0.0);
            seeds.extend(seed(start, &unknowns, FOR_A_TIMER));
        }
        seeds
    }

    /// The values of `dwell` at which a guard of the location, that is linear in `dwell` alone, changes.
    fn timers(&self, location: LocationId) -> Vec<f64> {
        let inequalities = self.automaton.edges_from(location).flat_map(|(_, edge)| edge.guard.inequalities());
        let timers = inequalities.filter(|each| each.value.variables() == [Variables::DWELL]).filter_map(|each| {
            let Expr::Const(slope) = each.value.derivative(Variables::DWELL) else { return None };
            Some((each.threshold - each.value.eval(&[0.0; 2])) / slope)
        });
        timers.collect()
    }

    /// A first guess at the state in the window's first row, and the values in it that are to be fitted.
    fn guess(
        &self,
        window: &Window,
        location: LocationId,
        previous: Option<&RunState>,
        origin: usize,
    ) -> (RunState, Vec<Unknown>) {
        let (automaton, variables) = (self.automaton, &self.automaton.variables);
        let mut state = RunState::new(location, automaton.start.values.clone());
        let mut unknowns = Vec::new();
        for (id, variable) in variables.iter() {
            let (signal, steps) = variables.signal(id);
            if let Role::Derivative { .. } = variable.role {
                let unknown = self.hidden(window, location, id);
                state.values[id.0] = unknown.prior.map_or(state.values[id.0], |(likely, _)| likely);
                unknowns.push(unknown);
            } else if variables[signal].column.is_some() {
                let row = window.first.saturating_sub(steps);
                let nearest = (row..=window.last).find_map(|row| sample(window.trace, signal, row));
                let carried = previous.map(|previous| previous.values[id.0]);
                state.values[id.0] = nearest.or(carried).unwrap_or(state.values[id.0]);
                // The oldest past sample drops out before the next row reads it.
                let is_read = automaton.timing != Timing::Discrete || variables.past(id).is_some();
                if variables[signal].role == Role::State && is_read {
                    unknowns.push(self.hidden(window, location, id));
                }
            }
        }
        let elapsed = window.trace.time()[window.first] - window.trace.time()[origin];
        state.values[Variables::DWELL.0] = match previous {
            Some(previous) if previous.location == location => previous.dwell(),
            Some(_) => 0.0,
            None => elapsed,
        };
        // Rows closer than the period don't all have a check, so the phase matters.
        let time = &window.trace.time()[window.first..=window.last];
        let spacing = median(time.windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(0.0);
        if automaton.timing == Timing::Sampled && spacing < 0.75 * automaton.period {
            state.until_check = (0.5 * spacing - elapsed).rem_euclid(automaton.period) - 0.5 * spacing;
        }
        (state, unknowns)
    }

    /// A value to be fitted. A derivative is likely as near 0 as training has seen it.
    fn hidden(&self, window: &Window, location: LocationId, id: VarId) -> Unknown {
        let (signal, steps) = self.automaton.variables.signal(id);
        let scale = self.signals.iter().find(|each| each.id == signal).map_or(1.0, |signal| signal.scale);
        if !matches!(self.automaton.variables[id].role, Role::Derivative { .. }) {
            return Unknown { variable: id.0, nudge: NUDGE * scale, prior: None };
        }
        let nudge = NUDGE * scale / window.duration().max(self.automaton.period).powi(steps as i32);
        let known = self.automaton.locations[location.0].seen.get(id.0).zip(seen_range(self.automaton, id));
        Unknown {
            variable: id.0,
            nudge: known.map_or(nudge, |(_, range)| nudge.min(LARGEST_NUDGE * range)),
            prior: known.map(|(seen, range)| (0.0_f64.max(seen.low).min(seen.high), range)),
        }
    }

    /// What a run pays for its switches, and for being where its location has not been.
    fn surprise(&self, trial: &Trial, previous: Option<&RunState>) -> f64 {
        let seen = &self.automaton.locations[trial.end.location.0].seen;
        let outside = self.automaton.variables.memory().into_iter().filter_map(|id| {
            let (seen, value) = (seen.get(id.0)?, trial.end.values[id.0]);
            Some(
                ((seen.low - value).max(value - seen.high).max(0.0) / (UNSEEN * seen_range(self.automaton, id)?))
                    .powi(2),
            )
        });
        let outside: f64 = outside.sum();
        let origin = match previous {
            Some(previous) if previous.location != trial.start.location => FOR_LEAVING_THE_PREVIOUS,
            None if trial.start.location != self.automaton.start.location => FOR_NOT_THE_START,
            _ => 0.0,
        };
        // It levels off, yet still prefers the nearer of two locations that are both far.
        let unseen = MOST_FOR_AN_UNSEEN_STATE * outside / (MOST_FOR_AN_UNSEEN_STATE + outside);
        origin + unseen + FOR_A_SWITCH * trial.switches.min(2) as f64
    }

    /// The candidate with the least chi-squared and penalty. The closest fit says how large the noise is.
    fn choose(&self, candidates: Vec<Candidate>) -> Option<Trial> {
        let spreads = candidates.iter().map(|candidate| self.spreads(&candidate.trial));
        let spreads = spreads.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.min(b)).collect())?;
        let cost = |trial: &Trial| cost(trial, &spreads);
        let closest = candidates.iter().map(|each| &each.trial).min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
        let variance = self.variance(closest, &spreads);
        let score = |candidate: &Candidate| cost(&candidate.trial) / variance + candidate.penalty;
        candidates.into_iter().min_by(|a, b| score(a).total_cmp(&score(b))).map(|candidate| candidate.trial)
    }

    /// The variance of a run's residuals in units of `spreads`. It is raised where they are correlated, as a model's
    /// own error is, since such residuals are worth fewer independent ones.
    fn variance(&self, trial: &Trial, spreads: &[f64]) -> f64 {
        let (mut cells, mut squares, mut steps, mut least) = (0, 0.0, 0.0, 0.0_f64);
        for (index, (signal, spread)) in self.signals.iter().zip(spreads).enumerate() {
            let scaled: Vec<_> =
                self.residuals_of(trial, index).map(|r| r / spread).filter(|r| r.abs() < FAR).collect();
            cells += scaled.len();
            squares += scaled.iter().map(|r| r * r).sum::<f64>();
            steps += scaled.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>();
            least = least.max((signal.resolution / spread).powi(2));
        }
        let freedom = cells.saturating_sub(self.automaton.variables.memory().len()) as f64;
        if freedom == 0.0 {
            return 1.0;
        }
        // (1 + ρ) / (1 - ρ), with the correlation ρ of neighbours taken from the size of the steps.
        let inflation = (4.0 * squares / steps - 1.0).min(freedom / 3.0).max(1.0);
        (inflation * squares / freedom).max(least)
    }

    /// Whether a run stays within each signal's tolerance, but for this share of lone outliers.
    pub(super) fn explains(&self, trial: &Trial, outliers: f64) -> bool {
        self.signals.iter().enumerate().all(|(index, signal)| {
            let far: Vec<_> =
                self.residuals_of(trial, index).map(|residual| residual.abs() > FAR * signal.noise).collect();
            let count = far.iter().filter(|far| **far).count();
            // In a long window, a burst of ringing is one outlier.
            let burst = 2.max(far.len() / WINDOW * 2);
            count as f64 <= outliers * far.len() as f64 && !far.windows(burst).any(|rows| !rows.contains(&false))
        })
    }
}
