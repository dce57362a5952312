//! A chain of edges, followed symbolically.

use super::Problem;
use crate::expr::{Expr, VarId};
use crate::model::{Equation, Inequality, LocationId, Variables};

/// Where a chain ends.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Outcome {
    pub(super) location: LocationId,
    /// The new value of each variable that the chain assigns, from the values before it. Sorted.
    pub(super) assignments: Vec<(VarId, Expr)>,
    /// The edge that it took twice, if it ended so.
    pub(super) repeated: Option<usize>,
}

impl Outcome {
    pub(super) fn at(location: LocationId) -> Self {
        Self { location, assignments: Vec::new(), repeated: None }
    }

    fn assigned(&self, id: VarId) -> Option<Expr> {
        self.assignments.iter().find(|(target, _)| *target == id).map(|(_, value)| value.clone())
    }

    /// An expression of the state after the chain, in terms of the state before it.
    pub(super) fn before(&self, expr: &Expr) -> Expr {
        let is_changed = expr.variables().into_iter().any(|id| self.assigned(id).is_some());
        if is_changed { expr.substitute(&|id| self.assigned(id)).simplified() } else { expr.clone() }
    }

    pub(super) fn condition_before(&self, inequality: &Inequality) -> Inequality {
        Inequality { value: self.before(&inequality.value), ..inequality.clone() }
    }
}

impl Problem<'_> {
    /// An equation's right side, with its deviation if the model is widened.
    pub(super) fn widened(&self, equation: &Equation, turn: usize) -> Expr {
        let error = Expr::Var(self.space.error(equation.target, turn));
        equation.value.clone() + error.scaled(self.widening(equation.deviation))
    }

    /// Takes `first`, if given, and then each enabled edge. `holds` judges an inequality of the edge with an index.
    pub(super) fn follow(
        &self,
        location: LocationId,
        first: Option<usize>,
        mut holds: impl FnMut(usize, &Inequality, &Outcome) -> bool,
    ) -> Outcome {
        let automaton = self.automaton;
        let (mut outcome, mut taken) = (Outcome::at(location), Vec::<usize>::new());
        let mut enabled = |outcome: &Outcome| {
            let mut edges = automaton.edges_from(outcome.location);
            let found = edges
                .find(|(index, edge)| edge.guard.0.iter().any(|all| all.iter().all(|one| holds(*index, one, outcome))));
            found.map(|(index, _)| index)
        };
        let mut next = first.or_else(|| enabled(&outcome));
        while let Some(index) = next {
            let edge = &automaton.edges[index];
            let turn = |target| {
                let earlier = taken.iter().flat_map(|index| &automaton.edges[*index].reset);
                earlier.filter(|equation| equation.target == target).count()
            };
            let mut assignments: Vec<_> = (edge.reset.iter())
                .map(|equation| (equation.target, outcome.before(&self.widened(equation, turn(equation.target)))))
                .collect();
            assignments.extend(self.reads_dwell.then_some((Variables::DWELL, Expr::Const(0.0))));
            assignments.append(&mut outcome.assignments);
            assignments.sort_by_key(|(target, _)| *target);
            assignments.dedup_by_key(|(target, _)| *target);
            outcome = Outcome { location: edge.to, assignments, repeated: taken.contains(&index).then_some(index) };
            taken.push(index);
            next = if outcome.repeated.is_some() { None } else { enabled(&outcome) };
        }
        outcome
    }
}
