//! What the traces say about guards: the states in which a location was kept, and those in which it was left.
//!
//! A switch's instant is uncertain, so each is a bracket: the guard fails just before it and holds just past it.
//! Noise and model error are met by widening all brackets, level by level, until a simple guard fits.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::Taste;
use crate::expr::{Expr, VarId};
use crate::learn::oneshot::modes::Problem;
use crate::learn::oneshot::switches::{Segmentation, Switch, dynamics, follows_step};
use crate::model::{Role, Timing, Variables};
use crate::numeric::size;
use crate::numeric::{least_by, median, spread};
use crate::simulate::{Dynamics, Stepper};

/// The narrowest half-width of a bracket, in periods. A plane through narrower ones is lost in rounding.
const NARROWEST: f64 = 1e-3;
/// Each level widens the brackets by this factor.
const WIDENING: f64 = 3.0;
/// A guard that is off by more than this share of a typical visit explains nothing.
const WIDEST: f64 = 0.2;
/// On exact data the share is this, which still admits a controller that runs slower than the logger.
const WIDEST_EXACT: f64 = 0.02;
/// The levels that span those widths for visits of up to a million rows.
const LEVELS: usize = 18;
/// The states taken from within one visit, besides each variable's extremes.
const POINTS_A_VISIT: usize = 24;
/// The visits of one location that its guards are learned from.
const MOST_VISITS: usize = 2000;

/// The value of each guard term in some state.
pub(super) type Point = Vec<f64>;

/// A switch at one level.
#[derive(Clone)]
pub(super) struct Bracket {
    pub before: Point,
    pub past: Point,
    /// `past` as the next location sees it: reset, and with no dwell.
    pub arrival: Point,
    pub start: f64,
    pub end: f64,
}

/// What one visit shows at every level.
struct Stay {
    times: Vec<f64>,
    points: Vec<Point>,
    /// The state at the instant of its exit, if that is known and no step of an input caused it.
    crossing: Option<Point>,
}

pub(super) struct Evidence<'a> {
    pub problem: &'a Problem<'a>,
    pub found: &'a Segmentation,
    pub timing: Timing,
    pub taste: Taste,
    pub terms: Vec<Expr>,
    /// The range of each term.
    pub sizes: Vec<f64>,
    dynamics: Vec<Dynamics>,
    memory: Vec<VarId>,
    stays: Vec<Stay>,
    /// For each mode, the half-width that the levels start from and the one that they end at.
    widths: Vec<(f64, f64)>,
    brackets: [OnceLock<Vec<Option<Bracket>>>; LEVELS],
}

/// The states in which a location was kept.
#[derive(Default, Clone)]
pub(super) struct Negatives<'a> {
    pub points: Vec<&'a [f64]>,
    /// The visit of each point. Those of one visit are together.
    pub visits: Vec<usize>,
}

/// The spec's guard terms, or else every variable that a guard may read.
pub(in crate::learn::oneshot) fn terms(problem: &Problem) -> Vec<Expr> {
    let variables = problem.data.variables();
    if let Some(terms) = &problem.data.spec.guard_terms {
        // A term that is undefined in part of the data can't say that a location is kept there.
        let states: Vec<Vec<f64>> =
            spread(problem.grid.samples(), MOST_VISITS).map(|sample| problem.grid.state(sample)).collect();
        let is_known = |term: &Expr, state: &[f64]| term.variables().iter().all(|id| state[id.0].is_finite());
        let is_defined =
            |term: &Expr| states.iter().all(|state| term.eval(state).is_finite() || !is_known(term, state));
        return terms.iter().filter(|term| !term.variables().is_empty() && is_defined(term)).cloned().collect();
    }
    let readable = |role| role != Role::Output && (role != Role::State || !problem.data.is_discrete());
    variables.with_role(readable).into_iter().map(Expr::Var).collect()
}

impl<'a> Evidence<'a> {
    pub fn new(problem: &'a Problem<'a>, found: &'a Segmentation, timing: Timing, taste: Taste) -> Self {
        let mut evidence = Self {
            problem,
            found,
            timing,
            taste,
            terms: terms(problem),
            sizes: Vec::new(),
            dynamics: found.flows.iter().map(|flow| dynamics(problem, flow)).collect(),
            memory: problem.data.variables().memory(),
            stays: Vec::new(),
            widths: Vec::new(),
            brackets: Default::default(),
        };
        evidence.widths = (0..found.flows.len()).map(|mode| evidence.widths(mode)).collect();
        evidence.stays = (0..found.visits.len()).into_par_iter().map(|visit| evidence.stay(visit)).collect();
        let points = || evidence.stays.iter().flat_map(|stay| &stay.points);
        evidence.sizes = (0..evidence.terms.len()).map(|term| size(points().map(|point| point[term]))).collect();
        evidence
    }

