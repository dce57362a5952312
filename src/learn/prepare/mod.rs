//! From traces to regression problems: noise, glitches, averaging, interpolation and the weak form.

mod clean;
mod grid;
mod interpolate;
mod thin;
mod weak_form;

pub(super) use crate::estimate::noise::Noise;
pub(super) use grid::Grid;
pub(super) use thin::{Thinned, thin};
pub(super) use weak_form::{Level, MOST_BLUR, WeakRows, natural_stride, read_by};

pub(super) use crate::estimate::record::TOLERANCE_IN_SIGMAS;
use crate::estimate::samples::{spacing, time_scale};
use rayon::prelude::*;

use crate::expr::VarId;
use crate::model::{Bounds, Role, Timing, Variables};
use crate::numeric::size;
use crate::{Spec, Trace};

/// The traces, cleaned, with what is known of their signals.
pub(super) struct Data {
    /// The spec, with inputs that only step marked as held.
    pub spec: Spec,
    /// Glitches are missing cells here, and inputs have none.
    pub traces: Vec<Trace>,
    /// The range of each signal by [`VarId`], or its magnitude if it is constant. Never 0.
    pub sizes: Vec<f64>,
    /// The noise of each state and output by [`VarId`].
    pub noise: Vec<Noise>,
    /// The median time between rows.
    pub period: f64,
    pub glitches: usize,
    pub missing: usize,
}

impl Data {
    pub fn new(spec: &Spec, traces: &[&Trace]) -> Self {
        let mut spec = spec.clone();
        clean::hold_stepping_inputs(&mut spec.variables, traces);
        let ids: Vec<VarId> = spec.variables.iter().map(|(id, _)| id).collect();
        let predicted = spec.variables.measured();
        let measure = |&id: &VarId| match predicted.contains(&id) {
            true => (Noise::estimate(traces, id), clean::bulk(traces, id)),
            false => (Noise::default(), Bounds { low: 0.0, high: 0.0 }),
        };
        let (noise, bulks): (Vec<Noise>, Vec<Bounds>) = ids.par_iter().map(measure).unzip();
        let period = spacing(traces);
        let cleaned: Vec<_> =
            traces.par_iter().map(|trace| clean::clean(trace, &spec.variables, &noise, &bulks)).collect();
        let glitches = cleaned.iter().map(|cleaned| cleaned.glitches).sum();
        let missing = cleaned.iter().map(|cleaned| cleaned.missing).sum();
        let traces: Vec<Trace> = cleaned.into_iter().map(|cleaned| cleaned.trace).collect();
        let sizes = ids.iter().map(|&id| size(traces.iter().flat_map(|trace| trace.column(id)).copied())).collect();
        Self { spec, traces, sizes, noise, period, glitches, missing }
    }

    /// Changes to a spec that differs only in its flows and in the variables that they need. Returns the one before.
    pub fn set_spec(&mut self, spec: Spec) -> Spec {
        self.sizes.resize(spec.variables.count(), 1.0);
        self.noise.resize(spec.variables.count(), Noise::default());
        std::mem::replace(&mut self.spec, spec)
    }

    /// Whether every state and output is smooth to nearly the last digit of an `f64`.
    pub fn is_smooth(&self) -> bool {
        const ROUNDING: f64 = 1e-10;
        self.variables().predicted().iter().all(|id| self.noise[id.0].absolute < ROUNDING * self.sizes[id.0])
    }

    /// A quick test that rules out most noisy data before any grid is built.
    pub fn may_be_exact(&self, precision: f64) -> bool {
        // A looser tolerance asks for fewer modes than an exact fit would give.
        const TIGHT: f64 = 1e-4;
        self.variables()
            .predicted()
            .iter()
            .all(|id| self.tolerance(*id).is_none_or(|tolerance| tolerance < TIGHT * self.sizes[id.0]))
            && self.variables().predicted().iter().all(|id| self.noise[id.0].absolute < precision * self.sizes[id.0])
    }

    pub fn variables(&self) -> &Variables {
        &self.spec.variables
    }

    pub fn is_discrete(&self) -> bool {
        self.spec.timing == Some(Timing::Discrete)
    }

    pub fn rows(&self) -> usize {
        self.traces.iter().map(Trace::rows).sum()
    }

    /// The mean time between rows. Never 0.
    pub fn mean_interval(&self) -> f64 {
        let durations = self.traces.iter().filter_map(|trace| Some(trace.time().last()? - trace.time().first()?));
        (durations.sum::<f64>() / self.rows() as f64).max(self.period)
    }

    /// The rows in which a signal changes thoroughly.
    pub fn time_scale(&self) -> usize {
        time_scale(&self.traces, &self.variables().measured())
    }

    /// The rows of the longest trace.
    pub fn longest(&self) -> usize {
        self.traces.iter().map(Trace::rows).max().unwrap_or(0)
    }

    /// The order of a flow target's differential equation, and 0 for any other equation.
    pub fn order(&self, target: VarId) -> usize {
        let (signal, derivatives) = self.variables().signal(target);
        if self.is_discrete() || self.variables()[signal].role == Role::Output { 0 } else { derivatives + 1 }
    }

    /// How many rows one switch can spoil: the highest order or lag.
    pub fn depth(&self) -> usize {
        let steps = self.variables().memory().into_iter().map(|id| self.variables().signal(id).1);
        steps.max().map_or(0, |steps| steps + usize::from(!self.is_discrete()))
    }

    /// The ε that the spec gives a signal.
    pub fn tolerance(&self, signal: VarId) -> Option<f64> {
        self.spec.tolerance.iter().find(|(id, _)| *id == signal).map(|(_, tolerance)| *tolerance)
    }

    /// Whether the spec gives ε for every state and output.
    pub fn has_tolerances(&self) -> bool {
        self.variables().predicted().into_iter().all(|id| self.tolerance(id).is_some())
    }

    /// Whether nearly all rows are one period apart.
    pub fn is_even(&self) -> bool {
        /// The simulator moves a sampled check onto a row that is this near.
        const JITTER: f64 = 0.01;
        /// A logger may drop a row now and then.
        const DROPPED: f64 = 0.002;
        let intervals = self.traces.iter().flat_map(|trace| trace.time().windows(2)).map(|pair| pair[1] - pair[0]);
        let odd = intervals.filter(|interval| (interval / self.period - 1.0).abs() > JITTER).count();
        odd as f64 <= DROPPED * self.rows() as f64
    }
}
