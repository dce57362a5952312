//! An automaton compiled once, for any number of runs at any values of its parameters.

use std::sync::OnceLock;

use super::gradient::Gradient;
use super::guards::Guards;
use crate::Automaton;
use crate::expr::{Expr, Parameter, Program, VarId};
use crate::model::{Equation, Inequality, LocationId, Role, Timing, Variables};

/// A program with its registers.
#[derive(Clone)]
pub(super) struct Formulas {
    pub(super) program: Program,
    pub(super) registers: Vec<f64>,
}

impl Formulas {
    pub(super) fn new<'e>(
        variables: usize,
        parameters: &[&str],
        expressions: impl IntoIterator<Item = &'e Expr>,
    ) -> Self {
        let program = Program::with_parameters(variables, parameters, expressions);
        Self { registers: program.registers(1), program }
    }

    pub(super) fn set_parameters(&mut self, values: &[f64]) {
        self.program.set_parameters(&mut self.registers, values);
    }

    /// Evaluates everything with the variables at `values`.
    #[inline]
    pub(super) fn evaluate(&mut self, values: &[f64]) {
        self.registers[..values.len()].copy_from_slice(values);
        self.program.run(&mut self.registers);
    }

    /// The value of expression `index` after an evaluation.
    #[inline]
    pub(super) fn value(&self, index: usize) -> f64 {
        self.registers[self.program.outputs()[index]]
    }
}

/// Equations that give values, and are applied all at once.
#[derive(Clone)]
pub(super) struct Assignments {
    targets: Vec<VarId>,
    formulas: Formulas,
}

impl Assignments {
    #[inline]
    pub(super) fn apply(&mut self, values: &mut [f64]) {
        if self.targets.is_empty() {
            return;
        }
        self.formulas.evaluate(values);
        self.targets.iter().enumerate().for_each(|(index, target)| values[target.0] = self.formulas.value(index));
    }
}

/// The code of one location.
#[derive(Clone)]
pub(super) struct LocationCode {
    /// The rate of each of [`Variables::memory`]. Empty in a discrete model.
    pub(super) rates: Formulas,
    pub(super) guards: Guards,
    /// What a row computes: the outputs, and in a discrete model the states too.
    pub(super) row: Assignments,
}

/// The code of one edge.
#[derive(Clone)]
pub(super) struct EdgeCode {
    pub(super) reset: Assignments,
    /// The variables that stand still in a pause that it begins.
    pub(super) resting: Vec<VarId>,
}

/// The partial derivatives of one location's rates, and of what its rows compute.
#[derive(Clone)]
pub(super) struct LocationGradient {
    pub(super) rates: Gradient,
    pub(super) row: Gradient,
}

/// The partial derivatives of one edge's reset, and of the left sides of its inequalities less their thresholds.
#[derive(Clone)]
pub(super) struct EdgeGradient {
    pub(super) reset: Gradient,
    pub(super) margins: Gradient,
}

/// The code of an automaton. Each piece is compiled when a run first needs it, so a short run through a large model
/// stays cheap. Threads share one, and copy the pieces that they use.
pub(crate) struct Code<'a> {
    pub(super) automaton: &'a Automaton,
    names: Vec<&'a str>,
    /// The parameters that are compiled as 0. Their terms then cost nothing, and need not have a value.
    zeros: Vec<&'a str>,
    locations: Vec<(OnceLock<LocationCode>, OnceLock<LocationGradient>)>,
    edges: Vec<(OnceLock<EdgeCode>, OnceLock<EdgeGradient>)>,
}

impl<'a> Code<'a> {
    /// `is_zero` picks parameters by their index.
    pub fn new(automaton: &'a Automaton, is_zero: impl Fn(usize) -> bool) -> Self {
        let names: Vec<&str> = automaton.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
        Self {
            automaton,
            zeros: (0..names.len()).filter(|&index| is_zero(index)).map(|index| names[index]).collect(),
            names,
            locations: automaton.locations.iter().map(|_| Default::default()).collect(),
            edges: automaton.edges.iter().map(|_| Default::default()).collect(),
        }
    }

    fn specialised(&self, expr: &Expr) -> Expr {
        let zero = |parameter: &Parameter| self.zeros.contains(&parameter.name.as_str()).then_some(Expr::Const(0.0));
        if self.zeros.is_empty() { expr.clone() } else { expr.substitute_parameters(&zero) }
    }

