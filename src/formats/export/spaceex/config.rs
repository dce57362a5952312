//! The sets that the options give, and the configuration file.

use super::xml::{INSTANCE, Listing, SYSTEM, within};
use super::{Problem, refusal};
use crate::Result;
use crate::expr::{VarId, number};
use crate::formats::interchange::states::{StateBox, read_box, read_set};
use crate::model::{Bounds, Guard, LocationId, Role, Timing, Variables};

/// With a clock, a period holds this many of the verifier's time steps.
const STEPS_IN_A_PERIOD: f64 = 10.0;

/// Finds the variables whose role passes `test`.
fn lookup<'a>(problem: &'a Problem, test: impl Fn(Role) -> bool + 'a) -> impl Fn(&str) -> Option<VarId> + 'a {
    let variables = &problem.automaton.variables;
    move |name| problem.space.find(variables, name).filter(|id| test(variables[*id].role))
}

/// Reads the bounds that an option gives. Each variable needs both.
fn bounds(problem: &Problem, option: &str, text: &str, test: impl Fn(Role) -> bool) -> Result<StateBox> {
    let (location, bounds) = read_box(option, text, &lookup(problem, test))?;
    match bounds.iter().find(|(_, Bounds { low, high })| !(low.is_finite() && high.is_finite())) {
        Some((id, _)) => {
            Err(refusal(format!("{option} must bound `{}` from both sides", problem.automaton.variables[*id].name)))
        }
        None => Ok((location, bounds)),
    }
}

pub(super) fn set_inputs(problem: &mut Problem, text: &str) -> Result<()> {
    let (location, ranges) = bounds(problem, "--inputs", text, |role| matches!(role, Role::Input { .. }))?;
    if location.is_some() {
        return Err(refusal("--inputs names a location; that belongs in --initial"));
    }
    for (id, range) in ranges {
        problem.space.ranges[id.0] = Some(range);
        let start = problem.initial[id.0].low.clamp(range.low, range.high);
        problem.initial[id.0] = Bounds { low: start, high: start };
    }
    Ok(())
}

pub(super) fn set_initial(problem: &mut Problem, text: &str) -> Result<()> {
    let is_memory = |role| matches!(role, Role::State | Role::Derivative { .. } | Role::Past { .. } | Role::Dwell);
    let (location, ranges) = bounds(problem, "--initial", text, is_memory)?;
    ranges.into_iter().for_each(|(id, range)| problem.initial[id.0] = range);
    if let Some(name) = location {
        let names: Vec<_> = problem.automaton.locations.iter().map(|location| location.name.as_str()).collect();
        let unknown = || refusal(format!("--initial names the location `{name}`; the model has {}", names.join(", ")));
        problem.location = LocationId(names.iter().position(|known| *known == name).ok_or_else(unknown)?);
    }
    Ok(())
}

pub(super) fn forbidden(problem: &Problem, text: &str) -> Result<Guard> {
    let is_kept = |role| !matches!(role, Role::Input { .. } | Role::Past { .. });
    let set = read_set("--forbidden", text, &lookup(problem, is_kept))?;
    if set.0.is_empty() || set.0.iter().any(Vec::is_empty) {
        return Err(refusal("--forbidden holds for every state or for none"));
    }
    Ok(set)
}

/// Where a variable starts, unless an invariant says so.
fn start(listing: &Listing, id: VarId) -> Option<Bounds> {
    let (problem, automaton) = (listing.problem, listing.problem.automaton);
    if listing.free_range(id).is_some() || listing.is_algebraic(id) {
        return None;
    }
    if id == problem.space.clock() {
        // Sampled guards are checked at the start.
        let due = if automaton.timing == Timing::Sampled { automaton.period } else { 0.0 };
        return Some(Bounds { low: due, high: due });
    }
    problem.space.range(id).or_else(|| match automaton.variables[id].role {
        // An input is drawn a step ahead, so its past samples have moved already.
        Role::Past { of } if automaton.variables[automaton.variables.signal(id).0].role != Role::State => {
            Some(problem.initial[of.0])
        }
        _ => Some(problem.initial[id.0]),
    })
}

pub(super) fn write(listing: &Listing, forbidden: Option<&Guard>) -> String {
    let (problem, automaton) = (listing.problem, listing.problem.automaton);
    let mut initially = vec![format!("loc({INSTANCE}) == {}", listing.cell_names[listing.graph.start])];
    initially.extend(
        listing.variables.iter().filter_map(|id| Some(within(&listing.name(*id), start(listing, *id)?))).flatten(),
    );
    let constants = &problem.space.constants;
    initially
        .extend(automaton.parameters.iter().map(|each| format!("{} == {}", constants[&each.name], number(each.value))));
    let clause = |clause: &Vec<_>| clause.iter().map(|each| listing.inequality(each)).collect::<Vec<_>>().join(" & ");
    let forbidden = forbidden.map(|set| set.0.iter().map(clause).collect::<Vec<_>>().join(" | "));
    let steps = if automaton.timing == Timing::Continuous { 1.0 } else { STEPS_IN_A_PERIOD };
    let shown = automaton.variables.predicted().into_iter().find(|id| !listing.is_algebraic(*id));
    let shown = [Variables::TIME, shown.unwrap_or(Variables::TIME)].map(|id| listing.name(id));
    // Traces show at most one switch in a period.
    let jumps = ((problem.horizon / automaton.period).ceil() + 1.0).min(f64::from(i32::MAX));
    let settings = [
        ("system", Some(SYSTEM.to_owned())),
        ("initially", Some(format!("\"{}\"", initially.join(" & ")))),
        ("forbidden", forbidden.map(|set| format!("\"{set}\""))),
        ("scenario", Some("supp".into())),
        ("directions", Some("oct".into())),
        ("sampling-time", Some(number(automaton.period / steps))),
        ("time-horizon", Some(number(problem.horizon))),
        ("iter-max", Some(number(jumps))),
        ("output-variables", Some(format!("\"{}\"", shown.join(",")))),
        ("output-format", Some("GEN".into())),
    ];
    settings.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect()
}
