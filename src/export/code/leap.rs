//! The exact solution of an affine flow over a fixed time, which makes the usual step one matrix product.

use nalgebra::DMatrix;

use crate::Automaton;
use crate::automaton::{ModeId, Timing};
use crate::expr::{Expr, VarId};

/// With more states than this, a dense matrix is slower and larger than integrating the flow's few terms.
const MOST_STATES: usize = 24;
/// The exponential's series is summed for a time so short that the matrix has at most this norm.
const SMALL_NORM: f64 = 0.5;
/// The first term left out is then below 1e-18.
const SERIES_TERMS: i32 = 15;
/// Guards are sampled three times in a leap, so a flow may turn by at most about this many radians in it.
const FASTEST: f64 = 1.0;
/// The norm of this power of a matrix shows its largest eigenvalue, even if the states' units differ by a million.
const REVEALING_POWER: u32 = 64;

/// Each state after `duration` in a mode, with the inputs held. `None` unless the flow is affine in states and inputs.
pub(super) fn leap(automaton: &Automaton, mode: ModeId, duration: f64) -> Option<Vec<(VarId, Expr)>> {
    let rates = automaton.rates(mode);
    if automaton.timing == Timing::Discrete || !(1..=MOST_STATES).contains(&rates.len()) {
        return None;
    }
    // Inputs and the constant join the states, with a rate of 0.
    let variables = rates.iter().map(|(id, _)| *id).chain(automaton.variables.inputs());
    let terms: Vec<_> = variables.map(Expr::Var).chain([Expr::Const(1.0)]).collect();
    let mut matrix = DMatrix::<f64>::zeros(terms.len(), terms.len());
    for (row, (_, rate)) in rates.iter().enumerate() {
        for (coefficient, term) in rate.simplified().terms() {
            matrix[(row, terms.iter().position(|known| *known == term)?)] += coefficient * duration;
        }
    }
    let dynamics = matrix.view((0, 0), (rates.len(), rates.len())).into_owned();
    let turn = dynamics.pow(REVEALING_POWER).amax().powf(1.0 / f64::from(REVEALING_POWER));
    if automaton.timing == Timing::Continuous && turn > FASTEST {
        return None;
    }
    let change =
        exponential_minus_one(matrix, dynamics.norm()).filter(|change| change.iter().all(|x| x.is_finite()))?;
    // Adding a small change to the state rounds less than multiplying the state by almost 1.
    let after = |(row, (id, _)): (usize, &(VarId, Expr))| {
        let weighted = change.row(row).iter().copied().zip(terms.iter().cloned()).collect::<Vec<_>>();
        (*id, Expr::Var(*id) + Expr::weighted_sum(weighted.into_iter().rev()))
    };
    Some(rates.iter().enumerate().map(after).collect())
}

/// Scaling and squaring of the series. Unlike a library's exponential, it keeps exact zeros and the digits of small
/// changes. `norm` is that of the part of the matrix whose powers don't vanish.
fn exponential_minus_one(matrix: DMatrix<f64>, norm: f64) -> Option<DMatrix<f64>> {
    let halvings = (0..f64::MANTISSA_DIGITS as i32).find(|&count| norm <= SMALL_NORM * 2.0_f64.powi(count))?;
    let small = matrix * 0.5_f64.powi(halvings);
    let series =
        (1..SERIES_TERMS).rev().fold(&small / f64::from(SERIES_TERMS), |sum, n| (&small + &small * sum) / f64::from(n));
    Some((0..halvings).fold(series, |change, _| &change * &change + change * 2.0))
}
