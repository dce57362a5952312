//! Reads rows as they arrive.

use std::path::Path;

use super::gather::Gatherer;
use super::measured::{lacks, without};
use super::plan::{Plan, Purpose};
use super::table::Table;
use super::{Layout, Trace};
use crate::Result;
use crate::model::{Automaton, Variables};

/// A file that is still being written, with a growing trace for each of its runs.
pub(crate) struct Stream<'a> {
    table: Table,
    plan: Plan,
    gatherer: Gatherer,
    variables: &'a Variables,
}

impl<'a> Stream<'a> {
    /// Waits until enough rows have arrived to tell how the file is written.
    pub fn open(path: &Path, layout: &Layout, variables: &'a Variables) -> Result<Self> {
        let table = Table::open_live(path, layout)?;
        let plan = table.plan(layout, variables, Purpose::Checking)?;
        Ok(Self { gatherer: Gatherer::new(table.name.clone(), variables, &plan), table, plan, variables })
    }

    /// As [`measured_in`](super::measured_in), for the automaton whose variables the stream was opened with.
    pub fn measured(&self, automaton: &Automaton) -> Result<Automaton> {
        let is_absent = |id| self.plan.signals.iter().all(|(read, _)| *read != id);
        let error = |id, column: &str| is_absent(id).then(|| lacks(&self.table.name, Some(&self.plan.columns), column));
        without(automaton, Purpose::Checking, is_absent, error)
    }

    /// Waits for more rows and appends them. `false` means that the file has ended.
    pub fn read_more(&mut self) -> Result<bool> {
        let Some((batch, block)) = self.table.next_batch(&self.plan)? else { return Ok(false) };
        self.gatherer.add(&batch, &block, &self.plan)?;
        for trace in self.gatherer.traces() {
            trace.complete(self.variables)?;
            trace.notes.clear();
        }
        Ok(true)
    }

    /// The trace of each run so far. New runs come last.
    pub fn traces(&mut self) -> impl Iterator<Item = &mut Trace> {
        self.gatherer.traces()
    }
}

impl Trace {
    /// Removes the first rows. The others keep their times and their numbers in the file.
    pub(crate) fn forget(&mut self, rows: usize) {
        let first = (0, self.file_row(rows));
        let later = self.numbering.iter().filter(|(row, _)| *row > rows).map(|(row, number)| (row - rows, *number));
        self.numbering = std::iter::once(first).chain(later).collect();
        let stamps = std::mem::take(&mut self.stamps);
        (rows..self.rows()).filter_map(|row| stamps.get(row)).for_each(|stamp| self.stamps.push(stamp));
        self.columns.iter_mut().for_each(|column| drop(column.drain(..rows.min(column.len()))));
    }
}
