//! Bounded, robust Levenberg-Marquardt for problems in blocks: each has a start of its own, and all share the parameters.
//!
//! Each block's start is eliminated by QR, so a step costs time linear in the blocks (Bock and Plitt 1984).

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::least_squares::Factor;
use super::residuals::{Residuals, cost, weight};
use super::{dot, least_by};

/// The damping of the first step, relative to each column's length. It is all but a step of Gauss-Newton.
const FIRST_DAMPING: f64 = 1e-5;
/// Failed steps raise the damping by this factor, until steps are too short to matter.
const DAMPING_FACTOR: f64 = 10.0;
const MOST_DAMPING: f64 = 3.0;
/// A block says nothing of a parameter whose whole size moves it by less than this many standard deviations.
const IDLE: f64 = 0.1;
/// A positive parameter changes a run thoroughly when its logarithm moves by this much.
const SIZE_OF_LOGARITHM: f64 = 2.0;

/// A least-squares problem in blocks.
pub(crate) trait Blocks: Sync {
    /// What one thread needs to evaluate blocks at some parameters.
    type Runner;

    /// With `free`, it also gives derivatives: by the start, and by those parameters.
    fn runner(&self, parameters: &[f64], free: Option<&[usize]>) -> Self::Runner;

    /// A row for each sample, with the signals of one time together. The last column is measured minus simulated,
    /// and NaN if the run failed. The derivatives of the simulated value come before it, if they are wanted. A row
    /// whose sample is missing is 0.
    fn run(&self, runner: &mut Self::Runner, block: usize, start: &[f64]) -> DMatrix<f64>;

    /// What is known beforehand of one value of a block's start.
    fn prior(&self, block: usize, index: usize) -> Option<Prior>;
}

/// A likely value, with a standard deviation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Prior {
    pub centre: f64,
    pub spread: f64,
}

/// Where a parameter may go. One that must be positive moves by factors.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Range {
    pub low: f64,
    pub high: f64,
    /// How far it must move to change a run thoroughly.
    pub size: f64,
    /// Whether its derivatives may hold over a far shorter step than those of the rest, as a threshold's do.
    pub is_erratic: bool,
}

impl Range {
    pub fn unbounded(size: f64) -> Self {
        Self { low: f64::NEG_INFINITY, high: f64::INFINITY, size, is_erratic: false }
    }

    /// The coordinate in which steps are taken.
    pub fn coordinate(self, value: f64) -> f64 {
        if self.low > 0.0 { value.ln() } else { value }
    }

    /// The value at a coordinate, or the nearest within the bounds.
    pub fn value(self, coordinate: f64) -> f64 {
        match coordinate {
            _ if coordinate <= self.coordinate(self.low) => self.low,
            _ if coordinate >= self.coordinate(self.high) => self.high,
            _ if self.low > 0.0 => coordinate.exp().clamp(self.low, self.high),
            _ => coordinate,
        }
    }

    /// The derivative of the value by the coordinate.
    pub fn stretch(self, value: f64) -> f64 {
        if self.low > 0.0 { value } else { 1.0 }
    }

    /// Its size as a change of the coordinate.
    pub fn reach(self) -> f64 {
        let size = if self.low > 0.0 { SIZE_OF_LOGARITHM } else { self.size };
        size.min(self.coordinate(self.high) - self.coordinate(self.low))
    }
}

/// The unknowns of a fit, and the residuals that they leave.
#[derive(Debug, Clone)]
pub(crate) struct Solution {
    pub parameters: Vec<f64>,
    /// The start of each block.
    pub starts: Vec<Vec<f64>>,
    pub residuals: Residuals,
}

/// When to stop.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stop {
    pub steps: usize,
    /// A step that gains less than this share of the cost is the last.
    pub gain: f64,
    /// So is one that gains less than this many times what one independent sample could by chance.
    pub chance: f64,
}

impl Stop {
    /// After a gain of a thousandth, the next step would gain about its square.
    pub const fn after(steps: usize) -> Self {
        Self { steps, gain: 1e-3, chance: 1.0 }
    }
}

/// A problem, with what the solver must know of it.
pub(crate) struct Solver<'a, B> {
    pub blocks: &'a B,
    /// The least residual scale of each signal: its noise.
    pub noise: &'a [f64],
    /// The range of each parameter.
    pub ranges: &'a [Range],
}

