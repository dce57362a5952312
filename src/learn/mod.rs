//! Learns a hybrid automaton from traces. `docs/method.md` describes the stages.

macro_rules! dbgl { ($($t:tt)*) => { if std::env::var_os("MFD").is_some() { eprintln!($($t)*) } } }
mod candidate;
mod deviation;
mod findings;
mod guards;
mod linear;
mod modes;
mod numeric;
mod orders;
mod parameters;
mod polish;
mod prepare;
mod regressor;
mod relay;
mod runs;
mod search;
mod switches;
mod symbolic;

pub use findings::{Findings, Size, StraySwitches, WeakEdge};

use self::prepare::Data;
use crate::automaton::{LocationId, ModeId, Variables};
use crate::spec::Domain;
use crate::{Automaton, Error, Result, Spec, Trace};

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
    let mut order: Vec<usize> = (0..traces.len()).collect();
    let ids: Vec<_> = spec.variables.iter().map(|(id, _)| id).collect();
    let samples = |trace: usize| ids.iter().flat_map(move |id| traces[trace].column(*id).iter().copied());
    let by_samples =
        |a: usize, b: usize| samples(a).zip(samples(b)).map(|(a, b)| a.total_cmp(&b)).find(|order| order.is_ne());
    order.sort_by(|&a, &b| {
        traces[b].rows().cmp(&traces[a].rows()).then_with(|| by_samples(a, b).unwrap_or(std::cmp::Ordering::Equal))
    });
    progress("estimating noise");
    let mut data = Data::new(spec, &order.iter().map(|&i| &traces[i]).collect::<Vec<_>>());
    let search = if spec.find_orders { orders::search } else { search::search };
    let search::Choice { best, sizes } = search(&mut data, progress)?;
    let findings = Findings::new(spec, &data, &best, sizes, &|trace| &traces[order[trace]]);
    let visits = best.found.visits.iter().zip(&best.structure.locations);
    let segment = |(visit, &location): (&switches::Visit, _)| Segment {
        trace: order[visit.trace],
        first_row: *visit.rows.start(),
        last_row: *visit.rows.end(),
        mode: ModeId(visit.mode),
        location,
    };
    let mut segments: Vec<Segment> = visits.map(segment).collect();
    segments.sort_by_key(|segment| (segment.trace, segment.first_row));
    let automaton = deviation::measure(best.automaton, &data, &best.stretches)?;
    Ok(Learned { automaton, segments, findings })
}

fn check(spec: &Spec, traces: &[Trace]) -> Result<()> {
    let fail = |cause: String| Err(Error::Learn { cause });
    let reads_dwell = |flow: &crate::spec::Candidates| match &flow.domain {
        Domain::Linear(terms) => prepare::read_by(terms).contains(&Variables::DWELL),
        Domain::Symbolic(domain) => domain.variables.contains(&Variables::DWELL),
    };
    if spec.flows.iter().any(reads_dwell) {
        let name = &spec.variables[Variables::DWELL].name;
        return fail(format!("a flow reads `{name}`, which is unknown until the flows are; use it in guards only"));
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
    }
    Ok(())
}
