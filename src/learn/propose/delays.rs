//! Proposes dead time: in an input, or between a guard and its effect.

use super::blueprint::{Blueprint, Slot};
use super::{Context, Idea};
use crate::expr::{Expr, VarId};
use crate::model::{Comparison, Edge, Guard, Inequality, Location, LocationId, Role, Variables};
use crate::numeric::median;

/// The dead times that are tried grow by this factor, from one row up to that many time scales.
const GROWTH: f64 = 1.6;
const LONGEST: f64 = 2.0;
/// The wait before a switch begins at this share of the time scale.
const FIRST_WAIT: f64 = 0.1;

/// An input that acts late, wherever the model reads it.
pub(super) fn inputs(context: &Context) -> Vec<Idea> {
    let (variables, live, mut ideas) = (&context.blueprint.definition.variables, context.blueprint.live(), Vec::new());
    let longest = (LONGEST * context.time_scale()).min(context.duration() / GROWTH.powi(2));
    let times = std::iter::successors(Some(context.samples.spacing), |time| Some(GROWTH * time));
    let times: Vec<f64> = times.take_while(|time| *time <= longest).collect();
    for input in variables.inputs().into_iter().filter(|id| live[id.0]) {
        let is_held = variables[input].role == Role::Input { held: true };
        let equations = context.blueprint.definition.modes.iter().flat_map(|mode| &mode.flow);
        let readers: Vec<VarId> =
            equations.filter(|each| each.value.variables().contains(&input)).map(|each| each.target).collect();
        let mut slots = context.slots_for(&[Expr::Var(input)]);
        slots.retain(|slot| matches!(slot, Slot::Flow(id) if readers.contains(id)));
        for &time in &times {
            let earlier = |&(trace, row): &(usize, usize)| {
                let trace = &context.samples.traces[trace];
                let then = trace.time()[row] - time + context.samples.spacing / 2.0;
                trace.column(input)[trace.time().partition_point(|each| *each <= then).saturating_sub(1)]
            };
            let (series, range) = (context.course.places.iter().map(earlier).collect(), context.course.bounds(input));
            let build = move |child: &mut Blueprint| {
                let time = child.parameter(time / GROWTH, [0.0, GROWTH * longest]);
                let delayed = child.definition.variables.add_delayed(input, time);
                child.announce(delayed, Expr::Var(input), range);
                child
                    .definition
                    .map_expressions(|expr| expr.substitute(&|id| (id == input).then_some(Expr::Var(delayed))));
                None
            };
            ideas.push(Idea { kind: "dead time", series, is_held, slots: slots.clone(), build: Box::new(build) });
        }
    }
    ideas
}

impl Context<'_> {
    /// Whether the locations form a ring with no timer. With more edges, another might be due during a wait.
    fn is_untimed_ring(&self) -> bool {
        let definition = &self.blueprint.definition;
        let is_plain = |edge: &Edge| edge.from != edge.to && !edge.guard.variables().contains(&Variables::DWELL);
        let has_one_exit = |from: usize| definition.edges.iter().filter(|edge| edge.from.0 == from).count() == 1;
        (0..definition.locations.len()).all(has_one_exit) && definition.edges.iter().all(is_plain)
    }
}

fn after(wait: Expr) -> Guard {
    Guard(vec![vec![Inequality::new(Expr::Var(Variables::DWELL) - wait, Comparison::AtLeast, 0.0)]])
}

/// A timer in place of one guard: a pulse of fixed length, as long as the stays in that location have been.
pub(super) fn timers(context: &Context) -> Vec<Blueprint> {
    let (course, edges) = (context.course, &context.blueprint.definition.edges);
    let rebuild = |index: usize| {
        let stays = course
            .switches
            .windows(2)
            .filter(|pair| pair[1].0 == index && course.places[pair[0].1].0 == course.places[pair[1].1].0);
        let stay = median(stays.map(|pair| course.time()[pair[1].1] - course.time()[pair[0].1]))?;
        let mut child = context.blueprint.clone();
        child.definition.edges[index].guard = after(child.parameter(stay, [0.0, context.duration()]));
        child.drop_unused();
        child.pieces.push("timer".to_owned());
        Some(child)
    };
    (0..edges.len()).filter(|_| context.is_untimed_ring()).filter_map(rebuild).collect()
}

/// Switches that take effect some time after their guard: each edge leads to a location that only waits.
pub(super) fn switches(context: &Context) -> Vec<Blueprint> {
    let definition = &context.blueprint.definition;
    if !context.is_untimed_ring() {
        return Vec::new();
    }
    let rebuild = |is_shared: bool| {
        let mut child = context.blueprint.clone();
        let new_wait =
            |child: &mut Blueprint| child.parameter(FIRST_WAIT * context.time_scale(), [0.0, context.duration()]);
        let shared = is_shared.then(|| new_wait(&mut child));
        for index in 0..definition.edges.len() {
            let wait = shared.clone().unwrap_or_else(|| new_wait(&mut child));
            let (edges, locations) = (&mut child.definition.edges, &mut child.definition.locations);
            let (edge, waiting) = (edges[index].clone(), LocationId(locations.len()));
            locations.push(Location { ..locations[edge.from.0].clone() });
            edges[index] = Edge { to: waiting, reset: Vec::new(), ..edge.clone() };
            edges.push(Edge { from: waiting, guard: after(wait), ..edge });
        }
        child.pieces.push("late switches".to_owned());
        child
    };
    [true, false].map(rebuild).into()
}
