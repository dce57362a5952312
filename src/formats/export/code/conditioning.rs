//! Refuses a model that `f32` can't hold. Each mode is judged alone, since rounding may rightly move a switch.

use nalgebra::{DMatrix, DVector};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::differences::{as_change, residue};
use super::stiff::{jacobian, slopes_at, typical_points};
use crate::Automaton;
use crate::expr::{Expr, VarId, number, rounded};
use crate::model::{ModeId, Role, Timing, Variables};

/// The error that rounding may cause, as a share of a signal's range. A plot does not show it.
const ALLOWED: f64 = 1e-3;
/// A signal whose range is less than this share of its size is a constant.
const CONSTANT: f64 = 1e-9;
/// Difference equations are tried for the model's horizon, or until they have computed this many operations.
const MOST_OPERATIONS: f64 = 4e6;
/// In that trial each input steps once in about this many rows, so that slow signals have time to drift.
const ROWS_A_STEP: u32 = 50;
/// A chaotic flow may stray this many times as far as a change in the last digit of its start takes it.
const CHAOS: f64 = 100.0;

/// Why `f32` would give wrong results.
type Check = Result<(), String>;

pub(super) fn check(automaton: &Automaton) -> Check {
    check_time(automaton, automaton.start.values[Variables::TIME.0])?;
    for id in automaton.variables.predicted() {
        let size = automaton.seen(id).map_or(0.0, |seen| seen.low.abs().max(seen.high.abs()));
        require(automaton, id, 0.5 * f64::from(f32::EPSILON) * size, 0.0)?;
    }
    automaton.modes.iter().enumerate().try_for_each(|(index, mode)| {
        let flow = if automaton.timing == Timing::Discrete { check_rows } else { check_rates };
        let checked = check_outputs(automaton, ModeId(index)).and_then(|()| flow(automaton, ModeId(index)));
        checked.map_err(|cause| format!("in mode {}, {cause}", mode.name))
    })
}

/// Checks the time at which a run starts.
pub(super) fn check_time(automaton: &Automaton, start: f64) -> Check {
    if automaton.reads(Variables::TIME) && f64::from(f32::EPSILON) * start.abs() > automaton.period {
        return Err(format!("the model reads time, and near {} an f32 can't tell periods apart", number(start)));
    }
    Ok(())
}

/// Fails if an error in a variable is more than its noise and more than is allowed of its range, or of `reach` if that
/// is larger.
fn require(automaton: &Automaton, id: VarId, error: f64, reach: f64) -> Check {
    let range = automaton.seen(id).map_or(automaton.start.values[id.0].abs(), |seen| {
        if seen.high - seen.low > CONSTANT * seen.high.abs() { seen.high - seen.low } else { seen.high.abs() }
    });
    let noise = automaton.accuracy.iter().find(|accuracy| accuracy.signal == id).map_or(0.0, |accuracy| accuracy.noise);
    let range = range.max(reach);
    if range > 0.0 && error > noise.max(ALLOWED * range) {
        let (name, [error, range]) = (&automaton.variables[id].name, [error, range].map(|x| number(rounded(x, 2))));
        return Err(format!("rounding to f32 puts `{name}` off by about {error} in a range of {range}"));
    }
    Ok(())
}

fn single(x: f64) -> f64 {
    f64::from(x as f32)
}

/// The value as `f32` computes it.
fn eval_single(expr: &Expr, values: &[f64]) -> f64 {
    single(match expr {
        Expr::Neg(a) => -eval_single(a, values),
        Expr::Binary(op, a, b) => op.apply(eval_single(a, values), eval_single(b, values)),
        Expr::Pow(a, exponent) => eval_single(a, values).powf(*exponent),
        Expr::Call(func, a) => func.apply(eval_single(a, values)),
        leaf => leaf.eval(values),
    })
}

fn check_outputs(automaton: &Automaton, mode: ModeId) -> Check {
    let outputs =
        automaton.modes[mode.0].flow.iter().filter(|each| automaton.variables[each.target].role == Role::Output);
    for equation in outputs.filter(|each| automaton.seen(each.target).is_some()) {
        for at in typical_points(automaton, mode) {
            let exact = equation.value.eval(&at);
            let error = (eval_single(&equation.value, &at) - exact).abs();
            require(automaton, equation.target, error, ALLOWED * exact.abs())?;
        }
    }
    Ok(())
}

/// Rounded constants put a lasting error into each rate. One implicit Euler step over the horizon shows how far that
/// takes the states: a fast one forgets it, and a slow one adds it up.
fn check_rates(automaton: &Automaton, mode: ModeId) -> Check {
    let (rates, jacobian) = (automaton.rates(mode), jacobian(automaton, mode));
    let states = rates.len();
    for at in typical_points(automaton, mode).into_iter().filter(|_| states > 0) {
        let exact = DVector::from_fn(states, |row, _| rates[row].1.eval(&at));
        let round = |rate: &Expr| rate.map_leaves(&mut |leaf| Expr::Const(single(leaf.eval(&at)))).eval(&[]);
        let error = DVector::from_fn(states, |row, _| round(&rates[row].1) - exact[row]);
        let step = (DMatrix::identity(states, states) / automaton.horizon - slopes_at(&jacobian, states, &at)).lu();
        let (Some(error), Some(reach)) = (step.solve(&error), step.solve(&exact)) else { continue };
        for (row, (id, _)) in
            rates.iter().enumerate().filter(|(_, (id, _))| automaton.variables[*id].role == Role::State)
        {
            require(automaton, *id, error[row].abs(), reach[row].abs())?;
        }
    }
    Ok(())
}

