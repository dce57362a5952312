//! The names that a model file lists, and what its expressions mean by them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::format;
use crate::expr::{Expr, Parameter, VarId};
use crate::fault::{Fault, Parsed};
use crate::model::{Role, Variables};
use crate::syntax::expression::{Delay, Names, Reference, Suffix, delay};
use crate::syntax::{Rule, child, parse};

/// The variables and parameters that the file lists.
pub(super) struct Scope {
    pub variables: Variables,
    pub parameters: BTreeMap<String, Arc<Parameter>>,
}

impl Scope {
    pub fn add(&mut self, variable: &format::Variable) -> Parsed<VarId> {
        let whole = 0..variable.name.value.len();
        if variable.hidden
            && (variable.column.is_some() || !matches!(variable.role, format::Role::State | format::Role::Output))
        {
            return Err(Fault::new(whole, "only a state or an output with no `column` can be `hidden`"));
        }
        if variable.role != format::Role::Delayed {
            return add_plain(&mut self.variables, variable);
        }
        let call = parse(Rule::call_text, &variable.name.value).ok().map(|nodes| nodes[0].clone());
        let call = call.filter(|call| child(call, Rule::name).as_str() == "delay");
        let call = call.ok_or_else(|| Fault::new(whole, "a delayed input has a name such as `delay(u, 2.5)`"))?;
        let Delay { of, time, span } = delay(&call, &mut &*self)?;
        let count = self.variables.count();
        Some(self.variables.add_delayed(of, time))
            .filter(|id| id.0 == count)
            .ok_or_else(|| Fault::new(span, format!("`{}` is listed twice", variable.name.value)))
    }

    pub fn variable(&self, name: &str, span: Range<usize>) -> Parsed<VarId> {
        self.variables.find(name).ok_or_else(|| {
            let fault = Fault::new(span, format!("`{name}` is not listed in `variables`"));
            let variables = self.variables.iter().map(|(_, variable)| &variable.name);
            fault.suggest(
                name,
                variables.chain(self.parameters.keys()).map(String::as_str).filter(|known| *known != name),
            )
        })
    }

    pub fn mentioned(&self, reference: &Reference) -> Parsed<VarId> {
        let name =
            if reference.suffix == Suffix::Sample(0) { reference.name.to_owned() } else { reference.to_string() };
        self.variable(&name, reference.span.clone())
    }
}

impl Names for &Scope {
    fn resolve(&mut self, reference: &Reference) -> Parsed<Expr> {
        match self.parameters.get(reference.name).filter(|_| reference.suffix == Suffix::None) {
            Some(parameter) => Ok(Expr::Param(parameter.clone())),
            None => self.mentioned(reference).map(Expr::Var),
        }
    }

    fn delayed(&mut self, delay: Delay) -> Parsed<VarId> {
        let name = self.variables.delayed_name(delay.of, &delay.time);
        let entry = format!("add `{{\"name\": \"{name}\", \"role\": \"delayed\"}}` to them");
        self.variable(&name, delay.span).map_err(|fault| fault.help(entry))
    }
}

fn add_plain(variables: &mut Variables, variable: &format::Variable) -> Parsed<VarId> {
    let reference = Reference::read(&parse(Rule::reference_text, &variable.name.value)?[0])?;
    if variables.find(&reference.to_string()).is_some() {
        return Err(reference.fault(format!("`{reference}` is listed twice")));
    }
    let before = |variables: &Variables, steps, suffix| {
        let before = Reference { suffix: if steps == 1 { Suffix::None } else { suffix }, ..reference.clone() };
        variables.find(&before.to_string()).ok_or_else(|| reference.fault(format!("`{before}` must be listed first")))
    };
    let role = match (variable.role, reference.suffix) {
        (format::Role::Derivative, Suffix::Primes(order)) => {
            return Ok(variables.add_derivative(before(variables, order, Suffix::Primes(order - 1))?));
        }
        (format::Role::Past, Suffix::Sample(lag @ 1..)) => {
            return Ok(variables.add_past(before(variables, lag, Suffix::Sample(lag - 1))?));
        }
        (format::Role::State, Suffix::None) => Role::State,
        (format::Role::Output, Suffix::None) => Role::Output,
        (format::Role::Term, Suffix::None) if variable.column.is_some() => {
            return Err(reference.fault("a term has no column"));
        }
        (format::Role::Term, Suffix::None) => return Ok(variables.add_hidden(reference.name, Role::Output)),
        (format::Role::Input, Suffix::None) => Role::Input { held: false },
        (format::Role::HeldInput, Suffix::None) => Role::Input { held: true },
        _ => {
            let fault = reference.fault(format!("`{reference}` can't have this role"));
            return Err(fault.help("`x'` is a derivative, `x[k-1]` is past, and `x` is a state, an output or an input"));
        }
    };
    if variable.hidden {
        return Ok(variables.add_hidden(reference.name, role));
    }
    Ok(variables.add_signal(reference.name, variable.column.as_deref().unwrap_or(reference.name), role))
}
