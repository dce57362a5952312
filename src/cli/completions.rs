//! `modeforge completions`.

use anyhow::Result;
use clap::CommandFactory;

use super::output::{Destination, write_text};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge completions bash > modeforge.bash")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
        write_text(&Destination::Stdout, &String::from_utf8(script)?)
    }
}
