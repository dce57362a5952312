//! Finds the locations and edges of a hand-written model, by running its event iteration symbolically.
//!
//! A `when` acts as its condition *becomes* true, and a guard *while* it is. So a location here is all that the model
//! remembers, the truth of each condition included, together with the flow. `reduce` then merges what acts alike.

use std::collections::BTreeSet;

use super::instant::{Instant, Memory, Model, World, varies};
use super::reduce::{Jump, Machine};
use super::system::{Source, System};
use super::types::Type;
use super::{declare, flow};
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed};
use crate::formats::import::draft::{Assignments, Draft};
use crate::formats::interchange::evaluate::{Scope, Value, bounded};
use crate::formats::interchange::syntax::Node;
use crate::model::sets::{Budget, Cases, Literal, Path, Region, TooManyCases};
use crate::model::{Comparison, Inequality, Timing, Variables};

/// OpenModelica gives up on an event after this many rounds too.
const MOST_ROUNDS: usize = 20;
/// A variable that takes more values than this is a counter, and becomes a state.
const MOST_VALUES: usize = 32;
/// Locations before they are merged.
const MOST_LOCATIONS: usize = 2000;
/// A few seconds of work.
const BUDGET: usize = 1_000_000;

/// Why a search stopped.
enum Stop {
    Fault(Fault),
    TooManyCases,
    /// It learned that a variable must be remembered or must be a state, and has to begin again.
    Again,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<TooManyCases> for Stop {
    fn from(_: TooManyCases) -> Self {
        Self::TooManyCases
    }
}

/// How to search, and what the searches so far have learned about the discrete variables.
#[derive(Default)]
struct Plan {
    /// Those whose value is part of the location.
    remembered: BTreeSet<usize>,
    /// Those that take too many values for that, and are states that stand still.
    held: BTreeSet<usize>,
    /// Whether thresholds may change places as their parameters move within their bounds.
    lets_thresholds_cross: bool,
}

/// The surroundings of one round.
struct Event<'a> {
    path: &'a mut Path,
    /// What earlier rounds have assigned, from the values before the event.
    assigned: &'a Assignments,
    /// Whether every variable is assigned its start value.
    at_start: bool,
    literal: fn(Inequality) -> Literal,
    initial: bool,
    tick: bool,
}

impl World for Event<'_> {
    fn decide(&mut self, inequality: Inequality, node: &Node) -> Parsed<bool> {
        let value = bounded(before(&inequality.value, self.assigned), node)?;
        let inequality = Inequality { value, ..inequality };
        if self.at_start {
            return Ok(inequality.holds(&[]));
        }
        let yes = (self.literal)(inequality);
        let no = yes.negated();
        Ok(self.path.choose(yes, no))
    }

    fn has_assigned(&self, id: VarId) -> bool {
        !self.at_start && self.assigned.iter().any(|(target, _)| *target == id)
    }

    fn signal(&self, name: &str) -> Option<Value> {
        [("initial", self.initial), ("sample", self.tick)]
            .into_iter()
            .find(|(builtin, _)| *builtin == name)
            .map(|(_, on)| Value::Truth(on))
    }
}

/// An expression of the state after some assignments, in terms of the state before them.
pub(super) fn before(expr: &Expr, assigned: &Assignments) -> Expr {
    expr.substitute(&|id| assigned.iter().find(|(target, _)| *target == id).map(|(_, value)| value.clone()))
}

struct Search<'a> {
    model: &'a Model<'a>,
    draft: &'a Draft,
    plan: &'a mut Plan,
    locations: Vec<(Memory, Assignments)>,
}

/// Thresholds whose bounds overlap may cross in a fit. The automaton allows for that where it costs only the flows that
/// then arise. Where it would need more memory, as a relay with its thresholds swapped does, they keep their order.
pub(super) fn read(system: &System) -> Parsed<Draft> {
    let ordered = search(system, Plan::default())?;
    let guards = ordered.definition.edges.iter().flat_map(|edge| edge.guard.inequalities());
    if !guards.flat_map(|inequality| inequality.value.parameters()).any(|parameter| parameter.is_bounded()) {
        return Ok(ordered);
    }
    let memory = |draft: &Draft| draft.definition.locations.len() - draft.definition.modes.len();
    let crossing = search(system, Plan { lets_thresholds_cross: true, ..Plan::default() });
    Ok(crossing.ok().filter(|crossing| memory(crossing) <= memory(&ordered)).unwrap_or(ordered))
}

fn search(system: &System, mut plan: Plan) -> Parsed<Draft> {
    let mut budget = Budget(BUDGET);
    loop {
        match attempt(system, &mut plan, &mut budget) {
            Ok(draft) => return Ok(draft),
            Err(Stop::Again) => {}
            Err(Stop::Fault(fault)) => return Err(fault),
            Err(Stop::TooManyCases) => {
                return Err(system
                    .class
                    .name
                    .fault("its conditions and discrete variables combine into too many locations"));
            }
        }
    }
}

