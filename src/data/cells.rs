//! Cells and lines of the CSV files that results are written as.

use super::cell::Kind;

/// A spreadsheet takes a cell that starts with this for text, whatever follows.
pub(super) const TEXT_MARK: char = '\'';

/// A whole line of texts.
pub(crate) fn line(cells: &[impl AsRef<str>]) -> Vec<u8> {
    let mut text = Vec::new();
    cells.iter().for_each(|cell| push_text(&mut text, cell.as_ref()));
    end_line(&mut text);
    text
}

/// Appends a cell and a comma. The number reads back exactly, and NaN is a blank cell.
#[inline]
pub(crate) fn push_number(text: &mut Vec<u8>, number: f64) {
    if number.is_finite() {
        let mut buffer = zmij::Buffer::new();
        let digits = buffer.format_finite(number);
        text.extend_from_slice(digits.strip_suffix(".0").unwrap_or(digits).as_bytes());
    }
    text.push(b',');
}

/// Appends a cell, quoted if need be, and a comma. One that a spreadsheet would run as a formula is marked as text.
#[inline]
pub(crate) fn push_text(text: &mut Vec<u8>, cell: &str) {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) && Kind::of(cell.as_bytes()) == Kind::Text {
        return push_text(text, &format!("{TEXT_MARK}{cell}"));
    }
    if cell.starts_with(['#', '%']) || cell.bytes().any(|byte| b",\"\r\n".contains(&byte)) {
        text.extend_from_slice(format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes());
    } else {
        text.extend_from_slice(cell.as_bytes());
    }
    text.push(b',');
}

/// Turns the last cell's comma into a line end.
#[inline]
pub(crate) fn end_line(text: &mut Vec<u8>) {
    text.pop();
    text.push(b'\n');
}
