//! The true automaton, from exact rows.

use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::{Inequality, Timing, Variables};
use modeforge::simulate::simulate;
use rand::Rng;

use super::{EXACT, assert_matches, flows, inequalities, recover, shape, short};
use crate::plants::{self, Plant};
use crate::recording::{Recording, even, learn, seeded};
use crate::systems::{self, Model, WARMUP, affine, is, num, var};

#[test]
fn flows_and_guards_are_those_that_a_person_would_write() {
    let automaton = recover(&plants::tanks()).automaton;
    assert_eq!(flows(&automaton), ["-0.11*a; -0.71*b", "-0.53*a; 0.67*a - 0.23*b", "1.9 - 0.41*a; -0.23*b"]);
    assert_eq!(inequalities(&automaton), ["a <= 1.21", "a >= 3.43", "b <= 0.77"]);
    assert!(automaton.edges.iter().all(|edge| edge.reset.is_empty()));
    assert_eq!(automaton.timing, Timing::Continuous);
}

#[test]
fn unsupported_terms_are_absent() {
    let plant = Plant { spec: "state x\nflow x' in linear { poly(x; 3), sin(x), time }", ..plants::heater() };
    assert_eq!(flows(&recover(&plant).automaton), ["2.71 - 0.193*x", "8.13 - 0.317*x"]);
}

#[test]
fn segments_are_the_true_visits() {
    let plant = plants::servo();
    let learned = recover(&plant);
    for (trace, recording) in plant.training.iter().enumerate() {
        let segments = learned.segments.iter().filter(|segment| segment.trace == trace);
        let found: Vec<usize> = segments.map(|segment| segment.last_row + 1 - segment.first_row).collect();
        assert_eq!(found, recording.modes.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>());
    }
}

#[test]
fn a_hidden_derivative_is_reset() {
    let automaton = recover(&plants::ball()).automaton;
    let resets = automaton.edges[0].reset.iter();
    let resets = resets.map(|reset| (automaton.variables[reset.target].name.as_str(), short(&automaton, &reset.value)));
    assert_eq!(resets.collect::<Vec<_>>(), [("h'", "-0.87*h'".to_owned())]);
}

#[test]
fn rows_may_be_uneven() {
    let (mut plant, mut random) = (plants::servo(), seeded(1));
    let mut time = || even(600, 0.02).iter().map(|time| time + random.random_range(0.0..0.018)).collect();
    plant.training = [[-1.9, 0.0], [0.1, -1.3]].map(|start| plant.model.record_at(&start, time()).unwrap()).into();
    recover(&plant);
}

#[test]
fn orders_are_found_with_no_spec() {
    for (plant, order) in [(plants::heater(), 1), (plants::tanks(), 2), (plants::ball(), 2), (plants::servo(), 2)] {
        let learned = recover(&Plant { spec: "", ..plant });
        assert_eq!(learned.automaton.variables.memory().len(), order);
        assert!(learned.findings.to_string().contains("Assumed: every numeric column"));
    }
}

#[test]
fn each_state_gets_its_own_order() {
    let system = systems::fourth_order();
    let model = Model::from(system.automaton.into_definition());
    let starts = [[0.31, 2.0, 0.5, -1.0, 3.0], [1.13, -1.0, 2.0, 0.0, 1.0], [0.72, 0.4, -1.0, 1.0, 0.0]];
    let automaton = recover(&Plant::new(model, "", &starts, 1000)).automaton;
    assert!(automaton.variables.find("x'''").is_some() && automaton.variables.find("ramp'").is_none());
}

#[test]
fn timers_put_one_flow_in_two_locations() {
    let model = Model::from(systems::timer().automaton.into_definition());
    let plant = Plant::new(model, "state level\nflow level' in matrix", &[[0.7], [1.43], [0.52]], 1400);
    let found = inequalities(&recover(&plant).automaton);
    assert_eq!(found, ["dwell >= 11.43", "dwell >= 6.27", "level <= 0.313", "level >= 2.37"]);
}

#[test]
fn two_edges_join_the_same_locations() {
    let mut model = Model::new("race", Timing::Continuous, 0.02);
    let (x, y) = (model.state("x", 0.0), model.state("y", 0.0));
    let race = model.location("race", [(x, num(1.0)), (y, num(0.731))]);
    let rest = model.location("rest", [(x, affine(0.0, [(-0.2, x)])), (y, affine(0.0, [(-0.3, y)]))]);
    model.edge(race, rest, [vec![is(x, AtLeast, 2.13)]], [(x, num(0.21))]);
    model.edge(race, rest, [vec![is(y, AtLeast, 1.87)]], [(y, num(0.34))]);
    model.edge(rest, race, [vec![is(Variables::DWELL, AtLeast, 0.613)]], []);
    let starts = [[0.11, 0.2], [1.33, 0.1], [0.4, 1.17], [0.87, 0.63]];
    recover(&Plant::new(model, "state x, y\nflow x', y' in matrix", &starts, 800));
}

