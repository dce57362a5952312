//! The integration tests, as one binary so that they link once.

mod checking;
mod commands;
mod reading;
#[cfg(feature = "tool-tests")]
mod report_tools;
mod reporting;
mod simulation;
mod systems;
mod warmup;
