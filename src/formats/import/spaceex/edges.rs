//! Transitions as edges.

use std::collections::HashMap;

use super::component::{Location, Transition};
use super::is_passing;
use super::meaning::{Meaning, Reader};
use crate::expr::{Expr, VarId};
use crate::fault::Parsed;
use crate::formats::import::draft::Assignments;
use crate::formats::interchange::evaluate::conjoin;
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::sets::{Literal, Region, project};
use crate::model::{Bounds, Clause, Guard, Inequality, LocationId, Role, Timing, Variables};

/// Two ways to write one function agree to this share, which is far above rounding.
const SAME_VALUE: f64 = 1e-9;

/// What a transition assigns.
struct Effect {
    reset: Assignments,
    /// In a discrete model, the new row.
    row: Assignments,
    restarts_dwell: bool,
}

impl Reader<'_> {
    /// Adds the edges. `ids` gives the location that each of the component's belongs to.
    ///
    /// Returns the flow of each location in a discrete model, where transitions hold the flows.
    pub(super) fn add_edges(&mut self, ids: &[LocationId]) -> Parsed<Vec<Assignments>> {
        let component = self.component;
        let mut effects = Vec::new();
        for transition in component.transitions.iter().filter(|each| !is_passing(&component.locations[each.from])) {
            let (from, to, effect) = (ids[transition.from], ids[transition.to], self.effect(transition)?);
            let is_ours = component.locations[transition.from].note.is_some();
            let guard =
                if is_ours { self.exported_guard(transition)? } else { self.enabling(transition, &effect.reset)? };
            // A transition that changes nothing is a tick, or a border between two parts of a location.
            if from != to || !effect.reset.is_empty() || effect.restarts_dwell {
                if !effect.restarts_dwell && self.meanings.contains(&Meaning::Dwell) {
                    return Err(transition
                        .element
                        .fault("this must set the time since the last edge to 0, as that variable's note says"));
                }
                self.draft.add_edge(from, to, guard, effect.reset.clone());
            }
            effects.push((transition, to, effect));
        }
        self.draft.join_edges();
        if self.draft.definition.timing == Timing::Discrete { self.steps(ids, &effects) } else { Ok(Vec::new()) }
    }

    fn effect(&mut self, transition: &Transition) -> Parsed<Effect> {
        let source = &self.component.locations[transition.from];
        let mut effect = Effect { reset: Vec::new(), row: Vec::new(), restarts_dwell: false };
        for (param, node) in &transition.assignments {
            if node.name() == Some(self.component.params[*param].name)
                && self.draft.definition.timing != Timing::Discrete
            {
                continue;
            }
            let (value, variables) = (self.expression(source, node)?, &self.draft.definition.variables);
            match self.meanings[*param] {
                Meaning::Dwell if value == Expr::Const(0.0) => effect.restarts_dwell = true,
                Meaning::Clock if value == Expr::Const(0.0) => {}
                Meaning::State(id) if variables.memory().contains(&id) => {
                    effect.reset.extend((value != Expr::Var(id)).then_some((id, value)))
                }
                Meaning::State(id) if matches!(variables[id].role, Role::State | Role::Output) => {
                    effect.row.push((id, value))
                }
                Meaning::State(id) if matches!(variables[id].role, Role::Past { of } if value == Expr::Var(of)) => {}
                _ => return Err(node.fault(format!("`{}` can't be assigned this", self.component.params[*param].name))),
            }
        }
        effect.row.sort_by_key(|(id, _)| *id);
        Ok(effect)
    }

    /// The guard of a transition that `export` wrote, as it was in the model.
    fn exported_guard(&mut self, transition: &Transition) -> Parsed<Guard> {
        let source = &self.component.locations[transition.from];
        let mut guard = Guard(vec![Vec::new()]);
        let mut ticks = false;
        for (index, part) in transition.guard.iter().enumerate() {
            if self.reads_clock(part) {
                self.read_period(part)?;
                ticks = true;
                continue;
            }
            let mut conjunct = self.condition(source, part)?;
            if transition.note.strict.contains(&index) {
                conjunct.0.iter_mut().flatten().for_each(|inequality| *inequality = inequality.clone().strict());
            }
            guard = conjoin(guard, conjunct, part)?;
        }
        if !ticks && self.draft.definition.timing != Timing::Continuous {
            return Err(transition.element.fault("in a sampled model, each guard must wait for the clock"));
        }
        let ranges = self.input_ranges(source)?;
        for clause in &mut guard.0 {
            let implied: Clause =
                clause.iter().filter_map(|inequality| project(inequality, &|id| ranges.get(&id).copied())).collect();
            let gap = |of: &Inequality| of.value.clone() - Expr::Const(of.threshold);
            let same = |a: &Inequality, b: &Inequality| {
                a.clone().closed().comparison == b.comparison && self.agree(&gap(a), &gap(b))
            };
            clause.retain(|inequality| !implied.iter().any(|other| same(other, inequality)));
        }
        Ok(guard)
    }

    fn read_period(&mut self, part: &Node) -> Parsed<()> {
        let first = self.component.transitions.iter().flat_map(|each| &each.guard).find(|part| self.reads_clock(part));
        match part.operands.as_slice() {
            [clock, Node { kind: Kind::Number(period), .. }] if clock.name().is_some() && first == Some(part) => {
                self.draft.period = Some(*period)
            }
            _ => {
                return Err(part.fault("each transition must wait for the clock in the same way, as in `clock >= 0.1`"));
            }
        }
        Ok(())
    }

    /// A location's invariant, without what defines outputs or bounds the clock.
    pub(super) fn invariant(&mut self, location: &Location) -> Parsed<Clause> {
        let mut invariant = Clause::new();
        for part in &location.invariant {
            if !self.is_definition(part) && !self.reads_clock(part) {
                let clauses = <[_; 1]>::try_from(self.condition(location, part)?.0);
                invariant.extend(
                    clauses.map_err(|_| part.fault("an invariant must be a conjunction that can hold"))?.concat(),
                );
            }
        }
        Ok(invariant)
    }

    fn input_ranges(&mut self, location: &Location) -> Parsed<HashMap<VarId, Bounds>> {
        let mut ranges = HashMap::new();
        // The range comes last, after any bounds that guards put on the input.
        for (id, bound) in
            self.invariant(location)?.into_iter().filter_map(|inequality| Literal::new(inequality).bounds())
        {
            if self.meanings.contains(&Meaning::Input(id)) {
                let range = ranges.entry(id).or_insert(bound);
                *range = if bound.low.is_finite() {
                    Bounds { low: bound.low, ..*range }
                } else {
                    Bounds { high: bound.high, ..*range }
                };
            }
        }
        Ok(ranges)
    }

    /// Where a transition can be taken: its guard holds, and its target's invariant holds after it.
    fn enabling(&mut self, transition: &Transition, reset: &Assignments) -> Parsed<Guard> {
        let [source, target] = [transition.from, transition.to].map(|index| &self.component.locations[index]);
        let mut guard = Guard(vec![Vec::new()]);
        for part in &transition.guard {
            guard = conjoin(guard, self.condition(source, part)?, part)?;
        }
        let inside = Region::of(self.invariant(source)?).unwrap_or_default();
        let assigned = |id| reset.iter().find(|(target, _)| *target == id).map(|(_, value)| value.clone());
        let after: Vec<_> =
            self.invariant(target)?.iter().map(|each| Literal::new(each.substitute(&assigned))).collect();
        let mut clauses = Vec::new();
        for clause in guard.0 {
            let Some(region) = Region::of(clause) else { continue };
            let known = inside.and(region.literals().iter().cloned()).unwrap_or_else(|| region.clone());
            let Some(all) = region.and(after.iter().filter(|literal| !known.implies(literal)).cloned()) else {
                continue;
            };
            clauses.push(crossings(&all, &inside, transition)?);
        }
        Ok(Guard(clauses))
    }

    /// The flow of each location of a discrete model: the row that a transition into it computes without a reset.
    fn steps(&self, ids: &[LocationId], effects: &[(&Transition, LocationId, Effect)]) -> Parsed<Vec<Assignments>> {
        let locations = &self.component.locations;
        let mode = |location: &Location| location.note.as_ref().map(|note| note.mode.clone());
        let mut flows = Vec::new();
        for (location, id) in locations.iter().zip(ids) {
            // A location that no step ends in never computes a row, so any flow will do for it.
            let is_entered = effects.iter().any(|(_, to, _)| to == id);
            let fits = |(transition, to, _): &&(&Transition, LocationId, Effect)| {
                to == id || !is_entered || mode(&locations[transition.to]) == mode(location)
            };
            let plain = effects.iter().filter(fits).filter(|(.., effect)| effect.reset.is_empty());
            let plain = plain.min_by_key(|(_, to, effect)| (to != id, effect.restarts_dwell));
            let (.., effect) = plain.ok_or_else(|| {
                location.element.fault("each step into this location has a reset, so its flow can't be told")
            })?;
            flows.extend((id.0 == flows.len()).then(|| effect.row.clone()));
        }
        for (transition, to, effect) in effects {
            let dwell = |id| (effect.restarts_dwell && id == Variables::DWELL).then_some(Expr::Const(0.0));
            let assigned = |id| {
                effect.reset.iter().find(|(target, _)| *target == id).map(|(_, value)| value.clone()).or(dwell(id))
            };
            let same = |((a, flow), (b, row)): (&(VarId, Expr), &(VarId, Expr))| {
                a == b && self.agree(&flow.substitute(&assigned), row)
            };
            if effect.row.len() != flows[to.0].len() || !flows[to.0].iter().zip(&effect.row).all(same) {
                let fault = transition
                    .element
                    .fault("this computes the new row by another flow than the other transitions into its target");
                return Err(fault.help("change the flow in each of them"));
            }
        }
        Ok(flows)
    }

    /// Whether two expressions have the same value at a few points that no formula singles out.
    fn agree(&self, a: &Expr, b: &Expr) -> bool {
        a == b
            || (1..=3).all(|point| {
                let values: Vec<_> = (0..self.draft.definition.variables.count())
                    .map(|id| 1.5 + ((7 * id + point) as f64).sin())
                    .collect();
                let size: f64 =
                    b.terms().iter().map(|(coefficient, term)| (coefficient * term.eval(&values)).abs()).sum();
                let gap = (a.eval(&values) - b.eval(&values)).abs();
                gap <= SAME_VALUE * size || gap.is_nan()
            })
    }
}

/// A simulator steps over an equality, so of its two halves only the one that leaves the invariant is kept.
fn crossings(guard: &Region, invariant: &Region, transition: &Transition) -> Parsed<Vec<Inequality>> {
    let mut kept = Vec::new();
    // Which side an invariant lies on does not change as parameters move, even if its bound then parts from the guard's.
    let invariant = Region::default().and(invariant.literals().iter().map(Literal::at_present)).unwrap_or_default();
    let implies = |literal: &Literal| invariant.implies(&literal.at_present());
    for literal in guard.literals() {
        match guard.literals().iter().find(|other| other.faces(literal)) {
            Some(other) if !implies(literal) && !implies(other) => {
                let fault = transition.element.fault(
                    "this can be taken only where an equality holds, and no invariant says from which side it is met",
                );
                return Err(fault.help("write the equality as an inequality"));
            }
            Some(other) if !implies(other) => {}
            _ => kept.push(literal.inequality.clone()),
        }
    }
    Ok(kept)
}
