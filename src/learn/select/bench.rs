//! Fits blueprints to the rows that the search works on.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Automaton;
use crate::estimate::samples::{Samples, Span, spacing, subset};
use crate::estimate::scales;
use crate::estimate::shooting::{Engine, Interval, Settings};
use crate::estimate::stage::{Fitter, Stage};
use crate::learn::propose::blueprint::{Blueprint, is_learned};
use crate::model::Timing;
use crate::numeric::mean;
use crate::numeric::solver::Stop;
use crate::simulate::RunState;

/// The longest runs span this many time scales, some eight cycles, and at least that many rows. Longer ones drift
/// out of phase with a plant that oscillates, and favour a flat line.
const LONG_TIME_SCALES: usize = 24;
const LEAST_LONG: usize = 256;
/// The shortest span at least this many rows, and one part in so many of the time scale. Each is that many times the last.
const LEAST_SHORT: usize = 14;
const SHORT_SHARE: usize = 10;
const GROWTH: usize = 4;
/// Runs that err by this share of a signal's standard deviation are out of step with the traces.
const LOST: f64 = 0.5;
/// A coefficient may have to grow to this many times its natural size, as that of a quick lag does.
const HEADROOM: f64 = 10.0;
/// The steps at one horizon.
pub(super) const BRIEF: Stop = Stop { steps: 8, gain: 0.012, chance: 1.0 };

/// A blueprint at the values of one fit.
#[derive(Clone)]
pub(super) struct Fit {
    pub blueprint: Blueprint,
    pub stage: Stage,
    /// The root mean square error of each signal.
    pub errors: Vec<f64>,
}

/// The rows that models are fitted to.
pub(super) struct Bench<'a> {
    pub samples: Samples<'a>,
    pub spans: Vec<Span>,
    /// The lengths of shooting intervals, from the shortest up.
    pub horizons: Vec<usize>,
    pub settings: Settings,
    /// The work of all its fits. It is only read between parallel stages.
    pub work: AtomicUsize,
}

impl<'a> Bench<'a> {
    /// Takes about `most` of the rows.
    pub fn new(mut samples: Samples<'a>, most: usize) -> Self {
        // A trace with closer rows than the others shows quicker things.
        let spacings = samples.traces.iter().filter(|trace| trace.rows() > LEAST_SHORT).map(|trace| spacing(&[trace]));
        samples.spacing = spacings.fold(samples.spacing, f64::min);
        let longest = samples.traces.iter().map(crate::Trace::rows).max().unwrap_or(1);
        let long = longest.min((LONG_TIME_SCALES * samples.time_scale).max(LEAST_LONG));
        let spans = subset(&samples.spans(), most, long.min(most / GROWTH));
        let long =
            spans.iter().map(|span| span.rows.len()).max().map_or(long, |rows| rows.div_ceil(rows.div_ceil(long)));
        let least = (samples.time_scale / SHORT_SHARE).max(LEAST_SHORT);
        let levels = (1..).take_while(|level| long / GROWTH.pow(*level) >= least).count() as u32;
        let horizons = (0..=levels).map(|level| long.div_ceil(GROWTH.pow(levels)) * GROWTH.pow(level)).collect();
        let settings = Settings::for_noise(samples.noise_share()).rough(samples.spacing);
        Self { samples, spans, horizons, settings, work: AtomicUsize::new(0) }
    }

    /// Calls `work` with the fitter of a blueprint. Residuals up to about `errors` count in full.
    pub fn with<T>(&self, blueprint: &Blueprint, errors: &[f64], work: impl FnOnce(&Fitter) -> T) -> T {
        let automaton = Automaton::unchecked(blueprint.definition.clone());
        let engine = Engine::new(&automaton, scales::sizes(&automaton, &self.samples));
        let mut ranges = scales::ranges(&automaton, &self.samples, &engine.sizes);
        for (range, parameter) in ranges.iter_mut().zip(&automaton.parameters) {
            range.size =
                blueprint.size_of(parameter).map_or(range.size, |size| HEADROOM * size.max(parameter.value.abs()));
        }
        let free: Vec<usize> = (0..ranges.len()).filter(|index| !automaton.parameters[*index].fixed).collect();
        let samples = &self.samples.with_least_scales(errors);
        let result = work(&Fitter { engine: &engine, samples, ranges: &ranges, free: &free, settings: self.settings });
        self.work.fetch_add(engine.work.into_inner(), Ordering::Relaxed);
        result
    }

