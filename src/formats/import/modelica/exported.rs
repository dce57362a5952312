//! Models that `export` wrote, in which a nested block takes the edges.
//!
//! The block must be as it was written, so that its meaning is known. All else is read from the equations.

use std::collections::BTreeSet;

use super::class::{Class, Component};
use super::instant::{Instant, Memory, Model, World};
use super::start::start_value;
use super::system::{Source, System};
use super::types::Type;
use super::{declare, flow};
use crate::expr::Expr;
use crate::fault::Parsed;
use crate::formats::import::draft::Draft;
use crate::formats::interchange::evaluate::{Scope, Value};
use crate::formats::interchange::syntax::{Kind, Node};
use crate::formats::interchange::{CONTINUOUS_SWITCHING, SAMPLED_SWITCHING};
use crate::model::{Inequality, LocationId, Role, Timing, Variables};

/// Each case of `enabled` is tried in each location.
const MOST_TRIALS: usize = 4_000_000;

/// The instances of the nested blocks.
pub(super) struct Blocks<'a> {
    switching: &'a Component,
    scenario: Option<&'a Component>,
    is_sampled: bool,
}

impl<'a> Blocks<'a> {
    pub(super) fn find(class: &'a Class) -> Parsed<Option<Self>> {
        let instance = |kind: &str| class.components.iter().find(|component| component.type_name() == kind);
        let block = class.classes.iter().find(|nested| nested.name() == "Switching");
        let (Some(block), Some(switching)) = (block, instance("Switching")) else { return Ok(None) };
        let is = |source| Class::parse(source).is_ok_and(|ours| ours.acts_like(block));
        let is_sampled = is(SAMPLED_SWITCHING);
        if !is_sampled && !is(CONTINUOUS_SWITCHING) {
            let fault =
                block.name.fault("this block differs from the one that `export` writes, so its meaning is unknown");
            return Err(fault.help("restore it, and change the model's own equations instead"));
        }
        Ok(Some(Self { switching, scenario: instance("Scenario"), is_sampled }))
    }

    pub(super) fn names(&self) -> Vec<&'a str> {
        self.scenario.into_iter().chain([self.switching]).map(Component::name).collect()
    }

    /// The output of the switching block that a path names.
    fn signal<'p>(&self, path: &'p str) -> Option<&'p str> {
        path.strip_prefix(self.switching.name())?.strip_prefix('.')
    }

    fn is(&self, node: &Node, signal: &str) -> bool {
        node.name().and_then(|path| self.signal(path)) == Some(signal)
    }
}

/// The state of the switching block in one round.
struct Round<'a> {
    blocks: &'a Blocks<'a>,
    /// The edge that is being taken, or 0.
    taken: f64,
    done: bool,
}

impl World for Round<'_> {
    fn decide(&mut self, _: Inequality, node: &Node) -> Parsed<bool> {
        let fault = node.fault("in an exported model, import reads a condition on variables only as part of a guard");
        Err(fault.help("add a location and its edges, or use `min`, `max`, `abs` or `sign`"))
    }

    fn signal(&self, path: &str) -> Option<Value> {
        Some(match self.blocks.signal(path)? {
            "taken" => Value::Real(Expr::Const(self.taken)),
            "resting" | "margin" => Value::Real(Expr::Const(0.0)),
            "dwell" => Value::Real(Expr::Var(Variables::DWELL)),
            "now" => Value::Real(Expr::Var(Variables::TIME)),
            "done" => Value::Truth(self.done),
            "check" => Value::Truth(false),
            _ => return None,
        })
    }
}

/// A right side without the case that holds a state still during a pause.
pub(super) fn outside_pauses(right: &Node) -> &Node {
    let is_pause = |node: &Node| node.name().is_some_and(|path| path.ends_with(".resting"));
    match right.operands.as_slice() {
        [condition, _, otherwise] if right.kind == Kind::If && condition.find(&is_pause).is_some() => otherwise,
        _ => right,
    }
}

struct Reader<'a> {
    model: Model<'a>,
    blocks: &'a Blocks<'a>,
    /// The variable that holds the location, and its literals.
    location: usize,
    literals: &'a [String],
}

