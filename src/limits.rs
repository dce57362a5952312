//! How large a spec or a model may be. Each limit is far above ordinary use, and input past it is refused at once.

use crate::fault::{Fault, Parsed};
use crate::{Error, Result};

/// Bytes in a spec. The longest list of terms fits many times over.
pub(crate) const SPEC_BYTES: usize = 1 << 20;
/// Bytes in a model file: thousands of modes and edges.
pub(crate) const MODEL_BYTES: usize = 16 << 20;
/// Words and signs in a Modelica model. Each costs the parser up to 500 bytes.
pub(crate) const TOKENS: usize = 1_000_000;
/// Bytes in one formula of a model file or a SpaceEx model, for the same reason. It is the size of a whole spec.
pub(crate) const FORMULA_BYTES: usize = SPEC_BYTES;
/// Columns in a trace file, used or not. A simulator may save every variable of a large model.
pub(crate) const COLUMNS: usize = 100_000;
/// States, inputs and outputs together.
pub(crate) const SIGNALS: usize = 256;
/// Variables, with derivatives and past samples.
pub(crate) const VARIABLES: usize = 1000;
/// Named constants in one model. Checking that each mention is listed costs their square.
pub(crate) const PARAMETERS: usize = 10_000;
/// Parts in one model. A part that does anything sets or resets a variable.
pub(crate) const PARTS: usize = VARIABLES;
/// Modes or locations in the product of several parts: twelve switches.
pub(crate) const PRODUCT: usize = 1 << 12;
/// Nodes in all expressions of that product. It is about what the longest model file holds.
pub(crate) const PRODUCT_SIZE: usize = 4_000_000;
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

/// A kind of text file, with the most bytes that it may have.
#[derive(Clone, Copy)]
pub(crate) struct FileKind {
    name: &'static str,
    pub(crate) bytes: usize,
}

pub(crate) const SPEC: FileKind = FileKind { name: "a spec", bytes: SPEC_BYTES };
pub(crate) const MODEL: FileKind = FileKind { name: "a model file", bytes: MODEL_BYTES };
pub(crate) const MODELICA: FileKind = FileKind { name: "a Modelica model", bytes: MODEL_BYTES };
pub(crate) const SPACEEX: FileKind = FileKind { name: "a SpaceEx model", bytes: MODEL_BYTES };
pub(crate) const SPACEEX_CONFIG: FileKind = FileKind { name: "a SpaceEx configuration", bytes: SPEC_BYTES };

/// Refuses a formula that is too long to parse.
pub(crate) fn check_formula(text: &str) -> Parsed<()> {
    let fault = || Fault::new(0..0, format!("this is too long: a formula may have {FORMULA_BYTES} bytes"));
    (text.len() <= FORMULA_BYTES).then_some(()).ok_or_else(fault)
}

impl FileKind {
    /// Refuses a file that is too long.
    pub(crate) fn check(self, bytes: usize, file_name: &str) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let cause = format!("it is too long: {} may have {} bytes", self.name, self.bytes);
        Err(Error::Invalid { place: file_name.to_owned(), cause })
    }
}
