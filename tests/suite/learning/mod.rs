//! The learner, on traces whose truth is known.

mod advice;
mod degenerate;
mod flawed;
mod growth;
mod instruments;
mod paper;
mod pitfalls;
mod settings;
mod structure;

use modeforge::Automaton;
use modeforge::expr::{Expr, number, rounded};
use modeforge::learn::Learned;

use crate::plants::Plant;
use crate::recording::learn;

/// The mean error of a free run, as a share of the range, that a model learned from exact rows stays within.
const EXACT: f64 = 1e-4;

/// The numbers of modes, locations and edges.
fn shape(automaton: &Automaton) -> (usize, usize, usize) {
    (automaton.modes.len(), automaton.locations.len(), automaton.edges.len())
}

/// An expression with its constants at four digits.
fn short(automaton: &Automaton, expr: &Expr) -> String {
    automaton.variables.print(&expr.map_leaves(&mut |leaf| match leaf {
        Expr::Const(constant) => Expr::Const(rounded(*constant, 4)),
        _ => leaf.clone(),
    }))
}

/// The right-hand sides of each mode, sorted.
fn flows(automaton: &Automaton) -> Vec<String> {
    let sides = |mode: &modeforge::model::Mode| {
        mode.flow.iter().map(|equation| short(automaton, &equation.value)).collect::<Vec<_>>().join("; ")
    };
    sorted(automaton.modes.iter().map(sides))
}

/// The inequalities of all guards, closed and sorted.
fn inequalities(automaton: &Automaton) -> Vec<String> {
    sorted(automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()).map(|inequality| {
        let (value, symbol) = (short(automaton, &inequality.value), inequality.clone().closed().comparison.symbol());
        format!("{value} {symbol} {}", number(rounded(inequality.threshold, 4)))
    }))
}

fn sorted(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut texts: Vec<String> = texts.collect();
    texts.sort();
    texts
}

/// Checks that a model has the plant's shape and follows its fresh run.
#[track_caller]
fn assert_matches(learned: &Learned, plant: &Plant, allowed: f64) {
    assert_eq!(shape(&learned.automaton), shape(&Automaton::new(plant.model.parts.clone()).unwrap()));
    let error = plant.fresh.error(&learned.automaton);
    assert!(error < allowed, "the free run errs by {error:e}");
}

/// Learns a plant from its clean runs, and checks that the model is the plant.
#[track_caller]
fn recover(plant: &Plant) -> Learned {
    let learned = learn(plant.spec, &plant.training);
    assert_matches(&learned, plant, EXACT);
    assert_eq!(learned.findings.unexplained_rows, 0);
    learned
}
