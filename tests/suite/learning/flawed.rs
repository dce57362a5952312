//! Noise, glitches, missing cells and coarse sensors.

use super::{EXACT, assert_matches};
use crate::plants::{self, Plant};
use crate::recording::{Recording, even, learn};

/// The mean error of a free run, as a share of the range, with noise of about 1%.
const ROUGH: f64 = 0.03;
/// Lone rows of the first trace.
const SPOILED: [usize; 5] = [37, 111, 204, 305, 433];

fn assert_glitches_are_set_aside(plant: &Plant, noise: f64, allowed: f64) {
    let mut training = plant.noisy(noise, 1);
    for (row, jump) in SPOILED.into_iter().zip([3.0, -2.0, 40.0, -1.5, 9999.0]) {
        training[0].measured[0].1[row] += jump;
    }
    let learned = learn(plant.spec, &training);
    assert_matches(&learned, plant, allowed);
    assert_eq!(learned.findings.glitches, SPOILED.len());
    assert!(learned.findings.stray_switches.is_empty());
}

fn assert_missing_cells_are_counted(plant: &Plant, noise: f64, allowed: f64) {
    let mut training = plant.noisy(noise, 2);
    let missing: Vec<usize> = SPOILED.into_iter().chain([0, 499]).chain(250..258).collect();
    missing.iter().for_each(|row| training[0].measured[0].1[*row] = f64::NAN);
    let learned = learn(plant.spec, &training);
    assert_matches(&learned, plant, allowed);
    assert_eq!((learned.findings.missing_cells, learned.findings.glitches), (missing.len(), 0));
    assert!(learned.findings.stray_switches.is_empty());
}

#[test]
fn glitches_in_exact_rows_make_no_mode_or_edge() {
    [plants::heater(), plants::ball()].iter().for_each(|plant| assert_glitches_are_set_aside(plant, 0.0, EXACT));
}

#[test]
fn glitches_in_noisy_rows_make_no_mode_or_edge() {
    [plants::heater(), plants::ball()].iter().for_each(|plant| assert_glitches_are_set_aside(plant, 0.005, ROUGH));
}

#[test]
fn missing_cells_in_exact_rows_make_no_mode_or_edge() {
    [plants::tanks(), plants::ball()].iter().for_each(|plant| assert_missing_cells_are_counted(plant, 0.0, EXACT));
}

#[test]
fn missing_cells_in_noisy_rows_make_no_mode_or_edge() {
    [plants::tanks(), plants::ball()].iter().for_each(|plant| assert_missing_cells_are_counted(plant, 0.005, ROUGH));
}

#[test]
fn noise_is_measured_and_breeds_no_mode() {
    for plant in [plants::heater(), plants::servo()] {
        let training = plant.noisy(0.01, 3);
        let learned = learn(plant.spec, &training);
        assert_matches(&learned, &plant, ROUGH);
        let samples =
            |recordings: &[Recording]| recordings.iter().flat_map(|r| r.measured[0].1.clone()).collect::<Vec<_>>();
        let (noisy, clean) = (samples(&training), samples(&plant.training));
        let variance = noisy.iter().zip(&clean).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / clean.len() as f64;
        let ratio = learned.automaton.accuracy[0].noise / variance.sqrt();
        assert!((0.8..1.25).contains(&ratio), "{ratio}");
    }
}

#[test]
fn the_steps_of_a_coarse_sensor_are_no_switches() {
    for (plant, step) in [(plants::heater(), 0.0625), (plants::heater(), 0.5), (plants::ball(), 0.01)] {
        let quantised = |recording: &Recording| recording.clone().distorted(|sample, _| (sample / step).round() * step);
        assert_matches(&learn(plant.spec, &plant.training.iter().map(quantised).collect::<Vec<_>>()), &plant, ROUGH);
    }
}

#[test]
fn a_state_may_be_logged_at_half_the_rate() {
    let mut plant = plants::tanks();
    for recording in &mut plant.training {
        recording.measured[1].1.iter_mut().skip(1).step_by(2).for_each(|sample| *sample = f64::NAN);
    }
    assert_matches(&learn(plant.spec, &plant.training), &plant, 1e-3);
}

#[test]
fn a_loggers_marks_for_no_value_make_no_mode_or_edge() {
    let plant = plants::heater();
    let (mut training, marked) = (plant.noisy(0.005, 4), [0, 100, 101, 102, 300, 301, 499]);
    marked.iter().for_each(|row| training[0].measured[0].1[*row] = -999.0);
    let learned = learn(plant.spec, &training);
    assert_matches(&learned, &plant, ROUGH);
    assert_eq!(learned.findings.glitches, marked.len());
}

#[test]
fn a_long_pause_of_the_logger_makes_no_edge() {
    let mut plant = plants::heater();
    let time = even(5400, 0.1);
    plant.training = vec![plant.model.record_at(&[15.2], [&time[..400], &time[5000..]].concat()).unwrap()];
    for noise in [0.0, 0.005] {
        assert_matches(&learn(plant.spec, &plant.noisy(noise, 5)), &plant, EXACT + 3.0 * noise);
    }
}

#[test]
fn noisy_traces_may_differ_in_their_periods() {
    let mut plant = plants::heater();
    let record = |(start, rows, period)| plant.model.record_at(&[start], even(rows, period)).unwrap();
    plant.training = [(15.0, 3000, 0.01), (19.0, 200, 0.4)].map(record).into();
    let learned = learn(plant.spec, &plant.noisy(0.007, 6));
    assert_matches(&learned, &plant, ROUGH);
    assert_eq!(learned.findings.unexplained_rows, 0);
}

#[test]
fn biased_probes_leave_no_spare_mode() {
    let plant = plants::servo();
    for seed in 0..5 {
        assert_matches(&learn(plant.spec, &plant.noisy(0.001, seed)), &plant, ROUGH);
    }
}
