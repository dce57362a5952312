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

pub mod calibrate;
pub mod check;
pub mod data;
pub mod error;
pub mod estimate;
pub mod expr;
pub mod init;
pub mod learn;
pub mod model;
pub mod report;
pub mod results;
pub mod simulate;
pub mod spec;

mod fault;
mod formats;
mod limits;
mod numeric;
mod syntax;
mod text;

pub use data::{self as trace, Trace};
pub use error::{Error, Result};
pub use formats::{export, import};
pub use model::{self as automaton, Automaton, Model};
pub use spec::Spec;
