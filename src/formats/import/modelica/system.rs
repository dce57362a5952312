//! A model as a system of equations, in which each unknown has the one equation that gives it.

use std::collections::HashMap;

use super::class::{Class, Component, Equation};
use super::types::{Attributes, Type};
use crate::fault::{Parsed, listed};
use crate::formats::interchange::syntax::{Kind, Node};
use crate::limits;

/// An if-equation repeats its conditions for each equation in it, and nested ones multiply that.
const MOST_NODES_IN_AN_IF: usize = 100_000;
/// Variables that are no parameters. Matching them with equations costs their square.
const MOST_VARIABLES: usize = 10 * limits::VARIABLES;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Source {
    Parameter,
    Input,
    /// It stands in a `der`.
    State,
    Equation,
    /// The when-equation with this index assigns it.
    When(usize),
}

#[derive(Debug)]
pub(super) struct Variable<'a> {
    pub(super) component: &'a Component,
    pub(super) kind: Type<'a>,
    pub(super) source: Source,
    pub(super) is_output: bool,
    /// An initial equation sets `start` and `fixed` among them.
    pub(super) attributes: Attributes<'a>,
    /// The equation that gives its value or, for a state, its derivative.
    pub(super) equation: Option<(Node, Node)>,
}

/// A `when` or an `elsewhen`.
#[derive(Debug)]
pub(super) struct Branch {
    /// Indices into [`System::conditions`]. The branch is due when one of them becomes true.
    pub(super) conditions: std::ops::Range<usize>,
    /// The new value of each variable that it assigns or restarts.
    pub(super) values: Vec<(usize, Node)>,
}

pub(super) struct System<'a> {
    pub(super) class: &'a Class,
    pub(super) variables: Vec<Variable<'a>>,
    index: HashMap<&'a str, usize>,
    pub(super) whens: Vec<Vec<Branch>>,
    pub(super) conditions: Vec<Node>,
    /// The equations for inputs of nested blocks, each with the `when` condition that it stands under.
    pub(super) block_inputs: Vec<(Node, Node, Option<Node>)>,
}

impl Variable<'_> {
    /// What its equation determines, as it is written.
    pub(super) fn unknown(&self) -> String {
        let name = self.component.name();
        if self.source == Source::State { format!("der({name})") } else { name.to_owned() }
    }
}

impl<'a> System<'a> {
    /// `blocks` are the components that the caller gives a meaning.
    pub(super) fn new(class: &'a Class, blocks: &[&str]) -> Parsed<Self> {
        class.unread.clone().map_or(Ok(()), Err)?;
        let (variables, index, whens, conditions, block_inputs) = Default::default();
        let mut system = Self { class, variables, index, whens, conditions, block_inputs };
        class.components.iter().try_for_each(|component| system.declare(component, blocks))?;
        let bound = system.variables.iter().filter(|variable| variable.source == Source::Equation);
        let mut equations: Vec<_> =
            bound.filter_map(|each| Some((each.component.name.clone(), each.component.binding.clone()?))).collect();
        for equation in &class.equations {
            match equation {
                Equation::When(branches) => system.add_when(branches)?,
                other => equations.extend(pairs(std::slice::from_ref(other))?),
            }
        }
        equations.retain(|(left, right)| !system.take_block_input(left, right, None));
        system.find_states(&equations)?;
        system.assign(equations)?;
        class.initial.iter().try_for_each(|equation| system.add_initial(equation))?;
        system.check_names()?;
        Ok(system)
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.index.get(name).copied()
    }

    /// The variable that a node names.
    pub(super) fn named(&self, node: &Node) -> Parsed<usize> {
        let name = node.name().ok_or_else(|| node.fault("this must be the name of a variable"))?;
        let known = self.variables.iter().map(|variable| variable.component.name());
        self.find(name).ok_or_else(|| node.fault(format!("`{name}` is not declared")).suggest(name, known))
    }

