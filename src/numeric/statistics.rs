//! Summaries of samples.

/// The ratio of a normal distribution's standard deviation to its median absolute value.
pub(crate) const SIGMA_PER_MEDIAN: f64 = 1.4826;

/// The value below which `share` of the finite `values` lie.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().filter(|value| value.is_finite()).collect();
    let index = ((values.len() as f64 * share) as usize).min(values.len().checked_sub(1)?);
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}

/// The middle of the finite `values`.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

/// The least and the greatest value. NaN is passed over.
pub(crate) fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    values.into_iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x)))
}

/// The range of `values`, or their magnitude if they are constant. Never 0.
pub(crate) fn size(values: impl IntoIterator<Item = f64>) -> f64 {
    let (low, high) = extremes(values);
    [high - low, high.abs()].into_iter().find(|size| size.is_normal() && *size > 0.0).unwrap_or(1.0)
}
