//! Symbolic regression within the whole learner.

use modeforge::Spec;
use modeforge::expr::Func;
use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::Timing;

use crate::systems::{self, Model, System, is, num, var};

/// The equations that `show` prints for the model learned from one run, sorted.
fn equations(system: System, spec: &str) -> Vec<String> {
    let spec = Spec::parse(spec, "spec.phi").unwrap();
    let shown = modeforge::learn::learn(&spec, &[system.truth], &|_| {}).unwrap().automaton.to_string();
    let mut equations: Vec<String> =
        shown.lines().filter(|line| line.contains(" = ")).map(|line| line.trim().into()).collect();
    equations.sort();
    equations
}

#[test]
fn each_mode_gets_its_own_law() {
    let mut model = Model::new("enzyme", Timing::Continuous, 0.005);
    let s = model.state("s", 1.0);
    let feeding = model.location("feeding", [(s, num(2.9) * (num(-0.3) * var(s)).call(Func::Exp))]);
    let digesting = model.location("digesting", [(s, num(-1.83) * var(s) / (num(1.7) + var(s)))]);
    model.edge(feeding, digesting, [vec![is(s, AtLeast, 5.2)]], []);
    model.edge(digesting, feeding, [vec![is(s, AtMost, 0.8)]], []);
    let found = equations(model.run(3000), "state s\nflow s' in symbolic(s) { +, -, *, /, exp }");
    assert_eq!(found, ["s' = -1.83*s/(1.7 + s)", "s' = 2.9*exp(-0.3*s)"]);
}

#[test]
fn the_ball_keeps_its_small_offset() {
    let found = equations(systems::difference_ball(), "state h\nflow h[k] in symbolic(h[k-1], h[k-2]) { +, -, * }");
    assert_eq!(found, ["h[k] = -0.000981 + 2*h[k-1] - h[k-2]"]);
}
