//! Reads a Parquet file, column by column, into the head and the batches that a text file gives.

mod metadata;
mod values;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::basic::Compression;
use parquet::column::reader::ColumnReader;
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};

use super::Layout;
use super::batch::{Batch, Looks, NO_TIME, Stop, flawed, unlike_time};
use super::cell::Kind;
use super::head::{Head, SAMPLE_LINES};
use super::plan::{Plan, Time};
use crate::limits::COLUMNS;
use metadata::Index;
use values::{Meaning, Value, Values};

/// The rows that are decoded at a time: few enough to stay in the cache.
const BATCH_ROWS: usize = 1 << 14;

/// Where a column's values come from.
#[derive(Clone, Copy)]
enum Origin {
    /// The column of the file's schema with this index.
    Stored(usize, Meaning),
    /// The range index of a pandas frame.
    Range { start: i64, step: i64 },
}

/// An open Parquet file.
pub(super) struct Parquet {
    file: Box<dyn FileReader>,
    /// The columns with one value a row. Lists are left out.
    columns: Vec<(String, Origin)>,
    /// The column that a frame had as its index.
    index: Option<usize>,
    /// The first rows, as text.
    sample: Vec<Vec<Vec<u8>>>,
    /// The columns that hold no text.
    typed: Vec<usize>,
    cursor: Cursor,
}

/// How far a file has been read.
#[derive(Default)]
struct Cursor {
    /// The next row group, and the rows that are left in the current one.
    group: usize,
    left: usize,
    /// The rows so far.
    rows: usize,
    /// By column. Those that are not read have none.
    readers: Vec<Option<ColumnReader>>,
}

impl Parquet {
    pub fn open(file: impl ChunkReader + 'static) -> io::Result<Self> {
        guarded(|| {
            let file = SerializedFileReader::new(file).map_err(unreadable)?;
            let about = file.metadata().file_metadata();
            let durations = metadata::durations(about).unwrap_or_default();
            let stored =
                about.schema_descr().columns().iter().enumerate().filter(|(_, column)| column.max_rep_level() == 0);
            let mut columns: Vec<_> = stored
                .map(|(index, column)| {
                    let name = column.path().string();
                    let meaning =
                        durations.get(&name).map_or_else(|| Meaning::of(column), |unit| Meaning::Duration(*unit));
                    (name.trim().replace(['\n', '\r'], " "), Origin::Stored(index, meaning))
                })
                .collect();
            if columns.is_empty() || columns.len() > COLUMNS {
                return Err(io::Error::other(format!(
                    "it has {} columns, and a file may have 1 to {COLUMNS}",
                    columns.len()
                )));
            }
            let index = find_index(metadata::index(about), &mut columns);
            let mut parquet = Self {
                file: Box::new(file),
                columns,
                index,
                sample: Vec::new(),
                typed: Vec::new(),
                cursor: Cursor::default(),
            };
            parquet.take_sample()?;
            Ok(parquet)
        })
    }

    fn take_sample(&mut self) -> io::Result<()> {
        let all = vec![true; self.columns.len()];
        while let Some((rows, values)) = self.read(&all, SAMPLE_LINES - self.sample.len())? {
            self.typed = (0..values.len()).filter(|column| !matches!(values[*column], Values::Texts(_))).collect();
            self.sample.extend((0..rows).map(|row| values.iter().map(|column| column.get(row).text()).collect()));
        }
        self.cursor = Cursor::default();
        Ok(())
    }

    /// The names count as line 1, so a row has the line that it would have in a CSV file.
    pub fn head(&self, layout: &Layout) -> Result<Head, String> {
        let names = self.columns.iter().map(|(name, _)| name.clone()).collect();
        let is_duration = |(_, origin): &(String, Origin)| {
            matches!(origin, Origin::Stored(_, Meaning::Duration(_) | Meaning::Interval))
        };
        let durations = (0..self.columns.len()).filter(|column| is_duration(&self.columns[*column])).collect();
        let has_values = self.sample.iter().flatten().any(|cell| Kind::of(cell).is_value());
        let head = Head {
            index: self.index,
            durations,
            typed: self.typed.clone(),
            ..Head::of_columns(names, self.sample.clone(), layout)
        };
        has_values.then_some(head).ok_or_else(|| "the file has no rows of numbers".into())
    }

    /// Up to `most` more rows of the `used` columns, and their count. The other columns have no values.
    fn read(&mut self, used: &[bool], most: usize) -> io::Result<Option<(usize, Vec<Values>)>> {
        while self.cursor.left == 0 && self.cursor.group < self.file.num_row_groups() {
            self.open_group(used)?;
        }
        let (first, rows) = (self.cursor.rows, most.min(self.cursor.left));
        if rows == 0 {
            return Ok(None);
        }
        (self.cursor.rows, self.cursor.left) = (first + rows, self.cursor.left - rows);
        let schema = self.file.metadata().file_metadata().schema_descr();
        let decode = |(reader, (_, origin)): (&mut Option<ColumnReader>, &(String, Origin))| match (reader, *origin) {
            (Some(reader), Origin::Stored(index, meaning)) => {
                Values::read(reader, rows, schema.column(index).max_def_level(), meaning).map_err(unreadable)
            }
            (_, Origin::Range { start, step }) => {
                let value = |row| Some(i128::from(start) + i128::from(step) * row as i128);
                Ok(Values::Integers((first..first + rows).map(value).collect(), Meaning::Plain))
            }
            (None, _) => Ok(Values::Floats(Vec::new())),
        };
        // Not in parallel: the readers of one file share its position.
        let values = self.cursor.readers.iter_mut().zip(&self.columns).map(decode);
        Ok(Some((rows, values.collect::<io::Result<_>>()?)))
    }

