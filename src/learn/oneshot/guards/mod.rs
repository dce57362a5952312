//! Learns the locations, guards and resets that explain the switches.

mod chains;
mod evidence;
mod graph;
mod plain;
mod plane;
mod reset;
mod search;
mod surfaces;

use self::evidence::Evidence;
pub(super) use self::evidence::terms;
use self::graph::{Graph, Witness};
pub(super) use self::plain::share_borders;
use self::reset::Jump;
pub(super) use self::search::Taste;
use self::surfaces::Placed;
use super::modes::Problem;
use super::switches::Segmentation;
use crate::expr::Expr;
use crate::model::{Clause, Edge, Guard, Inequality, LocationId, ModeId, Timing, Variables};
use crate::numeric::decimal::snapped;
use crate::numeric::{golden_section, spread};

/// The discrete part of an automaton, and how well it explains the switches.
#[derive(Debug, Clone)]
pub(super) struct Structure {
    /// The mode of each location.
    pub modes: Vec<ModeId>,
    /// The location of each visit.
    pub locations: Vec<LocationId>,
    pub edges: Vec<Edge>,
    /// For each edge, the visits that its guard would have ended too early.
    pub contradictions: Vec<usize>,
    /// The visits whose exit no guard explains.
    pub unexplained: Vec<usize>,
}

impl Structure {
    /// Whether the two differ only in their numbers.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |edge: &Edge| {
            (edge.from, edge.to, edge.guard.0.iter().map(Vec::len).collect::<Vec<_>>(), edge.guard.variables())
        };
        self.modes == other.modes
            && self.edges.len() == other.edges.len()
            && self.edges.iter().all(|edge| other.edges.iter().any(|counterpart| shape(counterpart) == shape(edge)))
    }
}

pub(super) fn learn(problem: &Problem, found: &Segmentation, timing: Timing, taste: Taste) -> Structure {
    let evidence = Evidence::new(problem, found, timing, taste);
    let mut graph = Graph::new(&evidence);
    let witnesses = graph.witnesses();
    chains::settle(&mut graph, &witnesses);
    let mut guards = surfaces::place(&graph, &witnesses);
    // For each clause of each link: the visits that it ends alone, and how many switches it has a part in.
    let mut ended: Vec<Vec<(Vec<usize>, usize)>> =
        guards.iter().map(|clauses| vec![Default::default(); clauses.len()]).collect();
    let mut explained = vec![false; found.visits.len()];
    for &witness in &witnesses {
        let chain = graph.chain(witness);
        explained[witness.visit] = graph.explains(witness, &chain) || is_unseen_timer(&graph, witness);
        for (link, clause) in chain.iter().filter(|_| graph.explains(witness, &chain)) {
            ended[*link][*clause].0.extend((chain.len() == 1).then_some(witness.visit));
            ended[*link][*clause].1 += 1;
        }
    }
    let (mut edges, mut contradictions) = (Vec::new(), Vec::new());
    for (index, link) in graph.links.iter().enumerate().filter(|(_, link)| !link.clauses.is_empty()) {
        (0..link.clauses.len())
            .for_each(|clause| pin_threshold(&evidence, &mut guards, [index, clause], &ended[index][clause].0));
        // Of the edges that share a floor with a bounce, the last must catch the slowest falls.
        let siblings =
            || graph.links.iter().enumerate().filter(|(_, other)| other.from == link.from && !other.clauses.is_empty());
        let shares_floor = |other: usize| guards[other][0][0].surface == guards[index][0][0].surface;
        if siblings().any(|(i, other)| other.to == link.from && shares_floor(i))
            && siblings().all(|(i, _)| i <= index || !shares_floor(i))
        {
            guards[index]
                .iter_mut()
                .flat_map(|clause| clause.iter_mut().skip(1))
                .for_each(|side| widen_to_sign(problem, &mut side.inequality));
        }
        let negatives = evidence.negatives(&graph.visits(link.from), link.level);
        for (clauses, mut reset) in split_by_reset(&evidence, &guards[index], &ended[index]) {
            reset::stop_at_rest(&evidence, graph.modes[link.to], &mut reset);
            let firing = negatives
                .points
                .iter()
                .zip(&negatives.visits)
                .filter(|(point, _)| clauses.iter().any(|&i| search::holds(&link.clauses[i], point)));
            contradictions.push(firing.map(|(_, visit)| visit).collect::<std::collections::BTreeSet<_>>().len());
            let switches = Some(clauses.iter().map(|&i| ended[index][i].1).sum());
            let guard = Guard(clauses.iter().map(|&i| plain(&guards[index][i])).collect());
            edges.push(Edge { from: LocationId(link.from), to: LocationId(link.to), guard, reset, switches });
        }
    }
    // Only the order among one location's edges matters, and the sort keeps it.
    let mut both: Vec<(Edge, usize)> = edges.into_iter().zip(contradictions).collect();
    both.sort_by_key(|(edge, _)| edge.from);
    let (edges, contradictions) = both.into_iter().unzip();
    Structure {
        modes: graph.modes.iter().copied().map(ModeId).collect(),
        locations: graph.locations.iter().copied().map(LocationId).collect(),
        edges,
        contradictions,
        unexplained: (0..found.visits.len())
            .filter(|&visit| found.visits[visit].exit.is_some() && !explained[visit])
            .collect(),
    }
}

/// The locations of `base`, with a guard of one inequality for each kind of switch.
pub(super) fn learn_plain(problem: &Problem, found: &Segmentation, base: &Structure) -> Structure {
    plain::structure(&Evidence::new(problem, found, Timing::Continuous, Taste::PLAIN), base)
}

