//! What the first rows of a file show about its columns, for when there is no spec.

use super::cell::Kind;
use super::head::Head;
use super::names::{alike, is_time_name};
use super::plan::{Time, time_in};
use super::stamp::Format;
use super::{Clock, Decimal, Layout, Runs};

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
    /// How the file is written, in words.
    pub format: String,
    /// Whether times are dates or count from 1970, and so become seconds since the first row.
    pub dated: bool,
}

impl Survey {
    pub(super) fn new(head: &Head, layout: &Layout, is_parquet: bool) -> Result<Self, String> {
        let mut layout = layout.clone();
        let clock = find_clock(head, &mut layout)?;
        let timed = clock.filter(|_| matches!(layout.time, Clock::Column(_)));
        let suggested = head.run_column();
        if let (None, Some(run), Some(time)) = (&layout.runs, suggested, timed)
            && restarts_with(head, time, run)
        {
            layout.runs = Some(Runs::By(head.name(run)));
        }
        let run = if let Some(Runs::By(name)) = &layout.runs { head.column(name, &[])? } else { None };
        let time = timed.map(|column| time_in(column, head, &layout)).transpose()?;
        let is_signal = |column: &usize| ![clock, run].contains(&Some(*column)) && holds_signal(head, *column, &layout);
        let (signals, mut others): (Vec<_>, Vec<_>) = (0..head.names.len()).partition(is_signal);
        others.retain(|column| !head.names[*column].is_empty() && Some(*column) != timed);
        if signals.is_empty() {
            return Err(
                "no column but time holds numbers; if there is no time, add `time every PERIOD` to the spec".into()
            );
        }
        let names = |columns: Vec<usize>| columns.into_iter().map(|column| head.name(column)).collect();
        Ok(Self {
            dated: matches!(time, Some(Time::Column { format, .. }) if format.is_absolute()),
            signals: names(signals),
            others: names(others),
            run: suggested.map(|run| head.name(run)),
            format: if is_parquet { "Parquet".to_owned() } else { format_text(head) },
            layout,
        })
    }
}

fn format_text(head: &Head) -> String {
    let separator = format!("{:?}", head.separator).to_lowercase();
    let decimal = if head.notation.decimal == Decimal::Comma { " with decimal commas" } else { "" };
    let header = head.header.map_or("no header".to_owned(), |line| format!("names on line {line}"));
    format!("{separator}-separated{decimal}, {header}")
}

/// Settles where time comes from, and gives the column that holds it or the period.
fn find_clock(head: &Head, layout: &mut Layout) -> Result<Option<usize>, String> {
    let first = head.time_column();
    let named = head.names.get(first).is_some_and(|name| is_time_name(name));
    match (&layout.time, stated_period(head).filter(|_| !named)) {
        (Clock::Every(_), _) => Ok(None),
        (Clock::Column(name), _) => head.column(name, &[])?.map(Some).ok_or_else(|| head.columns().lacks(name)),
        (Clock::Detect, Some((column, period))) => {
            layout.time = Clock::Every(period);
            Ok(Some(column))
        }
        (Clock::Detect, None) => {
            layout.time = Clock::Column(head.name(first));
            Ok(Some(first))
        }
    }
}

/// Whether a column has numbers that are not an instrument's settings, another clock or the numbers of the rows.
fn holds_signal(head: &Head, column: usize, layout: &Layout) -> bool {
    let count = |kinds: &[Kind]| head.cells(column).filter(|cell| kinds.contains(&Kind::of(cell))).count();
    let is_settings = head.header.is_none() && head.filled.binary_search(&column).is_err();
    let is_epoch = || matches!(time_in(column, head, layout), Ok(Time::Column { format: Format::Epoch(_), .. }));
    let may_be_index = column == 0 && (matches!(layout.time, Clock::Every(_)) || is_index_name(&head.names[column]));
    let is_clock = is_time_name(&head.names[column]) && is_epoch()
        || may_be_index && counts_rows(head, column)
        || head.names[column].starts_with("__index_level_");
    count(&[Kind::Number]) > count(&[Kind::Text, Kind::Date]) && !is_settings && !is_clock
}

fn is_index_name(name: &str) -> bool {
    ["", "index", "row", "sample", "no", "n", "id", "unnamed: 0"].iter().any(|known| alike(known, name))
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
