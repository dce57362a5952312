//! Specs for people who have none yet: the one that `learn` assumes, and the commented one that `init` writes.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::automaton::{Accuracy, Variables};
use crate::expr::{VarId, number, rounded};
use crate::learn::learn;
use crate::trace::{self, Clock, Layout, Purpose, Runs, Survey, Table};
use crate::{Result, Spec, Trace};

/// A signal with at most this many values is a switch or a command, and so an input.
const LEVELS: usize = 4;

/// So is one that jumps by a twentieth of its range or more, and then stands still for this many rows on average.
const ROWS_PER_STEP: usize = 10;
const STEPS_PER_RANGE: f64 = 20.0;

/// Orders are found on this many rows, and for at most this many states and modes, so that the answer comes soon.
const ROWS_FOR_ORDERS: usize = 2000;
const STATES_FOR_ORDERS: usize = 4;
const MODES_FOR_ORDERS: usize = 4;

/// First-order flows whose free run errs by at most this multiple of the noise leave nothing for higher orders.
const ONLY_NOISE: f64 = 1.2;

/// Those rows end where a logger paused or its clock was set: at a step of this many typical ones.
const LONGEST_STEP: f64 = 1000.0;

/// Names that inputs usually have, before any number.
const INPUT_NAMES: [&str; 8] = ["u", "in", "input", "setpoint", "ref", "reference", "cmd", "command"];

/// The spec that is assumed for these files, and their traces. Every numeric column but time is a state.
///
/// # Panics
/// If there is no path.
pub fn assume(paths: &[impl AsRef<Path> + Sync]) -> Result<(Spec, Vec<Trace>)> {
    let (_, spec, mut traces) = read_unknown(paths[0].as_ref(), &Layout::default(), usize::MAX)?;
    traces.extend(trace::read_all(&paths[1..], &spec.layout, &spec.variables, Purpose::Training)?);
    Ok((spec, traces))
}

/// Reads the first signals of a file, up to `most`, as states.
fn read_unknown(path: &Path, layout: &Layout, most: usize) -> Result<(Survey, Spec, Vec<Trace>)> {
    let read = |layout: &Layout| {
        let table = Table::open(path, layout)?;
        let mut survey = table.survey(layout)?;
        survey.others.extend(survey.signals.drain(most.min(survey.signals.len())..));
        let spec = Spec::assume(survey.layout.clone(), &survey.signals)?;
        let traces = table.read(&spec.layout, &spec.variables, Purpose::Training);
        Ok::<_, crate::Error>((survey, spec, traces))
    };
    let (survey, spec, traces) = read(layout)?;
    // The first rows don't show that a column tells runs apart if the first run is long. Time going back does.
    if let (Err(_), Some(run), true) = (&traces, &survey.run, survey.layout.runs.is_none() && path.is_file())
        && let Ok((survey, spec, Ok(traces))) = read(&Layout { runs: Some(Runs::By(run.clone())), ..layout.clone() })
    {
        return Ok((survey, spec, traces));
    }
    Ok((survey, spec, traces?))
}

/// What was read from a trace file, and a spec for it. `Display` gives the first.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Draft {
    /// The path as given.
    pub file: String,
    /// The rows of all runs.
    pub rows: usize,
    /// How many runs the file holds.
    pub runs: usize,
    /// How the file is written, in words.
    pub format: String,
    /// Where time comes from and how it passes, in words.
    pub time: String,
    /// The numeric columns.
    pub signals: Vec<Signal>,
    /// The columns that hold no signal, and those beyond the most that a spec may have.
    pub others: Vec<String>,
    /// What the reader left out.
    pub notes: Vec<String>,
    /// The text of the spec.
    pub spec: String,
}

/// A numeric column.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Signal {
    /// The name in the file.
    pub column: String,
    /// The name in the spec.
    pub name: String,
    /// The least sample.
    pub low: f64,
    /// The greatest sample.
    pub high: f64,
    /// How many rows have no sample.
    pub missing: usize,
    /// What it seems to be.
    pub guess: Guess,
}

