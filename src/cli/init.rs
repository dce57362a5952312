//! `modeforge init`.

use std::path::PathBuf;

use anyhow::Result;

use super::console::Console;
use super::output::{Files, write_text};

/// Describe a trace file, and draft a spec for it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge init trace.csv -o spec.phi")]
pub struct Args {
    /// The trace file; - is standard input
    trace: PathBuf,
    /// Where to write the spec [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A spec line that settles how the file is read, such as "decimal comma"; may be repeated
    #[arg(long, value_name = "LINE")]
    line: Vec<String>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let mut files = Files::reading([&self.trace])?;
        // The JSON holds the spec, so it is the only result unless a file is named.
        let destination = (self.output.is_some() || !console.json).then(|| files.claim(self.output.as_deref()));
        let destination = destination.transpose()?;
        let progress = console.progress("reading");
        let draft = modeforge::init::draft(&self.trace, &self.line).map_err(mention_line)?;
        drop(progress);
        destination.map_or(Ok(()), |destination| write_text(&destination, &draft.spec))?;
        console.summarise(&files, &console.format(&draft)?)
    }
}

/// The reader's advice is about a spec, which the user does not have yet.
fn mention_line(error: modeforge::Error) -> anyhow::Error {
    match error.to_string() {
        message if message.contains("the spec") => anyhow::anyhow!("{message}\nGive `init` such a line with --line."),
        _ => error.into(),
    }
}
