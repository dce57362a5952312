//! Passes over the parameters of an automaton: new values, and values in place of names.

use std::sync::Arc;

use super::{Automaton, Definition, Edge, Equation, Inequality, Mode};
use crate::Result;
use crate::expr::{Expr, Parameter};

/// The one of `new` that has the name of `old`.
pub(super) fn replaced(old: &Parameter, new: &[Arc<Parameter>]) -> Option<Arc<Parameter>> {
    new.iter().find(|new| new.name == old.name).cloned()
}

pub(super) fn map_equations(equations: &mut [Equation], change: &mut impl FnMut(&Expr) -> Expr) {
    for equation in equations {
        equation.value = change(&equation.value);
        if equation.standard_errors.len() != equation.value.terms().len() {
            equation.standard_errors.clear();
        }
    }
}

/// Rewrites the flows, then the resets, then the guards.
pub(super) fn map_graph(modes: &mut [Mode], edges: &mut [Edge], change: &mut impl FnMut(&Expr) -> Expr) {
    modes.iter_mut().for_each(|mode| map_equations(&mut mode.flow, change));
    edges.iter_mut().for_each(|edge| map_equations(&mut edge.reset, change));
    for inequality in edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
        inequality.value = change(&inequality.value);
    }
}

/// Puts values in place of parameters in the guards, and makes thresholds of them.
pub(super) fn bind_guards(edges: &mut [Edge], value: &impl Fn(&Parameter) -> Option<Expr>) {
    for inequality in edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
        if inequality.value.parameters().into_iter().any(|parameter| value(parameter).is_some()) {
            inequality.value = inequality.value.substitute_parameters(value);
            inequality.gather_constants();
        }
    }
}

impl Definition {
    /// Every expression: those of the flows, the guards, the resets and the dead times.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let flows = self.modes.iter().flat_map(|mode| &mode.flow);
        let equations = flows.chain(self.edges.iter().flat_map(|edge| &edge.reset)).map(|equation| &equation.value);
        let guards = self.edges.iter().flat_map(|edge| edge.guard.inequalities()).map(|inequality| &inequality.value);
        equations.chain(guards).chain(self.variables.delayed().map(|(.., delay)| delay))
    }

    /// Rewrites every expression.
    pub(crate) fn map_expressions(&mut self, mut change: impl FnMut(&Expr) -> Expr) {
        map_graph(&mut self.modes, &mut self.edges, &mut change);
        self.variables.map_delays(&mut change);
    }

    /// Replaces the parameters that have the names of `new` ones.
    pub fn set_parameters(&mut self, new: &[Arc<Parameter>]) {
        self.map_expressions(|expr| expr.substitute_parameters(&|old| replaced(old, new).map(Expr::Param)));
        for parameter in &mut self.parameters {
            *parameter = replaced(parameter, new).unwrap_or_else(|| parameter.clone());
        }
    }

    /// Puts values in place of the parameters that `binds` picks.
    pub(crate) fn bind_some(&mut self, binds: impl Fn(&Parameter) -> bool) {
        let value = |parameter: &Parameter| binds(parameter).then_some(Expr::Const(parameter.value));
        bind_guards(&mut self.edges, &value);
        self.map_expressions(|expr| expr.substitute_parameters(&value));
        self.parameters.retain(|parameter| !binds(parameter));
    }
}

impl Automaton {
    /// The same automaton with no parameters: each one's value stands in place of its name.
    ///
    /// It fails if the values combine to an infinity or NaN.
    pub fn bind(&self) -> Result<Self> {
        let mut definition = self.0.clone();
        definition.bind_some(|_| true);
        if self.parameters.is_empty() { Ok(Self(definition)) } else { Self::new(definition) }
    }
}

impl Inequality {
    /// Moves the constant summands of the left side to the right, so that `x - 3 >= 0` becomes `x >= 3`.
    pub(super) fn gather_constants(&mut self) {
        let (constants, rest): (Vec<_>, Vec<_>) =
            self.value.terms().into_iter().partition(|(_, term)| *term == Expr::Const(1.0));
        if constants.is_empty() {
            return;
        }
        self.threshold -= constants.iter().map(|(constant, _)| constant).sum::<f64>();
        self.value = Expr::weighted_sum(rest);
        if let Expr::Neg(negated) = &self.value {
            (self.value, self.comparison, self.threshold) =
                ((**negated).clone(), self.comparison.mirrored(), 0.0 - self.threshold);
        }
    }
}
