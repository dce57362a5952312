//! The rules that every automaton and every network keeps, and that the simulator and the back ends rely on.

use std::collections::{BTreeSet, HashSet};

use super::{Bounds, Definition, Edge, Equation, Location, LocationId, Network, Role, Timing, Variable, Variables};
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

fn at(place: impl Into<String>, check: Check) -> Result<()> {
    check.map_err(|cause| Error::Invalid { place: place.into(), cause })
}

/// Later checks index by what earlier ones have checked, so the order matters.
pub(super) fn automaton(definition: &Definition) -> Result<()> {
    declarations(definition)?;
    let rules = Rules::new(definition, &[]);
    rules.graph("", &rules.targets)?;
    at("start", start(definition))?;
    at("accuracy", accuracy(definition))
}

pub(super) fn network(network: &Network) -> Result<()> {
    let frame = network.frame();
    declarations(&frame)?;
    at("terms", terms(network))?;
    let rules = Rules::new(&frame, &network.terms);
    at("flow", rules.flow(&network.shared, &BTreeSet::new()).and_then(|()| shared(network)))?;
    at("parts", parts(network))?;
    let mut unset = rules.targets.clone();
    network.shared.iter().for_each(|equation| _ = unset.remove(&equation.target));
    for part in &network.parts {
        let place = if network.main_part().is_some() { String::new() } else { format!("part {}, ", part.name) };
        let mut set: BTreeSet<VarId> = part.modes.iter().flat_map(|mode| &mode.flow).map(|each| each.target).collect();
        set.retain(|target| rules.targets.contains(target));
        if let Some(target) = set.difference(&unset).next() {
            let side = network.variables.flow_side(*target, network.timing);
            return at(
                format!("{place}modes"),
                Err(format!("`{side}` is already set by `flow` or by an earlier part")),
            );
        }
        // Of a single part, the modes are the place to name an equation that is missing.
        let needed = if network.parts.len() == 1 { &unset } else { &set };
        Rules { definition: &network.alone(part), ..rules.clone() }.graph(&place, needed)?;
        unset.retain(|target| !set.contains(target));
    }
    if let Some(target) = unset.first() {
        let side = network.variables.flow_side(*target, network.timing);
        return at("the model", Err(format!("neither `flow` nor a part has an equation for `{side}`")));
    }
    at("seen", seen(&frame, &network.seen))?;
    at("start", start(&frame))?;
    at("accuracy", accuracy(&frame))
}

fn declarations(definition: &Definition) -> Result<()> {
    at("the model", header(definition))?;
    at("variables", variables(&definition.variables))?;
    at("parameters", parameters(definition))?;
    let mut variables = definition.variables.iter();
    variables.try_for_each(|(id, variable)| at(format!("variable {}", variable.name), role(definition, id, variable)))
}

fn terms(network: &Network) -> Check {
    require!(network.terms.is_sorted_by(|a, b| a < b), "they must be listed once each, in the order of the variables");
    for &id in &network.terms {
        require!(id.0 < network.variables.count(), "a variable does not exist");
        let Variable { name, role, column, .. } = &network.variables[id];
        require!(*role == Role::Output && column.is_none(), "`{name}` is not an output with no column");
    }
    Ok(())
}

fn shared(network: &Network) -> Check {
    for equation in &network.shared {
        let name = &network.variables[equation.target].name;
        require!(!network.terms.contains(&equation.target), "the term `{name}` must be set by a part");
        let reads_dwell = equation.value.variables().contains(&Variables::DWELL);
        require!(
            !reads_dwell || network.parts.len() <= 1,
            "the equation for `{name}` reads `{}`, and each part has one; read it in a term of the part that you mean",
            network.variables[Variables::DWELL].name
        );
    }
    Ok(())
}

fn parts(network: &Network) -> Check {
    require!(network.parts.len() <= limits::PARTS, "there are more than {}", limits::PARTS);
    if network.parts.is_empty() { Ok(()) } else { names(network.parts.iter().map(|part| &part.name)) }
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
            expression(definition, &[], delay)?;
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

/// What the modes and edges of a definition may read and set.
#[derive(Clone)]
struct Rules<'a> {
    definition: &'a Definition,
    terms: &'a [VarId],
    /// The target of each flow equation.
    targets: BTreeSet<VarId>,
    /// What a reset may assign.
    memory: BTreeSet<VarId>,
}

impl<'a> Rules<'a> {
    fn new(definition: &'a Definition, terms: &'a [VarId]) -> Self {
        let variables = &definition.variables;
        let targets = variables.predicted().into_iter().map(|id| variables.flow_target(id)).collect();
        Self { definition, terms, targets, memory: variables.memory().into_iter().collect() }
    }

