//! Numerical parts that know nothing of automata.

pub(crate) mod decimal;
pub(crate) mod exponential;
pub(crate) mod least_squares;
pub(crate) mod residuals;
pub(crate) mod separate;
pub(crate) mod solver;

mod statistics;

pub(crate) use statistics::{SIGMA_PER_MEDIAN, extremes, median, quantile, size};

/// The mean of the finite `values`, or 0 if there is none.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let finite = values.into_iter().filter(|value| value.is_finite());
    let (sum, count) = finite.fold((0.0, 0usize), |(sum, count), value| (sum + value, count + 1));
    sum / count.max(1) as f64
}

/// All of `0..count` if that is at most `most` indices, or else `most` of them, in order and spread evenly.
///
/// Each is shifted within its share by the golden ratio sequence, so that periodic data is not aliased.
pub(crate) fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> + Clone {
    const GOLDEN: f64 = 0.618_033_988_749_895;
    let taken = count.min(most);
    (0..taken).map(move |i| {
        let (first, next) = (i * count / taken, (i + 1) * count / taken);
        first + ((i as f64 * GOLDEN).fract() * (next - first) as f64) as usize
    })
}

/// The item with the least key. Of equals, the first.
pub(crate) fn least_by<T>(items: impl IntoIterator<Item = T>, mut key: impl FnMut(&T) -> f64) -> Option<T> {
    let keyed = items.into_iter().map(|item| (key(&item), item)).filter(|(key, _)| !key.is_nan());
    keyed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, item)| item)
}

/// The sum of the products of two slices of one length.
#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    /// Sums that don't wait for each other, enough to fill the vector units.
    const LANES: usize = 8;
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), [0.0; LANES]);
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// Where `f` is least between `low` and `high`, by `steps` steps of golden section search.
pub(crate) fn golden_section(mut low: f64, mut high: f64, steps: usize, mut f: impl FnMut(f64) -> f64) -> f64 {
    const SHORT_PART: f64 = 0.381_966_011_250_105;
    let mut best = low + SHORT_PART * (high - low);
    let mut least = f(best);
    for _ in 0..steps {
        let far = if high - best > best - low { high } else { low };
        let trial = best + SHORT_PART * (far - best);
        let value = f(trial);
        let loser = if value < least {
            least = value;
            std::mem::replace(&mut best, trial)
        } else {
            trial
        };
        *(if loser < best { &mut low } else { &mut high }) = loser;
    }
    best
}

/// Where `f` is 0, if its signs at `a` and `b` differ, by the Illinois method.
pub(crate) fn crossing(mut a: f64, mut b: f64, mut f: impl FnMut(f64) -> f64) -> Option<f64> {
    /// It converges faster than linearly, so this many steps reach rounding error.
    const STEPS: usize = 10;
    let (mut at_a, mut at_b) = (f(a), f(b));
    (at_a * at_b <= 0.0).then_some(())?;
    for _ in 0..STEPS {
        let next = b - at_b * (b - a) / (at_b - at_a);
        if next == b || next.is_nan() {
            break;
        }
        let at_next = f(next);
        (a, at_a) = if at_next * at_b < 0.0 { (b, at_b) } else { (a, 0.5 * at_a) };
        (b, at_b) = (next, at_next);
    }
    Some(b)
}
