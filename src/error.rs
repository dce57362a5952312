//! The library's error type. Each variant belongs to one phase and names the place and the cause.

use std::ops::Range;
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// The result of any fallible call in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. `Display` gives the whole message for a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: std::io::Error,
    },
    /// A fault at a place in a spec, a model file or an imported model.
    #[error("{0}")]
    Source(Box<Diagnostic>),
    /// A trace can't be used.
    #[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
    Trace {
        /// The trace's name.
        file: String,
        /// The line in the file, from 1.
        line: Option<usize>,
        /// What is wrong, and how to mend it.
        cause: String,
    },
    /// An automaton breaks a rule of the semantics.
    #[error("{place}: {cause}")]
    Invalid {
        /// The mode, location or edge at fault.
        place: String,
        /// The rule that it breaks.
        cause: String,
    },
    /// No model could be learned.
    #[error("cannot learn a model: {cause}")]
    Learn {
        /// Why, and what to try.
        cause: String,
    },
    /// A model could not be fitted.
    #[error("cannot fit the model: {cause}")]
    Fit {
        /// Why, and what to try.
        cause: String,
    },
    /// A run left the finite numbers.
    #[error("the run diverged at time {time} in mode {mode}: {variable} is no longer finite")]
    Diverged {
        /// When.
        time: f64,
        /// The mode's name.
        mode: String,
        /// The variable's name.
        variable: String,
    },
    /// A target can't express the model.
    #[error("cannot export to {target}: {cause}")]
    Export {
        /// The target's name.
        target: &'static str,
        /// What it can't express.
        cause: String,
    },
}

/// A message about a span of source text, shown with that span underlined.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    /// The file's name.
    pub file: String,
    /// The file's text.
    pub text: String,
    /// The bytes at fault.
    pub span: Range<usize>,
    /// What is wrong.
    pub cause: String,
    /// How to mend it.
    pub help: Option<String>,
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = AnnotationKind::Primary.span(self.span.clone());
        let snippet = Snippet::source(&self.text).path(&self.file).annotation(mark);
        // The caller adds its own "error:" prefix.
        let report = Level::ERROR.no_name().primary_title(&self.cause).element(snippet);
        let report = report.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        f.write_str(&Renderer::plain().render(&[report]))
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Source(Box::new(diagnostic))
    }
}
