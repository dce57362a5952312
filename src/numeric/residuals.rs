//! The residuals of a fit: their scale, their robust cost and their correlation.

use super::{mean, quantile, spread};

/// The Cauchy loss bends at this many standard deviations, which keeps 97% efficiency on normal noise.
pub(crate) const BEND: f64 = 3.0;
/// A sample that a run did not reach costs as much as one that is this many standard deviations off.
const LOST: f64 = 1e3;
/// Enough residuals to estimate their scale to a few percent.
const SCALE_SAMPLES: usize = 4000;
/// The scale is taken where this share of the residuals is smaller, which for normal noise is at that many standard
/// deviations. A median would let a model give up on the parts of a trace that it finds hard.
const SCALE_SHARE: f64 = 0.85;
const SCALE_QUANTILE: f64 = 1.44;

/// Measured minus simulated. It is 0 where a sample is missing, and NaN where a run failed.
#[derive(Debug, Clone)]
pub(crate) struct Residuals {
    /// Those of each block, with the signals of one time together.
    pub blocks: Vec<Vec<f64>>,
    /// The typical residual of each signal.
    pub scales: Vec<f64>,
}

/// Cauchy's loss: the sum of the squares while they are small, and little more for a huge one.
pub(crate) fn cost(residuals: &[f64], scales: &[f64]) -> f64 {
    /// A product of so many factors can't overflow, and needs only one logarithm.
    const AT_ONCE: usize = 32;
    let factor = |(residual, scale): (&f64, &f64)| 1.0 + ((residual / scale).abs().min(LOST) / BEND).powi(2);
    let mut factors = residuals.iter().zip(scales.iter().cycle()).map(factor);
    let logarithms =
        (0..residuals.len().div_ceil(AT_ONCE)).map(|_| factors.by_ref().take(AT_ONCE).product::<f64>().ln());
    BEND * BEND * logarithms.sum::<f64>()
}

/// The factor that makes a residual's square count as Cauchy's loss does near it.
#[inline]
pub(crate) fn weight(residual: f64, scale: f64) -> f64 {
    1.0 / (scale * scale + (residual / BEND).powi(2)).sqrt()
}

impl Residuals {
    /// `noise` is the least scale of each signal.
    pub fn new(blocks: Vec<Vec<f64>>, noise: &[f64]) -> Self {
        let mut residuals = Self { blocks, scales: noise.to_vec() };
        residuals.rescale(noise);
        residuals
    }

    pub fn rescale(&mut self, noise: &[f64]) {
        for (signal, noise) in noise.iter().enumerate() {
            let all: Vec<f64> = self.of(signal).collect();
            let sizes = spread(all.len(), SCALE_SAMPLES).map(|i| all[i].abs());
            self.scales[signal] = noise.max(quantile(sizes, SCALE_SHARE).unwrap_or(0.0) / SCALE_QUANTILE);
        }
    }

    pub fn samples(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    /// Those of one signal, block after block, without missing samples.
    pub fn of(&self, signal: usize) -> impl Iterator<Item = f64> + Clone {
        let each = self.blocks.iter().flat_map(move |block| block.iter().skip(signal).step_by(self.scales.len()));
        each.copied().filter(|residual| *residual != 0.0)
    }

    /// The root mean square of one signal's residuals, with outliers clipped. None counts as more than `size`.
    pub fn error(&self, signal: usize, size: f64) -> f64 {
        /// A residual counts as no more than this many times the mean. A jump that is a row late says little of a model.
        const CLIPPED: f64 = 8.0;
        let sizes = self.of(signal).map(|residual| residual.abs().min(size));
        let most = CLIPPED * mean(sizes.clone());
        mean(sizes.map(|size| size.min(most).powi(2))).sqrt()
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
            let mut sums: Vec<f64> =
                self.of(signal).filter(|r| r.is_finite()).map(|r| r.clamp(-limit, limit)).collect();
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
