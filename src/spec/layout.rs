//! The statements that say how trace files are read. `docs/traces.md` is their reference.

use super::read::whole_number;
use crate::fault::{Fault, Parsed, listed};
use crate::model::layout::{Decimal, Header, Layout, Runs, Separator, TimeUnit};
use crate::syntax::{Node, Rule, child, children, optional, unquote};

const UNITS: [(&str, TimeUnit); 7] = [
    ("ns", TimeUnit::Ns),
    ("us", TimeUnit::Us),
    ("ms", TimeUnit::Ms),
    ("s", TimeUnit::S),
    ("min", TimeUnit::Min),
    ("h", TimeUnit::H),
    ("days", TimeUnit::Days),
];

const SEPARATORS: [(&str, Separator); 5] = [
    ("comma", Separator::Comma),
    ("semicolon", Separator::Semicolon),
    ("tab", Separator::Tab),
    ("space", Separator::Space),
    ("bar", Separator::Bar),
];

const DECIMALS: [(&str, Decimal); 2] = [("point", Decimal::Point), ("comma", Decimal::Comma)];

/// No preamble is longer.
const LAST_HEADER_LINE: usize = 100_000;

/// Applies a statement to the layout, if it is about the layout.
pub(super) fn apply(statement: &Node, layout: &mut Layout) -> Parsed<()> {
    let text = || optional(statement, Rule::string).map(|string| unquote(&string));
    match statement.as_rule() {
        Rule::time => layout.unit = optional(statement, Rule::unit).map(|unit| choice(&unit, &UNITS)).transpose()?,
        Rule::separator => layout.separator = Some(choice(statement, &SEPARATORS)?),
        Rule::decimal => layout.decimal = Some(choice(statement, &DECIMALS)?),
        Rule::dates => layout.dates = text(),
        Rule::timezone => {
            layout.timezone = text().filter(|name| jiff::tz::db().get(name).is_ok());
            if layout.timezone.is_none() {
                let fault = Fault::at(&child(statement, Rule::string), "unknown time zone");
                return Err(fault.help("use a name such as \"Europe/Berlin\", \"America/Chicago\" or \"UTC\""));
            }
        }
        Rule::runs => {
            let column = text().or(optional(statement, Rule::name).map(|name| name.as_str().to_owned()));
            layout.runs = Some(column.map_or(Runs::Restart, Runs::By));
        }
        Rule::header if optional(statement, Rule::kw_none).is_some() => layout.header = Some(Header::None),
        Rule::header => {
            layout.header = Some(Header::Line(whole_number(statement, "the header's line", 1..=LAST_HEADER_LINE)?));
        }
        Rule::encoding => {
            layout.encoding = text().filter(|label| encoding_rs::Encoding::for_label(label.as_bytes()).is_some());
            if layout.encoding.is_none() {
                let fault = Fault::at(&child(statement, Rule::string), "unknown encoding");
                return Err(fault.help("use a name such as \"utf-8\", \"utf-16le\" or \"windows-1252\""));
            }
        }
        Rule::ignore => {
            for string in children(statement, Rule::string) {
                if unquote(&string).trim().is_empty() {
                    return Err(Fault::at(&string, "every line starts with a blank text"));
                }
                layout.ignore.push(unquote(&string));
            }
        }
        _ => {}
    }
    Ok(())
}

/// The meaning of the word in `node`.
fn choice<T: Copy>(node: &Node, words: &[(&str, T)]) -> Parsed<T> {
    let word = child(node, Rule::name);
    words.iter().find(|(known, _)| *known == word.as_str()).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|(known, _)| format!("`{known}`")).collect();
        Fault::at(&word, format!("expected {}", listed(&known, "or")))
    })
}
