//! Binds the variables of a spec or a model to the columns of a file.

use std::sync::Arc;

use super::cell::{Kind, Notation};
use super::head::Head;
use super::names::Columns;
use super::stamp::Format;
use super::timeline::Calendar;
use super::{Clock, Layout, Runs};
use crate::expr::VarId;
use crate::model::{Role, Variables};

/// The years 2000 to 2050, as spreadsheets count days.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_526.0..54_789.0;

/// What traces are read for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Learning. Every column that the spec names must be there.
    Training,
    /// Holding a model against them. The columns of runs, and of all states and outputs but one, may be absent.
    /// Times keep their text. [`measured_in`](super::measured_in) says whether a model can do without those columns.
    Checking,
    /// Simulating. As for checking, but no state or output needs a column, and rows may end before theirs.
    Scenario,
}

/// Where time comes from in one file.
#[derive(Debug)]
pub(super) enum Time {
    Every(f64),
    Column {
        column: usize,
        /// The column with the date, if the time column has only the time of day.
        day: Option<usize>,
        format: Format,
        calendar: Calendar,
    },
}

/// What to take from each row of a file.
#[derive(Debug)]
pub(super) struct Plan {
    pub head: Head,
    pub columns: Arc<Columns>,
    pub layout: Layout,
    pub purpose: Purpose,
    pub time: Time,
    /// The column that tells runs apart.
    pub run: Option<usize>,
    /// The column of each state, output and input that the file has.
    pub signals: Vec<(VarId, usize)>,
    /// The fewest cells that a row may have.
    pub least_cells: usize,
}

/// The names of the columns that are read.
pub(super) fn wanted<'a>(layout: &'a Layout, variables: &'a Variables) -> Vec<&'a str> {
    let time = if let Clock::Column(name) = &layout.time { Some(name.as_str()) } else { None };
    variables.iter().filter_map(|(_, variable)| variable.column.as_deref()).chain(time).collect()
}

impl Plan {
    pub fn new(head: Head, layout: Layout, variables: &Variables, purpose: Purpose) -> Result<Self, String> {
        let wanted = wanted(&layout, variables);
        let columns = Arc::new(head.columns());
        let find = |name: &str, needed: bool| match head.column(name, &wanted)? {
            None if needed => Err(columns.lacks(name)),
            column => Ok(column),
        };
        let run = match &layout.runs {
            Some(Runs::By(name)) => find(name, purpose == Purpose::Training)?,
            _ => None,
        };
        let clock = match &layout.time {
            Clock::Every(_) => None,
            Clock::Column(name) => find(name, false)?,
            Clock::Detect => Some(head.time_column()),
        };
        if let Some(tags) = head.tags(clock).filter(|_| run.is_none()) {
            return Err(head.long_table(tags));
        }
        let mut signals = Vec::new();
        for (id, variable) in variables.iter() {
            if let Some(name) = &variable.column {
                let needed = purpose == Purpose::Training || matches!(variable.role, Role::Input { .. });
                let column = if needed { find(name, true)? } else { head.optional_column(name, &wanted)? };
                signals.extend(column.map(|column| (id, column)));
            }
        }
        let measured = variables.measured();
        if purpose == Purpose::Checking
            && signals.iter().all(|(id, _)| !measured.contains(id))
            && let Some(name) = measured.first().and_then(|id| variables[*id].column.as_ref())
        {
            let all = if measured.len() > 1 { "no state or output of the model has a column here: " } else { "" };
            return Err(format!("{all}{}", columns.lacks(name)));
        }
        let time = match &layout.time {
            Clock::Every(period) => Time::Every(*period),
            Clock::Column(name) => time_in(find(name, true)?.unwrap_or_default(), &head, &layout)?,
            Clock::Detect if signals.iter().any(|(_, column)| *column == head.time_column()) => {
                return Err("no column holds the time; add `time COLUMN` or `time every PERIOD` to the spec".into());
            }
            Clock::Detect => time_in(head.time_column(), &head, &layout)?,
        };
        let given = |id: VarId| purpose != Purpose::Scenario || matches!(variables[id].role, Role::Input { .. });
        let needed = signals.iter().filter(|(id, _)| given(*id)).map(|(_, column)| column);
        let usual = head.filled.iter().filter(|_| purpose != Purpose::Scenario);
        let least_cells = needed.chain(usual).max().map_or(0, |last| last + 1);
        Ok(Self { head, columns, layout, purpose, time, run, signals, least_cells })
    }

    /// Whether the text of each time cell is kept, for results.
    pub fn keeps_stamps(&self) -> bool {
        self.purpose != Purpose::Training
            && matches!(&self.time, Time::Column { format, .. } if *format != Format::Plain)
    }

    /// A note if plain times look like a spreadsheet's dates, which count days.
    pub fn doubt_about_time(&self, time: &[f64]) -> Option<String> {
        let plain = matches!(self.time, Time::Column { format: Format::Plain, .. });
        let dated =
            matches!(time, [first, second, ..] if SPREADSHEET_DAYS.contains(first) && second - first < 1.0 / 24.0);
        (plain && dated)
            .then(|| "if its times are a spreadsheet's dates, add `in days` to the spec's `time` line".into())
    }

    /// The name of the time column.
    pub fn time_name(&self) -> Option<String> {
        match (&self.time, &self.layout.time) {
            (_, Clock::Column(name)) => Some(name.clone()),
            (Time::Column { column, .. }, _) => Some(self.head.name(*column)),
            (Time::Every(_), _) => None,
        }
    }
}

pub(super) fn time_in(column: usize, head: &Head, layout: &Layout) -> Result<Time, String> {
    let has_hours = |column| head.cells(column).next().is_some_and(|cell| cell.contains(&b':'));
    let is_day = |day: &usize| head.kind(*day) == Kind::Date && !has_hours(*day);
    let only_hours = has_hours(column) && head.cells(column).take(1).flatten().all(|byte| !b"-/".contains(byte));
    let day = column.checked_sub(1).filter(|day| only_hours && is_day(day));
    let stamp = |row: &Vec<Vec<u8>>| match day {
        Some(day) => Some([&row.get(day)?[..], row.get(column)?].join(&b' ')),
        None => row.get(column).cloned(),
    };
    let cells: Vec<_> = head.rows.iter().filter_map(stamp).collect();
    let format = if head.durations.contains(&column) {
        Format::Plain
    } else if head.typed.contains(&column) {
        Format::detect(&cells, &Layout { dates: None, ..layout.clone() }, Notation::POINT)?
    } else {
        Format::detect(&cells, layout, head.notation)?
    };
    Ok(Time::Column { column, day, calendar: Calendar::new(&format, &cells, layout)?, format })
}
