//! The text of a drafted spec, and of the summary of its trace file.

use std::fmt;

use super::{Draft, Guess, Signal};
use crate::Trace;
use crate::data::Survey;
use crate::expr::{number, rounded};

pub(super) fn time_text(survey: &Survey, trace: &Trace) -> String {
    let time = trace.time();
    let source = match trace.time_name() {
        Some(name) if survey.dated => format!("`{name}`, as seconds since the first row"),
        Some(name) => format!("`{name}`"),
        None => "no column".to_owned(),
    };
    let steps = || time.windows(2).map(|pair| pair[1] - pair[0]);
    let steps = match [f64::min, f64::max].map(|pick| steps().reduce(pick).map(|step| rounded(step, 3))) {
        [Some(least), Some(most)] if least < most => format!(", in steps of {} to {}", number(least), number(most)),
        [Some(step), _] => format!(", in steps of {}", number(step)),
        _ => String::new(),
    };
    format!("{source}, from {} to {}{steps}", short(time[0]), short(time[time.len() - 1]))
}

fn short(value: f64) -> String {
    number(rounded(value, 5))
}

pub(super) fn quoted(column: &str) -> String {
    format!("\"{}\"", column.replace('"', "\"\""))
}

pub(super) fn named(name: &str, column: &str) -> String {
    if name == column { name.to_owned() } else { format!("{name} = {}", quoted(column)) }
}

impl Signal {
    fn declaration(&self) -> String {
        let named = named(&self.name, &self.column);
        match &self.guess {
            Guess::State => format!("state {named}"),
            Guess::Input => format!("input {named}"),
            Guess::HeldInput => format!("input {named} held"),
            Guess::Constant => format!("# input {named}  # never changes"),
            Guess::CopyOf(other) => format!("# state {named}  # the same as {other}"),
        }
    }
}

/// A spec of roles alone. Some signal must be a state.
pub(super) fn spec_text(reading: &[String], signals: &[Signal]) -> String {
    let declarations: Vec<_> = signals.iter().map(Signal::declaration).collect();
    let x = &signals.iter().find(|signal| signal.guess == Guess::State).unwrap_or(&signals[0]).name;
    format!(
        "\
{reading}

# The model predicts each state, and is given each input. A held input is constant until the next row.
# Check these guesses, and remove the signals that don't matter.
{declarations}

# That is enough: `learn` finds the flows. To say what you know of them:
#   flow {x}' in matrix
#   flow {x}'' in linear {{ 1, {x}, {x}', {x}^3 }}
#   flow {x}[k] in linear {{ 1, {x}[k-1], {x}[k-2] }}
#   flow {x}' in symbolic({x}) {{ +, -, *, /, sqrt }}

# The number of modes, and how far a sample may lie from its mode, are found from the data. To set them:
#   modes at most 3
#   tolerance {x} 0.01
",
        reading = reading.join("\n"),
        declarations = declarations.join("\n"),
    )
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = if self.runs > 1 { format!(" in {} runs", self.runs) } else { String::new() };
        writeln!(
            f,
            "{}: {} row{}{runs}, {}\ntime: {}",
            self.file,
            self.rows,
            if self.rows == 1 { "" } else { "s" },
            self.format,
            self.time
        )?;
        let width = self.signals.iter().map(|signal| signal.column.chars().count()).max().unwrap_or(0);
        for Signal { column, low, high, missing, guess, .. } in &self.signals {
            let guess = match guess {
                Guess::State => "state",
                Guess::Input => "input",
                Guess::HeldInput => "held input",
                Guess::Constant => "constant",
                Guess::CopyOf(_) => "copy",
            };
            let missing = if *missing > 0 { format!(", {missing} missing") } else { String::new() };
            writeln!(f, "  {column:width$}  {guess:10}  {} to {}{missing}", short(*low), short(*high))?;
        }
        if !self.others.is_empty() {
            writeln!(f, "left out: {}", self.others.join(", "))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
