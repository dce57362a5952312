//! Changes which visits belong to which mode, after the weak-form rows have been labelled.

use std::ops::Range;

use super::{Segmentation, Switch, Visit, noise_levels, stretches};
use crate::learn::oneshot::modes::{Flow, Problem};
use crate::numeric::{least_by, spread};

impl Segmentation {
    /// Drops each mode whose visits other flows follow as well, and moves each visit to a flow that follows it
    /// clearly better. Simulation tells flows apart, and finds them equal, more surely than weak-form rows can.
    pub(super) fn regroup(&mut self, problem: &Problem, noise: &[f64]) -> bool {
        /// A visit moves if that gains the square of four standard deviations.
        const CLEAR_GAIN: f64 = 16.0;
        /// Two fits of one flow differ by chance. Each coefficient, and two more, may cost this much of that.
        const CHANCE: f64 = 12.0;
        let mut modes: Vec<usize> =
            (0..self.flows.len()).filter(|&mode| self.visits.iter().any(|visit| visit.mode == mode)).collect();
        if modes.len() < 2 {
            return false;
        }
        let costs = |flow: &Flow| stretches::costs(problem, self, flow, noise);
        let costs: Vec<Vec<f64>> = self
            .flows
            .iter()
            .enumerate()
            .map(|(mode, flow)| if modes.contains(&mode) { costs(flow) } else { Vec::new() })
            .collect();
        let best = |visit: usize, among: &[usize]| {
            least_by(among.iter().copied(), |&mode| costs[mode][visit]).unwrap_or(among[0])
        };
        let mut labels: Vec<usize> = self.visits.iter().map(|visit| visit.mode).collect();
        while modes.len() > (*problem.data.spec.modes.start()).max(1) {
            let loss = |&mode: &usize| {
                let others: Vec<usize> = modes.iter().copied().filter(|&other| other != mode).collect();
                let members = (0..labels.len()).filter(|&visit| labels[visit] == mode);
                let coefficients: usize = self.flows[mode].iter().flatten().map(|formula| formula.terms.len()).sum();
                members.map(|visit| costs[best(visit, &others)][visit] - costs[mode][visit]).sum::<f64>()
                    - CHANCE * (coefficients + 2) as f64
            };
            let Some(dropped) = least_by(modes.iter().copied(), loss).filter(|mode| loss(mode) < 0.0) else { break };
            modes.retain(|&mode| mode != dropped);
            (0..labels.len()).for_each(|visit| {
                labels[visit] = if labels[visit] == dropped { best(visit, &modes) } else { labels[visit] }
            });
        }
        let mut changed = false;
        for (index, visit) in self.visits.iter_mut().enumerate() {
            let (current, rival) = (labels[index], best(index, &modes));
            let mode = if costs[rival][index] + CLEAR_GAIN < costs[current][index] { rival } else { current };
            changed |= std::mem::replace(&mut visit.mode, mode) != mode;
        }
        changed
    }

