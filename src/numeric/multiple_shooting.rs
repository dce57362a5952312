//! Robust Levenberg-Marquardt for problems in pieces: each has its own start state, and all share the parameters.
//!
//! Each piece's start is eliminated by QR, so a step costs time linear in the pieces (Bock and Plitt 1984).

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use super::least_squares::Factor;
use super::{dot, least_by, quantile, spread};

/// The Cauchy loss bends at this many standard deviations, which keeps 97% efficiency on normal noise.
const BEND: f64 = 3.0;
/// A sample that a run did not reach costs as much as one that is this many standard deviations off.
const LOST: f64 = 1e3;
/// A step that gains less than this share of the cost ends the fit. The next would gain about its square.
const CONVERGED: f64 = 1e-3;
/// The damping of the first step, relative to each column's length. Starts are good, so it is slight.
const FIRST_DAMPING: f64 = 1e-5;
/// Failed steps raise the damping by this factor, until steps are too short to matter.
const DAMPING_FACTOR: f64 = 10.0;
const MOST_DAMPING: f64 = 3.0;
/// A piece says nothing of a parameter whose whole size moves it by less than this many standard deviations.
const IDLE: f64 = 0.1;
/// Enough residuals to estimate their scale to a few percent.
const SCALE_SAMPLES: usize = 4000;
/// The scale is taken where this share of the residuals is smaller, which for normal noise is at that many standard
/// deviations. A median would let a model give up on the parts of a trace that it finds hard.
const SCALE_SHARE: f64 = 0.85;
const SCALE_QUANTILE: f64 = 1.44;

/// Simulates pieces of traces.
pub(crate) trait Pieces: Sync {
    /// The model at some parameters, ready to run.
    type Model: Sync;

    /// Readies the model, and with `free` its slopes by the start and by those parameters.
    fn prepare(&self, parameters: &[f64], free: Option<&[usize]>) -> Self::Model;

    /// A row for each sample, with the signals of one time together. The last column is measured minus simulated,
    /// and NaN if the run failed. The slopes of the simulated value come before it, if the model has them. A row
    /// whose sample is missing is 0.
    fn run(&self, model: &Self::Model, piece: usize, start: &[f64]) -> DMatrix<f64>;
}

/// The unknowns of a fit, and the residuals that they leave.
#[derive(Debug, Clone)]
pub(crate) struct Estimate {
    pub parameters: Vec<f64>,
    /// The start state of each piece.
    pub starts: Vec<Vec<f64>>,
    /// The typical residual of each signal.
    pub scales: Vec<f64>,
    residuals: Vec<Vec<f64>>,
}

/// A fit in progress.
pub(crate) struct Fit<'a, P> {
    pub pieces: &'a P,
    /// The least residual scale of each signal: its noise.
    pub noise: &'a [f64],
    /// How far each parameter must move to change a run thoroughly.
    pub sizes: &'a [f64],
    /// The parameters whose slopes may hold over a far shorter step than those of the rest.
    pub erratic: &'a [usize],
}

impl Estimate {
    fn cost(&self) -> f64 {
        self.residuals.iter().map(|residuals| cost(residuals, &self.scales)).sum()
    }

    /// The robust cost of one piece, if the signals' residuals were of these scales.
    pub fn piece_cost(&self, piece: usize, scales: &[f64]) -> f64 {
        cost(&self.residuals[piece], scales)
    }

    pub fn samples(&self) -> usize {
        self.residuals.iter().map(Vec::len).sum()
    }

    /// The residuals of one signal, piece after piece, without missing samples.
    pub fn residuals(&self, signal: usize) -> impl Iterator<Item = f64> + Clone {
        let each = self.residuals.iter().flat_map(move |piece| piece.iter().skip(signal).step_by(self.scales.len()));
        each.copied().filter(|residual| *residual != 0.0)
    }

