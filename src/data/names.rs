//! Finds columns by name.

use super::cell::Kind;
use super::cells::TEXT_MARK;
use super::head::Head;

/// Names of time columns, the surest first.
const TIME_NAMES: [&str; 12] =
    ["time", "t", "timestamp", "datetime", "zeit", "temps", "tiempo", "tempo", "elapsed", "seconds", "epoch", "date"];

/// Names of columns that tell runs apart.
const RUN_NAMES: [&str; 10] =
    ["run", "trace", "trial", "experiment", "episode", "trajectory", "recording", "batch", "series", "id"];

const UNITS: [&str; 33] = [
    "-", "s", "ms", "us", "µs", "sec", "min", "h", "Second", "seconds", "Sequence", "V", "mV", "Volt", "Volts", "A",
    "mA", "W", "K", "C", "degC", "m", "mm", "kg", "N", "Nm", "Pa", "bar", "Hz", "rpm", "rad", "deg", "%",
];

/// A name is suggested if it is at least this similar, from 0 to 1, to the one that is missing.
const SUGGESTION_SIMILARITY: f64 = 0.75;

/// The most columns that a message lists.
const LISTED_COLUMNS: usize = 12;

fn folded(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && *c != '_').flat_map(char::to_lowercase).collect()
}

/// Whether two names differ at most in case, spaces and underscores.
pub(super) fn alike(one: &str, other: &str) -> bool {
    folded(one) == folded(other)
}

/// How sure it is that a name such as `Time (s)` or `t_ms` is that of time. 0 is surest.
fn time_rank(name: &str) -> Option<(bool, usize)> {
    let bare = name.split(['(', '[', '/']).next().unwrap_or(name).trim();
    let (word, suffix) = bare.split_once(['_', ' ']).unwrap_or((bare, ""));
    // A capital T is a temperature, and so is t_room.
    let rank = |word: &str| TIME_NAMES.iter().position(|known| word != "T" && alike(known, word));
    match (rank(bare), rank(word)) {
        (Some(rank), _) => Some((false, rank)),
        (None, Some(rank)) if ["s", "sec", "ms", "us", "ns", "min", "h"].contains(&suffix) => Some((false, rank)),
        (None, rank) => rank.filter(|_| word != "t").map(|rank| (true, rank)),
    }
}

pub(super) fn is_time_name(name: &str) -> bool {
    time_rank(name).is_some()
}

pub(super) fn is_unit(name: &str) -> bool {
    UNITS.contains(&name) || name.starts_with(['(', '[', '°']) || name.len() <= "rad/s^2".len() && name.contains('/')
}

/// The columns of a file. Traces keep them, to explain later why a signal has no samples.
#[derive(Debug, PartialEq)]
pub(super) struct Columns {
    pub names: Vec<String>,
    /// The line of the names, or else of the first row, from 1.
    pub line: usize,
    /// Whether lines stand above the rows, and none of them was taken for the names.
    has_unread_titles: bool,
}

impl Columns {
    /// The message for a column that the file lacks.
    pub fn lacks(&self, name: &str) -> String {
        let (names, width) = (&self.names, self.names.len());
        let similarity = |other: &&String| strsim::jaro_winkler(&folded(name), &folded(other));
        let nearest = names.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
        let mut listed = names.iter().take(LISTED_COLUMNS).map(|name| format!("`{name}`")).collect::<Vec<_>>();
        listed.extend((width > LISTED_COLUMNS).then(|| format!("and {} more", width - LISTED_COLUMNS)));
        let advice = match nearest.filter(|nearest| similarity(nearest) >= SUGGESTION_SIMILARITY) {
            Some(nearest) => format!("; did you mean `{nearest}`?"),
            None if self.has_unread_titles => {
                "; no line above has a name for each cell, so add `header LINE` or `separator` to the spec".into()
            }
            None => String::new(),
        };
        format!("no column is named `{name}` (there are {}){advice}", listed.join(", "))
    }
}

