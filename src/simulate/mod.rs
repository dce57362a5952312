//! Runs of an automaton, as `docs/semantics.md` describes them.

mod code;
mod differential;
mod gradient;
mod guards;
mod implicit;
mod inputs;
mod integrator;
mod sensitivities;
mod simulator;
mod stepper;

pub(crate) use code::Code;
pub(crate) use differential::CHECK_SLACK;
pub(crate) use guards::{GRAZE, PRECISION, STRETCH};
pub(crate) use inputs::STEP;
pub(crate) use integrator::{CRAWL, LEAST_SHARE, PATIENCE, RECOVERED, SIZE_SHARE, TOLERANCE, seen_range};
pub(crate) use simulator::SAME_INSTANT;
pub use simulator::{RunState, Simulator, Switch};
pub(crate) use stepper::{Dynamics, Stepper};

// A run of a scenario begins with an estimate, but users look for it here.
pub use crate::estimate::{Estimate, Estimator, Outset, Run, check_scenario, simulate};
pub(crate) use simulator::value_at;
