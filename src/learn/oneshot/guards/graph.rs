//! Locations and the links between them: which visits share a location, and each link's guard taken alone.

use std::collections::BTreeMap;

use super::evidence::{Bracket, Evidence};
use super::plane::Half;
use super::search::{self, Clause, Demands, MISS, SHARED, holds};
use crate::numeric::least_by;

/// The price of a further location, in nats: less than a side condition, which is the other way to tell visits apart.
const LOCATION: f64 = 5.0;
/// A split that leaves both parts the same successors must mend this many switches.
const LEAST_MENDED: f64 = 3.0;
/// Splitting ends at this many locations for each mode.
const MOST_LOCATIONS_A_MODE: usize = 4;

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub from: usize,
    pub to: usize,
    pub clauses: Vec<Clause>,
    /// The level of the brackets that its guard fits.
    pub level: usize,
    pub demands: Demands,
    /// Whether the state jumps at most of them.
    jumps: bool,
    price: f64,
    /// The part of the price that is for wide brackets.
    widening: f64,
}

#[derive(Clone)]
pub(super) struct Graph<'a> {
    pub evidence: &'a Evidence<'a>,
    /// The location of each visit.
    pub locations: Vec<usize>,
    /// The mode of each location.
    pub modes: Vec<usize>,
    /// In order of priority.
    pub links: Vec<Link>,
}

/// A switch, and the bracket at which its own guard first holds.
#[derive(Clone, Copy)]
pub(super) struct Witness<'a> {
    pub visit: usize,
    pub bracket: &'a Bracket,
}

impl<'a> Graph<'a> {
    pub fn new(evidence: &'a Evidence<'a>) -> Self {
        let locations = evidence.found.visits.iter().map(|visit| visit.mode).collect();
        let mut graph =
            Self { evidence, locations, modes: (0..evidence.found.flows.len()).collect(), links: Vec::new() };
        graph.find_guards();
        while let Some(split) = graph.split() {
            graph = split;
        }
        (0..graph.links.len()).for_each(|link| graph.share_border(link));
        graph
    }

    /// Gives a link and the one back a common border, if that is simpler than their own guards.
    ///
    /// Each direction alone may cross a curved border at too few places to show its shape.
    fn share_border(&mut self, there: usize) {
        let forward = &self.links[there];
        let Some(back) = self.links[..there].iter().position(|back| (back.from, back.to) == (forward.to, forward.from))
        else {
            return;
        };
        let pair = [forward, &self.links[back]];
        if pair.iter().all(|link| link.clauses.iter().flatten().map(|half| half.direction.0.len()).sum::<usize>() == 1)
        {
            return;
        }
        let (visits, level) = (pair.map(|link| self.visits(link.from)), pair[0].level.max(pair[1].level));
        let sides = [0, 1].map(|i| (visits[i].as_slice(), pair[i].demands.exits.as_slice()));
        let bound = pair[0].price + pair[1].price - pair[0].widening - pair[1].widening - SHARED;
        if let Some((half, price)) = search::border(self.evidence, sides, level, bound) {
            for (link, half, price) in [(back, half.flipped(), SHARED), (there, half, price)] {
                let link = &mut self.links[link];
                (link.clauses, link.level, link.price) = (vec![vec![half]], level, price + link.widening);
            }
        }
    }

    pub fn visits(&self, location: usize) -> Vec<usize> {
        (0..self.locations.len()).filter(|&visit| self.locations[visit] == location).collect()
    }

    /// The location that a visit's exit leads to.
    pub fn successor(&self, visit: usize) -> Option<usize> {
        self.evidence.found.visits[visit].exit.as_ref().map(|_| self.locations[visit + 1])
    }

    fn known(&self) -> Vec<Half> {
        let mut known: Vec<Half> = Vec::new();
        for half in self.links.iter().flat_map(|link| link.clauses.iter().flatten()) {
            if !known.contains(half) && !known.contains(&half.flipped()) {
                known.push(half.clone());
            }
        }
        known
    }

    /// Finds a guard for each pair of locations that has none yet, those with the most switches first.
    fn find_guards(&mut self) {
        let mut pairs: BTreeMap<(usize, usize), Vec<usize>> = BTreeMap::new();
        for visit in 0..self.locations.len() {
            self.successor(visit)
                .into_iter()
                .for_each(|to| pairs.entry((self.locations[visit], to)).or_default().push(visit));
        }
        self.links.retain(|link| pairs.get(&(link.from, link.to)) == Some(&link.demands.exits));
        let mut pairs: Vec<_> = pairs
            .into_iter()
            .filter(|(pair, _)| !self.links.iter().any(|link| (link.from, link.to) == *pair))
            .collect();
        pairs.sort_by_key(|(_, exits)| std::cmp::Reverse(exits.len()));
        for ((from, to), exits) in pairs {
            self.links.push(self.link(from, to, Demands { exits, relays: Vec::new() }, &[]));
        }
    }

