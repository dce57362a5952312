//! Makes the winner of the search a model to give out: fitted to all rows, with modes, numbers and segments.

use nalgebra::DMatrix;

use super::bench::{Bench, Fit, has_flat_guards};
use super::candidate::Candidate;
use super::modes::{tidy, with_modes};
use super::numbers::{Covariance, with_numbers};
use super::segments::segmented;
use crate::estimate::samples::{Samples, Signal};
use crate::estimate::shooting::Settings;
use crate::estimate::stage::{Fitter, Stage};
use crate::learn::deviation::{self, Stretch};
use crate::learn::prepare::Data;
use crate::learn::{Findings, HeldOut, Learned, Segment, Size};
use crate::numeric::solver::Stop;
use crate::numeric::{least_by, mean};
use crate::{Automaton, Error, Result, Spec};

/// Beyond this many rows, the standard errors are small enough for any use.
const FINAL_ROWS: usize = 30_000;
/// The last fit ends at a gain that no user would notice.
const FINAL: Stop = Stop { steps: 20, gain: 1e-3, chance: 0.5 };
/// What makes a covariance exist where the rows leave a direction open.
const RIDGE: f64 = 1e-7;

const DIVERGES: &str = "the runs of the best model do not stay finite; check the spec's formulas, guesses and bounds";

/// The result of the search.
pub(in crate::learn) struct Grown {
    pub automaton: Automaton,
    pub segments: Vec<Segment>,
    /// The value of each variable at the first row of each segment.
    pub starts: Vec<Vec<f64>>,
    /// Empty if the traces are too short to hold rows out.
    pub held_out: Vec<HeldOut>,
    pub sizes: Vec<Size>,
}

impl Grown {
    /// With its deviations and findings. `spec` is as the user gave it.
    pub fn into_learned(self, spec: &Spec, mut data: Data) -> Result<Learned> {
        data.set_spec(Spec { variables: self.automaton.variables.clone(), ..spec.clone() });
        let findings = Findings::of_grown(spec, &data, &self);
        let stretches = Stretch::of_segments(&self.automaton, &self.segments, &self.starts);
        let automaton = deviation::measure(self.automaton, &data, &stretches)?;
        Ok(Learned { automaton, segments: self.segments, findings })
    }
}

pub(super) fn finish(data: &Data, search: &Bench, best: &Candidate, pool: &[Candidate]) -> Result<Grown> {
    let samples = Samples::new(&data.traces, &data.variables().measured());
    let mut bench = Bench::new(samples, FINAL_ROWS);
    // The same share of the longest horizon, which is as long in time.
    let level = search.horizons.iter().rev().position(|horizon| *horizon <= best.fit.stage.horizon).unwrap_or(0);
    bench.horizons.truncate(bench.horizons.len().saturating_sub(level).max(1));
    let is_same = bench.spans == search.spans && std::ptr::eq(search.samples.traces, &data.traces[..]);
    let mut fit = search.restated(best.fit.blueprint.bare(), &best.fit);
    if !is_same {
        let first = if fit.blueprint.definition.edges.is_empty() { bench.horizons.len().saturating_sub(2) } else { 0 };
        bench.horizons.drain(..first);
        fit = bench.carry_over(fit);
        for &horizon in &bench.horizons[1..] {
            fit = bench.at(&fit, horizon);
        }
    }
    bench.settings = Settings::for_noise(bench.samples.noise_share());
    let Fit { mut blueprint, mut stage, errors } = fit;
    blueprint.definition.period = crate::expr::rounded(bench.samples.spacing, 12);
    let (definition, covariance) = bench
        .with(&blueprint, &errors, |fitter| {
            stage.solution = fitter.solve(&stage.intervals, |solver| {
                solver.begin(stage.solution.parameters.clone(), stage.solution.starts.clone())
            });
            fitter.improve(&mut stage, FINAL);
            let fitter = Fitter { samples: &bench.samples, ..*fitter };
            if has_flat_guards(fitter.engine.automaton) {
                // Such guards and wrong flows hold each other in place, so the whole search of `fit` has its turn.
                stage = fitter.search(&fitter, &stage.solution.parameters, &[]).0;
            }
            fitter.root_mean_squares(&stage).map(|_| (fitter.record(&stage, &[]), covariance(&fitter, &stage)))
        })
        .ok_or_else(|| Error::Learn { cause: DIVERGES.into() })?;
    blueprint.definition = definition;
    let mut definition = with_modes(&blueprint);
    with_numbers(&mut definition, &covariance);
    tidy(&mut definition, &blueprint.live(), data.variables().count());
    for accuracy in &mut definition.accuracy {
        accuracy.tolerance = accuracy.tolerance.max(data.tolerance(accuracy.signal).unwrap_or(0.0));
    }
    let (segments, starts) = segmented(&mut definition, &bench).into_iter().unzip();
    let (held_out, sizes) = (held_out(data, search, best, pool), sizes(search, pool));
    Ok(Grown { automaton: Automaton::new(definition)?, segments, starts, held_out, sizes })
}

fn held_out(data: &Data, bench: &Bench, best: &Candidate, pool: &[Candidate]) -> Vec<HeldOut> {
    let is_plain = |each: &&Candidate| each.modes == 1 && each.fit.blueprint.definition.edges.is_empty();
    let plain = least_by(pool.iter().filter(is_plain), |each| each.score()).unwrap_or(best);
    let errors = best.validation.whole.iter().zip(&plain.validation.whole);
    let of_signal = |(signal, (&error, &no_switch)): (&Signal, _)| HeldOut {
        signal: data.variables()[signal.id].name.clone(),
        error,
        no_switch,
        mean: signal.deviation,
    };
    bench.samples.signals.iter().zip(errors).map(of_signal).collect()
}

/// The error of the best model with each number of modes.
fn sizes(bench: &Bench, pool: &[Candidate]) -> Vec<Size> {
    let size = |modes: usize| {
        let best = least_by(pool.iter().filter(|each| each.modes == modes), |each| each.score())?;
        let ratios = best.fit.errors.iter().zip(&bench.samples.signals).map(|(error, signal)| error / signal.noise);
        Some(Size { modes, error: mean(ratios.map(f64::ln)).exp() })
    };
    (1..=pool.iter().map(|each| each.modes).max().unwrap_or(0)).filter_map(size).collect()
}

fn covariance(fitter: &Fitter, stage: &Stage) -> Covariance {
    let (free, values) = (fitter.free, &stage.solution.parameters);
    let factor = fitter.solve(&stage.intervals, |solver| solver.reduced(&stage.solution, free).0);
    let mut root = DMatrix::identity(free.len(), free.len());
    factor.damped(0, RIDGE).matrix().view((0, 0), (free.len(), free.len())).solve_upper_triangular_mut(&mut root);
    let inflation = stage.solution.residuals.redundancy().sqrt();
    for (column, (mut row, &index)) in root.row_iter_mut().zip(free).enumerate() {
        let is_idle = factor.matrix().column(column).iter().all(|entry| *entry == 0.0);
        row *= if is_idle { 0.0 } else { inflation * fitter.ranges[index].stretch(values[index]) };
    }
    Covariance {
        parameters: free.iter().map(|index| fitter.engine.automaton.parameters[*index].clone()).collect(),
        root,
    }
}
