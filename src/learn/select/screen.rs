//! Ranks thousands of possible terms at once, by what one step of Gauss-Newton would gain with each.
//!
//! A term φ in an equation moves the run by s, where s' = J s + φ along the fitted run. With r the residuals, and s
//! cleared of what the model's parameters and starts can do already, the gain is (s·r)² / (s·s): the score test.

use std::ops::Range;
use std::sync::Arc;

use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;

use crate::Automaton;
use crate::estimate::shooting::{Engine, measured};
use crate::estimate::stage::{Fitter, Stage};
use crate::expr::{Expr, Parameter, VarId};
use crate::learn::propose::Idea;
use crate::learn::propose::blueprint::Slot;
use crate::learn::propose::course::Course;
use crate::model::Variables;

/// Normal equations hold about half the digits, so a term that others reproduce to this share adds nothing.
const DEPENDENT: f64 = 1e-8;

/// The runs of a fitted model, with how each row depends on the row before.
pub(super) struct Linearised {
    pub course: Course,
    /// The variables that carry over from row to row, and how far each may be off at a start.
    memory: Vec<VarId>,
    spreads: Vec<f64>,
    signals: Vec<VarId>,
    parameters: usize,
    /// The equations that a term may be added to.
    targets: Vec<VarId>,
    /// For each row, each of the memory and then each signal: its derivatives by the memory at the row before, by the
    /// parameters, and by a constant in each equation.
    table: Vec<f64>,
    /// For each row and signal: the residual, and its weight.
    residuals: Vec<(f64, f64)>,
}

impl Linearised {
    /// `fitter` and `stage` are those of the model. Parameters that rest on a bound can't help a new term.
    pub fn new(fitter: &Fitter, stage: &Stage) -> Self {
        let mut definition = fitter.engine.automaton.clone().into_definition();
        let mut values = stage.solution.parameters.clone();
        let is_inside =
            |index: &usize| fitter.ranges[*index].low < values[*index] && values[*index] < fitter.ranges[*index].high;
        let mut free: Vec<usize> = fitter.free.iter().copied().filter(is_inside).collect();
        let (parameters, targets) =
            (free.len(), definition.modes[0].flow.iter().map(|each| each.target).collect::<Vec<_>>());
        for target in &targets {
            let push = Arc::new(Parameter::new(format!("push {}", target.0), 0.0));
            let equations =
                definition.modes.iter_mut().flat_map(|mode| &mut mode.flow).filter(|each| each.target == *target);
            equations.for_each(|equation| equation.value = equation.value.clone() + Expr::Param(push.clone()));
            free.push(values.len());
            values.push(0.0);
            definition.parameters.push(push);
        }
        let automaton = Automaton::unchecked(definition);
        let engine = Engine::new(&automaton, fitter.engine.sizes.clone());
        let is_timed = automaton.reads(Variables::DWELL);
        let memory: Vec<VarId> =
            automaton.variables.memory().into_iter().chain(is_timed.then_some(Variables::DWELL)).collect();
        let mut found = Self {
            course: Course { columns: vec![Vec::new(); automaton.variables.count()], ..Course::default() },
            spreads: memory.iter().map(|id| engine.sizes[id.0]).collect(),
            signals: engine.signals.clone(),
            memory,
            parameters,
            targets,
            table: Vec::new(),
            residuals: Vec::new(),
        };
        let mut simulator = engine.simulator(&values, &free, fitter.settings);
        simulator.record_switches();
        for (interval, start) in stage.intervals.iter().zip(&stage.solution.starts) {
            let (trace, mut state, first) =
                (&fitter.samples.traces[interval.trace], interval.state_at(start), found.course.rows());
            for row in interval.row..=interval.last {
                simulator.differentiate(&found.memory, &free, &engine.sizes);
                let outcome = match row == interval.row {
                    true => simulator.settle(&mut state, trace, row),
                    false => simulator.advance(&mut state, trace, row - 1, row, |_, _| ()),
                };
                if outcome.is_err() {
                    break;
                }
                let entries = found.memory.iter().chain(&found.signals).flat_map(|id| simulator.sensitivities(*id));
                found.table.extend(entries.map(|x| if x.is_finite() { *x } else { 0.0 }));
                for (id, scale) in found.signals.iter().zip(&stage.solution.residuals.scales) {
                    let residual = measured(automaton.timing, trace, *id, row) - state.values[id.0];
                    found.residuals.push(if residual.is_nan() {
                        (0.0, 0.0)
                    } else {
                        (residual, crate::numeric::residuals::weight(residual, *scale))
                    });
                }
                let course = &mut found.course;
                let taken = simulator.switches().iter().filter(|_| row > interval.row);
                course.switches.extend(taken.map(|switch| (switch.edge, course.modes.len())));
                course.add_row((interval.trace, row), automaton.locations[state.location.0].mode.0, &state.values);
            }
            found.course.intervals.push(first..found.course.rows());
        }
        found
    }

