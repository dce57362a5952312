//! The meaning of an expression tree: a real expression, a truth or a guard.

use super::syntax::{Kind, Node, Relation};
use crate::expr::{Expr, Func, Op};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::model::sets::is_settled_by_bounds;
use crate::model::{Comparison, Guard, Inequality};

/// Nodes in one expression once definitions are written out in it. Each level of definitions can double them.
const MOST_NODES: usize = 8 * limits::TERMS;
/// Inequalities in one guard once it is multiplied out.
const MOST_INEQUALITIES: usize = 4096;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Real(Expr),
    Truth(bool),
    /// A value of an enumeration: its place from 0, and its name.
    Literal(usize, String),
}

/// What names mean in one language and at one place.
pub(crate) trait Scope {
    fn name(&mut self, name: &str, node: &Node) -> Parsed<Value>;

    /// A call of one of the language's own operators, if it is one.
    fn operator(&mut self, _function: &str, _node: &Node) -> Parsed<Option<Value>> {
        Ok(None)
    }

    /// Whether an inequality that reads variables holds.
    fn decide(&mut self, _inequality: Inequality, node: &Node) -> Parsed<bool> {
        Err(node.fault("a condition can't stand here"))
    }

    /// Learns that the automaton's structure rests on the present values of the parameters in `expr`.
    fn rely_on(&mut self, _expr: &Expr) {}

    /// The condition that a name stands for, if any.
    fn definition(&self, _name: &str) -> Option<Node> {
        None
    }

    fn value(&mut self, node: &Node) -> Parsed<Value> {
        evaluate(self, node)
    }

    fn real(&mut self, node: &Node) -> Parsed<Expr> {
        match self.value(node)? {
            Value::Real(expr) => Ok(expr),
            _ => Err(node.fault("this must be a number")),
        }
    }

    fn constant(&mut self, node: &Node) -> Parsed<f64> {
        match self.real(node)? {
            expr if expr.variables().is_empty() => {
                self.rely_on(&expr);
                Ok(expr.eval(&[]))
            }
            _ => Err(node.fault("this must be a constant")),
        }
    }

    fn truth(&mut self, node: &Node) -> Parsed<bool> {
        match self.value(node)? {
            Value::Truth(truth) => Ok(truth),
            _ => Err(node.fault("this must be a condition")),
        }
    }

    /// A condition as a guard, with its inequalities as they are written.
    fn guard(&mut self, node: &Node) -> Parsed<Guard> {
        let mut written_out = node.clone();
        written_out.replace_names(&|name| self.definition(name));
        clauses(self, &written_out, true)
    }
}

pub(crate) fn evaluate<S: Scope + ?Sized>(scope: &mut S, node: &Node) -> Parsed<Value> {
    let operands = &node.operands;
    let real = |expr| bounded(expr, node).map(Value::Real);
    match &node.kind {
        Kind::Number(number) => Ok(Value::Real(Expr::Const(*number))),
        Kind::Truth(truth) => Ok(Value::Truth(*truth)),
        Kind::Name(name) => scope.name(name, node),
        Kind::Call(function) => match scope.operator(function, node)? {
            Some(value) => Ok(value),
            None => real(call(scope, function, node)?),
        },
        Kind::Minus => real(-scope.real(&operands[0])?),
        Kind::Not => Ok(Value::Truth(!scope.truth(&operands[0])?)),
        Kind::Chain(operators) if operators.len() > limits::TERMS => {
            Err(node.fault(format!("this chains more than {} operations", limits::TERMS)))
        }
        Kind::Chain(operators) => {
            let (mut result, mut size) = (scope.real(&operands[0])?, 0);
            for (operator, operand) in operators.iter().zip(&operands[1..]) {
                let operand = scope.real(operand)?;
                size += operand.size();
                result = Expr::binary(*operator, result, operand);
                if size > MOST_NODES {
                    return Err(too_long(node));
                }
            }
            real(result)
        }
        Kind::Power => real(power(scope.real(&operands[0])?, scope.real(&operands[1])?)),
        Kind::Compare(relation) => compare(scope, *relation, node).map(Value::Truth),
        Kind::All | Kind::Any => {
            let decisive = node.kind == Kind::Any;
            for operand in operands {
                if scope.truth(operand)? == decisive {
                    return Ok(Value::Truth(decisive));
                }
            }
            Ok(Value::Truth(!decisive))
        }
        Kind::If => {
            for case in operands.chunks_exact(2) {
                if scope.truth(&case[0])? {
                    return scope.value(&case[1]);
                }
            }
            scope.value(&operands[operands.len() - 1])
        }
        Kind::Text(_) => Err(node.fault("import does not read strings")),
        Kind::List => Err(node.fault("import does not read arrays")),
        Kind::Unsupported(what) => Err(node.fault(format!("import does not read {what}"))),
    }
}

