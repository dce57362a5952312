//! Sparse regression over many correlated columns: forward selection with a beam.

use super::basis::{Basis, CANCELLED, add_scaled};
use super::samples::Samples;
use crate::numeric::dot;

/// A regressor, and what it adds to the cost of a formula.
#[derive(Clone)]
pub(super) struct Column {
    pub values: Vec<f64>,
    pub cost: f64,
}

/// Some columns, by index, with their fitted coefficients.
pub(super) struct Choice {
    pub terms: Vec<(f64, usize)>,
}

/// How many choices of each length are kept, and the greatest length.
#[derive(Clone, Copy)]
pub(super) struct Beam {
    pub width: usize,
    pub depth: usize,
}

#[derive(Clone)]
struct Partial {
    chosen: Vec<usize>,
    basis: Basis,
    residual: Vec<f64>,
    /// The squared length of what the basis leaves of each column.
    left: Vec<f64>,
    cost: f64,
    score: f64,
}

/// The best choices of each length, best first, up to the length at which the score stops falling.
pub(super) fn pursue(samples: &Samples, columns: &[Column], target: &[f64], beam: Beam) -> Vec<Vec<Choice>> {
    let lengths: Vec<f64> = columns.iter().map(|column| dot(&column.values, &column.values)).collect();
    let empty = Partial {
        chosen: Vec::new(),
        basis: Basis::default(),
        residual: target.to_vec(),
        left: lengths.clone(),
        cost: 0.0,
        score: f64::INFINITY,
    };
    let (mut partials, mut choices) = (vec![empty], Vec::new());
    while choices.len() < beam.depth.min(samples.most_constants()) {
        let mut steps: Vec<(f64, usize, usize)> = Vec::new();
        for (parent, partial) in partials.iter().enumerate() {
            steps.extend(
                partial.steps(samples, columns, &lengths, beam.width).map(|(score, column)| (score, parent, column)),
            );
        }
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut longer: Vec<Partial> = Vec::new();
        for (_, parent, column) in steps {
            let same =
                |other: &Partial| other.chosen.iter().all(|i| *i == column || partials[parent].chosen.contains(i));
            if longer.len() < beam.width && !longer.iter().any(same) {
                longer.extend(partials[parent].with(samples, columns, column));
            }
        }
        if longer.first().is_none_or(|best| best.score >= partials[0].score) {
            break;
        }
        choices.push(longer.iter().map(|partial| partial.choice(target)).collect());
        partials = longer;
    }
    choices
}

impl Partial {
    /// The `count` best columns to add, with the score that each would give.
    fn steps(
        &self,
        samples: &Samples,
        columns: &[Column],
        lengths: &[f64],
        count: usize,
    ) -> impl Iterator<Item = (f64, usize)> {
        let squares = dot(&self.residual, &self.residual);
        let open = (0..columns.len()).filter(|&index| self.left[index] > CANCELLED * lengths[index]);
        let step = |index: usize| {
            let gain = dot(&columns[index].values, &self.residual).powi(2) / self.left[index];
            (samples.score((squares - gain).max(0.0), self.cost + columns[index].cost), index)
        };
        let mut steps: Vec<(f64, usize)> = open.map(step).collect();
        if count < steps.len() {
            steps.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
        }
        steps.into_iter().take(count)
    }

    fn with(&self, samples: &Samples, columns: &[Column], index: usize) -> Option<Self> {
        let mut next = self.clone();
        let direction = next.basis.push(columns[index].values.clone()).then(|| next.basis.directions.last())??;
        add_scaled(&mut next.residual, -dot(direction, &self.residual), direction);
        next.left.iter_mut().zip(columns).for_each(|(left, column)| *left -= dot(direction, &column.values).powi(2));
        next.left[index] = 0.0;
        next.chosen.push(index);
        next.cost += columns[index].cost;
        next.score = samples.score(dot(&next.residual, &next.residual), next.cost);
        Some(next)
    }

    fn choice(&self, target: &[f64]) -> Choice {
        let coefficients = self.basis.coefficients(self.basis.deflate(&mut target.to_vec()));
        Choice { terms: coefficients.into_iter().zip(self.chosen.iter().copied()).collect() }
    }
}
