//! Rust and C: one lowering, which each language's templates arrange.

mod affine;
mod bench;
mod language;
mod lower;
mod tuning;

pub(super) use language::Language;
pub(super) use lower::Lowered;

use super::{File, Options, render};
use crate::{Automaton, Result};

/// The templates of one language, by name. `file` includes the others.
macro_rules! templates {
    ($folder:literal, $extension:literal) => {
        templates!($folder, $extension, "file", "types", "equations", "model", "flow", "tracker", "bench")
    };
    ($folder:literal, $extension:literal, $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../templates/", $folder, "/", $name, $extension)))),*]
    };
}

/// One source file, which is a test bench if `options` has a scenario.
pub(super) fn export(automaton: &Automaton, language: Language, options: &Options) -> Result<Vec<File>> {
    let mut lowered = Lowered::new(automaton, language, options.float)?;
    if let Some(scenario) = &options.scenario {
        lowered.add_bench(automaton, scenario, options.warmup)?;
    }
    Ok(vec![File::main(lowered.source()?)])
}

impl Lowered {
    /// The text of the source file.
    pub(super) fn source(&self) -> Result<String> {
        let templates: &[(&str, &str)] = match self.printer.language {
            Language::Rust => templates!("rust", ".rs.jinja"),
            Language::C => templates!("c", ".c.jinja"),
        };
        render(self.printer.language.target(), templates, self)
    }
}
