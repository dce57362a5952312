//! Ordinary data on which tools for system identification often fail.

use modeforge::expr::{Expr, rounded};
use modeforge::model::Comparison::AtLeast;
use modeforge::model::{LocationId, Timing, Variables};
use modeforge::spec::Domain;
use modeforge::{Automaton, Spec};
use rand::Rng;

use super::{EXACT, assert_matches, flows, inequalities, recover};
use crate::plants::{self, Plant};
use crate::recording::{Recording, learn, seeded};
use crate::systems::{Model, affine, is, num};

/// Recordings of the heater, each of a few rows and from a start of its own.
fn snippets(plant: &mut Plant, noise: f64) -> Vec<Recording> {
    let mut random = seeded(1);
    let snippet = |index: usize| {
        plant.model.parts.start.location = LocationId(index % 2);
        let recording = plant.model.record(&[random.random_range(17.7..22.3)], random.random_range(8..16));
        recording.distorted(|sample, _| sample + noise * crate::recording::normal(&mut random))
    };
    (0..300).map(snippet).collect()
}

#[test]
fn hundreds_of_very_short_recordings() {
    let mut plant = plants::heater();
    plant.training = snippets(&mut plant, 0.0);
    assert_matches(&learn(plant.spec, &plant.training), &plant, EXACT);
}

#[test]
fn hundreds_of_very_short_noisy_recordings() {
    let mut plant = plants::heater();
    plant.training = snippets(&mut plant, 0.02);
    assert_matches(&learn(plant.spec, &plant.training), &plant, 0.05);
}

#[test]
fn scales_that_differ_by_many_orders() {
    let mut plant = plants::tanks();
    for recording in plant.training.iter_mut().chain([&mut plant.fresh]) {
        for ((_, samples), unit) in recording.measured.iter_mut().zip([1e9, 1e-12]) {
            samples.iter_mut().for_each(|sample| *sample *= unit);
        }
    }
    assert_eq!(flows(&recover(&plant).automaton)[1], "-0.53*a; 6.7e-22*a - 0.23*b");
}

#[test]
fn a_flow_that_changes_at_a_fixed_time() {
    let mut model = Model::new("ageing", Timing::Continuous, 0.05);
    let x = model.state("x", 0.0);
    let before = model.location("before", [(x, affine(1.3, [(-0.21, x)]))]);
    let after = model.location("after", [(x, affine(0.4, [(-0.37, x)]))]);
    model.edge(before, after, [vec![is(Variables::TIME, AtLeast, 7.33)]], []);
    let plant = Plant::new(model, "state x\nflow x' in matrix", &[[0.5], [3.1], [9.7], [-2.0]], 300);
    assert!(inequalities(&recover(&plant).automaton)[0].ends_with(">= 7.33"));
}

fn slow_plant() -> Plant {
    let mut model = Model::new("slow", Timing::Continuous, 1.0);
    let (x, u) = (model.state("x", 0.0), model.input("u", true, |t| (t / 37.0).floor() % 2.0));
    model.location("only", [(x, affine(0.0, [(-0.0013, x), (0.021, u)]))]);
    Plant::new(model, "state x\ninput u\nflow x' in matrix", &[[2.0], [5.0]], 1000)
}

#[test]
fn a_slow_plant_driven_by_a_square_wave() {
    assert_eq!(flows(&recover(&slow_plant()).automaton), ["-0.0013*x + 0.021*u"]);
}

#[test]
fn a_slow_noisy_plant_driven_by_a_square_wave() {
    let plant = slow_plant();
    assert_matches(&learn(plant.spec, &plant.noisy(0.01, 2)), &plant, 0.01);
}

fn sawtooth() -> Plant {
    let mut model = Model::new("neuron", Timing::Continuous, 0.02);
    let x = model.state("x", 0.0);
    let charge = model.location("charge", [(x, affine(2.3, [(-0.9, x)]))]);
    model.edge(charge, charge, [vec![is(x, AtLeast, 1.87)]], [(x, num(0.23))]);
    Plant::new(model, "state x\nflow x' in matrix", &[[0.0], [1.1], [0.6]], 400)
}

#[test]
fn a_signal_with_jumps() {
    let learned = recover(&sawtooth());
    assert_eq!(inequalities(&learned.automaton), ["x >= 1.87"]);
    assert_eq!(learned.findings.glitches, 0);
}

#[test]
fn a_noisy_signal_with_jumps() {
    let plant = sawtooth();
    assert_matches(&learn(plant.spec, &plant.noisy(0.01, 3)), &plant, 0.03);
}

