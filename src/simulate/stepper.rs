//! Follows one flow along a trace, forwards or backwards and to any time, with no guards.

use super::code::Formulas;
use super::guards::Path;
use super::integrator::Integrator;
use crate::Trace;
use crate::expr::{Expr, VarId};
use crate::model::{Role, Variables};

/// A flow that needs more steps than this between two rows is diverging, as a stable one does backwards.
const MOST_STEPS: f64 = 200.0;

/// Differential equations and outputs, compiled.
pub(crate) struct Dynamics {
    pub memory: Vec<VarId>,
    rates: Formulas,
    outputs: Vec<VarId>,
    output_formulas: Formulas,
    integrator: Integrator,
    variables: usize,
}

impl Dynamics {
    /// `sizes` are the variables' ranges, and `tolerance` the share of those by which a step may err. A stepper
    /// gives values to the named `parameters`.
    pub fn new(
        variables: &Variables,
        equations: &[(VarId, Expr)],
        parameters: &[&str],
        (period, sizes, tolerance): (f64, &[f64], f64),
    ) -> Self {
        let given = |id: VarId| equations.iter().find(|(target, _)| *target == id).map(|(_, value)| value.clone());
        let rate = |&id: &VarId| variables.derivative(id).map(Expr::Var).or_else(|| given(id));
        let (memory, outputs) = (variables.memory(), variables.with_role(|role| role == Role::Output));
        let rates: Vec<Expr> = memory.iter().filter_map(rate).collect();
        let values: Vec<Expr> = outputs.iter().filter_map(|id| given(*id)).collect();
        let mut integrator = Integrator::new(variables, period, |id| Some(sizes[id.0]));
        (integrator.tolerance, integrator.crawl, integrator.patience) = (tolerance, 1.0 / MOST_STEPS, 0);
        Self {
            rates: Formulas::new(variables.count(), parameters, &rates),
            output_formulas: Formulas::new(variables.count(), parameters, &values),
            memory,
            outputs,
            integrator,
            variables: variables.count(),
        }
    }
}

/// A run of one flow.
pub(crate) struct Stepper<'a> {
    dynamics: &'a Dynamics,
    trace: &'a Trace,
    rates: Formulas,
    integrator: Integrator,
    values: Vec<f64>,
    /// The last row that is not after the present time.
    row: usize,
    /// The row after which the inputs' curves lie.
    curves_row: usize,
}

impl<'a> Stepper<'a> {
    pub fn new(dynamics: &'a Dynamics, trace: &'a Trace) -> Self {
        let (rates, integrator) = (dynamics.rates.clone(), dynamics.integrator.clone());
        Self {
            dynamics,
            trace,
            rates,
            integrator,
            values: vec![0.0; dynamics.variables],
            row: 0,
            curves_row: usize::MAX,
        }
    }

    pub fn set_parameters(&mut self, values: &[f64]) {
        self.rates.set_parameters(values);
    }

    /// Moves to a row, with this memory.
    pub fn place(&mut self, row: usize, memory: &[f64]) {
        self.dynamics.memory.iter().zip(memory).for_each(|(id, value)| self.values[id.0] = *value);
        (self.row, self.values[Variables::TIME.0]) = (row, self.trace.time()[row]);
    }

    /// Moves to these values of all variables, whose time lies in the interval after `row`.
    pub fn place_between(&mut self, row: usize, values: &[f64]) {
        self.values.copy_from_slice(values);
        self.row = row;
    }

    /// The variables after [`Self::advance`]. Held inputs still have the values that led there.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    pub fn memory(&self) -> impl Iterator<Item = f64> {
        self.dynamics.memory.iter().map(|id| self.values[id.0])
    }

    /// Every variable at `time`, but for the dwell, which is 0.
    pub fn state_at(&mut self, time: f64) -> &[f64] {
        self.advance(time);
        self.follow_inputs(self.row);
        self.integrator.inputs.load(self.values[Variables::TIME.0], 0.0, &mut self.values);
        self.values[Variables::DWELL.0] = 0.0;
        if !self.dynamics.outputs.is_empty() {
            let mut formulas = self.dynamics.output_formulas.clone();
            formulas.evaluate(&self.values);
            self.dynamics.outputs.iter().enumerate().for_each(|(index, id)| self.values[id.0] = formulas.value(index));
        }
        &self.values
    }

    /// Integrates to `time`, which is kept within the trace.
    pub fn advance(&mut self, time: f64) {
        let times = self.trace.time();
        let time = time.clamp(times[0], times[times.len() - 1]);
        while self.time() < time {
            let end = time.min(times[self.row + 1]);
            self.integrate(end);
            self.row += usize::from(end == times[self.row + 1]);
        }
        while self.time() > time {
            self.row -= usize::from(self.time() == times[self.row]);
            self.integrate(time.max(times[self.row]));
        }
    }

    fn time(&self) -> f64 {
        self.values[Variables::TIME.0]
    }

    fn follow_inputs(&mut self, row: usize) {
        if std::mem::replace(&mut self.curves_row, row) != row {
            self.integrator.inputs.follow(self.trace, row, row);
        }
    }

    /// Integrates to `end`, within the interval after the present row.
    fn integrate(&mut self, end: f64) {
        self.follow_inputs(self.row);
        let mut continued = false;
        while self.time() != end && self.memory().all(f64::is_finite) {
            let start = self.time();
            let reached = self.integrator.step(&mut self.rates, &self.values, end, continued);
            self.integrator.load(reached - start, &mut self.values);
            (self.values[Variables::TIME.0], continued) = (reached, true);
        }
        self.values[Variables::TIME.0] = end;
    }
}
