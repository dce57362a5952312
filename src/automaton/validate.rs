//! The rules that every automaton keeps, and that the simulator and the back ends rely on.

use std::collections::HashSet;

use super::{Edge, Equation, Location, LocationId, Mode, Parts, Role, Timing, Variable, Variables};
use crate::expr::{Expr, VarId};
use crate::layout::Clock;
use crate::syntax::{check_nesting, is_identifier};
use crate::{Error, Result, limits};

/// The rule that a part breaks, if any.
type Check = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($cause:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($cause)+));
        }
    };
}

/// Later checks index by what earlier ones have checked, so the order matters.
pub(super) fn validate(parts: &Parts) -> Result<()> {
    let at = |place: String, check: Check| check.map_err(|cause| Error::Invalid { place, cause });
    at("the model".into(), header(parts))?;
    at("variables".into(), variables(&parts.variables))?;
    for (id, variable) in parts.variables.iter() {
        at(format!("variable {}", variable.name), role(parts, id, variable))?;
    }
    at("modes".into(), names(parts.modes.iter().map(|mode| &mode.name)))?;
    for mode in &parts.modes {
        at(format!("mode {}", mode.name), flow(parts, mode))?;
    }
    at("locations".into(), names(parts.locations.iter().map(|location| &location.name)))?;
    for each in &parts.locations {
        at(format!("location {}", each.name), location(parts, each))?;
    }
    for (index, each) in parts.edges.iter().enumerate() {
        at(format!("edge {}", index + 1), edge(parts, each))?;
    }
    at("start".into(), start(parts))?;
    at("accuracy".into(), accuracy(parts))
}

fn is_positive(x: f64) -> bool {
    x.is_finite() && x > 0.0
}

fn is_error_figure(x: f64) -> bool {
    x.is_finite() && x >= 0.0
}

fn header(parts: &Parts) -> Check {
    names([&parts.name])?;
    require!(is_positive(parts.period), "its period is {}, and must be a number above 0", parts.period);
    require!(is_positive(parts.horizon), "its horizon is {}, and must be a number above 0", parts.horizon);
    if let Clock::Every(interval) = parts.layout.time {
        require!(is_positive(interval), "the time between rows is {interval}, and must be a number above 0");
    }
    Ok(())
}

fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> Check {
    let mut seen = HashSet::new();
    for name in names {
        require!(is_identifier(name), "{name:?} is no name: use letters, digits and `_`, and no digit first");
        require!(seen.insert(name), "the name `{name}` is used twice");
    }
    require!(!seen.is_empty(), "there must be at least one");
    Ok(())
}

fn variables(variables: &Variables) -> Check {
    require!(variables.count() <= limits::VARIABLES, "there are more than {}", limits::VARIABLES);
    let named =
        |(_, variable): &(VarId, &Variable)| !matches!(variable.role, Role::Derivative { .. } | Role::Past { .. });
    names(variables.iter().filter(named).map(|(_, variable)| &variable.name))?;
    require!(!variables.predicted().is_empty(), "there must be a state or an output");
    let mut seen = HashSet::new();
    for column in variables.iter().filter_map(|(_, variable)| variable.column.as_ref()) {
        require!(seen.insert(column), "the column {column:?} is read twice");
    }
    Ok(())
}

fn role(parts: &Parts, id: VarId, variable: &Variable) -> Check {
    let (variables, discrete) = (&parts.variables, parts.timing == Timing::Discrete);
    match variable.role {
        Role::Time | Role::Dwell => {
            require!(id <= Variables::DWELL, "only the first two variables are clocks");
        }
        Role::Derivative { .. } | Role::Past { .. } if variable.column.is_some() => {
            return Err("only a state, an output or an input has a column".into());
        }
        Role::Derivative { .. } => {
            let (signal, order) = variables.signal(id);
            require!(!discrete, "discrete timing has no derivatives");
            require!(variables[signal].role == Role::State, "only a state has derivatives");
            require!(order < limits::ORDER, "the order of a flow is at most {}", limits::ORDER);
        }
        Role::Past { .. } => {
            let (signal, lag) = variables.signal(id);
            let has_past = matches!(variables[signal].role, Role::State | Role::Input { .. });
            require!(discrete, "only discrete timing has past samples");
            require!(has_past, "only a state or an input has past samples");
            require!(lag <= limits::LAG, "a past sample is at most {} rows back", limits::LAG);
        }
        Role::State if discrete => {
            require!(variables.past(id).is_some(), "discrete timing needs its past sample `{}[k-1]`", variable.name);
        }
        Role::State | Role::Output | Role::Input { .. } => {}
    }
    Ok(())
}

fn flow(parts: &Parts, mode: &Mode) -> Check {
    let targets: Vec<VarId> =
        parts.variables.predicted().into_iter().map(|id| parts.variables.flow_target(id)).collect();
    equations(parts, &mode.flow, &targets, "a flow gives a state's highest derivative or new sample, or an output")?;
    for target in targets {
        let given = mode.flow.iter().any(|equation| equation.target == target);
        require!(given, "it has no equation for `{}`", parts.variables.flow_side(target, parts.timing));
    }
    Ok(())
}

