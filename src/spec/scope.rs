//! Declared signals, and what a spec's mentions of them mean.

use super::names::unused;
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed, listed};
use crate::limits;
use crate::model::{Role, Variables};
use crate::syntax::expression::{Reference, Suffix};
use crate::syntax::{Node, Rule, child, is_identifier, optional, unquote};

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
    declarations: Vec<(VarId, Node<'a>)>,
    /// The signals that have a flow so far.
    flowing: Vec<VarId>,
    /// Whether some flow is a differential equation.
    pub differential: bool,
    /// Whether some flow is a difference equation.
    difference: bool,
}

impl<'a> Scope<'a> {
    /// Declares time, dwell, and the signals of the `state`, `input` and `output` statements.
    pub fn declare(statements: &[Node<'a>]) -> Parsed<Self> {
        let signals: Vec<(Node, Role)> = statements.iter().flat_map(signals_of).collect();
        if let Some((signal, _)) = signals.get(limits::SIGNALS) {
            return Err(Fault::at(signal, format!("a spec may declare at most {} signals", limits::SIGNALS)));
        }
        let mut taken: Vec<&str> = signals.iter().map(|(signal, _)| child(signal, Rule::name).as_str()).collect();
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
        let mut scope =
            Self { variables, declarations: Vec::new(), flowing: Vec::new(), differential: false, difference: false };
        signals.iter().try_for_each(|(signal, role)| scope.add(signal, *role))?;
        Ok(scope)
    }

    fn add(&mut self, signal: &Node<'a>, role: Role) -> Parsed<()> {
        let name = child(signal, Rule::name);
        let column = optional(signal, Rule::string).map_or_else(|| name.as_str().to_owned(), |string| unquote(&string));
        if self.variables.find(name.as_str()).is_some() {
            let fault = Fault::at(&name, format!("`{}` is declared twice", name.as_str()));
            return Err(fault.help("remove one declaration, or rename it as in `state other = \"its column\"`"));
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
            let fault = reference.fault(format!("unknown name `{name}`"));
            if let Some((_, named)) = self.variables.iter().find(|(_, other)| other.column.as_deref() == Some(name)) {
                return fault.help(format!("the column {name:?} goes by the name `{}`", named.name));
            }
            let declare = ["state", "input", "output"].map(|keyword| format!("`{keyword} {name}`"));
            let known = self.variables.iter().map(|(_, variable)| variable.name.as_str());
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
        self.check_count(reference)?;
        Ok(target)
    }

    /// Checks that every state and output has a flow.
    pub fn check_flows(&self) -> Parsed<()> {
        let lacking = |id: &VarId| self.variables.predicted().contains(id) && !self.flowing.contains(id);
        let Some((id, declaration)) = self.declarations.iter().find(|(id, _)| lacking(id)) else { return Ok(()) };
        let name = declaration.as_str();
        let suffix = match self.variables[*id].role {
            Role::Output => "",
            _ if self.difference => "[k]",
            _ => "'",
        };
        let help = format!("add `flow {name}{suffix} in matrix`, or declare `input {name}` instead");
        Err(Fault::at(declaration, format!("`{name}` has no flow")).help(help))
    }

    /// The variable that a mention in a term means. All targets must be known by now.
    pub fn variable(&mut self, reference: &Reference, context: Context) -> Parsed<VarId> {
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
                self.check_count(reference).map(|()| id)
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

    fn check_count(&self, reference: &Reference) -> Parsed<()> {
        if self.variables.count() <= limits::VARIABLES {
            return Ok(());
        }
        Err(reference
            .fault(format!("with derivatives and past samples, there are over {} variables", limits::VARIABLES)))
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

/// The signals that a statement declares. `held` covers all inputs before it in its statement.
fn signals_of<'a>(statement: &Node<'a>) -> Vec<(Node<'a>, Role)> {
    let mut role = match statement.as_rule() {
        Rule::state => Role::State,
        Rule::output => Role::Output,
        _ => Role::Input { held: false },
    };
    let mut signals = Vec::new();
    for part in statement.clone().into_inner().rev() {
        match part.as_rule() {
            Rule::kw_held => role = Role::Input { held: true },
            Rule::signal => signals.push((part, role)),
            _ => {}
        }
    }
    signals.reverse();
    signals
}
