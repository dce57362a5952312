//! The simulator: compiled locations, the taking of edges, and discrete steps.

use super::guards::Guards;
use super::integrator::Integrator;
use crate::expr::{Expr, Program, VarId};
use crate::model::{Equation, LocationId, Role, Timing, Variables};
use crate::{Automaton, Error, Result, Trace};

/// Two instants this many periods apart are the same, so that rounding does not decide which comes first.
pub(crate) const SAME_INSTANT: f64 = 1e-9;

/// Where a run is.
#[derive(Debug, Clone, PartialEq)]
pub struct RunState {
    /// The location.
    pub location: LocationId,
    /// The value of each variable, by [`VarId`].
    pub values: Vec<f64>,
    /// With sampled switching, the time until guards are next checked.
    pub until_check: f64,
    /// The edge that began the pause, during one. A pause begins with an edge, so it lasts until `dwell` reaches it.
    pub(super) paused_by: Option<usize>,
    /// The edges taken shortly before the latest one, and how long before.
    recent: Vec<(usize, f64)>,
}

impl RunState {
    /// The start of a run, with no pause under way and a check of the guards due.
    pub fn new(location: LocationId, values: Vec<f64>) -> Self {
        Self { location, values, until_check: 0.0, paused_by: None, recent: Vec::new() }
    }

    pub(super) fn time(&self) -> f64 {
        self.values[Variables::TIME.0]
    }

    pub(super) fn dwell(&self) -> f64 {
        self.values[Variables::DWELL.0]
    }
}

/// An edge that a run took.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Switch {
    /// The index of the edge.
    pub edge: usize,
    /// When it was taken.
    pub time: f64,
    /// The first row that shows it.
    pub row: usize,
}

/// A program with registers of its own.
pub(super) struct Formulas {
    pub(super) program: Program,
    pub(super) registers: Vec<f64>,
}

impl Formulas {
    fn new<'e>(variables: &Variables, expressions: impl IntoIterator<Item = &'e Expr>) -> Self {
        let program = Program::new(variables.count(), expressions);
        Self { registers: program.registers(1), program }
    }
}

/// Equations that give values, and are applied all at once.
struct Assignments {
    targets: Vec<VarId>,
    formulas: Formulas,
}

impl Assignments {
    fn new<'e>(variables: &Variables, equations: impl Iterator<Item = &'e Equation> + Clone) -> Self {
        let targets = equations.clone().map(|equation| equation.target).collect();
        Self { targets, formulas: Formulas::new(variables, equations.map(|equation| &equation.value)) }
    }

    #[inline]
    fn apply(&mut self, values: &mut [f64]) {
        if self.targets.is_empty() {
            return;
        }
        let Formulas { program, registers } = &mut self.formulas;
        registers[..values.len()].copy_from_slice(values);
        program.run(registers);
        for (target, &register) in self.targets.iter().zip(program.outputs()) {
            values[target.0] = registers[register];
        }
    }
}

/// The code of one location.
pub(super) struct Compiled {
    /// The rate of each of [`Variables::memory`]. Empty in a discrete model.
    pub(super) rates: Formulas,
    pub(super) guards: Guards,
    /// What a row computes: the outputs, and in a discrete model the states too.
    row: Assignments,
}

/// The code of each location, compiled when a run first enters it: a short run through a large model stays cheap.
pub(super) struct Code<'a> {
    automaton: &'a Automaton,
    locations: Vec<Option<Box<Compiled>>>,
}

impl Code<'_> {
    #[inline]
    pub(super) fn of(&mut self, location: LocationId) -> &mut Compiled {
        self.locations[location.0].get_or_insert_with(|| compile(self.automaton, location))
    }
}

#[cold]
fn compile(automaton: &Automaton, location: LocationId) -> Box<Compiled> {
    let (variables, discrete) = (&automaton.variables, automaton.timing == Timing::Discrete);
    let rates = if discrete { Vec::new() } else { automaton.rates(automaton.locations[location.0].mode) };
    let flow = automaton.mode(location).flow.iter();
    Box::new(Compiled {
        rates: Formulas::new(variables, rates.iter().map(|(_, rate)| rate)),
        guards: Guards::new(automaton, location),
        row: Assignments::new(variables, flow.filter(|each| discrete || variables[each.target].role == Role::Output)),
    })
}

