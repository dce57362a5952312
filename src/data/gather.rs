//! Joins batches into traces, one for each run, and checks the order of time.

use std::collections::HashMap;
use std::ops::Range;

use super::batch::{Batch, Looks, holds_rows};
use super::plan::{Plan, Time};
use super::stamp::{Format, seconds};
use super::timeline::Timeline;
use super::{Clock, Runs, Trace, split};
use crate::expr::number;
use crate::model::Variables;
use crate::{Error, Result};

/// A trace that is still being read.
struct Growing {
    trace: Trace,
    /// The rows so far, those that a stream has forgotten included.
    rows: usize,
    timeline: Timeline,
    latest: f64,
}

/// The traces of a file, as far as it has been read.
pub(super) struct Gatherer {
    name: String,
    variable_count: usize,
    runs: Vec<Growing>,
    by_id: HashMap<Vec<u8>, usize>,
    current: Option<usize>,
    /// The rows and the lines before the current batch.
    rows: usize,
    lines: usize,
    /// The line of the latest row, from 1.
    last_line: usize,
    /// The line at which the table seems to have ended, and the error if it goes on after all.
    end: Option<(usize, String)>,
}

impl Gatherer {
    pub fn new(name: String, variables: &Variables, plan: &Plan) -> Self {
        let (lines, variable_count) = (plan.head.body_line, variables.count());
        let (runs, by_id) = Default::default();
        Self { name, variable_count, runs, by_id, current: None, rows: 0, lines, last_line: lines, end: None }
    }

    /// Appends the batch that was parsed from `block`.
    pub fn add(&mut self, batch: &Batch, block: &[u8], plan: &Plan) -> Result<()> {
        if self.end.is_some() {
            return self.check_ended(block, plan);
        }
        let mut start = 0;
        for (row, id) in &batch.runs {
            self.append(batch, start..*row, plan)?;
            self.current = Some(self.by_id.get(id).copied().unwrap_or_else(|| {
                self.by_id.insert(id.clone(), self.runs.len());
                self.begin(Some(split::text(id)), plan)
            }));
            start = *row;
        }
        self.append(batch, start..batch.lines.len(), plan)?;
        self.last_line = batch.lines.last().map_or(self.last_line, |line| self.lines + line + 1);
        if let Some(stop) = &batch.stop {
            let line = self.lines + stop.line + 1;
            let set_apart = line > self.last_line + 1;
            if !(stop.looks == Looks::CutOff || stop.looks == Looks::LikeHeader && set_apart) {
                return Err(self.error(line, stop.cause.clone()));
            }
            self.end = Some((line, stop.cause.clone()));
            self.check_ended(&block[stop.offset..], plan)?;
        }
        self.rows += batch.lines.len();
        self.lines += batch.line_count;
        Ok(())
    }

