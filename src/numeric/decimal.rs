//! Short decimals for numbers that the data leaves open.

/// `x` rounded to `digits` significant digits.
pub fn rounded(x: f64, digits: usize) -> f64 {
    format!("{x:.*e}", digits.saturating_sub(1)).parse().unwrap_or(x)
}

/// The number with the fewest digits in `low..=high`, and the size of its last digit's place.
fn shortest(low: f64, high: f64) -> (f64, f64) {
    let middle = 0.5 * (low + high);
    if low <= 0.0 && 0.0 <= high {
        return (0.0, f64::INFINITY);
    }
    let leading = 10f64.powf(middle.abs().log10().floor());
    let candidates = (1..=f64::DIGITS as usize).map(|n| (rounded(middle, n), leading / 10f64.powi(n as i32 - 1)));
    candidates.into_iter().find(|(x, _)| (low..=high).contains(x)).unwrap_or((middle, 0.0))
}

/// A threshold strictly between `low` and `high`.
///
/// A decimal that is too short to lie there by chance is probably what a person chose. Failing that, the middle is
/// the safest guess, and a decimal near it is taken.
pub(crate) fn between(low: f64, high: f64) -> f64 {
    /// An interval holds a multiple of a place this many times its width only one time in as many.
    const SURPRISE: f64 = 6.0;
    /// The share of the interval, around its middle, that counts as near it.
    const MIDDLE: f64 = 0.2;
    let width = high - low;
    match shortest(low, high) {
        (x, place) if place >= SURPRISE * width && low < x && x < high => x,
        _ => shortest(low + 0.5 * (1.0 - MIDDLE) * width, high - 0.5 * (1.0 - MIDDLE) * width).0,
    }
}

/// The shortest decimal within `error` of `x`, if it is too short to be chance. Otherwise `x`.
pub(crate) fn snapped(x: f64, error: f64) -> f64 {
    /// Two digits shorter than the error explains: chance does that to one number in fifty.
    const SURPRISE: f64 = 100.0;
    let (short, place) = shortest(x - error, x + error);
    if place >= SURPRISE * error { short } else { x }
}

/// Turns 1.99999999 into 2: snaps each value within its margin, as far as the result still `fits`.
pub(crate) fn shorten(values: &mut [f64], margins: &[f64], fits: impl Fn(&[f64]) -> bool) {
    let all: Vec<f64> =
        values.iter().zip(margins).map(|(&x, &margin)| if x == 0.0 { x } else { snapped(x, margin) }).collect();
    if fits(&all) {
        return values.copy_from_slice(&all);
    }
    for (i, short) in all.into_iter().enumerate() {
        let long = std::mem::replace(&mut values[i], short);
        if long != short && !fits(values) {
            values[i] = long;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_threshold_wins_only_where_it_is_surprising() {
        assert_eq!(between(24.999, 25.02), 25.0);
        assert_eq!(between(-2.0, 0.1), 0.0);
        assert_eq!(between(4.09, 4.19), 4.14);
    }

    #[test]
    fn snapping_keeps_digits_that_the_error_supports() {
        assert_eq!(snapped(1.999_999_99, 1e-7), 2.0);
        assert_eq!(snapped(1.234_567_891, 1e-7), 1.234_567_891);
    }
}
