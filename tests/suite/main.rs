//! The integration tests, as one binary so that they link once.

mod checking;
mod commands;
mod reading;
mod simulation;
mod systems;
mod warmup;
