//! Expressions compiled for repeated evaluation.

use std::collections::HashMap;

use super::{Expr, Func, Op, power};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Binary(Op, usize, usize),
    /// The exponent is kept as bits, so that steps can be hashed.
    Pow(usize, u64),
    Call(Func, usize),
    /// The sum of the products that these entries of [`Program::products`] name. Most flows are such sums, and one
    /// step for all of it keeps the total out of memory.
    Sum(usize, usize),
}

/// A list of expressions as straight-line code over registers, with shared parts computed once.
///
/// The first registers are the variables, so a caller writes those, runs the program and reads the
/// [`outputs`](Self::outputs). With several lanes, register `r` is `registers[r * lanes..][..lanes]`.
#[derive(Debug, Clone)]
pub struct Program {
    /// The value that each register starts with. Only the constants' values matter.
    initial: Vec<f64>,
    /// Each step with the register that it writes, which lies after its operands.
    steps: Vec<(usize, Step)>,
    /// The steps that read no variable. They run only when parameters change.
    setup: Vec<(usize, Step)>,
    /// Pairs of registers.
    products: Vec<[usize; 2]>,
    /// The first register after the variables, where the parameters lie.
    first_parameter: usize,
    outputs: Vec<usize>,
}

impl Program {
    /// Compiles expressions that read variables below `variables`.
    pub fn new<'a>(variables: usize, expressions: impl IntoIterator<Item = &'a Expr>) -> Self {
        Self::with_parameters(variables, &[], expressions)
    }

    /// The same, with registers for the named `parameters`, which [`Self::set_parameters`] must fill.
    pub(crate) fn with_parameters<'a>(
        variables: usize,
        parameters: &[&str],
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> Self {
        let (initial, (steps, setup, products, outputs)) =
            (vec![0.0; variables + parameters.len()], Default::default());
        let program = Self { initial, steps, setup, products, first_parameter: variables, outputs };
        let varies = (0..program.initial.len()).map(|register| register < variables).collect();
        let (steps, sums, constants) = Default::default();
        let mut compiler = Compiler { program, parameters, varies, steps, sums, constants };
        let outputs = expressions.into_iter().map(|expr| compiler.compile(expr)).collect();
        execute(&compiler.program.setup, &compiler.program.products, &mut compiler.program.initial);
        Self { outputs, ..compiler.program }
    }

    /// Gives the parameters of one lane these values.
    pub(crate) fn set_parameters(&self, registers: &mut [f64], values: &[f64]) {
        registers[self.first_parameter..][..values.len()].copy_from_slice(values);
        execute(&self.setup, &self.products, registers);
    }

    /// Fresh registers for `lanes` evaluations at once.
    pub fn registers(&self, lanes: usize) -> Vec<f64> {
        let mut registers = Vec::with_capacity(self.initial.len() * lanes);
        self.initial.iter().for_each(|&value| registers.resize(registers.len() + lanes, value));
        registers
    }

    /// The register that holds each expression's value after a run.
    pub fn outputs(&self) -> &[usize] {
        &self.outputs
    }

    /// Evaluates one lane.
    #[inline]
    pub fn run(&self, registers: &mut [f64]) {
        execute(&self.steps, &self.products, registers);
    }

    /// Evaluates `lanes` lanes, in loops that the compiler vectorises.
    pub fn run_lanes(&self, registers: &mut [f64], lanes: usize) {
        for &(target, step) in &self.steps {
            let (read, write) = registers.split_at_mut(target * lanes);
            let (out, lane) = (&mut write[..lanes], |register: usize| &read[register * lanes..][..lanes]);
            match step {
                Step::Sum(first, end) => {
                    out.fill(-0.0);
                    for &[a, b] in &self.products[first..end] {
                        out.iter_mut().zip(lane(a)).zip(lane(b)).for_each(|((out, a), b)| *out += a * b);
                    }
                }
                Step::Binary(Op::Add, a, b) => fill(out, lane(a), lane(b), |a, b| a + b),
                Step::Binary(Op::Sub, a, b) => fill(out, lane(a), lane(b), |a, b| a - b),
                Step::Binary(Op::Mul, a, b) => fill(out, lane(a), lane(b), |a, b| a * b),
                Step::Binary(Op::Div, a, b) => fill(out, lane(a), lane(b), |a, b| a / b),
                Step::Binary(op, a, b) => fill(out, lane(a), lane(b), |a, b| op.apply(a, b)),
                Step::Pow(a, exponent) => fill(out, lane(a), lane(a), |a, _| power(a, f64::from_bits(exponent))),
                Step::Call(func, a) => fill(out, lane(a), lane(a), |a, _| func.apply(a)),
            }
        }
    }
}

