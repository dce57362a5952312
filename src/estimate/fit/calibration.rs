//! What a fit found, and how it is printed.

use std::fmt;

use serde::Serialize;

use crate::expr::{number, rounded};

/// The result of a fit, for its user. `Display` gives it as text.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Calibration {
    /// The rows of all traces.
    pub rows: usize,
    /// The rows of each run that was fitted, if whole traces could not be followed.
    pub run_rows: Option<usize>,
    /// The states that no column holds, whose start was estimated for each trace.
    pub hidden: Vec<String>,
    /// The constants that were fitted.
    pub parameters: Vec<FittedParameter>,
    /// The parameters that could not be fitted, because no flow, guard, reset or delay reads them.
    pub unread: Vec<String>,
    /// Groups of constants that can make up for each other. One alone has too little effect on the traces.
    pub undetermined: Vec<Vec<String>>,
    /// The error of each measured signal.
    pub signals: Vec<SignalFit>,
}

/// One fitted constant.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FittedParameter {
    /// Its name, or for a plain number its place in the model.
    pub name: String,
    /// Its value before.
    pub guess: f64,
    /// Its fitted value.
    pub value: f64,
    /// `None` if the traces do not determine it.
    pub standard_error: Option<f64>,
    /// Whether it ended on one of its bounds.
    pub on_bound: bool,
}

/// Root mean square errors of one measured signal, in its unit.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SignalFit {
    /// The variable's name.
    pub name: String,
    /// With the values before the fit. `None` if a run diverged.
    pub before: Option<f64>,
    /// With the fitted values.
    pub after: f64,
    /// What its noise alone would leave.
    pub noise: f64,
    /// How many samples lie so far off that the fit all but ignored them. 0 unless they make up most of the error.
    pub outliers: usize,
}

impl Calibration {
    /// Takes what was before from an earlier fit, whose result this one began with.
    pub(crate) fn continue_from(&mut self, earlier: &Self) {
        for new in &mut self.parameters {
            new.guess = earlier.parameters.iter().find(|old| old.name == new.name).map_or(new.guess, |old| old.guess);
        }
        self.signals.iter_mut().zip(&earlier.signals).for_each(|(new, old)| new.before = old.before);
    }
}

fn table(f: &mut fmt::Formatter, rows: &[[String; 4]]) -> fmt::Result {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = [0, 1, 2].map(width);
    for [name, a, b, c] in rows {
        writeln!(f, "  {name:0$}  {a:1$}  {b:2$}  {c}", widths[0], widths[1], widths[2])?;
    }
    Ok(())
}

fn names(names: &[String]) -> String {
    crate::fault::listed(&names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>(), "and")
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = |x: f64, digits: usize| number(rounded(x, digits));
        write!(f, "Fitted to {} rows", self.rows)?;
        self.run_rows.map_or(Ok(()), |rows| write!(f, ", in runs of {rows}, since longer ones fall out of step"))?;
        if !self.hidden.is_empty() {
            write!(f, ". No column holds {}", names(&self.hidden))?;
        }
        writeln!(f, ".\n")?;
        let parameter = |each: &FittedParameter| {
            let error = each.standard_error.map_or("unknown".to_owned(), |error| format!("±{}", digits(error, 2)));
            [each.name.clone(), digits(each.guess, 6), digits(each.value, 6), error]
        };
        let heading = ["parameter", "before", "after", "standard error"].map(str::to_owned);
        table(f, &[heading].into_iter().chain(self.parameters.iter().map(parameter)).collect::<Vec<_>>())?;
        writeln!(f)?;
        let signal = |each: &SignalFit| {
            let before = each.before.map_or("diverged".to_owned(), |error| digits(error, 3));
            [each.name.clone(), before, digits(each.after, 3), digits(each.noise, 3)]
        };
        let heading = ["RMS error of", "before", "after", "noise"].map(str::to_owned);
        table(f, &[heading].into_iter().chain(self.signals.iter().map(signal)).collect::<Vec<_>>())?;
        let mut warnings = Vec::new();
        for group in &self.undetermined {
            warnings.push(match &group[..] {
                [_] if self.hidden.is_empty() => {
                    format!("the traces hardly depend on {}, so its value means little.", names(group))
                }
                [_] => format!(
                    "the traces hardly depend on {}, or a hidden start makes up for it. Its value means little.",
                    names(group)
                ),
                _ => format!("the traces can't tell {} apart. Fix one of them with --fix.", names(group)),
            });
        }
        for SignalFit { name, outliers, .. } in self.signals.iter().filter(|each| each.outliers > 0) {
            warnings.push(format!("{outliers} of the samples of `{name}` lie far off, and hardly count in the fit."));
        }
        for each in self.parameters.iter().filter(|each| each.on_bound) {
            warnings.push(format!(
                "`{}` ended on its bound {}. Widen that, or check the model.",
                each.name,
                number(each.value)
            ));
        }
        if !self.unread.is_empty() {
            warnings.push(format!("no flow, guard or reset reads {}, which stays as it was.", names(&self.unread)));
        }
        warnings.iter().try_for_each(|warning| write!(f, "\nWarning: {warning}"))
    }
}
