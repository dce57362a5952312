//! The Modelica front end.
//!
//! Both kinds of model are evaluated by the same rules. One that `export` wrote names its locations and edges.
//! In any other, they are found by running the event iteration symbolically.

mod class;
mod events;
mod exported;
mod instant;
mod parameters;
mod reduce;
mod restarts;
mod start;
mod system;
mod types;

use std::collections::BTreeSet;

use super::draft::{Assignments, Draft};
use crate::expr::{Expr, VarId};
use crate::fault::Parsed;
use crate::formats::interchange::evaluate::{Scope, Value};
use crate::formats::interchange::syntax::Node;
use crate::model::{Role, Timing, Variables};
use class::{Class, NOTES};
use instant::{Instant, Model};
pub(super) use parameters::Edit;
use system::{Source, System, Variable};
use types::Type;

/// `has_column` picks the algebraic variables that are outputs even without the prefix.
pub(super) fn read(text: &str, has_column: &dyn Fn(&str) -> bool) -> Parsed<Draft> {
    let class = Class::parse(text)?;
    let (mut system, blocks) = system(&class)?;
    for variable in system.variables.iter_mut().filter(|variable| variable.kind == Type::Real) {
        let is_algebraic = matches!(variable.source, Source::Equation | Source::When(_));
        variable.is_output |= is_algebraic && has_column(variable.component.noted_name("column"));
    }
    match blocks {
        Some(blocks) => exported::read(&system, &blocks),
        None => events::read(&system),
    }
}

/// The edits of `text` that give parameters new values, in the order of the text.
pub(super) fn edits(text: &str, values: &[(&str, f64)]) -> Parsed<Vec<Edit>> {
    parameters::edits(&system(&Class::parse(text)?)?.0, text, values)
}

fn system(class: &Class) -> Parsed<(System<'_>, Option<exported::Blocks<'_>>)> {
    if !class.kinds.iter().any(|kind| ["model", "block", "class"].contains(&kind.as_str())) || class.alias.is_some() {
        return Err(class.name.fault("import reads a single model, and this is none"));
    }
    let blocks = exported::Blocks::find(class)?;
    let names = blocks.as_ref().map(exported::Blocks::names).unwrap_or_default();
    Ok((System::new(class, &names)?, blocks))
}

/// Declares the automaton's variables and their start. `held` are the when-assigned variables that become states.
fn declare(model: &mut Model, held: &BTreeSet<usize>) -> Parsed<Draft> {
    let (system, class) = (model.system, model.system.class);
    let mut draft = Draft::new(class.name(), system.variables.iter().map(|variable| variable.component.name()));
    draft.reserve(model.names.values().cloned());
    let derivatives = hidden_derivatives(system);
    for (index, variable) in system.variables.iter().enumerate() {
        let (component, is_real) = (variable.component, variable.kind == Type::Real);
        let role = match variable.source {
            Source::Input if matches!(variable.kind, Type::Enumeration(_) | Type::Other) => {
                return Err(component.name.fault("an input must be Real, Integer or Boolean"));
            }
            Source::Input => {
                Role::Input { held: component.is_noted("held") || !is_real || variable.attributes.has("discrete") }
            }
            Source::State if derivatives.iter().all(|(_, derivative)| *derivative != index) => Role::State,
            Source::When(_) if held.contains(&index) => Role::State,
            Source::Equation | Source::When(_) if variable.is_output && is_real => Role::Output,
            _ => continue,
        };
        let column = (!component.is_noted("hidden")).then(|| component.noted_name("column"));
        model.ids[index] = Some(draft.add_signal(component.noted_name("name"), column, role));
    }
    for (of, derivative) in derivatives {
        model.ids[derivative] = model.ids[of].map(|of| draft.definition.variables.add_derivative(of));
    }
    model.kept = draft.definition.variables.memory();
    read_experiment(model, &mut draft)?;
    start::set_declared(model, &mut draft)?;
    declare_delays(model, &mut draft)?;
    start::solve_algebraic(model, &mut draft)?;
    model.conflicts = restarts::conflicts(model)?;
    Ok(draft)
}

fn declare_delays(model: &mut Model, draft: &mut Draft) -> Parsed<()> {
    for call in model.system.calls("delay") {
        let refusal =
            || call.fault("import reads `delay` only of inputs, and of formulas over them that have no cases");
        let is_plain = |signal: &Node| model.still(|instant| instant.real(signal)).is_ok();
        if call.operands.first().is_some_and(|signal| !is_plain(signal)) {
            return Err(refusal());
        }
        let (signal, time) = model.still(|instant| instant.delay(call))?;
        for input in signal.variables() {
            if !matches!(draft.definition.variables[input].role, Role::Input { .. }) {
                return Err(refusal());
            }
            let delayed = draft.definition.variables.add_delayed(input, time.clone());
            draft.set_start(delayed, draft.definition.start.values[input.0]);
            model.delayed.push((input, time.clone(), delayed));
        }
    }
    Ok(())
}

/// Each protected state that is the derivative of another, after that other. Result files lack those.
fn hidden_derivatives(system: &System) -> Vec<(usize, usize)> {
    let is_state = |variable: &Variable| variable.source == Source::State;
    let mut pairs = Vec::<(usize, usize)>::new();
    for (mut of, _) in
        system.variables.iter().enumerate().filter(|(_, each)| is_state(each) && !each.component.protected)
    {
        while let Some((left, right)) = &system.variables[of].equation
            && left.call("der").is_some()
            && let Some(next) = exported::outside_pauses(right).name().and_then(|name| system.find(name))
            && is_state(&system.variables[next])
            && system.variables[next].component.protected
            && pairs.iter().all(|(_, known)| *known != next)
        {
            pairs.push((of, next));
            of = next;
        }
    }
    pairs
}

fn read_experiment(model: &Model, draft: &mut Draft) -> Parsed<()> {
    let annotation = &model.system.class.annotation;
    let setting = |name: &str| {
        annotation.nested("experiment", name).map(|node| model.still(|instant| instant.constant(node))).transpose()
    };
    let begins = setting("StartTime")?.unwrap_or(0.0);
    draft.set_start(Variables::TIME, begins);
    if let Some(ends) = setting("StopTime")?.filter(|ends| *ends > begins) {
        draft.horizon = Some(ends - begins);
    }
    draft.period = setting("Interval")?.filter(|interval| *interval > 0.0);
    if let Some(node) = annotation.nested(NOTES, "layout") {
        let layout = serde_json::from_str(node.text().unwrap_or_default());
        draft.definition.layout =
            layout.map_err(|fault| node.fault(format!("this is no layout of trace files: {fault}")))?;
    }
    Ok(())
}

/// The flow that holds after a round: the highest derivative of each state, and each output.
fn flow(model: &Model, draft: &Draft, instant: &mut Instant) -> Parsed<Assignments> {
    let variables = &draft.definition.variables;
    let mut flow = Assignments::new();
    for target in variables.predicted().into_iter().map(|id| variables.flow_target(id)) {
        let Some(index) = index_of(model, target) else { continue };
        let variable = &model.system.variables[index];
        let is_held = matches!(variable.source, Source::When(_)) && model.kept.contains(&target);
        let value = if is_held && draft.definition.timing != Timing::Discrete {
            Value::Real(Expr::Const(0.0))
        } else {
            instant.solve(index)?
        };
        let Value::Real(value) = value else {
            return Err(variable.component.name.fault("its equation must give a number"));
        };
        flow.push((target, value));
    }
    Ok(flow)
}

fn index_of(model: &Model, id: VarId) -> Option<usize> {
    model.ids.iter().position(|mapped| *mapped == Some(id))
}
