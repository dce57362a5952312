//! Specs that give only roles, or that state physics: the model is grown, and chosen on held-out rows.

use modeforge::Automaton;
use modeforge::learn::Learned;
use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::Timing;

use super::{inequalities, shape};
use crate::recording::{Recording, learn, normal, seeded, try_learn};
use crate::systems::{self, Model, System, affine, is};

/// The noise of these tests, as a share of each signal's range.
const NOISE: f64 = 0.003;

/// The columns of a system's run, with no hidden signal among them.
fn recorded(system: &System) -> Recording {
    let variables = &system.automaton.variables;
    let named = |ids: Vec<_>| ids.into_iter().map(|id| (variables[id].name.clone(), system.truth.column(id).to_vec()));
    let (measured, inputs) = (named(variables.measured()).collect(), named(variables.inputs()).collect());
    Recording { time: system.truth.time().to_vec(), measured, inputs, modes: Vec::new() }
}

/// Learns from a noisy run, and checks that the model's free run is nearer to the clean one than the samples are.
#[track_caller]
fn grown(spec: &str, clean: &Recording) -> Learned {
    let learned = learn(spec, &[clean.clone().noisy(NOISE, &mut seeded(1))]);
    let trace = clean.trace(&learned.automaton.variables);
    let run = modeforge::simulate::simulate(&learned.automaton, &trace, Some(clean.time.len() / 4)).unwrap();
    let error = systems::worst_error(&learned.automaton, &trace, &run.trace, clean.time.len() / 4);
    assert!(error < 5.0 * NOISE, "the free run errs by {error:e}");
    learned
}

#[track_caller]
fn assert_parameter(automaton: &Automaton, name: &str, truth: f64) {
    let found = automaton.parameters.iter().find(|parameter| parameter.name == name).unwrap();
    let error = found.standard_error.unwrap();
    assert!((found.value - truth).abs() < 4.0 * error && error < 0.05 * truth, "{found:?}");
}

fn steps(time: f64) -> f64 {
    [0.2, 1.0, -0.7, 0.6, -1.0, 0.0, 0.9, -0.3, 0.4][(time / 9.0) as usize % 9]
}

#[test]
fn roles_are_enough_to_find_a_dead_time() {
    let automaton = grown("state outlet\ninput valve held", &recorded(&systems::pipe())).automaton;
    let times: Vec<f64> = automaton.variables.delayed().map(|(.., time)| time.eval(&[])).collect();
    assert!(matches!(times[..], [time] if (time - 3.7).abs() < 0.05), "{times:?}");
    assert_eq!(shape(&automaton), (1, 1, 0));
}

#[test]
fn a_stated_dead_time_and_its_formula_are_fitted_under_their_names() {
    let spec = "state outlet\ninput valve held\nparameter transport in 0.5 .. 8\nparameter lag in 1 .. 30\n\
                flow outlet' = (15 + 40*delay(valve, transport) - outlet)/lag";
    let automaton = grown(spec, &recorded(&systems::pipe())).automaton;
    assert_parameter(&automaton, "transport", 3.7);
    assert_parameter(&automaton, "lag", 4.0);
}

/// A room with a heater's core that no column holds, under a thermostat.
fn heated_room() -> Recording {
    let mut model = Model::new("room", Timing::Continuous, 0.25);
    let (room, core) = (model.state("room", 19.5), model.hidden("core", 25.0));
    let flow = |power: f64| {
        [(room, affine(0.5, [(0.04, core), (-0.09, room)])), (core, affine(power, [(-0.3, core), (0.3, room)]))]
    };
    let (on, off) = (model.location("on", flow(9.0)), model.location("off", flow(0.0)));
    model.edge(on, off, [vec![is(room, AtLeast, 21.0)]], []);
    model.edge(off, on, [vec![is(room, AtMost, 19.0)]], []);
    recorded(&model.run(600))
}

#[test]
fn a_relay_is_found_in_the_flow_of_a_stated_hidden_state() {
    let spec = "state room\nhidden core\nparameter transfer in 0.05 .. 2\n\
                flow room' = 0.5 + 0.04*core - 0.09*room\nflow core' = transfer*(room - core) + linear { 1 }";
    let automaton = grown(spec, &heated_room()).automaton;
    assert_parameter(&automaton, "transfer", 0.3);
    assert_eq!(shape(&automaton), (2, 2, 2));
    let thresholds = inequalities(&automaton).into_iter().map(|text| text[8..].parse::<f64>().unwrap());
    assert!(thresholds.zip([19.0, 21.0]).all(|(found, truth)| (found - truth).abs() < 0.05));
}

