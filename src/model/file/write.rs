//! A network to the text of a model file.

use serde_json::Value;

use super::format::{self, ByName};
use crate::expr::{Expr, Parameter, VarId, number};
use crate::model::show::guard_with;
use crate::model::{Bounds, Edge, Equation, Inequality, Location, Mode, Network, Part, Role, Variable};

/// An object or a list stays on one line if that is no longer than this.
const LINE_WIDTH: usize = 120;

pub(super) fn write(model: &Network) -> String {
    let accuracy = model.accuracy.iter().map(|each| format::Accuracy {
        signal: (&model.variables[each.signal].name).into(),
        noise: each.noise,
        tolerance: each.tolerance,
        free_run: each.free_run,
        deviation: Some(each.deviation).filter(|deviation| *deviation != 0.0),
    });
    let main = model.main_part().map(|each| part(model, each));
    let (modes, locations, edges, location) = match main {
        Some(main) => (Some(main.modes), Some(main.locations), Some(main.edges), Some(main.start)),
        None => Default::default(),
    };
    let file = format::Model {
        format: format::FORMAT.to_owned(),
        version: format::VERSION,
        name: model.name.clone(),
        timing: model.timing,
        period: model.period,
        horizon: model.horizon,
        layout: model.layout.clone(),
        parameters: model.parameters.iter().map(|each| parameter(each)).collect(),
        variables: listed(model).map(|(id, each)| variable(each, model.terms.contains(&id))).collect(),
        flow: flow(model, &model.shared),
        parts: model.parts.iter().filter(|_| modes.is_none()).map(|each| part(model, each)).collect(),
        modes,
        locations,
        edges,
        seen: seen(model, &model.seen),
        start: format::Start { location, values: by_name(model, &model.start) },
        accuracy: accuracy.collect(),
    };
    laid_out(&serde_json::to_value(file).expect("every key is a string"), "", 0) + "\n"
}

/// The variables, each name once. Two delayed inputs become one when their dead times are bound to one number.
fn listed(model: &Network) -> impl Iterator<Item = (VarId, &Variable)> {
    let variables = &model.variables;
    variables.iter().filter(|(id, each)| each.delay.is_none() || variables.find(&each.name) == Some(*id))
}

fn by_name<T: Copy>(model: &Network, values: &[T]) -> ByName<T> {
    ByName(listed(model).filter_map(|(id, variable)| Some(((&variable.name).into(), *values.get(id.0)?))).collect())
}

fn parameter(parameter: &Parameter) -> format::Parameter {
    let Parameter { ref name, value, low, high, fixed, standard_error } = *parameter;
    let [min, max] = [low, high].map(|bound| bound.is_finite().then_some(bound));
    format::Parameter { name: name.into(), value, min, max, fixed, standard_error }
}

fn variable(variable: &Variable, is_term: bool) -> format::Variable {
    let role = match variable.role {
        Role::Time => format::Role::Time,
        Role::Dwell => format::Role::Dwell,
        Role::State => format::Role::State,
        Role::Output if is_term => format::Role::Term,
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
        hidden: variable.is_hidden() && !is_term,
    }
}

fn equation(model: &Network, left: &str, sign: &str, equation: &Equation) -> format::Equation {
    format::Equation {
        equation: format!("{left} {sign} {}", model.variables.print(&equation.value)).into(),
        standard_errors: equation.standard_errors.clone(),
        deviation: Some(equation.deviation).filter(|deviation| *deviation != 0.0),
    }
}

fn flow(model: &Network, flow: &[Equation]) -> Vec<format::Equation> {
    flow.iter().map(|each| equation(model, &model.variables.flow_side(each.target, model.timing), "=", each)).collect()
}

fn seen(model: &Network, seen: &[Bounds]) -> Option<ByName<[f64; 2]>> {
    let ranges: Vec<_> = seen.iter().map(|bounds| [bounds.low, bounds.high]).collect();
    (!seen.is_empty()).then(|| by_name(model, &ranges))
}

fn part(model: &Network, part: &Part) -> format::Part {
    let mode = |mode: &Mode| format::Mode { name: mode.name.clone(), flow: flow(model, &mode.flow) };
    let location = |location: &Location| format::Location {
        name: (&location.name).into(),
        mode: (&part.modes[location.mode.0].name).into(),
        seen: seen(model, &location.seen),
    };
    format::Part {
        name: (&part.name).into(),
        label: part.label.clone(),
        start: (&part.locations[part.start.0].name).into(),
        modes: part.modes.iter().map(mode).collect(),
        locations: part.locations.iter().map(location).collect(),
        edges: part.edges.iter().map(|each| edge(model, part, each)).collect(),
    }
}

fn edge(model: &Network, part: &Part, edge: &Edge) -> format::Edge {
    let exact = |each: &Inequality| {
        let (left, right) = each.sides();
        let right = if let Expr::Const(threshold) = right { number(threshold) } else { model.variables.print(&right) };
        format!("{} {} {right}", model.variables.print(&left), each.comparison.symbol())
    };
    format::Edge {
        from: (&part.locations[edge.from.0].name).into(),
        to: (&part.locations[edge.to.0].name).into(),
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
