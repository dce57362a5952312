//! Inequalities in a form in which they can be compared.

use crate::expr::{Expr, Parameter, VarId};
use crate::model::{Bounds, Comparison, Inequality};

/// The share by which [`variants`] moves a parameter: far above rounding, and below any gap between two thresholds.
const NUDGE: f64 = 1e-7;

/// An expression without parameters: at their present values and, if it reads any, with all a little up and down.
///
/// What holds for each variant does not rest on a parameter that happens to be 0 or to equal another.
pub(crate) fn variants(expr: &Expr) -> Vec<Expr> {
    let directions: &[f64] = if expr.parameters().is_empty() { &[0.0] } else { &[0.0, 1.0, -1.0] };
    let at = |direction: &f64| expr.substitute_parameters(&|each| Some(Expr::Const(nudged(each, *direction))));
    directions.iter().map(at).collect()
}

fn nudged(parameter: &Parameter, direction: f64) -> f64 {
    // Each name has a step of its own, so that equal values part.
    let weight = 1.0 + 0.5 * parameter.name.bytes().fold(0.0, |hash: f64, byte| (3.0 * hash + f64::from(byte)).sin());
    let size = if parameter.value == 0.0 { 1.0 } else { parameter.value.abs() };
    (parameter.value + direction * NUDGE * weight * size).max(parameter.low).min(parameter.high)
}

/// An inequality with its normal form, in which `x - y > 1` and `2*y - 2*x < 3` bound the same value.
///
/// Thresholds that read parameters are ordered by their present values, unless those are equal by chance.
#[derive(Debug, Clone)]
pub(crate) struct Literal {
    pub(crate) inequality: Inequality,
    /// One for each of the [`variants`].
    normals: Vec<Inequality>,
    /// How far the normal form's threshold moves as each of some parameters goes to its two bounds.
    reach: Vec<(String, [f64; 2])>,
}

impl Literal {
    pub(crate) fn new(inequality: Inequality) -> Self {
        let mut normals: Vec<_> = variants(&inequality.value).iter().map(|value| normal(value, &inequality)).collect();
        if normals.iter().any(|normal| normal.threshold.is_nan()) {
            normals.truncate(1);
        }
        Self { inequality, normals, reach: Vec::new() }
    }

    /// Like [`Self::new`], but two such have no order if free parameters can swap them without leaving their bounds.
    pub(crate) fn within_bounds(inequality: Inequality) -> Self {
        let literal = Self::new(inequality);
        let (Inequality { value, .. }, present) = (&literal.inequality, &literal.normals[0]);
        let reach_of = |parameter: &Parameter| {
            let shift = |bound: f64| {
                let moved =
                    value.substitute_parameters(&|each| (each.name == parameter.name).then_some(Expr::Const(bound)));
                let moved = normal(&moved.bind(), &literal.inequality);
                let is_parallel = (&moved.value, moved.comparison) == (&present.value, present.comparison);
                Some(moved.threshold - present.threshold)
                    .filter(|shift| is_parallel && shift.is_finite())
                    .unwrap_or(0.0)
            };
            (parameter.name.clone(), [parameter.low, parameter.high].map(shift))
        };
        let movable = value.parameters().into_iter().filter(|parameter| parameter.is_bounded() && !parameter.fixed);
        Self { reach: movable.map(|parameter| reach_of(parameter)).collect(), ..literal }
    }

    fn map(&self, change: impl Fn(&Inequality) -> Inequality) -> Self {
        let normals = self.normals.iter().map(&change).collect();
        Self { inequality: change(&self.inequality), normals, reach: self.reach.clone() }
    }

    pub(crate) fn negated(&self) -> Self {
        self.map(Inequality::negated)
    }

    pub(crate) fn closed(self) -> Self {
        self.map(|each| each.clone().closed())
    }

    /// The same for the parameters' present values alone.
    pub(crate) fn at_present(&self) -> Self {
        Self { inequality: self.inequality.clone(), normals: self.normals[..1].to_vec(), reach: Vec::new() }
    }

