//! `check` on known systems, sound and faulty.

use modeforge::check::{Cause, Event, Options, Verdict, check, follow};
use modeforge::expr::VarId;
use modeforge::model::{Accuracy, Definition, Role};
use modeforge::simulate::{RunState, Simulator};
use modeforge::{Automaton, Trace};
use rand::{Rng, SeedableRng};

use crate::commands::{Folder, csv};
use crate::systems::{self, System, affine, num, tabulate};

const FIRST_STATE: VarId = VarId(2);

fn verdict(automaton: &Automaton, trace: &Trace) -> Verdict {
    check(automaton, std::slice::from_ref(trace), &Options::default()).unwrap()
}

/// The system's run with `change` applied to each sample of its states and outputs.
pub fn altered(system: &System, mut change: impl FnMut(VarId, usize, f64) -> f64) -> Trace {
    tabulate(&system.automaton, system.truth.time(), |id, row| match system.automaton.variables[id].role {
        Role::Input { .. } => system.truth.column(id)[row],
        _ => change(id, row, system.truth.column(id)[row]),
    })
}

/// The run of the system after `fault` has changed it.
fn faulty(system: &System, fault: impl FnOnce(&mut Definition)) -> Trace {
    let mut parts = system.automaton.clone().into_definition();
    fault(&mut parts);
    let automaton = Automaton::new(parts).unwrap();
    let mut states = vec![system.states[0].clone()];
    let record = |_, state: &RunState| states.push(state.clone());
    let (mut start, last) = (system.states[0].clone(), system.truth.rows() - 1);
    Simulator::new(&automaton).advance(&mut start, &system.truth, 0, last, record).unwrap();
    altered(system, |id, row, _| states[row].values[id.0])
}

fn first_cause(system: &System, fault: impl FnOnce(&mut Definition)) -> String {
    let verdict = verdict(&system.automaton, &faulty(system, fault));
    verdict.deviations.first().map_or("none".into(), |deviation| deviation.cause.to_string())
}

#[test]
fn no_system_deviates_from_its_own_run() {
    for System { automaton, truth, .. } in systems::all() {
        let verdict = verdict(&automaton, &truth);
        assert_eq!((verdict.rows, verdict.deviations.len()), (truth.rows(), 0), "{}: {verdict}", automaton.name);
    }
}

#[test]
fn noise_within_the_tolerance_is_no_deviation() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(7);
    for system in systems::all() {
        let size = |id| system.automaton.seen(id).map_or(1.0, |seen| 0.003 * (seen.high - seen.low));
        let noisy = altered(&system, |id, _, x| x + size(id) * random.random_range(-1.7..1.7));
        let mut parts = system.automaton.clone().into_definition();
        let accuracy = |signal| Accuracy {
            signal,
            noise: size(signal),
            tolerance: 4.0 * size(signal),
            free_run: None,
            deviation: 0.0,
        };
        parts.accuracy = parts.variables.predicted().into_iter().map(accuracy).collect();
        let verdict = verdict(&Automaton::new(parts).unwrap(), &noisy);
        assert!(verdict.deviations.is_empty(), "{}: {verdict}", system.automaton.name);
    }
}

#[test]
fn rows_that_no_mode_explains_are_one_deviation() {
    let system = systems::thermostat();
    let stuck = system.truth.column(FIRST_STATE)[200];
    let trace = altered(&system, |_, row, x| if (200..260).contains(&row) { stuck } else { x });
    let verdict = verdict(&system.automaton, &trace);
    let [deviation] = &verdict.deviations[..] else { panic!("{verdict}") };
    assert_eq!(deviation.cause, Cause::Unexplained);
    assert!(deviation.first_row.abs_diff(201) <= 1 && deviation.last_row.abs_diff(260) <= 8, "{verdict}");
}

#[test]
fn a_lone_outlier_and_missing_cells_are_no_deviation() {
    let system = systems::ball();
    let trace = altered(&system, |_, row, x| match row {
        120 => x + 0.5,
        200..230 => f64::NAN,
        _ => x,
    });
    assert_eq!(
        verdict(&system.automaton, &trace).conclusion(),
        "No deviation in 400 rows, not counting 1 lone outlier."
    );
}

