//! Reads the cells of a time column. Dates and epoch times become whole nanoseconds, since an `f64` would round them.

use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{self, AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

use super::cell::{Kind, Notation};
use super::{Layout, TimeUnit};

/// A first time in this range of seconds, from 1989 to 2103, is taken to count from 1970.
const EPOCH_SECONDS: std::ops::Range<f64> = 6e8..4.2e9;

const DAYS: [&str; 7] = ["%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d/%m/%Y", "%m/%d/%Y"];
const HOURS: [&str; 6] = [" %H:%M:%S%.f", " %H:%M:%S%.f%:z", " %H:%M", " %I:%M:%S%.f %p", " %I:%M %p", ""];

/// The year of a date that gives none. It is a leap year, so that every date is in it.
pub(super) const ANY_YEAR: i16 = 1972;

/// A point in time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Instant {
    /// Since 1970, or since the start of the longest span that the cell names.
    pub nanoseconds: i128,
    /// Whether it is a date on a clock whose offset from UTC is not known.
    pub is_local: bool,
    /// Seconds until the clocks, having gone back, show the same time again. Mostly 0.
    pub again: i32,
}

impl Instant {
    pub fn new(nanoseconds: i128, is_local: bool) -> Self {
        Self { nanoseconds, is_local, again: 0 }
    }

    fn at(time: civil::DateTime, offset: Option<Offset>) -> Option<Self> {
        Some(Self::new(offset.unwrap_or(Offset::UTC).to_timestamp(time).ok()?.as_nanosecond(), offset.is_none()))
    }

    /// The first instant at which the clocks of a zone show a time. `None` if they skip it.
    pub fn in_zone(time: civil::DateTime, zone: &TimeZone) -> Option<Self> {
        match zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => Self::at(time, Some(offset)),
            AmbiguousOffset::Fold { before, after } => {
                Some(Self { again: before.seconds() - after.seconds(), ..Self::at(time, Some(before))? })
            }
            AmbiguousOffset::Gap { .. } => None,
        }
    }

    /// The date and time in UTC, or on the clock of a local one.
    pub fn civil(self) -> Option<civil::DateTime> {
        Some(Offset::UTC.to_datetime(Timestamp::from_nanosecond(self.nanoseconds).ok()?))
    }
}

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

    /// The instant in a cell.
    pub fn instant(&self, cell: &[u8], notation: Notation) -> Option<Instant> {
        let count = |nanoseconds| Instant::new(nanoseconds, false);
        match self {
            Self::Plain | Self::Scaled(_) => None,
            Self::Epoch(unit) => {
                exact(cell, *unit).or_else(|| exact(notation.plain(cell).ok()?.as_bytes(), *unit)).map(count)
            }
            Self::Iso => {
                let utc = cell.strip_suffix(b" UTC");
                let pieces = Pieces::parse(utc.unwrap_or(cell)).ok()?;
                let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
                match pieces.to_numeric_offset().or(utc.map(|_| Offset::UTC)) {
                    None if pieces.time_zone_annotation().is_some() => {
                        Instant::in_zone(time, &pieces.to_time_zone().ok()??)
                    }
                    offset => Instant::at(time, offset),
                }
            }
            Self::TimeOfDay => time_of_day(cell).map(count),
            Self::Pattern(pattern) => from_fields(&fields(pattern, cell)?),
        }
    }
}

/// The fields of a cell. A comma may be its decimal mark.
pub(super) fn fields(pattern: &str, cell: &[u8]) -> Option<strtime::BrokenDownTime> {
    let with_points = String::from_utf8_lossy(cell).replace(',', ".");
    strtime::parse(pattern, with_points).or_else(|_| strtime::parse(pattern, cell)).ok()
}

/// Every field that is given counts. The others have their least values.
fn from_fields(fields: &strtime::BrokenDownTime) -> Option<Instant> {
    if let Some(stamp) = fields.timestamp() {
        let fraction = fields.subsec_nanosecond().filter(|_| stamp.subsec_nanosecond() == 0).unwrap_or(0);
        return Some(Instant::new(stamp.as_nanosecond() + i128::from(fraction), false));
    }
    let time = match (fields.hour(), fields.minute(), fields.second()) {
        (Some(_), ..) => fields.to_time().ok()?,
        (None, minute, second) => {
            civil::Time::new(0, minute.unwrap_or(0), second.unwrap_or(0), fields.subsec_nanosecond().unwrap_or(0))
                .ok()?
        }
    };
    let year = fields.year().unwrap_or(ANY_YEAR);
    let date = match (fields.to_date(), fields.month(), fields.day(), fields.day_of_year(), fields.weekday()) {
        (Ok(date), ..) => date,
        // The fields contradict each other, or name a week and no day in it.
        (_, Some(_), Some(_), ..) if fields.year().is_some() => return None,
        _ if fields.iso_week().or(fields.monday_based_week()).or(fields.sunday_based_week()).is_some() => return None,
        (_, None, None, Some(day), _) => civil::date(year, 1, 1).with().day_of_year(day).build().ok()?,
        (_, None, None, None, Some(weekday)) => civil::Date::new(year, 1, weekday.to_monday_one_offset()).ok()?,
        (_, month, day, ..) => civil::Date::new(year, month.unwrap_or(1), day.unwrap_or(1)).ok()?,
    };
    let has_year = fields.year().or(fields.iso_week_year()).is_some();
    match (fields.offset(), fields.iana_time_zone()) {
        (None, Some(zone)) if has_year => Instant::in_zone(date.to_datetime(time), &tz::db().get(zone).ok()?),
        (offset, _) => {
            Instant::at(date.to_datetime(time), offset).map(|at| Instant { is_local: at.is_local && has_year, ..at })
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