    pub fn link(&self, from: usize, to: usize, demands: Demands, barred: &[&[f64]]) -> Link {
        let found = search::guard(self.evidence, &self.visits(from), &demands, barred, &self.known());
        let jumps = 2 * demands.exits.iter().filter(|&&visit| self.jumps(visit)).count() > demands.exits.len();
        Link {
            from,
            to,
            clauses: found.clauses,
            level: found.level,
            demands,
            jumps,
            price: found.price,
            widening: found.widening,
        }
    }

    fn jumps(&self, visit: usize) -> bool {
        self.evidence.found.visits[visit].exit.as_ref().is_some_and(|exit| exit.jumps.contains(&true))
    }

    fn price(&self) -> f64 {
        LOCATION * self.modes.len() as f64 + self.links.iter().map(|link| link.price).sum::<f64>()
    }

    /// A cheaper graph in which the visits that came from one location have a location of their own.
    fn split(&self) -> Option<Self> {
        let awkward = |location: usize| {
            let simple = |link: &Link| link.clauses.iter().map(Vec::len).sum::<usize>() == 1 && link.price < 2.0 * MISS;
            let copies = self.modes.iter().filter(|&&mode| mode == self.modes[location]).count();
            copies < MOST_LOCATIONS_A_MODE && self.links.iter().any(|link| link.from == location && !simple(link))
        };
        let entries = self.links.iter().filter(|link| awkward(link.to));
        let trials = entries.filter_map(|entry| self.split_after(entry));
        least_by(trials, Self::price).filter(|trial| trial.price() < self.price())
    }

    fn split_after(&self, entry: &Link) -> Option<Self> {
        let moved: Vec<usize> = entry.demands.exits.iter().map(|visit| visit + 1).collect();
        let (unseen, others): (Vec<usize>, Vec<usize>) = self
            .visits(entry.to)
            .into_iter()
            .filter(|visit| moved.binary_search(visit).is_err())
            .partition(|&visit| self.evidence.entry(visit).is_none());
        let successors =
            |visits: &[usize]| visits.iter().filter_map(|&visit| self.successor(visit)).collect::<Vec<_>>();
        let (after_moved, rest) = (successors(&moved), successors(&others));
        if after_moved.len().min(rest.len()) < 2 {
            return None;
        }
        let disjoint =
            (0..self.modes.len()).all(|location| !(after_moved.contains(&location) && rest.contains(&location)));
        if !disjoint
            && self
                .links
                .iter()
                .filter(|link| link.from == entry.to)
                .all(|link| link.price < (LEAST_MENDED + 2.0) * MISS)
        {
            return None;
        }
        let follows = |visit: &usize| self.successor(*visit).is_some_and(|next| !rest.contains(&next));
        let mut trial = self.clone();
        moved
            .iter()
            .copied()
            .chain(unseen.into_iter().filter(follows))
            .for_each(|visit| trial.locations[visit] = self.modes.len());
        trial.modes.push(self.modes[entry.to]);
        trial.links.retain(|link| link.from != entry.to);
        trial.find_guards();
        (disjoint || trial.price() + LEAST_MENDED * MISS < self.price()).then_some(trial)
    }

    pub fn witnesses(&self) -> Vec<Witness<'a>> {
        let witness = |link: &Link, visit: usize| {
            let mut brackets = (0..=link.level).filter_map(|level| self.evidence.bracket(visit, level));
            let bracket = brackets.find(|bracket| link.clauses.iter().any(|clause| holds(clause, &bracket.past)));
            Some(Witness { visit, bracket: bracket.or(self.evidence.bracket(visit, 0))? })
        };
        self.links
            .iter()
            .flat_map(|link| link.demands.exits.iter().filter_map(move |&visit| witness(link, visit)))
            .collect()
    }

    /// The links that a run takes at a switch, each with the clause that holds.
    pub fn chain(&self, witness: Witness) -> Vec<(usize, usize)> {
        let (mut location, mut chain) = (self.locations[witness.visit], Vec::<(usize, usize)>::new());
        loop {
            let point = if chain.is_empty() { &witness.bracket.past } else { &witness.bracket.arrival };
            let mut links = self.links.iter().enumerate().filter(|(_, link)| link.from == location);
            let next =
                links.find_map(|(i, link)| Some((i, link.clauses.iter().position(|clause| holds(clause, point))?)));
            let Some(next) = next.filter(|(link, _)| chain.iter().all(|(taken, _)| taken != link)) else {
                return chain;
            };
            location = self.links[next.0].to;
            chain.push(next);
        }
    }

    /// Whether this chain does what the trace did.
    pub fn explains(&self, witness: Witness, chain: &[(usize, usize)]) -> bool {
        let arrives = chain.last().map(|(link, _)| self.links[*link].to) == self.successor(witness.visit);
        arrives
            && (chain.len() == 1 || !self.jumps(witness.visit) || chain.iter().any(|(link, _)| self.links[*link].jumps))
    }

    pub fn explained(&self, witnesses: &[Witness]) -> usize {
        witnesses.iter().filter(|witness| self.explains(**witness, &self.chain(**witness))).count()
    }
}
