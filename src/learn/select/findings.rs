//! What a user should know of a grown model.

use super::finish::Grown;
use crate::Spec;
use crate::expr::Parameter;
use crate::learn::findings::{FEW_SWITCHES, Findings, GROSS_MISFIT, WeakEdge};
use crate::learn::prepare::{Data, TOLERANCE_IN_SIGMAS};
use crate::model::{Accuracy, Edge, LocationId};

/// A held-out error of this share of the mean's leaves a tenth of the variance unexplained.
const POOR_PREDICTION: f64 = 0.32;

impl Findings {
    pub(super) fn of_grown(spec: &Spec, data: &Data, grown: &Grown) -> Self {
        let Grown { automaton, segments, held_out, sizes, .. } = grown;
        let name = |location: LocationId| automaton.locations[location.0].name.clone();
        // One switch of the plant is an edge in each location of the others, and they share their evidence.
        let weak = |(index, edge): (usize, &Edge)| {
            let mut alike = automaton.edges.iter().enumerate().filter(|(_, other)| other.guard == edge.guard);
            let switches = alike.clone().filter_map(|(_, other)| other.switches).sum();
            (switches < FEW_SWITCHES && alike.next()?.0 == index).then_some(())?;
            Some(WeakEdge { from: name(edge.from), to: name(edge.to), switches, contradictions: 0 })
        };
        let mut findings = Self {
            held_out: held_out.clone(),
            weak_edges: automaton.edges.iter().enumerate().filter_map(weak).collect(),
            sizes: sizes.clone(),
            ..Self::of_model(spec, data, automaton, segments)
        };
        let is_poor = held_out.iter().any(|each| each.error > POOR_PREDICTION * each.mean);
        let misses = |each: &Accuracy| each.tolerance > GROSS_MISFIT * TOLERANCE_IN_SIGMAS * each.noise;
        let is_patchwork = spec.open.is_empty() && automaton.modes.len() > 1 && automaton.accuracy.iter().any(misses);
        if is_poor || is_patchwork || findings.free_run.is_empty() {
            findings.advice.push(
                "The model does not follow the traces closely. Declare whatever else drives the system as an `input`. \
                 If the spec lists the flows, try more terms, a higher order, or no `flow` line."
                    .into(),
            );
        }
        findings.advice.extend(automaton.parameters.iter().filter_map(|parameter| doubt(parameter)));
        findings.advice.extend(findings.lacks_data(automaton));
        findings
    }
}

/// Why a fitted parameter of the spec can't be taken at its value.
fn doubt(parameter: &Parameter) -> Option<String> {
    let Parameter { name, value, low, high, standard_error, fixed, .. } = parameter;
    if *fixed {
        None
    } else if standard_error.is_none_or(|error| error > value.abs()) {
        Some(format!(
            "The traces do not determine `{name}`: they hardly depend on it, or other terms make up for it. Make it \
             a `constant`, or add traces."
        ))
    } else {
        (value <= low || value >= high)
            .then(|| format!("`{name}` ended on its bound, and its best value lies beyond it."))
    }
}
