//! Cuts traces where the logger was off, and puts the parts in an order that does not depend on that of the files.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::{Spec, Trace};

/// An interval this many times as long as those beside it may hide any number of switches.
const OUTAGE: f64 = 20.0;
/// A trace with an outage in every so many rows is a log of events, whose intervals are simply uneven.
const LEAST_ROWS_A_PART: usize = 20;
/// Even there, no run can be followed across an interval this many times as long.
const LONG_OUTAGE: f64 = 1e4;

/// Rows of a trace with no outage among them.
pub(super) struct Part<'a> {
    pub trace: usize,
    pub first_row: usize,
    pub rows: Cow<'a, Trace>,
}

pub(super) fn parts<'a>(spec: &Spec, traces: &'a [Trace]) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for (index, trace) in traces.iter().enumerate() {
        let time = trace.time();
        let interval =
            |row: usize| time.get(row).zip(time.get(row.wrapping_sub(1))).map_or(0.0, |(end, start)| end - start);
        let borders = |factor: f64| -> Vec<usize> {
            let is_outage = |&row: &usize| {
                let beside = interval(row - 1).max(interval(row + 1));
                beside > 0.0 && interval(row) > factor * beside
            };
            [0].into_iter().chain((1..time.len()).filter(is_outage)).chain([time.len()]).collect()
        };
        let is_log = |borders: &Vec<usize>| borders.len() > 2 && (borders.len() - 1) * LEAST_ROWS_A_PART > time.len();
        let borders = Some(borders(OUTAGE)).filter(|borders| !is_log(borders)).unwrap_or_else(|| borders(LONG_OUTAGE));
        if borders.len() == 2 {
            parts.push(Part { trace: index, first_row: 0, rows: Cow::Borrowed(trace) });
        } else {
            parts.extend(borders.windows(2).map(|rows| Part {
                trace: index,
                first_row: rows[0],
                rows: Cow::Owned(trace.excerpt(rows[0]..rows[1])),
            }));
        }
    }
    let by_samples = |a: &Trace, b: &Trace| {
        let pairs = spec.variables.iter().flat_map(|(id, _)| a.column(id).iter().zip(b.column(id)));
        pairs.map(|(a, b)| a.total_cmp(b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    parts.sort_by(|a, b| b.rows.rows().cmp(&a.rows.rows()).then_with(|| by_samples(&a.rows, &b.rows)));
    parts
}
