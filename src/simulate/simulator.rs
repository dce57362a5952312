//! The simulator: compiled locations, the taking of edges, and discrete steps.

use std::sync::Arc;

use super::code::{Code, EdgeCode, LocationCode};
use super::integrator::{Integrator, seen_range};
use super::sensitivities::{Passage, Sensitivities};
use crate::expr::{Expr, Parameter, VarId};
use crate::model::{LocationId, Role, Timing, Variables};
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

    pub(crate) fn dwell(&self) -> f64 {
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

/// Copies of the compiled code that runs have needed so far, at the present values of the parameters.
pub(super) struct Loaded<'a> {
    code: Arc<Code<'a>>,
    parameters: Vec<f64>,
    period: f64,
    locations: Vec<Option<Box<LocationCode>>>,
    edges: Vec<Option<Box<EdgeCode>>>,
}

impl Loaded<'_> {
    #[inline]
    pub(super) fn location(&mut self, location: LocationId) -> &mut LocationCode {
        self.locations[location.0].get_or_insert_with(|| {
            let mut code = self.code.location(location, &self.parameters);
            code.guards.period = self.period;
            code
        })
    }

    #[inline]
    pub(super) fn edge(&mut self, index: usize) -> &mut EdgeCode {
        self.edges[index].get_or_insert_with(|| self.code.edge(index, &self.parameters))
    }
}

/// Runs an automaton along the rows of traces. It is cheap to build, and one serves any number of runs.
pub struct Simulator<'a> {
    pub(super) automaton: &'a Automaton,
    pub(super) loaded: Loaded<'a>,
    pub(super) integrator: Integrator,
    pub(super) sensitivities: Option<Box<Sensitivities<'a>>>,
    pub(super) follows_edges: bool,
    /// The steps that a run may take for each row, on average.
    pub(super) steps_a_row: usize,
    pub(super) pause: f64,
    /// Each past sample with the sample after it, oldest first.
    shifts: Vec<(VarId, VarId)>,
    /// The states, derivatives and outputs.
    computed: Vec<VarId>,
    switches: Option<Vec<Switch>>,
}

impl<'a> Simulator<'a> {
    /// A simulator that follows edges and does not record them.
    pub fn new(automaton: &'a Automaton) -> Self {
        let parameters: Vec<f64> = automaton.parameters.iter().map(|parameter| parameter.value).collect();
        Self::at(Arc::new(Code::new(automaton, |_| false)), &parameters)
    }

    /// The same for compiled code, with a value for each of its automaton's parameters.
    pub(crate) fn at(code: Arc<Code<'a>>, parameters: &[f64]) -> Self {
        let automaton = code.automaton;
        let variables = &automaton.variables;
        let shift = |id| if let Role::Past { of } = variables[id].role { Some((id, of)) } else { None };
        let mut integrator = Integrator::new(variables, automaton.period, |id| seen_range(automaton, id));
        let delays = variables.delayed().map(|(.., delay)| value_at(automaton, delay, parameters));
        integrator.inputs.set_delays(delays);
        Self {
            automaton,
            loaded: Loaded {
                code,
                parameters: parameters.to_vec(),
                period: automaton.period,
                locations: vec![None; automaton.locations.len()],
                edges: vec![None; automaton.edges.len()],
            },
            integrator,
            sensitivities: None,
            follows_edges: true,
            steps_a_row: usize::MAX,
            pause: automaton.pause(),
            shifts: (0..variables.count()).rev().map(VarId).filter_map(shift).collect(),
            computed: variables.with_role(|role| matches!(role, Role::State | Role::Output | Role::Derivative { .. })),
            switches: None,
        }
    }

    /// Sets the error allowed in one step, over a state's range. The default is 1e-9.
    pub fn set_tolerance(&mut self, tolerance: f64) {
        self.integrator.tolerance = tolerance;
    }

    /// Makes a run count as diverged once it takes more than this many steps a row. A fit tries constants that make
    /// a model chatter, and has no time for those.
    pub(crate) fn limit_steps(&mut self, steps_a_row: usize) {
        /// A flow that slides along a jump crawls with this share of the steps, and tries others with the rest.
        const CRAWLING: f64 = 0.25;
        self.steps_a_row = steps_a_row;
        self.integrator.crawl = self.integrator.crawl.max(1.0 / (CRAWLING * steps_a_row as f64));
    }

    /// Runs a model with continuous switching as if it had this period. A longer one makes pauses longer, and so
    /// chattering cheaper.
    pub(crate) fn set_period(&mut self, period: f64) {
        if self.automaton.timing == Timing::Continuous {
            self.pause = self.automaton.pause() * period / self.automaton.period;
            (self.integrator.period, self.loaded.period) = (period, period);
        }
    }

    /// With `false`, runs stay in their location whatever the guards say.
    pub fn follow_edges(&mut self, follow: bool) {
        self.follows_edges = follow;
    }

    /// Makes [`Self::switches`] list the edges taken. A ball at rest takes twenty in each period.
    pub fn record_switches(&mut self) {
        self.switches = Some(Vec::new());
    }

    /// The edges that the latest [`Self::advance`] took, if they are recorded.
    pub fn switches(&self) -> &[Switch] {
        self.switches.as_deref().unwrap_or_default()
    }

    /// How often it has computed the rates: a measure of its work that does not depend on the machine.
    pub(crate) fn evaluations(&self) -> usize {
        self.integrator.evaluations
    }

