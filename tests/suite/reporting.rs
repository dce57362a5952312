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
    for System { automaton, truth, .. } in systems::all() {
        let html = html(&automaton, &truth);
        let inequalities = automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()).count();
        let signals = 2 * automaton.variables.predicted().len() + automaton.variables.inputs().len();
        assert_eq!(html.matches("<svg").count(), 1 + signals + inequalities, "{}", automaton.name);
        assert!(html.contains("No deviation") && !html.contains("NaN"), "{}", automaton.name);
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
