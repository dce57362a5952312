//! Formulas in a normal form, so that the search meets each of them once.
//!
//! A formula is a weighted sum of products. A factor is a variable, or a bracket or a function around another such
//! sum. Every coefficient of the outer sum is fitted. An inner one is fitted unless it is exactly 1 or -1.

use std::f64::consts::PI;

use crate::expr::{Expr, Func, Op, VarId};

/// What the parts of a formula cost. A variable costs 1, and the rest are set so that a law is cheaper than the
/// polynomial that resembles it: `a/x` than `a + b*x`, and `a*x/(b + x)` than `a + b*x + c*x^2`.
pub(super) const CONSTANT_COST: f64 = 2.0;
const FUNCTION_COST: f64 = 1.5;
const BRACKET_COST: f64 = 0.5;
/// For the number 1 as a summand.
const UNIT_COST: f64 = 0.5;
/// For a function or a bracket within another, which laws seldom have and look-alikes often.
const NESTING_COST: f64 = 1.0;
/// For each step of an exponent away from 1, with 0 passed over.
const EXPONENT_COST: f64 = 0.4;
/// Higher powers are not laws, and overflow.
const MOST_EXPONENT: f64 = 16.0;

#[derive(Debug, Clone, PartialEq, Default)]
pub(super) struct Sum(pub Vec<(f64, Term)>);

/// Factors with their exponents. With none it is 1.
#[derive(Debug, Clone, PartialEq, Default)]
pub(super) struct Term(pub Vec<(Factor, i32)>);

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Factor {
    Var(VarId),
    /// A function of a sum, or with no function a sum in brackets.
    Nested(Option<Func>, Sum),
}

/// The way to an inner sum: the index of a term and of its factor, at each level.
pub(super) type Path = Vec<(usize, usize)>;

/// A formula's structure, without the values of its fitted constants.
pub(super) type Key = Vec<i32>;

/// Whether an inner coefficient is a fitted constant.
pub(super) fn is_fitted(coefficient: f64) -> bool {
    coefficient.abs() != 1.0
}

impl Factor {
    fn write_key(&self, key: &mut Key) {
        match self {
            Self::Var(id) => key.extend([1, id.0 as i32]),
            Self::Nested(func, sum) => {
                key.push(func.map_or(2, |func| 3 + func as i32));
                for (coefficient, term) in &sum.0 {
                    key.push(if is_fitted(*coefficient) { 2 } else { *coefficient as i32 });
                    term.write_key(key);
                }
                key.push(0);
            }
        }
    }

    /// Turns it into its normal form times a number, and gives that number.
    fn normalize(&mut self) -> f64 {
        let Self::Nested(func, sum) = self else { return 1.0 };
        *sum = std::mem::take(sum).normalized();
        let lead = sum.0.last().map_or(1.0, |(coefficient, _)| *coefficient);
        let (divisor, mut scale) = match func {
            None => (lead, lead),
            Some(Func::Sqrt) => (lead.abs(), lead.abs().sqrt()),
            Some(even @ Func::Abs | even @ Func::Sign) => (lead, even.apply(lead)),
            Some(Func::Sin | Func::Tanh) => (lead.signum(), lead.signum()),
            Some(Func::Cos) => (lead.signum(), 1.0),
            Some(Func::Exp | Func::Log) => (1.0, 1.0),
        };
        sum.0.iter_mut().for_each(|(coefficient, _)| *coefficient /= divisor);
        if sum.0.len() > 1 && sum.0[0].1.0.is_empty() {
            match func {
                Some(Func::Exp) => scale *= sum.0.remove(0).0.exp(),
                Some(Func::Sin | Func::Cos) => {
                    let half_turns = (sum.0[0].0 / PI).round();
                    sum.0[0].0 -= half_turns * PI;
                    scale *= (half_turns * PI).cos().signum();
                }
                _ => {}
            }
        }
        scale
    }
}

impl Term {
    pub fn variable(id: VarId, exponent: i32) -> Self {
        Self(vec![(Factor::Var(id), exponent)])
    }

    pub fn nested(func: Option<Func>, sum: Sum, exponent: i32) -> Self {
        Self(vec![(Factor::Nested(func, sum), exponent)])
    }

    /// The product, with equal factors joined.
    pub fn times(&self, other: &Self) -> Self {
        let mut product = self.clone();
        other.0.iter().for_each(|(factor, exponent)| product.multiply(factor.clone(), *exponent));
        product.sorted()
    }

    fn multiply(&mut self, factor: Factor, exponent: i32) {
        match self.0.iter_mut().find(|(present, _)| *present == factor) {
            Some((_, power)) => *power += exponent,
            None => self.0.push((factor, exponent)),
        }
    }

