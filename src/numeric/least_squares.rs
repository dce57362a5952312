//! Linear least squares on a triangular factor, with selection of the columns that the data supports.

use nalgebra::{DMatrix, DVector};

use super::{dot, least_by};

/// A column that others reproduce to this share of its length adds nothing but rounding error.
const DEPENDENT: f64 = 1e-11;
/// Up to this many columns, the search starts from each in turn. Its cost grows with their fourth power.
const MOST_STARTS: usize = 16;

/// The triangular factor R of a tall matrix. It keeps all that least squares needs, in a size free of the rows.
#[derive(Debug, Clone)]
pub(crate) struct Factor(DMatrix<f64>);

/// A fit of one column by others.
#[derive(Debug, Clone)]
pub(crate) struct Solution {
    /// One for each column that was offered. 0 for those left out.
    pub coefficients: Vec<f64>,
    /// Their standard errors at unit noise.
    pub errors: Vec<f64>,
    /// The sum of squared residuals.
    pub residual: f64,
}

impl Solution {
    pub fn support(&self) -> Vec<usize> {
        (0..self.coefficients.len()).filter(|&i| self.coefficients[i] != 0.0).collect()
    }
}

impl Factor {
    /// By modified Gram-Schmidt, whose R is as accurate as Householder's (Björck and Paige 1992). It passes over the
    /// many columns that are 0 in one piece of a fit, and is several times as fast as nalgebra's `qr` on tall matrices.
    pub fn of(mut matrix: DMatrix<f64>) -> Self {
        let (rows, columns) = matrix.shape();
        let (mut factor, mut rest) = (DMatrix::zeros(columns, columns), matrix.as_mut_slice());
        for i in 0..columns {
            let (column, later) = std::mem::take(&mut rest).split_at_mut(rows);
            let square = dot(column, column);
            for (j, other) in later.chunks_exact_mut(rows.max(1)).enumerate().filter(|_| square > f64::MIN_POSITIVE) {
                let share = dot(column, other) / square;
                if share != 0.0 {
                    other.iter_mut().zip(&*column).for_each(|(other, own)| *other -= share * own);
                    factor[(i, i + 1 + j)] = share * square.sqrt();
                }
            }
            (factor[(i, i)], rest) = (square.sqrt(), later);
        }
        Self(factor)
    }

    /// The factor of all the rows of `parts`, which have `columns` columns.
    pub fn stack(columns: usize, parts: &[Factor]) -> Self {
        Self::of(DMatrix::from_fn(parts.len() * columns, columns, |i, j| parts[i / columns].0[(i % columns, j)]))
    }

    pub fn matrix(&self) -> &DMatrix<f64> {
        &self.0
    }

    /// The sum of the squares of the last column.
    pub fn squares(&self) -> f64 {
        self.0.column(self.0.ncols() - 1).norm_squared()
    }

    /// Adds a row which says, with this weight, that the coefficient of `column` for the last column is `value`.
    pub fn observe(&mut self, column: usize, weight: f64, value: f64) {
        let size = self.0.ncols();
        let mut row = vec![0.0; size];
        (row[column], row[size - 1]) = (weight, weight * value);
        // Givens rotations clear it from the left.
        for i in column..size {
            let length = self.0[(i, i)].hypot(row[i]);
            if row[i] != 0.0 && length.is_finite() {
                let (cos, sin) = (self.0[(i, i)] / length, row[i] / length);
                for (j, new) in row.iter_mut().enumerate().skip(i) {
                    let old = self.0[(i, j)];
                    (self.0[(i, j)], *new) = (cos * old + sin * *new, cos * *new - sin * old);
                }
            }
        }
    }

    /// Holds each column but the last, and the `spared` before it, towards 0, so that none of them is singular.
    pub fn damped(&self, spared: usize, damping: f64) -> Self {
        let mut damped = self.clone();
        for column in 0..self.0.ncols() - 1 - spared {
            let length = self.0.column(column).norm();
            damped.observe(column, if length > 0.0 { damping * length } else { 1.0 }, 0.0);
        }
        damped
    }

