//! A model as text for people: what `show` prints, and the lines that diagrams and reports reuse.

use std::fmt::{Display, Formatter, Result};

use super::{
    Automaton, Definition, Edge, Equation, Guard, Inequality, LocationId, Model, Role, Timing, Variable, Variables,
};
use crate::expr::{Expr, Parameter, VarId, number, rounded};

/// The most significant digits shown. Rounding here moves a run by less than the simulator's own error.
const DIGITS: usize = 10;
/// Digits shown below a standard error's first. Coefficients of correlated terms are pinned down together far more
/// tightly than each alone, so one or two would not do.
const GUARD_DIGITS: f64 = 3.0;
/// Significant digits of an error figure.
const ERROR_DIGITS: usize = 2;

/// `value` without the digits that its standard error makes meaningless.
fn shown(value: f64, standard_error: Option<f64>) -> f64 {
    let known = standard_error.filter(|error| *error > 0.0);
    let digits = known.map_or(f64::INFINITY, |error| (value.abs() / error).log10().ceil().max(1.0) + GUARD_DIGITS);
    rounded(value, (digits as usize).min(DIGITS))
}

fn with_shown_numbers(expr: &Expr) -> Expr {
    expr.map_leaves(&mut |leaf| match leaf {
        Expr::Const(c) => Expr::Const(shown(*c, None)),
        variable => variable.clone(),
    })
}

/// An error figure, in as many digits as it deserves.
pub(crate) fn error_text(error: f64) -> String {
    number(rounded(error, ERROR_DIGITS))
}

/// A parameter's value, without the digits that its standard error makes meaningless.
pub(crate) fn value_text(parameter: &Parameter) -> String {
    number(shown(parameter.value, parameter.standard_error))
}

/// `1 .. 7`, `0 ..` or `.. 7`, as in a spec. `None` when there is no bound.
pub(crate) fn bounds_text(parameter: &Parameter) -> Option<String> {
    let [low, high] = [parameter.low, parameter.high].map(|bound| bound.is_finite().then(|| number(bound)));
    (low.is_some() || high.is_some())
        .then(|| format!("{} .. {}", low.unwrap_or_default(), high.unwrap_or_default()).trim().to_owned())
}