    /// The same, with coefficients that are 0 left so.
    pub fn with_active<T>(&self, blueprint: &Blueprint, errors: &[f64], work: impl FnOnce(&Fitter) -> T) -> T {
        self.with(blueprint, errors, |fitter| work(&Fitter { free: &active(blueprint, fitter.free), ..*fitter }))
    }

    /// Improves the stage that `begin` gives, and notes the result in the blueprint.
    fn fit(&self, blueprint: Blueprint, errors: &[f64], begin: impl FnOnce(&Fitter, &[f64]) -> Stage) -> Fit {
        let values = blueprint.values();
        let improve = |fitter: &Fitter| {
            let mut stage = begin(fitter, &values);
            self.improve(fitter, &mut stage);
            stage
        };
        self.note(blueprint, errors, improve)
    }

    /// Takes a few steps, and scans the thresholds that steps can't move.
    fn improve(&self, fitter: &Fitter, stage: &mut Stage) {
        if has_flat_guards(fitter.engine.automaton) {
            // Each threshold is scanned with all else fixed, so it takes turns for flows and guards to agree.
            const TURNS: usize = 3;
            let fitter = Fitter { samples: &self.samples, ..*fitter };
            (0..TURNS).for_each(|_| fitter.refine(stage, &self.spans, true));
        }
        fitter.improve(stage, BRIEF);
    }

    /// Writes the stage that `work` gives into the blueprint.
    fn note(&self, mut blueprint: Blueprint, errors: &[f64], work: impl FnOnce(&Fitter) -> Stage) -> Fit {
        let (errors, seen, stage) = self.with(&blueprint, errors, |fitter| {
            let stage = work(fitter);
            (fitter.errors(&stage.solution), fitter.seen(&stage), stage)
        });
        blueprint.set_values(&stage.solution.parameters);
        (blueprint.initial, blueprint.first_on) = Default::default();
        let everywhere = seen.iter().find(|seen| !seen.is_empty()).cloned().unwrap_or_default();
        for (location, seen) in blueprint.definition.locations.iter_mut().zip(seen) {
            location.seen = if seen.is_empty() { everywhere.clone() } else { seen };
        }
        if let Some(first) = stage.intervals.first() {
            let state = first.state_at(&stage.solution.starts[0]);
            (blueprint.definition.start.location, blueprint.definition.start.values) = (state.location, state.values);
        }
        Fit { blueprint, stage, errors }
    }

    /// The fit of a model whose runs are unknown, at the shortest horizon.
    pub fn begin(&self, blueprint: Blueprint) -> Fit {
        self.fit(blueprint, &[], |fitter, values| {
            let mut stage = fitter.stage(values, &self.spans, self.horizons[0], None);
            // Derivatives and hidden states can only be estimated once the flows read them.
            fitter.improve(&mut stage, Stop { steps: BRIEF.steps / 2, ..BRIEF });
            fitter.stage(&stage.solution.parameters, &self.spans, self.horizons[0], Some(&stage))
        })
    }

    /// The fit, at the shortest horizon, of a model that was fitted to other rows.
    pub fn carry_over(&self, fit: Fit) -> Fit {
        self.fit(fit.blueprint, &fit.errors, |fitter, values| fitter.stage(values, &self.spans, self.horizons[0], None))
    }

    /// The fit of a model whose spec has parameters, from their guesses and from other values.
    pub fn explore(&self, blueprint: Blueprint, tries: usize) -> Fit {
        let parameters = &blueprint.definition.parameters;
        let stated: Vec<usize> =
            (0..parameters.len()).filter(|i| !parameters[*i].fixed && !is_learned(&parameters[*i])).collect();
        self.fit(blueprint, &[], |fitter, values| fitter.explore(values, &stated, &self.spans, tries).stage)
    }

