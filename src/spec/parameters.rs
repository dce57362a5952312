//! The `parameter` and `constant` statements.

use std::collections::HashSet;
use std::sync::Arc;

use crate::expr::{Expr, Parameter, VarId, number};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::syntax::expression::{Delay, Names, Reference, constant, expression};
use crate::syntax::{Node, Rule, child, children, optional, span};

/// The parameters and constants of a spec, each with its name where it is declared.
pub(super) fn declare<'a>(statements: &[Node<'a>]) -> Parsed<Vec<(Arc<Parameter>, Node<'a>)>> {
    let dead_times = dead_times(statements);
    let (mut declared, mut taken) = (Vec::new(), HashSet::new());
    for statement in statements.iter().filter(|each| matches!(each.as_rule(), Rule::parameter | Rule::constant)) {
        let written = Written::read(statement)?;
        for name in children(statement, Rule::name) {
            if declared.len() == limits::PARAMETERS {
                return Err(Fault::at(&name, format!("a spec may declare at most {} parameters", limits::PARAMETERS)));
            }
            if !taken.insert(name.as_str()) {
                return Err(declared_twice(&name));
            }
            declared.push((Arc::new(written.parameter(name.as_str(), dead_times.contains(name.as_str()))), name));
        }
    }
    Ok(declared)
}

pub(super) fn declared_twice(name: &Node) -> Fault {
    Fault::at(name, format!("`{}` is declared twice", name.as_str())).help("remove or rename one")
}

/// The text of the second argument of each `delay`.
fn dead_times<'a>(statements: &[Node<'a>]) -> HashSet<&'a str> {
    let nodes = statements.iter().flat_map(|statement| statement.clone().into_inner().flatten());
    let delays = nodes.filter(|node| node.as_rule() == Rule::call && child(node, Rule::name).as_str() == "delay");
    delays.filter_map(|call| children(&call, Rule::expression).nth(1)).map(|time| time.as_str().trim()).collect()
}

/// The numbers in a statement.
struct Written {
    guess: Option<f64>,
    low: f64,
    high: f64,
    fixed: bool,
}

impl Written {
    fn read(statement: &Node) -> Parsed<Self> {
        let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
        if let Some(bounds) = optional(statement, Rule::bounds) {
            let dots = span(&child(&bounds, Rule::dots)).start;
            for bound in children(&bounds, Rule::expression) {
                *(if span(&bound).start < dots { &mut low } else { &mut high }) = value(&bound)?;
            }
            if low > high {
                let help = format!("write `{} .. {}`", number(high), number(low));
                return Err(Fault::at(&bounds, "these bounds are reversed").help(help));
            }
            if low == high {
                let help = format!("write `constant {} = {}`", child(statement, Rule::name).as_str(), number(low));
                return Err(Fault::at(&bounds, "these bounds leave nothing to fit").help(help));
            }
        }
        let within_bounds = |node: Node| match value(&node)? {
            guess if (low..=high).contains(&guess) => Ok(guess),
            _ => Err(Fault::at(&node, "this guess lies outside the bounds").help("move it, or leave it out")),
        };
        let guess = optional(statement, Rule::expression).map(within_bounds).transpose()?;
        Ok(Self { guess, low, high, fixed: statement.as_rule() == Rule::constant })
    }

    /// A dead time can't be negative, so it needs no written bound to keep it from that.
    fn parameter(&self, name: &str, is_dead_time: bool) -> Parameter {
        let Self { guess, high, fixed, .. } = *self;
        let low = if is_dead_time && !fixed && self.low.is_infinite() { 0.0 } else { self.low };
        Parameter { low, high, fixed, ..Parameter::new(name, guess.unwrap_or_else(|| first_guess(low, high))) }
    }
}

/// The middle of the bounds, in ratio if they have one sign. With an open end it is 1, or else a value near the bound.
fn first_guess(low: f64, high: f64) -> f64 {
    match (low.is_finite(), high.is_finite()) {
        (true, true) if low > 0.0 || high < 0.0 => {
            (low.abs().sqrt() * high.abs().sqrt()).copysign(low).max(low).min(high)
        }
        (true, true) => low.midpoint(high),
        _ if low >= 1.0 => (2.0 * low).min(f64::MAX),
        _ if high > 1.0 => 1.0,
        _ if high > 0.0 => high / 2.0,
        _ if high == 0.0 => -1.0,
        _ => (2.0 * high).max(f64::MIN),
    }
}

/// The value of an expression of numbers.
fn value(node: &Node) -> Parsed<f64> {
    constant(&expression(node, &mut NumbersOnly)?).ok_or_else(|| Fault::at(node, "this has no finite value"))
}

struct NumbersOnly;

impl Names for NumbersOnly {
    fn resolve(&mut self, reference: &Reference) -> Parsed<Expr> {
        Err(reference.fault("a guess, a bound or a constant is made of numbers, and reads no name"))
    }

    fn delayed(&mut self, delay: Delay) -> Parsed<VarId> {
        Err(Fault::new(delay.span, "a guess, a bound or a constant is made of numbers"))
    }
}

/// Refuses a dead time that is negative at a bound of one of its parameters.
pub(super) fn check_dead_time(delay: &Delay) -> Parsed<()> {
    for parameter in delay.time.parameters() {
        for bound in [parameter.low, parameter.high].into_iter().filter(|bound| bound.is_finite()) {
            let at_bound = |other: &Parameter| (other.name == parameter.name).then_some(Expr::Const(bound));
            if delay.time.substitute_parameters(&at_bound).eval(&[]) < 0.0 {
                let cause =
                    format!("this dead time is negative when `{}` is at its bound {}", parameter.name, number(bound));
                return Err(Fault::new(delay.span.clone(), cause).help("narrow the bounds"));
            }
        }
    }
    Ok(())
}
