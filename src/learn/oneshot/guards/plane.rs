//! Planes over the guard terms, and their fit to points.

use nalgebra::DMatrix;

use crate::numeric::least_squares::Factor;
use crate::numeric::separate::widest;
use crate::numeric::{SIGMA_PER_MEDIAN, mean, median};

/// A weighted sum of a few guard terms, as (term, weight) in the order of the terms.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Direction(pub Vec<(usize, f64)>);

/// The points whose value in a direction is at least a threshold.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Half {
    pub direction: Direction,
    pub threshold: f64,
}

impl Direction {
    #[inline]
    pub fn of(&self, point: &[f64]) -> f64 {
        self.0.iter().map(|(term, weight)| weight * point[*term]).sum()
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|(term, weight)| (*term, weight * factor)).collect())
    }

    pub fn terms(&self) -> Vec<usize> {
        self.0.iter().map(|(term, _)| *term).collect()
    }

    /// The range that its value would have if each term crossed its own.
    pub fn size(&self, sizes: &[f64]) -> f64 {
        self.0.iter().map(|(term, weight)| weight.abs() * sizes[*term]).sum()
    }
}

impl Half {
    #[inline]
    pub fn holds(&self, point: &[f64]) -> bool {
        self.direction.of(point) >= self.threshold
    }

    pub fn flipped(&self) -> Self {
        Self { direction: self.direction.scaled(-1.0), threshold: -self.threshold }
    }
}

/// The direction over `terms` that puts `above` furthest above `below`.
///
/// Up to `retries` times, points that contradict each other are left out.
pub(super) fn separating(
    terms: &[usize],
    sizes: &[f64],
    above: &[&[f64]],
    below: &[&[f64]],
    retries: usize,
) -> Option<Direction> {
    if above.is_empty() || below.is_empty() {
        return None;
    }
    let centre: Vec<f64> = terms.iter().map(|&term| mean(above.iter().map(|point| point[term]))).collect();
    let size = terms.len() + 1;
    let mut points = Vec::with_capacity((above.len() + below.len()) * size);
    for (point, sign) in above.iter().map(|point| (point, 1.0)).chain(below.iter().map(|point| (point, -1.0))) {
        points.extend(terms.iter().zip(&centre).map(|(&term, centre)| sign * (point[term] - centre) / sizes[term]));
        points.push(sign);
    }
    for _ in 0..=retries {
        match widest(&points, size) {
            Ok(normal) => {
                let direction =
                    Direction(terms.iter().zip(normal).map(|(&term, weight)| (term, weight / sizes[term])).collect());
                let size = direction.size(sizes);
                return (size > 0.0).then(|| direction.scaled(1.0 / size));
            }
            Err(mut contradiction) if contradiction.len() * size < points.len() => {
                contradiction.sort_unstable();
                contradiction.into_iter().rev().for_each(|i| drop(points.drain(i * size..(i + 1) * size)));
            }
            Err(_) => break,
        }
    }
    None
}

/// A plane fitted through points.
pub(super) struct Through {
    pub half: Half,
    /// The standard deviation of the points from it.
    pub scatter: f64,
    /// The standard error of each weight, in the order of the direction, and then of the threshold.
    pub errors: Vec<f64>,
}

/// The plane through `points` over the terms of `near`, in which the term `lead` keeps its weight.
///
/// Points far from the rest are left out. `floor` is a scatter that is too small to mean anything.
pub(super) fn through(near: &Direction, lead: usize, points: &[&[f64]], floor: f64) -> Option<Through> {
    /// Normal scatter passes this many standard deviations once in 16,000 points.
    const FAR: f64 = 4.0;
    /// Leaving out points and refitting settles in this many rounds.
    const ROUNDS: usize = 3;
    let count = near.0.len();
    let (mut direction, mut result) = (near.clone(), None);
    for _ in 0..ROUNDS {
        let middle = median(points.iter().map(|point| direction.of(point)))?;
        let typical = SIGMA_PER_MEDIAN * median(points.iter().map(|point| (direction.of(point) - middle).abs()))?;
        let kept: Vec<_> =
            points.iter().filter(|point| (direction.of(point) - middle).abs() <= FAR * typical.max(floor)).collect();
        if kept.len() < 2 * count - 1 {
            return result;
        }
        // The lead term's column holds the constant, and the last column the lead term.
        let entry = |i: usize, j: usize| match near.0.get(j) {
            Some(_) if j == lead => 1.0,
            Some((term, _)) => -kept[i][*term],
            None => near.0[lead].1 * kept[i][near.0[lead].0],
        };
        let fit = Factor::of(DMatrix::from_fn(kept.len(), count + 1, entry)).solve_all(count, count);
        let scatter = (fit.residual / (kept.len() - count).max(1) as f64).sqrt();
        (0..count).filter(|&j| j != lead).for_each(|j| direction.0[j].1 = fit.coefficients[j]);
        let mut errors: Vec<f64> = fit.errors.iter().map(|error| error * scatter).collect();
        let of_threshold = std::mem::take(&mut errors[lead]);
        errors.push(of_threshold);
        result = Some(Through {
            half: Half { direction: direction.clone(), threshold: fit.coefficients[lead] },
            scatter,
            errors,
        });
    }
    result
}
