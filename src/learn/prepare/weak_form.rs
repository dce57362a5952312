//! Weak-form rows: the equations in weak form, one at each sample, weighted by how far each can be trusted.
//!
//! The `n`th divided difference of a state, times `n!`, is the mean of its `n`th derivative under a B-spline. So a
//! weak-form row compares that difference with the same mean of the flow, and nothing is differentiated to the full
//! order.
//! For a difference equation or a static map, a weak-form row is the equation itself.

use std::ops::Range;

use super::grid::{NODES, averaged};
use super::interpolate::MOST_DEGREE;
use super::{Data, Grid, TOLERANCE_IN_SIGMAS};
use crate::estimate::noise::difference_weights;
use crate::expr::{Expr, Program, VarId};
use crate::numeric::{dot, mean, median, quantile, spread};

/// Weak-form rows are exact if their noise is this many times below the precision, so that it rarely comes near it.
const CLEAR_OF_NOISE: f64 = 4.0;
/// A flow changes by a few times its typical value when a variable crosses its range.
const SENSITIVITY: f64 = 4.0;
/// Rows that no polynomial follows more closely than this are not blurred but wrong, and ε makes no room for them.
pub(in crate::learn) const MOST_BLUR: f64 = 0.01;
/// The estimate of the blur is cautious, so weak-form rows whose usual blur is below this are still exact.
const EXACT_BLUR: f64 = 1e-4;
/// Enough weak-form rows for a median.
const PLACES: usize = 1000;
/// Weak-form rows evaluated at once: few enough that the registers stay in the first-level cache.
const BLOCK: usize = 128;

/// The weak-form rows of targets that share a domain and an order.
pub(in crate::learn) struct WeakRows<'a> {
    pub grid: &'a Grid,
    pub targets: Vec<VarId>,
    order: usize,
    /// Even exact data comes from a solver, so errors below this share of a typical value mean nothing.
    precision: f64,
    /// For each weak-form row, the weights of its nodes. They sum to 1.
    kernel: Vec<f64>,
    /// For each target, the left side of each weak-form row.
    measured: Vec<Vec<f64>>,
    /// How much each weak-form row amplifies noise in the traces.
    gain: Vec<f64>,
    /// Each weak-form row's weight, typically 1. It is 0 where a value is missing.
    pub weights: Vec<f64>,
    pub levels: Vec<Level>,
}

/// The error to expect in a typical weak-form row of one target.
#[derive(Debug, Clone, Copy)]
pub(in crate::learn) struct Level {
    /// The standard deviation of the rows that `scale` allows for.
    pub sigma: f64,
    /// The weak-form row's standard deviation. Residuals are given in this unit.
    pub scale: f64,
    /// The share of `scale` squared that is truncation and rounding, which does not average out.
    pub systematic: f64,
    /// The share of `scale` squared that is noise.
    pub random: f64,
    /// Whether the weak-form rows are as accurate as a solver, so that shooting could not improve on them.
    pub exact: bool,
}

/// Some weak-form rows, weighted and copied out for a regression.
pub(in crate::learn) struct Batch {
    pub nodes_per_weak_row: usize,
    /// Each variable at each node, by [`VarId`]. Empty for a variable that was not asked for.
    pub variables: Vec<Vec<f64>>,
    /// The weighted kernel at each node.
    pub kernel: Vec<f64>,
    /// For each target, the weighted left sides. Divided by [`Level::scale`], their errors are about 1.
    pub measured: Vec<Vec<f64>>,
}

impl<'a> WeakRows<'a> {
    /// Builds the weak-form rows of `targets`, which have one order.
    /// Those at which a variable of `read` is missing are void.
    pub fn new(data: &Data, grid: &'a Grid, targets: Vec<VarId>, read: &[VarId], precision: f64) -> Self {
        let (order, count) = (data.order(targets[0]), grid.samples());
        let mut weak_rows = Self {
            grid,
            order,
            precision,
            kernel: vec![1.0; count * (order * NODES.len()).max(1)],
            measured: vec![vec![f64::NAN; count]; targets.len()],
            gain: vec![1.0 / (grid.stride as f64).sqrt(); count],
            weights: Vec::new(),
            levels: Vec::new(),
            targets,
        };
        let signals: Vec<VarId> = weak_rows.targets.iter().map(|&id| data.variables().signal(id).0).collect();
        if order == 0 {
            weak_rows.measured = signals.iter().map(|id| grid.values[id.0].clone()).collect();
        } else {
            grid.traces.iter().for_each(|trace| weak_rows.integrate(trace, &signals));
        }
        for id in read {
            weak_rows.void_where_missing(*id);
        }
        let sigma = |id: &VarId| data.tolerance(*id).map_or(data.noise[id.0].absolute, |e| e / TOLERANCE_IN_SIGMAS);
        weak_rows.weigh(data, &signals.iter().map(sigma).collect::<Vec<_>>());
        weak_rows
    }

