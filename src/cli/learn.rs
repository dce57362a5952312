//! `modeforge learn`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use modeforge::learn::{Learned, learn};
use modeforge::trace::{self, Layout, Purpose, Table};
use modeforge::{Spec, Trace};

use super::console::Console;
use super::output::{Contents, Files, write_all};

/// Learn a model from traces
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge learn --spec spec.phi trace.csv -o model.json --segments segments.csv")]
pub struct Args {
    /// The spec [default: every column but time is a state, with linear flows]
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// The trace files; - is standard input
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Where to write the model [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also write which rows follow which mode, as CSV
    #[arg(long, value_name = "FILE")]
    segments: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let mut files = Files::reading(self.traces.iter().chain(&self.spec))?;
        let model = files.claim(self.output.as_deref())?;
        let segments = self.segments.as_deref().map(|path| files.claim(Some(path))).transpose()?;
        let progress = console.progress("reading");
        let spec = match &self.spec {
            Some(path) => Spec::read(path)?,
            None => {
                let survey = Table::open(&self.traces[0], &Layout::default())?.survey(&Layout::default())?;
                Spec::assume(survey.layout, &survey.signals)?
            }
        };
        let traces = trace::read_all(&self.traces, &spec.layout, &spec.variables, Purpose::Training)?;
        progress.suspend(|| console.notes(&traces));
        let learned = learn(&spec, &traces, &|step| progress.set_message(step.to_owned()))?;
        drop(progress);
        let write_model = |out: &mut dyn Write| out.write_all(learned.automaton.to_json().as_bytes());
        let write_segments = |out: &mut dyn Write| write_segments(&learned, &traces, out);
        let mut results = vec![(&model, &write_model as Contents)];
        results.extend(segments.iter().map(|segments| (segments, &write_segments as Contents)));
        write_all(&results)?;
        let text = match console.json {
            true => serde_json::to_string(&learned.findings)?,
            false => format!("{}\n{}", learned.automaton, learned.findings),
        };
        console.summarise(&files, &text)
    }
}

fn write_segments(learned: &Learned, traces: &[Trace], out: &mut dyn Write) -> std::io::Result<()> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(["trace", "first_row", "last_row", "mode", "location"])?;
    for segment in &learned.segments {
        let (trace, automaton) = (&traces[segment.trace], &learned.automaton);
        let [first, last] = [segment.first_row, segment.last_row].map(|row| trace.file_row(row).to_string());
        let (mode, location) = (&automaton.modes[segment.mode.0], &automaton.locations[segment.location.0]);
        out.write_record([&trace.name, &first, &last, &mode.name, &location.name])?;
    }
    out.flush()
}
