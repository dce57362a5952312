//! What Arrow and pandas record beside the columns of a Parquet file, because Parquet itself can't say it.

use std::collections::HashMap;

use base64::Engine;
use parquet::file::metadata::FileMetaData;
use polars_arrow_format::ipc::{self, planus::ReadAsRoot};
use serde::Deserialize;

use crate::data::TimeUnit;

fn entry<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    file.key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
}

/// The unit of each column of durations, by its name. Parquet holds them as bare integers.
pub(super) fn durations(file: &FileMetaData) -> Option<HashMap<String, TimeUnit>> {
    /// An Arrow message starts with this mark and its length, in 4 bytes each. Old writers leave the mark out.
    const MARK: [u8; 4] = [0xff; 4];
    let bytes = base64::prelude::BASE64_STANDARD.decode(entry(file, "ARROW:schema")?).ok()?;
    let message = ipc::MessageRef::read_as_root(bytes.strip_prefix(&MARK).unwrap_or(&bytes).get(MARK.len()..)?).ok()?;
    let ipc::MessageHeaderRef::Schema(schema) = message.header().ok()?? else { return None };
    let duration = |field: ipc::FieldRef| {
        let ipc::TypeRef::Duration(duration) = field.type_().ok()?? else { return None };
        let unit = match duration.unit().ok()? {
            ipc::TimeUnit::Second => TimeUnit::S,
            ipc::TimeUnit::Millisecond => TimeUnit::Ms,
            ipc::TimeUnit::Microsecond => TimeUnit::Us,
            ipc::TimeUnit::Nanosecond => TimeUnit::Ns,
        };
        Some((field.name().ok()??.to_owned(), unit))
    };
    Some(schema.fields().ok()??.iter().filter_map(|field| duration(field.ok()?)).collect())
}

/// The index of a pandas frame.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Index {
    /// The column of this name.
    Stored(String),
    /// Evenly spaced whole numbers, which no column holds.
    Range { name: Option<String>, start: i64, step: i64 },
}

/// The index, unless it has several levels or is the nameless count of rows that every frame has at first.
pub(super) fn index(file: &FileMetaData) -> Option<Index> {
    #[derive(Deserialize)]
    struct Frame {
        index_columns: [Index; 1],
    }
    let Frame { index_columns: [index] } = serde_json::from_str(entry(file, "pandas")?).ok()?;
    Some(index).filter(|index| !matches!(index, Index::Range { name: None, start: 0, step: 1 }))
}
