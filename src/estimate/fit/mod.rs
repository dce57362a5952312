//! Calibration: a model's constants from traces, with its structure kept.

mod calibration;
mod lift;

pub use calibration::{Calibration, FittedParameter, SignalFit};

use super::samples::{Samples, rows};
use super::shooting::{Engine, Settings};
use super::stage::{Fitter, Stage};
use super::uncertainty::Uncertainty;
use super::{check_scenario, scales};
use crate::expr::{Parameter, rounded};
use crate::fault::listed;
use crate::model::{Definition, Role, Timing};
use crate::{Automaton, Error, Result, Trace};

/// A fitted value keeps this many digits below its standard error's first. Correlated parameters are pinned down
/// together far more tightly than each alone.
const GUARD_DIGITS: f64 = 4.0;

/// Which constants to fit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FitOptions {
    /// The parameters to fit, and no others. With none, the model decides.
    pub free: Vec<String>,
    /// Parameters to leave as they are.
    pub fix: Vec<String>,
    /// Whether the model came from Modelica or SpaceEx. Then only named parameters are fitted: those with both bounds,
    /// or all if none has them.
    pub is_imported: bool,
}

/// The result of [`fit`].
#[derive(Debug, Clone)]
pub struct Fitted {
    /// The model with its new values. States that the traces have no column for are hidden in it.
    pub automaton: Automaton,
    /// The values, and how far they can be trusted.
    pub calibration: Calibration,
}

fn failure(cause: impl Into<String>) -> Error {
    Error::Fit { cause: cause.into() }
}

/// Estimates the constants of a model, and the hidden start of each trace. The traces are read with the model's
/// variables, for [`Purpose::Checking`](crate::data::Purpose::Checking).
pub fn fit(automaton: &Automaton, traces: &[Trace], options: &FitOptions) -> Result<Fitted> {
    let mut definition = prepared(automaton, traces)?;
    let (mut free, unread) = choose(&definition, options)?;
    let lifted = (!options.is_imported && options.free.is_empty()).then(|| {
        let has_named = definition.parameters.iter().any(|parameter| !parameter.fixed);
        lift::lift(&mut definition, has_named)
    });
    free.extend(lifted.iter().flat_map(|lifted| lifted.first..definition.parameters.len()));
    if free.is_empty() {
        return Err(failure("the model has no parameter to fit; name some with --free"));
    }
    let samples = Samples::new(traces, &definition.variables.measured());
    if definition.timing == Timing::Continuous && definition.accuracy.is_empty() {
        definition.period = rounded(samples.spacing, 12);
    }
    let automaton = Automaton::unchecked(definition);
    traces.iter().try_for_each(|trace| check_scenario(&automaton, trace))?;
    let cells = samples.signals.iter().flat_map(|each| traces.iter().flat_map(|trace| trace.column(each.id)));
    let (cells, unknowns) =
        (cells.filter(|x| !x.is_nan()).count(), free.len() + traces.len() * automaton.variables.memory().len());
    if cells <= unknowns {
        return Err(failure(format!(
            "the traces hold {cells} measurements, too few for {unknowns} parameters and start values"
        )));
    }
    let engine = Engine::new(&automaton, scales::sizes(&automaton, &samples));
    let ranges = scales::ranges(&automaton, &samples, &engine.sizes);
    let settings = Settings::for_noise(samples.noise_share());
    let fitter = Fitter { engine: &engine, samples: &samples, ranges: &ranges, free: &free, settings: settings.fine() };
    let (stage, uncertainty) = estimate(&fitter, &Fitter { settings: settings.rough(samples.spacing), ..fitter })?;
    let name =
        |index: usize| match lifted.as_ref().and_then(|lifted| lifted.places.get(index.checked_sub(lifted.first)?)) {
            Some(place) => place.clone(),
            None => automaton.parameters[index].name.clone(),
        };
    let calibration = Calibration { unread, ..summary(&fitter, &stage, &uncertainty, name)? };
    let mut definition = fitter.record(&stage, &uncertainty.standard_errors);
    lift::lower(&mut definition);
    forget_deviations(&mut definition);
    Ok(Fitted { automaton: Automaton::new(definition)?, calibration })
}

/// The model with the signals hidden that the traces lack.
fn prepared(automaton: &Automaton, traces: &[Trace]) -> Result<Definition> {
    if traces.is_empty() {
        return Err(failure("there is no trace"));
    }
    let signals = automaton.variables.measured();
    let is_blank = |trace: &&Trace| signals.iter().all(|id| trace.column(*id).iter().all(|x| x.is_nan()));
    if let Some(trace) = traces.iter().find(is_blank) {
        let columns: Vec<String> =
            signals.iter().filter_map(|id| Some(format!("`{}`", automaton.variables[*id].column.as_ref()?))).collect();
        let cause = format!("it measures nothing of the model: no column {} has a value", listed(&columns, "or"));
        return Err(trace.error(format!("{cause}; name one with --column NAME=COLUMN")));
    }
    let mut blank = signals;
    blank.retain(|id| traces.iter().flat_map(|trace| trace.column(*id)).all(|x| x.is_nan()));
    Ok(automaton.hiding(&blank)?.into_definition())
}

