//! What each column of a trace seems to be.

use serde::Serialize;

use crate::expr::VarId;
use crate::numeric::extremes;
use crate::{Spec, Trace};

/// A signal with at most this many values is a switch or a command, and so an input.
const LEVELS: usize = 4;

/// So is one that jumps by a twentieth of its range or more, and then stands still for this many rows on average.
const ROWS_PER_STEP: usize = 10;
const STEPS_PER_RANGE: f64 = 20.0;

/// Names that inputs usually have, before any number.
const INPUT_NAMES: [&str; 8] = ["u", "in", "input", "setpoint", "ref", "reference", "cmd", "command"];

/// A numeric column.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Signal {
    /// The name in the file.
    pub column: String,
    /// The name in the spec.
    pub name: String,
    /// The least sample.
    pub low: f64,
    /// The greatest sample.
    pub high: f64,
    /// How many rows have no sample.
    pub missing: usize,
    /// What it seems to be.
    pub guess: Guess,
}

/// What a column seems to be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guess {
    /// A signal to predict.
    State,
    /// An input, by its name.
    Input,
    /// An input, since it moves in steps.
    HeldInput,
    /// Of no use, since it never changes.
    Constant,
    /// Of no use, since it repeats this column.
    CopyOf(String),
}

pub(super) fn describe(id: VarId, spec: &Spec, traces: &[Trace]) -> Signal {
    let variable = &spec.variables[id];
    let cells = |id| traces.iter().flat_map(move |trace| trace.column(id).iter().copied());
    let samples = || cells(id).filter(|sample| !sample.is_nan());
    let (low, high) = extremes(samples());
    let is_same = |other: &VarId| *other < id && cells(*other).map(f64::to_bits).eq(cells(id).map(f64::to_bits));
    let mut levels = Vec::new();
    for sample in samples() {
        if levels.len() <= LEVELS && !levels.contains(&sample) {
            levels.push(sample);
        }
    }
    let steps = || samples().zip(samples().skip(1)).map(|(a, b)| (b - a).abs()).filter(|step| *step > 0.0);
    let (count, step_count) = (samples().count(), steps().count());
    let jumps = steps().sum::<f64>() * STEPS_PER_RANGE > step_count as f64 * (high - low);
    let stem = variable.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let guess = match spec.variables.predicted().into_iter().find(is_same) {
        _ if levels.len() <= 1 => Guess::Constant,
        Some(first) => Guess::CopyOf(spec.variables[first].name.clone()),
        None if levels.len() <= LEVELS.min(count / 2) || jumps && step_count * ROWS_PER_STEP < count => {
            Guess::HeldInput
        }
        None if INPUT_NAMES.iter().any(|name| name.eq_ignore_ascii_case(stem)) && stem != "U" => Guess::Input,
        None => Guess::State,
    };
    let (name, column) = (variable.name.clone(), variable.column.clone().unwrap_or_default());
    Signal { column, name, low, high, missing: cells(id).count() - count, guess }
}
