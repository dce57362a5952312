//! Difference equations in a form that keeps its digits in `f32`.
//!
//! A slow signal has terms that nearly cancel, as in `1.9753*x[k-1] - 0.9753*x[k-2]`, so rounding them moves its poles.
//! Written as `x[k-1] + 0.9753*(x[k-1] - x[k-2])`, each coefficient keeps its relative precision. This is the delta form
//! of Middleton and Goodwin.

use crate::expr::{Expr, VarId};
use crate::model::{Equation, Role, Variables};

/// A signal is slow if the coefficients of its past samples add up to more than this.
const SLOW: f64 = 0.5;
/// Coefficients cancel if their sum is less than this share of the sum of their sizes.
const CANCELS: f64 = 0.1;
/// The highest difference. Each order doubles the length of a term.
const HIGHEST: usize = 4;

/// The variable that stands for what rounding has left out of a sample.
pub(super) fn residue(variables: &Variables, sample: VarId) -> VarId {
    VarId(variables.count() + sample.0)
}

/// For the equation of a slow state: its last sample, and the change from that. The change also reads [`residue`]s.
pub(super) fn as_change(variables: &Variables, equation: &Equation) -> Option<(VarId, Expr)> {
    let last = variables.past(equation.target)?;
    let mut terms = equation.value.simplified().terms();
    let samples = terms.iter().filter_map(|(coefficient, term)| match term {
        Expr::Var(id) if variables[variables.signal(*id).0].role == Role::State => Some((*coefficient, *id)),
        _ => None,
    });
    let samples: Vec<_> = samples.collect();
    let feedback = samples.iter().filter(|(_, id)| variables.signal(*id).0 == equation.target);
    if feedback.map(|(coefficient, _)| coefficient).sum::<f64>() <= SLOW {
        return None;
    }
    terms.push((-1.0, Expr::Var(last)));
    let residues = samples.into_iter().map(|(coefficient, id)| (coefficient, Expr::Var(residue(variables, id))));
    let differences = series(variables, &terms).into_iter().flat_map(|series| differenced(series, HIGHEST));
    Some((last, Expr::weighted_sum(differences.chain(residues))))
}

/// The terms in groups that are one function at successive rows, newest first. A row that has none gets a 0.
fn series(variables: &Variables, terms: &[(f64, Expr)]) -> Vec<Vec<(f64, Expr)>> {
    let past: Vec<_> = variables.iter().map(|(id, _)| variables.past(id)).collect();
    let earlier = |term: &Expr| {
        let read = term.variables();
        let has_past = !read.is_empty() && read.iter().all(|id| past[id.0].is_some());
        has_past.then(|| term.substitute(&|id| past[id.0].map(Expr::Var)))
    };
    let mut left = terms.to_vec();
    // A past sample comes after the sample that it follows, so this puts the newest of each group first.
    left.sort_by_cached_key(|(_, term)| term.variables().iter().map(|id| id.0).sum::<usize>());
    let mut groups = Vec::new();
    while let Some((_, newest)) = left.first().cloned() {
        let take = |term: Expr| (left.extract_if(.., |each| each.1 == term).map(|each| each.0).sum::<f64>(), term);
        let mut group: Vec<_> = std::iter::successors(Some(newest), earlier).map(take).collect();
        group.truncate(group.iter().rposition(|(coefficient, _)| *coefficient != 0.0).map_or(0, |last| last + 1));
        groups.push(group);
    }
    groups
}

/// Summation by parts, for as long as the coefficients cancel: `a*f + b*g` is `(a + b)*f + b*(g - f)`.
fn differenced(series: Vec<(f64, Expr)>, orders: usize) -> Vec<(f64, Expr)> {
    let tail = |from: usize| series[from..].iter().map(|(coefficient, _)| coefficient).sum::<f64>();
    let size: f64 = series.iter().map(|(coefficient, _)| coefficient.abs()).sum();
    if orders == 0 || tail(0).abs() >= CANCELS * size {
        return series;
    }
    let steps = (1..series.len()).map(|row| (tail(row), series[row].1.clone() - series[row - 1].1.clone()));
    [vec![(tail(0), series[0].1.clone())], differenced(steps.collect(), orders - 1)].concat()
}
