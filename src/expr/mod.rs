//! Real expressions: the one type that specs, flows, guards and resets are written in.

mod calculus;
mod parameter;
mod print;
mod program;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

pub use parameter::Parameter;
pub use print::{Power, Syntax, number};

pub use crate::numeric::decimal::rounded;
pub use program::Program;

/// The index of a variable in [`Variables`](crate::model::Variables).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VarId(pub usize);

/// A function of one argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Func {
    Sin,
    Cos,
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root, and 0 below 0, so that a level that runs empty does not end a run.
    Sqrt,
    Abs,
    Tanh,
    /// -1, 0 or 1.
    Sign,
}

impl Func {
    /// Every function.
    pub const ALL: [Self; 8] =
        [Self::Sin, Self::Cos, Self::Exp, Self::Log, Self::Sqrt, Self::Abs, Self::Tanh, Self::Sign];

    /// The name in a spec.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sin => "sin",
            Self::Cos => "cos",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Sqrt => "sqrt",
            Self::Abs => "abs",
            Self::Tanh => "tanh",
            Self::Sign => "sign",
        }
    }

    /// The value at `x`.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sqrt if x < 0.0 => 0.0,
            Self::Sqrt => x.sqrt(),
            Self::Abs => x.abs(),
            Self::Tanh => x.tanh(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
        }
    }
}

/// An operation on two numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
    /// A power whose exponent reads parameters, and no variable.
    Raise,
    Min,
    Max,
}

impl Op {
    /// The value of `a op b`.
    #[inline]
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Raise => power(a, b),
            // Unlike `f64::min`, these keep a NaN, so that a run that has diverged is noticed.
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

/// An expression tree. The arithmetic operators build one, folding constants and dropping zeros and ones.
#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    /// A number.
    Const(f64),
    /// A variable.
    Var(VarId),
    /// A named constant. It carries its value, so an expression evaluates alike before and after it is bound.
    Param(Arc<Parameter>),
    /// A negation.
    Neg(Box<Expr>),
    /// An operation on two operands.
    Binary(Op, Box<Expr>, Box<Expr>),
    /// A power with a constant exponent.
    Pow(Box<Expr>, f64),
    /// A function call.
    Call(Func, Box<Expr>),
}

impl Expr {
    /// The direct operands.
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        let pair = match self {
            Self::Const(_) | Self::Var(_) | Self::Param(_) => [None, None],
            Self::Neg(a) | Self::Pow(a, _) | Self::Call(_, a) => [Some(&**a), None],
            Self::Binary(_, a, b) => [Some(&**a), Some(&**b)],
        };
        pair.into_iter().flatten()
    }

    /// Calls `visit` on this node and on all below it, from left to right.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.operands().for_each(|operand| operand.walk(visit));
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        1 + self.operands().map(Self::size).sum::<usize>()
    }

    /// The variables that it reads, sorted, each once.
    pub fn variables(&self) -> Vec<VarId> {
        let mut found = Vec::new();
        self.walk(&mut |node| {
            if let Self::Var(id) = node {
                found.push(*id);
            }
        });
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Rebuilds the tree with each number, parameter and variable replaced by `leaf`'s result, from left to right.
    pub fn map_leaves(&self, leaf: &mut impl FnMut(&Expr) -> Expr) -> Expr {
        match self {
            Self::Const(_) | Self::Var(_) | Self::Param(_) => leaf(self),
            Self::Neg(a) => -a.map_leaves(leaf),
            Self::Binary(op, a, b) => Self::binary(*op, a.map_leaves(leaf), b.map_leaves(leaf)),
            Self::Pow(a, exponent) => a.map_leaves(leaf).pow(*exponent),
            Self::Call(func, a) => a.map_leaves(leaf).call(*func),
        }
    }

    /// Replaces each variable for which `value` gives an expression.
    pub fn substitute(&self, value: &impl Fn(VarId) -> Option<Expr>) -> Expr {
        self.map_leaves(&mut |leaf| match leaf {
            Self::Var(id) => value(*id).unwrap_or_else(|| leaf.clone()),
            _ => leaf.clone(),
        })
    }

    /// The same function with the parts that read no variable computed. A model file keeps them as they are written.
    pub(crate) fn folded(&self) -> Expr {
        self.map_leaves(&mut Expr::clone)
    }

    /// The value, with variable `i` at `values[i]`. For many evaluations, compile a [`Program`].
    pub fn eval(&self, values: &[f64]) -> f64 {
        match self {
            Self::Const(c) => *c,
            Self::Var(id) => values[id.0],
            Self::Param(parameter) => parameter.value,
            Self::Neg(a) => -a.eval(values),
            Self::Binary(op, a, b) => op.apply(a.eval(values), b.eval(values)),
            Self::Pow(a, exponent) => power(a.eval(values), *exponent),
            Self::Call(func, a) => func.apply(a.eval(values)),
        }
    }
}

/// Squares and cubes are the common powers, and multiplying is many times faster than `powf`.
#[inline]
fn power(base: f64, exponent: f64) -> f64 {
    if exponent == 2.0 {
        base * base
    } else if exponent == 3.0 {
        base * base * base
    } else {
        base.powf(exponent)
    }
}
