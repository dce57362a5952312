//! What a spec may say about reading trace files.

use serde::{Deserialize, Serialize};

/// What a spec says about reading trace files. A model keeps it, so that it reads new files the same way.
///
/// Whatever is left at its default is found from each file.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Where time comes from.
    pub time: Clock,
    /// The unit of the numbers in the time column, which are then converted to seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<TimeUnit>,
    /// The `strptime` format of the dates in the time column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dates: Option<String>,
    /// The IANA name of the zone of dates that have no offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// How a file that holds many runs is split into traces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
    /// What stands between cells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<Separator>,
    /// The decimal mark. The other mark may then group thousands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<Decimal>,
    /// Where the column names are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Header>,
    /// The name of the text encoding, such as `windows-1250` or `utf-16le`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// Lines that start with one of these texts are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
}

/// Where the time of a row comes from.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The column is found by its name, or else is the first.
    #[default]
    Detect,
    /// The column with this name.
    Column(String),
    /// No column: rows are this far apart.
    Every(f64),
}

/// The unit of a time column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum TimeUnit {
    Ns,
    Us,
    Ms,
    S,
    Min,
    H,
    Days,
}

impl TimeUnit {
    /// How many nanoseconds it lasts.
    pub(crate) fn nanoseconds(self) -> i128 {
        match self {
            Self::Ns => 1,
            Self::Us => 1_000,
            Self::Ms => 1_000_000,
            Self::S => 1_000_000_000,
            Self::Min => 60 * Self::S.nanoseconds(),
            Self::H => 60 * Self::Min.nanoseconds(),
            Self::Days => 24 * Self::H.nanoseconds(),
        }
    }
}

/// How a file that holds many runs is split into traces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runs {
    /// Rows with the same text in this column are one run.
    By(String),
    /// A run begins wherever time goes back.
    Restart,
}

/// What stands between cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Separator {
    Tab,
    Semicolon,
    Bar,
    Comma,
    /// Any number of spaces or tabs.
    Space,
}

impl Separator {
    /// Every separator. Of two that split a file equally well, the earlier is less likely to be part of a cell.
    pub(crate) const ALL: [Self; 5] = [Self::Tab, Self::Semicolon, Self::Bar, Self::Comma, Self::Space];

    pub(crate) fn byte(self) -> u8 {
        match self {
            Self::Tab => b'\t',
            Self::Semicolon => b';',
            Self::Bar => b'|',
            Self::Comma => b',',
            Self::Space => b' ',
        }
    }
}

/// The mark between the whole part of a number and its fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Decimal {
    Point,
    Comma,
}

/// Where the column names are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Header {
    /// On this line, counted from 1.
    Line(usize),
    /// Nowhere. The columns are `column1`, `column2` and so on.
    None,
}
