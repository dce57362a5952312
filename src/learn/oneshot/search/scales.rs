//! The grids that a search looks at the traces through.

use std::cell::OnceCell;

use crate::learn::oneshot::modes::{Group, Problem};
use crate::learn::prepare::{Data, Grid};

/// The grids on which each number of modes is tried. Long traces get as few as keep their rows together below that.
const SIZED_GRIDS: std::ops::RangeInclusive<usize> = 2..=5;
const GRID_ROWS: usize = 40_000;
/// The coarsest of them has this many samples per time scale of the signals, and the finest at least that many.
const COARSE_SAMPLES: usize = 4;
const FINE_SAMPLES: usize = 32;
/// The longest trace must keep this many samples on a grid.
const LEAST_SAMPLES: usize = 24;

/// The weak-form rows of one stride, built when they are first needed.
pub(super) struct Scale<'a> {
    data: &'a Data,
    groups: &'a [Group],
    pub stride: usize,
    grid: OnceCell<Grid>,
}

impl<'a> Scale<'a> {
    /// A scale for each of the `strides` that the traces are long enough for, and at least for the first.
    pub fn all(data: &'a Data, groups: &'a [Group], strides: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let mut scales: Vec<Self> = Vec::new();
        for stride in strides {
            let fits = !data.is_discrete() && stride > 0 && data.longest() / stride >= LEAST_SAMPLES;
            if scales.is_empty() || (fits && scales.iter().all(|scale| scale.stride != stride)) {
                scales.push(Self { data, groups, stride, grid: OnceCell::new() });
            }
        }
        scales
    }

    /// The problem with ε at the noise.
    pub fn plain(&self) -> Problem<'_> {
        Problem::new(self.data, self.grid.get_or_init(|| Grid::new(self.data, self.stride)), self.groups, None)
    }

    /// The problem with ε at what short windows meet.
    pub fn problem(&self) -> Problem<'_> {
        let plain = self.plain();
        plain.calibrated().unwrap_or(plain)
    }
}

/// Strides from about the natural one up to one that just resolves the signals' time scale.
///
/// Quantisation and ringing pass for signal on a fine grid, and a fine grid can't see a weak mode.
pub(super) fn ladder(data: &Data, natural: usize, time_scale: usize) -> Vec<usize> {
    let coarsest = (2 * natural).max(time_scale / COARSE_SAMPLES).min(data.longest() / LEAST_SAMPLES);
    let finest = (natural / 2).min(time_scale / FINE_SAMPLES).max(1);
    let doubled = |stride: &usize| Some(2 * stride).filter(|_| !data.is_discrete());
    let below = std::iter::successors(Some(natural), |stride| Some(stride / 2).filter(|half| *half >= finest));
    let mut all: Vec<usize> = below
        .chain(std::iter::successors(doubled(&natural), doubled).take_while(|stride| *stride <= coarsest))
        .collect();
    all.sort_unstable();
    let (count, taken) =
        (all.len(), all.len().min((GRID_ROWS / data.rows()).clamp(*SIZED_GRIDS.start(), *SIZED_GRIDS.end())));
    (0..taken).map(|i| all[(2 * i + 1) * count / (2 * taken)]).collect()
}
