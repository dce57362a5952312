//! Locates the switch between two visits of differential equations.
//!
//! The flow before is followed forwards and the flow after backwards. The switch is where the rows change sides and
//! the most variables meet. Those that don't meet there are reset.

use super::{Anchor, Switch, Visit};
use crate::Trace;
use crate::learn::oneshot::modes::Problem;
use crate::model::Role;
use crate::numeric::least_by;
use crate::simulate::{Dynamics, Stepper};

/// A variable jumps if it misses by more than six standard deviations, which is this much squared.
const JUMP: f64 = 36.0;
/// A measured variable's jump costs a little more than a hidden one's, so that ties go to the hidden one.
const MEASURED_JUMP: f64 = 1.1 * JUMP;
/// Instants that cost no more than this above the best are possible: three standard deviations, squared.
const PLAUSIBLE: f64 = 9.0;
/// The search widens until it reaches this many samples into each visit, past which its anchor says little.
const WIDEST_MARGIN: usize = 15;
/// The rows after which single variables' meetings are tried. More are open only where noise hides small jumps.
const MOST_ROOTS: usize = 4;
/// A gap that closes this share of an interval beyond it closes at its end.
const NEARLY: f64 = 0.01;
/// Secant steps converge in fewer than this where paths cross.
const MOST_STEPS: usize = 10;
/// The instant is found to this share of an interval, which is as fine as exact data allows.
const RESOLUTION: f64 = 1e-9;

/// One flow's run over the rows around a switch.
struct Path<'a> {
    stepper: Stepper<'a>,
    first: usize,
    size: usize,
    /// The memory at each row.
    memory: Vec<f64>,
    /// The cost of each row.
    costs: Vec<f64>,
}

impl<'a> Path<'a> {
    fn new(problem: &Problem, side: Side<'a>, trace: &'a Trace, anchor: &Anchor, first: usize, last: usize) -> Self {
        let (size, signals) = (anchor.memory.len(), problem.data.variables().predicted());
        let (memory, costs) = (vec![0.0; (last - first + 1) * size], vec![0.0; last - first + 1]);
        let mut path = Self { stepper: Stepper::new(side.dynamics, trace), first, size, memory, costs };
        let middle = anchor.row.clamp(first, last);
        for rows in [(middle..=last).collect::<Vec<_>>(), (first..middle).rev().collect()] {
            path.stepper.place(anchor.row, &anchor.memory);
            for row in rows {
                let state = path.stepper.state_at(trace.time()[row]);
                let memory = side.dynamics.memory.iter().map(|id| state[id.0]);
                path.memory[(row - first) * size..].iter_mut().zip(memory).for_each(|(kept, value)| *kept = value);
                for (i, id) in signals.iter().enumerate().filter(|(_, id)| !trace.column(**id)[row].is_nan()) {
                    let residual = (trace.column(*id)[row] - state[id.0]) / side.scales[i];
                    // The loss grows slowly, so that a wild row decides nothing but still prefers the nearer path.
                    path.costs[row - first] += PLAUSIBLE * (residual * residual / PLAUSIBLE).min(f64::MAX).ln_1p();
                }
            }
        }
        path
    }

    fn at_row(&self, row: usize) -> &[f64] {
        &self.memory[(row - self.first) * self.size..][..self.size]
    }

    fn at(&mut self, row: usize, time: f64) -> impl Iterator<Item = f64> {
        self.stepper.place(row, &self.memory[(row - self.first) * self.size..][..self.size]);
        self.stepper.advance(time);
        self.stepper.memory()
    }
}

/// A mode as the search needs it.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub dynamics: &'a Dynamics,
    /// The typical residual of each state and output.
    pub scales: &'a [f64],
}

struct Search<'a> {
    time: &'a [f64],
    before: Path<'a>,
    after: Path<'a>,
    last: usize,
    variances: Vec<f64>,
    jump_costs: Vec<f64>,
}

/// A possible switch in the interval after `row`.
struct Meeting {
    row: usize,
    share: f64,
    cost: f64,
    meets: Vec<bool>,
}