    /// Two literals that hold together only at the nearest value beside the threshold, on the side where this fails.
    pub(crate) fn just_outside(&self) -> [Self; 2] {
        [Comparison::AtLeast, Comparison::AtMost].map(|side| {
            self.map(|Inequality { value, comparison, threshold, .. }| {
                let beside = if comparison.is_above() { threshold.next_down() } else { threshold.next_up() };
                Inequality::new(value.clone(), side, beside)
            })
        })
    }

    /// Its truth, if no variable has a say in it.
    pub(crate) fn constant(&self) -> Option<bool> {
        let truth = |normal: &Inequality| matches!(normal.value, Expr::Const(_)).then(|| normal.holds(&[]));
        let first = truth(&self.normals[0]);
        first.filter(|_| self.normals[1..].iter().all(|normal| truth(normal) == first))
    }

    /// The variable and its bounds, one of them infinite, if it bounds a single variable.
    pub(crate) fn bounds(&self) -> Option<(VarId, Bounds)> {
        let Inequality { value: Expr::Var(id), comparison, threshold, .. } = self.normals[0] else { return None };
        let (low, high) =
            if comparison.is_above() { (threshold, f64::INFINITY) } else { (f64::NEG_INFINITY, threshold) };
        Some((id, Bounds { low, high }))
    }

    /// Whether the normal forms pass `test` in each variant.
    fn always(&self, other: &Self, test: impl Fn(&Inequality, &Inequality) -> bool) -> bool {
        let count = self.normals.len().max(other.normals.len());
        self.normals.iter().cycle().zip(other.normals.iter().cycle()).take(count).all(|(a, b)| test(a, b))
    }

    /// Whether both bound the same value.
    pub(crate) fn is_parallel(&self, other: &Self) -> bool {
        self.always(other, |a, b| a.value == b.value)
    }

    /// Whether they bound the same value at the same threshold, from opposite sides.
    pub(crate) fn faces(&self, other: &Self) -> bool {
        self.always(other, |a, b| a.threshold == b.threshold && oppose(a, b))
    }

    /// Whether they never hold together.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        self.always(other, |a, b| {
            let meet = a.comparison.holds(b.threshold, a.threshold) && b.comparison.holds(a.threshold, b.threshold);
            !meet && oppose(a, b)
        }) && !self.may_overlap(other)
    }

    /// Whether parameters can close the gap between two opposed literals. Their effects are taken to add up.
    fn may_overlap(&self, other: &Self) -> bool {
        let (above, below) = if self.normals[0].comparison.is_above() { (self, other) } else { (other, self) };
        let shifts = |of: &Self, name: &str| of.reach.iter().find(|(each, _)| each == name).map(|(_, shifts)| *shifts);
        let only_below = below.reach.iter().filter(|(name, _)| shifts(above, name).is_none());
        let narrowing = above.reach.iter().chain(only_below).map(|(name, _)| {
            let [up, down] = [above, below].map(|of| shifts(of, name).unwrap_or_default());
            (down[0] - up[0]).max(down[1] - up[1]).max(0.0)
        });
        // Bounds that only touch leave the order as it is, whatever the rounding.
        narrowing.sum::<f64>() > (1.0 + NUDGE) * (above.normals[0].threshold - below.normals[0].threshold)
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.always(other, |a, b| a == b)
    }
}

fn oppose(a: &Inequality, b: &Inequality) -> bool {
    a.comparison.is_above() != b.comparison.is_above() && a.value == b.value
}

/// The normal form of `inequality` with `value` as its left side.
fn normal(value: &Expr, inequality: &Inequality) -> Inequality {
    let (constants, mut terms): (Vec<_>, Vec<_>) =
        value.folded().simplified().terms().into_iter().partition(|(_, term)| *term == Expr::Const(1.0));
    terms.sort_by_key(|(_, term)| (term.variables(), term.size()));
    let scale = terms.first().map_or(1.0, |(coefficient, _)| *coefficient);
    let offset: f64 = constants.iter().map(|(constant, _)| constant).sum();
    let value = Expr::weighted_sum(terms.into_iter().map(|(coefficient, term)| (coefficient / scale, term)));
    let comparison = if scale < 0.0 { inequality.comparison.mirrored() } else { inequality.comparison };
    Inequality::new(value, comparison, (inequality.threshold - offset) / scale)
}
