//! Searches along one parameter without derivatives.
//!
//! A threshold that no run reaches has no sensitivity, and nor has one that is only checked at rows.

use super::stage::{Fitter, Stage};
use crate::numeric::least_by;
use crate::numeric::solver::Solution;

/// The values that one round tries. The next round spans the two beside the best.
const POINTS: usize = 9;
/// A value must lower the cost by this many times what one independent sample could: three standard deviations.
const SIGNIFICANT: f64 = 9.0;
/// These halvings place the end of a plateau to a millionth of the range.
const HALVINGS: usize = 20;

impl Fitter<'_, '_> {
    /// The least and the greatest coordinate that a scan tries.
    fn extent(&self, index: usize, value: f64) -> [f64; 2] {
        let range = self.ranges[index];
        let (here, reach) = (range.coordinate(value), range.reach());
        let is_open = !(range.high - range.low).is_finite();
        let crossed = is_open.then(|| self.crossed_between(index)).flatten();
        if let Some(ends) = crossed.filter(|[least, most]| value < *least || value > *most) {
            return ends.map(|end| range.coordinate(end.clamp(range.low, range.high)));
        }
        let [low, high] = [range.low, range.high].map(|bound| range.coordinate(bound));
        if (high - low).is_finite() { [low, high] } else { [(here - reach).max(low), (here + reach).min(high)] }
    }

    /// The solution with one parameter at another coordinate, and its cost.
    fn with(&self, stage: &Stage, index: usize, coordinate: f64) -> (Solution, f64) {
        let mut values = stage.solution.parameters.clone();
        values[index] = self.ranges[index].value(coordinate);
        self.solve(&stage.intervals, |solver| {
            let solution = solver.begin(values, stage.solution.starts.clone());
            let cost = solver.cost(&solution, &stage.solution.residuals.scales);
            (solution, cost)
        })
    }

    fn cost(&self, stage: &Stage) -> f64 {
        self.solve(&stage.intervals, |solver| solver.cost(&stage.solution, &stage.solution.residuals.scales))
    }

    /// Tries each erratic parameter across its range, in ever finer `rounds`. Says whether one moved.
    pub fn scan(&self, stage: &mut Stage, rounds: usize) -> bool {
        let mut moved = false;
        for &index in self.free.iter().filter(|index| self.ranges[**index].is_erratic) {
            let [mut low, mut high] = self.extent(index, stage.solution.parameters[index]);
            for _ in 0..rounds {
                let (step, bar) = ((high - low) / POINTS as f64, SIGNIFICANT * stage.solution.residuals.redundancy());
                let trials = (0..POINTS).map(|point| self.with(stage, index, low + (point as f64 + 0.5) * step));
                if let Some((best, _)) =
                    least_by(trials, |(_, cost)| *cost).filter(|(_, cost)| cost + bar < self.cost(stage))
                {
                    (stage.solution, moved) = (best, true);
                }
                let here = self.ranges[index].coordinate(stage.solution.parameters[index]);
                (low, high) = (here - step, here + step);
            }
        }
        moved
    }

    /// The values of a parameter between which the cost is as good as level. `None` for an end that is never found.
    pub fn plateau(&self, stage: &Stage, index: usize) -> [Option<f64>; 2] {
        let (range, value) = (self.ranges[index], stage.solution.parameters[index]);
        let bar = self.cost(stage) + SIGNIFICANT * stage.solution.residuals.redundancy();
        self.extent(index, value).map(|mut outside| {
            let mut inside = range.coordinate(value);
            (self.with(stage, index, outside).1 > bar).then(|| {
                for _ in 0..HALVINGS {
                    let middle = inside.midpoint(outside);
                    *(if self.with(stage, index, middle).1 > bar { &mut outside } else { &mut inside }) = middle;
                }
                range.value(inside)
            })
        })
    }
}
