//! The runs that might explain a window, and the choice among them.

use super::fit::{Attempt, FAR, Window, loss};
use super::{Estimator, WINDOW};
use crate::estimate::scenario::sample;
use crate::estimate::shooting::Unknown;
use crate::expr::{Expr, VarId};
use crate::model::{LocationId, Role, Timing, Variables};
use crate::numeric::median;
use crate::numeric::solver::Prior;
use crate::simulate::{RunState, seen_range};

/// A hidden state has a standard deviation of this share of its range, as one that is spread evenly over it does.
const SPREAD: f64 = 0.3;
/// Where the rows before have given an estimate of it, that share is smaller by this factor.
const CARRIED: f64 = 0.3;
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
    run: Attempt,
    penalty: f64,
}

/// A run that follows edges, and is yet to be fitted.
struct Seed {
    run: Attempt,
    unknowns: Vec<Unknown>,
    penalty: f64,
}

/// The robust chi-squared of a run, given each signal's standard deviation.
fn cost(run: &Attempt, spreads: &[f64]) -> f64 {
    run.residuals.iter().zip(spreads.iter().cycle()).map(|(residual, spread)| loss(residual / spread)).sum()
}

impl Estimator<'_> {
    /// The most likely run through a window. `previous` is an estimate for its first row, and `origin` the row from
    /// which clocks count without one.
    pub(super) fn best(&mut self, window: &Window, previous: Option<&RunState>, origin: usize) -> Option<Attempt> {
        let (mut candidates, mut places) = (Vec::new(), Vec::new());
        // Staying in one location is smooth to fit, and most windows hold no switch.
        for location in (0..self.automaton.locations.len()).map(LocationId) {
            let (guess, unknowns) = self.guess(window, location, previous, origin);
            let stay = self.fit(window, guess.clone(), &unknowns, false);
            let free = stay.as_ref().and_then(|stay| self.attempt(window, stay.start.clone(), true, |_| ()));
            let calm = free.as_ref().is_some_and(|free| free.switches == 0);
            let penalty = if calm { 0.0 } else { FOR_IGNORING_A_GUARD };
            places.push((guess, unknowns, calm, free));
            candidates.extend(stay.map(|run| Candidate { run, penalty }));
        }
        let settled = candidates.iter().any(|each| each.penalty == 0.0 && self.explains(&each.run, 0.0));
        let mut seeds = Vec::new();
        for (guess, unknowns, calm, free) in places {
            if !calm {
                seeds.extend(free.map(|run| Seed { run, unknowns: unknowns.clone(), penalty: 0.0 }));
            }
            if !(calm && settled) {
                seeds.extend(self.seeds(window, guess, unknowns));
            }
        }
        let noise: Vec<_> = self.signals.iter().map(|signal| signal.noise).collect();
        seeds.sort_by_cached_key(|seed| cost(&seed.run, &noise) as u64);
        for Seed { run, unknowns, penalty } in seeds.into_iter().take(MOST_SEEDS) {
            candidates.extend(self.fit(window, run.start, &unknowns, true).map(|run| Candidate { run, penalty }));
        }
        for candidate in &mut candidates {
            candidate.penalty += self.surprise(&candidate.run, previous);
        }
        self.choose(candidates)
    }

    /// Runs from one location that follow edges. They start from fits to the first rows, which precede most switches.
    fn seeds(&mut self, window: &Window, guess: RunState, mut unknowns: Vec<Unknown>) -> Vec<Seed> {
        let mut starts = Vec::new();
        if self.automaton.timing != Timing::Discrete && self.order > 1 {
            for rows in [self.order + 1, window.rows() / 2] {
                let head = self.window(window.trace, window.first, window.last.min(window.first + rows.max(1) - 1));
                starts.extend(self.fit(&head, guess.clone(), &unknowns, false).map(|run| run.start));
            }
        }
        let last = starts.pop().unwrap_or(guess);
        let timers = self.timers(last.location);
        let mut seed = |start, unknowns: &[Unknown], penalty| {
            Some(Seed { run: self.attempt(window, start, true, |_| ())?, unknowns: unknowns.to_vec(), penalty })
        };
        let mut seeds: Vec<_> =
            starts.into_iter().chain([last.clone()]).filter_map(|start| seed(start, &unknowns, 0.0)).collect();
        unknowns.push(Unknown { id: Variables::DWELL, prior: None });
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
            // The oldest past sample drops out before the next row reads it.
            let is_read = automaton.timing != Timing::Discrete || variables.past(id).is_some();
            let is_unknown = variables[signal].role == Role::State && is_read;
            let carried = previous.map(|previous| previous.values[id.0]);
            let mut prior = None;
            if let Role::Derivative { .. } = variable.role {
                prior = self.prior_of_derivative(location, id);
            } else if variables[signal].column.is_some() {
                let row = window.first.saturating_sub(steps);
                let nearest = (row..=window.last).find_map(|row| sample(window.trace, signal, row));
                state.values[id.0] = nearest.or(carried).unwrap_or(state.values[id.0]);
            } else if is_unknown {
                prior = Some(self.prior_of_hidden(location, id, carried));
            }
            state.values[id.0] = prior.map_or(state.values[id.0], |prior| prior.centre);
            unknowns.extend(is_unknown.then_some(Unknown { id, prior }));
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

    /// A derivative is likely as near 0 as training has seen it.
    fn prior_of_derivative(&self, location: LocationId, id: VarId) -> Option<Prior> {
        let seen = self.automaton.locations[location.0].seen.get(id.0)?;
        Some(Prior { centre: 0.0_f64.max(seen.low).min(seen.high), spread: seen_range(self.automaton, id)? })
    }

    /// A hidden state is likely near an estimate that was `carried` from the rows before, or else amid what training saw.
    fn prior_of_hidden(&self, location: LocationId, id: VarId, carried: Option<f64>) -> Prior {
        let seen = self.automaton.locations[location.0].seen.get(id.0).zip(seen_range(self.automaton, id));
        let Prior { centre, spread } = match seen {
            Some((seen, range)) => Prior { centre: seen.low.midpoint(seen.high), spread: SPREAD * range },
            None => Prior { centre: self.automaton.start.values[id.0], spread: self.engine.sizes[id.0] },
        };
        Prior { centre: carried.unwrap_or(centre), spread: if carried.is_some() { CARRIED * spread } else { spread } }
    }

    /// What a run pays for its switches, and for being where its location has not been.
    fn surprise(&self, run: &Attempt, previous: Option<&RunState>) -> f64 {
        let seen = &self.automaton.locations[run.end.location.0].seen;
        let outside = self.automaton.variables.memory().into_iter().filter_map(|id| {
            let (seen, value) = (seen.get(id.0)?, run.end.values[id.0]);
            Some(
                ((seen.low - value).max(value - seen.high).max(0.0) / (UNSEEN * seen_range(self.automaton, id)?))
                    .powi(2),
            )
        });
        let outside: f64 = outside.sum();
        let origin = match previous {
            Some(previous) if previous.location != run.start.location => FOR_LEAVING_THE_PREVIOUS,
            None if run.start.location != self.automaton.start.location => FOR_NOT_THE_START,
            _ => 0.0,
        };
        // It levels off, yet still prefers the nearer of two locations that are both far.
        let unseen = MOST_FOR_AN_UNSEEN_STATE * outside / (MOST_FOR_AN_UNSEEN_STATE + outside);
        origin + unseen + FOR_A_SWITCH * run.switches.min(2) as f64
    }

    /// The candidate with the least chi-squared and penalty. The closest fit says how large the noise is.
    fn choose(&self, candidates: Vec<Candidate>) -> Option<Attempt> {
        let spreads = candidates.iter().map(|candidate| self.spreads(&candidate.run));
        let spreads = spreads.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a.min(b)).collect())?;
        let cost = |run: &Attempt| cost(run, &spreads);
        let closest = candidates.iter().map(|each| &each.run).min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
        let variance = self.variance(closest, &spreads);
        let score = |candidate: &Candidate| cost(&candidate.run) / variance + candidate.penalty;
        candidates.into_iter().min_by(|a, b| score(a).total_cmp(&score(b))).map(|candidate| candidate.run)
    }

    /// The variance of a run's residuals in units of `spreads`. It is raised where they are correlated, as a model's
    /// own error is, since such residuals are worth fewer independent ones.
    fn variance(&self, run: &Attempt, spreads: &[f64]) -> f64 {
        let (mut cells, mut squares, mut steps, mut least) = (0, 0.0, 0.0, 0.0_f64);
        for (index, (signal, spread)) in self.signals.iter().zip(spreads).enumerate() {
            let scaled: Vec<_> = self.residuals_of(run, index).map(|r| r / spread).filter(|r| r.abs() < FAR).collect();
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
    pub(super) fn explains(&self, run: &Attempt, outliers: f64) -> bool {
        self.signals.iter().enumerate().all(|(index, signal)| {
            let far: Vec<_> =
                self.residuals_of(run, index).map(|residual| residual.abs() > FAR * signal.noise).collect();
            let count = far.iter().filter(|far| **far).count();
            // In a long window, a burst of ringing is one outlier.
            let burst = 2.max(far.len() / WINDOW * 2);
            count as f64 <= outliers * far.len() as f64 && !far.windows(burst).any(|rows| !rows.contains(&false))
        })
    }
}