pub(super) fn read(system: &System, blocks: &Blocks) -> Parsed<Draft> {
    let enabled = check_wiring(system, blocks)?;
    let place = &blocks.switching.name;
    let (location, literals) = (system.variables.iter().enumerate())
        .find_map(|(index, variable)| match (variable.source, variable.kind) {
            (Source::When(_), Type::Enumeration(literals)) => Some((index, literals)),
            _ => None,
        })
        .ok_or_else(|| {
            place.fault("no variable of an enumeration follows this block's edges, so the model has no locations")
        })?;
    if literals.len() * enabled.operands.len() > MOST_TRIALS {
        return Err(enabled.fault("there are too many locations and edges to import"));
    }
    let mut model = Model::new(system)?;
    let is_discrete = system.conditions.iter().any(|condition| blocks.is(condition, "done"));
    let shifts = if is_discrete { shifts(system, blocks) } else { Vec::new() };
    let mut draft = declare(
        &mut model,
        &shifts.iter().map(|(_, of)| *of).filter(|of| system.variables[*of].is_output).collect::<BTreeSet<_>>(),
    )?;
    draft.definition.timing = match (blocks.is_sampled, is_discrete) {
        (false, _) => Timing::Continuous,
        (true, false) => Timing::Sampled,
        (true, true) => Timing::Discrete,
    };
    add_past_samples(&mut model, &mut draft, shifts)?;
    let setting = |name| {
        blocks.switching.modifiers.value(name).map(|node| model.still(|instant| instant.constant(node))).transpose()
    };
    draft.period = Some(setting("period")?.ok_or_else(|| place.fault("this block needs a `period`"))?);
    draft.set_start(Variables::DWELL, setting("dwell_start")?.unwrap_or(0.0));
    let reader = Reader { model, blocks, location, literals };
    draft.definition.start.location = reader.located(reader.model.start(location)?)?;
    reader.add_locations(&mut draft)?;
    reader.add_edges(&mut draft, enabled)?;
    reader.list_parameters(&mut draft);
    match reader.model.missed.borrow().first() {
        Some(index) => Err(system.variables[*index].component.name.fault(
            "import can't follow the previous value of this: an exported model remembers only its location and its states",
        )),
        None => Ok(draft),
    }
}

/// Checks that the blocks drive every `when`, and returns the right side that gives the enabled edge.
fn check_wiring<'a>(system: &'a System, blocks: &Blocks) -> Parsed<&'a Node> {
    let is_driven = |condition: &&Node| match condition.operands.as_slice() {
        [taken, Node { kind: Kind::Number(0.0), .. }] => blocks.is(taken, "taken"),
        _ => blocks.is(condition, "check") || blocks.is(condition, "done"),
    };
    if let Some(foreign) = system.conditions.iter().find(|condition| !is_driven(condition)) {
        let fault = foreign.fault("in an exported model, import reads only the `when` conditions that `export` writes");
        return Err(fault.help(format!("add an edge to `{}.enabled` instead", blocks.switching.name())));
    }
    let from_scenario = |node: &Node| {
        blocks.scenario.zip(node.name()).is_some_and(|(scenario, path)| path.starts_with(scenario.name()))
    };
    if let Some(clock) = ["tick", "now"]
        .into_iter()
        .filter_map(|name| blocks.switching.modifiers.value(name))
        .find(|node| !from_scenario(node))
    {
        return Err(clock.fault("import reads only a clock that ticks once a `period`"));
    }
    let is_checked = |when: &Option<Node>| when.as_ref().map_or(!blocks.is_sampled, |when| blocks.is(when, "check"));
    match system.block_inputs.as_slice() {
        [(left, right, when)] if blocks.is(left, "enabled") && is_checked(when) => Ok(right),
        other => Err(other
            .last()
            .map_or(&blocks.switching.name, |(left, ..)| left)
            .fault("the block needs one equation, for `enabled`, as `export` writes it")),
    }
}

/// Each past sample, with the variable that it copies at the end of a step.
fn shifts(system: &System, blocks: &Blocks) -> Vec<(usize, usize)> {
    let ends_step = |branch: &&super::system::Branch| {
        system.conditions[branch.conditions.clone()].iter().any(|each| blocks.is(each, "done"))
    };
    let values = system.whens.iter().flatten().filter(ends_step).flat_map(|branch| &branch.values);
    let shift = |(index, value): &(usize, Node)| {
        let of = system.find(value.name().or(value.call_on_name("pre"))?)?;
        // A signal is copied once it has its new value, and a past sample before it gets one.
        let is_signal = system.variables[of].is_output || system.variables[of].source == Source::Input;
        (!system.variables[*index].is_output && is_signal == value.name().is_some()).then_some((*index, of))
    };
    values.filter_map(shift).collect()
}

