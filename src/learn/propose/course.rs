//! The course of every variable in the runs of a fitted model, from which proposers make their candidate terms.

use std::ops::Range;

use super::blueprint::Term;
use crate::Trace;
use crate::expr::{Expr, Program, VarId};
use crate::model::{Bounds, Role, Variables};
use crate::numeric::{extremes, spread};

/// Enough rows for the quantiles of a signal.
const QUANTILE_ROWS: usize = 400;

/// The rows of all shooting intervals, one after the other.
#[derive(Default)]
pub(in crate::learn) struct Course {
    /// The values of each variable.
    pub columns: Vec<Vec<f64>>,
    /// The mode that led into each row.
    pub modes: Vec<usize>,
    /// The trace of each row, and its row in that.
    pub places: Vec<(usize, usize)>,
    /// The rows of each shooting interval.
    pub intervals: Vec<Range<usize>>,
    /// The rows that follow each other in one trace.
    pub runs: Vec<Range<usize>>,
    /// Each edge that was taken, with the first row that shows it.
    pub switches: Vec<(usize, usize)>,
}

impl Course {
    pub fn rows(&self) -> usize {
        self.modes.len()
    }

    pub fn add_row(&mut self, (trace, row): (usize, usize), mode: usize, values: &[f64]) {
        let index = self.rows();
        match self.runs.last_mut().filter(|_| row > 0 && self.places.last() == Some(&(trace, row - 1))) {
            Some(run) => run.end += 1,
            None => self.runs.push(index..index + 1),
        }
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(*value));
        self.modes.push(mode);
        self.places.push((trace, row));
    }

    pub fn time(&self) -> &[f64] {
        &self.columns[Variables::TIME.0]
    }

    pub fn bounds(&self, id: VarId) -> Bounds {
        bounds(&self.columns[id.0])
    }

    /// An expression at each row.
    pub fn evaluate(&self, expr: &Expr) -> Vec<f64> {
        self.evaluate_on(expr, |id| self.columns[id.0].clone())
    }

    /// The same with measurements in place of the run's values, wherever there are some.
    pub fn measure(&self, expr: &Expr, traces: &[Trace], variables: &Variables) -> Vec<f64> {
        self.evaluate_on(expr, |id| {
            let (signal, lag) = if let Role::Past { .. } = variables[id].role { variables.signal(id) } else { (id, 0) };
            let sample = |&(trace, row): &(usize, usize)| {
                traces[trace].column(signal).get(row.checked_sub(lag)?).copied().filter(|x| x.is_finite())
            };
            self.places.iter().zip(&self.columns[id.0]).map(|(place, value)| sample(place).unwrap_or(*value)).collect()
        })
    }

    fn evaluate_on(&self, expr: &Expr, column: impl Fn(VarId) -> Vec<f64>) -> Vec<f64> {
        let (read, rows) = (expr.variables(), self.rows());
        let renumbered = expr.substitute(&|id| Some(Expr::Var(VarId(read.iter().position(|each| *each == id)?))));
        let program = Program::new(read.len(), [&renumbered]);
        let mut registers = program.registers(rows);
        read.iter().enumerate().for_each(|(index, id)| registers[index * rows..][..rows].copy_from_slice(&column(*id)));
        program.run_lanes(&mut registers, rows);
        registers[program.outputs()[0] * rows..][..rows].to_vec()
    }

    pub fn series(&self, term: &Term) -> Vec<f64> {
        let mut series = self.evaluate(&term.value);
        series.iter_mut().zip(&self.modes).filter(|(_, mode)| !term.counts_in(**mode)).for_each(|(x, _)| *x = 0.0);
        series
    }
}

pub(in crate::learn) fn bounds(series: &[f64]) -> Bounds {
    let (low, high) = extremes(series.iter().copied().filter(|x| x.is_finite()));
    if low <= high { Bounds { low, high } } else { Bounds { low: 0.0, high: 0.0 } }
}

/// About `count` thresholds within a series, from the least up. Each lies half way between two of its values.
///
/// They are spread by the mean of rank and value, so that both where a signal lingers and its rare extremes get some.
pub(in crate::learn) fn levels(series: &[f64], count: usize) -> Vec<f64> {
    let Bounds { low, high } = bounds(series);
    let mut sorted: Vec<f64> = spread(series.len(), QUANTILE_ROWS).map(|row| series[row]).chain([low, high]).collect();
    sorted.retain(|x| x.is_finite());
    sorted.sort_by(f64::total_cmp);
    let place = |index: usize| (index as f64 / sorted.len() as f64).midpoint((sorted[index] - low) / (high - low));
    let level = |k: usize| {
        let index = (1..sorted.len()).find(|&index| place(index) >= (k as f64 + 0.5) / count as f64)?;
        let below = sorted[..index].iter().rfind(|x| **x < sorted[index]).copied();
        let above = || sorted[index..].iter().find(|x| **x > sorted[index]).copied();
        Some(below.or_else(above)?.midpoint(sorted[index]))
    };
    let mut levels: Vec<f64> = (0..count).filter_map(level).collect();
    levels.dedup();
    levels
}
