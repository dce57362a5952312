//! Continuous timing: invariants force the edges, and a location is split until each part is convex.

use super::chain::Outcome;
use super::{Cell, Graph, Problem, Transition};
use crate::expr::{Expr, VarId};
use crate::formats::interchange::sides;
use crate::model::sets::{Budget, Cases, Literal, Path, Region, TooManyCases, enclose, verdict};
use crate::model::{Clause, Comparison, Inequality, LocationId, Variables};

/// An invariant reaches this share of a value's range past its guard, or up to ten times less. A simulator that
/// finds the crossing a little late would otherwise stop there.
const SLACK: f64 = 1e-6;

struct Builder<'a> {
    problem: &'a Problem<'a>,
    budget: &'a mut Budget,
    graph: Graph,
    /// The invariant of each cell in which time passes freely. Those cells come first.
    regions: Vec<Region>,
    /// The cell for the pause that an edge begins.
    pauses: Vec<(usize, usize)>,
}

pub(super) fn graph(problem: &Problem, budget: &mut Budget) -> Result<Graph, TooManyCases> {
    let mut builder = Builder { problem, budget, graph: Graph::default(), regions: Vec::new(), pauses: Vec::new() };
    let locations = || (0..problem.automaton.locations.len()).map(LocationId);
    locations().try_for_each(|location| builder.split(location))?;
    locations().try_for_each(|location| builder.leave(location))?;
    builder.start()?;
    let mut ended = 0;
    while let Some(&(_, cell)) = builder.pauses.get(ended) {
        builder.end_pause(cell)?;
        ended += 1;
    }
    Ok(builder.graph)
}

impl Problem<'_> {
    /// Where an inequality holds, whatever its error.
    fn surely(&self, inequality: &Inequality) -> Inequality {
        inequality.clone().loosened(-self.widening(inequality.deviation))
    }

    /// Where an inequality holds by so much that the invariant has been left.
    fn forcing(&self, inequality: &Inequality) -> Inequality {
        let range = enclose(&inequality.value, &|id| self.automaton.seen(id)).map(|seen| seen.high - seen.low);
        let scale =
            range.into_iter().chain([sides(inequality).1.eval(&[]).abs()]).find(|scale| *scale > 0.0).unwrap_or(1.0);
        let slack = 10f64.powi((SLACK * scale).log10().floor() as i32);
        let mut forcing = self.surely(inequality).strict().loosened(-slack);
        // Sums of decimals print with a tail of rounding errors.
        forcing.threshold = crate::expr::rounded(forcing.threshold, 15);
        forcing
    }

    /// Follows the edges that invariants force. The first edge is taken again if it holds: the chain has come round.
    fn follow_forced(&self, location: LocationId, first: Option<usize>, path: &mut Path) -> Outcome {
        self.follow(location, first, |edge, inequality, outcome| {
            let condition =
                if Some(edge) == first { self.surely(inequality).strict() } else { self.forcing(inequality) };
            path.decide(outcome.condition_before(&condition))
        })
    }
}

