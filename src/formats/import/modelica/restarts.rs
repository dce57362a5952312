//! Refuses the uses of `reinit` on which tools disagree.
//!
//! By the language, each `reinit` of an event sees the old values. OpenModelica runs them one after the other, in an
//! order of its own, and runs that of an `elsewhen` even if an earlier branch is due.

use std::collections::BTreeSet;

use super::instant::Model;
use super::system::{Branch, Source, System};
use super::types::Type;
use crate::fault::Parsed;
use crate::formats::interchange::evaluate::Scope;
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::sets::Literal;
use crate::model::{Comparison, Inequality};

/// Checks the branches whose conditions have just become true, each given with the index of its when-equation.
pub(super) fn check(model: &Model, rising: &[(usize, &Branch)]) -> Parsed<()> {
    let system = model.system;
    for (place, (when, branch)) in rising.iter().enumerate() {
        for (state, value) in restarts(system, branch) {
            let read = read_at_once(system, value);
            for (other_place, (other_when, other)) in rising.iter().enumerate() {
                let changes = |index: usize| restarts(system, other).any(|(changed, _)| *changed == index);
                let clash = read.iter().find(|(index, _)| index != state && changes(*index));
                let is_overruled = other_place < place && other_when == when;
                let fault = match clash {
                    _ if is_overruled
                        && !other.values.iter().any(|(changed, same)| changed == state && same == value) =>
                    {
                        let fault = value.fault("an earlier branch is due at the same instant, and tools disagree on whether this `reinit` acts");
                        fault.help("write conditions that don't become true together")
                    }
                    Some((_, node)) => {
                        let fault = node
                            .fault("another `reinit` changes this state, and tools disagree on which value is read");
                        fault.help("write `pre(...)` for the old value, or repeat the new one")
                    }
                    None if other_place < place
                        && other.values.iter().any(|(changed, other)| changed == state && other != value) =>
                    {
                        value.fault("another `reinit` gives this state a value at the same instant")
                    }
                    None => continue,
                };
                if place == other_place || coincide(model, branch, other) {
                    return Err(fault);
                }
            }
        }
    }
    Ok(())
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

/// Whether two branches wait for the same crossing or tick. Otherwise only chance makes them due together.
fn coincide(model: &Model, a: &Branch, b: &Branch) -> bool {
    let border = |relation: &Node| {
        let [left, right] = relation.operands.as_slice() else { return None };
        let gap = model.still(|instant| Ok(instant.real(left)? - instant.real(right)?)).ok()?;
        Some(Literal::new(Inequality::new(gap.bind(), Comparison::AtLeast, 0.0)))
            .filter(|_| !gap.variables().is_empty())
    };
    let same = |a: &Node, b: &Node| a == b || border(a).zip(border(b)).is_some_and(|(a, b)| a == b || a.faces(&b));
    let (a, b) = (triggers(model.system, a), triggers(model.system, b));
    a.iter().any(|a| b.iter().any(|b| same(a, b)))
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
