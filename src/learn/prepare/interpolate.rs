//! Interpolates a signal and its derivatives between samples, without reaching across a switch.
//!
//! Each interval's polynomial grows towards the side that bends less (ENO; Harten et al. 1987). Unlike theirs, it
//! is cut back where both sides hold a switch, so that short segments keep what accuracy they allow.

/// The highest degree: enough for differential equations of order 8.
pub(super) const MOST_DEGREE: usize = 12;
/// A last term this many times larger than two earlier ones in a row has crossed a switch.
const BREAK: f64 = 2.0;
/// A stencil nearer the interval is more accurate, so it is kept unless the other bends this much less.
const OFF_CENTRE_GAIN: f64 = 2.0;

/// The divided differences of one signal.
pub(super) struct Differences<'a> {
    time: &'a [f64],
    /// `table[d][i]` is the difference of order `d` that starts at sample `i`.
    table: Vec<Vec<f64>>,
}

/// The polynomial on one interval, in Newton's form.
pub(super) struct Local {
    nodes: [f64; MOST_DEGREE + 1],
    coefficients: [f64; MOST_DEGREE + 1],
    pub degree: usize,
    /// The size of the last term in the middle of the interval, which bounds the error.
    pub error: f64,
}

impl<'a> Differences<'a> {
    pub fn new(time: &'a [f64], samples: &[f64], degree: usize) -> Self {
        let mut table = vec![samples.to_vec()];
        for d in 1..=degree.min(MOST_DEGREE).min(samples.len().saturating_sub(1)) {
            let spans = time.iter().zip(&time[d..]).map(|(a, b)| b - a);
            table.push(table[d - 1].windows(2).zip(spans).map(|(pair, span)| (pair[1] - pair[0]) / span).collect());
        }
        Self { time, table }
    }

    /// The polynomial from sample `i` to the next, of at least the degree `least` if there are samples for it.
    #[inline(always)]
    pub fn local(&self, i: usize, least: usize) -> Local {
        let (mut nodes, mut coefficients) = ([0.0; MOST_DEGREE + 1], [0.0; MOST_DEGREE + 1]);
        (nodes[0], nodes[1]) = (self.time[i], self.time[i + 1]);
        (coefficients[0], coefficients[1]) = (self.table[0][i], self.table[1][i]);
        let middle = 0.5 * (nodes[0] + nodes[1]);
        let mut product = (middle - nodes[0]).powi(2);
        let (mut first, mut degree) = (i, 1);
        let mut terms = [0.0; MOST_DEGREE + 1];
        for (d, level) in self.table.iter().enumerate().skip(2) {
            let size = |at: Option<&f64>| at.map_or(f64::INFINITY, |x| x.abs().min(f64::INFINITY));
            let (left, right) = (size(level.get(first.wrapping_sub(1))), size(level.get(first)));
            let go_left = match (2 * (i - first) + 2).cmp(&d) {
                std::cmp::Ordering::Less => left <= OFF_CENTRE_GAIN * right,
                std::cmp::Ordering::Equal => left <= right,
                std::cmp::Ordering::Greater => OFF_CENTRE_GAIN * left <= right,
            };
            let term = product * if go_left { left } else { right };
            if !term.is_finite() {
                break;
            }
            first -= usize::from(go_left);
            nodes[d] = self.time[if go_left { first } else { first + d }];
            (coefficients[d], degree) = (level[first], d);
            product *= (middle - nodes[d]).abs();
            terms[d] = term;
        }
        // One term alone may be small by chance, where a derivative passes through 0.
        let pair = |d: usize| terms[d].max(terms[d - 1]);
        let calmest = (least.max(2)..degree).rev().min_by(|a, b| pair(*a).total_cmp(&pair(*b)));
        let degree = calmest.filter(|&d| terms[degree] > BREAK * pair(d)).unwrap_or(degree);
        // Terms that have stopped falling have met a mild kink, and the last may then be small by chance.
        let expected = if degree > 3 { terms[degree - 1] * (terms[degree - 1] / pair(degree - 1)) } else { 0.0 };
        Local { nodes, coefficients, degree, error: terms[degree].max(expected) }
    }
}

impl Local {
    /// The value and then the derivatives, `count` in all and `N` at most, at each of some `times`.
    #[inline(always)]
    pub fn at<const N: usize, const TIMES: usize>(&self, times: [f64; TIMES], count: usize) -> [[f64; TIMES]; N] {
        let mut out = [[0.0; TIMES]; N];
        for d in (0..=self.degree).rev() {
            for (lane, time) in times.into_iter().enumerate() {
                let offset = time - self.nodes[d];
                for k in (1..count.min(N)).rev() {
                    out[k][lane] = out[k][lane] * offset + k as f64 * out[k - 1][lane];
                }
                out[0][lane] = out[0][lane] * offset + self.coefficients[d];
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_beside_a_kink_keeps_its_accuracy() {
        let time: Vec<f64> = (0..30).map(|i| 0.01 * f64::from(i) + 0.003 * f64::from(i % 3)).collect();
        let samples: Vec<f64> = time.iter().map(|t| t.sin() + (t - 0.155).max(0.0)).collect();
        let out = Differences::new(&time, &samples, 6).local(14, 2).at::<2, 1>([0.148], 2).map(|[value]| value);
        assert!((out[0] - 0.148f64.sin()).abs() < 1e-13 && (out[1] - 0.148f64.cos()).abs() < 1e-10);
    }
}
