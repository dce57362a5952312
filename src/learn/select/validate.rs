//! The error of a model on rows that it was not fitted to, when it is run from a warm-up as `simulate` would run it.

use rayon::prelude::*;

use super::bench::{Bench, Fit};
use crate::estimate::Estimator;
use crate::estimate::record::TOLERANCE_IN_SIGMAS;
use crate::estimate::samples::{Samples, Signal, Span, rows};
use crate::estimate::shooting::{Engine, Interval};
use crate::estimate::stage::Fitter;
use crate::expr::VarId;
use crate::model::Accuracy;
use crate::numeric::mean;
use crate::numeric::solver::Stop;
use crate::simulate::RunState;
use crate::{Automaton, Trace};

/// The rows are cut into about this many blocks, which are held out in that many turns.
const BLOCKS: usize = 8;
const FOLDS: usize = 4;
/// A block spans at least this many time scales, unless its trace is shorter.
const LEAST_TIME_SCALES: usize = 3;
/// A warm-up has this share of the time scale, and from so many rows to so many.
const WARMUP_SHARE: f64 = 0.3;
const WARMUP_ROWS: [usize; 2] = [16, 48];
/// From the fit to all rows, one step comes near the fit to the others.
const REFIT: Stop = Stop { steps: 1, gain: 0.01, chance: 1.0 };
/// The first part of a block is one in so many.
const EARLY: usize = 4;
/// A run that goes wild counts as erring by this share of its signal's range.
const WILD: f64 = 1.0;

/// New traces may have inputs this many times as wide. A run on those has gone wild that many ranges from the trace.
const STRETCH: f64 = 1.3;
const FAR: f64 = 5.0;

/// Blocks of rows, and the traces without them.
pub(super) struct Folds {
    folds: Vec<(Vec<Span>, Vec<Trace>)>,
    warmup: usize,
    /// The traces with their inputs stretched about their means.
    stretched: Vec<Trace>,
}

/// Root mean square errors of each signal on held-out rows.
#[derive(Debug, Clone, Default)]
pub(super) struct Validation {
    /// In the first part of each block, before a plant that oscillates has drifted out of phase.
    pub early: Vec<f64>,
    pub whole: Vec<f64>,
    /// The errors in the whole of each block.
    pub blocks: Vec<Vec<f64>>,
}

impl Folds {
    pub fn new(bench: &Bench, inputs: &[VarId]) -> Self {
        let Bench { samples, spans, horizons, .. } = bench;
        let warmup = ((WARMUP_SHARE * samples.time_scale as f64) as usize).clamp(WARMUP_ROWS[0], WARMUP_ROWS[1]);
        let length = (rows(spans) / BLOCKS).max(LEAST_TIME_SCALES * samples.time_scale).max(BLOCKS * warmup / 2);
        let length = length.min(horizons[horizons.len() - 1]).min(rows(spans).div_ceil(FOLDS));
        let cut = |Span { trace, rows }: &Span| {
            let (trace, first, all, count) =
                (*trace, rows.start, rows.len(), ((rows.len() + length / 2) / length).max(1));
            (0..count).map(move |i| Span { trace, rows: first + i * all / count..first + (i + 1) * all / count })
        };
        let blocks: Vec<Span> = spans.iter().flat_map(cut).filter(|block| block.rows.len() >= 2 * warmup).collect();
        let fold = |fold: usize| {
            let held: Vec<Span> = blocks.iter().skip(fold).step_by(FOLDS).cloned().collect();
            let mut traces = samples.traces.to_vec();
            for (block, signal) in
                held.iter().flat_map(|block| samples.signals.iter().map(move |signal| (block, signal)))
            {
                traces[block.trace].blank(signal.id, block.rows.start + warmup..block.rows.end);
            }
            (held, traces)
        };
        let stretch = |trace: &Trace| {
            let column = |id: VarId| {
                let (samples, centre) = (trace.column(id), mean(trace.column(id).iter().copied()));
                samples
                    .iter()
                    .map(|x| if inputs.contains(&id) { centre + STRETCH * (x - centre) } else { *x })
                    .collect()
            };
            let last =
                inputs.iter().chain(samples.signals.iter().map(|signal| &signal.id)).map(|id| id.0).max().unwrap_or(0);
            Trace::from_columns(trace.name.clone(), (0..=last).map(VarId).map(column).collect())
        };
        let stretched = samples.traces.iter().map(stretch).collect();
        Self { folds: (0..FOLDS.min(blocks.len())).map(fold).collect(), warmup, stretched }
    }