/// `rule` says which targets are `allowed`.
fn equations(parts: &Parts, equations: &[Equation], allowed: &[VarId], rule: &str) -> Check {
    let mut seen = HashSet::new();
    for equation in equations {
        require!(equation.target.0 < parts.variables.count(), "an equation's variable does not exist");
        let name = &parts.variables[equation.target].name;
        require!(allowed.contains(&equation.target), "`{name}` can't be a target: {rule}");
        require!(seen.insert(equation.target), "it has two equations for `{name}`");
        right_side(parts, equation).map_err(|cause| format!("in the equation for `{name}`, {cause}"))?;
    }
    Ok(())
}

fn right_side(parts: &Parts, equation: &Equation) -> Check {
    expression(parts, &equation.value)?;
    let (errors, terms) = (equation.standard_errors.len(), equation.value.terms().len());
    require!(errors == 0 || errors == terms, "{terms} terms have {errors} standard errors; give one each, or none");
    error_figures(equation.standard_errors.iter().copied().chain([equation.deviation]))
}

fn error_figures(figures: impl IntoIterator<Item = f64>) -> Check {
    for figure in figures {
        require!(is_error_figure(figure), "an error figure is {figure}, and must be a number from 0 up");
    }
    Ok(())
}

fn expression(parts: &Parts, expr: &Expr) -> Check {
    // No recursion until the depth is known to be safe.
    let mut pending = vec![(expr, 1)];
    while let Some((node, depth)) = pending.pop() {
        require!(depth <= limits::DEPTH, "an expression chains more than {} operations", limits::DEPTH);
        match node {
            Expr::Const(c) | Expr::Pow(_, c) => {
                require!(c.is_finite(), "a number is {c}");
            }
            Expr::Var(id) => readable(parts, *id)?,
            _ => {}
        }
        pending.extend(node.operands().map(|operand| (operand, depth + 1)));
    }
    // What can't be read back must not be saved.
    check_nesting(&parts.variables.print(expr)).map_err(|fault| fault.cause)
}

fn readable(parts: &Parts, id: VarId) -> Check {
    require!(id.0 < parts.variables.count(), "a variable does not exist");
    let Variable { name, role, .. } = &parts.variables[id];
    require!(*role != Role::Output, "the output `{name}` is read, which no expression may do");
    let pending = *role == Role::State && parts.timing == Timing::Discrete;
    require!(!pending, "`{name}` is read before it is computed; the last known sample is `{name}[k-1]`");
    Ok(())
}

fn location(parts: &Parts, location: &Location) -> Check {
    require!(location.mode.0 < parts.modes.len(), "its mode does not exist");
    let complete = location.seen.is_empty() || location.seen.len() == parts.variables.count();
    require!(complete, "it must have a range seen in training for every variable, or for none");
    for (bounds, (_, variable)) in location.seen.iter().zip(parts.variables.iter()) {
        let (low, high) = (bounds.low, bounds.high);
        require!(
            low.is_finite() && high.is_finite() && low <= high,
            "{low} to {high} is no range for `{}`",
            variable.name
        );
    }
    Ok(())
}

fn exists(parts: &Parts, location: LocationId) -> Check {
    require!(location.0 < parts.locations.len(), "its location does not exist");
    Ok(())
}

fn edge(parts: &Parts, edge: &Edge) -> Check {
    exists(parts, edge.from)?;
    exists(parts, edge.to)?;
    for inequality in edge.guard.inequalities() {
        require!(inequality.threshold.is_finite(), "a threshold of its guard is {}", inequality.threshold);
        expression(parts, &inequality.value)
            .and_then(|()| error_figures(inequality.standard_error.into_iter().chain([inequality.deviation])))
            .map_err(|cause| format!("in its guard, {cause}"))?;
    }
    if edge.reset.is_empty() {
        return Ok(());
    }
    let rule = "a reset assigns states and their lower derivatives, or with discrete timing their past samples";
    equations(parts, &edge.reset, &parts.variables.memory(), rule)
}

fn start(parts: &Parts) -> Check {
    exists(parts, parts.start.location)?;
    require!(parts.start.values.len() == parts.variables.count(), "it must have a value for every variable");
    for (value, (_, variable)) in parts.start.values.iter().zip(parts.variables.iter()) {
        require!(value.is_finite(), "the value of `{}` is {value}", variable.name);
    }
    Ok(())
}

fn accuracy(parts: &Parts) -> Check {
    let mut signals: Vec<VarId> = parts.accuracy.iter().map(|accuracy| accuracy.signal).collect();
    signals.sort_unstable();
    let complete = signals.is_empty() || signals == parts.variables.predicted();
    require!(complete, "it must have one entry for each state and output, or none");
    parts.accuracy.iter().try_for_each(|each| {
        error_figures([each.noise, each.tolerance, each.deviation].into_iter().chain(each.free_run))
    })
}
