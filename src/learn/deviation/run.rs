//! A run that is in the trace's location at each row, with a given push added to each flow.

use super::edges::Edges;
use super::{Needs, Stretch, raise, seen_size};
use crate::expr::{Expr, Parameter, VarId};
use crate::learn::prepare::Data;
use crate::model::{LocationId, Role, Timing, Variables};
use crate::simulate::{Dynamics, Stepper};
use crate::{Automaton, Trace};

/// The error of one step, as a share of a range. It is far below any deviation that matters.
const STEP_TOLERANCE: f64 = 1e-9;
/// These halvings locate a switch to a billionth of the time between two rows.
const HALVINGS: usize = 30;

/// What all runs of one automaton share.
pub(super) struct Course<'a> {
    pub automaton: &'a Automaton,
    pub data: &'a Data,
    edges: Edges<'a>,
    /// For each mode. Parameter `i` is the push on its equation `i`.
    dynamics: Vec<Dynamics>,
    memory: Vec<VarId>,
    inputs: Vec<VarId>,
}

/// Where a run is.
#[derive(Clone)]
pub(super) struct Place {
    pub row: usize,
    /// The index of the visit in its stretch.
    visit: usize,
    pub values: Vec<f64>,
}

impl<'a> Course<'a> {
    pub fn new(automaton: &'a Automaton, data: &'a Data) -> Self {
        let variables = &automaton.variables;
        let sizes: Vec<f64> = variables.iter().map(|(id, _)| seen_size(automaton, &Expr::Var(id))).collect();
        let pushes: Vec<_> =
            (0..automaton.modes[0].flow.len()).map(|i| Parameter::new(format!("push {i}"), 0.0)).collect();
        let names: Vec<&str> = pushes.iter().map(|push| push.name.as_str()).collect();
        let dynamics = automaton.modes.iter().map(|mode| {
            let pushed = mode.flow.iter().zip(&pushes);
            let pushed =
                pushed.map(|(each, push)| (each.target, each.value.clone() + Expr::Param(push.clone().into())));
            Dynamics::new(variables, &pushed.collect::<Vec<_>>(), &names, (data.period, &sizes, STEP_TOLERANCE))
        });
        let (memory, inputs) = (variables.memory(), variables.inputs());
        Self { automaton, data, edges: Edges::new(automaton), dynamics: dynamics.collect(), memory, inputs }
    }

    /// The memory and the dwell at the start of a stretch.
    pub fn start(&self, stretch: &Stretch) -> Vec<f64> {
        let mut values = vec![0.0; self.automaton.variables.count()];
        self.memory.iter().chain([&Variables::DWELL]).zip(&stretch.start).for_each(|(id, value)| values[id.0] = *value);
        values
    }

    /// Sets time and the inputs to those of a row, and moves the dwell on.
    fn read_row(&self, trace: &Trace, row: usize, values: &mut [f64]) {
        values[Variables::DWELL.0] += trace.time()[row] - values[Variables::TIME.0];
        values[Variables::TIME.0] = trace.time()[row];
        self.inputs.iter().for_each(|id| values[id.0] = trace.column(*id)[row]);
    }

    /// Computes a row's outputs and, in a discrete model, its states, and pushes each onto its sample.
    fn push_onto_row(&self, trace: &Trace, row: usize, location: LocationId, values: &mut [f64], needs: &mut Needs) {
        let mode = self.automaton.locations[location.0].mode.0;
        for (equation, needed) in self.automaton.modes[mode].flow.iter().zip(&mut needs.flows[mode]) {
            if self.data.order(equation.target) == 0 {
                let (predicted, sample) = (equation.value.eval(values), trace.column(equation.target).get(row));
                values[equation.target.0] = sample.copied().filter(|sample| !sample.is_nan()).unwrap_or(predicted);
                raise(needed, (values[equation.target.0] - predicted).abs());
            }
        }
    }

    /// The needs of the run of a discrete model that goes through each sample.
    pub fn step_through(&self, stretch: &Stretch) -> Needs {
        let (variables, trace) = (&self.automaton.variables, &self.data.traces[stretch.trace]);
        let shift = |(id, _)| if let Role::Past { of } = variables[id].role { Some((id, of)) } else { None };
        let shifts: Vec<(VarId, VarId)> = variables.iter().filter_map(shift).collect();
        let (mut needs, mut values, mut first) = (Needs::none(self.automaton), self.start(stretch), stretch.row);
        values[Variables::TIME.0] = trace.time()[first];
        for (id, _) in shifts.iter().filter(|(id, _)| !self.memory.contains(id)) {
            let (input, lag) = variables.signal(*id);
            values[id.0] = trace.column(input)[first.saturating_sub(lag)];
        }
        let mut location = stretch.visits[0].0;
        for (visit, &(visited, last)) in stretch.visits.iter().enumerate() {
            for row in first..=last {
                self.read_row(trace, row, &mut values);
                if row == first && visit > 0 {
                    self.edges.switch(location, visited, &mut values, &mut needs);
                } else {
                    self.edges.stay(visited, None, &values, &mut needs);
                }
                self.push_onto_row(trace, row, visited, &mut values, &mut needs);
                shifts.iter().rev().for_each(|(older, newer)| values[older.0] = values[newer.0]);
            }
            (location, first) = (visited, last + 1);
        }
        needs
    }
}

