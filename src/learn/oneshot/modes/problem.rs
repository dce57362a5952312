//! The regression problem of a whole spec on one grid, and the calibration of ε.

use std::ops::Range;

use rayon::prelude::*;

use crate::expr::{Expr, Program, VarId};
use crate::learn::oneshot::linear::Linear;
use crate::learn::oneshot::regressor::{Formula, Regressor};
use crate::learn::oneshot::search::PRECISIONS;
use crate::learn::oneshot::symbolic::SymbolicRegressor;
use crate::learn::prepare::{Data, Grid, TOLERANCE_IN_SIGMAS, WeakRows, read_by};
use crate::numeric::{quantile, spread};
use crate::spec::Domain;

/// More weak-form rows than this improve a fit too little to be worth their time. All are still checked.
const MOST_FITTED: usize = 2000;
/// Weak-form rows that one thread checks at a time.
const SHARE: usize = 4096;
/// The short windows that ε is estimated from.
const WINDOWS: usize = 64;
/// Each has this many more weak-form rows than there are terms.
const FREEDOM: usize = 8;
/// Many windows may hold a switch, so a low quantile of their residuals is taken.
const PURE_SHARE: f64 = 0.15;
/// That quantile of a chi-squared variable with `FREEDOM` degrees of freedom, over its mean.
const PURE_QUANTILE: f64 = 0.51;
/// The estimate from that many windows is within this factor of the truth.
const CHANCE: f64 = 1.3;
/// Neighbours are sought among this many weak-form rows.
const NEIGHBOUR_POOL: usize = 20_000;

/// Targets that share a domain and an order.
pub(in crate::learn::oneshot) struct Group {
    pub targets: Vec<VarId>,
    pub regressor: Box<dyn Regressor>,
}

/// The formulas of each group's targets.
pub(in crate::learn::oneshot) type Flow = Vec<Vec<Formula>>;

/// Splits the spec's `flow` statements into groups.
pub(in crate::learn::oneshot) fn groups(data: &Data) -> Vec<Group> {
    let mut groups = Vec::new();
    for flow in &data.spec.flows {
        let mut targets = flow.targets.clone();
        targets.sort_by_key(|&id| data.order(id));
        for targets in targets.chunk_by(|a, b| data.order(*a) == data.order(*b)) {
            let regressor: Box<dyn Regressor> = match &flow.domain {
                Domain::Linear(terms) => Box::new(Linear::new(data.variables(), terms.clone())),
                Domain::Symbolic(domain) => Box::new(SymbolicRegressor::new(domain)),
            };
            groups.push(Group { targets: targets.to_vec(), regressor });
        }
    }
    groups
}

/// The weak-form rows of every group. A row's cost under a flow is its squared residual, summed over all targets.
pub(in crate::learn::oneshot) struct Problem<'a> {
    pub data: &'a Data,
    pub grid: &'a Grid,
    pub groups: &'a [Group],
    pub weak_rows: Vec<WeakRows<'a>>,
    /// Whether each weak-form row has any weight.
    pub live: Vec<bool>,
    /// The variables that flows may read.
    read: Vec<VarId>,
    /// The weak-form rows at which time repeats. Simulators write an event so, and no flow leads across one.
    events: Vec<usize>,
    /// The share of a typical derivative that flows are held to, if the data is taken to be free of noise.
    pub precision: Option<f64>,
    targets: f64,
    limit: f64,
    inset: usize,
}

impl<'a> Problem<'a> {
    pub fn new(data: &'a Data, grid: &'a Grid, groups: &'a [Group], precision: Option<f64>) -> Self {
        let build = |group: &Group| {
            WeakRows::new(
                data,
                grid,
                group.targets.clone(),
                &read_by(group.regressor.local_terms()),
                precision.unwrap_or(PRECISIONS[0]),
            )
        };
        let weak_rows: Vec<WeakRows> = groups.par_iter().map(build).collect();
        let mut live: Vec<bool> =
            (0..grid.samples()).map(|i| weak_rows.iter().any(|weak_rows| weak_rows.weights[i] > 0.0)).collect();
        let read = read_by(&groups.iter().flat_map(|group| group.regressor.local_terms()).cloned().collect::<Vec<_>>());
        let later = grid.traces.iter().flat_map(|trace| trace.clone().skip(1)).filter(|_| !data.is_discrete());
        let events: Vec<usize> = later.filter(|&i| grid.time()[i] == grid.time()[i - 1]).collect();
        events.iter().for_each(|&weak_row| live[weak_row] = true);
        let targets = groups.iter().map(|group| group.targets.len()).sum::<usize>() as f64;
        let limit = (targets.sqrt() + TOLERANCE_IN_SIGMAS - 1.0).powi(2);
        let inset = if data.is_discrete() { 0 } else { data.depth() };
        Self { data, grid, groups, weak_rows, live, read, events, precision, targets, limit, inset }
    }

