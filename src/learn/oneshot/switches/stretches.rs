//! Fits a flow and the states along it to the measured rows, by simulating stretches of its visits.
//!
//! Regression on noisy weak-form rows is biased, because the terms are noisy too. Simulated values carry no noise.

use std::ops::RangeInclusive;

use nalgebra::DMatrix;
use rayon::prelude::*;

use super::{Anchor, Segmentation, Visit};
use crate::Automaton;
use crate::estimate::shooting::{Engine, Settings, Shooting};
use crate::learn::oneshot::modes::{Flow, Problem};
use crate::learn::oneshot::parameters::Parameters;
use crate::learn::oneshot::polish::settings;
use crate::learn::oneshot::runs::Outset;
use crate::model::{Bounds, Definition, Equation, Location, LocationId, Mode, ModeId, Start, Timing, Variables};
use crate::numeric::least_squares::Factor;
use crate::numeric::residuals::cost;
use crate::numeric::solver::{Blocks, Solution, Solver, Stop};
use crate::numeric::spread;

/// A stretch spans at most this many samples of the grid. Longer ones make unstable flows hard to fit.
const STRETCH_SAMPLES: usize = 40;
/// The most rows of one mode that its flow is fitted to here. The joint fit takes more.
const MOST_ROWS: usize = 10_000;
/// From the flow fitted to the weak form, Gauss-Newton converges in about this many steps.
const STOP: Stop = Stop::after(4);

/// Rows of one trace that one run covers.
#[derive(Debug, Clone)]
pub(super) struct Stretch {
    pub trace: usize,
    pub rows: RangeInclusive<usize>,
}

/// The automaton that has one flow and no edge.
fn lone_mode(problem: &Problem, parameters: &Parameters, flow: Vec<Equation>) -> Automaton {
    let (data, name) = (problem.data, "only".to_owned());
    let seen = problem.grid.sizes.iter().map(|&size| Bounds { low: 0.0, high: size }).collect();
    let definition = Definition {
        name: name.clone(),
        layout: Default::default(),
        variables: data.variables().clone(),
        parameters: parameters.named.clone(),
        timing: if data.is_discrete() { Timing::Discrete } else { Timing::Continuous },
        period: data.period,
        horizon: data.period,
        modes: vec![Mode { name: name.clone(), flow }],
        locations: vec![Location { name, mode: ModeId(0), seen }],
        edges: Vec::new(),
        start: Start { location: LocationId(0), values: vec![0.0; data.variables().count()] },
        accuracy: Vec::new(),
    };
    Automaton::unchecked(definition)
}

fn shooting<'e, 'a>(problem: &'e Problem, engine: &'e Engine<'a>, stretches: &[Stretch]) -> Shooting<'e, 'a> {
    let start = vec![0.0; problem.data.variables().memory().len()];
    let interval = |Stretch { trace, rows }: &Stretch| {
        let outset =
            Outset { trace: *trace, row: *rows.start(), location: LocationId(0), start: start.clone(), dwell: 0.0 };
        outset.interval(problem.data, *rows.end())
    };
    let settings = Settings { follows_edges: false, ..settings(problem, false) };
    Shooting { engine, traces: &problem.data.traces, intervals: stretches.iter().map(interval).collect(), settings }
}

/// Fits the start of each stretch, with the flow as it is.
pub(super) fn fit_starts(
    problem: &Problem,
    flow: &Flow,
    stretches: &[Stretch],
    noise: &[f64],
    starts: Vec<Vec<f64>>,
) -> Solution {
    let automaton =
        lone_mode(problem, &Parameters::new(problem), crate::learn::oneshot::candidate::mode(problem, 0, flow).flow);
    let engine = Engine::new(&automaton, problem.grid.sizes.clone());
    let solver = Solver { blocks: &shooting(problem, &engine, stretches), noise, ranges: &[] };
    let mut solution = solver.begin(Vec::new(), starts);
    solver.descend(&mut solution, &[], STOP);
    solution
}

/// The state at the first and at the last row of a stretch, with its uncertainty.
fn anchors(shooting: &Shooting, solution: &Solution, block: usize, redundancy: f64) -> [Anchor; 2] {
    let (start, interval, scales) = (&solution.starts[block], &shooting.intervals[block], &solution.residuals.scales);
    let (mut runner, size) = (shooting.runner(&solution.parameters, Some(&[])), start.len());
    let mut matrix = shooting.run(&mut runner, block, start);
    let ids: Vec<_> = interval.unknowns.iter().map(|unknown| unknown.id).collect();
    let transition = DMatrix::from_fn(size, size, |i, j| runner.simulator.sensitivities(ids[i])[j]);
    let end = runner.end.map_or(vec![f64::NAN; size], |end| ids.iter().map(|id| end.values[id.0]).collect());
    let sizes = &shooting.engine.sizes;
    matrix.row_iter_mut().zip(scales.iter().cycle()).for_each(|(mut row, scale)| row /= *scale);
    // Whatever the rows leave open still lies within its range.
    let known = matrix.nrows();
    let mut matrix = matrix.remove_column(size).resize_vertically(known + size, 0.0);
    (0..size).for_each(|i| matrix[(known + i, i)] = 1.0 / sizes[ids[i].0]);
    let mut root = DMatrix::identity(size, size);
    Factor::of(matrix).matrix().solve_upper_triangular_mut(&mut root);
    // A stable flow forgets its start, but not the error in its coefficients.
    let relative = shooting.engine.signals.iter().zip(scales).map(|(id, scale)| scale / sizes[id.0]);
    let least = relative.fold(f64::INFINITY, f64::min).powi(2) / interval.rows() as f64;
    let variances = |root: &DMatrix<f64>| {
        (0..size).map(|i| redundancy * (root.row(i).norm_squared() + least * sizes[ids[i].0].powi(2))).collect()
    };
    [
        Anchor { row: interval.first(), memory: start.clone(), variances: variances(&root) },
        Anchor { row: interval.last, memory: end, variances: variances(&(transition * &root)) },
    ]
}