    fn sorted(mut self) -> Self {
        self.0.retain(|(_, exponent)| *exponent != 0);
        self.0.sort_by_cached_key(|(factor, _)| {
            let mut key = Key::new();
            factor.write_key(&mut key);
            key
        });
        self
    }

    pub fn pow(mut self, exponent: i32) -> Self {
        self.0.iter_mut().for_each(|(_, power)| *power = power.saturating_mul(exponent));
        self
    }

    pub fn without(&self, factor: usize) -> Self {
        let mut rest = self.clone();
        rest.0.remove(factor);
        rest
    }

    pub fn is_monomial(&self) -> bool {
        self.0.iter().all(|(factor, _)| matches!(factor, Factor::Var(_)))
    }

    pub fn inner_sums(&self) -> impl Iterator<Item = &Sum> {
        self.0.iter().filter_map(|(factor, _)| match factor {
            Factor::Nested(_, sum) => Some(sum),
            Factor::Var(_) => None,
        })
    }

    /// The number of fitted constants within it.
    pub fn constants(&self) -> usize {
        let summands = self.inner_sums().flat_map(|sum| &sum.0);
        summands.map(|(coefficient, term)| usize::from(is_fitted(*coefficient)) + term.constants()).sum()
    }

    /// Its complexity, without that of its coefficient.
    pub fn cost(&self) -> f64 {
        let summand = |(coefficient, term): &(f64, Term)| match is_fitted(*coefficient) {
            true => CONSTANT_COST + term.cost(),
            false => term.cost().max(UNIT_COST),
        };
        let factor = |(factor, exponent): &(Factor, i32)| {
            let base = match factor {
                Factor::Var(_) => 1.0,
                Factor::Nested(func, sum) => {
                    let nested = sum.0.iter().flat_map(|(_, term)| term.inner_sums()).count() as f64;
                    let overhead = func.map_or(BRACKET_COST, |_| FUNCTION_COST) + NESTING_COST * nested;
                    overhead + sum.0.iter().map(summand).sum::<f64>()
                }
            };
            base + EXPONENT_COST * f64::from(exponent.abs() - i32::from(*exponent > 0))
        };
        self.0.iter().map(factor).sum()
    }

    fn write_key(&self, key: &mut Key) {
        for (factor, exponent) in &self.0 {
            factor.write_key(key);
            key.push(*exponent);
        }
        key.push(0);
    }

    pub fn key(&self) -> Key {
        let mut key = Key::new();
        self.write_key(&mut key);
        key
    }

    /// A number and a term in normal form, whose product is this term.
    pub fn normalized(self) -> (f64, Self) {
        let (mut scale, mut product) = (1.0, Self::default());
        for (mut factor, exponent) in self.0 {
            scale *= factor.normalize().powi(exponent);
            let simpler = match factor {
                Factor::Nested(func, sum) if sum.0.iter().all(|(_, term)| term.0.is_empty()) => {
                    let value = sum.0.first().map_or(0.0, |(value, _)| *value);
                    scale *= func.map_or(value, |func| func.apply(value)).powi(exponent);
                    continue;
                }
                Factor::Nested(None, sum) => sum.factored(),
                Factor::Nested(Some(Func::Sqrt), sum) if exponent % 2 == 0 => {
                    let (inner_scale, root) = Self::nested(None, sum, exponent / 2).normalized();
                    scale *= inner_scale;
                    product = product.times(&root);
                    continue;
                }
                other => Self(vec![(other, 1)]),
            };
            simpler.pow(exponent).0.into_iter().for_each(|(factor, exponent)| product.multiply(factor, exponent));
        }
        (scale, product.sorted())
    }

    pub fn to_expr(&self) -> Expr {
        let side = |sign: i32| {
            let factors = self.0.iter().filter(|(_, exponent)| exponent.signum() == sign).map(|(factor, exponent)| {
                let base = match factor {
                    Factor::Var(id) => Expr::Var(*id),
                    Factor::Nested(None, sum) => sum.to_expr(),
                    Factor::Nested(Some(func), sum) => sum.to_expr().call(*func),
                };
                base.pow(f64::from(exponent.abs()))
            });
            factors.fold(Expr::Const(1.0), |product, factor| product * factor)
        };
        side(1) / side(-1)
    }
}

impl Sum {
    /// The terms, each with the coefficient 1.
    pub fn of(terms: impl IntoIterator<Item = Term>) -> Self {
        Self(terms.into_iter().map(|term| (1.0, term)).collect())
    }

    /// The cost of a whole formula.
    pub fn cost(&self) -> f64 {
        self.0.iter().map(|(_, term)| CONSTANT_COST + term.cost()).sum()
    }

