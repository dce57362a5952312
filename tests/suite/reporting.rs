//! The HTML report.

use modeforge::check::Options;
use modeforge::model::Timing;
use modeforge::report::report;
use modeforge::{Automaton, Trace};

use crate::checking::altered;
use crate::systems::{self, Model, System};

fn html(automaton: &Automaton, trace: &Trace) -> String {
    report(automaton, std::slice::from_ref(trace), &Options::default()).unwrap()
}

#[test]
fn every_system_gets_its_plots() {
    for System { automaton, truth, .. } in systems::all().into_iter().chain(systems::physical()) {
        let html = html(&automaton, &truth);
        let inequalities = automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()).count();
        let variables = &automaton.variables;
        let signals = variables.predicted().len() + variables.measured().len() + variables.inputs().len();
        assert_eq!(html.matches("<svg").count(), 1 + signals + inequalities, "{}", automaton.name);
        assert!(html.contains("No deviation") && !html.contains("NaN"), "{}", automaton.name);
    }
}

#[test]
fn parameters_hidden_states_and_delays_are_shown() {
    let oven = Automaton::from_json(include_str!("../fixtures/oven-v2.json"), "m.json").unwrap();
    let time: Vec<f64> = (0..600).map(|row| f64::from(row) / 10.0).collect();
    let power: Vec<f64> = time.iter().map(|t| if t % 20.0 < 15.0 { 1.0 } else { 0.3 }).collect();
    let trace =
        |measured| Trace::new("t", &oven.variables, time.clone(), [("power", power.clone()), ("T", measured)]).unwrap();
    let run = modeforge::simulate::simulate(&oven, &trace(vec![f64::NAN; 600]), None).unwrap();
    let html = html(&oven, &trace(run.trace.column(oven.variables.measured()[0]).to_vec()));
    for text in
        ["<td>3.2041</td>", "<td>±0.12</td>", "<td>1 .. 7</td>", "core (hidden)", "power is delayed by transport = 1.5"]
    {
        assert!(html.contains(text), "{text}");
    }
    // The guard `T >= high` is drawn as the temperature, which has a tick at 80, and not as its distance from `high`.
    let guard = html.split("T &gt;= high</figcaption>").nth(1).unwrap().split("</svg>").next().unwrap();
    assert!(guard.contains("\n80\n") && !guard.contains("\n-"), "{guard}");

    let files = modeforge::export::export(&oven, modeforge::export::Target::Dot, &Default::default(), "oven").unwrap();
    let diagram = String::from_utf8_lossy(&files[0].bytes);
    for text in ["T >= high", "lag = 3.2041 ±0.12 in 1 .. 7", "core is hidden", "delay(power, transport)"] {
        assert!(diagram.contains(text), "{text} is not in {diagram}");
    }
}

#[test]
fn a_long_trace_gives_a_small_file_in_which_a_spike_shows() {
    let mut long = Model::new("long", Timing::Continuous, 0.05);
    long.parts = systems::no_edges().automaton.into_definition();
    let system = long.run(100_000);
    let html = html(&system.automaton, &altered(&system, |_, row, x| if row == 54_321 { 100.0 } else { x }));
    assert!(html.len() < 100_000, "{} bytes", html.len());
    // The first wide line is the measured signal. Only the spike reaches the upper half of its plot.
    let points = html.split("stroke-width=\"8\" points=\"").nth(1).unwrap().split('"').next().unwrap();
    let heights = points.split_whitespace().map(|point| point.split_once(',').unwrap().1.parse::<i32>().unwrap());
    assert_eq!(heights.filter(|y| *y < 200).count(), 1);
}

#[test]
fn extreme_values_and_a_single_row_are_drawn() {
    let system = systems::sampled();
    for value in [0.0, 1e-320, 1e300, -f64::MAX] {
        let trace = altered(&system, |_, row, _| if row % 2 == 0 { value } else { -value });
        assert!(html(&system.automaton, &trace).contains("deviation"));
    }
    let row = Trace::new("row", &system.automaton.variables, vec![1e18], [("x", vec![12.0])]).unwrap();
    assert!(html(&system.automaton, &row).contains("in 1 row."));
}
