//! Splits text into lines and lines into cells.
//!
//! The `csv` crate can't do this job: instruments pad quoted cells, align columns with runs of spaces and leave stray
//! quotes in titles, and blocks of one file must be split on several threads.

use memchr::{memchr, memchr_iter, memchr3};

use super::Separator;

/// A quote that is not closed within this many bytes is an ordinary character. Notes in cells are far shorter.
const LONGEST_QUOTED_CELL: usize = 1 << 16;

/// One line, or several if a quoted cell holds line breaks.
#[derive(Debug, Clone, Copy)]
pub(super) struct Line<'a> {
    /// The text, without the line end.
    pub text: &'a [u8],
    /// How many line ends come before it.
    pub index: usize,
    /// The offset of its first byte.
    pub start: usize,
    /// Whether a line end follows it.
    pub ended: bool,
    /// Whether more text could not change where it ends.
    pub settled: bool,
}

/// The lines of a block of text, with any kind of line end.
pub(super) struct Lines<'a> {
    bytes: &'a [u8],
    /// The offset of the next line.
    pub offset: usize,
    /// The line ends passed so far.
    pub passed: usize,
}

impl<'a> Lines<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, offset: 0, passed: 0 }
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Line<'a>;

    #[inline]
    fn next(&mut self) -> Option<Line<'a>> {
        let rest = Some(&self.bytes[self.offset..]).filter(|rest| !rest.is_empty())?;
        let (index, start) = (self.passed, self.offset);
        let (mut end, mut settled) = (0, true);
        loop {
            end += memchr3(b'\n', b'\r', b'"', &rest[end..]).unwrap_or(rest.len() - end);
            if rest.get(end) != Some(&b'"') {
                break;
            }
            let before = rest[..end].iter().rfind(|byte| **byte != b' ');
            match before.is_none_or(|byte| ends_cell(*byte)).then(|| closing_quote(&rest[end..])) {
                Some(Quote::Closed(length)) => {
                    self.passed += memchr_iter(b'\n', &rest[end..end + length]).count();
                    end += length;
                }
                Some(Quote::Open) => settled = false,
                Some(Quote::Stray) | None => {}
            }
            end += 1;
        }
        let line_end = if rest[end..].starts_with(b"\r\n") { 2 } else { usize::from(end < rest.len()) };
        self.offset += end + line_end;
        self.passed += 1;
        settled &= !matches!(&rest[end..], b"" | b"\r");
        Some(Line { text: &rest[..end], index, start, ended: line_end > 0, settled })
    }
}

/// The length of the longest start of `bytes` that holds whole lines, whatever follows.
pub(super) fn whole_lines(bytes: &[u8]) -> usize {
    if memchr(b'"', bytes).is_none() {
        let settled = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        return memchr::memrchr2(b'\n', b'\r', settled).map_or(0, |end| end + 1);
    }
    Lines::new(bytes).find(|line| !line.settled).map_or(bytes.len(), |line| line.start)
}

enum Quote {
    /// The closing quote is at this offset.
    Closed(usize),
    /// The text ends too soon to tell.
    Open,
    /// It quotes no cell.
    Stray,
}

fn ends_cell(byte: u8) -> bool {
    matches!(byte, b',' | b';' | b'\t' | b'|' | b' ' | b'\r' | b'\n')
}

/// Looks for the partner of the quote that `bytes` starts with.
fn closing_quote(bytes: &[u8]) -> Quote {
    let window = &bytes[..bytes.len().min(LONGEST_QUOTED_CELL)];
    let mut at = 1;
    while let Some(distance) = window.get(at..).and_then(|rest| memchr(b'"', rest)) {
        at += distance;
        match bytes.get(at + 1) {
            Some(b'"') => at += 2,
            Some(next) if !ends_cell(*next) => return Quote::Stray,
            _ => return Quote::Closed(at),
        }
    }
    if bytes.len() < LONGEST_QUOTED_CELL { Quote::Open } else { Quote::Stray }
}

/// The cells of a line, without their padding and quotes.
pub(super) struct Cells<'a> {
    rest: Option<&'a [u8]>,
    separator: u8,
}

impl<'a> Cells<'a> {
    pub fn new(line: &'a [u8], separator: Separator) -> Self {
        let line = if separator == Separator::Space { line.trim_ascii() } else { line };
        Self { rest: Some(line), separator: separator.byte() }
    }

    /// Takes the next cell if it is a finite number and nothing else. Most are, and are so scanned only once.
    #[inline]
    pub fn next_plain_number(&mut self) -> Option<f64> {
        let rest = self.rest?;
        let (number, length) = fast_float2::parse_partial::<f64, _>(rest).ok()?;
        let whole = number.is_finite() && rest.get(length).is_none_or(|next| *next == self.separator);
        whole.then(|| {
            self.pass(rest, length);
            number
        })
    }

    /// Moves past the separator at `end`.
    #[inline]
    fn pass(&mut self, rest: &'a [u8], end: usize) {
        self.rest = rest.get(end + 1..).map(|rest| if self.separator == b' ' { rest.trim_ascii_start() } else { rest });
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest?;
        let rest = &rest[rest.iter().take_while(|byte| **byte == b' ').count()..];
        let quoted = match rest.starts_with(b"\"").then(|| closing_quote(rest)) {
            Some(Quote::Closed(length)) => length,
            _ => 0,
        };
        let separates = |byte: &u8| *byte == self.separator || (self.separator == b' ' && *byte == b'\t');
        let end = rest[quoted..].iter().position(separates).map_or(rest.len(), |length| quoted + length);
        self.pass(rest, end);
        let cell = rest[..end].trim_ascii();
        Some(if quoted > 0 && cell.len() == quoted + 1 { cell[1..quoted].trim_ascii() } else { cell })
    }
}

/// A cell as one line of text.
pub(super) fn text(cell: &[u8]) -> String {
    String::from_utf8_lossy(cell).trim().replace("\"\"", "\"").replace("\r\n", " ").replace(['\r', '\n'], " ")
}

/// The cells of a column, in one allocation.
#[derive(Debug, Clone, PartialEq, Default)]
pub(super) struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Texts {
    pub fn push(&mut self, cell: &[u8]) {
        self.bytes.extend_from_slice(cell);
        self.ends.push(self.bytes.len());
    }

    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let end = *self.ends.get(row)?;
        Some(&self.bytes[row.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(line: &str, separator: Separator) -> Vec<String> {
        Cells::new(line.as_bytes(), separator).map(text).collect()
    }

    #[test]
    fn cells_lose_padding_and_quotes() {
        assert_eq!(cells(r#"a, "b,""c""" ,,5" pipe,"#, Separator::Comma), ["a", "b,\"c\"", "", "5\" pipe", ""]);
        assert_eq!(cells("  1 \t 2   \"a b\" ", Separator::Space), ["1", "2", "a b"]);
    }

    #[test]
    fn a_block_may_end_after_any_byte() {
        let bytes = b"a,\"x\ny\"\r\n\"open,2\r\"b\",\"\"\n3,4\r\n5";
        let texts = |bytes: &[u8]| Lines::new(bytes).map(|line| line.text.to_vec()).collect::<Vec<_>>();
        assert_eq!(texts(bytes).len(), 5);
        for available in 0..bytes.len() {
            let (first, second) = bytes.split_at(whole_lines(&bytes[..available]));
            assert_eq!([texts(first), texts(second)].concat(), texts(bytes), "{available}");
        }
    }
}