    /// The fitted constants of a whole formula.
    pub fn constants(&self) -> usize {
        self.0.iter().map(|(_, term)| 1 + term.constants()).sum()
    }

    /// The key of a whole formula.
    pub fn key(&self) -> Key {
        self.0.iter().flat_map(|(_, term)| term.key()).collect()
    }

    /// A copy with the sum at `path` changed.
    pub fn edited(&self, path: &[(usize, usize)], edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        edit(copy.inner_mut(path));
        copy
    }

    pub fn inner_mut(&mut self, path: &[(usize, usize)]) -> &mut Self {
        path.iter().fold(self, |sum, &(term, factor)| match &mut sum.0[term].1.0[factor].0 {
            Factor::Nested(_, inner) => inner,
            Factor::Var(_) => unreachable!("a path leads through nested factors"),
        })
    }

    /// This sum and every sum within it, with their paths.
    pub fn sums(&self) -> Vec<(Path, &Self)> {
        let mut found = vec![(Path::new(), self)];
        let mut next = 0;
        while let Some((path, sum)) = found.get(next).cloned() {
            for (i, (_, term)) in sum.0.iter().enumerate() {
                for (j, (factor, _)) in term.0.iter().enumerate() {
                    if let Factor::Nested(_, inner) = factor {
                        found.push(([&path[..], &[(i, j)]].concat(), inner));
                    }
                }
            }
            next += 1;
        }
        found
    }

    /// The same function with lone brackets opened, like terms collected, and the cheapest terms first.
    pub fn normalized(self) -> Self {
        let mut pending = self.0;
        let mut summands: Vec<(f64, Term)> = Vec::new();
        while let Some((coefficient, term)) = pending.pop() {
            let (scale, term) = term.normalized();
            let coefficient = coefficient * scale;
            if let [(Factor::Nested(None, inner), 1)] = &term.0[..] {
                pending.extend(inner.0.iter().map(|(weight, term)| (coefficient * weight, term.clone())));
            } else if let Some((like, _)) = summands.iter_mut().find(|(_, other)| *other == term) {
                *like += coefficient;
            } else {
                summands.push((coefficient, term));
            }
        }
        summands.retain(|(coefficient, _)| *coefficient != 0.0);
        summands.sort_by_cached_key(|(_, term)| ((term.cost().abs() as f32).to_bits(), term.key()));
        Self(summands)
    }

    /// A bracket around this sum as a product: `1 + a/b` is `(a + b)/b`. Its last coefficient must be 1.
    fn factored(mut self) -> Term {
        if self.0.len() == 1 {
            return self.0.remove(0).1;
        }
        let power = |term: &Term, wanted: &Factor| {
            term.0.iter().find(|(present, _)| present == wanted).map_or(0, |entry| entry.1)
        };
        let mut common = Term::default();
        for (factor, _) in self.0.iter().flat_map(|(_, term)| &term.0) {
            let least = self.0.iter().map(|(_, term)| power(term, factor)).min().unwrap_or(0);
            if least != 0 && matches!(factor, Factor::Var(_)) && power(&common, factor) == 0 {
                common.0.push((factor.clone(), least));
            }
        }
        let inverse = common.clone().pow(-1);
        self.0.iter_mut().for_each(|(_, term)| *term = term.times(&inverse));
        common.0.push((Factor::Nested(None, self), 1));
        common
    }

    pub fn to_expr(&self) -> Expr {
        Expr::weighted_sum(self.0.iter().map(|(coefficient, term)| (*coefficient, term.to_expr())))
    }

    /// An expression as a sum that is yet to be normalized. `None` if it has a power that is no small whole number.
    pub fn from_expr(expr: &Expr) -> Option<Self> {
        let bracket = |expr: &Expr, exponent| Some(Term::nested(None, Self::from_expr(expr)?, exponent));
        let term = |expr: &Expr| match expr {
            Expr::Const(_) => Some(Term::default()),
            Expr::Var(id) => Some(Term::variable(*id, 1)),
            Expr::Call(func, a) => Some(Term::nested(Some(*func), Self::from_expr(a)?, 1)),
            Expr::Pow(a, n) => bracket(a, *n as i32).filter(|_| n.fract() == 0.0 && n.abs() <= MOST_EXPONENT),
            Expr::Binary(Op::Mul, a, b) => Some(bracket(a, 1)?.times(&bracket(b, 1)?)),
            Expr::Binary(Op::Div, a, b) => Some(bracket(a, 1)?.times(&bracket(b, -1)?)),
            sum => bracket(sum, 1),
        };
        expr.terms()
            .iter()
            .map(|(coefficient, expr)| Some((*coefficient, term(expr)?)))
            .collect::<Option<_>>()
            .map(Self)
    }
}
