//! Graphviz diagrams.

use serde::Serialize;

use super::{File, Target, render};
use crate::formats::names::comment;
use crate::model::LocationId;
use crate::model::show::parameter_text;
use crate::{Automaton, Result};

/// Longer lines of a label are wrapped, since one long equation would stretch the whole diagram.
const LINE: usize = 60;

#[derive(Serialize)]
struct Diagram {
    name: String,
    title: String,
    start: usize,
    locations: Vec<String>,
    edges: Vec<(usize, usize, String)>,
}

pub(super) fn export(automaton: &Automaton) -> Result<Vec<File>> {
    let location = |index: usize| {
        let (name, mode) = (&automaton.locations[index].name, automaton.mode(LocationId(index)));
        let heading = if *name == mode.name { name.clone() } else { format!("{name} (mode {})", mode.name) };
        label([heading].into_iter().chain(mode.flow.iter().map(|equation| automaton.flow_text(equation))))
    };
    let mut edges = Vec::new();
    for from in 0..automaton.locations.len() {
        let has_choice = automaton.edges_from(LocationId(from)).count() > 1;
        for (rank, (_, edge)) in automaton.edges_from(LocationId(from)).enumerate() {
            let priority = if has_choice { format!("{}: ", rank + 1) } else { String::new() };
            let guard = priority + &automaton.guard_text(&edge.guard);
            let reset = edge.reset.iter().map(|equation| automaton.reset_text(equation));
            edges.push((from, edge.to.0, label([guard].into_iter().chain(reset))));
        }
    }
    let parameters = automaton.parameters.iter().map(|parameter| parameter_text(parameter));
    let notes = automaton.variable_notes(&[]).into_iter().chain(parameters);
    let diagram = Diagram {
        name: escape(&automaton.name),
        title: label([format!("{}: {}", automaton.name, automaton.timing_text())].into_iter().chain(notes)),
        start: automaton.start.location.0,
        locations: (0..automaton.locations.len()).map(location).collect(),
        edges,
    };
    Ok(vec![File::main(render(
        Target::Dot,
        &[("dot", include_str!("../../../templates/automaton.dot.jinja"))],
        diagram,
    )?)])
}

/// Lines that are set flush left.
fn label(lines: impl Iterator<Item = String>) -> String {
    let options = textwrap::Options::new(LINE).subsequent_indent("    ").break_words(false);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    let wrap = |line: String| {
        textwrap::wrap(&comment(&line), &options).iter().map(|part| escape(part) + "\\l").collect::<String>()
    };
    lines.map(wrap).collect()
}

/// Graphviz reads escapes and HTML entities in a label.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
