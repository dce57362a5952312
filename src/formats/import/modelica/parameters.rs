//! The parameters that keep their names: their bounds, and new values for them in the model's text.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::instant::Model;
use super::system::{Source, System, Variable};
use super::types::Type;
use crate::expr::{Expr, Parameter, number};
use crate::fault::Parsed;
use crate::formats::interchange::evaluate::{Scope, Value};
use crate::formats::interchange::modelica_real;
use crate::formats::interchange::syntax::Node;
use crate::formats::names::{Case, Namer};
use crate::limits;
use crate::syntax::is_identifier;

/// `Modelica.Constants.inf`. A bound of this size is none.
pub(super) const INFINITE: f64 = 1e60;

/// The name in the automaton of each parameter that is a number, by its index.
///
/// The export of a large model has more than an automaton may. The last of them, its coefficients, stay plain numbers.
pub(super) fn names(system: &System) -> HashMap<usize, String> {
    let mut namer = Namer::new(Case::Keep, system.variables.iter().map(|variable| variable.component.name()));
    let numbers = (system.variables.iter().enumerate())
        .filter(|(_, each)| each.source == Source::Parameter && matches!(each.kind, Type::Real | Type::Integer));
    let name = |(index, variable): (usize, &Variable)| {
        let (name, noted) = (variable.component.name(), variable.component.noted_name("name"));
        let is_free = is_identifier(noted) && (noted == name || namer.reserve(noted));
        (index, if is_free { noted.to_owned() } else { namer.name(name) })
    };
    numbers.take(limits::PARAMETERS).map(name).collect()
}

/// Where a parameter's declaration gives its value.
fn written<'a>(variable: &Variable<'a>) -> Option<&'a Node> {
    variable.component.binding.as_ref().or(variable.component.modifiers.value("start"))
}

/// A parameter without its bounds, which may read other parameters.
pub(super) fn unbounded(variable: &Variable, name: &str, value: f64) -> Expr {
    let is_free = variable.kind == Type::Real
        && !["constant", "final"].iter().any(|prefix| variable.attributes.has(prefix))
        && written(variable).and_then(Node::literal).is_some();
    Expr::Param(Arc::new(Parameter { fixed: !is_free, ..Parameter::new(name, value) }))
}

/// The named parameters with their bounds, in the order of their declarations.
pub(super) fn bounded(model: &Model) -> Parsed<Vec<Arc<Parameter>>> {
    let mut named = Vec::new();
    for (index, variable) in model.system.variables.iter().enumerate() {
        let (Some(Value::Real(expr)), Some(name)) = (model.constants.get(&index), model.names.get(&index)) else {
            continue;
        };
        let bound = |node: &Option<Node>, missing: f64| {
            let bound = node.as_ref().map(|node| model.still(|instant| instant.constant(node))).transpose()?;
            Parsed::Ok(bound.filter(|bound| bound.abs() < INFINITE).unwrap_or(missing))
        };
        let low = bound(&variable.attributes.min, f64::NEG_INFINITY)?;
        let high = bound(&variable.attributes.max, f64::INFINITY)?;
        let (value, place) = (expr.eval(&[]), written(variable).unwrap_or(&variable.component.name));
        if value < low || value > high {
            let (side, bound) = if value < low { ("below its `min`", low) } else { ("above its `max`", high) };
            let (name, value, bound) = (variable.component.name(), number(value), number(bound));
            return Err(place.fault(format!("the value of `{name}`, {value}, is {side} of {bound}")));
        }
        if let Expr::Param(parameter) = expr
            && parameter.name == *name
        {
            named.push(Arc::new(Parameter { low, high, ..(**parameter).clone() }));
        }
    }
    Ok(named)
}

/// A span of the model's text, and what replaces it.
pub(crate) type Edit = (Range<usize>, String);

/// The edits of `text` that give parameters new values, in the order of the text.
pub(super) fn edits(system: &System, text: &str, values: &[(&str, f64)]) -> Parsed<Vec<Edit>> {
    let model = Model::new(system)?;
    let indices: HashMap<_, _> = model.names.iter().map(|(index, name)| (name.as_str(), *index)).collect();
    let mut edits = HashMap::new();
    for &(name, value) in values {
        let unknown = || system.class.name.fault(format!("this model has no parameter `{name}`"));
        let index = *indices.get(name).ok_or_else(unknown)?;
        let variable = &system.variables[index];
        let refusal = |cause: &str| variable.component.name.fault(format!("`{name}` can't be set to {value}: {cause}"));
        let parameter = match model.constants.get(&index) {
            Some(Value::Real(Expr::Param(parameter))) if parameter.name == name => parameter,
            _ => return Err(refusal("it has no value apart from other parameters")),
        };
        if !value.is_finite() || value < parameter.low || value > parameter.high {
            return Err(refusal("that is outside its bounds"));
        }
        if variable.kind == Type::Integer && value.fract() != 0.0 {
            return Err(refusal("it is an Integer"));
        }
        if value == parameter.value {
            edits.remove(name);
        } else {
            let node = written(variable).ok_or_else(|| refusal("its type gives its value"))?;
            edits.insert(name, replace(node, text, value));
        }
    }
    let mut edits: Vec<_> = edits.into_values().flatten().collect();
    edits.sort_by_key(|(span, _)| span.start);
    Ok(edits)
}

fn replace(node: &Node, text: &str, value: f64) -> Vec<Edit> {
    let start = node.span.start;
    match node.literal() {
        // A comment may stand between the sign and the digits.
        Some((digits, _)) if text[start..].starts_with(['+', '-']) => {
            let sign = if value < 0.0 { "-" } else { text[start..=start].trim_start_matches('-') };
            vec![(start..start + 1, sign.to_owned()), (digits.span.clone(), modelica_real(value.abs()))]
        }
        _ => vec![(node.span.clone(), modelica_real(value))],
    }
}
