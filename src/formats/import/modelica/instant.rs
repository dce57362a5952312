//! One round of Modelica's event iteration: the value of each variable, given the values from the round before.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::parameters;
use super::restarts::Conflict;
use super::system::{Branch, Source, System};
use super::types::Type;
use crate::expr::{Expr, Op, Parameter, VarId};
use crate::fault::Parsed;
use crate::formats::import::draft::{Assignments, Draft};
use crate::formats::interchange::evaluate::{Scope, Value, bounded, evaluate};
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::{Comparison, Inequality, Variables};

/// Stands for the unknown while an equation is solved for it.
const UNKNOWN: VarId = VarId(usize::MAX);
/// Levels of expressions and of the definitions that they read, which is how deep evaluation recurses.
const MOST_LEVELS: usize = 250;

/// What all rounds share.
pub(super) struct Model<'a> {
    pub(super) system: &'a System<'a>,
    /// The automaton's variable for each state, input and output.
    pub(super) ids: Vec<Option<VarId>>,
    /// Those of them that keep their value until it is assigned: states, their derivatives and past samples.
    pub(super) kept: Vec<VarId>,
    /// Each delayed input, after the input that it follows and its dead time.
    pub(super) delayed: Vec<(VarId, Expr, VarId)>,
    /// The value of each parameter that has one.
    pub(super) constants: HashMap<usize, Value>,
    /// The name in the automaton of each parameter that is a number.
    pub(super) names: HashMap<usize, String>,
    /// The parameters that keep their names.
    pub(super) parameters: Vec<Arc<Parameter>>,
    /// The names of those on whose present values the automaton's structure rests.
    pub(super) structural: RefCell<BTreeSet<String>>,
    pub(super) conflicts: Vec<Conflict<'a>>,
    /// The variables whose previous value was asked for and not given.
    pub(super) missed: RefCell<BTreeSet<usize>>,
}

/// The discrete part of a model's state: what `pre` and `when` remember.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Memory {
    pub(super) values: BTreeMap<usize, Value>,
    /// The truth of each `when` condition. Empty if all are false.
    pub(super) conditions: Vec<bool>,
}

/// What surrounds the equations in a round.
pub(super) trait World {
    fn decide(&mut self, inequality: Inequality, node: &Node) -> Parsed<bool>;

    /// The value of `initial()`, of `sample()` or of a nested block's output, if it has one here.
    fn signal(&self, name: &str) -> Option<Value>;

    /// Whether an earlier round of this event has assigned a variable.
    fn has_assigned(&self, _id: VarId) -> bool {
        false
    }
}

pub(super) struct Instant<'a> {
    model: &'a Model<'a>,
    before: &'a Memory,
    world: &'a mut dyn World,
    /// The result of each variable's equation. `None` while it is being worked out.
    solved: HashMap<usize, Option<Value>>,
    /// The variable that the current equation is solved for.
    unknown: Option<usize>,
    levels: usize,
}

/// A world in which nothing varies.
struct Still;

impl World for Still {
    fn decide(&mut self, _: Inequality, node: &Node) -> Parsed<bool> {
        Err(node.fault("this must be a constant"))
    }

    fn signal(&self, _: &str) -> Option<Value> {
        None
    }
}

impl<'a> Model<'a> {
    pub(super) fn new(system: &'a System) -> Parsed<Self> {
        let (ids, names) = (vec![None; system.variables.len()], parameters::names(system));
        let (kept, delayed, constants, parameters, structural, conflicts, missed) = Default::default();
        let mut model =
            Self { system, ids, kept, delayed, constants, names, parameters, structural, conflicts, missed };
        model.evaluate_parameters();
        // Bounds may read other parameters, so the values are worked out once without them and once with them.
        model.parameters = parameters::bounded(&model)?;
        let named: HashMap<_, _> = model.parameters.iter().map(|parameter| (&parameter.name, parameter)).collect();
        let constant = |(index, name)| Some((index, Value::Real(Expr::Param(Arc::clone(named.get(name)?)))));
        let bounded = model.names.iter().map(|(index, name)| (*index, name)).filter_map(constant).collect();
        model.structural.take();
        model.constants = bounded;
        model.evaluate_parameters();
        Ok(model)
    }

