//! Calibration: a model's constants from traces, with its structure kept.

mod calibration;
mod choice;
mod lift;
mod parts;
mod starts;

use std::sync::Arc;

pub use calibration::{Calibration, FittedParameter, SignalFit};
use choice::Choice;
pub use choice::{FitOptions, StartParameter};
use lift::Lifted;

use super::samples::{Samples, rows};
use super::shooting::{Engine, Settings};
use super::stage::{Fitter, Stage};
use super::uncertainty::Uncertainty;
use super::{check_scenario, scales};
use crate::expr::{Parameter, number, rounded};
use crate::fault::listed;
use crate::model::{Network, Role, Timing};
use crate::numeric::{median, quantile};
use crate::{Automaton, Error, Model, Result, Trace};

/// A model that leaves this share of how a signal varies is no better than a flat line.
const USELESS: f64 = 0.9;
/// A residual of this many times the typical one counts a tenth as much as a small one does.
const OUTLIER: f64 = 9.0;
/// A fitted value keeps this many digits below its standard error's first. Correlated parameters are pinned down
/// together far more tightly than each alone.
const GUARD_DIGITS: f64 = 4.0;

/// The result of [`fit`].
#[derive(Debug, Clone)]
pub struct Fitted {
    /// The model with its new values. States that the traces have no column for are hidden in it.
    pub model: Model,
    /// The values, and how far they can be trusted.
    pub calibration: Calibration,
}

fn failure(cause: impl Into<String>) -> Error {
    Error::Fit { cause: cause.into() }
}

/// Estimates the constants of a model, and the hidden start of each trace. The traces are read with the model's
/// variables, for [`Purpose::Checking`](crate::data::Purpose::Checking).
pub fn fit(model: &Model, traces: &[Trace], options: &FitOptions) -> Result<Fitted> {
    let mut network = prepared(model, traces)?;
    let lifts = !options.is_imported && options.free.is_empty();
    let lifted = if lifts { lift::lift(&mut network) } else { Lifted::default() };
    let mut definition = Model::new(network.clone())?.flatten()?.into_definition();
    options.check(model.parameters.iter().map(Arc::as_ref), &definition)?;
    let choice = options.choose(&definition)?;
    let free = &choice.free;
    let samples = Samples::new(traces, &definition.variables.measured());
    if definition.timing == Timing::Continuous && definition.accuracy.is_empty() {
        definition.period = rounded(samples.spacing, 12);
    }
    let automaton = Automaton::unchecked(definition);
    traces.iter().try_for_each(|trace| check_scenario(&automaton, trace))?;
    let cells = samples.signals.iter().flat_map(|each| traces.iter().flat_map(|trace| trace.column(each.id)));
    let (cells, unknowns) = (
        cells.filter(|x| !x.is_nan()).count(),
        free.len() + traces.len() * automaton.variables.memory().len().saturating_sub(choice.known.len()),
    );
    if cells <= unknowns {
        return Err(failure(format!(
            "the traces hold {cells} measurements, too few for {unknowns} parameters and start values"
        )));
    }
    let mut engine = Engine::new(&automaton, scales::sizes(&automaton, &samples));
    engine.known.clone_from(&choice.known);
    let ranges = scales::ranges(&automaton, &samples, &engine.sizes);
    let settings = Settings::for_noise(samples.noise_share());
    let fitter = Fitter { engine: &engine, samples: &samples, ranges: &ranges, free, settings: settings.fine() };
    let rough = Fitter { settings: settings.rough(samples.spacing), ..fitter };
    let (stage, uncertainty) = estimate(&fitter, &rough, &choice)?;
    let name = |index: usize| {
        let parameter = &automaton.parameters[index];
        lifted.place(parameter).unwrap_or(&parameter.name).clone()
    };
    let mut calibration = summary(&fitter, &stage, &uncertainty, name)?;
    calibration.unread =
        choice.unread.iter().filter(|name| model.parameters.iter().any(|each| each.name == **name)).cloned().collect();
    parts::absorb(&mut network, &fitter.record(&stage, &uncertainty.standard_errors));
    for (index, start) in &choice.starts {
        let fitted = fitter.fitted_start(&stage, *index, start);
        let (value, standard_error) = (fitted.value, fitted.standard_error);
        network.set_parameters(&[Arc::new(Parameter {
            value,
            standard_error,
            ..(*automaton.parameters[*index]).clone()
        })]);
        if standard_error.is_none() && !fitted.on_bound {
            calibration.undetermined.push(vec![fitted.name.clone()]);
        }
        calibration.parameters.push(fitted);
    }
    lift::lower(&mut network, &lifted);
    Ok(Fitted { model: Model::new(network)?, calibration })
}