fn add_past_samples(model: &mut Model, draft: &mut Draft, mut shifts: Vec<(usize, usize)>) -> Parsed<()> {
    while let Some(next) = shifts.iter().position(|(_, of)| model.ids[*of].is_some()) {
        let (index, of) = shifts.remove(next);
        let Some(of) = model.ids[of] else { continue };
        let past = draft.definition.variables.add_past(of);
        let start = start_value(model, index, draft)?;
        // Before the first step it already holds what that step reads: the sample one place later.
        [of, past].into_iter().for_each(|id| draft.set_start(id, start));
        model.ids[index] = Some(past);
        model.kept.retain(|id| *id != of || matches!(draft.definition.variables[of].role, Role::Past { .. }));
        model.kept.push(past);
    }
    Ok(())
}

impl Reader<'_> {
    fn at<T>(
        &self,
        location: usize,
        taken: f64,
        done: bool,
        work: impl FnOnce(&mut Instant) -> Parsed<T>,
    ) -> Parsed<T> {
        let values = [(self.location, Value::Literal(location, self.literals[location].clone()))].into();
        let before = Memory { values, conditions: Vec::new() };
        work(&mut Instant::new(&self.model, &before, &mut Round { blocks: self.blocks, taken, done }))
    }

    /// Those that `export` declares for the start and the period are no parameters of the automaton.
    fn list_parameters(&self, draft: &mut Draft) {
        self.model.list_parameters(draft);
        let definition = &mut draft.definition;
        let starts = self.model.system.variables.iter().flat_map(|variable| &variable.attributes.start);
        let settings = self.blocks.switching.modifiers.0.iter().flat_map(|(_, value, _)| value);
        let mut spare: BTreeSet<_> = starts.chain(settings).filter_map(Node::name).collect();
        for parameter in definition.expressions().flat_map(Expr::parameters) {
            spare.remove(parameter.name.as_str());
        }
        definition.parameters.retain(|parameter| !spare.contains(parameter.name.as_str()));
    }

    fn located(&self, value: Value) -> Parsed<LocationId> {
        match value {
            Value::Literal(place, name) if self.literals.get(place) == Some(&name) => Ok(LocationId(place)),
            _ => Err(self.model.system.variables[self.location]
                .component
                .name
                .fault("this is given a value that is no location")),
        }
    }

    fn add_locations(&self, draft: &mut Draft) -> Parsed<()> {
        let variables = &self.model.system.variables;
        let mode = variables
            .iter()
            .position(|each| matches!((each.source, each.kind), (Source::Equation, Type::Enumeration(_))));
        for (location, name) in self.literals.iter().enumerate() {
            let flow = self.at(location, 0.0, true, |instant| flow(&self.model, draft, instant))?;
            let mode = self.at(location, 0.0, false, |instant| mode.map(|mode| instant.current(mode)).transpose())?;
            draft.add_location(name, if let Some(Value::Literal(_, mode)) = &mode { Some(mode) } else { None }, flow);
        }
        Ok(())
    }

    /// Each case of `enabled` is an edge from each location in which its condition can hold.
    fn add_edges(&self, draft: &mut Draft, enabled: &Node) -> Parsed<()> {
        let cases = if enabled.kind == Kind::If { enabled.operands.as_slice() } else { std::slice::from_ref(enabled) };
        let always = enabled.with(Kind::Truth(true), Vec::new());
        for case in cases.chunks(2) {
            let (condition, number) =
                if let [condition, number] = case { (condition, number) } else { (&always, &case[0]) };
            for from in 0..self.literals.len() {
                let guard = self.at(from, 0.0, false, |instant| instant.guard(condition))?;
                let taken = if guard.0.is_empty() {
                    continue;
                } else {
                    self.at(from, 0.0, false, |instant| instant.constant(number))?
                };
                if taken > 0.0 {
                    let (to, reset) = self.at(from, taken, false, |instant| {
                        Ok((instant.current(self.location)?, instant.assignments()?))
                    })?;
                    draft.add_edge(LocationId(from), self.located(to)?, guard, reset);
                } else if case.len() == 2 {
                    return Err(number.fault("only the last case may enable no edge"));
                }
            }
        }
        Ok(())
    }
}
