//! Judges whether a trace keeps to the edges, allowing for what noise and sampling leave open.

use super::Cause;
use crate::Automaton;
use crate::expr::{Expr, VarId};
use crate::model::{Edge, Inequality, LocationId, Timing, Variables};
use crate::simulate::RunState;

/// New switches may stray this many times as far from a guard or a reset as those in training did.
const STRAY: f64 = 2.0;

/// A threshold may be this many standard errors off.
const STANDARD_ERRORS: f64 = 3.0;

/// A switch is placed to within this many rows: the interval that holds it, and the one in which it shows.
const ROWS_OPEN: f64 = 2.0;

/// Whether a guard holds. The order is that of fuzzy logic: `and` is the least, and `or` the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    No,
    Maybe,
    Yes,
}

/// The state at a row, and at the row next to it on the same run. Their difference says how fast things move.
#[derive(Clone, Copy)]
pub(super) struct Side<'s> {
    pub state: &'s RunState,
    pub neighbour: &'s RunState,
}

pub(super) struct Edges<'a>(pub &'a Automaton);

impl Edges<'_> {
    /// How much `expr` may differ from its value at `side`, through ε and through the rows that a switch is open to.
    fn uncertainty(&self, expr: &Expr, side: Side) -> f64 {
        let automaton = self.0;
        let value = expr.eval(&side.state.values);
        let interval = (side.state.values[Variables::TIME.0] - side.neighbour.values[Variables::TIME.0]).abs();
        let read = expr.variables();
        let noise = read.iter().map(|&id| {
            let mut moved = side.state.values.clone();
            moved[id.0] += self.tolerance(id, interval);
            (expr.eval(&moved) - value).abs()
        });
        // A discrete step has no instants between rows, but a clock's threshold is only known to a row.
        let moves = automaton.timing != Timing::Discrete || read.iter().any(|id| *id <= Variables::DWELL);
        let checks = if automaton.timing == Timing::Sampled { (automaton.period / interval).max(1.0) } else { 1.0 };
        let movement = if moves { checks * (value - expr.eval(&side.neighbour.values)).abs() } else { 0.0 };
        noise.chain([ROWS_OPEN * movement]).filter(|part| part.is_finite()).sum()
    }

    /// How far a variable may be off while its signal stays within ε over a few rows.
    fn tolerance(&self, id: VarId, interval: f64) -> f64 {
        let (signal, steps) = self.0.variables.signal(id);
        let accuracy = self.0.accuracy.iter().find(|accuracy| accuracy.signal == signal);
        let order = if self.0.timing == Timing::Discrete { 0 } else { steps as i32 };
        accuracy.map_or(0.0, |accuracy| accuracy.tolerance / (ROWS_OPEN * interval).powi(order))
    }

    fn inequality(&self, inequality: &Inequality, side: Side) -> Truth {
        let slack = self.uncertainty(&inequality.value, side)
            + STRAY * inequality.deviation
            + STANDARD_ERRORS * inequality.standard_error.unwrap_or(0.0);
        match (inequality.value.eval(&side.state.values) - inequality.threshold).abs() <= slack {
            true => Truth::Maybe,
            false if inequality.holds(&side.state.values) => Truth::Yes,
            false => Truth::No,
        }
    }

    fn guard(&self, edge: &Edge, side: Side) -> Truth {
        let clause =
            |clause: &Vec<_>| clause.iter().map(|each| self.inequality(each, side)).min().unwrap_or(Truth::Yes);
        edge.guard.0.iter().map(clause).max().unwrap_or(Truth::No)
    }

    fn leaving(&self, location: LocationId) -> impl Iterator<Item = &Edge> {
        self.0.edges_from(location).map(|(_, edge)| edge)
    }

    fn name(&self, location: LocationId) -> String {
        self.0.locations[location.0].name.clone()
    }

    /// The fault, if a run stayed in its location from `earlier` to `state` although a guard surely held.
    pub fn missed(&self, earlier: &RunState, state: &RunState) -> Option<Cause> {
        let surely = |edge: &&Edge| {
            let sides = [Side { state, neighbour: earlier }, Side { state: earlier, neighbour: state }];
            edge.guard.holds(&state.values) && sides.into_iter().all(|side| self.guard(edge, side) == Truth::Yes)
        };
        let edge = self.leaving(state.location).filter(|_| !switched(earlier, state)).find(surely)?;
        Some(Cause::MissedSwitch { location: self.name(edge.from), target: self.name(edge.to) })
    }

    /// The fault, if no edge accounts for one run ending at `before` and another beginning in the next row.
    pub fn junction(&self, before: Side, after: Side) -> Option<Cause> {
        let (from, to) = (before.state.location, after.state.location);
        // An input may have stepped between the two rows, while the states are those from before any reset.
        let mut stepped = before.state.clone();
        self.0.variables.inputs().into_iter().for_each(|id| stepped.values[id.0] = after.state.values[id.0]);
        let sides = [before, Side { state: &stepped, neighbour: before.neighbour }];
        let possible = |edge: &&Edge| sides.iter().any(|side| self.guard(edge, *side) != Truth::No);
        let mut wrong_reset = None;
        if self.0.timing == Timing::Discrete {
            let open = |edge: &Edge| [before, after].iter().any(|side| self.guard(edge, *side) == Truth::Maybe);
            if self.leaving(from).any(open) {
                return None;
            }
        }
        for edge in self.leaving(from).filter(|_| self.0.timing != Timing::Discrete).filter(possible) {
            let chained = |next: &Edge| self.same_mode(next.to, to) && self.guard(next, after) != Truth::No;
            if self.same_mode(edge.to, to) || self.leaving(edge.to).any(chained) {
                let id = self.jumped(Some(edge), before, after)?;
                if !edge.reset.is_empty() {
                    let variable = self.0.variables[id].name.clone();
                    wrong_reset =
                        Some(Cause::WrongReset { location: self.name(from), target: self.name(to), variable });
                }
            }
            // The switch may still be to come.
            if self.same_mode(from, to) && edge.from != edge.to {
                self.jumped(None, before, after)?;
            }
        }
        // A jump that no edge between these locations makes is more than a switch at the wrong time.
        let resets = self.leaving(from).any(|edge| edge.to == to && !edge.reset.is_empty());
        let is_switch = !self.same_mode(from, to) && (resets || self.jumped(None, before, after).is_none());
        let unguarded = || Cause::UnguardedSwitch { location: self.name(from), target: self.name(to) };
        Some(wrong_reset.unwrap_or_else(|| if is_switch { unguarded() } else { Cause::Unexplained }))
    }

    /// A state or derivative that is not where it should be after the edge.
    fn jumped(&self, edge: Option<&Edge>, before: Side, after: Side) -> Option<VarId> {
        let is_off = |id: &VarId| {
            let reset = edge.and_then(|edge| edge.reset.iter().find(|equation| equation.target == *id));
            let kept = Expr::Var(*id);
            let expected = reset.map_or(&kept, |equation| &equation.value);
            let slack = self.uncertainty(expected, before)
                + self.uncertainty(&kept, after)
                + STRAY * reset.map_or(0.0, |equation| equation.deviation);
            (expected.eval(&before.state.values) - after.state.values[id.0]).abs() > slack
        };
        self.0.variables.memory().into_iter().find(is_off)
    }

    /// Whether `state` differs from `known`, at the same row, in what no sample shows: which location of a mode it is
    /// in, or a timer that a guard reads.
    pub fn rewrites(&self, known: Side, state: &RunState) -> bool {
        let dwell = Expr::Var(Variables::DWELL);
        let timed = self.leaving(state.location).any(|edge| edge.guard.variables().contains(&Variables::DWELL));
        let shift = (dwell.eval(&known.state.values) - dwell.eval(&state.values)).abs();
        self.same_mode(known.state.location, state.location)
            && (known.state.location != state.location || timed && shift > self.uncertainty(&dwell, known))
    }

    fn same_mode(&self, one: LocationId, other: LocationId) -> bool {
        self.0.locations[one.0].mode == self.0.locations[other.0].mode
    }
}

/// Whether a run took an edge between two rows.
pub(crate) fn switched(earlier: &RunState, later: &RunState) -> bool {
    let passed = |id: VarId| later.values[id.0] - earlier.values[id.0];
    // Half an interval is far above rounding, and an edge takes away all of the dwell before it.
    earlier.location != later.location || passed(Variables::DWELL) < 0.5 * passed(Variables::TIME)
}