    fn rates(&self, location: LocationId) -> Vec<(VarId, Expr)> {
        let mode = self.automaton.locations[location.0].mode;
        let rates = if self.automaton.timing == Timing::Discrete { Vec::new() } else { self.automaton.rates(mode) };
        rates.into_iter().map(|(id, rate)| (id, self.specialised(&rate))).collect()
    }

    fn row(&self, location: LocationId) -> Vec<(VarId, Expr)> {
        let is_computed = |equation: &&Equation| {
            self.automaton.timing == Timing::Discrete || self.automaton.variables[equation.target].role == Role::Output
        };
        let equations = self.automaton.mode(location).flow.iter().filter(is_computed);
        equations.map(|equation| (equation.target, self.specialised(&equation.value))).collect()
    }

    fn reset(&self, edge: usize) -> Vec<(VarId, Expr)> {
        let all = self.automaton.edges[edge].reset.iter().map(|each| (each.target, self.specialised(&each.value)));
        all.filter(|(target, value)| self.zeros.is_empty() || *value != Expr::Var(*target)).collect()
    }

    fn formulas<'e>(&self, expressions: impl IntoIterator<Item = &'e Expr>) -> Formulas {
        Formulas::new(self.automaton.variables.count(), &self.names, expressions)
    }

    fn assignments(&self, equations: &[(VarId, Expr)]) -> Assignments {
        let targets = equations.iter().map(|(target, _)| *target).collect();
        Assignments { targets, formulas: self.formulas(equations.iter().map(|(_, value)| value)) }
    }

    fn gradient(&self, equations: &[(VarId, Expr)], varies: impl Fn(VarId) -> bool) -> Gradient {
        Gradient::new(self.automaton.variables.count(), &self.names, equations, varies)
    }

    /// A copy of a location's code at these values of the parameters.
    #[cold]
    pub(super) fn location(&self, location: LocationId, values: &[f64]) -> Box<LocationCode> {
        let compile = || LocationCode {
            rates: self.formulas(self.rates(location).iter().map(|(_, rate)| rate)),
            guards: Guards::new(self.automaton, location, |sides| self.formulas(sides)),
            row: self.assignments(&self.row(location)),
        };
        let mut code = Box::new(self.locations[location.0].0.get_or_init(compile).clone());
        for formulas in [&mut code.rates, &mut code.guards.sides, &mut code.row.formulas] {
            formulas.set_parameters(values);
        }
        code
    }

    #[cold]
    pub(super) fn edge(&self, index: usize, values: &[f64]) -> Box<EdgeCode> {
        let compile = || {
            let (reset, mut edge) = (self.reset(index), self.automaton.edges[index].clone());
            edge.reset.retain(|equation| reset.iter().any(|(target, _)| *target == equation.target));
            EdgeCode { reset: self.assignments(&reset), resting: self.automaton.resting(&edge) }
        };
        let mut code = Box::new(self.edges[index].0.get_or_init(compile).clone());
        code.reset.formulas.set_parameters(values);
        code
    }

    #[cold]
    pub(super) fn location_gradient(&self, location: LocationId, values: &[f64]) -> Box<LocationGradient> {
        let variables = &self.automaton.variables;
        // Time and the inputs are given, so nothing moves them.
        let varies = |id| !matches!(variables[variables.signal(id).0].role, Role::Time | Role::Input { .. });
        let compile = || LocationGradient {
            rates: self.gradient(&self.rates(location), varies),
            row: self.gradient(&self.row(location), varies),
        };
        let mut code = Box::new(self.locations[location.0].1.get_or_init(compile).clone());
        [&mut code.rates, &mut code.row].into_iter().for_each(|gradient| gradient.formulas.set_parameters(values));
        code
    }

    #[cold]
    pub(super) fn edge_gradient(&self, index: usize, values: &[f64]) -> Box<EdgeGradient> {
        let margin = |each: &Inequality| (Variables::TIME, each.value.clone() - Expr::Const(each.threshold));
        // Where guards are checked only at rows, a small change moves no switch.
        let inequalities = self.automaton.edges[index].guard.inequalities();
        let margins = inequalities.filter(|_| self.automaton.timing == Timing::Continuous).map(margin);
        let compile = || EdgeGradient {
            reset: self.gradient(&self.reset(index), |_| true),
            margins: self.gradient(&margins.collect::<Vec<_>>(), |_| true),
        };
        let mut code = Box::new(self.edges[index].1.get_or_init(compile).clone());
        [&mut code.reset, &mut code.margins].into_iter().for_each(|gradient| gradient.formulas.set_parameters(values));
        code
    }
}
