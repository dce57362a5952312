//! `modelDescription.xml`.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};

use super::LOG_CATEGORY;
use crate::Automaton;
use crate::expr::number;
use crate::formats::export::code::Lowered;
use crate::formats::names::{Case, Namer, comment};
use crate::model::{Role, Timing, Variables};

type Attributes = Vec<(&'static str, String)>;
type Xml = Writer<Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Input,
    Output,
    /// A parameter with its bounds.
    Parameter(f64, f64),
    Constant,
}

/// A `ScalarVariable`.
struct Variable {
    name: String,
    reference: usize,
    about: String,
    kind: Kind,
    /// The name of its enumeration. `None` for a real.
    enumeration: Option<&'static str>,
    /// The value of one that the caller may set.
    start: Option<String>,
}

pub(super) fn write(automaton: &Automaton, model: &Lowered, guid: &str) -> io::Result<Vec<u8>> {
    let variables = variables(automaton, model);
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let tool = format!("modeforge {}", env!("CARGO_PKG_VERSION"));
    let head = [("fmiVersion", "2.0"), ("modelName", &automaton.name), ("guid", guid), ("generationTool", &tool)];
    xml.create_element("fmiModelDescription").with_attributes(head).write_inner_content(|xml| {
        capabilities(xml, automaton, &model.prefix)?;
        parent(xml, "TypeDefinitions", Vec::new(), |xml| {
            enumeration(xml, "Location", automaton.locations.iter().map(|location| &location.name))?;
            enumeration(xml, "Mode", automaton.modes.iter().map(|mode| &mode.name))
        })?;
        parent(xml, "LogCategories", Vec::new(), |xml| leaf(xml, "Category", vec![("name", LOG_CATEGORY.to_owned())]))?;
        let start = automaton.start.values[Variables::TIME.0];
        let experiment =
            [("startTime", start), ("stopTime", start + automaton.horizon), ("stepSize", automaton.period)];
        leaf(xml, "DefaultExperiment", experiment.map(|(name, value)| (name, number(value))).to_vec())?;
        parent(xml, "ModelVariables", Vec::new(), |xml| variables.iter().try_for_each(|each| variable(xml, each)))?;
        parent(xml, "ModelStructure", Vec::new(), |xml| structure(xml, automaton, &variables))
    })?;
    Ok(xml.into_inner())
}

/// The references of reals count through the model's states, inputs, outputs and parameters, as the C code expects.
fn variables(automaton: &Automaton, model: &Lowered) -> Vec<Variable> {
    let mut namer = Namer::new(Case::Keep, ["time", "location", "mode"]);
    let names = namer.variables(&automaton.variables);
    let (first_input, first_output) = (model.states.len(), model.states.len() + model.inputs.len());
    let mut variables = Vec::new();
    for (reference, field) in model.states.iter().chain(&model.inputs).chain(&model.outputs).enumerate() {
        let variable = &automaton.variables[field.id];
        let is_input = matches!(variable.role, Role::Input { .. });
        // A state is also a field of the outputs, and an input may be one of the state.
        if (reference < first_input && is_input) || (reference >= first_output && variable.role != Role::Output) {
            continue;
        }
        variables.push(Variable {
            name: names[field.id.0].clone(),
            reference,
            about: comment(variable.column.as_ref().unwrap_or(&variable.name)),
            kind: if is_input { Kind::Input } else { Kind::Output },
            enumeration: None,
            start: (reference < first_output).then(|| number(automaton.start.values[field.id.0])),
        });
    }
    let choice = |name: &str, reference, enumeration, about: &str, start| Variable {
        name: name.into(),
        reference,
        about: about.into(),
        kind: Kind::Output,
        enumeration: Some(enumeration),
        start,
    };
    variables.push(choice(
        "location",
        0,
        "Location",
        "The location",
        Some((automaton.start.location.0 + 1).to_string()),
    ));
    variables.push(choice("mode", 1, "Mode", "The flow that holds", None));
    for (each, reference) in model.parameters.iter().zip(first_output + model.outputs.len()..) {
        let parameter = &each.parameter;
        variables.push(Variable {
            name: namer.name(&parameter.name),
            reference,
            about: comment(&parameter.name),
            kind: if each.is_fixed { Kind::Constant } else { Kind::Parameter(parameter.low, parameter.high) },
            enumeration: None,
            start: Some(number(parameter.value)),
        });
    }
    variables
}

