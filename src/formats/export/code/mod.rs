//! Rust and C: one lowering, which each language's templates arrange.

mod affine;
mod bench;
mod conditioning;
mod delays;
mod differences;
mod language;
mod lower;
mod parameters;
mod scope;
mod stiff;
mod tuning;

pub(super) use language::Language;
pub(super) use lower::Lowered;

use super::{File, Float, Options, Target, render};
use crate::formats::names::{Case, Namer};
use crate::model::DEFAULT_NAME;
use crate::{Automaton, Result};

/// The templates of one language, by name. `file` includes the others.
macro_rules! templates {
    ($folder:literal, $extension:literal, $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../templates/", $folder, "/", $name, $extension)))),*]
    };
}

/// What is generated.
pub(super) struct Settings {
    language: Language,
    float: Float,
    /// Begins each public name in C.
    prefix: String,
    /// Whether it is the C inside an FMU, whose parameters are variables and whose functions are private.
    is_unit: bool,
}

impl Settings {
    /// A model with no name takes that of its file, so that two such models can share a program.
    fn new(automaton: &Automaton, language: Language, float: Float, stem: &str) -> Self {
        let name = if automaton.name == DEFAULT_NAME && !stem.is_empty() { stem } else { &automaton.name };
        Self { language, float, prefix: Namer::new(Case::Snake, ["real"]).name(name), is_unit: false }
    }

    /// For the C inside an FMU.
    pub(super) fn unit(automaton: &Automaton, stem: &str) -> Self {
        Self { is_unit: true, ..Self::new(automaton, Language::C, Float::F64, stem) }
    }

    fn target(&self) -> Target {
        if self.is_unit { Target::Fmu } else { self.language.target() }
    }
}

/// One source file, which is a test bench if `options` has a scenario.
pub(super) fn export(automaton: &Automaton, language: Language, options: &Options, stem: &str) -> Result<Vec<File>> {
    let mut lowered = Lowered::new(automaton, &Settings::new(automaton, language, options.float, stem))?;
    if let Some(scenario) = &options.scenario {
        lowered.add_bench(automaton, scenario, options.warmup)?;
    }
    Ok(vec![File::main(lowered.source()?)])
}

impl Lowered {
    /// The text of the source file.
    pub(super) fn source(&self) -> Result<String> {
        let templates: &[(&str, &str)] = match self.printer.language {
            Language::Rust => templates!(
                "rust",
                ".rs.jinja",
                "file",
                "types",
                "equations",
                "model",
                "clocks",
                "delays",
                "flow",
                "stiff",
                "tracker",
                "bench"
            ),
            Language::C => templates!(
                "c",
                ".c.jinja",
                "file",
                "types",
                "equations",
                "model",
                "clocks",
                "delays",
                "flow",
                "stiff",
                "tracker",
                "bench",
                "arrivals"
            ),
        };
        render(self.printer.language.target(), templates, self)
    }
}