    /// How many samples carry as much news as one independent sample: 1 for white residuals.
    ///
    /// A model that misses part of the plant leaves slow residuals. They are summed in ever longer batches, and the
    /// variance of the sums is compared with that of white noise.
    pub fn redundancy(&self) -> f64 {
        /// Fewer batches would estimate the variance too poorly.
        const LEAST_BATCHES: usize = 30;
        /// Chance alone raises the variance of that many batches by up to this factor.
        const CHANCE: f64 = 1.5;
        let of_signal = |signal: usize| {
            let limit = BEND * self.scales[signal];
            let clipped = self.residuals(signal).filter(|r| r.is_finite()).map(|r| r.clamp(-limit, limit));
            let mut sums: Vec<f64> = clipped.collect();
            let white = (sums.len() as f64) * self.scales[signal].powi(2);
            let mut most = 0f64;
            while sums.len() >= LEAST_BATCHES {
                most = most.max(sums.iter().map(|sum| sum * sum).sum::<f64>() / white);
                sums = sums.chunks(2).map(|pair| pair.iter().sum()).collect();
            }
            if most > CHANCE { most } else { 1.0 }
        };
        (0..self.scales.len()).map(of_signal).fold(1.0, f64::max)
    }
}

fn cost(residuals: &[f64], scales: &[f64]) -> f64 {
    let loss = |(residual, scale): (&f64, &f64)| ((residual / scale).abs().min(LOST) / BEND).powi(2).ln_1p();
    BEND * BEND * residuals.iter().zip(scales.iter().cycle()).map(loss).sum::<f64>()
}

