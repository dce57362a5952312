//! Learns a hybrid automaton from traces. `docs/method.md` describes the stages.

mod deviation;
mod excerpts;
mod findings;
mod follow;
mod oneshot;
mod parts;
mod prepare;
mod propose;
mod route;
mod select;

pub use findings::{Findings, HeldOut, Size, StraySwitches, WeakEdge};

use self::route::learn_all;
use crate::model::{LocationId, ModeId, Timing, Variables};
use crate::spec::Domain;
use crate::{Automaton, Error, Result, Spec, Trace};

/// Is told what the learner is doing.
type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// Rows of one trace that one mode explains, with no switch among them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    /// The index of the trace among those that were given.
    pub trace: usize,
    /// The first row.
    pub first_row: usize,
    /// The last row, which is included.
    pub last_row: usize,
    /// The mode.
    pub mode: ModeId,
    /// The location.
    pub location: LocationId,
}

/// The result of [`learn`].
#[derive(Debug, Clone)]
pub struct Learned {
    /// The model.
    pub automaton: Automaton,
    /// The segments, by trace and row. Rows that no mode explains are in none.
    pub segments: Vec<Segment>,
    /// How far the model can be trusted.
    pub findings: Findings,
}

/// Learns the automaton with the fewest modes from the spec's domain that explains `traces`.
///
/// `progress` is told what the learner is doing. The result does not depend on the order of the traces.
pub fn learn(spec: &Spec, traces: &[Trace], progress: &(dyn Fn(&str) + Sync)) -> Result<Learned> {
    check(spec, traces)?;
    let parts = parts::parts(spec, traces);
    let sorted: Vec<&Trace> = parts.iter().map(|part| &*part.rows).collect();
    let is_long = traces.iter().map(Trace::rows).sum::<usize>() > excerpts::MOST_ROWS;
    let mut learned =
        if is_long { excerpts::learn(spec, &sorted, progress) } else { learn_all(spec, &sorted, progress) }?;
    for segment in &mut learned.segments {
        let part = &parts[segment.trace];
        (segment.trace, segment.first_row, segment.last_row) =
            (part.trace, part.first_row + segment.first_row, part.first_row + segment.last_row);
    }
    learned.segments.sort_by_key(|segment| (segment.trace, segment.first_row));
    Ok(learned)
}

fn check<'a>(spec: &Spec, traces: &'a [Trace]) -> Result<()> {
    /// The square of a larger sample's cube would overflow.
    const LARGEST: f64 = 1e50;
    /// One weak-form row fits any flow, and a second any slope. A third can show them wrong.
    const LEAST_WEAK_ROWS: usize = 3;
    let fail = |cause: String| Err(Error::Learn { cause });
    let reads_dwell = |flow: &crate::spec::Candidates| match &flow.domain {
        Domain::Linear(terms) => prepare::read_by(terms).contains(&Variables::DWELL),
        Domain::Symbolic(domain) => domain.variables.contains(&Variables::DWELL),
    };
    if spec.flows.iter().any(reads_dwell) {
        let name = &spec.variables[Variables::DWELL].name;
        return fail(format!("a flow reads `{name}`, which is unknown until the flows are; use it in guards only"));
    }
    let is_symbolic = spec.flows.iter().any(|flow| matches!(flow.domain, Domain::Symbolic(_)));
    if is_symbolic && route::states_physics(spec) {
        return fail(
            "a `symbolic` flow can't be learned beside hidden signals, parameters, formulas or dead time; \
             list its terms with `linear`, or leave out its `flow` line"
                .into(),
        );
    }
    if traces.is_empty() {
        return fail("there is no trace".into());
    }
    let signals = spec.variables.iter().filter(|(_, variable)| variable.column.is_some());
    for (id, variable) in signals {
        if let Some(trace) = traces.iter().find(|trace| trace.column(id).len() != trace.rows()) {
            return Err(
                trace.error(format!("it has no samples of `{}`; read it with this spec's variables", variable.name))
            );
        }
        if traces.iter().all(|trace| trace.column(id).iter().all(|x| x.is_nan())) {
            return Err(traces[0].error(format!("`{}` has no value in any row", variable.name)));
        }
        let is_huge = |trace: &'a Trace| Some((trace, trace.column(id).iter().position(|x| x.abs() > LARGEST)?));
        if let Some((trace, row)) = traces.iter().find_map(is_huge) {
            let (name, row) = (&variable.name, trace.file_row(row));
            return Err(
                trace.error(format!("`{name}` is past {LARGEST:e} in row {row}; blank that cell, or change the unit"))
            );
        }
        let largest = traces.iter().flat_map(|trace| trace.column(id)).fold(0.0, |largest, x| x.abs().max(largest));
        if 0.0 < largest && largest < 1.0 / LARGEST {
            return Err(traces[0].error(format!(
                "`{}` is nowhere above {:e}; change the unit",
                variable.name,
                1.0 / LARGEST
            )));
        }
    }
    let lead_in = spec.variables.memory().into_iter().map(|id| spec.variables.signal(id).1 + 1).max().unwrap_or(0);
    let usable = |trace: &Trace| trace.rows().saturating_sub(lead_in);
    let longest = traces.iter().rev().max_by_key(|trace| trace.rows()).unwrap_or(&traces[0]);
    if traces.iter().map(usable).sum::<usize>() < LEAST_WEAK_ROWS {
        let (rows, least) = (longest.rows(), lead_in + LEAST_WEAK_ROWS);
        return Err(
            longest.error(format!("it has too few rows to learn from: {rows}, and these flows need at least {least}"))
        );
    }
    if spec.timing != Some(Timing::Discrete) && traces.iter().all(|trace| trace.time().first() == trace.time().last()) {
        return Err(longest.error("its time does not advance; name the right column with `time` in the spec".into()));
    }
    Ok(())
}
