//! Makes the automaton of a hand-written model small: few locations, and guards with few inequalities.

use super::events::before;
use crate::expr::{Expr, VarId};
use crate::formats::import::draft::{Assignments, Draft};
use crate::model::sets::{Budget, Cases, Literal, Region, TooManyCases, variants};
use crate::model::{Guard, Inequality, LocationId, Variables};

/// Two ratios of coefficients count as one if they differ by less than this share, which is rounding.
const SAME_RATIO: f64 = 1e-12;

/// What an event does.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Jump {
    pub(super) to: usize,
    pub(super) reset: Assignments,
}

impl Jump {
    pub(super) fn to(to: usize) -> Self {
        Self { to, reset: Vec::new() }
    }
}

/// For each location: its name, its flow, and what an event does at each state. Runs begin in the first.
pub(super) struct Machine {
    pub(super) names: Vec<String>,
    pub(super) flows: Vec<Assignments>,
    pub(super) jumps: Vec<Cases<Jump>>,
}

impl Machine {
    /// Adds the locations and edges. `also` joins each guard.
    pub(super) fn write(
        self,
        draft: &mut Draft,
        also: Option<Inequality>,
        budget: &mut Budget,
    ) -> Result<(), TooManyCases> {
        let machine = self.merged(budget)?;
        let (mut reached, mut edges) = (vec![0], Vec::new());
        while let Some(&from) = reached.get(edges.len()) {
            let mut leaving = machine.edges(from, budget)?;
            if also.is_none() {
                leaving
                    .iter_mut()
                    .for_each(|(region, jump)| machine.bounce(&draft.definition.variables, from, region, jump));
            }
            for (_, jump) in &leaving {
                reached.extend((!reached.contains(&jump.to)).then_some(jump.to));
            }
            edges.push(leaving);
        }
        let id = |location| LocationId(reached.iter().position(|known| *known == location).unwrap_or_default());
        for (&from, edges) in reached.iter().zip(edges) {
            let (name, number) = (&machine.names[from], format!("m{}", id(from).0 + 1));
            draft.add_location(if name.is_empty() { &number } else { name }, None, machine.flows[from].clone());
            for (region, jump) in edges {
                let clause = region.clause().into_iter().chain(also.clone()).collect();
                draft.add_edge(id(from), id(jump.to), Guard(vec![clause]), jump.reset);
            }
        }
        draft.join_edges();
        Ok(())
    }

    /// Merges the locations that no run can tell apart, by Moore's partition refinement.
    fn merged(self, budget: &mut Budget) -> Result<Self, TooManyCases> {
        let count = self.flows.len();
        let (mut class, mut firsts) = partition(count, |a, b| Ok(self.flows[a] == self.flows[b]))?;
        loop {
            let coarse =
                |cases: &Cases<Jump>| cases.map(&mut |jump| Jump { to: class[jump.to], reset: jump.reset.clone() });
            let jumps: Vec<_> = self.jumps.iter().map(coarse).collect();
            let finer = partition(count, |a, b| Ok(class[a] == class[b] && agree(&jumps[a], &jumps[b], budget)?))?;
            if finer.1.len() == firsts.len() {
                return Ok(Self {
                    names: firsts.iter().map(|first| self.names[*first].clone()).collect(),
                    flows: firsts.iter().map(|first| self.flows[*first].clone()).collect(),
                    jumps: firsts.iter().map(|first| jumps[*first].clone()).collect(),
                });
            }
            (class, firsts) = finer;
        }
    }

    /// The regions in which a location is left, by priority. An inequality is dropped if only earlier edges
    /// lie beyond it.
    fn edges(&self, from: usize, budget: &mut Budget) -> Result<Vec<(Region, Jump)>, TooManyCases> {
        let (cases, mut edges) = (&self.jumps[from], Vec::<(Region, Jump)>::new());
        let mut leaves = cases.leaves();
        leaves.retain(|(_, jump)| **jump != Jump::to(from));
        leaves.sort_by_key(|(region, _)| region.literals().len());
        let mut order = Vec::new();
        for (_, jump) in &leaves {
            budget.spend(order.len())?;
            order.extend((!order.contains(jump)).then_some(*jump));
        }
        let rank = |jump: &Jump| order.iter().position(|listed| *listed == jump);
        leaves.sort_by_cached_key(|(_, jump)| rank(jump));
        for (mut region, jump) in leaves {
            let allowed = &order[..=rank(jump).unwrap_or_default()];
            for literal in region.literals().to_vec() {
                let others = region.literals().iter().filter(|other| **other != literal).cloned();
                let wider = Region::default().and(others).unwrap_or_default();
                if gives(cases, &wider, allowed, budget)? {
                    region = wider;
                }
            }
            let covers = |wide: &Region, narrow: &Region| wide.literals().iter().all(|literal| narrow.implies(literal));
            if !edges.iter().any(|(known, _)| covers(known, &region)) {
                edges.retain(|(known, its)| its != jump || !covers(&region, known));
                edges.push((region, jump.clone()));
            }
        }
        Ok(edges)
    }

