//! Recognises a long table, which has a row for each signal at each time. Read as a wide one, it would mix them up.

use std::collections::HashSet;

use super::batch::shown;
use super::head::Head;
use super::names::alike;

const TAG_NAMES: [&str; 14] = [
    "tag",
    "tagname",
    "tagid",
    "name",
    "variable",
    "signal",
    "sensor",
    "sensorid",
    "channel",
    "metric",
    "field",
    "parameter",
    "key",
    "point",
];
const VALUE_NAMES: [&str; 3] = ["value", "val", "reading"];

/// Each tag must show this often, on average, for a column to count as one of tags by its cells alone.
const LEAST_REPEATS: usize = 3;

impl Head {
    /// The column that is named like that of a long table's tags, beside one that is named like that of its values.
    pub fn named_tags(&self) -> Option<usize> {
        let find = |known: &[&str]| self.names.iter().position(|name| known.iter().any(|known| alike(known, name)));
        find(&VALUE_NAMES).and(find(&TAG_NAMES))
    }

    /// The column of tags, if the first rows are those of a long table.
    pub fn tags(&self, time: Option<usize>) -> Option<usize> {
        let changes = |column| self.cells(column).zip(self.cells(column).skip(1)).filter(|(a, b)| a != b).count();
        let distinct = |column| self.cells(column).collect::<HashSet<_>>().len();
        let rows = self.rows.len();
        let shares_times = time.is_some_and(|time| 2 * changes(time) <= rows && changes(time) > 0);
        // A simulator repeats the time at an event, but what changes there then stays until the next.
        let cycles =
            |column: &usize| changes(*column) + 1 >= rows && (2..=rows / LEAST_REPEATS).contains(&distinct(*column));
        let named = self.named_tags().filter(|column| distinct(*column) > 1);
        named.or_else(|| (0..self.names.len()).filter(|_| shares_times).find(cycles))
    }

    /// The message for a long table with its tags in this column.
    pub fn long_table(&self, tags: usize) -> String {
        let mut seen = HashSet::new();
        let some: Vec<_> = self
            .cells(tags)
            .filter(|cell| seen.insert(*cell))
            .take(2)
            .map(|cell| format!("`{}`", shown(cell)))
            .collect();
        let name = self.name(tags);
        format!(
            "this is a long table: the column `{name}` ({}, …) says which signal a row holds; pivot it, so that each \
             signal has a column; if `{name}` tells runs apart instead, add `runs by \"{name}\"` to the spec",
            some.join(", ")
        )
    }
}