    /// Every expression of the equations and when-equations.
    pub(super) fn expressions(&self) -> impl Iterator<Item = &Node> {
        let equations = self.variables.iter().flat_map(|variable| &variable.equation);
        let assigned = self.whens.iter().flatten().flat_map(|branch| &branch.values).map(|(_, value)| value);
        let block_inputs = self.block_inputs.iter().map(|(_, right, _)| right);
        self.conditions
            .iter()
            .chain(equations.flat_map(|(left, right)| [left, right]))
            .chain(assigned)
            .chain(block_inputs)
    }

    /// Every call of a function in those.
    pub(super) fn calls(&self, function: &str) -> Vec<&Node> {
        let mut calls = Vec::new();
        for expression in self.expressions() {
            expression.walk(&mut |node| (calls.extend(node.call(function).map(|_| node)), true).1);
        }
        calls
    }

    fn declare(&mut self, component: &'a Component, blocks: &[&str]) -> Parsed<()> {
        let is_block = blocks.contains(&component.name());
        let (kind, attributes) = Attributes::of(component, self.class);
        let kind = kind.or(is_block.then_some(Type::Other)).ok_or_else(|| {
            let fault = component
                .type_name
                .fault(format!("import does not read components of type `{}`", component.type_name()));
            fault.help("it reads a single model, with variables of type Real, Integer, Boolean or an enumeration")
        })?;
        if let Some(prefix) = ["flow", "stream", "outer"].into_iter().find(|prefix| attributes.has(prefix)) {
            return Err(component.name.fault(format!("import does not read `{prefix}` variables")));
        }
        let from_block = component.binding.as_ref().and_then(Node::name).and_then(|path| path.split_once(".input"));
        let source = if is_block || attributes.has("parameter") || attributes.has("constant") {
            Source::Parameter
        } else if from_block.is_some_and(|(block, _)| blocks.contains(&block))
            || (attributes.has("input") && component.binding.is_none())
        {
            Source::Input
        } else {
            Source::Equation
        };
        if self.index.insert(component.name(), self.variables.len()).is_some() {
            return Err(component.name.fault(format!("`{}` is declared twice", component.name())));
        }
        let is_output = attributes.has("output");
        self.variables.push(Variable { component, kind, source, is_output, attributes, equation: None });
        Ok(())
    }

    fn take_block_input(&mut self, left: &Node, right: &Node, condition: Option<&Node>) -> bool {
        let block = left.name().and_then(|path| self.find(path.split_once('.')?.0));
        let is_input = block.is_some_and(|block| self.variables[block].kind == Type::Other);
        self.block_inputs.extend(is_input.then(|| (left.clone(), right.clone(), condition.cloned())));
        is_input
    }

    fn add_when(&mut self, branches: &[(Node, Vec<Equation>)]) -> Parsed<()> {
        let (index, mut when) = (self.whens.len(), Vec::new());
        for (condition, body) in branches {
            let first = self.conditions.len();
            self.conditions.extend(if condition.kind == Kind::List {
                condition.operands.clone()
            } else {
                vec![condition.clone()]
            });
            let mut values = Vec::new();
            for (left, right) in pairs(body)? {
                if self.take_block_input(&left, &right, Some(condition)) {
                    continue;
                }
                let restarted = left.call("reinit").and_then(<[Node]>::first);
                let variable = self.named(restarted.unwrap_or(&left))?;
                let source = if restarted.is_some() { Source::State } else { Source::When(index) };
                let current_source = &mut self.variables[variable].source;
                if ![Source::Equation, source].contains(current_source)
                    || values.iter().any(|(other, _)| *other == variable)
                {
                    return Err(left.fault("this variable already has its value from elsewhere"));
                }
                *current_source = source;
                values.push((variable, right));
            }
            when.push(Branch { conditions: first..self.conditions.len(), values });
        }
        self.whens.push(when);
        Ok(())
    }

