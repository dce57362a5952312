//! `modeforge check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use modeforge::check::{self, DEFAULT_HORIZON, Event, Options};
use modeforge::trace::{self, Purpose, STDIN};
use modeforge::{Automaton, Trace};

use super::console::Console;
use super::output::Files;

/// The exit status when a trace deviates.
const DEVIATES: u8 = 1;

/// Find where traces deviate from a model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge check model.json trace.csv")]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
}

/// A model, traces, and how strictly to compare them.
#[derive(clap::Args)]
pub struct Subject {
    /// The model file
    model: PathBuf,
    /// The trace files; - is standard input
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// How many rows are predicted at a time; more find slower drifts
    #[arg(long, value_name = "ROWS", default_value_t = DEFAULT_HORIZON)]
    horizon: usize,
    /// How far a sample may lie from the model, for one signal or for all [default: the model's own]
    #[arg(long, value_name = "[SIGNAL=]VALUE")]
    tolerance: Vec<String>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<ExitCode> {
        let (subject, files) = (&self.subject, self.subject.files()?);
        let (automaton, options) = subject.model()?;
        let verdict = if subject.traces == [PathBuf::from(STDIN)] {
            let mut tell = |event: &Event| {
                let silent = console.quiet && !console.json;
                silent || console.format(event).is_ok_and(|text| writeln!(io::stdout(), "{text}").is_ok())
            };
            check::follow(&automaton, &subject.traces[0], &options, &mut tell)?
        } else {
            let traces = subject.traces(&automaton, console)?;
            let _progress = console.progress("checking");
            check::check(&automaton, &traces, &options)?
        };
        console.summarise(&files, &console.format(&verdict)?)?;
        Ok(if verdict.deviations.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(DEVIATES) })
    }
}

impl Subject {
    pub fn files(&self) -> Result<Files> {
        Files::reading(self.traces.iter().chain([&self.model]))
    }

    pub fn model(&self) -> Result<(Automaton, Options)> {
        let automaton = Automaton::read(&self.model)?;
        let mut options = Options { horizon: self.horizon, tolerance: Vec::new() };
        for given in &self.tolerance {
            let (name, value) =
                given.split_once('=').map_or((None, given.as_str()), |(name, value)| (Some(name), value));
            let value =
                value.parse().ok().with_context(|| format!("--tolerance {given}: `{value}` is not a number"))?;
            let mut signals = automaton.variables.predicted();
            signals.retain(|id| name.is_none_or(|name| automaton.variables[*id].name == name));
            signals.first().with_context(|| format!("--tolerance {given}: the model has no such state or output"))?;
            options.tolerance.extend(signals.into_iter().map(|id| (id, value)));
        }
        Ok((automaton, options))
    }

    pub fn traces(&self, automaton: &Automaton, console: &Console) -> Result<Vec<Trace>> {
        let progress = console.progress("reading");
        let traces = trace::read_all(&self.traces, &automaton.layout, &automaton.variables, Purpose::Checking)?;
        drop(progress);
        console.notes(&traces);
        Ok(traces)
    }
}
