//! `modeforge report`.

use std::path::PathBuf;

use anyhow::Result;

use super::check::Subject;
use super::console::Console;
use super::output::write_text;

/// Draw a model and its traces, as one HTML file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge report model.json trace.csv -o report.html")]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Where to write the report [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let destination = self.subject.files()?.claim(self.output.as_deref())?;
        let (automaton, options) = self.subject.model()?;
        let traces = self.subject.traces(&automaton, console)?;
        let progress = console.progress("drawing");
        let html = modeforge::report::report(&automaton, &traces, &options)?;
        drop(progress);
        write_text(&destination, &html)
    }
}
