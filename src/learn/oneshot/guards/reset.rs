//! Fits the affine reset of an edge, and the instants of switches at which every variable jumps.

use nalgebra::DMatrix;

use super::evidence::Evidence;
use crate::expr::{Expr, VarId};
use crate::learn::oneshot::linear::price;
use crate::learn::oneshot::regressor::Formula;
use crate::learn::oneshot::switches::{Switch, Visit};
use crate::model::{Clause, Equation, Timing};
use crate::numeric::decimal::snapped;
use crate::numeric::least_squares::{Factor, Solution};
use crate::numeric::{SIGMA_PER_MEDIAN, crossing, extremes, least_by, median};

/// A variable is reset if it jumps at this share of an edge's switches.
const JUMPING_SHARE: f64 = 0.4;
/// A term must remove this much squared error: that of four standard deviations.
const TERM: f64 = 16.0;
/// Resets are affine in the state, unless an input explains this many times more than that.
const INPUT: f64 = 4.0;
/// A switch this many standard deviations from the fit was misplaced, and is left out.
const STRAY: f64 = 5.0;

/// The states on both sides of a switch.
pub(super) struct Jump<'a> {
    switch: &'a Switch,
    before: Vec<f64>,
    after: Vec<f64>,
}

impl<'a> Jump<'a> {
    /// The exit of `visit`. Where its instant is open, it is that at which the trigger of `clause` is crossed.
    pub fn new(evidence: &Evidence<'a>, visit: usize, clause: &Clause) -> Option<Self> {
        let switch = evidence.found.visits[visit].exit.as_ref()?;
        let mut time = switch.time;
        if evidence.timing == Timing::Continuous && !switch.located && switch.jumps.contains(&true) {
            let excess =
                |time: f64| clause[0].value.eval(&evidence.state(visit, switch, 0, time)) - clause[0].threshold;
            time = crossing(switch.earliest, switch.latest, excess).unwrap_or(time);
        }
        let (before, after) = (evidence.state(visit, switch, 0, time), evidence.state(visit, switch, 1, time));
        let finite = evidence
            .problem
            .data
            .variables()
            .memory()
            .iter()
            .all(|id| before[id.0].is_finite() && after[id.0].is_finite());
        finite.then_some(Self { switch, before, after })
    }

    /// The standard deviation of the change in memory variable number `index`.
    fn sigma(&self, index: usize) -> f64 {
        self.switch.anchors.iter().map(|anchor| anchor.variances[index]).sum::<f64>().sqrt()
    }
}

/// The reset that explains `jumps`, and its description length in squared standard deviations.
pub(super) fn fit(evidence: &Evidence, jumps: &[Jump]) -> (Vec<Equation>, f64) {
    let memory = evidence.problem.data.variables().memory();
    let jumping = |&i: &usize| {
        // The variances of exact states are cautious, so a smaller jump is worth a fit. Its terms must still pay.
        let is_apart = |jump: &Jump| (jump.after[memory[i].0] - jump.before[memory[i].0]).abs() > jump.sigma(i);
        let count =
            jumps.iter().filter(|jump| jump.switch.jumps[i] || (evidence.problem.is_exact() && is_apart(jump))).count();
        count as f64 > JUMPING_SHARE * jumps.len() as f64
    };
    let fits = (0..memory.len()).filter(jumping).filter_map(|i| assignment(evidence, jumps, &memory, i));
    let (equations, lengths): (Vec<Equation>, Vec<f64>) = fits.unzip();
    (
        equations.into_iter().filter(|equation| equation.value != Expr::Var(equation.target)).collect(),
        lengths.iter().sum(),
    )
}

/// The weighted problem for one variable: a column for each term, then the new value, then its change.
fn problem(jumps: &[&Jump], terms: &[Expr], id: VarId, index: usize) -> DMatrix<f64> {
    DMatrix::from_fn(jumps.len(), terms.len() + 2, |row, column| {
        let Jump { before, after, .. } = jumps[row];
        let value = terms.get(column).map_or(after[id.0], |term| term.eval(before))
            - if column > terms.len() { before[id.0] } else { 0.0 };
        value / jumps[row].sigma(index)
    })
}

fn state_terms(memory: &[VarId]) -> Vec<Expr> {
    std::iter::once(Expr::Const(1.0)).chain(memory.iter().copied().map(Expr::Var)).collect()
}

/// How badly the best affine reset of every variable explains `jumps`. `None` if they are too few to tell.
pub(super) fn misfit(evidence: &Evidence, jumps: &[Jump]) -> Option<f64> {
    let memory = evidence.problem.data.variables().memory();
    let (terms, jumps) = (state_terms(&memory), jumps.iter().collect::<Vec<_>>());
    let of = |(index, id): (usize, &VarId)| {
        Factor::of(problem(&jumps, &terms, *id, index)).solve_all(terms.len(), terms.len()).residual
    };
    (jumps.len() > terms.len()).then(|| memory.iter().enumerate().map(of).sum())
}

