//! Turns labelled weak-form rows into visits, and finds the switch between each two.

mod instant;
mod of_runs;
mod regroup;
mod stretches;
mod timing;

use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;

use self::instant::Side;
use self::stretches::Stretch;
pub(super) use self::timing::follows_step;
use super::modes::{Flow, Labelling, Problem, Run};
use crate::expr::VarId;
use crate::learn::prepare::{MOST_BLUR, TOLERANCE_IN_SIGMAS};
use crate::model::Variables;
use crate::numeric::{mean, spread};
use crate::simulate::Dynamics;

/// Flows whose error is within this factor of the noise may be the true ones.
pub(super) const NEAR_NOISE: f64 = 1.25;
/// Each round refits the flows on the rows between the last round's switches. The third changes little.
const ROUNDS: usize = 3;
/// Exact states are trusted to this share of their range, as the weak-form rows are.
const EXACT: f64 = 1e-6;
/// The share of its range by which the noise of other signals may put a clean signal off.
const MOST_SHARED_NOISE: f64 = 0.01;
/// One switch spoils at most this many samples besides twice the order. A longer gap is unexplained.
const BRIDGED_SAMPLES: usize = 4;

/// A state of the memory at a row.
#[derive(Debug, Clone, Default)]
pub(super) struct Anchor {
    pub row: usize,
    pub memory: Vec<f64>,
    pub variances: Vec<f64>,
}

/// A stay in one mode.
#[derive(Debug, Clone)]
pub(super) struct Visit {
    pub trace: usize,
    pub mode: usize,
    pub rows: RangeInclusive<usize>,
    /// The samples of the grid that the mode explains.
    pub samples: Range<usize>,
    /// The state near its first row and near its last.
    pub anchors: [Anchor; 2],
    /// The switch to the next visit. `None` at the end of a trace, and before unexplained rows.
    pub exit: Option<Switch>,
}

/// The change from one visit to the next.
#[derive(Debug, Clone)]
pub(super) struct Switch {
    pub time: f64,
    /// The instant is no earlier and no later than these.
    pub earliest: f64,
    pub latest: f64,
    /// Whether `time` is an estimate, rather than any instant between those.
    pub located: bool,
    /// Which memory variables jump.
    pub jumps: Vec<bool>,
    /// The state at the last row before, and at the first row after. A discrete model has both at the latter.
    pub anchors: [Anchor; 2],
}

/// The flows, and their visits in the order of the traces.
#[derive(Clone)]
pub(super) struct Segmentation {
    pub flows: Vec<Flow>,
    pub visits: Vec<Visit>,
    /// For each mode, the typical residual of each state and output.
    pub scales: Vec<Vec<f64>>,
    /// Each variable at each sample of the grid, as the fitted flows have it. `None` if the grid is exact itself.
    smoothed: Option<Vec<Vec<f64>>>,
}

/// How far a variable may be from a flow's run over a few rows, even without noise.
fn resolution(problem: &Problem, id: VarId) -> f64 {
    /// The errors of the weak form add up over about this many rows of a trace.
    const ROWS: f64 = 4.0;
    /// Enough rows for the usual change.
    const PLACES: usize = 500;
    let values = &problem.grid.values[id.0];
    let change = mean(spread(values.len().saturating_sub(1), PLACES).map(|i| (values[i + 1] - values[i]).abs()));
    (EXACT * problem.grid.sizes[id.0]).max(problem.precision.unwrap_or(0.0) * ROWS * change)
}

/// The noise of each state and output, and at least what exact data has.
pub(super) fn noise_levels(problem: &Problem) -> Vec<f64> {
    let data = problem.data;
    let level = |id: VarId| {
        let magnitude = mean(problem.grid.values[id.0].iter().map(|x| x.abs()));
        data.noise[id.0].at(magnitude).max(resolution(problem, id))
    };
    let shares: Vec<(VarId, f64)> =
        data.variables().predicted().into_iter().map(|id| (id, level(id) / data.sizes[id.0])).collect();
    // Beside noisy signals, a clean one such as a flag can't be met exactly, as the instants of switches are not.
    let noisiest = shares.iter().map(|(_, share)| *share).fold(0.0, f64::max).min(MOST_SHARED_NOISE);
    let raised = |(id, share): (VarId, f64)| {
        data.sizes[id.0] * if share <= 2.0 * EXACT && !problem.is_exact() { share.max(noisiest) } else { share }
    };
    shares.into_iter().map(raised).collect()
}

