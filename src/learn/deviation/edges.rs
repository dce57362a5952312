//! Takes the edges that a trace took and no others, and notes how far the guards had to be overruled for that.

use super::{Needs, raise, seen_size};
use crate::Automaton;
use crate::model::{Edge, Inequality, LocationId, Variables};

/// The most edges in a chain that the guards don't take by themselves.
const LONGEST_CHAIN: usize = 3;

/// Whether some chain leads from one location to another.
pub(in crate::learn) fn connects(automaton: &Automaton, from: LocationId, to: LocationId) -> bool {
    fn within(automaton: &Automaton, from: LocationId, to: LocationId, edges: usize) -> bool {
        let onwards = || automaton.edges_from(from).map(|(_, edge)| edge.to);
        edges > 0 && (onwards().any(|next| next == to) || onwards().any(|next| within(automaton, next, to, edges - 1)))
    }
    within(automaton, from, to, LONGEST_CHAIN)
}

pub(super) struct Edges<'a> {
    automaton: &'a Automaton,
    /// The edges of each location.
    leaving: Vec<Vec<(usize, &'a Edge)>>,
    /// The range of each inequality's value, by edge. It makes their distances comparable.
    sizes: Vec<Vec<f64>>,
}

/// One inequality of an edge at a state.
struct Margin {
    /// Its place among the edge's inequalities.
    index: usize,
    /// By how much it holds. Negative if it does not.
    excess: f64,
    /// The same over its range.
    share: f64,
}

impl<'a> Edges<'a> {
    pub fn new(automaton: &'a Automaton) -> Self {
        let sizes =
            |edge: &Edge| edge.guard.inequalities().map(|inequality| seen_size(automaton, &inequality.value)).collect();
        let leaving = (0..automaton.locations.len()).map(|from| automaton.edges_from(LocationId(from)).collect());
        Self { automaton, leaving: leaving.collect(), sizes: automaton.edges.iter().map(sizes).collect() }
    }

    /// The margins of each clause of an edge.
    fn margins(&self, edge: usize, values: &[f64]) -> Vec<Vec<Margin>> {
        let mut indices = 0..;
        let mut margin = |inequality: &Inequality| {
            let (index, above) =
                (indices.next().unwrap_or_default(), inequality.value.eval(values) - inequality.threshold);
            let excess = if inequality.comparison.is_above() { above } else { -above };
            Margin { index, excess, share: excess / self.sizes[edge][index] }
        };
        self.automaton.edges[edge].guard.0.iter().map(|clause| clause.iter().map(&mut margin).collect()).collect()
    }

    /// Notes that no edge of a location is taken, up to the edge `until`.
    pub fn stay(&self, location: LocationId, until: Option<usize>, values: &[f64], needs: &mut Needs) {
        let passed = self.leaving[location.0].iter().take_while(|(index, _)| Some(*index) != until);
        for (index, _) in passed.filter(|(_, edge)| edge.guard.holds(values)) {
            for clause in self.margins(*index, values) {
                let weakest = clause.into_iter().min_by(|a, b| a.share.total_cmp(&b.share));
                weakest.into_iter().for_each(|weakest| raise(&mut needs.guards[*index][weakest.index], weakest.excess));
            }
        }
    }

    /// The state after the chain that the guards take, if there is one and it ends in `to`.
    pub fn chain(&self, mut location: LocationId, to: LocationId, values: &[f64]) -> Option<Vec<f64>> {
        let (mut values, mut taken) = (values.to_vec(), Vec::new());
        while let Some((index, edge)) = self.leaving[location.0].iter().find(|(_, edge)| edge.guard.holds(&values)) {
            (location, values) = (edge.to, after(edge, &values));
            if taken.contains(index) {
                break;
            }
            taken.push(*index);
        }
        (location == to && !taken.is_empty()).then_some(values)
    }

    /// Goes to `to` at once, by the chain that overrules the guards least.
    pub fn switch(&self, mut location: LocationId, to: LocationId, values: &mut Vec<f64>, needs: &mut Needs) {
        if let Some(after) = self.chain(location, to, values) {
            *values = after;
            return;
        }
        for index in self.cheapest(location, to, values, LONGEST_CHAIN).1 {
            self.stay(location, Some(index), values, needs);
            for margin in self.nearest_clause(index, values).1 {
                raise(&mut needs.guards[index][margin.index], -margin.excess);
            }
            let edge = &self.automaton.edges[index];
            (location, *values) = (edge.to, after(edge, values));
        }
        self.stay(location, None, values, needs);
    }

    /// The clause of an edge that is nearest to holding, and how near.
    fn nearest_clause(&self, edge: usize, values: &[f64]) -> (f64, Vec<Margin>) {
        let cost = |clause: Vec<Margin>| (clause.iter().map(|margin| (-margin.share).max(0.0)).sum::<f64>(), clause);
        self.margins(edge, values)
            .into_iter()
            .map(cost)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .unwrap_or((f64::MAX, Vec::new()))
    }

    fn cheapest(&self, from: LocationId, to: LocationId, values: &[f64], edges: usize) -> (f64, Vec<usize>) {
        let mut best = (f64::INFINITY, Vec::new());
        for &(index, edge) in self.leaving[from.0].iter().filter(|_| edges > 0) {
            let cost = self.nearest_clause(index, values).0;
            let (rest, chain) = if edge.to == to {
                (0.0, Vec::new())
            } else {
                self.cheapest(edge.to, to, &after(edge, values), edges - 1)
            };
            if cost + rest < best.0 {
                best = (cost + rest, [vec![index], chain].concat());
            }
        }
        best
    }
}

fn after(edge: &Edge, values: &[f64]) -> Vec<f64> {
    let mut after = values.to_vec();
    edge.reset.iter().for_each(|equation| after[equation.target.0] = equation.value.eval(values));
    after[Variables::DWELL.0] = 0.0;
    after
}
