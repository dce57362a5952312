//! Affine flows, whose step is one matrix product if it lasts a period, and otherwise a short series.

use nalgebra::DMatrix;

use super::tuning::Tuning;
use crate::Automaton;
use crate::expr::{Expr, VarId};
use crate::model::{ModeId, Timing};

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
/// A series costs an evaluation of the flow for each term. With more than this, two Runge-Kutta steps are no slower.
const MOST_TERMS: usize = 10;

/// A flow that is affine in the states and the inputs.
pub(super) struct Affine<'a> {
    automaton: &'a Automaton,
    states: Vec<VarId>,
    /// The states, the inputs, the delayed inputs and 1.
    terms: Vec<Expr>,
    /// The rate of each term as a sum of the terms. Inputs are held, so theirs is 0.
    matrix: DMatrix<f64>,
}

impl<'a> Affine<'a> {
    /// `None` unless the mode has affine differential equations.
    pub(super) fn new(automaton: &'a Automaton, mode: ModeId) -> Option<Self> {
        let rates = automaton.rates(mode);
        if automaton.timing == Timing::Discrete || !(1..=MOST_STATES).contains(&rates.len()) {
            return None;
        }
        let states: Vec<_> = rates.iter().map(|(id, _)| *id).collect();
        let delayed = automaton.variables.delayed().map(|(id, ..)| id);
        let variables = states.iter().copied().chain(automaton.variables.inputs()).chain(delayed);
        let terms: Vec<_> = variables.map(Expr::Var).chain([Expr::Const(1.0)]).collect();
        let mut matrix = DMatrix::zeros(terms.len(), terms.len());
        for (row, (_, rate)) in rates.iter().enumerate() {
            for (coefficient, term) in rate.simplified().terms() {
                matrix[(row, terms.iter().position(|known| *known == term)?)] += coefficient;
            }
        }
        Some(Self { automaton, states, terms, matrix })
    }

    /// The change of each state in `duration`, unless the flow is too fast for it.
    pub(super) fn leap(&self, duration: f64) -> Option<Vec<(VarId, Expr)>> {
        let matrix = &self.matrix * duration;
        let dynamics = matrix.view((0, 0), (self.states.len(), self.states.len())).into_owned();
        let turn = dynamics.pow(REVEALING_POWER).amax().powf(1.0 / f64::from(REVEALING_POWER));
        if self.automaton.timing == Timing::Continuous && turn > FASTEST {
            return None;
        }
        let change =
            exponential_minus_one(matrix, dynamics.norm()).filter(|change| change.iter().all(|x| x.is_finite()))?;
        let after = |(row, id): (usize, &VarId)| {
            let weighted = change.row(row).iter().copied().zip(self.terms.iter().cloned()).collect::<Vec<_>>();
            (*id, Expr::weighted_sum(weighted.into_iter().rev()))
        };
        Some(self.states.iter().enumerate().map(after).collect())
    }

    /// The flow without its inputs and constant, which takes each time derivative of the state to the next.
    pub(super) fn linear_part(&self) -> Vec<(VarId, Expr)> {
        let terms = |row| self.states.iter().enumerate().map(move |(at, id)| (self.matrix[(row, at)], Expr::Var(*id)));
        self.states.iter().enumerate().map(|(row, id)| (*id, Expr::weighted_sum(terms(row)))).collect()
    }

    /// The terms of Taylor's series over one period, up to the first that is within the tolerance at typical values.
    ///
    /// The generated code checks that last term in each step, so this choice affects only its speed.
    pub(super) fn series_terms(&self, tuning: &Tuning) -> Option<usize> {
        let size = |term: &Expr| if let Expr::Var(id) = term { tuning.size(*id) } else { 1.0 };
        let sizes: Vec<_> = self.terms.iter().map(size).collect();
        let step =
            self.matrix.map_with_location(|row, column, x| x * self.automaton.period * sizes[column] / sizes[row]);
        let mut term = step.rows(0, self.states.len()).into_owned();
        (2..=MOST_TERMS).find(|order| {
            term = &term * &step / *order as f64;
            term.amax() <= tuning.tolerance()
        })
    }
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