#[test]
fn broken_guards_and_resets_are_named() {
    let threshold =
        |edge: usize, value: f64| move |parts: &mut Definition| parts.edges[edge].guard.0[0][0].threshold = value;
    let (thermostat, timer) = (systems::thermostat(), systems::timer());
    assert_eq!(first_cause(&thermostat, threshold(0, 2.0)), "it stays in heating although the guard to cooling holds");
    assert_eq!(
        first_cause(&thermostat, threshold(0, 0.2)),
        "it goes from heating to cooling although no guard says so"
    );
    assert_eq!(first_cause(&timer, threshold(1, 6.0)), "it goes from soak to drain although no guard says so");
    assert_eq!(first_cause(&timer, threshold(1, 16.0)), "it stays in soak although the guard to drain holds");
    let soft = |parts: &mut Definition| parts.edges[0].reset[1].value = affine(0.0, [(-0.6, VarId(3))]);
    assert_eq!(
        first_cause(&systems::ball(), soft),
        "it goes from flight to flight, and h' is not reset as the edge says"
    );
    assert_eq!(first_cause(&systems::ball(), |parts| parts.modes[0].flow[0].value = num(-7.0)), "no mode explains it");
}

#[test]
fn errors_are_those_of_the_free_run_and_of_short_predictions() {
    let system = systems::no_edges();
    let slower = faulty(&system, |parts| parts.modes[0].flow[0].value = affine(0.0, [(-3.96, FIRST_STATE)]));
    let errors = &verdict(&system.automaton, &slower).signals[0];
    let run = modeforge::simulate::simulate(&system.automaton, &slower, None).unwrap();
    let pairs = run.trace.column(FIRST_STATE).iter().zip(slower.column(FIRST_STATE)).skip(run.warmup);
    let free_run = (pairs.clone().map(|(a, b)| (a - b).powi(2)).sum::<f64>() / pairs.count() as f64).sqrt();
    assert!((errors.free_run.unwrap() / free_run - 1.0).abs() < 0.05, "{errors:?} {free_run}");
    assert!(errors.short_horizon.unwrap() < 0.2 * free_run, "{errors:?}");
}

#[test]
fn a_stream_gives_the_verdict_of_the_whole_file() {
    let folder = Folder::new();
    let mut long = systems::Model::new("long", modeforge::model::Timing::Continuous, 0.05);
    long.parts = systems::no_edges().automaton.into_definition();
    let system = long.run(30_000);
    let mut trace = altered(&system, |_, row, x| if row % 9000 > 8950 { 0.3 } else { x });
    let path = folder.write("long.csv", csv(&system.automaton, &trace));
    trace.name = path.display().to_string();
    let options = Options { tolerance: vec![(FIRST_STATE, 1e-3)], ..Options::default() };
    let mut events = Vec::new();
    let mut tell = |event: &Event| {
        events.push(matches!(event, Event::Began(_)));
        true
    };
    let followed = follow(&system.automaton, &path, &options, &mut tell).unwrap();
    assert_eq!(followed, check(&system.automaton, &[trace], &options).unwrap());
    assert_eq!(events, [true, false].repeat(3));
}

#[test]
fn an_approximate_model_is_held_only_to_clear_misses() {
    let system = systems::no_edges();
    let mut parts = system.automaton.clone().into_definition();
    parts.accuracy =
        vec![Accuracy { signal: FIRST_STATE, noise: 1e-4, tolerance: 0.01, free_run: Some(0.002), deviation: 0.0 }];
    let automaton = Automaton::new(parts).unwrap();
    let deviations = |step: f64, tolerance| {
        let trace = altered(&system, |_, row, x| if (200..204).contains(&row) { x + step } else { x });
        check(&automaton, &[trace], &Options { tolerance, ..Options::default() }).unwrap().deviations.len()
    };
    assert_eq!(
        [deviations(0.03, vec![]), deviations(0.1, vec![]), deviations(0.03, vec![(FIRST_STATE, 0.01)])],
        [0, 1, 1]
    );
}
