//! The constants of formulas as a vector that a fit can move.

use std::sync::Arc;

use super::linear::price;
use super::modes::{Flow, Problem};
use super::regressor::Formula;
use crate::expr::{Expr, Parameter, VarId};
use crate::model::Equation;
use crate::numeric::solver::Range;
use crate::numeric::{mean, spread};

/// Enough samples for the rough size of a term.
const SIZE_SAMPLES: usize = 64;
/// With more terms than this in a flow, those left out stay out: trying them would take most of the time.
const MOST_TRIED_TERMS: usize = 40;
/// A term this many ranges from 0 is centred. A damped step could not tell it from the constant.
const FAR_OFFSET: f64 = 10.0;
/// A flow of natural size takes a signal across its range in about this many samples of the grid.
const CROSSING_SAMPLES: f64 = 30.0;

pub(super) struct Parameters<'a> {
    problem: &'a Problem<'a>,
    /// What each name begins with. No variable's does.
    prefix: String,
    pub named: Vec<Arc<Parameter>>,
    pub values: Vec<f64>,
    pub ranges: Vec<Range>,
    /// The price of each one that may be 0, and so leave its term out.
    prices: Vec<Option<f64>>,
    states: Vec<Vec<f64>>,
}

/// A formula whose constants are parameters.
#[derive(Clone)]
pub(super) struct Template(Vec<Summand>);

#[derive(Clone)]
struct Summand {
    coefficient: usize,
    term: Expr,
    /// What is subtracted from the term, and made up for by the constant.
    centre: f64,
}