/// What a column seems to be.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guess {
    /// A signal to predict.
    State,
    /// An input, by its name.
    Input,
    /// An input, since it moves in steps.
    HeldInput,
    /// Of no use, since it never changes.
    Constant,
    /// Of no use, since it repeats this column.
    CopyOf(String),
}

/// Reads a trace file and drafts a spec for it. `lines` are spec lines that settle how the file is read.
pub fn draft(path: &Path, lines: &[String]) -> Result<Draft> {
    let given = Spec::parse(&format!("{}\noutput _y\nflow _y in linear {{ 1 }}", lines.join("\n")), "--line")?.layout;
    let (survey, assumed, traces) = read_unknown(path, &given, crate::limits::SIGNALS)?;
    let mut signals: Vec<_> =
        assumed.variables.predicted().into_iter().map(|id| describe(id, &assumed, &traces)).collect();
    if signals.iter().all(|signal| signal.guess != Guess::State) {
        let changing = signals.iter().position(|signal| matches!(signal.guess, Guess::Input | Guess::HeldInput));
        signals[changing.unwrap_or(0)].guess = Guess::State;
    }
    let mut reading = lines.to_vec();
    match &survey.layout.time {
        _ if given.time != Clock::Detect => {}
        Clock::Column(column) => {
            reading.push(format!("time {}", named(&assumed.variables[Variables::TIME].name, column)))
        }
        Clock::Every(period) => reading.push(format!("time every {}", number(*period))),
        Clock::Detect => {}
    }
    if let (None, Some(Runs::By(column))) = (&given.runs, &survey.layout.runs) {
        reading.push(format!("runs by {}", quoted(column)));
    }
    let orders = find_orders(&spec_text(&reading, &signals, &[]), &assumed, &traces[0]).unwrap_or_default();
    Ok(Draft {
        file: path.display().to_string(),
        rows: traces.iter().map(Trace::rows).sum(),
        runs: traces.len(),
        format: survey.format.clone(),
        time: time_text(&survey, &traces[0]),
        notes: traces.iter().flat_map(|trace| trace.notes.clone()).collect(),
        spec: spec_text(&reading, &signals, &orders),
        others: survey.others,
        signals,
    })
}

/// The order of each state in the spec `text`, as the learner finds it on the start of a trace read by `assumed`.
fn find_orders(text: &str, assumed: &Spec, trace: &Trace) -> Option<Vec<usize>> {
    let spec = Spec { modes: 1..=MODES_FOR_ORDERS, ..Spec::parse(text, "").ok()? };
    let states = Some(spec.variables.predicted()).filter(|states| states.len() <= STATES_FOR_ORDERS)?;
    let steps: Vec<_> = trace.time().windows(2).take(ROWS_FOR_ORDERS - 1).map(|pair| pair[1] - pair[0]).collect();
    let longest = LONGEST_STEP * crate::simulate::median(steps.iter().copied());
    let rows = 1 + steps.iter().take_while(|step| **step <= longest).count();
    let start = |id| trace.column(id)[..rows].to_vec();
    let is_sparse = |id: &VarId| 2 * start(*id).iter().filter(|sample| sample.is_nan()).count() > rows;
    if assumed.variables.predicted().iter().any(is_sparse) {
        return None;
    }
    let signals = spec.variables.iter().filter(|(_, variable)| variable.column.is_some());
    let signals = signals.filter_map(|(_, it)| Some((it.name.as_str(), start(assumed.variables.find(&it.name)?))));
    let start = Trace::new(&trace.name, &spec.variables, start(Variables::TIME), signals).ok()?;
    let attempt = |find_orders| {
        Some(learn(&Spec { find_orders, ..spec.clone() }, std::slice::from_ref(&start), &|_| ()).ok()?.automaton)
    };
    let is_noise = |accuracy: &Accuracy| accuracy.free_run.is_some_and(|error| error <= ONLY_NOISE * accuracy.noise);
    let learned = attempt(false).filter(|first| first.accuracy.iter().all(is_noise)).or_else(|| attempt(true))?;
    let found = &learned.variables;
    let order =
        |state: VarId| std::iter::successors(found.find(&spec.variables[state].name), |id| found.derivative(*id));
    Some(states.into_iter().map(|state| order(state).count().max(1)).collect())
}