    fn find_states(&mut self, equations: &[(Node, Node)]) -> Parsed<()> {
        let mut rates = Vec::new();
        for side in equations.iter().flat_map(|(left, right)| [left, right]) {
            side.walk(&mut |node| {
                rates.extend(node.call("der").and_then(<[Node]>::first));
                true
            });
        }
        for argument in rates {
            let index = self.named(argument)?;
            let variable = &mut self.variables[index];
            if variable.kind != Type::Real || ![Source::Equation, Source::State].contains(&variable.source) {
                return Err(argument.fault("only a Real that equations determine has a derivative here"));
            }
            variable.source = Source::State;
        }
        match self.variables.iter().filter(|variable| variable.source != Source::Parameter).nth(MOST_VARIABLES) {
            Some(variable) => {
                Err(variable.component.name.fault(format!("a model has at most {MOST_VARIABLES} variables")))
            }
            None => Ok(()),
        }
    }

    /// The variables whose value or derivative an equation could give.
    fn unknowns(&self, (left, right): &(Node, Node)) -> Parsed<Vec<usize>> {
        let (mut found, mut undeclared) = (Vec::new(), None);
        for side in [left, right] {
            side.walk(&mut |node| {
                found.extend(node.call_on_name("der").and_then(|name| self.find(name)));
                let variable = node.name().and_then(|name| self.find(name));
                found.extend(variable.filter(|variable| self.variables[*variable].source == Source::Equation));
                if node.name().is_some_and(|name| {
                    variable.is_none() && !name.contains('.') && name != "time" && self.class.expand(name) == [name]
                }) {
                    undeclared.get_or_insert(node);
                }
                node.call("pre").is_none()
            });
        }
        undeclared.map(|node| self.named(node)).transpose()?;
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    /// Gives each equation to its one unknown that no other has been given, until all are used.
    fn assign(&mut self, equations: Vec<(Node, Node)>) -> Parsed<()> {
        let mut open =
            equations.into_iter().map(|each| Ok((self.unknowns(&each)?, each))).collect::<Parsed<Vec<_>>>()?;
        while let Some(next) = open.iter().position(|(unknowns, _)| unknowns.len() <= 1) {
            let (unknowns, equation) = open.remove(next);
            let Some(&solved) = unknowns.first() else {
                let fault = equation.0.fault("this equation has nothing left to determine");
                return Err(fault
                    .help("a state needs an equation for its derivative, and each other variable one for its value"));
            };
            self.variables[solved].equation = Some(equation);
            open.iter_mut().for_each(|(unknowns, _)| unknowns.retain(|unknown| *unknown != solved));
        }
        if let Some((unknowns, (left, _))) = open.first() {
            let names: Vec<_> = unknowns.iter().map(|each| format!("`{}`", self.variables[*each].unknown())).collect();
            let fault = left.fault(format!("this equation leaves {} undetermined", listed(&names, "and")));
            return Err(
                fault.help("an equation is missing, or several must be solved together, which import does not do")
            );
        }
        let lacks =
            |each: &&Variable| matches!(each.source, Source::State | Source::Equation) && each.equation.is_none();
        match self.variables.iter().find(lacks) {
            Some(each) if each.source == Source::State => {
                Err(each.component.name.fault("`reinit` needs a state, and this has no derivative"))
            }
            Some(each) => Err(each.component.name.fault("no equation determines this variable")),
            None => Ok(()),
        }
    }

    fn add_initial(&mut self, equation: &'a Equation) -> Parsed<()> {
        let (place, value) = match equation {
            Equation::Equal(left, right) => (left, Some(right)),
            Equation::Call(call) => (call, None),
            Equation::If(branches) | Equation::When(branches) => (&branches[0].0, None),
        };
        let variable = place.name().or(place.call_on_name("pre")).and_then(|name| self.find(name));
        let has_start = |index: &usize| {
            matches!(self.variables[*index].source, Source::State | Source::When(_)) || place.name().is_none()
        };
        match (variable.filter(has_start), value) {
            (Some(variable), Some(value)) => {
                let attributes = &mut self.variables[variable].attributes;
                (attributes.start, attributes.fixed) =
                    (Some(value.clone()), Some(value.with(Kind::Truth(true), Vec::new())));
            }
            _ => return Err(place.fault("import reads only initial equations of the form `state = value`")),
        }
        Ok(())
    }

    /// Refuses a function or a variable of the model's that hides one of the language's.
    fn check_names(&self) -> Parsed<()> {
        if let Some(time) = self.find("time") {
            let fault =
                self.variables[time].component.name.fault("tools disagree on whether this hides the built-in `time`");
            return Err(fault.help("rename it"));
        }
        let is_foreign = |function: &str| {
            let first = function.split('.').next().unwrap_or(function);
            let imports_it = |(name, path): &(String, String)| name == first && !path.starts_with("Modelica");
            self.class.classes.iter().any(|nested| nested.name() == first) || self.class.imports.iter().any(imports_it)
        };
        let components = self.class.components.iter().flat_map(|component| &component.binding);
        let starts = self.variables.iter().flat_map(|variable| &variable.attributes.start);
        let is_call = |node: &Node| matches!(&node.kind, Kind::Call(function) if is_foreign(function));
        match self.expressions().chain(components).chain(starts).find_map(|node| node.find(&is_call)) {
            Some(call) => {
                let fault = call.fault("import does not read functions that the model defines or imports");
                Err(fault.help("write its formula out here"))
            }
            None => Ok(()),
        }
    }
}

/// Equations as left and right sides. `reinit(x, value)` has the left side `reinit(x)`.
fn pairs(equations: &[Equation]) -> Parsed<Vec<(Node, Node)>> {
    let mut found = Vec::new();
    for equation in equations {
        match equation {
            Equation::Equal(left, right) => found.push((left.clone(), right.clone())),
            Equation::Call(call) => match (&call.kind, call.call("reinit")) {
                (_, Some([state, value])) => {
                    found.push((call.with(call.kind.clone(), vec![state.clone()]), value.clone()))
                }
                (Kind::Call(name), _) if name == "assert" => {}
                (Kind::Call(name), _) => return Err(call.fault(format!("import does not read this use of `{name}`"))),
                _ => return Err(call.fault("this is no equation: it has no `=`")),
            },
            Equation::If(branches) => found.extend(merge(branches)?),
            Equation::When(branches) => {
                return Err(branches[0].0.fault("import does not read a `when` inside an `if` or a `when`"));
            }
        }
    }
    Ok(found)
}

/// An if-equation as equations between if-expressions.
fn merge(branches: &[(Node, Vec<Equation>)]) -> Parsed<Vec<(Node, Node)>> {
    let mut bodies = branches.iter().map(|(_, body)| pairs(body)).collect::<Parsed<Vec<_>>>()?;
    let (place, mut merged, mut size) = (&branches[0].0, Vec::new(), 0);
    let is_restart = |left: &Node| left.call("reinit").is_some();
    while let Some((key, _)) = bodies.iter().flatten().next().cloned() {
        let in_all: Vec<_> = bodies.iter().flatten().map(|(left, _)| left.clone()).collect();
        let mut sides = [Vec::new(), Vec::new()];
        for ((condition, _), body) in branches.iter().zip(&mut bodies) {
            let is_lone = |left: &Node| {
                !is_restart(left) && in_all.iter().filter(|other| *other == left).count() < branches.len()
            };
            let same = body.iter().position(|(left, _)| *left == key);
            let (left, right) =
                match same.or_else(|| body.iter().position(|(left, _)| !is_restart(&key) && is_lone(left))) {
                    Some(index) => body.remove(index),
                    None if is_restart(&key) => (key.clone(), key.with(Kind::Call("pre".into()), key.operands.clone())),
                    None => {
                        return Err(place
                            .fault("each branch of this `if`, `else` included, needs the same number of equations"));
                    }
                };
            sides[0].extend([condition.clone(), left]);
            sides[1].extend([condition.clone(), right]);
        }
        let is_uniform = sides[0].iter().skip(1).step_by(2).all(|left| *left == key);
        let [left, right] = sides.map(|mut cases| {
            cases.remove(cases.len() - 2);
            key.with(Kind::If, cases)
        });
        size += in_all.len();
        [&left, &right].iter().for_each(|side| side.walk(&mut |_| (size += 1, true).1));
        if size > MOST_NODES_IN_AN_IF {
            return Err(place.fault("this `if` is too large to import"));
        }
        merged.push((if is_uniform { key } else { left }, right));
    }
    Ok(merged)
}
