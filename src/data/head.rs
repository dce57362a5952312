//! Finds, from the first lines of a file, how its cells are separated, where its names are and where its rows begin.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::cell::{Kind, Notation, shown_decimal};
use super::names::{self, is_time_name, is_unit};
use super::split::{self, Cells, Line, Lines};
use super::{Decimal, Header, Layout, Separator};
use crate::limits::COLUMNS;

/// The lines that are looked at, comments aside. It is well above the longest preambles of instruments.
pub(super) const SAMPLE_LINES: usize = 200;

/// The lines that the separator is chosen on: the last of the sample, since a preamble has its own punctuation.
const SEPARATOR_LINES: usize = 24;

/// Of a long block of comments only the first and this many of the last are looked at, since they may be a header.
const KEPT_COMMENTS: usize = 8;

/// The start of a file.
#[derive(Debug)]
pub(super) struct Head {
    pub separator: Separator,
    pub notation: Notation,
    /// The name of each column. It is empty where the file gives none.
    pub names: Vec<String>,
    /// The names that several columns have.
    pub repeated: HashSet<String>,
    /// The line of the names, from 1.
    pub header: Option<usize>,
    /// The cells of the lines between the names and the rows, such as units.
    pub subtitles: Vec<Vec<Vec<u8>>>,
    /// The cells of the first rows.
    pub rows: Vec<Vec<Vec<u8>>>,
    /// The columns in which most rows have a number or a date.
    pub filled: Vec<usize>,
    /// The offset of the first row.
    pub body_offset: usize,
    /// How many lines come before the first row.
    pub body_line: usize,
    /// The column that was the index of the frame that the file was saved from.
    pub index: Option<usize>,
    /// The columns whose type says that they are durations. They are in seconds.
    pub durations: Vec<usize>,
    /// The columns whose type is not text, so that what a spec says of notation and dates does not bear on them.
    pub typed: Vec<usize>,
    /// Whether the spec gives a format of dates, so that time cells may look like any text.
    pub has_dates: bool,
}

/// A line of the sample, split.
struct Row<'a> {
    line: Line<'a>,
    comment: bool,
    cells: Vec<&'a [u8]>,
    kinds: Vec<Kind>,
}

impl<'a> Row<'a> {
    fn new(line: Line<'a>, separator: Separator) -> Self {
        let uncommented = comment_text(line.text);
        let cells: Vec<_> = Cells::new(uncommented.unwrap_or(line.text), separator).collect();
        Self { line, comment: uncommented.is_some(), kinds: cells.iter().map(|cell| Kind::of(cell)).collect(), cells }
    }

    fn kinds_in(&self, columns: &[usize]) -> impl Iterator<Item = Kind> {
        columns.iter().map(|column| self.kinds.get(*column).copied().unwrap_or(Kind::Missing))
    }

    fn has_value_in(&self, columns: &[usize]) -> bool {
        !self.comment && self.kinds_in(columns).any(Kind::is_value)
    }

    fn has_text_in(&self, columns: &[usize]) -> bool {
        self.kinds_in(columns).any(|kind| kind == Kind::Text)
    }

    fn reaches(&self, columns: &[usize]) -> bool {
        columns.last().is_none_or(|last| self.cells.len() > *last)
    }

    fn owned(&self) -> Vec<Vec<u8>> {
        self.cells.iter().map(|cell| cell.to_vec()).collect()
    }
}

