//! Sampled and discrete timing: a clock forces a transition once a period, whether or not it takes an edge.

use super::chain::Outcome;
use super::{Cell, Graph, Problem, Transition};
use crate::expr::{Expr, VarId};
use crate::model::sets::{Budget, Cases, Literal, Region, TooManyCases};
use crate::model::{Comparison, Inequality, LocationId, Role, Timing};

pub(super) fn graph(problem: &Problem, budget: &mut Budget) -> Result<Graph, TooManyCases> {
    let automaton = problem.automaton;
    let clock = |comparison| Inequality::new(Expr::Var(problem.space.clock()), comparison, automaton.period);
    let mut graph = Graph { start: problem.location.0, ..Graph::default() };
    for location in (0..automaton.locations.len()).map(LocationId) {
        let invariant = vec![clock(Comparison::AtMost)];
        graph.cells.push(Cell { location, passing: None, invariant, resting: Vec::new() });
        let cases = Cases::explore(&Region::default(), budget, |path| {
            Ok::<_, TooManyCases>(problem.follow(location, None, |_, inequality, outcome| {
                let (inequality, band) = (outcome.condition_before(inequality), problem.widening(inequality.deviation));
                let no = Literal::new(inequality.negated().loosened(band));
                path.choose(Literal::new(inequality.loosened(band)), no)
            }))
        })?;
        for (region, outcome) in cases.map(&mut |outcome| Outcome { repeated: None, ..outcome.clone() }).leaves() {
            let mut guard = vec![clock(Comparison::AtLeast)];
            guard.extend(region.clause().iter().map(|inequality| inequality.substitute(&|id| unshifted(problem, id))));
            let mut assignments = match automaton.timing {
                Timing::Discrete => step(problem, outcome),
                _ => outcome.assignments.clone(),
            };
            assignments.push((problem.space.clock(), Expr::Const(0.0)));
            graph.transitions.push(Transition { from: location.0, to: outcome.location.0, guard, assignments });
        }
    }
    Ok(graph)
}

/// Where a past sample of a state stands before a step has moved it. An input is drawn a step ahead, and so has moved.
fn unshifted(problem: &Problem, id: VarId) -> Option<Expr> {
    let variables = &problem.automaton.variables;
    match (id < problem.space.clock()).then(|| variables[id].role)? {
        Role::Past { of } if variables[variables.signal(id).0].role == Role::State => Some(Expr::Var(of)),
        _ => None,
    }
}

/// The assignments of a whole discrete step: the shift, the chain's resets and the new row.
fn step(problem: &Problem, outcome: &Outcome) -> Vec<(VarId, Expr)> {
    let (automaton, variables) = (problem.automaton, &problem.automaton.variables);
    let flow = automaton.mode(outcome.location).flow.iter();
    let mut assignments: Vec<_> = flow.map(|each| (each.target, outcome.before(&problem.widened(each, 0)))).collect();
    assignments.extend(outcome.assignments.iter().cloned());
    let is_reset = |id| automaton.edges.iter().flat_map(|edge| &edge.reset).any(|equation| equation.target == id);
    for (id, variable) in variables.iter() {
        let Role::Past { of } = variable.role else { continue };
        if unshifted(problem, id).is_none() {
            assignments.push((id, Expr::Var(of)));
        } else if (variables.past(id).is_some() || is_reset(id)) && assignments.iter().all(|(target, _)| *target != id)
        {
            assignments.push((id, Expr::Var(id)));
        }
    }
    assignments.sort_by_key(|(target, _)| *target);
    assignments.into_iter().map(|(target, value)| (target, value.substitute(&|id| unshifted(problem, id)))).collect()
}
