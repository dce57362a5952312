//! Runs along a scenario: the state at the end of its warm-up, and the free run from there.

use super::Estimator;
use crate::data::{Purpose, measured_in};
use crate::expr::{VarId, number, rounded};
use crate::model::{ModeId, Role, Timing, Variables};
use crate::numeric::median;
use crate::simulate::{RunState, Simulator};
use crate::{Automaton, Result, Trace};

/// The warm-up of a scenario that holds measurements to its last row, unless the caller gives one.
pub(crate) const DEFAULT_WARMUP: usize = 20;
/// A difference equation accepts rows whose typical spacing is within this share of its period.
const PERIOD_SLACK: f64 = 0.1;
/// A run takes at least a step in every few periods. One of more periods than this, with rows more than
/// [`MOST_PERIODS_A_ROW`] apart, has its time in another unit than the model and would take hours.
const MOST_PERIODS: f64 = 1e7;
const MOST_PERIODS_A_ROW: f64 = 500.0;

/// The result of [`simulate`]: one row for each row of the scenario.
#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    /// The scenario's time, and each state and output. Warm-up rows repeat the measurements.
    pub trace: Trace,
    /// The mode that led into each row. `None` in the early rows of a very long warm-up, which are not looked at.
    pub modes: Vec<Option<ModeId>>,
    /// How many rows were the warm-up.
    pub warmup: usize,
}

/// The point from which a scenario runs free.
#[derive(Debug, Clone, PartialEq)]
pub struct Outset {
    /// How many rows are the warm-up.
    pub warmup: usize,
    /// The last row of the warm-up, or the first row if there is none.
    pub row: usize,
    /// The state at that row, with no pause under way.
    pub state: RunState,
    /// The estimated state at each of the last rows up to `row`.
    history: Vec<RunState>,
}

impl Outset {
    /// Checks that a scenario suits the automaton, and estimates the state at the end of its warm-up.
    ///
    /// By default the warm-up ends with the last row that holds a state or an output. If that is the last row of all,
    /// it is the first 20 rows. With no warm-up, the run begins at the automaton's start.
    pub fn new(automaton: &Automaton, scenario: &Trace, warmup: Option<usize>) -> Result<Self> {
        check_scenario(automaton, scenario)?;
        let warmup = count_warmup(automaton, scenario, warmup)?;
        let lacks = |id: &VarId| (0..warmup).all(|row| sample(scenario, *id, row).is_none());
        let mut unseen = automaton.variables.measured();
        unseen.retain(|id| automaton.variables[*id].role == Role::State && lacks(id));
        let mut history = match unseen.is_empty() {
            true => Estimator::new(automaton).follow(scenario, 0..warmup)?,
            false => {
                let automaton = measured_in(automaton, std::slice::from_ref(scenario), Purpose::Scenario)?;
                Estimator::new(&automaton.hiding(&unseen)?).follow(scenario, 0..warmup)?
            }
        };
        if history.is_empty() {
            let mut start = RunState::new(automaton.start.location, automaton.start.values.clone());
            Simulator::new(automaton).settle(&mut start, scenario, 0)?;
            history.push(start);
        }
        let last = &history[history.len() - 1];
        let mut state = RunState::new(last.location, last.values.clone());
        state.until_check = last.until_check;
        Ok(Self { warmup, row: warmup.saturating_sub(1), state, history })
    }

    /// The rows up to [`Self::row`]: the measurements, and estimates where cells are missing.
    pub fn run(&self, automaton: &Automaton, scenario: &Trace) -> Run {
        let (columns, modes) = self.rows(automaton, scenario);
        self.assemble(scenario, columns, modes)
    }

    fn rows(&self, automaton: &Automaton, scenario: &Trace) -> (Vec<Vec<f64>>, Vec<Option<ModeId>>) {
        let skipped = self.row + 1 - self.history.len();
        let estimate = |row: usize| row.checked_sub(skipped).map(|index| &self.history[index]);
        let mut columns = vec![Vec::new(); automaton.variables.count()];
        for id in automaton.variables.predicted() {
            let measured = |row| sample(scenario, id, row).filter(|_| row < self.warmup);
            let cell = |row| measured(row).or(estimate(row).map(|state| state.values[id.0])).unwrap_or(f64::NAN);
            columns[id.0] = (0..=self.row).map(cell).collect();
        }
        let mode = |row| estimate(row).map(|state| automaton.locations[state.location.0].mode);
        (columns, (0..=self.row).map(mode).collect())
    }

