//! The scenario of a test bench, as a table of pieces on which the inputs are polynomials.

use serde::Serialize;

use super::real;
use crate::data::Cubic;
use crate::formats::export::Target;
use crate::model::{Role, Start, Timing};
use crate::simulate::{CHECK_SLACK, Outset};
use crate::{Automaton, Result, Trace};

/// A discrete step comes this share of an interval before its row. A reader of the result then finds the row's value
/// at the row's time, whichever side of an event it looks at.
const STEP_LEAD: f64 = 1e-3;
/// The end of the last piece.
const NEVER: f64 = 1e60;
/// A piece's end, its beginning and its tick come before the inputs.
const LEADING_COLUMNS: usize = 3;
/// Each piece is an event and a line of the model. OpenModelica takes minutes over this many.
const MOST_PIECES: usize = 2_000_000;

#[derive(Serialize)]
pub(super) struct Bench {
    #[serde(skip)]
    pub(super) start: Start,
    pub(super) stop: f64,
    pub(super) interval: f64,
    width: usize,
    inputs: Vec<Columns>,
    pieces: Vec<String>,
}

/// Where an input stands in a piece.
#[derive(Serialize)]
struct Columns {
    first: usize,
    smooth: bool,
}

/// The part of the scenario from `begins` on.
struct Piece {
    begins: f64,
    /// The row at or before `begins`.
    row: usize,
    /// Whether guards are checked at `begins`.
    ticks: bool,
}

impl Bench {
    pub(super) fn new(automaton: &Automaton, scenario: &Trace, warmup: Option<usize>) -> Result<Self> {
        let outset = Outset::new(automaton, scenario, warmup)?;
        let time = scenario.time();
        let (begins, stop) = (time[outset.row], time[time.len() - 1]);
        if stop <= begins {
            return Err(Target::Modelica.refusal("no time passes in the scenario after its warm-up"));
        }
        let mut width = LEADING_COLUMNS;
        let mut inputs = Vec::new();
        for id in automaton.variables.inputs() {
            let held = automaton.variables[id].role == Role::Input { held: true };
            let smooth = !held && automaton.timing != Timing::Discrete;
            inputs.push(Columns { first: width + 1, smooth });
            width += if smooth { 4 } else { 1 };
        }
        let pieces = match automaton.timing {
            Timing::Discrete => steps(time, outset.row)?,
            Timing::Sampled => intervals(time, outset.row, begins + outset.state.until_check, automaton.period)?,
            Timing::Continuous => intervals(time, outset.row, f64::INFINITY, automaton.period)?,
        };
        Ok(Self {
            start: Start { location: outset.state.location, values: outset.state.values },
            stop,
            interval: (stop - begins) / (time.len() - 1 - outset.row) as f64,
            width,
            pieces: table(automaton, scenario, &inputs, &pieces),
            inputs,
        })
    }
}

/// One piece for each row.
fn steps(time: &[f64], first: usize) -> Result<Vec<Piece>> {
    if let Some(row) = (first + 1..time.len()).find(|row| time[*row] <= time[row - 1]) {
        let cause = format!("row {row} of the scenario repeats a time, and Modelica takes one step at an instant");
        return Err(Target::Modelica.refusal(cause));
    }
    Ok((first..time.len()).map(|row| Piece { begins: time[row], row, ticks: row > first }).collect())
}

/// One piece for each interval between rows, cut wherever a sampled check falls inside it.
fn intervals(time: &[f64], first: usize, mut check: f64, period: f64) -> Result<Vec<Piece>> {
    let mut pieces = vec![Piece { begins: time[first], row: first, ticks: false }];
    for row in (first..time.len() - 1).filter(|row| time[row + 1] > time[*row]) {
        let slack = CHECK_SLACK * period.min(time[row + 1] - time[row]);
        let ticks = check <= time[row] + slack;
        pieces.push(Piece { begins: time[row], row, ticks });
        if ticks {
            check = time[row] + period;
        }
        while check < time[row + 1] - slack && pieces.len() <= MOST_PIECES {
            pieces.push(Piece { begins: check, row, ticks: true });
            check += period;
        }
    }
    if pieces.len() > MOST_PIECES {
        return Err(Target::Modelica.refusal(format!("a test bench holds at most {MOST_PIECES} rows and checks")));
    }
    Ok(pieces)
}

/// The lines of the table. A piece in which nothing happens is left out, since each costs the solver a restart.
fn table(automaton: &Automaton, scenario: &Trace, inputs: &[Columns], pieces: &[Piece]) -> Vec<String> {
    let (time, ids) = (scenario.time(), automaton.variables.inputs());
    let mut kept: Vec<(&Piece, Vec<f64>)> = Vec::new();
    let mut was_constant = false;
    for piece in pieces {
        let (mut numbers, mut is_constant) = (Vec::new(), true);
        for (id, input) in ids.iter().zip(inputs) {
            let cubic = Cubic::between(time, scenario.column(*id), piece.row, !input.smooth);
            let ([_, b, c, d], h) = (cubic.0, piece.begins - time[piece.row]);
            numbers.push(cubic.at(h));
            if input.smooth {
                numbers.extend([b + h * (2.0 * c + 3.0 * d * h), c + 3.0 * d * h, d]);
                is_constant &= [b, c, d] == [0.0; 3];
            }
        }
        let repeats =
            kept.last().is_some_and(|(last, same)| *same == numbers && (was_constant || last.begins == piece.begins));
        if piece.ticks || !repeats {
            kept.push((piece, numbers));
        }
        was_constant = is_constant;
    }
    let line = |(index, (piece, numbers)): (usize, &(&Piece, Vec<f64>))| {
        let ends = kept.get(index + 1).map_or(NEVER, |(next, _)| match automaton.timing {
            Timing::Discrete => next.begins - STEP_LEAD * (next.begins - piece.begins),
            _ if next.begins == piece.begins => next.begins - automaton.period,
            _ => next.begins,
        });
        let leading = [ends, piece.begins, f64::from(piece.ticks)];
        leading.iter().chain(numbers).map(|x| real(*x)).collect::<Vec<_>>().join(", ")
    };
    kept.iter().enumerate().map(line).collect()
}
