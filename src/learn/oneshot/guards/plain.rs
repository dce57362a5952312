//! Guards of one inequality, chosen by how well they time the switches.
//!
//! A plant outside Φ has no guard that fits every bracket, and the search for one ends with clocks and tilted planes.
//! The plain guard that is least early or late is a better start for the joint fit.

use std::collections::BTreeMap;

use super::evidence::{Evidence, Point};
use super::{Structure, jumps, reset};
use crate::expr::Expr;
use crate::model::{Comparison, Edge, Guard, Inequality, LocationId, Role, Variables};
use crate::numeric::{extremes, least_by, mean, median, spread};

/// A visit's flow is followed past its exit to these shares of its length, to see how late a guard would be.
const BEYOND: [f64; 6] = [0.0, 0.02, 0.05, 0.1, 0.2, 0.4];
/// A guard may hold for this share of a visit as the run leaves the border that it came in by.
const GRACE: f64 = 0.15;
/// On a cycle a clock times the switches as well as their cause does, so it must do better by this share of a visit.
const CLOCK: f64 = 0.1;
/// And a difference of two terms by this share.
const DIFFERENCE: f64 = 0.03;
/// A guard that is off by this share of a visit explains nothing.
const USELESS: f64 = 0.5;
/// Enough visits for a mean.
const MOST_VISITS: usize = 100;

/// The guard terms over one visit and a little beyond.
struct Course {
    /// Each time is a share of the visit.
    points: Vec<(f64, Point)>,
    /// Whether the edge in question ended it.
    is_exit: bool,
}

/// A weighted sum of guard terms, which holds from a threshold up.
type Sum = Vec<(usize, f64)>;

fn value(sum: &Sum, point: &Point) -> f64 {
    sum.iter().map(|(term, weight)| weight * point[*term]).sum()
}

impl Course {
    fn new(evidence: &Evidence, visit: usize, is_exit: bool) -> Self {
        let (visited, entered) = (&evidence.found.visits[visit], evidence.entered(visit));
        let last = evidence.problem.data.traces[visited.trace].time()[*visited.rows.end()];
        let length = (visited.exit.as_ref().map_or(last, |exit| exit.time) - entered).max(evidence.problem.data.period);
        let within = evidence.within(visit).map(|(time, point)| ((time - entered) / length, point.clone()));
        let beyond = visited.exit.iter().filter(|_| is_exit).flat_map(|exit| {
            BEYOND
                .map(|share| (1.0 + share, evidence.point(&evidence.state(visit, exit, 0, exit.time + share * length))))
        });
        Self { points: within.filter(|(share, _)| *share < 1.0).chain(beyond).collect(), is_exit }
    }

    /// The sum at the first point from `share` on.
    fn at(&self, sum: &Sum, share: f64) -> f64 {
        self.points.iter().find(|(position, _)| *position >= share).map_or(f64::NAN, |(_, point)| value(sum, point))
    }

    /// By what share of the visit a guard would be early or late.
    fn error(&self, sum: &Sum, threshold: f64) -> f64 {
        let excesses = self.points.iter().map(|(share, point)| (*share, value(sum, point) - threshold));
        let mut before: Option<(f64, f64)> = None;
        for (share, excess) in excesses.filter(|(share, excess)| *share > GRACE || *excess < 0.0) {
            if excess >= 0.0 {
                let at = before.map_or(0.0, |(early, below)| early + (share - early) * below / (below - excess));
                return (1.0 - at).abs().min(1.0);
            }
            before = Some((share, excess));
        }
        f64::from(self.is_exit)
    }
}

/// Each term, and each difference of a state and an input that share part of their range, as a set point does.
fn sums(evidence: &Evidence) -> Vec<(Sum, f64)> {
    let (terms, problem) = (&evidence.terms, evidence.problem);
    let role =
        |term: usize| if let Expr::Var(id) = terms[term] { Some(problem.data.variables()[id].role) } else { None };
    let range = |term: usize| extremes(problem.grid.values[terms[term].variables()[0].0].iter().copied());
    let single = (0..terms.len()).filter(|&term| !evidence.reads(term, Variables::TIME));
    let single = single.map(|term| (vec![(term, 1.0)], CLOCK * f64::from(evidence.reads(term, Variables::DWELL))));
    let states = (0..terms.len()).filter(|&term| role(term) == Some(Role::State));
    let pairs = states.flat_map(|state| (0..terms.len()).map(move |input| (state, input))).filter(|&(state, input)| {
        matches!(role(input), Some(Role::Input { .. }))
            && range(state).0 < range(input).1
            && range(input).0 < range(state).1
    });
    let all = single.chain(pairs.map(|(state, input)| (vec![(state, 1.0), (input, -1.0)], DIFFERENCE)));
    let negated = |sum: &Sum| sum.iter().map(|(term, weight)| (*term, -weight)).collect();
    all.flat_map(|(sum, price)| [(negated(&sum), price), (sum, price)]).collect()
}

