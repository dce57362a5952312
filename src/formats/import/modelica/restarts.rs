//! Refuses the uses of `reinit` on which tools disagree.
//!
//! By the language, each `reinit` of an event sees the old values. OpenModelica runs them one after the other, in an
//! order of its own, and runs that of an `elsewhen` even if an earlier branch is due.

use std::collections::BTreeSet;

use super::instant::Model;
use super::system::{Branch, Source, System};
use super::types::Type;
use crate::fault::{Fault, Parsed};
use crate::formats::interchange::evaluate::Scope;
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::sets::Literal;
use crate::model::{Comparison, Inequality};

/// Branches are compared in pairs, and each round of each event looks at those that conflict.
const MOST_BRANCHES: usize = 1000;

/// Two branches that must not be due together, or one that must not be due at all.
pub(super) struct Conflict<'a> {
    pub(super) branches: [&'a Branch; 2],
    pub(super) fault: Fault,
}

/// A branch of a when-equation that has a `reinit`.
struct Restarting<'a> {
    when: usize,
    branch: &'a Branch,
    /// The variables that its new values read without `pre`, other than the state that each is for.
    read: Vec<(usize, &'a Node)>,
    /// What its conditions follow from, each with its border if it has one.
    triggers: Vec<(&'a Node, Option<Literal>)>,
}

pub(super) fn conflicts<'a>(model: &Model<'a>) -> Parsed<Vec<Conflict<'a>>> {
    let system = model.system;
    let has_restart = |when: &[Branch]| when.iter().any(|branch| restarts(system, branch).next().is_some());
    let whens = system.whens.iter().enumerate().filter(|(_, when)| has_restart(when));
    let branches: Vec<_> = whens.flat_map(|(when, all)| all.iter().map(move |branch| (when, branch))).collect();
    if branches.len() > MOST_BRANCHES {
        return Err(system
            .class
            .name
            .fault(format!("the when-equations with a `reinit` may have {MOST_BRANCHES} branches")));
    }
    let all: Vec<_> = branches.into_iter().map(|(when, branch)| Restarting::new(model, when, branch)).collect();
    // Looking at a condition with `pre` in it is no round of an event, so nothing needs to be remembered for it.
    model.missed.take();
    let mut conflicts = Vec::new();
    for (place, one) in all.iter().enumerate() {
        for (other_place, other) in all.iter().enumerate().filter(|(at, other)| *at == place || one.coincides(other)) {
            let is_overruled = other.when == one.when && other_place < place;
            let fault = is_overruled.then(|| one.overruled_by(system, other.branch)).flatten();
            let fault = fault.or_else(|| one.clash(system, other.branch));
            conflicts.extend(fault.map(|fault| Conflict { branches: [one.branch, other.branch], fault }));
        }
        if conflicts.len() > MOST_BRANCHES {
            return Err(conflicts.swap_remove(0).fault);
        }
    }
    Ok(conflicts)
}

