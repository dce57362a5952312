//! `modeforge fit`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use modeforge::calibrate::{calibrate, is_modelica};
use modeforge::estimate::FitOptions;
use modeforge::import::omissions;

use super::console::Console;
use super::output::{Files, write_all};

/// Estimate a model's constants from traces, and keep its structure
#[derive(clap::Args)]
#[command(after_help = "Example:\n  modeforge fit model.json trace.csv -o fitted.json")]
pub struct Args {
    /// A model file, a Modelica model (.mo), or a SpaceEx model (.xml) with its .cfg beside it
    model: PathBuf,
    /// The trace files; - is standard input. States that they have no column for are hidden
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// Where to write the model file or, from .mo to .mo, your model with the new values [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Fit these parameters, and no others [default: those with both bounds if a .mo has any, or else all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    free: Vec<String>,
    /// Leave these parameters as they are, and begin each trace with these states at the model's start
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    fix: Vec<String>,
    /// Read a variable from a column with another name
    #[arg(long, value_name = "NAME=COLUMN")]
    column: Vec<String>,
}

impl Args {
    pub fn run(self, console: &Console) -> Result<()> {
        let config = Some(self.model.with_extension("cfg")).filter(|config| config.exists());
        let mut files = Files::reading(self.traces.iter().chain([&self.model]).chain(&config))?;
        let destination = files.claim(self.output.as_deref())?;
        let to_modelica = self.output.as_deref().is_some_and(is_modelica);
        ensure!(
            !to_modelica || is_modelica(&self.model),
            "only a Modelica model is fitted into a .mo file; write a model file, and then `export --to modelica`"
        );
        let pair = |given: &String| {
            let (name, column) =
                given.split_once('=').with_context(|| format!("--column {given}: write NAME=COLUMN"))?;
            Ok((name.trim().to_owned(), column.to_owned()))
        };
        let columns = self.column.iter().map(pair).collect::<Result<Vec<_>>>()?;
        let [free, fix] = [self.free, self.fix].map(|names| names.iter().map(|name| name.trim().to_owned()).collect());
        let progress = console.progress("fitting");
        let calibrated =
            calibrate(&self.model, &self.traces, &columns, &FitOptions { free, fix, ..Default::default() })?;
        drop(progress);
        omissions(&self.model)?.iter().for_each(|note| console.note(note));
        console.notes(&calibrated.traces);
        let bytes =
            if to_modelica { calibrated.to_modelica(&self.model)? } else { calibrated.fitted.model.to_json().into() };
        write_all(&[(&destination, &|out| out.write_all(&bytes))])?;
        console.summarise(&files, &console.format(&calibrated.fitted.calibration)?)
    }
}