/// `expr`, unless it is too large to walk or is no number.
pub(crate) fn bounded(expr: Expr, node: &Node) -> Parsed<Expr> {
    fn depth(expr: &Expr) -> usize {
        1 + expr.operands().map(depth).max().unwrap_or(0)
    }
    if expr.size() > MOST_NODES || depth(&expr) > limits::DEPTH {
        return Err(too_long(node));
    }
    match expr.variables().is_empty().then(|| expr.eval(&[])) {
        Some(value) if !value.is_finite() => Err(node.fault(format!("the value of this is {value}"))),
        _ => Ok(expr),
    }
}

fn too_long(node: &Node) -> Fault {
    node.fault("this is too long once the definitions in it are written out")
}

fn power(base: Expr, exponent: Expr) -> Expr {
    if exponent.variables().is_empty() {
        return Expr::binary(Op::Raise, base, exponent);
    }
    let through_log = |base: Expr| (base.call(Func::Log) * exponent.clone()).call(Func::Exp);
    if base.variables().is_empty() && base.eval(&[]) > 0.0 {
        return through_log(base);
    }
    // A negative base has a power for each whole exponent n, and its sign is cos(pi*n).
    let size = Expr::binary(Op::Max, base.clone().call(Func::Abs), Expr::Const(f64::MIN_POSITIVE));
    let minus_one_if_negative = Expr::binary(Op::Min, base, Expr::Const(0.0)) / size.clone();
    let sign_if_negative = (Expr::Const(std::f64::consts::PI) * exponent.clone()).call(Func::Cos);
    through_log(size) * (Expr::Const(1.0) + minus_one_if_negative * (Expr::Const(1.0) - sign_if_negative))
}

fn call<S: Scope + ?Sized>(scope: &mut S, function: &str, node: &Node) -> Parsed<Expr> {
    // The square root here is already 0 below 0.
    if let ("sqrt", [argument]) = (function, node.operands.as_slice())
        && let Some([floored, Node { kind: Kind::Number(0.0), .. }] | [Node { kind: Kind::Number(0.0), .. }, floored]) =
            argument.call("max")
    {
        return Ok(scope.real(floored)?.call(Func::Sqrt));
    }
    const KNOWN: &str = "sin cos tan exp log ln log10 sqrt abs sign tanh sinh cosh min max";
    if !KNOWN.split(' ').any(|known| known == function) {
        let help = format!("the functions are {}", KNOWN.replace(' ', ", "));
        return Err(node.fault(format!("import does not read `{function}`")).help(help));
    }
    let arguments = node.operands.iter().map(|argument| scope.real(argument)).collect::<Parsed<Vec<_>>>()?;
    let half = |expr: Expr| Expr::Const(0.5) * expr;
    let of = |a: &Expr, func| a.clone().call(func);
    let result = match (function, arguments.as_slice()) {
        ("ln", [a]) => Some(of(a, Func::Log)),
        ("log10", [a]) => Some(of(a, Func::Log) / Expr::Const(std::f64::consts::LN_10)),
        ("tan", [a]) => Some(of(a, Func::Sin) / of(a, Func::Cos)),
        ("sinh", [a]) => Some(half(of(a, Func::Exp) - (-a.clone()).call(Func::Exp))),
        ("cosh", [a]) => Some(half(of(a, Func::Exp) + (-a.clone()).call(Func::Exp))),
        ("max", [a, b]) => Some(Expr::binary(Op::Max, a.clone(), b.clone())),
        ("min", [a, b]) => Some(Expr::binary(Op::Min, a.clone(), b.clone())),
        (_, [a]) => Func::ALL.into_iter().find(|func| func.name() == function).map(|func| of(a, func)),
        _ => None,
    };
    result.ok_or_else(|| node.fault(format!("`{function}` has the wrong number of arguments")))
}

/// Two sides as an expression against a constant.
fn inequality(left: Expr, comparison: Comparison, right: Expr) -> Inequality {
    match (left, right) {
        (left, Expr::Const(threshold)) => Inequality::new(left, comparison, threshold),
        (Expr::Const(threshold), right) => Inequality::new(right, comparison.mirrored(), threshold),
        (left, right) if left.variables().is_empty() => Inequality::new(right - left, comparison.mirrored(), 0.0),
        (left, right) => Inequality::new(left - right, comparison, 0.0),
    }
}

