//! Parse trees to expressions, for specs and model files.

use std::ops::Range;

use super::{Node, Rule, child, optional, span};
use crate::expr::{Expr, Func, Op, VarId};
use crate::fault::{Fault, Parsed, listed};
use crate::limits;

/// What follows a signal's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suffix {
    None,
    /// The order of a derivative.
    Primes(usize),
    /// A lag: 0 for `[k]`.
    Sample(usize),
}

/// A mention of a variable: `x`, `x''` or `x[k-1]`.
#[derive(Debug, Clone)]
pub(crate) struct Reference<'a> {
    pub name: &'a str,
    pub suffix: Suffix,
    pub span: Range<usize>,
}

impl<'a> Reference<'a> {
    pub fn read(node: &Node<'a>) -> Parsed<Self> {
        let suffix = if let Some(primes) = optional(node, Rule::primes) {
            Suffix::Primes(primes.as_str().len())
        } else if let Some(sample) = optional(node, Rule::sample) {
            Suffix::Sample(optional(&sample, Rule::lag).map_or(0, |lag| lag.as_str().parse().unwrap_or(usize::MAX)))
        } else {
            Suffix::None
        };
        match suffix {
            Suffix::Primes(order) if order > limits::ORDER => {
                Err(Fault::at(node, format!("the order of a derivative is at most {}", limits::ORDER)))
            }
            Suffix::Sample(lag) if lag > limits::LAG => {
                Err(Fault::at(node, format!("a past sample is at most {} rows back", limits::LAG)))
            }
            _ => Ok(Self { name: child(node, Rule::name).as_str(), suffix, span: span(node) }),
        }
    }

    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(self.span.clone(), cause)
    }
}

impl std::fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.suffix {
            Suffix::None => f.write_str(self.name),
            Suffix::Primes(order) => write!(f, "{}{}", self.name, "'".repeat(order)),
            Suffix::Sample(0) => write!(f, "{}[k]", self.name),
            Suffix::Sample(lag) => write!(f, "{}[k-{lag}]", self.name),
        }
    }
}

/// Finds the variable that a reference means.
pub(crate) type Resolve<'r> = dyn FnMut(&Reference) -> Parsed<VarId> + 'r;

/// The expression as written. Nothing is simplified, so a printed expression reads back as the same tree.
pub(crate) fn expression(node: &Node, resolve: &mut Resolve) -> Parsed<Expr> {
    Ok(build(node, resolve)?.expr)
}

/// The value of a `number` or an `amount`.
pub(crate) fn number(node: &Node) -> Parsed<f64> {
    let value = node.as_str().parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or_else(|| Fault::at(node, "this number is too large"))
}

/// The function that `name` names.
pub(crate) fn function(name: &Node) -> Parsed<Func> {
    let word = name.as_str();
    Func::ALL.into_iter().find(|func| func.name() == word).ok_or_else(|| {
        let known = Func::ALL.map(|func| format!("`{}`", func.name()));
        let fault = Fault::at(name, format!("unknown function `{word}`"));
        match word {
            "ln" => fault.help("the natural logarithm is `log`"),
            "tan" => fault.help("write `sin(x)/cos(x)`, or list `sin`, `cos` and `/`"),
            "pow" => fault.help("write a power with `^`"),
            _ => fault
                .help(format!("the functions are {}", listed(&known, "and")))
                .suggest(word, Func::ALL.map(Func::name)),
        }
    })
}

/// An expression with its depth, which is checked as it grows: even dropping a deep tree overflows the stack.
struct Tree {
    expr: Expr,
    depth: usize,
}

impl Tree {
    fn leaf(expr: Expr) -> Self {
        Self { expr, depth: 1 }
    }

    fn wrap(self, node: &Node, parent: impl FnOnce(Box<Expr>) -> Expr) -> Parsed<Self> {
        if self.depth >= limits::DEPTH {
            return Err(Fault::at(node, format!("an expression may chain at most {} operations", limits::DEPTH)));
        }
        Ok(Self { expr: parent(Box::new(self.expr)), depth: self.depth + 1 })
    }
}

fn build(node: &Node, resolve: &mut Resolve) -> Parsed<Tree> {
    match node.as_rule() {
        Rule::number => Ok(Tree::leaf(Expr::Const(number(node)?))),
        Rule::reference => {
            let reference = Reference::read(node)?;
            match resolve(&reference) {
                // A signal may take the name.
                Err(_) if reference.to_string() == "pi" => Ok(Tree::leaf(Expr::Const(std::f64::consts::PI))),
                id => Ok(Tree::leaf(Expr::Var(id?))),
            }
        }
        Rule::call => {
            let func = function(&child(node, Rule::name))?;
            build(&child(node, Rule::expression), resolve)?.wrap(node, |argument| Expr::Call(func, argument))
        }
        Rule::factor | Rule::exponent => factor(node, resolve),
        _ => chain(node, resolve),
    }
}

/// A sum or a product, which associates to the left.
fn chain(node: &Node, resolve: &mut Resolve) -> Parsed<Tree> {
    let mut parts = node.clone().into_inner();
    let mut tree = build(&parts.next().expect("a chain has a first operand"), resolve)?;
    while let (Some(sign), Some(operand)) = (parts.next(), parts.next()) {
        let op = match sign.as_rule() {
            Rule::plus => Op::Add,
            Rule::minus => Op::Sub,
            Rule::times => Op::Mul,
            _ => Op::Div,
        };
        let right = build(&operand, resolve)?;
        tree.depth = tree.depth.max(right.depth);
        tree = tree.wrap(&sign, |left| Expr::Binary(op, left, Box::new(right.expr)))?;
    }
    Ok(tree)
}

/// Signs, an atom and perhaps an exponent. The power binds tighter than the signs.
fn factor(node: &Node, resolve: &mut Resolve) -> Parsed<Tree> {
    let is_atom =
        |part: &Node| matches!(part.as_rule(), Rule::number | Rule::call | Rule::reference | Rule::expression);
    let mut tree = build(&node.clone().into_inner().find(is_atom).expect("a factor has an atom"), resolve)?;
    if let Some(written) = optional(node, Rule::exponent) {
        let exponent = constant(&expression(&written, resolve)?).ok_or_else(|| {
            Fault::at(&written, "an exponent must be a finite constant").help("write `a^x` as `exp(log(a)*x)`")
        })?;
        tree = tree.wrap(node, |base| Expr::Pow(base, exponent))?;
    }
    let negative = node.clone().into_inner().filter(|part| part.as_rule() == Rule::minus).count() % 2 == 1;
    match tree.expr {
        _ if !negative => Ok(tree),
        Expr::Const(c) => Ok(Tree::leaf(Expr::Const(-c))),
        _ => tree.wrap(node, Expr::Neg),
    }
}

/// The value of an expression that reads no variable, if it is finite.
pub(crate) fn constant(expr: &Expr) -> Option<f64> {
    expr.variables().is_empty().then(|| expr.eval(&[])).filter(|value| value.is_finite())
}
