//! Chooses among whole automata: how tight ε is, how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

use std::cell::OnceCell;

use super::Size;
use super::candidate::{Candidate, score};
use super::modes::{self, Flow, Labelling, Problem};
use super::numeric::least_by;
use super::polish::{Effort, horizons};
use super::prepare::{Data, Grid, natural_stride};
use super::relay::{self, Relay};
use super::switches::{NEAR_NOISE, Segmentation};
use crate::{Error, Result};

/// The precisions, as shares of a typical derivative, that data without noise is held to. A fine solver's output
/// meets the first, and a coarse solver's or a file with six digits one of the others.
pub(super) const PRECISIONS: [f64; 3] = [1e-6, 3e-5, 1e-3];
/// Without an exact fit, at least this many modes are tried, and at most that many.
const FEWEST_TRIED: usize = 3;
const MOST_TRIED: usize = 8;

/// The automata that are built and compared. Their rows together bound the time that hopeless data takes.
const CANDIDATES: std::ops::RangeInclusive<usize> = 10..=40;
const MOST_CANDIDATE_ROWS: usize = 400_000;
/// The grids on which each number of modes is tried.
const SIZED_GRIDS: usize = 3;
/// The relays that are tried on one automaton, on each grid.
const RELAYS: usize = 2;
/// The best automata that get the full fit.
const FINALISTS: usize = 3;
/// The longest trace must keep this many samples on a grid.
const LEAST_SAMPLES: usize = 24;
/// Short windows that fit this many times better than the rows' roughness suggests show that it is not noise.
const NOT_NOISE: f64 = 2.0;

/// Is told what the learner is doing.
pub(super) type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// The best automaton, and the error of each size that was tried.
pub(super) struct Choice {
    pub best: Candidate,
    pub sizes: Vec<Size>,
}

impl Choice {
    pub fn is_worth_more_than(&self, simpler: &Self) -> bool {
        self.best.score() + score(1.0, 1.0) - score(1.0, 0.0) < simpler.best.score()
    }
}

pub(super) fn search(data: &mut Data, progress: Progress) -> Result<Choice> {
    lower_noise(data);
    for precision in PRECISIONS {
        if let Some(found) = exact(data, precision, progress)? {
            return Ok(found);
        }
    }
    noisy(data, progress)
}

/// The automaton whose flows explain the rows to `precision` with room to spare, if there is one.
pub(super) fn exact(data: &Data, precision: f64, progress: Progress) -> Result<Option<Choice>> {
    if !data.may_be_exact(precision) {
        return Ok(None);
    }
    let (groups, grid) = (modes::groups(data), Grid::new(data, 1));
    let problem = Problem::new(data, &grid, &groups, Some(precision));
    if !problem.is_exact() {
        return Ok(None);
    }
    progress("finding flows");
    let labelling = modes::improve(modes::cover(&problem, &[]));
    if !labelling.is_sharp() || !data.spec.modes.contains(&labelling.count()) {
        return Ok(None);
    }
    let mut search = Search::new(data, 1, progress);
    search.add(&problem, &Segmentation::new(&labelling), Effort::EXACT)?;
    Ok(search.choose().ok())
}

