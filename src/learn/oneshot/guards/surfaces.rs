//! Gives each inequality its final numbers: shared with other edges where the data allows, and as short as it allows.

use super::graph::{Graph, Witness};
use super::plane::{Direction, Half, Through, separating, through};
use super::search::holds;
use crate::expr::{Expr, rounded};
use crate::model::{Comparison, Inequality};
use crate::numeric::decimal::{between, snapped};
use crate::numeric::{extremes, least_by, mean, median};

/// Exact crossings lie within this share of a term's range from their surface.
const EXACT: f64 = 1e-7;
/// Two groups of crossings are on different surfaces if they are this many standard errors apart.
const APART: f64 = 4.0;
/// Rounded weights are kept if they leave this share of the widest margin.
const KEPT_MARGIN: f64 = 0.3;

/// A point near a trigger that also fails a side condition is the side condition's to keep out, as the state after a
/// bounce is. So a trigger's margin counts only this much.
const TRIGGER_WEIGHT: f64 = 0.01;

/// The place of an inequality: its link, clause and position.
type Place = [usize; 3];

/// One surface, with all that the traces say about it.
#[derive(Clone)]
struct Surface<'a> {
    half: Half,
    /// Where it is used, and whether from its other side.
    places: Vec<(Place, bool)>,
    above: Vec<&'a [f64]>,
    below: Vec<&'a [f64]>,
    crossings: Vec<&'a [f64]>,
}

/// A finished inequality.
#[derive(Debug, Clone)]
pub(super) struct Placed {
    pub inequality: Inequality,
    /// Which surface it is on.
    pub surface: usize,
    /// The thresholds that the data allows, if no switch shows where between them it is.
    pub open: Option<(f64, f64)>,
}

/// For each link, its clauses.
pub(super) fn place(graph: &Graph, witnesses: &[Witness]) -> Vec<Vec<Vec<Placed>>> {
    let sizes = &graph.evidence.sizes;
    let mut uses = collect(graph, witnesses);
    uses.sort_by_key(|surface| std::cmp::Reverse(surface.above.len()));
    let mut surfaces: Vec<Surface> = Vec::new();
    for usage in uses {
        let joins = |(i, other): (usize, &Surface<'_>)| {
            [false, true].into_iter().find_map(|flip| Some((i, joined(other, &usage, flip, sizes)?.half, flip)))
        };
        match surfaces.iter().enumerate().find_map(joins) {
            Some((i, half, flip)) => surfaces[i] = Surface { half, ..surfaces[i].with(&usage, flip) },
            None => surfaces.push(usage),
        }
    }
    let mut placed: Vec<(Place, Placed)> = Vec::new();
    for (index, surface) in surfaces.iter().enumerate() {
        let (inequality, open) = surface.finish(graph);
        let side = |flipped: bool| if flipped { inequality.negated() } else { inequality.clone() };
        placed.extend(
            surface
                .places
                .iter()
                .map(|(place, flipped)| (*place, Placed { inequality: side(*flipped), surface: index, open })),
        );
    }
    placed.sort_by_key(|(place, _)| *place);
    let mut placed = placed.into_iter().map(|(_, placed)| placed);
    graph
        .links
        .iter()
        .map(|link| link.clauses.iter().map(|clause| placed.by_ref().take(clause.len()).collect()).collect())
        .collect()
}

