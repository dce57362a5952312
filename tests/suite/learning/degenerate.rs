//! Traces and specs from which little can be learned. Each gives a sensible model or a clear error.

use super::{EXACT, assert_matches, flows, shape};
use crate::plants;
use crate::recording::{Recording, learn, normal, seeded, try_learn};

const FIRST_ORDER: &str = "state x\nflow x' in matrix";
/// One of each kind, and none.
const SPECS: [&str; 4] = [FIRST_ORDER, "state x\nflow x'' in matrix", "state x\nflow x[k] in matrix", ""];

#[track_caller]
fn assert_refused(spec: &str, recordings: &[Recording], words: &str) {
    let error = try_learn(spec, recordings).map(|learned| learned.automaton.to_string()).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn pure_noise_has_one_mode() {
    let mut random = seeded(1);
    let noise = [Recording::of((0..500).map(|_| normal(&mut random)))];
    for spec in SPECS {
        assert_eq!(shape(&learn(spec, &noise).automaton), (1, 1, 0), "{spec}");
    }
}

#[test]
fn a_constant_signal_stays_constant() {
    for (spec, value) in SPECS.into_iter().flat_map(|spec| [(spec, 0.0), (spec, 3.7)]) {
        let constant = Recording::of([value; 100]);
        let automaton = learn(spec, std::slice::from_ref(&constant)).automaton;
        assert_eq!(shape(&automaton), (1, 1, 0));
        assert!(constant.error(&automaton) < 1e-12);
    }
}

#[test]
fn one_row_is_too_few() {
    SPECS.iter().for_each(|spec| assert_refused(spec, &[Recording::of([1.0])], "too few rows"));
}

#[test]
fn two_rows_are_too_few() {
    SPECS.iter().for_each(|spec| assert_refused(spec, &[Recording::of([1.0, 2.0])], "too few rows"));
}

#[test]
fn a_stub_among_good_traces_does_no_harm() {
    let mut plant = plants::heater();
    plant.training.extend([Recording::of([20.0]), Recording::of([f64::NAN; 30])]);
    assert_matches(&learn(plant.spec, &plant.training), &plant, EXACT);
}

#[test]
fn a_state_with_no_samples_is_refused() {
    assert_refused(FIRST_ORDER, &[Recording::of([f64::NAN; 50])], "`x` has no value in any row");
}

#[test]
fn time_that_stands_still_is_refused() {
    let frozen = Recording { time: vec![5.0; 50], ..Recording::of((0..50).map(f64::from)) };
    assert_refused(FIRST_ORDER, &[frozen], "time");
}

#[test]
fn a_term_with_a_pole_in_the_traces_is_left_out() {
    let ramp = [Recording::of((-50..50).map(|row| 0.25 * f64::from(row)))];
    for terms in ["1, 1/x", "1, log(x)"] {
        assert_eq!(flows(&learn(&format!("state x\nflow x' in linear {{ {terms} }}"), &ramp).automaton), ["0.25"]);
    }
}

#[test]
fn a_guard_term_with_a_pole_in_the_traces_does_no_harm() {
    let plant = plants::heater();
    let spec = format!("{}guard in linear {{ x, 1/(x - 15.2), log(x - 20) }}", plant.spec);
    assert_matches(&learn(&spec, &plant.training), &plant, EXACT);
}

#[test]
fn a_tolerance_of_zero_is_refused() {
    let plant = plants::heater();
    assert_refused(&format!("{}tolerance 0", plant.spec), &plant.training, "tolerance");
}

#[test]
fn a_tolerance_far_below_the_noise_is_named() {
    let plant = plants::heater();
    let said = match try_learn(&format!("{}tolerance 1e-9", plant.spec), &plant.noisy(0.01, 2)) {
        Ok(learned) => format!("{}\n{}", learned.automaton, learned.findings),
        Err(error) => error.to_string(),
    };
    assert!(said.contains("tolerance"), "{said}");
}

#[test]
fn huge_and_tiny_values_are_learned_or_named() {
    for unit in [1e100, 1e-100, 1e300, 1e-300] {
        let mut plant = plants::heater();
        for recording in plant.training.iter_mut().chain([&mut plant.fresh]) {
            *recording = recording.clone().distorted(|sample, _| unit * sample);
        }
        match try_learn(plant.spec, &plant.training) {
            Ok(learned) => assert_matches(&learned, &plant, EXACT),
            Err(error) => assert!(error.to_string().contains("`x`"), "{unit:e}: {error}"),
        }
    }
}