/// The samples of the grid within the stretches, each with every variable in its middle row.
fn states(problem: &Problem, shooting: &Shooting, solution: &Solution) -> Vec<(usize, Vec<f64>)> {
    let simulator = || shooting.runner(&solution.parameters, None).simulator;
    let each =
        shooting.intervals.par_iter().zip(&solution.starts).map_init(simulator, |simulator, (interval, start)| {
            let mut states = Vec::new();
            interval.run(simulator, &shooting.traces[interval.trace], start, |row, state, _| {
                let sample = problem.grid.sample(interval.trace, row);
                if problem.grid.row(interval.trace, sample) == row {
                    let mut values = state.values.clone();
                    values[Variables::DWELL.0] = 0.0;
                    states.push((sample, values));
                }
            });
            states
        });
    each.flatten_iter().collect()
}

/// A mode's flow after shooting.
pub(super) struct Refined {
    pub flow: Flow,
    /// The typical residual of each state and output.
    pub scales: Vec<f64>,
    /// The anchors of each visit.
    pub anchors: Vec<[Anchor; 2]>,
    /// The samples of the grid within those visits, each with every variable in its middle row.
    pub states: Vec<(usize, Vec<f64>)>,
}

/// The stretches of `visits`, a guess at the start of each, and where each visit's stretches begin and the last end.
fn cut<'v>(
    problem: &Problem,
    found: &Segmentation,
    visits: impl Iterator<Item = &'v Visit>,
) -> (Vec<Stretch>, Vec<Vec<f64>>, Vec<usize>) {
    let (mut stretches, mut starts, mut firsts) = (Vec::new(), Vec::new(), vec![0]);
    let memory = problem.data.variables().memory();
    for visit in visits {
        let (first, count) = (*visit.rows.start(), visit.rows.clone().count());
        let parts = count.div_ceil(STRETCH_SAMPLES * problem.grid.stride);
        for part in 0..parts {
            let rows = first + part * count / parts..=first + (part + 1) * count / parts - 1;
            starts.push(found.guess(problem, visit, &memory, *rows.start()));
            stretches.push(Stretch { trace: visit.trace, rows });
        }
        firsts.push(stretches.len());
    }
    (stretches, starts, firsts)
}

/// The cost of each visit under `flow`, at the residual scales of its own mode.
pub(super) fn costs(problem: &Problem, found: &Segmentation, flow: &Flow, noise: &[f64]) -> Vec<f64> {
    let (stretches, starts, firsts) = cut(problem, found, found.visits.iter());
    let solution = fit_starts(problem, flow, &stretches, noise, starts);
    let cost = |(visit, blocks): (&Visit, &[usize])| {
        solution.residuals.blocks[blocks[0]..blocks[1]].iter().map(|block| cost(block, &found.scales[visit.mode])).sum()
    };
    found.visits.iter().zip(firsts.windows(2)).map(cost).collect()
}

/// Refits a mode's flow on its `visits`. With `select`, terms may come and go.
pub(super) fn refine(
    problem: &Problem,
    found: &Segmentation,
    mode: usize,
    visits: &[usize],
    noise: &[f64],
    select: bool,
) -> Refined {
    let (stretches, starts, firsts) = cut(problem, found, visits.iter().map(|&visit| &found.visits[visit]));
    let rows: usize = stretches.iter().map(|stretch| stretch.rows.clone().count()).sum();
    let some = spread(stretches.len(), (stretches.len() * MOST_ROWS).div_ceil(rows));
    let (chosen, their_starts): (Vec<_>, _) = some.map(|i| (stretches[i].clone(), starts[i].clone())).unzip();
    let mut parameters = Parameters::new(problem);
    let templates = parameters.flow(&found.flows[mode]);
    let automaton = lone_mode(problem, &parameters, parameters.equations(&templates));
    let engine = Engine::new(&automaton, problem.grid.sizes.clone());
    let solver = Solver { blocks: &shooting(problem, &engine, &chosen), noise, ranges: &parameters.ranges };
    let mut solution = solver.begin(parameters.values.clone(), their_starts);
    solver.descend(&mut solution, &parameters.active(&parameters.values), STOP);
    if select {
        solver.select(&mut solution, &parameters.fixed(), &parameters.optional(), STOP);
    }
    let all = shooting(problem, &engine, &stretches);
    if chosen.len() < stretches.len() {
        let solver = Solver { blocks: &all, ..solver };
        solution = solver.begin(solution.parameters, starts);
        solver.descend(&mut solution, &[], STOP);
    }
    let redundancy = solution.residuals.redundancy();
    let of_visit = |blocks: &[usize]| {
        let [entry, exit] = anchors(&all, &solution, blocks[0], redundancy);
        let [_, last] = if blocks[1] - blocks[0] > 1 {
            anchors(&all, &solution, blocks[1] - 1, redundancy)
        } else {
            [entry.clone(), exit]
        };
        [entry, last]
    };
    Refined {
        anchors: firsts.par_windows(2).map(of_visit).collect(),
        states: states(problem, &all, &solution),
        flow: parameters.rebuilt(&templates, &solution.parameters, &[]),
        scales: solution.residuals.scales,
    }
}
