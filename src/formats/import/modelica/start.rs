//! The start values of states, which the model may give them directly or through its algebraic variables.

use super::instant::{Instant, Memory, Model, World};
use super::system::{Source, Variable};
use super::types::Type;
use crate::expr::{Expr, VarId};
use crate::fault::Parsed;
use crate::formats::import::draft::Draft;
use crate::formats::interchange::evaluate::{Scope, Value};
use crate::formats::interchange::syntax::Node;
use crate::model::{Inequality, Role, Variables};

/// A start value is met if it is missed by less than this share, which is rounding.
const SAME_VALUE: f64 = 1e-9;

/// Gives each of the automaton's variables the start value of its declaration.
pub(super) fn set_declared(model: &Model, draft: &mut Draft) -> Parsed<()> {
    for (index, id) in model.ids.iter().enumerate().filter_map(|(index, id)| Some((index, (*id)?))) {
        let value = start_value(model, index, draft)?;
        draft.set_start(id, value);
    }
    Ok(())
}

pub(super) fn start_value(model: &Model, index: usize, draft: &Draft) -> Parsed<f64> {
    let variable = &model.system.variables[index];
    let begins = |id: VarId| (id == Variables::TIME).then(|| Expr::Const(draft.definition.start.values[id.0]));
    match model.start(index)? {
        Value::Truth(truth) => Ok(f64::from(truth)),
        Value::Real(value) if let Expr::Const(value) = value.bind().substitute(&begins) => Ok(value),
        _ => Err(variable
            .attributes
            .start
            .as_ref()
            .unwrap_or(&variable.component.name)
            .fault("a start value must follow from parameters alone")),
    }
}

/// A world in which the variables have these values, and no event has come.
struct At<'a>(&'a [f64]);

impl World for At<'_> {
    fn decide(&mut self, inequality: Inequality, _: &Node) -> Parsed<bool> {
        Ok(inequality.holds(self.0))
    }

    fn signal(&self, name: &str) -> Option<Value> {
        ["initial", "sample"].contains(&name).then_some(Value::Truth(name == "initial"))
    }
}

/// Sets the states that are not `fixed`, so that the algebraic variables that are have their start values.
///
/// As in OpenModelica, a state with no start value of its own also follows from a variable that has one.
pub(super) fn solve_algebraic(model: &Model, draft: &mut Draft) -> Parsed<()> {
    let variables = &model.system.variables;
    let is_fixed = |variable: &Variable| match &variable.attributes.fixed {
        Some(fixed) => model.still(|instant| instant.truth(fixed)),
        None => Ok(false),
    };
    let (mut loose, mut fixed, mut guessed) = (Vec::new(), Vec::new(), Vec::new());
    for (index, variable) in variables.iter().enumerate().filter(|(_, each)| each.kind == Type::Real) {
        let has_start = variable.attributes.start.is_some();
        match variable.source {
            Source::State if !is_fixed(variable)? => loose.extend(model.ids[index].map(|id| (id, has_start))),
            Source::Equation if variable.attributes.has("discrete") => {}
            Source::Equation if is_fixed(variable)? => fixed.push(index),
            Source::Equation if has_start => guessed.push(index),
            _ => {}
        }
    }
    if loose.is_empty() {
        return Ok(());
    }
    draft.definition.start.values.resize(draft.definition.variables.count(), 0.0);
    let mut open = Vec::new();
    for index in fixed {
        let residual = residual(model, index, draft)?;
        open.extend(loose.iter().any(|(id, _)| residual.variables().contains(id)).then_some((index, residual)));
    }
    let mut demanded: Vec<_> = open.iter().map(|(index, _)| *index).collect();
    while let Some((next, (state, value))) =
        open.iter().enumerate().find_map(|(next, (_, residual))| Some((next, root(residual, &loose, draft)?)))
    {
        open.remove(next);
        draft.set_start(state, value);
        loose.retain(|(id, _)| *id != state);
    }
    loose.retain(|(_, has_start)| !has_start);
    for index in guessed {
        let Ok(residual) = residual(model, index, draft) else { continue };
        if reads_input(&residual, draft) || !loose.iter().any(|(id, _)| residual.variables().contains(id)) {
            continue;
        }
        demanded.push(index);
        if let Some((state, value)) = root(&residual, &loose, draft) {
            draft.set_start(state, value);
            loose.retain(|(id, _)| *id != state);
        }
    }
    demanded.into_iter().try_for_each(|index| check(model, index, draft))
}

/// Whether a variable has its start value. A state's new start may have changed the case of its equation.
fn check(model: &Model, index: usize, draft: &Draft) -> Parsed<()> {
    let (residual, values) = (residual(model, index, draft)?, &draft.definition.start.values);
    let size: f64 = residual.terms().iter().map(|(coefficient, term)| (coefficient * term.eval(values)).abs()).sum();
    if residual.eval(values).abs() <= SAME_VALUE * size && !reads_input(&residual, draft) {
        return Ok(());
    }
    let fault =
        model.system.variables[index].component.name.fault("import can't tell the states' start from this value");
    Err(fault.help("give the states their start values, and leave this variable without `fixed = true`"))
}

/// An algebraic variable minus its start value, in the case that holds at the start.
fn residual(model: &Model, index: usize, draft: &Draft) -> Parsed<Expr> {
    let memory = Memory { conditions: vec![true; model.system.conditions.len()], ..Memory::default() };
    let (world, name) = (&mut At(&draft.definition.start.values), &model.system.variables[index].component.name);
    // Here `pre` means the start value, and nothing needs to be remembered for it.
    let missed = model.missed.take();
    let value = Instant::new(model, &memory, world).real(name);
    model.missed.replace(missed);
    Ok(value?.bind() - Expr::Const(start_value(model, index, draft)?))
}

/// The one of the `loose` states that `residual` reads and its value where that is 0, if it is linear in the state.
fn root(residual: &Expr, loose: &[(VarId, bool)], draft: &Draft) -> Option<(VarId, f64)> {
    let mut read = residual.variables();
    read.retain(|id| loose.iter().any(|(state, _)| state == id));
    let [state] = read[..] else { return None };
    let (slope, values) = (residual.derivative(state), &draft.definition.start.values);
    let at_zero = residual.substitute(&|id| (id == state).then_some(Expr::Const(0.0)));
    let value = 0.0 - at_zero.eval(values) / slope.eval(values);
    (value.is_finite() && !slope.variables().contains(&state)).then_some((state, value))
}

/// Only a scenario says what an input is at the start.
fn reads_input(expr: &Expr, draft: &Draft) -> bool {
    let is_input = |id: VarId| matches!(draft.definition.variables[id].role, Role::Input { .. } | Role::Delayed { .. });
    expr.variables().into_iter().any(is_input)
}
