//! Presents a Parquet file as CSV text, so that names, times, gaps and runs are read by one set of rules.

use std::fmt::Display;
use std::io::{self, Cursor, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::split::Texts;

/// The rows that are converted at a time.
const BATCH_ROWS: usize = 4096;

/// Gives the next cells of a column.
type Column = Box<dyn FnMut() -> Result<Texts> + Send>;

/// The text of a Parquet file, made as it is read.
pub(super) struct Csv {
    file: Box<dyn FileReader>,
    /// The columns with one value a row. Lists are left out.
    flat: Vec<usize>,
    groups: std::ops::Range<usize>,
    columns: Vec<Column>,
    text: Cursor<Vec<u8>>,
}

impl Csv {
    pub fn new(file: impl ChunkReader + 'static) -> io::Result<Self> {
        let file = guarded(|| SerializedFileReader::new(file))?;
        let schema = file.metadata().file_metadata().schema_descr();
        let flat: Vec<_> = (0..schema.num_columns()).filter(|i| schema.column(*i).max_rep_level() == 0).collect();
        let mut header = Vec::new();
        for column in &flat {
            quoted(schema.column(*column).path().string().as_bytes(), &mut header);
            header.push(b',');
        }
        header.push(b'\n');
        let groups = 0..file.num_row_groups();
        Ok(Self { file: Box::new(file), flat, groups, columns: Vec::new(), text: Cursor::new(header) })
    }

    /// The next lines. None are left when they are empty.
    fn lines(&mut self) -> Result<Vec<u8>> {
        loop {
            let cells = self.columns.iter_mut().map(|column| column()).collect::<Result<Vec<_>>>()?;
            let mut text = Vec::new();
            for row in (0..).take_while(|row| cells.iter().any(|column| column.get(*row).is_some())) {
                for column in &cells {
                    text.extend_from_slice(column.get(row).unwrap_or_default());
                    text.push(b',');
                }
                text.push(b'\n');
            }
            let Some(group) = text.is_empty().then(|| self.groups.next()).flatten() else { return Ok(text) };
            let group = self.file.get_row_group(group)?;
            let open = |i: &usize| Ok(column(group.get_column_reader(*i)?, group.metadata().column(*i).column_descr()));
            self.columns = self.flat.iter().map(open).collect::<Result<_>>()?;
        }
    }
}

impl Read for Csv {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.position() == self.text.get_ref().len() as u64 {
            self.text = Cursor::new(guarded(|| self.lines())?);
        }
        self.text.read(buffer)
    }
}

/// The `parquet` crate panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> io::Result<T> {
    let result = catch_unwind(AssertUnwindSafe(work)).map_err(|_| io::Error::other("the Parquet file is damaged"))?;
    result.map_err(io::Error::other)
}

fn column(reader: ColumnReader, about: &ColumnDescriptor) -> Column {
    let (level, meaning) = (about.max_def_level(), Meaning::of(about));
    let float = |text: &str, cell: &mut Vec<u8>| cell.extend_from_slice(text.as_bytes());
    let bytes = move |bytes: &[u8], cell: &mut Vec<u8>| match meaning {
        Meaning::Decimal(_) if (1..=16).contains(&bytes.len()) => {
            let sign = -i128::from(bytes[0] >> 7);
            meaning.write(bytes.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte)), cell);
        }
        _ => quoted(bytes, cell),
    };
    match reader {
        ColumnReader::BoolColumnReader(r) => cells(r, level, |value, cell| cell.push(b'0' + u8::from(*value))),
        ColumnReader::Int32ColumnReader(r) => cells(r, level, move |value, cell| match meaning {
            Meaning::Unsigned => shown(value.cast_unsigned(), cell),
            _ => meaning.write(i128::from(*value), cell),
        }),
        ColumnReader::Int64ColumnReader(r) => cells(r, level, move |value, cell| match meaning {
            Meaning::Unsigned => shown(value.cast_unsigned(), cell),
            _ => meaning.write(i128::from(*value), cell),
        }),
        ColumnReader::Int96ColumnReader(r) => {
            cells(r, level, |value, cell| Meaning::Instant(1).write(value.to_nanos().into(), cell))
        }
        ColumnReader::FloatColumnReader(r) => {
            cells(r, level, move |x, cell| float(zmij::Buffer::new().format(*x), cell))
        }
        ColumnReader::DoubleColumnReader(r) => {
            cells(r, level, move |x, cell| float(zmij::Buffer::new().format(*x), cell))
        }
        ColumnReader::ByteArrayColumnReader(r) => cells(r, level, move |value, cell| bytes(value.as_bytes(), cell)),
        ColumnReader::FixedLenByteArrayColumnReader(r) => {
            cells(r, level, move |value, cell| bytes(value.as_bytes(), cell))
        }
    }
}

/// A column whose values are written by `write`. A value is there if its definition level is `present`.
fn cells<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    present: i16,
    write: impl Fn(&T::T, &mut Vec<u8>) + Send + 'static,
) -> Column {
    Box::new(move || {
        let (mut levels, mut values, mut texts, mut cell) = (Vec::new(), Vec::new(), Texts::default(), Vec::new());
        let (rows, ..) = reader.read_records(BATCH_ROWS, Some(&mut levels), None, &mut values)?;
        let mut values = values.iter();
        for row in 0..rows {
            cell.clear();
            if levels.get(row).is_none_or(|level| *level == present) {
                values.next().into_iter().for_each(|value| write(value, &mut cell));
            }
            texts.push(&cell);
        }
        Ok(texts)
    })
}

/// What the integers of a column stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Signed,
    Unsigned,
    /// A number with this many decimals.
    Decimal(i32),
    /// Steps of this many nanoseconds since 1970.
    Instant(i128),
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        let unit = match column.logical_type_ref() {
            Some(LogicalType::Timestamp(stamp)) => Some(&stamp.unit),
            Some(LogicalType::Time(time)) => Some(&time.unit),
            _ => None,
        };
        match (column.converted_type(), unit) {
            (_, Some(TimeUnit::NANOS)) => Self::Instant(1),
            (ConvertedType::TIMESTAMP_MICROS, _) | (_, Some(TimeUnit::MICROS)) => Self::Instant(1_000),
            (ConvertedType::TIMESTAMP_MILLIS, _) | (_, Some(TimeUnit::MILLIS)) => Self::Instant(1_000_000),
            (ConvertedType::DATE, _) => Self::Instant(super::TimeUnit::Days.nanoseconds()),
            (ConvertedType::DECIMAL, _) => Self::Decimal(column.type_scale()),
            (ConvertedType::UINT_32 | ConvertedType::UINT_64, _) => Self::Unsigned,
            _ => Self::Signed,
        }
    }

    fn write(self, value: i128, cell: &mut Vec<u8>) {
        match self {
            Self::Signed | Self::Unsigned => shown(value, cell),
            Self::Decimal(decimals) => shown(format_args!("{value}e-{decimals}"), cell),
            Self::Instant(step) => match jiff::Timestamp::from_nanosecond(value * step) {
                Ok(instant) => shown(instant, cell),
                Err(_) => shown("out of range", cell),
            },
        }
    }
}

fn shown(value: impl Display, cell: &mut Vec<u8>) {
    write!(cell, "{value}").expect("a vector takes any write");
}

fn quoted(text: &[u8], cell: &mut Vec<u8>) {
    cell.push(b'"');
    for byte in text {
        match byte {
            b'"' => cell.extend(b"\"\""),
            b'\n' | b'\r' | 0 => cell.push(b' '),
            _ => cell.push(*byte),
        }
    }
    cell.push(b'"');
}
