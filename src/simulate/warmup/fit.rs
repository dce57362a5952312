//! Fitting the start of a run to the measurements of a few rows.

use nalgebra::{DMatrix, DVector};

use super::Estimator;
use crate::Trace;
use crate::numeric::{SIGMA_PER_MEDIAN, median};
use crate::simulate::{RunState, sample};

/// A residual of this many standard deviations is no longer noise.
pub(super) const FAR: f64 = 4.0;
/// A linear flow needs two iterations, and one more for each digit by which an outlier stands out.
const MOST_ITERATIONS: usize = 15;
/// An iteration that leaves more than this share of the cost is the last.
const STALLED: f64 = 0.98;
/// Levenberg-Marquardt's damping, tried in this order. The first only keeps unobservable unknowns where they are.
const DAMPING: [f64; 5] = [1e-12, 1e-6, 1e-3, 1e-1, 1e1];

/// The measurements from row `first` to row `last`, row by row. A missing one is NaN.
pub(super) struct Window<'t> {
    pub(super) trace: &'t Trace,
    pub(super) first: usize,
    pub(super) last: usize,
    cells: Vec<f64>,
}

impl Window<'_> {
    pub(super) fn rows(&self) -> usize {
        self.last - self.first + 1
    }

    pub(super) fn duration(&self) -> f64 {
        self.trace.time()[self.last] - self.trace.time()[self.first]
    }
}

/// A value of the start state that the fit chooses.
#[derive(Clone)]
pub(super) struct Unknown {
    pub(super) variable: usize,
    /// The change from which its derivatives are taken.
    pub(super) nudge: f64,
    /// Its likely value and its spread, which count where the measurements say little.
    pub(super) prior: Option<(f64, f64)>,
}

/// A run through a window.
#[derive(Clone)]
pub(super) struct Trial {
    pub(super) start: RunState,
    pub(super) end: RunState,
    /// Whether it follows edges.
    pub(super) free: bool,
    pub(super) switches: usize,
    /// Simulated minus measured, for each cell of the window.
    pub(super) residuals: Vec<f64>,
}

/// Cauchy's loss of a residual in standard deviations: its square when small, and little more when huge.
pub(super) fn loss(residual: f64) -> f64 {
    if residual.is_nan() { 0.0 } else { FAR * FAR * (residual / FAR).powi(2).ln_1p() }
}

