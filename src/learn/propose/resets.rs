//! Proposes resets: a state that jumps when it reaches a threshold, or bounces off a wall.

use super::Context;
use super::blueprint::Blueprint;
use super::course::bounds;
use crate::expr::{Expr, VarId};
use crate::model::{Comparison, Edge, Equation, Guard, Inequality, LocationId, Role};
use crate::numeric::median;

/// A jump covers this share of the signal's range within that many rows, since averaging may have spread it.
const JUMP_SHARE: f64 = 0.4;
const JUMP_ROWS: usize = 2;
/// A wall is first put this share of the range inside the furthest sample, so that runs meet it.
const INSIDE: f64 = 0.02;
/// The share of its speed that a bounce is first taken to keep.
const RESTITUTION: f64 = 0.5;

impl Context<'_> {
    /// The measured states, if the model has no reset yet.
    fn unreset_states(&self) -> Vec<VarId> {
        let definition = &self.blueprint.definition;
        let mut states = definition.variables.measured();
        states.retain(|id| {
            definition.variables[*id].role == Role::State && definition.edges.iter().all(|edge| edge.reset.is_empty())
        });
        if self.is_discrete() { Vec::new() } else { states }
    }
}

fn add_self_loops(child: &mut Blueprint, clause: &[Inequality], reset: &Equation) {
    for location in (0..child.definition.locations.len()).map(LocationId) {
        let (guard, reset) = (Guard(vec![clause.to_vec()]), vec![reset.clone()]);
        child.definition.edges.push(Edge { from: location, to: location, guard, reset, switches: None });
    }
}

/// A state that is put back when it reaches a threshold: a counter, an angle that wraps, a neuron that fires.
pub(super) fn jumps(context: &Context) -> Vec<Blueprint> {
    let mut children = Vec::new();
    for (id, sign) in context.unreset_states().into_iter().flat_map(|id| [(id, 1.0), (id, -1.0)]) {
        let values = context.measured(&Expr::Var(id));
        let range = bounds(&values);
        let spans = context.course.runs.iter().flat_map(|run| values[run.clone()].windows(JUMP_ROWS + 1));
        let ends = spans.map(|rows| (rows[0], rows[JUMP_ROWS]));
        let jumps: Vec<_> =
            ends.filter(|(before, after)| sign * (before - after) > JUMP_SHARE * (range.high - range.low)).collect();
        let [before, after] = [median(jumps.iter().map(|jump| jump.0)), median(jumps.iter().map(|jump| jump.1))];
        let (Some(before), Some(after)) = (before, after) else { continue };
        let mut child = context.blueprint.clone();
        let reach = (range.high - range.low) * JUMP_SHARE;
        let [threshold, target] =
            [before, after].map(|level| child.parameter(level, [level - reach / 2.0, level + reach / 2.0]));
        let comparison = if sign > 0.0 { Comparison::AtLeast } else { Comparison::AtMost };
        add_self_loops(
            &mut child,
            &[Inequality::new(Expr::Var(id) - threshold, comparison, 0.0)],
            &Equation::new(id, target),
        );
        child.pieces.push(format!("reset of {}", child.definition.variables[id].name));
        children.push(child);
    }
    children
}

/// A floor or a ceiling that reverses the speed. It is offered where the speed turns most sharply at one of them.
pub(super) fn walls(context: &Context) -> Vec<Blueprint> {
    /// The sharpest turn lies within this share of the range from the wall.
    const NEAR: f64 = 0.15;
    let wall = |id: VarId| {
        let speed = context.blueprint.definition.variables.derivative(id)?;
        let values = context.measured(&Expr::Var(id));
        let (range, rows) = (
            bounds(&values),
            context.course.runs.iter().flat_map(|run| values[run.clone()].windows(2 * JUMP_ROWS + 1)),
        );
        let turns = rows
            .map(|x| (x[0] - x[JUMP_ROWS], x[2 * JUMP_ROWS] - x[JUMP_ROWS], x[JUMP_ROWS]))
            .filter(|(a, b, _)| a * b > 0.0);
        let (rise, _, at) = crate::numeric::least_by(turns, |(a, b, _)| -a.abs().min(b.abs()))?;
        let (width, (end, comparison)) = (
            range.high - range.low,
            if rise > 0.0 { (range.low, Comparison::AtMost) } else { (range.high, Comparison::AtLeast) },
        );
        ((at - end).abs() < NEAR * width).then_some(())?;
        let mut child = context.blueprint.clone();
        let level = child.parameter(end + INSIDE * width.copysign(rise), [end - NEAR * width, end + NEAR * width]);
        let restitution = child.parameter(RESTITUTION, [0.0, 1.0]);
        let clause = [
            Inequality::new(Expr::Var(id) - level, comparison, 0.0),
            Inequality::new(Expr::Var(speed), comparison, 0.0).strict(),
        ];
        add_self_loops(&mut child, &clause, &Equation::new(speed, -restitution * Expr::Var(speed)));
        child.pieces.push(format!("wall for {}", child.definition.variables[id].name));
        Some(child)
    };
    context.unreset_states().into_iter().filter_map(wall).collect()
}