fn describe(id: VarId, spec: &Spec, traces: &[Trace]) -> Signal {
    let variable = &spec.variables[id];
    let cells = |id| traces.iter().flat_map(move |trace| trace.column(id).iter().copied());
    let samples = || cells(id).filter(|sample| !sample.is_nan());
    let (low, high) = (samples().fold(f64::INFINITY, f64::min), samples().fold(f64::NEG_INFINITY, f64::max));
    let is_same = |other: &VarId| *other < id && cells(*other).map(f64::to_bits).eq(cells(id).map(f64::to_bits));
    let mut levels = Vec::new();
    for sample in samples() {
        if levels.len() <= LEVELS && !levels.contains(&sample) {
            levels.push(sample);
        }
    }
    let steps = || samples().zip(samples().skip(1)).map(|(a, b)| (b - a).abs()).filter(|step| *step > 0.0);
    let (count, step_count) = (samples().count(), steps().count());
    let jumps = steps().sum::<f64>() * STEPS_PER_RANGE > step_count as f64 * (high - low);
    let stem = variable.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let guess = match spec.variables.predicted().into_iter().find(is_same) {
        _ if levels.len() <= 1 => Guess::Constant,
        Some(first) => Guess::CopyOf(spec.variables[first].name.clone()),
        None if levels.len() <= LEVELS.min(count / 2) || jumps && step_count * ROWS_PER_STEP < count => {
            Guess::HeldInput
        }
        None if INPUT_NAMES.iter().any(|name| name.eq_ignore_ascii_case(stem)) && stem != "U" => Guess::Input,
        None => Guess::State,
    };
    let (name, column) = (variable.name.clone(), variable.column.clone().unwrap_or_default());
    Signal { column, name, low, high, missing: cells(id).count() - count, guess }
}

fn time_text(survey: &Survey, trace: &Trace) -> String {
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

fn quoted(column: &str) -> String {
    format!("\"{}\"", column.replace('"', "\"\""))
}

fn named(name: &str, column: &str) -> String {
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

/// A spec in which the states have these orders, or else the first.
fn spec_text(reading: &[String], signals: &[Signal], orders: &[usize]) -> String {
    let states: Vec<_> =
        signals.iter().filter(|signal| signal.guess == Guess::State).map(|s| s.name.as_str()).collect();
    let primes = orders.iter().chain(std::iter::repeat(&1)).map(|order| "'".repeat(*order));
    let targets: Vec<_> = states.iter().zip(primes).map(|(name, primes)| format!("{name}{primes}")).collect();
    let declarations: Vec<_> = signals.iter().map(Signal::declaration).collect();
    let x = states[0];
    format!(
        "\
{reading}

# The model predicts each state, and is given each input. A held input is constant until the next row.
# Check these guesses, and remove the signals that don't matter.
{declarations}

# The flows that a mode may have. `matrix` is linear in all states and inputs. Other forms:
#   flow {x}'' in linear {{ 1, {x}, {x}', {x}^3 }}
#   flow {x}[k] in linear {{ 1, {x}[k-1], {x}[k-2] }}
#   flow {x}' in symbolic({x}) {{ +, -, *, /, sqrt }}
flow {targets} in matrix

# The number of modes, and how far a sample may lie from its mode, are found from the data. To set them:
#   modes at most 3
#   tolerance {x} 0.01
",
        reading = reading.join("\n"),
        declarations = declarations.join("\n"),
        targets = targets.join(", "),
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