/// An instant at which paths touch, in the interval after `row`.
struct Touch {
    row: usize,
    time: f64,
    doubt: f64,
}

/// The vertex of the parabola through three points, and its leading coefficient.
fn vertex([a, b, c]: [(f64, f64); 3]) -> Option<(f64, f64)> {
    let (left, right) = ((b.1 - a.1) / (b.0 - a.0), (c.1 - b.1) / (c.0 - b.0));
    let bend = (right - left) / (c.0 - a.0);
    Some((0.5 * (a.0 + b.0 - left / bend), bend)).filter(|(time, _)| time.is_finite())
}

/// The switch from `left` to `right`, sought up to `margin` rows into each.
pub(super) fn locate(
    problem: &Problem,
    sides: [Side; 2],
    left: &Visit,
    right: &Visit,
    margin: usize,
) -> Option<Switch> {
    let (trace, variables) = (&problem.data.traces[left.trace], problem.data.variables());
    let first = left.rows.end().saturating_sub(margin).max(*left.rows.start());
    let last = (right.rows.start() + margin).min(*right.rows.end());
    let (exit, entry) = (&left.anchors[1], &right.anchors[0]);
    let jump_cost = |id: &crate::expr::VarId| if variables[*id].role == Role::State { MEASURED_JUMP } else { JUMP };
    let mut search = Search {
        time: trace.time(),
        before: Path::new(problem, sides[0], trace, exit, first, last),
        after: Path::new(problem, sides[1], trace, entry, first, last),
        last,
        variances: exit.variances.iter().zip(&entry.variances).map(|(a, b)| a + b).collect(),
        jump_costs: sides[0].dynamics.memory.iter().map(jump_cost).collect(),
    };
    // `splits[i]` is the cost of the rows when `first + i` is the last one before the switch.
    let mut total: f64 = search.after.costs.iter().sum();
    let changes = search.before.costs.iter().zip(&search.after.costs).take(last - first);
    let splits: Vec<f64> = changes.map(|(before, after)| (total += before - after, total).1).collect();
    let least = splits.iter().copied().fold(f64::INFINITY, f64::min);
    let rows_within = |extra: f64| (first..last).filter(|row| splits[row - first] <= least + extra).collect::<Vec<_>>();
    let open = rows_within(search.jump_costs.iter().sum());
    // Flows that differ little leave the rows undecided far from where the labels changed.
    let cramped = (open.first() == Some(&first) && first > *left.rows.start())
        || (open.last() == Some(&(last - 1)) && last < *right.rows.end());
    if cramped && margin < WIDEST_MARGIN * problem.grid.stride {
        return locate(problem, sides, left, right, 3 * margin);
    }
    let meetings = open.iter().flat_map(|&row| search.meetings(row));
    let mut best = least_by(meetings, |meeting| meeting.cost + splits[meeting.row - first])?;
    let (mut time, mut gaps, mut slopes) = search.refine(&best);
    // A small jump passes for a meeting while the gaps are taken as straight, and then spoils the true meeting.
    if search.cost(&gaps) > JUMP {
        let roots = open.iter().take(MOST_ROOTS).flat_map(|&row| (0..gaps.len()).map(move |i| (row, i)));
        let roots: Vec<Meeting> = roots.filter_map(|(row, i)| search.root(row, i)).collect();
        for root in roots {
            let found = search.refine(&root);
            if search.cost(&found.1) + splits[root.row - first] < search.cost(&gaps) + splits[best.row - first] {
                ((time, gaps, slopes), best) = (found, root);
            }
        }
    }
    let jumps: Vec<bool> =
        (0..gaps.len()).map(|i| gaps[i].is_nan() || gaps[i].powi(2) > JUMP * search.variances[i]).collect();
    let sharpness: f64 = (0..gaps.len()).filter(|&i| !jumps[i]).map(|i| slopes[i].powi(2) / search.variances[i]).sum();
    let mut doubt = (PLAUSIBLE / sharpness).sqrt();
    let plausible = |row: usize| splits[row - first] <= splits[best.row - first] + PLAUSIBLE;
    if let Some(row) = [best.row, best.row + 1]
        .into_iter()
        .find(|&row| problem.is_exact() && sharpness > 0.0 && search.meets_at(row, &jumps))
    {
        time = search.time[row];
    } else if let Some(touch) = search.touch(time).filter(|touch| !jumps.contains(&true) && plausible(touch.row)) {
        (best.row, time, doubt) = (touch.row, touch.time, touch.doubt);
    }
    let possible = rows_within(PLAUSIBLE + splits[best.row - first] - least);
    let (early, late) = (search.time[*possible.first()?], search.time[possible.last()? + 1]);
    // Paths that meet everywhere, because the flows differ only in an output, say nothing of the instant.
    let located = early == late || doubt < late - early || (doubt.is_finite() && !jumps.contains(&true));
    let (earliest, latest) = if doubt < late - early { (time - doubt, time + doubt) } else { (early, late) };
    let anchor = |row: usize, path: &Path, of: &Anchor| Anchor {
        row,
        memory: path.at_row(row).to_vec(),
        variances: of.variances.clone(),
    };
    let anchors = [anchor(best.row, &search.before, exit), anchor(best.row + 1, &search.after, entry)];
    Some(Switch { time, earliest, latest, located, jumps, anchors })
}

