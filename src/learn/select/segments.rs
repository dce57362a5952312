//! The segments of a grown model: where its runs are, when they are short enough to stay in step with the traces.

use rayon::prelude::*;

use super::bench::Bench;
use crate::Automaton;
use crate::estimate::samples::Span;
use crate::estimate::scales;
use crate::estimate::shooting::{Engine, Interval};
use crate::estimate::stage::Fitter;
use crate::learn::Segment;
use crate::model::{Definition, Variables};
use crate::simulate::RunState;

/// Each segment, with the values at its first row. Also counts the switches of each edge in `definition`, and
/// sets its start.
pub(super) fn segmented(definition: &mut Definition, bench: &Bench) -> Vec<(Segment, Vec<f64>)> {
    let (automaton, samples) = (Automaton::unchecked(definition.clone()), &bench.samples);
    let engine = Engine::new(&automaton, scales::sizes(&automaton, samples));
    let fitter = Fitter { engine: &engine, samples, ranges: &[], free: &[], settings: bench.settings };
    let values: Vec<f64> = automaton.parameters.iter().map(|parameter| parameter.value).collect();
    let horizon = bench.horizons[bench.horizons.len().saturating_sub(2)];
    let mut spans = samples.spans();
    if automaton.edges.is_empty() {
        spans.iter_mut().for_each(|span| span.rows.end = span.rows.end.min(horizon));
    }
    let stage = fitter.stage(&values, &spans, horizon, None);
    let run = |(interval, start): (&Interval, &Vec<f64>)| {
        let (mut simulator, mut states) = (engine.simulator(&values, &[], bench.settings), Vec::new());
        simulator.record_switches();
        interval.run(&mut simulator, &samples.traces[interval.trace], start, |_, state, _| states.push(state.clone()));
        // A run may begin a little past a guard. Its first row then belongs with the second.
        if let [first, second, ..] = &mut states[..] {
            first.location = second.location;
        }
        // Chatter counts once, and an edge that only mends the first location does not count.
        let taken = simulator.switches().iter().filter(|switch| switch.row > interval.row + 1);
        let mut taken: Vec<(usize, usize)> = taken.map(|switch| (switch.edge, switch.row)).collect();
        taken.sort_unstable();
        taken.dedup_by(|later, earlier| {
            later.0 == earlier.0 && later.1 <= std::mem::replace(&mut earlier.1, later.1) + 1
        });
        let is_loop = |&(edge, _): &(usize, usize)| automaton.edges[edge].from == automaton.edges[edge].to;
        let loops: Vec<usize> = taken.iter().copied().filter(is_loop).map(|(_, row)| row).collect();
        let mut visits: Vec<(Segment, Vec<f64>)> = Vec::new();
        for (row, RunState { location, values, .. }) in (interval.first()..).zip(states) {
            let (trace, mode) = (interval.trace, automaton.locations[location.0].mode);
            match visits.last_mut().filter(|(last, _)| last.location == location && !loops.contains(&row)) {
                Some((last, _)) => last.last_row = row,
                None => visits.push((Segment { trace, first_row: row, last_row: row, mode, location }, values)),
            }
        }
        (visits, taken)
    };
    let runs: Vec<_> = stage.intervals.par_iter().zip(&stage.solution.starts).map(run).collect();
    let mut segments: Vec<(Segment, Vec<f64>)> = Vec::new();
    definition.edges.iter_mut().for_each(|edge| edge.switches = Some(0));
    for (mut visits, taken) in runs {
        taken.into_iter().for_each(|(edge, _)| *definition.edges[edge].switches.get_or_insert(0) += 1);
        if let (Some((last, _)), Some((first, _))) = (segments.last_mut(), visits.first())
            && (last.trace, last.last_row + 1, last.location) == (first.trace, first.first_row, first.location)
        {
            last.last_row = visits.remove(0).0.last_row;
        }
        segments.append(&mut visits);
    }
    // A long run may begin beside the samples, to stay nearer to later ones. The model's own start must not.
    let head = Span { trace: 0, rows: 0..bench.horizons[0].min(samples.traces[0].rows()) };
    let head = fitter.stage(&values, &[head], bench.horizons[0], Some(&stage));
    if let (Some(interval), Some((first, start))) = (head.intervals.first(), segments.first_mut()) {
        let note = |row: usize, state: &RunState, _: &_| {
            if (row, state.location) == (first.first_row, first.location) {
                start.clone_from(&state.values);
                (definition.start.location, definition.start.values) = (state.location, state.values.clone());
            }
        };
        let mut simulator = engine.simulator(&values, &[], bench.settings);
        interval.run(&mut simulator, &samples.traces[0], &head.solution.starts[0], note);
        definition.start.values[Variables::DWELL.0] = definition.start.values[Variables::DWELL.0].max(0.0);
    }
    if automaton.edges.is_empty() {
        segments.iter_mut().for_each(|(whole, _)| whole.last_row = samples.traces[whole.trace].rows() - 1);
    }
    segments
}
