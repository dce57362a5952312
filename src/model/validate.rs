//! The rules that every automaton keeps, and that the simulator and the back ends rely on.

use std::collections::HashSet;

use super::{Definition, Edge, Equation, Location, LocationId, Mode, Role, Timing, Variable, Variables};
use crate::expr::{Expr, Op, Parameter, VarId};
use crate::model::layout::Clock;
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
pub(super) fn validate(definition: &Definition) -> Result<()> {
    let at = |place: String, check: Check| check.map_err(|cause| Error::Invalid { place, cause });
    at("the model".into(), header(definition))?;
    at("variables".into(), variables(&definition.variables))?;
    at("parameters".into(), parameters(definition))?;
    for (id, variable) in definition.variables.iter() {
        at(format!("variable {}", variable.name), role(definition, id, variable))?;
    }
    at("modes".into(), names(definition.modes.iter().map(|mode| &mode.name)))?;
    for mode in &definition.modes {
        at(format!("mode {}", mode.name), flow(definition, mode))?;
    }
    at("locations".into(), names(definition.locations.iter().map(|location| &location.name)))?;
    for each in &definition.locations {
        at(format!("location {}", each.name), location(definition, each))?;
    }
    for (index, each) in definition.edges.iter().enumerate() {
        at(format!("edge {}", index + 1), edge(definition, each))?;
    }
    at("start".into(), start(definition))?;
    at("accuracy".into(), accuracy(definition))
}

fn is_positive(x: f64) -> bool {
    x.is_finite() && x > 0.0
}

fn is_error_figure(x: f64) -> bool {
    x.is_finite() && x >= 0.0
}

