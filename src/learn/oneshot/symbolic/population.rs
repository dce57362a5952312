//! The formulas found so far, and the rounds in which the best of them are varied.

use std::collections::HashMap;

use rayon::prelude::*;

use super::fit::{Fit, ROUGH};
use super::form::{Key, Sum};
use super::library::Library;
use super::moves::{Proposal, extensions, reductions, rewritings};
use super::rules::Rules;
use super::samples::Samples;
use crate::numeric::least_by;

/// A structure is fitted again, from other constants, if that promises this share of its squared residuals or less.
const RETRY_SHARE: f64 = 0.7;
/// The cost of the cheapest term that reads a variable. A parent this much dearer than a solution may still lead to a
/// cheaper one, by losing a term.
const TERM_COST: f64 = 3.0;

/// How widely and how long to vary formulas.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    /// The formulas that are varied in each round.
    pub parents: usize,
    /// The changes of each kind that are fitted for each of them.
    pub changes: usize,
    /// How many rounds in a row may find nothing better, for each unit of the best formula's cost. A dear formula is
    /// more likely to be a look-alike, and there are more cheaper ones to try.
    pub patience: f64,
}

struct Member {
    fit: Fit,
    varied: bool,
}

pub(super) struct Population<'a> {
    samples: &'a Samples,
    rules: Rules<'a>,
    /// The best fit of each structure.
    members: Vec<Member>,
    positions: HashMap<Key, usize>,
    /// The least squared residuals that each proposed structure has led to.
    tried: HashMap<Key, f64>,
    /// How many more candidates may be fitted.
    budget: usize,
}

impl<'a> Population<'a> {
    /// It starts with the formula 0, which every domain holds.
    pub fn new(samples: &'a Samples, rules: Rules<'a>, budget: usize) -> Self {
        let zero = Fit::unchanged(samples, Sum::default(), samples.target.iter().map(|y| y * y).sum());
        let members = vec![Member { fit: zero, varied: false }];
        Self { samples, rules, members, positions: HashMap::from([(Key::new(), 0)]), tried: HashMap::new(), budget }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn best(&self) -> &Fit {
        least_by(self.members.iter().map(|member| &member.fit), |fit| fit.score).unwrap_or(&self.members[0].fit)
    }

    /// The cost of the best formula, if that is within the tolerance.
    pub fn solved_at(&self) -> Option<f64> {
        Some(self.best()).filter(|best| best.is_within_tolerance(self.samples)).map(|best| best.cost)
    }

    /// The `count` formulas with the best scores.
    pub fn leaders(&self, count: usize) -> Vec<Sum> {
        let mut fits: Vec<&Fit> = self.members.iter().map(|member| &member.fit).collect();
        fits.sort_by(|a, b| a.score.total_cmp(&b.score));
        fits.into_iter().take(count).map(|fit| fit.sum.clone()).collect()
    }

    /// Fits these formulas, and keeps those that the domain allows.
    pub fn offer(&mut self, sums: impl IntoIterator<Item = Sum>) {
        self.fit(sums.into_iter().map(|sum| sum.normalized().into()).collect());
    }

    fn fit(&mut self, proposals: Vec<Proposal>) {
        let mut batch: Vec<(Key, Sum)> = Vec::new();
        for Proposal { sum, squares } in proposals {
            let key = sum.key();
            let is_new = self.tried.get(&key).is_none_or(|&known| squares < RETRY_SHARE * known);
            let is_allowed = sum.0.iter().all(|(_, term)| self.rules.allows_term(term));
            if is_new && is_allowed && batch.len() < self.budget {
                self.tried.insert(key.clone(), squares);
                batch.push((key, sum));
            }
        }
        self.budget -= batch.len();
        let samples = self.samples;
        let fits: Vec<_> = batch.into_par_iter().map(|(key, sum)| (key, Fit::new(samples, sum, ROUGH))).collect();
        for (key, fit) in fits {
            let Some(fit) = fit else { continue };
            self.tried.entry(key).and_modify(|known| *known = known.min(fit.squares));
            if self.rules.allows(&fit.sum) && fit.sum.constants() <= samples.most_constants() {
                self.keep(fit);
            }
        }
    }

    fn keep(&mut self, fit: Fit) {
        let position = *self.positions.entry(fit.sum.key()).or_insert(self.members.len());
        match self.members.get_mut(position) {
            None => self.members.push(Member { fit, varied: false }),
            Some(old) if fit.squares < old.fit.squares => {
                *old = Member { varied: old.varied && fit.squares > RETRY_SHARE * old.fit.squares, fit };
            }
            Some(_) => {}
        }
    }

    /// Varies these formulas, which need not be members.
    pub fn vary(&mut self, library: &Library, parents: &[Sum], changes: usize) {
        let neighbours = |parent: &Sum| {
            let others = reductions(parent).into_iter().chain(rewritings(parent)).map(Proposal::from);
            extensions(self.samples, library, parent, changes).into_iter().chain(others)
        };
        let proposals = parents.par_iter().flat_map_iter(neighbours).collect();
        self.fit(proposals);
    }

    /// Varies the most promising formulas, round after round, while that finds better ones.
    pub fn evolve(&mut self, library: &Library, rounds: Rounds) {
        let mut idle = 0;
        while idle <= (rounds.patience * self.best().cost) as usize && self.budget > 0 {
            let (before, parents) = (self.best().score, self.take_parents(rounds.parents));
            self.vary(library, &parents, rounds.changes);
            idle = if self.best().score < before - self.samples.price() { 0 } else { idle + 1 };
        }
    }

    /// The best formula that has not been varied, and those that the fewest others beat in both cost and error.
    ///
    /// The score alone would not do: on exact data every further term of a Taylor series improves it.
    fn take_parents(&mut self, count: usize) -> Vec<Sum> {
        let dearest = self.solved_at().map_or(f64::INFINITY, |cost| cost + TERM_COST);
        let mut by_cost: Vec<usize> = (0..self.members.len()).filter(|&i| self.members[i].fit.cost < dearest).collect();
        let fit = |index: &usize| &self.members[*index].fit;
        by_cost.sort_by(|a, b| fit(a).cost.total_cmp(&fit(b).cost).then(fit(a).squares.total_cmp(&fit(b).squares)));
        let (mut errors, mut ranked): (Vec<f64>, Vec<(usize, usize)>) = (Vec::new(), Vec::new());
        for index in by_cost {
            let better = errors.partition_point(|&squares| squares <= fit(&index).squares);
            errors.insert(better, fit(&index).squares);
            ranked.extend((!self.members[index].varied).then_some((better, index)));
        }
        let best = least_by(ranked.iter().map(|(_, index)| *index), |index| fit(index).score);
        ranked.sort_by_key(|&(better, index)| (Some(index) != best, better));
        let take = |(_, index): (usize, usize)| {
            self.members[index].varied = true;
            self.members[index].fit.sum.clone()
        };
        ranked.into_iter().take(count).map(take).collect()
    }
}