/// The text of a comment line. A spreadsheet's `#N/A` or `#DIV/0!` is a cell.
#[inline]
pub(super) fn comment_text(line: &[u8]) -> Option<&[u8]> {
    match line.trim_ascii_start() {
        [b'#', rest @ ..]
            if ["N/A", "DIV/", "VALUE!", "REF!", "NUM!"].iter().any(|e| rest.starts_with(e.as_bytes())) =>
        {
            None
        }
        [b'#' | b'%', rest @ ..] | [b'/', b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Whether a line is blank, or one that the spec leaves out.
#[inline]
pub(super) fn is_ignored(line: &[u8], layout: &Layout) -> bool {
    let line = line.trim_ascii_start();
    // 0x1a ends the files of some DOS programs.
    matches!(line, [] | [0x1a]) || layout.ignore.iter().any(|start| line.starts_with(start.trim_start().as_bytes()))
}

/// The lines of `bytes` that the head is found from, and how many of them are not comments.
pub(super) fn sample<'a>(bytes: &'a [u8], layout: &Layout) -> (Vec<Line<'a>>, usize) {
    let skipped = if let Some(Header::Line(line)) = layout.header { line.saturating_sub(1) } else { 0 };
    let (mut lines, mut count, mut comments) = (Vec::new(), 0, 0);
    for line in Lines::new(bytes).filter(|line| line.index >= skipped && !is_ignored(line.text, layout)) {
        (count, comments) = if comment_text(line.text).is_some() { (count, comments + 1) } else { (count + 1, 0) };
        if count > SAMPLE_LINES {
            break;
        }
        if comments > KEPT_COMMENTS + 1 {
            lines.remove(lines.len() - KEPT_COMMENTS);
        }
        lines.push(line);
    }
    (lines, count)
}

impl Head {
    /// Reads the head from the first whole lines of a file. The line with most of the `wanted` names is the header.
    pub fn find(bytes: &[u8], layout: &Layout, wanted: &[&str]) -> Result<Self, String> {
        let (lines, _) = sample(bytes, layout);
        let Some(first) = lines.first() else { return Err("the file is empty".into()) };
        if lines.iter().take(2).all(|line| line.text.contains(&0)) && first.text.contains(&0) {
            return Err("the file is not text, or is UTF-16 with no byte-order mark; for that, add \
                        `encoding \"utf-16le\"` to the spec"
                .into());
        }
        let separator = layout.separator.unwrap_or_else(|| find_separator(&lines));
        let rows: Vec<_> = lines.into_iter().map(|line| Row::new(line, separator)).collect();
        if let Some(row) = rows.iter().find(|row| row.cells.len() > COLUMNS) {
            return Err(format!(
                "line {} has {} cells, and a file may have {COLUMNS} columns",
                row.line.index + 1,
                row.cells.len()
            ));
        }
        let filled = filled_columns(&rows);
        let is_row = |row: &Row| row.has_value_in(&filled) && !row.has_text_in(&filled) && row.reaches(&filled);
        let first_row = rows.iter().position(is_row).or_else(|| rows.iter().position(|row| row.has_value_in(&filled)));
        let first_row = first_row.ok_or("the file has no rows of numbers")?;
        let header = match layout.header {
            Some(Header::None) => None,
            Some(Header::Line(_)) => Some((0, header_names(&rows[0], &rows[first_row], separator))),
            None => find_header(&rows, first_row, &filled, separator, wanted),
        };
        // A row with a damaged cell is still a row, and must be reported rather than pass for a line of units.
        let is_body = |row: &Row| row.has_value_in(&filled) || !(row.comment || row.kinds.contains(&Kind::Text));
        let has_cells = |row: &Row| row.cells.iter().any(|cell| !matches!(*cell, b"-"));
        let below = header.as_ref().map_or(first_row, |(index, _)| index + 1);
        let body = rows[below..].iter().position(|row| is_body(row) && has_cells(row));
        let body = below + body.ok_or("the file has no rows of numbers")?;
        let body_rows: Vec<_> = rows[body..].iter().filter(|row| !row.comment).map(Row::owned).collect();
        let unnamed = || vec![String::new(); body_rows.iter().map(Vec::len).max().unwrap_or(0)];
        let header_line = header.as_ref().map(|(index, _)| rows[*index].line.index + 1);
        let names = header.map_or_else(unnamed, |(_, names)| names);
        Ok(Self {
            separator,
            notation: find_notation(&body_rows, separator, layout),
            header: header_line,
            repeated: repeated(&names),
            names,
            subtitles: rows[below..body].iter().map(Row::owned).collect(),
            rows: body_rows,
            filled,
            body_offset: rows[body].line.start,
            body_line: rows[body].line.index,
            index: None,
            durations: Vec::new(),
            typed: Vec::new(),
            has_dates: layout.dates.is_some(),
        })
    }

    /// The head of a file that keeps its names apart from its rows.
    pub fn of_columns(names: Vec<String>, rows: Vec<Vec<Vec<u8>>>, layout: &Layout) -> Self {
        let count = |column: usize| rows.iter().filter(|row| Kind::of(&row[column]).is_value()).count();
        Self {
            separator: Separator::Comma,
            notation: find_notation(&rows, Separator::Comma, layout),
            header: Some(1),
            repeated: repeated(&names),
            subtitles: Vec::new(),
            filled: well_filled(&(0..names.len()).map(count).collect::<Vec<_>>()),
            names,
            rows,
            body_offset: 0,
            body_line: 1,
            index: None,
            durations: Vec::new(),
            typed: Vec::new(),
            has_dates: layout.dates.is_some(),
        }
    }

    /// The first cells of a column.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        self.rows.iter().filter_map(move |row| row.get(column).map(Vec::as_slice))
    }

    /// What the first cell of a column that is not missing looks like.
    pub fn kind(&self, column: usize) -> Kind {
        self.cells(column).map(Kind::of).find(|kind| *kind != Kind::Missing).unwrap_or(Kind::Missing)
    }
}

/// The separator that leaves the most bytes in numbers and dates.
fn find_separator(lines: &[Line]) -> Separator {
    let score = |separator| {
        let lines = lines.iter().rev().filter(|line| comment_text(line.text).is_none()).take(SEPARATOR_LINES);
        let rows = lines.map(|line| Cells::new(line.text, separator).collect::<Vec<_>>()).filter(|row| row.len() > 1);
        let bytes = rows.flatten().filter(|cell| Kind::of(cell).is_value()).map(<[u8]>::len).sum::<usize>();
        // Spaces also split tabs, and free the numbers in titles and notes, so they must win by a half.
        bytes * if separator == Separator::Space { 2 } else { 3 }
    };
    Separator::ALL.into_iter().min_by_key(|separator| Reverse(score(*separator))).unwrap_or(Separator::Comma)
}

/// The columns in which most rows of the main table have a value.
///
/// Settings above it and summaries below it have values too. So the table is the stretch of lines with most values
/// that no label leads, and only its later half counts.
fn filled_columns(rows: &[Row]) -> Vec<usize> {
    let values = |row: &&Row| row.kinds.iter().filter(|kind| kind.is_value()).count();
    let lines: Vec<_> =
        rows.iter().filter(|row| !row.comment && row.kinds.iter().any(|k| *k != Kind::Missing)).collect();
    let weight = |stretch: &&[&Row]| stretch.iter().filter(|row| row.kinds[0] != Kind::Text).map(values).sum::<usize>();
    let stretches = lines.split(|row| values(row) == 0).filter(|stretch| !stretch.is_empty());
    let valued = stretches.max_by_key(weight).unwrap_or_default();
    let later = &valued[valued.len().saturating_sub(1) / 2..];
    let width = later.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let counts: Vec<_> = (0..width).map(|c| later.iter().filter(|row| row.has_value_in(&[c])).count()).collect();
    well_filled(&counts)
}

/// The columns that have more than half as many values as the fullest.
fn well_filled(counts: &[usize]) -> Vec<usize> {
    let most = counts.iter().copied().max().unwrap_or(0);
    (0..counts.len()).filter(|column| 2 * counts[*column] > most).collect()
}

fn repeated(names: &[String]) -> HashSet<String> {
    let mut seen = HashSet::new();
    names.iter().filter(|name| !seen.insert(*name)).cloned().collect()
}

/// The index and the names of the line that is most like a header.
fn find_header(
    rows: &[Row],
    first_row: usize,
    filled: &[usize],
    separator: Separator,
    wanted: &[&str],
) -> Option<(usize, Vec<String>)> {
    let candidates = rows.iter().enumerate().filter(|(_, row)| row.has_text_in(filled)).filter_map(|(index, row)| {
        let names = header_names(row, &rows[first_row], separator);
        let found = wanted.iter().filter(|name| names.iter().any(|other| names::alike(name, other))).count();
        let exact = row.comment || separator == Separator::Space;
        let fits = if exact { names.len() == rows[first_row].cells.len() } else { row.reaches(filled) };
        let filled_names: Vec<_> = filled.iter().filter_map(|column| names.get(*column)).collect();
        let rank = (
            found,
            index < first_row,
            !row.comment,
            !row.has_value_in(filled),
            filled_names.iter().any(|name| is_time_name(name)),
            2 * filled_names.iter().filter(|name| is_unit(name)).count() <= filled_names.len(),
            filled_names.iter().all(|name| !name.is_empty()),
        );
        // Below a line of numbers only the spec's names make a header. Those numbers were then settings.
        let placed = if index < first_row { fits || found > 0 && !exact } else { found > 0 && found == wanted.len() };
        placed.then_some((rank, index, names))
    });
    candidates.max().map(|(_, index, names)| (index, names))
}

/// The names on a line. Where spaces separate cells, names may hold spaces too, and are joined to match `below`.
fn header_names(row: &Row, below: &Row, separator: Separator) -> Vec<String> {
    let names: Vec<_> = row.cells.iter().map(|cell| split::text(cell)).collect();
    if separator != Separator::Space || names.len() <= below.cells.len() {
        return names;
    }
    let line = split::text(comment_text(row.line.text).unwrap_or(row.line.text)).replace('\t', "  ");
    let aligned: Vec<_> = line.split("  ").map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect();
    if aligned.len() == below.cells.len() {
        return aligned;
    }
    names.into_iter().fold(Vec::new(), |mut joined: Vec<String>, word| {
        match joined.last_mut() {
            Some(name) if word.starts_with(['(', '[']) => *name = format!("{name} {word}"),
            _ => joined.push(word),
        }
        joined
    })
}

fn find_notation(rows: &[Vec<Vec<u8>>], separator: Separator, layout: &Layout) -> Notation {
    let shows = |decimal| rows.iter().flatten().any(|cell| shown_decimal(cell) == Some(decimal));
    let has_commas = rows.iter().flatten().any(|cell| cell.contains(&b','));
    // Semicolons are what spreadsheets write where the comma is the decimal mark.
    let comma = has_commas && shows(Decimal::Comma) || separator == Separator::Semicolon && !shows(Decimal::Point);
    let found = if comma { Decimal::Comma } else { Decimal::Point };
    Notation { decimal: layout.decimal.unwrap_or(found), stated: layout.decimal.is_some() }
}
