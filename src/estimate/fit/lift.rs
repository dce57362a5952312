//! Turns the numbers in a model's equations into parameters for a fit, and back.

use std::sync::Arc;

use crate::expr::{Expr, Parameter, VarId};
use crate::model::{Equation, Inequality, Network, Part, Timing, Variables};

/// The parameters that stand for numbers.
#[derive(Default)]
pub(super) struct Lifted {
    /// What their names begin with, and no other name does.
    prefix: String,
    /// Where each stands, in words.
    places: Vec<String>,
}

impl Lifted {
    /// Where a parameter stands, if it is one of these.
    pub fn place(&self, parameter: &Parameter) -> Option<&String> {
        self.places.get(parameter.name.strip_prefix(&self.prefix)?.parse::<usize>().ok()?)
    }
}

struct Lifter<'a> {
    variables: &'a Variables,
    terms: &'a [VarId],
    timing: Timing,
    /// Whether a number needs a standard error to be lifted.
    only_learned: bool,
    parameters: &'a mut Vec<Arc<Parameter>>,
    lifted: Lifted,
}

impl Lifter<'_> {
    fn parameter(&mut self, value: f64, standard_error: Option<f64>, place: String) -> Expr {
        let name = format!("{}{}", self.lifted.prefix, self.lifted.places.len());
        let parameter = Arc::new(Parameter { standard_error, ..Parameter::new(name, value) });
        self.parameters.push(parameter.clone());
        self.lifted.places.push(place);
        Expr::Param(parameter)
    }

    /// A sum with a parameter for each coefficient, and for the numbers within its terms. A factor of 1 is no number,
    /// unless it has a standard error.
    fn sum(&mut self, terms: Vec<(f64, Expr)>, errors: &[f64], place: &str) -> Expr {
        let mut sum = Expr::Const(0.0);
        for (index, (coefficient, term)) in terms.into_iter().enumerate() {
            let (is_constant, error) = (term == Expr::Const(1.0), errors.get(index).copied());
            // What a spec stated has no error, and stays as it is.
            if self.only_learned && error == Some(0.0) {
                sum = sum + term.scaled(coefficient);
                continue;
            }
            let text = if is_constant { "constant".to_owned() } else { self.variables.print(&term) };
            let factor = match coefficient.abs() == 1.0 && !is_constant && error.is_none() {
                true => Expr::Const(coefficient),
                false => self.parameter(coefficient, error, format!("{place}: {text}")),
            };
            let term = term.map_leaves(&mut |leaf| match leaf {
                Expr::Const(c) if c.abs() != 1.0 && *c != 0.0 => {
                    self.parameter(*c, None, format!("{place}: {c} in {text}"))
                }
                _ => leaf.clone(),
            });
            sum = sum + factor * term;
        }
        sum
    }

    fn equation(&mut self, equation: &mut Equation, place: &str) {
        let is_flag = self.terms.contains(&equation.target) && equation.value == Expr::Const(1.0);
        if !(self.only_learned || is_flag) || !equation.standard_errors.is_empty() {
            let errors = std::mem::take(&mut equation.standard_errors);
            equation.value = self.sum(equation.value.terms(), &errors, place);
        }
    }

    fn flow(&mut self, flow: &mut [Equation], place: &str) {
        for equation in flow {
            self.equation(equation, &format!("{place}{}", self.variables.flow_side(equation.target, self.timing)));
        }
    }

    /// A threshold of 0 that was not learned tells a direction, and one on terms alone tells where a part is.
    fn is_number(&self, inequality: &Inequality) -> bool {
        let is_on_terms = inequality.value.variables().iter().all(|id| self.terms.contains(id));
        let is_written = !self.only_learned && inequality.threshold != 0.0 && !is_on_terms;
        inequality.value.parameters().is_empty() && (inequality.standard_error.is_some() || is_written)
    }

    fn part(&mut self, Part { modes, locations, edges, .. }: &mut Part, place: &str) {
        modes.iter_mut().for_each(|mode| self.flow(&mut mode.flow, &format!("{place}{}, ", mode.name)));
        // Inequalities on one border move together.
        let mut borders: Vec<(Inequality, Expr)> = Vec::new();
        for edge in edges {
            let place = format!("{place}{} -> {}", locations[edge.from.0].name, locations[edge.to.0].name);
            for equation in &mut edge.reset {
                self.equation(equation, &format!("{place}, new {}", self.variables[equation.target].name));
            }
            for inequality in edge.guard.0.iter_mut().flatten() {
                if self.is_number(inequality) {
                    let is_same = |(known, _): &&(Inequality, Expr)| {
                        (&known.value, known.threshold) == (&inequality.value, inequality.threshold)
                    };
                    let known = borders.iter().find(is_same).map(|(_, margin)| margin.clone());
                    let margin = known.unwrap_or_else(|| self.margin(inequality, &place));
                    borders.push((inequality.clone(), margin.clone()));
                    (inequality.value, inequality.threshold) = (margin, 0.0);
                }
            }
        }
    }

    /// The left side of an inequality minus its threshold. The first weight sets the scale of the rest.
    fn margin(&mut self, inequality: &Inequality, place: &str) -> Expr {
        let mut terms = inequality.value.terms();
        let others = self.sum(terms.split_off(terms.len().min(1)), &[], &format!("{place}, guard"));
        let text = format!("{place}: threshold of {}", self.variables.print(&inequality.value));
        Expr::weighted_sum(terms) + others - self.parameter(inequality.threshold, inequality.standard_error, text)
    }
}

