//! Which of a model's states and outputs some traces measure.

use super::names::Columns;
use super::{Purpose, Trace};
use crate::expr::VarId;
use crate::model::{Automaton, Role};
use crate::{Error, Result};

/// The automaton with each state and output hidden that none of the traces has a column for.
///
/// A learned or fitted model knows what it measures, from its `accuracy`, so a trace that lacks such a column is an
/// error. A scenario needs no column for an output, and does not hide it. A signal that stays measured may so have no
/// samples in some traces.
pub fn measured_in(automaton: &Automaton, traces: &[Trace], purpose: Purpose) -> Result<Automaton> {
    let lacking = |id| traces.iter().filter(move |trace| trace.column(id).is_empty());
    let error = |id, column: &str| lacking(id).next().map(|trace| trace.lacks(column));
    without(automaton, purpose, |id| lacking(id).count() == traces.len(), error)
}

/// Hides the signals that are absent. `error` is that of a signal which some trace lacks.
pub(super) fn without(
    automaton: &Automaton,
    purpose: Purpose,
    is_absent: impl Fn(VarId) -> bool,
    error: impl Fn(VarId, &str) -> Option<Error>,
) -> Result<Automaton> {
    let mut signals = automaton.variables.measured();
    signals.retain(|id| purpose != Purpose::Scenario || automaton.variables[*id].role != Role::Output);
    let mut needed = signals.iter().filter(|_| !automaton.accuracy.is_empty());
    if let Some(error) = needed.find_map(|&id| error(id, automaton.variables[id].column.as_ref()?)) {
        return Err(error);
    }
    signals.retain(|id| is_absent(*id));
    automaton.hiding(&signals)
}

impl Trace {
    /// The error for a column that it lacks.
    pub(crate) fn lacks(&self, column: &str) -> Error {
        lacks(&self.name, self.header.as_deref(), column)
    }
}

pub(super) fn lacks(file: &str, header: Option<&Columns>, column: &str) -> Error {
    let cause = header.map_or_else(|| format!("it has no samples of `{column}`"), |header| header.lacks(column));
    Error::Trace { file: file.to_owned(), line: header.map(|header| header.line), cause }
}
