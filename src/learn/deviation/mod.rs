//! Measures how far flows and guards must be widened for the automaton to contain its training traces.
//!
//! The proof is a run: for each stretch of explained rows, one is steered along the samples by adding small amounts to
//! the flows and by switching where the trace did. What that run needed, and how near it stayed, are the deviations.
//! `docs/spaceex.md` states what this guarantees.

mod edges;
mod run;
mod steer;

use rayon::prelude::*;

pub(super) use self::edges::connects;
use self::run::Course;
use super::Segment;
use super::prepare::Data;
use crate::expr::{Expr, VarId};
use crate::model::sets::magnitude;
use crate::model::{Definition, LocationId, Role, Timing, Variables};
use crate::numeric::size;
use crate::{Automaton, Result};

/// Each measured figure is raised by this factor. Guards are looked at only at rows and switches, and another solver
/// finds a slightly different run.
const SAFETY: f64 = 1.1;
/// A sample within this many tolerances is near enough. Among millions, some lie past the tolerance by chance.
const NEAR: f64 = 1.25;
/// The run of a difference equation goes through the samples, but for rounding of this share of their range.
const ROUNDING: f64 = 1e-12;

/// Visits that follow each other with no unexplained row or switch between them.
#[derive(Debug, Clone)]
pub(super) struct Stretch {
    pub trace: usize,
    /// Its first row, and the memory and then the dwell there.
    pub row: usize,
    pub start: Vec<f64>,
    /// The location and the last row of each visit.
    pub visits: Vec<(LocationId, usize)>,
    /// For each state and output, the largest error of the free run over the whole trace, unless that diverged.
    pub free_run: Option<Vec<f64>>,
}

impl Stretch {
    /// The stretches of a model's `segments`, each of which has the values of all variables at its first row.
    pub fn of_segments(automaton: &Automaton, segments: &[Segment], starts: &[Vec<f64>]) -> Vec<Self> {
        let (mut stretches, mut before) = (Vec::<Self>::new(), None::<&Segment>);
        for (segment, values) in segments.iter().zip(starts) {
            let &Segment { trace, first_row: row, location, .. } = segment;
            let goes_on = before.replace(segment).is_some_and(|before| {
                (before.trace, before.last_row + 1) == (trace, row) && connects(automaton, before.location, location)
            });
            if !goes_on {
                let ids = automaton.variables.memory().into_iter().chain([Variables::DWELL]);
                stretches.push(Self {
                    trace,
                    row,
                    start: ids.map(|id| values[id.0]).collect(),
                    visits: Vec::new(),
                    free_run: None,
                });
            }
            stretches.last_mut().into_iter().for_each(|last| last.visits.push((location, segment.last_row)));
        }
        stretches
    }

    fn last_row(&self) -> usize {
        self.visits[self.visits.len() - 1].1
    }
}

/// The most that runs have needed.
#[derive(Debug, Clone)]
struct Needs {
    /// What was added to each equation, by mode.
    flows: Vec<Vec<f64>>,
    /// How far each inequality was overruled, by edge.
    guards: Vec<Vec<f64>>,
    /// How far each state and output was from a sample. Infinite if the run diverged.
    signals: Vec<f64>,
}

impl Needs {
    fn none(automaton: &Automaton) -> Self {
        Self {
            flows: automaton.modes.iter().map(|mode| vec![0.0; mode.flow.len()]).collect(),
            guards: automaton.edges.iter().map(|edge| vec![0.0; edge.guard.inequalities().count()]).collect(),
            signals: vec![0.0; automaton.accuracy.len()],
        }
    }

    fn with(mut self, other: Self) -> Self {
        let needs = self.flows.iter_mut().chain(&mut self.guards).chain([&mut self.signals]).flatten();
        let other = other.flows.iter().chain(&other.guards).chain([&other.signals]).flatten();
        needs.zip(other).for_each(|(need, other)| raise(need, *other));
        self
    }
}

/// Raises a figure to `needed`. No figure is enough for NaN.
fn raise(figure: &mut f64, needed: f64) {
    *figure = if needed.is_nan() { f64::INFINITY } else { figure.max(needed) };
}