/// For each kind of switch, the guards of one inequality that could explain it, the best first.
pub(super) fn plain_guards(
    problem: &Problem,
    found: &Segmentation,
    structure: &Structure,
) -> Vec<([LocationId; 2], Vec<Inequality>)> {
    let (evidence, locations) = (Evidence::new(problem, found, Timing::Continuous, Taste::PLAIN), &structure.locations);
    plain::kinds(&evidence, locations)
        .into_keys()
        .map(|ends| (ends, plain::inequalities(&evidence, locations, ends)))
        .collect()
}

/// Whether a switch ends a timer that began before the trace.
fn is_unseen_timer(graph: &Graph, witness: Witness) -> bool {
    let links = graph.links.iter().filter(|link| link.demands.exits.binary_search(&witness.visit).is_ok());
    let mut terms = links.flat_map(|link| link.clauses.iter().flatten()).flat_map(|half| half.direction.terms());
    graph.evidence.entry(witness.visit).is_none() && terms.any(|term| graph.evidence.reads(term, Variables::DWELL))
}

/// Turns a bounce's `v <= -0.1` into `v <= 0`. The slowest bounces are too brief to be seen, and without them a run
/// would sink through the floor.
fn widen_to_sign(problem: &Problem, side: &mut Inequality) {
    /// A threshold within this share of its variable's range is the least that was seen, not a rule.
    const NEAR_ZERO: f64 = 0.1;
    if let Expr::Var(id) = side.value
        && id > Variables::DWELL
        && side.threshold.abs() < NEAR_ZERO * problem.grid.sizes[id.0]
        && side.comparison.is_above() == (side.threshold > 0.0)
    {
        side.threshold = 0.0;
    }
}

fn plain(clause: &[Placed]) -> Clause {
    clause.iter().map(|placed| placed.inequality.clone()).collect()
}

fn jumps<'a>(evidence: &Evidence<'a>, visits: &[usize], most: usize, clause: &Clause) -> Vec<Jump<'a>> {
    spread(visits.len(), most).filter_map(|i| Jump::new(evidence, visits[i], clause)).collect()
}

/// Where every variable jumps, the rows only bracket a trigger's threshold. The right one makes the reset affine.
fn pin_threshold(evidence: &Evidence, guards: &mut [Vec<Vec<Placed>>], [link, clause]: [usize; 2], visits: &[usize]) {
    /// Enough switches to overdetermine a reset.
    const SWITCHES: usize = 12;
    /// Golden section steps that narrow the bracket a millionfold.
    const STEPS: usize = 30;
    let Placed { surface, open: Some((low, high)), ref inequality } = guards[link][clause][0] else { return };
    let all_jump = |&visit: &usize| {
        evidence.found.visits[visit].exit.as_ref().is_some_and(|exit| !exit.located && exit.jumps.contains(&true))
    };
    if evidence.timing != Timing::Continuous || !evidence.problem.is_exact() || !visits.iter().all(all_jump) {
        return;
    }
    let misfit = |threshold: f64| {
        let mut trial = plain(&guards[link][clause]);
        trial[0].threshold = threshold;
        reset::misfit(evidence, &jumps(evidence, visits, SWITCHES, &trial))
    };
    // The short decimal stands unless the switches show it wrong by more than their own error.
    let Some(current_misfit) = misfit(inequality.threshold).filter(|misfit| *misfit > 1.0) else { return };
    let best = golden_section(low, high, STEPS, |threshold| misfit(threshold).unwrap_or(f64::MAX));
    if misfit(best).is_some_and(|misfit| 2.0 * misfit < current_misfit) {
        let threshold = snapped(best, (high - low) * 1e-5);
        let shared = guards.iter_mut().flatten().flatten().filter(|placed| placed.surface == surface);
        shared.for_each(|placed| (placed.inequality.threshold, placed.open) = (threshold, None));
    }
}

/// The clauses of a link as one edge with its reset, or as an edge each if they reset differently.
fn split_by_reset(
    evidence: &Evidence,
    clauses: &[Vec<Placed>],
    ended: &[(Vec<usize>, usize)],
) -> Vec<(Vec<usize>, Vec<crate::model::Equation>)> {
    /// Enough switches for an affine map.
    const SWITCHES: usize = 100;
    let jumping =
        |&visit: &usize| evidence.found.visits[visit].exit.as_ref().is_some_and(|exit| exit.jumps.contains(&true));
    // A small jump of a derivative may pass for the error of its estimate.
    let may_hide = evidence.problem.is_exact() && evidence.problem.data.depth() > 1;
    if !may_hide && !ended.iter().flat_map(|(visits, _)| visits).any(jumping) {
        return vec![((0..clauses.len()).collect(), Vec::new())];
    }
    let each: Vec<Vec<Jump>> = clauses
        .iter()
        .zip(ended)
        .map(|(clause, (visits, _))| jumps(evidence, visits, SWITCHES, &plain(clause)))
        .collect();
    let (apart, lengths): (Vec<_>, Vec<f64>) = each.iter().map(|jumps| reset::fit(evidence, jumps)).unzip();
    if clauses.len() > 1 {
        let (together, length) = reset::fit(evidence, &each.into_iter().flatten().collect::<Vec<_>>());
        if length <= lengths.iter().sum() && apart.iter().all(|reset| reset.len() == together.len()) {
            return vec![((0..clauses.len()).collect(), together)];
        }
    }
    apart.into_iter().enumerate().map(|(i, reset)| (vec![i], reset)).collect()
}
