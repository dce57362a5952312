//! The one-shot loop of Plambeck et al. (DX 2025): identify a flow, detect where it holds, refine it, remove that.
//!
//! It departs from the paper in three ways. Windows start in the longest uncovered run, not the first. They grow by
//! doubling and bisection. And a new flow is merged with an old one whenever one flow explains both.

use std::ops::Range;

use super::reform::reformed;
use super::resize::merged;
use super::{Flow, Labelling, Problem};
use crate::numeric::{mean, spread};

/// The loop ends at this many modes. Data that needs more lies outside Φ.
const MOST_MODES: usize = 100;
/// With noise, this many modes more than the spec asks for are a patchwork over a poor Φ.
const MOST_NOISY_MODES: usize = 14;
/// The loop ends after this many seeds in a row that give no mode.
const MOST_FAILURES: usize = 12;
/// The default first window has this many more weak-form rows than there are terms, so that it can fail.
const SPARE_WEAK_ROWS: usize = 4;
/// However many terms there are, this many weak-form rows pin down a sparse flow well enough to grow from.
const MOST_FIRST_WINDOW: usize = 30;
/// The places in an uncovered run at which a window may start.
const STARTS: usize = 4;
/// A one-row mode that holds at fewer than this share of the rows is a reset, not a flow.
const LEAST_BRIEF_SHARE: f64 = 0.05;

/// Covers the weak-form rows with flows, beginning with the `known` ones.
pub(in crate::learn::oneshot) fn cover<'a>(problem: &'a Problem<'a>, known: &[Flow]) -> Labelling<'a> {
    let mut labelling = Labelling::empty(problem);
    if !known.is_empty() {
        labelling = labelling.edited(&[], known.to_vec());
    }
    let mut tried = vec![false; problem.grid.samples()];

    let mut failures = 0;
    while failures < MOST_FAILURES && labelling.count() < MOST_MODES && !is_hopeless(&labelling) {
        let Some(flow) = seed(&labelling, &mut tried, failures) else { break };
        let grown = flow.map(|flow| without_transitions(labelling.edited(&[], vec![flow]).settled()));
        match grown.filter(|grown| grown.total + problem.limit() < labelling.total && lasts(grown)) {
            Some(grown) => (labelling, failures) = (merged(reformed(grown, labelling.count()), true), 0),
            None => failures += 1,
        }
    }
    labelling
}

/// Whether the flows have become a patchwork, so that looking for more is a waste.
pub(in crate::learn::oneshot) fn is_hopeless(labelling: &Labelling) -> bool {
    /// Flows that one segment does not pin down look like a patchwork too, until they are merged. With few terms that
    /// happens soon, so the patchwork may grow by one flow for this many terms.
    const TERMS_A_PATCH: usize = 4;
    const LEAST_PATCHES: usize = 10;
    let problem = labelling.problem;
    let patches = LEAST_PATCHES + problem.most_terms() / TERMS_A_PATCH;
    match problem.is_exact() {
        true => labelling.count() >= patches && (labelling.hugs_tolerance() || labelling.is_fragmented()),
        false => {
            labelling.count() >= MOST_NOISY_MODES + problem.data.spec.modes.start() && !problem.data.has_tolerances()
        }
    }
}

/// l_init, in weak-form rows.
pub(super) fn first_window(problem: &Problem) -> usize {
    let default = (problem.most_terms() + SPARE_WEAK_ROWS).min(MOST_FIRST_WINDOW);
    problem.data.spec.window.map_or(default, |rows| rows.div_ceil(problem.grid.stride).max(2))
}

/// Step A: a flow from weak-form rows that are uncovered and untried. `None` when there are none.
fn seed(labelling: &Labelling, tried: &mut [bool], failures: usize) -> Option<Option<Flow>> {
    let problem = labelling.problem;
    let (length, inset) = (first_window(problem), problem.inset());
    let mut open: Vec<Range<usize>> = Vec::new();
    for run in labelling.runs().iter().filter(|run| run.mode.is_none()) {
        let mut start = run.weak_rows.start;
        for part in tried[run.weak_rows.clone()].chunk_by(|a, b| a == b) {
            open.extend((!part[0]).then_some(start..start + part.len()));
            start += part.len();
        }
    }
    // The ends of a run may be parts of a switch.
    let open: Vec<Range<usize>> = open.iter().map(|run| run.start + inset..run.end.saturating_sub(inset)).collect();
    let longest = open.iter().rev().max_by_key(|run| run.len())?.clone();
    let pool = || open.iter().cloned().flatten().filter(|&weak_row| problem.live[weak_row]).collect::<Vec<_>>();
    // Once windows in time fail, every other seed is a neighbourhood.
    if longest.len() >= length && failures.is_multiple_of(2) {
        let starts = spread(longest.len() - length + 1, STARTS).map(|offset| longest.start + offset);
        let found = starts.filter_map(|start| grow(labelling, start..start + length, longest.end)).next();
        tried[found.as_ref().map_or(longest.start..longest.start + length, |(_, window)| window.clone())].fill(true);
        return Some(found.map(|(flow, _)| flow));
    }
    let pool = pool();
    let centre = pool[spread(pool.len(), MOST_FAILURES).nth(failures).filter(|_| pool.len() >= length)?];
    Some(Some(problem.identify(&problem.neighbours(&pool, centre, length), &labelling.flows())))
}

