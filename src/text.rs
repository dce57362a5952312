//! Turns the bytes of users' files into text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

use crate::limits::FileKind;
use crate::{Error, Result};

/// Reads a text file in UTF-8, in UTF-16 with a byte-order mark, or in a Windows code page.
///
/// It stops at the limit of its kind, so that a long trace given in its place is refused at once.
pub(crate) fn read(path: &Path, kind: FileKind) -> Result<String> {
    let bytes = read_bytes(path, kind)?;
    Ok(encoding(&bytes).decode(&bytes).0.into_owned())
}

/// The bytes of a file, unless it has more than its kind may.
pub(crate) fn read_bytes(path: &Path, kind: FileKind) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(kind.bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::Io { path: path.to_owned(), cause })?;
    kind.check(bytes.len(), &path.display().to_string())?;
    Ok(bytes)
}

/// The encoding of a file that starts with `sample`. Decoders let a byte-order mark overrule it.
pub(crate) fn encoding(sample: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    // A sign or two, as in `µA`, fit many encodings. This domain makes Windows-1252 win such ties.
    detector.guess(Some(b"de"), Utf8Detection::Allow)
}
