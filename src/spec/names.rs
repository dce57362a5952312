//! Names that a spec can use for the columns of a trace.

use crate::syntax::is_identifier;

/// `name`, or else the first of `name_2`, `name_3` and so on that is not taken.
pub(crate) fn unused(name: &str, taken: &[impl AsRef<str>]) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}_{n}")));
    candidates.find(|candidate| taken.iter().all(|other| other.as_ref() != candidate)).expect("the list is endless")
}

/// A distinct identifier for each column. A column that is one keeps it, and `Room temp (°C)` becomes `Room_temp`.
pub(crate) fn identifiers(columns: &[String]) -> Vec<String> {
    let mut taken: Vec<String> = columns.iter().filter(|column| is_identifier(column)).cloned().collect();
    let short: Vec<String> = columns.iter().map(|column| identifier(without_unit(column))).collect();
    let mut names: Vec<String> = Vec::new();
    for (column, stem) in columns.iter().zip(&short) {
        let name = if is_identifier(column) && !names.contains(column) {
            column.clone()
        } else if short.iter().filter(|other| *other == stem).count() == 1 {
            unused(stem, &taken)
        } else {
            // The brackets are what tells `V(in)` from `V(out)`.
            unused(&identifier(column), &taken)
        };
        taken.push(name.clone());
        names.push(name);
    }
    names
}

fn without_unit(column: &str) -> &str {
    column.split(['(', '[']).next().filter(|stem| stem.contains(char::is_alphabetic)).unwrap_or(column)
}

fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !is_identifier(&format!("_{c}"))).filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("_");
    if is_identifier(&joined) { joined } else { format!("x{joined}") }
}