/// Runs an automaton along the rows of traces. It is cheap to build, and one serves any number of runs.
pub struct Simulator<'a> {
    pub(super) automaton: &'a Automaton,
    pub(super) code: Code<'a>,
    pub(super) integrator: Integrator,
    /// For each edge, the variables that stand still in a pause that it begins.
    pub(super) resting: Vec<Option<Vec<VarId>>>,
    pub(super) follows_edges: bool,
    /// The steps that a run may take for each row, on average.
    pub(super) steps_a_row: usize,
    inputs: Vec<VarId>,
    /// Each past sample with the sample after it, oldest first.
    shifts: Vec<(VarId, VarId)>,
    /// The states, derivatives and outputs.
    computed: Vec<VarId>,
    switches: Option<Vec<Switch>>,
    /// Every variable before and after each of the switches, and whether it began a pause.
    states: Option<(Vec<f64>, Vec<bool>)>,
    scratch: Vec<f64>,
}

impl<'a> Simulator<'a> {
    /// A simulator that follows edges and does not record them.
    pub fn new(automaton: &'a Automaton) -> Self {
        let variables = &automaton.variables;
        let shift = |id| if let Role::Past { of } = variables[id].role { Some((id, of)) } else { None };
        Self {
            automaton,
            code: Code { automaton, locations: automaton.locations.iter().map(|_| None).collect() },
            integrator: Integrator::new(automaton),
            resting: vec![None; automaton.edges.len()],
            follows_edges: true,
            steps_a_row: usize::MAX,
            inputs: variables.inputs(),
            shifts: (0..variables.count()).rev().map(VarId).filter_map(shift).collect(),
            computed: variables.with_role(|role| matches!(role, Role::State | Role::Output | Role::Derivative { .. })),
            switches: None,
            states: None,
            scratch: Vec::new(),
        }
    }

    /// Sets the error allowed in one step, over a state's range. The default is 1e-9.
    pub fn set_tolerance(&mut self, tolerance: f64) {
        self.integrator.tolerance = tolerance;
    }

    /// Makes a run count as diverged once it takes more than this many steps a row. A fit tries constants that make
    /// a model stiff or chatter, and has no time for those.
    pub(crate) fn limit_steps(&mut self, steps_a_row: usize) {
        self.steps_a_row = steps_a_row;
    }

    /// With `false`, runs stay in their location whatever the guards say.
    pub fn follow_edges(&mut self, follow: bool) {
        self.follows_edges = follow;
    }

    /// Makes [`Self::switches`] list the edges taken. A ball at rest takes twenty in each period.
    pub fn record_switches(&mut self) {
        self.switches = Some(Vec::new());
    }

    /// Records the switches, and the states around each.
    pub(crate) fn record_states(&mut self) {
        self.record_switches();
        self.states = Some(Default::default());
    }

    /// Every variable before and after a switch whose states were recorded.
    pub(crate) fn states_around(&self, switch: usize) -> [&[f64]; 2] {
        let (count, values) = (self.automaton.variables.count(), self.states.as_ref().map_or(&[][..], |own| &own.0));
        [0, 1].map(|side| &values[(2 * switch + side) * count..][..count])
    }

    /// Whether a switch whose states were recorded began a pause.
    pub(crate) fn begins_pause(&self, switch: usize) -> bool {
        self.states.as_ref().is_some_and(|(_, pauses)| pauses[switch])
    }

    /// The edges that the latest [`Self::advance`] took, if they are recorded.
    pub fn switches(&self) -> &[Switch] {
        self.switches.as_deref().unwrap_or_default()
    }

    /// Runs `state`, which stands at row `from` of `trace`, to row `to`, and hands each row after `from` to `on_row`.
    ///
    /// Only time and inputs are read from the trace. In a discrete model, `state` holds row `from` in the states and
    /// the rows before it in the past samples, those of inputs included.
    ///
    /// # Panics
    /// If the trace lacks row `to` or an input, or `state` does not belong to the automaton.
    pub fn advance(
        &mut self,
        state: &mut RunState,
        trace: &Trace,
        from: usize,
        to: usize,
        mut on_row: impl FnMut(usize, &RunState),
    ) -> Result<()> {
        self.switches.iter_mut().for_each(Vec::clear);
        self.states.iter_mut().for_each(|states| *states = Default::default());
        self.read_row(state, trace, from);
        if self.automaton.timing != Timing::Discrete {
            return self.integrate(state, trace, from, to, &mut on_row);
        }
        for row in from + 1..=to {
            for (older, newer) in &self.shifts {
                state.values[older.0] = state.values[newer.0];
            }
            state.values[Variables::DWELL.0] += trace.time()[row] - state.time();
            self.read_row(state, trace, row);
            self.take_edges(state, row);
            self.compute_row(state)?;
            on_row(row, state);
        }
        Ok(())
    }

