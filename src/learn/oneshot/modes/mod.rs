//! Finds the flows, and which of them explains each weak-form row.

mod cover;
mod labelling;
mod problem;
mod reform;
mod resize;

pub(super) use cover::cover;
pub(super) use labelling::{Labelling, Run};
pub(super) use problem::{Flow, Group, Problem, groups};
pub(super) use resize::{Sizes, improve, most_modes};