    /// Makes the next run carry its sensitivities: by the values that `start` have at first, and then by the `free`
    /// parameters. `sizes` are the ranges of the variables.
    pub(crate) fn differentiate(&mut self, start: &[VarId], free: &[usize], sizes: &[f64]) {
        let Loaded { code, parameters, .. } = &self.loaded;
        let new = || Box::new(Sensitivities::new(code.clone(), parameters, self.integrator.inputs.held(), sizes));
        self.sensitivities.get_or_insert_with(new).begin(start, free);
    }

    /// The sensitivities of a variable where the run stands. Empty if it carries none.
    #[inline]
    pub(crate) fn sensitivities(&self, id: VarId) -> &[f64] {
        self.sensitivities.as_ref().map_or(&[], |sensitivities| sensitivities.of(id))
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
        self.run(state, trace, from, to, |row, state, _| on_row(row, state))
    }

    /// The same, and `on_row` also gets the simulator, to ask it for sensitivities.
    pub(crate) fn run(
        &mut self,
        state: &mut RunState,
        trace: &Trace,
        from: usize,
        to: usize,
        mut on_row: impl FnMut(usize, &RunState, &Self),
    ) -> Result<()> {
        self.switches.iter_mut().for_each(Vec::clear);
        self.stand_at(state, trace, from);
        if self.automaton.timing != Timing::Discrete {
            return self.integrate(state, trace, from, to, &mut on_row);
        }
        for row in from + 1..=to {
            for (older, newer) in &self.shifts {
                state.values[older.0] = state.values[newer.0];
            }
            self.sensitivities.iter_mut().for_each(|sensitivities| sensitivities.shift(&self.shifts));
            state.values[Variables::DWELL.0] += trace.time()[row] - state.time();
            self.integrator.inputs.read_row(trace, row, &mut state.values);
            self.take_edges(state, trace, row);
            self.compute_row(state)?;
            on_row(row, state, self);
        }
        Ok(())
    }

    /// Fills in time, inputs and outputs for a state that stands at `row`, with no time passing.
    ///
    /// A model with no state also checks its guards, since nothing but the location carries over into its rows.
    pub fn settle(&mut self, state: &mut RunState, trace: &Trace, row: usize) -> Result<()> {
        let variables = &self.automaton.variables;
        self.stand_at(state, trace, row);
        if self.computed.iter().all(|id| variables[*id].role == Role::Output) {
            self.take_edges(state, trace, row);
        }
        // The states of a discrete model are those of this row already.
        let is_state = |id: &&VarId| self.automaton.timing == Timing::Discrete && variables[**id].role == Role::State;
        let states: Vec<(VarId, f64)> =
            self.computed.iter().filter(is_state).map(|id| (*id, state.values[id.0])).collect();
        self.loaded.location(state.location).row.apply(&mut state.values);
        states.into_iter().for_each(|(id, value)| state.values[id.0] = value);
        self.sensitivities.iter_mut().for_each(|sensitivities| sensitivities.row(state, true));
        self.require_finite(state)
    }

    /// Whether a guard holds for a state that stands at `row`.
    pub(crate) fn leaves_at_once(&mut self, state: &RunState, trace: &Trace, row: usize) -> bool {
        let mut state = state.clone();
        self.stand_at(&mut state, trace, row);
        self.loaded.location(state.location).guards.enabled(&state.values).is_some()
    }

    fn stand_at(&mut self, state: &mut RunState, trace: &Trace, row: usize) {
        self.integrator.restart();
        self.integrator.inputs.read_row(trace, row, &mut state.values);
        self.sensitivities.iter_mut().for_each(|sensitivities| sensitivities.stand_at(state));
    }

    /// Carries the sensitivities along the flow, up to `state`.
    #[inline]
    pub(super) fn carry(&mut self, state: &RunState) {
        if let Some(sensitivities) = &mut self.sensitivities {
            sensitivities.flow(state);
        }
    }

    #[inline]
    pub(super) fn compute_row(&mut self, state: &mut RunState) -> Result<()> {
        self.loaded.location(state.location).row.apply(&mut state.values);
        if let Some(sensitivities) = &mut self.sensitivities {
            sensitivities.row(state, false);
        }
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
    pub(super) fn take_edges(&mut self, state: &mut RunState, trace: &Trace, row: usize) -> bool {
        let mut taken = false;
        while self.follows_edges
            && let Some(edge) = self.loaded.location(state.location).guards.enabled(&state.values)
        {
            let repeated = self.note_edge(state, edge, taken);
            self.take(state, edge, trace, row, repeated);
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
            let memory = self.pause - 2.0 * SAME_INSTANT * self.automaton.period;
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

    fn take(&mut self, state: &mut RunState, edge: usize, trace: &Trace, row: usize, repeated: bool) {
        self.carry(state);
        self.loaded.edge(edge).reset.apply(&mut state.values);
        state.location = self.automaton.edges[edge].to;
        state.values[Variables::DWELL.0] = 0.0;
        if let Some(sensitivities) = &mut self.sensitivities {
            let guards = &mut self.loaded.location(state.location).guards;
            let passage = Passage { edge, trace, row, inputs: &self.integrator.inputs };
            sensitivities.switch(passage, state, |ahead| repeated || guards.enabled(ahead).is_some());
        }
        if let Some(switches) = &mut self.switches {
            switches.push(Switch { edge, time: state.time(), row });
        }
    }
}

/// The value of an expression that reads no variable, with the automaton's parameters at `values`.
pub(crate) fn value_at(automaton: &Automaton, expr: &Expr, values: &[f64]) -> f64 {
    let index = |parameter: &Parameter| automaton.parameters.iter().position(|each| each.name == parameter.name);
    expr.substitute_parameters(&|parameter| Some(Expr::Const(values[index(parameter)?]))).eval(&[])
}
