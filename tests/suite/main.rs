//! The integration tests, as one binary so that they link once.

mod reading;
mod simulation;
mod systems;
mod warmup;
