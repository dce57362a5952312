//! Estimates of the location and the unmeasured values from measured rows.

use modeforge::expr::VarId;
use modeforge::model::{Timing, Variables};
use modeforge::simulate::{Estimator, Outset, simulate};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::systems::{self, Model, System, WARMUP, affine, tabulate, worst_error};

const HEIGHT: VarId = VarId(2);
const SPEED: VarId = VarId(3);

#[test]
fn a_clean_warmup_continues_the_run() {
    for System { automaton, truth, scenario, states } in systems::all() {
        let run = simulate(&automaton, &scenario, None).unwrap();
        let error = worst_error(&automaton, &truth, &run.trace, 0);
        assert!(error < 1e-6, "{}: {error}", automaton.name);
        assert_eq!(run.warmup, WARMUP);
        let modes: Vec<_> = states.iter().map(|state| Some(automaton.locations[state.location.0].mode)).collect();
        assert_eq!(run.modes[1..], modes[1..], "{}", automaton.name);
    }
}

#[test]
fn with_no_warmup_a_run_begins_at_the_start() {
    for System { automaton, truth, .. } in systems::all() {
        let run = simulate(&automaton, &truth, Some(0)).unwrap();
        assert!(worst_error(&automaton, &truth, &run.trace, 0) < 1e-6, "{}", automaton.name);
    }
}

#[test]
fn any_rows_give_the_state_even_across_switches() {
    let each = [
        systems::ball,
        systems::thermostat,
        systems::sampled,
        systems::timer,
        systems::chain,
        systems::fourth_order,
        systems::nonlinear,
        systems::gauge,
        systems::piecewise_arx,
        systems::difference_ball,
        systems::static_map,
    ];
    for System { automaton, truth, states, .. } in each.map(|build| build()) {
        let mut estimator = Estimator::new(&automaton);
        for last in (WARMUP..truth.rows()).step_by(3) {
            let estimate = estimator.estimate(&truth, last + 1 - WARMUP..last + 1, None).unwrap();
            assert_eq!(estimate.state.location, states[last].location, "{} at row {last}", automaton.name);
            assert!(estimate.explained > 0, "{} at row {last}", automaton.name);
            for id in automaton.variables.memory() {
                let seen = automaton.seen(id).unwrap();
                let error = (estimate.state.values[id.0] - states[last].values[id.0]) / (seen.high - seen.low);
                assert!(
                    error.abs() < 1e-5,
                    "{} at row {last}: {} is off by {error}",
                    automaton.name,
                    automaton.variables[id].name
                );
            }
        }
    }
}

#[test]
fn dwell_counts_from_a_switch_long_before_the_last_row() {
    let System { automaton, truth, states, .. } = systems::timer();
    let outset = Outset::new(&automaton, &truth, Some(200)).unwrap();
    assert!(states[199].values[Variables::DWELL.0] > 10.0);
    assert!((outset.state.values[Variables::DWELL.0] - states[199].values[Variables::DWELL.0]).abs() < 1e-6);
}

#[test]
fn outliers_and_missing_cells_do_not_move_the_estimate() {
    let System { automaton, truth, states, .. } = systems::ball();
    for outlier in [0, 7, 19] {
        let cell = |id, row| match row {
            _ if row == outlier => 25.0,
            1 | 11 | 12 => f64::NAN,
            _ => truth.column(id)[row],
        };
        let scenario = tabulate(&automaton, truth.time(), cell);
        let outset = Outset::new(&automaton, &scenario, Some(WARMUP)).unwrap();
        assert!((outset.state.values[SPEED.0] - states[19].values[SPEED.0]).abs() < 1e-6, "outlier in row {outlier}");
        let filled = outset.run(&automaton, &scenario).trace.column(HEIGHT)[11];
        assert!((filled - truth.column(HEIGHT)[11]).abs() < 1e-6);
    }
}

#[test]
fn noise_is_averaged_out() {
    let System { automaton, truth, states, .. } = systems::ball();
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let noisy = tabulate(&automaton, truth.time(), |id, row| {
        ((truth.column(id)[row] + random.random_range(-0.01..0.01)) * 200.0).round() / 200.0
    });
    let mut estimator = Estimator::new(&automaton);
    let errors = (WARMUP..truth.rows()).filter(|last| states[*last].values[HEIGHT.0] > 0.03).map(|last| {
        let state = estimator.estimate(&noisy, last + 1 - WARMUP..last + 1, None).unwrap().state;
        (state.values[SPEED.0] - states[last].values[SPEED.0]).abs()
    });
    // A difference of two rows would be off by 0.8 typically. A line through 20 has a standard error of 0.023.
    let worst = errors.fold(0.0, f64::max);
    assert!(worst < 0.1, "{worst}");
}

#[test]
fn a_jump_that_no_edge_explains_leaves_the_rows_after_it() {
    let System { automaton, truth, states, .. } = systems::ball();
    let kicked = tabulate(&automaton, truth.time(), |id, row| truth.column(id)[row] + if row < 10 { 0.5 } else { 0.0 });
    let estimate = Estimator::new(&automaton).estimate(&kicked, 0..WARMUP, None).unwrap();
    assert!((4..=11).contains(&estimate.explained), "{}", estimate.explained);
    assert!((estimate.state.values[SPEED.0] - states[19].values[SPEED.0]).abs() < 1e-6);
}

#[test]
fn a_difference_equation_may_reach_back_further_than_one_fit() {
    let mut model = Model::new("echo", Timing::Discrete, 1.0);
    let (y, u) = (model.state("y", 0.0), model.input("u", true, |t| (t * t).sin()));
    let oldest = (0..90).fold(y, |newer, _| model.past(newer, 0.0));
    model.location("only", [(y, affine(0.0, [(0.5, oldest), (1.0, u)]))]);
    let System { automaton, truth, .. } = model.run(300);
    assert!(worst_error(&automaton, &truth, &simulate(&automaton, &truth, Some(100)).unwrap().trace, 0) < 1e-12);
}
