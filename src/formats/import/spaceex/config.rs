//! The configuration file.

use crate::fault::{Fault, Parsed};
use crate::formats::interchange::syntax::{Node, formula};

/// The settings that matter to an import.
#[derive(Default)]
pub(super) struct Config {
    pub(super) system: Option<String>,
    pub(super) initially: Option<Node>,
    /// As it is written.
    pub(super) forbidden: Option<String>,
    pub(super) horizon: Option<f64>,
    pub(super) step: Option<f64>,
}

impl Config {
    /// Reads lines of `key = value`. A value in quotes may span lines, and `#` starts a comment.
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let (mut config, mut at) = (Self::default(), 0);
        let until = |from: usize, ends: &[char]| text[from..].find(ends).map_or(text.len(), |length| from + length);
        while at < text.len() {
            let sign = until(at, &['=', '#', '\n', '\r']);
            let mut end = sign;
            if text[sign..].starts_with('=') {
                let mut start = text.len() - text[sign + 1..].trim_start_matches([' ', '\t', '\u{a0}']).len();
                let is_quoted = text[start..].starts_with('"');
                start += usize::from(is_quoted);
                end = until(start, if is_quoted { &['"'] } else { &['#', '\n', '\r'] });
                if is_quoted && end == text.len() {
                    return Err(Fault::new(start - 1..start, "this quote is never closed"));
                }
                config.set(text[at..sign].trim(), &text[start..end], start)?;
            }
            at = until(end, &['\n', '\r']) + 1;
        }
        Ok(config)
    }

    fn set(&mut self, key: &str, value: &str, start: usize) -> Parsed<()> {
        let number = || {
            let number = value.trim().parse::<f64>().ok().filter(|number| number.is_finite());
            number
                .map(|number| (number > 0.0).then_some(number))
                .ok_or_else(|| Fault::new(start..start + value.len(), "this must be a number"))
        };
        match key.to_lowercase().as_str() {
            "system" => self.system = Some(value.trim().to_owned()),
            "initially" => self.initially = Some(formula(value, &|at| start + at)?),
            "forbidden" => self.forbidden = Some(value.trim().to_owned()).filter(|set| !set.is_empty()),
            "time-horizon" => self.horizon = number()?,
            "sampling-time" => self.step = number()?,
            _ => {}
        }
        Ok(())
    }
}
