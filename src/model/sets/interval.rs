//! Interval arithmetic. It does not round outwards, so a bound may be off in its last digit.

use crate::expr::{Expr, Func, Op, VarId};
use crate::model::{Bounds, Inequality};

/// Bounds on an expression, given those on its variables. `None` if one is unknown or the expression has a pole.
pub(crate) fn enclose(expr: &Expr, known: &dyn Fn(VarId) -> Option<Bounds>) -> Option<Bounds> {
    let has_zero = |a: Bounds| a.low <= 0.0 && 0.0 <= a.high;
    // The functions here turn only at 0, if at all.
    let through = |a: Bounds, f: &dyn Fn(f64) -> f64| hull(&[f(a.low), f(a.high), f(a.low.max(0.0).min(a.high))]);
    match expr {
        Expr::Const(c) => hull(&[*c]),
        Expr::Var(id) => known(*id),
        Expr::Param(parameter) => hull(&[parameter.value]),
        Expr::Binary(Op::Raise, a, exponent) => through(enclose(a, known)?, &|x| x.powf(exponent.eval(&[]))),
        Expr::Neg(a) => through(enclose(a, known)?, &|x| -x),
        Expr::Binary(op, a, b) => {
            let (a, b) = (enclose(a, known)?, enclose(b, known)?);
            let corners = [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)];
            hull(&corners.map(|(a, b)| op.apply(a, b))).filter(|_| *op != Op::Div || !has_zero(b))
        }
        Expr::Pow(a, exponent) => through(enclose(a, known)?, &|x| x.powf(*exponent)),
        Expr::Call(func, a) => match (func, enclose(a, known)) {
            (Func::Sin | Func::Cos, Some(a)) if a.low == a.high => hull(&[func.apply(a.low)]),
            (Func::Sin | Func::Cos, _) => hull(&[-1.0, 1.0]),
            (_, a) => through(a?, &|x| func.apply(x)),
        },
    }
}

fn hull(values: &[f64]) -> Option<Bounds> {
    values.iter().all(|value| value.is_finite()).then(|| Bounds {
        low: values.iter().copied().fold(f64::INFINITY, f64::min),
        high: values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
    })
}

/// The size of the values that an expression takes, unless that is unknown or 0.
pub(crate) fn magnitude(expr: &Expr, known: &dyn Fn(VarId) -> Option<Bounds>) -> Option<f64> {
    enclose(expr, known).map(|bounds| bounds.low.abs().max(bounds.high.abs())).filter(|size| *size > 0.0)
}

/// The truth of an inequality, if it is the same for all values within the bounds.
pub(crate) fn verdict(inequality: &Inequality, known: &dyn Fn(VarId) -> Option<Bounds>) -> Option<bool> {
    let bounds = enclose(&inequality.value, known)?;
    let [low, high] = [bounds.low, bounds.high].map(|value| inequality.comparison.holds(value, inequality.threshold));
    (low == high).then_some(low)
}

/// Whether an inequality that reads no variable has one truth for all values within its parameters' bounds.
pub(crate) fn is_settled_by_bounds(inequality: &Inequality) -> bool {
    /// Stands for a missing bound. Its square is still finite.
    const HUGE: f64 = 1e150;
    let parameters = inequality.value.parameters();
    let index = |name: &str| parameters.iter().position(|parameter| parameter.name == name);
    let value = inequality.value.substitute_parameters(&|parameter| Some(Expr::Var(VarId(index(&parameter.name)?))));
    let bounds =
        |id: VarId| Some(Bounds { low: parameters[id.0].low.max(-HUGE), high: parameters[id.0].high.min(HUGE) });
    verdict(&Inequality { value, ..inequality.clone() }, &bounds).is_some()
}

/// What an inequality says about the other variables, whatever values the `bounded` ones take.
///
/// `None` if it reads no bounded variable, reads no other, or has both kinds in one term.
pub(crate) fn project(inequality: &Inequality, bounded: &dyn Fn(VarId) -> Option<Bounds>) -> Option<Inequality> {
    let reads_bounded = |(_, term): &(f64, Expr)| term.variables().into_iter().any(|id| bounded(id).is_some());
    let (gone, kept): (Vec<_>, Vec<_>) = inequality.value.simplified().terms().into_iter().partition(reads_bounded);
    let kept = Expr::weighted_sum(kept);
    if gone.is_empty() || kept.variables().is_empty() {
        return None;
    }
    let gone = enclose(&Expr::weighted_sum(gone), bounded)?;
    let most_helpful = if inequality.comparison.is_above() { gone.high } else { gone.low };
    Some(Inequality::new(kept, inequality.comparison, inequality.threshold - most_helpful))
}
