//! Puts flows, visits and edges together as the parts of an automaton.

use crate::learn::oneshot::guards::{self, Structure};
use crate::learn::oneshot::guesses::levels::keep_off_levels;
use crate::learn::oneshot::modes::{Flow, Problem};
use crate::learn::oneshot::switches::{Segmentation, Visit, noise_levels};
use crate::learn::prepare::TOLERANCE_IN_SIGMAS;
use crate::model::{Accuracy, Bounds, Definition, Location, Mode, Start, Timing, Variables};
use crate::numeric::{extremes, median};

pub(in crate::learn::oneshot) fn mode(problem: &Problem, index: usize, flow: &Flow) -> Mode {
    let targets = problem.groups.iter().flat_map(|group| &group.targets);
    let mut flow: Vec<_> =
        targets.zip(flow.iter().flatten()).map(|(target, formula)| formula.equation(*target)).collect();
    flow.sort_by_key(|equation| problem.data.variables().signal(equation.target).0);
    Mode { name: format!("m{}", index + 1), flow }
}

pub(super) fn assemble(problem: &Problem, found: &Segmentation, structure: &Structure, timing: Timing) -> Definition {
    let data = problem.data;
    let location = |(index, &mode): (usize, &crate::model::ModeId)| {
        let copy = structure.modes[..index].iter().filter(|other| **other == mode).count();
        let shared = structure.modes.iter().filter(|other| **other == mode).count() > 1;
        let suffix = if shared { char::from(b'a' + copy as u8).to_string() } else { String::new() };
        Location { name: format!("m{}{suffix}", mode.0 + 1), mode, seen: seen(problem, found, structure, index) }
    };
    let accuracy = |(i, (signal, noise)): (usize, (crate::expr::VarId, f64))| {
        let worst = found.scales.iter().map(|scales| scales[i]).fold(noise, f64::max);
        Accuracy {
            signal,
            noise,
            tolerance: data.tolerance(signal).filter(|stated| *stated >= worst).unwrap_or(TOLERANCE_IN_SIGMAS * worst),
            free_run: None,
            deviation: 0.0,
        }
    };
    let mut edges = structure.edges.clone();
    if !problem.is_exact() {
        keep_off_levels(problem, &mut edges);
        guards::share_borders(&mut edges);
    }
    let durations = data.traces.iter().filter_map(|trace| Some(trace.time().last()? - trace.time().first()?));
    let first = &found.visits[0];
    let mut values = problem.grid.state(first.samples.start);
    let row = (*first.rows.start()).max(if data.is_discrete() { data.depth() } else { 0 }).min(*first.rows.end());
    for (id, _) in data.variables().iter() {
        values[id.0] = data.traces[first.trace]
            .column(id)
            .get(row)
            .copied()
            .unwrap_or(problem.grid.values[id.0][problem.grid.sample(first.trace, row)]);
    }
    if !data.is_discrete() {
        data.variables()
            .memory()
            .iter()
            .zip(found.guess(problem, first, &data.variables().memory(), row))
            .for_each(|(id, value)| values[id.0] = value);
    }
    Definition {
        name: data.spec.name.clone(),
        layout: data.spec.layout.clone(),
        variables: data.variables().clone(),
        parameters: Vec::new(),
        timing,
        period: crate::expr::rounded(data.period, 12),
        horizon: crate::expr::rounded(median(durations).unwrap_or(0.0).max(data.period), 12),
        modes: found.flows.iter().enumerate().map(|(index, flow)| mode(problem, index, flow)).collect(),
        locations: structure.modes.iter().enumerate().map(location).collect(),
        edges,
        start: Start {
            location: structure.locations[0],
            values: values.into_iter().map(|x| if x.is_finite() { x } else { 0.0 }).collect(),
        },
        accuracy: data
            .variables()
            .predicted()
            .into_iter()
            .zip(noise_levels(problem))
            .enumerate()
            .map(accuracy)
            .collect(),
    }
}

/// The values that each variable took in a location.
fn seen(problem: &Problem, found: &Segmentation, structure: &Structure, location: usize) -> Vec<Bounds> {
    let visits =
        || found.visits.iter().zip(&structure.locations).filter(|(_, at)| at.0 == location).map(|(visit, _)| visit);
    let bounds = |(id, _)| {
        let of_visit = |visit: &Visit| {
            let trace = &problem.data.traces[visit.trace];
            match trace.column(id).get(visit.rows.clone()) {
                _ if id == Variables::DWELL => {
                    (0.0, trace.time()[*visit.rows.end()] - trace.time()[*visit.rows.start()] + problem.data.period)
                }
                Some(rows) => extremes(rows.iter().copied()),
                None => extremes(found.values(problem)[id.0][visit.samples.clone()].iter().copied()),
            }
        };
        let (low, high) = extremes(visits().map(of_visit).flat_map(<[f64; 2]>::from).filter(|x| x.is_finite()));
        if low <= high { Bounds { low, high } } else { Bounds { low: 0.0, high: 0.0 } }
    };
    problem.data.variables().iter().map(bounds).collect()
}
