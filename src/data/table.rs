//! Reads a file from its head to its last row.

use std::path::Path;

use rayon::prelude::*;

use super::batch::Batch;
use super::gather::Gatherer;
use super::head::{self, Head, SAMPLE_LINES};
use super::plan::{Plan, Purpose, wanted};
use super::source::{Opened, Source};
use super::survey::Survey;
use super::{Layout, Trace};
use crate::model::Variables;
use crate::{Error, Result};

/// The bytes that one thread parses at a time: few enough to stay in its cache.
const BLOCK_BYTES: usize = 1 << 18;

/// The blocks that each thread is given between two joins, so that none waits long for the others.
const BLOCKS_PER_THREAD: usize = 8;

/// The bytes that are read at a time until the head is found. Most heads fit.
const HEAD_BYTES: usize = 1 << 15;

/// The most bytes of comments and titles before the rows.
const LONGEST_HEAD: usize = 1 << 24;

/// The rows of a stream that its head is found from. A check waits for more than these anyway.
const LIVE_ROWS: usize = 16;

/// A trace file whose first lines have been read. The path `-` is standard input.
pub struct Table {
    pub(super) name: String,
    file: Opened,
    /// The lines of a text file that its head is found from.
    start: Vec<u8>,
}

/// Reads the traces of one file to learn from.
pub fn read(path: &Path, layout: &Layout, variables: &Variables) -> Result<Vec<Trace>> {
    Table::open(path, layout)?.read(layout, variables, Purpose::Training)
}

