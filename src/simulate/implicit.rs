//! Steps for stiff flows: the Radau IIA method of order 5 (Hairer and Wanner, Solving Ordinary Differential Equations
//! II, section IV.8).
//!
//! Models have few states, so the three stages are solved as one real system, without the book's transformation.

use nalgebra::{DMatrix, DVector};

const ROOT_6: f64 = 2.449_489_742_783_178;
const NODES: [f64; 3] = [(4.0 - ROOT_6) / 10.0, (4.0 + ROOT_6) / 10.0, 1.0];
const WEIGHTS: [[f64; 3]; 3] = [
    [(88.0 - 7.0 * ROOT_6) / 360.0, (296.0 - 169.0 * ROOT_6) / 1800.0, (-2.0 + 3.0 * ROOT_6) / 225.0],
    [(296.0 + 169.0 * ROOT_6) / 1800.0, (88.0 + 7.0 * ROOT_6) / 360.0, (-2.0 - 3.0 * ROOT_6) / 225.0],
    [(16.0 - ROOT_6) / 36.0, (16.0 + ROOT_6) / 36.0, 1.0 / 9.0],
];
/// The embedded error estimate: the weights of the stages, and the real eigenvalue of the inverse of [`WEIGHTS`].
const ERROR: [f64; 3] = [(-13.0 - 7.0 * ROOT_6) / 3.0, (-13.0 + 7.0 * ROOT_6) / 3.0, -1.0 / 3.0];
const EIGENVALUE: f64 = 3.637_834_252_744_496;
/// From the stages to the coefficients of the cubic through them.
const CUBIC: [[f64; 3]; 3] = [
    [(13.0 + 7.0 * ROOT_6) / 3.0, (13.0 - 7.0 * ROOT_6) / 3.0, 1.0 / 3.0],
    [(-23.0 - 22.0 * ROOT_6) / 3.0, (-23.0 + 22.0 * ROOT_6) / 3.0, -8.0 / 3.0],
    [10.0 / 3.0 + 5.0 * ROOT_6, 10.0 / 3.0 - 5.0 * ROOT_6, 10.0 / 3.0],
];
/// Newton's method ends once it corrects less than this share of the tolerance. More rounds than these mean that the
/// step is too long for it.
const NEWTON_SHARE: f64 = 0.1;
const NEWTON_ROUNDS: usize = 8;
/// Differences step by this share of a variable's scale, the root of the machine's precision.
const NUDGE: f64 = 1e-8;

/// Writes the rates at some time after the start of a step, and at a state.
pub(super) trait Rate: FnMut(f64, &[f64], &mut [f64]) {}
impl<F: FnMut(f64, &[f64], &mut [f64])> Rate for F {}

/// The rates at the start of a step, and their derivatives by the state. Each variable is in units of its scale.
pub(super) struct Jacobian {
    slopes: DVector<f64>,
    matrix: DMatrix<f64>,
}

impl Jacobian {
    pub fn new(rate: &mut impl Rate, start: &[f64], scales: &[f64]) -> Self {
        let size = start.len();
        let (mut slopes, mut moved, mut state) = (vec![0.0; size], vec![0.0; size], start.to_vec());
        rate(0.0, start, &mut slopes);
        let mut matrix = DMatrix::zeros(size, size);
        for j in 0..size {
            state[j] += NUDGE * scales[j].max(NUDGE.sqrt() * start[j].abs());
            rate(0.0, &state, &mut moved);
            let nudge = (std::mem::replace(&mut state[j], start[j]) - start[j]) / scales[j];
            (0..size).for_each(|i| matrix[(i, j)] = (moved[i] - slopes[i]) / scales[i] / nudge);
        }
        Self { slopes: DVector::from_fn(size, |i, _| slopes[i] / scales[i]), matrix }
    }

    /// The sum of the rates at which differences die out, in which the fastest dominates. Growth is no stiffness:
    /// long implicit steps would hide it.
    pub fn decay_rate(&self) -> f64 {
        -self.matrix.trace()
    }
}

/// One step.
pub(super) struct Radau {
    /// The change of each variable, as coefficients of the share of the step from the first power on.
    pub curves: Vec<[f64; 3]>,
    pub last_slopes: Vec<f64>,
    /// The error over the tolerance.
    pub error: f64,
}

impl Radau {
    /// A linearly implicit Euler step in its place. That needs no iteration which could fail, and meets no tolerance.
    pub fn rough(
        rate: &mut impl Rate,
        jacobian: &Jacobian,
        start: &[f64],
        scales: &[f64],
        length: f64,
    ) -> Option<Self> {
        let size = start.len();
        let change = (DMatrix::identity(size, size) / length - &jacobian.matrix).lu().solve(&jacobian.slopes)?;
        let curves: Vec<[f64; 3]> = (0..size).map(|i| [scales[i] * change[i], 0.0, 0.0]).collect();
        let mut last_slopes = vec![0.0; size];
        rate(length, &(0..size).map(|i| start[i] + curves[i][0]).collect::<Vec<_>>(), &mut last_slopes);
        Some(Self { curves, last_slopes, error: f64::INFINITY })
    }

    /// `None` if Newton's method does not converge.
    pub fn step(
        rate: &mut impl Rate,
        jacobian: &Jacobian,
        start: &[f64],
        scales: &[f64],
        length: f64,
        tolerance: f64,
    ) -> Option<Self> {
        let size = start.len();
        let entry = |i: usize, j: usize| {
            f64::from(i == j) - length * WEIGHTS[i / size][j / size] * jacobian.matrix[(i % size, j % size)]
        };
        let system = DMatrix::from_fn(3 * size, 3 * size, entry).lu();
        let (mut stages, mut slopes, mut state) = (DVector::zeros(3 * size), vec![0.0; 3 * size], start.to_vec());
        (0..NEWTON_ROUNDS).find(|_| {
            for (stage, slopes) in slopes.chunks_exact_mut(size).enumerate() {
                (0..size).for_each(|i| state[i] = start[i] + scales[i] * stages[stage * size + i]);
                rate(NODES[stage] * length, &state, slopes);
            }
            let mut correction = DVector::from_fn(3 * size, |at, _| {
                let (weights, i) = (WEIGHTS[at / size], at % size);
                length * (0..3).map(|stage| weights[stage] * slopes[stage * size + i]).sum::<f64>() / scales[i]
                    - stages[at]
            });
            system.solve_mut(&mut correction);
            stages += &correction;
            correction.lp_norm(1) < NEWTON_SHARE * tolerance
        })?;
        let blend =
            |weights: [f64; 3], i: usize| (0..3).map(|stage| weights[stage] * stages[stage * size + i]).sum::<f64>();
        // Solving with this matrix damps the stiff part of the estimate, which would grow with the stiffness.
        let filter = (DMatrix::identity(size, size) * (EIGENVALUE / length) - &jacobian.matrix).lu();
        let error = filter.solve(&DVector::from_fn(size, |i, _| jacobian.slopes[i] + blend(ERROR, i) / length))?;
        Some(Self {
            curves: (0..size).map(|i| CUBIC.map(|weights| scales[i] * blend(weights, i))).collect(),
            last_slopes: slopes.split_off(2 * size),
            error: error.lp_norm(1) / tolerance,
        })
    }
}