    fn widths(&self, mode: usize) -> (f64, f64) {
        let (data, visits) = (self.problem.data, || self.found.visits.iter().filter(|visit| visit.mode == mode));
        let half_width =
            median(visits().filter_map(|visit| visit.exit.as_ref()).map(|exit| 0.5 * (exit.latest - exit.earliest)));
        let half_width = half_width.unwrap_or(0.0).max(NARROWEST * data.period);
        let typical = median(visits().map(|visit| visit.rows.clone().count() as f64)).unwrap_or(1.0) * data.period;
        let share = if self.problem.is_exact() { WIDEST_EXACT } else { WIDEST };
        (half_width.min(WIDEST * typical), (share * typical).max(data.period))
    }

    /// How many levels a mode's exits have. A discrete model has no states between rows to widen a bracket with.
    pub fn levels(&self, mode: usize) -> usize {
        let (first, last) = self.widths[mode];
        if self.timing == Timing::Discrete {
            1
        } else {
            (1 + (last / first).log(WIDENING).max(0.0).ceil() as usize).min(LEVELS)
        }
    }

    /// The switch that began a visit.
    pub fn entry(&self, visit: usize) -> Option<&'a Switch> {
        self.found.visits[visit.checked_sub(1)?].exit.as_ref()
    }

    /// When a visit began, or else when it is first seen.
    pub fn entered(&self, visit: usize) -> f64 {
        let visited = &self.found.visits[visit];
        self.entry(visit)
            .map_or(self.problem.data.traces[visited.trace].time()[*visited.rows.start()], |entry| entry.time)
    }

    pub fn point(&self, state: &[f64]) -> Point {
        self.terms.iter().map(|term| term.eval(state)).collect()
    }

    /// The state at `time` under the flow of `visit` (side 0) or of the visit after it (side 1), near their switch.
    pub fn state(&self, visit: usize, exit: &Switch, side: usize, time: f64) -> Vec<f64> {
        let (trace, anchor) = (self.found.visits[visit].trace, &exit.anchors[side]);
        let mut state = if self.timing == Timing::Discrete {
            let mut state = self.problem.grid.state(self.problem.grid.sample(trace, anchor.row));
            self.memory.iter().zip(&anchor.memory).for_each(|(id, value)| state[id.0] = *value);
            state
        } else {
            let dynamics = &self.dynamics[self.found.visits[visit + side].mode];
            let mut stepper = Stepper::new(dynamics, &self.problem.data.traces[trace]);
            stepper.place(anchor.row, &anchor.memory);
            stepper.state_at(time).to_vec()
        };
        state[Variables::DWELL.0] = if side == 0 { time - self.entered(visit) } else { 0.0 };
        state
    }

    /// The state at a sample of the grid within a visit.
    fn sampled(&self, visit: usize, sample: usize) -> Vec<f64> {
        let mut state: Vec<f64> = self.found.values(self.problem).iter().map(|column| column[sample]).collect();
        state[Variables::DWELL.0] = state[Variables::TIME.0] - self.entered(visit);
        state
    }

    fn stay(&self, visit: usize) -> Stay {
        let (visited, grid) = (&self.found.visits[visit], self.problem.grid);
        // A switch that was located later may have moved past the visit's first and last samples.
        // No weak-form row shows the mode of a trace's first rows, and an edge may have been taken right there.
        let first = visited.rows.start() + if self.entry(visit).is_none() { self.problem.inset() } else { 0 };
        // A guard that holds at the last row shows only in the next.
        let end = visited.rows.end() + usize::from(visited.exit.is_some() || self.timing == Timing::Discrete);
        let within = |sample: &usize| (first..end).contains(&grid.row(visited.trace, *sample));
        let inner = visited.samples.clone().find(within).unwrap_or(0)
            ..visited.samples.clone().rfind(within).map_or(0, |last| last + 1);
        let mut samples: Vec<usize> = spread(inner.len(), POINTS_A_VISIT).map(|i| inner.start + i).collect();
        for (column, sign) in self.found.values(self.problem).iter().flat_map(|column| [(column, 1.0), (column, -1.0)])
        {
            samples.extend(least_by(inner.clone(), |&sample| sign * column[sample]));
        }
        samples.sort_unstable();
        samples.dedup();
        let (mut times, mut points): (Vec<f64>, Vec<Point>) =
            samples.iter().map(|&i| (grid.time()[i], self.point(&self.sampled(visit, i)))).unzip();
        // A self-loop's reset may leave the state right on its guard. One step back, the flow came from beyond it.
        let looped = self.entry(visit).filter(|_| self.found.visits[visit - 1].mode == visited.mode);
        if let Some((entry, &next)) = looped.zip(samples.first()).filter(|_| self.timing != Timing::Continuous) {
            let mut mirrored = self.state(visit - 1, entry, 1, entry.time);
            self.memory.iter().for_each(|id| mirrored[id.0] += mirrored[id.0] - grid.values[id.0][next]);
            times.push(grid.time()[next]);
            points.push(self.point(&mirrored));
        }
        let exit =
            visited.exit.as_ref().filter(|exit| exit.located && !follows_step(self.problem, visited.trace, exit));
        let crossing = exit.map(|exit| self.point(&self.state(visit, exit, 0, exit.time)));
        let (times, points) = times.into_iter().zip(points).filter(|(_, point)| is_finite(point)).unzip();
        Stay { times, points, crossing: crossing.filter(|point| is_finite(point)) }
    }

    /// Some states within a visit, each with its time.
    pub fn within(&self, visit: usize) -> impl Iterator<Item = (f64, &Point)> {
        self.stays[visit].times.iter().copied().zip(&self.stays[visit].points)
    }

    pub fn crossing(&self, visit: usize) -> Option<&Point> {
        self.stays[visit].crossing.as_ref()
    }

    /// The bracket of a visit's exit. A level past the last of the visit's mode gives that last one.
    pub fn bracket(&self, visit: usize, level: usize) -> Option<&Bracket> {
        // No parallel loop here: a thread that waits for this value could be the one to steal its work.
        let all = || (0..self.stays.len()).map(|visit| self.make_bracket(visit, level)).collect();
        self.brackets[level].get_or_init(all)[visit].as_ref()
    }

    fn make_bracket(&self, visit: usize, level: usize) -> Option<Bracket> {
        let visited = &self.found.visits[visit];
        let (exit, (first, widest)) = (visited.exit.as_ref()?, self.widths[visited.mode]);
        let half = if level == 0 {
            NARROWEST * self.problem.data.period
        } else {
            (first * WIDENING.powi(level as i32)).min(widest)
        };
        let (start, end) = match self.timing {
            Timing::Discrete => (exit.time, exit.time),
            Timing::Sampled if level == 0 => (exit.earliest, exit.latest),
            _ => (
                (exit.time - half).min(exit.earliest).max(exit.time - widest),
                (exit.time + half).max(exit.latest).min(exit.time + widest),
            ),
        };
        let start = start.max(self.entered(visit).min(exit.earliest));
        let past = self.state(visit, exit, 0, end);
        let before = match self.timing {
            Timing::Discrete => self.point(&self.sampled(visit, visited.samples.end - 1)),
            _ => self.point(&self.state(visit, exit, 0, start)),
        };
        let mut arrival = past.clone();
        arrival[Variables::DWELL.0] = 0.0;
        if exit.jumps.contains(&true) {
            // Variables that do not jump have overshot the guard, as they do in a run.
            let new = self.state(visit, exit, 1, exit.time);
            let jumping = self.memory.iter().zip(&exit.jumps).filter(|(_, jumps)| **jumps);
            jumping.for_each(|(id, _)| arrival[id.0] = new[id.0]);
        }
        let bracket = Bracket { before, past: self.point(&past), arrival: self.point(&arrival), start, end };
        (is_finite(&bracket.before) && is_finite(&bracket.past) && is_finite(&bracket.arrival)).then_some(bracket)
    }

    /// The states in which `visits` went on, outside the brackets of `level`.
    pub fn negatives(&self, visits: &[usize], level: usize) -> Negatives<'_> {
        let mut negatives = Negatives::default();
        for visit in spread(visits.len(), MOST_VISITS).map(|i| visits[i]) {
            let (entry, exit) =
                (visit.checked_sub(1).and_then(|last| self.bracket(last, level)), self.bracket(visit, level));
            let (stay, (first, widest)) = (&self.stays[visit], self.widths[self.found.visits[visit].mode]);
            // A trace may end just before a switch that the bracket's width would have excused.
            let excused = if level == 0 { 0.0 } else { (first * WIDENING.powi(level as i32)).min(widest) };
            let from = entry.map_or(f64::NEG_INFINITY, |entry| entry.end);
            let to =
                exit.map_or(stay.times.iter().copied().fold(f64::NEG_INFINITY, f64::max) - excused, |exit| exit.start);
            let inside = stay
                .points
                .iter()
                .zip(&stay.times)
                .filter(|(_, time)| (from..=to).contains(*time))
                .map(|(point, _)| point);
            let ends = entry
                .map(|entry| &entry.arrival)
                .into_iter()
                .chain(exit.filter(|exit| exit.start >= from).map(|exit| &exit.before));
            negatives.points.extend(ends.chain(inside).map(Vec::as_slice));
            negatives.visits.resize(negatives.points.len(), visit);
        }
        negatives
    }

    /// Whether a term reads this variable.
    pub fn reads(&self, term: usize, id: VarId) -> bool {
        self.terms[term].variables().contains(&id)
    }
}

fn is_finite(point: &[f64]) -> bool {
    point.iter().all(|x| x.is_finite())
}