#[test]
fn a_guard_may_be_a_conjunction_with_an_input() {
    let mut model = Model::new("pump", Timing::Continuous, 0.05);
    let (x, u) = (model.state("x", 0.0), model.input("u", false, |t| (0.83 * t).sin()));
    let off = model.location("off", [(x, affine(0.0, [(-0.31, x)]))]);
    let on = model.location("on", [(x, affine(2.3, [(-0.43, x)]))]);
    model.edge(off, on, [vec![is(x, AtMost, 1.73), is(u, AtLeast, -0.27)]], []);
    model.edge(on, off, [vec![is(x, AtLeast, 3.19)]], []);
    let plant = Plant::new(model, "state x\ninput u\nflow x' in matrix", &[[2.1], [4.9], [9.3], [3.3]], 1000);
    assert_eq!(inequalities(&recover(&plant).automaton), ["u >= -0.27", "x <= 1.73", "x >= 3.19"]);
}

#[test]
fn a_guard_may_read_the_terms_of_the_spec() {
    let model = Model::from(systems::duffing().automaton.into_definition());
    let spec = "state x\nflow x'' in linear { 1, x, x', x^3 }\nguard in linear { x, x', x^2 }";
    let found =
        inequalities(&recover(&Plant::new(model, spec, &[[2.5, 0.0], [-3.1, 1.0], [2.8, -0.5]], 2500)).automaton);
    assert_eq!(found, ["x^2 <= 0.64", "x^2 >= 1.44"]);
}

#[test]
fn a_guard_may_compare_a_state_with_an_input() {
    let mut model = Model::new("room", Timing::Continuous, 0.5);
    let temp = model.state("temp", 0.0);
    let wish = model.input("wish", true, |t| [21.0, 18.5, 22.3][(t / 100.0) as usize % 3]);
    let on = model.location("on", [(temp, affine(0.44, [(-0.0113, temp)]))]);
    let off = model.location("off", [(temp, affine(0.07, [(-0.0113, temp)]))]);
    model.edge(on, off, [vec![Inequality::new(var(temp) - var(wish), AtLeast, 0.83)]], []);
    model.edge(off, on, [vec![Inequality::new(var(temp) - var(wish), AtMost, -0.61)]], []);
    recover(&Plant::new(model, "state temp\ninput wish held\nflow temp' in matrix", &[[17.0], [20.3], [18.8]], 600));
}

#[test]
fn a_difference_equation_may_switch_at_every_row() {
    let truth = systems::piecewise_arx().automaton;
    let mut random = seeded(2);
    let mut record = |rows| {
        let inputs = vec![("u".to_owned(), (0..rows).map(|_| random.random_range(-4.0..4.0)).collect())];
        let blank =
            Recording { measured: vec![("y".into(), vec![f64::NAN; rows])], inputs, ..Recording::of(vec![0.0; rows]) };
        let run = simulate(&truth, &blank.trace(&truth.variables), None).unwrap();
        let y = run.trace.column(truth.variables.find("y").unwrap())[WARMUP..].to_vec();
        let u = blank.inputs[0].1[WARMUP..].to_vec();
        Recording {
            measured: vec![("y".into(), y)],
            inputs: vec![("u".into(), u)],
            ..Recording::of(vec![0.0; rows - WARMUP])
        }
    };
    let learned = learn("state y\ninput u\nflow y[k] in matrix", &[record(1000)]);
    let laws = ["-0.5 + 0.5*y[k-1] - u[k-1]", "-1.7 - 0.3*y[k-1] + 0.5*u[k-1]", "1.5 - 0.4*y[k-1] + u[k-1]"];
    assert_eq!(flows(&learned.automaton), laws);
    let error = record(400).error(&learned.automaton);
    assert!(error < 0.01, "{error}");
}

#[test]
fn learning_goes_on_past_rows_that_no_flow_explains() {
    let (mut plant, mut random) = (plants::heater(), seeded(3));
    let garbled = 200..230;
    plant.training[0].measured[0].1[garbled.clone()].fill_with(|| random.random_range(15.0..25.0));
    let learned = learn(plant.spec, &plant.training);
    assert_matches(&learned, &plant, EXACT);
    let explained = |row| learned.segments.iter().any(|s| s.trace == 0 && (s.first_row..=s.last_row).contains(&row));
    assert_eq!((0..500).filter(|row| !explained(*row)).collect::<Vec<_>>(), garbled.clone().collect::<Vec<_>>());
    assert_eq!(learned.findings.unexplained_rows, garbled.len());
}

#[test]
fn an_operators_switches_are_reported_and_get_no_guard() {
    let mut random = seeded(4);
    let mut record = || {
        let mut time = 0.0;
        let presses: Vec<f64> = std::iter::repeat_with(|| {
            time += random.random_range(2.0..9.0);
            time
        })
        .take(40)
        .collect();
        let mut model = Model::new("manual", Timing::Continuous, 0.1);
        let x = model.state("x", 0.0);
        let button = model.input("button", true, move |t| (presses.partition_point(|press| *press < t) % 2) as f64);
        model.location("only", [(x, affine(2.71, [(-0.193, x), (2.3, button)]))]);
        model.record(&[18.0], 600)
    };
    let learned = learn("state x\nflow x' in matrix", &[record(), record()]);
    assert_eq!(shape(&learned.automaton), (2, 2, 0));
    let reported: usize = learned.findings.stray_switches.iter().map(|stray| stray.places.len()).sum();
    assert_eq!(reported, learned.segments.len() - 2);
    assert!(learned.findings.advice.iter().any(|advice| advice.contains("`input`")));
}
