//! Splits a mode by a guess at the guard, where the weak-form rows are too noisy to show the switches one by one.
//!
//! A relay goes on when a term rises past one threshold, and off when it falls past another. Trying many relays pools
//! the evidence of all their switches, and so finds modes that differ by far less than the noise of one weak-form row.

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use crate::expr::Expr;
use crate::learn::oneshot::candidate::Candidate;
use crate::learn::oneshot::guards::{self, Structure};
use crate::learn::oneshot::linear::Linear;
use crate::learn::oneshot::modes::Problem;
use crate::learn::oneshot::switches::Segmentation;
use crate::model::{Comparison, Edge, Guard, Inequality, LocationId, ModeId, Variables};
use crate::numeric::{extremes, least_by, quantile, spread};

/// Thresholds are tried at this many quantiles of a term, and at as many even steps across its range.
const THRESHOLDS: usize = 12;
/// The best pair is then refined on a grid of this many steps to either side.
const FINE_STEPS: i32 = 3;
/// The most weak-form rows that a relay is judged on.
const MOST_WEAK_ROWS: usize = 3000;
/// Keeps a side that shows too little of some term from fitting it wildly.
const RIDGE: f64 = 1e-4;
/// With more terms than this, trying every relay would take longer than the rest of the search.
const MOST_TERMS: usize = 20;

/// A split of one mode.
#[derive(Debug, Clone)]
pub(in crate::learn::oneshot) struct Relay {
    pub mode: usize,
    term: Expr,
    low: f64,
    high: f64,
    /// The squared residual that the split removes.
    pub gain: f64,
}

/// One group's regression on the weak-form rows of a mode, with orthonormal terms.
struct Whitened {
    /// A column for each weak-form row: its terms, and its residuals under one flow.
    terms: DMatrix<f64>,
    residuals: DMatrix<f64>,
}

/// The samples of a mode's visits, in order, with what a relay needs of each.
struct ModeSamples {
    /// Each sample, and whether it is the first of a visit.
    samples: Vec<(usize, bool)>,
    /// The indices of those that are judged.
    judged: Vec<usize>,
    groups: Vec<Whitened>,
}

/// The best relay on each guard term for each mode, the most promising first.
pub(in crate::learn::oneshot) fn relays(problem: &Problem, found: &Segmentation) -> Vec<Relay> {
    let is_clock = |term: &Expr| term.variables().iter().any(|id| *id <= Variables::DWELL);
    let terms: Vec<Expr> = guards::terms(problem).into_iter().filter(|term| !is_clock(term)).collect();
    let modes = (0..found.flows.len()).filter(|_| problem.most_terms() <= MOST_TERMS);
    let sampled: Vec<(usize, ModeSamples)> =
        modes.filter_map(|mode| Some((mode, ModeSamples::new(problem, found, mode)?))).collect();
    let pairs: Vec<_> = sampled.iter().flat_map(|of_mode| terms.iter().map(move |term| (of_mode, term))).collect();
    let mut relays: Vec<Relay> =
        pairs.par_iter().filter_map(|((mode, samples), term)| samples.best(problem, *mode, term)).collect();
    relays.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    relays
}

/// A relay for each limit that a state rests against for part of a mode: an end stop, a brim, a sensor's range.
///
/// Few weak-form rows show such a mode, as a state at rest obeys nearly any flow, but a run without it overshoots.
pub(in crate::learn::oneshot) fn limits(problem: &Problem, found: &Segmentation) -> Vec<Relay> {
    /// A smooth extreme keeps a state this still for a shorter time than this many samples in a row.
    const RESTING_SAMPLES: usize = 5;
    /// A state rests if it stays within this share of its range from the limit.
    const NEAR: f64 = 0.002;
    let mut relays = Vec::new();
    for (mode, id) in (0..found.flows.len())
        .flat_map(|mode| problem.data.variables().predicted().into_iter().map(move |id| (mode, id)))
    {
        let visits = || {
            found
                .visits
                .iter()
                .filter(|visit| visit.mode == mode)
                .map(|visit| &problem.grid.values[id.0][visit.samples.clone()])
        };
        let ((least, most), near) = (extremes(visits().flatten().copied()), NEAR * problem.grid.sizes[id.0]);
        for (limit, border) in [(least, least + near), (most, most - near)]
            .into_iter()
            .filter(|_| problem.data.order(id) > 0 && most - least > 4.0 * near)
        {
            let rests = |values: &[f64]| {
                values.windows(RESTING_SAMPLES).any(|window| window.iter().all(|x| (x - limit).abs() < near))
            };
            relays.extend(visits().any(rests).then_some(Relay {
                mode,
                term: Expr::Var(id),
                low: border,
                high: border,
                gain: 0.0,
            }));
        }
    }
    relays
}

