//! The values of one Parquet column, and what they stand for.

use parquet::basic::{self, ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use crate::data::TimeUnit;
use crate::data::cell::{Flaw, Notation, is_missing};
use crate::data::split::Texts;
use crate::data::stamp::{Format, Instant, seconds};
use crate::expr::number;

/// What the integers or bytes of a column stand for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// What their physical type says.
    Plain,
    Unsigned,
    HalfFloat,
    /// A number with this many decimals.
    Decimal(i32),
    Duration(TimeUnit),
    /// Months, days and milliseconds.
    Interval,
    /// Days since 1970.
    Date,
    TimeOfDay(TimeUnit),
    /// Since 1970, in UTC or else on a local clock.
    Timestamp {
        unit: TimeUnit,
        is_local: bool,
    },
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        let unit = |unit: &basic::TimeUnit| match unit {
            basic::TimeUnit::MILLIS => TimeUnit::Ms,
            basic::TimeUnit::MICROS => TimeUnit::Us,
            basic::TimeUnit::NANOS => TimeUnit::Ns,
        };
        let in_utc = |unit| Self::Timestamp { unit, is_local: false };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(stamp)), _) => {
                Self::Timestamp { unit: unit(&stamp.unit), is_local: !stamp.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Time(time)), _) => Self::TimeOfDay(unit(&time.unit)),
            (Some(LogicalType::Float16), _) => Self::HalfFloat,
            (_, ConvertedType::TIMESTAMP_MILLIS) => in_utc(TimeUnit::Ms),
            (_, ConvertedType::TIMESTAMP_MICROS) => in_utc(TimeUnit::Us),
            (_, ConvertedType::TIME_MILLIS) => Self::TimeOfDay(TimeUnit::Ms),
            (_, ConvertedType::TIME_MICROS) => Self::TimeOfDay(TimeUnit::Us),
            (_, ConvertedType::DATE) => Self::Date,
            (_, ConvertedType::INTERVAL) => Self::Interval,
            (_, ConvertedType::DECIMAL) => Self::Decimal(column.type_scale()),
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Self::Unsigned,
            _ if column.physical_type() == Type::INT96 => in_utc(TimeUnit::Ns),
            _ => Self::Plain,
        }
    }
}

/// Some rows of a column.
pub(super) enum Values {
    /// NaN is a missing one.
    Floats(Vec<f64>),
    Integers(Vec<Option<i128>>, Meaning),
    /// Read like the cells of a text file.
    Texts(Texts),
}

/// One of [`Values`].
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Missing,
    Float(f64),
    Integer(i128, Meaning),
    Text(&'a [u8]),
}

impl Values {
    /// The next `rows` of a column. A value is there if its definition level is `present`.
    pub fn read(reader: &mut ColumnReader, rows: usize, present: i16, meaning: Meaning) -> Result<Self> {
        let (take, unsigned) = (Take { rows, present }, meaning == Meaning::Unsigned);
        let integers = |values| Self::Integers(values, meaning);
        Ok(match reader {
            ColumnReader::BoolColumnReader(r) => Self::Floats(take.read(r, f64::NAN, |x| f64::from(*x))?),
            ColumnReader::DoubleColumnReader(r) => Self::Floats(take.read(r, f64::NAN, |x| *x)?),
            ColumnReader::FloatColumnReader(r) => Self::Floats(take.read(r, f64::NAN, |x| widened(*x))?),
            ColumnReader::Int32ColumnReader(r) => {
                integers(take.read(r, None, |x| Some(if unsigned { x.cast_unsigned().into() } else { (*x).into() }))?)
            }
            ColumnReader::Int64ColumnReader(r) => {
                integers(take.read(r, None, |x| Some(if unsigned { x.cast_unsigned().into() } else { (*x).into() }))?)
            }
            ColumnReader::Int96ColumnReader(r) => integers(take.read(r, None, |x| Some(x.to_nanos().into()))?),
            ColumnReader::ByteArrayColumnReader(r) => take.bytes(r, meaning)?,
            ColumnReader::FixedLenByteArrayColumnReader(r) => take.bytes(r, meaning)?,
        })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        let value = match self {
            Self::Floats(floats) => floats.get(row).filter(|x| !x.is_nan()).map(|x| Value::Float(*x)),
            Self::Integers(integers, meaning) => {
                integers.get(row).copied().flatten().map(|x| Value::Integer(x, *meaning))
            }
            Self::Texts(texts) => texts.get(row).filter(|text| !is_missing(text)).map(Value::Text),
        };
        value.unwrap_or(Value::Missing)
    }
}

/// The number that a single-precision one was most likely made from: 0.1, not 0.10000000149.
fn widened(x: f32) -> f64 {
    fast_float2::parse(zmij::Buffer::new().format(x)).unwrap_or(x.into())
}

#[derive(Clone, Copy)]
struct Take {
    rows: usize,
    present: i16,
}