    fn open_group(&mut self, used: &[bool]) -> io::Result<()> {
        let group = self.file.get_row_group(self.cursor.group).map_err(unreadable)?;
        let open = |((_, origin), used): (&(String, Origin), &bool)| {
            let (Origin::Stored(index, _), true) = (*origin, *used) else { return Ok(None) };
            let packing = match group.metadata().column(index).compression() {
                Compression::BROTLI(_) => "Brotli",
                Compression::LZO => "LZO",
                _ => return group.get_column_reader(index).map(Some).map_err(unreadable),
            };
            let advice = "save it with Snappy, Zstandard, LZ4 or gzip, as in `to_parquet(path, compression=\"zstd\")`";
            Err(io::Error::other(format!("this Parquet file is packed with {packing}, which is not read; {advice}")))
        };
        self.cursor.readers = self.columns.iter().zip(used).map(open).collect::<io::Result<_>>()?;
        self.cursor.left = group.metadata().num_rows().try_into().map_err(unreadable)?;
        self.cursor.group += 1;
        Ok(())
    }

    /// The next rows, or `None` at the end.
    pub fn batch(&mut self, plan: &Plan) -> io::Result<Option<Batch>> {
        let mut used = vec![false; self.columns.len()];
        let time = if let Time::Column { column, day, .. } = plan.time { [Some(column), day] } else { [None; 2] };
        let signals = plan.signals.iter().map(|(_, column)| *column);
        signals.chain(time.into_iter().flatten()).chain(plan.run).for_each(|column| used[column] = true);
        let Some((rows, values)) = guarded(|| self.read(&used, BATCH_ROWS))? else { return Ok(None) };
        let signals = plan.signals.iter().map(|_| Vec::with_capacity(rows)).collect();
        let mut batch = Batch { signals, line_count: rows, ..Batch::default() };
        let stop = |line, cause| Stop { line, offset: 0, cause, looks: Looks::Damaged };
        batch.stop = (0..rows).find_map(|row| push(&mut batch, &values, row, plan).err().map(|cause| stop(row, cause)));
        Ok(Some(batch))
    }
}

/// The column of a frame's index, which is added if the file does not store it.
///
/// A nameless range in steps of 1 only counts the rows of a slice.
fn find_index(index: Option<Index>, columns: &mut Vec<(String, Origin)>) -> Option<usize> {
    let position = |name: &str| columns.iter().position(|(other, _)| other == name);
    match index? {
        Index::Stored(name) => position(&name),
        Index::Range { name, start, step } => {
            let is_count = name.is_none() && step == 1;
            let name = name.unwrap_or_else(|| "index".into());
            (!is_count && position(&name).is_none()).then(|| {
                columns.push((name, Origin::Range { start, step }));
                columns.len() - 1
            })
        }
    }
}

/// Appends a row to the batch.
#[inline]
fn push(batch: &mut Batch, values: &[Values], row: usize, plan: &Plan) -> Result<(), String> {
    let notation = plan.head.notation;
    let sample = |column: usize| {
        let value = values[column].get(row);
        value.sample(notation).map_err(|flaw| flawed(&plan.head, column, &value.text(), flaw))
    };
    if let Time::Column { column, day, format, calendar } = &plan.time {
        let mut value = values[*column].get(row);
        if matches!(value, Value::Missing) {
            let is_empty = plan.signals.iter().all(|(_, column)| matches!(values[*column].get(row), Value::Missing));
            return if is_empty { Ok(()) } else { Err(NO_TIME.into()) };
        }
        let joined = day.map(|day| [values[day].get(row).text(), value.text()].join(&b' '));
        value = joined.as_deref().map_or(value, Value::Text);
        if format.is_absolute() {
            let instant = value.instant(format, notation).ok_or_else(|| unlike_time(&value.text(), format))?;
            batch.instants.push(calendar.placed(instant)?);
        } else {
            batch.times.push(sample(*column)?);
        }
        if plan.keeps_stamps() {
            batch.stamps.push(&value.text());
        }
    }
    if let Some(column) = plan.run {
        batch.name_run(&values[column].get(row).text());
    }
    for (samples, (_, column)) in batch.signals.iter_mut().zip(&plan.signals) {
        samples.push(sample(*column)?);
    }
    batch.lines.push(row);
    Ok(())
}

fn unreadable(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the Parquet file is damaged or cut short ({cause})"))
}

/// The `parquet` crate panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| io::Error::other("the Parquet file is damaged"))?
}