    fn assemble(&self, scenario: &Trace, mut columns: Vec<Vec<f64>>, modes: Vec<Option<ModeId>>) -> Run {
        columns[Variables::TIME.0] = scenario.time()[..modes.len()].to_vec();
        Run { trace: Trace::from_columns(scenario.name.clone(), columns), modes, warmup: self.warmup }
    }
}

/// Estimates the state from the first `warmup` rows of a scenario, as [`Outset::new`] does, and then runs free.
pub fn simulate(automaton: &Automaton, scenario: &Trace, warmup: Option<usize>) -> Result<Run> {
    let outset = Outset::new(automaton, scenario, warmup)?;
    let (mut columns, mut modes) = outset.rows(automaton, scenario);
    let predicted = automaton.variables.predicted();
    let free_rows = scenario.rows() - modes.len();
    predicted.iter().for_each(|id| columns[id.0].reserve_exact(free_rows));
    modes.reserve_exact(free_rows);
    let record = |_, state: &RunState| {
        predicted.iter().for_each(|id| columns[id.0].push(state.values[id.0]));
        modes.push(Some(automaton.locations[state.location.0].mode));
    };
    Simulator::new(automaton).advance(&mut outset.state.clone(), scenario, outset.row, scenario.rows() - 1, record)?;
    Ok(outset.assemble(scenario, columns, modes))
}

/// A cell of a trace, unless it is missing.
pub(super) fn sample(trace: &Trace, id: VarId, row: usize) -> Option<f64> {
    trace.column(id).get(row).copied().filter(|value| value.is_finite())
}

/// Checks that a trace has the inputs and the spacing of rows that a run of the automaton along it needs.
pub fn check_scenario(automaton: &Automaton, scenario: &Trace) -> Result<()> {
    if scenario.rows() == 0 {
        return Err(scenario.error("it has no rows".into()));
    }
    for input in automaton.variables.inputs() {
        let column = automaton.variables[input].column.as_deref().unwrap_or_default();
        if let Some(row) = (0..scenario.rows()).find(|&row| sample(scenario, input, row).is_none()) {
            return Err(
                scenario.error(format!("the input `{column}` has no value in row {row}; a run needs it in every row"))
            );
        }
    }
    let (time, period) = (scenario.time(), automaton.period);
    let short = |value: f64| number(rounded(value, 4));
    if automaton.timing != Timing::Discrete {
        let span = time[time.len() - 1] - time[0];
        if span > period * MOST_PERIODS.max(MOST_PERIODS_A_ROW * time.len() as f64) {
            let (span, period) = (short(span), short(period));
            return Err(
                scenario.error(format!("it lasts {span}, and the model's period is {period}; check the unit of time"))
            );
        }
    } else if time.len() > 1 && !automaton.variables.with_role(|role| matches!(role, Role::Past { .. })).is_empty() {
        let spacing = median(time.windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(0.0);
        if (spacing - period).abs() > PERIOD_SLACK * period {
            let (spacing, period) = (short(spacing), short(period));
            return Err(scenario.error(format!(
                    "its rows are {spacing} apart, but the model's difference equations hold for rows {period} apart; resample it"
                ),
            ));
        }
    }
    Ok(())
}

fn count_warmup(automaton: &Automaton, scenario: &Trace, asked: Option<usize>) -> Result<usize> {
    let (rows, predicted) = (scenario.rows(), automaton.variables.predicted());
    let is_measured = |row: &usize| predicted.iter().any(|&id| sample(scenario, id, *row).is_some());
    let filled = (0..rows).rfind(is_measured).map_or(0, |last| last + 1);
    match asked {
        None if filled == rows => Ok(DEFAULT_WARMUP.min(rows.div_ceil(2))),
        None => Ok(filled),
        Some(asked) if asked > rows => {
            Err(scenario.error(format!("a warm-up of {asked} rows is longer than its {rows} rows")))
        }
        Some(asked) if asked > 0 && !(0..asked).any(|row| is_measured(&row)) => {
            Err(scenario.error(format!("no state or output has a value in the warm-up of {asked} rows")))
        }
        Some(asked) => Ok(asked),
    }
}
