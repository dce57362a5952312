//! A network to one automaton: the product of its parts.
//!
//! The product has one `dwell`, which every edge restarts. So a part that reads its clock gets a hidden state, the time
//! from that part's last edge to the last edge of any part, and its clock is that state plus `dwell`. Unlike a state
//! that grows at rate 1, this is exact under every timing, and runs on during a pause.

use std::collections::{HashMap, HashSet};

use super::{
    Automaton, Bounds, Definition, Edge, Equation, Guard, Inequality, Location, LocationId, Mode, ModeId, Model,
    Network, Part, Role, Timing, Variables,
};
use crate::expr::{Expr, VarId};
use crate::syntax::expression::constant;
use crate::{Error, Result, limits};

/// The name of the one mode and location of a model with no part.
const ALWAYS: &str = "always";

impl Model {
    /// The one automaton that runs as this model does, with a location for each combination of the parts' locations.
    ///
    /// Variables keep their indices, and terms stay as hidden outputs. Hidden states for the parts' clocks may follow.
    /// A product that would be too large is refused at once.
    pub fn flatten(&self) -> Result<Automaton> {
        if let [part] = &self.parts[..]
            && self.shared.is_empty()
            && self.terms.is_empty()
            && self.seen.is_empty()
        {
            return Ok(Automaton(self.alone(part)));
        }
        let mut flat = self.frame();
        let clocks = self
            .parts
            .iter()
            .map(|part| (self.parts.len() > 1 && reads_dwell(part)).then(|| add_clock(&mut flat, part)));
        let product = Product { network: self, clocks: clocks.collect() };
        product.check_size()?;
        flat.modes = product.modes();
        (flat.locations, flat.edges) = product.graph(flat.variables.count());
        flat.start.location = product.location(&self.parts.iter().map(|part| part.start.0).collect::<Vec<_>>());
        Automaton::new(flat)
    }
}

/// The hidden state behind a part's clock.
#[derive(Clone, Copy)]
struct Clock {
    state: VarId,
    /// What expressions read and resets assign: the state, or with discrete timing its past sample.
    memory: VarId,
}

fn edge_expressions(edge: &Edge) -> impl Iterator<Item = &Expr> {
    edge.guard.inequalities().map(|each| &each.value).chain(edge.reset.iter().map(|each| &each.value))
}

fn reads_dwell(part: &Part) -> bool {
    let flows = part.modes.iter().flat_map(|mode| &mode.flow).map(|equation| &equation.value);
    flows.chain(part.edges.iter().flat_map(edge_expressions)).any(|expr| expr.variables().contains(&Variables::DWELL))
}

fn add_clock(flat: &mut Definition, part: &Part) -> Clock {
    let is_taken =
        |name: &str| flat.variables.find(name).is_some() || flat.parameters.iter().any(|each| each.name == name);
    let name = unused(&format!("{}_clock", part.name), is_taken);
    let state = flat.variables.add_hidden(&name, Role::State);
    let memory = if flat.timing == Timing::Discrete { flat.variables.add_past(state) } else { state };
    flat.start.values.resize(flat.variables.count(), 0.0);
    Clock { state, memory }
}

/// `name`, or else the first of `name_2`, `name_3` and so on that is not taken.
fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}_{n}")));
    names.find(|name| !is_taken(name)).expect("the list is endless")
}

/// The parts' names of a combination as one that is not yet `taken`.
fn joined<'a>(names: impl Iterator<Item = &'a str>, taken: &mut HashSet<String>) -> String {
    let name = names.collect::<Vec<_>>().join("_");
    let name = unused(if name.is_empty() { ALWAYS } else { &name }, |name| taken.contains(name));
    taken.insert(name.clone());
    name
}

/// Every choice of one index below each count. The last changes fastest.
fn combinations(counts: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
    counts.fold(vec![Vec::new()], |earlier, count| {
        earlier.iter().flat_map(|start| (0..count).map(move |index| [start, &[index][..]].concat())).collect()
    })
}

/// The position among [`combinations`] of one of them, given as pairs of an index and its count.
fn position(choice: impl Iterator<Item = (usize, usize)>) -> usize {
    choice.fold(0, |position, (index, count)| position * count + index)
}

/// What stands in place of each term.
type Values = HashMap<VarId, Expr>;

fn substituted(expr: &Expr, value: &impl Fn(VarId) -> Option<Expr>) -> Option<Expr> {
    expr.variables().into_iter().any(|id| value(id).is_some()).then(|| expr.substitute(value))
}

