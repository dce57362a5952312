//! `modeforge import`.

use std::path::PathBuf;

use anyhow::Result;
use modeforge::import::{import, omissions};

use super::console::Console;
use super::output::{Files, write_text};

/// Read a Modelica or SpaceEx model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge import Plant.mo -o model.json")]
pub struct Args {
    /// A .mo file, or a .xml file with its .cfg beside it
    file: PathBuf,
    /// Where to write the model [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let config = Some(self.file.with_extension("cfg")).filter(|config| config.exists());
        let mut files = Files::reading([&self.file].into_iter().chain(&config))?;
        let model = files.claim(self.output.as_deref())?;
        let automaton = import(&self.file)?;
        omissions(&self.file)?.iter().for_each(|note| console.note(note));
        write_text(&model, &automaton.to_json())?;
        console.summarise(&files, &if console.json { automaton.to_json() } else { automaton.to_string() })
    }
}
