//! What a candidate's error and size are worth against each other.

use super::Candidate;
use super::edits::is_plain;
use crate::expr::Expr;
use crate::model::{Edge, Equation, Role, Variables};

/// A further mode must leave no more than this share of the error that is not noise.
const WORTH_A_MODE: f64 = 0.8;
/// Each mode brings one guard term with it. Any further term or reset counts as this share of a mode.
const PART_OF_A_MODE: f64 = 0.4;
/// On an edge with one switch, each counts this many times more. That falls with the square of the switches.
const UNCONFIRMED: f64 = 3.0;
/// A clock in a guard counts as this many terms more. A fit may choose its phase, but a warm-up seldom shows it.
const CLOCK: usize = 2;
/// The weight of runs from short warm-ups in the error. They vary more by chance than fitted runs do.
const VALIDATION: f64 = 1.0 / 3.0;
/// A mode keeps coming back if it has this many visits.
const RETURNS: usize = 2;
/// A mode that runs never use counts as this many.
const UNUSED: f64 = 5.0;
/// Error below this share of the noise's variance is lost in the uncertainty of the noise.
const NEGLIGIBLE: f64 = 0.12;

/// The score of an `error`, in multiples of the noise, at a size in modes.
pub(in crate::learn::oneshot) fn score(error: f64, modes: f64) -> f64 {
    0.5 * ((error * error - 1.0).clamp(0.0, f64::MAX) + NEGLIGIBLE).ln() - WORTH_A_MODE.ln() * modes
}

impl Candidate {
    /// The logarithm of the error that is not noise, with a price for the size. The least is the best.
    pub fn score(&self) -> f64 {
        let modes = self.automaton.modes.len();
        let parts: f64 = self.automaton.edges.iter().map(|edge| self.parts(edge)).sum();
        let size = modes as f64
            + PART_OF_A_MODE * (parts - modes as f64).max(0.0)
            + if self.keeps_modes { 0.0 } else { UNUSED };
        let error =
            self.validated.map_or(self.error, |validated| self.error * (validated / self.error).powf(VALIDATION));
        // Flows that leave only noise, and that keep coming back, are real even if no guard says when. Their error
        // is then half that of the runs and half their own.
        let is_real = self.flows_at_noise && self.covers && modes > 1 && self.found.visits.len() >= RETURNS * modes;
        score(error, size).min(if is_real { score(error.sqrt(), size + 1.0) } else { f64::INFINITY })
    }

    /// The terms of an edge's guard and reset, each counted by how easily it could be chance.
    fn parts(&self, edge: &Edge) -> f64 {
        let is_clock = |term: &Expr| term.variables().iter().any(|id| *id <= Variables::DWELL);
        let terms = edge.guard.inequalities().flat_map(|inequality| inequality.value.terms());
        let terms = terms.map(|(_, term)| if is_clock(&term) { 1 + CLOCK } else { 1 });
        let reset = |equation: &Equation| if is_plain(equation) { 1 } else { equation.value.terms().len() + 1 };
        let parts = terms.chain(edge.reset.iter().map(reset)).sum::<usize>() as f64;
        // A guard or a reset can be made to suit one or two switches, unless the step of an input fixes their time.
        if edge.guard.variables().iter().all(|id| self.automaton.variables[*id].role == Role::Input { held: true }) {
            parts
        } else {
            parts * (1.0 + UNCONFIRMED / (edge.switches.unwrap_or(0).max(1) as f64).powi(2))
        }
    }
}
