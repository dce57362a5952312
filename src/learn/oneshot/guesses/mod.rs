//! Guesses at the edges, for switches that the weak-form rows are too noisy or too few to show one by one.
//!
//! Each guess is a common way for a plant to switch. The joint fit then judges it like any other candidate.

pub(super) mod levels;
pub(super) mod relay;
pub(super) mod walls;
