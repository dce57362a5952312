//! `modeforge show`.

use std::path::PathBuf;

use anyhow::Result;
use modeforge::Model;

use super::console::Console;
use super::output::{Destination, write_text};

/// Print a model's equations, guards and resets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge show model.json")]
pub struct Args {
    /// The model file
    model: PathBuf,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let model = Model::read(&self.model)?;
        write_text(&Destination::Stdout, &if console.json { model.to_json() } else { model.to_string() })
    }
}
