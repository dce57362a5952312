//! Back ends: a validated automaton in, files in memory out.

mod code;
mod dot;
mod fmu;
mod modelica;
mod numbers;
mod spaceex;

pub use spaceex::Verification;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};

use crate::{Automaton, Error, Result, Trace};

/// A language or format to export to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Target {
    /// SpaceEx XML with its .cfg, for verification tools.
    SpaceEx,
    /// A Modelica model.
    Modelica,
    /// One no_std Rust file.
    Rust,
    /// One C99 file.
    C,
    /// An FMI 2.0 co-simulation unit.
    Fmu,
    /// A Graphviz diagram.
    Dot,
}

impl Target {
    /// The name in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::SpaceEx => "SpaceEx",
            Self::Modelica => "Modelica",
            Self::Rust => "Rust",
            Self::C => "C",
            Self::Fmu => "FMU",
            Self::Dot => "dot",
        }
    }

    /// The error for something that this target can't express.
    pub(crate) fn refusal(self, cause: impl Into<String>) -> Error {
        Error::Export { target: self.name(), cause: cause.into() }
    }
}

/// The floating-point type of generated Rust and C.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Float {
    /// Single precision, which a Cortex-M4 has in hardware.
    F32,
    /// Double precision.
    #[default]
    F64,
}

/// What to export besides the model, and how.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Makes the export a test bench that repeats `simulate` on this scenario.
    pub scenario: Option<Trace>,
    /// How many rows of the scenario are its warm-up. By default, those that hold measurements.
    pub warmup: Option<usize>,
    /// The floating-point type, for Rust and C.
    pub float: Float,
    /// What a SpaceEx export asks of a verifier.
    pub verification: Verification,
}

/// One exported file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// `None` for the output file itself. A companion has the output's path with this extension.
    pub extension: Option<&'static str>,
    /// The contents.
    pub bytes: Vec<u8>,
    /// What the user should know about it.
    pub note: Option<String>,
}

impl File {
    /// The output file itself.
    pub(crate) fn main(contents: impl Into<Vec<u8>>) -> Self {
        Self { extension: None, bytes: contents.into(), note: None }
    }
}

/// Compiles an automaton. `stem` is the output's file name without its extension. The output file comes first.
pub fn export(automaton: &Automaton, target: Target, options: &Options, stem: &str) -> Result<Vec<File>> {
    if options.scenario.is_some() && matches!(target, Target::Fmu | Target::Dot) {
        return Err(target.refusal("it has no test bench; leave out the scenario"));
    }
    if options.float == Float::F32 && !matches!(target, Target::Rust | Target::C) {
        return Err(target.refusal("only Rust and C have f32"));
    }
    if target != Target::SpaceEx && options.verification != Verification::default() {
        return Err(
            target.refusal("--widen, --initial, --inputs, --worst-inputs, --forbidden and --horizon are for SpaceEx")
        );
    }
    if let Some(place) = numbers::overflowing_place(automaton).filter(|_| target != Target::Dot) {
        return Err(target.refusal(format!("in {place}, constants combine to an infinity or NaN")));
    }
    match target {
        Target::SpaceEx => spaceex::export(automaton, options),
        Target::Modelica => modelica::export(automaton, options, stem),
        Target::Rust => code::export(automaton, code::Language::Rust, options, stem),
        Target::C => code::export(automaton, code::Language::C, options, stem),
        Target::Fmu => fmu::export(automaton, stem),
        Target::Dot => dot::export(automaton),
    }
}

/// Renders the first of `templates`, each a name and a source. It may include or import the others.
///
/// An undefined variable is an error. Nothing is escaped, and a line that holds only a block tag leaves no trace.
pub(crate) fn render(target: Target, templates: &[(&str, &str)], context: impl serde::Serialize) -> Result<String> {
    let attempt = || {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build()?,
        );
        for (name, source) in templates {
            environment.add_template(name, source)?;
        }
        environment.get_template(templates[0].0)?.render(Serde(context))
    };
    attempt().map_err(|fault: minijinja::Error| target.refusal(format!("a template failed: {fault:#}")))
}
