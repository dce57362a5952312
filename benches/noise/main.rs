//! Prints the modes found and the free-run error on known systems as noise grows: `cargo bench --bench noise`.
//!
//! Each cell has the fewest and most modes over the seeds, and the median error. The error is the mean distance of a
//! free run from the true run at a new start, as a share of its range. The warm-up is exact, so it is the model's alone.

#![allow(dead_code, reason = "the tests use the rest of their modules")]

#[path = "../../tests/suite/plants.rs"]
mod plants;
#[path = "../../tests/suite/recording.rs"]
mod recording;
#[path = "../../tests/suite/systems.rs"]
mod systems;

/// The noise's standard deviation, in percent of each signal's range.
const LEVELS: [f64; 6] = [0.0, 0.1, 0.5, 1.0, 2.0, 5.0];
const SEEDS: u64 = 5;

fn cell(plant: &plants::Plant, level: f64) -> String {
    let trial = |seed| match recording::try_learn(plant.spec, &plant.noisy(level / 100.0, seed)) {
        Ok(learned) => (learned.automaton.modes.len(), plant.fresh.error(&learned.automaton)),
        Err(_) => (0, f64::INFINITY),
    };
    let (mut modes, mut errors): (Vec<usize>, Vec<f64>) = (0..SEEDS).map(trial).unzip();
    modes.sort_unstable();
    errors.sort_by(f64::total_cmp);
    let (fewest, most) = (modes[0], modes[modes.len() - 1]);
    let modes = if fewest == most { most.to_string() } else { format!("{fewest} to {most}") };
    format!("{modes}, {:.1e}", errors[errors.len() / 2])
}

fn main() {
    let plants = [plants::heater(), plants::ball(), plants::servo(), plants::tanks()];
    let heads =
        plants.each_ref().map(|plant| format!("{} ({})", plant.model.parts.name, plant.model.parts.modes.len()));
    println!("| Noise | {} |\n|---|{}", heads.join(" | "), "---|".repeat(plants.len()));
    for level in LEVELS {
        println!("| {level}% | {} |", plants.each_ref().map(|plant| cell(plant, level)).join(" | "));
    }
}