/// Whether a relay is on at each of `values`, each of which says if a visit begins there.
fn states(values: impl Iterator<Item = (f64, bool)>, low: f64, high: f64) -> Vec<bool> {
    let step = |on: &mut bool, (value, first): (f64, bool)| {
        *on = value >= high || (value > low && if first { value > 0.5 * (low + high) } else { *on });
        Some(*on)
    };
    values.scan(false, step).collect()
}

impl ModeSamples {
    fn new(problem: &Problem, found: &Segmentation, mode: usize) -> Option<Self> {
        let visits = found.visits.iter().filter(|visit| visit.mode == mode);
        let samples: Vec<(usize, bool)> =
            visits.flat_map(|visit| visit.samples.clone().map(|i| (i, i == visit.samples.start))).collect();
        let usable: Vec<usize> = (0..samples.len())
            .filter(|&i| problem.weak_rows.iter().all(|weak_rows| weak_rows.weights[samples[i].0] > 0.0))
            .collect();
        let judged: Vec<usize> = spread(usable.len(), MOST_WEAK_ROWS).map(|i| usable[i]).collect();
        let at: Vec<usize> = judged.iter().map(|&i| samples[i].0).collect();
        let whiten = |(group, weak_rows): (&crate::learn::oneshot::modes::Group, _)| {
            let count = group.regressor.local_terms().len();
            let matrix =
                Linear::new(problem.data.variables(), group.regressor.local_terms().to_vec()).matrix(weak_rows, &at);
            let (terms, targets) = (matrix.columns(0, count).into_owned().qr().q(), matrix.columns_range(count..));
            Whitened { residuals: (targets - &terms * terms.tr_mul(&targets)).transpose(), terms: terms.transpose() }
        };
        let enough = at.len() > 4 * problem.most_terms();
        enough.then(|| Self {
            groups: problem.groups.iter().zip(&problem.weak_rows).map(whiten).collect(),
            samples,
            judged,
        })
    }

    /// The squared residual that a flow for each side of the relay removes.
    fn gain(&self, on: &[bool]) -> f64 {
        let of_group = |group: &Whitened| {
            let count = group.terms.nrows();
            let (mut gram, mut pull) = (DMatrix::zeros(count, count), DMatrix::zeros(count, group.residuals.nrows()));
            for weak_row in (0..self.judged.len()).filter(|&weak_row| on[self.judged[weak_row]]) {
                gram.ger(1.0, &group.terms.column(weak_row), &group.terms.column(weak_row), 1.0);
                pull.ger(1.0, &group.terms.column(weak_row), &group.residuals.column(weak_row), 1.0);
            }
            // The terms are orthonormal and the residuals orthogonal to them, so the other side is the complement.
            let sides = [DMatrix::identity(count, count) - &gram, gram];
            let removed = |gram: DMatrix<f64>| {
                Some(
                    (gram + DMatrix::from_diagonal(&DVector::repeat(count, RIDGE))).cholesky()?.solve(&pull).dot(&pull),
                )
            };
            sides.into_iter().filter_map(removed).sum::<f64>()
        };
        self.groups.iter().map(of_group).sum()
    }

    fn best(&self, problem: &Problem, mode: usize, term: &Expr) -> Option<Relay> {
        let values: Vec<(f64, bool)> =
            self.samples.iter().map(|&(sample, first)| (term.eval(&problem.grid.state(sample)), first)).collect();
        let (least, most) = extremes(values.iter().map(|value| value.0));
        let shares = (0..THRESHOLDS).map(|i| (i as f64 + 0.5) / THRESHOLDS as f64);
        let both =
            |share: f64| [quantile(values.iter().map(|value| value.0), share), Some(least + share * (most - least))];
        let mut levels: Vec<f64> = shares.flat_map(both).flatten().chain([least, most]).collect();
        levels.sort_by(f64::total_cmp);
        let loss = |&(low, high): &(f64, f64)| {
            if low <= high { -self.gain(&states(values.iter().copied(), low, high)) } else { 0.0 }
        };
        let pairs = (1..levels.len() - 1).flat_map(|high| (1..=high).map(move |low| (low, high)));
        let (low, high) = least_by(pairs, |&(low, high)| loss(&(levels[low], levels[high])))?;
        let levels = &levels;
        let near = |i: usize| {
            (-FINE_STEPS..=FINE_STEPS).map(move |step| {
                let neighbour = if step < 0 { levels[i - 1] } else { levels[i + 1] };
                levels[i] + (neighbour - levels[i]) * f64::from(step.abs()) / f64::from(FINE_STEPS + 1)
            })
        };
        let (low, high) = least_by(near(low).flat_map(|low| near(high).map(move |high| (low, high))), loss)?;
        let unjudged = self.samples.len() as f64 / self.judged.len() as f64;
        Some(Relay { mode, term: term.clone(), low, high, gain: -loss(&(low, high)) * unjudged })
            .filter(|relay| relay.gain > 0.0)
    }
}

