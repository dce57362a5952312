//! Finds stiff flows, and holds the coefficients of the method that steps them.

use nalgebra::{Complex, DMatrix};
use serde::Serialize;

use super::language::Printer;
use crate::expr::{Expr, number, rounded};
use crate::formats::export::Target;
use crate::model::{Bounds, ModeId, Timing};
use crate::{Automaton, Result};

/// A flow that settles this many times in a period holds an explicit rule to 40 steps in it, which cost more than the
/// few implicit ones that its accuracy needs.
const STIFF: f64 = 100.0;
/// The explicit rule is stable up to this, with the shortest steps that it keeps up.
const EXPLICIT_LIMIT: f64 = 1e4;
/// The implicit rule keeps two square matrices on the stack, and inverts one in each step.
const MOST_STATES: usize = 64;
/// Even the shortest lasting steps lose the phase of an oscillation of more radians than this in a period.
const FASTEST_RINGING: f64 = 500.0;
/// An oscillation that decays by this many powers of e in a period is gone long before its end.
const DIES_OUT: f64 = 40.0;
/// The QR iteration needs a few sweeps for each eigenvalue. This many end a search that does not converge.
const SWEEPS_A_STATE: usize = 100;

/// RODAS, by Hairer and Wanner. For each stage: its time, the weight of the flow's change in time, and the weights of
/// earlier stages in the state and on the right side.
const STAGES: [(f64, f64, [f64; 5], [f64; 5]); 6] = [
    (0.0, 0.25, [0.0; 5], [0.0; 5]),
    (0.386, -0.1043, [1.544, 0.0, 0.0, 0.0, 0.0], [-5.6688, 0.0, 0.0, 0.0, 0.0]),
    (
        0.21,
        0.1035,
        [0.9466785280815826, 0.2557011698983284, 0.0, 0.0, 0.0],
        [-2.430093356833875, -0.2063599157091915, 0.0, 0.0, 0.0],
    ),
    (
        0.63,
        -0.0362,
        [3.314825187068521, 2.896124015972201, 0.9986419139977817, 0.0, 0.0],
        [-0.1073529058151375, -9.594562251023355, -20.47028614809616, 0.0, 0.0],
    ),
    (
        1.0,
        0.0,
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 0.0],
        [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616, 0.0],
    ),
    (
        1.0,
        0.0,
        [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1.0],
        [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
    ),
];
/// The weights of its stages in the cubic that holds within a step.
const DENSE: [[f64; 5]; 2] = [
    [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568723, 1.025137723295662],
    [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872],
];

/// The implicit method as the templates see it.
#[derive(Serialize)]
pub(super) struct Method {
    stages: Vec<Stage>,
    dense: [[String; 5]; 2],
}

#[derive(Serialize)]
struct Stage {
    time: String,
    drift: String,
    state: [String; 5],
    right: [String; 5],
}

impl Method {
    pub(super) fn new(printer: &Printer) -> Self {
        let print = |x| printer.number(x);
        let stage = |(time, drift, state, right): (_, _, [f64; 5], [f64; 5])| Stage {
            time: print(time),
            drift: print(drift),
            state: state.map(print),
            right: right.map(print),
        };
        Self { stages: STAGES.map(stage).into(), dense: DENSE.map(|row| row.map(print)) }
    }
}

/// The slopes of a mode's rates by its states that are not 0, each with its row and column.
pub(super) fn jacobian(automaton: &Automaton, mode: ModeId) -> Vec<(usize, usize, Expr)> {
    let (rates, mut slopes) = (automaton.rates(mode), Vec::new());
    for (row, (_, rate)) in rates.iter().enumerate() {
        let read = rate.variables();
        let columns = rates.iter().enumerate().filter(|(_, (id, _))| read.contains(id));
        slopes.extend(columns.map(|(column, (id, _))| (row, column, rate.derivative(*id))));
    }
    slopes.retain(|(.., slope)| *slope != Expr::Const(0.0));
    slopes
}

/// Those slopes at a point, as a square matrix. One that is not finite there is 0.
pub(super) fn slopes_at(jacobian: &[(usize, usize, Expr)], states: usize, values: &[f64]) -> DMatrix<f64> {
    let mut matrix = DMatrix::zeros(states, states);
    for (row, column, slope) in jacobian {
        matrix[(*row, *column)] = Some(slope.eval(values)).filter(|slope| slope.is_finite()).unwrap_or(0.0);
    }
    matrix
}

/// Where a mode is judged: at the start, and in the middle of what each of its locations has seen.
pub(super) fn typical_points(automaton: &Automaton, mode: ModeId) -> Vec<Vec<f64>> {
    let seen = automaton.locations.iter().filter(|location| location.mode == mode && !location.seen.is_empty());
    let middle = |bounds: &Bounds| 0.5 * bounds.low + 0.5 * bounds.high;
    seen.map(|location| location.seen.iter().map(middle).collect()).chain([automaton.start.values.clone()]).collect()
}

/// Whether the model needs the implicit method. It fails if neither method can follow it.
pub(super) fn is_stiff(automaton: &Automaton, target: Target) -> Result<bool> {
    if automaton.timing == Timing::Discrete {
        return Ok(false);
    }
    let (states, mut stiff) = (automaton.variables.memory().len(), false);
    for (index, mode) in automaton.modes.iter().enumerate() {
        let refusal = |cause: String| Err(target.refusal(format!("the flow of mode {} {cause}", mode.name)));
        let jacobian = jacobian(automaton, ModeId(index));
        let points = typical_points(automaton, ModeId(index));
        for root in points.iter().flat_map(|at| fast_roots(slopes_at(&jacobian, states, at) * automaton.period)) {
            if root.im.abs() > FASTEST_RINGING && root.re > -DIES_OUT {
                let turns = number(rounded(root.im.abs() / std::f64::consts::TAU, 3));
                return refusal(format!("rings {turns} times in a period, too fast to follow; shorten the period"));
            }
            if root.re < -EXPLICIT_LIMIT && states > MOST_STATES {
                return refusal(format!("is stiff, and a stiff model may have {MOST_STATES} states, not {states}"));
            }
            stiff |= root.re < -STIFF;
        }
    }
    Ok(stiff && states <= MOST_STATES)
}

/// The eigenvalues of a matrix, unless its rows show that all are slow.
fn fast_roots(matrix: DMatrix<f64>) -> Vec<Complex<f64>> {
    let bound = matrix.abs().column_sum().iter().copied().fold(0.0, f64::max);
    if bound <= STIFF || !bound.is_finite() {
        return Vec::new();
    }
    let sweeps = SWEEPS_A_STATE * matrix.nrows();
    // Without eigenvalues, the implicit method is the safe choice.
    let unknown = vec![Complex::new(-bound, 0.0)];
    matrix.try_schur(f64::EPSILON, sweeps).map_or(unknown, |schur| schur.complex_eigenvalues().as_slice().to_vec())
}
