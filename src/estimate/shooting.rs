//! Multiple shooting: runs of a model over intervals of the traces, each from a start of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use nalgebra::DMatrix;

use crate::expr::VarId;
use crate::model::{Timing, Variables};
use crate::numeric::solver::{Blocks, Prior};
use crate::simulate::{Code, RunState, Simulator, TOLERANCE};
use crate::{Automaton, Trace};

/// A ball that rests on the floor takes about this many steps a row. Any flow that the rows show takes fewer.
pub(crate) const STEPS_A_ROW: usize = 50;

/// A model that is compiled once, and then run at any values of its parameters.
pub(crate) struct Engine<'a> {
    pub automaton: &'a Automaton,
    /// The measured states and outputs.
    pub signals: Vec<VarId>,
    /// The range of each variable.
    pub sizes: Vec<f64>,
    /// The states that begin each trace at the model's start. All others are estimated.
    pub known: Vec<VarId>,
    /// The work of its fits so far: evaluations of the rates, and rows of sensitivities, each times their size.
    pub work: AtomicUsize,
    /// Its code for each set of parameters that were 0.
    codes: Mutex<Vec<(Vec<bool>, Arc<Code<'a>>)>>,
}

/// How runs are made.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub tolerance: f64,
    pub steps_a_row: usize,
    /// A period in place of the model's, for a search that can't afford short pauses.
    pub period: Option<f64>,
    pub follows_edges: bool,
}

impl Settings {
    /// As `simulate` runs a model.
    pub const EXACT: Self = Self { tolerance: TOLERANCE, steps_a_row: usize::MAX, period: None, follows_edges: true };

    /// Runs whose error is lost in noise of this share of a signal's range.
    pub fn for_noise(share: f64) -> Self {
        /// The error in one step is this share of the noise, and no less or more than these shares of a range.
        const OF_NOISE: f64 = 1e-3;
        const TOLERANCES: [f64; 2] = [1e-7, 1e-5];
        Self {
            tolerance: (OF_NOISE * share).clamp(TOLERANCES[0], TOLERANCES[1]),
            steps_a_row: STEPS_A_ROW,
            ..Self::EXACT
        }
    }

    /// The same for the last steps of a fit, whose runs must be those of `simulate`.
    pub fn fine(self) -> Self {
        /// Steps may err by this share of what is allowed in the search, and a run take that many times more.
        const FINER: f64 = 0.01;
        const MORE_STEPS: usize = 20;
        Self { tolerance: FINER * self.tolerance, steps_a_row: MORE_STEPS * STEPS_A_ROW, period: None, ..self }
    }

    /// The same with cheap chattering, for rows this far apart.
    pub fn rough(self, interval: f64) -> Self {
        /// A pause then lasts nearly half a row, and chattering takes fewer than that many steps a row.
        const ROWS_A_PERIOD: f64 = 4.0;
        const ROUGH_STEPS_A_ROW: usize = 12;
        Self { period: Some(ROWS_A_PERIOD * interval), steps_a_row: ROUGH_STEPS_A_ROW, ..self }
    }
}

impl<'a> Engine<'a> {
    pub fn new(automaton: &'a Automaton, sizes: Vec<f64>) -> Self {
        Self {
            automaton,
            signals: automaton.variables.measured(),
            sizes,
            known: Vec::new(),
            work: AtomicUsize::new(0),
            codes: Mutex::default(),
        }
    }

    /// A simulator at these `values`. Terms whose parameter is 0, and not `free`, are left out.
    pub fn simulator(&self, values: &[f64], free: &[usize], settings: Settings) -> Simulator<'a> {
        let zeros: Vec<bool> = (0..values.len()).map(|index| values[index] == 0.0 && !free.contains(&index)).collect();
        let mut codes = self.codes.lock().expect("no thread panics with the lock");
        let known = codes.iter().find(|(known, _)| *known == zeros).map(|(_, code)| code.clone());
        let code = known.unwrap_or_else(|| {
            let code = Arc::new(Code::new(self.automaton, |index| zeros[index]));
            codes.push((zeros, code.clone()));
            code
        });
        drop(codes);
        let mut simulator = Simulator::at(code, values);
        simulator.set_tolerance(settings.tolerance);
        simulator.follow_edges(settings.follows_edges);
        match settings.period {
            Some(period) if self.automaton.timing == Timing::Continuous => {
                simulator.set_period(period);
                simulator.limit_steps(settings.steps_a_row);
            }
            _ => simulator.limit_steps(settings.steps_a_row.max(STEPS_A_ROW)),
        }
        simulator
    }
}

/// A value of an interval's start that a fit chooses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Unknown {
    pub id: VarId,
    pub prior: Option<Prior>,
}