impl<'a> Parameters<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Self {
        let states = spread(problem.grid.samples(), SIZE_SAMPLES).map(|sample| problem.grid.state(sample)).collect();
        let is_free = |prefix: &String| problem.data.variables().iter().all(|(_, each)| !each.name.starts_with(prefix));
        Self {
            problem,
            prefix: (1..).map(|count| "_".repeat(count)).find(is_free).unwrap_or_default(),
            named: Vec::new(),
            values: Vec::new(),
            ranges: Vec::new(),
            prices: Vec::new(),
            states,
        }
    }

    /// Adds a parameter that is of natural `size`.
    pub fn add(&mut self, value: f64, size: f64, price: Option<f64>) -> usize {
        self.named.push(Arc::new(Parameter::new(format!("{}{}", self.prefix, self.values.len()), value)));
        self.values.push(value);
        self.ranges.push(Range::unbounded(size));
        self.prices.push(price);
        self.values.len() - 1
    }

    /// The usual magnitude of an expression. Never 0.
    fn magnitude(&self, expr: &Expr) -> f64 {
        Some(mean(self.states.iter().map(|state| expr.eval(state).abs()))).filter(|size| *size > 0.0).unwrap_or(1.0)
    }

    /// The range of an expression. Never 0.
    pub fn range(&self, expr: &Expr) -> f64 {
        crate::numeric::size(self.states.iter().map(|state| expr.eval(state)))
    }

    /// Adds a coefficient for each of `formula`'s terms and of `offered`, for a sum of natural `size`.
    pub fn sum(&mut self, target: VarId, formula: &Formula, offered: &[Expr], size: f64) -> Template {
        let coefficient =
            |term: &Expr| formula.terms.iter().find(|(_, present)| present == term).map_or(0.0, |(c, _)| *c);
        let unoffered = formula.terms.iter().map(|(_, term)| term).filter(|term| !offered.contains(term));
        let (terms, one): (Vec<&Expr>, _) = (offered.iter().chain(unoffered).collect(), Expr::Const(1.0));
        let centre = |term: &&Expr| {
            let centre = mean(self.states.iter().map(|state| term.eval(state)));
            if terms.contains(&&one) && centre.abs() > FAR_OFFSET * self.range(term) { centre } else { 0.0 }
        };
        let centres: Vec<f64> = terms.iter().map(centre).collect();
        let shift: f64 = terms.iter().zip(&centres).map(|(term, centre)| coefficient(term) * centre).sum();
        let summand = |(&term, &centre): (&&Expr, &f64)| {
            let holds_centres = *term == one && centres.iter().any(|centre| *centre != 0.0);
            let price = (!holds_centres).then(|| price(self.problem.data.variables(), target, term));
            let size = size / if centre == 0.0 { self.magnitude(term) } else { self.range(term) };
            let value = coefficient(term) + if holds_centres { shift } else { 0.0 };
            Summand { coefficient: self.add(value, size, price), term: term.clone(), centre }
        };
        Template(terms.iter().zip(&centres).map(summand).collect())
    }

    /// Adds the constants of a flow. The result has a template for each target, group after group.
    pub fn flow(&mut self, flow: &Flow) -> Vec<(VarId, Template)> {
        let problem = self.problem;
        let terms: usize =
            problem.groups.iter().map(|group| group.targets.len() * group.regressor.local_terms().len()).sum();
        let mut templates = Vec::new();
        for (group, formulas) in problem.groups.iter().zip(flow) {
            let linear = group.regressor.is_linear();
            let offered = if linear && terms <= MOST_TRIED_TERMS { group.regressor.local_terms() } else { &[] };
            for (&target, formula) in group.targets.iter().zip(formulas) {
                let time = CROSSING_SAMPLES * problem.data.period * problem.grid.stride as f64;
                let size = problem.grid.sizes[target.0] / if problem.data.order(target) > 0 { time } else { 1.0 };
                let mut template = self.sum(target, formula, offered, size);
                template
                    .0
                    .iter_mut()
                    .filter(|_| !linear)
                    .for_each(|summand| summand.term = self.free_constants(&summand.term));
                templates.push((target, template));
            }
        }
        templates
    }

    /// A 1 in a term only holds its place, as in `1/x`.
    fn free_constants(&mut self, term: &Expr) -> Expr {
        term.map_leaves(&mut |leaf| match leaf {
            Expr::Const(c) if c.abs() != 1.0 => {
                let index = self.add(*c, c.abs(), None);
                self.parameter(index)
            }
            _ => leaf.clone(),
        })
    }

    /// Those that are always fitted.
    pub fn fixed(&self) -> Vec<usize> {
        (0..self.values.len()).filter(|&i| self.prices[i].is_none()).collect()
    }

    /// Those that may be 0, with their prices.
    pub fn optional(&self) -> Vec<(usize, f64)> {
        self.prices.iter().enumerate().filter_map(|(i, price)| Some((i, (*price)?))).collect()
    }

    /// Those that are in use at `values`.
    pub fn active(&self, values: &[f64]) -> Vec<usize> {
        (0..values.len()).filter(|&i| self.prices[i].is_none() || values[i] != 0.0).collect()
    }

    /// Parameter `index` as it stands in an [`expression`](Self::expression).
    pub fn parameter(&self, index: usize) -> Expr {
        Expr::Param(self.named[index].clone())
    }

    /// A template as an expression over the variables and the parameters.
    pub fn expression(&self, template: &Template) -> Expr {
        let summand =
            |each: &Summand| self.parameter(each.coefficient) * (each.term.clone() - Expr::Const(each.centre));
        template.0.iter().fold(Expr::Const(0.0), |sum, each| sum + summand(each))
    }

    /// Each of `templates` as an equation.
    pub fn equations(&self, templates: &[(VarId, Template)]) -> Vec<Equation> {
        templates.iter().map(|(id, template)| Equation::new(*id, self.expression(template))).collect()
    }

    /// A template at `values`. `errors` is empty, or has an entry for each parameter.
    pub fn formula(&self, template: &Template, values: &[f64], errors: &[f64]) -> Formula {
        let constant =
            |each: &Parameter| Some(Expr::Const(values[each.name[self.prefix.len()..].parse::<usize>().ok()?]));
        let error = |summand: &Summand| errors.get(summand.coefficient).copied();
        let shift: f64 = template.0.iter().map(|summand| summand.centre * values[summand.coefficient]).sum();
        let shift_error =
            template.0.iter().filter_map(|summand| Some(summand.centre * error(summand)?)).fold(0.0, f64::hypot);
        let mut formula = Formula::default();
        for summand in &template.0 {
            let (shift, shift_error) = if summand.term == Expr::Const(1.0) { (shift, shift_error) } else { (0.0, 0.0) };
            if values[summand.coefficient] != shift {
                formula
                    .terms
                    .push((values[summand.coefficient] - shift, summand.term.substitute_parameters(&constant)));
                formula.errors.extend(error(summand).map(|error| error.hypot(shift_error)));
            }
        }
        formula
    }

    /// The flow that [`flow`](Self::flow) made these templates of, at `values`.
    pub fn rebuilt(&self, templates: &[(VarId, Template)], values: &[f64], errors: &[f64]) -> Flow {
        let mut formulas = templates.iter().map(|(_, template)| self.formula(template, values, errors));
        self.problem.groups.iter().map(|group| formulas.by_ref().take(group.targets.len()).collect()).collect()
    }
}