/// The best automaton for data with noise, or for a plant outside Φ.
pub(super) fn noisy(data: &Data, progress: Progress) -> Result<Choice> {
    let groups = modes::groups(data);
    let stride = natural_stride(data);
    let mut search = Search::new(data, stride, progress);
    let others = [stride / 2, 2 * stride, stride / 4, 4 * stride].into_iter();
    let others = others.filter(|&other| !data.is_discrete() && other > 0 && data.longest() / other >= LEAST_SAMPLES);
    let grids: Vec<(usize, OnceCell<Grid>)> =
        [stride].into_iter().chain(others).map(|stride| (stride, OnceCell::new())).collect();
    let problems: Vec<OnceCell<Problem>> = grids.iter().map(|_| OnceCell::new()).collect();
    let mut tight = Vec::new();
    for ((stride, grid), problem) in grids.iter().zip(&problems) {
        progress("finding flows");
        let grid = grid.get_or_init(|| Grid::new(data, *stride));
        let plain = Problem::new(data, grid, &groups, None);
        let problem = match plain.calibrated() {
            // Short windows also miss the noise if most of them hold a switch, so the noise alone gets its chance.
            Some(_) if search.try_at_noise(&plain)? => return search.choose(),
            Some(calibrated) => problem.get_or_init(|| calibrated),
            None => problem.get_or_init(|| plain),
        };
        tight.push(modes::improve(modes::cover(problem, search.known_flows())));
        if search.try_tight(&tight[tight.len() - 1])? {
            return search.finish(&tight);
        }
    }
    search.try_sizes(&tight)?;
    search.finish(&tight)
}

/// A signal is rough without being noisy if an input that changes at every row drives it, or if it switches often.
pub(super) fn lower_noise(data: &mut Data) {
    if data.is_smooth() {
        return;
    }
    let groups = modes::groups(data);
    let found = Problem::new(data, &Grid::new(data, 1), &groups, None).local_noise();
    for (target, (sigma, ratio)) in groups.iter().flat_map(|group| &group.targets).zip(found.iter().flatten()) {
        let signal = data.variables().signal(*target).0;
        if ratio * NOT_NOISE < 1.0 && data.tolerance(signal).is_none() {
            data.noise[signal.0].absolute = data.noise[signal.0].absolute.min(*sigma);
        }
    }
}

struct Search<'a> {
    data: &'a Data,
    horizons: Vec<usize>,
    progress: Progress<'a>,
    candidates: Vec<Candidate>,
}

impl<'a> Search<'a> {
    fn new(data: &'a Data, stride: usize, progress: Progress<'a>) -> Self {
        let longest = data.longest();
        Self { data, horizons: horizons(longest, stride), progress, candidates: Vec::new() }
    }

    /// Tries the flows that explain the probes within the noise. Only a model that leaves nothing else is kept.
    fn try_at_noise(&mut self, problem: &Problem) -> Result<bool> {
        let labelling = modes::cover(problem, self.known_flows());
        let found = (labelling.count() <= MOST_TRIED).then(|| Segmentation::new(&modes::improve(labelling)));
        if let Some(found) = found.filter(|found| found.error(problem) < NEAR_NOISE) {
            let before = self.candidates.len();
            self.add(problem, &found, Effort::BRIEF)?;
            self.candidates.truncate(if self.has_reached_noise() { usize::MAX } else { before });
        }
        Ok(self.has_reached_noise())
    }

    /// Flows that leave only noise where they hold. A coarse grid tells slow flows apart, and a fine one then adds
    /// the brief ones between them.
    fn known_flows(&self) -> &[Flow] {
        self.candidates
            .iter()
            .find(|candidate| candidate.flows_at_noise)
            .map_or(&[], |candidate| &candidate.found.flows)
    }

    fn has_reached_noise(&self) -> bool {
        self.best().is_some_and(|best| best.at_noise)
    }

    /// Tries the flows that explain the probes within ε, and a split of them. Says whether that ends the search.
    fn try_tight(&mut self, labelling: &Labelling) -> Result<bool> {
        let (problem, data, allowed) = (labelling.problem, self.data, &self.data.spec.modes);
        let stated = data.has_tolerances();
        log::info!("stride {}: {} flows within ε", problem.grid.stride, labelling.count());
        if !stated && labelling.count() > MOST_TRIED.max(*allowed.start()) {
            return Ok(false);
        }
        let (found, before) = (Segmentation::new(labelling), self.candidates.len());
        if stated {
            self.add(problem, &found, Effort::FULL)?;
            return Ok(self.candidates.len() > before);
        }
        self.add(problem, &found, Effort::BRIEF)?;
        // Flows that nearly reach the noise may hide one that differs little from them.
        if self.candidates.get(before).is_some_and(|candidate| !candidate.at_noise && candidate.error < NEAR_NOISE) {
            self.split(problem, before, 1)?;
        }
        Ok(self.has_reached_noise())
    }

