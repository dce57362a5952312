//! The result of a check, and how it is printed.

use std::fmt;

use serde::Serialize;

use super::{Event, Tally};
use crate::Automaton;
use crate::expr::{number, rounded};

/// How traces compare with a model.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Verdict {
    /// The rows of all traces.
    pub rows: usize,
    /// Single samples far from the run that explains their neighbours. They are no deviation.
    pub outliers: usize,
    /// The errors of each state and output.
    pub signals: Vec<SignalError>,
    /// Where the traces deviate, in order.
    pub deviations: Vec<Deviation>,
}

/// Root mean square errors of one state or output, in its unit.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SignalError {
    /// The variable's name.
    pub name: String,
    /// The ε that it was held to.
    pub tolerance: f64,
    /// Of predictions from the latest estimate of the state. `None` if there were none.
    pub short_horizon: Option<f64>,
    /// Of one run from each trace's warm-up to its end. `None` if one diverged.
    pub free_run: Option<f64>,
    /// The same on the training traces, if known.
    pub free_run_in_training: Option<f64>,
}

/// Rows of a trace that the model does not allow.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Deviation {
    /// The trace's path.
    pub trace: String,
    /// The id of the run, if the file holds many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// The first row, from 0 after the header.
    pub first_row: usize,
    /// The last row, which is included.
    pub last_row: usize,
    /// The time of the first row, as the file has it.
    pub from: String,
    /// The time of the last row.
    pub to: String,
    /// What is wrong.
    #[serde(flatten)]
    pub cause: Cause,
}

/// Why rows deviate. Locations are given by name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Cause {
    /// No mode explains the rows.
    Unexplained,
    /// The trace stays in `location` although the guard of the edge to `target` holds.
    MissedSwitch { location: String, target: String },
    /// The trace goes from `location` to `target`, and no such edge has a guard that holds.
    UnguardedSwitch { location: String, target: String },
    /// The trace takes an edge, and `variable` ends up elsewhere than the reset says.
    WrongReset { location: String, target: String, variable: String },
}

impl Verdict {
    pub(crate) fn new(automaton: &Automaton, tallies: Vec<Tally>) -> Self {
        let diverged = tallies.iter().any(|tally| tally.diverged);
        let signals = automaton.accuracy.iter().enumerate().map(|(index, accuracy)| SignalError {
            name: automaton.variables[accuracy.signal].name.clone(),
            tolerance: accuracy.tolerance,
            short_horizon: Tally::root_mean(tallies.iter().map(|tally| tally.short_horizon[index])),
            free_run: Tally::root_mean(tallies.iter().map(|tally| tally.free_run[index])).filter(|_| !diverged),
            free_run_in_training: accuracy.free_run,
        });
        Self {
            rows: tallies.iter().map(|tally| tally.rows).sum(),
            outliers: tallies.iter().map(|tally| tally.outliers).sum(),
            signals: signals.collect(),
            deviations: tallies.into_iter().flat_map(|tally| tally.deviations).collect(),
        }
    }

    /// The sentence that sums it up.
    pub fn conclusion(&self) -> String {
        let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let found = match self.deviations.len() {
            0 => "No deviation".to_owned(),
            count => counted(count, "deviation"),
        };
        let outliers = match self.outliers {
            0 => String::new(),
            count => format!(", not counting {}", counted(count, "lone outlier")),
        };
        format!("{found} in {}{outliers}.", counted(self.rows, "row"))
    }
}

impl SignalError {
    /// The headings of [`Self::cells`].
    pub(crate) const HEADINGS: [&str; 5] = ["signal", "ε", "short-horizon RMSE", "free-run RMSE", "in training"];

    /// A row of a table.
    pub(crate) fn cells(&self) -> [String; 5] {
        let shown = |error: Option<f64>| error.map_or_else(|| "-".to_owned(), |error| number(rounded(error, 3)));
        let Self { name, tolerance, short_horizon, free_run, free_run_in_training } = self.clone();
        [name, shown(Some(tolerance)), shown(short_horizon), shown(free_run), shown(free_run_in_training)]
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = SignalError::HEADINGS.map(String::from);
        let table: Vec<_> = [headings].into_iter().chain(self.signals.iter().map(SignalError::cells)).collect();
        let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in &table {
            let cells: Vec<_> = row.iter().enumerate().map(|(i, cell)| format!("{cell:0$}", width(i))).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        writeln!(f, "\n{}", self.conclusion())?;
        self.deviations.iter().try_for_each(|deviation| writeln!(f, "  {deviation}"))
    }
}

impl Deviation {
    fn place(&self) -> String {
        crate::data::label(&self.trace, self.run.as_deref())
    }
}

impl fmt::Display for Deviation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first_row, last_row, from, to, cause, .. } = self;
        if first_row == last_row {
            write!(f, "{}: row {first_row}, time {from}: {cause}", self.place())
        } else {
            write!(f, "{}: rows {first_row} to {last_row}, time {from} to {to}: {cause}", self.place())
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Began(it) => {
                write!(f, "{}: deviates from row {}, time {}: {}", it.place(), it.first_row, it.from, it.cause)
            }
            Self::Ended(it) => write!(f, "{}: deviated up to row {}, time {}", it.place(), it.last_row, it.to),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unexplained => write!(f, "no mode explains it"),
            Self::MissedSwitch { location, target } => {
                write!(f, "it stays in {location} although the guard to {target} holds")
            }
            Self::UnguardedSwitch { location, target } => {
                write!(f, "it goes from {location} to {target} although no guard says so")
            }
            Self::WrongReset { location, target, variable } => {
                write!(f, "it goes from {location} to {target}, and {variable} is not reset as the edge says")
            }
        }
    }
}
