//! Proposers: each offers one more piece for a model, of a kind that plants are made of. None of them scores.

pub(super) mod bases;
pub(super) mod blueprint;
pub(super) mod course;
mod delays;
mod kinks;
mod lags;
mod relays;
mod removals;
mod resets;
mod terms;

use self::blueprint::{Blueprint, Slot, Term};
use self::course::{Course, bounds};
use crate::Spec;
use crate::estimate::samples::Samples;
use crate::expr::{Expr, VarId};
use crate::model::{Bounds, Role, Timing};
use crate::spec::Domain;

/// A state and an input may have one unit, and so a difference that matters, if their ranges are within this factor
/// and they lie no further apart than that many ranges.
const ALIKE: f64 = 20.0;
const NEAR: f64 = 3.0;

/// Offers terms that a model might gain. A new kind of piece is one more file, and one more entry below.
type Proposer = fn(&Context) -> Vec<Idea>;
/// Offers models with a piece that is no added term, and that only a fit can judge.
type Rebuilder = fn(&Context) -> Vec<Blueprint>;

/// Those that short runs show best. A model that lacks a switch is soon far from the traces, and its long runs
/// no longer say where that switch is.
const SWITCHING: (&[Proposer], &[Rebuilder]) = (
    &[terms::nonlinear, terms::drag, terms::by_mode, kinks::kinks, kinks::limits, relays::steps, relays::relays],
    &[resets::jumps, resets::walls, removals::switches],
);
/// Those that need runs as long as can be followed. In short ones, the free starts make up for what is lacking.
const SMOOTH: (&[Proposer], &[Rebuilder]) = (
    &[
        terms::linear,
        terms::nonlinear,
        terms::drag,
        terms::by_mode,
        kinks::kinks,
        kinks::limits,
        lags::lags,
        lags::jumps,
        delays::inputs,
    ],
    &[lags::in_series, delays::switches, delays::timers],
);

/// What a proposer works from: a fitted model and its runs.
pub(super) struct Context<'a> {
    pub spec: &'a Spec,
    pub samples: &'a Samples<'a>,
    pub blueprint: &'a Blueprint,
    pub course: &'a Course,
}

/// Builds the piece of an idea in a copy of the model, and gives the term that is then added to a slot, if any.
type Build = Box<dyn Fn(&mut Blueprint) -> Option<Term> + Send + Sync>;

/// A piece that a model might gain.
pub(super) struct Idea {
    /// Of each kind, only the most promising are fitted.
    pub kind: &'static str,
    /// What the piece would add to a right side at each row, up to a factor.
    pub series: Vec<f64>,
    /// Whether that keeps its value until the next row.
    pub is_held: bool,
    pub slots: Vec<Slot>,
    pub build: Build,
}

