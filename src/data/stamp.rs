//! Reads the cells of a time column. Dates and epoch times become whole nanoseconds, since an `f64` would round them.

use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::{civil, tz::Offset};

use super::cell::{Kind, Notation};
use super::{Layout, TimeUnit};

/// A first time in this range of seconds, from 1989 to 2103, is taken to count from 1970.
const EPOCH_SECONDS: std::ops::Range<f64> = 6e8..4.2e9;

const DAYS: [&str; 7] = ["%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d/%m/%Y", "%m/%d/%Y"];
const HOURS: [&str; 6] = [" %H:%M:%S%.f", " %H:%M:%S%.f%:z", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", ""];

/// How a time column is written.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Format {
    /// Numbers, used as they are.
    Plain,
    /// Numbers in this unit.
    Scaled(TimeUnit),
    /// Numbers in this unit since 1970.
    Epoch(TimeUnit),
    /// ISO 8601.
    Iso,
    /// Hours, minutes and seconds with no date.
    TimeOfDay,
    /// Dates in this `strptime` format.
    Pattern(String),
}

impl Format {
    /// Finds the format from the first cells of the column.
    pub fn detect(cells: &[Vec<u8>], layout: &Layout, notation: Notation) -> Result<Self, String> {
        if let Some(pattern) = &layout.dates {
            return Ok(Self::Pattern(pattern.clone()));
        }
        let Some(first) = cells.iter().find(|cell| Kind::of(cell) != Kind::Missing) else { return Ok(Self::Plain) };
        if let Ok(number) = notation.sample(first) {
            let is_epoch = |unit: &TimeUnit| EPOCH_SECONDS.contains(&(number * seconds(unit.nanoseconds())));
            return Ok(match layout.unit {
                Some(unit) if is_epoch(&unit) => Self::Epoch(unit),
                Some(unit) => Self::Scaled(unit),
                None => [TimeUnit::S, TimeUnit::Ms, TimeUnit::Us, TimeUnit::Ns]
                    .into_iter()
                    .find(is_epoch)
                    .map_or(Self::Plain, Self::Epoch),
            });
        }
        let reads = |format: &Self, cell: &[u8]| format.instant(cell, notation).is_some();
        if let Some(format) = [Self::Iso, Self::TimeOfDay].into_iter().find(|format| reads(format, first)) {
            return Ok(format);
        }
        // `%Y` also reads two digits, and 01/02/03 has too many meanings.
        let has_year = first.split(|byte| !byte.is_ascii_alphanumeric()).take(3).any(|digits| digits.len() == 4);
        let year_first = first.iter().take_while(|byte| byte.is_ascii_digit()).count() == 4;
        let days = DAYS.iter().filter(|day| has_year && day.starts_with("%Y") == year_first);
        let patterns = days.flat_map(|day| HOURS.map(|hours| Self::Pattern(format!("{day}{hours}"))));
        let mut fitting: Vec<_> = patterns.filter(|format| reads(format, first)).collect();
        let read_cells = |format: &Self| cells.iter().filter(|cell| reads(format, cell)).count();
        let most = fitting.iter().map(read_cells).max();
        fitting.retain(|format| Some(read_cells(format)) == most);
        let shown = String::from_utf8_lossy(first);
        match &fitting[..] {
            [Self::Pattern(one), Self::Pattern(other), ..] => Err(format!(
                "the date `{shown}` may have the day or the month first; add `dates \"{one}\"` or `dates \"{other}\"` \
                 to the spec"
            )),
            [] if Kind::of(first) == Kind::Date => Err(format!(
                "the time `{shown}` is in no known format; give it in the spec, as in `dates \"%d/%m/%y %H:%M:%S\"`"
            )),
            _ => Ok(fitting.pop().unwrap_or(Self::Plain)),
        }
    }

    /// Whether cells are read by [`Self::instant`], and each trace starts at time 0.
    pub fn is_absolute(&self) -> bool {
        !matches!(self, Self::Plain | Self::Scaled(_))
    }

    /// The nanoseconds since 1970, or since midnight. A date with no offset is taken as UTC.
    pub fn instant(&self, cell: &[u8], notation: Notation) -> Option<i128> {
        let utc = |time: civil::DateTime, offset: Option<Offset>| {
            Some(offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_nanosecond())
        };
        match self {
            Self::Plain | Self::Scaled(_) => None,
            Self::Epoch(unit) => exact(cell, *unit).or_else(|| exact(notation.plain(cell).ok()?.as_bytes(), *unit)),
            Self::Iso => {
                let pieces = Pieces::parse(cell.strip_suffix(b" UTC").unwrap_or(cell)).ok()?;
                utc(pieces.date().to_datetime(pieces.time().unwrap_or_default()), pieces.to_numeric_offset())
            }
            Self::TimeOfDay => time_of_day(cell),
            Self::Pattern(pattern) => {
                let parsed = strtime::parse(pattern, String::from_utf8_lossy(cell).replace(',', "."))
                    .or_else(|_| strtime::parse(pattern, cell))
                    .ok()?;
                let date = if parsed.year().is_some() { parsed.to_date().ok()? } else { civil::date(1970, 1, 1) };
                let time = if parsed.hour().is_some() { parsed.to_time().ok()? } else { civil::Time::midnight() };
                utc(date.to_datetime(time), parsed.offset())
            }
        }
    }
}

/// Nanoseconds as seconds.
#[inline]
pub(super) fn seconds(nanoseconds: i128) -> f64 {
    // Converting from 64 bits is one instruction, and from 128 a call.
    i64::try_from(nanoseconds).map_or_else(|_| nanoseconds as f64, |small| small as f64) / 1e9
}

/// `h:mm:ss.fff`, where the hours may pass 24, as a stopwatch's do.
fn time_of_day(cell: &[u8]) -> Option<i128> {
    let text = std::str::from_utf8(cell).ok()?.replace(',', ".");
    let parts: Vec<_> = text.split(':').collect();
    let units = match parts[..] {
        [_, _, _] => &[TimeUnit::H, TimeUnit::Min, TimeUnit::S][..],
        [_, last] if last.contains('.') => &[TimeUnit::Min, TimeUnit::S],
        _ => return None,
    };
    let mut parts = parts.iter().zip(units);
    parts.try_fold(0, |sum: i128, (part, unit)| sum.checked_add(exact(part.as_bytes(), *unit)?))
}

/// A positive decimal number of `unit`s, in nanoseconds.
fn exact(number: &[u8], unit: TimeUnit) -> Option<i128> {
    let (digits, mut exponent) = match number.iter().position(|byte| byte.eq_ignore_ascii_case(&b'e')) {
        Some(e) => (&number[..e], i32::from(std::str::from_utf8(&number[e + 1..]).ok()?.parse::<i8>().ok()?)),
        None => (number, 0),
    };
    let (mut value, mut in_fraction) = (0_i128, false);
    for &byte in digits {
        match byte {
            b'.' if !in_fraction => in_fraction = true,
            // 24 digits resolve less than a nanosecond, and leave room for the unit.
            b'0'..=b'9' if value >= 10_i128.pow(23) => exponent += i32::from(!in_fraction),
            b'0'..=b'9' => {
                value = value * 10 + i128::from(byte - b'0');
                exponent -= i32::from(in_fraction);
            }
            _ => return None,
        }
    }
    let (value, power) = (value * unit.nanoseconds(), 10_i128.checked_pow(exponent.unsigned_abs())?);
    let value = if exponent < 0 { (value + power / 2) / power } else { value.checked_mul(power)? };
    digits.iter().any(u8::is_ascii_digit).then_some(value)
}