    /// The fit of a model with one more piece, from the runs of its parent.
    pub fn resume(&self, child: Blueprint, parent: &Fit) -> Fit {
        let (initial, first_on) = (child.initial.clone(), child.first_on.clone());
        self.fit(child, &parent.errors, |fitter, values| {
            let mut simulator = fitter.engine.simulator(values, &[], fitter.settings);
            let mut carried: Option<(usize, usize, RunState)> = None;
            let interval = |(old, start): (&Interval, &Vec<f64>)| {
                let mut state = old.state_at(start);
                if first_on.binary_search(&(old.trace, old.row)).is_ok() {
                    state.location.0 += parent.blueprint.definition.locations.len();
                }
                let before = carried.take().filter(|(trace, last, _)| (*trace, last + 1) == (old.trace, old.row));
                for (id, value) in &initial {
                    let is_copy = matches!(value, crate::expr::Expr::Var(id) if fitter.engine.signals.contains(id));
                    let before = before.as_ref().filter(|_| !is_copy).map(|(.., end)| end.values[id.0]);
                    state.values.push(before.unwrap_or_else(|| value.eval(&state.values)));
                }
                let new = fitter.interval(old.trace, old.row, old.last, state);
                let end = (!initial.is_empty())
                    .then(|| new.run(&mut simulator, &self.samples.traces[old.trace], &new.start(), |_, _, _| ()));
                carried = end.flatten().map(|end| (old.trace, old.last, end));
                new
            };
            let intervals: Vec<Interval> =
                parent.stage.intervals.iter().zip(&parent.stage.solution.starts).map(interval).collect();
            let solution = fitter.solve(&intervals, |solver| solver.begin(values.to_vec(), solver.blocks.starts()));
            Stage { horizon: parent.stage.horizon, intervals, solution }
        })
    }

    /// The fit of the same model at another horizon.
    pub fn at(&self, fit: &Fit, horizon: usize) -> Fit {
        self.fit(fit.blueprint.clone(), &fit.errors, |fitter, values| {
            fitter.stage(values, &self.spans, horizon, Some(&fit.stage))
        })
    }

    /// The same model with 0 for the coefficients that don't pay for themselves.
    pub fn pruned(&self, fit: Fit, price: f64) -> Fit {
        let (mut stage, parameters) = (fit.stage, &fit.blueprint.definition.parameters);
        let is_optional = |index: &usize| {
            fit.blueprint.size_of(&parameters[*index]).is_some() && parameters[*index].high == f64::INFINITY
        };
        let pruned = self.note(fit.blueprint.clone(), &fit.errors, |fitter| {
            let (optional, fixed): (Vec<usize>, Vec<usize>) = fitter.free.iter().copied().partition(is_optional);
            let (fixed, optional): (_, Vec<_>) =
                (active(&fit.blueprint, &fixed), optional.into_iter().map(|index| (index, price)).collect());
            fitter.solve(&stage.intervals, |solver| solver.select(&mut stage.solution, &fixed, &optional, BRIEF));
            stage
        });
        let mut smaller = pruned.blueprint.clone();
        smaller.drop_unused();
        if smaller.definition.parameters.len() == parameters.len() { pruned } else { self.restated(smaller, &pruned) }
    }

    /// The fit of a model that runs as that of `fit` does, but has other parameters.
    pub fn restated(&self, blueprint: Blueprint, fit: &Fit) -> Fit {
        let values = blueprint.values();
        self.note(blueprint, &fit.errors, |fitter| {
            let Stage { horizon, intervals, solution } = fit.stage.clone();
            let solution = fitter.solve(&intervals, |solver| solver.begin(values, solution.starts));
            Stage { horizon, intervals, solution }
        })
    }

    /// Whether runs that err by so much are in step with the traces. Fitting others would favour a flat line.
    pub fn is_in_step(&self, errors: &[f64]) -> bool {
        mean(errors.iter().zip(&self.samples.signals).map(|(error, signal)| error / signal.deviation.max(signal.noise)))
            < LOST
    }

    /// The errors, with no credit for how far runs that are out of step have happened to stray.
    pub fn capped(&self, errors: &[f64]) -> Vec<f64> {
        errors
            .iter()
            .zip(&self.samples.signals)
            .map(|(error, signal)| error.min((LOST * signal.deviation).max(signal.noise)))
            .collect()
    }

    /// The mean logarithm of the error that is not noise, as a multiple of the noise.
    pub fn excess(&self, errors: &[f64]) -> f64 {
        /// Error below this share of the noise's variance is lost in the uncertainty of the noise.
        const NEGLIGIBLE: f64 = 0.12;
        let each = errors.iter().zip(&self.samples.signals);
        mean(each.map(|(error, signal)| 0.5 * (((error / signal.noise).powi(2) - 1.0).max(0.0) + NEGLIGIBLE).ln()))
    }
}

/// Whether a model has guards that are only checked at rows, whose thresholds so have no derivatives.
pub(super) fn has_flat_guards(automaton: &Automaton) -> bool {
    automaton.timing != Timing::Continuous && !automaton.edges.is_empty()
}

fn active(blueprint: &Blueprint, free: &[usize]) -> Vec<usize> {
    free.iter().copied().filter(|index| !blueprint.is_dormant(&blueprint.definition.parameters[*index])).collect()
}
