//! What the first rows of a file show about its columns, for when there is no spec.

use super::cell::Kind;
use super::head::Head;
use super::names::{alike, is_time_name};
use super::plan::{Time, time_in};
use super::stamp::Format;
use super::{Clock, Decimal, Layout, Runs, Separator};

/// Names under which instruments give the sample period once.
const PERIOD_NAMES: [&str; 5] = ["increment", "ts", "dt", "sample interval", "sample period"];

/// The columns of a file, as its first rows show them.
#[derive(Debug, Clone, PartialEq)]
pub struct Survey {
    /// The layout to read the file with. It names the time column or gives the period.
    pub layout: Layout,
    /// The columns of numbers, other than time.
    pub signals: Vec<String>,
    /// The columns that hold no signal: text, other times, the runs' ids, or nothing.
    pub others: Vec<String>,
    /// The column whose name suggests that it tells runs apart.
    pub run: Option<String>,
    /// The separator that was found.
    pub separator: Separator,
    /// The decimal mark that was found.
    pub decimal: Decimal,
    /// The line of the column names, from 1.
    pub header: Option<usize>,
    /// Whether times are dates or count from 1970, and so become seconds since the first row.
    pub dated: bool,
}

impl Survey {
    pub(super) fn new(head: &Head, layout: &Layout) -> Result<Self, String> {
        let mut layout = layout.clone();
        let first = head.time_column();
        let named = head.names.get(first).is_some_and(|name| is_time_name(name));
        let period = stated_period(head).filter(|_| !named);
        let run = head.run_column();
        let restarts = run.is_some_and(|run| restarts_with(head, first, run));
        layout.runs = layout.runs.or(run.filter(|_| restarts).map(|run| Runs::By(head.name(run))));
        let time = match period {
            Some((_, period)) => Time::Every(period),
            None => time_in(first, head, &layout)?,
        };
        layout.time = period.map_or_else(|| Clock::Column(head.name(first)), |(_, period)| Clock::Every(period));
        let is_clock = |column: usize| {
            let epoch = || matches!(time_in(column, head, &layout), Ok(Time::Column { format: Format::Epoch(_), .. }));
            let numbers_rows = || (period.is_some() || head.names[column].is_empty()) && counts_rows(head, column);
            column == period.map_or(first, |(column, _)| column)
                || is_time_name(&head.names[column]) && epoch()
                || column == 0 && numbers_rows()
        };
        let is_signal = |column: &usize| {
            let numbers = head.cells(*column).filter(|cell| Kind::of(cell) == Kind::Number).count();
            let texts = head.cells(*column).filter(|cell| matches!(Kind::of(cell), Kind::Text | Kind::Date)).count();
            let is_settings = head.header.is_none() && !head.filled.contains(column);
            numbers > texts && !is_settings && !is_clock(*column) && !(restarts && run == Some(*column))
        };
        let (signals, mut others): (Vec<_>, Vec<_>) = (0..head.names.len()).partition(is_signal);
        others.retain(|column| !head.names[*column].is_empty() && (period.is_some() || *column != first));
        if signals.is_empty() {
            let name = head.name(first);
            return Err(format!("`{name}` is the only column of numbers; write a spec with `time every PERIOD`"));
        }
        let names = |columns: Vec<usize>| columns.into_iter().map(|column| head.name(column)).collect();
        Ok(Self {
            dated: matches!(time, Time::Column { format, .. } if format.is_absolute()),
            signals: names(signals),
            others: names(others),
            run: run.map(|run| head.name(run)),
            separator: head.separator,
            decimal: head.notation.decimal,
            header: head.header,
            layout,
        })
    }
}

/// The column that gives the sample period, and that period.
fn stated_period(head: &Head) -> Option<(usize, f64)> {
    let column = head.names.iter().position(|name| PERIOD_NAMES.iter().any(|known| alike(known, name)))?;
    let cells = head.subtitles.iter().chain(&head.rows).filter_map(|row| head.notation.sample(row.get(column)?).ok());
    match cells.filter(|number| !number.is_nan()).collect::<Vec<_>>()[..] {
        [period] if period > 0.0 && head.rows.len() > 1 => Some((column, period)),
        _ => None,
    }
}

fn numbers(head: &Head, column: usize) -> Vec<f64> {
    head.cells(column).map(|cell| head.notation.sample(cell).unwrap_or(f64::NAN)).collect()
}

fn counts_rows(head: &Head, column: usize) -> bool {
    numbers(head, column).windows(2).all(|pair| pair[1] == pair[0] + 1.0)
}

/// Whether time goes back at a row where the column `run` changes.
fn restarts_with(head: &Head, time: usize, run: usize) -> bool {
    let (times, ids) = (numbers(head, time), head.cells(run).collect::<Vec<_>>());
    let changes = || times.windows(2).zip(ids.windows(2)).filter(|(_, id)| id[0] != id[1]).map(|(time, _)| time);
    changes().any(|time| time[1] < time[0])
}