/// The model with the signals hidden that the traces lack.
fn prepared(model: &Model, traces: &[Trace]) -> Result<Network> {
    if traces.is_empty() {
        return Err(failure("there is no trace"));
    }
    let signals = model.variables.measured();
    let is_blank = |trace: &&Trace| signals.iter().all(|id| trace.column(*id).iter().all(|x| x.is_nan()));
    if let Some(trace) = traces.iter().find(is_blank) {
        let columns: Vec<String> =
            signals.iter().filter_map(|id| Some(format!("`{}`", model.variables[*id].column.as_ref()?))).collect();
        let cause = format!("it measures nothing of the model: no column {} has a value", listed(&columns, "or"));
        return Err(trace.error(format!("{cause}; name one with --column NAME=COLUMN")));
    }
    let mut blank = signals;
    blank.retain(|id| traces.iter().flat_map(|trace| trace.column(*id)).all(|x| x.is_nan()));
    let mut network = model.clone().into_network();
    blank.iter().for_each(|id| network.variables.set_column(*id, None));
    network.accuracy.retain(|accuracy| !blank.contains(&accuracy.signal));
    Ok(network)
}

/// The best values, without the digits that mean nothing, and their uncertainty.
fn estimate(fitter: &Fitter, rough: &Fitter, choice: &Choice) -> Result<(Stage, Uncertainty)> {
    let parameters = &fitter.engine.automaton.parameters;
    let guess: Vec<f64> = parameters.iter().map(|parameter| parameter.value).collect();
    // A value that an earlier fit gave is a better start than any other.
    let scattered: Vec<usize> =
        fitter.free.iter().copied().filter(|&index| parameters[index].standard_error.is_none()).collect();
    let (mut stage, mut converged) = fitter.search(rough, &guess, &scattered);
    // A start that the user gives or asks for is that of the first row.
    let skips = choice.known.is_empty() && choice.starts.is_empty();
    if (skips && fitter.skip_unknown_inputs(&mut stage)) | fitter.hold_hidden_starts(&mut stage) {
        (stage, converged) = fitter.finish(stage);
    }
    for (index, start) in &choice.starts {
        if fitter.bound_start(&mut stage, *index, start) {
            (stage, converged) = fitter.finish(stage);
        }
    }
    if fitter.root_mean_squares(&stage).is_none() {
        return Err(failure(
            "runs diverge at all the values that were tried; give better first values, or narrower bounds",
        ));
    }
    if !converged {
        return Err(failure(
            "it does not converge; give better first values, narrower bounds, or fewer free parameters",
        ));
    }
    let uncertainty = fitter.uncertainty(&mut stage);
    let mut values = stage.solution.parameters.clone();
    for &index in fitter.free {
        let (value, range) = (values[index], fitter.ranges[index]);
        if let Some(error) =
            uncertainty.standard_errors[index].filter(|error| *error > 0.0 && uncertainty.undetermined.is_empty())
        {
            let digits = (value.abs() / error).log10().ceil().max(1.0) + GUARD_DIGITS;
            values[index] = rounded(value, (digits as usize).min(f64::DIGITS as usize)).clamp(range.low, range.high);
        }
    }
    stage.solution = fitter.solve(&stage.intervals, |solver| solver.begin(values, stage.solution.starts.clone()));
    Ok((stage, uncertainty))
}

