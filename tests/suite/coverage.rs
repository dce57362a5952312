//! How often the truth lies within two standard errors of what is learned from noisy runs.
//!
//! `MODEFORGE_SEEDS=100 cargo test coverage -- --nocapture` prints the shares for that many draws of the noise.

use modeforge::Automaton;
use modeforge::model::{Equation, Mode};

use crate::plants::{self, Plant};
use crate::recording::try_learn;

const NOISE: f64 = 0.01;
const SEEDS: u64 = 20;
/// Honest errors cover 95%. With a few dozen estimates, which are correlated, chance may take that down to this.
const LEAST_SHARE: f64 = 0.8;
/// The root mean square miss of honest errors is 1. Far from that, they are too wide or mislead.
const MISS: std::ops::Range<f64> = 0.5..2.0;
/// Beyond this many standard errors a term is wrong, and no nearer than one that is absent.
const FAR: f64 = 10.0;

/// The distance from the truth, in standard errors, of each coefficient that a true equation has.
fn equation_misses(truth: &Equation, found: &Equation) -> Vec<f64> {
    let terms = found.value.terms();
    let miss = |(coefficient, term): (f64, _)| {
        let index = terms.iter().position(|(_, learned_term)| *learned_term == term)?;
        Some((terms[index].0 - coefficient).abs() / found.standard_errors.get(index)?)
    };
    truth.value.terms().into_iter().map(|term| miss(term).unwrap_or(f64::INFINITY)).collect()
}

/// The misses of each true mode's coefficients in the learned mode that is nearest to it.
fn coefficient_misses(truth: &Automaton, found: &Automaton) -> Vec<f64> {
    let nearest = |mode: &Mode| {
        let misses = |other: &Mode| -> Vec<f64> {
            mode.flow.iter().zip(&other.flow).flat_map(|(truth, found)| equation_misses(truth, found)).collect()
        };
        let total = |misses: &Vec<f64>| misses.iter().map(|miss| miss.min(FAR)).sum::<f64>();
        found.modes.iter().map(misses).min_by(|a, b| total(a).total_cmp(&total(b))).unwrap()
    };
    truth.modes.iter().flat_map(nearest).collect()
}

/// The miss of each true guard's first threshold in the nearest learned inequality of the same form.
fn threshold_misses(truth: &Automaton, found: &Automaton) -> Vec<f64> {
    let nearest = |edge: &modeforge::model::Edge| {
        let truth = &edge.guard.0[0][0];
        let all = found.edges.iter().flat_map(|edge| edge.guard.inequalities());
        let alike = all.filter(|inequality| {
            inequality.value == truth.value && inequality.comparison.is_above() == truth.comparison.is_above()
        });
        alike
            .filter_map(|inequality| Some((inequality.threshold - truth.threshold).abs() / inequality.standard_error?))
            .fold(f64::INFINITY, f64::min)
    };
    truth.edges.iter().map(nearest).collect()
}

/// Prints the share of misses within two standard errors, and says whether it and their size are as they should be.
fn is_honest(what: &str, misses: &[f64]) -> bool {
    let share = misses.iter().filter(|miss| **miss <= 2.0).count() as f64 / misses.len() as f64;
    let finite: Vec<f64> = misses.iter().copied().filter(|miss| miss.is_finite()).collect();
    let size = (finite.iter().map(|miss| miss * miss).sum::<f64>() / finite.len() as f64).sqrt();
    let (count, absent) = (misses.len(), misses.len() - finite.len());
    println!("{what}: {:.0}% of {count} covered, {absent} absent, root mean square miss {size:.2}", 100.0 * share);
    share >= LEAST_SHARE && MISS.contains(&size)
}

fn assert_covers(plant: &Plant) {
    let truth = Automaton::new(plant.model.parts.clone()).unwrap();
    let seeds = std::env::var("MODEFORGE_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let learn = |seed| try_learn(plant.spec, &plant.noisy(NOISE, seed)).unwrap().automaton;
    let learned: Vec<Automaton> = (0..seeds).map(learn).collect();
    let kinds = [("coefficients", coefficient_misses as fn(_, _) -> _), ("thresholds", threshold_misses)];
    let honest = kinds.map(|(kind, misses)| {
        let misses: Vec<f64> = learned.iter().flat_map(|found| misses(&truth, found)).collect();
        is_honest(&format!("{} {kind}", truth.name), &misses)
    });
    assert_eq!(honest, [true; 2]);
}

#[test]
fn standard_errors_cover_the_heater() {
    assert_covers(&plants::heater());
}

#[test]
fn standard_errors_cover_the_ball() {
    assert_covers(&plants::ball());
}

#[test]
fn standard_errors_cover_the_servo() {
    assert_covers(&plants::servo());
}

#[test]
fn standard_errors_cover_the_tanks() {
    assert_covers(&plants::tanks());
}