    /// Tries each number of modes from 1 up, with ε as loose as it needs, until a further one gains too little.
    fn try_sizes(&mut self, tight: &[Labelling]) -> Result<()> {
        let allowed = &self.data.spec.modes;
        let most = |tight: &Labelling| {
            (tight.count() + 1).clamp(FEWEST_TRIED, MOST_TRIED).clamp(*allowed.start(), *allowed.end())
        };
        let mut ladders: Vec<modes::Sizes> = tight.iter().map(modes::Sizes::new).collect();
        for count in 1..=tight.iter().map(most).max().unwrap_or(0) {
            for (ladder, tight) in ladders.iter_mut().zip(tight).take(SIZED_GRIDS) {
                let problem = tight.problem;
                if count == 1 {
                    self.add(problem, &Segmentation::whole(problem, tight), Effort::BRIEF)?;
                }
                let own = |&i: &usize| {
                    self.candidates[i].stride == problem.grid.stride
                        && self.candidates[i].found.flows.len() + 1 == count
                };
                // A split of the plainest model needs no edges mended, so that is the parent of those with two modes.
                let key = |&i: &usize| {
                    if count == 2 { self.candidates[i].found.visits.len() as f64 } else { self.candidates[i].score() }
                };
                let parent = least_by((0..self.candidates.len()).filter(own), key);
                if let Some(parent) = parent.filter(|&parent| count == 2 || self.is_rival(&self.candidates[parent])) {
                    self.split(problem, parent, RELAYS)?;
                }
                let is_new = |labelling: &Labelling| {
                    !labelling.has_labels_of(tight) && (count > 1 || !labelling.members(None).is_empty())
                };
                if let Some(labelling) = ladder.with(count).filter(|labelling| !self.is_done() && is_new(labelling)) {
                    self.add(problem, &Segmentation::new(&labelling), Effort::BRIEF)?;
                }
            }
            let best = self.best().map_or(count, |best| best.found.flows.len());
            if self.is_done() || (best < count && count >= *allowed.start()) {
                break;
            }
        }
        Ok(())
    }

    /// Tries the best `count` relays on a candidate.
    fn split(&mut self, problem: &Problem, parent: usize, count: usize) -> Result<()> {
        let parent = self.candidates[parent].clone();
        for (rank, relay) in relay::relays(problem, &parent.found).into_iter().take(count).enumerate() {
            self.try_relay(problem, &parent, &relay, rank == 0)?;
        }
        for relay in relay::limits(problem, &parent.found).into_iter().take(count) {
            self.try_relay(problem, &parent, &relay, true)?;
        }
        Ok(())
    }