fn assignment(evidence: &Evidence, jumps: &[Jump], memory: &[VarId], index: usize) -> Option<(Equation, f64)> {
    let (variables, id) = (evidence.problem.data.variables(), memory[index]);
    let mut terms = state_terms(memory);
    let mut prices: Vec<f64> = terms.iter().map(|term| TERM * price(variables, id, term)).collect();
    terms.extend(variables.inputs().into_iter().map(Expr::Var));
    prices.resize(terms.len(), TERM * INPUT);
    let all: Vec<&Jump> = jumps.iter().collect();
    let matrix = problem(&all, &terms, id, index);
    let misses = |(fit, changes, _): &(Solution, bool, f64)| -> Vec<f64> {
        let fitted = matrix.columns(0, terms.len()) * nalgebra::DVector::from_column_slice(&fit.coefficients);
        (matrix.column(terms.len() + usize::from(*changes)) - fitted).iter().map(|miss| miss.abs()).collect()
    };
    let first = sparse(matrix.clone(), &prices)?;
    let limit = STRAY * (SIGMA_PER_MEDIAN * median(misses(&first))?).max(1.0);
    let kept: Vec<&Jump> =
        all.iter().zip(misses(&first)).filter(|(_, miss)| *miss <= limit).map(|(jump, _)| *jump).collect();
    let best = if kept.len() < all.len() { sparse(problem(&kept, &terms, id, index), &prices)? } else { first };
    let length = misses(&best).iter().map(|miss| TERM * (miss * miss / TERM).ln_1p()).sum::<f64>()
        + TERM * best.0.support().len() as f64;
    let (mut fit, changes, sigma) = best;
    fit.coefficients[1 + index] += f64::from(changes);
    let short = |i: usize| {
        if evidence.problem.is_exact() { snapped(fit.coefficients[i], fit.errors[i]) } else { fit.coefficients[i] }
    };
    let used: Vec<usize> = fit.support().into_iter().filter(|&i| short(i) != 0.0).collect();
    let formula = Formula {
        terms: used.iter().map(|&i| (short(i), terms[i].clone())).collect(),
        errors: used.iter().map(|&i| fit.errors[i] * sigma).collect(),
    };
    Some((formula.equation(id), length))
}

/// The sparsest fit of the new value or of its change, which of the two, and the residual's standard deviation.
fn sparse(matrix: DMatrix<f64>, prices: &[f64]) -> Option<(Solution, bool, f64)> {
    let (rows, count) = (matrix.nrows(), prices.len());
    let factor = Factor::of(matrix);
    let dense = factor.solve_all(count, count);
    let mut variance = if rows > dense.support().len() {
        (dense.residual / (rows - dense.support().len()) as f64).max(1.0)
    } else {
        1.0
    };
    loop {
        let prices: Vec<f64> = prices.iter().map(|price| price * variance).collect();
        let fits = [false, true].map(|changes| (factor.solve_sparse(&prices, count + usize::from(changes)), changes));
        // In a tie, `v := -65` reads better than `v := v - 95`.
        let total = |(fit, changes): &(Solution, bool)| {
            fit.residual + fit.support().iter().map(|&i| prices[i]).sum::<f64>() + variance * f64::from(*changes)
        };
        let (fit, changes) = least_by(fits, total)?;
        // Few switches support few terms, however exactly more would fit.
        if fit.support().len() <= rows.div_ceil(2) {
            let sigma = (fit.residual / (rows - fit.support().len()).max(1) as f64).sqrt();
            return Some((fit, changes, sigma));
        }
        variance *= TERM;
    }
}

/// Makes `reset` stop each state that rests in `mode`, whose flow would otherwise keep the speed it arrives with.
///
/// Noise may hide that jump at every single switch. Exact rows show it wherever there is one.
pub(super) fn stop_at_rest(evidence: &Evidence, mode: usize, reset: &mut Vec<Equation>) {
    /// A state rests if no visit moves it by more than this share of its range.
    const STILL: f64 = 0.02;
    let (problem, found, variables) = (evidence.problem, evidence.found, evidence.problem.data.variables());
    for signal in variables.predicted().into_iter().filter(|_| !problem.is_exact()) {
        let drift = |visit: &Visit| {
            let (low, high) = extremes(problem.grid.values[signal.0][problem.core(&visit.samples)].iter().copied());
            high - low
        };
        if found
            .visits
            .iter()
            .filter(|visit| visit.mode == mode)
            .all(|visit| drift(visit) < STILL * problem.grid.sizes[signal.0])
        {
            for derivative in std::iter::successors(variables.derivative(signal), |&id| variables.derivative(id)) {
                reset.retain(|equation| equation.target != derivative);
                reset.push(Equation::new(derivative, Expr::Const(0.0)));
            }
        }
    }
}
