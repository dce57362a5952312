//! What a user should know of a model from the loop.

use super::candidate::Candidate;
use crate::learn::findings::{FEW_SWITCHES, Findings, GROSS_MISFIT, Size, StraySwitches, WeakEdge};
use crate::learn::prepare::Data;
use crate::model::LocationId;
use crate::{Spec, Trace};

/// Flows that miss by this many times the noise lack something.
const MISFIT: f64 = 3.0;
/// A free run that errs by this share of a signal's range is poor.
const POOR_RUN: f64 = 0.05;
/// Unexplained rows beyond this share deserve advice.
const MANY_UNEXPLAINED: f64 = 0.02;

impl Findings {
    pub(super) fn of_loop(spec: &Spec, data: &Data, best: &Candidate, sizes: Vec<Size>, given: &[&Trace]) -> Self {
        let automaton = &best.automaton;
        let name = |location: LocationId| automaton.locations[location.0].name.clone();
        let edges = automaton.edges.iter().zip(&best.structure.contradictions);
        let edges = edges.map(|(edge, &contradictions)| WeakEdge {
            from: name(edge.from),
            to: name(edge.to),
            switches: edge.switches.unwrap_or(0),
            contradictions,
        });
        let mut stray_switches: Vec<StraySwitches> = Vec::new();
        for &visit in &best.structure.unexplained {
            let (from, to, next) = (
                name(best.structure.locations[visit]),
                name(best.structure.locations[visit + 1]),
                &best.found.visits[visit + 1],
            );
            let place = (given[next.trace].label(), given[next.trace].file_row(*next.rows.start()));
            match stray_switches.iter_mut().find(|stray| stray.from == from && stray.to == to) {
                Some(stray) => stray.places.push(place),
                None => stray_switches.push(StraySwitches { from, to, places: vec![place] }),
            }
        }
        let mut findings = Self {
            weak_edges: edges.filter(|edge| edge.switches < FEW_SWITCHES || edge.contradictions > 0).collect(),
            stray_switches,
            sizes,
            ..Self::of_model(spec, data, automaton, &best.segments)
        };
        findings.advice.extend(findings.advice(data, best));
        findings
    }

    fn advice(&self, data: &Data, best: &Candidate) -> Vec<String> {
        let mut advice = Vec::new();
        let poor = self.free_run.is_empty() || self.free_run.iter().any(|(.., share)| *share > POOR_RUN);
        let is_beyond_noise = best
            .automaton
            .accuracy
            .iter()
            .any(|accuracy| accuracy.free_run.is_none_or(|error| error > MISFIT * accuracy.noise));
        let unexplained = self.unexplained_rows as f64 > MANY_UNEXPLAINED * self.rows as f64;
        // Flows that miss the plant may still run well, as a patchwork of modes with weak edges.
        let patchwork = 2 * self.weak_edges.len() > best.automaton.edges.len().max(2);
        if unexplained && !poor && best.flow_error <= MISFIT {
            advice.push(
                "Some rows follow no flow. They may be a fault or a rare mode; `report` shows where they are.".into(),
            );
        } else if unexplained || ((poor || patchwork) && best.flow_error > MISFIT) || best.flow_error > GROSS_MISFIT {
            let higher = if data.is_discrete() { "older samples as terms" } else { "a higher order" };
            advice.push(format!(
                "The flows do not follow the traces, so the spec lacks something. Try more terms (`poly(...; 2)` or \
                 `symbolic`), {higher} if a state lags or swings, or an `input` for whatever drives the system."
            ));
        } else if poor && is_beyond_noise && self.stray_switches.is_empty() && self.weak_edges.is_empty() {
            advice.push("The flows fit, but free runs drift off. The system may be sensitive to its start; `check` gives short-horizon errors.".into());
        }
        if poor && !self.stray_switches.is_empty() {
            advice.push("Switches that no guard explains may follow a signal that the spec lacks. Declare it as an `input`, or list nonlinear terms in `guard in linear { ... }`.".into());
        }
        advice.extend(self.lacks_data(&best.automaton));
        advice
    }
}
