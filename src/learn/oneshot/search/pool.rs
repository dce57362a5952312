//! The candidates for one set of traces, and which of them is best.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use crate::Result;
use crate::learn::Size;
use crate::learn::oneshot::candidate::{Candidate, score};
use crate::learn::oneshot::guesses::relay::{self, Relay};
use crate::learn::oneshot::modes::{Flow, Problem};
use crate::learn::oneshot::polish::{Effort, Horizons};
use crate::learn::oneshot::switches::Segmentation;
use crate::learn::prepare::Data;
use crate::numeric::least_by;

use super::{Choice, Progress, choose};

pub(super) struct Pool<'a> {
    pub data: &'a Data,
    pub horizons: Horizons,
    progress: Progress<'a>,
    pub candidates: Vec<Candidate>,
    /// The rows of all candidates that were fitted.
    spent: AtomicUsize,
}

/// The full fit seldom lowers one score by this much more than another.
pub(super) const CONTENDS: f64 = 0.5;

/// A candidate that leaves only noise comes before all others.
pub(super) fn rank(candidate: &Candidate) -> f64 {
    if candidate.at_noise { f64::MIN } else { candidate.score() }
}

impl<'a> Pool<'a> {
    pub fn new(data: &'a Data, time_scale: usize, progress: Progress<'a>) -> Self {
        Self {
            data,
            horizons: Horizons::new(data.longest(), time_scale),
            progress,
            candidates: Vec::new(),
            spent: AtomicUsize::new(0),
        }
    }

    pub fn allows(&self, candidate: &Candidate) -> bool {
        self.data.spec.modes.contains(&candidate.found.flows.len())
    }

    /// The best candidate whose number of modes the spec allows.
    pub fn best(&self) -> Option<&Candidate> {
        least_by(self.candidates.iter().filter(|candidate| self.allows(candidate)), |candidate| rank(candidate))
    }

    /// The candidates that `keep` accepts, the best first. Of those that are as good as each other, only one.
    pub fn ranked(&self, keep: impl Fn(&Candidate) -> bool) -> Vec<&Candidate> {
        /// Two fits of one model end with scores this near.
        const SAME: f64 = 0.002;
        /// Models of one shape with scores this near are one model, whose fits have not quite ended.
        const ALIKE: f64 = 0.2;
        let mut ranked: Vec<&Candidate> = self.candidates.iter().filter(|candidate| keep(candidate)).collect();
        ranked.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        let is_twin = |a: &Candidate, b: &Candidate| {
            (a.score() - b.score()).abs() < SAME
                || (a.structure.has_shape_of(&b.structure) && (a.score() - b.score()).abs() < ALIKE)
        };
        (0..ranked.len())
            .filter(|&i| !ranked[..i].iter().any(|other| is_twin(other, ranked[i])))
            .map(|i| ranked[i])
            .collect()
    }

