//! Guards: disjunctions of conjunctions of inequalities.

use crate::expr::{Expr, Op, VarId};
use crate::syntax::expression::constant;

/// The relation in an inequality.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// `<`, `<=`, `>` or `>=`.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Greater => ">",
            Self::AtLeast => ">=",
        }
    }

    /// Whether `value` stands in this relation to `threshold`.
    #[inline]
    pub fn holds(self, value: f64, threshold: f64) -> bool {
        match self {
            Self::Less => value < threshold,
            Self::AtMost => value <= threshold,
            Self::Greater => value > threshold,
            Self::AtLeast => value >= threshold,
        }
    }

    /// The relation with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
        }
    }

    /// Whether it holds for large values.
    pub fn is_above(self) -> bool {
        matches!(self, Self::Greater | Self::AtLeast)
    }
}

/// An expression against a constant.
#[derive(Debug, Clone, PartialEq)]
pub struct Inequality {
    /// The left side.
    pub value: Expr,
    /// The relation.
    pub comparison: Comparison,
    /// The right side.
    pub threshold: f64,
    /// The threshold's standard error, if known.
    pub standard_error: Option<f64>,
    /// How far from the threshold the training traces switched, in its unit. 0 when unknown.
    pub deviation: f64,
}

impl Inequality {
    /// An inequality with no error figures.
    pub fn new(value: Expr, comparison: Comparison, threshold: f64) -> Self {
        Self { value, comparison, threshold, standard_error: None, deviation: 0.0 }
    }

    /// `left` against `right`. A right side that is more than a number is subtracted from the left.
    pub fn between(left: Expr, comparison: Comparison, right: Expr) -> Self {
        match constant(&right) {
            Some(threshold) => Self::new(left, comparison, threshold),
            None => Self::new(left - right, comparison, 0.0),
        }
    }

    /// The sides as a person writes them: `T` and `high` for `T - high >= 0`. [`Self::between`] joins them again.
    pub fn sides(&self) -> (Expr, Expr) {
        let split = match &self.value {
            _ if self.threshold != 0.0 => None,
            Expr::Binary(Op::Sub, left, right) => Some(((**left).clone(), (**right).clone())),
            Expr::Binary(Op::Add, left, right) if right.variables().is_empty() => {
                Some(((**left).clone(), -(**right).clone()))
            }
            _ => None,
        };
        let joins =
            |(left, right): &(Expr, Expr)| !right.parameters().is_empty() && left.clone() - right.clone() == self.value;
        split.filter(joins).unwrap_or_else(|| (self.value.clone(), Expr::Const(self.threshold)))
    }

    /// The inequality that holds exactly where this one does not.
    pub fn negated(&self) -> Self {
        let comparison = match self.comparison {
            Comparison::Less => Comparison::AtLeast,
            Comparison::AtMost => Comparison::Greater,
            Comparison::Greater => Comparison::AtMost,
            Comparison::AtLeast => Comparison::Less,
        };
        Self { comparison, ..self.clone() }
    }

    /// The same with equality allowed.
    pub fn closed(self) -> Self {
        Self { comparison: if self.comparison.is_above() { Comparison::AtLeast } else { Comparison::AtMost }, ..self }
    }

    /// The same with equality ruled out.
    pub fn strict(self) -> Self {
        Self { comparison: if self.comparison.is_above() { Comparison::Greater } else { Comparison::Less }, ..self }
    }

    /// The same with the threshold moved by `distance`, so that it holds for more values.
    pub fn loosened(self, distance: f64) -> Self {
        Self { threshold: self.threshold + if self.comparison.is_above() { -distance } else { distance }, ..self }
    }

    /// The same with each variable for which `value` gives an expression replaced.
    pub fn substitute(&self, value: &impl Fn(VarId) -> Option<Expr>) -> Self {
        Self { value: self.value.substitute(value), ..self.clone() }
    }

    /// Whether it holds, with variable `i` at `values[i]`.
    pub fn holds(&self, values: &[f64]) -> bool {
        self.comparison.holds(self.value.eval(values), self.threshold)
    }
}

/// Inequalities that must all hold. An empty clause always holds.
pub type Clause = Vec<Inequality>;

/// Clauses of which one must hold. A guard with no clause never holds.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Guard(pub Vec<Clause>);

impl Guard {
    /// Whether it holds, with variable `i` at `values[i]`.
    pub fn holds(&self, values: &[f64]) -> bool {
        self.0.iter().any(|clause| clause.iter().all(|inequality| inequality.holds(values)))
    }

    /// Every inequality of every clause.
    pub fn inequalities(&self) -> impl Iterator<Item = &Inequality> {
        self.0.iter().flatten()
    }

    /// The variables that it reads, possibly repeated.
    pub fn variables(&self) -> Vec<VarId> {
        self.inequalities().flat_map(|inequality| inequality.value.variables()).collect()
    }
}
