//! The constants of a whole automaton as parameters: those of its flows, its resets and its guards.

use super::candidate::edits::jump_of;
use super::candidate::{Candidate, mode};
use super::modes::Problem;
use super::parameters::{Parameters, Template};
use super::regressor::Formula;
use super::switches::NEAR_NOISE;
use crate::expr::{Expr, VarId};
use crate::model::{Equation, Inequality, Timing, Variables};
use crate::{Automaton, Result};

/// Resets that no single switch shows are sought only for this many variables or fewer, as each costs runs.
const MOST_TRIED_RESETS: usize = 2;
/// A reset gains terms only on an edge with this many switches. Any two lie on a line.
const AFFINE_SWITCHES: usize = 4;
/// A change by this share of a range is rounding.
const ROUNDING: f64 = 1e-10;

pub(super) struct Tunable<'a> {
    problem: &'a Problem<'a>,
    pub base: &'a Automaton,
    pub parameters: Parameters<'a>,
    pub flows: Vec<Vec<(VarId, Template)>>,
    /// For each edge, the new value of each variable that it resets. For one that it may reset, the change.
    resets: Vec<Vec<(VarId, Template, bool)>>,
    surfaces: Vec<Surface>,
}

/// The inequalities of any edges that have one left side and one threshold. They move together.
struct Surface {
    original: Inequality,
    /// The parameter of each term's weight. The first is left as it is.
    weights: Vec<Option<usize>>,
    threshold: usize,
}

impl Surface {
    fn carries(&self, inequality: &Inequality) -> bool {
        self.original.value == inequality.value && self.original.threshold == inequality.threshold
    }
}

impl<'a> Tunable<'a> {
    pub fn new(problem: &'a Problem<'a>, candidate: &'a Candidate) -> Self {
        let (base, mut parameters) = (&candidate.automaton, Parameters::new(problem));
        let flows = candidate.found.flows.iter().map(|flow| parameters.flow(flow)).collect();
        let memory = base.variables.memory();
        let mut resets = Vec::new();
        for edge in &base.edges {
            let mut reset = |id: VarId| {
                let given = edge.reset.iter().find(|equation| equation.target == id);
                let jump = given.and_then(jump_of);
                let terms =
                    jump.map(|jump| vec![(jump, Expr::Const(1.0))]).or(given.map(|equation| equation.value.terms()));
                let formula = Formula { terms: terms.unwrap_or_default(), errors: Vec::new() };
                // A small jump of a derivative hides in the noise of each single switch. Flows that miss the plant
                // would use one as a patch.
                let hidden = base.variables[id].column.is_none()
                    && candidate.flow_error < NEAR_NOISE
                    && memory.len() <= MOST_TRIED_RESETS
                    && base.timing != Timing::Discrete;
                let size = problem.grid.sizes[id.0];
                (given.is_some() || hidden).then(|| {
                    let offered = [Expr::Const(1.0), Expr::Var(id)];
                    let offered =
                        &offered[..if edge.switches.is_some_and(|count| count < AFFINE_SWITCHES) { 0 } else { 2 }];
                    (id, parameters.sum(id, &formula, offered, size), given.is_none() || jump.is_some())
                })
            };
            resets.push(memory.iter().filter_map(|&id| reset(id)).collect());
        }
        let (mut surfaces, first) = (Vec::<Surface>::new(), parameters.values.len());
        // With guards checked only at rows, a run does not depend smoothly on them.
        let inequalities =
            base.edges.iter().flat_map(|edge| edge.guard.inequalities()).filter(|_| base.timing == Timing::Continuous);
        for inequality in inequalities {
            if surfaces.iter().any(|surface| surface.carries(inequality)) {
                continue;
            }
            let size = |term: &Expr| {
                if *term == Expr::Var(Variables::DWELL) {
                    inequality.threshold.abs().max(base.period)
                } else {
                    parameters.range(term)
                }
            };
            let terms: Vec<(f64, f64)> =
                inequality.value.terms().iter().map(|(weight, term)| (*weight, size(term))).collect();
            let whole: f64 = terms.iter().map(|(weight, size)| weight.abs() * size).sum();
            let weights = terms
                .iter()
                .enumerate()
                .map(|(i, (weight, size))| (i > 0).then(|| parameters.add(*weight, whole / size, None)))
                .collect();
            surfaces.push(Surface {
                original: inequality.clone(),
                weights,
                threshold: parameters.add(inequality.threshold, whole, None),
            });
        }
        parameters.ranges[first..].iter_mut().for_each(|range| range.is_erratic = true);
        Self { problem, base, parameters, flows, resets, surfaces }
    }