    /// The candidates that deserve the full fit, `count` at most. `problem_of` gives the problem that each came from.
    pub fn finalists<'p>(
        &self,
        count: usize,
        problem_of: impl Fn(&Candidate) -> Option<&'p Problem<'p>>,
    ) -> Vec<(&'p Problem<'p>, Candidate)> {
        /// So many of the best are run from short warm-ups, for each finalist.
        const REHEARSED: usize = 3;
        let count = if self.has_reached_noise() { 1 } else { count };
        let ranked = self.ranked(|candidate| self.allows(candidate)).into_iter().take(if count == 1 {
            1
        } else {
            REHEARSED * count
        });
        let mut all: Vec<_> =
            ranked.filter_map(|candidate| Some((problem_of(candidate)?, candidate.clone()))).collect();
        all.par_iter_mut()
            .filter(|_| count > 1)
            .for_each(|(problem, candidate)| candidate.validate(problem, &self.horizons));
        all.iter().for_each(|(_, candidate)| log::debug!("{}", candidate.summary()));
        all.sort_by(|a, b| rank(&a.1).total_cmp(&rank(&b.1)));
        let bar = all.first().map_or(0.0, |(_, best)| best.score() + CONTENDS);
        all.retain(|(_, candidate)| candidate.score() <= bar);
        all.truncate(count);
        all
    }

    /// Counts work towards the search's end. It is only read between the parallel stages, so the order does not matter.
    pub fn spend(&self, rows: usize) {
        self.spent.fetch_add(rows, Ordering::Relaxed);
    }

    pub fn is_spent(&self) -> bool {
        /// The samples that all candidates together may fit.
        /// It bounds the time that hopeless data takes to tens of seconds.
        const MOST_SAMPLES: usize = 1_000_000;
        self.spent.load(Ordering::Relaxed) * self.data.variables().memory().len().max(1) > MOST_SAMPLES
    }

    pub fn has_reached_noise(&self) -> bool {
        self.best().is_some_and(|best| best.at_noise)
    }

    /// Flows that leave only noise where they hold. A coarse grid tells slow flows apart, and a fine one then adds
    /// the brief ones between them.
    pub fn known_flows(&self) -> &[Flow] {
        self.candidates
            .iter()
            .find(|candidate| candidate.flows_at_noise)
            .map_or(&[], |candidate| &candidate.found.flows)
    }

    pub fn choose(self) -> Result<Choice> {
        let sizes = self.sizes();
        choose(self.data, self.candidates, sizes)
    }

    /// The least error of each number of modes.
    pub fn sizes(&self) -> Vec<Size> {
        let size = |candidate: &Candidate| Size { modes: candidate.automaton.modes.len(), error: candidate.error };
        let mut sizes: Vec<Size> = self.candidates.iter().map(size).collect();
        sizes.sort_by(|a, b| a.modes.cmp(&b.modes).then(a.error.total_cmp(&b.error)));
        sizes.dedup_by_key(|size| size.modes);
        sizes
    }

    /// Guards and longer runs only add error, so flows that are too poor by themselves need none.
    fn has_hope(&self, problem: &Problem, found: &Segmentation) -> bool {
        let count = found.flows.len();
        self.spend(self.data.rows());
        // One mode is no rival to a good model, but the parent of those with two.
        (1..=*self.data.spec.modes.end()).contains(&count)
            && (count == 1 || self.best().is_none_or(|best| score(found.error(problem), count as f64) < best.score()))
    }

    /// The candidate of these flows and visits, with guards learned from their switches.
    pub fn build(&self, problem: &Problem, found: &Segmentation, effort: Effort) -> Result<Option<Candidate>> {
        log::debug!("{} flows in {} visits err by {:.3}", found.flows.len(), found.visits.len(), found.error(problem));
        if !self.has_hope(problem, found) {
            return Ok(None);
        }
        (self.progress)(&format!("fitting a model with {} modes", found.flows.len()));
        Candidate::new(problem, found, &self.horizons, effort)?
            .map(|candidate| self.confirmed(problem, candidate))
            .transpose()
    }

    /// The candidates of a relay on `parent`: with its own guards, and then if `moving` with switches that may move.
    pub fn split(&self, problem: &Problem, parent: &Candidate, relay: &Relay, moving: bool) -> Result<Vec<Candidate>> {
        let Some((found, origins)) = relay.cut(problem, &parent.found) else { return Ok(Vec::new()) };
        let mut built = Vec::new();
        if let Some(structure) =
            relay.structure(problem, parent, &found, &origins).filter(|_| self.has_hope(problem, &found))
        {
            let timing = parent.automaton.timing;
            let candidate = Candidate::with(problem, found.clone(), structure, timing, &self.horizons, Effort::BRIEF)?;
            built.push(self.confirmed(problem, candidate)?);
        }
        if moving && !built.iter().any(|candidate| candidate.at_noise) && !self.data.is_discrete() {
            built.extend(self.build(problem, &found.relocated(problem), Effort::BRIEF)?);
        }
        Ok(built)
    }

    /// Merges modes of a candidate that leaves only noise, for as long as that does as well. Noisy terms bias the
    /// weak-form rows, so the loop may have found one flow twice.
    pub fn merge_spare_modes<'p>(&mut self, problem_of: impl Fn(&Candidate) -> Option<&'p Problem<'p>>) -> Result<()> {
        /// A spare mode's coefficients fit less than this share of the noise.
        const SPARE: f64 = 0.01;
        while let Some(best) = self.best().filter(|best| best.at_noise && !self.data.is_discrete())
            && let Some(problem) = problem_of(best)
            && let Some(found) = best.found.with_one_mode_less(problem)
            && let Some(merged) = Candidate::new(problem, &found, &self.horizons, Effort::FULL)?
            && (merged.at_noise && self.allows(&merged) && merged.error < (1.0 + SPARE) * best.error)
        {
            self.candidates.retain(|candidate| !candidate.at_noise);
            self.extend([merged]);
        }
        Ok(())
    }

    /// The best `count` relays and limits of a candidate, each with whether its switches may move.
    pub fn relays(problem: &Problem, parent: &Candidate, count: usize) -> Vec<(Relay, bool)> {
        let relays = relay::relays(problem, &parent.found).into_iter().take(count).zip(0..);
        let limits = relay::limits(problem, &parent.found).into_iter().take(count);
        relays.map(|(relay, rank)| (relay, rank == 0)).chain(limits.map(|relay| (relay, true))).collect()
    }

    /// A brief fit sees only some of the rows, so one that leaves only noise is checked on all.
    pub fn confirmed(&self, problem: &Problem, mut candidate: Candidate) -> Result<Candidate> {
        if candidate.at_noise && !candidate.effort.is_final() {
            candidate.polish(problem, &self.horizons, Effort::FULL)?;
        }
        Ok(candidate)
    }

    pub fn extend(&mut self, candidates: impl IntoIterator<Item = Candidate>) {
        for candidate in candidates {
            log::info!("{}", candidate.summary());
            log::debug!("\n{}", candidate.automaton);
            self.candidates.push(candidate);
        }
    }
}
