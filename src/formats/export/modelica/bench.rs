//! The scenario of a test bench, as a table of pieces on which the inputs are polynomials.

use serde::Serialize;

use super::real;
use crate::data::Cubic;
use crate::expr::VarId;
use crate::formats::export::Target;
use crate::model::{Role, Start, Timing};
use crate::simulate::{CHECK_SLACK, Outset};
use crate::{Automaton, Result, Trace};

/// A discrete step comes this share of an interval before its row. A reader of the result then finds the row's value
/// at the row's time, whichever side of an event it looks at.
const STEP_LEAD: f64 = 1e-3;
/// A delayed row that comes within this share of a period of another event comes with it, since rounding parts them.
const SAME_INSTANT: f64 = 1e-9;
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
    /// The inputs and delayed inputs, in the order of the table.
    #[serde(skip)]
    pub(super) driven: Vec<VarId>,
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
    /// The input whose rows it follows, and how much later.
    #[serde(skip)]
    source: (VarId, f64),
}

/// The part of the scenario from `begins` on.
struct Piece {
    begins: f64,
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
        let direct = automaton.variables.inputs().into_iter().map(|id| (id, id, 0.0));
        let delayed: Vec<_> = automaton.variables.delayed().map(|(id, of, delay)| (id, of, delay.eval(&[]))).collect();
        let driven: Vec<_> = direct.chain(delayed.iter().copied()).collect();
        for &(_, of, delay) in &driven {
            let smooth = !is_held(automaton, of) && automaton.timing != Timing::Discrete;
            inputs.push(Columns { first: width + 1, smooth, source: (of, delay) });
            width += if smooth { 4 } else { 1 };
        }
        let mut pieces = match automaton.timing {
            Timing::Discrete => steps(time, outset.row)?,
            Timing::Sampled => intervals(time, outset.row, begins + outset.state.until_check, automaton.period),
            Timing::Continuous => intervals(time, outset.row, f64::INFINITY, automaton.period),
        };
        for (.., delay) in delayed.iter().filter(|_| automaton.timing != Timing::Discrete) {
            cut(&mut pieces, time.iter().map(|row| row + delay).filter(|at| *at < stop), automaton.period);
        }
        if pieces.len() > MOST_PIECES {
            return Err(Target::Modelica.refusal(format!("a test bench holds at most {MOST_PIECES} rows and checks")));
        }
        Ok(Self {
            driven: driven.into_iter().map(|(id, ..)| id).collect(),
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
    Ok((first..time.len()).map(|row| Piece { begins: time[row], ticks: row > first }).collect())
}

/// One piece for each interval between rows, cut wherever a sampled check falls inside it.
fn intervals(time: &[f64], first: usize, mut check: f64, period: f64) -> Vec<Piece> {
    let mut pieces = vec![Piece { begins: time[first], ticks: false }];
    for row in (first..time.len() - 1).filter(|row| time[row + 1] > time[*row]) {
        let slack = CHECK_SLACK * period.min(time[row + 1] - time[row]);
        let ticks = check <= time[row] + slack;
        pieces.push(Piece { begins: time[row], ticks });
        if ticks {
            check = time[row] + period;
        }
        while check < time[row + 1] - slack && pieces.len() <= MOST_PIECES {
            pieces.push(Piece { begins: check, ticks: true });
            check += period;
        }
    }
    pieces
}

/// Lets a piece begin at each of some times too.
fn cut(pieces: &mut Vec<Piece>, times: impl Iterator<Item = f64>, period: f64) {
    let slack = SAME_INSTANT * period;
    let new = |begins: f64| {
        let around = pieces.partition_point(|piece| piece.begins <= begins + slack).checked_sub(1)?;
        (pieces[around].begins < begins - slack).then_some(Piece { begins, ticks: false })
    };
    let added: Vec<_> = times.filter_map(new).collect();
    pieces.extend(added);
    pieces.sort_by(|a, b| a.begins.total_cmp(&b.begins));
}

fn is_held(automaton: &Automaton, input: VarId) -> bool {
    automaton.variables[input].role == Role::Input { held: true }
}

/// The curve that an input follows from the time `at`, and for how long it has followed that.
fn curve(automaton: &Automaton, scenario: &Trace, (input, delay): (VarId, f64), at: f64) -> (Cubic, f64) {
    let (time, samples) = (scenario.time(), scenario.column(input));
    let slack = if delay > 0.0 { SAME_INSTANT * automaton.period } else { 0.0 };
    match time.partition_point(|row| row + delay <= at + slack).checked_sub(1) {
        Some(row) => (Cubic::between(time, samples, row, is_held(automaton, input)), at - (time[row] + delay)),
        None => (Cubic([samples[0], 0.0, 0.0, 0.0]), 0.0),
    }
}

/// The lines of the table. A piece in which nothing happens is left out, since each costs the solver a restart.
fn table(automaton: &Automaton, scenario: &Trace, inputs: &[Columns], pieces: &[Piece]) -> Vec<String> {
    let mut kept: Vec<(&Piece, Vec<f64>)> = Vec::new();
    let mut was_constant = false;
    for piece in pieces {
        let (mut numbers, mut is_constant) = (Vec::new(), true);
        for input in inputs {
            let (cubic, h) = curve(automaton, scenario, input.source, piece.begins);
            let [_, b, c, d] = cubic.0;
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
