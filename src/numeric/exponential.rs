//! The integral of a matrix exponential, for small matrices that seldom change.

/// The series is summed where the matrix times the step is no larger than this, and longer steps are doubled from there.
const REACH: f64 = 0.5;
/// It ends at a term of this size. Intervals between rows that differ by less than this share are rounding.
const TRUNCATION: f64 = 1e-7;
/// This many doublings span the range of time constants that an `f64` can tell apart.
const MOST_DOUBLINGS: i32 = 60;

/// Computes ∫₀ʰ exp(J s) ds, and keeps the latest result. Matrices are square, and stored by rows.
pub(crate) struct Exponential {
    size: usize,
    matrix: Vec<f64>,
    length: f64,
    integral: Vec<f64>,
    term: Vec<f64>,
    product: Vec<f64>,
}

impl Exponential {
    pub fn new(size: usize) -> Self {
        let zeros = || vec![0.0; size * size];
        Self { size, matrix: zeros(), length: f64::NAN, integral: zeros(), term: zeros(), product: zeros() }
    }

    /// Makes the next result independent of earlier calls.
    pub fn forget(&mut self) {
        self.length = f64::NAN;
    }

    /// The integral over a step of `length`. An affine flow on even rows computes it once.
    #[inline]
    pub fn integral(&mut self, matrix: &[f64], length: f64) -> &[f64] {
        if !((length - self.length).abs() <= TRUNCATION * length && matrix == self.matrix) {
            self.matrix.copy_from_slice(matrix);
            self.length = length;
            self.compute();
        }
        &self.integral
    }

    fn compute(&mut self) {
        let Self { size, matrix, length, integral, term, product } = self;
        let size = *size;
        // The norm of the square is nearly free of the units, unlike that of a matrix with a position and a speed.
        multiply(size, matrix, matrix, 1.0, product);
        let norm = product.chunks(size.max(1)).map(|row| row.iter().map(|x| x.abs()).sum()).fold(0.0, f64::max);
        let turn = norm.sqrt() * *length;
        let doublings = if turn > REACH { ((turn / REACH).log2().ceil() as i32).min(MOST_DOUBLINGS) } else { 0 };
        let (step, turn) = (*length * 0.5_f64.powi(doublings), (turn * 0.5_f64.powi(doublings)).min(REACH));
        term.fill(0.0);
        term.iter_mut().step_by(size + 1).for_each(|entry| *entry = step);
        integral.copy_from_slice(term);
        let (mut order, mut share) = (2.0, 1.0);
        while share > TRUNCATION {
            multiply(size, matrix, term, step / order, product);
            std::mem::swap(term, product);
            integral.iter_mut().zip(&*term).for_each(|(sum, term)| *sum += term);
            share *= turn / order;
            order += 1.0;
        }
        // With exp(J h) = 1 + J Φ(h), the integral over twice the step is 2 Φ + Φ J Φ. In the order J Φ Φ, each
        // doubling would multiply rounding errors by the stiffness.
        for _ in 0..doublings {
            multiply(size, matrix, integral, 1.0, term);
            multiply(size, integral, term, 1.0, product);
            integral.iter_mut().zip(&*product).for_each(|(sum, more)| *sum = 2.0 * *sum + more);
        }
    }
}

/// Writes `factor` times the product of `a` and `b` to `out`. It passes over the many zeros in a Jacobian.
#[inline]
fn multiply(size: usize, a: &[f64], b: &[f64], factor: f64, out: &mut [f64]) {
    out.fill(0.0);
    for (out, row) in out.chunks_exact_mut(size.max(1)).zip(a.chunks_exact(size.max(1))) {
        for (entry, other) in row.iter().zip(b.chunks_exact(size.max(1))).filter(|(entry, _)| **entry != 0.0) {
            out.iter_mut().zip(other).for_each(|(out, other)| *out += factor * entry * other);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_for_a_swing_and_for_a_stiff_decay() {
        let mut exponential = Exponential::new(2);
        let (sin, cos) = 30.0_f64.sin_cos();
        let swing = [sin / 10.0, (1.0 - cos) / 100.0, cos - 1.0, sin / 10.0];
        let decay = [1e-9, 0.0, 0.0, 1.0 - (-3.0_f64).exp()];
        for (matrix, expected) in [([0.0, 1.0, -100.0, 0.0], swing), ([-1e9, 0.0, 0.0, -1.0], decay)] {
            for (found, expected) in exponential.integral(&matrix, 3.0).iter().zip(expected) {
                assert!((found - expected).abs() <= 1e-4 * expected.abs(), "{found} is not {expected}");
            }
        }
    }
}
