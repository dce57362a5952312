//! [`fit`] for files: a model file, a Modelica model or a SpaceEx model against trace files.

use std::path::Path;

use crate::data::{self, Purpose, Table};
use crate::estimate::{FitOptions, Fitted, fit};
use crate::fault::listed;
use crate::formats::import::{file_with_values, from_modelica_with_columns, import, with_values};
use crate::model::layout::Layout;
use crate::{Automaton, Error, Result, Trace, limits, text};

/// A Modelica model is imported anew with its fitted values, and fitted again if they change its locations or edges.
/// Thresholds seldom pass each other more often than this.
const MOST_IMPORTS: usize = 3;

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
        let automaton = with_columns(if is_imported { import(model) } else { Automaton::read(model) }?, columns)?;
        let traces = read(&automaton, traces, columns)?;
        return Ok(Calibrated {
            fitted: fit(&automaton, &traces, &FitOptions { is_imported, ..options.clone() })?,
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
    let imported = |text: &str| with_columns(from_modelica_with_columns(text, &name, &has_column)?, columns);
    let (mut automaton, options) = (imported(&source)?, FitOptions { is_imported: true, ..options.clone() });
    let traces = read(&automaton, traces, columns)?;
    let mut fitted = fit(&automaton, &traces, &options)?;
    for _ in 1..MOST_IMPORTS {
        let again = imported(&with_values(&source, &name, &new_values(&fitted))?)?;
        let shape = |each: &Automaton| {
            each.edges.iter().map(|edge| (edge.from, edge.to, edge.guard.0.len())).collect::<Vec<_>>()
        };
        if again.variables.count() != automaton.variables.count() || shape(&again) == shape(&automaton) {
            break;
        }
        let mut next = fit(&again, &traces, &options)?;
        next.calibration.continue_from(&fitted.calibration);
        (automaton, fitted) = (again, next);
    }
    Ok(Calibrated { fitted, traces })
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

fn with_columns(automaton: Automaton, columns: &[(String, String)]) -> Result<Automaton> {
    let mut definition = automaton.into_definition();
    let signals = [definition.variables.predicted(), definition.variables.inputs()].concat();
    for (name, column) in columns {
        if *name == definition.variables[crate::model::Variables::TIME].name {
            definition.layout.time = data::Clock::Column(column.clone());
            continue;
        }
        let id = definition.variables.find(name).filter(|id| signals.contains(id)).ok_or_else(|| {
            let known: Vec<String> = signals.iter().map(|id| format!("`{}`", definition.variables[*id].name)).collect();
            Error::Fit {
                cause: format!("--column names `{name}`, but the model's signals are {}", listed(&known, "and")),
            }
        })?;
        // A state that had this column by its name alone gives it up.
        let taken = definition
            .variables
            .measured()
            .into_iter()
            .find(|other| definition.variables[*other].column.as_ref() == Some(column));
        taken.into_iter().for_each(|other| definition.variables.set_column(other, None));
        definition.variables.set_column(id, Some(column.clone()));
    }
    if definition.accuracy.iter().map(|each| each.signal).ne(definition.variables.measured()) {
        definition.accuracy.clear();
    }
    Automaton::new(definition)
}

/// Reads the traces. A column that the user has named must be there.
fn read(automaton: &Automaton, paths: &[impl AsRef<Path> + Sync], columns: &[(String, String)]) -> Result<Vec<Trace>> {
    let traces = data::read_all(paths, &automaton.layout, &automaton.variables, Purpose::Checking)?;
    for (name, column) in columns {
        let is_absent = |trace: &&Trace| automaton.variables.find(name).is_some_and(|id| trace.column(id).is_empty());
        if let Some(trace) = traces.iter().find(is_absent) {
            return Err(trace.lacks(column));
        }
    }
    Ok(traces)
}