fn header(definition: &Definition) -> Check {
    names([&definition.name])?;
    require!(is_positive(definition.period), "its period is {}, and must be a number above 0", definition.period);
    require!(is_positive(definition.horizon), "its horizon is {}, and must be a number above 0", definition.horizon);
    if let Clock::Every(interval) = definition.layout.time {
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
    let named = |(_, variable): &(VarId, &Variable)| {
        !matches!(variable.role, Role::Derivative { .. } | Role::Past { .. } | Role::Delayed { .. })
    };
    names(variables.iter().filter(named).map(|(_, variable)| &variable.name))?;
    require!(!variables.predicted().is_empty(), "there must be a state or an output");
    let mut seen = HashSet::new();
    for column in variables.iter().filter_map(|(_, variable)| variable.column.as_ref()) {
        require!(seen.insert(column), "the column {column:?} is read twice");
    }
    Ok(())
}

fn parameters(definition: &Definition) -> Check {
    let Definition { parameters, variables, .. } = definition;
    require!(parameters.len() <= limits::PARAMETERS, "there are more than {}", limits::PARAMETERS);
    names(parameters.iter().map(|parameter| &parameter.name).chain([&variables[Variables::TIME].name]))?;
    for Parameter { name, value, low, high, standard_error, .. } in parameters.iter().map(|parameter| &**parameter) {
        require!(variables.find(name).is_none(), "the name `{name}` is used twice");
        require!(value.is_finite(), "the value of `{name}` is {value}");
        require!(
            low <= value && value <= high,
            "the value of `{name}`, {value}, is outside its bounds {low} .. {high}"
        );
        error_figures(*standard_error)?;
    }
    Ok(())
}

fn role(definition: &Definition, id: VarId, variable: &Variable) -> Check {
    let (variables, discrete) = (&definition.variables, definition.timing == Timing::Discrete);
    match variable.role {
        Role::Time | Role::Dwell => {
            require!(id <= Variables::DWELL, "only the first two variables are clocks");
        }
        Role::Derivative { .. } | Role::Past { .. } | Role::Delayed { .. } if variable.column.is_some() => {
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
        Role::Delayed { of } => {
            require!(matches!(variables[of].role, Role::Input { .. }), "only an input can be delayed");
            let delay = variable.delay.as_ref().filter(|delay| delay.variables().is_empty());
            let delay = delay.ok_or("a dead time may read parameters, and no variable")?;
            expression(definition, delay)?;
            let time = delay.eval(&[]);
            require!(time.is_finite() && time >= 0.0, "its dead time is {time}, and must be a number from 0 up");
        }
        Role::Input { .. } => {
            require!(variable.column.is_some(), "an input needs a column");
        }
        Role::State if discrete => {
            require!(variables.past(id).is_some(), "discrete timing needs its past sample `{}[k-1]`", variable.name);
        }
        Role::State | Role::Output => {}
    }
    Ok(())
}

fn flow(definition: &Definition, mode: &Mode) -> Check {
    let targets: Vec<VarId> =
        definition.variables.predicted().into_iter().map(|id| definition.variables.flow_target(id)).collect();
    equations(
        definition,
        &mode.flow,
        &targets,
        "a flow gives a state's highest derivative or new sample, or an output",
    )?;
    for target in targets {
        let given = mode.flow.iter().any(|equation| equation.target == target);
        require!(given, "it has no equation for `{}`", definition.variables.flow_side(target, definition.timing));
    }
    Ok(())
}

/// `rule` says which targets are `allowed`.
fn equations(definition: &Definition, equations: &[Equation], allowed: &[VarId], rule: &str) -> Check {
    let mut seen = HashSet::new();
    for equation in equations {
        require!(equation.target.0 < definition.variables.count(), "an equation's variable does not exist");
        let name = &definition.variables[equation.target].name;
        require!(allowed.contains(&equation.target), "`{name}` can't be a target: {rule}");
        require!(seen.insert(equation.target), "it has two equations for `{name}`");
        right_side(definition, equation).map_err(|cause| format!("in the equation for `{name}`, {cause}"))?;
    }
    Ok(())
}

fn right_side(definition: &Definition, equation: &Equation) -> Check {
    expression(definition, &equation.value)?;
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

fn expression(definition: &Definition, expr: &Expr) -> Check {
    // No recursion until the depth is known to be safe.
    let mut pending = vec![(expr, 1)];
    while let Some((node, depth)) = pending.pop() {
        require!(depth <= limits::DEPTH, "an expression chains more than {} operations", limits::DEPTH);
        match node {
            Expr::Const(c) | Expr::Pow(_, c) => {
                require!(c.is_finite(), "a number is {c}");
            }
            Expr::Var(id) => readable(definition, *id)?,
            Expr::Param(parameter) => {
                let is_listed = definition.parameters.contains(parameter);
                require!(is_listed, "`{}` is not among the parameters", parameter.name);
            }
            _ => {}
        }
        pending.extend(node.operands().map(|operand| (operand, depth + 1)));
    }
    let mut varies = false;
    expr.walk(&mut |node| varies |= matches!(node, Expr::Binary(Op::Raise, _, b) if !b.variables().is_empty()));
    require!(!varies, "an exponent reads a variable");
    // What can't be read back must not be saved.
    check_nesting(&definition.variables.print(expr)).map_err(|fault| fault.cause)
}

fn readable(definition: &Definition, id: VarId) -> Check {
    require!(id.0 < definition.variables.count(), "a variable does not exist");
    let Variable { name, role, .. } = &definition.variables[id];
    require!(*role != Role::Output, "the output `{name}` is read, which no expression may do");
    let pending = *role == Role::State && definition.timing == Timing::Discrete;
    require!(!pending, "`{name}` is read before it is computed; the last known sample is `{name}[k-1]`");
    Ok(())
}

fn location(definition: &Definition, location: &Location) -> Check {
    require!(location.mode.0 < definition.modes.len(), "its mode does not exist");
    let complete = location.seen.is_empty() || location.seen.len() == definition.variables.count();
    require!(complete, "it must have a range seen in training for every variable, or for none");
    for (bounds, (_, variable)) in location.seen.iter().zip(definition.variables.iter()) {
        let (low, high) = (bounds.low, bounds.high);
        require!(
            low.is_finite() && high.is_finite() && low <= high,
            "{low} to {high} is no range for `{}`",
            variable.name
        );
    }
    Ok(())
}

fn exists(definition: &Definition, location: LocationId) -> Check {
    require!(location.0 < definition.locations.len(), "its location does not exist");
    Ok(())
}

fn edge(definition: &Definition, edge: &Edge) -> Check {
    exists(definition, edge.from)?;
    exists(definition, edge.to)?;
    for inequality in edge.guard.inequalities() {
        require!(inequality.threshold.is_finite(), "a threshold of its guard is {}", inequality.threshold);
        expression(definition, &inequality.value)
            .and_then(|()| error_figures(inequality.standard_error.into_iter().chain([inequality.deviation])))
            .map_err(|cause| format!("in its guard, {cause}"))?;
    }
    if edge.reset.is_empty() {
        return Ok(());
    }
    let rule = "a reset assigns states and their lower derivatives, or with discrete timing their past samples";
    equations(definition, &edge.reset, &definition.variables.memory(), rule)
}

fn start(definition: &Definition) -> Check {
    exists(definition, definition.start.location)?;
    require!(definition.start.values.len() == definition.variables.count(), "it must have a value for every variable");
    for (value, (_, variable)) in definition.start.values.iter().zip(definition.variables.iter()) {
        require!(value.is_finite(), "the value of `{}` is {value}", variable.name);
    }
    Ok(())
}

fn accuracy(definition: &Definition) -> Check {
    let mut signals: Vec<VarId> = definition.accuracy.iter().map(|accuracy| accuracy.signal).collect();
    signals.sort_unstable();
    let complete = signals.is_empty() || signals == definition.variables.measured();
    require!(complete, "it must have one entry for each measured state and output, or none");
    definition.accuracy.iter().try_for_each(|each| {
        error_figures([each.noise, each.tolerance, each.deviation].into_iter().chain(each.free_run))
    })
}
