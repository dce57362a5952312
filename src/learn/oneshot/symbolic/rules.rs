//! Which formulas a spec's domain allows.

use super::form::{Factor, Sum, Term};
use crate::expr::{Func, Op};
use crate::spec::{Operator, Symbolic};

/// The most that a formula may cost when the spec sets no size: about ten terms. Far more would follow two modes.
const MOST_COST: f64 = 40.0;

#[derive(Clone, Copy)]
pub(super) struct Rules<'a>(pub &'a Symbolic);

impl Rules<'_> {
    fn has(self, op: Op) -> bool {
        self.0.operators.contains(&Operator::Arithmetic(op))
    }

    /// Whether `*` and `/` would be needed to write a term is not asked of its coefficient, and so `+` is as good as
    /// `-`.
    pub fn allows_term(self, term: &Term) -> bool {
        let power = self.0.operators.contains(&Operator::Power);
        let side = |sign: i32| term.0.iter().filter(|(_, exponent)| exponent.signum() == sign).count();
        let allows_factor = |(factor, exponent): &(Factor, i32)| {
            let allows_base = match factor {
                Factor::Var(id) => self.0.variables.contains(id),
                Factor::Nested(func, sum) => func.is_none_or(|func| self.allows_call(func)) && self.allows_sum(sum),
            };
            allows_base && (power || *exponent == 1 || self.has(if *exponent < 0 { Op::Div } else { Op::Mul }))
        };
        let joins = self.has(Op::Mul) || side(1) <= 1 && (self.has(Op::Div) || side(-1) + side(1) <= 1);
        joins && term.0.iter().all(allows_factor)
    }

    pub fn allows_call(self, func: Func) -> bool {
        self.0.operators.contains(&Operator::Call(func))
    }

    pub fn allows_sum(self, sum: &Sum) -> bool {
        (sum.0.len() <= 1 || self.has(Op::Add) || self.has(Op::Sub))
            && sum.0.iter().all(|(_, term)| self.allows_term(term))
    }

    /// Whether a whole formula is allowed, its size included.
    pub fn allows(self, sum: &Sum) -> bool {
        self.allows_sum(sum) && self.0.size.map_or_else(|| sum.cost() <= MOST_COST, |size| sum.to_expr().size() <= size)
    }
}
