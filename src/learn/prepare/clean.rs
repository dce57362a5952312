//! Finds glitches and missing cells, and inputs that only step.

use super::Noise;
use crate::Trace;
use crate::expr::VarId;
use crate::model::{Bounds, Role, Variables};
use crate::numeric::{quantile, spread};

/// A glitch stands this many standard deviations from its neighbours, which noise never does.
const GLITCH_IN_SIGMAS: f64 = 6.0;
/// It also stands this many times further out than the signal bends beside it.
const GLITCH_OVER_BEND: f64 = 4.0;
/// An input is a staircase if this share of its changes lie between two flat intervals.
const STEP_SHARE: f64 = 0.8;

pub(super) struct Cleaned {
    pub trace: Trace,
    pub glitches: usize,
    pub missing: usize,
}

/// Turns glitches in states and outputs into missing cells.
pub(super) fn clean(trace: &Trace, variables: &Variables, noise: &[Noise], bulks: &[Bounds]) -> Cleaned {
    let (mut glitches, mut missing) = (0, 0);
    let mut columns = Vec::new();
    for (id, variable) in variables.iter() {
        let mut samples = trace.column(id).to_vec();
        missing += samples.iter().filter(|x| x.is_nan()).count();
        if matches!(variable.role, Role::State | Role::Output) {
            glitches += remove_wild(&mut samples, bulks[id.0]);
            glitches += remove_glitches(trace.time(), &mut samples, noise[id.0]);
        }
        columns.push(samples);
    }
    Cleaned { trace: Trace::from_columns(trace.name.clone(), columns), glitches, missing }
}

/// The range that holds all but the rarest values of a signal.
pub(super) fn bulk(traces: &[&Trace], id: VarId) -> Bounds {
    /// Glitches are rarer than this share, at either end.
    const RARE: f64 = 0.03;
    /// Enough samples of one trace for those quantiles.
    const PLACES: usize = 500;
    let values =
        || traces.iter().flat_map(|trace| spread(trace.column(id).len(), PLACES).map(move |row| trace.column(id)[row]));
    Bounds { low: quantile(values(), RARE).unwrap_or(0.0), high: quantile(values(), 1.0 - RARE).unwrap_or(0.0) }
}

/// Removes short bursts that leap far outside the `bulk` of a signal, such as a logger's -999.
fn remove_wild(x: &mut [f64], bulk: Bounds) -> usize {
    /// Far means this many times the bulk's width, and a burst lasts at most that many rows.
    const FAR: f64 = 5.0;
    const LONGEST: usize = 5;
    let far = FAR * (bulk.high - bulk.low);
    let is_wild = |x: f64| far > 0.0 && (x < bulk.low - far || x > bulk.high + far);
    let (mut found, mut row) = (0, 0);
    while let Some(first) = (row..x.len()).find(|&row| is_wild(x[row])) {
        row = (first..x.len()).find(|&row| !is_wild(x[row])).unwrap_or(x.len());
        // A true peak or a start from far away passes through the values between.
        let leaps = |inside: usize, outside: usize| {
            x.get(outside).is_none_or(|beside| {
                (x[inside] - beside).abs() > far && (bulk.low - far / FAR..bulk.high + far / FAR).contains(beside)
            })
        };
        if row - first <= LONGEST && leaps(first, first.wrapping_sub(1)) && leaps(row - 1, row) {
            x[first..row].fill(f64::NAN);
            found += row - first;
        }
    }
    found
}

/// A glitch is off the line from the left and the line from the right. A kink or a jump is on one of them.
fn remove_glitches(time: &[f64], x: &mut [f64], noise: Noise) -> usize {
    let mut found = 0;
    for row in 3..x.len().saturating_sub(3) {
        let (up, down) = (x[row] - x[row - 1], x[row] - x[row + 1]);
        if (up + down).abs() <= 2.0 * GLITCH_IN_SIGMAS * noise.at(x[row]) {
            continue;
        }
        let off =
            |at: usize, a: usize, b: usize| x[at] - x[a] - (x[a] - x[b]) * (time[at] - time[a]) / (time[a] - time[b]);
        let (left, right) = (off(row, row - 1, row - 2), off(row, row + 1, row + 2));
        let bend = off(row - 1, row - 2, row - 3).abs().max(off(row + 1, row + 2, row + 3).abs());
        let least = left.abs().min(right.abs());
        let apart = (GLITCH_OVER_BEND * bend).max(GLITCH_IN_SIGMAS * noise.at(x[row]));
        if left * right > 0.0 && least > apart && (left - right).abs() < least && up * down > 0.0 {
            x[row] = f64::NAN;
            found += 1;
        }
    }
    found
}

/// Marks as held each input that is a staircase, such as a square wave. No smooth curve is meant by one.
pub(super) fn hold_stepping_inputs(variables: &mut Variables, traces: &[&Trace]) {
    for id in variables.with_role(|role| role == Role::Input { held: false }) {
        let windows = traces.iter().flat_map(|trace| trace.column(id).windows(4));
        let changes = windows.filter(|x| (x[1] - x[2]).abs() > 0.0);
        let (steps, all) =
            changes.fold((0, 0), |(steps, all), x| (steps + usize::from(x[0] == x[1] && x[2] == x[3]), all + 1));
        if all > 0 && steps as f64 >= STEP_SHARE * f64::from(all) {
            variables.hold(id);
        }
    }
}
