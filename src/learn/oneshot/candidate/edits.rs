//! Small changes to the edges of a candidate, which the search tries one by one.

use super::Candidate;
use crate::expr::{Expr, VarId};
use crate::learn::oneshot::guards::{self, Structure};
use crate::learn::oneshot::modes::Problem;
use crate::model::{Edge, Equation, Guard, Inequality, LocationId};

/// The plain guards that are tried for one kind of switch.
const ALTERNATIVES: usize = 2;
/// Resets are tried for this many variables or fewer.
const MOST_RESET: usize = 3;
/// A new reset starts as a jump by this share of the range: as good as none, but not 0, so that the fit moves it.
const FIRST_JUMP: f64 = 1e-9;

/// A change to the edges between two locations.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::learn::oneshot) struct Edit {
    ends: [LocationId; 2],
    /// Which of the edges between them.
    rank: usize,
    change: Change,
}

#[derive(Debug, Clone, PartialEq)]
enum Change {
    Remove,
    /// All edges between the two become one with this guard.
    Guard(Inequality),
    WithoutClause(usize),
    /// The clause, and the inequality in it.
    WithoutInequality(usize, usize),
    WithoutReset(VarId),
    /// The variable jumps by a constant.
    Jump(VarId, f64),
}

/// The edits that are worth trying on a candidate.
pub(in crate::learn::oneshot) fn edits(problem: &Problem, candidate: &Candidate) -> Vec<Edit> {
    let (edges, memory) = (&candidate.automaton.edges, problem.data.variables().memory());
    let mut edits = Vec::new();
    for (index, edge) in edges.iter().enumerate() {
        let (ends, clauses) = ([edge.from, edge.to], &edge.guard.0);
        let others = || edges.iter().filter(|other| other.from != other.to);
        let is_spare = edge.from == edge.to
            || (others().filter(|other| other.from == edge.from).count() > 1
                && others().filter(|other| other.to == edge.to).count() > 1);
        let mut changes: Vec<Change> = is_spare.then_some(Change::Remove).into_iter().collect();
        changes.extend((0..clauses.len()).filter(|_| clauses.len() > 1).map(Change::WithoutClause));
        for (i, clause) in clauses.iter().enumerate().filter(|(_, clause)| clause.len() > 1) {
            changes.extend((0..clause.len()).map(|j| Change::WithoutInequality(i, j)));
        }
        changes.extend(edge.reset.iter().map(|equation| Change::WithoutReset(equation.target)));
        let is_plain = |id: &&VarId| edge.reset.iter().any(|equation| equation.target == **id && is_plain(equation));
        let jumping = memory.iter().filter(|id| memory.len() <= MOST_RESET && !is_plain(id));
        changes.extend(jumping.map(|&id| Change::Jump(id, FIRST_JUMP * problem.grid.sizes[id.0])));
        let rank = edges[..index].iter().filter(|other| [other.from, other.to] == ends).count();
        edits.extend(changes.into_iter().map(|change| Edit { ends, rank, change }));
    }
    for (ends, inequalities) in guards::plain_guards(problem, &candidate.found, &candidate.structure) {
        let is_new = |new: &Inequality| {
            let same = |old: &Inequality| old.value.variables() == new.value.variables();
            let existing =
                edges.iter().filter(|edge| [edge.from, edge.to] == ends).flat_map(|edge| edge.guard.inequalities());
            !matches!(existing.collect::<Vec<_>>()[..], [old] if same(old))
        };
        let new = inequalities.into_iter().take(ALTERNATIVES).filter(is_new);
        edits.extend(new.map(|inequality| Edit { ends, rank: 0, change: Change::Guard(inequality) }));
    }
    edits
}

/// Whether a reset sets a constant, adds one, or scales its variable as a bounce does.
pub(in crate::learn::oneshot) fn is_plain(equation: &Equation) -> bool {
    /// A larger factor only amplifies whatever a variable near 0 happened to be.
    const MOST_FACTOR: f64 = 2.0;
    match &equation.value.terms()[..] {
        [] | [(_, Expr::Const(_))] => true,
        [(factor, term)] => *term == Expr::Var(equation.target) && factor.abs() <= MOST_FACTOR,
        _ => jump_of(equation).is_some(),
    }
}

/// The constant that a reset adds to its variable, if that is all that it does.
pub(in crate::learn::oneshot) fn jump_of(equation: &Equation) -> Option<f64> {
    match (equation.value.clone() - Expr::Var(equation.target)).simplified() {
        Expr::Const(jump) => Some(jump),
        _ => None,
    }
}

impl Edit {
    /// The candidate's structure with this edit. `None` if it no longer applies.
    pub fn applied(&self, candidate: &Candidate) -> Option<Structure> {
        let (mut edges, mut unexplained) = (candidate.automaton.edges.clone(), candidate.structure.unexplained.clone());
        let has_same_ends = |edge: &Edge| [edge.from, edge.to] == self.ends;
        let index = (0..edges.len()).filter(|&index| has_same_ends(&edges[index])).nth(self.rank);
        match self.change {
            Change::Remove => drop(edges.remove(index?)),
            Change::Guard(ref inequality) => {
                let ([from, to], locations) = (self.ends, &candidate.structure.locations);
                let old = edges.iter().filter(|edge| has_same_ends(edge)).max_by_key(|edge| edge.switches);
                let (reset, switches) = old.map_or((Vec::new(), None), |old| (old.reset.clone(), old.switches));
                let before = unexplained.len();
                unexplained.retain(|&visit| [locations[visit], locations[visit + 1]] != self.ends);
                let switches = Some(switches.unwrap_or(0) + before - unexplained.len());
                edges.retain(|edge| !has_same_ends(edge));
                let place = index.unwrap_or(edges.partition_point(|edge| edge.from <= from));
                edges.insert(place, Edge { from, to, guard: Guard(vec![vec![inequality.clone()]]), reset, switches });
            }
            Change::WithoutClause(clause) => remove(&mut edges[index?].guard.0, clause)?,
            Change::WithoutInequality(clause, inequality) => {
                remove(edges[index?].guard.0.get_mut(clause)?, inequality)?
            }
            Change::WithoutReset(id) => edges[index?].reset.retain(|equation| equation.target != id),
            Change::Jump(id, jump) => {
                edges[index?].reset.retain(|equation| equation.target != id);
                edges[index?].reset.push(Equation::new(id, Expr::Const(jump) + Expr::Var(id)));
            }
        }
        Some(Structure { contradictions: vec![0; edges.len()], edges, unexplained, ..candidate.structure.clone() })
    }
}

/// Removes an item, unless it is the only one.
fn remove<T>(items: &mut Vec<T>, index: usize) -> Option<()> {
    (items.len() > 1 && index < items.len()).then(|| drop(items.remove(index)))
}
