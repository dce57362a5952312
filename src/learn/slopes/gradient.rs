//! Expressions with their partial derivatives, compiled.

use crate::expr::{Expr, Program, VarId};

/// The values of all parameters, and those that slopes are wanted for.
#[derive(Clone, Copy)]
pub(in crate::learn) struct Point<'a> {
    /// In an expression, parameter `i` is the variable `first + i`.
    pub first: usize,
    pub values: &'a [f64],
    pub free: &'a [usize],
}

/// One partial derivative that is not 0 everywhere.
#[derive(Clone, Copy)]
struct Partial {
    /// The index of the expression.
    of: usize,
    /// The variable, or the index among the free parameters.
    by: usize,
    register: usize,
}

/// Expressions, each of which gives the value or the rate of a variable.
#[derive(Clone)]
pub(super) struct Gradient {
    pub targets: Vec<VarId>,
    program: Program,
    registers: Vec<f64>,
    by_variable: Vec<Partial>,
    by_parameter: Vec<Partial>,
}

impl Gradient {
    /// Differentiates by the free parameters, and by the variables that `varies` names.
    pub fn new(equations: &[(VarId, Expr)], point: Point, varies: impl Fn(VarId) -> bool) -> Self {
        let fixed = |id: VarId| id.0.checked_sub(point.first).map(|i| Expr::Const(point.values[i]));
        let mut all: Vec<Expr> = equations.iter().map(|(_, value)| value.substitute(&fixed)).collect();
        let (mut by_variable, mut by_parameter) = (Vec::new(), Vec::new());
        for (of, (_, value)) in equations.iter().enumerate() {
            for id in value.variables() {
                let (list, by, partial) = match id.0.checked_sub(point.first) {
                    None if varies(id) => (&mut by_variable, id.0, all[of].derivative(id)),
                    None => continue,
                    Some(i) => match point.free.iter().position(|free| *free == i) {
                        Some(by) => (&mut by_parameter, by, value.derivative(id).substitute(&fixed)),
                        None => continue,
                    },
                };
                if partial != Expr::Const(0.0) {
                    list.push(Partial { of, by, register: all.len() });
                    all.push(partial);
                }
            }
        }
        let program = Program::new(point.first, &all);
        by_variable.iter_mut().chain(&mut by_parameter).for_each(|own| own.register = program.outputs()[own.register]);
        let targets = equations.iter().map(|(target, _)| *target).collect();
        Self { targets, registers: program.registers(1), program, by_variable, by_parameter }
    }

    /// Evaluates everything with the variables at `values`.
    #[inline]
    pub fn evaluate(&mut self, values: &[f64]) {
        self.registers[..values.len()].copy_from_slice(values);
        self.program.run(&mut self.registers);
    }

    /// The value of expression `index`.
    pub fn value(&self, index: usize) -> f64 {
        self.registers[self.program.outputs()[index]]
    }

    /// A derivative that does not exist, as that of a root at 0, moves nothing.
    #[inline]
    fn partial(&self, partial: &Partial) -> f64 {
        Some(self.registers[partial.register]).filter(|x| x.is_finite()).unwrap_or(0.0)
    }

    /// How fast expression `index` changes when the variables change at `rates`.
    pub fn rate(&self, index: usize, rates: &[f64]) -> f64 {
        self.by_variable.iter().filter(|own| own.of == index).map(|own| self.partial(own) * rates[own.by]).sum()
    }

    /// A bound on how fast these rates make a difference grow or turn, with each variable in units of its size.
    pub fn pace(&self, sizes: &[f64]) -> f64 {
        let row = |row: &[Partial]| {
            row.iter().map(|own| self.partial(own).abs() * sizes[own.by]).sum::<f64>()
                / sizes[self.targets[row[0].of].0]
        };
        self.by_variable.chunk_by(|a, b| a.of == b.of).map(row).fold(0.0, f64::max)
    }

    /// Writes to `out`, for each expression, `scale` times the slopes that it has through the variables' `slopes`.
    ///
    /// Both have `width` columns. `slopes` has a row for each variable.
    #[inline]
    pub fn through_variables(&self, slopes: &[f64], width: usize, scale: f64, out: &mut [f64]) {
        out[..self.targets.len() * width].fill(0.0);
        for own in &self.by_variable {
            let (factor, from) = (scale * self.partial(own), &slopes[own.by * width..][..width]);
            out[own.of * width..][..width].iter_mut().zip(from).for_each(|(out, from)| *out += factor * from);
        }
    }

    /// The same, with the slopes by the free parameters added to the columns from `first` on.
    #[inline]
    pub fn slopes(&self, slopes: &[f64], width: usize, first: usize, scale: f64, out: &mut [f64]) {
        self.through_variables(slopes, width, scale, out);
        self.by_parameter.iter().for_each(|own| out[own.of * width + first + own.by] += scale * self.partial(own));
    }
}