impl Builder<'_> {
    fn cells_of(&self, location: LocationId) -> Vec<usize> {
        (0..self.regions.len()).filter(|cell| self.graph.cells[*cell].location == location).collect()
    }

    fn add_cell(&mut self, location: LocationId, passing: Option<&'static str>, invariant: Vec<Inequality>) -> usize {
        self.graph.cells.push(Cell { location, passing, invariant, resting: Vec::new() });
        self.graph.cells.len() - 1
    }

    /// Adds the cells of a location, and the transitions over the borders between them.
    fn split(&mut self, location: LocationId) -> Result<(), TooManyCases> {
        let problem = self.problem;
        let clauses: Vec<_> = problem.automaton.edges_from(location).flat_map(|(_, edge)| &edge.guard.0).collect();
        let stays = Cases::explore(&Region::default(), self.budget, |path| {
            let mut is_forced =
                |clause: &&Clause| clause.iter().all(|each| !path.decide(problem.forcing(each).negated()));
            Ok::<_, TooManyCases>(!clauses.iter().any(&mut is_forced))
        })?;
        for (region, _) in stays.leaves().into_iter().filter(|(_, stays)| **stays) {
            self.add_cell(location, None, region.clause());
            self.regions.push(region.closed());
        }
        let cells = self.cells_of(location);
        self.budget.spend(cells.len() * cells.len())?;
        for (&from, &to) in cells.iter().flat_map(|from| cells.iter().map(move |to| (from, to))) {
            let (source, target) = (&self.regions[from], self.regions[to].literals());
            if from != to && target.iter().all(|literal| source.allows(literal)) {
                let guard = target.iter().filter(|literal| !source.implies(literal));
                let guard = guard.map(|literal| literal.inequality.clone()).collect();
                self.graph.transitions.push(Transition { from, to, guard, assignments: Vec::new() });
            }
        }
        Ok(())
    }

    /// Adds the transitions for the edges of a location. All its cells get the same guards.
    fn leave(&mut self, location: LocationId) -> Result<(), TooManyCases> {
        let (problem, cells) = (self.problem, self.cells_of(location));
        let Some(first) = cells.first() else { return Ok(()) };
        let is_common = |literal: &&Literal| cells.iter().all(|cell| self.regions[*cell].implies(literal));
        let common: Vec<_> = self.regions[*first].literals().iter().filter(is_common).cloned().collect();
        let mut earlier: Vec<&Clause> = Vec::new();
        for (index, edge) in problem.automaton.edges_from(location) {
            for clause in &edge.guard.0 {
                let guard: Clause =
                    clause.iter().map(|each| each.clone().loosened(problem.widening(each.deviation))).collect();
                let Some(enabled) = Region::of(guard.iter().cloned()).map(|region| region.closed()) else { continue };
                let Some(region) = enabled.and(common.iter().cloned()) else { continue };
                // Guards on different values meet only in corners, where either edge may be allowed.
                let shares = |each: &Inequality| {
                    enabled.literals().iter().any(|mine| mine.is_parallel(&Literal::new(each.clone())))
                };
                let rivals: Vec<_> = earlier.iter().filter(|rival| rival.iter().any(shares)).collect();
                let cases = Cases::explore(&region, self.budget, |path| {
                    let mut surely = |each: &Inequality| path.decide(problem.surely(each));
                    let is_overruled = rivals.iter().any(|rival| rival.iter().all(&mut surely));
                    Ok::<_, TooManyCases>((!is_overruled).then(|| problem.follow_forced(location, Some(index), path)))
                })?;
                for (further, outcome) in cases.leaves() {
                    let guard = [guard.clone(), further.clause()].concat();
                    outcome.iter().try_for_each(|outcome| {
                        cells.iter().try_for_each(|cell| self.connect(*cell, &guard, outcome))
                    })?;
                }
            }
            earlier.extend(&edge.guard.0);
        }
        Ok(())
    }

    /// Adds a transition to each cell in which `outcome` may land.
    fn connect(&mut self, from: usize, guard: &[Inequality], outcome: &Outcome) -> Result<(), TooManyCases> {
        let before = guard.iter().chain(&self.graph.cells[from].invariant).map(|each| each.clone().closed());
        let Some(before) = Region::of(before) else { return Ok(()) };
        let mut assignments = outcome.assignments.clone();
        let mut targets = Vec::new();
        if let Some(edge) = outcome.repeated {
            assignments.push((self.problem.space.clock(), Expr::Const(0.0)));
            targets.push(self.pause(edge));
        } else {
            for cell in self.cells_of(outcome.location) {
                self.budget.spend(1)?;
                let invariant = self.regions[cell].literals().iter();
                let invariant: Vec<_> =
                    invariant.map(|each| Literal::new(outcome.condition_before(&each.inequality))).collect();
                if invariant.iter().all(|literal| before.implies(literal)) {
                    targets = vec![cell];
                    break;
                }
                targets.extend(invariant.iter().all(|literal| before.allows(literal)).then_some(cell));
            }
        }
        let transition = |to| Transition { from, to, guard: guard.to_vec(), assignments: assignments.clone() };
        self.graph.transitions.extend(targets.into_iter().map(transition));
        Ok(())
    }

    /// The cell in which no guard is checked after `edge` has repeated.
    fn pause(&mut self, edge: usize) -> usize {
        if let Some((_, cell)) = self.pauses.iter().find(|(known, _)| *known == edge) {
            return *cell;
        }
        let automaton = self.problem.automaton;
        let within = Inequality::new(Expr::Var(self.problem.space.clock()), Comparison::AtMost, automaton.pause());
        let cell = self.add_cell(automaton.edges[edge].to, Some("pause"), vec![within]);
        self.graph.cells[cell].resting = automaton.resting(&automaton.edges[edge]);
        self.pauses.push((edge, cell));
        cell
    }

    fn end_pause(&mut self, cell: usize) -> Result<(), TooManyCases> {
        let (problem, location) = (self.problem, self.graph.cells[cell].location);
        let over = self.graph.cells[cell].invariant[0].negated().closed();
        let follow = |path: &mut Path| Ok::<_, TooManyCases>(problem.follow_forced(location, None, path));
        for (region, outcome) in Cases::explore(&Region::default(), self.budget, follow)?.leaves() {
            self.connect(cell, &[vec![over.clone()], region.clause()].concat(), outcome)?;
        }
        Ok(())
    }

    /// Finds the cell that holds the whole initial set, or else adds one that is left at once.
    fn start(&mut self) -> Result<(), TooManyCases> {
        let problem = self.problem;
        let known = |id: VarId| problem.initial.get(id.0).copied();
        let cases = Cases::explore(&Region::default(), self.budget, |path| {
            Ok::<_, TooManyCases>(problem.follow(problem.location, None, |_, inequality, outcome| {
                let forcing = outcome.condition_before(&problem.forcing(inequality));
                verdict(&forcing, &known).unwrap_or_else(|| path.decide(forcing))
            }))
        })?;
        if let Cases::Leaf(outcome) = &cases
            && *outcome == Outcome::at(outcome.location)
        {
            let holds_all =
                |cell: &usize| self.regions[*cell].clause().iter().all(|each| verdict(each, &known) == Some(true));
            if let Some(cell) = self.cells_of(outcome.location).into_iter().find(holds_all) {
                self.graph.start = cell;
                return Ok(());
            }
        }
        let at_once = Inequality::new(Expr::Var(Variables::TIME), Comparison::AtMost, problem.begins());
        self.graph.start = self.add_cell(problem.location, Some("start"), vec![at_once]);
        cases
            .leaves()
            .into_iter()
            .try_for_each(|(region, outcome)| self.connect(self.graph.start, &region.clause(), outcome))
    }
}
