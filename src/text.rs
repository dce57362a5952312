//! Turns the bytes of users' files into text.

use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

use crate::{Error, Result};

/// Reads a text file in UTF-8, in UTF-16 with a byte-order mark, or in a Windows code page.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|cause| Error::Io { path: path.to_owned(), cause })?;
    Ok(encoding(&bytes).decode(&bytes).0.into_owned())
}

/// The encoding of a file that starts with `sample`. Decoders let a byte-order mark overrule it.
pub(crate) fn encoding(sample: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    detector.guess(None, Utf8Detection::Allow)
}