    fn width(&self) -> usize {
        self.memory.len() + self.parameters + self.targets.len()
    }

    /// The derivatives of the memory and then the signals at one row.
    fn at(&self, row: usize) -> impl Iterator<Item = &[f64]> {
        let size = (self.memory.len() + self.signals.len()) * self.width();
        self.table[row * size..][..size].chunks_exact(self.width())
    }

    /// The weighted sensitivities of one interval to its start and to the parameters, and last its residuals.
    fn known(&self, rows: Range<usize>) -> DMatrix<f64> {
        let (size, signals) = (self.memory.len(), self.signals.len());
        let columns = size + self.parameters;
        let mut matrix = DMatrix::zeros(columns + 1, rows.len() * signals);
        let mut state = DMatrix::<f64>::identity(columns, size + signals);
        let mut next = state.clone();
        for (index, row) in rows.enumerate() {
            for (mut out, derivatives) in next.column_iter_mut().zip(self.at(row)) {
                out.fill(0.0);
                out.rows_mut(size, self.parameters).copy_from_slice(&derivatives[size..columns]);
                (0..size).for_each(|j| out.axpy(derivatives[j], &state.column(j), 1.0));
            }
            std::mem::swap(&mut state, &mut next);
            for signal in 0..signals {
                let (residual, weight) = self.residuals[row * signals + signal];
                let mut cell = matrix.column_mut(index * signals + signal);
                cell.rows_mut(0, columns).axpy(weight, &state.column(size + signal), 0.0);
                cell[columns] = weight * residual;
            }
        }
        matrix
    }

    /// For each idea and each of its slots, the share of the cost that it would remove.
    pub fn gains(&self, ideas: &[Idea]) -> Vec<(usize, Slot, f64)> {
        let known: Vec<DMatrix<f64>> = self.course.intervals.iter().map(|rows| self.known(rows.clone())).collect();
        let grams: Vec<DMatrix<f64>> = known.iter().map(|matrix| matrix * matrix.transpose()).collect();
        let mut slots: Vec<Slot> = Vec::new();
        for slot in ideas.iter().flat_map(|idea| &idea.slots) {
            slots.extend((!slots.contains(slot)).then_some(*slot));
        }
        let of_slot = |&slot: &Slot| {
            let chosen: Vec<usize> = (0..ideas.len()).filter(|index| ideas[*index].slots.contains(&slot)).collect();
            let gains =
                self.gains_in(slot, &chosen.iter().map(|index| &ideas[*index]).collect::<Vec<_>>(), &known, &grams);
            chosen.into_iter().zip(gains).map(|(index, gain)| (index, slot, gain)).collect::<Vec<_>>()
        };
        slots.par_iter().flat_map_iter(of_slot).collect()
    }