/// The automaton with its deviations. They stay unknown if a run can't be kept finite, and with dead time, which
/// no verification tool takes.
pub(super) fn measure(automaton: Automaton, data: &Data, stretches: &[Stretch]) -> Result<Automaton> {
    if automaton.variables.delayed().next().is_some() {
        return Ok(automaton);
    }
    let course = Course::new(&automaton, data);
    let follow = |stretch: &Stretch| match automaton.timing {
        Timing::Discrete => course.step_through(stretch),
        _ => run_free(&automaton, stretch).unwrap_or_else(|| steer::steer(&course, stretch)),
    };
    let needs = stretches.par_iter().map(follow).reduce(|| Needs::none(&automaton), Needs::with);
    if needs.flows.iter().chain(&needs.guards).chain([&needs.signals]).flatten().any(|figure| !figure.is_finite()) {
        return Ok(automaton);
    }
    let duration = |stretch: &Stretch| {
        let time = data.traces[stretch.trace].time();
        time[stretch.last_row()] - time[stretch.row]
    };
    let visits: usize = stretches.iter().map(|stretch| stretch.visits.len()).sum();
    let visit = (stretches.iter().map(duration).sum::<f64>() / visits as f64).max(automaton.period);
    Automaton::new(widened(&automaton, data, &needs, visit))
}

/// The needs of the model's own run, if that stays near the samples. It usually does, and is known already.
fn run_free(automaton: &Automaton, stretch: &Stretch) -> Option<Needs> {
    let signals = stretch.free_run.clone()?;
    let is_near =
        signals.iter().zip(&automaton.accuracy).all(|(distance, accuracy)| *distance <= NEAR * accuracy.tolerance);
    is_near.then(|| Needs { signals, ..Needs::none(automaton) })
}

/// Adds to what the runs needed the error that the samples can't rule out. `visit` is the mean length of a visit.
fn widened(automaton: &Automaton, data: &Data, needs: &Needs, visit: f64) -> Definition {
    let (mut parts, variables) = (Definition::clone(automaton), &automaton.variables);
    for (accuracy, distance) in parts.accuracy.iter_mut().zip(&needs.signals) {
        let is_exact = automaton.timing == Timing::Discrete && variables[accuracy.signal].role == Role::State;
        let least = if is_exact { ROUNDING * data.sizes[accuracy.signal.0] } else { accuracy.tolerance };
        accuracy.deviation = least.max(SAFETY * distance);
    }
    let of_signal = |id: VarId| {
        parts
            .accuracy
            .iter()
            .find(|accuracy| accuracy.signal == variables.signal(id).0)
            .map_or(0.0, |accuracy| accuracy.deviation)
    };
    for (equation, needed) in parts.modes.iter_mut().flat_map(|mode| &mut mode.flow).zip(needs.flows.iter().flatten()) {
        // This much more moves the signal by its deviation in one visit.
        let unseen = (1..=data.order(equation.target))
            .fold(of_signal(equation.target), |rate, order| rate * order as f64 / visit);
        equation.deviation = unseen.max(SAFETY * needed);
    }
    let inequalities = parts.edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten());
    for (inequality, needed) in inequalities.zip(needs.guards.iter().flatten()) {
        // The samples lie beside the run, and must be inside the invariants too.
        let measured = inequality
            .value
            .variables()
            .into_iter()
            .filter(|id| !matches!(variables[*id].role, Role::Derivative { .. }));
        let slope = |id| magnitude(&inequality.value.derivative(id), &|id| automaton.seen(id)).unwrap_or(0.0);
        inequality.deviation = SAFETY * needed + measured.map(|id| slope(id) * of_signal(id)).sum::<f64>();
    }
    parts
}

/// The range of an expression in training. Never 0.
fn seen_size(automaton: &Automaton, expr: &Expr) -> f64 {
    size(
        crate::model::sets::enclose(expr, &|id| automaton.seen(id))
            .into_iter()
            .flat_map(|bounds| [bounds.low, bounds.high]),
    )
}
