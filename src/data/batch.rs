//! Parses one block of lines into columns. Blocks don't depend on each other, so they are parsed in parallel.

use super::Decimal;
use super::cell::{Flaw, Kind, is_missing};
use super::head::{Head, comment_text, is_ignored};
use super::plan::{Plan, Time};
use super::split::{self, Cells, Line, Lines, Texts};
use super::stamp::{Format, Instant};

/// The most characters of a cell that a message repeats.
const SHOWN_CHARACTERS: usize = 40;

pub(super) const NO_TIME: &str = "the row has samples but no time";

/// The rows of one block.
#[derive(Debug, Default)]
pub(super) struct Batch {
    /// The samples of each of the plan's signals.
    pub signals: Vec<Vec<f64>>,
    /// The time of each row, if the time column has plain numbers.
    pub times: Vec<f64>,
    /// The time of each row, if it is absolute.
    pub instants: Vec<Instant>,
    pub stamps: Texts,
    /// The rows at which the run changes, with its id.
    pub runs: Vec<(usize, Vec<u8>)>,
    /// The line of each row, from 0 within the block.
    pub lines: Vec<usize>,
    pub line_count: usize,
    /// The line at which parsing stopped.
    pub stop: Option<Stop>,
}

/// A line that is not a row.
#[derive(Debug)]
pub(super) struct Stop {
    /// The line, from 0 within the block.
    pub line: usize,
    /// The offset of the line in the block.
    pub offset: usize,
    pub cause: String,
    pub looks: Looks,
}

/// What else than a damaged row a line may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Looks {
    Damaged,
    /// The header of another table.
    LikeHeader,
    /// The last line of a logger that was stopped in the middle of it.
    CutOff,
}

/// What a column is read for.
#[derive(Debug, Clone, Copy, Default)]
struct Use {
    number: bool,
    text: bool,
}

/// The cells of the current row that the plan uses, by column.
struct Parser<'a> {
    plan: &'a Plan,
    uses: Vec<Use>,
    numbers: Vec<f64>,
    texts: Vec<&'a [u8]>,
    keeps_stamps: bool,
    batch: Batch,
}

impl Batch {
    pub fn parse(block: &[u8], plan: &Plan) -> Self {
        let mut parser = Parser::new(plan);
        let mut lines = Lines::new(block);
        for line in &mut lines {
            if is_ignored(line.text, &plan.layout) || comment_text(line.text).is_some() {
                continue;
            }
            let parsed = parser.split(line.text).and_then(|()| parser.push(line));
            if let Some(stop) = parsed.err().and_then(|cause| stop_at(line, cause, plan)) {
                parser.batch.stop = Some(stop);
                break;
            }
        }
        Self { line_count: lines.passed, ..parser.batch }
    }

    /// Gives the next row its run. A sheet may give the id on the first row of a run alone.
    #[inline]
    pub fn name_run(&mut self, id: &[u8]) {
        if !id.is_empty() && self.runs.last().is_none_or(|(_, last)| last != id) {
            self.runs.push((self.lines.len(), id.to_vec()));
        }
    }
}

impl<'a> Parser<'a> {
    fn new(plan: &'a Plan) -> Self {
        let width = plan.head.names.len().max(1);
        let mut uses = vec![Use::default(); width];
        plan.signals.iter().for_each(|(_, column)| uses[*column].number = true);
        plan.run.iter().for_each(|column| uses[*column].text = true);
        let keeps_stamps = plan.keeps_stamps();
        if let Time::Column { column, day, format, .. } = &plan.time {
            uses[*column].number |= !format.is_absolute();
            uses[*column].text |= format.is_absolute() || keeps_stamps;
            day.iter().for_each(|day| uses[*day].text = true);
        }
        let batch = Batch { signals: vec![Vec::new(); plan.signals.len()], ..Batch::default() };
        Self { plan, uses, numbers: vec![f64::NAN; width], texts: vec![b""; width], keeps_stamps, batch }
    }

    /// Fills `numbers` and `texts` from a line.
    #[inline]
    fn split(&mut self, line: &'a [u8]) -> Result<(), String> {
        let head = &self.plan.head;
        let mut cells = Cells::new(line, head.separator);
        let points = head.notation.decimal == Decimal::Point;
        for (column, used) in self.uses.iter().enumerate() {
            if used.number
                && !used.text
                && points
                && let Some(number) = cells.next_plain_number()
            {
                self.numbers[column] = number;
                continue;
            }
            let cell = match cells.next() {
                None if column < self.plan.least_cells => return Err(self.wrong_width(line)),
                cell => cell.unwrap_or_default(),
            };
            self.texts[column] = cell;
            if used.number {
                self.numbers[column] = head.notation.sample(cell).map_err(|flaw| flawed(head, column, cell, flaw))?;
            }
        }
        if cells.any(|cell| !cell.is_empty()) { Err(self.wrong_width(line)) } else { Ok(()) }
    }

