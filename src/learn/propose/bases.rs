//! The models with no switch from which the search begins.

use super::blueprint::{Blueprint, Slot, Term};
use super::width;
use crate::Spec;
use crate::estimate::samples::Samples;
use crate::expr::{Expr, VarId, rounded};
use crate::model::{Bounds, Definition, Equation, Location, LocationId, Mode, ModeId, Role, Start, Timing, Variables};
use crate::numeric::{extremes, mean, median};
use crate::spec::Domain;

/// A coefficient that can't begin at 0 begins at this share of its natural size, which keeps runs stable.
const FIRST_SHARE: f64 = 0.3;
/// So many open states are also tried with only one at the second order. With more, there are too many choices.
const MIXED_ORDERS: usize = 2;

/// The spec's flows with a coefficient for each term. Open ones are linear, at the first and at the second order.
/// Higher orders grow from these by lags.
pub(in crate::learn) fn bases(spec: &Spec, samples: &Samples) -> Vec<Blueprint> {
    let is_continuous = spec.timing != Some(Timing::Discrete);
    let states: Vec<VarId> =
        spec.open.iter().copied().filter(|id| is_continuous && spec.variables[*id].role == Role::State).collect();
    let mut raised: Vec<&[VarId]> = vec![&[]];
    raised.extend(states.chunks(1).filter(|_| states.len() == MIXED_ORDERS));
    raised.extend((!states.is_empty()).then_some(&states[..]));
    let mut bases: Vec<Blueprint> = raised.into_iter().map(|raised| base(spec, samples, raised)).collect();
    if let ([state], false) = (&states[..], spec.variables.inputs().is_empty()) {
        bases.push(with_direct_effects(bases[0].clone(), *state, samples));
    }
    // A hidden state is often of the measured one's kind, as one more temperature is. Otherwise 0 is as good as any.
    if spec.variables.iter().any(|(_, variable)| variable.is_hidden()) {
        let mut other = bases[0].clone();
        let level = other.definition.start.values[samples.signals[0].id.0];
        spec.variables
            .iter()
            .filter(|(_, each)| each.is_hidden())
            .for_each(|(id, _)| other.definition.start.values[id.0] = level);
        bases.push(other);
    }
    bases
}

/// The model in which `signal` reads a hidden state and each input, as a voltage reads the current.
fn with_direct_effects(mut blueprint: Blueprint, signal: VarId, samples: &Samples) -> Blueprint {
    let variables = blueprint.definition.variables.clone();
    let seen = |id: VarId| range(&variables, samples, id, 1.0).unwrap_or(Bounds { low: 0.0, high: 0.0 });
    blueprint.target(Slot::Reading(signal), seen);
    for input in variables.inputs().into_iter().filter(|id| seen(*id).low < seen(*id).high) {
        let coefficient = blueprint.coefficient(0.0, width(seen(signal)) / width(seen(input)), f64::INFINITY);
        blueprint.add(signal, &Term::everywhere(coefficient * Expr::Var(input)));
    }
    blueprint.set_basic();
    blueprint.pieces.push("direct effects".to_owned());
    blueprint
}