    /// The same with one flow for the two modes that the weak-form rows tell apart least.
    /// `None` if they tell all apart clearly.
    pub fn with_one_mode_less(&self, problem: &Problem) -> Option<Self> {
        /// One flow for two that really differ raises the mean cost of their weak-form rows by more than this factor.
        const ALIKE: f64 = 1.25;
        /// Enough weak-form rows of each mode for that mean.
        const PLACES: usize = 500;
        let sample = |mode: usize| {
            let visits = self.visits.iter().filter(|visit| visit.mode == mode);
            let all: Vec<usize> = visits.flat_map(|visit| problem.core(&visit.samples)).collect();
            spread(all.len(), PLACES).map(|i| all[i]).collect::<Vec<_>>()
        };
        let samples: Vec<Vec<usize>> = (0..self.flows.len()).map(sample).collect();
        let joint = |(a, b): (usize, usize)| {
            let flow = problem.refit(&[&samples[a][..], &samples[b]].concat(), &[&self.flows[a], &self.flows[b]]);
            let rise = |mode: usize| {
                problem.mean_cost(&flow, &samples[mode]) / problem.mean_cost(&self.flows[mode], &samples[mode])
            };
            (0.5 * (rise(a) + rise(b)), a, b, flow)
        };
        let pairs = (0..self.flows.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let (_, kept, dropped, flow) = least_by(pairs.map(joint), |merge| merge.0).filter(|merge| merge.0 < ALIKE)?;
        let mut merged = self.clone();
        merged.visits.iter_mut().filter(|visit| visit.mode == dropped).for_each(|visit| visit.mode = kept);
        merged.flows[kept] = flow;
        Some(merged.relocated(problem))
    }

    /// The visits of one mode, cut at these samples of the grid. `None` if too little is left between the cuts.
    pub fn cut_at(&self, problem: &Problem, samples: &[usize]) -> Option<Self> {
        let mut visits = Vec::new();
        for whole in &self.visits {
            visits.push(whole.clone());
            for &sample in samples.iter().filter(|sample| whole.samples.contains(sample)) {
                let next = visits.last_mut()?.split_off(problem, sample + 1, problem.grid.row(whole.trace, sample) + 1);
                visits.push(next);
            }
        }
        Self { visits, ..self.clone() }.with_one_flow(problem)
    }

    /// The same visits with one flow for all, fitted anew. `None` if they are too short for that.
    pub fn with_one_flow(&self, problem: &Problem) -> Option<Self> {
        let weak_rows: Vec<usize> = self.visits.iter().flat_map(|visit| problem.core(&visit.samples)).collect();
        (weak_rows.len() > problem.most_terms()).then_some(())?;
        let visits = self.visits.iter().map(|visit| Visit { mode: 0, anchors: Default::default(), ..visit.clone() });
        let flows = vec![problem.refit(&weak_rows, &[&self.flows[0]])];
        let mut one = Self { flows, visits: visits.collect(), smoothed: None, scales: self.scales[..1].to_vec() };
        one.refine(problem, &noise_levels(problem), true);
        Some(one)
    }

    /// Cuts each visit of `mode` where `sides` changes over its samples, and gives the rows where it is true a new
    /// mode. Also gives the visit that each came from. `None` if a side is empty.
    pub fn divided(
        &self,
        problem: &Problem,
        mode: usize,
        sides: impl Fn(&Range<usize>) -> Vec<bool>,
    ) -> Option<(Self, Vec<usize>)> {
        let (grid, added) = (problem.grid, self.flows.len());
        let (mut visits, mut origins) = (Vec::<Visit>::new(), Vec::new());
        for (origin, whole) in self.visits.iter().enumerate() {
            visits.push(whole.clone());
            origins.push(origin);
            let sides = if whole.mode == mode { sides(&whole.samples) } else { Vec::new() };
            let mut sample = whole.samples.start;
            for run in sides.chunk_by(|a, b| a == b) {
                let (side, row) =
                    (if run[0] { added } else { mode }, (sample - grid.traces[whole.trace].start) * grid.stride);
                let last = visits.last_mut()?;
                // Noise makes a relay flicker at its threshold.
                if sample == whole.samples.start
                    || (last.samples.start == whole.samples.start && row <= *whole.rows.start() + 1)
                {
                    last.mode = side;
                } else if side != last.mode
                    && run.len() > problem.inset()
                    && row > *last.rows.start()
                    && row < *whole.rows.end()
                {
                    let next = Visit { mode: side, ..last.split_off(problem, sample, row) };
                    visits.push(next);
                    origins.push(origin);
                }
                sample += run.len();
            }
        }
        let mut divided = Self { visits, ..self.clone() };
        divided.flows.push(self.flows[mode].clone());
        divided.scales.push(self.scales[mode].clone());
        for side in [mode, added] {
            let weak_rows: Vec<usize> = divided
                .visits
                .iter()
                .filter(|visit| visit.mode == side)
                .flat_map(|visit| problem.core(&visit.samples))
                .collect();
            (weak_rows.len() > problem.most_terms()).then_some(())?;
            divided.flows[side] = problem.refit(&weak_rows, &[&self.flows[mode]]);
        }
        if !problem.data.is_discrete() {
            divided.refine(problem, &noise_levels(problem), true);
        }
        Some((divided, origins))
    }
}

impl Visit {
    /// Ends the visit before this sample and row, and returns the rest of it.
    fn split_off(&mut self, problem: &Problem, sample: usize, row: usize) -> Self {
        let rest = Self { rows: row..=*self.rows.end(), samples: sample..self.samples.end, ..self.clone() };
        let time = problem.data.traces[self.trace].time()[row];
        let (jumps, anchors) = Default::default();
        self.exit = Some(Switch { time, earliest: time, latest: time, located: false, jumps, anchors });
        (self.rows, self.samples.end) = (*self.rows.start()..=row - 1, sample);
        rest
    }
}
