//! Finds the simplest guard for the switches from one location to another.
//!
//! Clauses are added one at a time. Each starts from a trigger, an inequality that becomes true at the switches, and
//! gains side conditions against the states in which it would fire wrongly. Prices are description lengths in nats.

use super::evidence::{Bracket, Evidence, Negatives};
use super::plane::{Direction, Half, separating};
use crate::expr::Expr;
use crate::model::{Timing, Variables};
use crate::numeric::{extremes, least_by, mean, spread};

/// A threshold to about one part in fifty.
const INEQUALITY: f64 = 4.0;
/// The choice of a term.
const TERM: f64 = 4.0;
/// The weight of each term but the first. It makes a tilted plane dearer than two plain inequalities.
const WEIGHT: f64 = 5.0;
/// Each clause but the first. It makes a staircase dearer than a tilted plane.
const CLAUSE: f64 = 3.0;
/// Naming an inequality or a direction that another edge has.
pub(super) const SHARED: f64 = 3.0;
/// A switch that the guard misses, or a visit that it would cut short. It exceeds the price of one simple inequality.
pub(super) const MISS: f64 = 15.0;
/// Breaks ties towards narrow brackets and wide margins, and decides nothing else.
const TIE: f64 = 0.01;
/// The most terms in one inequality: a conic in two variables has five.
const MOST_TERMS: usize = 6;
/// The most sets of terms of one size that are tried.
const MOST_SUBSETS: usize = 60;
const MOST_CLAUSES: usize = 6;
const MOST_SIDES: usize = 3;
/// The triggers that side conditions are sought for.
const FINALISTS: usize = 3;
/// A guard must explain this share of its switches, and fire wrongly in no more than the rest of that many visits.
const EXPLAINED_SHARE: f64 = 0.6;

/// How readily the search pays for a closer fit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::learn::oneshot) struct Taste {
    /// Wider brackets explain less of each switch. Only this many count, as the switches of a cycle repeat each other.
    counted: usize,
    /// On a limit cycle a clock fits as well as the state that really switches, so it costs this much more.
    clock: f64,
    /// The factor on the price of all but a clause's first term.
    frills: f64,
}

impl Taste {
    /// For brackets that can be trusted.
    pub const KEEN: Self = Self { counted: 20, clock: 1.0, frills: 1.0 };
    /// For brackets from noisy rows. The errors in a switch's time and state go together, so that a clock or a further
    /// term seems to fit more closely than the true guard.
    pub const PLAIN: Self = Self { counted: 2, clock: 6.0, frills: 4.0 };
}

pub(super) type Clause = Vec<Half>;

pub(super) fn holds(clause: &[Half], point: &[f64]) -> bool {
    clause.iter().all(|half| half.holds(point))
}

/// A guard, the level at which it fits, and its price with that of its mistakes.
#[derive(Debug, Clone)]
pub(super) struct Found {
    pub clauses: Vec<Clause>,
    pub level: usize,
    pub price: f64,
    /// The part of the price that is for wide brackets.
    pub widening: f64,
}

/// The switches that an edge must explain.
#[derive(Debug, Clone, Default)]
pub(super) struct Demands {
    /// The visits that it ended.
    pub exits: Vec<usize>,
    /// The visits that ended with another edge, which led to this one at the same instant.
    pub relays: Vec<usize>,
}

/// Whether states stay on a border, where only rounding would say which side they are on.
fn rests_on(evidence: &Evidence, stays: &Negatives, half: &Half) -> bool {
    /// A hundred times the error of a simulated state, as a share of its range.
    const ON_BORDER: f64 = 1e-6;
    let reach = ON_BORDER * half.direction.size(&evidence.sizes);
    let is_on = |point: &&[f64]| (half.direction.of(point) - half.threshold).abs() < reach;
    stays.points.windows(3).any(|run| run.iter().all(is_on))
}

