//! The Modelica back end. `docs/modelica.md` describes the model that it writes.
//!
//! The model's own equations say what the flows, guards and resets are. A nested block, the same for all models of
//! one timing, decides when an edge is taken: Modelica's `when` alone misses guards that are already true.

mod bench;
mod equations;
mod variables;

use std::collections::HashMap;

use serde::Serialize;

use super::{File, Options, Target, render};
use crate::formats::interchange::{CONTINUOUS_SWITCHING, SAMPLED_SWITCHING, modelica_real as real};
use crate::formats::names::{Case, Namer};
use crate::model::DEFAULT_NAME;
use crate::model::{Start, Timing, Variables};
use crate::{Automaton, Result};
use bench::Bench;
use equations::{Branch, Statement};
use variables::Declaration;

/// Keywords, predefined types, attributes that no enumeration literal may hide, and the built-in names in use.
const RESERVED: &str = "algorithm and annotation block break class connect connector constant constrainedby der \
    discrete each else elseif elsewhen encapsulated end enumeration equation expandable extends external false final \
    flow for function if import impure in initial inner input loop model not operator or outer output package \
    parameter partial protected public pure record redeclare replaceable return stream then true type when while \
    within Real Integer Boolean String Clock StateSelect AssertionLevel ExternalObject Connections Modelica \
    OpenModelica time pre edge reinit sample delay min max sin cos exp log sqrt abs tanh sign Switching Scenario";
const ATTRIBUTES: &str = "quantity min max start fixed";

/// OpenModelica's default limit of 20 event iterations ends long chains. An edge takes two, and may be taken twice.
const ROUNDS_FOR_AN_EDGE: usize = 4;
const SPARE_ROUNDS: usize = 20;

/// The identifiers of one model.
struct Names {
    /// By `VarId`.
    variables: Vec<String>,
    /// By the name in the automaton.
    parameters: HashMap<String, String>,
    modes: Vec<String>,
    locations: Vec<String>,
    mode: String,
    mode_type: String,
    location: String,
    location_type: String,
    switching: String,
    scenario: String,
}

/// Writes one model, and collects its parameters on the way.
struct Writer<'a> {
    automaton: &'a Automaton,
    start: &'a Start,
    bench: Option<&'a Bench>,
    names: Names,
    namer: Namer,
    parameters: Vec<Declaration>,
    /// The inequalities that have a Boolean of their own.
    relations: Vec<Declaration>,
}

#[derive(Serialize)]
struct Context<'a> {
    name: String,
    enumerations: [(String, Vec<String>); 2],
    parameters: Vec<Declaration>,
    public: Vec<Declaration>,
    protected: Vec<Declaration>,
    equations: Vec<Statement>,
    whens: Vec<Vec<Branch>>,
    bench: Option<&'a Bench>,
    start: String,
    stop: String,
    interval: String,
    rounds: usize,
    layout: String,
}

pub(super) fn export(automaton: &Automaton, options: &Options, stem: &str) -> Result<Vec<File>> {
    let bench =
        options.scenario.as_ref().map(|scenario| Bench::new(automaton, scenario, options.warmup)).transpose()?;
    let mut writer = Writer::new(automaton, bench.as_ref());
    writer.declare_named_parameters();
    let (public, protected) = writer.declarations();
    let (equations, whens) = writer.equations();
    let Writer { names, parameters, relations, start, .. } = writer;
    let begins = start.values[Variables::TIME.0];
    let (stop, interval) =
        bench.as_ref().map_or((begins + automaton.horizon, automaton.period), |b| (b.stop, b.interval));
    let context = Context {
        name: model_name(if bench.is_some() || automaton.name == DEFAULT_NAME { stem } else { &automaton.name }),
        enumerations: [(names.mode_type, names.modes), (names.location_type, names.locations)],
        parameters,
        public,
        protected: protected.into_iter().chain(relations).collect(),
        equations,
        whens,
        bench: bench.as_ref(),
        start: real(begins),
        stop: real(stop),
        interval: real(interval),
        rounds: SPARE_ROUNDS + ROUNDS_FOR_AN_EDGE * automaton.edges.len(),
        layout: string(&serde_json::json!(automaton.layout).to_string()),
    };
    let templates = [
        ("model", include_str!("../../../../templates/modelica/model.mo")),
        ("switching", if automaton.timing == Timing::Continuous { CONTINUOUS_SWITCHING } else { SAMPLED_SWITCHING }),
        ("scenario", include_str!("../../../../templates/modelica/scenario.mo")),
    ];
    Ok(vec![File::main(render(Target::Modelica, &templates, context)?)])
}

impl<'a> Writer<'a> {
    fn new(automaton: &'a Automaton, bench: Option<&'a Bench>) -> Self {
        let literals = |wanted: Vec<&String>| {
            let mut namer = Namer::new(Case::Keep, RESERVED.split(' ').chain(ATTRIBUTES.split(' ')));
            wanted.into_iter().map(|name| namer.name(name)).collect()
        };
        let mut namer = Namer::new(Case::Keep, RESERVED.split(' '));
        let mut names = Names {
            variables: namer.variables(&automaton.variables),
            parameters: automaton
                .parameters
                .iter()
                .map(|each| (each.name.clone(), namer.verbatim(&each.name)))
                .collect(),
            modes: literals(automaton.modes.iter().map(|mode| &mode.name).collect()),
            locations: literals(automaton.locations.iter().map(|location| &location.name).collect()),
            mode: namer.name("mode"),
            mode_type: namer.name("Mode"),
            location: namer.name("location"),
            location_type: namer.name("Location"),
            switching: namer.name("switching"),
            scenario: namer.name("scenario"),
        };
        names.variables[Variables::TIME.0] =
            if automaton.timing == Timing::Discrete { format!("{}.now", names.switching) } else { "time".into() };
        names.variables[Variables::DWELL.0] = format!("{}.dwell", names.switching);
        let start = bench.map_or(&automaton.start, |bench| &bench.start);
        Self { automaton, start, bench, names, namer, parameters: Vec::new(), relations: Vec::new() }
    }

    /// Declares a parameter and returns its name.
    fn parameter(&mut self, wanted: &str, value: f64, description: &str) -> String {
        let name = self.namer.name(wanted);
        let declaration = Declaration::new("parameter Real", &name, description);
        self.parameters.push(Declaration { binding: Some(real(value)), ..declaration });
        name
    }
}

/// `wanted` itself if it is legal, since tools look for a model under its file's name.
fn model_name(wanted: &str) -> String {
    let legal = wanted.starts_with(|c: char| !c.is_ascii_digit())
        && wanted.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.split(' ').any(|word| word == wanted && word != "Scenario" && word != "Switching");
    if legal { wanted.to_owned() } else { Namer::new(Case::Keep, RESERVED.split(' ')).name(wanted) }
}

/// A string literal.
fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => literal.extend(['\\', c]),
            '\n' => literal.push_str("\\n"),
            '\r' => literal.push_str("\\r"),
            '\t' => literal.push_str("\\t"),
            c => literal.push(if c.is_control() { ' ' } else { c }),
        }
    }
    literal + "\""
}
