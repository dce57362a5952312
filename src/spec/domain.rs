//! The right sides of `flow` and `guard` statements.

use std::collections::{BTreeMap, HashSet};

use super::read::{once, whole_number};
use super::scope::{Context, Mentions, Scope};
use super::{Operator, Symbolic};
use crate::expr::{Expr, Op};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::model::Variables;
use crate::syntax::expression::{expression, function};
use crate::syntax::{Node, Rule, children};

/// The terms of a `linear` domain, each once.
pub(super) fn linear(node: &Node, scope: &mut Scope, context: Context) -> Parsed<Vec<Expr>> {
    let mut terms = Vec::new();
    for item in node.clone().into_inner() {
        match item.as_rule() {
            Rule::expression => terms.push(term(&item, scope, context)?),
            Rule::poly => terms.extend(poly(&item, scope, context)?),
            _ => {}
        }
        check_count(&item, terms.len() as f64)?;
    }
    let mut seen = HashSet::new();
    terms.retain(|term| seen.insert(factors(term, &scope.variables)));
    Ok(terms)
}

/// The count is a float, because that of a `poly` may overflow any integer.
pub(super) fn check_count(node: &Node, count: f64) -> Parsed<()> {
    if count <= limits::TERMS as f64 {
        return Ok(());
    }
    let fault = Fault::at(node, format!("this makes {count:.0} terms, and a domain may have {}", limits::TERMS));
    Err(fault.help("use fewer variables or a lower degree, or give each state a flow of its own"))
}

fn check_size(node: &Node, term: Expr) -> Parsed<Expr> {
    if term.size() > limits::TERM_SIZE {
        return Err(Fault::at(node, format!("a term may have at most {} operands and operations", limits::TERM_SIZE)));
    }
    Ok(term)
}

/// Whether each part that reads no variable is finite, with the parameters at their guesses.
fn is_finite(expr: &Expr) -> bool {
    let mut finite = true;
    expr.bind().walk(&mut |part| finite &= !matches!(part, Expr::Const(c) if !c.is_finite()));
    finite
}

/// The known part of a flow.
pub(super) fn formula(node: &Node, scope: &mut Scope) -> Parsed<Expr> {
    let formula = expression(node, &mut Mentions(scope, Context::Flow))?.folded();
    let mut divides_by_zero = false;
    formula
        .bind()
        .walk(&mut |part| divides_by_zero |= matches!(part, Expr::Binary(Op::Div, _, b) if **b == Expr::Const(0.0)));
    if is_finite(&formula) && !divides_by_zero {
        return Ok(formula);
    }
    let fault = Fault::at(node, "this formula has no finite value");
    Err(if formula.parameters().is_empty() { fault } else { fault.help("check the first guesses of its parameters") })
}

/// One term, without a constant factor: the fit supplies that.
fn term(node: &Node, scope: &mut Scope, context: Context) -> Parsed<Expr> {
    let written = check_size(node, expression(node, &mut Mentions(scope, context))?)?;
    let term = written.map_leaves(&mut Expr::clone);
    let finite = is_finite(&term);
    match term.terms().as_slice() {
        [] => Err(Fault::at(node, "this term is always 0").help("the constant term is `1`")),
        summands if !finite || summands.iter().any(|(coefficient, _)| !coefficient.is_finite()) => {
            Err(Fault::at(node, "this term has no finite value"))
        }
        [(_, bare)] => Ok(bare.clone()),
        _ => Ok(term),
    }
}

/// All monomials up to a degree, in graded order.
fn poly(node: &Node, scope: &mut Scope, context: Context) -> Parsed<Vec<Expr>> {
    let bases = children(node, Rule::expression).map(|base| term(&base, scope, context)).collect::<Parsed<Vec<_>>>()?;
    let degree = whole_number(node, "the degree", 0..=limits::TERMS)?;
    check_count(node, (1..=degree).fold(1.0, |count, d| count * (bases.len() + d) as f64 / d as f64))?;
    // A monomial is the sorted list of its factors' indices.
    let mut grade: Vec<Vec<usize>> = vec![Vec::new()];
    let mut terms = vec![Expr::Const(1.0)];
    for _ in 0..degree {
        let raised = |lower: &Vec<usize>| -> Vec<Vec<usize>> {
            (lower.last().copied().unwrap_or(0)..bases.len()).map(|base| [lower, &[base][..]].concat()).collect()
        };
        grade = grade.iter().flat_map(raised).collect();
        for monomial in &grade {
            let powers = monomial.chunk_by(|a, b| a == b).map(|run| bases[run[0]].clone().pow(run.len() as f64));
            terms.push(check_size(node, powers.fold(Expr::Const(1.0), |product, power| product * power))?);
        }
    }
    Ok(terms)
}

/// A term as its factors and their exponents, so that `x*y*x` and `y*x^2` are seen to be one term.
fn factors(term: &Expr, variables: &Variables) -> Vec<(String, u64)> {
    let mut exponents = BTreeMap::new();
    let mut pending = vec![(term, 1.0)];
    while let Some((factor, exponent)) = pending.pop() {
        match factor {
            Expr::Const(_) => {}
            Expr::Binary(Op::Mul, a, b) => pending.extend([(&**a, exponent), (&**b, exponent)]),
            Expr::Binary(Op::Div, a, b) => pending.extend([(&**a, exponent), (&**b, -exponent)]),
            // Only whole powers distribute: `(x^2)^0.5` is not `x`.
            Expr::Pow(base, power) if power.fract() == 0.0 => pending.push((base, exponent * power)),
            _ => *exponents.entry(variables.print(factor)).or_insert(0.0) += exponent,
        }
    }
    exponents.into_iter().filter(|(_, exponent)| *exponent != 0.0).map(|(text, e)| (text, f64::to_bits(e))).collect()
}

/// A `symbolic` domain.
pub(super) fn symbolic(node: &Node, scope: &mut Scope) -> Parsed<Symbolic> {
    /// Above this, an `f64` no longer holds every whole number.
    const LARGEST: usize = (1_u64 << 53) as usize;
    let mut symbolic = Symbolic { variables: Vec::new(), operators: Vec::new(), size: None, budget: None, seed: 0 };
    let mut given = Vec::new();
    for part in node.clone().into_inner() {
        if matches!(part.as_rule(), Rule::size | Rule::budget | Rule::seed) {
            once(&part, &mut given)?;
        }
        match part.as_rule() {
            Rule::reference | Rule::call => match expression(&part, &mut Mentions(scope, Context::Flow))? {
                Expr::Var(id) => add_new(&mut symbolic.variables, id),
                _ => return Err(Fault::at(&part, "a symbolic domain lists variables, and finds the rest itself")),
            },
            Rule::operator => add_new(&mut symbolic.operators, operator(&part)?),
            Rule::size => symbolic.size = Some(whole_number(&part, "the size", 1..=limits::TERM_SIZE)?),
            Rule::budget => symbolic.budget = Some(whole_number(&part, "the budget", 1..=LARGEST)?),
            Rule::seed => symbolic.seed = whole_number(&part, "the seed", 0..=LARGEST)? as u64,
            _ => {}
        }
    }
    Ok(symbolic)
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn operator(node: &Node) -> Parsed<Operator> {
    Ok(match node.as_str() {
        "+" => Operator::Arithmetic(Op::Add),
        "-" => Operator::Arithmetic(Op::Sub),
        "*" => Operator::Arithmetic(Op::Mul),
        "/" => Operator::Arithmetic(Op::Div),
        "^" | "**" => Operator::Power,
        _ => Operator::Call(function(node, &[])?),
    })
}