    fn void_where_missing(&mut self, id: VarId) {
        let (column, per_sample) =
            (if self.order == 0 { &self.grid.values } else { &self.grid.nodes }, self.nodes_per_sample());
        for (node, _) in column[id.0].iter().enumerate().filter(|(_, x)| x.is_nan()) {
            let last = node / per_sample + self.order.saturating_sub(1) / 2;
            let spanning = (last + 1).saturating_sub(self.order.max(1))..(last + 1).min(self.grid.samples());
            self.measured[0][spanning].fill(f64::NAN);
        }
    }

    fn nodes_per_sample(&self) -> usize {
        if self.order == 0 { 1 } else { NODES.len() }
    }

    /// The first of the `order + 1` samples that a weak-form row spans, which are centred on the interval that leads to
    /// it.
    fn first_sample(&self, weak_row: usize) -> usize {
        weak_row.wrapping_sub(self.order.div_ceil(2))
    }

    pub fn nodes_per_weak_row(&self) -> usize {
        (self.order * NODES.len()).max(1)
    }

    fn nodes(&self, weak_row: usize) -> Range<usize> {
        let first = if self.order == 0 { weak_row } else { (self.first_sample(weak_row) + 1) * NODES.len() };
        first..first + self.nodes_per_weak_row()
    }

    fn column(&self, id: VarId) -> &[f64] {
        if self.order == 0 { &self.grid.values[id.0] } else { &self.grid.nodes[id.0] }
    }

    fn integrate(&mut self, trace: &Range<usize>, signals: &[VarId]) {
        /// Knots that are spaced alike to this share have the same kernel, as far as exact data can tell.
        const ALIKE: f64 = 1e-10;
        let (order, per_weak_row, time) = (self.order, self.nodes_per_weak_row(), self.grid.time());
        let factorial: f64 = (1..=order).map(|i| i as f64).product();
        let (mut weights, mut model) = ([0.0; MOST_DEGREE], None);
        for first in trace.start..trace.end.saturating_sub(order) {
            let (weak_row, knots) = (first + order.div_ceil(2), &time[first..=first + order]);
            let weights = difference_weights(knots, &mut weights);
            let scale = order as f64 / (knots[order] - knots[0]);
            let unit = (0..order).fold(factorial, |unit, _| unit * scale);
            for (measured, id) in self.measured.iter_mut().zip(signals) {
                let x = &self.grid.values[id.0][first..=first + order];
                measured[weak_row] =
                    unit * x.iter().zip(weights).map(|(value, weight)| weight * (value - x[0])).sum::<f64>();
            }
            let is_alike = |&other: &usize| {
                (1..=order).all(|i| ((knots[i] - knots[0]) - (time[other + i] - time[other])).abs() * scale < ALIKE)
            };
            if let Some(other) = model.filter(is_alike).map(|other| other + order.div_ceil(2)) {
                self.gain[weak_row] = self.gain[other];
                (0..per_weak_row).for_each(|node| {
                    self.kernel[weak_row * per_weak_row + node] = self.kernel[other * per_weak_row + node]
                });
            } else {
                self.gain[weak_row] *= unit * dot(weights, weights).sqrt();
                write_kernel(knots, weights, &mut self.kernel[weak_row * per_weak_row..][..per_weak_row]);
                model = Some(first);
            }
        }
    }

