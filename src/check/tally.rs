//! What has been found in one trace so far.

use super::{Cause, Deviation, Event};
use crate::Trace;

/// A sum of squared errors and their count.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Squares {
    sum: f64,
    count: usize,
}

impl Squares {
    /// Adds an error, unless its sample is missing.
    pub fn add(&mut self, error: f64) {
        if !error.is_nan() {
            self.sum += error * error;
            self.count += 1;
        }
    }
}

/// The errors and deviations of one trace.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub rows: usize,
    pub outliers: usize,
    /// For each state and output.
    pub short_horizon: Vec<Squares>,
    pub free_run: Vec<Squares>,
    pub diverged: bool,
    pub deviations: Vec<Deviation>,
    /// The rows since the last deviation, while it may still go on.
    calm: Option<usize>,
    /// Whether a deviation counts only once it is confirmed.
    cautious: bool,
    /// Whether the last deviation still waits for that.
    doubtful: bool,
    /// What has not been told yet.
    pub events: Vec<Event>,
}

impl Tally {
    pub fn new(signals: usize, cautious: bool) -> Self {
        let squares = vec![Squares::default(); signals];
        Self { short_horizon: squares.clone(), free_run: squares, cautious, ..Self::default() }
    }

    pub fn root_mean(parts: impl Iterator<Item = Squares>) -> Option<f64> {
        let (sum, count) = parts.fold((0.0, 0), |(sum, count), part| (sum + part.sum, count + part.count));
        Some((sum / count as f64).sqrt()).filter(|error| error.is_finite())
    }

    /// Marks a row as deviating. It extends a deviation that has not ended, since one fault trips many tests.
    pub fn flag(&mut self, trace: &Trace, row: usize, cause: Cause) {
        let (number, time) = (trace.file_row(row), trace.time_text(row));
        match self.deviations.last_mut().filter(|_| self.calm.is_some()) {
            Some(open) if number <= open.last_row => {}
            Some(open) => (open.last_row, open.to) = (number, time),
            None => {
                let (run, trace, from) = (trace.run.clone(), trace.name.clone(), time.clone());
                let deviation = Deviation { trace, run, first_row: number, last_row: number, from, to: time, cause };
                self.deviations.push(deviation);
                self.doubtful = true;
            }
        }
        self.calm = Some(0);
        if !self.cautious {
            self.confirm();
        }
    }

    /// Makes the deviation that is under way count, if there is one.
    pub fn confirm(&mut self) {
        if std::mem::take(&mut self.doubtful) {
            self.events.extend(self.deviations.last().cloned().map(Event::Began));
        }
    }

    /// Counts samples beyond ε, unless they belong to a deviation.
    pub fn add_outliers(&mut self, count: usize) {
        self.outliers += if self.calm.is_none() { count } else { 0 };
    }

    /// Counts rows that were passed. A deviation ends after `patience` of them with no flag.
    pub fn pass(&mut self, rows: usize, patience: usize) {
        self.rows += rows;
        self.calm = self.calm.map(|calm| calm + rows);
        if self.calm.is_some_and(|calm| calm > patience) {
            self.end_deviation();
        }
    }

    pub fn end_deviation(&mut self) {
        let open = self.calm.take().is_some();
        if std::mem::take(&mut self.doubtful) {
            self.deviations.pop();
        } else if open {
            self.events.extend(self.deviations.last().cloned().map(Event::Ended));
        }
    }
}