    /// The same with these multiples of the first columns taken from the last.
    pub fn shifted(&self, coefficients: &[f64]) -> Self {
        let (mut shifted, last) = (self.clone(), self.0.ncols() - 1);
        for (column, coefficient) in coefficients.iter().enumerate().filter(|(_, coefficient)| **coefficient != 0.0) {
            shifted.0.column_mut(last).axpy(-coefficient, &self.0.column(column), 1.0);
        }
        shifted
    }

    /// The factor of the other columns, once the first `count` are fitted freely.
    pub fn without_leading(&self, count: usize) -> Self {
        Self(self.0.view_range(count.., count..).into_owned())
    }

    /// The sum of squared residuals of `target` with these coefficients on the first columns.
    pub fn residual(&self, coefficients: &[f64], target: usize) -> f64 {
        let fitted = self.0.columns(0, coefficients.len()) * DVector::from_column_slice(coefficients);
        (self.0.column(target) - fitted).norm_squared()
    }

    /// Fits `target` by those of the first `columns` columns that `support` lists, leaving out dependent ones.
    pub fn solve(&self, columns: usize, support: &[usize], target: usize) -> Solution {
        let mut basis = Basis::new(self, columns, target);
        for &column in support {
            if basis.gain(column).is_some() {
                basis.add(column);
            }
        }
        basis.solution()
    }

    /// Fits `target` by all of the first `columns` columns.
    pub fn solve_all(&self, columns: usize, target: usize) -> Solution {
        self.solve(columns, &(0..columns).collect::<Vec<_>>(), target)
    }

    /// Fits `target` so that the residual plus the `prices` of the columns used is about as small as can be.
    ///
    /// Forward selection goes astray among correlated columns, and backward elimination among dependent ones, so
    /// both are tried.
    pub fn solve_sparse(&self, prices: &[f64], target: usize) -> Solution {
        let empty = Basis::new(self, prices.len(), target);
        let mut full = empty.clone();
        full.grow(prices, f64::NEG_INFINITY);
        let enough = full.residual() + prices.iter().copied().fold(f64::INFINITY, f64::min);
        let starts = (0..prices.len()).filter(|&column| prices.len() <= MOST_STARTS && empty.gain(column).is_some());
        let forward = std::iter::once(None).chain(starts.map(Some)).map(|start| {
            let mut basis = empty.clone();
            start.into_iter().for_each(|column| basis.add(column));
            basis.grow(prices, enough);
            basis.pruned(prices)
        });
        let mut supports: Vec<Vec<usize>> = forward.chain([full.pruned(prices)]).collect();
        supports.sort();
        supports.dedup();
        let solutions = supports.iter().map(|support| self.solve(prices.len(), support, target));
        let total = |fit: &Solution| fit.residual + fit.support().iter().map(|&i| prices[i]).sum::<f64>();
        least_by(solutions, total).unwrap_or_else(|| empty.solution())
    }
}

/// Modified Gram-Schmidt over a growing set of chosen columns. The target is the last column.
#[derive(Clone)]
struct Basis {
    /// What is left of each column once the chosen ones are projected out.
    rest: DMatrix<f64>,
    /// Row `i` holds each column's component along the `i`th chosen direction.
    along: DMatrix<f64>,
    lengths: Vec<f64>,
    chosen: Vec<usize>,
}

impl Basis {
    fn new(factor: &Factor, columns: usize, target: usize) -> Self {
        let mut rest = factor.0.columns(0, columns).into_owned().insert_column(columns, 0.0);
        rest.set_column(columns, &factor.0.column(target));
        let lengths = rest.column_iter().map(|column| column.norm()).collect();
        Self { rest, along: DMatrix::zeros(columns, columns + 1), lengths, chosen: Vec::new() }
    }

    fn target(&self) -> usize {
        self.rest.ncols() - 1
    }

    fn residual(&self) -> f64 {
        self.rest.column(self.target()).norm_squared()
    }