    /// Sets the weights and levels for rows whose noise is `sigmas`, one for each target.
    pub fn weigh(&mut self, data: &Data, sigmas: &[f64]) {
        let count = self.grid.samples();
        let usable: Vec<usize> =
            (0..count).filter(|&i| self.measured.iter().all(|column| column[i].is_finite())).collect();
        let blur: Vec<f64> = usable.iter().map(|&weak_row| self.blur(weak_row)).collect();
        let mut worst = vec![0f64; usable.len()];
        self.levels.clear();
        for (target, &sigma) in sigmas.iter().enumerate() {
            let (signal, measured) = (data.variables().signal(self.targets[target]).0, &self.measured[target]);
            let typical = self.typical(data, target);
            let random = |weak_row: usize, sigma: f64| {
                let rounding = data.noise[signal.0].relative * self.grid.values[signal.0][weak_row].abs();
                sigma.max(rounding) * self.gain[weak_row]
            };
            let systematic = |i: usize| {
                // The weak-form rows to either side give the flow's size here, even where this one holds a jump.
                let beside = |weak_row: usize| measured.get(weak_row).map_or(0.0, |x| x.abs());
                let local = beside(usable[i].wrapping_sub(self.order)).min(beside(usable[i] + self.order));
                (self.precision + SENSITIVITY * blur[i]) * if self.order == 0 { typical } else { typical.max(local) }
            };
            let error = |i: usize| (random(usable[i], sigma).powi(2) + systematic(i).powi(2)).sqrt();
            let usual = |of: &dyn Fn(usize) -> f64| median(spread(usable.len(), PLACES).map(of)).unwrap_or(1.0);
            let (scale, noise) =
                (usual(&error), usual(&|i| random(usable[i], sigma.min(data.noise[signal.0].absolute))));
            worst.iter_mut().enumerate().for_each(|(i, worst)| *worst = worst.max(error(i) / scale));
            let exact = CLEAR_OF_NOISE * noise < self.precision * typical
                && usual(&|i| blur[i]) < self.precision.max(EXACT_BLUR);
            let (systematic, random) = ((usual(&systematic) / scale).powi(2), (noise / scale).powi(2));
            self.levels.push(Level { sigma, scale, systematic, random, exact });
        }
        self.weights = vec![0.0; count];
        usable.iter().zip(worst).for_each(|(&weak_row, worst)| self.weights[weak_row] = 1.0 / worst);
    }

    fn blur(&self, weak_row: usize) -> f64 {
        let first = self.first_sample(weak_row) + 1;
        (first..first + self.order).map(|interval| self.grid.blur[interval]).fold(0.0, f64::max).min(MOST_BLUR)
    }

    /// The usual size of what a flow must explain: the derivative, or the change from row to row.
    fn typical(&self, data: &Data, target: usize) -> f64 {
        let measured = &self.measured[target];
        let change = |i: usize| if self.order == 0 { measured[i] - measured[i.saturating_sub(1)] } else { measured[i] };
        // A signal that never moves gets the size of one that crosses its range once in all the data.
        let size = data.sizes[data.variables().signal(self.targets[target]).0.0];
        let crawl = size / data.rows() as f64 / data.period.powi(self.order.min(1) as i32);
        let crawl = crawl / (data.period * data.rows() as f64).powi(self.order.saturating_sub(1) as i32);
        mean((0..measured.len()).map(|i| change(i).abs())).max(crawl)
    }

    /// The noise in the traces, as a standard deviation, at which a typical weak-form row of `target` errs by `ratio`
    /// times its scale.
    pub fn sigma_for(&self, target: usize, ratio: f64) -> f64 {
        let gain = median(spread(self.gain.len(), PLACES).filter(|&i| self.weights[i] > 0.0).map(|i| self.gain[i]));
        ratio * self.levels[target].scale / gain.unwrap_or(1.0)
    }

    /// The left side of a weak-form row of `target`.
    pub fn measured(&self, target: usize, weak_row: usize) -> f64 {
        self.measured[target][weak_row]
    }

    /// Copies out those of `weak_rows` that are not void, with the variables in `read`.
    pub fn batch(&self, weak_rows: &[usize], read: &[VarId]) -> Batch {
        let weak_rows: Vec<usize> =
            weak_rows.iter().copied().filter(|&weak_row| self.weights[weak_row] > 0.0).collect();
        let per_weak_row = self.nodes_per_weak_row();
        let mut variables = vec![Vec::new(); self.grid.values.len()];
        let gather = |column: &[f64], first: &dyn Fn(usize) -> usize| {
            let mut all = vec![0.0; weak_rows.len() * per_weak_row];
            for (out, &weak_row) in all.chunks_exact_mut(per_weak_row).zip(&weak_rows) {
                out.iter_mut().zip(&column[first(weak_row)..]).for_each(|(out, value)| *out = *value);
            }
            all
        };
        read.iter().for_each(|id| variables[id.0] = gather(self.column(*id), &|weak_row| self.nodes(weak_row).start));
        let mut kernel = gather(&self.kernel, &|weak_row| weak_row * per_weak_row);
        for (kernel, &weak_row) in kernel.chunks_exact_mut(per_weak_row).zip(&weak_rows) {
            kernel.iter_mut().for_each(|entry| *entry *= self.weights[weak_row]);
        }
        let sides = |measured: &Vec<f64>| {
            weak_rows.iter().map(|&weak_row| measured[weak_row] * self.weights[weak_row]).collect()
        };
        let measured = self.measured.iter().map(sides).collect();
        Batch { nodes_per_weak_row: per_weak_row, variables, kernel, measured }
    }

