//! Results as CSV files.

use std::io::{self, Write};

use rayon::prelude::*;

use crate::learn::Learned;
use crate::simulate::Run;
use crate::trace::Runs;
use crate::{Automaton, Trace};

/// The rows that one thread prints at a time, and how many such chunks are held before they are written.
const CHUNK_ROWS: usize = 4096;
const CHUNKS_HELD: usize = 32;

/// Writes `run.csv`: for each row of the scenarios, the time as they have it, each state and output, and the mode.
///
/// `runs` has the run of each scenario. They come from one file, and rows are written in its order.
pub fn write_runs(automaton: &Automaton, scenarios: &[Trace], runs: &[Run], out: &mut dyn Write) -> io::Result<()> {
    let predicted = automaton.variables.predicted();
    let has_ids = scenarios.iter().any(|scenario| scenario.run.is_some());
    out.write_all(&run_header(automaton, scenarios, has_ids))?;
    let write_row = |text: &mut Vec<u8>, (index, row): (usize, usize)| {
        let (scenario, run) = (&scenarios[index], &runs[index]);
        match scenario.stamp(row) {
            Some(stamp) => push_text(text, &stamp),
            None => push_number(text, scenario.time()[row]),
        }
        predicted.iter().for_each(|id| push_number(text, run.trace.column(*id)[row]));
        if has_ids {
            push_text(text, scenario.run.as_deref().unwrap_or_default());
        }
        push_text(text, run.modes[row].map_or("", |mode| &automaton.modes[mode.0].name));
        end_line(text);
    };
    let mut order = Vec::new();
    if scenarios.len() > 1 {
        order.extend(
            scenarios.iter().enumerate().flat_map(|(i, scenario)| (0..scenario.rows()).map(move |row| (i, row))),
        );
        order.sort_by_key(|(index, row)| scenarios[*index].file_row(*row));
    }
    let rows = runs.iter().map(|run| run.trace.rows()).sum();
    let print = |first: &usize| {
        let mut text = Vec::new();
        (*first..(first + CHUNK_ROWS).min(rows))
            .for_each(|n| write_row(&mut text, order.get(n).copied().unwrap_or((0, n))));
        text
    };
    for firsts in (0..rows).step_by(CHUNK_ROWS).collect::<Vec<_>>().chunks(CHUNKS_HELD) {
        let chunks = if let [only] = firsts { vec![print(only)] } else { firsts.par_iter().map(print).collect() };
        chunks.iter().try_for_each(|chunk| out.write_all(chunk))?;
    }
    Ok(())
}

/// Writes `segments.csv` for a model that was learned from `traces`. Rows have their numbers in the files.
pub fn write_segments(learned: &Learned, traces: &[Trace], out: &mut dyn Write) -> io::Result<()> {
    let columns = if traces.iter().any(|trace| trace.run.is_some()) { 6 } else { 5 };
    out.write_all(&line(&["trace", "first_row", "last_row", "mode", "location", "run"][..columns]))?;
    learned.segments.iter().try_for_each(|segment| {
        let (trace, automaton) = (&traces[segment.trace], &learned.automaton);
        let [first, last] = [segment.first_row, segment.last_row].map(|row| trace.file_row(row).to_string());
        let (mode, location) = (&automaton.modes[segment.mode.0], &automaton.locations[segment.location.0]);
        let run = trace.run.clone().unwrap_or_default();
        out.write_all(&line(&[&trace.name, &first, &last, &mode.name, &location.name, &run][..columns]))
    })
}

fn run_header(automaton: &Automaton, scenarios: &[Trace], has_ids: bool) -> Vec<u8> {
    let variables = &automaton.variables;
    let mut names: Vec<_> = variables.predicted().into_iter().filter_map(|id| variables[id].column.clone()).collect();
    let unused = |name: &str, names: &[String]| {
        let mut longer = (0..).map(|count| format!("{name}{}", "_".repeat(count)));
        longer.find(|name| !names.contains(name)).unwrap_or_default()
    };
    names.insert(0, unused(scenarios.first().and_then(Trace::time_name).unwrap_or("time"), &names));
    if has_ids {
        names.push(unused(if let Some(Runs::By(name)) = &automaton.layout.runs { name } else { "run" }, &names));
    }
    names.push(unused("mode", &names));
    line(&names)
}

fn line(cells: &[impl AsRef<str>]) -> Vec<u8> {
    let mut text = Vec::new();
    cells.iter().for_each(|cell| push_text(&mut text, cell.as_ref()));
    end_line(&mut text);
    text
}

/// Appends a cell and a comma. The number reads back exactly, and NaN is a blank cell.
#[inline]
fn push_number(text: &mut Vec<u8>, number: f64) {
    if number.is_finite() {
        let mut buffer = zmij::Buffer::new();
        let digits = buffer.format_finite(number);
        text.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
    }
    text.push(b',');
}

/// Appends a cell, quoted if need be, and a comma.
#[inline]
pub(crate) fn push_text(text: &mut Vec<u8>, cell: &str) {
    if cell.starts_with(['#', '%']) || cell.bytes().any(|byte| b",\"\r\n".contains(&byte)) {
        text.extend_from_slice(format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes());
    } else {
        text.extend_from_slice(cell.as_bytes());
    }
    text.push(b',');
}

/// Turns the last cell's comma into a line end.
#[inline]
fn end_line(text: &mut Vec<u8>) {
    text.pop();
    text.push(b'\n');
}