/// Runs a mode's difference equations as the generated code does and in `f64`, with inputs that step at random.
fn check_rows(automaton: &Automaton, mode: ModeId) -> Check {
    let (variables, count) = (&automaton.variables, automaton.variables.count());
    let flow = automaton.modes[mode.0].flow.iter().filter(|equation| variables[equation.target].role == Role::State);
    let flow: Vec<_> = flow.map(|equation| (equation, as_change(variables, equation))).collect();
    let size = count + flow.iter().map(|(equation, _)| equation.value.size()).sum::<usize>();
    let rows = (automaton.horizon / automaton.period).min(MOST_OPERATIONS / (size * automaton.modes.len()) as f64);

    // The run in `f64`, that from a start with another last digit, and that in `f32`. Residues follow the variables.
    let start = |change: fn(f64) -> f64| automaton.start.values.iter().map(move |x| change(*x)).chain(vec![0.0; count]);
    let changes: [fn(f64) -> f64; 3] = [|x| x, |x| x * (1.0 + f64::from(f32::EPSILON)), single];
    let mut runs: [Vec<f64>; 3] = changes.map(|change| start(change).collect());
    for id in variables.memory().into_iter().chain(variables.predicted()) {
        runs[2][count + id.0] = runs[0][id.0] - runs[2][id.0];
    }
    let (mut random, mut done) = (ChaCha8Rng::seed_from_u64(0), 0.0);
    // For each equation: the squared errors of the last two runs, and how far the first has moved.
    let mut sums = vec![[0.0_f64; 3]; flow.len()];
    while done < rows {
        begin_row(automaton, &mut runs, &mut random);
        for (equation, change) in &flow {
            let (target, [exact, nudged, rounded]) = (equation.target, &mut runs);
            (exact[target.0], nudged[target.0]) = (equation.value.eval(exact), equation.value.eval(nudged));
            (rounded[target.0], rounded[residue(variables, target).0]) = match change {
                Some((last, change)) => {
                    let (last, change) = (rounded[last.0], eval_single(change, rounded));
                    (single(last + change), single(change - (single(last + change) - last)))
                }
                None => (eval_single(&equation.value, rounded), 0.0),
            };
        }
        // An unstable mode is left, or else it takes any run to infinity.
        if flow.iter().any(|(equation, _)| is_far_out(automaton, equation.target, runs[0][equation.target.0])) {
            break;
        }
        for (sum, (equation, _)) in sums.iter_mut().zip(&flow) {
            let [exact, nudged, rounded] = runs.each_ref().map(|run| run[equation.target.0]);
            let moved = (exact - automaton.start.values[equation.target.0]).abs();
            *sum = [sum[0] + (nudged - exact).powi(2), sum[1] + (rounded - exact).powi(2), sum[2].max(moved)];
        }
        done += 1.0;
    }
    sums.iter().zip(&flow).try_for_each(|([nudged, rounded, reach], (equation, _))| {
        let error = if rounded.is_nan() { f64::INFINITY } else { (rounded / done.max(1.0)).sqrt() };
        if *rounded <= CHAOS * CHAOS * nudged { Ok(()) } else { require(automaton, equation.target, error, *reach) }
    })
}

/// Moves the samples of each run into the past, advances its clocks, and now and then steps an input.
fn begin_row(automaton: &Automaton, runs: &mut [Vec<f64>], random: &mut ChaCha8Rng) {
    let variables = &automaton.variables;
    for id in (0..variables.count()).rev().map(VarId) {
        match variables[id].role {
            Role::Time | Role::Dwell => runs.iter_mut().for_each(|run| run[id.0] += automaton.period),
            Role::Past { of } => runs.iter_mut().for_each(|run| {
                (run[id.0], run[residue(variables, id).0]) = (run[of.0], run[residue(variables, of).0]);
            }),
            Role::Input { .. } | Role::Delayed { .. } if random.random_ratio(1, ROWS_A_STEP) => {
                let share = random.random::<f64>();
                let seen = automaton.seen(id).map(|seen| (1.0 - share) * seen.low + share * seen.high);
                runs.iter_mut().for_each(|run| run[id.0] = single(seen.unwrap_or(run[id.0])));
            }
            _ => {}
        }
    }
}

/// Whether a value lies further outside what a variable has seen than that is wide.
fn is_far_out(automaton: &Automaton, id: VarId, value: f64) -> bool {
    let outside = |low: f64, high: f64| (low - value).max(value - high) > high - low;
    !(value as f32).is_finite() || automaton.seen(id).is_some_and(|seen| outside(seen.low, seen.high))
}
