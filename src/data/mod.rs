//! Traces: recordings read from files and bound to the variables of a spec or a model.
//!
//! A file passes through `source` (bytes to blocks of lines), `head` (separator, names, first row), `plan` (variables to
//! columns), `batch` (blocks to numbers, in parallel) and `gather` (numbers to traces). `columnar` takes the place of `source`
//! and `batch` for Parquet, and `table` drives them all.

mod batch;
mod cell;
pub(crate) mod cells;
mod columnar;
mod curve;
mod gather;
mod head;
mod long;
mod measured;
mod names;
mod plan;
mod source;
mod split;
mod stamp;
mod stream;
mod survey;
mod table;
mod timeline;

use std::borrow::Cow;
use std::sync::Arc;

pub use curve::Cubic;
pub use measured::measured_in;
pub use plan::Purpose;
pub use source::STDIN;
pub(crate) use stream::Stream;
pub use survey::Survey;
pub use table::{Table, read, read_all};

pub use crate::model::layout::{Clock, Decimal, Header, Layout, Runs, Separator, TimeUnit};

use crate::expr::{VarId, number};
use crate::model::{Role, Variables};
use crate::{Error, Result};

/// One recording.
#[derive(Debug, Clone, PartialEq)]
pub struct Trace {
    /// The path as given.
    pub name: String,
    /// The id of the run, if the file holds many.
    pub run: Option<String>,
    /// What the reader left out or filled in, for the user to know.
    pub notes: Vec<String>,
    /// The samples of each variable, by [`VarId`]. Time never decreases, inputs are complete, and a missing cell of a
    /// state or output is NaN. Other variables have no samples, and nor has a signal whose column is absent.
    columns: Vec<Vec<f64>>,
    /// The columns of the file that it was read from.
    header: Option<Arc<names::Columns>>,
    time_name: Option<String>,
    stamps: split::Texts,
    /// Pairs of a row and its number in the file, wherever that does not follow from the row before.
    numbering: Vec<(usize, usize)>,
}

impl Trace {
    /// A trace from samples in memory. `signals` has those of each state, output and input, under its variable's name.
    ///
    /// NaN is a missing sample. Those of inputs are filled in from their neighbours. A state or output may be left out.
    pub fn new<'a>(
        name: &str,
        variables: &Variables,
        time: Vec<f64>,
        signals: impl IntoIterator<Item = (&'a str, Vec<f64>)>,
    ) -> Result<Self> {
        let mut trace = Self::from_columns(name.to_owned(), vec![Vec::new(); variables.count()]);
        let in_order = |row: &usize| time[*row].is_finite() && (*row == 0 || time[row - 1] <= time[*row]);
        if let Some(row) = (0..time.len()).find(|row| !in_order(row)) {
            return Err(trace.error(format!("the time of row {row} is not finite, or runs backwards")));
        }
        trace.columns[0] = time;
        for (name, samples) in signals {
            let id = variables.find(name).filter(|id| variables[*id].column.is_some());
            let id = id.ok_or_else(|| trace.error(format!("`{name}` is not a state, output or input")))?;
            if let Some(row) = samples.iter().position(|sample| sample.is_infinite()) {
                return Err(trace.error(format!("`{name}` is infinite in row {row}")));
            }
            trace.columns[id.0] = samples;
        }
        for (id, variable) in variables.iter().filter(|(_, variable)| variable.column.is_some()) {
            let (samples, rows) = (trace.column(id).len(), trace.rows());
            let is_absent = samples == 0 && !matches!(variable.role, Role::Input { .. });
            if samples != rows && !is_absent || rows == 0 {
                return Err(trace.error(format!("`{}` has {samples} samples for {rows} times", variable.name)));
            }
        }
        trace.complete(variables)?;
        Ok(trace)
    }

    /// A trace from columns by [`VarId`], each either empty or as long as the first, which is time.
    pub(crate) fn from_columns(name: String, columns: Vec<Vec<f64>>) -> Self {
        let (notes, stamps, numbering) = Default::default();
        Self { name, run: None, notes, columns, header: None, time_name: None, stamps, numbering }
    }