fn summary(
    fitter: &Fitter,
    stage: &Stage,
    uncertainty: &Uncertainty,
    name: impl Fn(usize) -> String,
) -> Result<Calibration> {
    let (automaton, spans) = (fitter.engine.automaton, fitter.samples.spans());
    let guess: Vec<f64> = automaton.parameters.iter().map(|parameter| parameter.value).collect();
    let before = fitter.root_mean_squares(&fitter.stage(&guess, &spans, stage.horizon, Some(stage)));
    let after = fitter.root_mean_squares(stage).ok_or_else(|| failure("runs diverge at the fitted values"))?;
    let residuals = &stage.solution.residuals;
    let signals = fitter.samples.signals.iter().enumerate().map(|(index, signal)| {
        let squares = || residuals.of(index).map(|residual| residual * residual);
        let far = || squares().filter(|square| square.sqrt() > OUTLIER * residuals.scales[index]);
        SignalFit {
            name: automaton.variables[signal.id].name.clone(),
            before: before.as_ref().map(|errors| errors[index]),
            after: after[index],
            noise: signal.noise,
            outliers: if 2.0 * far().sum::<f64>() > squares().sum() { far().count() } else { 0 },
        }
    });
    let signals: Vec<SignalFit> = signals.collect();
    if after.iter().enumerate().all(|(index, error)| is_useless(fitter, stage, index, *error)) {
        let SignalFit { name, after, .. } = &signals[0];
        return Err(failure(format!(
            "at the best values found, `{name}` is off by {}, which is no better than a constant; \
             check the model's structure, its bounds and the units of the columns",
            number(rounded(*after, 3))
        )));
    }
    let run_rows =
        Some(stage.horizon).filter(|rows| fitter.horizons(&spans).last().is_some_and(|longest| rows < longest));
    if let Some(rows) =
        run_rows.filter(|rows| *rows < fitter.samples.time_scale && !fitter.is_at_noise(&stage.solution))
    {
        return Err(failure(format!(
            "at the best values found, runs of more than {rows} rows leave the traces; \
             check the model's structure, its bounds and the units of the columns"
        )));
    }
    let parameter = |&index: &usize| {
        let (value, range) = (stage.solution.parameters[index], fitter.ranges[index]);
        let on_bound = value == range.low || value == range.high;
        FittedParameter {
            name: name(index),
            guess: guess[index],
            value,
            standard_error: uncertainty.standard_errors[index],
            on_bound,
        }
    };
    let hidden = automaton.variables.iter().filter(|(_, each)| each.role == Role::State && each.column.is_none());
    Ok(Calibration {
        rows: rows(&spans),
        run_rows,
        hidden: hidden.map(|(_, each)| each.name.clone()).collect(),
        parameters: fitter.free.iter().map(parameter).collect(),
        unread: Vec::new(),
        undetermined: uncertainty.undetermined.iter().map(|group| group.iter().copied().map(&name).collect()).collect(),
        signals,
    })
}

/// Whether a constant meets a signal as well as the runs do, whose RMS error is `error`. Outliers swamp that figure and
/// spikes escape a quantile, so both must say so.
fn is_useless(fitter: &Fitter, stage: &Stage, index: usize, error: f64) -> bool {
    /// Up to a tenth of the samples may be outliers.
    const BULK: f64 = 0.9;
    let signal = &fitter.samples.signals[index];
    let samples = || fitter.samples.traces.iter().flat_map(|trace| trace.column(signal.id)).copied();
    error > (USELESS * signal.deviation).max(2.0 * signal.noise) && {
        let centre = median(samples()).unwrap_or(0.0);
        let varies = quantile(samples().map(|x| (x - centre).abs()), BULK);
        quantile(stage.solution.residuals.of(index).map(f64::abs), BULK) >= varies.map(|varies| 0.5 * varies)
    }
}
