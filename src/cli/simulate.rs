//! `modeforge simulate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use modeforge::simulate::simulate;
use modeforge::trace::{self, Purpose};
use modeforge::{Automaton, Trace, results};

use super::console::Console;
use super::output::{Files, write_all};

/// Run a model free along a scenario
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge simulate model.json --scenario trace.csv --warmup 20 -o run.csv")]
pub struct Args {
    /// The model file
    model: PathBuf,
    /// A trace with time and inputs throughout, and states in its first rows; - is standard input
    #[arg(long, value_name = "TRACE")]
    scenario: PathBuf,
    /// Estimate the start from this many rows [default: those with states, or 20 of a full trace]
    #[arg(long, value_name = "ROWS")]
    warmup: Option<usize>,
    /// Where to write the run, as CSV [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let destination = Files::reading([&self.model, &self.scenario])?.claim(self.output.as_deref())?;
        let automaton = Automaton::read(&self.model)?;
        let scenarios = read_scenarios(&self.scenario, &automaton, console)?;
        let progress = console.progress("simulating");
        let runs = scenarios.iter().map(|scenario| simulate(&automaton, scenario, self.warmup));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        drop(progress);
        write_all(&[(&destination, &|out| results::write_runs(&automaton, &scenarios, &runs, out))])
    }
}

/// The scenario of each run in a file.
pub fn read_scenarios(path: &Path, automaton: &Automaton, console: &Console) -> Result<Vec<Trace>> {
    let scenarios = trace::read_all(&[path], &automaton.layout, &automaton.variables, Purpose::Scenario)?;
    console.notes(&scenarios);
    Ok(scenarios)
}
