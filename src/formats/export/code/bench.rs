//! The data of a test bench: the warm-up as finished text, and the inputs of each row after it.

use serde::Serialize;

use super::Lowered;
use crate::data::Cubic;
use crate::data::cells::push_text;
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
        let row = |row: usize| {
            let mut numbers = vec![time[row] - time[row - 1]];
            for input in &self.inputs {
                let (samples, held) = (scenario.column(input.id), Role::Input { held: true });
                numbers.push(samples[row]);
                if automaton.timing != Timing::Discrete {
                    numbers
                        .extend(Cubic::between(time, samples, row - 1, automaton.variables[input.id].role == held).0);
                }
            }
            let numbers: Vec<_> = numbers.into_iter().map(|x| self.printer.number(x)).collect();
            Row { time: cell(&scenario.time_text(row)), numbers: numbers.join(", ") }
        };
        self.bench = Some(Bench {
            lines: String::from_utf8_lossy(&text).split_terminator('\n').map(|line| language.string(line)).collect(),
            run: scenario.run.as_deref().map_or(language.string(""), cell),
            rows: (outset.row + 1..scenario.rows()).map(row).collect(),
        });
        Ok(())
    }
}