impl Take {
    fn read<T: DataType, V: Clone>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        missing: V,
        convert: impl Fn(&T::T) -> V,
    ) -> Result<Vec<V>> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let (rows, ..) = reader.read_records(self.rows, Some(&mut levels), None, &mut values)?;
        if rows < self.rows {
            return Err(parquet::errors::ParquetError::EOF("a column ends too soon".into()));
        }
        let mut values = values.iter().map(convert);
        let value = |row| levels.get(row).is_none_or(|level| *level == self.present).then(|| values.next()).flatten();
        Ok((0..rows).map(value).map(|value| value.unwrap_or_else(|| missing.clone())).collect())
    }

    fn bytes<T: DataType>(self, reader: &mut ColumnReaderImpl<T>, meaning: Meaning) -> Result<Values> {
        let cells = self.read(reader, None, |cell| Some(cell.clone()))?;
        let cells = cells.iter().map(|cell| cell.as_ref().map(AsBytes::as_bytes));
        Ok(match meaning {
            Meaning::HalfFloat => {
                let float = |bytes: &[u8]| Some(half::f16::from_le_bytes(bytes.try_into().ok()?).to_f64());
                Values::Floats(cells.map(|cell| cell.and_then(float).unwrap_or(f64::NAN)).collect())
            }
            Meaning::Decimal(scale) => {
                Values::Integers(cells.map(|cell| cell.map(big_endian)).collect(), Meaning::Decimal(scale))
            }
            Meaning::Interval => {
                Values::Integers(cells.map(|cell| cell.map(interval)).collect(), Meaning::Duration(TimeUnit::Ms))
            }
            _ => {
                let mut texts = Texts::default();
                cells.for_each(|cell| texts.push(cell.unwrap_or_default().trim_ascii()));
                Values::Texts(texts)
            }
        })
    }
}

/// Stands for an integer that is too large to hold, and reads as an infinite sample.
const OVERFLOW: i128 = i128::MAX;

fn big_endian(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes.first().map_or(0, |first| first >> 7));
    bytes.iter().try_fold(sign, |value, byte| value.checked_mul(256)?.checked_add((*byte).into())).unwrap_or(OVERFLOW)
}

/// In milliseconds. Months have no one length.
fn interval(bytes: &[u8]) -> i128 {
    const DAY: i128 = 86_400_000;
    match bytes.as_chunks().0 {
        [[0, 0, 0, 0], days, rest] => {
            i128::from(u32::from_le_bytes(*days)) * DAY + i128::from(u32::from_le_bytes(*rest))
        }
        _ => OVERFLOW,
    }
}

impl Value<'_> {
    /// The sample, with a duration in seconds.
    #[inline]
    pub fn sample(self, notation: Notation) -> Result<f64, Flaw> {
        match self {
            Self::Missing => Ok(f64::NAN),
            Self::Float(x) if x.is_finite() => Ok(x),
            Self::Float(_) | Self::Integer(OVERFLOW, _) => Err(Flaw::Infinite),
            Self::Integer(x, Meaning::Plain | Meaning::Unsigned) => Ok(x as f64),
            Self::Integer(x, Meaning::Decimal(scale)) => Ok(x as f64 / 10_f64.powi(scale)),
            Self::Integer(x, Meaning::Duration(unit)) => Ok(seconds(x * unit.nanoseconds())),
            Self::Integer(..) => Err(Flaw::NoNumber),
            Self::Text(text) => notation.sample(text),
        }
    }

    /// The instant, if the value is one in this format.
    #[inline]
    pub fn instant(self, format: &Format, notation: Notation) -> Option<Instant> {
        match (self, format) {
            (Self::Integer(x, Meaning::Timestamp { unit, is_local }), _) => {
                Some(Instant::new(x * unit.nanoseconds(), is_local))
            }
            (Self::Integer(x, Meaning::Plain | Meaning::Unsigned), Format::Epoch(unit)) => {
                Some(Instant::new(x * unit.nanoseconds(), false))
            }
            (Self::Text(text), _) => format.instant(text, notation),
            _ => format.instant(&self.text(), Notation::POINT),
        }
    }

    /// The value as a cell of a text file, for results, for messages and to tell a column's kind.
    pub fn text(self) -> Vec<u8> {
        let civil = |nanoseconds| Instant::new(nanoseconds, false).civil();
        let text = match self {
            Self::Missing => return Vec::new(),
            Self::Text(text) => return text.to_vec(),
            Self::Float(x) => Some(number(x)),
            Self::Integer(x, Meaning::Decimal(scale)) => Some(format!("{x}e{}", -i64::from(scale))),
            Self::Integer(_, Meaning::Duration(_)) => self.sample(Notation::POINT).ok().map(number),
            Self::Integer(x, Meaning::Date) => civil(x * TimeUnit::Days.nanoseconds()).map(|at| at.date().to_string()),
            Self::Integer(x, Meaning::TimeOfDay(unit)) => civil(x * unit.nanoseconds()).map(|at| at.time().to_string()),
            Self::Integer(x, Meaning::Timestamp { unit, is_local }) => {
                civil(x * unit.nanoseconds()).map(|at| format!("{at}{}", if is_local { "" } else { "Z" }))
            }
            Self::Integer(x, _) => Some(x.to_string()),
        };
        text.unwrap_or_else(|| "out of range".into()).into_bytes()
    }
}