/// The mean square of the signals' errors over their noise.
pub(super) fn over_noise(errors: &[f64], noise: &[f64]) -> f64 {
    mean(errors.iter().zip(noise).map(|(error, noise)| (error / noise).powi(2)))
}

impl Segmentation {
    pub fn new(labelling: &Labelling) -> Self {
        let problem = labelling.problem;
        let noise = noise_levels(problem);
        let flows: Vec<Flow> = labelling.flows().into_iter().cloned().collect();
        let mut found = Self { scales: vec![noise; flows.len()], flows, visits: visits(labelling), smoothed: None };
        if problem.data.is_discrete() {
            found.join(problem, |found, left, right| found.step_between(problem, left, right));
        } else if problem.is_exact() {
            let resolutions: Vec<f64> =
                problem.data.variables().memory().into_iter().map(|id| resolution(problem, id)).collect();
            found.visits.iter_mut().for_each(|visit| anchor_on_grid(problem, visit, &resolutions));
            found.locate(problem);
        } else {
            return found.relocated(problem);
        }
        found.drop_unvisited();
        found
    }

    /// One flow for all rows, and one visit for each trace.
    pub fn whole(problem: &Problem, known: &Labelling) -> Self {
        let flow = problem.identify(&(0..problem.grid.samples()).collect::<Vec<_>>(), &known.flows());
        let visit = |(trace, samples): (usize, &Range<usize>)| {
            let rows = 0..=problem.data.traces[trace].rows() - 1;
            Visit { trace, mode: 0, rows, samples: samples.clone(), anchors: Default::default(), exit: None }
        };
        let traces = problem
            .grid
            .traces
            .iter()
            .enumerate()
            .filter(|(_, samples)| problem.live[(*samples).clone()].contains(&true));
        let noise = noise_levels(problem);
        let mut whole = Self {
            flows: vec![flow],
            visits: traces.map(visit).collect(),
            scales: vec![noise.clone()],
            smoothed: None,
        };
        if !problem.data.is_discrete() {
            whole.refine(problem, &noise, true);
        }
        whole
    }

    /// Fits the flows to their visits by shooting and moves the switches to suit, in turns.
    pub fn relocated(mut self, problem: &Problem) -> Self {
        let noise = noise_levels(problem);
        for round in 0..ROUNDS {
            self.refine(problem, &noise, round > 0);
            if round == 1 && self.regroup(problem, &noise) {
                self.refine(problem, &noise, true);
            }
            self.locate(problem);
        }
        self.drop_unvisited();
        self
    }

    /// The error of each flow within its own visits, as a multiple of the noise.
    pub fn error(&self, problem: &Problem) -> f64 {
        let (noise, rows) = (noise_levels(problem), |visit: &Visit| visit.rows.clone().count() as f64);
        let sum: f64 = self.visits.iter().map(|visit| rows(visit) * over_noise(&self.scales[visit.mode], &noise)).sum();
        (sum / self.visits.iter().map(rows).sum::<f64>()).sqrt()
    }

    pub fn covered_rows(&self) -> usize {
        self.visits.iter().map(|visit| visit.rows.clone().count()).sum()
    }

