//! What the traces leave open about fitted parameters.

use nalgebra::DMatrix;

use super::shooting::Interval;
use super::stage::{Fitter, Stage};
use crate::numeric::dot;
use crate::numeric::least_squares::Factor;
use crate::numeric::residuals::{BEND, Residuals};

/// A direction is undetermined if its standard error is above this share of the parameters' sizes.
const LOOSE: f64 = 0.25;
/// So is one whose singular value is below this share of the largest, which is the error of the sensitivities.
const SINGULAR: f64 = 1e-7;
/// A parameter takes part in such a direction if it has this share of the largest component.
const INVOLVED: f64 = 0.05;
/// It must also move along it by this share of its own size, or the traces determine it well enough.
const MOVES: f64 = 0.1;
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
        let factor = self.solve(&without_priors(stage), |solver| solver.reduced(&stage.solution, self.free).0);
        let count = self.free.len();
        let is_level = |column: &usize| factor.matrix().column(*column).iter().all(|entry| *entry == 0.0);
        let (level, smooth): (Vec<usize>, Vec<usize>) = (0..count).partition(is_level);
        let mut found = Uncertainty { standard_errors: vec![None; self.ranges.len()], undetermined: Vec::new() };
        let inflation = inflation(&stage.solution.residuals);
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
            for k in (0..singular.len()).filter(is_loose) {
                let least = (INVOLVED * directions.row(k).amax()).max(MOVES * singular[k].min(1.0 / LOOSE));
                let involved = (0..indices.len()).filter(|&j| directions[(k, j)].abs() > least);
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
        found.undetermined.retain(|group| !group.is_empty());
        found.undetermined.sort();
        found
    }

    /// The standard error of one of the first interval's unknowns, if the traces determine it.
    pub fn error_of_start(&self, stage: &Stage, unknown: usize) -> Option<f64> {
        let blocks = self.solve(&without_priors(stage), |solver| solver.reduced(&stage.solution, self.free).1);
        let (first, shared) = (blocks[0].matrix(), self.free.len() + 1);
        let others = blocks[1..].iter().map(|block| block.without_leading(block.matrix().ncols() - shared));
        let mut both = first.clone().insert_rows(0, shared, 0.0);
        let evidence = Factor::stack(shared, &others.collect::<Vec<_>>());
        both.view_mut((0, first.ncols() - shared), (shared, shared)).copy_from(evidence.matrix());
        let error = Factor::of(both).solve_all(first.ncols() - 1, first.ncols() - 1).errors[unknown];
        let size = self.engine.sizes[stage.intervals[0].unknowns[unknown].id.0];
        Some(error * inflation(&stage.solution.residuals)).filter(|error| *error > 0.0 && *error < size)
    }
}

/// The factor on standard errors for residuals that are correlated.
///
/// The redundancy comes from sums over batches of rows, and so misses the correlation between the batches. That is
/// taken as of first order, which is the prewhitening of Andrews and Monahan (1992).
fn inflation(residuals: &Residuals) -> f64 {
    /// About as many batches as the redundancy's longest.
    const BATCHES: usize = 40;
    /// Beyond this correlation, so few batches can't tell how much further it reaches.
    const MOST_CORRELATION: f64 = 0.7;
    let correlation = |signal: usize| {
        let limit = BEND * residuals.scales[signal];
        let all: Vec<f64> = residuals.of(signal).filter(|r| r.is_finite()).map(|r| r.clamp(-limit, limit)).collect();
        let sums: Vec<f64> = all.chunks(all.len().div_ceil(BATCHES).max(1)).map(|batch| batch.iter().sum()).collect();
        sums.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / dot(&sums, &sums)
    };
    let redundancy = residuals.redundancy();
    let signals = (0..residuals.scales.len()).filter(|_| redundancy > 1.0);
    let correlation = signals.map(correlation).fold(0.0, f64::max).min(MOST_CORRELATION);
    (redundancy * (1.0 + correlation) / (1.0 - correlation)).sqrt()
}

fn without_priors(stage: &Stage) -> Vec<Interval> {
    let mut intervals = stage.intervals.clone();
    let priors = intervals.iter_mut().flat_map(|interval| &mut interval.unknowns).flat_map(|each| &mut each.prior);
    priors.for_each(|prior| prior.spread *= WIDENING);
    intervals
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
