//! The constants of formulas as a vector that a fit can move.

use super::linear::price;
use super::modes::{Flow, Problem};
use super::numeric::{mean, spread};
use super::regressor::Formula;
use crate::expr::{Expr, VarId};

/// A finite difference moves an unknown by this share of its natural size: far above rounding, far below curvature.
pub(super) const NUDGE: f64 = 1e-5;
/// Enough samples for the rough size of a term.
const SIZE_SAMPLES: usize = 64;
/// With more terms than this in a flow, those left out stay out: trying them would take most of the time.
const MOST_TRIED_TERMS: usize = 40;
/// A flow of natural size takes a signal across its range in about this many samples of the grid.
const CROSSING_SAMPLES: f64 = 30.0;

/// Parameter `i` is the variable `first + i` in a [`Template`].
pub(super) struct Parameters<'a> {
    problem: &'a Problem<'a>,
    first: usize,
    pub values: Vec<f64>,
    /// The step of each one's finite difference.
    pub steps: Vec<f64>,
    /// The price of each one that may be 0, and so leave its term out.
    prices: Vec<Option<f64>>,
    states: Vec<Vec<f64>>,
}

/// A formula whose constants are parameters.
#[derive(Clone)]
pub(super) struct Template(Vec<(usize, Expr)>);

impl<'a> Parameters<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Self {
        let states = spread(problem.grid.samples(), SIZE_SAMPLES).map(|sample| problem.grid.state(sample)).collect();
        Self {
            problem,
            first: problem.data.variables().count(),
            values: Vec::new(),
            steps: Vec::new(),
            prices: Vec::new(),
            states,
        }
    }

    /// Adds a parameter that is of natural `size`.
    pub fn add(&mut self, value: f64, size: f64, price: Option<f64>) -> usize {
        self.values.push(value);
        self.steps.push(NUDGE * size);
        self.prices.push(price);
        self.values.len() - 1
    }

    /// The usual magnitude of an expression. Never 0.
    fn magnitude(&self, expr: &Expr) -> f64 {
        Some(mean(self.states.iter().map(|state| expr.eval(state).abs()))).filter(|size| *size > 0.0).unwrap_or(1.0)
    }

    /// The range of an expression. Never 0.
    pub fn range(&self, expr: &Expr) -> f64 {
        super::prepare::size(self.states.iter().map(|state| expr.eval(state)))
    }

    /// Adds a coefficient for each of `formula`'s terms and of `offered`, for a sum of natural `size`.
    pub fn sum(&mut self, target: VarId, formula: &Formula, offered: &[Expr], size: f64) -> Template {
        let coefficient = |term: &Expr| formula.terms.iter().find(|(_, own)| own == term).map_or(0.0, |(c, _)| *c);
        let own = formula.terms.iter().map(|(_, term)| term).filter(|term| !offered.contains(term));
        let terms = offered.iter().chain(own).map(|term| {
            let price = price(self.problem.data.variables(), target, term);
            (self.add(coefficient(term), size / self.magnitude(term), Some(price)), term.clone())
        });
        Template(terms.collect())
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
                template.0.iter_mut().filter(|_| !linear).for_each(|(_, term)| *term = self.free_constants(term));
                templates.push((target, template));
            }
        }
        templates
    }

    /// A 1 in a term only holds its place, as in `1/x`.
    fn free_constants(&mut self, term: &Expr) -> Expr {
        term.map_leaves(&mut |leaf| match leaf {
            Expr::Const(c) if c.abs() != 1.0 => Expr::Var(VarId(self.first + self.add(*c, c.abs(), None))),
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

    /// A template as an expression over the variables and the `used` parameters.
    pub fn expression(&self, template: &Template, used: impl Fn(usize) -> bool) -> Expr {
        let summands = template.0.iter().filter(|(i, _)| used(*i));
        summands.fold(Expr::Const(0.0), |sum, (i, term)| sum + Expr::Var(VarId(self.first + i)) * term.clone())
    }

    /// A template at `values`. `errors` is empty, or has an entry for each parameter.
    pub fn formula(&self, template: &Template, values: &[f64], errors: &[f64]) -> Formula {
        let used = || template.0.iter().filter(|(i, _)| values[*i] != 0.0);
        let constant = |id: VarId| id.0.checked_sub(self.first).map(|i| Expr::Const(values[i]));
        Formula {
            terms: used().map(|(i, term)| (values[*i], term.substitute(&constant))).collect(),
            errors: used().filter_map(|(i, _)| errors.get(*i).copied()).collect(),
        }
    }

    /// The flow that [`flow`](Self::flow) made these templates of, at `values`.
    pub fn rebuilt(&self, templates: &[(VarId, Template)], values: &[f64], errors: &[f64]) -> Flow {
        let mut formulas = templates.iter().map(|(_, template)| self.formula(template, values, errors));
        self.problem.groups.iter().map(|group| formulas.by_ref().take(group.targets.len()).collect()).collect()
    }
}
