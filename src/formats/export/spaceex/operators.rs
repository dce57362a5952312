//! Writes expressions with the few operators that Hyst reads.

use super::refusal;
use crate::Result;
use crate::expr::{Expr, Func, Op, VarId};
use crate::model::Bounds;
use crate::model::sets::enclose;

/// Each level of `min`, `max` or `sqrt` repeats its operands. No verifier takes a formula of this many nodes.
const MOST_NODES: usize = 100_000;

/// The same function in those operators.
///
/// A square root is left plain if `seen` shows that its argument was never negative.
pub(super) fn plain(expr: &Expr, seen: &dyn Fn(VarId) -> Option<Bounds>) -> Result<Expr> {
    let constant = Expr::Const;
    let abs = |a: Expr| a.pow(2.0).call(Func::Sqrt);
    let positive_part = |a: Expr| constant(0.5) * (a.clone() + abs(a));
    let written = match expr {
        Expr::Const(_) | Expr::Var(_) | Expr::Param(_) => expr.clone(),
        Expr::Neg(a) => -plain(a, seen)?,
        Expr::Binary(op @ (Op::Min | Op::Max), a, b) => {
            let (value, limit) = if a.variables().is_empty() { (b, a) } else { (a, b) };
            let (value, limit) = (plain(value, seen)?, plain(limit, seen)?);
            // The excess is exactly 0 within the limit, so that a huge limit does not swallow the value.
            match op {
                Op::Min => value.clone() - positive_part(value - limit),
                _ => value.clone() + positive_part(limit - value),
            }
        }
        Expr::Binary(op, a, b) => Expr::binary(*op, plain(a, seen)?, plain(b, seen)?),
        Expr::Pow(a, exponent) => plain(a, seen)?.pow(*exponent),
        Expr::Call(func, argument) => match (func, plain(argument, seen)?) {
            (Func::Sign, a) if a.variables().is_empty() => constant(expr.eval(&[])),
            (Func::Sign, _) => {
                return Err(refusal("it has no `sign` function; learn without that term, so that each sign is a mode"));
            }
            (Func::Abs, a) => abs(a),
            (Func::Tanh, a) => constant(1.0) - constant(2.0) / ((constant(2.0) * a).call(Func::Exp) + constant(1.0)),
            (Func::Sqrt, a) if enclose(argument, seen).is_none_or(|bounds| bounds.low < 0.0) => {
                positive_part(a).call(Func::Sqrt)
            }
            (func, a) => a.call(*func),
        },
    };
    let repeats = matches!(expr, Expr::Binary(Op::Min | Op::Max, ..) | Expr::Call(Func::Sqrt, _));
    if repeats && written.size() > MOST_NODES {
        return Err(refusal("it has no `min` or `max`, and these are nested too deeply to be written out"));
    }
    Ok(written)
}
