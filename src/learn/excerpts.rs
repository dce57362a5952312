//! Learns from long traces through excerpts, so that the work beyond reading them is one run of the model.
//!
//! A model from the excerpts is followed through all rows. Where it breaks, further excerpts are taken.

use std::ops::Range;

use super::Progress;
use super::follow::follow;
use super::{Learned, learn_all};
use crate::numeric::spread;
use crate::{Result, Spec, Trace};

/// Up to this many rows, every row is learned from.
pub(super) const MOST_ROWS: usize = 150_000;
/// The rows of the first excerpts, in all and each. They hold hundreds of switches of most systems.
const FIRST_ROWS: usize = 60_000;
const LENGTH: usize = 5000;
/// Excerpts with fewer switches than this are too short for the system, and grow by that factor.
const LEAST_SWITCHES: usize = 30;
const GROWTH: usize = 6;
/// The excerpts that one round adds where the model breaks.
const ADDED: usize = 12;
const MOST_ROUNDS: usize = 4;

/// Rows of a trace, by its index.
type Excerpt = (usize, Range<usize>);

pub(super) fn learn(spec: &Spec, traces: &[&Trace], progress: Progress) -> Result<Learned> {
    let rows: usize = traces.iter().map(|trace| trace.rows()).sum();
    let (mut scale, mut breaks, mut places) = (1, usize::MAX, Vec::new());
    for round in 1.. {
        let excerpts = choose(traces, scale, &places);
        let parts: Vec<Trace> = excerpts.iter().map(|(trace, rows)| traces[*trace].excerpt(rows.clone())).collect();
        let learned = learn_all(spec, &parts.iter().collect::<Vec<_>>(), progress)?;
        let fitted: usize = parts.iter().map(Trace::rows).sum();
        progress("following the model through all rows");
        let followed = follow(&learned.automaton, traces)?;
        let is_new = |(trace, row): &&(usize, usize)| {
            !excerpts.iter().any(|(excerpted, rows)| excerpted == trace && rows.contains(row))
        };
        let new: Vec<(usize, usize)> = followed.breaks.iter().filter(is_new).copied().collect();
        let is_short = learned.segments.len() < parts.len() + LEAST_SWITCHES;
        // Breaks that more excerpts don't halve are no fault of the excerpts.
        if new.is_empty() || (!is_short && (round >= MOST_ROUNDS || new.len() > breaks / 2)) {
            let mut findings = learned.findings;
            findings.cover_all(spec, traces, &followed.segments, fitted);
            return Ok(Learned { automaton: learned.automaton, segments: followed.segments, findings });
        }
        places.extend(spread(new.len(), ADDED).map(|i| new[i]));
        (scale, breaks) = if is_short { (scale * GROWTH, usize::MAX) } else { (scale, new.len()) };
        if scale * FIRST_ROWS >= rows {
            break;
        }
    }
    learn_all(spec, traces, progress)
}

/// Excerpts spread evenly over the traces, and one around each of `places`. Those that overlap are joined.
fn choose(traces: &[&Trace], scale: usize, places: &[(usize, usize)]) -> Vec<Excerpt> {
    let length = scale * LENGTH;
    let around = |trace: usize, first: usize| {
        let first = first.min(traces[trace].rows().saturating_sub(length));
        (trace, first..(first + length).min(traces[trace].rows()))
    };
    let starts = |(index, trace): (usize, &&Trace)| (0..trace.rows()).step_by(length).map(move |first| (index, first));
    let all: Vec<Excerpt> =
        traces.iter().enumerate().flat_map(starts).map(|(trace, first)| around(trace, first)).collect();
    let count = (all.len() * scale * FIRST_ROWS).div_ceil(all.iter().map(|(_, rows)| rows.len()).sum());
    let mut chosen: Vec<Excerpt> = spread(all.len(), count).map(|i| all[i].clone()).collect();
    chosen.extend(places.iter().map(|(trace, row)| around(*trace, row.saturating_sub(length / 2))));
    chosen.sort_by_key(|(trace, rows)| (*trace, rows.start));
    chosen.dedup_by(|next, last| {
        let overlaps = next.0 == last.0 && next.1.start <= last.1.end;
        last.1.end = if overlaps { last.1.end.max(next.1.end) } else { last.1.end };
        overlaps
    });
    chosen
}
