//! What must change the result, and what must not.

use modeforge::learn::Learned;
use modeforge::model::Timing;

use super::{EXACT, assert_matches, shape};
use crate::plants::{self, Plant};
use crate::recording::{Recording, learn, try_learn};

/// The trace and rows of each segment.
fn spans(learned: &Learned) -> Vec<[usize; 3]> {
    learned.segments.iter().map(|segment| [segment.trace, segment.first_row, segment.last_row]).collect()
}

fn assert_units_do_not_matter(plant: &Plant, noise: f64) {
    let training = plant.noisy(noise, 1);
    let plain = learn(plant.spec, &training);
    for (second, unit, offset) in [(3600.0, 1.8, 459.67), (1e-6, -1e-9, 0.0), (1.0, 1e7, -3e10)] {
        let convert = |recording: &Recording| Recording {
            time: recording.time.iter().map(|time| second * (time + 1000.0)).collect(),
            ..recording.clone().distorted(|sample, _| unit * sample + offset)
        };
        let converted = learn(plant.spec, &training.iter().map(convert).collect::<Vec<_>>());
        assert_eq!(shape(&converted.automaton), shape(&plain.automaton));
        assert_eq!(spans(&converted), spans(&plain));
        let errors = (plant.fresh.error(&plain.automaton), convert(&plant.fresh).error(&converted.automaton));
        assert!((errors.0 - errors.1).abs() < EXACT + noise, "{errors:?}");
    }
}

#[test]
fn units_and_offsets_do_not_matter() {
    for plant in [plants::heater(), plants::ball(), plants::tanks()] {
        assert_units_do_not_matter(&plant, 0.0);
    }
}

#[test]
fn units_and_offsets_do_not_matter_with_noise() {
    assert_units_do_not_matter(&plants::heater(), 0.005);
}

#[test]
fn the_order_of_traces_does_not_matter() {
    let plant = plants::heater();
    for noise in [0.0, 0.01] {
        let mut training = plant.noisy(noise, 2);
        let forward = learn(plant.spec, &training);
        training.reverse();
        let backward = learn(plant.spec, &training);
        assert_eq!(forward.automaton.to_json(), backward.automaton.to_json());
        let mut swapped: Vec<_> =
            spans(&backward).iter().map(|&[trace, first, last]| [1 - trace, first, last]).collect();
        swapped.sort_unstable();
        assert_eq!(swapped, spans(&forward));
    }
}

#[test]
fn the_number_of_threads_does_not_matter() {
    let plant = plants::tanks();
    for noise in [0.0, 0.005] {
        let (spec, training) = (plant.spec, plant.noisy(noise, 3));
        let [one, two] = [1, 2].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let learned = pool.install(|| learn(spec, &training));
            (learned.automaton.to_json(), learned.findings.to_string(), learned.segments)
        });
        assert_eq!(one, two);
    }
}

const MAP: &str = "input u\noutput y\nflow y in linear { 1, u }\n";

/// `y` as a function of the row, which is also the input `u`.
fn map(rows: u32, law: impl Fn(f64) -> f64) -> [Recording; 1] {
    let ramp = Recording::of((0..rows).map(f64::from));
    let measured = vec![("y".into(), ramp.time.iter().map(|u| law(*u)).collect())];
    [Recording { measured, inputs: vec![("u".into(), ramp.time.clone())], ..ramp }]
}

#[test]
fn a_tolerance_decides_whether_a_kink_is_a_switch() {
    let kinked = map(200, |u| u + 0.002 * (u - 100.5).abs());
    for (tolerance, modes) in [(1e-3, 2), (1.0, 1)] {
        let learned = learn(&format!("{MAP}tolerance {tolerance}"), &kinked);
        assert_eq!((learned.automaton.modes.len(), learned.findings.unexplained_rows), (modes, 0));
        assert_eq!(learned.automaton.accuracy[0].tolerance, tolerance);
    }
}

#[test]
fn rows_in_a_segment_are_within_the_tolerance() {
    let curve = map(300, |u| (u / 100.0).powi(2));
    let counts = [0.3, 0.03, 0.003].map(|tolerance| {
        let learned = learn(&format!("{MAP}tolerance {tolerance}"), &curve);
        let automaton = &learned.automaton;
        assert_eq!(learned.findings.unexplained_rows, 0);
        for segment in &learned.segments {
            for row in segment.first_row..=segment.last_row {
                let found = automaton.modes[segment.mode.0].flow[0].value.eval(&[row as f64; 4]);
                let miss = (found - curve[0].measured[0].1[row]).abs();
                assert!(miss <= tolerance, "row {row} is missed by {miss}, with the tolerance {tolerance}");
            }
        }
        automaton.modes.len()
    });
    assert!(counts[0] < counts[1] && counts[1] < counts[2], "{counts:?}");
}

#[test]
fn a_flow_needs_a_whole_window() {
    let notched = map(200, |u| if (90.0..102.0).contains(&u) { 500.0 - 3.0 * u } else { u });
    for (window, modes, unexplained) in [(6, 2, 0), (30, 1, 12)] {
        let learned = learn(&format!("{MAP}tolerance 1e-6\nwindow {window}"), &notched);
        assert_eq!((learned.automaton.modes.len(), learned.findings.unexplained_rows), (modes, unexplained));
    }
}

#[test]
fn a_long_step_does_not_move_the_switches() {
    let plant = plants::heater();
    let [fine, coarse] = [1, 25].map(|step| learn(&format!("{}window 10 step {step}", plant.spec), &plant.training));
    assert_matches(&coarse, &plant, EXACT);
    assert_eq!(spans(&fine), spans(&coarse));
}

#[test]
fn sampled_switching_is_detected_unless_the_spec_says() {
    let plant = plants::heater_with(Timing::Sampled);
    let learned = learn(plant.spec, &plant.training);
    assert_eq!(learned.automaton.timing, Timing::Sampled);
    assert!(learned.findings.to_string().contains("switching is sampled"));
    assert_eq!(shape(&learned.automaton), (2, 2, 2));
    // The rows leave each threshold open within a row's change, so only the training runs repeat exactly.
    assert!(plant.training.iter().all(|recording| recording.error(&learned.automaton) < EXACT));
    let told = learn(&format!("{}switching continuous", plant.spec), &plant.training);
    assert_eq!((told.automaton.timing, shape(&told.automaton)), (Timing::Continuous, (2, 2, 2)));
}

#[test]
fn the_spec_fixes_or_caps_the_number_of_modes() {
    let (three, two) = (plants::tanks(), plants::heater());
    let cases = [(&three, "modes 2", 2..=2), (&three, "modes at most 2", 1..=2), (&two, "modes at most 4", 2..=2)];
    for (plant, line, allowed) in cases {
        let learned = learn(&format!("{}{line}", plant.spec), &plant.noisy(0.005, 4));
        assert!(allowed.contains(&learned.automaton.modes.len()), "{line}");
    }
}

#[test]
fn a_cap_holds_for_exact_rows_too() {
    let plant = plants::heater();
    assert_eq!(learn(&format!("{}modes at most 1", plant.spec), &plant.training).automaton.modes.len(), 1);
}

#[test]
fn more_modes_than_the_traces_show_are_refused() {
    let error = try_learn(&format!("{MAP}modes 3"), &map(100, |u| 2.0 * u)).unwrap_err().to_string();
    assert!(error.contains("modes at most 3"), "{error}");
}