/// The open states that are `raised` have the second order.
fn base(spec: &Spec, samples: &Samples, raised: &[VarId]) -> Blueprint {
    let mut variables = spec.variables.clone();
    let target = |&id: &VarId| if raised.contains(&id) { variables.add_derivative(id) } else { id };
    let open: Vec<VarId> = spec.open.iter().map(target).collect();
    let time_scale = samples.spacing * samples.time_scale as f64;
    let seen: Vec<Option<Bounds>> =
        variables.iter().map(|(id, _)| range(&variables, samples, id, time_scale)).collect();
    let mut blueprint = Blueprint::new(definition(spec, samples, variables.clone(), &seen), open.clone());
    let size = |expr: &Expr| {
        let known = |id: VarId| seen[id.0];
        crate::model::sets::magnitude(expr, &known).unwrap_or(1.0)
    };
    let mut add = |target: VarId, term: &Expr, is_open: bool| {
        let is_rate = variables[target].role != Role::Output && spec.timing != Some(Timing::Discrete);
        let natural = size(&Expr::Var(target)) / size(term) / if is_rate { time_scale } else { 1.0 };
        let is_own = matches!(term, Expr::Var(id) if variables.signal(*id).0 == variables.signal(target).0);
        let is_hidden = |id: &VarId| variables[variables.signal(*id).0].is_hidden();
        // With 0 for all that drives a hidden state and all that reads it, no one coefficient would change the runs.
        let read = term.variables();
        let is_coupled = !read.is_empty() && read.iter().chain([&target]).any(is_hidden);
        let first = if !is_coupled {
            0.0
        } else if is_own && is_rate {
            -natural
        } else {
            FIRST_SHARE * natural
        };
        // What holds a state back is negative. An unstable flow must earn its place as a further term.
        let high = if is_open && is_own && is_rate { 0.0 } else { f64::INFINITY };
        let coefficient = blueprint.coefficient(first, natural, high);
        blueprint.add(target, &Term::everywhere(coefficient * term.clone()));
    };
    for flow in &spec.flows {
        let Domain::Linear(terms) = &flow.domain else { continue };
        for &target in flow.targets.iter().filter(|target| !spec.open.contains(target)) {
            terms.iter().for_each(|term| add(target, term, false));
        }
    }
    let changes = |id: &VarId| seen[id.0].is_some_and(|seen| seen.low < seen.high);
    let read = variables.memory().into_iter().chain(variables.inputs()).filter(changes).map(Expr::Var);
    for term in [Expr::Const(1.0)].into_iter().chain(read) {
        open.iter().for_each(|target| add(*target, &term, true));
    }
    blueprint.set_basic();
    blueprint.pieces.push(format!("{} of order 2", raised.len()));
    blueprint
}

/// The values that a variable takes, as far as the traces show them.
fn range(variables: &Variables, samples: &Samples, id: VarId, time_scale: f64) -> Option<Bounds> {
    let (signal, steps) = match variables[id].role {
        Role::Dwell => return Some(Bounds { low: 0.0, high: time_scale }),
        Role::Delayed { of } => (of, 0),
        _ => variables.signal(id),
    };
    let (low, high) = extremes(samples.traces.iter().flat_map(|trace| trace.column(signal)).copied());
    let reach = (high - low) / time_scale.powi(steps as i32);
    let is_derivative = matches!(variables[id].role, Role::Derivative { .. });
    (low <= high).then_some(if is_derivative { Bounds { low: -reach, high: reach } } else { Bounds { low, high } })
}

/// One location, whose flows are the known parts of the spec's.
fn definition(spec: &Spec, samples: &Samples, variables: Variables, seen: &[Option<Bounds>]) -> Definition {
    let known = |signal: VarId| {
        let flow = spec.flows.iter().find(|flow| flow.targets.contains(&spec.variables.flow_target(signal)));
        Equation::new(variables.flow_target(signal), flow.map_or(Expr::Const(0.0), |flow| flow.known.clone()))
    };
    let start = |(id, _)| {
        let column = samples.traces[0].column(id);
        column.iter().copied().find(|x| x.is_finite()).unwrap_or_else(|| mean(column.iter().copied()))
    };
    let durations = samples.traces.iter().filter_map(|trace| Some(trace.time().last()? - trace.time().first()?));
    let seen = seen.iter().copied().collect::<Option<_>>().unwrap_or_default();
    Definition {
        name: spec.name.clone(),
        layout: spec.layout.clone(),
        parameters: spec.parameters.clone(),
        timing: spec.timing.unwrap_or(Timing::Continuous),
        period: rounded(samples.spacing, 12),
        horizon: rounded(median(durations).unwrap_or(0.0).max(samples.spacing), 12),
        modes: vec![Mode { name: "m1".into(), flow: variables.predicted().into_iter().map(known).collect() }],
        locations: vec![Location { name: "m1".into(), mode: ModeId(0), seen }],
        edges: Vec::new(),
        start: Start { location: LocationId(0), values: variables.iter().map(start).collect() },
        accuracy: Vec::new(),
        variables,
    }
}
