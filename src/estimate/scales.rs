//! How far a model's variables and parameters move, which a fit must know before it begins.

use super::samples::{Samples, Signal};
use super::shooting::STEPS_A_ROW;
use crate::Automaton;
use crate::expr::{Expr, Parameter, VarId};
use crate::model::Variables;
use crate::numeric::solver::Range;
use crate::numeric::{mean, size};
use crate::simulate::{RunState, Simulator, seen_range};

/// The rows of the run that shows the size of hidden states.
const RUN_ROWS: usize = 1000;
/// That run counts until a signal is this many times as large as in the traces.
const FAR: f64 = 3.0;
/// A guess of 0 says nothing of a parameter's size, and with this one it is never held back.
const UNKNOWN_SIZE: f64 = 1e12;

/// The range of each variable: in the traces, in training, or else in a run of the model from its start.
pub(crate) fn sizes(automaton: &Automaton, samples: &Samples) -> Vec<f64> {
    let mut state = RunState::new(automaton.start.location, automaton.start.values.clone());
    let mut peaks: Vec<f64> = state.values.iter().map(|value| value.abs()).collect();
    if let Some(trace) = samples.traces.first() {
        let mut simulator = Simulator::new(automaton);
        simulator.limit_steps(STEPS_A_ROW);
        // A run that leaves the traces far behind, or diverges, has shown what it can by then.
        let limit = |each: &Signal| FAR * (each.size + mean(trace.column(each.id).iter().copied()).abs());
        let limits: Vec<(VarId, f64)> = samples.signals.iter().map(|each| (each.id, limit(each))).collect();
        let is_near = |state: &RunState| limits.iter().all(|(id, limit)| state.values[id.0].abs() < *limit);
        let mut near = true;
        let _ = simulator.advance(&mut state, trace, 0, trace.rows().min(RUN_ROWS) - 1, |_, state| {
            near = near && is_near(state);
            peaks
                .iter_mut()
                .zip(&state.values)
                .filter(|_| near)
                .for_each(|(peak, value)| *peak = peak.max(value.abs()));
        });
    }
    let of = |(id, _): (VarId, _)| {
        let source = automaton.variables.delayed().find(|(delayed, ..)| *delayed == id).map_or(id, |(_, of, _)| of);
        let column = || samples.traces.iter().flat_map(move |trace| trace.column(source)).copied();
        match column().next() {
            Some(_) => size(column()),
            None if id == Variables::DWELL && peaks[id.0] == 0.0 => samples.spacing * samples.time_scale as f64,
            None => seen_range(automaton, id).or(Some(peaks[id.0]).filter(|peak| peak.is_normal())).unwrap_or(1.0),
        }
    };
    automaton.variables.iter().map(of).collect()
}

/// The states in which edges note the time, each with the value that it gets. They are how Modelica writes timers.
pub(crate) fn stamps(automaton: &Automaton) -> impl Iterator<Item = (VarId, &Expr)> {
    let resets = automaton.edges.iter().flat_map(|edge| &edge.reset);
    resets.filter(|each| each.value.variables() == [Variables::TIME]).map(|each| (each.target, &each.value))
}

/// Sets those states as if their timers began `now`. Their values in the model's start may be from any other time.
pub(crate) fn stamp(automaton: &Automaton, values: &mut [f64], now: f64) {
    stamps(automaton).for_each(|(id, value)| values[id.0] = value.eval(&[now]));
}

/// The range of each parameter. `sizes` are those of the variables.
pub(crate) fn ranges(automaton: &Automaton, samples: &Samples, sizes: &[f64]) -> Vec<Range> {
    let sides: Vec<&Expr> =
        automaton.edges.iter().flat_map(|edge| edge.guard.inequalities()).map(|each| &each.value).collect();
    let range = |parameter: &std::sync::Arc<Parameter>| {
        let (leaf, slope) = (Expr::Param(parameter.clone()), |expr: &Expr, by: &Expr| {
            expr.partial(by).eval(&automaton.start.values).abs()
        });
        // A threshold matters over the range of what it is held against.
        let across = |side: &&Expr| {
            let swing: f64 = side.variables().into_iter().map(|id| slope(side, &Expr::Var(id)) * sizes[id.0]).sum();
            Some(swing / slope(side, &leaf)).filter(|size| size.is_normal())
        };
        let guards = sides.iter().filter(|side| side.parameters().contains(&parameter));
        let is_delay = automaton.variables.delayed().any(|(.., delay)| delay.parameters().contains(&parameter));
        let delay = is_delay.then_some(parameter.value.max(samples.spacing * samples.time_scale as f64));
        let width = parameter.high - parameter.low;
        let usual =
            [width, 2.0 * parameter.value.abs()].into_iter().find(|size| size.is_normal()).unwrap_or(UNKNOWN_SIZE);
        Range {
            low: if is_delay { parameter.low.max(0.0) } else { parameter.low },
            high: parameter.high,
            size: guards.clone().find_map(across).or(delay).unwrap_or(usual),
            is_erratic: is_delay || guards.count() > 0,
        }
    };
    automaton.parameters.iter().map(range).collect()
}
