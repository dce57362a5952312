//! Fitting the start of a run to the measurements of a few rows.

use super::Estimator;
use crate::Trace;
use crate::estimate::scenario::sample;
use crate::estimate::shooting::{Interval, Settings, Shooting, Unknown};
use crate::numeric::solver::{Solver, Stop};
use crate::numeric::{SIGMA_PER_MEDIAN, median};
use crate::simulate::RunState;

/// A residual of this many standard deviations is no longer noise.
pub(super) const FAR: f64 = 4.0;
/// A linear flow needs two steps, and one more for each digit by which an outlier stands out. A step that gains less
/// than a fiftieth is the last, as is one whose gain is the integrator's own error.
const STOP: Stop = Stop { steps: 15, gain: 0.02, chance: 1e-4 };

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

/// A run through a window.
#[derive(Clone)]
pub(super) struct Attempt {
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
    pub(super) fn attempt(
        &mut self,
        window: &Window,
        start: RunState,
        free: bool,
        mut on_row: impl FnMut(&RunState),
    ) -> Option<Attempt> {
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
        Some(Attempt { start, end, free, switches: settled + self.simulator.switches().len(), residuals })
    }

    /// The residuals of one signal that are not missing.
    pub(super) fn residuals_of<'r>(&self, run: &'r Attempt, signal: usize) -> impl Iterator<Item = f64> + use<'r> {
        run.residuals.iter().skip(signal).step_by(self.signals.len()).copied().filter(|residual| !residual.is_nan())
    }

    /// The standard deviation of each signal's residuals, outliers aside, and at least that of its noise.
    pub(super) fn spreads(&self, run: &Attempt) -> Vec<f64> {
        let typical = |index| SIGMA_PER_MEDIAN * median(self.residuals_of(run, index).map(f64::abs)).unwrap_or(0.0);
        self.signals.iter().enumerate().map(|(index, signal)| signal.noise.max(typical(index))).collect()
    }

    /// The run through a window whose `unknowns` suit the measurements best.
    pub(super) fn fit(
        &mut self,
        window: &Window,
        state: RunState,
        unknowns: &[Unknown],
        free: bool,
    ) -> Option<Attempt> {
        let Window { trace, first: row, last, .. } = *window;
        let interval =
            Interval { trace: 0, row, last, state, unknowns: unknowns.to_vec(), skips_first: false, weight: 1.0 };
        let shooting = Shooting {
            engine: &self.engine,
            traces: std::slice::from_ref(trace),
            intervals: vec![interval],
            settings: Settings { follows_edges: free, ..self.settings },
        };
        // Measurements that are cleaner than the training traces outweigh the priors by as much, if they can show it.
        let has_spare = window.cells.iter().filter(|cell| !cell.is_nan()).count() > unknowns.len();
        let noise: Vec<f64> =
            self.signals.iter().map(|signal| if has_spare { signal.least_error } else { signal.noise }).collect();
        let solver = Solver { blocks: &shooting, noise: &noise, ranges: &[] };
        let values = self.automaton.parameters.iter().map(|parameter| parameter.value).collect();
        let mut solution = solver.begin(values, shooting.starts());
        solver.descend(&mut solution, &[], STOP);
        let start = shooting.intervals[0].state_at(&solution.starts[0]);
        self.attempt(window, start, free, |_| ())
    }
}
