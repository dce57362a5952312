//! Holds a model against traces: how well it predicts them, and where they deviate from it.
//!
//! A row is explained if some run of the model stays within ε of the measurements over the rows up to it.
//! `docs/commands.md` has the rules.

mod edges;
mod monitor;
mod tally;
mod verdict;

use std::path::Path;

use rayon::prelude::*;

pub(crate) use edges::switched;
pub(crate) use monitor::{Monitor, Observer};
pub(crate) use tally::Tally;
pub use verdict::{Cause, Deviation, SignalError, Verdict};

use crate::data::{Purpose, Stream, measured_in};
use crate::expr::VarId;
use crate::model::Accuracy;
use crate::numeric::size;
use crate::{Automaton, Error, Result, Trace};

/// The rows that are predicted at a time, unless the caller says otherwise. Three times as many are fitted at once,
/// which is enough to tell a wrong flow from noise.
pub const DEFAULT_HORIZON: usize = 16;

/// The horizons that are allowed. A longer one is a free run.
pub const HORIZONS: std::ops::RangeInclusive<usize> = 4..=10_000;

/// ε is at least this many standard deviations of the noise, so that noise alone is no deviation.
const NOISE_LIMIT: f64 = 4.0;

/// It is also at least that many times the free-run error in training, so that the model's own error is none either.
/// Switches at slightly wrong times inflate that error, so it widens ε by at most this factor.
const MOST_WIDENING: f64 = 4.0;

/// ε is at least this share of a signal's range. Exact training data gives a smaller one than new traces can keep.
const LEAST_TOLERANCE: f64 = 1e-5;

/// ε, as a share of a signal's range, for a model that was imported and so has none.
const IMPORTED_TOLERANCE: f64 = 1e-3;

/// How to check.
#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    /// How many rows are predicted at a time.
    pub horizon: usize,
    /// ε for some states and outputs, in place of the model's.
    pub tolerance: Vec<(VarId, f64)>,
}

impl Default for Options {
    fn default() -> Self {
        Self { horizon: DEFAULT_HORIZON, tolerance: Vec::new() }
    }
}

/// What [`follow`] tells while it reads.
#[derive(Debug, Clone, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A deviation has begun. Its end is the latest row known so far.
    Began(Deviation),
    /// A deviation is over.
    Ended(Deviation),
}

/// Checks whole traces, in parallel.
pub fn check(automaton: &Automaton, traces: &[Trace], options: &Options) -> Result<Verdict> {
    let automaton = with_tolerances(automaton, traces, options)?;
    let tallies: Vec<_> = traces.par_iter().map(|trace| Monitor::whole(&automaton, trace, options, &mut ())).collect();
    Ok(Verdict::new(&automaton, tallies.into_iter().collect::<Result<_>>()?))
}

/// Checks a file or standard input (`-`) as its rows arrive, in constant memory for each run. `tell` hears of each
/// deviation within two horizons, and returns whether to go on.
pub fn follow(
    automaton: &Automaton,
    path: &Path,
    options: &Options,
    tell: &mut dyn FnMut(&Event) -> bool,
) -> Result<Verdict> {
    let mut stream = Stream::open(path, &automaton.layout, &automaton.variables)?;
    let automaton = with_tolerances(&stream.measured(automaton)?, &[], options)?;
    let mut monitors: Vec<Monitor> = Vec::new();
    let mut open = true;
    while open {
        open = stream.read_more()?;
        let complete = !open;
        for (index, trace) in stream.traces().enumerate() {
            if index == monitors.len() {
                monitors.push(Monitor::new(&automaton, options));
            }
            monitors[index].advance(trace, complete, &mut ())?;
            trace.forget(monitors[index].forget(trace));
            open &= monitors[index].events().all(|event| tell(&event));
        }
    }
    Ok(Verdict::new(&automaton, monitors.into_iter().map(Monitor::into_tally).collect()))
}

/// The automaton with the ε that is checked against, for each of its measured signals in order.
pub(crate) fn with_tolerances(automaton: &Automaton, traces: &[Trace], options: &Options) -> Result<Automaton> {
    let invalid = |place: &str, cause: String| Error::Invalid { place: place.to_owned(), cause };
    if !HORIZONS.contains(&options.horizon) {
        return Err(invalid("horizon", format!("it must be from {} to {} rows", HORIZONS.start(), HORIZONS.end())));
    }
    let automaton =
        &if traces.is_empty() { automaton.clone() } else { measured_in(automaton, traces, Purpose::Checking)? };
    if automaton.variables.measured().is_empty() {
        return Err(invalid("the traces", "no column holds a state or an output of the model".into()));
    }
    let accuracy = |signal: VarId| {
        if let Some(trace) = traces.iter().find(|trace| trace.column(signal).is_empty()) {
            return Err(
                trace.error(format!("it lacks `{}`, which other traces have", automaton.variables[signal].name))
            );
        }
        let trained = automaton.accuracy.iter().find(|accuracy| accuracy.signal == signal);
        let exact = |tolerance: f64| {
            let free_run = trained.and_then(|trained| trained.free_run);
            Accuracy { signal, noise: tolerance / NOISE_LIMIT, tolerance, free_run, deviation: 0.0 }
        };
        let accuracy = match (options.tolerance.iter().rfind(|(id, _)| *id == signal), trained) {
            (Some((_, given)), _) => Some(exact(*given)),
            (None, Some(trained)) => {
                let from_free_run =
                    (NOISE_LIMIT * trained.free_run.unwrap_or(0.0)).min(MOST_WIDENING * trained.tolerance);
                let tolerance = trained.tolerance.max(NOISE_LIMIT * trained.noise).max(from_free_run);
                let least = LEAST_TOLERANCE * automaton.seen(signal).map_or(1.0, |seen| size([seen.low, seen.high]));
                Some(if tolerance > least { Accuracy { tolerance, ..*trained } } else { exact(least) })
            }
            (None, None) => {
                let samples = || traces.iter().flat_map(|trace| trace.column(signal)).copied();
                samples().any(f64::is_finite).then(|| exact(IMPORTED_TOLERANCE * size(samples())))
            }
        };
        let accuracy = accuracy.filter(|accuracy| accuracy.tolerance.is_finite() && accuracy.tolerance > 0.0);
        accuracy.ok_or_else(|| invalid(&automaton.variables[signal].name, "it needs a tolerance above 0".into()))
    };
    let mut parts = automaton.clone().into_definition();
    parts.accuracy = automaton.variables.measured().into_iter().map(accuracy).collect::<Result<_>>()?;
    Automaton::new(parts)
}

/// Whether the model's own error, more than noise, sets a signal's ε.
fn is_approximate(accuracy: &Accuracy) -> bool {
    accuracy.tolerance > 2.0 * NOISE_LIMIT * accuracy.noise
}
