//! Runs a model as a user will: from a short warm-up, somewhere in a trace.
//!
//! A fit chooses the start of each piece with hindsight. That flatters a model with a clock whose phase no warm-up
//! shows, or with locations that look alike.

use rayon::prelude::*;

use crate::estimate::shooting::STEPS_A_ROW;
use crate::estimate::{DEFAULT_WARMUP, Outset};
use crate::learn::oneshot::polish::FAR_OFF;
use crate::learn::prepare::Data;
use crate::numeric::{mean, spread};
use crate::simulate::Simulator;
use crate::{Automaton, Trace};

/// Enough starts to fall in most phases of a cycle.
const STARTS: usize = 16;
/// A warm-up lasts this share of the signals' time scale, and a run that many time scales.
const WARMUP_SHARE: f64 = 0.5;
const TIME_SCALES: usize = 4;

/// The error of such runs as a multiple of the `noise`. `None` if the traces are too short for one.
pub(super) fn validate(automaton: &Automaton, data: &Data, noise: &[f64], time_scale: usize) -> Option<f64> {
    let warmup =
        ((WARMUP_SHARE * time_scale as f64) as usize).max(DEFAULT_WARMUP.min(data.longest() / 8)).max(data.depth() + 2);
    let length = (warmup + TIME_SCALES * time_scale).min(data.longest() / 2);
    let room = |trace: &Trace| (trace.rows() + 1).saturating_sub(length);
    let all: usize = data.traces.iter().map(room).sum();
    let starts = data.traces.iter().flat_map(|trace| {
        spread(room(trace), (STARTS * room(trace) + all / 2) / all.max(1)).map(move |first| (trace, first))
    });
    let starts: Vec<(&Trace, usize)> = starts.filter(|_| length > 2 * warmup).collect();
    let run = |(trace, first): &(&Trace, usize)| {
        squared_errors(automaton, data, &trace.excerpt(*first..first + length), warmup)
    };
    let errors: Vec<Vec<f64>> = starts.par_iter().map(run).collect();
    // The mean of logarithms, so that the few starts at which nothing can be known do not decide.
    let ratio =
        |squares: &Vec<f64>| mean(squares.iter().zip(noise).map(|(error, noise)| (error.sqrt() / noise).max(1.0).ln()));
    (!errors.is_empty()).then(|| mean(errors.iter().map(ratio)).exp())
}

/// Each signal's mean squared error in one run, and at most that of a run that has lost the trace.
fn squared_errors(automaton: &Automaton, data: &Data, trace: &Trace, warmup: usize) -> Vec<f64> {
    let signals = automaton.variables.predicted();
    let mut sums = vec![0.0; signals.len()];
    let followed = Outset::new(automaton, trace, Some(warmup)).and_then(|Outset { mut state, row, .. }| {
        let mut simulator = Simulator::new(automaton);
        simulator.limit_steps(STEPS_A_ROW);
        simulator.advance(&mut state, trace, row, trace.rows() - 1, |row, state| {
            let errors = signals.iter().map(|id| (trace.column(*id)[row] - state.values[id.0]).powi(2));
            sums.iter_mut().zip(errors).filter(|(_, error)| !error.is_nan()).for_each(|(sum, error)| *sum += error);
        })
    });
    let each = signals
        .iter()
        .zip(sums)
        .map(|(id, sum)| (sum / (trace.rows() - warmup) as f64, (FAR_OFF * data.sizes[id.0]).powi(2)));
    each.map(|(mean_square, lost)| if followed.is_ok() { mean_square.min(lost) } else { lost }).collect()
}
