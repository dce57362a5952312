//! Finds the numbers that no target can write.

use crate::Automaton;
use crate::expr::Expr;

/// The first mode or edge in which constants combine to an infinity or NaN, as in `1/0` or `1e200*1e200*x`.
pub(super) fn overflowing_place(automaton: &Automaton) -> Option<String> {
    let overflows = |expr: &Expr| !is_finite(expr) || !is_finite(&expr.folded().simplified());
    let mode = automaton.modes.iter().find(|mode| mode.flow.iter().any(|equation| overflows(&equation.value)));
    let edge = automaton.edges.iter().position(|edge| {
        let guard = edge.guard.inequalities().map(|inequality| &inequality.value);
        guard.chain(edge.reset.iter().map(|equation| &equation.value)).any(overflows)
    });
    mode.map(|mode| format!("mode {}", mode.name)).or(edge.map(|index| format!("edge {}", index + 1)))
}

/// Whether each part that reads no variable is finite.
pub(super) fn is_finite(expr: &Expr) -> bool {
    let mut finite = true;
    is_constant(expr, &mut finite);
    finite
}

fn is_constant(expr: &Expr, finite: &mut bool) -> bool {
    let start = !matches!(expr, Expr::Var(_));
    let constant = expr.operands().fold(start, |all, operand| is_constant(operand, finite) && all);
    *finite &= !constant || expr.eval(&[]).is_finite();
    constant
}