    fn gains_in(&self, slot: Slot, ideas: &[&Idea], known: &[DMatrix<f64>], grams: &[DMatrix<f64>]) -> Vec<f64> {
        let (size, shared) = (self.memory.len(), self.parameters + 1);
        let mut total = Normal {
            gram: DMatrix::zeros(shared, shared),
            cross: DMatrix::zeros(ideas.len(), shared),
            squares: DVector::zeros(ideas.len()),
        };
        let mut whole = DVector::zeros(ideas.len());
        for ((rows, known), gram) in self.course.intervals.iter().zip(known).zip(grams) {
            let (cross, squares) = self.respond(slot, ideas, rows.clone(), known);
            whole += &squares;
            let mut normal = Normal { gram: gram.clone(), cross, squares };
            for (index, spread) in self.spreads.iter().enumerate() {
                normal.eliminate(index, gram[(index, index)], spread.powi(-2));
            }
            total.gram += normal.gram.view((size, size), (shared, shared));
            total.cross += normal.cross.columns(size, shared);
            total.squares += normal.squares;
        }
        let lengths = total.gram.diagonal();
        (0..self.parameters).for_each(|index| total.eliminate(index, lengths[index], 0.0));
        let gain = |idea: usize| {
            total.cross[(idea, self.parameters)].powi(2) / (total.squares[idea] + DEPENDENT * whole[idea])
        };
        (0..ideas.len())
            .map(|idea| Some(gain(idea) / lengths[self.parameters]).filter(|gain| gain.is_finite()).unwrap_or(0.0))
            .collect()
    }

    /// The products of each idea's response, over one interval, with the `known` columns and with itself.
    fn respond(
        &self,
        slot: Slot,
        ideas: &[&Idea],
        rows: Range<usize>,
        known: &DMatrix<f64>,
    ) -> (DMatrix<f64>, DVector<f64>) {
        let (size, signals, count) = (self.memory.len(), self.signals.len(), ideas.len());
        let (Slot::Flow(id) | Slot::Reading(id)) = slot;
        let is_rate = slot == Slot::Flow(id) && self.memory.contains(&id);
        let push = self
            .targets
            .iter()
            .position(|target| slot == Slot::Flow(*target))
            .map(|index| size + self.parameters + index);
        let mut responses = DMatrix::zeros(count, rows.len() * signals);
        let (mut state, mut next) = (vec![0.0; (size + signals) * count], vec![0.0; (size + signals) * count]);
        let mut input = vec![0.0; count];
        for (index, row) in rows.enumerate() {
            let before = row - usize::from(is_rate && index > 0);
            let value = |idea: &&Idea| {
                if idea.is_held { idea.series[before] } else { 0.5 * (idea.series[before] + idea.series[row]) }
            };
            input.iter_mut().zip(ideas).for_each(|(input, idea)| *input = value(idea));
            for (lane, (out, derivatives)) in next.chunks_exact_mut(count).zip(self.at(row)).enumerate() {
                let direct =
                    push.map_or(f64::from(lane >= size && self.signals[lane - size] == id), |push| derivatives[push]);
                out.iter_mut().zip(&input).for_each(|(out, input)| *out = direct * input);
                for (factor, from) in
                    derivatives[..size].iter().zip(state.chunks_exact(count)).filter(|(factor, _)| **factor != 0.0)
                {
                    out.iter_mut().zip(from).for_each(|(out, from)| *out += factor * from);
                }
            }
            std::mem::swap(&mut state, &mut next);
            for (signal, response) in state[size * count..].chunks_exact(count).enumerate() {
                let weight = self.residuals[row * signals + signal].1;
                responses
                    .column_mut(index * signals + signal)
                    .iter_mut()
                    .zip(response)
                    .for_each(|(out, x)| *out = weight * x);
            }
        }
        let mut squares = DVector::zeros(count);
        responses.column_iter().for_each(|column| squares.iter_mut().zip(&column).for_each(|(sum, x)| *sum += x * x));
        (responses * known.transpose(), squares)
    }
}

/// Normal equations: the products of the known columns with each other and with each idea, and the ideas' squares.
struct Normal {
    gram: DMatrix<f64>,
    cross: DMatrix<f64>,
    squares: DVector<f64>,
}

impl Normal {
    /// Takes from all else what one known column can do. It had the squared `length` at first, and has this `prior`.
    fn eliminate(&mut self, index: usize, length: f64, prior: f64) {
        let pivot = self.gram[(index, index)] + prior + DEPENDENT * length;
        if pivot > 0.0 {
            let (known, ideas) = (self.gram.column(index).into_owned(), self.cross.column(index).into_owned());
            self.gram.ger(-1.0 / pivot, &known, &known, 1.0);
            self.cross.ger(-1.0 / pivot, &ideas, &known, 1.0);
            self.squares.iter_mut().zip(&ideas).for_each(|(square, x)| *square = (*square - x * x / pivot).max(0.0));
        }
    }
}