/// Lifts every number. Where the model has named parameters to fit, it lifts only those that were learned.
pub(super) fn lift(network: &mut Network) -> Lifted {
    let Network { variables, terms, parameters, timing, shared, parts, .. } = network;
    let mut prefix = "number_".to_owned();
    let names = || variables.iter().map(|(_, each)| &each.name).chain(parameters.iter().map(|each| &each.name));
    while names().any(|name| name.starts_with(&prefix)) {
        prefix.push('n');
    }
    let (only_learned, written) = (parameters.iter().any(|parameter| !parameter.fixed), variables.clone());
    let lifted = Lifted { prefix, places: Vec::new() };
    let mut lifter = Lifter { variables: &written, terms, timing: *timing, only_learned, parameters, lifted };
    lifter.flow(shared, "");
    let has_several = parts.len() > 1;
    for part in parts {
        let place = if has_several { format!("{}, ", part.name) } else { String::new() };
        lifter.part(part, &place);
    }
    variables.map_delays(&mut |delay: &Expr| match delay {
        Expr::Const(time) if !only_learned => lifter.parameter(*time, None, format!("dead time {time}")),
        _ => delay.clone(),
    });
    lifter.lifted
}

/// Puts the numbers back, each with its standard error. How far the old traces strayed says nothing of the new numbers,
/// so those figures go.
pub(super) fn lower(network: &mut Network, lifted: &Lifted) {
    let is_lifted = |parameter: &Parameter| lifted.place(parameter).is_some();
    let value = |parameter: &Parameter| is_lifted(parameter).then_some(Expr::Const(parameter.value));
    let lower = |equation: &mut Equation| {
        equation.deviation = 0.0;
        if equation.value.parameters().into_iter().any(|parameter| is_lifted(parameter)) {
            let terms = equation.value.terms();
            let error = |(_, term): &(f64, Expr)| match term.parameters().first() {
                Some(factor) if is_lifted(factor) => factor.standard_error,
                _ => Some(0.0),
            };
            equation.standard_errors = terms.iter().map(error).collect::<Option<_>>().unwrap_or_default();
            let summands =
                terms.iter().flat_map(|(sign, term)| term.substitute_parameters(&value).scaled(*sign).terms());
            equation.value = Expr::weighted_sum(summands);
            if equation.standard_errors.len() != equation.value.terms().len() {
                equation.standard_errors.clear();
            }
        }
    };
    network.shared.iter_mut().for_each(lower);
    for Part { modes, edges, .. } in &mut network.parts {
        let flows = modes.iter_mut().flat_map(|mode| &mut mode.flow);
        flows.chain(edges.iter_mut().flat_map(|edge| &mut edge.reset)).for_each(lower);
        for inequality in edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
            inequality.deviation = 0.0;
            if let Some(threshold) = inequality.value.parameters().pop().filter(|parameter| is_lifted(parameter)) {
                inequality.standard_error = threshold.standard_error;
            }
        }
    }
    network.bind_some(is_lifted);
}
