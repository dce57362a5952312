//! The model file: versioned JSON, with equations and guards as text. `docs/model-file.md` is the reference.

mod format;
mod read;
mod scope;
mod write;

use std::path::Path;

use super::{Automaton, Model};
use crate::{Error, Result, limits};

impl Model {
    /// The text of its model file. Every number is exact.
    pub fn to_json(&self) -> String {
        write::write(self)
    }

    /// Parses and validates the text of a model file. `file_name` is for error messages.
    pub fn from_json(text: &str, file_name: &str) -> Result<Self> {
        limits::MODEL.check(text.len(), file_name)?;
        let network = read::read(text).map_err(|fault| fault.in_file(file_name, text))?;
        Self::new(network).map_err(|error| in_file(error, file_name))
    }

    /// Reads a model file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_json(&crate::text::read(path, limits::MODEL)?, &path.display().to_string())
    }
}

impl Automaton {
    /// The text of its model file. Every number is exact.
    pub fn to_json(&self) -> String {
        Model::from(self.clone()).to_json()
    }

    /// Parses, validates and flattens the text of a model file. `file_name` is for error messages.
    pub fn from_json(text: &str, file_name: &str) -> Result<Self> {
        Model::from_json(text, file_name)?.flatten().map_err(|error| in_file(error, file_name))
    }

    /// Reads a model file, and flattens it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Model::read(path)?.flatten().map_err(|error| in_file(error, &path.display().to_string()))
    }
}

fn in_file(error: Error, file_name: &str) -> Error {
    match error {
        Error::Invalid { place, cause } => Error::Invalid { place: format!("{file_name}: {place}"), cause },
        other => other,
    }
}
