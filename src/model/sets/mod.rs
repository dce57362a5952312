//! Reasoning about sets of states, for the translations that must tell which guards can hold together.
//!
//! It is cheap and one-sided: a set that is called empty is empty, but an empty set may go unnoticed.

mod cases;
mod interval;

pub(crate) use cases::{Budget, Cases, Path, TooManyCases};
pub(crate) use interval::{enclose, magnitude, project, verdict};

use crate::expr::{Expr, VarId};
use crate::model::{Bounds, Inequality};

/// An inequality with its normal form, in which `x - y > 1` and `2*y - 2*x < 3` bound the same value.
#[derive(Debug, Clone)]
pub(crate) struct Literal {
    pub(crate) inequality: Inequality,
    normal: Inequality,
}

impl Literal {
    pub(crate) fn new(inequality: Inequality) -> Self {
        let (constants, mut terms): (Vec<_>, Vec<_>) =
            inequality.value.folded().simplified().terms().into_iter().partition(|(_, term)| *term == Expr::Const(1.0));
        terms.sort_by_key(|(_, term)| (term.variables(), term.size()));
        let scale = terms.first().map_or(1.0, |(coefficient, _)| *coefficient);
        let offset: f64 = constants.iter().map(|(constant, _)| constant).sum();
        let value = Expr::weighted_sum(terms.into_iter().map(|(coefficient, term)| (coefficient / scale, term)));
        let comparison = if scale < 0.0 { inequality.comparison.mirrored() } else { inequality.comparison };
        Self { normal: Inequality::new(value, comparison, (inequality.threshold - offset) / scale), inequality }
    }

    pub(crate) fn negated(&self) -> Self {
        Self { inequality: self.inequality.negated(), normal: self.normal.negated() }
    }

    pub(crate) fn closed(self) -> Self {
        Self { inequality: self.inequality.closed(), normal: self.normal.closed() }
    }

    /// Its truth, if no variable has a say in it.
    pub(crate) fn constant(&self) -> Option<bool> {
        matches!(self.normal.value, Expr::Const(_)).then(|| self.normal.holds(&[]))
    }

    /// The variable and its bounds, one of them infinite, if it bounds a single variable.
    pub(crate) fn bounds(&self) -> Option<(VarId, Bounds)> {
        let Inequality { value: Expr::Var(id), comparison, threshold, .. } = self.normal else { return None };
        let (low, high) =
            if comparison.is_above() { (threshold, f64::INFINITY) } else { (f64::NEG_INFINITY, threshold) };
        Some((id, Bounds { low, high }))
    }

    /// Whether both bound the same value.
    pub(crate) fn is_parallel(&self, other: &Self) -> bool {
        self.normal.value == other.normal.value
    }

    /// Whether they bound the same value at the same threshold, from opposite sides.
    pub(crate) fn faces(&self, other: &Self) -> bool {
        self.opposes(other) && self.normal.threshold == other.normal.threshold
    }

    fn opposes(&self, other: &Self) -> bool {
        self.normal.comparison.is_above() != other.normal.comparison.is_above() && self.is_parallel(other)
    }

    fn excludes(&self, other: &Self) -> bool {
        let (a, b) = (&self.normal, &other.normal);
        let meet = a.comparison.holds(b.threshold, a.threshold) && b.comparison.holds(a.threshold, b.threshold);
        !meet && self.opposes(other)
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.normal == other.normal
    }
}

/// The states at which all of its literals hold.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Region(Vec<Literal>);

impl Region {
    pub(crate) fn literals(&self) -> &[Literal] {
        &self.0
    }

    /// Whether `literal` may hold somewhere in it.
    pub(crate) fn allows(&self, literal: &Literal) -> bool {
        literal.constant().unwrap_or_else(|| !self.0.iter().any(|known| known.excludes(literal)))
    }

    /// Whether `literal` surely holds all over it.
    pub(crate) fn implies(&self, literal: &Literal) -> bool {
        !self.allows(&literal.negated())
    }

    /// The part in which `literals` hold too, unless that is empty. No literal in it implies another.
    pub(crate) fn and(&self, literals: impl IntoIterator<Item = Literal>) -> Option<Self> {
        let mut region = self.clone();
        for literal in literals {
            if !region.allows(&literal) {
                return None;
            }
            if !region.implies(&literal) {
                region.0.retain(|known| !literal.is_parallel(known) || !literal.excludes(&known.negated()));
                region.0.push(literal);
            }
        }
        Some(region)
    }

    /// The region of a clause, unless it is empty.
    pub(crate) fn of(clause: impl IntoIterator<Item = Inequality>) -> Option<Self> {
        Self::default().and(clause.into_iter().map(Literal::new))
    }

    /// The same with its border.
    pub(crate) fn closed(&self) -> Self {
        Self(self.0.iter().cloned().map(Literal::closed).collect())
    }

    pub(crate) fn clause(&self) -> Vec<Inequality> {
        self.0.iter().map(|literal| literal.inequality.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Comparison::{AtLeast, AtMost, Greater, Less};

    #[test]
    fn bounds_on_one_value_are_compared_however_it_is_written() {
        let (x, y) = (|| Expr::Var(VarId(0)), || Expr::Var(VarId(1)));
        let region = Region::of([Inequality::new(x() - y(), AtLeast, 1.0)]).unwrap();
        let mirrored = |comparison, threshold| {
            let value = y().scaled(2.0) - x().scaled(2.0) + Expr::Const(5.0);
            Literal::new(Inequality::new(value, comparison, threshold))
        };
        assert!(region.allows(&mirrored(AtLeast, 3.0)));
        assert!(!region.allows(&mirrored(Greater, 3.0)));
        assert!(region.implies(&mirrored(AtMost, 3.0)));
        assert!(!region.implies(&mirrored(Less, 3.0)));
        assert_eq!(region.and([mirrored(Less, 0.0)]).unwrap().literals(), [mirrored(Less, 0.0)]);
    }
}
