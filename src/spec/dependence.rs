//! Refuses parameters and hidden states that the measured signals don't depend on: no trace can tell their values.

use std::collections::HashSet;

use super::scope::Scope;
use super::{Candidates, Domain, Spec};
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed};

pub(super) fn check(spec: &Spec, scope: &Scope) -> Parsed<()> {
    let variables = &scope.variables;
    let flows: Vec<Vec<Expr>> = spec.flows.iter().map(expressions).collect();
    let guard = spec.guard_terms.as_deref().unwrap_or_default();

    let signals = |exprs: &[Expr]| -> Vec<VarId> {
        exprs.iter().flat_map(Expr::variables).map(|id| variables.signal(id).0).collect()
    };
    let (mut pending, mut reached) = ([variables.measured(), signals(guard)].concat(), HashSet::new());
    while let Some(signal) = pending.pop() {
        if reached.insert(signal) {
            let flow = spec.flows.iter().position(|flow| flow.targets.contains(&variables.flow_target(signal)));
            pending.extend(flow.map(|index| signals(&flows[index])).unwrap_or_default());
        }
    }
    if let Some((_, name)) =
        scope.declarations.iter().find(|(id, _)| variables[*id].is_hidden() && !reached.contains(id))
    {
        let fault = Fault::at(name, format!("no measured signal depends on the hidden state `{}`", name.as_str()));
        return Err(fault.help("read it in the flow of a state or an output, list it in `guard`, or remove it"));
    }

    let written = || flows.iter().flatten().chain(guard);
    let used: HashSet<VarId> = written().flat_map(Expr::variables).collect();
    let dead_times = variables.delayed().filter(|(id, ..)| used.contains(id)).map(|(.., time)| time);
    let read: HashSet<&str> = written().chain(dead_times).flat_map(Expr::parameters).map(|each| &*each.name).collect();
    match scope.parameters.iter().find(|(parameter, name)| !parameter.fixed && !read.contains(name.as_str())) {
        Some((_, name)) => Err(Fault::at(name, format!("nothing reads the parameter `{}`", name.as_str()))
            .help("use it in a flow, or remove it")),
        None => Ok(()),
    }
}

/// The known part of a flow, and its terms or the variables of its formulas.
fn expressions(flow: &Candidates) -> Vec<Expr> {
    let mut all = match &flow.domain {
        Domain::Linear(terms) => terms.clone(),
        Domain::Symbolic(symbolic) => symbolic.variables.iter().copied().map(Expr::Var).collect(),
    };
    all.push(flow.known.clone());
    all
}