/// What a relation asks for: inequalities that must all hold or, if the flag is false, must not all hold.
fn inequalities<S: Scope + ?Sized>(scope: &mut S, relation: Relation, node: &Node) -> Parsed<(Vec<Inequality>, bool)> {
    let number = |x: usize| Expr::Const(x as f64);
    let (left, right) = match (scope.value(&node.operands[0])?, scope.value(&node.operands[1])?) {
        (Value::Real(left), Value::Real(right)) => (left, right),
        (Value::Truth(left), Value::Truth(right)) => (number(left.into()), number(right.into())),
        (Value::Literal(left, _), Value::Literal(right, _)) => (number(left), number(right)),
        _ => return Err(node.fault("the two sides differ in type")),
    };
    let comparisons = match relation {
        Relation::Order(comparison) => vec![comparison],
        Relation::Equal | Relation::Unequal => vec![Comparison::AtLeast, Comparison::AtMost],
    };
    let each = comparisons.into_iter().map(|comparison| inequality(left.clone(), comparison, right.clone()));
    Ok((each.collect(), relation != Relation::Unequal))
}

/// The truth of an inequality that reads no variable.
fn constant_truth<S: Scope + ?Sized>(scope: &mut S, inequality: &Inequality) -> Option<bool> {
    if !inequality.value.variables().is_empty() {
        return None;
    }
    if !is_settled_by_bounds(inequality) {
        scope.rely_on(&inequality.value.simplified());
    }
    Some(inequality.holds(&[]))
}

fn compare<S: Scope + ?Sized>(scope: &mut S, relation: Relation, node: &Node) -> Parsed<bool> {
    let (all, wanted) = inequalities(scope, relation, node)?;
    for one in all {
        if !constant_truth(scope, &one).map_or_else(|| scope.decide(one, node), Ok)? {
            return Ok(!wanted);
        }
    }
    Ok(wanted)
}

/// The guard that holds where `node` has the truth `wanted`.
fn clauses<S: Scope + ?Sized>(scope: &mut S, node: &Node, wanted: bool) -> Parsed<Guard> {
    let constant = |truth: bool| Guard(if truth { vec![Vec::new()] } else { Vec::new() });
    match node.kind {
        Kind::Not => clauses(scope, &node.operands[0], !wanted),
        Kind::All | Kind::Any => {
            let parts = node.operands.iter().map(|operand| clauses(scope, operand, wanted));
            combine(parts, (node.kind == Kind::All) == wanted, node)
        }
        Kind::Compare(relation) => {
            let (all, holds) = inequalities(scope, relation, node)?;
            let all = all.into_iter().map(|one| if holds == wanted { one } else { one.negated() });
            let parts = all.map(|one| Ok(constant_truth(scope, &one).map_or_else(|| Guard(vec![vec![one]]), constant)));
            combine(parts, holds == wanted, node)
        }
        _ => Ok(constant(scope.truth(node)? == wanted)),
    }
}

/// The guard that holds where both do. `node` is blamed if it is too large.
pub(crate) fn conjoin(a: Guard, b: Guard, node: &Node) -> Parsed<Guard> {
    combine([a, b].into_iter().map(Ok), true, node)
}

/// The conjunction or the disjunction of guards. Parts after one that settles it are not looked at.
fn combine(parts: impl Iterator<Item = Parsed<Guard>>, conjoin: bool, node: &Node) -> Parsed<Guard> {
    let mut result = Guard(if conjoin { vec![Vec::new()] } else { Vec::new() });
    for part in parts {
        let part = part?;
        let (so_far, other) = (result.inequalities().count(), part.inequalities().count());
        let size = if conjoin { so_far * part.0.len() + other * result.0.len() } else { so_far + other };
        if size > MOST_INEQUALITIES {
            return Err(node.fault(format!("multiplied out, this has more than {MOST_INEQUALITIES} inequalities")));
        }
        if conjoin {
            result.0 = result.0.iter().flat_map(|a| part.0.iter().map(move |b| [a.as_slice(), b].concat())).collect();
        } else {
            result.0.extend(part.0);
        }
        if conjoin && result.0.is_empty() {
            break;
        }
        if !conjoin && result.0.iter().any(Vec::is_empty) {
            return Ok(Guard(vec![Vec::new()]));
        }
    }
    Ok(result)
}