    fn evaluate_parameters(&mut self) {
        for (index, _) in self.system.variables.iter().enumerate().filter(|(_, each)| each.source == Source::Parameter)
        {
            // A parameter that has no value is a fault only where it is read.
            if let Ok(value) = self.still(|instant| instant.solve(index)) {
                self.constants.insert(index, value);
            }
        }
    }

    /// Lists the parameters in the automaton, once all of it is evaluated.
    pub(super) fn list_parameters(&self, draft: &mut Draft) {
        (draft.definition.parameters, draft.structural) = (self.parameters.clone(), self.structural.take());
    }

    /// Evaluates something that depends on parameters alone.
    pub(super) fn still<T>(&self, work: impl FnOnce(&mut Instant) -> Parsed<T>) -> Parsed<T> {
        work(&mut Instant::new(self, &Memory::default(), &mut Still))
    }

    pub(super) fn start(&self, index: usize) -> Parsed<Value> {
        self.still(|instant| instant.start(index))
    }
}

impl<'a> Instant<'a> {
    pub(super) fn new(model: &'a Model, before: &'a Memory, world: &'a mut dyn World) -> Self {
        Self { model, before, world, solved: HashMap::new(), unknown: None, levels: 0 }
    }

    fn start(&mut self, index: usize) -> Parsed<Value> {
        let variable = &self.model.system.variables[index];
        match (&variable.attributes.start, variable.kind) {
            (Some(start), _) => {
                // A start value decides no structure.
                let structural = self.model.structural.take();
                let value = self.value(start);
                self.model.structural.replace(structural);
                value
            }
            (None, Type::Boolean) => Ok(Value::Truth(false)),
            (None, Type::Enumeration(literals)) => Ok(Value::Literal(0, literals[0].clone())),
            (None, _) => Ok(Value::Real(Expr::Const(0.0))),
        }
    }

    /// The value of a variable in this round.
    pub(super) fn current(&mut self, index: usize) -> Parsed<Value> {
        let variable = &self.model.system.variables[index];
        let place = &variable.component.name;
        match (variable.source, self.model.ids[index].map(Expr::Var)) {
            (Source::Parameter, _) if let Some(value) = self.model.constants.get(&index) => Ok(value.clone()),
            (Source::Input, Some(input)) if variable.kind == Type::Boolean => {
                self.decide(Inequality::new(input, Comparison::Greater, 0.5), place).map(Value::Truth)
            }
            (Source::State | Source::Input, Some(expr)) => Ok(Value::Real(expr)),
            (Source::State | Source::Input, None) => {
                Err(place.fault("this varies, and is read where a constant is needed"))
            }
            _ => self.solve(index),
        }
    }

    /// The value of a variable in the round before.
    fn previous(&mut self, index: usize, node: &Node) -> Parsed<Value> {
        let variable = &self.model.system.variables[index];
        match (variable.source, variable.kind, self.model.ids[index]) {
            (Source::Input, Type::Integer, _) => {
                Err(node.fault("import does not read the previous value of an Integer input"))
            }
            (Source::Parameter | Source::State, ..) | (Source::Input, Type::Real, _) => self.current(index),
            (Source::When(_), _, Some(id)) if self.model.kept.contains(&id) => Ok(Value::Real(Expr::Var(id))),
            _ => match self.before.values.get(&index) {
                Some(Value::Real(expr)) if expr.variables().into_iter().any(|id| self.world.has_assigned(id)) => {
                    let fault = node.fault(
                        "this event has changed what this follows from, and tools disagree on its previous value",
                    );
                    Err(fault.help("write it out in terms of `pre` of the states"))
                }
                Some(value) => Ok(value.clone()),
                None => {
                    self.model.missed.borrow_mut().insert(index);
                    self.start(index)
                }
            },
        }
    }