/// Rows of one trace that one run covers.
#[derive(Debug, Clone)]
pub(crate) struct Interval {
    pub trace: usize,
    /// The row at which `state` stands, and the last row.
    pub row: usize,
    pub last: usize,
    /// The start. Its `unknowns` are first guesses.
    pub state: RunState,
    pub unknowns: Vec<Unknown>,
    /// Whether the run is held against the measurements only from the row after `row`.
    pub skips_first: bool,
    /// The factor on its residuals.
    pub weight: f64,
}

impl Interval {
    /// The first row that is held against the measurements.
    pub fn first(&self) -> usize {
        self.row + usize::from(self.skips_first)
    }

    pub fn rows(&self) -> usize {
        self.last + 1 - self.first()
    }

    /// The values of the unknowns in `state`.
    pub fn start(&self) -> Vec<f64> {
        self.unknowns.iter().map(|unknown| self.state.values[unknown.id.0]).collect()
    }

    /// The start with these values for the unknowns.
    pub fn state_at(&self, start: &[f64]) -> RunState {
        let mut state = self.state.clone();
        self.unknowns.iter().zip(start).for_each(|(unknown, value)| state.values[unknown.id.0] = *value);
        state
    }

    /// Runs from `start`, and hands on each row from the first. Gives the state at the last, unless the run diverges.
    pub fn run<'a>(
        &self,
        simulator: &mut Simulator<'a>,
        trace: &Trace,
        start: &[f64],
        mut on_row: impl FnMut(usize, &RunState, &Simulator<'a>),
    ) -> Option<RunState> {
        let mut state = self.state_at(start);
        if !self.skips_first {
            simulator.settle(&mut state, trace, self.row).ok()?;
            on_row(self.row, &state, simulator);
        }
        simulator.run(&mut state, trace, self.row, self.last, on_row).ok().map(|()| state)
    }
}

/// A sample that a run should meet, or NaN. Of two rows at one instant, a run of differential equations gives only one.
#[inline]
pub(crate) fn measured(timing: Timing, trace: &Trace, id: VarId, row: usize) -> f64 {
    let time = trace.column(Variables::TIME);
    let repeats = [row.wrapping_sub(1), row + 1].iter().any(|&other| time.get(other) == Some(&time[row]));
    if repeats && timing != Timing::Discrete {
        f64::NAN
    } else {
        trace.column(id).get(row).copied().unwrap_or(f64::NAN)
    }
}

/// The least-squares problem of some intervals.
pub(crate) struct Shooting<'e, 'a> {
    pub engine: &'e Engine<'a>,
    pub traces: &'e [Trace],
    pub intervals: Vec<Interval>,
    pub settings: Settings,
}

/// A simulator, and the parameters that it differentiates by, if it does.
pub(crate) struct Runner<'a> {
    pub simulator: Simulator<'a>,
    free: Option<Vec<usize>>,
    /// Where the latest run ended, unless it diverged.
    pub end: Option<RunState>,
}

impl Shooting<'_, '_> {
    /// The first guesses at the starts.
    pub fn starts(&self) -> Vec<Vec<f64>> {
        self.intervals.iter().map(Interval::start).collect()
    }
}

impl<'a> Blocks for Shooting<'_, 'a> {
    type Runner = Runner<'a>;

    fn runner(&self, parameters: &[f64], free: Option<&[usize]>) -> Runner<'a> {
        let simulator = self.engine.simulator(parameters, free.unwrap_or_default(), self.settings);
        Runner { simulator, free: free.map(<[usize]>::to_vec), end: None }
    }

    fn run(&self, Runner { simulator, free, end }: &mut Runner<'a>, block: usize, start: &[f64]) -> DMatrix<f64> {
        let (interval, signals, timing) = (&self.intervals[block], &self.engine.signals, self.engine.automaton.timing);
        let (trace, rows) = (&self.traces[interval.trace], interval.rows() * signals.len());
        let width = free.as_ref().map_or(0, |free| start.len() + free.len());
        if let Some(free) = free {
            let ids: Vec<VarId> = interval.unknowns.iter().map(|unknown| unknown.id).collect();
            simulator.differentiate(&ids, free, &self.engine.sizes);
        }
        let before = simulator.evaluations();
        let (mut entries, mut at) = (vec![0.0; rows * (width + 1)], 0);
        *end = interval.run(simulator, trace, start, |row, state, simulator| {
            for id in signals {
                let sample = measured(timing, trace, *id, row);
                if !sample.is_nan() {
                    let values = simulator.sensitivities(*id).iter().copied().chain([sample - state.values[id.0]]);
                    values.enumerate().for_each(|(column, x)| entries[column * rows + at] = interval.weight * x);
                }
                at += 1;
            }
        });
        let work = (simulator.evaluations() - before + interval.rows() * (1 + width / 2))
            * self.engine.automaton.variables.count();
        self.engine.work.fetch_add(work, Ordering::Relaxed);
        entries[width * rows + at..].fill(f64::NAN);
        DMatrix::from_vec(rows, width + 1, entries)
    }

    fn prior(&self, block: usize, index: usize) -> Option<Prior> {
        self.intervals[block].unknowns[index].prior
    }
}