impl Head {
    /// The name by which a spec refers to a column.
    pub fn name(&self, column: usize) -> String {
        let unique = |name: &&String| !name.is_empty() && !self.repeated.contains(*name);
        self.names.get(column).filter(unique).cloned().unwrap_or_else(|| format!("column{}", column + 1))
    }

    /// The column that the spec calls `name`, if any. Columns that `others` name exactly are not matched loosely.
    pub fn column(&self, name: &str, others: &[&str]) -> Result<Option<usize>, String> {
        let matching = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.names.len()).filter(|column| test(&self.names[*column])).collect()
        };
        let mut found = matching(&|other| other == name.trim());
        if found.is_empty() {
            found = matching(&|other| other.strip_prefix(TEXT_MARK) == Some(name.trim()));
        }
        if found.is_empty() {
            found = matching(&|other| alike(other, name) && !others.contains(&other));
        }
        let position = name.strip_prefix("column").and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        match found[..] {
            [] => Ok(position.filter(|column| *column < self.names.len())),
            [column] => Ok(Some(column)),
            [one, other, ..] => Err(format!(
                "two columns are named `{name}`; call the one that you mean \"column{}\" or \"column{}\" in the spec",
                one + 1,
                other + 1
            )),
        }
    }

    /// The names of the columns, and where they stand.
    pub fn columns(&self) -> Columns {
        let width = self.names.iter().rposition(|name| !name.is_empty()).map_or(self.names.len(), |last| last + 1);
        Columns {
            names: (0..width).map(|column| self.name(column)).collect(),
            line: self.header.unwrap_or(self.body_line + 1),
            has_unread_titles: self.header.is_none() && self.body_line > 0,
        }
    }

    /// As [`Self::column`], for a signal that may have none. It does not take the time `t` for a temperature `T`.
    pub fn optional_column(&self, name: &str, others: &[&str]) -> Result<Option<usize>, String> {
        let is_slip = |column: &usize| self.name(*column) != name.trim() && is_time_name(&self.name(*column));
        Ok(self.column(name, others)?.filter(|column| !(is_slip(column) && *column == self.time_column())))
    }

    /// The time column of a file whose spec names none: by its name or its type, or else the first with values.
    pub fn time_column(&self) -> usize {
        let filled = || self.filled.iter().copied().filter(|column| *column < self.names.len());
        let ranked = self.names.iter().enumerate().filter_map(|(column, name)| Some((time_rank(name)?, column)));
        let is_time = |cell: &[u8]| Kind::of(cell).is_value() || self.has_dates && Kind::of(cell) == Kind::Text;
        let named = ranked.filter(|(_, column)| self.cells(*column).any(is_time)).min();
        let dated = || filled().find(|column| self.kind(*column) == Kind::Date);
        let first = || filled().find(|column| Some(*column) != self.run_column());
        // A frame's index of whole numbers with no name only numbers the rows that a filter has left.
        let is_count = |column: &usize| {
            self.names[*column].starts_with("__index_level_") && self.cells(*column).flatten().all(u8::is_ascii_digit)
        };
        let index = self
            .index
            .filter(|column| self.kind(*column).is_value() && (self.durations.contains(column) || !is_count(column)));
        let typed = index.or(self.durations.first().copied());
        named.map(|(_, column)| column).or_else(dated).or(typed).or_else(first).unwrap_or(0)
    }

    /// The column whose name suggests that it tells runs apart.
    pub fn run_column(&self) -> Option<usize> {
        let suggests = |name: &String| {
            let name = folded(name);
            let is_run = |word: &&str| matches!(name.strip_prefix(word), Some("" | "id" | "no" | "number" | "index"));
            RUN_NAMES.iter().any(is_run)
        };
        // A value that changes on every row numbers the rows.
        let repeats = |column| self.cells(column).zip(self.cells(column).skip(1)).any(|(a, b)| a == b);
        let interleaved = |column| self.cells(column).skip(1).any(|cell| Some(cell) == self.cells(column).next());
        (0..self.names.len()).find(|&column| suggests(&self.names[column]) && (repeats(column) || interleaved(column)))
    }
}
