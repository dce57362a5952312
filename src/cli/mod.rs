//! The commands. Each parses its options, calls the library and hands the results to `output`.

mod check;
mod completions;
mod console;
mod export;
mod fit;
mod import;
mod init;
mod learn;
mod output;
mod report;
mod show;
mod simulate;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use console::Console;

/// The exit status of any error, as clap has it for a wrong option.
const ERROR: u8 = 2;

/// Learns hybrid automata from traces, and compiles them to other tools
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:
  modeforge init trace.csv -o spec.phi
  modeforge learn --spec spec.phi trace.csv -o model.json
  modeforge report model.json trace.csv -o report.html

The exit status is 0 for success, 1 when check finds a deviation, and 2 for any error."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    console: Console,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Learn(learn::Args),
    Fit(fit::Args),
    Show(show::Args),
    Simulate(simulate::Args),
    Check(check::Args),
    Report(report::Args),
    Export(export::Args),
    Import(import::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self, console: &Console) -> Result<ExitCode> {
        match self {
            Self::Init(args) => args.run(console)?,
            Self::Learn(args) => args.run(console)?,
            Self::Fit(args) => args.run(console)?,
            Self::Show(args) => args.run(console)?,
            Self::Simulate(args) => args.run(console)?,
            Self::Check(args) => return args.run(console),
            Self::Report(args) => args.run(console)?,
            Self::Export(args) => args.run(console)?,
            Self::Import(args) => args.run(console)?,
            Self::Completions(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    env_logger::Builder::from_env("MODEFORGE_LOG").init();
    let Cli { command, console } = Cli::parse();
    command.run(&console).unwrap_or_else(|error| {
        console.error(&error);
        ExitCode::from(ERROR)
    })
}
