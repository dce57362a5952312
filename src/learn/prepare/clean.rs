//! Finds glitches and missing cells, and inputs that only step.

use super::Noise;
use crate::Trace;
use crate::automaton::{Role, Variables};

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

/// Turns glitches in states and outputs into missing cells, and fills the missing cells of inputs.
pub(super) fn clean(trace: &Trace, variables: &Variables, noise: &[Noise]) -> Cleaned {
    let (mut glitches, mut missing) = (0, 0);
    let mut columns = Vec::new();
    for (id, variable) in variables.iter() {
        let mut samples = trace.column(id).to_vec();
        missing += samples.iter().filter(|x| x.is_nan()).count();
        match variable.role {
            Role::Input { held } => fill(trace.time(), &mut samples, held),
            Role::State | Role::Output => glitches += remove_glitches(trace.time(), &mut samples, noise[id.0]),
            _ => {}
        }
        columns.push(samples);
    }
    Cleaned { trace: Trace::from_columns(trace.name.clone(), columns), glitches, missing }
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

/// Fills missing cells from their neighbours: by holding, or along a line.
pub(super) fn fill(time: &[f64], samples: &mut [f64], held: bool) {
    let mut known: Option<usize> = None;
    for row in 0..samples.len() {
        if samples[row].is_nan() {
            continue;
        }
        for gap in known.map_or(0, |known| known + 1)..row {
            samples[gap] = match known {
                Some(known) if held || time[row] == time[known] => samples[known],
                Some(known) => {
                    let share = (time[gap] - time[known]) / (time[row] - time[known]);
                    samples[known] + share * (samples[row] - samples[known])
                }
                None => samples[row],
            };
        }
        known = Some(row);
    }
    if let Some(known) = known {
        let last = samples[known];
        samples[known..].fill(last);
    }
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
