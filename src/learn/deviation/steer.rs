//! Keeps a run near the samples, window by window, with pushes that are as small as it can find cheaply.
//!
//! A window is first run with no push. If it strays, a polynomial through its residuals says where it should have
//! ended, and it is run again with the pushes that would take a chain of integrators there. If that fails too, the
//! flow's own response matters at this length, and the window is halved.

use nalgebra::{DMatrix, DVector};

use super::run::{Course, Place, Runner};
use super::{NEAR, Needs, Stretch};
use crate::model::Equation;
use crate::numeric::mean;

/// The rows of the longest window, and of the shortest for each order of the flows. Shorter ones would follow noise.
const LONGEST: usize = 256;
const SHORTEST_AN_ORDER: usize = 8;
/// The root mean square of a window's residuals may be this share of the tolerance, which is 1.5 times the noise.
const TYPICAL: f64 = 1.0 / 3.0;

/// One run of a window.
struct Trial {
    end: Place,
    needs: Needs,
    /// For each state and output, the time of each sample since the window began, and its distance from the run.
    residuals: Vec<Vec<(f64, f64)>>,
    /// The largest root mean square residual, over the most that it may be.
    error: f64,
    is_near: bool,
}

pub(super) fn steer(course: &Course, stretch: &Stretch) -> Needs {
    let (mut runner, mut needs) = (Runner::new(course, stretch), Needs::none(course.automaton));
    let mut place = runner.start();
    let shortest = SHORTEST_AN_ORDER * course.data.depth().max(1);
    let first_rows = shortest.min(stretch.visits[0].1.saturating_sub(place.row));
    align(course, &mut runner, &mut place, first_rows);
    runner.arrive(&mut place, &mut needs);
    let mut length = LONGEST;
    while place.row < stretch.last_row() && needs.signals.iter().all(|distance| distance.is_finite()) {
        // A short remainder joins the window before it.
        let left = stretch.last_row() - place.row;
        let rows = if left < length + shortest { left } else { length };
        let mut best = attempt(course, &mut runner, &place, rows, &[]);
        if !best.is_near {
            let time = &runner.trace.time()[place.row..=place.row + rows];
            // Hidden states are left to run as they do.
            let plan = |equation: &Equation| {
                let signal = course.automaton.variables.signal(equation.target).0;
                let index = course.automaton.accuracy.iter().position(|accuracy| accuracy.signal == signal);
                index
                    .map_or(Vec::new(), |index| moves(time, &best.residuals[index], course.data.order(equation.target)))
            };
            let moves: Vec<_> = course.automaton.modes[0].flow.iter().map(plan).collect();
            let pushed = attempt(course, &mut runner, &place, rows, &moves);
            best = if pushed.is_near || pushed.error < best.error { pushed } else { best };
        }
        if best.is_near || length <= shortest {
            (place, needs, length) = (best.end, needs.with(best.needs), LONGEST.min(2 * length));
        } else {
            length = shortest.max(rows.min(length) / 2);
        }
    }
    needs
}

/// Runs a window. Each equation's `moves` are its pushes in equal parts of the rows.
fn attempt(course: &Course, runner: &mut Runner, from: &Place, rows: usize, moves: &[Vec<f64>]) -> Trial {
    let (accuracy, trace) = (&course.automaton.accuracy, runner.trace);
    let (mut end, mut needs) = (from.clone(), Needs::none(course.automaton));
    let (mut pushes, mut residuals) =
        (vec![0.0; course.automaton.modes[0].flow.len()], vec![Vec::with_capacity(rows); accuracy.len()]);
    for step in 0..rows {
        pushes
            .iter_mut()
            .zip(moves)
            .for_each(|(push, schedule)| *push = schedule.get(step * schedule.len() / rows).copied().unwrap_or(0.0));
        runner.advance(&mut end, &pushes, &mut needs);
        for (residuals, signal_accuracy) in residuals.iter_mut().zip(accuracy) {
            let sample = Some(trace.column(signal_accuracy.signal)[end.row]).filter(|sample| !sample.is_nan());
            residuals.extend(sample.map(|sample| {
                (trace.time()[end.row] - trace.time()[from.row], sample - end.values[signal_accuracy.signal.0])
            }));
        }
    }
    let errors = residuals.iter().zip(accuracy).filter(|(residuals, _)| !residuals.is_empty());
    let errors = errors.map(|(residuals, signal_accuracy)| {
        mean(residuals.iter().map(|(_, gap)| gap * gap)).sqrt() / (TYPICAL * signal_accuracy.tolerance)
    });
    let error = errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max);
    let is_near = error <= 1.0
        && needs
            .signals
            .iter()
            .zip(accuracy)
            .all(|(distance, signal_accuracy)| *distance <= NEAR * signal_accuracy.tolerance);
    Trial { end, needs, residuals, error, is_near }
}

/// Moves the start onto the first samples. It came from a fit of a whole free run, which may lie beside them.
fn align(course: &Course, runner: &mut Runner, place: &mut Place, rows: usize) {
    let (variables, time) = (&course.automaton.variables, runner.trace.time());
    let length = time[place.row + rows] - time[place.row];
    let (before, mut moved) = (attempt(course, runner, place, rows, &[]), place.clone());
    for (accuracy, residuals) in course.automaton.accuracy.iter().zip(&before.residuals) {
        let order = course.data.order(variables.flow_target(accuracy.signal));
        let chain = std::iter::successors(Some(accuracy.signal), |id| variables.derivative(*id));
        for ((id, gap), power) in chain.zip(trend(residuals, order, length, 0.0).iter().flatten()).zip(0..) {
            moved.values[id.0] += gap / length.powi(power);
        }
    }
    if !before.is_near && attempt(course, runner, &moved, rows, &[]).error < before.error {
        *place = moved;
    }
}

/// `x` to the `power`, over its factorial.
fn taylor(x: f64, power: usize) -> f64 {
    (1..=power).fold(1.0, |term, k| term * x / k as f64)
}

/// The value and the derivatives below `order`, at the time `at`, of a polynomial through the residuals.
///
/// Time is counted in `length`s of the window.
fn trend(residuals: &[(f64, f64)], order: usize, length: f64, at: f64) -> Option<DVector<f64>> {
    let basis =
        DMatrix::from_fn(residuals.len(), order + 1, |row, power| taylor(residuals[row].0 / length - at, power));
    let gaps = DVector::from_iterator(residuals.len(), residuals.iter().map(|(_, gap)| *gap));
    let factor = basis.tr_mul(&basis).cholesky().filter(|_| order > 0 && residuals.len() > order + 1)?;
    Some(factor.solve(&basis.tr_mul(&gaps)).rows(0, order).into_owned())
}

/// The `order` pushes that move a chain of so many integrators to where the residuals lead. None if they can't tell.
fn moves(time: &[f64], residuals: &[(f64, f64)], order: usize) -> Vec<f64> {
    let (rows, end) = (time.len() - 1, time[time.len() - 1]);
    let length = end - time[0];
    let left = |part: usize| (end - time[(part * rows).div_ceil(order)]) / length;
    let effect = |derivative: usize, part: usize| {
        taylor(left(part), order - derivative) - taylor(left(part + 1), order - derivative)
    };
    let pushes = trend(residuals, order, length, 1.0)
        .and_then(|target| DMatrix::from_fn(order, order, effect).lu().solve(&target));
    let pushes: Vec<f64> = pushes.iter().flatten().map(|push| push / length.powi(order as i32)).collect();
    if pushes.iter().all(|push| push.is_finite()) { pushes } else { Vec::new() }
}
