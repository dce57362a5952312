//! The simulator against solutions known in closed form, and the rules of `docs/semantics.md`.

use modeforge::expr::{Func, VarId};
use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::{Inequality, Timing};
use modeforge::simulate::{RunState, Simulator, Switch, simulate};

use crate::systems::{self, Model, System, affine, is, num, tabulate, var, worst_error};

const FIRST: VarId = VarId(2);

fn switches(system: &System) -> Vec<Switch> {
    let mut simulator = Simulator::new(&system.automaton);
    simulator.record_switches();
    simulator.advance(&mut system.states[0].clone(), &system.truth, 0, system.truth.rows() - 1, |_, _| ()).unwrap();
    simulator.switches().to_vec()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[track_caller]
fn assert_follows(system: &System, solution: impl Fn(f64) -> f64, tolerance: f64) {
    for (time, value) in system.truth.time().iter().zip(system.truth.column(FIRST)) {
        assert_near(*value, solution(*time), tolerance);
    }
}

#[test]
fn accuracy_does_not_depend_on_the_time_scale_or_the_spacing_of_rows() {
    for (unit, spacing) in [(1e-6, 0.003), (1.0, 0.05), (3600.0, 2.7)] {
        let mut model = Model::new("spring", Timing::Continuous, 0.05 * unit);
        let x = model.state("x", 1e-3);
        let v = model.derivative(x, 0.0);
        model.location("swing", [(v, affine(0.0, [(-1.0 / (unit * unit), x)]))]);
        let system = model.run_at((0..(30.0 / spacing) as usize).map(|row| row as f64 * spacing * unit).collect());
        assert_follows(&system, |time| 1e-3 * (time / unit).cos(), 1e-3 * 3e-8);
    }
}

#[test]
fn a_smooth_input_is_followed_between_rows() {
    let mut model = Model::new("integral", Timing::Continuous, 0.02);
    let (x, u) = (model.state("x", 0.0), model.input("u", false, f64::cos));
    model.location("only", [(x, var(u))]);
    assert_follows(&model.run(300), f64::sin, 2e-8);
}

#[test]
fn a_stiff_flow_stays_accurate() {
    let mut model = Model::new("stiff", Timing::Continuous, 0.01);
    let (fast, slow) = (model.state("fast", 0.0), model.state("slow", 1.0));
    model.location("only", [(fast, affine(0.0, [(-3e5, fast), (3e5, slow)])), (slow, -var(slow))]);
    assert_follows(&model.run(20), |time| ((-time).exp() - (-3e5 * time).exp()) / (1.0 - 1.0 / 3e5), 1e-7);
}

#[test]
fn dry_friction_sticks() {
    let mut model = Model::new("friction", Timing::Continuous, 0.1);
    let v = model.state("v", 0.55);
    model.location("only", [(v, -var(v).call(Func::Sign))]);
    assert_follows(&model.run(12), |time| (0.55 - time).max(0.0), 1e-4);
}

#[test]
fn bounces_are_located_between_rows() {
    let first = (2.0 * 1.3 / 9.81_f64).sqrt();
    let found = switches(&systems::ball());
    assert_eq!((found.len(), found[0].row), (5, 52));
    for (bounce, switch) in found.iter().enumerate() {
        assert_near(switch.time, first * (1.0 + 18.0 * (1.0 - 0.9_f64.powi(bounce as i32))), 1e-11);
    }
}

#[test]
fn a_ball_comes_to_rest_on_the_floor() {
    let heights = systems::resting_ball().truth.column(FIRST).to_vec();
    assert!(heights.iter().all(|height| *height > -1e-12));
    assert!(heights[210..].iter().all(|height| *height < 1e-9));
}

#[test]
fn chattering_slides_along_the_border() {
    let system = systems::chatter();
    assert_follows(&system, |time| (0.4037 - time).max(0.0), system.automaton.pause() * 1.000001);
    assert_near(system.states[99].values[3], 0.99, 1e-9);
}

#[test]
fn complementary_guards_switch_once_at_each_crossing() {
    let found = switches(&systems::nonlinear());
    assert!(found.len() > 4);
    assert!(found.windows(2).all(|pair| pair[1].time - pair[0].time > 0.1), "{found:?}");
}

#[test]
fn guards_that_hold_briefly_are_found() {
    assert_near(switches(&systems::band())[0].time, 3.04, 1e-11);
    for value in [var(FIRST).call(Func::Abs), num(1e3) * var(FIRST).pow(2.0)] {
        let mut model = Model::new("narrow", Timing::Continuous, 0.1);
        let x = model.state("x", -1.234);
        let (before, after) = (model.location("before", [(x, num(1.0))]), model.location("after", [(x, num(0.0))]));
        model.edge(before, after, [vec![Inequality::new(value, AtMost, 1e-3)]], []);
        assert_near(switches(&model.run(30))[0].time, 1.233, 1e-10);
    }
}

#[test]
fn edges_chain_in_order_of_priority_and_resets_are_simultaneous() {
    let system = systems::chain();
    let found = switches(&system);
    assert_eq!((found[0].edge, found[1].edge, found[2].edge), (0, 2, 3));
    assert_eq!(found[0].time, found[1].time);
    assert_near(system.states[50].values[2], 0.4 - 0.0987 + 0.25 - 0.7 * 0.013, 1e-10);
}

#[test]
fn an_edge_at_the_time_of_a_row_shows_in_the_next() {
    let mut model = Model::new("saw", Timing::Continuous, 0.1);
    let x = model.state("x", 0.0);
    let only = model.location("only", [(x, num(1.0))]);
    model.edge(only, only, [vec![is(x, AtLeast, 0.3)]], [(x, num(0.0))]);
    for (row, value) in model.run(200).truth.column(x).iter().enumerate().skip(1) {
        assert_near(*value, 0.1 * ((row - 1) % 3 + 1) as f64, 1e-9);
    }
}

#[test]
fn sampled_guards_are_checked_once_a_period() {
    for system in [systems::sampled(), systems::slow_controller()] {
        let (found, period) = (switches(&system), system.automaton.period);
        assert_near(found[0].time, (2.0 * 2.0_f64.ln() / period).ceil() * period, 1e-12);
        assert!(found.len() > 10);
        found.iter().for_each(|switch| assert_near(switch.time / period, (switch.time / period).round(), 0.02));
    }
}

#[test]
fn a_discrete_step_checks_guards_before_it_computes_its_row() {
    let system = systems::piecewise_arx();
    let (y, u) = (system.truth.column(FIRST), system.truth.column(VarId(3)));
    for row in 1..y.len() {
        let expected = match (y[row - 1], u[row - 1]) {
            (y, u) if 4.0 * y - u < -10.0 => -0.4 * y + u + 1.5,
            (y, u) if 5.0 * y + u > 6.0 => -0.3 * y + 0.5 * u - 1.7,
            (y, u) => 0.5 * y - u - 0.5,
        };
        assert_near(y[row], expected, 1e-12);
    }
}

#[test]
fn a_run_in_pieces_is_the_same_run() {
    for System { automaton, truth, states, .. } in systems::all() {
        let (mut simulator, mut rows) = (Simulator::new(&automaton), vec![states[0].clone()]);
        let mut state = states[0].clone();
        for row in 1..truth.rows() {
            simulator
                .advance(&mut state, &truth, row - 1, row, |_, state: &RunState| rows.push(state.clone()))
                .unwrap();
        }
        let error =
            worst_error(&automaton, &truth, &tabulate(&automaton, truth.time(), |id, row| rows[row].values[id.0]), 0);
        assert!(error < 1e-6, "{}: {error}", automaton.name);
    }
}

#[test]
fn divergence_names_the_time_and_the_mode() {
    let mut model = Model::new("runaway", Timing::Continuous, 0.1);
    let x = model.state("x", 1.0);
    model.location("burning", [(x, var(x).pow(2.0))]);
    let (automaton, scenario) = model.blank(vec![0.0, 0.7, 1.4]);
    let error = simulate(&automaton, &scenario, None).unwrap_err();
    let modeforge::Error::Diverged { time, mode, .. } = error else { panic!("{error}") };
    assert_near(time, 1.0, 1e-3);
    assert_eq!(mode, "burning");
}

#[test]
fn scenarios_that_do_not_suit_the_model_are_refused() {
    let refusal = |system: System, stretch: f64, warmup| {
        let time: Vec<_> = system.truth.time().iter().map(|time| time * stretch).collect();
        let scenario = tabulate(&system.automaton, &time, |id, row| system.truth.column(id)[row]);
        simulate(&system.automaton, &scenario, Some(warmup)).unwrap_err().to_string().replace("scenario.csv: ", "")
    };
    assert_eq!(
        refusal(systems::difference_ball(), 2.0, 20),
        "its rows are 0.02 apart, but the model's difference equations hold for rows 0.01 apart; resample it"
    );
    assert_eq!(refusal(systems::difference_ball(), 1.0, 1), "the model needs a warm-up of at least 2 rows");
    assert_eq!(refusal(systems::ball(), 1.0, 401), "a warm-up of 401 rows is longer than its 400 rows");
    assert_eq!(
        refusal(systems::ball(), 1e9, 20),
        "it lasts 3990000000, and the model's period is 0.01; check the unit of time"
    );
}

#[test]
fn a_stiff_nonlinear_flow_settles_after_each_jump_of_its_drive() {
    let mut model = Model::new("valve", Timing::Continuous, 0.1);
    let rate = model.state("rate", 0.2);
    let drive = |time: f64| [2.0, 0.208, 10.0][((time + 0.05) / 0.5) as usize % 3];
    let push = model.input("push", true, drive);
    model.location("only", [(rate, num(1e5) * (var(push) - var(rate) - var(rate).pow(3.0)))]);
    let system = model.run(60);
    for (time, rate) in system.truth.time().iter().zip(system.truth.column(FIRST)).skip(1) {
        assert_near(rate + rate.powi(3), drive(time - 0.1), 1e-6);
    }
}