    /// Adds to `costs` the squared residuals of the weak-form rows from `first` on, given a formula for each target.
    pub fn add_costs(&self, formulas: &[Expr], first: usize, costs: &mut [f32]) {
        let program = Program::new(self.grid.values.len(), formulas);
        let read = read_by(formulas);
        let (per_weak_row, per_sample) = (self.nodes_per_weak_row(), self.nodes_per_sample());
        let lanes = (BLOCK.min(costs.len()) + self.order) * per_sample;
        let mut registers = program.registers(lanes);
        // The first weak-form rows of the grid have too few samples before them, and so no weight.
        let skipped = self.order.div_ceil(2).saturating_sub(first).min(costs.len());
        for (block, costs) in costs[skipped..].chunks_mut(BLOCK).enumerate() {
            let start = first + skipped + block * BLOCK;
            for id in &read {
                let column = self.column(*id).get(self.nodes(start).start..).unwrap_or_default();
                let length = lanes.min(column.len());
                registers[id.0 * lanes..][..length].copy_from_slice(&column[..length]);
            }
            program.run_lanes(&mut registers, lanes);
            let (kernel, weights) = (&self.kernel[start * per_weak_row..], &self.weights[start..]);
            for ((output, measured), level) in program.outputs().iter().zip(&self.measured).zip(&self.levels) {
                let (mut sides, unit) = ([0.0; BLOCK], 1.0 / level.scale);
                means(&registers[output * lanes..], per_sample, kernel, per_weak_row, &mut sides[..costs.len()]);
                for (((cost, side), measured), weight) in
                    costs.iter_mut().zip(sides).zip(&measured[start..]).zip(weights)
                {
                    let residual = (measured - side) * weight * unit;
                    let sum = *cost + if *weight > 0.0 { (residual * residual) as f32 } else { 0.0 };
                    *cost = if sum < f32::MAX { sum } else { f32::MAX };
                }
            }
        }
    }
}

/// The B-spline on `knots` at the nodes of each interval. It is the divided difference of a truncated power.
fn write_kernel(knots: &[f64], weights: &[f64], kernel: &mut [f64]) {
    let order = knots.len() - 1;
    let unit = order as f64 / (knots[order] - knots[0]);
    for (node, entry) in kernel.iter_mut().enumerate() {
        let interval = node / NODES.len();
        let length = knots[interval + 1] - knots[interval];
        let time = knots[interval] + NODES[node % NODES.len()] * length;
        let power = |i: usize| (1..order).fold(weights[i], |power, _| power * (knots[i] - time) * unit);
        *entry = (interval + 1..=order).map(power).sum::<f64>() * length;
    }
    let total: f64 = kernel.iter().sum();
    kernel.iter_mut().for_each(|entry| *entry /= total);
}

/// Writes, for each weak-form row, the mean of its `count` nodes under its kernel.
/// The next row's nodes begin `step` further on.
fn means(values: &[f64], step: usize, kernel: &[f64], count: usize, out: &mut [f64]) {
    #[inline(always)]
    fn of(values: &[f64], step: usize, kernel: &[f64], count: usize, out: &mut [f64]) {
        let (values, kernel) = (&values[..(out.len() - 1) * step + count], &kernel[..out.len() * count]);
        for (i, out) in out.iter_mut().enumerate() {
            *out = (1..count).fold(values[i * step] * kernel[i * count], |sum, j| {
                sum + values[i * step + j] * kernel[i * count + j]
            });
        }
    }
    // With the usual sizes known, the compiler unrolls and vectorises the loop.
    match (step, count) {
        _ if out.is_empty() => {}
        (1, 1) => of(values, 1, kernel, 1, out),
        (2, 2) => of(values, 2, kernel, 2, out),
        (2, 4) => of(values, 2, kernel, 4, out),
        (4, 4) => of(values, 4, kernel, 4, out),
        _ => of(values, step, kernel, count, out),
    }
}

