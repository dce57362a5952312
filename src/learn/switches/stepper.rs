//! Follows one flow along a trace, forwards or backwards.
//!
//! The simulator runs whole automata forwards. This runs a flow that has no guards yet.

use crate::Trace;
use crate::data::Cubic;
use crate::expr::{Expr, Program, VarId};
use crate::learn::modes::{Flow, Problem};
use crate::learn::prepare::Data;
use crate::model::{Role, Variables};

/// Bounds on a step's third-order term, as a share of a variable's range. The classical Runge-Kutta method then errs
/// by about 1e-9 a step on exact data, and by 1e-7 on noisy data.
const EXACT_BEND: f64 = 2e-5;
const NOISY_BEND: f64 = 4e-4;
/// A flow that needs more steps between two rows is diverging.
const MOST_STEPS: usize = 200;
/// A value this many ranges from 0 has diverged, or has an offset that leaves few digits for its changes.
const FAR: f64 = 1e6;

/// A flow, compiled. Registers past the variables hold its parameters.
pub(in crate::learn) struct Dynamics<'a> {
    variables: &'a Variables,
    program: Program,
    pub memory: Vec<VarId>,
    /// The register with each memory variable's derivative, or with its next value in a discrete model.
    rates: Vec<usize>,
    /// The register of each state and output.
    signals: Vec<usize>,
    has_outputs: bool,
    /// Time, the inputs and their past samples, each with its signal and its lag.
    given: Vec<(VarId, VarId, usize)>,
    inputs: Vec<(VarId, bool)>,
    bounds: Vec<f64>,
    discrete: bool,
}

impl<'a> Dynamics<'a> {
    pub fn of(problem: &Problem<'a>, flow: &Flow) -> Self {
        let targets = problem.groups.iter().flat_map(|group| group.targets.iter().copied());
        let equations: Vec<_> = targets.zip(flow.iter().flatten().map(|formula| formula.value())).collect();
        Self::on(problem.data, &problem.grid.sizes, problem.is_exact(), &equations, 0)
    }

    /// `sizes` are the variables' ranges, and `exact` asks for the accuracy that exact data needs.
    pub fn on(data: &'a Data, sizes: &[f64], exact: bool, equations: &[(VarId, Expr)], parameters: usize) -> Self {
        let (variables, discrete) = (data.variables(), data.is_discrete());
        let program = Program::new(variables.count() + parameters, equations.iter().map(|(_, value)| value));
        let computed = |id: VarId| equations.iter().position(|(target, _)| *target == id).map(|i| program.outputs()[i]);
        let rate = |&id: &VarId| match variables[id].role {
            Role::Past { of } => computed(of).unwrap_or(of.0),
            _ => computed(id).or(variables.derivative(id).map(|next| next.0)).unwrap_or(id.0),
        };
        let signal = |id: VarId| computed(id).filter(|_| data.order(id) == 0).unwrap_or(id.0);
        let given = |(id, _)| {
            let (signal, lag) = variables.signal(id);
            matches!(variables[signal].role, Role::Time | Role::Input { .. }).then_some((id, signal, lag))
        };
        let (memory, bend) = (variables.memory(), if exact { EXACT_BEND } else { NOISY_BEND });
        Self {
            rates: memory.iter().map(rate).collect(),
            signals: variables.predicted().into_iter().map(signal).collect(),
            has_outputs: variables.iter().any(|(_, variable)| variable.role == Role::Output),
            given: variables.iter().filter_map(given).collect(),
            inputs: variables
                .inputs()
                .into_iter()
                .map(|id| (id, variables[id].role == Role::Input { held: true }))
                .collect(),
            bounds: memory.iter().map(|id| bend * sizes[id.0]).collect(),
            variables,
            program,
            memory,
            discrete,
        }
    }
}

/// A run of one flow.
pub(in crate::learn) struct Stepper<'a> {
    dynamics: &'a Dynamics<'a>,
    trace: &'a Trace,
    registers: Vec<f64>,
    pub memory: Vec<f64>,
    /// For each memory variable, the four stages of a step and its value before the steps of an interval.
    stages: Vec<[f64; 5]>,
    /// The inputs on the interval after `curves_row`.
    curves: Vec<Cubic>,
    curves_row: usize,
    time: f64,
    /// The last row that is not after `time`.
    row: usize,
    steps: usize,
}

impl<'a> Stepper<'a> {
    pub fn new(dynamics: &'a Dynamics<'a>, trace: &'a Trace) -> Self {
        Self {
            dynamics,
            trace,
            registers: dynamics.program.registers(1),
            memory: vec![0.0; dynamics.memory.len()],
            stages: vec![[0.0; 5]; dynamics.memory.len()],
            curves: Vec::new(),
            curves_row: usize::MAX,
            time: 0.0,
            row: 0,
            steps: 1,
        }
    }

    /// Moves to a row, with this memory.
    pub fn place(&mut self, row: usize, memory: &[f64]) {
        self.memory.iter_mut().zip(memory).for_each(|(own, value)| *own = *value);
        (self.row, self.time) = (row, self.trace.time()[row]);
    }

    /// Moves to a time in the interval after `row`, with the memory as it is.
    pub fn place_between(&mut self, row: usize, time: f64) {
        (self.row, self.time) = (row, time);
    }

    /// The inputs at a time in the interval after `row`, its end included.
    pub fn inputs_at(&mut self, row: usize, time: f64) -> impl Iterator<Item = f64> {
        self.set_inputs(row, time);
        self.dynamics.inputs.iter().map(|(id, _)| self.registers[id.0])
    }

