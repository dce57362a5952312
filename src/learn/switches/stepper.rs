//! Follows one flow along a trace, forwards or backwards, in several lanes at once.
//!
//! The simulator runs whole automata forwards. This runs a flow that has no guards yet, and its lanes give all the
//! finite differences of a fit in one pass.

use crate::Trace;
use crate::automaton::{Role, Variables};
use crate::expr::{Expr, Program, VarId};
use crate::learn::modes::{Flow, Problem};
use crate::learn::prepare::Data;
use crate::trace::Cubic;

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
    inputs: Vec<(VarId, bool)>,
    bounds: Vec<f64>,
    discrete: bool,
}

impl<'a> Dynamics<'a> {
    pub fn of(problem: &Problem<'a>, flow: &Flow) -> Self {
        let targets = problem.groups.iter().flat_map(|group| group.targets.iter().copied());
        Self::new(problem, &targets.zip(flow.iter().flatten().map(|formula| formula.value())).collect::<Vec<_>>(), 0)
    }

    pub fn new(problem: &Problem<'a>, equations: &[(VarId, Expr)], parameters: usize) -> Self {
        Self::on(problem.data, &problem.grid.sizes, problem.is_exact(), equations, parameters)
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
        let (memory, bend) = (variables.memory(), if exact { EXACT_BEND } else { NOISY_BEND });
        Self {
            rates: memory.iter().map(rate).collect(),
            signals: variables.predicted().into_iter().map(signal).collect(),
            has_outputs: variables.iter().any(|(_, variable)| variable.role == Role::Output),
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
    lanes: usize,
    registers: Vec<f64>,
    /// Each memory variable's lanes.
    pub memory: Vec<f64>,
    /// The four stages of a step, and the memory before the steps of an interval.
    scratch: Vec<f64>,
    /// The inputs on the interval after `curves_row`.
    curves: Vec<Cubic>,
    curves_row: usize,
    time: f64,
    /// The last row that is not after `time`.
    row: usize,
    steps: usize,
}

impl<'a> Stepper<'a> {
    pub fn new(dynamics: &'a Dynamics<'a>, trace: &'a Trace, lanes: usize) -> Self {
        let size = dynamics.memory.len() * lanes;
        let (registers, memory, scratch) = (dynamics.program.registers(lanes), vec![0.0; size], vec![0.0; 5 * size]);
        Self {
            dynamics,
            trace,
            lanes,
            registers,
            memory,
            scratch,
            curves: Vec::new(),
            curves_row: usize::MAX,
            time: 0.0,
            row: 0,
            steps: 1,
        }
    }

    /// Puts every lane at a row, with this memory.
    pub fn place(&mut self, row: usize, memory: &[f64]) {
        self.memory.chunks_exact_mut(self.lanes).zip(memory).for_each(|(lanes, value)| lanes.fill(*value));
        (self.row, self.time) = (row, self.trace.time()[row]);
    }

    /// Moves to a time in the interval after `row`, with the memory as it is.
    pub fn place_between(&mut self, row: usize, time: f64) {
        (self.row, self.time) = (row, time);
    }

    /// The inputs at a time in the interval after `row`, its end included.
    pub fn inputs_at(&mut self, row: usize, time: f64) -> impl Iterator<Item = f64> {
        self.set_inputs(row, time);
        self.dynamics.inputs.iter().map(|(id, _)| self.registers[id.0 * self.lanes])
    }

    /// The lanes of a parameter.
    pub fn parameter(&mut self, index: usize) -> &mut [f64] {
        &mut self.registers[(self.dynamics.variables.count() + index) * self.lanes..][..self.lanes]
    }

    /// The lanes of state or output number `index`, after [`sample`](Self::sample).
    pub fn signal(&self, index: usize) -> &[f64] {
        &self.registers[self.dynamics.signals[index] * self.lanes..][..self.lanes]
    }

    /// Moves to a row and computes its signals. A discrete model takes one step, so its rows come in order.
    pub fn sample(&mut self, row: usize) {
        if !self.dynamics.discrete {
            self.advance(self.trace.time()[row]);
            self.load(None);
            if self.dynamics.has_outputs {
                self.set_inputs(self.row, self.time);
                self.evaluate();
            }
            return;
        }
        self.load(None);
        for (id, variable) in self.dynamics.variables.iter() {
            let (signal, lag) = self.dynamics.variables.signal(id);
            if variable.role == Role::Time || matches!(self.dynamics.variables[signal].role, Role::Input { .. }) {
                self.registers[id.0 * self.lanes..][..self.lanes]
                    .fill(self.trace.column(signal)[row.saturating_sub(lag)]);
            }
        }
        self.evaluate();
        for (lanes, next) in self.memory.chunks_exact_mut(self.lanes).zip(&self.dynamics.rates) {
            lanes.copy_from_slice(&self.registers[next * self.lanes..][..self.lanes]);
        }
    }

    /// Every variable in the first lane at `time`. Dwell and outputs are 0.
    pub fn state_at(&mut self, time: f64) -> Vec<f64> {
        self.advance(time);
        self.load(None);
        self.set_inputs(self.row, self.time);
        self.registers.iter().step_by(self.lanes).take(self.dynamics.variables.count()).copied().collect()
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
        let (start, size) = (self.time, self.memory.len());
        self.scratch[4 * size..].copy_from_slice(&self.memory);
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
            self.memory.copy_from_slice(&self.scratch[4 * size..]);
        }
        self.time = end;
    }

    /// One classical Runge-Kutta step. Returns its third-order term over the bound, which is 0 once it has diverged.
    fn step(&mut self, row: usize, time: f64, length: f64) -> f64 {
        let (size, lanes) = (self.memory.len(), self.lanes);
        for (stage, share) in [0.0, 0.5, 0.5, 1.0].into_iter().enumerate() {
            self.load(stage.checked_sub(1).map(|last| (last, share * length)));
            if stage != 2 {
                self.set_inputs(row, time + share * length);
            }
            self.evaluate();
            for (slopes, rate) in self.scratch[stage * size..].chunks_exact_mut(lanes).zip(&self.dynamics.rates) {
                slopes.copy_from_slice(&self.registers[rate * lanes..][..lanes]);
            }
        }
        let stage = |i: usize| &self.scratch[i * size..][..size];
        let (a, b, c, d) = (stage(0), stage(1), stage(2), stage(3));
        let bend = |(i, bound): (usize, &f64)| {
            let i = i * lanes;
            // A run that has left the data far behind needs no accuracy, and would take the most steps.
            if self.memory[i].abs() * EXACT_BEND > FAR * bound {
                0.0
            } else {
                (length * (a[i] - b[i] - c[i] + d[i])).abs() / bound
            }
        };
        let excess = self.dynamics.bounds.iter().enumerate().map(bend).fold(0.0, f64::max);
        for (i, x) in self.memory.iter_mut().enumerate() {
            *x += length / 6.0 * (a[i] + 2.0 * (b[i] + c[i]) + d[i]);
        }
        excess
    }

    /// Writes the memory to the registers, moved along a stage's slopes for a time if one is given.
    fn load(&mut self, along: Option<(usize, f64)>) {
        let (size, lanes) = (self.memory.len(), self.lanes);
        for (i, id) in self.dynamics.memory.iter().enumerate() {
            let (out, memory) = (&mut self.registers[id.0 * lanes..][..lanes], &self.memory[i * lanes..][..lanes]);
            match along {
                None => out.copy_from_slice(memory),
                Some((stage, length)) => {
                    let slopes = &self.scratch[stage * size + i * lanes..][..lanes];
                    out.iter_mut().zip(memory).zip(slopes).for_each(|((out, x), slope)| *out = x + length * slope);
                }
            }
        }
    }

    fn set_inputs(&mut self, row: usize, time: f64) {
        let (times, inputs) = (self.trace.time(), &self.dynamics.inputs);
        if self.curves_row != row {
            self.curves.clear();
            self.curves
                .extend(inputs.iter().map(|&(id, held)| Cubic::between(times, self.trace.column(id), row, held)));
            self.curves_row = row;
        }
        self.registers[..self.lanes].fill(time);
        for ((id, _), curve) in inputs.iter().zip(&self.curves) {
            self.registers[id.0 * self.lanes..][..self.lanes].fill(curve.at(time - times[row]));
        }
    }

    fn evaluate(&mut self) {
        if self.lanes == 1 {
            self.dynamics.program.run(&mut self.registers);
        } else {
            self.dynamics.program.run_lanes(&mut self.registers, self.lanes);
        }
    }
}
