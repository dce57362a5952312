//! `modeforge learn`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use modeforge::learn::learn;
use modeforge::trace::{self, Purpose};
use modeforge::{Spec, init, results};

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
        let (spec, traces) = match self.spec.as_ref().map(Spec::read).transpose()? {
            Some(spec) => {
                let traces = trace::read_all(&self.traces, &spec.layout, &spec.variables, Purpose::Training)?;
                (spec, traces)
            }
            None => init::assume(&self.traces)?,
        };
        progress.suspend(|| console.notes(&traces));
        let learned = learn(&spec, &traces, &|step| progress.set_message(step.to_owned()))?;
        drop(progress);
        let write_model = |out: &mut dyn Write| out.write_all(learned.automaton.to_json().as_bytes());
        let write_segments = |out: &mut dyn Write| results::write_segments(&learned, &traces, out);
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
