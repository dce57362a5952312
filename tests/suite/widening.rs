//! A widened SpaceEx export contains its training traces.
//!
//! The check knows only the exported files. It searches them for a run that passes near every sample, by keeping
//! a crowd of runs with random errors and jump times and dropping those that stray.

use modeforge::export::{Options, Target, Verification};
use modeforge::learn::learn;
use modeforge::model::{Role, Timing};
use modeforge::{Automaton, Spec, Trace};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::interchange::{column, texts};
use crate::systems::{self, System};
use crate::verifier::Model;

const CROWD: usize = 160;

/// Learns from a system's run, with each state and output changed by `spoil(time, value, random number in [-1, 1])`.
fn learned(system: &System, spec: &str, spoil: impl Fn(f64, f64, f64) -> f64) -> (Automaton, Trace) {
    let (spec, mut random) = (Spec::parse(spec, "spec.phi").unwrap(), ChaCha8Rng::seed_from_u64(7));
    let time = system.truth.time();
    let signals = spec.variables.iter().filter_map(|(_, variable)| {
        let samples = column(&system.automaton, &system.truth, variable.column.as_ref()?).iter().zip(time);
        let is_input = matches!(variable.role, Role::Input { .. });
        let spoil = |(x, t): (&f64, &f64)| if is_input { *x } else { spoil(*t, *x, random.random_range(-1.0..1.0)) };
        Some((variable.name.as_str(), samples.map(spoil).collect()))
    });
    let trace = Trace::new("trace.csv", &spec.variables, time.to_vec(), signals).unwrap();
    let learned = learn(&spec, std::slice::from_ref(&trace), &|_| {}).unwrap();
    let explained: usize = learned.segments.iter().map(|segment| segment.last_row + 1 - segment.first_row).sum();
    assert!(explained + 2 >= trace.rows(), "only {explained} rows are explained by\n{}", learned.automaton);
    (learned.automaton, trace)
}

#[derive(Clone)]
struct Run {
    location: usize,
    values: Vec<f64>,
    /// The recent mean square distance from the samples, in deviations.
    distance: f64,
}

/// The first row that no run of the crowd comes near, if any.
fn first_lost_row(automaton: &Automaton, trace: &Trace, widen: bool) -> Option<usize> {
    let verification = Verification { widen, horizon: Some(2.0 * automaton.horizon), ..Verification::default() };
    let files = texts(automaton, Target::SpaceEx, &Options { verification, ..Options::default() });
    let (model, mut random) = (Model::read(&files[0], &files[1]), ChaCha8Rng::seed_from_u64(1));
    let errors: Vec<_> =
        (0..model.names.len()).filter(|index| model.params[*index].texts["note"].contains("\"error\"")).collect();
    let index = |id| model.noted("column", automaton.variables[id].column.as_ref().unwrap()).unwrap();
    let signals: Vec<_> = automaton.accuracy.iter().map(|accuracy| (index(accuracy.signal), accuracy)).collect();
    let start = |_| Run { location: model.start, values: model.draw_start(&mut random), distance: 0.0 };
    let mut crowd: Vec<_> = (0..CROWD).map(start).collect();
    let first = trace.time().partition_point(|time| *time <= automaton.start.values[0]);
    for row in first..trace.rows() {
        let mut next = Vec::new();
        for parent in (0..CROWD).map(|place| place % crowd.len().min(CROWD / 2)) {
            let mut run = crowd[parent].clone();
            let extreme = random.random_bool(0.3);
            for error in &errors {
                let drawn: f64 = random.random_range(-1.0..1.0);
                run.values[*error] = if extreme {
                    drawn.signum()
                } else if random.random_bool(0.5) {
                    drawn
                } else {
                    run.values[*error]
                };
            }
            let patience = random.random_range(0.0..1.0);
            if !model.go_to_row(automaton, trace, row, patience, &mut run.location, &mut run.values) {
                continue;
            }
            let gaps = signals.iter().map(|(index, accuracy)| {
                (run.values[*index] - trace.column(accuracy.signal)[row]).abs() / accuracy.deviation
            });
            let gap = gaps.fold(0.0, f64::max);
            run.distance = 0.7 * run.distance + 0.3 * gap * gap;
            next.extend((gap <= 1.0).then_some(run));
        }
        next.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        crowd = next;
        if crowd.is_empty() {
            return Some(row);
        }
    }
    None
}