fn capabilities(xml: &mut Xml, automaton: &Automaton, identifier: &str) -> io::Result<()> {
    let attributes = vec![
        ("modelIdentifier", identifier.to_owned()),
        ("canHandleVariableCommunicationStepSize", true.to_string()),
        ("canInterpolateInputs", (automaton.timing != Timing::Discrete).to_string()),
        ("canNotUseMemoryManagementFunctions", true.to_string()),
        ("canGetAndSetFMUstate", true.to_string()),
    ];
    parent(xml, "CoSimulation", attributes, |xml| {
        parent(xml, "SourceFiles", Vec::new(), |xml| leaf(xml, "File", vec![("name", format!("{identifier}.c"))]))
    })
}

fn enumeration<'a>(xml: &mut Xml, name: &str, items: impl Iterator<Item = &'a String>) -> io::Result<()> {
    parent(xml, "SimpleType", vec![("name", name.to_owned())], |xml| {
        parent(xml, "Enumeration", Vec::new(), |xml| {
            let item = |(item, value): (&String, usize)| vec![("name", item.clone()), ("value", value.to_string())];
            items.zip(1..).try_for_each(|each| leaf(xml, "Item", item(each)))
        })
    })
}

fn variable(xml: &mut Xml, variable: &Variable) -> io::Result<()> {
    let (causality, variability) = match variable.kind {
        Kind::Input => ("input", "continuous"),
        Kind::Output => ("output", if variable.enumeration.is_some() { "discrete" } else { "continuous" }),
        Kind::Parameter(..) => ("parameter", "tunable"),
        Kind::Constant => ("local", "constant"),
    };
    let mut attributes = vec![
        ("name", variable.name.clone()),
        ("valueReference", variable.reference.to_string()),
        ("description", variable.about.clone()),
        ("causality", causality.to_owned()),
        ("variability", variability.to_owned()),
    ];
    if variable.kind != Kind::Input && variable.start.is_some() {
        attributes.push(("initial", "exact".to_owned()));
    }
    let declared = variable.enumeration.map(|name| ("declaredType", name.to_owned()));
    let mut details: Attributes =
        declared.into_iter().chain(variable.start.clone().map(|start| ("start", start))).collect();
    if let Kind::Parameter(low, high) = variable.kind {
        let bounds = [("min", low), ("max", high)].into_iter().filter(|(_, bound)| bound.is_finite());
        details.extend(bounds.map(|(name, bound)| (name, number(bound))));
    }
    let kind = if variable.enumeration.is_some() { "Enumeration" } else { "Real" };
    parent(xml, "ScalarVariable", attributes, |xml| leaf(xml, kind, details))
}

/// An output with no `dependencies` may depend on every input at once. The state of a differential equation does not,
/// which spares the caller an algebraic loop.
fn structure(xml: &mut Xml, automaton: &Automaton, variables: &[Variable]) -> io::Result<()> {
    let outputs = || variables.iter().zip(1_usize..).filter(|(variable, _)| variable.kind == Kind::Output);
    let integrates = automaton.timing != Timing::Discrete && !automaton.variables.memory().is_empty();
    parent(xml, "Outputs", Vec::new(), |xml| {
        outputs().try_for_each(|(variable, index)| {
            let independent = integrates && (variable.start.is_some() || variable.enumeration.is_some());
            let dependencies = independent.then(|| ("dependencies", String::new()));
            leaf(xml, "Unknown", [("index", index.to_string())].into_iter().chain(dependencies).collect())
        })
    })?;
    parent(xml, "InitialUnknowns", Vec::new(), |xml| {
        let mut calculated = outputs().filter(|(variable, _)| variable.start.is_none());
        calculated.try_for_each(|(_, index)| leaf(xml, "Unknown", vec![("index", index.to_string())]))
    })
}

fn leaf(xml: &mut Xml, name: &str, attributes: Attributes) -> io::Result<()> {
    xml.create_element(name).with_attributes(borrowed(&attributes)).write_empty().map(drop)
}

fn parent(
    xml: &mut Xml,
    name: &str,
    attributes: Attributes,
    children: impl FnOnce(&mut Xml) -> io::Result<()>,
) -> io::Result<()> {
    xml.create_element(name).with_attributes(borrowed(&attributes)).write_inner_content(children).map(drop)
}

fn borrowed(attributes: &Attributes) -> impl Iterator<Item = (&str, &str)> {
    attributes.iter().map(|(name, value)| (*name, value.as_str()))
}
