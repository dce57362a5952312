//! Writes into a model what a fit has shown of it: its start, the ranges of its variables, and its accuracy.

use std::sync::Arc;

use rayon::prelude::*;

use super::shooting::measured;
use super::stage::{Fitter, Stage};
use crate::expr::Parameter;
use crate::model::{Accuracy, Bounds, Definition, Variables};

/// ε in standard deviations of the residuals. Normal noise passes it once in 150,000 samples.
pub(crate) const TOLERANCE_IN_SIGMAS: f64 = 4.5;
/// ε is that of runs of about this many rows, as many as `check` and a warm-up fit at once.
const SHORT_RUN: usize = 64;

impl Fitter<'_, '_> {
    /// The plain root mean square error of each signal, with nothing clipped. `None` if a run diverges.
    pub fn root_mean_squares(&self, stage: &Stage) -> Option<Vec<f64>> {
        let of = |signal: usize| {
            let (squares, timing) = (stage.solution.residuals.of(signal).map(|r| r * r), self.engine.automaton.timing);
            let cells = stage.intervals.iter().flat_map(|interval| {
                let (trace, id) = (&self.samples.traces[interval.trace], self.samples.signals[signal].id);
                (interval.first()..=interval.last).filter(move |row| !measured(timing, trace, id, *row).is_nan())
            });
            Some((squares.fold(0.0, |sum, square| sum + square) / cells.count().max(1) as f64).sqrt())
                .filter(|error| error.is_finite())
        };
        (0..self.samples.signals.len()).map(of).collect()
    }

    /// The range of each variable in each location, over the runs of a stage. Empty for a location that none enters.
    pub fn seen(&self, stage: &Stage) -> Vec<Vec<Bounds>> {
        let nothing = || vec![Vec::new(); self.engine.automaton.locations.len()];
        let widen = |seen: &mut Vec<Bounds>, new: &mut dyn Iterator<Item = Bounds>| match seen.is_empty() {
            true => seen.extend(new),
            false => seen.iter_mut().zip(new).for_each(|(seen, new)| *seen = seen.hull(new)),
        };
        let each = stage.intervals.par_iter().zip(&stage.solution.starts).map(|(interval, start)| {
            let (mut simulator, mut seen) =
                (self.engine.simulator(&stage.solution.parameters, &[], self.settings), nothing());
            interval.run(&mut simulator, &self.samples.traces[interval.trace], start, |_, state, _| {
                widen(&mut seen[state.location.0], &mut state.values.iter().map(|&x| Bounds { low: x, high: x }));
            });
            seen
        });
        each.reduce(nothing, |mut all, more| {
            all.iter_mut().zip(more).for_each(|(all, more)| widen(all, &mut more.into_iter()));
            all
        })
    }

    /// The model with the values of a stage, and with these standard errors for its free parameters.
    pub fn record(&self, stage: &Stage, standard_errors: &[Option<f64>]) -> Definition {
        let mut definition = self.engine.automaton.clone().into_definition();
        let values = &stage.solution.parameters;
        let fitted = |&index: &usize| {
            let (value, standard_error) = (values[index], standard_errors.get(index).copied().flatten());
            Arc::new(Parameter { value, standard_error, ..(*definition.parameters[index]).clone() })
        };
        definition.set_parameters(&self.free.iter().map(fitted).collect::<Vec<_>>());
        for (location, seen) in
            definition.locations.iter_mut().zip(self.seen(stage)).filter(|(_, seen)| !seen.is_empty())
        {
            location.seen = seen;
        }
        if let Some(interval) = stage.intervals.first() {
            let mut state = interval.state_at(&stage.solution.starts[0]);
            let mut simulator = self.engine.simulator(values, &[], self.settings);
            if simulator.settle(&mut state, &self.samples.traces[interval.trace], interval.row).is_ok() {
                state.values[Variables::DWELL.0] = state.dwell().max(0.0);
                (definition.start.location, definition.start.values) = (state.location, state.values);
            }
        }
        let spans = self.samples.spans();
        let longest = self.horizons(&spans).pop().unwrap_or(stage.horizon);
        let whole = (stage.horizon < longest).then(|| self.stage(values, &spans, longest, Some(stage)));
        let free_run = self.root_mean_squares(whole.as_ref().unwrap_or(stage));
        let short = (!self.is_at_noise(&stage.solution)).then(|| {
            let spans = super::samples::subset(&spans, SHORT_RUN * SHORT_RUN, SHORT_RUN * SHORT_RUN / 4);
            self.stage(values, &spans, SHORT_RUN, Some(stage))
        });
        let scales = &short.as_ref().unwrap_or(stage).solution.residuals.scales;
        let accuracy = self.samples.signals.iter().enumerate().map(|(index, signal)| Accuracy {
            signal: signal.id,
            noise: signal.noise,
            tolerance: TOLERANCE_IN_SIGMAS * scales[index],
            free_run: free_run.as_ref().map(|errors| errors[index]),
            deviation: 0.0,
        });
        definition.accuracy = accuracy.collect();
        definition
    }
}
