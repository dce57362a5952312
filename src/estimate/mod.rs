//! Estimates from traces: of a model's parameters, and of its state.
//!
//! All of them solve one problem, that of `shooting`: runs of a compiled model against the measured rows.

mod fit;
mod likely;
pub(crate) mod noise;
pub(crate) mod record;
pub(crate) mod run_file;
pub(crate) mod samples;
pub(crate) mod scales;
mod scan;
mod scenario;
pub(crate) mod search;
pub(crate) mod shooting;
pub(crate) mod stage;
#[cfg(test)]
mod tests;
pub(crate) mod uncertainty;
mod warmup;

pub use fit::{Calibration, FitOptions, Fitted, FittedParameter, SignalFit, StartParameter, fit};
pub(crate) use scenario::DEFAULT_WARMUP;
pub use scenario::{Outset, Run, check_scenario, simulate};
pub use warmup::{Estimate, Estimator};
