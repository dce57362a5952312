//! What one cell holds.

use super::Decimal;

/// What programs write for a sample that they don't have.
const MISSING: [&str; 12] = ["", "nan", "-nan", "+nan", "na", "n/a", "#n/a", "<na>", "null", "none", "missing", "-"];
const TRUE: [&str; 3] = ["true", "on", "yes"];
const FALSE: [&str; 3] = ["false", "off", "no"];

/// How a file writes its numbers.
#[derive(Debug, Clone, Copy)]
pub(super) struct Notation {
    pub decimal: Decimal,
    /// Whether the spec says so. Only then is `1,234` beside decimal points taken to be 1234.
    pub stated: bool,
}

/// Why a cell gives no sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    NoNumber,
    Infinite,
    /// Its one mark may be a decimal mark or group thousands.
    Ambiguous,
}

impl Flaw {
    /// The end of a sentence about the cell.
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoNumber => "is not a number",
            Self::Infinite => "is infinite; leave the cell blank if the sample is missing",
            Self::Ambiguous => "may have decimals or thousands; add `decimal comma` or `decimal point` to the spec",
        }
    }
}

impl Notation {
    /// That of most programs.
    pub const POINT: Self = Self { decimal: Decimal::Point, stated: false };

    /// The sample in a cell: NaN if it is missing, and 1 or 0 for a truth value.
    pub fn sample(self, cell: &[u8]) -> Result<f64, Flaw> {
        let number = match self.quick(cell) {
            Some(number) => number,
            None if is_missing(cell) => f64::NAN,
            None if is_one_of(cell, &TRUE) => 1.0,
            None if is_one_of(cell, &FALSE) => 0.0,
            None => fast_float2::parse(self.plain(cell)?).map_err(|_| Flaw::NoNumber)?,
        };
        if number.is_infinite() { Err(Flaw::Infinite) } else { Ok(number) }
    }

    /// Reads the usual cell with no allocation.
    fn quick(self, cell: &[u8]) -> Option<f64> {
        if self.decimal == Decimal::Point {
            return fast_float2::parse(cell).ok();
        }
        // The longest f64 takes 24 characters.
        let mut buffer = [0; 32];
        let swapped = buffer.get_mut(..cell.len()).filter(|_| !cell.contains(&b'.'))?;
        swapped.iter_mut().zip(cell).for_each(|(to, from)| *to = if *from == b',' { b'.' } else { *from });
        fast_float2::parse(swapped).ok()
    }

    /// A number rewritten with a decimal point, an ASCII sign and no groups.
    pub fn plain(self, cell: &[u8]) -> Result<String, Flaw> {
        let text = std::str::from_utf8(cell).map_err(|_| Flaw::NoNumber)?.trim().replace('\u{2212}', "-");
        let (usual, other) = if self.decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
        let mark = match text.chars().rfind(|c| matches!(c, '.' | ',')) {
            Some(last) if last == other && !self.stated => match (text.matches(other).count(), is_grouped(&text)) {
                (1, true) if !text.contains(usual) => return Err(Flaw::Ambiguous),
                (1, _) => other,
                _ => usual,
            },
            _ => usual,
        };
        Ok(match text.split_once(mark) {
            Some((whole, fraction)) => format!("{}.{fraction}", ungrouped(whole)),
            None => ungrouped(&text),
        })
    }
}

fn groups_digits(c: char) -> bool {
    matches!(c, '.' | ',' | '\'' | ' ' | '\u{a0}' | '\u{202f}')
}

/// Whether `text` is a whole number in groups of three digits, as `-12,345`.
fn is_grouped(text: &str) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(groups_digits);
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && digits(group))
}

fn ungrouped(whole: &str) -> String {
    // A point that groups nothing must not pass for the decimal point.
    if is_grouped(whole) { whole.replace(groups_digits, "") } else { whole.replace('.', ",") }
}

fn is_one_of(cell: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

pub(super) fn is_missing(cell: &[u8]) -> bool {
    is_one_of(cell, &MISSING)
}

/// The decimal mark that a cell can only be read with.
pub(super) fn shown_decimal(cell: &[u8]) -> Option<Decimal> {
    let reads = |decimal| Notation { decimal, stated: true }.sample(cell).is_ok();
    match cell.iter().rfind(|byte| matches!(byte, b'.' | b','))? {
        b',' => (reads(Decimal::Comma) && !reads(Decimal::Point)).then_some(Decimal::Comma),
        _ => reads(Decimal::Point).then_some(Decimal::Point),
    }
}

/// What a cell looks like, before the file's notation is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Missing,
    Number,
    /// A date, a time of day or both.
    Date,
    Text,
}

impl Kind {
    pub fn of(cell: &[u8]) -> Self {
        match Notation::POINT.sample(cell) {
            Ok(number) if number.is_nan() => Self::Missing,
            Err(Flaw::NoNumber) if looks_like_date(cell) => Self::Date,
            Err(Flaw::NoNumber) => Self::Text,
            _ if cell.ends_with(b",") || cell.starts_with(b",") => Self::Text,
            _ => Self::Number,
        }
    }

    pub fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Date)
    }
}

fn looks_like_date(cell: &[u8]) -> bool {
    let count = |mark: u8| cell.iter().filter(|byte| **byte == mark).count();
    let clock = cell.windows(3).any(|three| three[0].is_ascii_digit() && three[1] == b':' && three[2].is_ascii_digit());
    let day = || [b'-', b'/', b'.'].into_iter().any(|mark| count(mark) == 2) && cell.len() >= "1/2/2024".len();
    cell.first().is_some_and(u8::is_ascii_digit)
        && cell.iter().all(|byte| byte.is_ascii_alphanumeric() || b" :-/.+,".contains(byte))
        && (clock && count(b',') <= 1 || count(b',') + count(b' ') == 0 && day())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_read_only_where_they_have_one_meaning() {
        let read = |cell: &str, decimal, stated| Notation { decimal, stated }.sample(cell.as_bytes());
        for decimal in [Decimal::Point, Decimal::Comma] {
            for cell in ["1,234.5", "1.234,5", "1\u{a0}234,5", "1'234.5", "1234,5", "1234.5", "1,2345e3"] {
                assert_eq!(read(cell, decimal, false), Ok(1234.5), "{cell}");
            }
            for cell in ["1,2,3", "1.2.3", "12 V", "1 2", "(5)", "5-", "0x10"] {
                assert_eq!(read(cell, decimal, false), Err(Flaw::NoNumber), "{cell}");
            }
        }
        assert_eq!(read("1,234", Decimal::Point, false), Err(Flaw::Ambiguous));
        assert_eq!(read("1.234", Decimal::Comma, false), Err(Flaw::Ambiguous));
        assert_eq!(read("1,234", Decimal::Point, true), Ok(1234.0));
        assert_eq!(read("1.5", Decimal::Comma, true), Err(Flaw::NoNumber));
        assert_eq!(read("\u{2212}2", Decimal::Point, false), Ok(-2.0));
        assert_eq!(read("1e999", Decimal::Point, false), Err(Flaw::Infinite));
    }
}
