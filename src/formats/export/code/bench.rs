//! The data of a test bench: the warm-up as finished text, and the inputs of each row after it.

use serde::Serialize;

use super::{Lowered, conditioning};
use crate::data::cells::push_text;
use crate::data::{Cubic, Purpose, measured_in};
use crate::estimate::run_file::write_runs;
use crate::model::{Role, Timing};
use crate::simulate::Outset;
use crate::{Automaton, Result, Trace};

#[derive(Serialize)]
pub(super) struct Bench {
    /// The header and the warm-up rows, as string literals.
    lines: Vec<String>,
    /// The cell with the id of the run and its comma, if there is one, as a string literal.
    run: String,
    rows: Vec<Row>,
    /// How many of those lie in the warm-up, and only fill the history of delayed inputs.
    recalled: usize,
    /// The field behind each column of numbers.
    cells: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    name: String,
    /// Whether it is a field of the output, and not of the state.
    is_output: bool,
}

#[derive(Serialize)]
struct Row {
    /// The time cell and its comma, as a string literal.
    time: String,
    /// The time since the row before. Then, for each input, its sample in this row, and with differential equations
    /// the four coefficients of its curve since the row before.
    numbers: String,
}

impl Lowered {
    /// Starts the model at the end of the scenario's warm-up, and adds a `main` that runs the rest.
    pub(super) fn add_bench(&mut self, automaton: &Automaton, scenario: &Trace, warmup: Option<usize>) -> Result<()> {
        let outset = Outset::new(automaton, scenario, warmup)?;
        self.start_at(&outset.state);
        let mut text = Vec::new();
        write_runs(automaton, std::slice::from_ref(scenario), &[outset.run(automaton, scenario)], &mut text)
            .map_err(|fault| self.printer.language.target().refusal(fault.to_string()))?;
        let (language, time) = (self.printer.language, scenario.time());
        let cell = |text: &str| {
            let mut cell = Vec::new();
            push_text(&mut cell, text);
            language.string(&String::from_utf8_lossy(&cell))
        };
        self.check_single(|| conditioning::check_time(automaton, time[outset.row]))?;
        // The history begins with the last row that lies a whole dead time back.
        let first = self.delays.as_mut().map_or(outset.row + 1, |delays| {
            delays.fit(time);
            time.partition_point(|then| *then < time[outset.row] - delays.longest_time).saturating_sub(1)
        });
        let row = |row: usize| {
            // The first row of a history has no step before it.
            let before = if row == first && row <= outset.row { row } else { row - 1 };
            let mut numbers = vec![time[row] - time[before]];
            for input in &self.inputs {
                let (samples, held) = (scenario.column(input.id), Role::Input { held: true });
                numbers.push(samples[row]);
                if automaton.timing != Timing::Discrete {
                    numbers.extend(Cubic::between(time, samples, before, automaton.variables[input.id].role == held).0);
                }
            }
            let numbers: Vec<_> = numbers.into_iter().map(|x| self.printer.number(x)).collect();
            Row { time: cell(&scenario.time_text(row)), numbers: numbers.join(", ") }
        };
        let measured = measured_in(automaton, std::slice::from_ref(scenario), Purpose::Scenario)?;
        let mut columns = automaton.variables.predicted();
        columns.sort_by_key(|id| measured.variables[*id].column.is_none());
        let field = |id| {
            let mut fields = self.outputs.iter().chain(&self.states).enumerate();
            let (index, field) = fields.find(|(_, field)| field.id == id)?;
            Some(Cell { name: field.name.clone(), is_output: index < self.outputs.len() })
        };
        self.bench = Some(Bench {
            lines: String::from_utf8_lossy(&text).split_terminator('\n').map(|line| language.string(line)).collect(),
            run: scenario.run.as_deref().map_or(language.string(""), cell),
            rows: (first..scenario.rows()).map(row).collect(),
            recalled: outset.row + 1 - first,
            cells: columns.into_iter().filter_map(field).collect(),
        });
        Ok(())
    }
}
