//! The model file: versioned JSON, with equations and guards as text. `docs/model-file.md` is the reference.

mod format;
mod read;
mod write;

use std::path::Path;

use super::Automaton;
use crate::{Error, Result, limits};

impl Automaton {
    /// The text of its model file. Every number is exact.
    pub fn to_json(&self) -> String {
        write::write(self)
    }

    /// Parses and validates the text of a model file. `file_name` is for error messages.
    pub fn from_json(text: &str, file_name: &str) -> Result<Self> {
        limits::MODEL.check(text.len(), file_name)?;
        let definition = read::read(text).map_err(|fault| fault.in_file(file_name, text))?;
        Self::new(definition).map_err(|error| match error {
            Error::Invalid { place, cause } => Error::Invalid { place: format!("{file_name}: {place}"), cause },
            other => other,
        })
    }

    /// Reads a model file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_json(&crate::text::read(path, limits::MODEL)?, &path.display().to_string())
    }
}