/// The inequalities that could end the visits from `from` to `to`, the best first.
pub(super) fn inequalities(
    evidence: &Evidence,
    locations: &[LocationId],
    [from, to]: [LocationId; 2],
) -> Vec<Inequality> {
    let visits: Vec<usize> = (0..locations.len()).filter(|&visit| locations[visit] == from).collect();
    let is_exit = |visit: usize| evidence.found.visits[visit].exit.is_some() && locations[visit + 1] == to;
    let courses: Vec<Course> =
        spread(visits.len(), MOST_VISITS).map(|i| Course::new(evidence, visits[i], is_exit(visits[i]))).collect();
    let exits = || courses.iter().filter(|course| course.is_exit);
    let placed = |(sum, price): (Sum, f64)| {
        // A held input steps a little before or after its switch, and the threshold belongs between its levels.
        let between = median(exits().map(|course| 0.5 * (course.at(&sum, 0.5) + course.at(&sum, 1.0 + BEYOND[3]))));
        let thresholds = between.into_iter().chain(median(exits().map(|course| course.at(&sum, 1.0))));
        let error = |threshold: &f64| {
            mean(courses.iter().map(|course| course.error(&sum, *threshold))) * courses.len() as f64
                / exits().count() as f64
        };
        let threshold = least_by(thresholds, error)?;
        let (error, sign) = (error(&threshold) + price, sum[0].1);
        let value = Expr::weighted_sum(sum.iter().map(|(term, weight)| (sign * weight, evidence.terms[*term].clone())));
        let comparison = if sign > 0.0 { Comparison::AtLeast } else { Comparison::AtMost };
        (error < USELESS).then(|| (error, Inequality::new(value, comparison, sign * threshold)))
    };
    let mut found: Vec<(f64, Inequality)> = sums(evidence).into_iter().filter_map(placed).collect();
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    found.into_iter().map(|(_, inequality)| inequality).collect()
}

/// The visits that end with a switch, by the locations that it joins.
pub(super) fn kinds(evidence: &Evidence, locations: &[LocationId]) -> BTreeMap<[LocationId; 2], Vec<usize>> {
    let mut kinds: BTreeMap<[LocationId; 2], Vec<usize>> = BTreeMap::new();
    for visit in (0..locations.len()).filter(|&visit| evidence.found.visits[visit].exit.is_some()) {
        kinds.entry([locations[visit], locations[visit + 1]]).or_default().push(visit);
    }
    kinds
}

/// The locations of `base`, with the best plain guard for each kind of switch.
pub(super) fn structure(evidence: &Evidence, base: &Structure) -> Structure {
    /// Enough switches for an affine reset.
    const SWITCHES: usize = 100;

    let (mut edges, mut unexplained) = (Vec::new(), Vec::new());
    for ([from, to], visits) in kinds(evidence, &base.locations) {
        let Some(inequality) = inequalities(evidence, &base.locations, [from, to]).into_iter().next() else {
            unexplained.extend(visits);
            continue;
        };
        let clause = vec![inequality];
        let (mut reset, _) = reset::fit(evidence, &jumps(evidence, &visits, SWITCHES, &clause));
        reset::stop_at_rest(evidence, base.modes[to.0].0, &mut reset);
        // A self-loop whose reset leaves its guard true would be taken again and again.
        let read = clause[0].value.variables();
        if from != to || read == [Variables::DWELL] || reset.iter().any(|equation| read.contains(&equation.target)) {
            edges.push(Edge { from, to, guard: Guard(vec![clause]), reset, switches: Some(visits.len()) });
        }
    }
    unexplained.sort_unstable();
    Structure { contradictions: vec![0; edges.len()], edges, unexplained, ..base.clone() }
}

/// Makes one border of two opposite guards that overlap, between which a run would chatter.
pub(in crate::learn::oneshot) fn share_borders(edges: &mut [Edge]) {
    let only = |edge: &Edge| -> Option<Inequality> {
        match &edge.guard.0[..] {
            [clause] if clause.len() == 1 && edge.reset.is_empty() => Some(clause[0].clone()),
            _ => None,
        }
    };
    let all = 0..edges.len();
    for (there, back) in all.clone().flat_map(|there| all.clone().map(move |back| (there, back))) {
        let is_back = (edges[there].from, edges[there].to) == (edges[back].to, edges[back].from);
        let pair = only(&edges[there]).zip(only(&edges[back])).filter(|_| is_back);
        if let Some((mut up, down)) = pair
            && (up.comparison.is_above() && !down.comparison.is_above())
            && (up.value == down.value && up.threshold <= down.threshold && down != up.negated())
        {
            up.threshold = up.threshold.midpoint(down.threshold);
            edges[back].guard = Guard(vec![vec![up.negated()]]);
            edges[there].guard = Guard(vec![vec![up]]);
        }
    }
}
