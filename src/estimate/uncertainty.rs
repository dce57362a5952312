//! What the traces leave open about fitted parameters.

use nalgebra::DMatrix;

use super::shooting::Interval;
use super::stage::{Fitter, Stage};

/// A direction is undetermined if its standard error is above this share of the parameters' sizes.
const LOOSE: f64 = 0.25;
/// So is one whose singular value is below this share of the largest, which is the error of the sensitivities.
const SINGULAR: f64 = 1e-7;
/// A parameter takes part in such a direction if it has this share of the largest component.
const INVOLVED: f64 = 0.05;
/// The priors on the starts only steady the fit. They are widened by this factor, so as not to pass for evidence.
const WIDENING: f64 = 1e3;

/// The standard errors of the free parameters, and the groups of those that the traces do not determine.
#[derive(Debug, Clone, Default)]
pub(crate) struct Uncertainty {
    /// One for each parameter. `None` if it is not fitted, or not determined.
    pub standard_errors: Vec<Option<f64>>,
    /// Parameters that can make up for each other, by index. One alone has too little effect.
    pub undetermined: Vec<Vec<usize>>,
}

impl Fitter<'_, '_> {
    /// The uncertainty of a stage that has converged. A threshold that the rows only bracket is moved to the middle.
    pub fn uncertainty(&self, stage: &mut Stage) -> Uncertainty {
        let mut intervals: Vec<Interval> = stage.intervals.clone();
        let priors = intervals.iter_mut().flat_map(|interval| &mut interval.unknowns).flat_map(|each| &mut each.prior);
        priors.for_each(|prior| prior.spread *= WIDENING);
        let factor = self.solve(&intervals, |solver| solver.reduced(&stage.solution, self.free).0);
        let count = self.free.len();
        let is_level = |column: &usize| factor.matrix().column(*column).iter().all(|entry| *entry == 0.0);
        let (level, smooth): (Vec<usize>, Vec<usize>) = (0..count).partition(is_level);
        let mut found = Uncertainty { standard_errors: vec![None; self.ranges.len()], undetermined: Vec::new() };
        let inflation = stage.solution.residuals.redundancy().sqrt();
        let (indices, values): (Vec<usize>, _) =
            (smooth.iter().map(|column| self.free[*column]).collect(), &stage.solution.parameters);
        // A size that is unknown beforehand is that of the fitted value.
        let size = |index: usize| match self.ranges[index] {
            range if range.is_erratic || range.low > 0.0 || (range.high - range.low).is_finite() => range.reach(),
            range => range.reach().min(2.0 * values[index].abs()).max(values[index].abs()),
        };
        if !indices.is_empty() {
            let scaled = DMatrix::from_fn(count, indices.len(), |i, j| {
                factor.matrix()[(i, smooth[j])] * size(indices[j]) / inflation
            });
            let svd = scaled.svd(false, true);
            let (singular, directions) = (svd.singular_values, svd.v_t.expect("it was asked for"));
            let is_loose = |k: &usize| singular[*k] < (1.0 / LOOSE).max(SINGULAR * singular.max());
            for direction in (0..singular.len()).filter(is_loose).map(|k| directions.row(k)) {
                let involved = (0..indices.len()).filter(|&j| direction[j].abs() > INVOLVED * direction.amax());
                found.join(involved.map(|j| indices[j]).collect());
            }
            for (j, &index) in indices.iter().enumerate() {
                let floor = SINGULAR * singular.max();
                let variance: f64 =
                    (0..singular.len()).map(|k| (directions[(k, j)] / singular[k].max(floor)).powi(2)).sum();
                let error = variance.sqrt() * size(index) * self.ranges[index].stretch(values[index]);
                found.standard_errors[index] = Some(error).filter(|error| error.is_finite() && variance.sqrt() < 1.0);
            }
        }
        for index in level.into_iter().map(|column| self.free[column]) {
            match self.ranges[index].is_erratic.then(|| self.plateau(stage, index)) {
                Some([Some(low), Some(high)]) => {
                    stage.solution.parameters[index] = low.midpoint(high);
                    found.standard_errors[index] = Some((high - low) / 12f64.sqrt());
                }
                _ => found.undetermined.push(vec![index]),
            }
        }
        found.undetermined.sort();
        found
    }
}

impl Uncertainty {
    /// Adds a group, and merges it with those that share a member.
    fn join(&mut self, mut group: Vec<usize>) {
        let members = group.clone();
        group.extend(
            self.undetermined.extract_if(.., |other| other.iter().any(|index| members.contains(index))).flatten(),
        );
        group.sort_unstable();
        group.dedup();
        self.undetermined.push(group);
    }
}
