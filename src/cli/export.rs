//! `modeforge export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use modeforge::export::{Float, Options, Target, Verification, export};
use modeforge::{Automaton, Trace};

use super::console::Console;
use super::output::{Contents, Destination, Files, write_all};
use super::simulate::read_scenarios;

/// Compile a model for another tool
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge export model.json --to modelica -o Plant.mo")]
pub struct Args {
    /// The model file
    model: PathBuf,
    /// The language or format
    #[arg(long, value_name = "TARGET")]
    to: Target,
    /// Where to write the export [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write a test bench that repeats `simulate` on this scenario
    #[arg(long, value_name = "TRACE")]
    scenario: Option<PathBuf>,
    /// Estimate the test bench's start from this many rows
    #[arg(long, value_name = "ROWS", requires = "scenario")]
    warmup: Option<usize>,
    /// The floating-point type of Rust and C
    #[arg(long, value_name = "TYPE", default_value = "f64")]
    float: Float,
    #[command(flatten)]
    verification: Verification,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let mut files = Files::reading([&self.model].into_iter().chain(&self.scenario))?;
        let mut destinations = vec![files.claim(self.output.as_deref())?];
        let path = self.output.as_deref().filter(|_| matches!(destinations[0], Destination::File { .. }));
        let automaton = Automaton::read(&self.model)?;
        let scenario = self.scenario.as_deref().map(|path| one_scenario(path, &automaton, console)).transpose()?;
        let options = Options { scenario, warmup: self.warmup, float: self.float, verification: self.verification };
        let stem = path.and_then(Path::file_stem).map_or(automaton.name.as_str().into(), |stem| stem.to_string_lossy());
        let exported = export(&automaton, self.to, &options, &stem)?;
        exported.iter().filter_map(|file| file.note.as_ref()).for_each(|note| console.note(note));
        for extension in exported.iter().filter_map(|file| file.extension) {
            match path {
                Some(path) => destinations.push(files.claim(Some(&path.with_extension(extension)))?),
                None => console.note(format_args!("the .{extension} file is written only beside an output file")),
            }
        }
        if matches!(destinations[0], Destination::Stdout) && self.to == Target::Fmu {
            ensure!(!std::io::IsTerminal::is_terminal(&std::io::stdout()), "an FMU is a zip file; name one with -o");
        }
        let writers: Vec<_> = exported.iter().map(|file| |out: &mut dyn Write| out.write_all(&file.bytes)).collect();
        write_all(&destinations.iter().zip(writers.iter().map(|writer| writer as Contents)).collect::<Vec<_>>())
    }
}

fn one_scenario(path: &Path, automaton: &Automaton, console: &Console) -> Result<Trace> {
    match <[Trace; 1]>::try_from(read_scenarios(path, automaton, console)?) {
        Ok([scenario]) => Ok(scenario),
        Err(runs) => bail!("{}: a test bench takes one run, and the file holds {}", path.display(), runs.len()),
    }
}
