//! What `import` and `export` both know of Modelica and SpaceEx, so that neither depends on the other.

pub(crate) mod evaluate;
pub(crate) mod notes;
pub(crate) mod states;
pub(crate) mod syntax;

use crate::expr::Expr;
use crate::model::Inequality;

/// The block that takes edges under continuous timing.
pub(crate) const CONTINUOUS_SWITCHING: &str = include_str!("../../../templates/modelica/continuous.mo");
/// The block that takes edges under sampled and discrete timing.
pub(crate) const SAMPLED_SWITCHING: &str = include_str!("../../../templates/modelica/sampled.mo");

/// An exact Modelica literal. One without a point or an exponent is an Integer, which need hold only 32 bits.
pub(crate) fn modelica_real(x: f64) -> String {
    let text = crate::expr::number(x);
    if x.abs() <= f64::from(i32::MAX) || text.contains(['.', 'e']) { text } else { text + ".0" }
}

/// The two sides of an inequality, with the summands that read only parameters on the right: `T` and `high`.
pub(crate) fn sides(inequality: &Inequality) -> (Expr, Expr) {
    let threshold = Expr::Const(inequality.threshold + 0.0);
    let (still, varying): (Vec<_>, Vec<_>) =
        inequality.value.terms().into_iter().partition(|(_, term)| term.variables().is_empty());
    if varying.is_empty() || still.iter().all(|(_, term)| term.parameters().is_empty()) {
        return (inequality.value.clone(), threshold);
    }
    let moved = still.into_iter().map(|(coefficient, term)| (-coefficient, term));
    (Expr::weighted_sum(varying), Expr::weighted_sum(moved) + threshold)
}
