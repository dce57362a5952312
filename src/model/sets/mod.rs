//! Reasoning about sets of states, for the translations that must tell which guards can hold together.
//!
//! It is cheap and one-sided: a set that is called empty is empty, but an empty set may go unnoticed.

mod cases;
mod interval;
mod literal;

pub(crate) use cases::{Budget, Cases, Path, TooManyCases};
pub(crate) use interval::{enclose, is_settled_by_bounds, magnitude, project, verdict};
pub(crate) use literal::{Literal, variants};

use crate::model::Inequality;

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
    use crate::expr::{Expr, VarId};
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