    /// The same on the traces that were thinned to these, given the original row of each of their `rows`.
    pub fn unthinned(&self, problem: &Problem, rows: &[Vec<usize>]) -> Self {
        let mut found = Self { smoothed: None, ..self.clone() };
        for visit in &mut found.visits {
            let (trace, rows) = (visit.trace, &rows[visit.trace]);
            let border = |row: usize| match row {
                0 => 0,
                _ => rows.get(row).map_or(rows[row - 1], |next| rows[row - 1].midpoint(*next)) + 1,
            };
            visit.rows = border(*visit.rows.start())..=border(visit.rows.end() + 1) - 1;
            visit.samples =
                problem.grid.sample(trace, *visit.rows.start())..problem.grid.sample(trace, *visit.rows.end()) + 1;
            let exits = visit.exit.iter_mut().flat_map(|exit| &mut exit.anchors);
            visit.anchors.iter_mut().chain(exits).for_each(|anchor| anchor.row = rows[anchor.row]);
        }
        found.refine(problem, &noise_levels(problem), false);
        Self { flows: self.flows.clone(), ..found }
    }

    /// Each variable at each sample of the grid, as well as it is known.
    pub fn values<'a>(&'a self, problem: &'a Problem) -> &'a [Vec<f64>] {
        self.smoothed.as_ref().unwrap_or(&problem.grid.values)
    }

    /// A rough value of the memory at a row of a visit.
    pub fn guess(&self, problem: &Problem, visit: &Visit, memory: &[VarId], row: usize) -> Vec<f64> {
        if let Some(anchor) = visit.anchors.iter().find(|anchor| anchor.row == row && !anchor.memory.is_empty()) {
            return anchor.memory.clone();
        }
        let (values, trace, all) = (self.values(problem), &problem.data.traces[visit.trace], &visit.samples);
        let sample = problem.grid.sample(visit.trace, row).clamp(all.start, all.end - 1);
        let value = |id: &VarId| {
            let near = (sample..all.end).chain((all.start..sample).rev()).map(|i| values[id.0][i]);
            trace.column(*id).get(row).copied().into_iter().chain(near).find(|x| x.is_finite()).unwrap_or(0.0)
        };
        memory.iter().map(value).collect()
    }

    fn refine(&mut self, problem: &Problem, noise: &[f64], select: bool) {
        let mut smoothed = self.values(problem).to_vec();
        for mode in 0..self.flows.len() {
            let visits: Vec<usize> = (0..self.visits.len()).filter(|&visit| self.visits[visit].mode == mode).collect();
            if !visits.is_empty() {
                let refined = stretches::refine(problem, self, mode, &visits, noise, select);
                (self.flows[mode], self.scales[mode]) = (refined.flow, refined.scales);
                visits.iter().zip(refined.anchors).for_each(|(&visit, anchors)| self.visits[visit].anchors = anchors);
                for (sample, state) in refined.states {
                    smoothed.iter_mut().zip(state).for_each(|(column, value)| column[sample] = value);
                }
            }
        }
        self.smoothed = Some(smoothed);
    }

    fn locate(&mut self, problem: &Problem) {
        let margin = (problem.data.depth() + 1) * problem.grid.stride + 1;
        let dynamics: Vec<Dynamics> = self.flows.iter().map(|flow| dynamics(problem, flow)).collect();
        self.join(problem, |found, left, right| {
            let side = |visit: &Visit| Side { dynamics: &dynamics[visit.mode], scales: &found.scales[visit.mode] };
            instant::locate(problem, [side(left), side(right)], left, right, margin)
        });
    }

