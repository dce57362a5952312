//! Runs as `run.csv`.

use std::io::{self, Write};

use rayon::prelude::*;

use super::Run;
use crate::data::cells::{end_line, line, push_number, push_text};
use crate::data::{Purpose, Runs, measured_in};
use crate::expr::VarId;
use crate::{Automaton, Trace};

/// The rows that one thread prints at a time, and how many such chunks are held before they are written.
const CHUNK_ROWS: usize = 4096;
const CHUNKS_HELD: usize = 32;

/// Writes `run.csv`: for each row of the scenarios, the time as they have it, each state and output, and the mode.
///
/// `runs` has the run of each scenario. They come from one file, and rows are written in its order.
pub fn write_runs(automaton: &Automaton, scenarios: &[Trace], runs: &[Run], out: &mut dyn Write) -> io::Result<()> {
    // Measured signals come first.
    let automaton = &measured_in(automaton, scenarios, Purpose::Scenario).map_err(io::Error::other)?;
    let mut predicted = automaton.variables.predicted();
    predicted.sort_by_key(|id| automaton.variables[*id].column.is_none());
    let has_ids = scenarios.iter().any(|scenario| scenario.run.is_some());
    out.write_all(&run_header(automaton, &predicted, scenarios, has_ids))?;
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

fn run_header(automaton: &Automaton, signals: &[VarId], scenarios: &[Trace], has_ids: bool) -> Vec<u8> {
    let variables = &automaton.variables;
    let mut names: Vec<_> = signals.iter().filter_map(|id| variables[*id].column.clone()).collect();
    let unused = |name: &str, names: &[String]| {
        let mut longer = (0..).map(|count| format!("{name}{}", "_".repeat(count)));
        longer.find(|name| !names.contains(name)).unwrap_or_default()
    };
    for id in &signals[names.len()..] {
        names.push(unused(&variables[*id].name, &names));
    }
    names.insert(0, unused(scenarios.first().and_then(Trace::time_name).unwrap_or("time"), &names));
    if has_ids {
        names.push(unused(if let Some(Runs::By(name)) = &automaton.layout.runs { name } else { "run" }, &names));
    }
    names.push(unused("mode", &names));
    line(&names)
}