    /// What a variable's equation gives: its value or, for a state, its derivative.
    pub(super) fn solve(&mut self, index: usize) -> Parsed<Value> {
        let variable = &self.model.system.variables[index];
        match self.solved.get(&index) {
            Some(Some(value)) => return Ok(value.clone()),
            Some(None) => {
                let fault = variable.component.name.fault(format!("`{}` depends on itself", variable.component.name()));
                return Err(fault.help("if its value before an event is meant, write `pre(...)`"));
            }
            None => self.solved.insert(index, None),
        };
        let outer = self.unknown.take();
        let value = self.work_out(index)?;
        self.unknown = outer;
        self.solved.insert(index, Some(value.clone()));
        Ok(value)
    }

    fn work_out(&mut self, index: usize) -> Parsed<Value> {
        let system = self.model.system;
        let (variable, component) = (&system.variables[index], system.variables[index].component);
        match (variable.source, &variable.equation) {
            (Source::When(when), _) => {
                match self.due(when)?.and_then(|branch| branch.values.iter().find(|(assigned, _)| *assigned == index)) {
                    Some((_, value)) => self.value(value),
                    None => self.previous(index, &component.name),
                }
            }
            (_, Some((left, right))) => {
                let is_unknown = |node: &Node| {
                    let name = if variable.source == Source::State { node.call_on_name("der") } else { node.name() };
                    name == Some(component.name())
                };
                let mentions = |side: &Node| {
                    let mut found = false;
                    side.walk(&mut |node| (found |= is_unknown(node), node.call("pre").is_none()).1);
                    found
                };
                match [(left, right), (right, left)]
                    .into_iter()
                    .find(|(side, other)| is_unknown(side) && !mentions(other))
                {
                    Some((_, other)) => self.value(other),
                    None => self.isolate(index, left, right).map(Value::Real),
                }
            }
            _ => {
                let attributes = &variable.attributes;
                let is_free =
                    attributes.fixed.as_ref().is_some_and(|fixed| self.truth(fixed).is_ok_and(|fixed| !fixed));
                let value = component.binding.as_ref().or(attributes.start.as_ref()).filter(|_| !is_free);
                let value = self.value(value.ok_or_else(|| component.name.fault("this parameter has no value"))?)?;
                Ok(match (value, self.model.names.get(&index), self.model.constants.get(&index)) {
                    (.., Some(known)) => known.clone(),
                    (Value::Real(Expr::Const(value)), Some(name), _) => {
                        Value::Real(parameters::unbounded(variable, name, value))
                    }
                    (Value::Real(value), ..) if !value.variables().is_empty() => {
                        return Err(component.name.fault("this parameter reads something that varies"));
                    }
                    (value, ..) => value,
                })
            }
        }
    }

    /// Solves an equation that is linear in its unknown.
    fn isolate(&mut self, index: usize, left: &Node, right: &Node) -> Parsed<Expr> {
        self.unknown = Some(index);
        let residual = self.real(right)? - self.real(left)?;
        let slope = bounded(-residual.derivative(UNKNOWN), left)?;
        if slope.bind() == Expr::Const(0.0) || slope.variables().contains(&UNKNOWN) || has_step_in_unknown(&residual) {
            let fault =
                left.fault(format!("import can't solve this for `{}`", self.model.system.variables[index].unknown()));
            return Err(fault.help("write the value or the derivative alone on one side, in each branch"));
        }
        bounded(residual.substitute(&|id| (id == UNKNOWN).then_some(Expr::Const(0.0))) / slope, left)
    }

    pub(super) fn condition(&mut self, index: usize) -> Parsed<bool> {
        self.truth(&self.model.system.conditions[index])
    }