    /// Finds the switch between each two neighbours, gives the rows between them to either, and joins the two where
    /// nothing switched.
    fn join(&mut self, problem: &Problem, find: impl Fn(&Self, &Visit, &Visit) -> Option<Switch> + Sync) {
        let bridged = (2 * problem.data.depth() + BRIDGED_SAMPLES) * problem.grid.stride;
        let between = |pair: &[Visit]| {
            let near = pair[0].trace == pair[1].trace && *pair[1].rows.start() <= pair[0].rows.end() + bridged;
            near.then(|| find(self, &pair[0], &pair[1])).flatten()
        };
        let switches: Vec<Option<Switch>> = self.visits.par_windows(2).map(between).collect();
        let mut joined: Vec<Visit> = Vec::new();
        for (mut visit, entry) in std::mem::take(&mut self.visits).into_iter().zip([None].into_iter().chain(switches)) {
            visit.exit = None;
            let (Some(switch), Some(last)) = (entry, joined.last_mut()) else {
                joined.push(visit);
                continue;
            };
            if last.mode == visit.mode && !switch.jumps.contains(&true) {
                last.rows = *last.rows.start()..=*visit.rows.end();
                (last.samples.end, last.anchors[1]) = (visit.samples.end, visit.anchors[1].clone());
                continue;
            }
            // Two switches may each claim the rows of a short visit between them. It keeps one.
            let first = switch.anchors[1].row.max(last.rows.start() + 1);
            last.rows = *last.rows.start()..=first - 1;
            visit.rows = first..=first.max(*visit.rows.end());
            if !problem.data.is_discrete() {
                (last.anchors[1], visit.anchors[0]) = (switch.anchors[0].clone(), switch.anchors[1].clone());
            }
            last.exit = Some(switch);
            joined.push(visit);
        }
        self.visits = joined;
    }

    /// The switch of a discrete model. Rows between the visits mean that past samples were reset.
    fn step_between(&self, problem: &Problem, left: &Visit, right: &Visit) -> Option<Switch> {
        let (row, memory) = (left.rows.end() + 1, problem.data.variables().memory());
        let state = problem.grid.state(problem.grid.sample(left.trace, row));
        let before: Vec<f64> = memory.iter().map(|id| state[id.0]).collect();
        let signals = problem.data.variables().predicted();
        let scale = |id: &VarId| {
            self.scales[right.mode]
                [signals.iter().position(|s| *s == problem.data.variables().signal(*id).0).unwrap_or(0)]
        };
        let variances: Vec<f64> = memory.iter().map(|id| scale(id).powi(2)).collect();
        let mut after = before.clone();
        if *right.rows.start() > row && !memory.is_empty() && before.iter().all(|x| x.is_finite()) {
            let rows = *right.rows.start()..=(right.rows.start() + 2 * problem.data.depth()).min(*right.rows.end());
            let stretch = Stretch { trace: left.trace, rows: row..=*rows.end() };
            let (flow, noise) = (&self.flows[right.mode], &self.scales[right.mode]);
            after = stretches::fit_starts(problem, flow, &[stretch], noise, vec![after]).starts.remove(0);
        }
        let tolerance = TOLERANCE_IN_SIGMAS * problem.data.depth() as f64;
        let jumps = (0..memory.len()).map(|i| (after[i] - before[i]).abs() > tolerance * variances[i].sqrt()).collect();
        let (time, anchor) = (state[Variables::TIME.0], |memory| Anchor { row, memory, variances: variances.clone() });
        Some(Switch {
            time,
            earliest: time,
            latest: time,
            located: false,
            jumps,
            anchors: [anchor(before), anchor(after)],
        })
    }

    fn drop_unvisited(&mut self) {
        let mut order: Vec<usize> = Vec::new();
        for visit in &mut self.visits {
            if !order.contains(&visit.mode) {
                order.push(visit.mode);
            }
            visit.mode = order.iter().position(|&mode| mode == visit.mode).unwrap_or(0);
        }
        self.flows = order.iter().map(|&mode| self.flows[mode].clone()).collect();
        self.scales = order.iter().map(|&mode| self.scales[mode].clone()).collect();
    }
}

