//! What the fuzz targets do with a parser's result.

mod mutate;

pub use mutate::mutate;

use modeforge::export::{Options, Target, export};
use modeforge::import::{from_modelica, from_spaceex};
use modeforge::simulate::simulate;
use modeforge::{Automaton, Result, Trace};

/// The FMU is left out, because its export runs a compiler. Its source is that of C.
const TARGETS: [Target; 5] = [Target::SpaceEx, Target::Modelica, Target::Rust, Target::C, Target::Dot];

/// Enough rows for a run to take an edge, and few enough to keep the fuzzer quick.
const ROWS: usize = 4;

/// The value, or nothing once the error's message has been rendered, which has its own ways to fail.
pub fn rendered<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(!error.to_string().is_empty())).ok()
}

/// Splits an input that stands for two files at its first form feed. With none, the first file is empty.
pub fn two_files(input: &[u8]) -> (&[u8], &[u8]) {
    input.iter().position(|byte| *byte == b'\x0c').map_or((&[], input), |at| (&input[..at], &input[at + 1..]))
}

/// Shows, saves, runs and exports an automaton. `choice` picks the one export, since each costs more than a parse.
pub fn exercise(automaton: &Automaton, choice: usize) {
    assert!(!automaton.to_string().is_empty());
    let saved = automaton.to_json();
    let opened = Automaton::from_json(&saved, "saved.json").unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(opened.to_json(), saved);
    run(automaton);
    export_and_import(automaton, TARGETS[choice % TARGETS.len()]);
}

fn run(automaton: &Automaton) {
    let variables = &automaton.variables;
    let time = (0..ROWS).map(|row| row as f64 * automaton.period).collect();
    let signals = variables.iter().filter(|(_, variable)| variable.column.is_some()).map(|(id, variable)| {
        let sample = if variables.inputs().contains(&id) { 1.0 } else { f64::NAN };
        (variable.name.as_str(), vec![sample; ROWS])
    });
    let run = Trace::new("scenario", variables, time, signals).and_then(|trace| simulate(automaton, &trace, None));
    assert!(rendered(run).is_none_or(|run| run.trace.rows() == ROWS));
}

fn export_and_import(automaton: &Automaton, target: Target) {
    let Some(files) = rendered(export(automaton, target, &Options::default(), "Exported")) else { return };
    let text = |file: usize| str::from_utf8(&files[file].bytes).expect("an export is UTF-8");
    let imported = match target {
        Target::Modelica => from_modelica(text(0), "Exported.mo"),
        Target::SpaceEx => from_spaceex(text(0), "Exported.xml", text(1), "Exported.cfg"),
        _ => return,
    };
    imported.unwrap_or_else(|error| panic!("an export does not import: {error}"));
}
