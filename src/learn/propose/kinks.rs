//! Proposes kinks: flows that are continuous, and change their slope where a signal passes a threshold.

use super::blueprint::{Blueprint, Term};
use super::course::{bounds, levels};
use super::{Context, Idea};
use crate::expr::{Expr, Op};

/// The thresholds that are tried on one signal. The fit moves the best from there.
const LEVELS: usize = 9;
/// A limit is tried at this many sizes, each half of the one before.
const HALVINGS: i32 = 6;

fn beyond(op: Op, side: &Expr, threshold: Expr) -> Expr {
    Expr::Binary(
        op,
        Box::new(Expr::Binary(Op::Sub, Box::new(side.clone()), Box::new(threshold))),
        Box::new(Expr::Const(0.0)),
    )
}

/// One kink, above or below a threshold: an overflow, a diode, an end stop.
pub(super) fn kinks(context: &Context) -> Vec<Idea> {
    let mut ideas = Vec::new();
    for side in context.guard_sides() {
        let (slots, values) = (context.slots_for(&[side.clone(), Expr::Const(1.0)]), context.course.evaluate(&side));
        let range = bounds(&values);
        let zero = (range.low < 0.0 && range.high > 0.0).then_some((0.0, [0.0; 2]));
        let free = levels(&values, LEVELS).into_iter().map(|level| (level, [range.low, range.high]));
        for (level, limits) in zero.into_iter().chain(free).filter(|_| !slots.is_empty()) {
            for op in [Op::Max, Op::Min] {
                let (series, side) = (values.iter().map(|x| op.apply(x - level, 0.0)).collect(), side.clone());
                let is_held = context.is_held(&side);
                let build = move |child: &mut Blueprint| {
                    Some(Term::everywhere(beyond(op, &side, child.parameter(level, limits))))
                };
                ideas.push(Idea { kind: "kink", series, is_held, slots: slots.clone(), build: Box::new(build) });
            }
        }
    }
    ideas
}

/// Two kinks at opposite thresholds: a saturation, a dead zone, backlash, or friction that sticks.
pub(super) fn limits(context: &Context) -> Vec<Idea> {
    let mut ideas = Vec::new();
    for side in context.guard_sides() {
        let (slots, values) = (context.slots_for(&[side.clone(), Expr::Const(1.0)]), context.course.evaluate(&side));
        let reach = (-bounds(&values).low).min(bounds(&values).high);
        let least = reach * 0.5_f64.powi(HALVINGS + 1);
        for limit in
            (1..=HALVINGS).map(|count| reach * 0.5_f64.powi(count)).filter(|_| reach > 0.0 && !slots.is_empty())
        {
            for is_inside in [true, false] {
                let part =
                    |x: &f64| if is_inside { x.clamp(-limit, limit) / limit } else { x - x.clamp(-limit, limit) };
                let (series, side, is_held) = (values.iter().map(part).collect(), side.clone(), context.is_held(&side));
                let build = move |child: &mut Blueprint| {
                    let (centre, half) =
                        (child.parameter(0.0, [-reach, reach]), child.parameter(limit, [least, reach]));
                    let outside = beyond(Op::Max, &side, centre.clone() + half.clone())
                        + beyond(Op::Min, &side, centre.clone() - half.clone());
                    // Its coefficient is then the level at which it saturates, which the traces show apart from its width.
                    Some(Term::everywhere(if is_inside { (side.clone() - centre - outside) / half } else { outside }))
                };
                ideas.push(Idea { kind: "limit", series, is_held, slots: slots.clone(), build: Box::new(build) });
            }
        }
    }
    ideas
}
