//! A set of flows with the best label for every weak-form row, and what that description of the data costs.
//!
//! The total is a description length, in units of squared residual: the costs of the weak-form rows, a price for each
//! change of label, and a price for each flow. Every move of the search is kept only if it lowers the total.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Flow, Problem};
use crate::numeric::spread;

/// Relabelling and refitting settle in a few rounds, or else creep.
const MOST_ROUNDS: usize = 12;
/// A round that gains less than this is not worth another: it is what one free coefficient gains by chance.
const SETTLED: f64 = 2.0;
/// A mode costs as much as this many coefficients besides its own, for the edges that it brings.
const MODE_OVERHEAD: f64 = 2.0;
/// The label of a weak-form row that no flow explains.
const UNEXPLAINED: u8 = u8::MAX;

#[derive(Clone)]
struct Mode {
    flow: Flow,
    costs: Arc<Vec<f32>>,
    /// The runs that the flow was fitted on.
    fitted: Arc<Vec<Range<usize>>>,
}

#[derive(Clone)]
pub(in crate::learn::oneshot) struct Labelling<'a> {
    pub problem: &'a Problem<'a>,
    modes: Vec<Mode>,
    labels: Vec<u8>,
    runs: Vec<Run>,
    /// The price of a change of label.
    switch_price: f64,
    /// Costs are divided by this. It is 1 unless ε is left free, to suit a given number of modes.
    looseness: f64,
    free: bool,
    pub total: f64,
}

/// A longest range of one trace's weak-form rows with one label.
#[derive(Debug, Clone)]
pub(in crate::learn::oneshot) struct Run {
    pub trace: usize,
    pub weak_rows: Range<usize>,
    pub mode: Option<usize>,
}

impl<'a> Labelling<'a> {
    /// No flows, and nothing explained.
    pub fn empty(problem: &'a Problem<'a>) -> Self {
        let switch_price = 0.5 * problem.limit();
        let mut empty = Self {
            problem,
            modes: Vec::new(),
            labels: Vec::new(),
            runs: Vec::new(),
            switch_price,
            looseness: 1.0,
            free: false,
            total: 0.0,
        };
        empty.relabel();
        empty
    }

    /// The same with ε left free: it grows until these flows explain nearly every weak-form row.
    pub fn freed(&self) -> Self {
        let mut freed = Self { free: true, ..self.clone() };
        freed.settle(MOST_ROUNDS);
        freed
    }

    pub fn count(&self) -> usize {
        self.modes.len()
    }

    pub fn flows(&self) -> Vec<&Flow> {
        self.modes.iter().map(|mode| &mode.flow).collect()
    }

    pub fn has_labels_of(&self, other: &Self) -> bool {
        self.labels == other.labels
    }

    pub fn looseness(&self) -> f64 {
        self.looseness
    }

    pub fn label(&self, weak_row: usize) -> Option<usize> {
        (self.labels[weak_row] != UNEXPLAINED).then_some(usize::from(self.labels[weak_row]))
    }

    /// The cost of a weak-form row under a mode, which is at most that of leaving it unexplained.
    pub fn cost(&self, mode: Option<usize>, weak_row: usize) -> f64 {
        let limit = if self.problem.live[weak_row] { self.problem.limit() } else { 0.0 };
        mode.map_or(limit, |mode| (f64::from(self.modes[mode].costs[weak_row]) / self.looseness).min(limit))
    }

    fn runs_of(&self, mode: Option<usize>) -> impl Iterator<Item = &Range<usize>> + Clone {
        self.runs.iter().filter(move |run| run.mode == mode).map(|run| &run.weak_rows)
    }

    /// The live weak-form rows with this label.
    pub fn members(&self, mode: Option<usize>) -> Vec<usize> {
        self.live(self.runs_of(mode).cloned())
    }

    /// The live weak-form rows of a mode, without the ends of its runs.
    pub fn core(&self, mode: usize) -> Vec<usize> {
        self.live(self.runs_of(Some(mode)).map(|run| self.problem.core(run)))
    }

    fn live(&self, runs: impl Iterator<Item = Range<usize>> + Clone) -> Vec<usize> {
        let mut weak_rows = Vec::with_capacity(runs.clone().map(|run| run.len()).sum());
        for run in runs {
            if self.problem.live[run.clone()].contains(&false) {
                weak_rows.extend(run.filter(|&weak_row| self.problem.live[weak_row]));
            } else {
                weak_rows.extend(run);
            }
        }
        weak_rows
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    fn find_runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        for (trace, weak_rows) in self.problem.grid.traces.iter().enumerate() {
            let mut start = weak_rows.start;
            for run in self.labels[weak_rows.clone()].chunk_by(|a, b| a == b) {
                runs.push(Run { trace, weak_rows: start..start + run.len(), mode: self.label(start) });
                start += run.len();
            }
        }
        runs
    }

