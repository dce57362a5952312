//! A period for a model whose source gives none.
//!
//! With continuous switching the period is only a time scale. One that is too long makes a pause of edges that merely
//! follow each other quickly, and one that is too short makes a run crawl.

use crate::Automaton;
use crate::expr::{Expr, VarId, rounded};
use crate::model::sets::Literal;
use crate::model::{Edge, Inequality, ModeId, Role, Variables};

/// With no step given, a run has this many, as in OpenModelica.
pub(super) const DEFAULT_STEPS: f64 = 500.0;
/// The period is this share of the shortest time scale, so that a pause changes little.
const SHARE_OF_TIME_SCALE: f64 = 0.02;
/// An input may cross a threshold far more often than the flows show, so that a guard on one asks for a finer share.
const SHARE_WITH_INPUT_GUARDS: f64 = 0.002;
/// A decay this many times shorter than a run is over at once, and is no time scale of the run.
const STIFFNESS: f64 = 1000.0;
/// A run of unknown length is taken to last for its slowest decay, but at most this long: a slow leak says little.
const LONGEST_GUESSED_RUN: f64 = 100.0;
/// A guess is worth no more significant digits.
const DIGITS: usize = 2;

/// The time scales of a model at its start.
#[derive(Default)]
struct Scales {
    /// Time constants with which a state settles, and which no cycle of edges depends on.
    decays: Vec<f64>,
    /// Those of oscillations, of growth, and of states that edges drive to and fro.
    motions: Vec<f64>,
}

/// The period of `automaton`. Unless `is_horizon_known`, its horizon is a mere default.
pub(super) fn guess(automaton: &Automaton, is_horizon_known: bool) -> f64 {
    let default = automaton.horizon / DEFAULT_STEPS;
    let Scales { mut decays, motions } = Scales::of(automaton);
    let slowest = decays.iter().copied().fold(0.0, f64::max).min(LONGEST_GUESSED_RUN);
    let run = if is_horizon_known { automaton.horizon } else { automaton.horizon.max(slowest) };
    decays.retain(|decay| decay * STIFFNESS >= run);
    let Some(shortest) = decays.into_iter().chain(motions).reduce(f64::min) else { return default };
    if is_horizon_known || SHARE_OF_TIME_SCALE * shortest <= default {
        return default.min(rounded(SHARE_OF_TIME_SCALE * shortest, DIGITS));
    }
    let reads_input = |edge: &Edge| {
        let is_input = |id: VarId| matches!(automaton.variables[id].role, Role::Input { .. } | Role::Delayed { .. });
        edge.guard.variables().into_iter().any(is_input)
    };
    let share = if automaton.edges.iter().any(reads_input) { SHARE_WITH_INPUT_GUARDS } else { SHARE_OF_TIME_SCALE };
    default.max(rounded(share * travel_times(automaton).into_iter().fold(shortest, f64::min), DIGITS))
}

impl Scales {
    /// How fast each state acts on itself, directly or through one other. Units cancel in that.
    fn of(automaton: &Automaton) -> Self {
        let (mut scales, driven) = (Self::default(), driven_states(automaton));
        for rates in (0..automaton.modes.len()).map(|mode| automaton.rates(ModeId(mode))) {
            let slope = |rate: &Expr, by: VarId| rate.derivative(by).eval(&automaton.start.values);
            for (a, rate_of_a) in &rates {
                let read = rate_of_a.variables();
                for (b, rate_of_b) in rates.iter().filter(|(b, _)| read.contains(b)) {
                    let (feedback, trace) =
                        (slope(rate_of_a, *b) * slope(rate_of_b, *a), slope(rate_of_a, *a) + slope(rate_of_b, *b));
                    // Damping that is as fast as the feedback leaves neither an oscillation nor growth.
                    let settles = trace < 0.0 && trace * trace >= feedback.abs() && !driven.contains(a);
                    let list = if settles { &mut scales.decays } else { &mut scales.motions };
                    list.extend(Some(1.0 / feedback.abs().sqrt()).filter(|time| time.is_normal()));
                }
            }
        }
        scales
    }
}

/// The states that an edge both reads and acts on, by a reset or with hysteresis, so that their speed sets its pace.
fn driven_states(automaton: &Automaton) -> Vec<VarId> {
    let rates: Vec<_> = (0..automaton.modes.len()).map(|mode| automaton.rates(ModeId(mode))).collect();
    let literals = |edge: &Edge| edge.guard.inequalities().cloned().map(Literal::new).collect::<Vec<_>>();
    let mut driven = Vec::new();
    for edge in &automaton.edges {
        let back = automaton.edges_from(edge.to).filter(|(_, other)| other.to == edge.from);
        let back: Vec<_> = back.flat_map(|(_, other)| literals(other)).collect();
        let [before, after] = [edge.from, edge.to].map(|location| &rates[automaton.locations[location.0].mode.0]);
        let changed = before.iter().zip(after).filter(|(a, b)| a != b).map(|((id, _), _)| *id);
        let acted_on: Vec<_> = changed.chain(edge.reset.iter().map(|equation| equation.target)).collect();
        for literal in literals(edge).iter().filter(|literal| !back.iter().any(|other| other.faces(literal))) {
            driven.extend(literal.inequality.value.variables().into_iter().filter(|id| acted_on.contains(id)));
        }
    }
    driven
}

/// How long each guard's value takes to its threshold, from the start, from a reset and from the next threshold.
fn travel_times(automaton: &Automaton) -> Vec<f64> {
    let start = &automaton.start.values;
    let mut times = Vec::new();
    for edge in &automaton.edges {
        let mut rates = automaton.rates(automaton.locations[edge.from.0].mode);
        rates.extend([Variables::TIME, Variables::DWELL].map(|clock| (clock, Expr::Const(1.0))));
        let speeds: Vec<_> = rates.iter().map(|(id, rate)| (*id, rate.eval(start))).collect();
        let accelerations: Vec<_> = rates.iter().map(|(id, rate)| (*id, change(rate, &speeds, start))).collect();
        let mut after = start.clone();
        edge.reset.iter().for_each(|equation| after[equation.target.0] = equation.value.eval(start));
        for inequality in edge.guard.inequalities() {
            let distance = |of: &Inequality, values: &[f64]| of.value.eval(values) - of.threshold;
            let (here, literal) = (distance(inequality, start), Literal::new(inequality.clone()));
            let others = automaton.edges_from(edge.to).flat_map(|(_, other)| other.guard.inequalities());
            let gaps = (others.filter(|other| Literal::new((*other).clone()).is_parallel(&literal)))
                .map(|other| here - distance(other, start));
            let [speed, acceleration] = [&speeds, &accelerations].map(|of| change(&inequality.value, of, start).abs());
            for length in gaps.chain([here, distance(inequality, &after)]).map(f64::abs) {
                times.extend([length / speed, (2.0 * length / acceleration).sqrt()]);
            }
        }
    }
    times.retain(|time| time.is_normal());
    times
}

/// How fast `expr` changes at `values` while variables change at `rates`.
fn change(expr: &Expr, rates: &[(VarId, f64)], values: &[f64]) -> f64 {
    let read = expr.variables();
    rates.iter().filter(|(id, _)| read.contains(id)).map(|(id, rate)| expr.derivative(*id).eval(values) * rate).sum()
}