/// `lag = 3.2041 ±0.12 in 1 .. 7`.
pub(crate) fn parameter_text(parameter: &Parameter) -> String {
    let error = parameter.standard_error.map(|error| format!(" ±{}", error_text(error))).unwrap_or_default();
    let bounds = bounds_text(parameter).map(|bounds| format!(" in {bounds}")).unwrap_or_default();
    let fixed = if parameter.fixed { " (fixed)" } else { "" };
    format!("{} = {}{error}{bounds}{fixed}", parameter.name, value_text(parameter))
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// A guard in the syntax of model files, with each inequality spelled by `spell`.
pub(super) fn guard_with(guard: &Guard, spell: impl Fn(&Inequality) -> String) -> String {
    let join =
        |parts: Vec<String>, word, empty: &str| if parts.is_empty() { empty.to_owned() } else { parts.join(word) };
    let clauses = guard.0.iter().map(|clause| join(clause.iter().map(&spell).collect(), " and ", "true"));
    join(clauses.collect(), " or ", "false")
}

impl Definition {
    /// `x'' = -9.81 - 0.1*x'`.
    pub(crate) fn flow_text(&self, equation: &Equation) -> String {
        format!("{} = {}", self.variables.flow_side(equation.target, self.timing), self.right_side_text(equation))
    }

    /// `x' := -0.9*x'`.
    pub(crate) fn reset_text(&self, equation: &Equation) -> String {
        format!("{} := {}", self.variables[equation.target].name, self.right_side_text(equation))
    }

    fn right_side_text(&self, equation: &Equation) -> String {
        // Times may lie far from 0, and then every digit counts.
        if self.reads_time(&equation.value) {
            return self.variables.print(&equation.value);
        }
        // A difference equation adds up its rounding errors row by row.
        if equation.standard_errors.is_empty() || self.timing == Timing::Discrete {
            return self.variables.print(&with_shown_numbers(&equation.value));
        }
        let terms = equation.value.terms().into_iter().zip(&equation.standard_errors);
        // The errors of a constant and of a variable far from 0 nearly cancel, and rounding errors would not.
        let ranges =
            equation.value.variables().into_iter().filter_map(|id| self.seen(id)).filter(|seen| seen.low < seen.high);
        let share = ranges.map(|seen| (seen.high - seen.low) / seen.high.abs().max(seen.low.abs())).fold(1.0, f64::min);
        let terms = terms.map(|((c, term), &error)| (shown(c, Some(share * error)), with_shown_numbers(&term)));
        self.variables.print(&Expr::weighted_sum(terms))
    }

    fn reads_time(&self, expr: &Expr) -> bool {
        expr.variables().contains(&Variables::TIME)
    }

    /// The standard error of each coefficient, by its term: `constant ±0.02, x ±0.0013`. `None` when unknown.
    pub(crate) fn standard_errors_text(&self, equation: &Equation) -> Option<String> {
        let terms = equation.value.terms().into_iter().zip(&equation.standard_errors);
        let each = terms.filter(|(_, error)| **error != 0.0).map(|((_, term), &error)| {
            let constant = term == Expr::Const(1.0);
            let term = if constant { "constant".to_owned() } else { self.variables.print(&with_shown_numbers(&term)) };
            format!("{term} ±{}", error_text(error))
        });
        Some(each.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
    }

    /// `x + 0.5*v <= 3`.
    pub(crate) fn inequality_text(&self, inequality: &Inequality) -> String {
        let (left, right) = match inequality.sides() {
            exact if self.reads_time(&inequality.value) => exact,
            (left, Expr::Const(right)) => {
                (with_shown_numbers(&left), Expr::Const(shown(right, inequality.standard_error)))
            }
            (left, right) => (with_shown_numbers(&left), with_shown_numbers(&right)),
        };
        format!("{} {} {}", self.variables.print(&left), inequality.comparison.symbol(), self.variables.print(&right))
    }

    /// `x <= 0 and v < 0 or dwell >= 3`.
    pub(crate) fn guard_text(&self, guard: &Guard) -> String {
        guard_with(guard, |inequality| self.inequality_text(inequality))
    }

    /// `x <= 25 and (h >= 0 or v >= 0)`. `None` when no edge leaves the location.
    pub(crate) fn invariant_text(&self, location: LocationId) -> Option<String> {
        let invariant = self.invariant(location);
        let choices = invariant.iter().map(|choice| {
            let text = self.guard_text(&Guard(choice.iter().map(|inequality| vec![inequality.clone()]).collect()));
            if choice.len() > 1 && invariant.len() > 1 { format!("({text})") } else { text }
        });
        Some(choices.collect::<Vec<_>>().join(" and ")).filter(|text| !text.is_empty())
    }

    /// When guards are checked, in words.
    pub(crate) fn timing_text(&self) -> String {
        let period = number(shown(self.period, None));
        match self.timing {
            Timing::Continuous => "continuous switching".to_owned(),
            Timing::Sampled => format!("switching sampled every {period}"),
            Timing::Discrete => format!("discrete time with period {period}"),
        }
    }

    fn write_equation(&self, f: &mut Formatter, indent: &str, text: &str, equation: &Equation) -> Result {
        writeln!(f, "{indent}{text}")?;
        self.standard_errors_text(equation)
            .map_or(Ok(()), |errors| writeln!(f, "{indent}    standard errors: {errors}"))
    }

    fn write_edge(&self, f: &mut Formatter, edge: &Edge) -> Result {
        write!(f, "  -> {} when {}", self.locations[edge.to.0].name, self.guard_text(&edge.guard))?;
        let mut notes: Vec<String> = edge.switches.iter().map(|&count| counted(count, "switch", "switches")).collect();
        if edge.guard.inequalities().any(|inequality| inequality.standard_error.is_some()) {
            let spell = |each: &Inequality| each.standard_error.map_or("?".into(), |e| format!("±{}", error_text(e)));
            let errors: Vec<String> = edge.guard.inequalities().map(spell).collect();
            notes.push(format!("threshold{} {}", if errors.len() == 1 { "" } else { "s" }, errors.join(", ")));
        }
        if notes.is_empty() { writeln!(f) } else { writeln!(f, "  ({})", notes.join("; ")) }?;
        edge.reset.iter().try_for_each(|reset| self.write_equation(f, "       ", &self.reset_text(reset), reset))
    }

    /// What the equations don't show of the variables, a line each: columns of other names, hidden signals and delays.
    pub(crate) fn variable_notes(&self, terms: &[VarId]) -> Vec<String> {
        let note = |(id, variable): (VarId, &Variable)| match (&variable.column, variable.role, &variable.delay) {
            (Some(column), ..) if *column != variable.name => {
                Some(format!("{} is the column \"{}\"", variable.name, column.replace(char::is_control, " ")))
            }
            (_, Role::Delayed { of }, Some(time)) => {
                let named =
                    if time.parameters().is_empty() { String::new() } else { self.variables.print(time) + " = " };
                Some(format!(
                    "{} is delayed by {named}{}",
                    self.variables[of].name,
                    number(shown(time.eval(&[]), None))
                ))
            }
            _ => (variable.is_hidden() && !terms.contains(&id)).then(|| format!("{} is hidden", variable.name)),
        };
        self.variables.iter().filter_map(note).collect()
    }

    fn size_text(&self) -> String {
        let modes = counted(self.modes.len(), "mode", "modes");
        let locations = counted(self.locations.len(), "location", "locations");
        format!("{modes}, {locations}, {}", counted(self.edges.len(), "edge", "edges"))
    }

    fn write_flow(&self, f: &mut Formatter, heading: &str, flow: &[Equation]) -> Result {
        writeln!(f, "\n{heading}")?;
        flow.iter().try_for_each(|equation| self.write_equation(f, "  ", &self.flow_text(equation), equation))
    }
}

/// The modes and locations of an automaton or a part.
struct Graph<'a>(&'a Definition);

impl Display for Graph<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let graph = self.0;
        graph.modes.iter().try_for_each(|mode| graph.write_flow(f, &format!("mode {}", mode.name), &mode.flow))?;
        for (index, location) in graph.locations.iter().enumerate() {
            let id = LocationId(index);
            let start = if id == graph.start.location { ", start" } else { "" };
            writeln!(f, "\nlocation {} (mode {}{start})", location.name, graph.mode(id).name)?;
            graph.invariant_text(id).map_or(Ok(()), |invariant| writeln!(f, "  invariant {invariant}"))?;
            graph.edges_from(id).try_for_each(|(_, edge)| graph.write_edge(f, edge))?;
        }
        Ok(())
    }
}

