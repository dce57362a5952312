//! The one-shot loop of Plambeck et al.: flows by regression on the rows, and then the switches and guards between
//! them.

mod candidate;
mod findings;
mod guards;
mod guesses;
mod intervals;
mod linear;
mod modes;
mod parameters;
mod polish;
mod regressor;
mod runs;
mod search;
mod switches;
mod symbolic;
mod tunable;

pub(super) use self::search::{Choice, orders, search, why_none};