fn attempt(system: &System, plan: &mut Plan, budget: &mut Budget) -> Result<Draft, Stop> {
    budget.spend(system.variables.len())?;
    let mut model = Model::new(system)?;
    let mut draft = declare(&mut model, &plan.held)?;
    if draft.definition.variables.predicted().is_empty() {
        return Err(system.class.name.fault("this model has no state and no `output Real`").into());
    }
    let sampled = read_clock(&model, &mut draft)?;
    if model.kept.is_empty() && sampled.is_none() {
        draft.definition.timing = Timing::Discrete;
    }
    let mut search = Search { model: &model, draft: &draft, plan, locations: Vec::new() };
    let start = search.start(budget)?;
    let mut jumps = Vec::new();
    while let from @ ..MOST_LOCATIONS = jumps.len()
        && from < search.locations.len()
    {
        let between = search.jumps(from, false, budget)?;
        jumps.push(match sampled {
            None => between,
            Some(_) if between == Cases::Leaf(Jump::to(from)) => search.jumps(from, true, budget)?,
            Some(sample) => {
                return Err(sample
                    .fault("import does not read a model that has both this clock and events between its ticks")
                    .into());
            }
        });
    }
    if jumps.len() < search.locations.len() {
        return Err(Stop::TooManyCases);
    }
    let (names, flows) = search.locations.into_iter().map(|(memory, flow)| (label(system, &memory), flow)).unzip();
    // The guards are checked again after each edge, and a tick acts only once.
    let once = draft.period.filter(|_| sampled.is_some());
    let once = once.map(|period| Inequality::new(Expr::Var(Variables::DWELL), Comparison::Greater, period / 2.0));
    Machine { names, flows, jumps }.write(&mut draft, once, budget)?;
    for (id, value) in start {
        draft.set_start(id, value.eval(&[]));
    }
    model.list_parameters(&mut draft);
    Ok(draft)
}

/// Takes the timing from `sample`, and returns a call of it if there is one.
fn read_clock<'a>(model: &Model<'a>, draft: &mut Draft) -> Parsed<Option<&'a Node>> {
    let mut calls = model.system.calls("sample");
    calls.retain(|call| call.operands.len() == 2);
    let mut clock = None;
    for call in &calls {
        let schedule =
            model.still(|instant| Ok((instant.constant(&call.operands[0])?, instant.constant(&call.operands[1])?)))?;
        let (wait, period) = (schedule.0 - draft.definition.start.values[Variables::TIME.0], schedule.1);
        if *clock.get_or_insert(schedule) != schedule || period <= 0.0 || (wait != 0.0 && wait != period) {
            return Err(call.fault("import reads one clock, which ticks first at the start or one period after it"));
        }
        (draft.definition.timing, draft.period) = (Timing::Sampled, Some(period));
        draft.set_start(Variables::DWELL, period - wait);
    }
    Ok(calls.first().copied())
}

