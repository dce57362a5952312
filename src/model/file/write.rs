//! An automaton to the text of a model file.

use serde_json::Value;

use super::format::{self, ByName};
use crate::expr::{Expr, Parameter, VarId, number};
use crate::model::show::guard_with;
use crate::model::{Automaton, Edge, Equation, Inequality, Location, Mode, Role, Variable};

/// An object or a list stays on one line if that is no longer than this.
const LINE_WIDTH: usize = 120;

pub(super) fn write(model: &Automaton) -> String {
    let accuracy = model.accuracy.iter().map(|each| format::Accuracy {
        signal: (&model.variables[each.signal].name).into(),
        noise: each.noise,
        tolerance: each.tolerance,
        free_run: each.free_run,
        deviation: Some(each.deviation).filter(|deviation| *deviation != 0.0),
    });
    let file = format::Model {
        format: format::FORMAT.to_owned(),
        version: format::VERSION,
        name: model.name.clone(),
        timing: model.timing,
        period: model.period,
        horizon: model.horizon,
        layout: model.layout.clone(),
        parameters: model.parameters.iter().map(|each| parameter(each)).collect(),
        variables: listed(model).map(|(_, each)| variable(each)).collect(),
        modes: model.modes.iter().map(|each| mode(model, each)).collect(),
        locations: model.locations.iter().map(|each| location(model, each)).collect(),
        edges: model.edges.iter().map(|each| edge(model, each)).collect(),
        start: format::Start {
            location: (&model.locations[model.start.location.0].name).into(),
            values: by_name(model, &model.start.values),
        },
        accuracy: accuracy.collect(),
    };
    laid_out(&serde_json::to_value(file).expect("every key is a string"), "", 0) + "\n"
}

/// The variables, each name once. Two delayed inputs become one when their dead times are bound to one number.
fn listed(model: &Automaton) -> impl Iterator<Item = (VarId, &Variable)> {
    let variables = &model.variables;
    variables.iter().filter(|(id, each)| each.delay.is_none() || variables.find(&each.name) == Some(*id))
}

fn by_name<T: Copy>(model: &Automaton, values: &[T]) -> ByName<T> {
    ByName(listed(model).filter_map(|(id, variable)| Some(((&variable.name).into(), *values.get(id.0)?))).collect())
}

fn parameter(parameter: &Parameter) -> format::Parameter {
    let Parameter { ref name, value, low, high, fixed, standard_error } = *parameter;
    let [min, max] = [low, high].map(|bound| bound.is_finite().then_some(bound));
    format::Parameter { name: name.into(), value, min, max, fixed, standard_error }
}

fn variable(variable: &Variable) -> format::Variable {
    let role = match variable.role {
        Role::Time => format::Role::Time,
        Role::Dwell => format::Role::Dwell,
        Role::State => format::Role::State,
        Role::Output => format::Role::Output,
        Role::Input { held: false } => format::Role::Input,
        Role::Delayed { .. } => format::Role::Delayed,
        Role::Input { held: true } => format::Role::HeldInput,
        Role::Derivative { .. } => format::Role::Derivative,
        Role::Past { .. } => format::Role::Past,
    };
    format::Variable {
        name: (&variable.name).into(),
        role,
        column: variable.column.clone(),
        hidden: variable.is_hidden(),
    }
}

fn equation(model: &Automaton, left: &str, sign: &str, equation: &Equation) -> format::Equation {
    format::Equation {
        equation: format!("{left} {sign} {}", model.variables.print(&equation.value)).into(),
        standard_errors: equation.standard_errors.clone(),
        deviation: Some(equation.deviation).filter(|deviation| *deviation != 0.0),
    }
}

fn mode(model: &Automaton, mode: &Mode) -> format::Mode {
    let flow =
        mode.flow.iter().map(|each| equation(model, &model.variables.flow_side(each.target, model.timing), "=", each));
    format::Mode { name: mode.name.clone(), flow: flow.collect() }
}

fn location(model: &Automaton, location: &Location) -> format::Location {
    let seen = by_name(model, &location.seen.iter().map(|bounds| [bounds.low, bounds.high]).collect::<Vec<_>>());
    format::Location {
        name: (&location.name).into(),
        mode: (&model.modes[location.mode.0].name).into(),
        seen: Some(seen).filter(|seen| !seen.0.is_empty()),
    }
}

fn edge(model: &Automaton, edge: &Edge) -> format::Edge {
    let exact = |each: &Inequality| {
        let (left, right) = each.sides();
        let right = if let Expr::Const(threshold) = right { number(threshold) } else { model.variables.print(&right) };
        format!("{} {} {right}", model.variables.print(&left), each.comparison.symbol())
    };
    format::Edge {
        from: (&model.locations[edge.from.0].name).into(),
        to: (&model.locations[edge.to.0].name).into(),
        guard: guard_with(&edge.guard, exact).into(),
        standard_errors: if_any_known(edge.guard.inequalities().map(|each| each.standard_error).collect()),
        deviations: if_any_known(edge.guard.inequalities().map(|each| each.deviation).collect()),
        reset: edge.reset.iter().map(|each| equation(model, &model.variables[each.target].name, ":=", each)).collect(),
        switches: edge.switches,
    }
}

fn if_any_known<T: Default + PartialEq>(figures: Vec<T>) -> Vec<T> {
    if figures.iter().all(|figure| *figure == T::default()) { Vec::new() } else { figures }
}

/// JSON with short objects and lists on one line. `used` is the width of the key before it.
fn laid_out(value: &Value, indent: &str, used: usize) -> String {
    let inner = format!("{indent}  ");
    let (open, close, items): (_, _, Vec<String>) = match value {
        Value::Array(items) => ('[', ']', items.iter().map(|item| laid_out(item, &inner, 0)).collect()),
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| {
                let key = format!("{}: ", Value::from(key.as_str()));
                format!("{key}{}", laid_out(value, &inner, key.len()))
            };
            ('{', '}', fields.iter().map(field).collect())
        }
        scalar => return scalar.to_string(),
    };
    let line = format!("{open}{}{close}", items.join(", "));
    let lists_records = value.get(1).is_some_and(Value::is_object);
    if items.is_empty() || !lists_records && !line.contains('\n') && indent.len() + used + line.len() < LINE_WIDTH {
        return line;
    }
    format!("{open}\n{inner}{}\n{indent}{close}", items.join(&format!(",\n{inner}")))
}