#[inline]
fn execute(steps: &[(usize, Step)], products: &[[usize; 2]], registers: &mut [f64]) {
    for &(target, step) in steps {
        registers[target] = match step {
            Step::Sum(first, end) => products[first..end].iter().map(|&[a, b]| registers[a] * registers[b]).sum(),
            Step::Binary(Op::Mul, a, b) => registers[a] * registers[b],
            Step::Binary(op, a, b) => op.apply(registers[a], registers[b]),
            Step::Pow(a, exponent) => power(registers[a], f64::from_bits(exponent)),
            Step::Call(func, a) => func.apply(registers[a]),
        };
    }
}

#[inline]
fn fill(out: &mut [f64], a: &[f64], b: &[f64], apply: impl Fn(f64, f64) -> f64) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = apply(a, b);
    }
}

struct Compiler<'a> {
    program: Program,
    parameters: &'a [&'a str],
    /// Whether each register depends on a variable.
    varies: Vec<bool>,
    steps: HashMap<Step, usize>,
    sums: HashMap<Vec<[usize; 2]>, Step>,
    constants: HashMap<u64, usize>,
}

impl Compiler<'_> {
    fn compile(&mut self, expr: &Expr) -> usize {
        let step = match expr {
            Expr::Var(id) => return id.0,
            Expr::Param(parameter) => {
                return match self.parameters.iter().position(|name| *name == parameter.name) {
                    Some(index) => self.program.first_parameter + index,
                    None => self.compile(&Expr::Const(parameter.value)),
                };
            }
            Expr::Const(c) => {
                return *self.constants.entry(c.to_bits()).or_insert_with(|| {
                    self.program.initial.push(*c);
                    self.varies.push(false);
                    self.program.initial.len() - 1
                });
            }
            Expr::Neg(a) => Step::Binary(Op::Mul, self.compile(&Expr::Const(-1.0)), self.compile(a)),
            Expr::Binary(Op::Add | Op::Sub, a, b)
                if [a, b].iter().any(|side| matches!(***side, Expr::Binary(Op::Add | Op::Sub | Op::Mul, ..))) =>
            {
                self.sum(expr)
            }
            Expr::Binary(op, a, b) => Step::Binary(*op, self.compile(a), self.compile(b)),
            Expr::Pow(a, exponent) => Step::Pow(self.compile(a), exponent.to_bits()),
            Expr::Call(func, a) => Step::Call(*func, self.compile(a)),
        };
        self.register(step)
    }

    /// A sum as one step. Its summands are added from left to right, so it rounds as the tree does.
    fn sum(&mut self, mut expr: &Expr) -> Step {
        let mut summands = Vec::new();
        while let Expr::Binary(op @ (Op::Add | Op::Sub), rest, last) = expr {
            summands.push((*op == Op::Sub, &**last));
            expr = rest;
        }
        summands.push((false, expr));
        let product = |(is_negated, summand): (bool, &Expr)| {
            let [a, b] = match summand {
                Expr::Binary(Op::Mul, a, b) => [self.compile(a), self.compile(b)],
                _ => [self.compile(&Expr::Const(1.0)), self.compile(summand)],
            };
            let minus = is_negated.then(|| self.compile(&Expr::Const(-1.0)));
            [minus.map_or(a, |minus| self.register(Step::Binary(Op::Mul, minus, a))), b]
        };
        let products: Vec<[usize; 2]> = summands.into_iter().rev().map(product).collect();
        let all = &mut self.program.products;
        *self.sums.entry(products).or_insert_with_key(|products| {
            all.extend(products);
            Step::Sum(all.len() - products.len(), all.len())
        })
    }

    /// The register that holds the result of a step.
    fn register(&mut self, step: Step) -> usize {
        *self.steps.entry(step).or_insert_with(|| {
            self.program.initial.push(0.0);
            let varies = match step {
                Step::Binary(_, a, b) => self.varies[a] || self.varies[b],
                Step::Pow(a, _) | Step::Call(_, a) => self.varies[a],
                Step::Sum(first, end) => {
                    self.program.products[first..end].as_flattened().iter().any(|a| self.varies[*a])
                }
            };
            self.varies.push(varies);
            let list = if varies { &mut self.program.steps } else { &mut self.program.setup };
            list.push((self.program.initial.len() - 1, step));
            self.program.initial.len() - 1
        })
    }
}
