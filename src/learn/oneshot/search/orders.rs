//! Finds the orders of the differential equations that a spec leaves open.

use super::{self as search, Choice, PRECISIONS, Progress};
use crate::Result;
use crate::expr::{Expr, VarId};
use crate::learn::prepare::Data;
use crate::model::Role;
use crate::spec::{Candidates, Domain, Spec};

/// The highest order that is tried on exact data, and on noisy data, where higher derivatives drown.
const MOST_EXACT_ORDER: usize = 4;
const MOST_NOISY_ORDER: usize = 2;
/// On noisy data each state's order is lowered alone only up to this many states, as each try is a whole search.
const MOST_LOWERED: usize = 3;

/// The model at the lowest orders that explain data without noise. `data` is left with the spec of those orders.
fn exact(data: &mut Data, base: &Spec, progress: Progress) -> Result<Option<Choice>> {
    search::lower_noise(data);
    for precision in PRECISIONS {
        let exact = |data: &mut Data| search::exact(data, precision, progress);
        for order in 1..=MOST_EXACT_ORDER {
            data.set_spec(with_orders(base, &vec![order; open_states(base).len()]));
            if let Some(found) = exact(data)? {
                return lowered(data, base, order, found, |data, _| exact(data)).map(Some);
            }
        }
    }
    Ok(None)
}

/// The same, or else the model at the lowest orders that leave nothing but noise.
pub(in crate::learn) fn at_noise(data: &mut Data, progress: Progress) -> Result<Option<Choice>> {
    let base = data.spec.clone();
    if let Some(found) = exact(data, &base, progress)? {
        return Ok(Some(found));
    }
    for order in 1..=MOST_NOISY_ORDER {
        data.set_spec(with_orders(&base, &vec![order; open_states(&base).len()]));
        if let Some(found) = search::at_noise(data, progress)? {
            return lowered(data, &base, order, found, |data, _| search::at_noise(data, progress)).map(Some);
        }
    }
    Ok(None)
}

/// The same, or else the best model at orders that pay for themselves.
pub(in crate::learn) fn search(data: &mut Data, progress: Progress) -> Result<Choice> {
    let base = data.spec.clone();
    let states = open_states(&base).len();
    if let Some(found) = exact(data, &base, progress)? {
        return Ok(found);
    }
    let mut best: Option<(usize, Choice)> = None;
    for order in 1..=MOST_NOISY_ORDER {
        data.set_spec(with_orders(&base, &vec![order; states]));
        match (search::noisy(data, progress), &best) {
            (Ok(found), Some((_, lower))) if !found.is_worth_more_than(lower) => break,
            (Ok(found), _) => best = Some((order, found)),
            (Err(error), None) => return Err(error),
            (Err(_), Some(_)) => break,
        }
        if best.as_ref().is_some_and(|(_, found)| found.best.at_noise) {
            break;
        }
    }
    let (order, found) = best.expect("the first order gives a model or an error");
    let as_good = |data: &mut Data, higher: &Choice| {
        let tried = (2..=MOST_LOWERED).contains(&states).then(|| search::noisy(data, progress).ok());
        Ok(tried.flatten().filter(|lower| !higher.is_worth_more_than(lower)))
    };
    lowered(data, &base, order, found, as_good)
}

/// Lowers each state's order from `order` for as long as `attempt` gives a model.
fn lowered(
    data: &mut Data,
    base: &Spec,
    order: usize,
    mut found: Choice,
    attempt: impl Fn(&mut Data, &Choice) -> Result<Option<Choice>>,
) -> Result<Choice> {
    let mut orders = vec![order; open_states(base).len()];
    for state in 0..orders.len() {
        // All at a lower order has failed already.
        while orders[state] > 1 && (orders[state] < order || orders.iter().filter(|other| **other == order).count() > 1)
        {
            orders[state] -= 1;
            data.set_spec(with_orders(base, &orders));
            match attempt(data, &found)? {
                Some(lower) => found = lower,
                None => {
                    orders[state] += 1;
                    break;
                }
            }
        }
    }
    data.set_spec(with_orders(base, &orders));
    Ok(found)
}

fn open_states(spec: &Spec) -> Vec<VarId> {
    spec.open.iter().copied().filter(|id| spec.variables[*id].role == Role::State).collect()
}

/// `base` with `matrix` flows of these orders for its open states.
fn with_orders(base: &Spec, orders: &[usize]) -> Spec {
    let (mut spec, states) = (base.clone(), open_states(base));
    let raise = |(state, order): (&VarId, &usize)| (1..*order).fold(*state, |id, _| spec.variables.add_derivative(id));
    let targets = states.iter().zip(orders).map(raise).collect();
    let read = spec.variables.memory().into_iter().chain(spec.variables.inputs());
    let terms = std::iter::once(Expr::Const(1.0)).chain(read.map(Expr::Var)).collect();
    spec.flows.retain(|flow| flow.targets != states);
    spec.flows.push(Candidates::new(targets, Domain::Linear(terms)));
    spec
}