    /// Fills in time, inputs and outputs for a state that stands at `row`, with no time passing.
    ///
    /// A model with no state also checks its guards, since nothing but the location carries over into its rows.
    pub fn settle(&mut self, state: &mut RunState, trace: &Trace, row: usize) -> Result<()> {
        let variables = &self.automaton.variables;
        self.read_row(state, trace, row);
        if self.computed.iter().all(|id| variables[*id].role == Role::Output) {
            self.take_edges(state, row);
        }
        for equation in &self.automaton.mode(state.location).flow {
            if variables[equation.target].role == Role::Output {
                state.values[equation.target.0] = equation.value.eval(&state.values);
            }
        }
        self.require_finite(state)
    }

    /// Sets time and the inputs to those of a row.
    #[inline]
    pub(super) fn read_row(&self, state: &mut RunState, trace: &Trace, row: usize) {
        state.values[Variables::TIME.0] = trace.time()[row];
        for &input in &self.inputs {
            state.values[input.0] = trace.column(input)[row];
        }
    }

    #[inline]
    pub(super) fn compute_row(&mut self, state: &mut RunState) -> Result<()> {
        self.code.of(state.location).row.apply(&mut state.values);
        self.require_finite(state)
    }

    #[inline]
    pub(super) fn require_finite(&self, state: &RunState) -> Result<()> {
        let Some(&id) = self.computed.iter().find(|id| !state.values[id.0].is_finite()) else { return Ok(()) };
        Err(self.diverged(state, id))
    }

    pub(super) fn diverged(&self, state: &RunState, id: VarId) -> Error {
        Error::Diverged {
            time: state.time(),
            mode: self.automaton.mode(state.location).name.clone(),
            variable: self.automaton.variables[id].name.clone(),
        }
    }

    /// Checks the guards and takes the chain of edges that follows. Returns whether there was one.
    #[inline]
    pub(super) fn take_edges(&mut self, state: &mut RunState, row: usize) -> bool {
        let mut taken = false;
        while self.follows_edges
            && let Some(edge) = self.code.of(state.location).guards.enabled(&state.values)
        {
            let repeated = self.note_edge(state, edge, taken);
            self.states.iter_mut().for_each(|(values, _)| values.extend(&state.values));
            self.take(state, edge, row);
            if let Some((values, pauses)) = &mut self.states {
                values.extend(&state.values);
                pauses.push(repeated && self.automaton.timing == Timing::Continuous);
            }
            taken = true;
            if repeated {
                state.paused_by = (self.automaton.timing == Timing::Continuous).then_some(edge);
                break;
            }
        }
        taken
    }

    /// Remembers an edge, and returns whether it repeats too soon: within a pause, or else within its chain.
    fn note_edge(&self, state: &mut RunState, edge: usize, chained: bool) -> bool {
        if !chained {
            let continuous = self.automaton.timing == Timing::Continuous;
            // The margin keeps a pause that has just ended from counting as less than a pause.
            let memory = self.automaton.pause() - 2.0 * SAME_INSTANT * self.automaton.period;
            let dwell = state.dwell();
            state.recent.retain_mut(|(_, age)| {
                *age += dwell;
                continuous && *age < memory
            });
        }
        let repeated = state.recent.iter().any(|(earlier, _)| *earlier == edge);
        state.recent.push((edge, 0.0));
        repeated
    }

    fn take(&mut self, state: &mut RunState, index: usize, row: usize) {
        let edge = &self.automaton.edges[index];
        self.scratch.clear();
        self.scratch.extend(edge.reset.iter().map(|equation| equation.value.eval(&state.values)));
        for (equation, value) in edge.reset.iter().zip(&self.scratch) {
            state.values[equation.target.0] = *value;
        }
        state.location = edge.to;
        state.values[Variables::DWELL.0] = 0.0;
        if let Some(switches) = &mut self.switches {
            switches.push(Switch { edge: index, time: state.time(), row });
        }
    }
}
