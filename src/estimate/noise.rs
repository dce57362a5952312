//! Estimates a signal's noise and quantisation from its samples alone.

use crate::Trace;
use crate::expr::{VarId, rounded};
use crate::numeric::{SIGMA_PER_MEDIAN, dot, median, quantile, spread};

/// Enough places for a median within 4%.
const PLACES: usize = 1000;
/// Differences of these orders are tried. A high one removes more of the signal, but reaches across more switches.
const ORDERS: [usize; 2] = [3, 7];
/// The calmest tenth of the differences of this order are an eighth of the noise. Far less, and it is no noise.
const CALM_ORDER: usize = 5;
const CALM_SHARE: f64 = 0.1;
const FAR_CALMER: f64 = 1e-3;
/// The numbers of significant digits that programs print. Fewer look like a quantum, and more like full precision.
const PRINTED_DIGITS: std::ops::RangeInclusive<usize> = 3..=12;
/// Enough values that not all are short by chance.
const DIGIT_SAMPLES: usize = 40;

/// The standard deviation of a signal's measurement error.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Noise {
    /// The part that is the same at every level.
    pub absolute: f64,
    /// The part that grows with the value, because the file holds few significant digits.
    pub relative: f64,
    /// Whether the signal moves in steps of a quantum. It is then flat in places, however noisy it is.
    pub is_quantised: bool,
}

impl Noise {
    pub fn estimate(traces: &[&Trace], id: VarId) -> Self {
        let rows: usize = traces.iter().map(|trace| trace.column(id).len()).sum();
        let places = |width: usize| {
            traces.iter().flat_map(move |trace| {
                let (time, samples) = (trace.time(), trace.column(id));
                let starts =
                    spread((samples.len() + 1).saturating_sub(width), (PLACES * samples.len()).div_ceil(rows.max(1)));
                starts.map(move |row| (&time[row..row + width], &samples[row..row + width]))
            })
        };
        let roughness =
            |order: usize| median(places(order + 1).filter_map(|(time, samples)| difference(time, samples)));
        let white = ORDERS.into_iter().filter_map(roughness).reduce(f64::min).unwrap_or(0.0) * SIGMA_PER_MEDIAN;
        let steps: Vec<f64> = places(2).map(|(_, pair)| (pair[1] - pair[0]).abs()).collect();
        let values: Vec<f64> = places(1).map(|(_, sample)| sample[0]).filter(|x| x.is_normal()).collect();
        let values: Vec<f64> = spread(values.len(), DIGIT_SAMPLES).map(|i| values[i]).collect();

        let quantum = quantum(&steps, white);
        // Exact data that switches every few rows is rough at most places, and smooth to its last digit at the rest.
        let calm = quantile(places(CALM_ORDER + 1).filter_map(|(time, samples)| difference(time, samples)), CALM_SHARE);
        let changes: Vec<&[f64]> = places(3).map(|(_, x)| x).filter(|x| (x[2] - x[1]).abs() > 0.0).collect();
        let is_staircase = quantum > 0.0 || 2 * changes.iter().filter(|x| x[0] == x[1]).count() > changes.len();
        let white = calm.filter(|calm| !is_staircase && *calm > 0.0 && *calm < FAR_CALMER * white).unwrap_or(white);
        // Exact data with round values prints short too, but is far smoother than its last digit.
        let relative = Some(last_digit(&values))
            .filter(|r| white > 0.01 * r * median(values.iter().map(|x| x.abs())).unwrap_or(0.0));
        Self {
            absolute: white.max(quantum / 12f64.sqrt()),
            relative: relative.unwrap_or(f64::EPSILON),
            is_quantised: is_staircase,
        }
    }

    /// The standard deviation at `value`.
    pub fn at(self, value: f64) -> f64 {
        self.absolute.max(self.relative * value.abs())
    }
}

/// The weights of the divided difference on these times, with their mean spacing as the unit. They are put in `out`.
#[inline]
pub(crate) fn difference_weights<'o>(time: &[f64], out: &'o mut [f64]) -> &'o [f64] {
    let (scale, out) = ((time.len() - 1) as f64 / (time[time.len() - 1] - time[0]), &mut out[..time.len()]);
    out.fill(1.0);
    for i in 1..time.len() {
        for j in 0..i {
            let apart = (time[i] - time[j]) * scale;
            (out[i], out[j]) = (out[i] * apart, -out[j] * apart);
        }
    }
    out.iter_mut().for_each(|weight| *weight = 1.0 / *weight);
    out
}

/// The size of the highest divided difference, scaled so that white noise keeps its variance.
///
/// A signal that rests, or is clipped, shows nothing of its noise.
fn difference(time: &[f64], samples: &[f64]) -> Option<f64> {
    let mut weights = [0.0; ORDERS[1] + 1];
    let weights = difference_weights(time, &mut weights);
    let sum: f64 = weights.iter().zip(samples).map(|(weight, x)| weight * (x - samples[0])).sum();
    samples.iter().any(|x| *x != samples[0]).then(|| sum.abs() / dot(weights, weights).sqrt())
}

/// The step of a quantised signal, which shows as the usual least change. 0 if there is none.
fn quantum(steps: &[f64], white: f64) -> f64 {
    /// Printing rounds a quantum unevenly, by up to this factor.
    const UNEVEN: f64 = 1.2;
    /// Rounding alone makes differences of a tenth of the quantum or more. An exact ramp makes none.
    const ROUGH: f64 = 0.1;
    let least = steps.iter().copied().filter(|step| *step > 0.0).fold(f64::INFINITY, f64::min);
    let repeated = steps.iter().filter(|step| **step > 0.0 && **step < UNEVEN * least).count() > 2;
    if repeated && white > ROUGH * least { least } else { 0.0 }
}

/// The relative rounding error of values that were printed with few digits or stored as `f32`.
fn last_digit(values: &[f64]) -> f64 {
    let digits = PRINTED_DIGITS.into_iter().find(|&digits| values.iter().all(|&x| rounded(x, digits) == x));
    let printed = digits.map_or(0.0, |digits| 10f64.powi(1 - digits as i32));
    let single = if values.iter().all(|&x| f64::from(x as f32) == x) { f64::from(f32::EPSILON) } else { 0.0 };
    // The last place is between a tenth of this and all of it, and rounding errs by 0.29 places.
    0.2 * printed.max(single)
}
