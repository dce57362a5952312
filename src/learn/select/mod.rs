//! Grows a model piece by piece from the best with no switch, and selects on held-out rows.

mod bench;
mod candidate;
mod children;
mod findings;
mod finish;
mod modes;
mod numbers;
mod screen;
mod segments;
mod validate;

use std::sync::atomic::Ordering;

use rayon::prelude::*;

use self::bench::Bench;
use self::candidate::{CHANCE, Candidate};
use self::finish::Grown;
use self::validate::Folds;
use super::Progress;
use super::prepare::{Data, thin};
use super::propose::bases::bases;
use super::propose::blueprint::Blueprint;
use crate::estimate::samples::Samples;
use crate::expr::VarId;
use crate::model::Timing;
use crate::numeric::{least_by, median};
use crate::{Automaton, Result, Spec, Trace};

/// The search works on about this many rows. The winner is then fitted to all.
const SEARCH_ROWS: usize = 3200;
/// The search's rough runs and brief fits can't tell apart errors below this share of a signal's range.
const FINEST: f64 = 1e-4;
/// The rows times unknowns that all fits together may have. It is some ten seconds of one core.
const BUDGET: usize = 400_000_000;
/// The search ends after this many models in a row whose children are no better than the best.
const PATIENCE: usize = 3;
/// The first values that are tried for the parameters of a spec.
const TRIES: usize = 8;
/// The tolerances of two models that both leave only noise are within this factor.
const AS_TIGHT: f64 = 1.5;
/// Two routes to one model end with scores this near.
const SAME_SCORE: f64 = 0.01;

struct Search<'a> {
    spec: &'a Spec,
    bench: Bench<'a>,
    folds: Folds,
}

/// The model that predicts held-out rows best for its size.
///
/// `None` if the `rival` is as good, or if no model has as many modes as the spec asks for. With a rival goes whether
/// its flows leave only noise. Then so must the model that replaces it.
pub(super) fn grow(data: &Data, rival: Option<(&Automaton, bool)>, progress: Progress) -> Result<Option<Grown>> {
    let (spec, thinned) = (&data.spec, thin(data));
    let traces = thinned.as_ref().unwrap_or(&data.traces);
    let mut samples = Samples::new(traces, &spec.variables.measured());
    for signal in &mut samples.signals {
        signal.noise = signal.noise.max(FINEST * signal.size).max(slip(spec, traces, signal.id));
        signal.least_scale = signal.noise;
    }
    let bench = Bench::new(samples, SEARCH_ROWS);
    log::info!("time scale {}, horizons {:?}", bench.samples.time_scale, bench.horizons);
    let search = Search { spec, folds: Folds::new(&bench, &spec.variables.inputs()), bench };
    let pool = search.pool(progress);
    let wins = |best: &&Candidate| {
        rival.is_none_or(|(rival, is_settled)| (best.is_enough || !is_settled) && best.beats(&search.rival(rival)))
    };
    let best = search.simplest(&pool).filter(wins);
    let Some(best) = best else { return Ok(None) };
    progress("fitting the best model to all rows");
    log::info!("chosen after {} of work: {}", search.work(), best.fit.blueprint.pieces.join("; "));
    let grown = finish::finish(data, &search.bench, best, &pool)?;
    // The search saw averages of some of the rows, so on noisy rows its verdict must hold for all of them.
    let falls_short = |(rival, _): (&Automaton, bool)| {
        grown.automaton.accuracy.iter().zip(&rival.accuracy).any(|(new, old)| {
            old.tolerance > FINEST * data.sizes[old.signal.0] && new.tolerance > AS_TIGHT * old.tolerance
        })
    };
    let is_worse = rival.filter(|(_, is_settled)| *is_settled).is_some_and(falls_short);
    Ok((!is_worse).then_some(grown))
}

/// The error that sampled switching may leave in the right model. Where a run passes a threshold near a check, the
/// least change puts its switch a row off, and the signal by about what it moves in a row.
fn slip(spec: &Spec, traces: &[Trace], id: VarId) -> f64 {
    let moves = traces.iter().flat_map(|trace| trace.column(id).windows(2)).map(|pair| (pair[1] - pair[0]).abs());
    if spec.timing == Some(Timing::Sampled) { median(moves).unwrap_or(0.0) } else { 0.0 }
}

impl Search<'_> {
    fn work(&self) -> usize {
        self.bench.work.load(Ordering::Relaxed)
    }

    fn best<'p>(&self, pool: &'p [Candidate]) -> Option<&'p Candidate> {
        least_by(pool.iter().filter(|each| self.spec.modes.contains(&each.modes)), |each| each.score())
    }

    /// The best of the models with the fewest nonlinearities that are within one standard error of the best of all.
    fn simplest<'p>(&self, pool: &'p [Candidate]) -> Option<&'p Candidate> {
        let best = self.best(pool)?;
        let is_near = |each: &&Candidate| each.score() <= best.score() + each.doubt(best, &self.bench);
        let rank = |each: &&Candidate| (each.fit.blueprint.nonlinearities(), each.score());
        let near = pool.iter().filter(|each| self.spec.modes.contains(&each.modes)).filter(is_near);
        near.min_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("scores are never NaN"))
    }

    /// All models that were validated. The best that has not been grown yet is grown next.
    fn pool(&self, progress: Progress) -> Vec<Candidate> {
        progress("fitting models with no switch");
        let begin = |base: Blueprint| match self.spec.parameters.iter().all(|parameter| parameter.fixed) {
            true => self.bench.begin(base),
            false => self.bench.explore(base, TRIES),
        };
        let bases = bases(self.spec, &self.bench.samples).into_par_iter();
        let mut pool: Vec<Candidate> = bases.map(|base| self.complete(begin(base), None)).collect();
        pool.iter().for_each(Candidate::log);
        let (roots, mut misses, mut waiting) = (pool.len(), 0, (0..pool.len()).collect::<Vec<_>>());
        while misses < PATIENCE && self.work() < BUDGET {
            let (bar, is_done) = self.best(&pool).map_or((f64::INFINITY, false), |best| (best.score(), best.is_enough));
            // How a base does says little of how its children will, so each gets its turn.
            let rank = |index: &usize| if *index < roots { f64::MIN } else { pool[*index].score() };
            let Some(next) = least_by(waiting.iter().copied(), rank).filter(|_| !is_done) else { break };
            waiting.retain(|index| *index != next);
            progress("growing the model");
            log::info!("growing {}", pool[next].fit.blueprint.pieces.join("; "));
            let children = self.children(&pool[next]);
            let has_paid = children.iter().any(|child| child.score() < bar - CHANCE);
            misses = if next < roots || has_paid { 0 } else { misses + 1 };
            for child in children {
                child.log();
                let is_new = pool.iter().all(|each| (each.score() - child.score()).abs() > SAME_SCORE);
                waiting.extend(is_new.then_some(pool.len()));
                pool.push(child);
            }
        }
        pool
    }
}
