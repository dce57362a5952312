//! Specs for people who have none yet: the one that `learn` assumes, and the commented one that `init` writes.

mod signals;
mod wording;

use std::path::Path;

use serde::Serialize;

use signals::describe;
pub use signals::{Guess, Signal};
use wording::{named, quoted, spec_text, time_text};

use crate::data::{self, Clock, Layout, Purpose, Runs, Survey, Table};
use crate::expr::number;
use crate::model::Variables;
use crate::{Error, Result, Spec, Trace};

/// The spec that is assumed for these files, and their traces. Every numeric column but time is a state.
pub fn assume(paths: &[impl AsRef<Path> + Sync]) -> Result<(Spec, Vec<Trace>)> {
    let (first, others) = paths.split_first().ok_or_else(|| Error::Learn { cause: "there is no trace".into() })?;
    let (_, spec, mut traces) = read_unknown(first.as_ref(), &Layout::default(), usize::MAX)?;
    traces.extend(data::read_all(others, &spec.layout, &spec.variables, Purpose::Training)?);
    Ok((spec, traces))
}

/// Reads the first signals of a file, up to `most`, as states.
fn read_unknown(path: &Path, layout: &Layout, most: usize) -> Result<(Survey, Spec, Vec<Trace>)> {
    let read = |layout: &Layout| {
        let table = Table::open(path, layout)?;
        let mut survey = table.survey(layout)?;
        survey.others.extend(survey.signals.drain(most.min(survey.signals.len())..));
        let spec = Spec::assume(survey.layout.clone(), &survey.signals)?;
        let traces = table.read(&spec.layout, &spec.variables, Purpose::Training);
        Ok::<_, Error>((survey, spec, traces))
    };
    let (survey, spec, traces) = read(layout)?;
    // The first rows don't show that a column tells runs apart if the first run is long. Time going back does.
    if let (Err(_), Some(run), true) = (&traces, &survey.run, survey.layout.runs.is_none() && path.is_file())
        && let Ok((survey, spec, Ok(traces))) = read(&Layout { runs: Some(Runs::By(run.clone())), ..layout.clone() })
    {
        return Ok((survey, spec, traces));
    }
    Ok((survey, spec, traces?))
}

/// What was read from a trace file, and a spec for it. `Display` gives the first.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Draft {
    /// The path as given.
    pub file: String,
    /// The rows of all runs.
    pub rows: usize,
    /// How many runs the file holds.
    pub runs: usize,
    /// How the file is written, in words.
    pub format: String,
    /// Where time comes from and how it passes, in words.
    pub time: String,
    /// The numeric columns.
    pub signals: Vec<Signal>,
    /// The columns that hold no signal, and those beyond the most that a spec may have.
    pub others: Vec<String>,
    /// What the reader left out.
    pub notes: Vec<String>,
    /// The text of the spec.
    pub spec: String,
}

/// Reads a trace file and drafts a spec for it. `lines` are spec lines that settle how the file is read.
pub fn draft(path: &Path, lines: &[String]) -> Result<Draft> {
    let given = Spec::parse(&format!("{}\noutput _y\nflow _y in linear {{ 1 }}", lines.join("\n")), "--line")?.layout;
    let (survey, assumed, traces) = read_unknown(path, &given, crate::limits::SIGNALS)?;
    let mut signals: Vec<_> =
        assumed.variables.predicted().into_iter().map(|id| describe(id, &assumed, &traces)).collect();
    if signals.iter().all(|signal| signal.guess != Guess::State) {
        let changing = signals.iter().position(|signal| matches!(signal.guess, Guess::Input | Guess::HeldInput));
        signals[changing.unwrap_or(0)].guess = Guess::State;
    }
    let mut reading = lines.to_vec();
    match &survey.layout.time {
        _ if given.time != Clock::Detect => {}
        Clock::Column(column) => {
            reading.push(format!("time {}", named(&assumed.variables[Variables::TIME].name, column)))
        }
        Clock::Every(period) => reading.push(format!("time every {}", number(*period))),
        Clock::Detect => {}
    }
    if let (None, Some(Runs::By(column))) = (&given.runs, &survey.layout.runs) {
        reading.push(format!("runs by {}", quoted(column)));
    }
    Ok(Draft {
        file: path.display().to_string(),
        rows: traces.iter().map(Trace::rows).sum(),
        runs: traces.len(),
        format: survey.format.clone(),
        time: time_text(&survey, &traces[0]),
        notes: traces.iter().flat_map(|trace| trace.notes.clone()).collect(),
        spec: spec_text(&reading, &signals),
        others: survey.others,
        signals,
    })
}