    /// How much adding `column` lowers the residual, unless it is dependent on the chosen ones.
    fn gain(&self, column: usize) -> Option<f64> {
        let (rest, length) = (self.rest.column(column), self.rest.column(column).norm());
        (length > DEPENDENT * self.lengths[column])
            .then(|| (rest.dot(&self.rest.column(self.target())) / length).powi(2))
    }

    fn add(&mut self, column: usize) {
        let direction = self.rest.column(column).normalize();
        for (j, mut rest) in self.rest.column_iter_mut().enumerate() {
            let component = direction.dot(&rest);
            self.along[(self.chosen.len(), j)] = component;
            rest.axpy(-component, &direction, 1.0);
        }
        self.rest.column_mut(column).fill(0.0);
        self.chosen.push(column);
    }

    /// Adds the most useful column until the residual is `enough`, or no independent column is left.
    fn grow(&mut self, prices: &[f64], enough: f64) {
        while self.residual() > enough {
            let gains = (0..prices.len()).filter_map(|column| Some((column, self.gain(column)?)));
            let Some((column, _)) = least_by(gains, |(column, gain)| prices[*column] - gain) else { break };
            self.add(column);
        }
    }

    /// The chosen columns' coefficients, and the inverse of their triangular factor.
    fn invert(&self) -> (DVector<f64>, DMatrix<f64>) {
        let count = self.chosen.len();
        let factor = DMatrix::from_fn(count, count, |i, j| self.along[(i, self.chosen[j])]);
        let mut coefficients = self.along.column(self.target()).rows(0, count).into_owned();
        let mut inverse = DMatrix::identity(count, count);
        factor.solve_upper_triangular_mut(&mut coefficients);
        factor.solve_upper_triangular_mut(&mut inverse);
        (coefficients, inverse)
    }

    fn solution(&self) -> Solution {
        let (found, inverse) = self.invert();
        let (mut coefficients, mut errors) = (vec![0.0; self.target()], vec![0.0; self.target()]);
        for (i, &column) in self.chosen.iter().enumerate() {
            (coefficients[column], errors[column]) = (found[i], inverse.row(i).norm());
        }
        Solution { coefficients, errors, residual: self.residual() }
    }

    /// The chosen columns, in order, that are left once each that is not worth its price is removed.
    fn pruned(&self, prices: &[f64]) -> Vec<usize> {
        let (mut coefficients, inverse) = self.invert();
        let mut influence = inverse.transpose();
        let mut kept: Vec<usize> = (0..self.chosen.len()).collect();
        loop {
            let surplus =
                |i: usize| coefficients[i].powi(2) / influence.column(i).norm_squared() - prices[self.chosen[i]];
            let Some(worst) = least_by(kept.iter().copied(), |&i| surplus(i)).filter(|&i| surplus(i) < 0.0) else {
                break;
            };
            kept.retain(|&i| i != worst);
            let removed = influence.column(worst).into_owned();
            for &i in &kept {
                let share = influence.column(i).dot(&removed) / removed.norm_squared();
                coefficients[i] -= share * coefficients[worst];
                influence.column_mut(i).axpy(-share, &removed, 1.0);
            }
        }
        let mut support: Vec<usize> = kept.into_iter().map(|i| self.chosen[i]).collect();
        support.sort_unstable();
        support
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sparsest_fit_is_found_among_dependent_columns_of_any_scale() {
        let row = |x: f64| [1e9, x, 1e-9 * x * x, 2.0 + x, x.sin(), 3.0 * (2.0 + x) - 0.5 * x * x];
        let factor = Factor::of(DMatrix::from_fn(40, 6, |i, j| row(i as f64 / 10.0)[j]));
        let fit = factor.solve_sparse(&[1e-12; 5], 5);
        assert_eq!(fit.support(), [2, 3]);
        assert!((fit.coefficients[2] / -5e8 - 1.0).abs() < 1e-9 && (fit.coefficients[3] - 3.0).abs() < 1e-9);
    }
}