impl Context<'_> {
    /// The pieces that suit runs which are the shortest, the longest, or both.
    pub fn propose(&self, is_shortest: bool, is_longest: bool) -> (Vec<Idea>, Vec<Blueprint>) {
        let groups = || {
            [(SWITCHING, is_shortest), (SMOOTH, is_longest)]
                .into_iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(group, _)| group)
        };
        let mut ideas: Vec<Idea> = Vec::new();
        for proposer in groups().flat_map(|(proposers, _)| proposers) {
            let new = proposer(self);
            if new.first().is_some_and(|first| ideas.iter().all(|known| known.kind != first.kind)) {
                ideas.extend(
                    new.into_iter().filter(|idea| !idea.slots.is_empty() && idea.series.iter().all(|x| x.is_finite())),
                );
            }
        }
        (ideas, groups().flat_map(|(_, rebuilders)| rebuilders).flat_map(|rebuilder| rebuilder(self)).collect())
    }

    /// The model with an idea's piece in one of its slots. Its coefficient is 0, so the model runs as before.
    pub fn realise(&self, idea: &Idea, slot: Slot) -> Blueprint {
        let mut child = self.blueprint.clone();
        let Some(mut term) = (idea.build)(&mut child) else {
            child.pieces.push(idea.kind.to_owned());
            return child;
        };
        let (Slot::Flow(id) | Slot::Reading(id)) = slot;
        let is_rate =
            slot == Slot::Flow(id) && child.definition.variables[id].role != Role::Output && !self.is_discrete();
        let size =
            width(self.course.bounds(id)) / width(bounds(&idea.series)) / if is_rate { self.time_scale() } else { 1.0 };
        let (target, inner) = child.target(slot, |id| self.course.bounds(id));
        term.value = term.value.substitute(&|read| inner.filter(|_| read == id).map(Expr::Var));
        let variables = &child.definition.variables;
        child.pieces.push(format!(
            "{} {} in {}",
            idea.kind,
            variables.print(&term.value.bind()),
            variables[target].name
        ));
        // Drag that pushed would drive a speed to infinity in finite time.
        term.value =
            child.coefficient(0.0, size, if idea.kind == terms::DRAG { 0.0 } else { f64::INFINITY }) * term.value;
        child.add(target, &term);
        child
    }

    /// The time in which a signal changes thoroughly.
    fn time_scale(&self) -> f64 {
        self.samples.spacing * self.samples.time_scale as f64
    }

    /// The slots that the spec leaves open, and in which a term that reads `side` makes physical sense.
    ///
    /// A sensor sees signals, not their rates or how they compare. A lag stays a lag, unless it saturates.
    fn open_slots(&self, side: &Expr) -> Vec<Slot> {
        let (variables, read) = (&self.blueprint.definition.variables, side.variables());
        let readings = self.open_states().map(|id| Slot::Reading(*id));
        let is_sensed =
            side.terms().len() <= 1 && read.iter().all(|id| !matches!(variables[*id].role, Role::Derivative { .. }));
        let suits = |slot: &Slot| match *slot {
            Slot::Flow(id) if self.blueprint.lags.contains(&id) => read == [id],
            Slot::Flow(id) if variables[id].role != Role::Output => true,
            _ => is_sensed,
        };
        self.blueprint.open.iter().map(|id| Slot::Flow(*id)).chain(readings).filter(suits).collect()
    }

    /// The slots whose domain holds all these `terms`, so that a mode may have them.
    fn slots_for(&self, terms: &[Expr]) -> Vec<Slot> {
        let holds = |domain: &[Expr], term: &Expr| {
            let (domain, term): (Vec<Expr>, _) =
                (domain.iter().map(|each| self.blueprint.current(each)).collect(), &self.blueprint.current(term));
            domain.contains(term) || term.terms().iter().all(|(_, summand)| domain.contains(summand))
        };
        let stated = self.spec.flows.iter().filter(|flow| match &flow.domain {
            Domain::Linear(domain) => terms.iter().all(|term| holds(domain, term)),
            Domain::Symbolic(_) => false,
        });
        let targets = stated.flat_map(|flow| &flow.targets);
        let stated = targets.filter(|id| !self.spec.open.contains(&self.spec.variables.signal(**id).0));
        self.open_slots(&terms[0]).into_iter().chain(stated.map(|id| Slot::Flow(*id))).collect()
    }

    /// The variables that a new term may read, and that change: states, their derivatives and inputs.
    fn variables(&self) -> Vec<VarId> {
        let (variables, live) = (&self.blueprint.definition.variables, self.blueprint.live());
        let is_delayed = |id: VarId| variables.delayed().any(|(delayed, of, _)| of == id && live[delayed.0]);
        let is_readable = |&id: &VarId| match variables[id].role {
            Role::State => live[id.0] && !self.is_discrete(),
            Role::Derivative { .. } | Role::Delayed { .. } => live[id.0],
            Role::Past { .. } => true,
            Role::Input { .. } => live[id.0] || !is_delayed(id),
            _ => false,
        };
        let changes = |id: &VarId| self.course.bounds(*id).low < self.course.bounds(*id).high;
        variables.iter().map(|(id, _)| id).filter(is_readable).filter(changes).collect()
    }

    fn is_discrete(&self) -> bool {
        self.blueprint.definition.timing == Timing::Discrete
    }

    /// The measured states whose flows the spec leaves open, and which so may be given hidden ones.
    fn open_states(&self) -> impl Iterator<Item = &VarId> {
        let variables = &self.blueprint.definition.variables;
        self.spec.open.iter().filter(|id| variables[**id].role == Role::State && !self.is_discrete())
    }

    /// An expression at each row, with measurements in place of the run's values wherever there are some.
    fn measured(&self, expr: &Expr) -> Vec<f64> {
        self.course.measure(expr, self.samples.traces, &self.blueprint.definition.variables)
    }

    fn is_input(&self, id: VarId) -> bool {
        matches!(self.blueprint.definition.variables[id].role, Role::Input { .. } | Role::Delayed { .. })
    }

    /// Whether an expression reads an input that steps at rows.
    fn is_held(&self, expr: &Expr) -> bool {
        expr.variables().iter().any(|id| self.blueprint.definition.variables[*id].role == Role::Input { held: true })
    }

    /// The differences between a state and another signal that may have its unit, such as a set point.
    fn differences(&self) -> Vec<Expr> {
        let (all, variables) = (self.variables(), &self.blueprint.definition.variables);
        let is_signal = |id: &VarId| variables[*id].column.is_some() || variables[*id].name.ends_with("_inner");
        let states = all.iter().copied().filter(|id| variables[*id].role == Role::State && is_signal(id));
        let pairs = states.flat_map(|state| all.iter().map(move |&other| (other, state)));
        let pairs = pairs.filter(|(other, state)| self.is_input(*other) || (other < state && is_signal(other)));
        let is_alike = |(other, state): &(VarId, VarId)| {
            let (a, b) = (self.course.bounds(*other), self.course.bounds(*state));
            let (wide, narrow) = (width(a).max(width(b)), width(a).min(width(b)));
            (width(a) < ALIKE * width(b) || wide < ALIKE * narrow) && (a.low - b.high).max(b.low - a.high) < NEAR * wide
        };
        pairs.filter(is_alike).map(|(other, state)| Expr::Var(other) - Expr::Var(state)).collect()
    }

    /// What a guard may hold against a threshold.
    fn guard_sides(&self) -> Vec<Expr> {
        let variables = &self.blueprint.definition.variables;
        let is_readable =
            |term: &&Expr| term.variables().iter().all(|id| !matches!(variables[*id].role, Role::Output | Role::Dwell));
        match &self.spec.guard_terms {
            Some(terms) => terms.iter().filter(is_readable).cloned().collect(),
            None => {
                // Signals that are compared with each other take some of the same values.
                let overlaps = |difference: &Expr| {
                    let ranges = || difference.variables().into_iter().map(|id| self.course.bounds(id));
                    ranges().all(|a| ranges().all(|b| a.low <= b.high))
                };
                self.variables()
                    .into_iter()
                    .map(Expr::Var)
                    .chain(self.differences().into_iter().filter(overlaps))
                    .collect()
            }
        }
    }

    /// The idea of adding a term as it is.
    fn idea(&self, kind: &'static str, term: Term, slots: Vec<Slot>) -> Idea {
        let (series, is_held) = (self.course.series(&term), self.is_held(&term.value));
        Idea { kind, series, is_held, slots, build: Box::new(move |_| Some(term.clone())) }
    }
}

/// The width of a range, or else its magnitude. Never 0.
fn width(bounds: Bounds) -> f64 {
    crate::numeric::size([bounds.low, bounds.high])
}