    /// `short` are the errors of short runs, by which a warm-up judges its own.
    pub fn validate(&self, bench: &Bench, fit: &Fit, short: &[f64]) -> Validation {
        let accuracy = bench.samples.signals.iter().zip(short).map(|(signal, error)| Accuracy {
            signal: signal.id,
            noise: signal.noise,
            tolerance: TOLERANCE_IN_SIGMAS * error.max(signal.noise),
            free_run: None,
            deviation: 0.0,
        });
        let accuracy: Vec<Accuracy> = accuracy.collect();
        bench.with_active(&fit.blueprint, &fit.errors, |fitter| {
            let fold = |(held, traces): &(Vec<Span>, Vec<Trace>)| {
                let samples = &Samples { traces, ..fitter.samples.clone() };
                let (start, fitter) = (&fit.stage.solution, Fitter { samples, ..*fitter });
                let values = fitter.solve(&fit.stage.intervals, |solver| {
                    let mut solution = solver.begin(start.parameters.clone(), start.starts.clone());
                    solver.descend(&mut solution, fitter.free, REFIT);
                    solution.parameters
                });
                let mut blueprint = fit.blueprint.clone();
                blueprint.set_values(&values);
                blueprint.definition.accuracy.clone_from(&accuracy);
                let automaton = Automaton::unchecked(blueprint.definition);
                held.iter().map(|block| self.run(bench, &fitter, &automaton, block)).collect::<Vec<_>>()
            };
            let blocks: Vec<Vec<Vec<f64>>> = self.folds.par_iter().flat_map_iter(fold).collect();
            let root_mean = |blocks: &[Vec<Vec<f64>>], parts: usize| {
                let of = |(index, signal): (usize, &Signal)| {
                    let heads = || blocks.iter().map(|block| &block[index][..block[index].len().div_ceil(parts)]);
                    let squares = |errors: &[f64]| {
                        let known = errors.iter().filter(|error| !error.is_nan());
                        mean(known.map(|error| error * error)).min((WILD * signal.size).powi(2))
                    };
                    let sum: f64 = heads().map(|errors| squares(errors) * errors.len() as f64).sum();
                    (sum / heads().map(<[f64]>::len).sum::<usize>() as f64).sqrt()
                };
                bench.samples.signals.iter().enumerate().filter(|_| !blocks.is_empty()).map(of).collect()
            };
            let each = blocks.chunks(1).map(|block| root_mean(block, 1)).collect();
            Validation { early: root_mean(&blocks, EARLY), whole: root_mean(&blocks, 1), blocks: each }
        })
    }

    /// The errors of each signal along one block.
    fn run(&self, bench: &Bench, fitter: &Fitter, automaton: &Automaton, block: &Span) -> Vec<Vec<f64>> {
        let (trace, signals) = (&bench.samples.traces[block.trace], &bench.samples.signals);
        let (last, mut errors) = (block.rows.start + self.warmup - 1, vec![Vec::new(); signals.len()]);
        let history = Estimator::with(automaton, bench.settings).follow(trace, block.rows.start..last + 1);
        let values: Vec<f64> = automaton.parameters.iter().map(|parameter| parameter.value).collect();
        let has_ended = history.ok().and_then(|mut history| history.pop()).is_some_and(|state| {
            let mut state = RunState::new(state.location, state.values);
            let record = |row: usize, state: &RunState| {
                errors
                    .iter_mut()
                    .zip(signals)
                    .for_each(|(all, each)| all.push(trace.column(each.id)[row] - state.values[each.id.0]));
            };
            fitter
                .engine
                .simulator(&values, &[], bench.settings)
                .advance(&mut state, trace, last, block.rows.end - 1, record)
                .is_ok()
        });
        let wild = |signal: &Signal| vec![WILD * signal.size; block.rows.end - 1 - last];
        if has_ended { errors } else { signals.iter().map(wild).collect() }
    }

    /// Whether runs stay near the signals' ranges when every input swings wider than it did.
    pub fn is_safe(&self, bench: &Bench, fit: &Fit) -> bool {
        let (automaton, values) = (Automaton::unchecked(fit.blueprint.definition.clone()), fit.blueprint.values());
        let engine = Engine::new(&automaton, Vec::new());
        let mut simulator = engine.simulator(&values, &[], bench.settings);
        let firsts = fit.stage.intervals.iter().zip(&fit.stage.solution.starts);
        let mut runs = firsts.filter_map(|(interval, start)| {
            let span =
                bench.spans.iter().find(|span| (span.trace, span.rows.start) == (interval.trace, interval.row))?;
            Some((Interval { last: span.rows.end - 1, ..interval.clone() }, start))
        });
        runs.all(|(interval, start)| {
            let (trace, mut is_near) = (&self.stretched[interval.trace], true);
            let end = interval.run(&mut simulator, trace, start, |row, state, _| {
                let is_far =
                    |each: &Signal| (state.values[each.id.0] - trace.column(each.id)[row]).abs() > FAR * each.size;
                is_near &= !bench.samples.signals.iter().any(is_far);
            });
            end.is_some() && is_near
        })
    }
}