impl Relay {
    /// The parent's visits, with those of this mode cut where the relay switches. The rows on which it is on get a
    /// new mode. Also gives the visit that each came from.
    pub fn cut(&self, problem: &Problem, parent: &Segmentation) -> Option<(Segmentation, Vec<usize>)> {
        parent.divided(problem, self.mode, |samples| {
            let values =
                samples.clone().map(|sample| (self.term.eval(&problem.grid.state(sample)), sample == samples.start));
            states(values, self.low, self.high)
        })
    }

    /// The parent's locations and edges with the relay's own. `None` if the mode stands in several locations.
    pub fn structure(
        &self,
        problem: &Problem,
        parent: &Candidate,
        found: &Segmentation,
        origins: &[usize],
    ) -> Option<Structure> {
        let old = &parent.structure;
        let [off] =
            (0..old.modes.len()).filter(|&i| old.modes[i].0 == self.mode).map(LocationId).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (on, added) = (LocationId(old.modes.len()), parent.found.flows.len());
        let locations: Vec<LocationId> = found
            .visits
            .iter()
            .zip(origins)
            .map(|(visit, &origin)| if visit.mode == added { on } else { old.locations[origin] })
            .collect();
        let switches: Vec<usize> = (0..locations.len()).filter(|&visit| found.visits[visit].exit.is_some()).collect();
        let seen = |from: LocationId, to: LocationId, inherited: bool| {
            let between = |&&visit: &&usize| {
                (locations[visit], locations[visit + 1]) == (from, to)
                    && (origins[visit] != origins[visit + 1]) == inherited
            };
            switches.iter().filter(between).count()
        };
        let sides = |location: LocationId| if location == off { vec![off, on] } else { vec![location] };
        let mut edges = Vec::new();
        for edge in &parent.automaton.edges {
            let moved = |from: LocationId| {
                let to = least_by(sides(edge.to), |&to| -(seen(from, to, true) as f64))?;
                let untouched = edge.from != off && edge.to != off;
                (untouched || seen(from, to, true) > 0).then(|| Edge {
                    from,
                    to,
                    switches: if untouched { edge.switches } else { Some(seen(from, to, true)) },
                    ..edge.clone()
                })
            };
            edges.extend(sides(edge.from).into_iter().filter_map(moved));
        }
        // Thresholds nearer than the term's usual step are one border, not a hysteresis.
        let steps = spread(problem.grid.samples() - 1, MOST_WEAK_ROWS)
            .map(|i| (self.term.eval(&problem.grid.state(i + 1)) - self.term.eval(&problem.grid.state(i))).abs());
        let single = self.high - self.low <= crate::numeric::mean(steps);
        let rises = Inequality::new(
            self.term.clone(),
            Comparison::AtLeast,
            if single { 0.5 * (self.low + self.high) } else { self.high },
        );
        let falls =
            if single { rises.negated() } else { Inequality::new(self.term.clone(), Comparison::AtMost, self.low) };
        for (from, to, inequality) in
            [(off, on, rises), (on, off, falls)].into_iter().filter(|(from, to, _)| seen(*from, *to, false) > 0)
        {
            edges.push(Edge {
                from,
                to,
                guard: Guard(vec![vec![inequality]]),
                reset: Vec::new(),
                switches: Some(seen(from, to, false)),
            });
        }
        edges.sort_by_key(|edge| edge.from);
        let unexplained = switches
            .iter()
            .copied()
            .filter(|&visit| origins[visit] != origins[visit + 1] && old.unexplained.contains(&origins[visit]));
        let modes = old.modes.iter().copied().chain([ModeId(added)]).collect();
        Some(Structure {
            modes,
            contradictions: vec![0; edges.len()],
            unexplained: unexplained.collect(),
            locations,
            edges,
        })
    }
}