impl Search<'_> {
    /// Initialises the model, which gives location 0. Returns the start values.
    fn start(&mut self, budget: &mut Budget) -> Result<Assignments, Stop> {
        let (system, variables) = (self.model.system, &self.draft.definition.variables);
        let start = |id: VarId| self.draft.definition.start.values.get(id.0).copied().unwrap_or(0.0);
        let mut assigned: Assignments = variables.iter().map(|(id, _)| (id, Expr::Const(start(id)))).collect();
        let values =
            self.plan.remembered.iter().map(|index| Ok((*index, self.model.start(*index)?))).collect::<Parsed<_>>()?;
        // Only `when initial()` acts at the start. A condition that is true then has not become true.
        let conditions = system.conditions.iter().map(|condition| condition.call("initial").is_none()).collect();
        let memory = Memory { values, conditions };
        Cases::explore(&Region::default(), budget, |path| {
            let (memory, _) = self.round(&memory, &mut assigned, path, [true, false])?;
            self.settle(memory, &mut assigned, path, false)
        })?;
        Ok(assigned)
    }

    /// Where an event leads from a location, for each state.
    fn jumps(&mut self, from: usize, tick: bool, budget: &mut Budget) -> Result<Cases<Jump>, Stop> {
        let memory = self.locations[from].0.clone();
        Cases::explore(&Region::default(), budget, |path| {
            let mut reset = Assignments::new();
            let to = self.settle(memory.clone(), &mut reset, path, tick)?;
            reset.retain(|(target, value)| *value != Expr::Var(*target));
            Ok(Jump { to, reset })
        })
    }

    /// Runs rounds until nothing changes, and returns the location that this ends in.
    fn settle(
        &mut self,
        mut memory: Memory,
        assigned: &mut Assignments,
        path: &mut Path,
        tick: bool,
    ) -> Result<usize, Stop> {
        for round in 0..MOST_ROUNDS {
            let (after, flow) = self.round(&memory, assigned, path, [false, tick && round == 0])?;
            if let Some(flow) = flow {
                return self.intern((after, flow));
            }
            memory = after;
        }
        let place = self.model.system.conditions.first().unwrap_or(&self.model.system.class.name);
        Err(place.fault(format!("an event of this model has not settled after {MOST_ROUNDS} rounds")).into())
    }

    /// Returns what the model remembers after one round and, if the round changed nothing, the flow.
    fn round(
        &mut self,
        memory: &Memory,
        assigned: &mut Assignments,
        path: &mut Path,
        [initial, tick]: [bool; 2],
    ) -> Result<(Memory, Option<Assignments>), Stop> {
        let system = self.model.system;
        let literal = if self.plan.lets_thresholds_cross { Literal::within_bounds } else { Literal::new };
        let mut event = Event { path, assigned, at_start: self.locations.is_empty(), literal, initial, tick };
        let mut instant = Instant::new(self.model, memory, &mut event);
        let mut work = || {
            let conditions =
                (0..system.conditions.len()).map(|index| instant.condition(index)).collect::<Parsed<_>>()?;
            let values = self
                .plan
                .remembered
                .iter()
                .map(|index| Ok((*index, collected(instant.current(*index)?))))
                .collect::<Parsed<_>>()?;
            let (after, new) = (Memory { values, conditions }, instant.assignments()?);
            let settled = after == *memory && new.is_empty() && !initial;
            Ok::<_, Fault>((after, new, settled.then(|| flow(self.model, self.draft, &mut instant)).transpose()?))
        };
        let outcome = work();
        // A fault may come from a made-up previous value, so those go first.
        if !self.model.missed.borrow().is_empty() {
            self.plan.remembered.extend(self.model.missed.take());
            return Err(Stop::Again);
        }
        let (after, new, flow) = outcome?;
        after.values.iter().filter(|(_, value)| varies(value)).try_for_each(|(index, _)| self.hold(*index))?;
        let composed = new.iter().map(|(id, value)| Ok((*id, bounded(before(value, assigned), &system.class.name)?)));
        *assigned = [composed.collect::<Parsed<_>>()?, std::mem::take(assigned)].concat();
        assigned.sort_by_key(|(id, _)| *id);
        assigned.dedup_by_key(|(id, _)| *id);
        Ok((after, flow))
    }

    /// Makes a variable a state, if a `when` assigns it numbers.
    fn hold(&mut self, index: usize) -> Result<(), Stop> {
        let variable = &self.model.system.variables[index];
        if !matches!((variable.source, variable.kind), (Source::When(_), Type::Real | Type::Integer)) {
            return Ok(());
        }
        self.plan.remembered.remove(&index);
        self.plan.held.insert(index);
        Err(Stop::Again)
    }

    fn intern(&mut self, location: (Memory, Assignments)) -> Result<usize, Stop> {
        if let Some(known) = self.locations.iter().position(|known| *known == location) {
            return Ok(known);
        }
        if self.locations.len() > MOST_LOCATIONS {
            return Err(Stop::TooManyCases);
        }
        for (index, value) in &location.0.values {
            let mut values = vec![value];
            for other in self.locations.iter().map(|(memory, _)| &memory.values[index]) {
                values.extend((!values.contains(&other)).then_some(other));
            }
            if values.len() > MOST_VALUES {
                self.hold(*index)?;
            }
        }
        self.locations.push(location);
        Ok(self.locations.len() - 1)
    }
}

/// A value with like terms collected, so that `1 - (1 - p)` is known for `p`.
fn collected(value: Value) -> Value {
    match value {
        Value::Real(expr) if expr.variables().is_empty() => Value::Real(expr.simplified()),
        other => other,
    }
}

/// A name for a location, from the values of the discrete variables. Empty if there are none.
fn label(system: &System, memory: &Memory) -> String {
    let part = |(index, value): (&usize, &Value)| {
        let name = system.variables[*index].component.name();
        match value {
            Value::Truth(true) => Some(name.to_owned()),
            Value::Truth(false) => Some(format!("not_{name}")),
            Value::Literal(_, literal) => Some(literal.clone()),
            Value::Real(Expr::Const(number)) => Some(format!("{name}_{number}").replace('-', "minus_")),
            Value::Real(Expr::Param(parameter)) => Some(format!("{name}_{}", parameter.name)),
            Value::Real(_) => None,
        }
    };
    memory.values.iter().filter_map(part).collect::<Vec<_>>().join("_")
}
