//! Guards on a border that a run can stand on.
//!
//! In SpaceEx a transition is taken exactly on the border of its guard. The simulator finds it a rounding error
//! beyond, and takes every edge that holds, so guards that face each other need care.

use std::collections::HashSet;

use crate::expr::{Expr, rounded};
use crate::formats::interchange::sides;
use crate::model::sets::{Literal, Region};
use crate::model::{Clause, Definition, Edge, Inequality, LocationId, Role};

/// An edge overshoots its border by less than this share of the threshold, or of 1 if that is 0.
const OVERSHOOT: f64 = 1e-9;
/// How many edges before a guard are searched for one that stops on its border. It keeps the work linear.
const NEAREST_EDGES: usize = 64;

pub(super) fn settle(definition: &mut Definition) {
    let mut incoming = vec![Vec::new(); definition.locations.len()];
    definition.edges.iter().for_each(|edge| incoming[edge.to.0].push(edge));
    let settled = |edge: &Edge| {
        let earlier = edges_before(edge.from, &incoming);
        let each =
            |clause: &Clause| clause.iter().map(|one| settle_one(definition, edge, clause, one, &earlier)).collect();
        edge.guard.0.iter().map(each).collect()
    };
    let guards: Vec<Vec<Clause>> = definition.edges.iter().map(settled).collect();
    definition.edges.iter_mut().zip(guards).for_each(|(edge, clauses)| edge.guard.0 = clauses);
}

/// The nearest edges on the ways into a location.
fn edges_before<'a>(location: LocationId, incoming: &[Vec<&'a Edge>]) -> Vec<&'a Edge> {
    let mut found: Vec<&Edge> = incoming[location.0].iter().copied().take(NEAREST_EDGES).collect();
    let (mut seen, mut next) = (HashSet::from([location]), 0);
    while let Some(from) = found.get(next).map(|edge| edge.from) {
        if seen.insert(from) {
            found.extend(incoming[from.0].iter().take(NEAREST_EDGES - found.len()));
        }
        next += 1;
    }
    found
}

fn settle_one(
    definition: &Definition,
    edge: &Edge,
    clause: &Clause,
    one: &Inequality,
    earlier: &[&Edge],
) -> Inequality {
    let is_closed = one.comparison.holds(0.0, 0.0);
    let is_still = stands_still(definition, edge.from, &one.value);
    // Opened, a guard would wait for a value that stands still, even after its other conditions have come true.
    let may_open = is_closed && (!is_still || clause.len() == 1);
    let is_back = |other: &&&Edge| (other.from, other.to) == (edge.to, edge.from) && edge.from != edge.to;
    if may_open && earlier.iter().filter(is_back).any(|back| goes_to_and_fro(edge, clause, one, back)) {
        return one.clone().strict();
    }
    // An earlier edge's overshoot makes a closed guard fail that holds on the border, and a strict one hold that fails.
    let stops_there = |other: &&Edge| {
        let border = Literal::new(after(one, other).closed()).at_present();
        let border = if is_closed { border } else { border.negated().closed() };
        let is_reached =
            |stop: &&Inequality| stop.comparison.holds(0.0, 0.0) && !stands_still(definition, other.from, &stop.value);
        let mut stops = other.guard.inequalities().filter(is_reached);
        !std::ptr::eq(*other, edge) && stops.any(|stop| Literal::new(stop.clone()).at_present().faces(&border))
    };
    if (is_closed || is_still) && earlier.iter().any(stops_there) {
        let size = Some(sides(one).1.eval(&[]).abs()).filter(|size| *size > 0.0).unwrap_or(1.0);
        let moved = one.clone().loosened(rounded(OVERSHOOT * size, 1) * if is_closed { 1.0 } else { -1.0 });
        // Sums of decimals print with a tail of rounding errors.
        return Inequality { threshold: rounded(moved.threshold, 15), ..moved };
    }
    one.clone()
}

/// Whether `there` and `back` both hold on the closed border of `one`, and so would be taken without end.
fn goes_to_and_fro(there: &Edge, clause: &Clause, one: &Inequality, back: &Edge) -> bool {
    let border = Literal::new(one.clone()).at_present();
    back.guard.0.iter().any(|returning| {
        let returning: Vec<_> = returning.iter().map(|each| after(each, there)).collect();
        let again = clause.iter().map(|each| after(&after(each, back), there));
        let all = clause.iter().cloned().chain(returning.iter().cloned()).chain(again);
        returning.iter().any(|each| Literal::new(each.clone()).at_present().faces(&border)) && Region::of(all).is_some()
    })
}

/// An inequality on the state after an edge, in terms of the state before it.
fn after(inequality: &Inequality, edge: &Edge) -> Inequality {
    inequality.substitute(&|id| edge.reset.iter().find(|each| each.target == id).map(|each| each.value.clone()))
}

fn stands_still(definition: &Definition, location: LocationId, value: &Expr) -> bool {
    let flow = &definition.modes[definition.locations[location.0].mode.0].flow;
    value.variables().into_iter().all(|id| {
        let has_no_rate = flow.iter().any(|each| each.target == id && each.value.bind() == Expr::Const(0.0));
        definition.variables[id].role == Role::State && has_no_rate
    })
}
