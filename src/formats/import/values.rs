//! Writes new values of parameters into a user's Modelica model, and changes nothing else.

use std::path::Path;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use super::modelica::{self, Edit};
use crate::{Result, limits, text};

/// A decoder reads on only while it has room for a character, which has at most this many bytes in UTF-8.
const LONGEST_CHARACTER: usize = 4;

/// The text of a Modelica model with new values for some parameters, which are named as in its import.
pub fn with_values(text: &str, file_name: &str, values: &[(&str, f64)]) -> Result<String> {
    let (mut changed, mut copied) = (String::new(), 0);
    for (span, new) in edits(text, file_name, values)? {
        changed.extend([&text[copied..span.start], &new]);
        copied = span.end;
    }
    Ok(changed + &text[copied..])
}

/// Like [`with_values`], for a file. It keeps the encoding, a byte-order mark, and bytes that are no valid text.
pub fn file_with_values(path: &Path, values: &[(&str, f64)]) -> Result<Vec<u8>> {
    let bytes = text::read_bytes(path, limits::MODELICA)?;
    let (text, encoding, _) = text::encoding(&bytes).decode(&bytes);
    let edits = edits(&text, &path.display().to_string(), values)?;
    // Encoding the text again need not give the same bytes, so the file is decoded up to each edit to find its place.
    let mut decoder = encoding.new_decoder();
    let (mut decoded, mut read) = (String::with_capacity(text.len() + LONGEST_CHARACTER), 0);
    let mut place_of = |offset: usize| {
        while decoded.len() < offset && read < bytes.len() {
            read += decoder.decode_to_string(&bytes[read..=read], &mut decoded, false).1;
        }
        read
    };
    let (mut changed, mut copied) = (Vec::new(), 0);
    for (span, new) in edits {
        changed.extend(&bytes[copied..place_of(span.start)]);
        changed.extend(encode_ascii(&new, encoding));
        copied = place_of(span.end);
    }
    changed.extend(&bytes[copied..]);
    Ok(changed)
}

fn edits(text: &str, file_name: &str, values: &[(&str, f64)]) -> Result<Vec<Edit>> {
    limits::MODELICA.check(text.len(), file_name)?;
    modelica::edits(text, values).map_err(|fault| fault.in_file(file_name, text))
}

fn encode_ascii(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    match encoding {
        _ if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.into(),
    }
}