    /// Makes an edge a self-loop if its reset turns the state back at the border, as in a bounce.
    ///
    /// The target then only waits for the condition to be false again, which happens at once. With the direction in
    /// the guard that location is not needed, and a ball comes to rest instead of falling through the floor.
    fn bounce(&self, variables: &Variables, from: usize, region: &mut Region, jump: &mut Jump) {
        let [border] = region.literals() else { return };
        let Inequality { value, comparison, threshold, .. } = &border.inequality;
        let rate_of = |id: VarId| match variables.derivative(id) {
            Some(derivative) => Some(Expr::Var(derivative)),
            None => self.flows[from].iter().find(|(target, _)| *target == id).map(|(_, rate)| rate.clone()),
        };
        let rates = value.variables().into_iter().map(|id| Some(value.derivative(id) * rate_of(id)?));
        let Some(rate) = rates.collect::<Option<Vec<_>>>() else { return };
        let rate = rate.into_iter().fold(Expr::Const(0.0), |sum, term| sum + term).simplified();
        let after = before(value, &jump.reset);
        let stays = after == *value || variants(&after).iter().all(|each| each.simplified() == Expr::Const(*threshold));
        let beside = Region::default().and(border.just_outside());
        let returns = beside.is_some_and(|beside| self.jumps[jump.to].all_in(&beside, |back| *back == Jump::to(from)));
        if stays
            && returns
            && self.flows[jump.to] == self.flows[from]
            && is_reversed(&rate, &before(&rate, &jump.reset))
        {
            let inwards = Literal::new(Inequality::new(rate, *comparison, 0.0).strict());
            if let Some(narrower) = region.and([inwards]) {
                (*region, jump.to) = (narrower, from);
            }
        }
    }
}

/// Whether `after` is a negative multiple of `rate`, and not by a chance of the parameters' values.
fn is_reversed(rate: &Expr, after: &Expr) -> bool {
    let (rates, afters) = (variants(rate), variants(after));
    let count = rates.len().max(afters.len());
    rates.iter().cycle().zip(afters.iter().cycle()).take(count).all(|(rate, after)| is_negative_multiple(rate, after))
}

fn is_negative_multiple(rate: &Expr, after: &Expr) -> bool {
    let (rate, after) = (rate.simplified().terms(), after.simplified().terms());
    let ratio = |((a, term), (b, other)): (&(f64, Expr), &(f64, Expr))| if term == other { b / a } else { f64::NAN };
    let ratios: Vec<_> = rate.iter().zip(&after).map(ratio).collect();
    let is_like_first = |ratio: &f64| *ratio < 0.0 && (ratio / ratios[0] - 1.0).abs() < SAME_RATIO;
    !rate.is_empty() && rate.len() == after.len() && ratios.iter().all(is_like_first)
}

/// The class of each of `count` things, and the first thing of each class.
fn partition(
    count: usize,
    mut same: impl FnMut(usize, usize) -> Result<bool, TooManyCases>,
) -> Result<(Vec<usize>, Vec<usize>), TooManyCases> {
    let (mut classes, mut firsts) = (Vec::new(), Vec::new());
    for thing in 0..count {
        let mut class = 0;
        while class < firsts.len() && !same(firsts[class], thing)? {
            class += 1;
        }
        firsts.extend((class == firsts.len()).then_some(thing));
        classes.push(class);
    }
    Ok((classes, firsts))
}

/// Whether two trees give the same result at every state.
fn agree(a: &Cases<Jump>, b: &Cases<Jump>, budget: &mut Budget) -> Result<bool, TooManyCases> {
    budget.spend(1)?;
    if a == b {
        return Ok(true);
    }
    let leaves = a.leaves();
    budget.spend(leaves.len())?;
    for (region, jump) in leaves {
        if !gives(b, &region, &[jump], budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether the result is one of `allowed` all over `region`.
fn gives(cases: &Cases<Jump>, region: &Region, allowed: &[&Jump], budget: &mut Budget) -> Result<bool, TooManyCases> {
    let mut visited = 0;
    let same = cases.all_in(region, |jump| {
        visited += 1;
        allowed.contains(&jump)
    });
    budget.spend(visited).map(|()| same)
}
