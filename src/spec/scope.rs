//! Declared signals, and what a spec's mentions of them mean.

use std::sync::Arc;

use super::names::unused;
use super::parameters;
use crate::expr::{Expr, Parameter, VarId};
use crate::fault::{Fault, Parsed, listed};
use crate::limits;
use crate::model::{Role, Variables};
use crate::syntax::expression::{Delay, Names, Reference, Suffix};
use crate::syntax::{Node, Rule, is_identifier, optional, unquote};

/// Where a mention stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Flow,
    Guard,
}

/// The variables of a spec. Derivatives and past samples are added as flows and guards mention them.
pub(super) struct Scope<'a> {
    pub variables: Variables,
    /// The name of each signal, where it is declared.
    pub declarations: Vec<(VarId, Node<'a>)>,
    /// The parameters and constants, each with its name where it is declared.
    pub parameters: Vec<(Arc<Parameter>, Node<'a>)>,
    /// The signals that have a flow so far.
    flowing: Vec<VarId>,
    /// Whether some flow is a differential equation.
    pub differential: bool,
    /// Whether some flow is a difference equation.
    difference: bool,
}

impl<'a> Scope<'a> {
    /// Declares time, dwell, the signals and the parameters.
    pub fn declare(statements: &[Node<'a>]) -> Parsed<Self> {
        let signals: Vec<(Node, Role)> = statements.iter().flat_map(signals_of).collect();
        if let Some((signal, _)) = signals.get(limits::SIGNALS) {
            return Err(Fault::at(signal, format!("a spec may declare at most {} signals", limits::SIGNALS)));
        }
        let parameters = parameters::declare(statements)?;
        let names =
            signals.iter().map(|(signal, _)| name_of(signal)).chain(parameters.iter().map(|(_, name)| name.clone()));
        let mut taken: Vec<&str> = names.map(|name| name.as_str()).collect();
        let time = statements.iter().find(|statement| statement.as_rule() == Rule::time);
        let time = match time.and_then(|time| optional(time, Rule::name)) {
            Some(name) => name.as_str().to_owned(),
            None => {
                let column = time.and_then(|time| optional(time, Rule::string)).map(|string| unquote(&string));
                unused(column.as_deref().filter(|column| is_identifier(column)).unwrap_or("time"), &taken)
            }
        };
        taken.push(&time);
        let variables = Variables::new(&time, &unused("dwell", &taken));
        let mut scope = Self {
            variables,
            parameters,
            declarations: Vec::new(),
            flowing: Vec::new(),
            differential: false,
            difference: false,
        };
        signals.iter().try_for_each(|(signal, role)| scope.add(signal, *role))?;
        match scope.parameters.iter().find(|(parameter, _)| scope.variables.find(&parameter.name).is_some()) {
            Some((_, name)) => Err(parameters::declared_twice(name)),
            None => Ok(scope),
        }
    }

    fn parameter(&self, name: &str) -> Option<&Arc<Parameter>> {
        self.parameters.iter().map(|(parameter, _)| parameter).find(|parameter| parameter.name == name)
    }

    /// Whether a signal, a clock or a parameter has this name.
    pub fn is_declared(&self, name: &str) -> bool {
        self.variables.find(name).is_some() || self.parameter(name).is_some()
    }

    fn add(&mut self, signal: &Node<'a>, role: Role) -> Parsed<()> {
        let name = name_of(signal);
        let column = optional(signal, Rule::string).map_or_else(|| name.as_str().to_owned(), |string| unquote(&string));
        if self.variables.find(name.as_str()).is_some() {
            let fault = Fault::at(&name, format!("`{}` is declared twice", name.as_str()));
            return Err(fault.help("remove one declaration, or rename it as in `state other = \"its column\"`"));
        }
        if signal.as_rule() == Rule::name {
            self.declarations.push((self.variables.add_hidden(name.as_str(), role), name));
            return Ok(());
        }
        if let Some((_, other)) = self.variables.iter().find(|(_, other)| other.column.as_ref() == Some(&column)) {
            return Err(Fault::at(signal, format!("the column {column:?} is already read as `{}`", other.name)));
        }
        self.declarations.push((self.variables.add_signal(name.as_str(), &column, role), name));
        Ok(())
    }

    /// The signal or clock with this name.
    pub fn signal(&self, reference: &Reference) -> Parsed<VarId> {
        let name = reference.name;
        self.variables.find(name).ok_or_else(|| {
            if self.parameter(name).is_some() {
                let fault = reference.fault(format!("`{name}` is a parameter, which does not change with time"));
                return fault
                    .help(format!("for a value that changes and has no column, declare `hidden {name}` instead"));
            }
            let fault = reference.fault(format!("unknown name `{name}`"));
            if name == "matrix" {
                return fault.help("a domain follows `in`, or a formula and `+`, as in `flow x' in matrix`");
            }
            if let Some((_, named)) = self.variables.iter().find(|(_, other)| other.column.as_deref() == Some(name)) {
                return fault.help(format!("the column {name:?} goes by the name `{}`", named.name));
            }
            let declare = ["state", "input", "hidden", "parameter"].map(|keyword| format!("`{keyword} {name}`"));
            let known = self.variables.iter().map(|(_, variable)| variable.name.as_str());
            let known = known.chain(self.parameters.iter().map(|(_, name)| name.as_str()));
            fault.help(format!("declare it with {}", listed(&declare, "or"))).suggest(name, known)
        })
    }

    /// The variable that a flow with this left side gives an equation for.
    pub fn target(&mut self, reference: &Reference) -> Parsed<VarId> {
        let (signal, name) = (self.signal(reference)?, reference.name);
        if self.flowing.contains(&signal) {
            return Err(reference.fault(format!("`{name}` already has a flow")).help("list all its terms in one flow"));
        }
        self.flowing.push(signal);
        let target = match (self.variables[signal].role, reference.suffix) {
            (Role::Output, Suffix::None) => signal,
            (Role::State, Suffix::Primes(order)) => {
                self.differential = true;
                (1..order).fold(signal, |lower, _| self.variables.add_derivative(lower))
            }
            (Role::State, Suffix::Sample(0)) => {
                self.difference = true;
                self.variables.add_past(signal);
                signal
            }
            (Role::State, _) => {
                let fault = reference.fault(format!("the flow of a state gives `{name}'` or `{name}[k]`"));
                return Err(fault.help(format!("for a static map, declare `output {name}` instead")));
            }
            (Role::Output, _) => {
                let fault = reference.fault(format!("the flow of an output gives plain `{name}`"));
                return Err(fault.help(format!("for `{reference}`, declare `state {name}` instead")));
            }
            _ => {
                let fault = reference.fault(format!("`{name}` is given by the trace, so it has no flow"));
                return Err(fault.help(format!("to predict it, declare `state {name}` instead")));
            }
        };
        if self.differential && self.difference {
            let fault = reference.fault("differential and difference equations can't be mixed");
            return Err(fault.help("write every state's flow with `'`, or every one with `[k]`"));
        }
        self.check_count(&reference.span)?;
        Ok(target)
    }

    /// The states and outputs that no `flow` line names, made ready for flows of the first order.
    pub fn open_flows(&mut self) -> Parsed<Vec<VarId>> {
        let mut open = self.variables.predicted();
        open.retain(|id| !self.flowing.contains(id));
        if let Some((_, name)) =
            self.declarations.iter().find(|(id, _)| open.contains(id) && self.variables[*id].is_hidden())
        {
            let (text, suffix) = (name.as_str(), if self.difference { "[k]" } else { "'" });
            let help = format!("add `flow {text}{suffix} = FORMULA` or `flow {text}{suffix} in matrix`");
            return Err(Fault::at(name, format!("the hidden state `{text}` has no flow")).help(help));
        }
        for &id in &open {
            match self.variables[id].role {
                Role::State if self.difference => _ = self.variables.add_past(id),
                Role::State => self.differential = true,
                _ => {}
            }
        }
        Ok(open)
    }

    /// The variable that a mention in a term means. All targets must be known by now.
    fn variable(&mut self, reference: &Reference, context: Context) -> Parsed<VarId> {
        let (signal, name) = (self.signal(reference)?, reference.name);
        let refuse = |cause: String, help: String| Err(reference.fault(cause).help(help));
        match (self.variables[signal].role, reference.suffix) {
            (Role::Output, _) => refuse(
                format!("`{name}` is an output, which no term may read"),
                format!("to read its past, declare `state {name}` and give a flow for `{name}[k]`"),
            ),
            (Role::Time | Role::Dwell, Suffix::None) | (Role::Input { .. }, Suffix::None) => Ok(signal),
            (Role::Time | Role::Dwell, _) => {
                refuse(format!("`{name}` is a clock, with no derivative or past sample"), format!("write `{name}`"))
            }
            (_, Suffix::Sample(_)) if self.differential => refuse(
                format!("`{reference}` is a sample, but the flows are differential equations"),
                format!("write `{name}`, or give the flows as difference equations, with `[k]` on the left"),
            ),
            (Role::Input { .. }, Suffix::Primes(_)) => refuse(
                format!("`{name}` is an input, and has no derivative"),
                "add the derivative to the trace, as an input of its own".to_owned(),
            ),
            (Role::State, Suffix::None) if self.differential => Ok(signal),
            (Role::State, Suffix::None) if context == Context::Guard => Ok(self.variables.add_past(signal)),
            (Role::State, Suffix::None | Suffix::Sample(0)) => refuse(
                format!("`{reference}` is the sample that is yet to be computed"),
                format!("the last known sample is `{name}[k-1]`"),
            ),
            (_, Suffix::Sample(lag)) => {
                let id = (0..lag).fold(signal, |later, _| self.variables.add_past(later));
                self.check_count(&reference.span).map(|()| id)
            }
            _ if self.difference => refuse(
                format!("`{reference}` is a derivative, but the flows are difference equations"),
                format!("use past samples, such as `{name}[k-1]` and `{name}[k-2]`"),
            ),
            _ => self.variables.find(&reference.to_string()).ok_or_else(|| {
                let fault = reference.fault(format!("`{reference}` is not below the order of the flow of `{name}`"));
                fault.help(format!("to read it, give a flow for `{reference}'`"))
            }),
        }
    }

    fn check_count(&self, place: &std::ops::Range<usize>) -> Parsed<()> {
        if self.variables.count() <= limits::VARIABLES {
            return Ok(());
        }
        Err(Fault::new(
            place.clone(),
            format!("with derivatives and past samples, there are over {} variables", limits::VARIABLES),
        ))
    }

    /// The terms of `matrix` in the flow of a state or an output.
    pub fn matrix(&mut self, role: Role) -> Vec<Expr> {
        let variables = &mut self.variables;
        let mut states = variables.with_role(|role| matches!(role, Role::State | Role::Derivative { .. }));
        states.sort_by_key(|&id| variables.signal(id));
        let mut inputs = variables.inputs();
        if self.difference {
            let lagging = inputs.iter_mut().filter(|_| role != Role::Output);
            states.iter_mut().chain(lagging).for_each(|id| *id = variables.add_past(*id));
        }
        std::iter::once(Expr::Const(1.0)).chain(states.into_iter().chain(inputs).map(Expr::Var)).collect()
    }
}

/// A scope as an expression in some context sees it.
pub(super) struct Mentions<'s, 'a>(pub &'s mut Scope<'a>, pub Context);

impl Names for Mentions<'_, '_> {
    fn resolve(&mut self, reference: &Reference) -> Parsed<Expr> {
        match self.0.parameter(reference.name).filter(|_| reference.suffix == Suffix::None) {
            Some(parameter) => Ok(Expr::Param(parameter.clone())),
            None => self.0.variable(reference, self.1).map(Expr::Var),
        }
    }

    fn delayed(&mut self, delay: Delay) -> Parsed<VarId> {
        let variables = &mut self.0.variables;
        if !matches!(variables[delay.of].role, Role::Input { .. }) {
            let cause = format!("only an input can be delayed, and `{}` is none", variables[delay.of].name);
            return Err(Fault::new(delay.span, cause).help("a state that lags behind another is a `hidden` one"));
        }
        parameters::check_dead_time(&delay)?;
        let id = variables.add_delayed(delay.of, delay.time.folded());
        self.0.check_count(&delay.span).map(|()| id)
    }
}

/// The name in a declaration. That of a hidden state is the name alone.
fn name_of<'a>(signal: &Node<'a>) -> Node<'a> {
    optional(signal, Rule::name).unwrap_or_else(|| signal.clone())
}

/// The signals that a statement declares. `held` covers all inputs before it in its statement.
fn signals_of<'a>(statement: &Node<'a>) -> Vec<(Node<'a>, Role)> {
    let mut role = match statement.as_rule() {
        Rule::state | Rule::hidden => Role::State,
        Rule::output => Role::Output,
        _ => Role::Input { held: false },
    };
    let mut signals = Vec::new();
    for part in statement.clone().into_inner().rev() {
        match part.as_rule() {
            Rule::kw_held => role = Role::Input { held: true },
            Rule::signal => signals.push((part, role)),
            Rule::name if statement.as_rule() == Rule::hidden => signals.push((part, role)),
            _ => {}
        }
    }
    signals.reverse();
    signals
}
