//! Parse trees to expressions, for specs and model files.

use std::ops::Range;

use super::{Node, Rule, child, children, optional, span};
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

/// What the names in an expression mean.
pub(crate) trait Names {
    /// The variable or the parameter that a reference means.
    fn resolve(&mut self, reference: &Reference) -> Parsed<Expr>;

    /// The variable that a call of `delay` means.
    fn delayed(&mut self, delay: Delay) -> Parsed<VarId>;
}

/// A call of `delay`.
pub(crate) struct Delay {
    /// The variable that is delayed, which need not be an input.
    pub of: VarId,
    /// The dead time. It reads no variable, and its value is finite and not negative.
    pub time: Expr,
    pub span: Range<usize>,
}

/// The expression as written. Nothing is simplified, so a printed expression reads back as the same tree.
pub(crate) fn expression(node: &Node, names: &mut dyn Names) -> Parsed<Expr> {
    Ok(build(node, names)?.expr)
}

/// The value of a `number` or an `amount`.
pub(crate) fn number(node: &Node) -> Parsed<f64> {
    let value = node.as_str().parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or_else(|| Fault::at(node, "this number is too large"))
}

/// The function of one argument that `name` names. `others` are further names that may stand in its place.
pub(crate) fn function(name: &Node, others: &[&'static str]) -> Parsed<Func> {
    let word = name.as_str();
    Func::ALL.into_iter().find(|func| func.name() == word).ok_or_else(|| {
        let names = || Func::ALL.map(Func::name).into_iter().chain(others.iter().copied());
        let known: Vec<String> = names().map(|name| format!("`{name}`")).collect();
        let fault = Fault::at(name, format!("unknown function `{word}`"));
        match word {
            "ln" => fault.help("the natural logarithm is `log`"),
            "tan" => fault.help("write `sin(x)/cos(x)`, or list `sin`, `cos` and `/`"),
            "pow" => fault.help("write a power with `^`"),
            _ => fault.help(format!("the functions are {}", listed(&known, "and"))).suggest(word, names()),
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

    fn join(self, node: &Node, op: Op, right: Self) -> Parsed<Self> {
        let left = Self { depth: self.depth.max(right.depth), ..self };
        left.wrap(node, |left| Expr::Binary(op, left, Box::new(right.expr)))
    }
}

fn build(node: &Node, names: &mut dyn Names) -> Parsed<Tree> {
    match node.as_rule() {
        Rule::number => Ok(Tree::leaf(Expr::Const(number(node)?))),
        Rule::reference => {
            let reference = Reference::read(node)?;
            match names.resolve(&reference) {
                // A signal may take the name.
                Err(_) if reference.to_string() == "pi" => Ok(Tree::leaf(Expr::Const(std::f64::consts::PI))),
                leaf => Ok(Tree::leaf(leaf?)),
            }
        }
        Rule::call => call(node, names),
        Rule::factor | Rule::exponent => factor(node, names),
        _ => chain(node, names),
    }
}

fn call(node: &Node, names: &mut dyn Names) -> Parsed<Tree> {
    let name = child(node, Rule::name);
    let op = match name.as_str() {
        "delay" => {
            let delay = delay(node, names)?;
            return Ok(Tree::leaf(Expr::Var(names.delayed(delay)?)));
        }
        "min" => Op::Min,
        "max" => Op::Max,
        _ => {
            let func = function(&name, &["min", "max", "delay"])?;
            let [argument] = arguments(node, "one argument")?;
            return build(&argument, names)?.wrap(node, |argument| Expr::Call(func, argument));
        }
    };
    let [left, right] = arguments(node, "two arguments")?;
    build(&left, names)?.join(node, op, build(&right, names)?)
}

fn arguments<'a, const N: usize>(call: &Node<'a>, expected: &str) -> Parsed<[Node<'a>; N]> {
    let given: Vec<Node> = children(call, Rule::expression).collect();
    given.try_into().map_err(|_| Fault::at(call, format!("`{}` takes {expected}", child(call, Rule::name).as_str())))
}

/// The arguments of a call of `delay`.
pub(crate) fn delay(call: &Node, names: &mut dyn Names) -> Parsed<Delay> {
    let [input, written] = arguments(call, "an input and a time, as in `delay(u, 2.5)`")?;
    let Expr::Var(of) = expression(&input, names)? else {
        let fault = Fault::at(&input, "only an input can be delayed");
        return Err(fault.help("delay each input by itself, as in `delay(u, 2)^2`"));
    };
    let time = expression(&written, names)?;
    if !time.variables().is_empty() {
        return Err(Fault::at(&written, "a dead time may read numbers and parameters, and no variable"));
    }
    match time.eval(&[]) {
        value if value.is_finite() && value >= 0.0 => Ok(Delay { of, time, span: span(call) }),
        value => Err(Fault::at(&written, format!("this dead time is {value}, and must be a number from 0 up"))),
    }
}

/// A sum or a product, which associates to the left.
fn chain(node: &Node, names: &mut dyn Names) -> Parsed<Tree> {
    let mut parts = node.clone().into_inner();
    let mut tree = build(&parts.next().expect("a chain has a first operand"), names)?;
    while let (Some(sign), Some(operand)) = (parts.next(), parts.next()) {
        let op = match sign.as_rule() {
            Rule::plus => Op::Add,
            Rule::minus => Op::Sub,
            Rule::times => Op::Mul,
            _ => Op::Div,
        };
        tree = tree.join(&sign, op, build(&operand, names)?)?;
    }
    Ok(tree)
}

/// Signs, an atom and perhaps an exponent. The power binds tighter than the signs.
fn factor(node: &Node, names: &mut dyn Names) -> Parsed<Tree> {
    let is_atom =
        |part: &Node| matches!(part.as_rule(), Rule::number | Rule::call | Rule::reference | Rule::expression);
    let mut tree = build(&node.clone().into_inner().find(is_atom).expect("a factor has an atom"), names)?;
    if let Some(written) = optional(node, Rule::exponent) {
        let exponent = build(&written, names)?;
        if !exponent.expr.variables().is_empty() || !exponent.expr.eval(&[]).is_finite() {
            let fault = Fault::at(&written, "an exponent must be a finite constant");
            return Err(fault.help("write `a^x` as `exp(log(a)*x)`"));
        }
        tree = match constant(&exponent.expr) {
            Some(number) => tree.wrap(node, |base| Expr::Pow(base, number))?,
            None => tree.join(node, Op::Raise, exponent)?,
        };
    }
    let negative = node.clone().into_inner().filter(|part| part.as_rule() == Rule::minus).count() % 2 == 1;
    match tree.expr {
        _ if !negative => Ok(tree),
        Expr::Const(c) => Ok(Tree::leaf(Expr::Const(-c))),
        _ => tree.wrap(node, Expr::Neg),
    }
}

/// The value of an expression that reads no variable and no parameter, if it is finite.
pub(crate) fn constant(expr: &Expr) -> Option<f64> {
    (expr.variables().is_empty() && expr.parameters().is_empty())
        .then(|| expr.eval(&[]))
        .filter(|value| value.is_finite())
}
