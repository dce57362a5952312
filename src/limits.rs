//! How large a spec or a model may be. Each limit is far above ordinary use, and input past it is refused at once.

use crate::{Error, Result};

/// Bytes in a spec. The longest list of terms fits many times over.
pub(crate) const SPEC_BYTES: usize = 1 << 20;
/// Bytes in a model file: thousands of modes and edges.
pub(crate) const MODEL_BYTES: usize = 16 << 20;
/// States, inputs and outputs together.
pub(crate) const SIGNALS: usize = 256;
/// Variables, with derivatives and past samples.
pub(crate) const VARIABLES: usize = 1000;
/// The order of a differential equation. Samples in `f64` say nothing about higher derivatives.
pub(crate) const ORDER: usize = 6;
/// How many samples back a term may reach.
pub(crate) const LAG: usize = 100;
/// Terms in one domain. A fit costs their square for each row.
pub(crate) const TERMS: usize = 1000;
/// Nodes in one term of a spec, and in a formula that symbolic regression finds.
pub(crate) const TERM_SIZE: usize = 100;
/// Brackets within brackets, which is how deep the parser recurses.
pub(crate) const NESTING: usize = 64;
/// Levels in an expression tree, which is how deep tree walks recurse. A sum has one level for each term.
pub(crate) const DEPTH: usize = TERMS + TERM_SIZE;

/// Refuses a file of more than `limit` bytes. `kind` says what it should have been.
pub(crate) fn check_bytes(text: &str, file_name: &str, kind: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    let cause = format!("it has {} bytes, and {kind} may have {limit}", text.len());
    Err(Error::Invalid { place: file_name.to_owned(), cause })
}