    /// A copy of some rows, which keep their numbers in the file.
    pub(crate) fn excerpt(&self, rows: std::ops::Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| column.get(rows.clone()).unwrap_or_default().to_vec()).collect();
        let later = self
            .numbering
            .iter()
            .filter(|(row, _)| rows.start < *row && *row < rows.end)
            .map(|(row, number)| (row - rows.start, *number));
        let numbering = [(0, self.file_row(rows.start))].into_iter().chain(later).collect();
        Self { run: self.run.clone(), numbering, ..Self::from_columns(self.name.clone(), columns) }
    }

    /// Makes some samples of a signal missing.
    pub(crate) fn blank(&mut self, id: VarId, rows: std::ops::Range<usize>) {
        self.columns[id.0].get_mut(rows).into_iter().for_each(|samples| samples.fill(f64::NAN));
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

    /// The name, with the run if the file holds many.
    pub fn label(&self) -> String {
        label(&self.name, self.run.as_deref())
    }

    /// The name of the time column, if the trace was read from one.
    pub fn time_name(&self) -> Option<&str> {
        self.time_name.as_deref()
    }

    /// The time cell of a row, if [`Self::time`] is not simply its number. Traces read for training don't keep it.
    pub fn stamp(&self, row: usize) -> Option<Cow<'_, str>> {
        self.stamps.get(row).map(String::from_utf8_lossy)
    }

    /// The time of a row as the file has it.
    pub fn time_text(&self, row: usize) -> String {
        self.stamp(row).map_or_else(|| number(self.time()[row]), Cow::into_owned)
    }

    /// The number of a row in its file, from 0 after the header. It differs from `row` if the file holds many runs.
    pub fn file_row(&self, row: usize) -> usize {
        let known = self.numbering[..self.numbering.partition_point(|(first, _)| *first <= row)].last();
        known.map_or(row, |(first, number)| number + row - first)
    }

    /// Records that `row`, and those after it, have the numbers from `number` on.
    fn number_rows(&mut self, row: usize, number: usize) {
        if self.file_row(row) != number {
            self.numbering.push((row, number));
        }
    }

    /// Fills the gaps of inputs.
    fn complete(&mut self, variables: &Variables) -> Result<()> {
        let rows = self.rows();
        for (id, variable) in variables.iter() {
            let Some(column) = &variable.column else { continue };
            let (time, signals) = self.columns.split_at_mut(1);
            let samples = &mut signals[id.0 - 1];
            let Role::Input { held } = variable.role else { continue };
            match samples.iter().filter(|sample| sample.is_nan()).count() {
                0 => {}
                gaps if gaps == rows => return Err(self.error(format!("the input `{column}` has no samples"))),
                gaps => {
                    fill_gaps(&time[0], samples, held);
                    self.notes
                        .push(format!("the input `{column}` is filled in where it is missing: {gaps} of {rows} rows"));
                }
            }
        }
        Ok(())
    }

    /// An error about this trace as a whole.
    pub(crate) fn error(&self, cause: String) -> Error {
        Error::Trace { file: self.label(), line: None, cause }
    }
}

/// A trace's name, with the run if its file holds many.
pub(crate) fn label(name: &str, run: Option<&str>) -> String {
    run.map_or_else(|| name.to_owned(), |run| format!("{name} (run {run})"))
}

/// Replaces NaN by the last sample if `held`, or else by the line to the next. At the ends the nearest sample holds.
pub(crate) fn fill_gaps(time: &[f64], samples: &mut [f64], held: bool) {
    let mut row = 0;
    while row < samples.len() {
        let next = row + samples[row..].iter().take_while(|sample| sample.is_nan()).count();
        for gap in row..next {
            samples[gap] = match (row.checked_sub(1), samples.get(next)) {
                (Some(last), Some(after)) if !held && time[next] > time[last] => {
                    samples[last] + (after - samples[last]) * (time[gap] - time[last]) / (time[next] - time[last])
                }
                (last, _) => samples.get(last.unwrap_or(next)).copied().unwrap_or(f64::NAN),
            };
        }
        row = next + 1;
    }
}