/// The longest window from `first` up to `end` that one flow explains within ε, with that flow.
fn grow(labelling: &Labelling, first: Range<usize>, end: usize) -> Option<(Flow, Range<usize>)> {
    /// Without l_step, the window's length is found to this share. Detection finds the rest.
    const RESOLUTION: usize = 4;
    /// Exact weak-form rows pin a linear flow down with this many for each term. Refining takes the rest.
    const WEAK_ROWS_A_TERM: usize = 40;
    let problem = labelling.problem;
    let is_easy = problem.is_exact() && problem.groups.iter().all(|group| group.regressor.is_linear());
    let most = if is_easy { WEAK_ROWS_A_TERM * problem.most_terms() } else { usize::MAX };
    let attempt = |length: usize, shorter: Option<&Flow>| {
        let window = first.start..first.start + length;
        if let Some(flow) = shorter.filter(|flow| explains(problem, flow, window.clone())) {
            return Some(flow.clone());
        }
        let known: Vec<&Flow> = shorter.into_iter().chain(labelling.flows()).collect();
        let inset = problem.inset().min(length / 4);
        let fitted: Vec<usize> = spread(length - 2 * inset, most).map(|i| window.start + inset + i).collect();
        Some(problem.identify(&fitted, &known)).filter(|flow| explains(problem, flow, window))
    };
    let (mut good, mut flow) = (first.len(), attempt(first.len(), None)?);
    let (room, mut bad) = (end - first.start, None);
    loop {
        let step = problem.data.spec.step.map_or(good / RESOLUTION, |rows| rows / problem.grid.stride).max(1);
        let more = bad.map_or(good.max(step), |bad: usize| (bad - good) / 2) / step * step;
        let length = (good + more).min(room);
        if length == good {
            return Some((flow, first.start..first.start + good));
        }
        match attempt(length, Some(&flow)) {
            Some(longer) => (good, flow) = (length, longer),
            None => bad = Some(length),
        }
    }
}

/// Whether no weak-form row is past ε, and all together are no further off than noise would put them.
fn explains(problem: &Problem, flow: &Flow, window: Range<usize>) -> bool {
    /// ε is only an estimate, so the mean cost may exceed its expected value by this factor.
    const DOUBT: f64 = 1.5;
    /// A window that has grown too far fails at its end, so this many weak-form rows there are checked first.
    const END: usize = 16;
    let is_within = |costs: &[f32]| costs.iter().all(|&cost| f64::from(cost) <= problem.limit());
    if window.len() > END * END && !is_within(&problem.costs(flow, window.end - END..window.end)) {
        return false;
    }
    let costs = problem.costs(flow, window);
    let expected = problem.targets() * DOUBT + problem.limit() / (costs.len() as f64).sqrt();
    is_within(&costs) && mean(costs.iter().map(|&cost| f64::from(cost))) <= expected
}

/// The labelling without the modes that are only transitions, or that a newer flow has left only those.
fn without_transitions(labelling: Labelling) -> Labelling {
    let brief = transitions(&labelling);
    if brief.is_empty() { labelling } else { labelling.edited(&brief, Vec::new()).settled() }
}

/// Whether every mode is more than the transitions between others.
pub(super) fn lasts(labelling: &Labelling) -> bool {
    transitions(labelling).is_empty()
}

fn transitions(labelling: &Labelling) -> Vec<usize> {
    let (problem, runs) = (labelling.problem, labelling.runs());
    // Averaging spreads a switch over one more sample.
    let spoiled = problem.data.depth() + usize::from(problem.grid.stride > 1);
    let is_brief = |&mode: &usize| {
        let lengths = || runs.iter().filter(|run| run.mode == Some(mode)).map(|run| run.weak_rows.len());
        let (all, long) = (lengths().sum::<usize>(), lengths().filter(|&length| length > spoiled).sum::<usize>());
        2 * long < all
            && !(problem.data.is_discrete() && all as f64 >= LEAST_BRIEF_SHARE * problem.grid.samples() as f64)
    };
    (0..labelling.count()).filter(is_brief).collect()
}