/// A surface for each inequality, with the points that it must keep on either side.
fn collect<'a>(graph: &Graph<'a>, witnesses: &[Witness<'a>]) -> Vec<Surface<'a>> {
    let evidence = graph.evidence;
    let mut uses: Vec<Vec<Vec<Surface>>> = Vec::new();
    for (i, link) in graph.links.iter().enumerate() {
        let surface = |place: Place, half: &Half| Surface {
            half: half.clone(),
            places: vec![(place, false)],
            above: Vec::new(),
            below: Vec::new(),
            crossings: Vec::new(),
        };
        let clauses = link.clauses.iter().enumerate();
        uses.push(
            clauses
                .map(|(j, clause)| clause.iter().enumerate().map(|(k, half)| surface([i, j, k], half)).collect())
                .collect(),
        );
    }
    // One inequality that fails is enough, so a point binds only the one that it fails by most.
    let bar = |clauses: &mut Vec<Vec<Surface<'a>>>, point: &'a [f64]| {
        for clause in clauses {
            let margin = |usage: &&mut Surface| {
                let weight = if usage.places[0].0[2] == 0 { TRIGGER_WEIGHT } else { 1.0 };
                weight * (usage.half.direction.of(point) - usage.half.threshold)
                    / usage.half.direction.size(&evidence.sizes)
            };
            least_by(clause.iter_mut().filter(|usage| !usage.half.holds(point)), margin)
                .into_iter()
                .for_each(|usage| usage.below.push(point));
        }
    };
    for (link, clauses) in graph.links.iter().zip(&mut uses).filter(|(link, _)| !link.clauses.is_empty()) {
        evidence
            .negatives(&graph.visits(link.from), link.level)
            .points
            .into_iter()
            .for_each(|point| bar(clauses, point));
    }
    for &witness in witnesses {
        let chain = graph.chain(witness);
        for (step, &(taken, clause)) in chain.iter().enumerate().filter(|_| graph.explains(witness, &chain)) {
            let link = &graph.links[taken];
            let wide = evidence
                .bracket(witness.visit, link.level)
                .filter(|wide| step == 0 && holds(&link.clauses[clause], &wide.past));
            let (bracket, exact) = (wide.unwrap_or(witness.bracket), evidence.problem.is_exact());
            let point = if step == 0 { &bracket.past } else { &bracket.arrival };
            for usage in &mut uses[taken][clause] {
                usage.above.push(point);
                usage.crossings.extend(
                    evidence
                        .crossing(witness.visit)
                        .filter(|_| step == 0 && !usage.half.holds(&bracket.before))
                        .map(Vec::as_slice),
                );
            }
            (0..taken)
                .filter(|&rival| exact && graph.links[rival].from == link.from)
                .for_each(|rival| bar(&mut uses[rival], point));
        }
    }
    uses.into_iter().flatten().flatten().collect()
}

/// One surface for both, if the data allows that.
fn joined<'a>(surface: &Surface<'a>, other: &Surface<'a>, flip: bool, sizes: &[f64]) -> Option<Surface<'a>> {
    let (terms, sign) = (surface.half.direction.terms(), if flip { -1.0 } else { 1.0 });
    let same_link = surface.places.iter().any(|(place, _)| place[..2] == other.places[0].0[..2]);
    let agrees = |(term, weight): &(usize, f64)| {
        surface.half.direction.0.iter().any(|(present, w)| present == term && w * weight * sign > 0.0)
    };
    if same_link || !other.half.direction.0.iter().all(agrees) {
        return None;
    }
    let mut both = surface.with(other, flip);
    if terms.len() > 1 {
        both.half.direction = separating(&terms, sizes, &both.above, &both.below, 0)?;
    }
    let (low, high) = both.room(&both.half.direction);
    both.half.threshold = 0.5 * (low + high);
    // Wide brackets may hide a hysteresis that the crossings show.
    let group = |crossings: &[&[f64]]| {
        let values = || crossings.iter().map(|point| both.half.direction.of(point));
        let middle = median(values())?;
        Some((middle, mean(values().map(|x| (x - middle).powi(2))) / crossings.len() as f64))
    };
    let apart = group(&surface.crossings).zip(group(&other.crossings)).is_some_and(|((centre, a), (others, b))| {
        let gap = if flip { centre - others } else { (centre - others).abs() };
        terms.len() == 1 && gap > APART * (a + b).sqrt() && gap > 0.5 * (high - low)
    });
    (low < high && (high - low).is_finite() && !apart).then_some(both)
}

impl<'a> Surface<'a> {
    fn with(&self, other: &Self, flip: bool) -> Self {
        let mut both = self.clone();
        both.places.extend(other.places.iter().map(|(place, flipped)| (*place, *flipped != flip)));
        both.above.extend(if flip { &other.below } else { &other.above });
        both.below.extend(if flip { &other.above } else { &other.below });
        both.crossings.extend(&other.crossings);
        both
    }

    /// The thresholds between which `direction` keeps every point on its side.
    fn room(&self, direction: &Direction) -> (f64, f64) {
        let values = |points: &[&[f64]]| extremes(points.iter().map(|point| direction.of(point)));
        (values(&self.below).1, values(&self.above).0)
    }

    fn finish(&self, graph: &Graph) -> (Inequality, Option<(f64, f64)>) {
        let (sizes, terms) = (&graph.evidence.sizes, self.half.direction.terms());
        let widest = (terms.len() > 1).then(|| separating(&terms, sizes, &self.above, &self.below, 0)).flatten();
        let direction = widest.unwrap_or_else(|| self.half.direction.clone());
        // The first term that matters has the weight 1, as a person would write it.
        let share = |i: usize| direction.0[i].1.abs() * sizes[terms[i]] / direction.size(sizes);
        let lead = (0..terms.len()).find(|&i| share(i) * terms.len() as f64 >= 0.25).unwrap_or(0);
        let unit = direction.0[lead].1.abs();
        let mut direction = direction.scaled(1.0 / unit);
        direction.0[lead].1 = direction.0[lead].1.signum();
        let floor = EXACT * direction.size(sizes);
        let fitted = through(&direction, lead, &self.crossings, floor).map(|fit| self.shortened(fit, sizes, floor));
        let fitted = fitted.filter(|fit| {
            let (low, high) = self.room(&fit.half.direction);
            // With noise, a few points at the very edge of their brackets say less than all the crossings.
            let slack = if graph.evidence.problem.is_exact() { 0.0 } else { fit.scatter };
            low - slack < fit.half.threshold && fit.half.threshold <= high + slack
        });
        let (half, error, open) = match fitted {
            Some(fit) => (fit.half, fit.errors.last().copied(), None),
            None => {
                let (low, high) = self.room(&direction);
                if low < high && (high - low).is_finite() {
                    let direction = self.rounded(direction);
                    let (low, high) = self.room(&direction);
                    (
                        Half { direction, threshold: between(low, high) },
                        Some((high - low) / 12f64.sqrt()),
                        Some((low, high)),
                    )
                } else {
                    (Half { direction, threshold: self.half.threshold / unit }, None, None)
                }
            }
        };

        let sign = half.direction.0[lead].1;
        let value = Expr::weighted_sum(
            half.direction.0.iter().map(|(term, weight)| (sign * weight, graph.evidence.terms[*term].clone())),
        );
        let comparison = if sign > 0.0 { Comparison::AtLeast } else { Comparison::AtMost };
        let inequality =
            Inequality { standard_error: error, ..Inequality::new(value, comparison, sign * half.threshold + 0.0) };
        (inequality, open.map(|(low, high)| extremes([sign * low, sign * high])))
    }

    /// The fit with short decimals, if they fit the crossings as well.
    fn shortened(&self, fit: Through, sizes: &[f64], floor: f64) -> Through {
        let weights = fit.half.direction.0.iter().zip(&fit.errors);
        let short =
            weights.map(|((term, weight), error)| (*term, snapped(*weight, APART * error + floor / sizes[*term])));
        let direction = Direction(short.collect());
        let values = || self.crossings.iter().map(|point| direction.of(point));
        let middle = if direction == fit.half.direction { fit.half.threshold } else { median(values()).unwrap_or(0.0) };
        let threshold = snapped(middle, APART * fit.scatter + floor);
        let fits = median(values().map(|x| (x - threshold).abs())).is_some_and(|off| off <= 2.0 * fit.scatter + floor);
        if fits { Through { half: Half { direction, threshold }, ..fit } } else { fit }
    }

    /// The direction with the fewest digits that still leaves room for a threshold.
    fn rounded(&self, direction: Direction) -> Direction {
        let margin = |direction: &Direction| Some(self.room(direction)).map_or(0.0, |(low, high)| high - low);
        let needed = KEPT_MARGIN * margin(&direction);
        let with_digits = |digits: usize| {
            Direction(direction.0.iter().map(|(term, weight)| (*term, rounded(*weight, digits))).collect())
        };
        (1..=f64::DIGITS as usize).map(with_digits).find(|short| margin(short) >= needed).unwrap_or(direction)
    }
}
