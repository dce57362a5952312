//! Guesses that a state bounces off a wall, where the rows are too few or too noisy to show each bounce as a jump.
//!
//! A spring follows such rows nearly as well as a bounce does, so the loop alone would not look further.

use crate::expr::{Expr, VarId};
use crate::learn::oneshot::guards::Structure;
use crate::learn::oneshot::modes::Problem;
use crate::learn::oneshot::switches::Segmentation;
use crate::model::{Comparison, Edge, Equation, Guard, Inequality, LocationId, ModeId};
use crate::numeric::{extremes, median};

/// A turn is at the wall if it is within this share of the range from the furthest one.
const NEAR: f64 = 0.15;
/// A turn is the furthest of this many samples to either side.
const REACH: usize = 3;
/// The share of its speed that a body is first taken to keep. The joint fit moves it.
const RESTITUTION: f64 = 0.8;

/// For each side of each state with a derivative, the visits of one mode that bounces there, and its self-loop.
pub(in crate::learn::oneshot) fn walls(problem: &Problem, whole: &Segmentation) -> Vec<(Segmentation, Structure)> {
    let variables = problem.data.variables();
    let states = variables.predicted().into_iter().filter_map(|id| Some((id, variables.derivative(id)?)));
    let sides = states.flat_map(|ids| [(ids, 1.0), (ids, -1.0)]);
    sides.filter_map(|(ids, side)| wall(problem, whole, ids, side)).collect()
}

fn wall(
    problem: &Problem,
    whole: &Segmentation,
    (state, speed): (VarId, VarId),
    side: f64,
) -> Option<(Segmentation, Structure)> {
    let reach: Vec<f64> = problem.grid.values[state.0].iter().map(|x| side * x).collect();
    let near = extremes(reach.iter().copied()).1 - NEAR * problem.grid.sizes[state.0];
    let is_turn = |&i: &usize| {
        reach[i] > near && (1..=REACH).all(|step| reach[i] > reach[i - step] && reach[i] >= reach[i + step])
    };
    let inner =
        whole.visits.iter().flat_map(|visit| visit.samples.start + REACH..visit.samples.end.saturating_sub(REACH));
    let turns: Vec<usize> = inner.filter(is_turn).collect();
    let place = side * median(turns.iter().map(|&i| reach[i])).filter(|_| turns.len() > 1)?;
    let towards = if side > 0.0 { Comparison::AtLeast } else { Comparison::AtMost };
    let clause = vec![
        Inequality::new(Expr::Var(state), towards, place),
        Inequality::new(Expr::Var(speed), towards.mirrored(), 0.0).negated(),
    ];
    let (location, found) = (LocationId(0), whole.cut_at(problem, &turns)?);
    let reset = vec![Equation::new(speed, Expr::Var(speed).scaled(-RESTITUTION))];
    let edge = Edge { from: location, to: location, guard: Guard(vec![clause]), reset, switches: Some(turns.len()) };
    let structure = Structure {
        modes: vec![ModeId(0)],
        locations: vec![location; found.visits.len()],
        edges: vec![edge],
        contradictions: vec![0],
        unexplained: Vec::new(),
    };
    Some((found, structure))
}