/// The runs of the labelling that are more than a transition.
fn visits(labelling: &Labelling) -> Vec<Visit> {
    let (problem, grid) = (labelling.problem, labelling.problem.grid);
    let least = if problem.is_exact() || problem.data.is_discrete() { 1 } else { problem.data.depth() + 1 };
    let mut visits = Vec::new();
    let runs = labelling.runs();
    for (index, run) in runs.iter().cloned().enumerate() {
        // The weak-form rows that one switch spoils lie between two flows, and so may match a third.
        let labelled = |other: &&Run| other.mode.is_some();
        let around = runs[..index].iter().rev().find(labelled).zip(runs[index + 1..].iter().find(labelled));
        if around.is_some_and(|(last, next)| {
            last.trace == next.trace && next.weak_rows.start - last.weak_rows.end < 2 * problem.inset()
        }) {
            continue;
        }
        let (all, live) =
            (&grid.traces[run.trace], run.weak_rows.clone().filter(|&weak_row| problem.live[weak_row]).count());
        // Among garbled rows, a few fit any flow by chance.
        let near = run.weak_rows.start.saturating_sub(BRIDGED_SAMPLES).max(all.start)
            ..(run.weak_rows.end + BRIDGED_SAMPLES).min(all.end);
        let is_lone = run.weak_rows.len() <= BRIDGED_SAMPLES
            && 3 * near
                .clone()
                .filter(|&weak_row| labelling.label(weak_row).is_none() || grid.blur[weak_row] > MOST_BLUR)
                .count()
                > 2 * near.len();

        let is_chance = problem.is_exact() && !problem.data.is_discrete() && is_lone;
        let Some(mode) = run.mode.filter(|_| live >= least && !is_chance) else { continue };
        // After unexplained rows, a visit begins at the first trace row that its first weak-form row spans.
        let is_resumed = problem.inset() > 0
            && index > 0
            && runs[index - 1].mode.is_none()
            && runs[index - 1].weak_rows.len() > BRIDGED_SAMPLES;
        let first = if run.weak_rows.start == all.start {
            0
        } else {
            grid.row(run.trace, run.weak_rows.start - usize::from(is_resumed))
        };
        let last = if run.weak_rows.end == all.end {
            problem.data.traces[run.trace].rows() - 1
        } else {
            // A mean of rows belongs to the interval after it as much as to that before.
            grid.row(run.trace, run.weak_rows.end - 1 - usize::from(grid.stride > 1))
        };
        let anchors = Default::default();
        visits.push(Visit { trace: run.trace, mode, rows: first..=last, samples: run.weak_rows, anchors, exit: None });
    }
    visits
}

/// Takes a visit's anchors from the grid, where they are exact.
fn anchor_on_grid(problem: &Problem, visit: &mut Visit, resolutions: &[f64]) {
    /// The interpolation's error is an estimate, so it counts this many times.
    const DOUBT: f64 = 4.0;
    let (grid, memory) = (problem.grid, problem.data.variables().memory());
    // The weak-form rows next to a switch may hold a trace of it.
    let inset = problem.data.depth().min((visit.samples.len() - 1) / 2);
    let inner = visit.samples.start + inset..visit.samples.end - inset;
    let known = |sample: &usize| memory.iter().all(|id| grid.values[id.0][*sample].is_finite());
    let anchor = |sample: Option<usize>| {
        let sample = sample.unwrap_or(inner.start);
        let variance =
            |(id, resolution): (&VarId, &f64)| (resolution + DOUBT * grid.blur[sample] * grid.sizes[id.0]).powi(2);
        let values = memory.iter().map(|id| grid.values[id.0][sample]).collect();
        Anchor {
            row: grid.row(visit.trace, sample),
            memory: values,
            variances: memory.iter().zip(resolutions).map(variance).collect(),
        }
    };
    visit.anchors = [anchor(inner.clone().find(known)), anchor(inner.clone().rfind(known))];
}

/// The error that a step along a flow may make, as a share of a variable's range: on exact data, and on noisy data.
pub(super) const STEP_TOLERANCES: [f64; 2] = [1e-9, 1e-7];

/// A flow of differential equations, compiled to be followed in either direction.
pub(super) fn dynamics(problem: &Problem, flow: &Flow) -> Dynamics {
    let targets = problem.groups.iter().flat_map(|group| group.targets.iter().copied());
    let equations: Vec<_> = targets.zip(flow.iter().flatten().map(|formula| formula.value())).collect();
    let tolerance = STEP_TOLERANCES[usize::from(!problem.is_exact())];
    Dynamics::new(problem.data.variables(), &equations, &[], (problem.data.period, &problem.grid.sizes, tolerance))
}
