//! [`fit`] for files: a model file, a Modelica model or a SpaceEx model against trace files.

use std::path::Path;
use std::sync::Arc;

use crate::data::{self, Purpose, Table};
use crate::estimate::{FitOptions, Fitted, StartParameter, fit};
use crate::expr::Parameter;
use crate::fault::listed;
use crate::formats::import::{file_with_values, from_modelica_with_columns, import, with_values};
use crate::model::layout::Layout;
use crate::{Automaton, Error, Model, Result, Trace, limits, text};

/// A Modelica model is imported anew with its fitted values, and fitted again if they change its locations or edges.
/// Thresholds seldom pass each other more often than this.
const MOST_IMPORTS: usize = 3;
/// So many parameters that no equation reads are tried as start values, which takes an import for each.
const MOST_UNREAD: usize = 100;

/// A model that was fitted to trace files.
pub struct Calibrated {
    /// The model and what the fit found.
    pub fitted: Fitted,
    /// The traces, with the reader's notes.
    pub traces: Vec<Trace>,
}

/// Whether a path names a Modelica file.
pub fn is_modelica(path: &Path) -> bool {
    has_extension(path, "mo")
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Fits the model in a file. `columns` has pairs of a variable and its column, where their names differ.
pub fn calibrate(
    model: &Path,
    traces: &[impl AsRef<Path> + Sync],
    columns: &[(String, String)],
    options: &FitOptions,
) -> Result<Calibrated> {
    if !is_modelica(model) {
        let is_imported = has_extension(model, "xml");
        let model = with_columns(if is_imported { import(model)?.into() } else { Model::read(model)? }, columns)?;
        let traces = read(&model, traces, columns)?;
        return Ok(Calibrated {
            fitted: fit(&model, &traces, &FitOptions { is_imported, ..options.clone() })?,
            traces,
        });
    }
    let (source, name) = (text::read(model, limits::MODELICA)?, model.display().to_string());
    // Standard input can be read only once, so there only the model's outputs and `columns` count.
    let files = traces.iter().map(AsRef::as_ref).filter(|path| path.is_file());
    let tables = files.map(|path| Table::open(path, &Layout::default())).collect::<Result<Vec<_>>>()?;
    let header: Vec<String> = tables.iter().flat_map(|table| table.columns(&Layout::default())).flatten().collect();
    let has_column =
        |name: &str| header.iter().chain(columns.iter().map(|(name, _)| name)).any(|column| column == name);
    let imported = |values: &[(&str, f64)]| {
        let automaton = from_modelica_with_columns(&with_values(&source, &name, values)?, &name, &has_column)?;
        with_columns(automaton.into(), columns)
    };
    let mut model = imported(&[])?;
    let starts = start_parameters(&model.flatten()?, imported);
    let options = FitOptions { is_imported: true, starts, ..options.clone() };
    let traces = read(&model, traces, columns)?;
    let mut fitted = fit(&model, &traces, &options)?;
    for _ in 1..MOST_IMPORTS {
        let again = imported(&new_values(&fitted))?;
        let shape = |each: &Model| {
            let edges = each.parts.iter().flat_map(|part| &part.edges);
            edges.map(|edge| (edge.from, edge.to, edge.guard.0.len())).collect::<Vec<_>>()
        };
        if again.variables.count() != model.variables.count() || shape(&again) == shape(&model) {
            break;
        }
        let mut next = fit(&again, &traces, &options)?;
        next.calibration.continue_from(&fitted.calibration);
        (model, fitted) = (again, next);
    }
    Ok(Calibrated { fitted, traces })
}

/// The parameters that only give start values. An automaton holds those as numbers, so the model is `imported` again
/// with two other values of each parameter that nothing reads.
fn start_parameters(automaton: &Automaton, imported: impl Fn(&[(&str, f64)]) -> Result<Model>) -> Vec<StartParameter> {
    /// The two slopes of a linear function agree to this share, which allows for rounding.
    const LINEAR: f64 = 1e-6;
    let read: Vec<_> = automaton.expressions().flat_map(|expr| expr.parameters()).collect();
    let unread = automaton.parameters.iter().filter(|each| !each.fixed && !read.contains(each));
    let mut states = automaton.variables.memory();
    // Of several states with one start, the traces say most of a measured one.
    states.sort_by_key(|id| automaton.variables[*id].column.is_none());
    let start = |parameter: &Arc<Parameter>| {
        let (up, down) = (parameter.high - parameter.value, parameter.value - parameter.low);
        let step = up.max(down).min(parameter.value.abs().max(1.0)).copysign(if up >= down { 1.0 } else { -1.0 });
        let slopes = |step: f64| {
            let moved = imported(&[(&parameter.name, parameter.value + step)]).ok()?;
            Some(
                moved
                    .start
                    .iter()
                    .zip(&automaton.start.values)
                    .map(|(new, old)| (new - old) / step)
                    .collect::<Vec<_>>(),
            )
        };
        let far = slopes(step / 2.0).filter(|slopes| slopes.len() == automaton.variables.count())?;
        let state = *states.iter().find(|id| far[id.0] != 0.0)?;
        let (slope, near) = (far[state.0], *slopes(step / 4.0)?.get(state.0)?);
        ((near / slope - 1.0).abs() < LINEAR).then(|| StartParameter { name: parameter.name.clone(), state, slope })
    };
    unread.take(MOST_UNREAD).filter_map(start).collect()
}

impl Calibrated {
    /// The bytes of the Modelica file that it came from, with only the fitted values changed.
    pub fn to_modelica(&self, source: &Path) -> Result<Vec<u8>> {
        file_with_values(source, &new_values(&self.fitted))
    }
}

fn new_values(fitted: &Fitted) -> Vec<(&str, f64)> {
    fitted.calibration.parameters.iter().map(|each| (each.name.as_str(), each.value)).collect()
}

fn with_columns(model: Model, columns: &[(String, String)]) -> Result<Model> {
    let mut network = model.into_network();
    let signals = [network.variables.predicted(), network.variables.inputs()].concat();
    for (name, column) in columns {
        if *name == network.variables[crate::model::Variables::TIME].name {
            network.layout.time = data::Clock::Column(column.clone());
            continue;
        }
        let id = network.variables.find(name).filter(|id| signals.contains(id)).ok_or_else(|| {
            let known: Vec<String> = signals.iter().map(|id| format!("`{}`", network.variables[*id].name)).collect();
            Error::Fit {
                cause: format!("--column names `{name}`, but the model's signals are {}", listed(&known, "and")),
            }
        })?;
        // A state that had this column by its name alone gives it up.
        let taken = network
            .variables
            .measured()
            .into_iter()
            .find(|other| network.variables[*other].column.as_ref() == Some(column));
        taken.into_iter().for_each(|other| network.variables.set_column(other, None));
        network.variables.set_column(id, Some(column.clone()));
    }
    if network.accuracy.iter().map(|each| each.signal).ne(network.variables.measured()) {
        network.accuracy.clear();
    }
    Model::new(network)
}

/// Reads the traces. A column that the user has named must be there.
fn read(model: &Model, paths: &[impl AsRef<Path> + Sync], columns: &[(String, String)]) -> Result<Vec<Trace>> {
    let traces = data::read_all(paths, &model.layout, &model.variables, Purpose::Checking)?;
    for (name, column) in columns {
        let is_absent = |trace: &&Trace| model.variables.find(name).is_some_and(|id| trace.column(id).is_empty());
        if let Some(trace) = traces.iter().find(is_absent) {
            return Err(trace.lacks(column));
        }
    }
    Ok(traces)
}