    /// Whether many weak-form rows come near ε.
    /// True flows leave exact rows far below it, and a patchwork takes all it can.
    pub fn hugs_tolerance(&self) -> bool {
        /// The share of weak-form rows that come near it even so: those at which one flow fades into the next.
        const NEAR_SHARE: f64 = 0.004;
        /// The weak-form rows at each end of a run that are not counted, for each order of the equations.
        const EDGE_DEPTHS: usize = 2;
        // Beside a switch, interpolation is one-sided and errs more.
        let inner = |run: &Run| {
            let inset = (EDGE_DEPTHS * self.problem.inset()).min(run.weak_rows.len() / 4);
            (run.weak_rows.start + inset..run.weak_rows.end - inset).zip(std::iter::repeat(run.mode))
        };
        let costs = self
            .runs
            .iter()
            .filter(|run| run.mode.is_some())
            .flat_map(inner)
            .map(|(weak_row, mode)| self.cost(mode, weak_row));
        let (near, all) =
            costs.fold((0, 0), |(near, all), cost| (near + u32::from(cost > self.problem.targets()), all + 1));
        f64::from(near) > NEAR_SHARE * f64::from(all)
    }

    /// Whether the flows have so many coefficients for the weak-form rows they explain that they would fit anything.
    pub fn is_fragmented(&self) -> bool {
        /// True flows explain at least this many weak-form rows for each coefficient.
        const WEAK_ROWS_A_COEFFICIENT: f64 = 3.0;
        /// True modes come back. A sequence of more than this many, most of which never do, is a patchwork.
        const MOST_UNREPEATED: usize = 20;
        let coefficients = self.modes.iter().map(|mode| self.price(&mode.flow)).sum::<f64>() / self.problem.limit();
        let visits = self.runs().iter().filter(|run| run.mode.is_some()).count();
        WEAK_ROWS_A_COEFFICIENT * coefficients
            > self.labels.iter().filter(|label| **label != UNEXPLAINED).count() as f64
            || (self.count() > MOST_UNREPEATED && 2 * visits < 3 * self.count())
    }

    /// Whether most weak-form rows are explained, and with room to spare.
    pub fn is_sharp(&self) -> bool {
        let (live, unexplained) = (self.problem.live.iter().filter(|live| **live).count(), self.members(None).len());
        2 * unexplained < live && !self.is_fragmented() && !self.hugs_tolerance()
    }

    /// What a flow adds to the total. It must explain more weak-form rows than it has coefficients, to be worth that.
    pub fn price(&self, flow: &Flow) -> f64 {
        let size = |formula: &crate::learn::oneshot::regressor::Formula| formula.terms.len();
        let coefficients = flow.iter().flatten().map(size).sum::<usize>() as f64;
        self.problem.limit() * (MODE_OVERHEAD + coefficients / self.problem.targets())
    }

    /// The labelling without the modes `removed` and with the flows `added`, after one relabelling.
    pub fn edited(&self, removed: &[usize], added: Vec<Flow>) -> Self {
        let mut edited = self.clone();
        edited.modes = (0..self.count()).filter(|i| !removed.contains(i)).map(|i| self.modes[i].clone()).collect();
        edited.modes.extend(added.into_iter().map(|flow| self.mode(flow, Vec::new())));
        edited.relabel();
        edited
    }

    fn mode(&self, flow: Flow, fitted: Vec<Range<usize>>) -> Mode {
        let costs = Arc::new(self.problem.costs(&flow, 0..self.problem.grid.samples()));
        Mode { flow, costs, fitted: Arc::new(fitted) }
    }

    /// Steps B and C to a fixed point: refits each flow on its weak-form rows, and relabels.
    pub fn settled(mut self) -> Self {
        self.settle(MOST_ROUNDS);
        self
    }