/// The indices of the parameters to fit, and the names of those that would be if anything read them.
fn choose(definition: &Definition, options: &FitOptions) -> Result<(Vec<usize>, Vec<String>)> {
    let parameters = &definition.parameters;
    if let Some(name) =
        options.free.iter().chain(&options.fix).find(|name| parameters.iter().all(|each| each.name != **name))
    {
        let known: Vec<String> = parameters.iter().map(|each| format!("`{}`", each.name)).collect();
        let known = if known.is_empty() { "none with a name".to_owned() } else { listed(&known, "and") };
        return Err(failure(format!("the model has no parameter `{name}`; it has {known}")));
    }
    if let Some(name) = options.free.iter().find(|name| options.fix.contains(name)) {
        return Err(failure(format!("`{name}` is both in --free and in --fix")));
    }
    let by_bounds = options.is_imported && parameters.iter().any(|each| !each.fixed && each.is_bounded());
    let is_chosen = |each: &Parameter| match options.free.is_empty() {
        true => !each.fixed && (each.is_bounded() || !by_bounds) && !options.fix.contains(&each.name),
        false => options.free.contains(&each.name),
    };
    let read: Vec<&str> =
        definition.expressions().flat_map(|expr| expr.parameters()).map(|each| each.name.as_str()).collect();
    let chosen = (0..parameters.len())
        .filter(|&index| is_chosen(&parameters[index]) && parameters[index].low < parameters[index].high);
    let (free, unread): (Vec<usize>, Vec<usize>) =
        chosen.partition(|&index| read.contains(&parameters[index].name.as_str()));
    let unread: Vec<String> = unread.into_iter().map(|index| parameters[index].name.clone()).collect();
    match unread.first() {
        // The user has asked for this one, by its name or by its bounds.
        Some(name) if by_bounds || !options.free.is_empty() || free.is_empty() => Err(failure(format!(
            "no flow, guard or reset reads `{name}`, so the traces say nothing of it; leave it out with --fix {name}. \
             The start of each trace is estimated without a parameter"
        ))),
        _ => Ok((free, unread)),
    }
}

/// The best values, without the digits that mean nothing, and their uncertainty.
fn estimate(fitter: &Fitter, rough: &Fitter) -> Result<(Stage, Uncertainty)> {
    let parameters = &fitter.engine.automaton.parameters;
    let guess: Vec<f64> = parameters.iter().map(|parameter| parameter.value).collect();
    // A value that an earlier fit gave is a better start than any other.
    let scattered: Vec<usize> =
        fitter.free.iter().copied().filter(|&index| parameters[index].standard_error.is_none()).collect();
    let (mut stage, converged) = fitter.search(rough, &guess, &scattered);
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
    let signals = fitter.samples.signals.iter().enumerate().map(|(index, signal)| SignalFit {
        name: automaton.variables[signal.id].name.clone(),
        before: before.as_ref().map(|errors| errors[index]),
        after: after[index],
        noise: signal.noise,
    });
    let signals: Vec<SignalFit> = signals.collect();
    let is_useless = |(fit, signal): (&SignalFit, &super::samples::Signal)| {
        fit.after >= signal.deviation && fit.after > 2.0 * signal.noise
    };
    if signals.iter().zip(&fitter.samples.signals).all(is_useless) {
        let SignalFit { name, after, .. } = &signals[0];
        return Err(failure(format!(
            "at the best values found, `{name}` is off by {}, and its own mean would do better; \
             check the model's structure, its bounds and the units of the columns",
            crate::expr::number(rounded(*after, 3))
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
        run_rows: Some(stage.horizon)
            .filter(|rows| fitter.horizons(&spans).last().is_some_and(|longest| rows < longest)),
        hidden: hidden.map(|(_, each)| each.name.clone()).collect(),
        parameters: fitter.free.iter().map(parameter).collect(),
        unread: Vec::new(),
        undetermined: uncertainty.undetermined.iter().map(|group| group.iter().copied().map(&name).collect()).collect(),
        signals,
    })
}

/// How far the training traces strayed from the old constants says nothing of the new ones.
fn forget_deviations(definition: &mut Definition) {
    let flows = definition.modes.iter_mut().flat_map(|mode| &mut mode.flow);
    flows.chain(definition.edges.iter_mut().flat_map(|edge| &mut edge.reset)).for_each(|each| each.deviation = 0.0);
    definition
        .edges
        .iter_mut()
        .flat_map(|edge| edge.guard.0.iter_mut().flatten())
        .for_each(|each| each.deviation = 0.0);
}
