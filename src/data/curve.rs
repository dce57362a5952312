//! How an input behaves between two rows.

/// An input from one row to the next, as coefficients of the time since the row, constant first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cubic(pub [f64; 4]);

/// The stencil nearer the interval is the more accurate, so it is kept unless the other bends this much less.
const OFF_CENTRE_GAIN: f64 = 4.0;

impl Cubic {
    /// The input between `row` and the next row. After the last row it is constant.
    ///
    /// A smooth input follows the cubic through four neighbouring rows. They are chosen on the side that bends
    /// less (ENO; Harten et al. 1987), so that a step or a corner does not ring into the intervals beside it.
    pub fn between(time: &[f64], samples: &[f64], row: usize, held: bool) -> Self {
        if held || row + 1 >= time.len() || time[row + 1] <= time[row] {
            return Self([samples[row], 0.0, 0.0, 0.0]);
        }
        let slope = |i: usize| (samples[i + 1] - samples[i]) / (time[i + 1] - time[i]);
        let second = |i: usize| (slope(i + 1) - slope(i)) / (time[i + 2] - time[i]);
        let third = |i: usize| (second(i + 1) - second(i)) / (time[i + 3] - time[i]);
        // Stencils past an end, or across a repeated time, don't exist.
        let stencil = |first: Option<usize>, rows: usize, difference: &dyn Fn(usize) -> f64| {
            first.filter(|first| first + rows <= time.len()).map(|i| (i, difference(i))).filter(|(_, d)| d.is_finite())
        };
        let pick = |near: Option<(usize, f64)>, far: Option<(usize, f64)>, gain: f64| match (near, far) {
            (Some(near), Some(far)) if near.1.abs() > gain * far.1.abs() => Some(far),
            _ => near.or(far),
        };
        let Some((first, d2)) = pick(stencil(row.checked_sub(1), 3, &second), stencil(Some(row), 3, &second), 1.0)
        else {
            return Self([samples[row], slope(row), 0.0, 0.0]);
        };
        let (left, right) = (stencil(first.checked_sub(1), 4, &third), stencil(Some(first), 4, &third));
        let (near, far, added) = if first < row { (right, left, first) } else { (left, right, row + 2) };
        let d3 = pick(near, far, OFF_CENTRE_GAIN).map_or(0.0, |(_, d3)| d3);
        // Newton's form on the nodes 0, h and g, multiplied out.
        let (h, g) = (time[row + 1] - time[row], time[added] - time[row]);
        Self([samples[row], slope(row) - d2 * h + d3 * h * g, d2 - d3 * (h + g), d3])
    }

    /// The value at `elapsed` after the row.
    #[inline]
    pub fn at(self, elapsed: f64) -> f64 {
        let [a, b, c, d] = self.0;
        a + elapsed * (b + elapsed * (c + elapsed * d))
    }
}
