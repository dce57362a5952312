//! Proposes switches at which a flow jumps: at a threshold, or with hysteresis between two.

use super::blueprint::{Blueprint, Slot, Term};
use super::course::{bounds, levels};
use super::{Context, Idea};
use crate::expr::{Expr, VarId};
use crate::model::{Comparison, Inequality, Role};
use crate::spec::Domain;

/// The thresholds that are tried on one signal. A relay tries each pair of them.
const STEP_LEVELS: usize = 7;
const RELAY_LEVELS: usize = 12;
/// A switch doubles the locations, and the estimate of a state tries each.
const MOST_LOCATIONS: usize = 16;

impl Context<'_> {
    /// The terms that a switch may turn on: a constant, or in a domain that has none, each of its terms.
    fn switched_terms(&self) -> Vec<(Expr, Vec<Slot>)> {
        let domains = self.spec.flows.iter().filter_map(|flow| match &flow.domain {
            Domain::Linear(terms) => Some(terms).filter(|terms| !terms.contains(&Expr::Const(1.0))),
            Domain::Symbolic(_) => None,
        });
        let terms = [Expr::Const(1.0)].into_iter().chain(domains.flatten().cloned());
        let has_room = 2 * self.blueprint.definition.locations.len() <= MOST_LOCATIONS;
        // A sensor does not jump by itself.
        let variables = &self.blueprint.definition.variables;
        let moves = |slot: &Slot| matches!(slot, Slot::Flow(id) if variables[*id].role != Role::Output || variables.memory().is_empty());
        let all = terms.map(|term| {
            (self.blueprint.current(&term), self.slots_for(&[term]).into_iter().filter(moves).collect::<Vec<_>>())
        });
        all.filter(|(_, slots)| has_room && !slots.is_empty()).collect()
    }

    /// The ideas of a switch that is on at the rows where `is_on`. `guards` gives those that turn it on and off.
    fn switch(
        &self,
        (kind, side): (&'static str, &Expr),
        is_on: &[bool],
        guards: impl Fn(&mut Blueprint) -> [Inequality; 2] + Clone + Send + Sync + 'static,
    ) -> Vec<Idea> {
        let firsts = self.course.intervals.iter().filter(|rows| !rows.is_empty() && is_on[rows.start]);
        let first_on: Vec<_> = firsts.map(|rows| self.course.places[rows.start]).collect();
        let idea = |(value, slots): (Expr, Vec<Slot>)| {
            let series =
                self.course.evaluate(&value).into_iter().zip(is_on).map(|(x, on)| if *on { x } else { 0.0 }).collect();
            let (guards, first_on) = (guards.clone(), first_on.clone());
            let build = move |child: &mut Blueprint| {
                child.first_on.clone_from(&first_on);
                let [on, off] = guards(child);
                Some(Term { value: value.clone(), modes: Some(child.add_switch(on, off)) })
            };
            Idea { kind, series, is_held: self.is_held(side), slots, build: Box::new(build) }
        };
        self.switched_terms().into_iter().map(idea).collect()
    }
}

/// A switch at one threshold: a level of an input, or the sign of a speed.
pub(super) fn steps(context: &Context) -> Vec<Idea> {
    let mut ideas = Vec::new();
    for side in context.guard_sides() {
        let values = context.course.evaluate(&side);
        let range = bounds(&values);
        let zero = (range.low < 0.0 && range.high > 0.0).then_some((0.0, [0.0; 2]));
        let free = levels(&values, STEP_LEVELS).into_iter().map(|level| (level, [range.low, range.high]));
        for (level, limits) in zero.into_iter().chain(free) {
            let (is_on, held): (Vec<bool>, _) = (values.iter().map(|x| *x > level).collect(), side.clone());
            let guards = move |child: &mut Blueprint| {
                let on = Inequality::new(held.clone() - child.parameter(level, limits), Comparison::Greater, 0.0);
                [on.clone(), on.negated()]
            };
            ideas.extend(context.switch(("step", &side), &is_on, guards));
        }
    }
    ideas
}

/// A relay with hysteresis on a measured state: a thermostat, a level switch, a comparator.
pub(super) fn relays(context: &Context) -> Vec<Idea> {
    let (variables, mut ideas) = (&context.blueprint.definition.variables, Vec::new());
    let signal = |id: &VarId| &variables[if context.is_discrete() { variables.signal(*id).0 } else { *id }];
    let is_measured = |side: &Expr| side.variables().iter().all(|id| signal(id).column.is_some());
    let reads_state = |side: &Expr| side.variables().iter().any(|id| signal(id).role == Role::State);
    for side in context.guard_sides().into_iter().filter(is_measured).filter(reads_state) {
        let values = context.measured(&side);
        let (range, levels) = (bounds(&values), levels(&values, RELAY_LEVELS));
        let pairs =
            levels.iter().enumerate().flat_map(|(index, &high)| levels[..index].iter().map(move |&low| (low, high)));
        for (low, high) in pairs {
            let mut is_on = Vec::with_capacity(values.len());
            for run in &context.course.runs {
                // Before a signal first leaves the band, the relay is in the state that it then changes from.
                let mut state =
                    values[run.clone()].iter().find(|x| **x >= high || **x <= low).is_some_and(|x| *x >= high);
                is_on.extend(values[run.clone()].iter().map(|x| {
                    state = *x <= low || (state && *x < high);
                    state
                }));
            }
            let held = side.clone();
            let guards = move |child: &mut Blueprint| {
                [(low, Comparison::AtMost), (high, Comparison::AtLeast)].map(|(level, comparison)| {
                    Inequality::new(held.clone() - child.parameter(level, [range.low, range.high]), comparison, 0.0)
                })
            };
            ideas.extend(context.switch(("relay", &side), &is_on, guards));
        }
    }
    ideas
}
