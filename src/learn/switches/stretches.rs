//! Fits a flow and the states along it to the measured rows, by simulating stretches of its visits.
//!
//! Regression on noisy probes is biased, because the terms are noisy too. Simulated values carry no noise.

use std::ops::RangeInclusive;

use nalgebra::DMatrix;
use rayon::prelude::*;

use super::stepper::{Dynamics, Stepper};
use super::{Anchor, Segmentation, Visit};
use crate::expr::VarId;
use crate::learn::modes::{Flow, Problem};
use crate::learn::parameters::{Parameters, Template};
use crate::learn::slopes::{self, Slopes};
use crate::numeric::least_squares::Factor;
use crate::numeric::multiple_shooting::{Estimate, Fit, Pieces};
use crate::numeric::spread;

/// A stretch spans at most this many samples of the grid. Longer ones make unstable flows hard to fit.
const STRETCH_SAMPLES: usize = 40;
/// The most rows of one mode that its flow is fitted to here. The joint fit takes more.
const MOST_ROWS: usize = 10_000;
/// From the probes' flow, Gauss-Newton converges in about this many steps.
const STEPS: usize = 4;

/// Rows of one trace that one run covers.
#[derive(Debug, Clone)]
pub(super) struct Stretch {
    pub trace: usize,
    pub rows: RangeInclusive<usize>,
}

/// The stretches of one mode.
pub(super) struct Stretches<'a> {
    problem: &'a Problem<'a>,
    parameters: Parameters<'a>,
    templates: Vec<(VarId, Template)>,
    stretches: Vec<Stretch>,
}

pub(in crate::learn) struct Model<'a> {
    dynamics: Dynamics<'a>,
    /// The flow, linearised in so many parameters. `None` if no slopes are wanted.
    linearised: Option<(slopes::Flow, usize)>,
}

impl<'a> Stretches<'a> {
    pub fn new(problem: &'a Problem<'a>, flow: &Flow, stretches: Vec<Stretch>) -> Self {
        let mut parameters = Parameters::new(problem);
        let templates = parameters.flow(flow);
        Self { problem, parameters, templates, stretches }
    }

    /// Fits the start of each stretch, with the flow as it is.
    pub fn fit_starts(&self, noise: &[f64], starts: Vec<Vec<f64>>) -> Estimate {
        let fit = Fit { pieces: self, noise, sizes: &self.parameters.sizes, erratic: &[] };
        let mut estimate = fit.begin(self.parameters.values.clone(), starts);
        fit.descend(&mut estimate, &[], STEPS);
        estimate
    }

    /// A piece's matrix as in [`Pieces::run`], and the memory at its last row with its slopes.
    fn follow(&self, model: &Model, piece: usize, start: &[f64]) -> (DMatrix<f64>, Vec<f64>, Option<Slopes<'a>>) {
        let (Stretch { trace, rows }, data) = (&self.stretches[piece], self.problem.data);
        let (trace, signals) = (&data.traces[*trace], data.variables().predicted());
        let unknowns = model.linearised.as_ref().map_or(0, |(_, free)| start.len() + free);
        let mut slopes = model.linearised.as_ref().map(|(flow, free)| {
            Slopes::new(data, &self.problem.grid.sizes, std::slice::from_ref(flow), &model.dynamics.memory, *free)
        });
        let (mut stepper, mut from) = (Stepper::new(&model.dynamics, trace), Vec::new());
        stepper.place(*rows.start(), start);
        let mut matrix = DMatrix::zeros(rows.clone().count() * signals.len(), unknowns + 1);
        for (i, row) in rows.clone().enumerate() {
            stepper.sample(row);
            if let Some(slopes) = &mut slopes {
                slopes.flow(0, if i == 0 { stepper.values() } else { &from }, stepper.values(), &[]);
                slopes.row(0, stepper.values());
                stepper.values().clone_into(&mut from);
            }
            for (j, id) in signals.iter().enumerate().filter(|(_, id)| !trace.column(**id)[row].is_nan()) {
                let mut entries = matrix.row_mut(i * signals.len() + j);
                entries.iter_mut().zip(slopes.as_ref().map_or(&[][..], |own| own.of(*id))).for_each(|(a, b)| *a = *b);
                entries[unknowns] = trace.column(*id)[row] - stepper.signal(j);
            }
            slopes.iter_mut().for_each(Slopes::shift);
        }
        (matrix, stepper.memory, slopes)
    }

