//! An orthonormal basis that grows by a column at a time: least squares for the small fits inside a search.

use crate::numeric::dot;

/// A column that the basis reproduces to this share of its length adds nothing but rounding error.
const DEPENDENT: f64 = 1e-10;
/// A difference of squared lengths below this share of the larger is rounding error.
pub(super) const CANCELLED: f64 = 1e-14;

/// `to += factor * values`.
pub(super) fn add_scaled(to: &mut [f64], factor: f64, values: &[f64]) {
    to.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// Modified Gram-Schmidt.
#[derive(Debug, Clone, Default)]
pub(super) struct Basis {
    pub directions: Vec<Vec<f64>>,
    /// For each column, its components along the directions up to its own.
    triangle: Vec<Vec<f64>>,
}

impl Basis {
    /// Removes from `column` its component along each direction, and returns those.
    pub fn deflate(&self, column: &mut [f64]) -> Vec<f64> {
        let remove = |direction: &Vec<f64>| {
            let component = dot(direction, column);
            add_scaled(column, -component, direction);
            component
        };
        self.directions.iter().map(remove).collect()
    }

    /// Adds a column, unless it depends on the others or is not finite.
    pub fn push(&mut self, mut column: Vec<f64>) -> bool {
        let length = dot(&column, &column).sqrt();
        let mut components = self.deflate(&mut column);
        let rest = dot(&column, &column).sqrt();
        let independent = rest > DEPENDENT * length;
        if independent {
            column.iter_mut().for_each(|x| *x *= rest.recip());
            components.push(rest);
            self.directions.push(column);
            self.triangle.push(components);
        }
        independent
    }

    /// The coefficients of the columns whose sum has these components.
    pub fn coefficients(&self, mut components: Vec<f64>) -> Vec<f64> {
        for (index, column) in self.triangle.iter().enumerate().rev() {
            components[index] /= column[index];
            let coefficient = components[index];
            add_scaled(&mut components[..index], -coefficient, column);
        }
        components
    }

    /// The variance of each column's coefficient at unit noise.
    pub fn variances(&self) -> Vec<f64> {
        let count = self.triangle.len();
        let mut variances = vec![0.0; count];
        for direction in 0..count {
            let unit = (0..count).map(|index| f64::from(index == direction)).collect();
            variances.iter_mut().zip(self.coefficients(unit)).for_each(|(sum, entry)| *sum += entry * entry);
        }
        variances
    }
}
