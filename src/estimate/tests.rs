//! The engine's sensitivities against finite differences.

use serde_json::{Value, json};

use super::shooting::{Engine, Interval, Settings, Shooting, Unknown};
use crate::numeric::solver::Blocks;
use crate::simulate::RunState;
use crate::{Automaton, Trace};

const ROWS: usize = 200;

/// A model of the states `x` and `v` and the held input `u`, with the parameters `a` and `b`.
fn model([a, b]: [f64; 2], flow: [&str; 2], delayed: &[&str], edges: Value) -> Automaton {
    let roles = [("t", "time"), ("dwell", "dwell"), ("x", "state"), ("v", "state"), ("u", "held_input")];
    let variables = roles.into_iter().chain(delayed.iter().map(|name| (*name, "delayed")));
    let file = json!({
        "format": "modeforge", "version": 2, "name": "plant", "timing": "continuous", "period": 0.02, "horizon": 4.0,
        "parameters": [{"name": "a", "value": a}, {"name": "b", "value": b}],
        "variables": variables.map(|(name, role)| json!({"name": name, "role": role})).collect::<Vec<_>>(),
        "modes": [{"name": "m", "flow": flow.map(|equation| json!({"equation": equation}))}],
        "locations": [{"name": "m", "mode": "m"}],
        "edges": edges,
        "start": {"location": "m", "values": {"t": 0.0, "dwell": 0.0, "x": 2.0, "v": 0.5, "u": 0.0}},
    });
    Automaton::from_json(&file.to_string(), "plant.json").unwrap()
}

/// Holds the derivatives by both starts and both parameters to a hundredth of their length.
fn assert_sensitivities(automaton: &Automaton, settings: Settings, step: f64) {
    let time = (0..ROWS).map(|row| 0.02 * row as f64).collect();
    let steps = (0..ROWS).map(|row| (row / 17 % 3) as f64).collect();
    let signals = [("x", vec![0.0; ROWS]), ("v", vec![0.0; ROWS]), ("u", steps)];
    let traces = [Trace::new("trace", &automaton.variables, time, signals).unwrap()];
    let engine = Engine::new(automaton, vec![1.0; automaton.variables.count()]);
    let unknowns = automaton.variables.memory().into_iter().map(|id| Unknown { id, prior: None }).collect();
    let state = RunState::new(automaton.start.location, automaton.start.values.clone());
    let interval = Interval { trace: 0, row: 0, last: ROWS - 1, state, unknowns, skips_first: false, weight: 1.0 };
    let point = [interval.start(), automaton.parameters.iter().map(|each| each.value).collect()].concat();
    let run = |point: &[f64], free, settings| {
        let shooting = Shooting { engine: &engine, traces: &traces, intervals: vec![interval.clone()], settings };
        shooting.run(&mut shooting.runner(&point[2..], free), 0, &point[..2])
    };
    let found = run(&point, Some(&[0, 1]), settings);
    for column in 0..point.len() {
        let [up, down] = [step, -step].map(|step| {
            let mut moved = point.clone();
            moved[column] += step;
            run(&moved, None, Settings::EXACT)
        });
        // A residual is measured minus simulated.
        let expected = (down - up).column(0) / (2.0 * step);
        let error = (found.column(column) - &expected).norm() / expected.norm();
        assert!(error < 0.01, "column {column} is off by {error}");
    }
}

#[test]
fn sensitivities_hold_through_bounces() {
    let bounce = json!([{"from": "m", "to": "m", "guard": "x <= 0 and v < 0", "reset": [{"equation": "v := -b*v"}]}]);
    let ball = model([9.81, 0.87], ["x' = v", "v' = -a - 0.1*v*abs(v)"], &[], bounce);
    assert_sensitivities(&ball, Settings::EXACT, 1e-6);
}

#[test]
fn sensitivities_hold_through_a_dead_time() {
    let pipe = model([3.0, 0.231], ["x' = v - x", "v' = a*(delay(u, b) - v)"], &["delay(u, b)"], json!([]));
    assert_sensitivities(&pipe, Settings::EXACT, 1e-5);
}

#[test]
fn sensitivities_hold_for_a_stiff_flow() {
    let motor = model([11.0, 0.3], ["x' = v - b*x", "v' = 1e5*(u - a*v - 0.8*x)"], &[], json!([]));
    assert_sensitivities(&motor, Settings::EXACT, 1e-3);
    assert_sensitivities(&motor, Settings::for_noise(0.01).rough(0.02), 1e-3);
}