/// Runs differential equations along one stretch.
pub(super) struct Runner<'a> {
    course: &'a Course<'a>,
    stretch: &'a Stretch,
    pub trace: &'a Trace,
    /// For each mode.
    steppers: Vec<Stepper<'a>>,
}

impl<'a> Runner<'a> {
    pub fn new(course: &'a Course, stretch: &'a Stretch) -> Self {
        let trace = &course.data.traces[stretch.trace];
        Self {
            course,
            stretch,
            trace,
            steppers: course.dynamics.iter().map(|dynamics| Stepper::new(dynamics, trace)).collect(),
        }
    }

    pub fn start(&self) -> Place {
        let (row, mut values) = (self.stretch.row, self.course.start(self.stretch));
        values[Variables::TIME.0] = self.trace.time()[row];
        self.course.read_row(self.trace, row, &mut values);
        Place { row, visit: 0, values }
    }

    /// Goes on to the next row, with one push for each equation of a flow.
    pub fn advance(&mut self, place: &mut Place, pushes: &[f64], needs: &mut Needs) {
        let (edges, continuous) = (&self.course.edges, self.course.automaton.timing == Timing::Continuous);
        let ((mut location, last), end) = (self.stretch.visits[place.visit], self.trace.time()[place.row + 1]);
        match self.stretch.visits.get(place.visit + 1).filter(|_| place.row >= last) {
            Some(&(next, _)) => {
                if continuous {
                    self.flow_to_switch(place, [location, next], pushes, needs);
                }
                edges.switch(location, next, &mut place.values, needs);
                (location, place.visit) = (next, place.visit + 1);
            }
            None => edges.stay(location, None, &place.values, needs),
        }
        self.flow(location, place, end, pushes, needs);
        if continuous {
            edges.stay(location, None, &place.values, needs);
        }
        place.row += 1;
        self.arrive(place, needs);
    }

    /// Reads the row that a run has come to, and compares it with the samples.
    pub fn arrive(&self, place: &mut Place, needs: &mut Needs) {
        self.course.read_row(self.trace, place.row, &mut place.values);
        self.course.push_onto_row(self.trace, place.row, self.stretch.visits[place.visit].0, &mut place.values, needs);
        for (distance, accuracy) in needs.signals.iter_mut().zip(&self.course.automaton.accuracy) {
            let sample = self.trace.column(accuracy.signal)[place.row];
            raise(distance, if sample.is_nan() { 0.0 } else { (sample - place.values[accuracy.signal.0]).abs() });
        }
    }

    /// Flows to the first instant before the next row at which the guards lead to the next location, or else to that row.
    fn flow_to_switch(
        &mut self,
        place: &mut Place,
        [location, next]: [LocationId; 2],
        pushes: &[f64],
        needs: &mut Needs,
    ) {
        let edges = &self.course.edges;
        let is_due = |place: &Place| edges.chain(location, next, &place.values).is_some();
        if is_due(place) {
            return;
        }
        let (from, [mut early, mut late]) =
            (place.clone(), [place.row, place.row + 1].map(|row| self.trace.time()[row]));
        self.flow(location, place, late, pushes, needs);
        for _ in 0..if is_due(place) { HALVINGS } else { 0 } {
            let (mut trial, middle) = (from.clone(), early.midpoint(late));
            self.flow(location, &mut trial, middle, pushes, needs);
            if is_due(&trial) { (*place, late) = (trial, middle) } else { early = middle }
        }
    }

    /// Flows to a time up to the next row. Held inputs keep their values even at that row.
    fn flow(&mut self, location: LocationId, place: &mut Place, to: f64, pushes: &[f64], needs: &mut Needs) {
        let (course, values) = (self.course, &mut place.values);
        let mode = course.automaton.locations[location.0].mode.0;
        let stepper = &mut self.steppers[mode];
        needs.flows[mode].iter_mut().zip(pushes).for_each(|(needed, push)| raise(needed, push.abs()));
        stepper.set_parameters(pushes);
        stepper.place_between(place.row, values);
        stepper.advance(to);
        values.copy_from_slice(stepper.values());
    }
}
