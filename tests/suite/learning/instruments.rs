//! Traces as oscilloscopes, cameras and battery cyclers record them: from plants that lie outside the spec.

use modeforge::model::Comparison::{AtLeast, AtMost, Less};
use modeforge::model::Timing;
use modeforge::simulate::simulate;

use super::{assert_matches, inequalities, shape};
use crate::plants::{self, Plant};
use crate::recording::{Recording, even, learn, normal, seeded};
use crate::systems::{Model, affine, is, num};

/// The root mean square error of a free run after a warm-up, as a share of the range.
fn error(automaton: &modeforge::Automaton, measured: &Recording, truth: &Recording, warmup: usize) -> f64 {
    let run = simulate(automaton, &measured.trace(&automaton.variables), Some(warmup)).unwrap();
    let (name, truth) = &truth.measured[0];
    let found = run.trace.column(automaton.variables.find(name).unwrap());
    let squares: f64 = truth.iter().zip(found).skip(warmup).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / (truth.len() - warmup) as f64).sqrt() / crate::recording::range(truth)
}

/// With noise that the bandwidth has smoothed, and then only `levels` steps across the range.
fn on_a_scope(recording: &Recording, levels: f64, seed: u64) -> Recording {
    let (mut random, mut noise) = (seeded(seed), 0.0);
    recording.clone().distorted(|sample, range| {
        noise = 0.9 * noise + 0.1 * normal(&mut random);
        ((sample / range * levels + noise).round()) * range / levels
    })
}

#[test]
fn a_capture_with_thousands_of_rows_a_cycle_and_few_levels_shows_its_two_modes() {
    let mut plant = plants::heater();
    let [training, fresh] = [18.3, 19.9].map(|start| plant.model.record_at(&[start], even(12_000, 0.003)).unwrap());
    let learned = learn(plant.spec, &[on_a_scope(&training, 12.0, 1)]);
    assert_eq!(shape(&learned.automaton), (2, 2, 2));
    assert_eq!(learned.findings.unexplained_rows, 0);
    // The last 64 rows of the warm-up hold one level, and would not tell the mode.
    let error = error(&learned.automaton, &on_a_scope(&fresh, 12.0, 2), &fresh, 1500);
    assert!(error < 0.04, "the free run errs by {error}");
}

#[test]
fn a_staircase_with_no_noise_is_not_taken_for_exact() {
    let training = plants::heater().model.record_at(&[18.3], even(6000, 0.006)).unwrap();
    let learned =
        learn("state x\nflow x' in linear { 1, x }\n", &[training.distorted(|x, _| (x / 0.06).round() * 0.06)]);
    assert_eq!(shape(&learned.automaton), (2, 2, 2));
}

#[test]
fn a_ball_with_few_rough_rows_a_bounce_is_no_spring() {
    let mut plant = plants::ball();
    plant.training =
        [[2.3, 0.0], [1.1, 4.3]].map(|start| plant.model.record_at(&start, even(100, 0.05)).unwrap()).into();
    let learned = learn("state h\nflow h'' in linear { 1, h, h' }\n", &plant.noisy(0.03, 1));
    assert_eq!(shape(&learned.automaton), (1, 1, 1));
    assert!(plant.fresh.error(&learned.automaton) < 0.08);
}

/// A cell whose voltage jumps with the current, and then moves by a law that is not linear.
fn cell() -> Plant {
    let mut model = Model::new("cell", Timing::Continuous, 1.0);
    let v = model.state("v", 0.0);
    let current = model.input("i", true, |t| [0.0, 2.0, 2.0, 2.0, 0.0, -3.0, -3.0][(t / 60.0) as usize % 7]);
    let square = modeforge::expr::Expr::Var(v).pow(2.0).scaled(-0.002);
    let rest = model.location("rest", [(v, num(0.0))]);
    let charge = model.location("charge", [(v, affine(-0.018, [(0.013, v)]) + square)]);
    let drain = model.location("drain", [(v, num(-0.0033))]);
    let jump = |by: f64| [(v, affine(by, [(1.0, v)]))];
    model.edge(rest, charge, [vec![is(current, AtLeast, 1.0)]], jump(0.1));
    model.edge(rest, drain, [vec![is(current, AtMost, -1.5)]], jump(-0.15));
    model.edge(charge, rest, [vec![is(current, Less, 1.0)]], jump(-0.1));
    model.edge(drain, rest, [vec![is(current, AtLeast, -1.5)]], jump(0.15));
    Plant::new(model, "state v\ninput i held\nflow v' in linear { 1 }\nmodes at most 3\n", &[[3.2], [3.3]], 1300)
}

#[test]
fn the_levels_of_a_held_input_are_modes_with_guards_between_them() {
    let plant = cell();
    let learned = learn(plant.spec, &plant.noisy(0.001, 1));
    assert_matches(&learned, &plant, 0.06);
    for inequality in learned.automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()) {
        let is_clear = [-3.0, 0.0, 2.0].iter().all(|level| (inequality.threshold - level).abs() > 0.3);
        assert!(is_clear, "{:?}", inequalities(&learned.automaton));
    }
}

#[test]
fn a_small_disturbance_does_not_turn_a_thermostat_into_a_clock() {
    let mut plant = plants::heater();
    for (seed, pace) in [(1, 1.1), (2, 1.3), (3, 0.9), (4, 1.5)] {
        let mut model = Model::new("disturbed", Timing::Continuous, 0.1);
        let x = model.state("x", 0.0);
        let draught = model.input("draught", false, move |t| 0.06 * (pace * t).sin());
        let on = model.location("on", [(x, affine(8.13, [(-0.317, x), (1.0, draught)]))]);
        let off = model.location("off", [(x, affine(2.71, [(-0.193, x), (1.0, draught)]))]);
        model.edge(on, off, [vec![is(x, AtLeast, 22.37)]], []);
        model.edge(off, on, [vec![is(x, AtMost, 17.61)]], []);
        plant.training = vec![model.record(&[18.0], 1000)];
        let learned = learn(plant.spec, &plant.noisy(0.006, seed)).automaton;
        assert_eq!(shape(&learned), (2, 2, 2));
        for guard in learned.edges.iter().flat_map(|edge| edge.guard.inequalities()) {
            assert_eq!(learned.variables.print(&guard.value), "x");
            assert!([22.37, 17.61].iter().any(|threshold| (guard.threshold - threshold).abs() < 0.1));
        }
    }
}