    /// Checks the modes, which must each set the `needed` targets, the locations and the edges.
    fn graph(&self, within: &str, needed: &BTreeSet<VarId>) -> Result<()> {
        let definition = self.definition;
        at(format!("{within}modes"), names(definition.modes.iter().map(|mode| &mode.name)))?;
        for mode in &definition.modes {
            at(format!("{within}mode {}", mode.name), self.flow(&mode.flow, needed))?;
        }
        at(format!("{within}locations"), names(definition.locations.iter().map(|location| &location.name)))?;
        for each in &definition.locations {
            at(format!("{within}location {}", each.name), location(definition, each))?;
        }
        for (index, each) in definition.edges.iter().enumerate() {
            at(format!("{within}edge {}", index + 1), self.edge(each))?;
        }
        at(format!("{within}start"), exists(definition, definition.start.location))
    }

    fn flow(&self, flow: &[Equation], needed: &BTreeSet<VarId>) -> Check {
        let Definition { variables, timing, .. } = self.definition;
        self.equations(flow, &self.targets, "a flow gives a state's highest derivative or new sample, or an output")?;
        let given = flow.iter().map(|equation| equation.target).collect();
        match needed.difference(&given).next() {
            Some(target) => Err(format!("it has no equation for `{}`", variables.flow_side(*target, *timing))),
            None => Ok(()),
        }
    }

    /// `rule` says which targets are `allowed`.
    fn equations(&self, equations: &[Equation], allowed: &BTreeSet<VarId>, rule: &str) -> Check {
        let (variables, mut seen) = (&self.definition.variables, HashSet::new());
        for equation in equations {
            require!(equation.target.0 < variables.count(), "an equation's variable does not exist");
            let name = &variables[equation.target].name;
            require!(allowed.contains(&equation.target), "`{name}` can't be a target: {rule}");
            require!(seen.insert(equation.target), "it has two equations for `{name}`");
            self.right_side(equation).map_err(|cause| format!("in the equation for `{name}`, {cause}"))?;
        }
        Ok(())
    }

    fn right_side(&self, equation: &Equation) -> Check {
        expression(self.definition, self.terms, &equation.value)?;
        if self.terms.contains(&equation.target) {
            require!(equation.value.variables().iter().all(|id| !self.terms.contains(id)), "a term reads a term");
            require!(equation.deviation == 0.0, "a term has a deviation; give it to the equations that read the term");
        }
        let (errors, terms) = (equation.standard_errors.len(), equation.value.terms().len());
        require!(errors == 0 || errors == terms, "{terms} terms have {errors} standard errors; give one each, or none");
        error_figures(equation.standard_errors.iter().copied().chain([equation.deviation]))
    }

    fn edge(&self, edge: &Edge) -> Check {
        exists(self.definition, edge.from)?;
        exists(self.definition, edge.to)?;
        for inequality in edge.guard.inequalities() {
            require!(inequality.threshold.is_finite(), "a threshold of its guard is {}", inequality.threshold);
            expression(self.definition, self.terms, &inequality.value)
                .and_then(|()| error_figures(inequality.standard_error.into_iter().chain([inequality.deviation])))
                .map_err(|cause| format!("in its guard, {cause}"))?;
        }
        let rule = "a reset assigns states and their lower derivatives, or with discrete timing their past samples";
        self.equations(&edge.reset, &self.memory, rule)
    }
}

fn error_figures(figures: impl IntoIterator<Item = f64>) -> Check {
    for figure in figures {
        require!(is_error_figure(figure), "an error figure is {figure}, and must be a number from 0 up");
    }
    Ok(())
}

fn expression(definition: &Definition, terms: &[VarId], expr: &Expr) -> Check {
    // No recursion until the depth is known to be safe.
    let mut pending = vec![(expr, 1)];
    while let Some((node, depth)) = pending.pop() {
        require!(depth <= limits::DEPTH, "an expression chains more than {} operations", limits::DEPTH);
        match node {
            Expr::Const(c) | Expr::Pow(_, c) => {
                require!(c.is_finite(), "a number is {c}");
            }
            Expr::Var(id) if terms.binary_search(id).is_err() => readable(definition, *id)?,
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
    seen(definition, &location.seen)
}

fn seen(definition: &Definition, seen: &[Bounds]) -> Check {
    let complete = seen.is_empty() || seen.len() == definition.variables.count();
    require!(complete, "it must have a range seen in training for every variable, or for none");
    for (bounds, (_, variable)) in seen.iter().zip(definition.variables.iter()) {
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

fn start(definition: &Definition) -> Check {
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