/// The guard that meets `demands`, among all the `visits` of a location.
///
/// It must not hold at the points `barred`. `known` holds the inequalities of other edges.
pub(super) fn guard(
    evidence: &Evidence,
    visits: &[usize],
    demands: &Demands,
    barred: &[&[f64]],
    known: &[Half],
) -> Found {
    let exits = &demands.exits;
    // A relay has no state before it in this location.
    let relayed = |&visit: &usize| {
        let bracket = evidence.bracket(visit, 0)?;
        Some(Bracket { before: vec![f64::NAN; bracket.past.len()], past: bracket.arrival.clone(), ..bracket.clone() })
    };
    let relays: Vec<Bracket> = demands.relays.iter().filter_map(relayed).collect();
    let mut best =
        Found { clauses: Vec::new(), level: 0, price: MISS * (exits.len() + relays.len()) as f64, widening: 0.0 };
    let width = |level: usize| {
        let each = exits
            .iter()
            .filter_map(|&visit| evidence.bracket(visit, level))
            .map(|bracket| (bracket.end - bracket.start).ln());
        mean(each) * exits.len().min(evidence.taste.counted) as f64
    };
    for level in 0..evidence.levels(evidence.found.visits[visits[0]].mode) {
        if level > 0 && best.price <= INEQUALITY + TERM + TIE {
            break;
        }
        // Exact rows say beyond doubt at which check a guard first held.
        let doubted = level > 0 && evidence.timing == Timing::Sampled && evidence.problem.is_exact();
        let widening = width(level) - width(0) + if doubted { 2.0 * MISS } else { 0.0 };
        if widening + SHARED >= best.price {
            break;
        }
        let mut negatives = evidence.negatives(visits, level);
        negatives.points.extend(barred);
        negatives.visits.extend((0..barred.len()).map(|i| usize::MAX - i));
        let switches =
            exits.iter().filter_map(|&visit| Some((evidence.bracket(visit, level)?, evidence.entry(visit).is_none())));
        let switches = switches.chain(relays.iter().map(|relay| (relay, false)));
        let known: Vec<Half> = known.iter().filter(|half| !rests_on(evidence, &negatives, half)).cloned().collect();
        let search = Search { evidence, negatives, known: &known };
        let (clauses, price) = search.clauses(switches.collect(), best.price - widening);
        if !clauses.is_empty() && price + widening < best.price {
            best = Found { clauses, level, price: price + widening, widening };
        }
    }
    best
}

/// One inequality that holds in location `b` and fails in location `a`, if one costs less than `bound`.
///
/// Each location has its visits, and those of them that led to the other.
pub(super) fn border(
    evidence: &Evidence,
    [a, b]: [(&[usize], &[usize]); 2],
    level: usize,
    bound: f64,
) -> Option<(Half, f64)> {
    let side = |visits: &[usize], entries: &[usize]| -> Vec<&[f64]> {
        let entered =
            entries.iter().filter_map(|&visit| evidence.bracket(visit, level)).map(|bracket| bracket.past.as_slice());
        evidence.negatives(visits, level).points.into_iter().chain(entered).collect()
    };
    let (below, above) = (side(a.0, b.1), side(b.0, a.1));
    let search = Search { evidence, negatives: Negatives::default(), known: &[] };
    let mut sets: Vec<Vec<usize>> = (0..evidence.terms.len()).map(|term| vec![term]).collect();
    for _ in 0..MOST_TERMS {
        sets.retain(|terms| INEQUALITY + search.term_price(terms) < bound);
        let plane = |terms: &Vec<usize>| {
            let direction = separating(terms, &evidence.sizes, &above, &below, 0)?;
            let (low, high) =
                (extremes(below.iter().map(|x| direction.of(x))).1, extremes(above.iter().map(|x| direction.of(x))).0);
            let price = INEQUALITY + search.term_price(terms) - TIE * (high - low);
            Some((Half { direction, threshold: 0.5 * (low + high) }, price))
        };
        if let Some(found) = least_by(sets.iter().filter_map(plane), |(_, price)| *price) {
            return Some(found);
        }
        sets = search.extended(&sets);
    }
    None
}