impl Display for Model {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let whole = self.main_part().map_or_else(|| self.frame(), |part| self.alone(part));
        let size = match self.parts.len() {
            0 => "no switch".to_owned(),
            _ if self.main_part().is_some() => whole.size_text(),
            count => counted(count, "part", "parts"),
        };
        writeln!(f, "{}: {size}, {}", self.name, whole.timing_text())?;
        whole.variable_notes(&self.terms).iter().try_for_each(|note| writeln!(f, "  {note}"))?;
        if !self.parameters.is_empty() {
            writeln!(f, "\nparameters")?;
            self.parameters.iter().try_for_each(|parameter| writeln!(f, "  {}", parameter_text(parameter)))?;
        }
        if !self.shared.is_empty() {
            whole.write_flow(f, "flow", &self.shared)?;
        }
        if self.main_part().is_some() {
            return Graph(&whole).fmt(f);
        }
        for part in &self.parts {
            let alone = self.alone(part);
            let label = part.label.as_ref().map(|column| format!(", logged in the column {column:?}"));
            writeln!(f, "\npart {}: {}{}", part.name, alone.size_text(), label.unwrap_or_default())?;
            for line in Graph(&alone).to_string().lines().filter(|line| !line.is_empty()) {
                writeln!(f, "  {line}")?;
            }
        }
        Ok(())
    }
}

impl Display for Automaton {
    fn fmt(&self, f: &mut Formatter) -> Result {
        Model::from(self.clone()).fmt(f)
    }
}
