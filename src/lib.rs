//! Learns hybrid automata from traces, simulates them and compiles them to other tools.
//!
//! ```
//! use modeforge::export::{Options, Target, export};
//! use modeforge::{Spec, learn::learn, simulate::simulate, trace};
//!
//! let spec = Spec::read("examples/thermostat/spec.phi")?;
//! let traces = trace::read("examples/thermostat/morning.csv".as_ref(), &spec.layout, &spec.variables)?;
//! let automaton = learn(&spec, &traces, &|_| {})?.automaton;
//! assert_eq!(automaton.modes.len(), 2);
//!
//! let run = simulate(&automaton, &traces[0], Some(20))?;
//! assert_eq!(run.trace.rows(), traces[0].rows());
//!
//! let files = export(&automaton, Target::SpaceEx, &Options::default(), "room")?;
//! assert_eq!(files.len(), 2);
//! # Ok::<(), modeforge::Error>(())
//! ```

pub mod automaton;
pub mod check;
pub mod error;
pub mod export;
pub mod expr;
pub mod import;
pub mod init;
pub mod learn;
pub mod report;
pub mod results;
pub mod simulate;
pub mod spec;
pub mod trace;

mod cells;
mod fault;
mod interchange;
mod layout;
mod limits;
mod names;
mod sets;
mod statistics;
mod syntax;
mod text;

pub use automaton::Automaton;
pub use error::{Error, Result};
pub use spec::Spec;
pub use trace::Trace;