#[test]
fn a_direct_effect_of_an_input_is_no_switch() {
    let mut model = Model::new("cell", Timing::Continuous, 0.5);
    let (branch, current) = (model.hidden("branch", 0.0), model.input("current", true, steps));
    let voltage = model.signal("voltage", "voltage", modeforge::model::Role::Output, 0.0);
    let reading = affine(3.7, [(-0.03, current), (-1.0, branch)]);
    model.location("only", [(branch, affine(0.0, [(0.004, current), (-0.15, branch)])), (voltage, reading)]);
    let automaton = grown("state voltage\ninput current held", &recorded(&model.run(500))).automaton;
    assert_eq!(shape(&automaton), (1, 1, 0));
}

#[test]
fn a_disturbance_makes_no_mode_and_the_held_out_error_is_reported() {
    let (mut random, mut level, mut draught) = (seeded(3), 0.0, 0.0);
    let input: Vec<f64> = (0..1500).map(|row| steps(row as f64 / 3.0)).collect();
    let mut step = |drive: &f64| {
        let now = level + 0.005 * normal(&mut random);
        draught = 0.95 * draught + 0.002 * normal(&mut random);
        level += 0.1 * (drive - level) + draught;
        now
    };
    let recording =
        Recording { inputs: vec![("u".into(), input.clone())], ..Recording::of(input.iter().map(&mut step)) };
    let Learned { automaton, findings, .. } = learn("state x\ninput u held", &[recording]);
    assert_eq!(shape(&automaton), (1, 1, 0));
    // The disturbance alone moves the level by about 0.05.
    assert!(matches!(&findings.held_out[..], [x] if (0.03..0.08).contains(&x.error) && x.mean > 0.3));
}

#[test]
fn a_cap_on_the_modes_holds() {
    assert_eq!(
        shape(&learn("state room\nmodes at most 1", &[heated_room().noisy(NOISE, &mut seeded(1))]).automaton).0,
        1
    );
}

#[test]
fn symbolic_regression_beside_a_hidden_state_is_refused() {
    let spec = "state room\nhidden core\nflow room' = core - room\nflow core' in symbolic(room) { +, * }";
    let error = try_learn(spec, &[heated_room()]).unwrap_err().to_string();
    assert!(error.contains("a `symbolic` flow can't be learned beside hidden signals"), "{error}");
}

#[test]
fn thresholds_that_are_checked_at_rows_are_found_beside_a_formula() {
    let mut model = Model::new("scanned", Timing::Sampled, 0.1);
    let x = model.state("x", 19.0);
    let [on, off] =
        [("on", 3.1), ("off", 1.0)].map(|(name, heat)| model.location(name, [(x, affine(heat, [(-0.1, x)]))]));
    model.edge(on, off, [vec![is(x, AtLeast, 22.0)]], []);
    model.edge(off, on, [vec![is(x, AtMost, 18.0)]], []);
    let spec = "state x\nparameter loss in 0.01 .. 1\nflow x' = loss*(10 - x) + linear { 1 }\nswitching sampled";
    let automaton = learn(spec, &[model.record(&[19.0], 800).noisy(NOISE, &mut seeded(1))]).automaton;
    assert_eq!(shape(&automaton), (2, 2, 2));
    assert_parameter(&automaton, "loss", 0.1);
}

/// Two lags in a row, of which the first is hidden.
fn two_lags() -> Recording {
    let mut model = Model::new("lags", Timing::Continuous, 0.25);
    let (x, h, u) = (model.state("x", 0.1), model.hidden("h", 0.3), model.input("u", true, steps));
    model.location("only", [(x, affine(0.0, [(0.9, h), (-0.3, x)])), (h, affine(0.0, [(0.8, u), (-0.8, h)]))]);
    recorded(&model.run(600))
}

#[test]
fn a_hidden_state_with_listed_terms_gets_one_mode() {
    let spec = "state x\nhidden h\ninput u held\nflow h' in linear { h, u }\nflow x' in linear { x, h }";
    assert_eq!(shape(&grown(spec, &two_lags()).automaton), (1, 1, 0));
}

