//! Estimates from traces: of a model's parameters, and of its state.
//!
//! All of them solve one problem, that of `shooting`: runs of a compiled model against the measured rows.

pub(crate) mod noise;
pub(crate) mod run_file;
mod scenario;
pub(crate) mod shooting;
mod warmup;

pub(crate) use scenario::DEFAULT_WARMUP;
pub use scenario::{Outset, Run, check_scenario, simulate};
pub use warmup::{Estimate, Estimator};
