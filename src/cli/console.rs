//! What a command says on standard error, and in which form it gives its results.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use modeforge::Trace;

use super::output::{Destination, Files, write_text};

/// How often the spinner turns.
const TICK: Duration = Duration::from_millis(100);

/// The most notes on traces that are shown, since hundreds of files may each have one.
const SHOWN_NOTES: usize = 8;

/// The options that every command has.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Console {
    /// Print summaries and errors as JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// Leave out progress, notes and summaries
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

impl Console {
    /// Says something that is not a result.
    pub fn note(&self, text: impl Display) {
        if !self.quiet {
            say("note", AnsiColor::Cyan, text);
        }
    }

    /// Passes on what the reader left out or filled in.
    pub fn notes(&self, traces: &[Trace]) {
        let notes: Vec<_> = traces.iter().flat_map(|trace| trace.notes.iter().map(move |note| (trace, note))).collect();
        notes.iter().take(SHOWN_NOTES).for_each(|(trace, note)| self.note(format_args!("{}: {note}", trace.label())));
        if notes.len() > SHOWN_NOTES {
            self.note(format_args!("and {} more of this kind", notes.len() - SHOWN_NOTES));
        }
    }

    pub fn error(&self, error: &anyhow::Error) {
        if self.json {
            to_stderr(format_args!("{}\n", serde_json::json!({ "error": format!("{error:#}") })));
        } else {
            say("error", AnsiColor::Red, format_args!("{error:#}"));
        }
    }

    /// A summary as text, or as one line of JSON.
    pub fn format(&self, summary: &(impl Display + serde::Serialize)) -> Result<String> {
        Ok(if self.json { serde_json::to_string(summary)? } else { summary.to_string() })
    }

    /// Prints a summary, on standard output unless a result has gone there.
    pub fn summarise(&self, files: &Files, text: &str) -> Result<()> {
        let text = format!("{}\n", text.trim_end());
        match (self.quiet && !self.json, files.uses_stdout) {
            (true, _) => {}
            (false, true) => to_stderr(text),
            (false, false) => write_text(&Destination::Stdout, &text)?,
        }
        Ok(())
    }

    /// A spinner with a message, shown only on a terminal and cleared when it is dropped.
    pub fn progress(&self, message: &'static str) -> ProgressBar {
        if self.quiet || !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new_spinner().with_style(style).with_message(message);
        bar.enable_steady_tick(TICK);
        bar.with_finish(ProgressFinish::AndClear)
    }
}

fn say(label: &str, colour: AnsiColor, text: impl Display) {
    let plain = !io::stderr().is_terminal() || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let style = if plain { Style::new() } else { colour.on_default().bold() };
    to_stderr(format_args!("{style}{label}:{style:#} {text}\n"));
}

/// Unlike `eprint!`, this does not panic when standard error is closed. There is then nowhere to say so.
fn to_stderr(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}