/// Standard errors belong to summands as they were written, so an equation that changes loses them.
fn equation(written: &Equation, value: &impl Fn(VarId) -> Option<Expr>) -> Equation {
    substituted(&written.value, value).map_or_else(
        || written.clone(),
        |value| Equation { deviation: written.deviation, ..Equation::new(written.target, value) },
    )
}

/// Inequalities that the terms settle are left out, and so are the clauses that they rule out.
fn guard(written: &Guard, value: &impl Fn(VarId) -> Option<Expr>) -> Guard {
    let clause = |clause: &Vec<Inequality>| {
        let mut open = Vec::new();
        for inequality in clause {
            let Some(value) = substituted(&inequality.value, value) else {
                open.push(inequality.clone());
                continue;
            };
            let mut inequality = Inequality { value, ..inequality.clone() };
            if constant(&inequality.value).is_none() {
                inequality.gather_constants();
                open.push(inequality);
            } else if !inequality.holds(&[]) {
                return None;
            }
        }
        Some(open)
    };
    Guard(written.0.iter().filter_map(clause).collect())
}

struct Product<'a> {
    network: &'a Network,
    /// By part.
    clocks: Vec<Option<Clock>>,
}

impl Product<'_> {
    /// The counts are floats, because they may overflow any integer.
    fn check_size(&self) -> Result<()> {
        let Network { parts, shared, variables, terms, .. } = self.network;
        let count = |of: fn(&Part) -> usize| parts.iter().map(|part| of(part) as f64).product::<f64>();
        let (modes, locations) = (count(|part| part.modes.len()), count(|part| part.locations.len()));
        let refuse = |cause: String| Err(Error::Invalid { place: "the model".into(), cause });
        if parts.len() > 1 && modes.max(locations) > limits::PRODUCT as f64 {
            let (count, limit) = (crate::expr::number(modes.max(locations)), limits::PRODUCT);
            return refuse(format!(
                "its parts have {count} combinations, and one automaton is made of at most {limit}"
            ));
        }
        let mut sizes = vec![1; variables.count()];
        for each in parts.iter().flat_map(|part| &part.modes).flat_map(|mode| &mode.flow) {
            if terms.contains(&each.target) {
                sizes[each.target.0] = sizes[each.target.0].max(each.value.size());
            }
        }
        let size = |expr: &Expr| {
            let mut total = 0;
            expr.walk(&mut |node| total += if let Expr::Var(id) = node { sizes[id.0] } else { 1 });
            total as f64
        };
        let flow = |flow: &[Equation]| flow.iter().map(|each| size(&each.value)).sum::<f64>();
        let clocks = self.clocks.iter().flatten().count() as f64;
        let of_part = |part: &Part| {
            let flows: f64 = part.modes.iter().map(|mode| flow(&mode.flow)).sum();
            let edges: f64 =
                part.edges.iter().map(|edge| 1.0 + clocks + edge_expressions(edge).map(size).sum::<f64>()).sum();
            flows * modes / part.modes.len() as f64 + edges * locations / part.locations.len() as f64
        };
        let total =
            modes * flow(shared) + parts.iter().map(of_part).sum::<f64>() + locations * variables.count() as f64;
        if total > limits::PRODUCT_SIZE as f64 {
            let limit = limits::PRODUCT_SIZE;
            return refuse(format!("as one automaton it has {total:.0} operands and operations, and may have {limit}"));
        }
        Ok(())
    }

    /// What `id` stands for in an expression of a part.
    fn value(&self, part: usize, terms: &Values, id: VarId) -> Option<Expr> {
        match self.clocks[part] {
            Some(clock) if id == Variables::DWELL => Some(Expr::Var(clock.memory) + Expr::Var(id)),
            _ => terms.get(&id).cloned(),
        }
    }

    /// The equations of these modes, one for each part, each with the index of its part.
    fn flows(&self, modes: &[usize]) -> impl Iterator<Item = (usize, &Equation)> {
        let chosen = self.network.parts.iter().zip(modes).map(|(part, mode)| &part.modes[*mode].flow);
        chosen.enumerate().flat_map(|(part, flow)| flow.iter().map(move |each| (part, each)))
    }

    fn terms(&self, modes: &[usize]) -> Values {
        let terms = self.flows(modes).filter(|(_, each)| self.network.terms.contains(&each.target));
        terms
            .map(|(part, each)| (each.target, equation(each, &|id| self.value(part, &Values::new(), id)).value))
            .collect()
    }

    fn modes(&self) -> Vec<Mode> {
        let Network { parts, shared, timing, .. } = self.network;
        let mut taken = HashSet::new();
        let mode = |choice: Vec<usize>| {
            let terms = self.terms(&choice);
            let mut flow: Vec<_> = shared.iter().map(|each| equation(each, &|id| terms.get(&id).cloned())).collect();
            flow.extend(self.flows(&choice).map(|(part, each)| equation(each, &|id| self.value(part, &terms, id))));
            flow.extend(self.clocks.iter().flatten().map(|clock| {
                let unchanged = if *timing == Timing::Discrete { Expr::Var(clock.memory) } else { Expr::Const(0.0) };
                Equation::new(clock.state, unchanged)
            }));
            flow.sort_by_key(|each| each.target);
            let names = parts.iter().zip(&choice).map(|(part, mode)| part.modes[*mode].name.as_str());
            Mode { name: joined(names, &mut taken), flow }
        };
        combinations(parts.iter().map(|part| part.modes.len())).into_iter().map(mode).collect()
    }

    fn location(&self, choice: &[usize]) -> LocationId {
        LocationId(position(choice.iter().copied().zip(self.network.parts.iter().map(|part| part.locations.len()))))
    }

    /// The locations and the edges of a product with this many variables.
    fn graph(&self, variables: usize) -> (Vec<Location>, Vec<Edge>) {
        let parts = &self.network.parts;
        let (mut locations, mut edges, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
        let leaving: Vec<Vec<Vec<&Edge>>> = parts.iter().map(edges_by_source).collect();
        for choice in combinations(parts.iter().map(|part| part.locations.len())) {
            let here: Vec<&Location> = parts.iter().zip(&choice).map(|(part, index)| &part.locations[*index]).collect();
            let modes: Vec<usize> = here.iter().map(|location| location.mode.0).collect();
            let terms = self.terms(&modes);
            for (part, index) in choice.iter().enumerate() {
                edges.extend(leaving[part][*index].iter().filter_map(|edge| self.edge(part, edge, &choice, &terms)));
            }
            locations.push(Location {
                name: joined(here.iter().map(|location| location.name.as_str()), &mut taken),
                mode: ModeId(position(modes.into_iter().zip(parts.iter().map(|part| part.modes.len())))),
                seen: self.seen(&here, variables),
            });
        }
        (locations, edges)
    }

    /// A part's edge out of a combination of locations. `None` if the terms there rule it out.
    fn edge(&self, part: usize, edge: &Edge, from: &[usize], terms: &Values) -> Option<Edge> {
        let value = |id| self.value(part, terms, id);
        let guard = Some(guard(&edge.guard, &value)).filter(|guard| !guard.0.is_empty())?;
        let clocks = self.clocks.iter().enumerate().filter_map(|(owner, clock)| {
            let memory = clock.as_ref()?.memory;
            let reading = Expr::Var(memory) + Expr::Var(Variables::DWELL);
            Some(Equation::new(memory, if owner == part { Expr::Const(0.0) } else { reading }))
        });
        let mut to = from.to_vec();
        to[part] = edge.to.0;
        Some(Edge {
            from: self.location(from),
            to: self.location(&to),
            guard,
            reset: edge.reset.iter().map(|each| equation(each, &value)).chain(clocks).collect(),
            switches: edge.switches.filter(|_| from.len() == 1),
        })
    }

    /// The ranges that all these locations have seen. Where they share none, training never showed the combination.
    fn seen(&self, here: &[&Location], variables: usize) -> Vec<Bounds> {
        let known =
            here.iter().map(|location| &location.seen).chain([&self.network.seen]).filter(|seen| !seen.is_empty());
        let common = |a: Bounds, b: Bounds| {
            Some(Bounds { low: a.low.max(b.low), high: a.high.min(b.high) })
                .filter(|both| both.low <= both.high)
                .unwrap_or(a.hull(b))
        };
        let Some(mut seen) = known.cloned().reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| common(a, b)).collect())
        else {
            return Vec::new();
        };
        if here.len() > 1 {
            seen[Variables::DWELL.0] = Bounds { low: 0.0, high: seen[Variables::DWELL.0].high.max(0.0) };
        }
        seen.resize(variables, Bounds { low: 0.0, high: self.network.horizon });
        seen
    }
}

fn edges_by_source(part: &Part) -> Vec<Vec<&Edge>> {
    let mut leaving = vec![Vec::new(); part.locations.len()];
    part.edges.iter().for_each(|edge| leaving[edge.from.0].push(edge));
    leaving
}
