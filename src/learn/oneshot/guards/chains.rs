//! Settles what happens where several guards hold at once.
//!
//! Each guard is first learned alone. A trace that goes from A to C may have passed through B at the same instant,
//! so an edge from A to C may be needless, or may really be one from B to C. Every change here is kept only if no
//! fewer switches are explained.

use super::graph::{Graph, Witness};
use super::search::{Demands, holds};

/// One change may allow another, but rarely more than twice over.
const ROUNDS: usize = 3;

struct Settling<'a, 'g> {
    graph: &'g mut Graph<'a>,
    witnesses: &'g [Witness<'a>],
    explained: usize,
}

pub(super) fn settle<'a>(graph: &mut Graph<'a>, witnesses: &[Witness<'a>]) {
    let mut settling = Settling { explained: graph.explained(witnesses), graph, witnesses };
    for _ in 0..ROUNDS {
        let before = settling.explained;
        settling.reorder();
        settling.drop_needless();
        settling.relay();
        (0..settling.graph.links.len()).for_each(|link| settling.narrow(link));
        if settling.explained == before {
            return;
        }
    }
    settling.drop_needless();
}

impl<'a> Settling<'a, '_> {
    /// Makes a change, and undoes it unless `gain` more switches are then explained.
    fn attempt(&mut self, gain: usize, change: impl FnOnce(&mut Graph<'a>) -> bool) {
        let old = self.graph.links.clone();
        match change(self.graph).then(|| self.graph.explained(self.witnesses)) {
            Some(explained) if explained >= self.explained + gain => self.explained = explained,
            _ => self.graph.links = old,
        }
    }

    /// With wide brackets, two edges that are nearly due at once can't be ordered, so one switch proves nothing.
    fn least_gain(&self) -> usize {
        if self.graph.evidence.problem.is_exact() { 1 } else { 2 }
    }

    /// Whether a link's location has more than one clause to choose from.
    fn is_contested(&self, link: usize) -> bool {
        let siblings = self.graph.links.iter().filter(|other| other.from == self.graph.links[link].from);
        siblings.map(|other| other.clauses.len()).sum::<usize>() > 1
    }

    /// The switches at which a run takes some edge, but ends in the wrong location, each with its chain.
    fn astray(&self) -> Vec<(Witness<'a>, Vec<(usize, usize)>)> {
        let chains = self.witnesses.iter().map(|witness| (*witness, self.graph.chain(*witness)));
        chains.filter(|(witness, chain)| !chain.is_empty() && !self.graph.explains(*witness, chain)).collect()
    }

    fn reorder(&mut self) {
        for link in 0..self.graph.links.len() {
            if self.explained < self.witnesses.len() && self.is_contested(link) {
                self.attempt(1, |graph| (graph.links[..=link].rotate_right(1), true).1);
            }
        }
    }

    /// Drops each clause whose switches other edges explain. The least seen are the likeliest to be chains.
    fn drop_needless(&mut self) {
        let mut links: Vec<usize> = (0..self.graph.links.len()).filter(|&link| self.is_contested(link)).collect();
        links.sort_by_key(|&link| self.graph.links[link].demands.exits.len());
        for link in links {
            for clause in (0..self.graph.links[link].clauses.len()).rev() {
                let current = &self.graph.links[link];
                let is_served = |witness: &&Witness| {
                    current.demands.exits.binary_search(&witness.visit).is_ok()
                        && holds(&current.clauses[clause], &witness.bracket.past)
                };
                let served: Vec<Witness> = self.witnesses.iter().filter(is_served).copied().collect();
                self.attempt(0, |graph| {
                    (graph.links[link].clauses.remove(clause), 2 * graph.explained(&served) >= served.len()).1
                });
            }
        }
    }

    /// Where a run stops short of the location that the trace reached, learns an edge for the rest of the way.
    fn relay(&mut self) {
        let ends = |(witness, chain): &(Witness, Vec<(usize, usize)>)| {
            Some((self.graph.links[chain.last()?.0].to, self.graph.successor(witness.visit)?, witness.visit))
        };
        let mut ends: Vec<(usize, usize, usize)> =
            self.astray().iter().filter_map(ends).filter(|(from, to, _)| from != to).collect();
        ends.sort_unstable();
        for group in ends.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (from, to, _) = group[0];
            self.attempt(self.least_gain(), |graph| {
                let old = graph.links.iter().position(|link| (link.from, link.to) == (from, to));
                let mut demands = old.map_or_else(Demands::default, |old| graph.links[old].demands.clone());
                demands.relays.extend(group.iter().map(|(.., visit)| visit));
                let link = graph.link(from, to, demands, &[]);
                // A relay that needs a long story is no better than a side condition.
                let plain = link.clauses.iter().flatten().count()
                    <= 1 + old.map_or(0, |old| graph.links[old].clauses.iter().flatten().count());
                match old {
                    Some(old) => graph.links[old] = link,
                    None => graph.links.push(link),
                }
                plain
            });
        }
    }

    /// Gives a link side conditions if it takes switches that belong to another.
    fn narrow(&mut self, link: usize) {
        if self.explained == self.witnesses.len() {
            return;
        }
        let current = self.graph.links[link].clone();
        let stolen = self.astray().into_iter().filter(|(witness, chain)| {
            chain[0].0 == link && current.demands.exits.binary_search(&witness.visit).is_err()
        });
        let stolen: Vec<&[f64]> = stolen.map(|(witness, _)| witness.bracket.past.as_slice()).collect();
        if stolen.len() >= self.least_gain() {
            self.attempt(1, |graph| {
                (graph.links[link] = graph.link(current.from, current.to, current.demands, &stolen), true).1
            });
        }
    }
}