    pub fn set_parameter(&mut self, index: usize, value: f64) {
        self.registers[self.dynamics.variables.count() + index] = value;
    }

    /// State or output number `index`, after [`sample`](Self::sample).
    pub fn signal(&self, index: usize) -> f64 {
        self.registers[self.dynamics.signals[index]]
    }

    /// The variables that a flow may read, by [`VarId`], after [`sample`](Self::sample). The others are 0.
    pub fn values(&self) -> &[f64] {
        &self.registers[..self.dynamics.variables.count()]
    }

    /// Moves to a row and computes its signals. A discrete model takes one step, so its rows come in order.
    pub fn sample(&mut self, row: usize) {
        if !self.dynamics.discrete {
            self.go_to(self.trace.time()[row]);
            if self.dynamics.has_outputs {
                self.dynamics.program.run(&mut self.registers);
            }
            return;
        }
        self.load();
        for (id, signal, lag) in &self.dynamics.given {
            self.registers[id.0] = self.trace.column(*signal)[row.saturating_sub(*lag)];
        }
        self.dynamics.program.run(&mut self.registers);
        self.memory.iter_mut().zip(&self.dynamics.rates).for_each(|(own, next)| *own = self.registers[*next]);
    }

    /// Every variable at `time`. Dwell and outputs are 0.
    pub fn state_at(&mut self, time: f64) -> Vec<f64> {
        self.go_to(time);
        self.values().to_vec()
    }

    fn go_to(&mut self, time: f64) {
        self.advance(time);
        self.load();
        self.set_inputs(self.row, self.time);
    }

    /// Integrates to `time`, which is kept within the trace.
    pub fn advance(&mut self, time: f64) {
        let times = self.trace.time();
        let time = time.clamp(times[0], times[times.len() - 1]);
        while self.time < time {
            let end = time.min(times[self.row + 1]);
            self.integrate(self.row, end);
            self.row += usize::from(end == times[self.row + 1]);
        }
        while self.time > time {
            self.row -= usize::from(self.time == times[self.row]);
            self.integrate(self.row, time.max(times[self.row]));
        }
    }

    /// Integrates to `end` within the interval after `row`, in as many equal steps as the flow needs.
    fn integrate(&mut self, row: usize, end: f64) {
        let start = self.time;
        self.stages.iter_mut().zip(&self.memory).for_each(|(stages, value)| stages[4] = *value);
        loop {
            let length = (end - start) / self.steps as f64;
            let excess = (0..self.steps).map(|i| self.step(row, start + i as f64 * length, length)).fold(0.0, f64::max);
            if excess <= 1.0 || self.steps == MOST_STEPS {
                // Halving the steps makes the third-order term 8 times as large.
                self.steps = if excess < 0.1 { self.steps.div_ceil(2) } else { self.steps };
                break;
            }
            self.steps =
                ((self.steps as f64 * excess.cbrt().min(4.0)).ceil() as usize).clamp(self.steps + 1, MOST_STEPS);
            self.memory.iter_mut().zip(&self.stages).for_each(|(value, stages)| *value = stages[4]);
        }
        self.time = end;
    }

    /// One classical Runge-Kutta step. Returns its third-order term over the bound, which is 0 once it has diverged.
    fn step(&mut self, row: usize, time: f64, length: f64) -> f64 {
        self.load();
        self.set_inputs(row, time);
        self.stage(0, 0.5 * length);
        self.set_inputs(row, time + 0.5 * length);
        self.stage(1, 0.5 * length);
        self.stage(2, length);
        self.set_inputs(row, time + length);
        self.stage(3, 0.0);
        let mut excess = 0f64;
        for ((value, [a, b, c, d, _]), bound) in self.memory.iter_mut().zip(&self.stages).zip(&self.dynamics.bounds) {
            // A run that has left the data far behind needs no accuracy, and would take the most steps.
            if value.abs() * EXACT_BEND <= FAR * bound {
                excess = excess.max((length * (a - b - c + d)).abs() / bound);
            }
            *value += length / 6.0 * (a + 2.0 * (b + c) + d);
        }
        excess
    }

    /// Computes a stage, and writes the memory to the registers as it would be after a time `ahead` at those rates.
    #[inline]
    fn stage(&mut self, stage: usize, ahead: f64) {
        let (dynamics, registers) = (self.dynamics, &mut self.registers[..]);
        dynamics.program.run(registers);
        self.stages.iter_mut().zip(&dynamics.rates).for_each(|(stages, rate)| stages[stage] = registers[*rate]);
        for ((id, value), stages) in dynamics.memory.iter().zip(&self.memory).zip(&self.stages) {
            registers[id.0] = value + ahead * stages[stage];
        }
    }

    #[inline]
    fn load(&mut self) {
        self.dynamics.memory.iter().zip(&self.memory).for_each(|(id, value)| self.registers[id.0] = *value);
    }

    #[inline]
    fn set_inputs(&mut self, row: usize, time: f64) {
        let (times, inputs) = (self.trace.time(), &self.dynamics.inputs);
        if self.curves_row != row {
            self.curves.clear();
            self.curves
                .extend(inputs.iter().map(|&(id, held)| Cubic::between(times, self.trace.column(id), row, held)));
            self.curves_row = row;
        }
        self.registers[Variables::TIME.0] = time;
        inputs.iter().zip(&self.curves).for_each(|((id, _), curve)| self.registers[id.0] = curve.at(time - times[row]));
    }
}
