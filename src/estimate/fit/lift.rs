//! Turns the numbers in a model's equations into parameters for a fit, and back.

use std::sync::Arc;

use crate::expr::{Expr, Parameter};
use crate::model::{Definition, Equation, Inequality, Variables};

/// The parameters that stand for numbers.
pub(super) struct Lifted {
    /// How many parameters the model had before them.
    pub first: usize,
    /// Where each stands, in words.
    pub places: Vec<String>,
}

struct Lifter<'a> {
    variables: &'a Variables,
    parameters: Vec<Arc<Parameter>>,
    places: Vec<String>,
}

impl Lifter<'_> {
    /// The name is no identifier, so that it is none of the model's.
    fn parameter(&mut self, value: f64, standard_error: Option<f64>, place: String) -> Expr {
        let parameter =
            Arc::new(Parameter { standard_error, ..Parameter::new(format!("#{}", self.places.len()), value) });
        self.parameters.push(parameter.clone());
        self.places.push(place);
        Expr::Param(parameter)
    }

    /// A sum with a parameter for each coefficient, and for the numbers within its terms. A factor of 1 is no number,
    /// unless it has a standard error.
    fn sum(&mut self, terms: Vec<(f64, Expr)>, errors: &[f64], place: &str) -> Expr {
        let mut sum = Expr::Const(0.0);
        for (index, (coefficient, term)) in terms.into_iter().enumerate() {
            let (is_constant, error) = (term == Expr::Const(1.0), errors.get(index).copied());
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
}

/// Lifts every number. Where the model has parameters of its own to fit, it lifts only those that were learned.
pub(super) fn lift(definition: &mut Definition, only_learned: bool) -> Lifted {
    let Definition { variables, modes, edges, locations, timing, .. } = definition;
    let mut lifter = Lifter { variables, parameters: Vec::new(), places: Vec::new() };
    let mut lift = |equation: &mut Equation, place: String| {
        if !only_learned || !equation.standard_errors.is_empty() {
            let errors = std::mem::take(&mut equation.standard_errors);
            equation.value = lifter.sum(equation.value.terms(), &errors, &place);
        }
    };
    for mode in modes {
        for equation in &mut mode.flow {
            lift(equation, format!("{}, {}", mode.name, variables.flow_side(equation.target, *timing)));
        }
    }
    let name = |from: usize, to: usize| format!("{} -> {}", locations[from].name, locations[to].name);
    for edge in edges.iter_mut() {
        for equation in &mut edge.reset {
            lift(equation, format!("{}, new {}", name(edge.from.0, edge.to.0), variables[equation.target].name));
        }
    }
    // Inequalities on one border move together.
    let mut borders: Vec<(Inequality, Expr)> = Vec::new();
    for edge in edges {
        let place = name(edge.from.0, edge.to.0);
        let inequalities = edge.guard.0.iter_mut().flatten().filter(|each| each.value.parameters().is_empty());
        for inequality in inequalities.filter(|each| !only_learned || each.standard_error.is_some()) {
            let is_same = |(known, _): &&(Inequality, Expr)| {
                (&known.value, known.threshold) == (&inequality.value, inequality.threshold)
            };
            let margin = borders.iter().find(is_same).map(|(_, margin)| margin.clone()).unwrap_or_else(|| {
                // The first weight sets the scale of the rest.
                let mut terms = inequality.value.terms();
                let others = lifter.sum(terms.split_off(terms.len().min(1)), &[], &format!("{place}, guard"));
                let text = format!("{place}: threshold of {}", variables.print(&inequality.value));
                Expr::weighted_sum(terms) + others
                    - lifter.parameter(inequality.threshold, inequality.standard_error, text)
            });
            borders.push((inequality.clone(), margin.clone()));
            (inequality.value, inequality.threshold) = (margin, 0.0);
        }
    }
    let Lifter { parameters, places, .. } = lifter;
    let first = definition.parameters.len();
    definition.parameters.extend(parameters);
    Lifted { first, places }
}

/// Puts the numbers back, each with its standard error.
pub(super) fn lower(definition: &mut Definition) {
    let is_lifted = |parameter: &Parameter| parameter.name.starts_with('#');
    let value = |parameter: &Parameter| is_lifted(parameter).then_some(Expr::Const(parameter.value));
    let flows = definition.modes.iter_mut().flat_map(|mode| &mut mode.flow);
    for equation in flows.chain(definition.edges.iter_mut().flat_map(|edge| &mut edge.reset)) {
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
        }
    }
    for inequality in definition.edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
        if let Some(threshold) = inequality.value.parameters().pop().filter(|parameter| is_lifted(parameter)) {
            inequality.standard_error = threshold.standard_error;
        }
    }
    definition.bind_some(is_lifted);
}
