//! The one start of the automaton, among the initial states of a configuration.

use super::component::Component;
use super::meaning::{Meaning, Reader, middle};
use crate::expr::VarId;
use crate::fault::Parsed;
use crate::formats::interchange::states;
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::sets::Literal;
use crate::model::{Bounds, Inequality, Role};

/// A start may miss an invariant by this share of its terms, which is rounding.
const ROUNDING: f64 = 1e-12;

/// The location, if one is named, and the range of each param that has one.
type Initial = (Option<usize>, Vec<Option<Bounds>>);

/// Of several sets, the first counts.
pub(super) fn initial(component: &Component, initially: Option<&Node>) -> Parsed<Initial> {
    let params = &component.params;
    let mut values: Vec<_> =
        params.iter().map(|param| param.value.map(|value| Bounds { low: value, high: value })).collect();
    let Some(mut set) = initially else { return Ok((None, values)) };
    while set.kind == Kind::Any {
        set = &set.operands[0];
    }
    let find = |path: &str| {
        let name = path.rsplit('.').next().unwrap_or(path);
        let unmapped =
            || component.outer_names.iter().position(|outer| *outer == name).map(|index| params.len() + index);
        params.iter().position(|param| param.value.is_none() && param.outer == name).or_else(unmapped).map(VarId)
    };
    let (location, bounds) = states::start(set, &find)?;
    for (id, range) in bounds.into_iter().filter(|(id, _)| id.0 < params.len()) {
        let same = params
            .iter()
            .zip(&mut values)
            .filter(|(param, _)| param.value.is_none() && param.outer == params[id.0].outer);
        same.for_each(|(_, value)| *value = Some(range));
    }
    let Some(name) = location else { return Ok((None, values)) };
    let found = component.locations.iter().position(|location| Some(location.name) == name.name());
    Ok((Some(found.ok_or_else(|| name.fault("the model has no location of this name"))?), values))
}

impl Reader<'_> {
    /// The location that a run begins in: the `named` one, or else the first whose invariant allows the start.
    ///
    /// Each state starts in the middle of the part of its range that the invariant leaves.
    pub(super) fn enter(&mut self, named: Option<usize>, ranges: &[Option<Bounds>]) -> Parsed<Option<usize>> {
        let locations = &self.component.locations;
        if self.component.note.is_some() {
            return Ok(named.or(Some(0)));
        }
        for index in named.map_or(0..locations.len(), |named| named..named + 1) {
            let mut invariant = self.invariant(&locations[index])?;
            let definition = &mut self.draft.definition;
            let is_input = |id: &VarId| matches!(definition.variables[*id].role, Role::Input { .. });
            invariant.retain(|inequality| !inequality.value.variables().iter().any(is_input));
            let limits: Vec<_> = invariant.iter().filter_map(|each| Literal::new(each.clone()).bounds()).collect();
            let mut values = definition.start.values.clone();
            values.resize(definition.variables.count(), 0.0);
            for (meaning, range) in self.meanings.iter().zip(ranges) {
                let Meaning::State(id) = *meaning else { continue };
                let limits = limits.iter().filter(|(limited, _)| *limited == id).map(|(_, bounds)| *bounds);
                let common = |a: Bounds, b: Bounds| Bounds { low: a.low.max(b.low), high: a.high.min(b.high) };
                match limits.chain(*range).reduce(common).filter(|left| left.low <= left.high) {
                    Some(left) if range.is_some() => values[id.0] = middle(left).unwrap_or(values[id.0]),
                    Some(left) => values[id.0] = values[id.0].clamp(left.low, left.high),
                    None => {}
                }
            }
            if invariant.iter().all(|inequality| nearly_holds(inequality, &values)) {
                definition.start.values = values;
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}

fn nearly_holds(inequality: &Inequality, values: &[f64]) -> bool {
    let terms = inequality.value.terms();
    let size: f64 = terms.iter().map(|(coefficient, term)| (coefficient * term.eval(values)).abs()).sum();
    inequality.clone().closed().loosened(ROUNDING * size).holds(values)
}
