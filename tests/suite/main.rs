//! The integration tests, as one binary so that they link once.

mod architecture;
mod checking;
mod code;
#[cfg(feature = "tool-tests")]
mod code_tools;
mod commands;
mod coverage;
mod device;
mod fitting;
mod fuzzed;
mod generated;
mod imported_parameters;
mod interchange;
mod learning;
mod manual;
mod modelica;
#[cfg(feature = "tool-tests")]
mod modelica_tools;
mod networks;
mod plants;
mod random;
mod reading;
mod recording;
#[cfg(feature = "tool-tests")]
mod report_tools;
mod reporting;
mod robustness;
mod scripted;
mod simulation;
mod spaceex;
mod symbolic;
mod systems;
mod verifier;
mod warmup;
mod widening;
