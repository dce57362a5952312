//! Traces: recordings read from files and bound to the variables of a spec or a model.

mod curve;

pub use curve::Cubic;

use crate::expr::VarId;

/// Where the time of a row comes from.
#[derive(Debug, Clone, PartialEq, Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The column is found by its name, or else is the first.
    #[default]
    Detect,
    /// The column with this name.
    Column(String),
    /// No column: rows are this far apart.
    Every(f64),
}

/// What a spec says about reading trace files. A model keeps it, so that it reads new files the same way.
#[derive(Debug, Clone, PartialEq, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Where time comes from.
    pub time: Clock,
}

/// One recording.
#[derive(Debug, Clone, PartialEq)]
pub struct Trace {
    /// The path as given.
    pub name: String,
    /// The samples of each variable, by [`VarId`]. Time never decreases, and a missing cell is NaN.
    /// Only time, states, outputs and inputs have samples.
    columns: Vec<Vec<f64>>,
}

impl Trace {
    /// A trace from columns by [`VarId`], each either empty or as long as the first, which is time.
    pub(crate) fn from_columns(name: String, columns: Vec<Vec<f64>>) -> Self {
        Self { name, columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.time().len()
    }

    /// The time of each row.
    pub fn time(&self) -> &[f64] {
        &self.columns[0]
    }

    /// The samples of a variable. Empty for one that traces don't hold.
    pub fn column(&self, id: VarId) -> &[f64] {
        self.columns.get(id.0).map_or(&[], Vec::as_slice)
    }
}