impl Search<'_> {
    fn gap(&self, row: usize, i: usize) -> f64 {
        self.after.at_row(row)[i] - self.before.at_row(row)[i]
    }

    fn cost(&self, gaps: &[f64]) -> f64 {
        (0..gaps.len()).map(|i| (gaps[i].powi(2) / self.variances[i]).min(self.jump_costs[i])).sum()
    }

    /// The meeting of variable `i` alone, if its gap closes after `row`.
    fn root(&self, row: usize, i: usize) -> Option<Meeting> {
        let share = self.gap(row, i) / (self.gap(row, i) - self.gap(row + 1, i));
        let meets = (0..self.variances.len()).map(|other| other == i).collect();
        (-NEARLY..=1.0 + NEARLY).contains(&share).then_some(Meeting {
            row,
            share: share.clamp(0.0, 1.0),
            cost: 0.0,
            meets,
        })
    }

    /// Whether the variables that do not jump meet right at a row, as they do when switching is sampled.
    fn meets_at(&self, row: usize, jumps: &[bool]) -> bool {
        /// Exact paths are far nearer at their switch than their variances allow for.
        const SQUARED_SHARE: f64 = 1e-3;
        (0..jumps.len()).all(|i| jumps[i] || self.gap(row, i).powi(2) < SQUARED_SHARE * self.variances[i])
    }

    /// Where the paths touch without crossing, nearest to `near`. They do when the flows agree on their border.
    ///
    /// The least error turns a touch into two crossings or none, but hardly moves the instant at which the gap turns.
    fn touch(&mut self, near: f64) -> Option<Touch> {
        /// The second parabola spans this share of the first.
        const ZOOM: f64 = 0.05;
        let (first, size) = (self.before.first, self.variances.len());
        let extent = |i: &usize| -(self.gap(first, *i).powi(2) + self.gap(self.last, *i).powi(2)) / self.variances[*i];
        let i = least_by(0..size, extent)?;
        let turns = |row: &usize| {
            (self.gap(*row, i) - self.gap(row - 1, i)) * (self.gap(row + 1, i) - self.gap(*row, i)) <= 0.0
        };
        let middle = least_by((first + 1..self.last).filter(turns), |&row| (self.time[row] - near).abs())?;
        let rows = [middle - 1, middle, middle + 1];
        let (rough, bend) = vertex(rows.map(|row| (self.time[row], self.gap(row, i))))?;
        let (row, reach) =
            (middle - usize::from(rough < self.time[middle]), ZOOM * (self.time[middle + 1] - self.time[middle - 1]));
        let around = [rough - reach, rough, rough + reach].map(|time| (time, self.gaps_at(row, time)[i]));
        let time = vertex(around).map_or(rough, |(time, _)| time).clamp(self.time[middle - 1], self.time[middle + 1]);
        let row = middle - usize::from(time < self.time[middle]);
        let near =
            self.gaps_at(row, time).iter().zip(&self.variances).all(|(gap, variance)| gap * gap < PLAUSIBLE * variance);
        near.then(|| Touch { row, time, doubt: (self.variances[i].sqrt() / bend.abs()).sqrt() })
    }

    /// The gaps at a time in or near the interval after `row`.
    fn gaps_at(&mut self, row: usize, time: f64) -> Vec<f64> {
        self.after.at(row + 1, time).zip(self.before.at(row, time)).map(|(after, before)| after - before).collect()
    }

    /// The likely instants after `row`, with the gaps taken as straight: where all are least, and where each closes.
    fn meetings(&self, row: usize) -> Vec<Meeting> {
        let size = self.variances.len();
        let (start, slope): (Vec<f64>, Vec<f64>) =
            (0..size).map(|i| (self.gap(row, i), self.gap(row + 1, i) - self.gap(row, i))).unzip();
        let bend = |i: usize| {
            let rows = [row, row + 1].into_iter().filter(|&row| row > self.before.first && row < self.last);
            let straight = |row: usize| {
                let share = (self.time[row] - self.time[row - 1]) / (self.time[row + 1] - self.time[row - 1]);
                self.gap(row - 1, i) + share * (self.gap(row + 1, i) - self.gap(row - 1, i))
            };
            rows.map(|row| (self.gap(row, i) - straight(row)).abs() / 4.0)
                .filter(|bend| bend.is_finite())
                .fold(0.0, f64::max)
        };
        let variances: Vec<f64> = (0..size).map(|i| self.variances[i] + bend(i).powi(2)).collect();
        let weighted = |of: &[f64]| (0..size).map(|i| of[i] * slope[i] / variances[i]).sum::<f64>();
        let roots = (0..size).map(|i| -start[i] / slope[i]).filter(|share| (0.0..=1.0).contains(share));
        let joint = Some((-weighted(&start) / weighted(&slope)).clamp(0.0, 1.0)).filter(|share| !share.is_nan());
        let meeting = |share: f64| {
            let misses: Vec<f64> = (0..size).map(|i| (start[i] + share * slope[i]).powi(2) / variances[i]).collect();
            let cost = misses.iter().zip(&self.jump_costs).map(|(miss, jump)| miss.min(*jump)).sum();
            Meeting { row, share, cost, meets: misses.iter().map(|miss| *miss < JUMP).collect() }
        };
        [0.5, 0.0, 1.0].into_iter().chain(joint).chain(roots).map(meeting).collect()
    }

    /// The instant at which the variables that meet are nearest, with each gap and its slope there.
    fn refine(&mut self, meeting: &Meeting) -> (f64, Vec<f64>, Vec<f64>) {
        let (row, size) = (meeting.row, self.variances.len());
        let (start, end) = (self.time[row], self.time[row + 1]);
        let weights: Vec<f64> =
            (0..size).map(|i| if meeting.meets[i] { 1.0 / self.variances[i] } else { 0.0 }).collect();
        let weighted = |a: &[f64], b: &[f64]| {
            (0..size).filter(|&i| meeting.meets[i]).map(|i| weights[i] * a[i] * b[i]).sum::<f64>()
        };
        let far = if meeting.share < 0.5 { row + 1 } else { row };
        let mut other = (self.time[far], (0..size).map(|i| self.gap(far, i)).collect::<Vec<f64>>());
        let time = start + meeting.share * (end - start);
        let mut best = (time, self.gaps_at(row, time));
        let mut slopes = vec![0.0; size];
        for _ in 0..MOST_STEPS {
            slopes = (0..size).map(|i| (best.1[i] - other.1[i]) / (best.0 - other.0)).collect();
            let time = (best.0 - weighted(&best.1, &slopes) / weighted(&slopes, &slopes)).clamp(start, end);
            if time.is_nan() || time == other.0 || (time - best.0).abs() <= RESOLUTION * (end - start) {
                break;
            }
            other = (time, self.gaps_at(row, time));
            if weighted(&other.1, &other.1) < weighted(&best.1, &best.1) {
                std::mem::swap(&mut best, &mut other);
            }
        }
        (best.0, best.1, slopes)
    }
}