/// The variables that any of `expressions` reads.
pub(in crate::learn) fn read_by(expressions: &[Expr]) -> Vec<VarId> {
    let mut read: Vec<VarId> = expressions.iter().flat_map(Expr::variables).collect();
    read.sort_unstable();
    read.dedup();
    read
}

impl Batch {
    pub fn weak_rows(&self) -> usize {
        self.measured[0].len()
    }

    /// The weighted right side of each weak-form row under each of the program's expressions, expression after
    /// expression.
    pub fn evaluate(&self, program: &Program) -> Vec<f64> {
        let count = self.weak_rows();
        let lanes = BLOCK.min(count).max(1) * self.nodes_per_weak_row;
        let (mut registers, mut sides) = (program.registers(lanes), vec![0.0; count * program.outputs().len()]);
        for (block, kernel) in self.kernel.chunks(lanes).enumerate() {
            for (id, column) in self.variables.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
                registers[id * lanes..][..kernel.len()].copy_from_slice(&column[block * lanes..][..kernel.len()]);
            }
            program.run_lanes(&mut registers, lanes);
            for (output, sides) in program.outputs().iter().zip(sides.chunks_mut(count)) {
                let (per_weak_row, sides) = (self.nodes_per_weak_row, &mut sides[block * BLOCK..]);
                means(
                    &registers[output * lanes..],
                    per_weak_row,
                    kernel,
                    per_weak_row,
                    &mut sides[..kernel.len() / per_weak_row],
                );
            }
        }
        sides
    }
}

/// The fewest rows to average so that the flows stand clear of the noise.
pub(in crate::learn) fn natural_stride(data: &Data) -> usize {
    /// With weak-form rows this many standard deviations large, flows that differ by half are told apart at once.
    const CLEAR: f64 = 6.0;
    /// The share of weak-form rows that may be smaller, since many systems rest half the time.
    const QUIET_SHARE: f64 = 0.75;
    /// A trace must keep this many samples to show a few switches.
    const LEAST_SAMPLES: usize = 64;
    let targets = data.spec.flows.iter().flat_map(|flow| &flow.targets).filter(|&&id| data.order(id) > 0);
    let targets: Vec<VarId> = targets.copied().collect();
    let longest = data.longest();
    let clarity = |target: VarId, stride: usize| {
        let (signal, order) = (data.variables().signal(target).0, data.order(target));
        let (width, sigma) = (
            (order + 1) * stride,
            data.tolerance(signal).map_or(data.noise[signal.0].absolute, |e| e / TOLERANCE_IN_SIGMAS),
        );
        let places = data.traces.iter().flat_map(|trace| {
            let starts =
                spread((trace.rows() + 1).saturating_sub(width), (PLACES / 4 * trace.rows()).div_ceil(data.rows()));
            starts.map(move |row| (&trace.time()[row..row + width], &trace.column(signal)[row..row + width]))
        });
        let ratio = |(time, samples): (&[f64], &[f64])| {
            let (means, mut weights) = (averaged(time, samples, stride), [0.0; MOST_DEGREE]);
            let weights = difference_weights(&averaged(time, time, stride), &mut weights);
            let sum: f64 = weights.iter().zip(&means).map(|(weight, x)| weight * (x - means[0])).sum();
            let noise = sigma * (weights.iter().map(|weight| weight * weight).sum::<f64>() / stride as f64).sqrt();
            // A signal that is exactly flat is at rest, and says nothing of what noise hides.
            if samples.iter().all(|x| *x == samples[0]) { f64::NAN } else { (sum.abs() / noise).min(f64::MAX) }
        };
        quantile(places.map(ratio), QUIET_SHARE)
    };
    let mut stride: usize = 1;
    while !targets.is_empty() && longest / (stride + stride.div_ceil(3)) >= LEAST_SAMPLES {
        if targets.iter().filter_map(|&target| clarity(target, stride)).any(|clarity| clarity >= CLEAR) {
            break;
        }
        stride += stride.div_ceil(3);
    }
    stride
}