impl<P: Pieces> Fit<'_, P> {
    /// Runs every piece from these unknowns.
    pub fn begin(&self, parameters: Vec<f64>, starts: Vec<Vec<f64>>) -> Estimate {
        let model = self.pieces.prepare(&parameters, None);
        let residuals = starts.par_iter().enumerate().map(|(i, start)| self.residuals(&model, i, start)).collect();
        let mut estimate = Estimate { parameters, starts, scales: self.noise.to_vec(), residuals };
        self.rescale(&mut estimate);
        estimate
    }

    fn residuals(&self, model: &P::Model, piece: usize, start: &[f64]) -> Vec<f64> {
        self.pieces.run(model, piece, start).data.into()
    }

    fn rescale(&self, estimate: &mut Estimate) {
        for (signal, noise) in self.noise.iter().enumerate() {
            let all: Vec<f64> = estimate.residuals(signal).collect();
            let sizes = spread(all.len(), SCALE_SAMPLES).map(|i| all[i].abs());
            estimate.scales[signal] = noise.max(quantile(sizes, SCALE_SHARE).unwrap_or(0.0) / SCALE_QUANTILE);
        }
    }

    /// Each piece's weighted, linearised problem over its start and the `free` parameters.
    pub fn linearise(&self, estimate: &Estimate, free: &[usize]) -> Vec<Factor> {
        let model = self.pieces.prepare(&estimate.parameters, Some(free));
        let factor = |(piece, start): (usize, &Vec<f64>)| {
            let mut matrix = self.pieces.run(&model, piece, start);
            let residuals = matrix.column(matrix.ncols() - 1);
            let weight = |(residual, scale): (&f64, &f64)| 1.0 / scale.hypot(residual / BEND);
            let weights: Vec<f64> = residuals.iter().zip(estimate.scales.iter().cycle()).map(weight).collect();
            for (index, column) in matrix.as_mut_slice().chunks_exact_mut(weights.len()).enumerate() {
                for (entry, weight) in column.iter_mut().zip(&weights) {
                    *entry = Some(*entry * weight).filter(|x| x.is_finite()).unwrap_or(0.0);
                }
                let size = index.checked_sub(start.len()).and_then(|i| free.get(i)).map(|&i| self.sizes[i]);
                if size.is_some_and(|size| dot(column, column).sqrt() * size < IDLE) {
                    column.fill(0.0);
                }
            }
            Factor::of(matrix)
        };
        estimate.starts.par_iter().enumerate().map(factor).collect()
    }

    /// Improves the starts and the `free` parameters by at most `steps` steps.
    pub fn descend(&self, estimate: &mut Estimate, free: &[usize], steps: usize) {
        // A gain that one independent sample could make means nothing.
        let (mut damping, least) = (FIRST_DAMPING, estimate.redundancy().sqrt());
        for _ in 0..steps {
            let (factors, before) = (self.linearise(estimate, free), estimate.cost());
            let enough = (CONVERGED * before).max(least);
            let Some(better) = self.better(estimate, free, &factors, &mut damping, enough) else { return };
            let converged = before - better.cost() < enough;
            *estimate = better;
            self.rescale(estimate);
            if converged {
                return;
            }
            damping /= DAMPING_FACTOR;
        }
    }

    /// A step that lowers the cost, with as much more `damping` as it needs while it could still gain `enough`.
    fn better(
        &self,
        from: &Estimate,
        free: &[usize],
        factors: &[Factor],
        damping: &mut f64,
        enough: f64,
    ) -> Option<Estimate> {
        let (before, all) = (from.cost(), (0..free.len()).collect::<Vec<_>>());
        let calm: Vec<usize> = all.iter().copied().filter(|&column| !self.erratic.contains(&free[column])).collect();
        let squares: f64 =
            factors.iter().map(|factor| factor.matrix().column(factor.matrix().ncols() - 1).norm_squared()).sum();
        let (mut is_first, mut best) = (true, None);
        while *damping <= MOST_DAMPING {
            let damped: Vec<Factor> = factors.iter().map(|factor| damp(factor, free.len(), *damping)).collect();
            let shared = damp(&reduce(&damped, free.len()), 0, *damping);
            let attempt = |moving: &[usize], least: f64| {
                let step = Some(shared.solve(free.len(), moving, free.len()))
                    .filter(|step| squares - step.residual > least)?;
                Some(self.moved(from, free, &damped, &step.coefficients))
            };
            let least = best.as_ref().map_or(enough, |best: &Estimate| enough.max(before - best.cost()));
            let Some(trial) = attempt(&all, if is_first { 0.0 } else { least }) else { break };
            if trial.cost() < before {
                return least_by(best.into_iter().chain([trial]), Estimate::cost);
            }
            // One erratic parameter would otherwise keep all others to its own short steps.
            if std::mem::take(&mut is_first) && calm.len() < all.len() {
                best = attempt(&calm, enough).filter(|trial| trial.cost() < before);
            }
            *damping = (*damping * DAMPING_FACTOR).max(FIRST_DAMPING.sqrt());
        }
        *damping = FIRST_DAMPING;
        best
    }

    /// The estimate with the `free` parameters moved by `change`, and each start moved to suit, if that helps it.
    fn moved(&self, from: &Estimate, free: &[usize], factors: &[Factor], change: &[f64]) -> Estimate {
        let mut parameters = from.parameters.clone();
        free.iter().zip(change).for_each(|(&i, change)| parameters[i] += change);
        let model = self.pieces.prepare(&parameters, None);
        let piece = |(i, factor): (usize, &Factor)| {
            let (r, old) = (factor.matrix(), &from.starts[i]);
            let size = old.len();
            let mut shift = r.column(r.ncols() - 1).rows(0, size)
                - r.view((0, size), (size, free.len())) * DVector::from_column_slice(change);
            if !r.view((0, 0), (size, size)).solve_upper_triangular_mut(&mut shift) {
                shift.fill(0.0);
            }
            let start: Vec<f64> = old.iter().zip(&shift).map(|(x, shift)| x + shift).collect();
            let residuals = self.residuals(&model, i, &start);
            let reached = cost(&residuals, &from.scales);
            let worse = reached > cost(&from.residuals[i], &from.scales) + size as f64;
            let stay = worse.then(|| self.residuals(&model, i, old)).filter(|stay| cost(stay, &from.scales) < reached);
            stay.map_or((start, residuals), |stay| (old.clone(), stay))
        };
        let (starts, residuals) = factors.par_iter().enumerate().map(piece).unzip();
        Estimate { parameters, starts, scales: from.scales.clone(), residuals }
    }

    /// Chooses which `optional` parameters are not 0, by the Bayesian information criterion. Says if that changed.
    ///
    /// The `fixed` parameters are always fitted. `prices` weighs each optional one.
    pub fn select(&self, estimate: &mut Estimate, fixed: &[usize], optional: &[(usize, f64)], steps: usize) -> bool {
        let all: Vec<usize> = fixed.iter().copied().chain(optional.iter().map(|(i, _)| *i)).collect();
        let damped = |factor: &Factor| damp(factor, all.len(), FIRST_DAMPING);
        let factors: Vec<Factor> = self.linearise(estimate, &all).iter().map(damped).collect();
        // In terms of the optional parameters themselves, not of changes to them, so that sparse means 0.
        let mut absolute = damp(&reduce(&factors, all.len()), optional.len(), FIRST_DAMPING).matrix().clone();
        for (column, (i, _)) in optional.iter().enumerate() {
            let (slope, mut target) = absolute.columns_range_pair_mut(fixed.len() + column, all.len());
            target.axpy(estimate.parameters[*i], &slope, 1.0);
        }
        let absolute = Factor::of(absolute);
        let redundancy = estimate.redundancy();
        let unit = redundancy * (estimate.samples() as f64 / redundancy).ln().max(2.0);
        let prices: Vec<f64> = optional.iter().map(|(_, price)| unit * price).collect();
        let chosen = absolute.without_leading(fixed.len()).solve_sparse(&prices, optional.len()).coefficients;
        // The pieces say nothing against a parameter that none of them depends on.
        let is_idle = |column: usize| absolute.matrix().column(column).iter().all(|entry| *entry == 0.0);
        let is_kept =
            |&i: &usize| chosen[i] != 0.0 || (is_idle(fixed.len() + i) && estimate.parameters[optional[i].0] != 0.0);
        let support: Vec<usize> = (0..optional.len()).filter(is_kept).collect();
        let used = |estimate: &Estimate| -> Vec<usize> {
            (0..optional.len()).filter(|&i| estimate.parameters[optional[i].0] != 0.0).collect()
        };
        if support == used(estimate) {
            return false;
        }
        let columns: Vec<usize> = (0..fixed.len()).chain(support.iter().map(|i| fixed.len() + i)).collect();
        let mut change = absolute.solve(all.len(), &columns, all.len()).coefficients;
        (fixed.len()..all.len())
            .filter(|&column| !is_idle(column))
            .for_each(|column| change[column] -= estimate.parameters[all[column]]);
        let mut trial = self.moved(estimate, &all, &factors, &change);
        self.descend(&mut trial, &columns.iter().map(|&column| all[column]).collect::<Vec<_>>(), steps);
        let own_scales = std::mem::replace(&mut trial.scales, estimate.scales.clone());
        let total = |estimate: &Estimate| estimate.cost() + used(estimate).iter().map(|&i| prices[i]).sum::<f64>();
        let better = total(&trial) < total(estimate);
        if better {
            *estimate = Estimate { scales: own_scales, ..trial };
        }
        better
    }

    /// The standard error of each of the `free` parameters.
    pub fn standard_errors(&self, estimate: &Estimate, free: &[usize]) -> Vec<f64> {
        let factors: Vec<Factor> =
            self.linearise(estimate, free).iter().map(|f| damp(f, free.len(), FIRST_DAMPING)).collect();
        let errors = reduce(&factors, free.len()).solve_all(free.len(), free.len()).errors;
        let inflation = estimate.redundancy().sqrt();
        errors.into_iter().map(|error| error * inflation).collect()
    }
}

/// Adds a row for each column but the last `spared` and the residual, so that none of them is singular.
fn damp(factor: &Factor, spared: usize, damping: f64) -> Factor {
    let size = factor.matrix().ncols();
    let damped = size - 1 - spared;
    let mut matrix = factor.matrix().clone().resize_vertically(size + damped, 0.0);
    for j in 0..damped {
        let length = matrix.column(j).norm();
        matrix[(size + j, j)] = if length > 0.0 { damping * length } else { 1.0 };
    }
    Factor::of(matrix)
}

/// The problem over the last `shared` columns, with every piece's start eliminated.
fn reduce(factors: &[Factor], shared: usize) -> Factor {
    let trailing = |factor: &Factor| factor.without_leading(factor.matrix().ncols() - 1 - shared);
    Factor::stack(shared + 1, &factors.iter().map(trailing).collect::<Vec<_>>())
}