    /// The automaton with a parameter in place of each constant.
    pub fn parametric(&self) -> Automaton {
        let (parameters, mut definition) = (&self.parameters, self.base.clone().into_definition());
        definition.parameters.clone_from(&parameters.named);
        for (mode, templates) in definition.modes.iter_mut().zip(&self.flows) {
            mode.flow = parameters.equations(templates);
        }
        let assignment = |(id, template, is_change): &(VarId, Template, bool)| {
            let old = if *is_change { Expr::Var(*id) } else { Expr::Const(0.0) };
            Equation::new(*id, old + parameters.expression(template))
        };
        for (edge, resets) in definition.edges.iter_mut().zip(&self.resets) {
            edge.reset = resets.iter().map(assignment).collect();
            for inequality in edge.guard.0.iter_mut().flatten() {
                let Some(surface) = self.surfaces.iter().find(|surface| surface.carries(inequality)) else { continue };
                let terms = inequality.value.terms().into_iter().zip(&surface.weights);
                let terms =
                    terms.map(|((old, term), new)| new.map_or(Expr::Const(old), |i| parameters.parameter(i)) * term);
                let side = terms.fold(Expr::Const(0.0), |sum, term| sum + term);
                (inequality.value, inequality.threshold) = (side - parameters.parameter(surface.threshold), 0.0);
            }
        }
        Automaton::unchecked(definition)
    }

    /// The automaton at `values`. `errors` is empty, or has an entry for each parameter.
    pub fn automaton(&self, values: &[f64], errors: &[f64]) -> Result<Automaton> {
        let mut parts = self.base.clone().into_definition();
        for (index, templates) in self.flows.iter().enumerate() {
            parts.modes[index] = mode(self.problem, index, &self.parameters.rebuilt(templates, values, errors));
        }
        for (edge, resets) in parts.edges.iter_mut().zip(&self.resets) {
            let assignment = |(id, template, is_change): &(VarId, Template, bool)| {
                let mut formula = self.parameters.formula(template, values, errors);
                match formula.terms.iter_mut().find(|(_, term)| *term == Expr::Var(*id)) {
                    _ if !is_change => {}
                    Some((coefficient, _)) => *coefficient += 1.0,
                    None => {
                        formula.errors.extend(errors.first().map(|_| 0.0));
                        formula.terms.push((1.0, Expr::Var(*id)));
                    }
                }
                formula.equation(*id)
            };
            edge.reset =
                resets.iter().map(assignment).filter(|equation| equation.value != Expr::Var(equation.target)).collect();
            for inequality in edge.guard.0.iter_mut().flatten() {
                let Some(surface) = self.surfaces.iter().find(|surface| surface.carries(inequality)) else { continue };
                let terms = inequality.value.terms().into_iter().zip(&surface.weights);
                inequality.value =
                    Expr::weighted_sum(terms.map(|((old, term), weight)| (weight.map_or(old, |i| values[i]), term)));
                // A threshold that no run crosses only picks up rounding errors.
                let size = self.parameters.ranges[surface.threshold].size;
                let moved = (values[surface.threshold] - inequality.threshold).abs() > ROUNDING * size;
                inequality.threshold = if moved { values[surface.threshold] } else { inequality.threshold };
                // A side condition that no run crosses keeps the error of its bounds.
                let fitted = errors.get(surface.threshold).copied().filter(|error| *error > 0.0 && *error < size);
                inequality.standard_error = fitted.or(inequality.standard_error);
            }
        }
        Automaton::new(parts)
    }
}
