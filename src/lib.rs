//! Learns hybrid automata from traces, simulates them and compiles them to other tools.

pub mod automaton;

pub mod check;

pub mod error;

pub mod export;

pub mod expr;

pub mod import;

pub mod init;

pub mod learn;

mod limits;

pub mod report;

pub mod results;

mod sets;

pub mod simulate;

pub mod spec;

mod text;

pub mod trace;

pub use automaton::Automaton;
pub use error::{Error, Result};
pub use spec::Spec;
pub use trace::Trace;
