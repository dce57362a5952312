//! The widest plane between two sets of points, by Wolfe's nearest point algorithm (Math. Programming 11, 1976).

use nalgebra::DMatrix;

use super::least_squares::Factor;
use super::{dot, least_by};

/// Margins below this share of the points' spread are rounding error.
const LEAST_MARGIN: f64 = 1e-10;
/// The search ends when the margin is within this share of the widest.
const NEARLY_WIDEST: f64 = 0.99;
/// The algorithm needs a few steps for each dimension. This only ends cycles that rounding causes.
const MOST_STEPS: usize = 200;

/// A vector whose product with each of `points` is positive, and as large as its length allows.
///
/// `points` holds `size` numbers a point, of order 1. If there is no such vector, the error lists a few points that
/// contradict each other.
pub(crate) fn widest(points: &[f64], size: usize) -> Result<Vec<f64>, Vec<usize>> {
    let point = |i: usize| &points[i * size..][..size];
    let mut corral = vec![(0, 1.0)];
    let mut nearest = point(0).to_vec();
    for _ in 0..MOST_STEPS {
        let length = dot(&nearest, &nearest);
        let products = points.chunks_exact(size).map(|point| dot(point, &nearest)).enumerate();
        let Some((worst, product)) = least_by(products, |(_, product)| *product) else { break };
        if length < LEAST_MARGIN * LEAST_MARGIN {
            break;
        }
        let stalled = corral.iter().any(|(i, _)| *i == worst);
        if product >= NEARLY_WIDEST * length || (stalled && product > 0.0) {
            return Ok(nearest);
        }
        if stalled {
            break;
        }
        corral.push((worst, 0.0));
        nearest = shrink(&mut corral, &point);
    }
    Err(corral.into_iter().map(|(i, _)| i).collect())
}

/// Moves the weights to the nearest point of the corral's hull, dropping the points that it does not need.
fn shrink<'a>(corral: &mut Vec<(usize, f64)>, point: &impl Fn(usize) -> &'a [f64]) -> Vec<f64> {
    loop {
        let (base, others) = (point(corral[0].0), corral.len() - 1);
        let entry = |i: usize, j: usize| if j < others { base[i] - point(corral[j + 1].0)[i] } else { base[i] };
        let matrix = DMatrix::from_fn(base.len(), others + 1, entry);
        let mut weights = Factor::of(matrix.clone()).solve_all(others, others).coefficients;
        weights.insert(0, 1.0 - weights.iter().sum::<f64>());
        let blocked = (0..corral.len()).filter(|&i| weights[i] <= 0.0);
        let reach = |i: usize| if corral[i].1 > 0.0 { corral[i].1 / (corral[i].1 - weights[i]) } else { 0.0 };
        let Some(dropped) = least_by(blocked, |&i| reach(i)) else {
            corral.iter_mut().zip(weights).for_each(|(entry, weight)| entry.1 = weight);
            return perpendicular(matrix);
        };
        let step = reach(dropped);
        corral.iter_mut().zip(weights).for_each(|(entry, weight)| entry.1 += step * (weight - entry.1));
        corral.remove(dropped);
    }
}

/// The part of the last column that is perpendicular to the others.
///
/// Summing weighted points instead would cancel, and lose the direction of a thin margin.
fn perpendicular(matrix: DMatrix<f64>) -> Vec<f64> {
    let last = matrix.ncols() - 1;
    if last >= matrix.nrows() {
        return vec![0.0; matrix.nrows()];
    }
    let (q, r) = matrix.qr().unpack();
    q.column(last).iter().map(|x| x * r[(last, last)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thin_margin_is_found_and_a_contradiction_is_named() {
        let pairs = (0..30).flat_map(|i| {
            let x = f64::from(i) / 15.0 - 1.0;
            [x, 0.3 * x + 0.1 + 1e-8, 1.0, -x, -(0.3 * x + 0.1 - 1e-8), -1.0]
        });
        let mut points: Vec<f64> = pairs.collect();
        let plane = widest(&points, 3).unwrap();
        assert!((plane[0] / plane[1] + 0.3).abs() < 1e-7 && (plane[2] / plane[1] + 0.1).abs() < 1e-7);
        points.extend([0.0, -0.5, 1.0]);
        assert!(widest(&points, 3).unwrap_err().contains(&60));
    }
}
