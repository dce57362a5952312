//! The orders of the flows in a drafted spec.

use crate::expr::VarId;
use crate::learn::learn;
use crate::model::{Accuracy, Variables};
use crate::numeric::median;
use crate::{Spec, Trace};

/// Orders are found on this many rows, and for at most this many states and modes, so that the answer comes soon.
const ROWS_FOR_ORDERS: usize = 2000;
const STATES_FOR_ORDERS: usize = 4;
const MODES_FOR_ORDERS: usize = 4;

/// First-order flows whose free run errs by at most this multiple of the noise leave nothing for higher orders.
const ONLY_NOISE: f64 = 1.2;

/// Those rows end where a logger paused or its clock was set: at a step of this many typical ones.
const LONGEST_STEP: f64 = 1000.0;

/// The order of each state in the spec `text`, as the learner finds it on the start of a trace read by `assumed`.
pub(super) fn find_orders(text: &str, assumed: &Spec, trace: &Trace) -> Option<Vec<usize>> {
    let spec = Spec { modes: 1..=MODES_FOR_ORDERS, ..Spec::parse(text, "").ok()? };
    let states = Some(spec.variables.predicted()).filter(|states| states.len() <= STATES_FOR_ORDERS)?;
    let steps: Vec<_> = trace.time().windows(2).take(ROWS_FOR_ORDERS - 1).map(|pair| pair[1] - pair[0]).collect();
    let longest = LONGEST_STEP * median(steps.iter().copied()).unwrap_or(0.0);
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
