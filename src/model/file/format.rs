//! The model file, field by field.
//!
//! Version 2 only adds to version 1, and each field that it adds defaults to what version 1 meant. So one reader opens
//! both. That is why a hidden signal says so: one that merely lacks `column` is read from the column of its name.

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::model::Timing;
use crate::model::layout::Layout;

/// The value of `format`.
pub(super) const FORMAT: &str = "modeforge";
/// The version that is written, and the newest that is read.
pub(super) const VERSION: u64 = 2;

/// The fields that every version has.
#[derive(Deserialize)]
#[serde(expecting = "a modeforge model")]
pub(super) struct Header<'a> {
    #[serde(borrow)]
    pub format: Option<&'a RawValue>,
    #[serde(borrow)]
    pub version: Option<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Model {
    pub format: String,
    pub version: u64,
    pub name: String,
    #[serde(with = "TimingName")]
    pub timing: Timing,
    pub period: f64,
    pub horizon: f64,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Parameter>,
    pub variables: Vec<Variable>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flow: Vec<Equation>,
    /// This and the next two are those of a single automaton, and stand in place of `parts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modes: Option<Vec<Mode>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locations: Option<Vec<Location>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edges: Option<Vec<Edge>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<ByName<[f64; 2]>>,
    pub start: Start,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accuracy: Vec<Accuracy>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timing", rename_all = "snake_case")]
enum TimingName {
    Continuous,
    Sampled,
    Discrete,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Time,
    Dwell,
    State,
    Output,
    Input,
    HeldInput,
    Derivative,
    Past,
    Delayed,
    Term,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    pub name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub start: Text,
    pub modes: Vec<Mode>,
    pub locations: Vec<Location>,
    pub edges: Vec<Edge>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameter {
    pub name: Text,
    pub value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standard_error: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Variable {
    pub name: Text,
    pub role: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Mode {
    pub name: String,
    pub flow: Vec<Equation>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Equation {
    pub equation: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standard_errors: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviation: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Location {
    pub name: Text,
    pub mode: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<ByName<[f64; 2]>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Edge {
    pub from: Text,
    pub to: Text,
    pub guard: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standard_errors: Vec<Option<f64>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deviations: Vec<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reset: Vec<Equation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switches: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Start {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Text>,
    pub values: ByName<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Accuracy {
    pub signal: Text,
    pub noise: f64,
    pub tolerance: f64,
    pub free_run: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deviation: Option<f64>,
}

/// A string that remembers where it was read, so that a fault within it can be underlined.
pub(super) struct Text {
    pub value: String,
    /// The addresses of its bytes in the file's text, quotes included. Empty for one that was not read.
    pub addresses: std::ops::Range<usize>,
}

/// The addresses of a slice of the file's text.
pub(super) fn addresses(slice: &str) -> std::ops::Range<usize> {
    slice.as_ptr().addr()..slice.as_ptr().addr() + slice.len()
}

impl<T: Into<String>> From<T> for Text {
    fn from(value: T) -> Self {
        Self { value: value.into(), addresses: 0..0 }
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.value)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        let value = serde_json::from_str(raw).map_err(|_| D::Error::custom("expected a string"))?;
        Ok(Self { value, addresses: addresses(raw) })
    }
}

/// An object with a value for each variable. Unlike a map, it keeps repeated keys, so that they can be refused.
pub(super) struct ByName<T>(pub Vec<(Text, T)>);

impl<T: Serialize> Serialize for ByName<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ByName<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ByName<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object with a value for each variable")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
