//! What a parser finds wrong, before the file that it was found in is known.

use std::ops::Range;

use crate::error::{Diagnostic, Error};

/// The result of reading a piece of text whose file is not yet known.
pub(crate) type Parsed<T> = Result<T, Fault>;

/// What is wrong with a span of text.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub span: Range<usize>,
    pub cause: String,
    pub help: Option<String>,
}

impl Fault {
    pub fn new(span: Range<usize>, cause: impl Into<String>) -> Self {
        Self { span, cause: cause.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the nearest of `known`, if `word` looks like a slip for it. That replaces any other help.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        /// No name is this long, and the distance costs the product of the lengths.
        const LONGEST_SLIP: usize = 100;
        if word.len() > LONGEST_SLIP {
            return self;
        }
        let distance = |other: &str| strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase());
        // One edit for every three letters, so that `y` is not taken for a slip for `x`.
        let near = |other: &&str| distance(other) <= word.chars().count().max(other.chars().count()) / 3;
        match known.into_iter().filter(near).min_by_key(|other| distance(other)) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None => self,
        }
    }

    pub fn in_file(self, file: &str, text: &str) -> Error {
        let Self { span, cause, help } = self;
        Diagnostic { file: file.to_owned(), text: text.to_owned(), span, cause, help }.into()
    }
}

/// "a", "a or b", "a, b or c".
pub(crate) fn listed(items: &[String], conjunction: &str) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} {conjunction} {last}", first.join(", ")),
        _ => items.concat(),
    }
}