#[test]
fn a_stated_formula_stays_beside_an_open_flow() {
    let spec = "state x\nhidden h\ninput u held\nparameter lag in 0.5 .. 2\nflow h' = (u - h)/lag";
    assert_parameter(&grown(spec, &two_lags()).automaton, "lag", 1.25);
}

#[test]
fn exact_rows_of_a_dead_time_get_no_timer() {
    let automaton = learn("state outlet\ninput valve held", &[recorded(&systems::pipe())]).automaton;
    let times: Vec<f64> = automaton.variables.delayed().map(|(.., time)| time.eval(&[])).collect();
    assert!(matches!(times[..], [time] if (time - 3.7).abs() < 1e-4) && automaton.edges.is_empty(), "{times:?}");
}

#[test]
fn a_parameter_on_its_bound_or_left_open_is_named() {
    let advice = |parameters: &str, gain: &str| {
        let spec =
            format!("state x\nhidden h\ninput u held\n{parameters}\nflow h' = 0.8*(u - h)\nflow x' = {gain}*h - 0.3*x");
        learn(&spec, &[two_lags().noisy(NOISE, &mut seeded(1))]).findings.advice.join(" ")
    };
    assert!(advice("parameter g in 0.1 .. 0.8", "g").contains("`g` ended on its bound"));
    assert!(advice("parameter g, k in 0.1 .. 5", "g*k").contains("do not determine `g`"));
    assert_eq!(advice("parameter g in 0.1 .. 5", "g"), "");
}

#[test]
fn a_formula_that_is_never_finite_and_a_blank_column_are_errors() {
    let spec = "state x\nparameter g in 0.1 .. 10\nflow x' = g*log(-x - 50)";
    assert!(try_learn(spec, &[two_lags()]).unwrap_err().to_string().contains("do not stay finite"));
    let blank = two_lags().distorted(|_, _| f64::NAN);
    assert!(try_learn(spec, &[blank]).unwrap_err().to_string().contains("`x` has no value in any row"));
}

#[test]
fn a_dead_time_is_found_under_listed_terms() {
    let automaton = grown("state outlet\ninput valve held\nflow outlet' in matrix", &uneven_pipe()).automaton;
    let times: Vec<f64> = automaton.variables.delayed().map(|(.., time)| time.eval(&[])).collect();
    assert!(matches!(times[..], [time] if (time - 4.0).abs() < 0.05) && automaton.edges.is_empty(), "{times:?}");
}

/// A lag whose input arrives late, and steps at no fixed period.
fn uneven_pipe() -> Recording {
    let mut model = Model::new("pipe", Timing::Continuous, 0.5);
    let outlet = model.state("outlet", 0.0);
    let valve = model.input("valve", true, |time| steps(time / 2.0 + 3.0 * (0.11 * time).sin()));
    let arrived = model.delayed(valve, systems::num(4.0));
    model.location("only", [(outlet, affine(0.0, [(0.2, arrived), (-0.1, outlet)]))]);
    recorded(&model.run(700))
}

#[test]
fn noise_in_past_samples_makes_no_second_mode() {
    for seed in 0..4 {
        let (mut random, mut past) = (seeded(seed), [0.0; 2]);
        let input: Vec<f64> = (0..1500).map(|row| steps(row as f64 / 2.0)).collect();
        let mut step = |drive: &f64| {
            let now = past[0];
            past = [1.5 * past[0] - 0.7 * past[1] + 0.2 * drive, now];
            now + 0.02 * normal(&mut random)
        };
        let recording =
            Recording { inputs: vec![("u".into(), input.clone())], ..Recording::of(input.iter().map(&mut step)) };
        let spec = "state x\ninput u held\nflow x[k] in linear { 1, x[k-1], x[k-2], u[k-1] }";
        assert_eq!(shape(&learn(spec, &[recording]).automaton), (1, 1, 0));
    }
}

#[test]
fn an_input_that_follows_a_state_is_named() {
    let mut recording = Recording::of((0..200).map(|row| 4.0 + (-0.03 * f64::from(row)).exp()));
    recording.inputs.push(("u".into(), recording.measured[0].1.iter().map(|x| 15.0 - 3.0 * x).collect()));
    let advice = learn("state x\ninput u\nflow x' in matrix", &[recording]).findings.advice;
    assert!(advice[0].contains("`u = 15 - 3*x`"), "{advice:?}");
}