    /// The first branch of a when-equation with a condition that has just become true.
    fn due(&mut self, when: usize) -> Parsed<Option<&'a Branch>> {
        for branch in &self.model.system.whens[when] {
            if self.rises(branch)? {
                return Ok(Some(branch));
            }
        }
        Ok(None)
    }

    fn rises(&mut self, branch: &Branch) -> Parsed<bool> {
        for index in branch.conditions.clone() {
            if self.before.conditions.get(index) != Some(&true) && self.condition(index)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What the due branches assign to the automaton's variables, outputs aside.
    pub(super) fn assignments(&mut self) -> Parsed<Assignments> {
        for Conflict { branches: [one, other], fault } in &self.model.conflicts {
            if self.rises(one)? && self.rises(other)? {
                return Err(fault.clone());
            }
        }
        let mut assignments = Assignments::new();
        for when in 0..self.model.system.whens.len() {
            for (index, value) in self.due(when)?.iter().flat_map(|branch| &branch.values) {
                if let Some(id) = self.model.ids[*index].filter(|id| self.model.kept.contains(id)) {
                    assignments.retain(|(earlier, _)| *earlier != id);
                    assignments.push((id, self.real(value)?));
                }
            }
        }
        assignments.sort_by_key(|(id, _)| *id);
        Ok(assignments)
    }

    /// The signal and the dead time of a call of `delay`.
    pub(super) fn delay(&mut self, call: &Node) -> Parsed<(Expr, Expr)> {
        let ([signal, time] | [signal, time, _]) = call.operands.as_slice() else {
            return Err(call.fault("`delay` has the wrong number of arguments"));
        };
        let longest = call.operands.get(2).map(|longest| self.real(longest)).transpose()?;
        let (signal, dead_time) = (self.real(signal)?, self.real(time)?);
        let present = |expr: &Expr| expr.variables().is_empty().then(|| expr.eval(&[]));
        match present(&dead_time) {
            None => Err(time.fault("import reads only a dead time that follows from parameters alone")),
            Some(value) if value < 0.0 || longest.as_ref().and_then(present).is_some_and(|most| value > most) => {
                Err(time.fault(format!("this is {value}, and a dead time lies between 0 and the third argument")))
            }
            Some(_) => Ok((signal, dead_time)),
        }
    }

    fn literal(&self, path: &str) -> Option<Value> {
        let system = self.model.system;
        let local = path.rsplit_once('.').and_then(|(kind, literal)| {
            let class = system.class.classes.iter().find(|class| class.name() == kind)?;
            Some(Value::Literal(class.literals.iter().position(|declared| declared == literal)?, literal.to_owned()))
        });
        local.or_else(|| {
            let constant =
                system.class.expand(path).iter().find_map(|path| match path.strip_prefix("Modelica.Constants.")? {
                    "pi" => Some(std::f64::consts::PI),
                    "e" => Some(std::f64::consts::E),
                    "g_n" => Some(9.80665),
                    "inf" => Some(parameters::INFINITE),
                    "small" => Some(1.0 / parameters::INFINITE),
                    "eps" => Some(f64::EPSILON),
                    _ => None,
                });
            constant.map(|value| Value::Real(Expr::Const(value)))
        })
    }
}

/// Whether a value reads a variable.
pub(super) fn varies(value: &Value) -> bool {
    matches!(value, Value::Real(expr) if !expr.variables().is_empty())
}

/// `sign` has the derivative 0, so an unknown inside it would pass for absent.
fn has_step_in_unknown(expr: &Expr) -> bool {
    match expr {
        Expr::Call(_, argument) => argument.variables().contains(&UNKNOWN),
        Expr::Binary(Op::Min | Op::Max, ..) => expr.variables().contains(&UNKNOWN),
        other => other.operands().any(has_step_in_unknown),
    }
}

impl Scope for Instant<'_> {
    fn name(&mut self, name: &str, node: &Node) -> Parsed<Value> {
        let system = self.model.system;
        match system.find(name) {
            Some(index) if self.unknown == Some(index) && system.variables[index].source != Source::State => {
                Ok(Value::Real(Expr::Var(UNKNOWN)))
            }
            Some(index) => self.current(index),
            None if name == "time" => Ok(Value::Real(Expr::Var(Variables::TIME))),
            None => match self.literal(name).or_else(|| self.world.signal(name).filter(|_| name.contains('.'))) {
                Some(value) => Ok(value),
                None => self.current(system.named(node)?),
            },
        }
    }

    fn operator(&mut self, function: &str, node: &Node) -> Parsed<Option<Value>> {
        let system = self.model.system;
        Ok(Some(match (function, node.operands.as_slice()) {
            ("der", [state]) => match system.named(state)? {
                index if self.unknown == Some(index) => Value::Real(Expr::Var(UNKNOWN)),
                index if system.variables[index].source == Source::State => self.solve(index)?,
                _ => return Err(state.fault("this is no state")),
            },
            ("pre", [signal]) if let Some(value) = signal.name().and_then(|name| self.world.signal(name)) => value,
            ("pre", [variable]) => self.previous(system.named(variable)?, node)?,
            ("edge" | "change", [variable]) => {
                let index = system.named(variable)?;
                let (now, before) = (self.current(index)?, self.previous(index, node)?);
                if varies(&now) {
                    return Err(
                        node.fault(format!("import reads `{function}` only of a variable with a few fixed values"))
                    );
                }
                let differs = match (&now, &before) {
                    (Value::Real(now), Value::Real(before)) => now.bind() != before.bind(),
                    _ => now != before,
                };
                Value::Truth(differs && (function == "change" || now == Value::Truth(true)))
            }
            ("delay", _) => {
                let (signal, time) = self.delay(node)?;
                let late = |id| self.model.delayed.iter().find(|(of, by, _)| *of == id && *by == time);
                if signal.variables().into_iter().any(|id| late(id).is_none()) {
                    return Err(node.fault("import does not read `delay` here"));
                }
                Value::Real(signal.substitute(&|id| late(id).map(|(.., delayed)| Expr::Var(*delayed))))
            }
            ("noEvent", [inner]) | ("smooth", [_, inner]) => self.value(inner)?,
            ("Integer", [inner]) => match self.value(inner)? {
                Value::Literal(place, _) => Value::Real(Expr::Const((place + 1) as f64)),
                _ => return Err(inner.fault("this must be a value of an enumeration")),
            },
            ("initial", []) | ("sample", [_, _]) => self
                .world
                .signal(function)
                .ok_or_else(|| node.fault(format!("import does not read `{function}` here")))?,
            _ => match system.class.expand(function).iter().find_map(|path| path.strip_prefix("Modelica.Math.")) {
                Some(plain) => self.value(&node.with(Kind::Call(plain.to_owned()), node.operands.clone()))?,
                None => return Ok(None),
            },
        }))
    }

    fn decide(&mut self, inequality: Inequality, node: &Node) -> Parsed<bool> {
        if inequality.value.variables().contains(&UNKNOWN) {
            return Err(node.fault("this condition reads what its own equation determines"));
        }
        self.world.decide(inequality, node)
    }

    fn rely_on(&mut self, expr: &Expr) {
        self.model.structural.borrow_mut().extend(expr.parameters().into_iter().map(|each| each.name.clone()));
    }

    fn definition(&self, name: &str) -> Option<Node> {
        let (left, right) = self.model.system.variables[self.model.system.find(name)?].equation.as_ref()?;
        (left.name() == Some(name)).then(|| right.clone())
    }

    fn value(&mut self, node: &Node) -> Parsed<Value> {
        if self.levels >= MOST_LEVELS {
            return Err(node.fault(format!("definitions are nested more than {MOST_LEVELS} levels deep here")));
        }
        self.levels += 1;
        let value = evaluate(self, node);
        self.levels -= 1;
        value
    }
}
