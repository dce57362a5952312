//! Turns the kinks in a model's flows into modes, and drops the variables that nothing reads.

use crate::expr::{Expr, Op, VarId};
use crate::learn::propose::blueprint::Blueprint;
use crate::model::{Comparison, Definition, Edge, Guard, Inequality, LocationId, ModeId, Role, Timing, Variables};

/// With more locations than this, a kink is easier to read as the `max` that it is.
const MOST_LOCATIONS: usize = 48;

/// The two sides of a kink's margin: a signal, and a threshold.
fn sides(margin: &Expr) -> (Expr, Expr) {
    let threshold = -margin.substitute(&|_| Some(Expr::Const(0.0)));
    let terms = margin.terms().into_iter().filter(|(_, term)| !term.variables().is_empty());
    let side = Expr::weighted_sum(terms);
    let offset = side.substitute(&|_| Some(Expr::Const(0.0)));
    (side, threshold + offset)
}

/// The model with a location for each region that the kinks on each signal mark off.
pub(super) fn with_modes(blueprint: &Blueprint) -> Definition {
    let (mut definition, mut kinks) = (blueprint.definition.clone(), blueprint.kinks());
    // An edge would restart the timers, or wait for the next check of the guards.
    let is_timed = definition.timing != Timing::Continuous
        || definition.edges.iter().any(|edge| edge.guard.variables().contains(&Variables::DWELL));
    while let Some(side) = kinks.first().map(|margin| sides(margin).0).filter(|_| !is_timed) {
        let mut margins: Vec<Expr> = kinks.extract_if(.., |margin| sides(margin).0 == side).collect();
        margins.sort_by(|a, b| sides(a).1.eval(&[]).total_cmp(&sides(b).1.eval(&[])));
        if definition.locations.len() * (margins.len() + 1) <= MOST_LOCATIONS {
            split(&mut definition, &margins);
        }
    }
    definition
}

/// Splits each mode and location at the kinks of one signal, whose `margins` come from the lowest threshold up.
fn split(definition: &mut Definition, margins: &[Expr]) {
    let (modes, locations, edges) = (
        std::mem::take(&mut definition.modes),
        std::mem::take(&mut definition.locations),
        std::mem::take(&mut definition.edges),
    );
    for region in 0..=margins.len() {
        for mut mode in modes.iter().cloned() {
            mode.flow.iter_mut().for_each(|equation| equation.value = within(&equation.value, margins, region));
            definition.modes.push(mode);
        }
        let place = |location: LocationId, region: usize| LocationId(location.0 + region * locations.len());
        for (index, mut location) in locations.iter().cloned().enumerate() {
            location.mode = ModeId(location.mode.0 + region * modes.len());
            definition.locations.push(location);
            let above = |margin: &Expr| Inequality::new(margin.clone(), Comparison::Greater, 0.0);
            let up = margins.get(region).map(|margin| (region + 1, above(margin)));
            let down = region.checked_sub(1).map(|below| (below, above(&margins[below]).negated()));
            definition.edges.extend(up.into_iter().chain(down).map(|(to, inequality)| Edge {
                from: place(LocationId(index), region),
                to: place(LocationId(index), to),
                guard: Guard(vec![vec![inequality]]),
                reset: Vec::new(),
                switches: None,
            }));
        }
        let moved = |edge: &Edge| Edge { from: place(edge.from, region), to: place(edge.to, region), ..edge.clone() };
        definition.edges.extend(edges.iter().map(moved));
    }
    let region = margins.iter().filter(|margin| margin.eval(&definition.start.values) > 0.0).count();
    definition.start.location.0 += region * locations.len();
}

/// An expression where the first `region` of the `margins` are above 0, and the others are not.
fn within(expr: &Expr, margins: &[Expr], region: usize) -> Expr {
    let inner = |operand: &Expr| within(operand, margins, region);
    match expr {
        Expr::Binary(op @ (Op::Min | Op::Max), margin, _) if margins.contains(margin) => {
            let is_above = margins[..region].contains(margin);
            if is_above == (*op == Op::Max) { (**margin).clone() } else { Expr::Const(0.0) }
        }
        Expr::Binary(op, a, b) => Expr::binary(*op, inner(a), inner(b)),
        Expr::Neg(a) => -inner(a),
        Expr::Pow(a, exponent) => inner(a).pow(*exponent),
        Expr::Call(func, a) => inner(a).call(*func),
        leaf => leaf.clone(),
    }
}

/// Drops the learner's variables that are not `live`, puts each derivative after its state, and numbers the modes.
/// The first `given` variables are the spec's, and keep their places.
pub(super) fn tidy(definition: &mut Definition, live: &[bool], given: usize) {
    let old = definition.variables.clone();
    let mut order: Vec<VarId> = old.iter().map(|(id, _)| id).filter(|id| id.0 < given || live[id.0]).collect();
    order[given..].sort_by_key(|id| old.signal(*id));
    let new = |id: VarId| order.iter().position(|kept| *kept == id).map(VarId);
    definition.variables = old.reordered(&order);
    definition.map_expressions(|expr| expr.substitute(&|id| new(id).map(Expr::Var)));
    let flows = definition.modes.iter_mut().map(|mode| &mut mode.flow);
    for equations in flows.chain(definition.edges.iter_mut().map(|edge| &mut edge.reset)) {
        equations.retain_mut(|equation| new(equation.target).map(|id| equation.target = id).is_some());
        equations.sort_by_key(|equation| {
            (definition.variables[equation.target].role == Role::Output, definition.variables.signal(equation.target))
        });
    }
    definition.start.values = order.iter().map(|id| definition.start.values[id.0]).collect();
    for (index, mode) in definition.modes.iter_mut().enumerate() {
        mode.name = format!("m{}", index + 1);
    }
    let modes: Vec<ModeId> = definition.locations.iter().map(|location| location.mode).collect();
    for (index, location) in definition.locations.iter_mut().enumerate() {
        location.seen = order.iter().filter_map(|id| location.seen.get(id.0).copied()).collect();
        let count = |modes: &[ModeId]| modes.iter().filter(|mode| **mode == location.mode).count();
        let suffix =
            if count(&modes) > 1 { char::from(b'a' + count(&modes[..index]) as u8).to_string() } else { String::new() };
        location.name = format!("m{}{suffix}", location.mode.0 + 1);
    }
}