/// Reads the traces of several files in parallel. They are returned in order, and so is the first error.
pub fn read_all(
    paths: &[impl AsRef<Path> + Sync],
    layout: &Layout,
    variables: &Variables,
    purpose: Purpose,
) -> Result<Vec<Trace>> {
    let read = |path: &Path| Table::open(path, layout)?.read(layout, variables, purpose);
    let files: Vec<_> = paths.par_iter().map(|path| read(path.as_ref())).collect();
    Ok(files.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Table {
    /// Opens a file, which may be text, text packed with gzip, or Parquet.
    pub fn open(path: &Path, layout: &Layout) -> Result<Self> {
        let mut table = Self::unread(path, layout, false)?;
        while head::sample(&table.start, layout).1 <= SAMPLE_LINES && table.extend_start()? {}
        Ok(table)
    }

    /// Opens a file whose rows are handed on as they arrive.
    pub(super) fn open_live(path: &Path, layout: &Layout) -> Result<Self> {
        let mut table = Self::unread(path, layout, true)?;
        let is_enough = |start: &[u8]| {
            head::sample(start, layout).1 > SAMPLE_LINES
                || Head::find(start, layout, &[]).is_ok_and(|head| head.rows.len() >= LIVE_ROWS)
        };
        while !is_enough(&table.start) && table.extend_start()? {}
        Ok(table)
    }

    fn unread(path: &Path, layout: &Layout, live: bool) -> Result<Self> {
        let file = Source::open(path, layout.encoding.as_deref(), live);
        let file = file.map_err(|cause| Error::Io { path: path.to_owned(), cause })?;
        Ok(Self { name: path.display().to_string(), file, start: Vec::new() })
    }

    /// The next rows, with the text that they were parsed from.
    pub(super) fn next_batch(&mut self, plan: &Plan) -> Result<Option<(Batch, Vec<u8>)>> {
        let Opened::Parquet(parquet) = &mut self.file else {
            return Ok(self.next_rows(plan)?.map(|block| (Batch::parse(&block, plan), block)));
        };
        let batch = parquet.batch(plan).map_err(|cause| Error::Io { path: self.name.clone().into(), cause })?;
        Ok(batch.map(|batch| (batch, Vec::new())))
    }

    /// The next block of text: first the rows that were read with the head.
    fn next_rows(&mut self, plan: &Plan) -> Result<Option<Vec<u8>>> {
        match std::mem::take(&mut self.start) {
            start if start.is_empty() => self.block(BLOCK_BYTES),
            mut start => Ok(Some(start.split_off(plan.head.body_offset))),
        }
    }

    /// Reads more of the start. `false` means that there is no more to look at.
    fn extend_start(&mut self) -> Result<bool> {
        let block = self.block(HEAD_BYTES.max(self.start.len()))?;
        Ok(block.map(|block| self.start.extend(block)).is_some() && self.start.len() < LONGEST_HEAD)
    }

    fn block(&mut self, size: usize) -> Result<Option<Vec<u8>>> {
        let Opened::Text(source) = &mut self.file else { return Ok(None) };
        source.block(size).map_err(|cause| Error::Io { path: self.name.clone().into(), cause })
    }

    fn blocks(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        std::iter::from_fn(|| self.block(BLOCK_BYTES).transpose()).take(count).collect()
    }

    fn error(&self, line: Option<usize>, cause: String) -> Error {
        Error::Trace { file: self.name.clone(), line, cause }
    }

    /// What the first rows show about the columns, for when there is no spec.
    pub fn survey(&self, layout: &Layout) -> Result<Survey> {
        let head = self.head(layout, &[])?;
        Survey::new(&head, layout, self.is_parquet()).map_err(|cause| self.error(Some(head.body_line + 1), cause))
    }

    /// The name of each column.
    pub fn columns(&self, layout: &Layout) -> Result<Vec<String>> {
        Ok(self.head(layout, &[])?.columns().names)
    }

    /// For each of `names`, whether a signal with that column would be read. As ever, case and spaces may differ.
    pub fn has_columns(&self, layout: &Layout, names: &[&str]) -> Result<Vec<bool>> {
        let head = self.head(layout, names)?;
        let has = |name: &&str| head.optional_column(name, names).map(|column| column.is_some());
        names.iter().map(has).collect::<Result<_, _>>().map_err(|cause| self.error(head.header, cause))
    }

    fn head(&self, layout: &Layout, wanted: &[&str]) -> Result<Head> {
        let head = match &self.file {
            Opened::Text(_) => Head::find(&self.start, layout, wanted),
            Opened::Parquet(parquet) => parquet.head(layout),
        };
        head.map_err(|cause| self.error(None, cause))
    }

    fn is_parquet(&self) -> bool {
        matches!(self.file, Opened::Parquet(_))
    }

    pub(super) fn plan(&self, layout: &Layout, variables: &Variables, purpose: Purpose) -> Result<Plan> {
        let head = self.head(layout, &wanted(layout, variables))?;
        let line = head.header.unwrap_or(head.body_line + 1);
        Plan::new(head, layout.clone(), variables, purpose).map_err(|cause| self.error(Some(line), cause))
    }

    /// Reads every row, and gives one trace for each run.
    pub fn read(mut self, layout: &Layout, variables: &Variables, purpose: Purpose) -> Result<Vec<Trace>> {
        let plan = self.plan(layout, variables, purpose)?;
        let mut gatherer = Gatherer::new(self.name.clone(), variables, &plan);
        while self.is_parquet()
            && let Some((batch, text)) = self.next_batch(&plan)?
        {
            gatherer.add(&batch, &text, &plan)?;
        }
        let mut blocks = Vec::from_iter(self.next_rows(&plan)?);
        let mut parsed: Vec<(Batch, Vec<u8>)> = Vec::new();
        while !(blocks.is_empty() && parsed.is_empty()) {
            // One thread gathers the last round and reads the next, and then helps to parse this one.
            let gather_and_read = || {
                parsed.iter().try_for_each(|(batch, block)| gatherer.add(batch, block, &plan))?;
                self.blocks(BLOCKS_PER_THREAD * rayon::current_num_threads())
            };
            let parse = || blocks.into_par_iter().map(|block| (Batch::parse(&block, &plan), block)).collect();
            let (next, batches) = rayon::join(gather_and_read, parse);
            (blocks, parsed) = (next?, batches);
        }
        let (note, mut traces) = (gatherer.note(), gatherer.into_traces());
        let first = traces.first_mut().ok_or_else(|| self.error(None, "the file has no rows of numbers".into()))?;
        first.notes.extend(note);
        first.notes.extend(plan.doubt_about_time(first.time()));
        traces.iter_mut().try_for_each(|trace| trace.complete(variables))?;
        Ok(traces)
    }
}
