//! The regression problem, and how formulas are judged on it.

use crate::expr::VarId;
use crate::numeric::spread;

/// Rows of the form `target[r] ≈ Σ kernel[r][q] * f(variables at node (r, q))`.
///
/// They are weighted so that a root mean square residual of 1 is the tolerance. Every number is finite.
#[derive(Debug, Clone)]
pub(super) struct Samples {
    pub nodes_per_row: usize,
    /// Each variable's value at each node, row after row.
    pub variables: Vec<(VarId, Vec<f64>)>,
    /// The weight of each node.
    pub kernel: Vec<f64>,
    /// The left side of each row.
    pub target: Vec<f64>,
    /// Whether the rows are free of noise, so that the true formula is within the tolerance.
    pub exact: bool,
}

impl Samples {
    pub fn rows(&self) -> usize {
        self.target.len()
    }

    pub fn values(&self, id: VarId) -> &[f64] {
        &self
            .variables
            .iter()
            .find(|(variable, _)| *variable == id)
            .expect("formulas read only the domain's variables")
            .1
    }

    /// At most `most` rows, spread evenly. `seed` decides which.
    pub fn subset(&self, most: usize, seed: u64) -> Self {
        let shift = if self.rows() > most { (seed % self.rows() as u64) as usize } else { 0 };
        let rows = spread(self.rows(), most).map(|row| (row + shift) % self.rows());
        let width = self.nodes_per_row;
        let nodes = |all: &[f64]| rows.clone().flat_map(|row| &all[row * width..][..width]).copied().collect();
        Self {
            nodes_per_row: width,
            exact: self.exact,
            variables: self.variables.iter().map(|(id, values)| (*id, nodes(values))).collect(),
            kernel: nodes(&self.kernel),
            target: rows.clone().map(|row| self.target[row]).collect(),
        }
    }

    /// Writes to `column` the sum of `weights` times `values` over each row's nodes.
    pub fn fill_column(&self, column: &mut Vec<f64>, weights: &[f64], values: &[f64]) {
        // Widths that are known to the compiler make this, the innermost loop of a search, several times faster.
        fn sums<const WIDTH: usize>(column: &mut Vec<f64>, weights: &[f64], values: &[f64]) {
            let rows = weights.as_chunks::<WIDTH>().0.iter().zip(values.as_chunks::<WIDTH>().0);
            column.extend(rows.map(|(weights, values)| weights.iter().zip(values).map(|(w, x)| w * x).sum::<f64>()));
        }
        column.clear();
        match self.nodes_per_row {
            1 => sums::<1>(column, weights, values),
            2 => sums::<2>(column, weights, values),
            4 => sums::<4>(column, weights, values),
            width => {
                column.extend(weights.chunks(width).zip(values.chunks(width)).map(|(w, x)| crate::numeric::dot(w, x)))
            }
        }
    }

    pub fn column(&self, weights: &[f64], values: &[f64]) -> Vec<f64> {
        let mut column = Vec::new();
        self.fill_column(&mut column, weights, values);
        column
    }

    /// The description length of a formula of this `cost` that leaves this sum of squared residuals. Lower is better.
    ///
    /// Errors within the tolerance all count alike, so the cheapest formula within it wins.
    pub fn score(&self, squares: f64, cost: f64) -> f64 {
        /// Decides between formulas of equal cost within the tolerance, and nothing else.
        const TIE_BREAK: f64 = 0.1;
        let variance = squares / self.rows() as f64;
        self.rows() as f64 * variance.max(1.0).ln() + self.price() * cost + TIE_BREAK * variance.min(1.0)
    }

    /// What one unit of cost adds to the score: the price of a constant in the Bayesian information criterion. A term
    /// costs three units or more, which also pays for having been picked from thousands.
    pub fn price(&self) -> f64 {
        (self.rows() as f64).ln().max(1.0)
    }

    /// With no more constants than this, a formula that fits can't merely be interpolating.
    pub fn most_constants(&self) -> usize {
        (self.rows() / 2).max(1)
    }
}