    /// Tries a relay with its own guards, and then if `moving` with switches that may move.
    fn try_relay(&mut self, problem: &Problem, parent: &Candidate, relay: &Relay, moving: bool) -> Result<()> {
        let Some((found, origins)) = (!self.is_done()).then(|| relay.cut(problem, &parent.found)).flatten() else {
            return Ok(());
        };
        if let Some(structure) =
            relay.structure(problem, parent, &found, &origins).filter(|_| self.has_hope(problem, &found))
        {
            let timing = parent.automaton.timing;
            let candidate = Candidate::with(problem, found.clone(), structure, timing, &self.horizons, Effort::BRIEF)?;
            self.push(problem, candidate)?;
        }
        if moving && !self.is_done() && !self.data.is_discrete() {
            self.add(problem, &found.relocated(problem), Effort::BRIEF)?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        let most = (MOST_CANDIDATE_ROWS / self.data.rows()).clamp(*CANDIDATES.start(), *CANDIDATES.end());
        self.candidates.len() >= most || self.has_reached_noise()
    }

    /// The best candidate whose number of modes the spec allows.
    fn best(&self) -> Option<&Candidate> {
        least_by(
            self.candidates.iter().filter(|candidate| self.data.spec.modes.contains(&candidate.found.flows.len())),
            |candidate| rank(candidate),
        )
    }

    /// Whether a candidate is within one mode's price of the best of its size.
    fn is_rival(&self, candidate: &Candidate) -> bool {
        let peers = self.candidates.iter().filter(|other| other.found.flows.len() == candidate.found.flows.len());
        peers.into_iter().all(|other| candidate.score() < other.score() + score(1.0, 1.0) - score(1.0, 0.0))
    }

    /// Guards and longer runs only add error, so flows that are too poor by themselves need none.
    fn has_hope(&self, problem: &Problem, found: &Segmentation) -> bool {
        let count = found.flows.len();
        // One mode is no rival to a good model, but the parent of those with two.
        (1..=*self.data.spec.modes.end()).contains(&count)
            && (count == 1 || self.best().is_none_or(|best| score(found.error(problem), count as f64) < best.score()))
    }

    fn add(&mut self, problem: &Problem, found: &Segmentation, effort: Effort) -> Result<()> {
        log::debug!("{} flows in {} visits err by {:.3}", found.flows.len(), found.visits.len(), found.error(problem));
        if self.has_hope(problem, found) {
            (self.progress)(&format!("fitting a model with {} modes", found.flows.len()));
            Candidate::new(problem, found, &self.horizons, effort)?
                .map(|candidate| self.push(problem, candidate))
                .transpose()?;
        }
        Ok(())
    }

    fn push(&mut self, problem: &Problem, mut candidate: Candidate) -> Result<()> {
        // A brief fit sees only some of the rows.
        if candidate.at_noise && candidate.effort == Effort::BRIEF {
            candidate.polish(problem, &self.horizons, Effort::FULL)?;
        }
        log::info!("{}", candidate.summary());
        log::debug!("\n{}", candidate.automaton);
        self.candidates.push(candidate);
        Ok(())
    }

    /// Gives the best candidates the full fit, and chooses.
    fn finish(mut self, tight: &[Labelling]) -> Result<Choice> {
        (self.progress)("fitting the best model to all rows");
        self.candidates.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let finalists = if self.has_reached_noise() { 0 } else { FINALISTS };
        let allowed =
            self.candidates.iter_mut().filter(|candidate| self.data.spec.modes.contains(&candidate.found.flows.len()));
        for candidate in allowed.take(finalists).filter(|candidate| candidate.effort != Effort::FULL) {
            let problem =
                tight.iter().map(|labelling| labelling.problem).find(|problem| problem.grid.stride == candidate.stride);
            problem.map(|problem| candidate.polish(problem, &self.horizons, Effort::FULL)).transpose()?;
            log::info!("finalist: {}", candidate.summary());
        }
        self.choose()
    }

    fn choose(self) -> Result<Choice> {
        let count = |candidate: &Candidate| candidate.automaton.modes.len();
        let mut sizes: Vec<Size> =
            self.candidates.iter().map(|candidate| Size { modes: count(candidate), error: candidate.error }).collect();
        sizes.sort_by(|a, b| a.modes.cmp(&b.modes).then(a.error.total_cmp(&b.error)));
        sizes.dedup_by_key(|size| size.modes);
        let is_final = |candidate: &Candidate| {
            candidate.effort != Effort::BRIEF && self.data.spec.modes.contains(&count(candidate))
        };
        let best = least_by(self.candidates.into_iter().filter(is_final), rank);
        Ok(Choice { best: best.ok_or_else(|| Error::Learn { cause: why_none(self.data) })?, sizes })
    }
}

/// A candidate that leaves only noise comes before all others.
fn rank(candidate: &Candidate) -> f64 {
    if candidate.at_noise { f64::MIN } else { candidate.score() }
}

fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
