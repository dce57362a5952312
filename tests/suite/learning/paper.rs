//! The results of Plambeck et al. (DX 2025), on the examples.

use std::path::Path;

use modeforge::learn::{Learned, learn};
use modeforge::{Spec, trace};

use super::{flows, shape};

/// Learns from an example's traces, with its own spec unless one is given.
fn example(name: &str, spec: Option<&str>, files: &[&str]) -> Learned {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name);
    let spec = spec.map_or_else(|| Spec::read(folder.join("spec.phi")), |text| Spec::parse(text, "spec.phi")).unwrap();
    let read = |file: &&str| trace::read(&folder.join(file), &spec.layout, &spec.variables).unwrap();
    let learned = learn(&spec, &files.iter().flat_map(read).collect::<Vec<_>>(), &|_| {}).unwrap();
    println!("{}\n{}", learned.automaton, learned.findings);
    learned
}

fn assert_ball(spec: Option<&str>, flow: &str) {
    let Learned { automaton, findings, .. } = example("ball", spec, &["drop.csv", "throw.csv"]);
    assert_eq!(flows(&automaton), [flow]);
    assert_eq!(shape(&automaton), (1, 1, 1));
    assert!(findings.stray_switches.is_empty());
}

#[test]
fn the_piecewise_linear_function_has_three_flows() {
    let learned = example("piecewise_linear", None, &["trace.csv"]);
    assert_eq!(shape(&learned.automaton).0, 3);
    assert_eq!((learned.segments.len(), learned.findings.unexplained_rows), (3, 0));
    assert_eq!((learned.segments[0].first_row, learned.segments[0].last_row), (0, 32));
}

#[test]
fn the_ball_has_one_matrix_flow() {
    assert_ball(None, "v; -9.81");
}

#[test]
fn the_ball_has_one_linear_flow() {
    assert_ball(Some("state h\nflow h'' in linear { 1, h, h' }"), "-9.81");
}

#[test]
fn the_ball_has_one_matrix_difference_equation() {
    assert_ball(Some("state h, v\nflow h[k], v[k] in matrix"), "-0.0004905 + h[k-1] + 0.01*v[k-1]; -0.0981 + v[k-1]");
}

#[test]
fn the_ball_has_one_linear_difference_equation() {
    assert_ball(Some("state h\nflow h[k] in linear { 1, h[k-1], h[k-2] }"), "-0.000981 + 2*h[k-1] - h[k-2]");
}
