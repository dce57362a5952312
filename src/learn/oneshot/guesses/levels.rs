//! Guesses that a held input sets the location by its level, as a cycler's current does for a battery.

use crate::expr::{Expr, VarId};
use crate::learn::oneshot::guards::Structure;
use crate::learn::oneshot::modes::Problem;
use crate::learn::oneshot::switches::Segmentation;
use crate::model::{Comparison, Edge, Equation, Guard, Inequality, LocationId, ModeId, Role};
use crate::numeric::{median, spread};

/// An input with more levels than this is a signal, not a command.
const MOST_LEVELS: usize = 5;
/// A level holds this share of the samples within that share of the range.
const LEAST_SHARE: f64 = 0.02;
const WIDTH: f64 = 0.02;
/// The levels together hold this share of the samples.
const ALL_LEVELS: f64 = 0.75;

/// For each such input, a location for each level: once with a mode for each, and once with one mode for all.
pub(in crate::learn::oneshot) fn levels(problem: &Problem, whole: &Segmentation) -> Vec<(Segmentation, Structure)> {
    let held = problem.data.variables().with_role(|role| role == Role::Input { held: true });
    held.into_iter().filter_map(|input| by_level(problem, whole, input)).flatten().collect()
}

/// Moves each threshold that lies on a level of a held input to half way before it. Such a guard would hang on the
/// last digit of that level.
pub(in crate::learn::oneshot) fn keep_off_levels(problem: &Problem, edges: &mut [Edge]) {
    /// A level's own noise is below this share of the range.
    const ON_LEVEL: f64 = 0.005;

    for inequality in edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
        let Expr::Var(id) = inequality.value else { continue };
        if problem.data.variables()[id].role == (Role::Input { held: true }) {
            let is_on = |pair: &&[f64]| {
                (pair[usize::from(inequality.comparison.is_above())] - inequality.threshold).abs()
                    < ON_LEVEL * problem.grid.sizes[id.0]
            };
            let levels = levels_of(problem, id);
            inequality.threshold =
                levels.windows(2).find(is_on).map_or(inequality.threshold, |pair| pair[0].midpoint(pair[1]));
        }
    }
}

/// The levels of an input, in order. Empty if it has no few.
fn levels_of(problem: &Problem, input: VarId) -> Vec<f64> {
    /// Enough samples to find a level that holds the least share.
    const PLACES: usize = 1000;
    let (all, size) = (&problem.grid.values[input.0], problem.grid.sizes[input.0]);
    let values: Vec<f64> = spread(all.len(), PLACES).map(|i| all[i]).filter(|x| x.is_finite()).collect();
    let mut sorted = values.clone();
    sorted.sort_by(f64::total_cmp);
    let (mut levels, mut held) = (Vec::new(), 0);
    while levels.len() <= MOST_LEVELS {
        let end = |first: usize| sorted.partition_point(|x| *x <= sorted[first] + WIDTH * size);
        let Some(first) = (0..sorted.len()).max_by_key(|&first| end(first) - first) else { break };
        let (last, level) = (end(first), sorted[first.midpoint(end(first))]);
        if ((last - first) as f64) < LEAST_SHARE * values.len() as f64 {
            break;
        }
        held += last - first;
        levels.push(level);
        sorted.retain(|x| (x - level).abs() > 2.0 * WIDTH * size);
    }
    levels.sort_by(f64::total_cmp);
    let are_few = levels.len() <= MOST_LEVELS && held as f64 >= ALL_LEVELS * values.len() as f64;
    if are_few { levels } else { Vec::new() }
}

fn by_level(problem: &Problem, whole: &Segmentation, input: VarId) -> Option<[(Segmentation, Structure); 2]> {
    let values = &problem.grid.values[input.0];
    let borders: Vec<f64> = levels_of(problem, input).windows(2).map(|pair| pair[0].midpoint(pair[1])).collect();
    (!borders.is_empty()).then_some(())?;
    let mut found = whole.clone();
    for (level, border) in borders.iter().enumerate() {
        found = found.divided(problem, level, |samples| samples.clone().map(|i| values[i] >= *border).collect())?.0;
    }
    let locations: Vec<LocationId> = found.visits.iter().map(|visit| LocationId(visit.mode)).collect();
    let structure = |found: &Segmentation, modes: Vec<ModeId>| {
        let edges = edges(problem, found, &locations, input, &borders);
        Structure {
            modes,
            locations: locations.clone(),
            contradictions: vec![0; edges.len()],
            edges,
            unexplained: Vec::new(),
        }
    };
    let shared = found.with_one_flow(problem)?;
    let (distinct, one) = ((0..=borders.len()).map(ModeId).collect(), vec![ModeId(0); borders.len() + 1]);
    let (separate, one) = (structure(&found, distinct), structure(&shared, one));
    Some([(found, separate), (shared, one)])
}

/// An edge for each change of level that the traces show, with the usual jump of each variable.
fn edges(
    problem: &Problem,
    found: &Segmentation,
    locations: &[LocationId],
    input: VarId,
    borders: &[f64],
) -> Vec<Edge> {
    let levels = 0..=borders.len();
    let mut pairs: Vec<(usize, usize)> =
        levels.clone().flat_map(|from| levels.clone().map(move |to| (from, to))).collect();
    // The furthest level comes first, since its step passes the borders of the nearer ones too.
    pairs.sort_by_key(|(from, to)| (*from, std::cmp::Reverse(from.abs_diff(*to))));
    let edge = |(from, to): (usize, usize)| {
        let takes_edge = |&visit: &usize| {
            found.visits[visit].exit.is_some() && (locations[visit].0, locations[visit + 1].0) == (from, to)
        };
        let visits: Vec<usize> = (0..locations.len()).filter(takes_edge).collect();
        (from != to && !visits.is_empty()).then_some(())?;
        let rises =
            Inequality::new(Expr::Var(input), Comparison::AtLeast, borders[if to > from { to - 1 } else { to }]);
        let jump = |(i, id): (usize, VarId)| {
            let each = visits
                .iter()
                .map(|&visit| found.visits[visit + 1].anchors[0].memory[i] - found.visits[visit].anchors[1].memory[i]);
            Some(Equation::new(id, Expr::Const(median(each).filter(|jump| *jump != 0.0)?) + Expr::Var(id)))
        };
        Some(Edge {
            from: LocationId(from),
            to: LocationId(to),
            guard: Guard(vec![vec![if to > from { rises } else { rises.negated() }]]),
            reset: problem.data.variables().memory().into_iter().enumerate().filter_map(jump).collect(),
            switches: Some(visits.len()),
        })
    };
    pairs.into_iter().filter_map(edge).collect()
}