impl<'a> Restarting<'a> {
    fn new(model: &Model<'a>, when: usize, branch: &'a Branch) -> Self {
        let system = model.system;
        let others = |(state, value): &'a (usize, Node)| {
            read_at_once(system, value).into_iter().filter(move |(read, _)| read != state)
        };
        let border = |relation: &Node| {
            let ([left, right], Kind::Compare(_)) = (relation.operands.as_slice(), &relation.kind) else { return None };
            let gap = model.still(|instant| Ok(instant.real(left)? - instant.real(right)?)).ok()?;
            (!gap.variables().is_empty()).then(|| Literal::new(Inequality::new(gap.bind(), Comparison::AtLeast, 0.0)))
        };
        let triggers = triggers(system, branch).into_iter().map(|node| (node, border(node))).collect();
        Self { when, branch, read: restarts(system, branch).flat_map(others).collect(), triggers }
    }

    /// Whether both wait for the same crossing or tick. Otherwise only chance makes them due together.
    fn coincides(&self, other: &Self) -> bool {
        self.triggers.iter().any(|(node, border)| {
            let meets = |other: &Literal| border.as_ref().is_some_and(|border| border == other || border.faces(other));
            other.triggers.iter().any(|(same, border)| same == node || border.as_ref().is_some_and(meets))
        })
    }

    fn overruled_by(&self, system: &System, earlier: &Branch) -> Option<Fault> {
        let (_, value) = restarts(system, self.branch).find(|restart| !earlier.values.contains(restart))?;
        let fault = value
            .fault("an earlier branch is due at the same instant, and tools disagree on whether this `reinit` acts");
        Some(fault.help("write conditions that don't become true together"))
    }

    fn clash(&self, system: &System, other: &Branch) -> Option<Fault> {
        let new_value =
            |state: usize| restarts(system, other).find(|(changed, _)| *changed == state).map(|(_, value)| value);
        if let Some((_, node)) = self.read.iter().find(|(state, _)| new_value(*state).is_some()) {
            let fault = node.fault("another `reinit` changes this state, and tools disagree on which value is read");
            return Some(fault.help("write `pre(...)` for the old value, or repeat the new one"));
        }
        let mut values = restarts(system, self.branch);
        let (_, value) = values.find(|(state, value)| new_value(*state).is_some_and(|other| other != value))?;
        Some(value.fault("another `reinit` gives this state a value at the same instant"))
    }
}

fn restarts<'a>(system: &'a System, branch: &'a Branch) -> impl Iterator<Item = &'a (usize, Node)> {
    branch.values.iter().filter(|(index, _)| system.variables[*index].source == Source::State)
}

/// The variables that a node reads without `pre`, each with its place.
fn read_directly<'a>(system: &System, node: &'a Node) -> Vec<(usize, &'a Node)> {
    let mut read = Vec::new();
    node.walk(&mut |node| {
        let index = node.name().and_then(|name| system.find(name));
        read.extend(
            index.filter(|index| system.variables[*index].source != Source::Parameter).map(|index| (index, node)),
        );
        node.call("pre").is_none() && node.call("der").is_none()
    });
    read
}

/// The same, with each algebraic variable that follows from a single other replaced by that, as tools replace it.
fn read_at_once<'a>(system: &System, node: &'a Node) -> Vec<(usize, &'a Node)> {
    let source = |index: &usize| {
        let variable = &system.variables[*index];
        let (left, right) = variable.equation.as_ref().filter(|_| variable.source == Source::Equation)?;
        let read = [left, right].into_iter().flat_map(|side| read_directly(system, side));
        let others: BTreeSet<_> = read.map(|(other, _)| other).filter(|other| other != index).collect();
        others.first().copied().filter(|_| others.len() == 1)
    };
    let origin =
        |index| std::iter::successors(Some(index), source).take(system.variables.len()).last().unwrap_or(index);
    read_directly(system, node).into_iter().map(|(index, node)| (origin(index), node)).collect()
}

/// The relations, clocks and inputs that the conditions of a branch follow from.
fn triggers<'a>(system: &'a System, branch: &Branch) -> Vec<&'a Node> {
    let mut pending: Vec<_> = system.conditions[branch.conditions.clone()].iter().collect();
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(node) = pending.pop() {
        let is_trigger =
            matches!(node.kind, Kind::Compare(_)) || node.call("sample").or(node.call("initial")).is_some();
        found.extend(is_trigger.then_some(node));
        pending.extend(&node.operands);
        let Some(index) = node.name().and_then(|name| system.find(name)) else { continue };
        let variable = &system.variables[index];
        match variable.source {
            Source::Input if variable.kind == Type::Boolean => found.push(node),
            Source::Equation if seen.insert(index) => {
                pending.extend(variable.equation.iter().flat_map(|(a, b)| [a, b]))
            }
            Source::When(when) if seen.insert(index) => {
                pending
                    .extend(system.whens[when].iter().flat_map(|branch| &system.conditions[branch.conditions.clone()]));
            }
            _ => {}
        }
    }
    found
}