    /// Appends the current row to the batch.
    #[inline]
    fn push(&mut self, line: Line) -> Result<(), String> {
        if let Time::Column { column, day, format, calendar } = &self.plan.time {
            let joined = day.map(|day| [self.texts[day], self.texts[*column]].join(&b' '));
            let stamp = joined.as_deref().unwrap_or(self.texts[*column]);
            let absolute = format.is_absolute();
            if if absolute { is_missing(self.texts[*column]) } else { self.numbers[*column].is_nan() } {
                let empty = self.plan.signals.iter().all(|(_, column)| self.numbers[*column].is_nan());
                return if empty { Ok(()) } else { Err(NO_TIME.into()) };
            }
            if absolute {
                let instant = format.instant(stamp, self.plan.head.notation);
                self.batch.instants.push(calendar.placed(instant.ok_or_else(|| unlike_time(stamp, format))?)?);
            } else {
                self.batch.times.push(self.numbers[*column]);
            }
            if self.keeps_stamps {
                self.batch.stamps.push(stamp);
            }
        }
        if let Some(column) = self.plan.run {
            self.batch.name_run(self.texts[column]);
        }
        for (samples, (_, column)) in self.batch.signals.iter_mut().zip(&self.plan.signals) {
            samples.push(self.numbers[*column]);
        }
        self.batch.lines.push(line.index);
        Ok(())
    }

    #[cold]
    fn wrong_width(&self, line: &[u8]) -> String {
        let cells = Cells::new(line, self.plan.head.separator).count();
        let advice = match cells > self.uses.len() {
            true => "; if numbers hold commas, quote them or add `separator semicolon` to the spec",
            false => "",
        };
        format!("the row has {cells} of {} cells{advice}", self.uses.len())
    }
}

#[cold]
pub(super) fn flawed(head: &Head, column: usize, cell: &[u8], flaw: Flaw) -> String {
    let cause = format!("`{}` in column `{}` {}", shown(cell), head.name(column), flaw.describe());
    let words = head.cells(column).filter(|cell| Kind::of(cell) == Kind::Text).count();
    if flaw != Flaw::NoNumber || 2 * words <= head.rows.len() {
        return cause;
    }
    let advice = match cell.first().is_some_and(u8::is_ascii_digit) {
        true => "a signal's cells hold a number alone, so remove any unit from them",
        false => {
            "the column holds words, so put a number in place of each, such as 0 and 1 (`on` and `off` are read so)"
        }
    };
    format!("{cause}; {advice}")
}

#[cold]
pub(super) fn unlike_time(stamp: &[u8], format: &Format) -> String {
    match format {
        Format::Pattern(pattern) => format!("`{}` is not a time of the form \"{pattern}\"", shown(stamp)),
        _ => format!("`{}` is not a time like those above it", shown(stamp)),
    }
}

pub(super) fn shown(cell: &[u8]) -> String {
    split::text(cell).chars().take(SHOWN_CHARACTERS).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

/// Why parsing stops at a line that is not a row. Joined files repeat their header, which is passed over.
#[cold]
fn stop_at(line: Line, mut cause: String, plan: &Plan) -> Option<Stop> {
    let cells: Vec<_> = Cells::new(line.text, plan.head.separator).collect();
    let texts = cells.iter().map(|cell| split::text(cell).trim_start_matches('\u{feff}').to_owned());
    if texts.eq(plan.head.names.iter().cloned())
        || plan.head.subtitles.iter().any(|subtitle| *subtitle == cells)
        || cells.iter().all(|cell| cell.is_empty())
    {
        return None;
    }
    let looks = if cells.len() > 1 && cells.iter().all(|cell| !Kind::of(cell).is_value()) {
        Looks::LikeHeader
    } else if !line.ended && cells.len() < plan.least_cells {
        Looks::CutOff
    } else {
        Looks::Damaged
    };
    if Kind::of(cells[0]) == Kind::Text && plan.head.kind(0) != Kind::Text && !line.text.starts_with(b"\"") {
        let word = shown(cells[0].split(u8::is_ascii_whitespace).next().unwrap_or_default()).replace('"', "\"\"");
        cause += &format!("; to leave out such lines, add `ignore \"{word}\"` to the spec");
    }
    Some(Stop { line: line.index, offset: line.start, cause, looks })
}

/// Whether some line of a block is as wide as the plan's rows and has a value, so that the table goes on there.
pub(super) fn holds_rows(block: &[u8], plan: &Plan) -> bool {
    Lines::new(block).any(|line| {
        let cells: Vec<_> = Cells::new(line.text, plan.head.separator).collect();
        plan.head.rows.first().is_some_and(|row| row.len() == cells.len())
            && cells.iter().any(|cell| Kind::of(cell).is_value())
    })
}
