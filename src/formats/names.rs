//! Users' names as identifiers, and as text in comments.

use std::collections::HashSet;

use crate::model::{Role, Variables};

/// C99 compares only the first 63 characters of an identifier. This leaves room for suffixes.
const LONGEST_STEM: usize = 48;

/// How the words of an identifier are spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    /// As the user wrote them.
    Keep,
    /// `room_temp`
    Snake,
    /// `RoomTemp`
    Camel,
}

/// Hands out the identifiers of one scope.
///
/// Each matches `[A-Za-z][A-Za-z0-9_]*`, is not reserved and differs from all earlier ones.
#[derive(Debug, Clone)]
pub(crate) struct Namer {
    case: Case,
    taken: HashSet<String>,
}

impl Namer {
    /// A scope in which the target's keywords, and the names that its template uses, are `reserved`.
    pub(crate) fn new<'a>(case: Case, reserved: impl IntoIterator<Item = &'a str>) -> Self {
        Self { case, taken: reserved.into_iter().map(str::to_owned).collect() }
    }

    /// A new identifier, as close to `wanted` as is legal.
    pub(crate) fn name(&mut self, wanted: &str) -> String {
        let stem = spell(wanted, self.case);
        let separator = if self.case == Case::Camel { "V" } else { "_" };
        let mut name = stem.clone();
        let mut count = 1;
        while !self.taken.insert(name.clone()) {
            count += 1;
            name = format!("{stem}{separator}{count}");
        }
        name
    }

    /// Keeps a name from being handed out. Returns whether it was free.
    pub(crate) fn reserve(&mut self, name: &str) -> bool {
        self.taken.insert(name.to_owned())
    }

    /// Like [`Self::name`], but a legal name keeps each of its underscores.
    pub(crate) fn verbatim(&mut self, wanted: &str) -> String {
        let is_legal = wanted.starts_with(|c: char| c.is_ascii_alphabetic())
            && wanted.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_legal && self.reserve(wanted) { wanted.to_owned() } else { self.name(wanted) }
    }

    /// An identifier for each variable, by `VarId`. `x''` is `x_d2`, and `x[k-2]` is `x_k2`.
    ///
    /// Signals whose names are already legal choose first, so that they keep them.
    pub(crate) fn variables(&mut self, variables: &Variables) -> Vec<String> {
        let mut order: Vec<_> = variables.iter().collect();
        order.sort_by_key(|(_, variable)| match variable.role {
            Role::Time | Role::Dwell => 2,
            Role::Derivative { .. } | Role::Past { .. } => 3,
            _ => u8::from(self.taken.contains(&variable.name) || spell(&variable.name, self.case) != variable.name),
        });
        let mut names = vec![String::new(); variables.count()];
        for (id, variable) in order {
            let (signal, steps) = variables.signal(id);
            let wanted = match variable.role {
                Role::Derivative { .. } => format!("{}_d{steps}", names[signal.0]),
                Role::Past { .. } => format!("{}_k{steps}", names[signal.0]),
                _ => variable.name.clone(),
            };
            names[id.0] = self.name(&wanted);
        }
        names
    }
}

/// The letters and digits of `wanted` in ASCII, as words in `case`.
fn spell(wanted: &str, case: Case) -> String {
    let mut ascii = deunicode::deunicode(wanted);
    ascii.truncate(LONGEST_STEM);
    let mut words: Vec<_> = ascii.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, "v");
    }
    match case {
        Case::Keep => words.join("_"),
        Case::Snake => words.join("_").to_lowercase(),
        Case::Camel => words.iter().map(|word| word[..1].to_uppercase() + &word[1..].to_lowercase()).collect(),
    }
}

/// `text` on one line, such that it can neither end nor open a comment in C, Rust, Modelica or dot.
pub(crate) fn comment(text: &str) -> String {
    // Compilers reject the marks that change the direction of text.
    let hidden = |c: char| {
        c.is_control() || matches!(c, '\u{200e}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut safe = String::new();
    for c in text.chars() {
        // `??/` is a backslash in C99.
        if matches!((safe.chars().next_back(), c), (Some('*'), '/') | (Some('/'), '*') | (Some('?'), '?')) {
            safe.push(' ');
        }
        safe.push(if hidden(c) { ' ' } else { c });
    }
    // In C, a backslash at the end of a line continues the comment.
    let safe = safe.trim();
    if safe.ends_with('\\') { format!("{safe}.") } else { safe.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_become_legal_and_distinct() {
        let mut namer = Namer::new(Case::Snake, ["fn", "time"]);
        let names =
            ["fn", "time", "Room temp (°C)", "T", "t", "2nd", "*/", "", "θ", "t_2"].map(|name| namer.name(name));
        assert_eq!(names, ["fn_2", "time_2", "room_temp_degc", "t", "t_2", "v_2nd", "v", "v_2", "th", "t_2_2"]);
        let mut namer = Namer::new(Case::Camel, ["Self"]);
        assert_eq!(
            ["self", "heater_on", "HEATER on"].map(|name| namer.name(name)),
            ["SelfV2", "HeaterOn", "HeaterOnV2"]
        );
    }

    #[test]
    fn signals_keep_their_names_against_derived_ones() {
        let mut variables = Variables::new("time", "dwell");
        let x = variables.add_signal("x", "x", Role::State);
        variables.add_derivative(x);
        variables.add_signal("x_d1", "x_d1", Role::State);
        let u = variables.add_signal("end", "end", Role::Input { held: true });
        variables.add_past(u);
        let names = Namer::new(Case::Keep, ["time", "end"]).variables(&variables);
        assert_eq!(names, ["time_2", "dwell", "x", "x_d1_2", "x_d1", "end_2", "end_2_k1"]);
    }

    #[test]
    fn comments_stay_comments() {
        assert_eq!(comment("a */*/ b\n??/ \u{202e}°C \\ "), "a * / * / b ? ?/  °C \\.");
    }
}