    pub fn settle(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let refit = |(i, mode): (usize, &Mode)| {
                let runs: Vec<Range<usize>> = self.runs_of(Some(i)).cloned().collect();
                if !runs.is_empty() && runs == *mode.fitted {
                    return Some(mode.clone());
                }
                let members = Some(self.core(i)).filter(|members| !members.is_empty())?;
                Some(self.mode(self.problem.refit(&members, &[&mode.flow]), runs))
            };
            let modes: Vec<Mode> = self.modes.par_iter().enumerate().filter_map(refit).collect();
            let unchanged = modes.len() == self.count()
                && modes.iter().zip(&self.modes).all(|(a, b)| Arc::ptr_eq(&a.costs, &b.costs));
            let before = self.total;
            if unchanged && !self.free {
                return;
            }
            self.modes = modes;
            self.relabel();
            if (before - self.total).abs() < SETTLED {
                return;
            }
        }
    }

    fn relabel(&mut self) {
        if self.free {
            self.loosen();
        }
        let paths: Vec<_> = self.problem.grid.traces.par_iter().map(|trace| self.best_path(trace.clone())).collect();
        let cost: f64 = paths.iter().map(|(_, cost)| cost).sum();
        self.labels = paths.into_iter().map(|(labels, _)| labels).collect::<Vec<_>>().concat();
        self.runs = self.find_runs();
        let weak_rows = self.labels.len() as f64;
        let entries =
            self.runs.windows(2).filter(|pair| pair[0].trace == pair[1].trace && pair[1].mode.is_some()).count();
        let flows: f64 = self.modes.iter().map(|mode| self.price(&mode.flow)).sum();
        // The labels cost their entropy as a Markov chain, and the next labelling pays for changes at that rate.
        let rate = ((entries as f64 + 1.0) / (weak_rows + 2.0)).min(0.5);
        let paid = entries as f64 * self.switch_price;
        self.switch_price = 2.0 * ((1.0 - rate) / rate * self.count().saturating_sub(1).max(1) as f64).ln();
        let labels = entries as f64 * self.switch_price - 2.0 * weak_rows * (1.0 - rate).ln();
        self.total = cost - paid + labels + flows + weak_rows * self.problem.targets() * self.looseness.ln();
    }

    /// Sets the looseness to the mean cost of the weak-form rows under their best flows, with outliers clipped.
    fn loosen(&mut self) {
        /// The fixed point is near after this many rounds, even from a start that is many powers of ten too low.
        const ROUNDS: usize = 20;
        /// Enough weak-form rows for a mean to a few percent.
        const PLACES: usize = 3000;
        let best = |weak_row: usize| self.modes.iter().map(|mode| mode.costs[weak_row]).fold(f32::MAX, f32::min);
        let best: Vec<f64> =
            spread(self.labels.len(), PLACES).filter(|&i| self.problem.live[i]).map(|i| f64::from(best(i))).collect();
        let clipped = |limit: f64| best.iter().map(|cost| cost.min(limit)).sum::<f64>() / best.len().max(1) as f64;
        let mut looseness = f64::from(f32::MAX).sqrt();
        for _ in 0..ROUNDS {
            let next = (clipped(looseness * self.problem.limit()) / self.problem.targets()).max(1.0);
            if std::mem::replace(&mut looseness, next) < 1.01 * next {
                break;
            }
        }
        self.looseness = looseness;
    }

    /// The cheapest labels of one trace and their cost.
    fn best_path(&self, weak_rows: Range<usize>) -> (Vec<u8>, f64) {
        // With the usual numbers of modes known, the compiler keeps the totals in registers.
        match self.count() {
            0 => self.viterbi(weak_rows, &mut [0.0; 1]),
            1 => self.viterbi(weak_rows, &mut [0.0; 2]),
            2 => self.viterbi(weak_rows, &mut [0.0; 3]),
            3 => self.viterbi(weak_rows, &mut [0.0; 4]),
            4 => self.viterbi(weak_rows, &mut [0.0; 5]),
            count => self.viterbi(weak_rows, &mut vec![0.0; count + 1]),
        }
    }

    /// The Viterbi algorithm. `totals` has a 0 for each mode, and one for no mode.
    #[inline(always)]
    fn viterbi(&self, weak_rows: Range<usize>, totals: &mut [f64]) -> (Vec<u8>, f64) {
        let (count, limit, unit) = (totals.len() - 1, self.problem.limit(), 1.0 / self.looseness);
        let columns: Vec<&[f32]> = self.modes.iter().map(|mode| &mode.costs[weak_rows.clone()]).collect();
        let (columns, live) = (&columns[..count], &self.problem.live[weak_rows.clone()]);
        let mut came_from = vec![0u8; weak_rows.len() * (count + 1)];
        let (mut best, mut least) = (0, 0.0);
        for (i, (from, live)) in came_from.chunks_exact_mut(count + 1).zip(live).enumerate() {
            let (mut next_best, mut next_least) = (0, f64::INFINITY);
            for (state, (from, total)) in from.iter_mut().zip(&mut *totals).enumerate() {
                // Entering a mode has the price, so that a transition between two costs no more than a direct change.
                let (price, cost) = match columns.get(state) {
                    Some(costs) => (self.switch_price, f64::from(costs[i]) * unit),
                    None => (f64::MIN_POSITIVE.sqrt(), if *live { limit } else { 0.0 }),
                };
                (*from, *total) =
                    if *total <= least + price { (state as u8, *total + cost) } else { (best, least + price + cost) };
                if *total < next_least {
                    (next_best, next_least) = (state as u8, *total);
                }
            }
            (best, least) = (next_best, next_least);
        }
        let mut labels = vec![UNEXPLAINED; weak_rows.len()];
        for (label, from) in labels.iter_mut().zip(came_from.chunks_exact(count + 1)).rev() {
            *label = if usize::from(best) == count { UNEXPLAINED } else { best };
            best = from[usize::from(best)];
        }
        (labels, least)
    }
}