    /// The state at the first and at the last row of a stretch, with its uncertainty.
    fn anchors(&self, model: &Model, estimate: &Estimate, piece: usize, redundancy: f64) -> [Anchor; 2] {
        let (start, rows) = (&estimate.starts[piece], &self.stretches[piece].rows);
        let (mut matrix, end, slopes) = self.follow(model, piece, start);
        let size = start.len();
        let sizes: Vec<f64> = model.dynamics.memory.iter().map(|id| self.problem.grid.sizes[id.0]).collect();
        matrix.row_iter_mut().zip(estimate.scales.iter().cycle()).for_each(|(mut row, scale)| row /= *scale);
        // Whatever the rows leave open still lies within its range.
        let known = matrix.nrows();
        let mut matrix = matrix.remove_column(size).resize_vertically(known + size, 0.0);
        (0..size).for_each(|i| matrix[(known + i, i)] = 1.0 / sizes[i]);
        let mut root = DMatrix::identity(size, size);
        Factor::of(matrix).matrix().solve_upper_triangular_mut(&mut root);
        let slope = |i: usize, j: usize| slopes.as_ref().map_or(0.0, |slopes| slopes.of(model.dynamics.memory[i])[j]);
        let carried = DMatrix::from_fn(size, size, slope) * &root;
        // A stable flow forgets its start, but not the error in its coefficients.
        let signals = self.problem.data.variables().predicted();
        let relative = signals.iter().zip(&estimate.scales).map(|(id, scale)| scale / self.problem.grid.sizes[id.0]);
        let least = relative.fold(f64::INFINITY, f64::min).powi(2) / rows.clone().count() as f64;
        let variances = |root: &DMatrix<f64>| {
            (0..size).map(|i| redundancy * (root.row(i).norm_squared() + least * sizes[i].powi(2))).collect()
        };

        [
            Anchor { row: *rows.start(), memory: start.clone(), variances: variances(&root) },
            Anchor { row: *rows.end(), memory: end, variances: variances(&carried) },
        ]
    }
}

impl<'a> Pieces for Stretches<'a> {
    type Model = Model<'a>;

    fn prepare(&self, values: &[f64], free: Option<&[usize]>) -> Model<'a> {
        let linearised = |free: &[usize]| {
            let point = self.parameters.point(values, free);
            (
                slopes::Flow::new(self.problem.data, &self.parameters.equations(&self.templates, point), point),
                free.len(),
            )
        };
        let flow = self.parameters.rebuilt(&self.templates, values, &[]);
        Model { dynamics: Dynamics::of(self.problem, &flow), linearised: free.map(linearised) }
    }

    fn run(&self, model: &Model, piece: usize, start: &[f64]) -> DMatrix<f64> {
        self.follow(model, piece, start).0
    }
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
    let estimate = Stretches::new(problem, flow, stretches).fit_starts(noise, starts);
    let cost = |(visit, own): (&Visit, &[usize])| {
        (own[0]..own[1]).map(|piece| estimate.piece_cost(piece, &found.scales[visit.mode])).sum()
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
    let (chosen, their_starts) = some.map(|i| (stretches[i].clone(), starts[i].clone())).unzip();
    let mut pieces = Stretches::new(problem, &found.flows[mode], chosen);
    let (fit, parameters) =
        (Fit { pieces: &pieces, noise, sizes: &pieces.parameters.sizes, erratic: &[] }, &pieces.parameters);
    let mut estimate = fit.begin(parameters.values.clone(), their_starts);
    fit.descend(&mut estimate, &parameters.active(&parameters.values), STEPS);
    if select {
        fit.select(&mut estimate, &parameters.fixed(), &parameters.optional(), STEPS);
    }
    if estimate.starts.len() < starts.len() {
        (pieces.stretches, pieces.parameters.values) = (stretches, estimate.parameters);
        estimate = pieces.fit_starts(noise, starts);
    }
    let (model, redundancy) = (pieces.prepare(&estimate.parameters, Some(&[])), estimate.redundancy());
    let anchors = |own: &[usize]| {
        let [entry, exit] = pieces.anchors(&model, &estimate, own[0], redundancy);
        [
            entry,
            if own[1] - own[0] > 1 {
                pieces.anchors(&model, &estimate, own[1] - 1, redundancy)[1].clone()
            } else {
                exit
            },
        ]
    };
    let flow = pieces.parameters.rebuilt(&pieces.templates, &estimate.parameters, &[]);
    let grid = problem.grid;
    let states = |(Stretch { trace: index, rows }, start): (&Stretch, &Vec<f64>)| {
        let trace = &problem.data.traces[*index];
        let mut stepper = Stepper::new(&model.dynamics, trace);
        stepper.place(*rows.start(), start);
        let samples = (grid.sample(*index, *rows.start())..=grid.sample(*index, *rows.end()))
            .filter(|&sample| rows.contains(&grid.row(*index, sample)));
        samples.map(|sample| (sample, stepper.state_at(trace.time()[grid.row(*index, sample)]))).collect::<Vec<_>>()
    };
    let states = pieces.stretches.par_iter().zip(&estimate.starts).flat_map_iter(states).collect();
    Refined { anchors: firsts.par_windows(2).map(anchors).collect(), states, flow, scales: estimate.scales }
}