    /// The number of targets, which is a weak-form row's mean cost under its own flow.
    pub fn targets(&self) -> f64 {
        self.targets
    }

    /// The cost of a weak-form row that is just within ε.
    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// Whether the weak-form rows are as accurate as a solver, and are held to that.
    pub fn is_exact(&self) -> bool {
        self.precision.is_some()
            && self.weak_rows.iter().flat_map(|weak_rows| &weak_rows.levels).all(|level| level.exact)
    }

    /// How many weak-form rows at each end of a run may hold part of a switch unnoticed.
    pub fn inset(&self) -> usize {
        self.inset
    }

    /// A run without its ends. A weak-form row there may hold a little of a switch, and lie so far from the rest that a
    /// spare term fits it.
    pub fn core(&self, run: &Range<usize>) -> Range<usize> {
        let inset = self.inset().min((run.len() - 1) / 3);
        run.start + inset..run.end - inset
    }

    /// The most terms that one target may have.
    pub fn most_terms(&self) -> usize {
        self.groups.iter().map(|group| group.regressor.local_terms().len()).max().unwrap_or(0)
    }

    pub fn read(&self) -> &[VarId] {
        &self.read
    }

    /// For each signal, the noise in its rows that short windows leave unexplained, and that as a multiple of the
    /// error that its weak-form rows expect.
    pub fn local_noise(&self) -> Vec<Vec<(f64, f64)>> {
        let of_group = |(group, weak_rows): (&Group, &WeakRows)| {
            let linear = Linear::new(self.data.variables(), group.regressor.local_terms().to_vec());
            let length = group.regressor.local_terms().len() + FREEDOM;
            let usable: Vec<usize> = (0..self.grid.samples()).filter(|&i| weak_rows.weights[i] > 0.0).collect();
            let starts: Vec<usize> = spread((usable.len() + 1).saturating_sub(length), WINDOWS).collect();
            let ratios = |window: &(dyn Fn(usize) -> Vec<usize> + Sync)| -> Vec<f64> {
                let factors: Vec<_> =
                    starts.par_iter().map(|&start| linear.factor(weak_rows, &window(start))).collect();
                let ratio = |target: usize| {
                    let each = factors.iter().map(|(factor, rows)| linear.leftover(factor, *rows, target));
                    quantile(each.map(|(sum, freedom)| sum / freedom / PURE_QUANTILE), PURE_SHARE)
                        .map_or(1.0, f64::sqrt)
                };
                (0..group.targets.len()).map(ratio).collect()
            };
            let mut found = ratios(&|start| usable[start..start + length].to_vec());
            if self.data.is_discrete() {
                // The mode may change at every row, so that no window in time is pure.
                let near = ratios(&|start| self.neighbours(&usable, usable[start], length));
                found.iter_mut().zip(near).for_each(|(ratio, near)| *ratio = ratio.min(near));
            }
            found.into_iter().enumerate().map(|(target, ratio)| (weak_rows.sigma_for(target, ratio), ratio)).collect()
        };
        self.groups.iter().zip(&self.weak_rows).map(of_group).collect()
    }

    /// The problem with ε raised wherever the spec gives none and even short windows miss it. `None` if nowhere.
    pub fn calibrated(&self) -> Option<Self> {
        let (data, mut calibrated) = (self.data, None);
        for (group, (weak_rows, found)) in self.weak_rows.iter().zip(self.local_noise()).enumerate() {
            let is_raised = |target: usize| {
                data.tolerance(data.variables().signal(weak_rows.targets[target]).0).is_none()
                    && found[target].1 > CHANCE
            };
            if (0..found.len()).any(is_raised) {
                let sigma =
                    |target: usize| if is_raised(target) { found[target].0 } else { weak_rows.levels[target].sigma };
                let problem = calibrated.get_or_insert_with(|| Self::new(data, self.grid, self.groups, self.precision));
                problem.weak_rows[group].weigh(data, &(0..found.len()).map(sigma).collect::<Vec<_>>());
            }
        }
        calibrated
    }