/// Reads an expression over the heater's state, as a spec would.
fn parsed(text: &str) -> Expr {
    let spec = Spec::parse(&format!("state x\nflow x' in linear {{ {text} }}"), "printed").unwrap();
    let Domain::Linear(terms) = &spec.flows[0].domain else { unreachable!() };
    terms[0].clone()
}

#[test]
fn the_printed_equations_behave_as_the_saved_model() {
    // A large offset makes the terms of a flow nearly cancel, so that every printed digit counts.
    let plant = plants::heater();
    let shifted = |recording: &Recording| recording.clone().distorted(|sample, _| sample + 101_325.0);
    let learned = learn(plant.spec, &plant.noisy(0.002, 4).iter().map(shifted).collect::<Vec<_>>()).automaton;
    let saved = Automaton::from_json(&learned.to_json(), "model.json").unwrap();
    let (shown, mut typed) = (learned.to_string(), saved.clone().into_definition());
    let sides = shown.lines().filter_map(|line| line.trim().strip_prefix("x' = "));
    typed.modes.iter_mut().zip(sides).for_each(|(mode, side)| {
        mode.flow[0] = modeforge::model::Equation::new(mode.flow[0].target, parsed(side));
    });
    let guards = shown.lines().filter_map(|line| line.split_once(" when x ")?.1.split_whitespace().nth(1));
    typed.edges.iter_mut().zip(guards).for_each(|(edge, text)| edge.guard.0[0][0].threshold = text.parse().unwrap());
    assert_ne!(typed, *saved);
    let fresh = shifted(&plant.fresh);
    let errors = (fresh.error(&saved), fresh.error(&Automaton::new(typed).unwrap()));
    assert!((errors.0 - errors.1).abs() < EXACT, "{errors:?}");
}

fn with_column(noise: f64, column: impl Fn(&[f64]) -> Vec<f64>) {
    let mut plant = plants::heater();
    plant.training = plant.noisy(noise, 5);
    for recording in plant.training.iter_mut().chain([&mut plant.fresh]) {
        recording.measured.push(("other".into(), column(&recording.measured[0].1)));
    }
    assert_matches(&learn("", &plant.training), &plant, EXACT + 3.0 * noise);
}

#[test]
fn a_constant_column() {
    for (noise, value) in [(0.0, 0.0), (0.0, 101.3), (0.005, 101.3)] {
        with_column(noise, |x| vec![value; x.len()]);
    }
}

#[test]
fn identical_columns() {
    [0.0, 0.005].into_iter().for_each(|noise| with_column(noise, <[f64]>::to_vec));
}

#[test]
fn repeated_times_at_events() {
    // As a Modelica tool writes the sawtooth: a row before and a row after each jump, both at its instant.
    let mut plant = sawtooth();
    let goal = 2.3 / 0.9;
    for recording in &mut plant.training {
        let samples = &mut recording.measured[0].1;
        for row in (1..samples.len()).rev() {
            if samples[row] < samples[row - 1] {
                let instant = recording.time[row - 1] + ((goal - samples[row - 1]) / (goal - 1.87)).ln() / 0.9;
                recording.time.splice(row..row, [instant; 2]);
                samples.splice(row..row, [1.87, 0.23]);
            }
        }
    }
    assert_eq!(recover(&plant).automaton.timing, Timing::Continuous);
}

#[test]
fn files_with_six_digits() {
    for plant in [plants::heater(), plants::ball(), plants::servo(), plants::tanks()] {
        let printed = |recording: &Recording| recording.clone().distorted(|sample, _| rounded(sample, 6));
        let training: Vec<Recording> = plant.training.iter().map(printed).collect();
        [plant.spec, ""].iter().for_each(|spec| assert_matches(&learn(spec, &training), &plant, 1e-3));
    }
}

#[test]
fn the_stated_error_is_that_of_a_simulation() {
    let step = Recording::of((-300..500).map(|row| 1.0 - (-0.02 * f64::from(row.max(0))).exp()));
    for seed in 0..3 {
        let noisy = [step.clone().noisy(0.01, &mut seeded(seed))];
        let learned = learn("state x\nflow x' in matrix", &noisy);
        let (stated, found) = (learned.findings.free_run[0].2, noisy[0].error(&learned.automaton));
        assert!(stated < 0.02 && found < 0.02, "{stated} is stated, and {found} found");
    }
}

#[test]
fn a_ball_that_comes_to_rest_stays_on_the_floor() {
    let model = Model::from(crate::systems::resting_ball().automaton.into_definition());
    let plant = Plant::new(model, "state h\nflow h'' in matrix", &[[2.0, 0.0], [1.3, 0.0], [1.6, 0.5]], 600);
    let error = plant.fresh.error(&learn(plant.spec, &plant.training).automaton);
    assert!(error < 1e-3, "{error}");
}
