//! Puts numbers in place of the learner's parameters, each with its standard error. The spec's keep their names.

use std::sync::Arc;

use nalgebra::{DMatrix, DVector};

use crate::expr::{Expr, Op, Parameter};
use crate::learn::propose::blueprint::is_learned;
use crate::model::{Definition, Equation};

/// The fitted parameters, and a matrix whose product with its transpose is their covariance.
pub(super) struct Covariance {
    pub parameters: Vec<Arc<Parameter>>,
    pub root: DMatrix<f64>,
}

impl Covariance {
    /// The standard error of an expression that reads no variable, to first order.
    pub fn standard_error(&self, expr: &Expr) -> f64 {
        let read = expr.parameters();
        let partial = |parameter: &Arc<Parameter>| {
            read.iter()
                .find(|each| each.name == parameter.name)
                .map_or(0.0, |each| expr.partial(&Expr::Param((*each).clone())).eval(&[]))
        };
        let error = self
            .root
            .tr_mul(&DVector::from_iterator(self.parameters.len(), self.parameters.iter().map(partial)))
            .norm();
        if error.is_finite() { error } else { 0.0 }
    }
}

fn reads_learned(expr: &Expr) -> bool {
    expr.parameters().into_iter().any(|parameter| is_learned(parameter))
}

/// An expression multiplied out, as pairs of a factor and a term. Factors read only the learner's parameters.
fn expand(expr: &Expr) -> Vec<(Expr, Expr)> {
    let one = || Expr::Const(1.0);
    let is_factor =
        |expr: &Expr| expr.variables().is_empty() && expr.parameters().into_iter().all(|each| is_learned(each));
    let negated = |pairs: Vec<(Expr, Expr)>| pairs.into_iter().map(|(factor, term)| (-factor, term));
    match expr {
        _ if is_factor(expr) => vec![(expr.clone(), one())],
        Expr::Neg(a) => negated(expand(a)).collect(),
        Expr::Binary(Op::Add, a, b) => expand(a).into_iter().chain(expand(b)).collect(),
        Expr::Binary(Op::Sub, a, b) => expand(a).into_iter().chain(negated(expand(b))).collect(),
        Expr::Binary(Op::Div, a, b) if is_factor(b) => {
            expand(a).into_iter().map(|(factor, term)| (factor / (**b).clone(), term)).collect()
        }
        Expr::Binary(Op::Mul, a, b) => {
            let (left, right) = (expand(a), expand(b));
            let product = |((f, s), (g, t)): (&(Expr, Expr), &(Expr, Expr))| {
                (f.clone() * g.clone(), if s == t && *s != one() { s.clone().pow(2.0) } else { s.clone() * t.clone() })
            };
            left.iter().flat_map(|pair| right.iter().map(move |other| (pair, other))).map(product).collect()
        }
        _ => vec![(one(), expr.clone())],
    }
}

/// Collects the terms that the learner added. What the spec states stays as it is written.
fn collect(equation: &mut Equation, covariance: &Covariance) {
    let (learned, stated): (Vec<_>, Vec<_>) =
        equation.value.terms().into_iter().partition(|(_, term)| reads_learned(term) || term.parameters().is_empty());
    let mut collected: Vec<(Expr, Expr)> = Vec::new();
    for (factor, term) in learned.into_iter().flat_map(|(sign, term)| expand(&term.scaled(sign))) {
        match collected.iter_mut().find(|(_, known)| *known == term) {
            Some((sum, _)) => *sum = sum.clone() + factor,
            None => collected.push((factor, term)),
        }
    }
    collected.retain(|(factor, _)| factor.eval(&[]) != 0.0);
    collected.sort_by_key(|(_, term)| (term.size(), term.variables()));
    let bound = |term: &Expr| term.substitute_parameters(&|each| is_learned(each).then_some(Expr::Const(each.value)));
    let errors =
        stated.iter().map(|_| 0.0).chain(collected.iter().map(|(factor, _)| covariance.standard_error(factor)));
    equation.standard_errors = errors.collect();
    equation.value = Expr::weighted_sum(
        stated.into_iter().chain(collected.iter().map(|(factor, term)| (factor.eval(&[]), bound(term)))),
    );
    if equation.value.terms().len() != equation.standard_errors.len()
        || equation.standard_errors.iter().all(|error| *error == 0.0)
    {
        equation.standard_errors.clear();
    }
}

pub(super) fn with_numbers(definition: &mut Definition, covariance: &Covariance) {
    let flows = definition.modes.iter_mut().flat_map(|mode| &mut mode.flow);
    for equation in flows.chain(definition.edges.iter_mut().flat_map(|edge| &mut edge.reset)) {
        if reads_learned(&equation.value) {
            collect(equation, covariance);
        }
    }
    for inequality in definition.edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
        let error = covariance.standard_error(&inequality.value.substitute(&|_| Some(Expr::Const(0.0))));
        inequality.standard_error = Some(error).filter(|error| *error > 0.0).or(inequality.standard_error);
    }
    definition.bind_some(is_learned);
    let with_error = |parameter: &Arc<Parameter>| {
        let error = covariance.standard_error(&Expr::Param(parameter.clone()));
        Arc::new(Parameter { standard_error: Some(error).filter(|error| *error > 0.0), ..(**parameter).clone() })
    };
    definition.set_parameters(&definition.parameters.iter().map(with_error).collect::<Vec<_>>());
}