/// Checks containment, and that the deviation which it allows is at most `share` of each signal's range.
fn assert_contained((automaton, trace): &(Automaton, Trace), share: f64) {
    assert_eq!(first_lost_row(automaton, trace, true), None, "{}", automaton.to_json());
    for accuracy in &automaton.accuracy {
        let seen = automaton.seen(accuracy.signal).unwrap();
        assert!(accuracy.deviation <= share * (seen.high - seen.low), "{accuracy:?}");
    }
}

const THERMOSTAT: &str = "time t\nstate temp\ninput setpoint held\ninput outside\nflow temp' in matrix";
const HEATER: &str = "time t\nstate x\nflow x' in matrix";
const BALL: &str = "time t\nstate h\nflow h'' in linear { 1, h, h' }";

#[test]
fn clean_traces_are_contained() {
    for (system, spec) in [(systems::thermostat(), THERMOSTAT), (systems::sampled(), HEATER), (systems::ball(), BALL)] {
        assert_contained(&learned(&system, spec, |_, x, _| x), 1e-3);
    }
}

#[test]
fn noisy_traces_are_contained() {
    assert_contained(&learned(&systems::thermostat(), THERMOSTAT, |_, x, noise| x + 0.03 * noise), 0.03);
    assert_contained(&learned(&systems::ball(), BALL, |_, x, noise| x + 0.005 * noise), 0.03);
}

#[test]
fn a_trace_that_the_model_drifts_from_is_contained_only_by_widening() {
    // No flow of the domain has this slow swell, and it moves the thresholds too.
    let spec = format!("{THERMOSTAT}\nmodes 2\ntolerance 0.05");
    let model = learned(&systems::thermostat(), &spec, |t, x, noise| x + 0.12 * (t / 23.0).sin() + 0.01 * noise);
    assert!(first_lost_row(&model.0, &model.1, false).is_some());
    assert_contained(&model, 0.03);
}

#[test]
fn a_drifting_trace_with_an_unmeasured_velocity_is_contained() {
    let spec = "time t\nstate x\nflow x'' in linear { x }\nmodes 1\ntolerance 0.03";
    let model = learned(&systems::no_edges(), spec, |t, x, noise| x * (1.0 - 0.01 * t) + 0.005 * noise);
    assert!(first_lost_row(&model.0, &model.1, false).is_some());
    assert_contained(&model, 0.03);
}

#[test]
fn a_drifting_trace_with_a_hidden_state_is_contained() {
    let spec = "time t\nstate x\nhidden speed\nparameter stiffness in 0.1 .. 10\n\
                flow x' = speed\nflow speed' = -stiffness*x";
    let model = learned(&systems::no_edges(), spec, |t, x, noise| x * (1.0 - 0.01 * t) + 0.005 * noise);
    assert!(first_lost_row(&model.0, &model.1, false).is_some());
    assert_contained(&model, 0.1);
}

#[test]
fn each_step_of_a_noisy_difference_equation_is_a_transition() {
    let spec = "time t\nstate y\ninput u held\nflow y[k] in linear { 1, y[k-1], u[k-1] }";
    let (automaton, trace) = learned(&systems::piecewise_arx(), spec, |_, y, noise| y + 0.01 * noise);
    assert_eq!(automaton.timing, Timing::Discrete);
    let verification = Verification { widen: true, ..Verification::default() };
    let files = texts(&automaton, Target::SpaceEx, &Options { verification, ..Options::default() });
    let model = Model::read(&files[0], &files[1]);
    let [y, u] = ["y", "u"].map(|name| column(&automaton, &trace, name));
    let mut locations: Vec<_> = (0..model.locations.len()).collect();
    for row in 2..trace.rows() {
        // The error enters linearly, so its two extremes bound what a transition can give.
        let after = |location: usize, error: f64| {
            let mut values = vec![0.0; model.names.len()];
            for (name, value) in
                [("y", y[row - 1]), ("u_k1", u[row - 1]), ("u", u[row]), ("clock", 1.0), ("error_y", error)]
            {
                model
                    .names
                    .iter()
                    .position(|declared| declared == name)
                    .into_iter()
                    .for_each(|index| values[index] = value);
            }
            model.jumps(location, &values).map(|(target, after)| (target, after[model.index("y")])).collect::<Vec<_>>()
        };
        let ranges = locations.iter().flat_map(|from| after(*from, -1.0).into_iter().zip(after(*from, 1.0)));
        locations =
            ranges.filter(|((_, low), (_, high))| (*low..=*high).contains(&y[row])).map(|((to, _), _)| to).collect();
        locations.sort_unstable();
        locations.dedup();
        assert!(!locations.is_empty(), "row {row} in\n{automaton}");
    }
}
