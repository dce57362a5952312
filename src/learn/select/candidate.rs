//! What a model's errors and its size are worth against each other.

use super::bench::{Bench, Fit};
use super::modes::with_modes;
use super::validate::Validation;
use super::{FINEST, Search};
use crate::Automaton;
use crate::estimate::record::TOLERANCE_IN_SIGMAS;
use crate::learn::propose::blueprint::Blueprint;
use crate::model::Variables;
use crate::numeric::{least_by, mean};

/// Scores are logarithms of the error that is not noise, so each constant below is a share of that error.
/// Two fits of one model to slightly different rows differ by this much.
pub(super) const CHANCE: f64 = 0.025;
/// A parameter costs little, since held-out rows already show what it overfits.
const PARAMETER: f64 = 0.02;
/// A state or a timer has a free start in each interval, with which it can follow a disturbance.
const STATE: f64 = 0.04;
/// A kink, a switch or a product is the best of hundreds that were tried on all rows, and extrapolates worse.
const NONLINEARITY: f64 = 0.13;
/// A run that goes wild on slightly wider inputs outweighs all but a great gain.
const UNSAFE: f64 = 0.5;
/// The weights of the errors of the fit, early in held-out blocks, and in the whole of those. The later ones are
/// nearer to real use, but vary more by chance.
const WEIGHTS: [f64; 3] = [0.7, 0.2, 0.1];
/// A term stays if it gains this share of what the Bayesian information criterion asks. Held-out rows judge the rest.
const TERM_PRICE: f64 = 0.4;

/// A model that has been fitted and validated.
pub(super) struct Candidate {
    /// The fit that it is judged by.
    pub fit: Fit,
    /// Its fit at the longest horizon at which runs stay in step with the traces, if that is another.
    pub in_step: Option<Fit>,
    pub validation: Validation,
    pub modes: usize,
    /// The weighted logarithm of its errors, and the price of its size.
    error: f64,
    price: f64,
    /// Whether it leaves only noise, or keeps to the spec's tolerances.
    pub is_enough: bool,
}

impl Candidate {
    /// The least is the best.
    pub fn score(&self) -> f64 {
        self.error + self.price
    }

    /// Whether it is better for its size, and no worse but by chance.
    pub fn beats(&self, rival: &Self) -> bool {
        self.score() < rival.score() - CHANCE && self.error < rival.error + CHANCE
    }

    /// The standard error of the difference between two scores, from how it varies among the held-out blocks.
    pub fn doubt(&self, other: &Self, bench: &Bench) -> f64 {
        let pairs = self.validation.blocks.iter().zip(&other.validation.blocks);
        let differences: Vec<f64> = pairs.map(|(a, b)| bench.excess(a) - bench.excess(b)).collect();
        let centre = mean(differences.iter().copied());
        let variance = mean(differences.iter().map(|difference| (difference - centre).powi(2)));
        if differences.len() > 1 { (variance / (differences.len() - 1) as f64).sqrt() } else { 0.0 }
    }

    pub fn log(&self) {
        let Self { fit, validation: Validation { early, whole, .. }, .. } = self;
        let (score, piece) = (self.score(), fit.blueprint.pieces.last().map_or("", String::as_str));
        let (rows, errors, size) =
            (fit.stage.horizon, &fit.errors, (fit.blueprint.size(), fit.blueprint.nonlinearities()));
        log::info!(
            "score {score:.3}: {rows} rows {errors:.4?}, held out {early:.4?} {whole:.4?}, size {size:?}: {piece}"
        );
    }
}

pub(super) fn price(blueprint: &Blueprint) -> f64 {
    let live = blueprint.live();
    let states =
        blueprint.definition.variables.memory().into_iter().chain([Variables::DWELL]).filter(|id| live[id.0]).count();
    PARAMETER * blueprint.size() as f64 + STATE * states as f64 + NONLINEARITY * blueprint.nonlinearities() as f64
}

impl Search<'_> {
    /// Fits a model at ever longer horizons, prunes it, and validates it.
    ///
    /// `short_errors` are its parent's at the shortest horizon.
    pub(super) fn complete(&self, mut fit: Fit, short_errors: Option<&[f64]>) -> Candidate {
        let bench = &self.bench;
        let short_errors =
            short_errors.filter(|_| fit.stage.horizon > bench.horizons[0]).unwrap_or(&fit.errors).to_vec();
        let mut in_step = None;
        for &horizon in &bench.horizons[bench.horizons.partition_point(|each| *each <= fit.stage.horizon)..] {
            let longer = bench.at(&fit, horizon);
            let shorter = std::mem::replace(&mut fit, longer);
            if in_step.is_none() && !bench.is_in_step(&fit.errors) {
                in_step = Some(shorter);
            }
        }
        let in_step = in_step.filter(|_| !bench.is_in_step(&fit.errors)).map(|fit| bench.pruned(fit, TERM_PRICE));
        let fit = bench.pruned(fit, TERM_PRICE);
        let fitted = bench.excess(&bench.capped(&fit.errors));
        let judge = |fit: Fit| {
            let validation = self.folds.validate(bench, &fit, &short_errors);
            let held_out = |errors: &[f64]| if errors.is_empty() { fitted } else { bench.excess(errors) };
            let (early, whole) = (held_out(&validation.early), held_out(&validation.whole));
            // The longest runs say nothing of a model once they are out of step, as all are with a chaotic plant.
            let errors = [if in_step.is_some() { fitted.min(whole) } else { fitted }, early, whole];
            let error: f64 = errors.iter().zip(WEIGHTS).map(|(error, weight)| weight * error).sum();
            Candidate {
                error: error + if self.folds.is_safe(bench, &fit) { 0.0 } else { UNSAFE },
                price: price(&fit.blueprint),
                modes: with_modes(&fit.blueprint.bare()).modes.len(),
                is_enough: in_step.is_none() && self.is_enough(&fit),
                in_step: in_step.clone(),
                fit,
                validation,
            }
        };
        let fits = [fit].into_iter().chain(in_step.clone());
        least_by(fits.map(judge), Candidate::score).expect("scores are never NaN")
    }

    fn is_enough(&self, fit: &Fit) -> bool {
        let tolerated = self.bench.samples.signals.iter().zip(&fit.errors).all(|(signal, error)| {
            let stated = self.spec.tolerance.iter().find(|(id, _)| *id == signal.id);
            *error <= stated.map_or(FINEST * signal.size, |(_, tolerance)| tolerance / TOLERANCE_IN_SIGMAS)
        });
        tolerated || self.bench.with(&fit.blueprint, &[], |fitter| fitter.is_at_noise(&fit.stage.solution))
    }

    /// A finished model as a candidate. Its numbers stay, so it has the advantage of having seen the held-out rows.
    pub(super) fn rival(&self, automaton: &Automaton) -> Candidate {
        let fit = self.bench.begin(Blueprint::new(automaton.clone().into_definition(), Vec::new()));
        let flows = automaton.modes.iter().flat_map(|mode| &mode.flow);
        let equations = flows.chain(automaton.edges.iter().flat_map(|edge| &edge.reset)).map(|each| &each.value);
        let guards = automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()).map(|each| &each.value);
        let numbers: usize = equations.chain(guards).map(|value| value.terms().len()).sum();
        let switches = automaton.modes.len() - 1 + usize::from(automaton.edges.iter().any(|edge| edge.from == edge.to));
        let price = price(&fit.blueprint) + PARAMETER * numbers as f64 + NONLINEARITY * switches as f64;
        let rival = Candidate { price, ..self.complete(fit, None) };
        rival.log();
        rival
    }
}