impl<B: Blocks> Solver<'_, B> {
    /// Calls `work` on each block, in parallel.
    fn each<T: Send>(
        &self,
        (parameters, free): (&[f64], Option<&[usize]>),
        count: usize,
        work: impl Fn(&mut B::Runner, usize) -> T + Sync,
    ) -> Vec<T> {
        let runner = || self.blocks.runner(parameters, free);
        if count == 1 {
            return vec![work(&mut runner(), 0)];
        }
        (0..count).into_par_iter().map_init(runner, |runner, block| work(runner, block)).collect()
    }

    /// Runs every block from these unknowns.
    pub fn begin(&self, parameters: Vec<f64>, starts: Vec<Vec<f64>>) -> Solution {
        let run = |runner: &mut B::Runner, block: usize| self.residuals(runner, block, &starts[block]);
        let residuals = Residuals::new(self.each((&parameters, None), starts.len(), run), self.noise);
        Solution { parameters, starts, residuals }
    }

    fn residuals(&self, runner: &mut B::Runner, block: usize, start: &[f64]) -> Vec<f64> {
        self.blocks.run(runner, block, start).data.into()
    }

    /// What the priors add to the cost of a block's start.
    fn surprise(&self, block: usize, start: &[f64]) -> f64 {
        let each = start.iter().enumerate().filter_map(|(index, x)| Some((x, self.blocks.prior(block, index)?)));
        each.map(|(x, prior)| ((x - prior.centre) / prior.spread).powi(2)).sum()
    }

    /// The robust cost, with each signal in units of these `scales`.
    pub fn cost(&self, solution: &Solution, scales: &[f64]) -> f64 {
        let each = solution.residuals.blocks.iter().zip(&solution.starts).enumerate();
        each.map(|(block, (residuals, start))| cost(residuals, scales) + self.surprise(block, start)).sum()
    }

    /// Each block's weighted, linearised problem over its start and the coordinates of the `free` parameters.
    pub fn linearise(&self, solution: &Solution, free: &[usize]) -> Vec<Factor> {
        let factor = |runner: &mut B::Runner, block: usize| {
            let start = &solution.starts[block];
            let mut matrix = self.blocks.run(runner, block, start);
            let residuals = matrix.column(matrix.ncols() - 1);
            let weight = |(residual, scale): (&f64, &f64)| weight(*residual, *scale);
            let weights: Vec<f64> =
                residuals.iter().zip(solution.residuals.scales.iter().cycle()).map(weight).collect();
            for (index, column) in matrix.as_mut_slice().chunks_exact_mut(weights.len().max(1)).enumerate() {
                let parameter = index.checked_sub(start.len()).and_then(|i| free.get(i)).copied();
                let stretch = parameter.map_or(1.0, |i| self.ranges[i].stretch(solution.parameters[i]));
                for (entry, weight) in column.iter_mut().zip(&weights) {
                    *entry = Some(*entry * weight * stretch).filter(|x| x.is_finite()).unwrap_or(0.0);
                }
                if parameter.is_some_and(|i| dot(column, column).sqrt() * self.ranges[i].reach() < IDLE) {
                    column.fill(0.0);
                }
            }
            let mut factor = Factor::of(matrix);
            for (index, value) in start.iter().enumerate() {
                if let Some(Prior { centre, spread }) = self.blocks.prior(block, index) {
                    factor.observe(index, 1.0 / spread, centre - value);
                }
            }
            factor
        };
        self.each((&solution.parameters, Some(free)), solution.starts.len(), factor)
    }

    /// Improves the starts and the `free` parameters. Says whether that ended before the steps ran out.
    pub fn descend(&self, solution: &mut Solution, free: &[usize], stop: Stop) -> bool {
        if free.is_empty() && solution.starts.iter().all(Vec::is_empty) {
            return true;
        }
        let (mut damping, least) = (FIRST_DAMPING, stop.chance * solution.residuals.redundancy().sqrt());
        for _ in 0..stop.steps {
            let scales = solution.residuals.scales.clone();
            let (factors, before) = (self.linearise(solution, free), self.cost(solution, &scales));
            let enough = (stop.gain * before).max(least);
            let Some((better, after)) = self.better((solution, before), free, &factors, &mut damping, enough) else {
                return true;
            };
            *solution = better;
            solution.residuals.rescale(self.noise);
            if before - after < enough {
                return true;
            }
            damping /= DAMPING_FACTOR;
        }
        false
    }

    /// A step that lowers the cost, with as much more `damping` as it needs while it could still gain `enough`.
    fn better(
        &self,
        (from, before): (&Solution, f64),
        free: &[usize],
        factors: &[Factor],
        damping: &mut f64,
        enough: f64,
    ) -> Option<(Solution, f64)> {
        let all: Vec<usize> = (0..free.len()).collect();
        let calm: Vec<usize> = all.iter().copied().filter(|&column| !self.ranges[free[column]].is_erratic).collect();
        let squares: f64 = factors.iter().map(Factor::squares).sum();
        let (mut is_first, mut best) = (true, None::<(Solution, f64)>);
        while *damping <= MOST_DAMPING {
            let damped: Vec<Factor> = factors.iter().map(|factor| factor.damped(free.len(), *damping)).collect();
            let shared = self.trusted(reduce(&damped, free.len()), free, *damping);
            let attempt = |moving: &[usize], least: f64| {
                let change = self.bounded_step(&shared, &from.parameters, free, moving);
                (squares - shared.residual(&change, free.len()) > least).then(|| {
                    let trial = self.moved(from, free, &damped, &change);
                    let cost = self.cost(&trial, &from.residuals.scales);
                    (trial, cost)
                })
            };
            let least = best.as_ref().map_or(enough, |(_, cost)| enough.max(before - cost));
            let Some(trial) = attempt(&all, if is_first { 0.0 } else { least }) else { break };
            if trial.1 < before {
                return least_by(best.into_iter().chain([trial]), |(_, cost)| *cost);
            }
            // One erratic parameter would otherwise keep all others to its own short steps.
            if std::mem::take(&mut is_first) && calm.len() < all.len() {
                best = attempt(&calm, enough).filter(|(_, cost)| *cost < before);
            }
            *damping = (*damping * DAMPING_FACTOR).max(FIRST_DAMPING.sqrt());
        }
        *damping = FIRST_DAMPING;
        best
    }

    /// Damps the parameters. Marquardt's damping alone lets one that hardly matters yet leap to where it never will,
    /// so each is also held in proportion to what a step can gain. That fades as the fit converges.
    fn trusted(&self, shared: Factor, free: &[usize], damping: f64) -> Factor {
        /// No step is then longer than twice a parameter's size, or a twelfth of it at the most damping.
        const HOLD: f64 = 0.25;
        let reducible = (shared.squares() - shared.matrix()[(free.len(), free.len())].powi(2)).max(0.0).sqrt();
        let mut shared = shared.damped(0, damping);
        for (column, range) in free.iter().map(|&index| self.ranges[index]).enumerate().filter(|_| reducible > 0.0) {
            let weight = if range.low > 0.0 || range.high.is_finite() { HOLD + 2.0 * damping } else { damping };
            shared.observe(column, weight * reducible / range.reach(), 0.0);
        }
        shared
    }

    /// The best change of the `moving` coordinates. Those that would cross a bound stop there, and the rest make up for it.
    fn bounded_step(&self, shared: &Factor, values: &[f64], free: &[usize], moving: &[usize]) -> Vec<f64> {
        let (mut moving, mut stopped) = (moving.to_vec(), vec![0.0; free.len()]);
        loop {
            let mut change = shared.shifted(&stopped).solve(free.len(), &moving, free.len()).coefficients;
            let room = |column: usize| {
                let (range, value) = (self.ranges[free[column]], values[free[column]]);
                range.coordinate(if change[column] > 0.0 { range.high } else { range.low }) - range.coordinate(value)
            };
            let crossing = moving.iter().copied().filter(|&column| change[column].abs() > room(column).abs());
            let Some(first) = least_by(crossing, |&column| room(column) / change[column]) else {
                change.iter_mut().zip(&stopped).for_each(|(change, stopped)| *change += stopped);
                return change;
            };
            stopped[first] = room(first);
            moving.retain(|&column| column != first);
        }
    }

    /// The solution with the `free` coordinates moved by `change`, and each start moved to suit, if that helps it.
    pub(super) fn moved(&self, from: &Solution, free: &[usize], factors: &[Factor], change: &[f64]) -> Solution {
        let (mut parameters, scales) = (from.parameters.clone(), &from.residuals.scales);
        for (&i, change) in free.iter().zip(change).filter(|(_, change)| **change != 0.0) {
            parameters[i] = self.ranges[i].value(self.ranges[i].coordinate(parameters[i]) + change);
        }
        let block = |runner: &mut B::Runner, i: usize| {
            let (r, old) = (factors[i].matrix(), &from.starts[i]);
            let size = old.len();
            let mut shift = r.column(r.ncols() - 1).rows(0, size)
                - r.view((0, size), (size, free.len())) * DVector::from_column_slice(change);
            if !r.view((0, 0), (size, size)).solve_upper_triangular_mut(&mut shift) {
                shift.fill(0.0);
            }
            let start: Vec<f64> = old.iter().zip(&shift).map(|(x, shift)| x + shift).collect();
            let residuals = self.residuals(runner, i, &start);
            let reached = cost(&residuals, scales);
            let is_worse = factors.len() > 1 && reached > cost(&from.residuals.blocks[i], scales) + size as f64;
            let stay = is_worse.then(|| self.residuals(runner, i, old)).filter(|stay| cost(stay, scales) < reached);
            stay.map_or((start, residuals), |stay| (old.clone(), stay))
        };
        let (starts, blocks) = self.each((&parameters, None), factors.len(), block).into_iter().unzip();
        Solution { parameters, starts, residuals: Residuals { blocks, scales: scales.clone() } }
    }

    /// The linearised problem over the coordinates of the `free` parameters alone, and the blocks that it came from.
    pub fn reduced(&self, solution: &Solution, free: &[usize]) -> (Factor, Vec<Factor>) {
        let factors = self.linearise(solution, free);
        let damped: Vec<Factor> = factors.iter().map(|factor| factor.damped(free.len(), FIRST_DAMPING)).collect();
        (reduce(&damped, free.len()), damped)
    }

    /// The standard error of each of the `free` parameters. It is 0 for one that the others can stand in for.
    pub fn standard_errors(&self, solution: &Solution, free: &[usize]) -> Vec<f64> {
        let errors = self.reduced(solution, free).0.solve_all(free.len(), free.len()).errors;
        let inflation = solution.residuals.redundancy().sqrt();
        let stretch = |&index: &usize| self.ranges[index].stretch(solution.parameters[index]);
        errors.into_iter().zip(free).map(|(error, index)| error * inflation * stretch(index)).collect()
    }

    /// Chooses which `optional` parameters are not 0, by the Bayesian information criterion. Says if that changed.
    ///
    /// The `fixed` parameters are always fitted. Each optional one is unbounded, and comes with its price.
    pub fn select(&self, solution: &mut Solution, fixed: &[usize], optional: &[(usize, f64)], stop: Stop) -> bool {
        let all: Vec<usize> = fixed.iter().copied().chain(optional.iter().map(|(i, _)| *i)).collect();
        let (shared, factors) = self.reduced(solution, &all);
        // In terms of the optional parameters themselves, not of changes to them, so that sparse means 0.
        let values = fixed.iter().map(|_| 0.0).chain(optional.iter().map(|(i, _)| -solution.parameters[*i]));
        let absolute = shared.damped(optional.len(), FIRST_DAMPING).shifted(&values.collect::<Vec<_>>());
        let redundancy = solution.residuals.redundancy();
        let unit = redundancy * (solution.residuals.samples() as f64 / redundancy).ln().max(2.0);
        let prices: Vec<f64> = optional.iter().map(|(_, price)| unit * price).collect();
        let chosen = absolute.without_leading(fixed.len()).solve_sparse(&prices, optional.len()).coefficients;
        // The blocks say nothing against a parameter that none of them depends on.
        let is_idle = |column: usize| absolute.matrix().column(column).iter().all(|entry| *entry == 0.0);
        let is_kept =
            |&i: &usize| chosen[i] != 0.0 || (is_idle(fixed.len() + i) && solution.parameters[optional[i].0] != 0.0);
        let support: Vec<usize> = (0..optional.len()).filter(is_kept).collect();
        let used = |solution: &Solution| -> Vec<usize> {
            (0..optional.len()).filter(|&i| solution.parameters[optional[i].0] != 0.0).collect()
        };
        if support == used(solution) {
            return false;
        }
        let columns: Vec<usize> = (0..fixed.len()).chain(support.iter().map(|i| fixed.len() + i)).collect();
        let mut change = absolute.solve(all.len(), &columns, all.len()).coefficients;
        (fixed.len()..all.len())
            .filter(|&column| !is_idle(column))
            .for_each(|column| change[column] -= solution.parameters[all[column]]);
        let mut trial = self.moved(solution, &all, &factors, &change);
        self.descend(&mut trial, &columns.iter().map(|&column| all[column]).collect::<Vec<_>>(), stop);
        let scales = solution.residuals.scales.clone();
        let total = |each: &Solution| self.cost(each, &scales) + used(each).iter().map(|&i| prices[i]).sum::<f64>();
        let is_better = total(&trial) < total(solution);
        if is_better {
            *solution = trial;
        }
        is_better
    }
}

/// The problem over the last `shared` columns, with every block's start eliminated.
fn reduce(factors: &[Factor], shared: usize) -> Factor {
    let trailing = |factor: &Factor| factor.without_leading(factor.matrix().ncols() - 1 - shared);
    Factor::stack(shared + 1, &factors.iter().map(trailing).collect::<Vec<_>>())
}