struct Search<'a> {
    evidence: &'a Evidence<'a>,
    negatives: Negatives<'a>,
    known: &'a [Half],
}

/// A clause with what it gets right and wrong.
#[derive(Clone)]
struct ScoredClause {
    clause: Clause,
    price: f64,
    /// The switches that it holds at, and the negatives that it holds at.
    covered: Vec<usize>,
    firing: Vec<usize>,
}

impl Search<'_> {
    /// Clauses for `switches`, each with whether its visit's start was not seen, and their price with all mistakes.
    fn clauses(&self, mut switches: Vec<(&Bracket, bool)>, bound: f64) -> (Vec<Clause>, f64) {
        let (mut clauses, mut price) = (Vec::new(), MISS * switches.len() as f64);
        let (mut explained, mut wrong) = (0, 0);
        while !switches.is_empty() && clauses.len() < MOST_CLAUSES {
            let brackets: Vec<&Bracket> = switches.iter().map(|(bracket, _)| *bracket).collect();
            let Some(scored) = self.clause(&brackets, bound) else { break };
            let gain = MISS * (scored.covered.len() as f64 - self.cut_visits(&scored.firing) as f64)
                - scored.price
                - if clauses.is_empty() { 0.0 } else { CLAUSE + (self.evidence.taste.frills - 1.0) * scored.price };
            // One stray switch is no reason for a further clause.
            if gain <= 0.0 || (!clauses.is_empty() && scored.covered.len() < 2 && scored.price > SHARED) {
                break;
            }
            (price, explained, wrong) =
                (price - gain, explained + scored.covered.len(), wrong + self.cut_visits(&scored.firing));
            // A timer can't be checked on a visit that began before the trace.
            let timed = scored
                .clause
                .iter()
                .flat_map(|half| half.direction.terms())
                .any(|term| self.evidence.reads(term, Variables::DWELL));
            switches.retain(|(bracket, unseen)| !(holds(&scored.clause, &bracket.past) || timed && *unseen));
            clauses.push(scored.clause);
        }
        let enough = explained as f64 >= EXPLAINED_SHARE * (explained + switches.len().max(wrong)) as f64;
        (if enough { clauses } else { Vec::new() }, price)
    }

    /// How many visits these negatives belong to.
    fn cut_visits(&self, firing: &[usize]) -> usize {
        firing.chunk_by(|a, b| self.negatives.visits[*a] == self.negatives.visits[*b]).count()
    }

    fn total(&self, scored: &ScoredClause, switches: usize) -> f64 {
        scored.price + MISS * (switches - scored.covered.len() + self.cut_visits(&scored.firing)) as f64
    }

    fn term_price(&self, terms: &[usize]) -> f64 {
        /// The time of the trace is a worse guess than the time in the location.
        const TIME_OVER_DWELL: f64 = 1.2;
        let (taste, reads) = (self.evidence.taste, |term: usize, id| f64::from(self.evidence.reads(term, id)));
        let clocks: f64 = terms
            .iter()
            .map(|&term| reads(term, Variables::DWELL) + TIME_OVER_DWELL * reads(term, Variables::TIME))
            .sum();
        self.least_price(terms.len()) - INEQUALITY + taste.clock * clocks
    }

    /// The least price of an inequality with this many terms.
    fn least_price(&self, terms: usize) -> f64 {
        INEQUALITY + TERM + self.evidence.taste.frills * (TERM + WEIGHT) * (terms - 1) as f64
    }

    /// The best clause. Inequalities whose price alone reaches `bound` are not tried.
    fn clause(&self, switches: &[&Bracket], bound: f64) -> Option<ScoredClause> {
        let count = self.evidence.terms.len();
        let shared = self.known.iter().flat_map(|half| [half.clone(), half.flipped()]);
        let mut triggers: Vec<ScoredClause> = shared.clone().map(|half| self.scored(half, SHARED, switches)).collect();
        let reused = shared.filter(|half| half.direction.0.len() > 1).map(|half| (half.direction, INEQUALITY + SHARED));
        let single = (0..count).flat_map(|term| {
            [1.0, -1.0].map(|sign| (Direction(vec![(term, sign)]), INEQUALITY + self.term_price(&[term])))
        });
        triggers.extend(reused.chain(single).filter_map(|(direction, price)| self.placed(direction, price, switches)));
        let mut best = self.finish(triggers, switches)?;
        let mut promising: Vec<Vec<usize>> = (0..count).map(|term| vec![term]).collect();
        for size in 2..=MOST_TERMS.min(count) {
            // A plane passes through as many switches as it has terms, so it needs about twice that.
            if self.least_price(size) >= bound.min(self.total(&best, switches.len())) || switches.len() < 2 * size - 1 {
                break;
            }
            promising = self.extended(&promising);
            let mut triggers: Vec<ScoredClause> =
                promising.iter().flat_map(|terms| self.planes(terms, switches)).collect();
            triggers.retain(|scored| scored.covered.len() >= 2 * size - 1);
            promising.sort_by_key(|terms| !triggers.iter().any(|scored| scored.clause[0].direction.terms() == *terms));
            let rival = self.finish(triggers, switches);
            best = least_by([best].into_iter().chain(rival), |scored| self.total(scored, switches.len()))?;
        }
        Some(best)
    }

    /// The sets with one more term. The time of the trace is never mixed with other terms.
    fn extended(&self, sets: &[Vec<usize>]) -> Vec<Vec<usize>> {
        let mixes = |term: &usize| self.evidence.terms[*term] != Expr::Var(Variables::TIME);
        let mut larger: Vec<Vec<usize>> = Vec::new();
        for set in sets.iter().filter(|set| set.iter().all(mixes)) {
            for term in (0..self.evidence.terms.len()).filter(|term| mixes(term) && !set.contains(term)) {
                let mut terms = [set.as_slice(), &[term]].concat();
                terms.sort_unstable();
                if larger.len() < MOST_SUBSETS && !larger.contains(&terms) {
                    larger.push(terms);
                }
            }
        }
        larger
    }

    /// Triggers over `terms`: for all switches if one plane fits them, and else for those near the first.
    fn planes(&self, terms: &[usize], switches: &[&Bracket]) -> Option<ScoredClause> {
        /// One switch in this many may contradict the rest.
        const STRAYS: usize = 10;
        const MOST_RETRIES: usize = 20;
        /// More switches than this pin a plane no better, for the purpose of choosing its terms.
        const MOST_SWITCHES: usize = 600;
        let sizes = &self.evidence.sizes;
        let mut near: Vec<&Bracket> = spread(switches.len(), MOST_SWITCHES).map(|i| switches[i]).collect();
        let distance = |bracket: &Bracket| {
            terms.iter().map(|&t| ((bracket.past[t] - switches[0].past[t]) / sizes[t]).powi(2)).sum::<f64>()
        };
        near.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let fit = |near: &[&Bracket], retries: usize| {
            let (past, mut before): (Vec<&[f64]>, Vec<&[f64]>) =
                near.iter().map(|b| (b.past.as_slice(), b.before.as_slice())).unzip();
            before.retain(|point| !point[0].is_nan());
            let rough = separating(terms, sizes, &past, &before, retries);
            let hopeful = rough.is_some() || before.is_empty();
            hopeful.then(|| separating(terms, sizes, &past, &self.negatives.points, 0)).flatten().or(rough)
        };
        let parts = [near.len() / 2, near.len() / 4].into_iter().filter(|&count| count > 2 * terms.len());
        let direction = fit(&near, (near.len() / STRAYS).min(MOST_RETRIES))
            .or_else(|| parts.filter_map(|count| fit(&near[..count], 0)).next())?;
        let scored = self.placed(direction, INEQUALITY + self.term_price(terms), switches)?;
        // A plane from some of the switches is only rough, so it is fitted again to all that it covers.
        let covered: Vec<&Bracket> = scored.covered.iter().map(|&i| switches[i]).collect();
        let again =
            (covered.len() > near.len() / 4 && covered.len() < switches.len()).then(|| fit(&covered, 0)).flatten();
        let again = again.and_then(|direction| self.placed(direction, scored.price, switches));
        least_by([scored].into_iter().chain(again), |scored| self.total(scored, switches.len()))
    }

    /// The trigger in this direction whose threshold the most brackets cross.
    fn placed(&self, direction: Direction, price: f64, switches: &[&Bracket]) -> Option<ScoredClause> {
        let spans =
            switches.iter().map(|bracket| (direction.of(&bracket.before).max(f64::MIN), direction.of(&bracket.past)));
        let spans: Vec<(f64, f64)> = spans.filter(|(before, past)| before < past).collect();
        let mut ends: Vec<(f64, i32)> = spans.iter().flat_map(|(before, past)| [(*before, 1), (*past, -1)]).collect();
        ends.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let counted = ends.iter().scan(0, |open, (at, change)| Some((std::mem::replace(open, *open + change), *at)));
        let (_, high) = least_by(counted, |(open, _)| -f64::from(*open))?;
        let (_, low) = extremes(
            self.negatives
                .points
                .iter()
                .map(|point| direction.of(point))
                .chain(spans.iter().map(|span| span.0))
                .filter(|x| *x < high),
        );
        let widths = mean(spans.iter().map(|(before, past)| past - before)) / direction.size(&self.evidence.sizes);
        let threshold = 0.5 * (low.max(high - direction.size(&self.evidence.sizes)) + high);
        Some(self.scored(Half { direction, threshold }, price + TIE * widths.min(1.0), switches))
    }

    fn scored(&self, half: Half, price: f64, switches: &[&Bracket]) -> ScoredClause {
        let covered = (0..switches.len()).filter(|&i| half.holds(&switches[i].past)).collect();
        let firing = (0..self.negatives.points.len()).filter(|&i| half.holds(self.negatives.points[i])).collect();
        ScoredClause { clause: vec![half], price, covered, firing }
    }

    /// The best clause that side conditions make of the most promising triggers.
    fn finish(&self, mut triggers: Vec<ScoredClause>, switches: &[&Bracket]) -> Option<ScoredClause> {
        // A side condition may mend any wrong firing but that just before a switch, where the trigger should be false.
        let promise = |scored: &ScoredClause| {
            let early = scored.covered.iter().filter(|&&i| holds(&scored.clause, &switches[i].before)).count();
            let mending = (MISS * self.cut_visits(&scored.firing) as f64).min(INEQUALITY + TERM);
            scored.price + mending + MISS * (switches.len() - scored.covered.len() + early) as f64
        };
        triggers.retain(|scored| !scored.covered.is_empty());
        let mut ranked: Vec<(f64, ScoredClause)> =
            triggers.into_iter().map(|scored| (promise(&scored), scored)).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut best: Option<(f64, ScoredClause)> =
            least_by(ranked.iter().map(|(_, t)| (self.total(t, switches.len()), t)), |(total, _)| *total)
                .map(|(total, t)| (total, t.clone()));
        for (_, mut scored) in ranked.into_iter().take(FINALISTS) {
            let least = scored.price + SHARED + MISS * (switches.len() - scored.covered.len()) as f64;
            for _ in 0..MOST_SIDES {
                if scored.firing.is_empty() || best.as_ref().is_some_and(|(total, _)| *total <= least) {
                    break;
                }
                let Some(narrower) = self.narrowed(&scored, switches) else { break };
                scored = self.pruned(narrower, switches);
                let total = self.total(&scored, switches.len());
                best = least_by(best.into_iter().chain([(total, scored.clone())]), |(total, _)| *total);
            }
        }
        best.map(|(_, scored)| scored)
    }

    /// The clause without an earlier side condition that the latest has made needless.
    fn pruned(&self, scored: ScoredClause, switches: &[&Bracket]) -> ScoredClause {
        let without = |side: usize| {
            let mut clause = scored.clause.clone();
            clause.remove(side);
            let covered = (0..switches.len()).filter(|&i| holds(&clause, &switches[i].past)).collect();
            let firing =
                (0..self.negatives.points.len()).filter(|&i| holds(&clause, self.negatives.points[i])).collect();
            ScoredClause { clause, price: scored.price - SHARED, covered, firing }
        };
        let shorter =
            (1..scored.clause.len() - 1).map(without).find(|shorter| shorter.firing.len() == scored.firing.len());
        shorter.unwrap_or(scored)
    }

    /// The clause with the side condition that stops the most wrong firing for its price.
    fn narrowed(&self, scored: &ScoredClause, switches: &[&Bracket]) -> Option<ScoredClause> {
        let above: Vec<&[f64]> = scored.covered.iter().map(|&i| switches[i].past.as_slice()).collect();
        let below: Vec<&[f64]> = scored.firing.iter().map(|&i| self.negatives.points[i]).collect();
        let with = |half: Half, price: f64| ScoredClause {
            covered: scored.covered.iter().copied().filter(|&i| half.holds(&switches[i].past)).collect(),
            firing: scored.firing.iter().copied().filter(|&i| half.holds(self.negatives.points[i])).collect(),
            clause: scored.clause.iter().cloned().chain([half]).collect(),
            price: scored.price + self.evidence.taste.frills * price,
        };
        let bounding = |direction: Direction, price: f64| {
            let (high, _) = extremes(above.iter().map(|point| direction.of(point)));
            let (_, low) = extremes(below.iter().map(|point| direction.of(point)).filter(|x| *x < high));
            // A reset may leave the state right on the trigger, so the side condition keeps that out too if it can.
            let reset = scored.covered.iter().map(|&i| direction.of(&switches[i].arrival)).filter(|x| *x < high);
            let low = if low.is_finite() && self.evidence.timing == Timing::Discrete {
                reset.fold(low, f64::max)
            } else {
                low
            };
            let margin = (high - low) / direction.size(&self.evidence.sizes);
            low.is_finite().then(|| with(Half { direction, threshold: 0.5 * (low + high) }, price - TIE * margin))
        };
        // A condition that mends only part of each visit still leads on to one that mends the rest.
        let per_point = self.cut_visits(&scored.firing) as f64 / scored.firing.len() as f64;
        let merit =
            |next: &ScoredClause| self.total(next, switches.len()) + MISS * per_point * next.firing.len() as f64;
        let count = self.evidence.terms.len();
        let shared = self.known.iter().flat_map(|half| [half.clone(), half.flipped()]).map(|half| with(half, SHARED));
        let single = (0..count).flat_map(|term| {
            [1.0, -1.0].map(|sign| bounding(Direction(vec![(term, sign)]), INEQUALITY + self.term_price(&[term])))
        });
        let mut best = least_by(shared.chain(single.flatten()), merit);
        let mut sets: Vec<Vec<usize>> = (0..count).map(|term| vec![term]).collect();
        for size in 2..=MOST_SIDES.min(count) {
            if best.as_ref().is_some_and(|best| best.firing.is_empty() && best.covered.len() == scored.covered.len())
                || above.len() < 2 * size - 1
            {
                break;
            }
            sets = self.extended(&sets);
            let plane = |terms: &Vec<usize>| {
                bounding(
                    separating(terms, &self.evidence.sizes, &above, &below, 1)?,
                    INEQUALITY + self.term_price(terms),
                )
            };
            best = least_by(best.into_iter().chain(sets.iter().filter_map(plane)), merit);
        }
        best.filter(|best| !best.covered.is_empty() && merit(best) < merit(scored))
    }
}