impl Estimator<'_> {
    pub(super) fn window<'t>(&self, trace: &'t Trace, first: usize, last: usize) -> Window<'t> {
        let row = |row| self.signals.iter().map(move |signal| sample(trace, signal.id, row).unwrap_or(f64::NAN));
        Window { trace, first, last, cells: (first..=last).flat_map(row).collect() }
    }

    /// Runs from `start`, and hands on each row with the first. `None` if the run diverges.
    pub(super) fn trial(
        &mut self,
        window: &Window,
        start: RunState,
        free: bool,
        mut on_row: impl FnMut(&RunState),
    ) -> Option<Trial> {
        let (mut end, mut residuals) = (start.clone(), window.cells.clone());
        let mut record = |row: usize, state: &RunState| {
            for (residual, signal) in
                residuals[(row - window.first) * self.signals.len()..].iter_mut().zip(&self.signals)
            {
                *residual = state.values[signal.id.0] - *residual;
            }
            on_row(state);
        };
        self.simulator.follow_edges(free);
        self.simulator.settle(&mut end, window.trace, window.first).ok()?;
        let settled = usize::from(end.location != start.location);
        record(window.first, &end);
        self.simulator.advance(&mut end, window.trace, window.first, window.last, record).ok()?;
        Some(Trial { start, end, free, switches: settled + self.simulator.switches().len(), residuals })
    }

    /// The residuals of one signal that are not missing.
    pub(super) fn residuals_of<'r>(&self, trial: &'r Trial, signal: usize) -> impl Iterator<Item = f64> + use<'r> {
        trial.residuals.iter().skip(signal).step_by(self.signals.len()).copied().filter(|residual| !residual.is_nan())
    }

    /// The standard deviation of each signal's residuals, outliers aside, and at least that of its noise.
    pub(super) fn spreads(&self, trial: &Trial) -> Vec<f64> {
        let typical = |index| SIGMA_PER_MEDIAN * median(self.residuals_of(trial, index).map(f64::abs)).unwrap_or(0.0);
        self.signals.iter().enumerate().map(|(index, signal)| signal.noise.max(typical(index))).collect()
    }

    /// Levenberg-Marquardt on residuals that are reweighted in each iteration, so that outliers lose their pull.
    pub(super) fn fit(&mut self, window: &Window, start: RunState, unknowns: &[Unknown], free: bool) -> Option<Trial> {
        let mut best = self.trial(window, start, free, |_| ())?;
        for _ in 0..if unknowns.is_empty() { 0 } else { MOST_ITERATIONS } {
            let objective = self.objective(&best, unknowns);
            let residuals = objective.residuals(&best);
            let jacobian = self.jacobian(window, &best, &objective, &residuals);
            let (normal, gradient) = (jacobian.tr_mul(&jacobian), jacobian.tr_mul(&residuals));
            let cost = residuals.norm_squared();
            let mut improved = None;
            for damping in DAMPING {
                let diagonal = normal.diagonal().map(|entry| if entry > 0.0 { damping * entry } else { 1.0 });
                let Some(factors) = (&normal + DMatrix::from_diagonal(&diagonal)).cholesky() else { continue };
                let (change, mut start) = (factors.solve(&gradient), best.start.clone());
                for (unknown, nudges) in unknowns.iter().zip(&change) {
                    start.values[unknown.variable] -= nudges * unknown.nudge;
                }
                let trial = self.trial(window, start, free, |_| ());
                improved = trial
                    .map(|trial| (objective.residuals(&trial).norm_squared(), trial))
                    .filter(|(new, _)| *new < cost);
                if improved.is_some() || change.dot(&gradient) <= (1.0 - STALLED) * cost + objective.negligible {
                    break;
                }
            }
            let Some((new, trial)) = improved else { break };
            best = trial;
            if new > STALLED * cost || new < objective.negligible {
                break;
            }
        }
        Some(best)
    }

    fn objective<'u>(&self, trial: &Trial, unknowns: &'u [Unknown]) -> Objective<'u> {
        let spreads = self.spreads(trial);
        let weigh = |(residual, spread): (&f64, &f64)| {
            if residual.is_nan() { 0.0 } else { 1.0 / spread.hypot(residual / FAR) }
        };
        let weights: Vec<_> = trial.residuals.iter().zip(spreads.iter().cycle()).map(weigh).collect();
        let squares = trial.residuals.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0);
        let (cells, sum) = squares.fold((0, 0.0), |(cells, sum), (r, weight)| (cells + 1, sum + (r * weight).powi(2)));
        // Measurements that are cleaner than the training traces outweigh the priors by as much.
        let prior_weight = if cells > unknowns.len() { (sum / cells as f64).sqrt().min(1.0) } else { 1.0 };
        let solver_error = self.signals.iter().zip(&spreads).map(|(signal, spread)| signal.resolution / spread);
        let negligible = solver_error.fold(f64::MAX, f64::min).powi(2) * SOLVED * SOLVED;
        Objective { weights, unknowns, prior_weight, negligible }
    }

    /// The change in the residuals for one nudge of each unknown.
    fn jacobian(
        &mut self,
        window: &Window,
        at: &Trial,
        objective: &Objective,
        residuals: &DVector<f64>,
    ) -> DMatrix<f64> {
        let mut jacobian = DMatrix::zeros(residuals.len(), objective.unknowns.len());
        for (column, unknown) in objective.unknowns.iter().enumerate() {
            // A nudge that adds or removes an edge measures a jump, so the other side is tried.
            for side in [1.0, -1.0] {
                let mut start = at.start.clone();
                start.values[unknown.variable] += side * unknown.nudge;
                if let Some(trial) = self.trial(window, start, at.free, |_| ()) {
                    jacobian.set_column(column, &((objective.residuals(&trial) - residuals) * side));
                    if trial.switches == at.switches {
                        break;
                    }
                }
            }
        }
        jacobian
    }
}

/// Residuals below this share of a signal's resolution are the integrator's own error.
const SOLVED: f64 = 0.01;

/// The sum of squares that one iteration lowers.
struct Objective<'u> {
    weights: Vec<f64>,
    unknowns: &'u [Unknown],
    prior_weight: f64,
    /// A cost that is not worth lowering.
    negligible: f64,
}

impl Objective<'_> {
    fn residuals(&self, trial: &Trial) -> DVector<f64> {
        let cells =
            trial.residuals.iter().zip(&self.weights).map(|(r, &weight)| if weight > 0.0 { r * weight } else { 0.0 });
        let priors = self.unknowns.iter().filter_map(|unknown| {
            let (likely, spread) = unknown.prior?;
            Some(self.prior_weight * (trial.start.values[unknown.variable] - likely) / spread)
        });
        DVector::from_vec(cells.chain(priors).collect())
    }
}