    /// The `count` weak-form rows among `pool` that are nearest to `centre` in the variables that flows read.
    pub fn neighbours(&self, pool: &[usize], centre: usize, count: usize) -> Vec<usize> {
        let distance = |weak_row: usize| {
            let apart = |id: &VarId| {
                (self.grid.values[id.0][weak_row] - self.grid.values[id.0][centre]) / self.grid.sizes[id.0]
            };
            self.read.iter().map(|id| apart(id).powi(2)).sum::<f64>()
        };
        let mut near: Vec<(f64, usize)> =
            spread(pool.len(), NEIGHBOUR_POOL).map(|i| (distance(pool[i]), pool[i])).collect();
        if count < near.len() {
            near.select_nth_unstable_by(count, |a, b| a.0.total_cmp(&b.0));
        }
        let mut near: Vec<usize> = near.into_iter().take(count).map(|(_, weak_row)| weak_row).collect();
        near.sort_unstable();
        near
    }

    /// The simplest flow that explains the weak-form rows `at`.
    pub fn identify(&self, at: &[usize], known: &[&Flow]) -> Flow {
        self.fit(at, known, |regressor, weak_rows, at, known| regressor.identify(weak_rows, at, known))
    }

    /// The same, but quickly, from flows that nearly explain them.
    pub fn refit(&self, at: &[usize], from: &[&Flow]) -> Flow {
        self.fit(at, from, |regressor, weak_rows, at, from| regressor.refit(weak_rows, at, from))
    }

    fn fit(
        &self,
        at: &[usize],
        hints: &[&Flow],
        fit: impl Fn(&dyn Regressor, &WeakRows, &[usize], &[&[Formula]]) -> Vec<Formula>,
    ) -> Flow {
        let at: Vec<usize> = spread(at.len(), MOST_FITTED).map(|i| at[i]).collect();
        let of_group = |(i, group): (usize, &Group)| {
            let hints: Vec<&[Formula]> = hints.iter().map(|flow| flow[i].as_slice()).collect();
            fit(group.regressor.as_ref(), &self.weak_rows[i], &at, &hints)
        };
        self.groups.iter().enumerate().map(of_group).collect()
    }

    /// The mean cost of the weak-form rows `at` under `flow`.
    pub fn mean_cost(&self, flow: &Flow, at: &[usize]) -> f64 {
        let mut total = 0.0;
        for (weak_rows, formulas) in self.weak_rows.iter().zip(flow) {
            let values: Vec<Expr> = formulas.iter().map(Formula::value).collect();
            let batch = weak_rows.batch(at, &read_by(&values));
            let sides = batch.evaluate(&Program::new(self.grid.values.len(), &values));
            for ((sides, measured), level) in
                sides.chunks(batch.weak_rows().max(1)).zip(&batch.measured).zip(&weak_rows.levels)
            {
                total += sides.iter().zip(measured).map(|(a, b)| ((a - b) / level.scale).powi(2)).sum::<f64>();
            }
        }
        total / at.len().max(1) as f64
    }

    /// The cost of each weak-form row in `range` under `flow`.
    pub fn costs(&self, flow: &Flow, range: Range<usize>) -> Vec<f32> {
        let values: Vec<Vec<Expr>> =
            flow.iter().map(|formulas| formulas.iter().map(Formula::value).collect()).collect();
        let mut costs = vec![0.0; range.len()];
        costs.par_chunks_mut(SHARE).enumerate().for_each(|(share, costs)| {
            for (weak_rows, values) in self.weak_rows.iter().zip(&values) {
                weak_rows.add_costs(values, range.start + share * SHARE, costs);
            }
        });
        self.events
            .iter()
            .filter(|weak_row| range.contains(weak_row))
            .for_each(|weak_row| costs[weak_row - range.start] = f32::MAX);
        costs
    }
}