    fn check_ended(&self, block: &[u8], plan: &Plan) -> Result<()> {
        match &self.end {
            Some((line, cause)) if holds_rows(block, plan) => Err(self.error(*line, cause.clone())),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, run: Option<String>, plan: &Plan) -> usize {
        let mut trace = Trace::from_columns(self.name.clone(), vec![Vec::new(); self.variable_count]);
        (trace.run, trace.time_name, trace.header) = (run, plan.time_name(), Some(plan.columns.clone()));
        self.runs.push(Growing { trace, rows: 0, timeline: Timeline::default(), latest: f64::NEG_INFINITY });
        self.runs.len() - 1
    }

    /// Appends rows that have one id to the current run, or to new runs where time restarts.
    fn append(&mut self, batch: &Batch, mut rows: Range<usize>, plan: &Plan) -> Result<()> {
        let restarts = plan.layout.runs == Some(Runs::Restart);
        while !rows.is_empty() {
            let numbered = restarts.then(|| (self.runs.len() + 1).to_string());
            let current = self.current.unwrap_or_else(|| self.begin(numbered, plan));
            self.current = Some(current);
            let run = &mut self.runs[current];
            let before = run.trace.rows();
            let backwards = run.push_times(batch, rows.clone(), &plan.time);
            let taken = rows.start..rows.start + run.trace.rows() - before;
            run.trace.number_rows(before, self.rows + taken.start);
            for ((id, _), samples) in plan.signals.iter().zip(&batch.signals) {
                run.trace.columns[id.0].extend_from_slice(&samples[taken.clone()]);
            }
            taken.clone().filter_map(|row| batch.stamps.get(row)).for_each(|stamp| run.trace.stamps.push(stamp));
            rows.start = taken.end;
            let cause = match backwards {
                Ok(None) => continue,
                Ok(Some(_)) if restarts => {
                    self.current = None;
                    continue;
                }
                Ok(Some(time)) => runs_backwards(run, time, &rises(batch, rows.clone()), plan),
                Err(cause) => cause,
            };
            return Err(self.error(self.lines + batch.lines[rows.start] + 1, cause));
        }
        Ok(())
    }

    fn error(&self, line: usize, cause: String) -> Error {
        Error::Trace { file: self.name.clone(), line: Some(line), cause }
    }

    pub fn traces(&mut self) -> impl Iterator<Item = &mut Trace> {
        self.runs.iter_mut().map(|run| &mut run.trace)
    }

    pub fn into_traces(self) -> Vec<Trace> {
        self.runs.into_iter().map(|run| run.trace).collect()
    }

    /// What was left out at the end of the file.
    pub fn note(&self) -> Option<String> {
        self.end
            .as_ref()
            .map(|(line, _)| format!("the rows end at line {}; line {line} on is left out", self.last_line))
    }
}

impl Growing {
    /// Appends the times of `rows`. It stops before a time that goes back, and returns that time, or before one
    /// that can't be placed.
    fn push_times(&mut self, batch: &Batch, rows: Range<usize>, clock: &Time) -> Result<Option<f64>, String> {
        for row in rows {
            let time = match clock {
                Time::Every(period) => multiple(*period, self.rows),
                Time::Column { format: Format::Plain, .. } => batch.times[row],
                Time::Column { format: Format::Scaled(unit), .. } => batch.times[row] * unit.nanoseconds() as f64 / 1e9,
                Time::Column { calendar, .. } => self.timeline.advance(batch.instants[row], calendar)?,
            };
            if time < self.latest {
                return Ok(Some(time));
            }
            self.trace.columns[0].push(time);
            (self.latest, self.rows) = (time, self.rows + 1);
        }
        Ok(None)
    }
}

/// `count` periods. Dividing by a whole rate gives 0.3 where multiplying by 0.1 gives 0.30000000000000004.
fn multiple(period: f64, count: usize) -> f64 {
    let rate = period.recip().round();
    if rate.recip() == period { count as f64 / rate } else { count as f64 * period }
}

/// The seconds or other units from the first of `rows` to each of the next few.
fn rises(batch: &Batch, rows: Range<usize>) -> Vec<f64> {
    /// Enough to tell a file that runs backwards from a row that is out of place.
    const ROWS: usize = 8;
    let rise = |row: usize| match batch.instants.get(row) {
        Some(instant) => seconds(instant.nanoseconds - batch.instants[rows.start].nanoseconds),
        None => batch.times[row] - batch.times[rows.start],
    };
    rows.clone().skip(1).take(ROWS).map(rise).collect()
}

/// Why time goes back to `to` after the rows of `run`. The rows after that one lie `rises` from it.
fn runs_backwards(run: &Growing, to: f64, rises: &[f64], plan: &Plan) -> String {
    /// A row is out of place, rather than the first of a run, if it belongs at most this many rows up.
    const NEARBY: usize = 8;
    let (from, earlier) = (run.latest, run.trace.time());
    let mut cause = format!("time runs backwards, from {} to {}", number(from), number(to));
    let falls = rises.last().is_some_and(|last| *last < 0.0) && rises.is_sorted_by(|a, b| a >= b) && rises[0] <= 0.0;
    let is_displaced = earlier.get(earlier.len().saturating_sub(NEARBY + 1)).is_some_and(|above| *above < to);
    if let (Some(tags), None) = (plan.head.named_tags(), plan.run) {
        return format!("{cause}; {}", plan.head.long_table(tags));
    } else if falls && earlier.first() == Some(&from) {
        cause += "; the rows are newest first, so reverse their order";
    } else if is_displaced {
        cause += "; this row is out of order with those just above it, so sort the rows by time";
    } else if plan.run.is_none() {
        let named = plan.head.run_column().map(|column| format!("runs by \"{}\"", plan.head.name(column)));
        let runs = named.unwrap_or_else(|| "runs restart".into());
        cause += &format!("; if another run begins here, add `{runs}` to the spec");
    }
    if let (Clock::Detect, Some(name)) = (&plan.layout.time, plan.time_name()) {
        cause += &format!("; if `{name}` is not the time, add `time COLUMN` or `time every PERIOD`");
    }
    cause
}
