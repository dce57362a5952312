//! The one expression printer. Each target passes its syntax as data.

use super::{Expr, Op, Parameter, VarId};

/// How a target writes a power.
pub enum Power<'a> {
    /// `x^2`. A negative exponent, and a power after a minus sign, go in brackets: readers disagree on those.
    Caret,
    /// Built from the printed base and the exponent. The result must bind as tightly as a call.
    Call(&'a dyn Fn(&str, f64) -> String),
}

/// How a target spells the parts of an expression.
pub struct Syntax<'a> {
    /// Spells a variable.
    pub variable: &'a dyn Fn(VarId) -> String,
    /// Spells a parameter.
    pub parameter: &'a dyn Fn(&Parameter) -> String,
    /// Spells a number that is not negative.
    pub number: &'a dyn Fn(f64) -> String,
    /// Spells a call, given the function's name in a spec and the printed arguments.
    pub call: &'a dyn Fn(&'static str, &str) -> String,
    /// Spells a power.
    pub power: Power<'a>,
    /// Whether `*` and `/` have a space on each side.
    pub spaced_products: bool,
}

impl<'a> Syntax<'a> {
    /// The syntax of specs and model files.
    pub fn native(variable: &'a dyn Fn(VarId) -> String) -> Self {
        let call = &|name: &str, arguments: &str| format!("{name}({arguments})");
        let parameter = &|parameter: &Parameter| parameter.name.clone();
        Self { variable, parameter, number: &number, call, power: Power::Caret, spaced_products: false }
    }
}

/// The shortest text that reads back as exactly `x`.
pub fn number(x: f64) -> String {
    // Outside this range the plain form is mostly zeros.
    const PLAIN: std::ops::Range<f64> = 1e-4..1e15;
    if x == 0.0 || PLAIN.contains(&x.abs()) { format!("{x}") } else { format!("{x:e}") }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Sum,
    Product,
    Power,
    Atom,
}

impl Expr {
    /// The expression as text. Brackets keep the order of evaluation, and no two operators are adjacent.
    pub fn print(&self, syntax: &Syntax) -> String {
        match self {
            Expr::Const(c) if *c < 0.0 => format!("-{}", (syntax.number)(-c)),
            Expr::Const(c) => (syntax.number)(c.abs()),
            Expr::Var(id) => (syntax.variable)(*id),
            Expr::Param(parameter) => (syntax.parameter)(parameter),
            Expr::Neg(a) => format!("-{}", a.operand(Binding::Atom, syntax)),
            Expr::Binary(op, a, b) => {
                let (sign, left, right) = match (op, syntax.spaced_products) {
                    (Op::Add, _) => (" + ", Binding::Sum, Binding::Product),
                    (Op::Sub, _) => (" - ", Binding::Sum, Binding::Product),
                    (Op::Mul, spaced) => (if spaced { " * " } else { "*" }, Binding::Product, Binding::Power),
                    (Op::Div, spaced) => (if spaced { " / " } else { "/" }, Binding::Product, Binding::Power),
                    (Op::Raise, _) if matches!(syntax.power, Power::Caret) => ("^", Binding::Atom, Binding::Atom),
                    (Op::Raise | Op::Min | Op::Max, _) => {
                        let name = match op {
                            Op::Min => "min",
                            Op::Max => "max",
                            _ => "pow",
                        };
                        return (syntax.call)(name, &format!("{}, {}", a.print(syntax), b.print(syntax)));
                    }
                };
                let first = if *op != Op::Raise && a.binding(syntax) >= left {
                    a.print(syntax)
                } else {
                    a.operand(left, syntax)
                };
                format!("{first}{sign}{}", b.operand(right, syntax))
            }
            Expr::Pow(a, exponent) => match syntax.power {
                Power::Caret => {
                    let exponent = Expr::Const(*exponent).operand(Binding::Atom, syntax);
                    format!("{}^{exponent}", a.operand(Binding::Atom, syntax))
                }
                Power::Call(spell) => spell(&a.print(syntax), *exponent),
            },
            Expr::Call(func, a) => (syntax.call)(func.name(), &a.print(syntax)),
        }
    }

    fn binding(&self, syntax: &Syntax) -> Binding {
        match self {
            Expr::Binary(Op::Add | Op::Sub, ..) => Binding::Sum,
            Expr::Binary(Op::Mul | Op::Div, ..) | Expr::Neg(_) => Binding::Product,
            Expr::Pow(..) | Expr::Binary(Op::Raise, ..) if matches!(syntax.power, Power::Caret) => Binding::Power,
            _ => Binding::Atom,
        }
    }

    fn operand(&self, needed: Binding, syntax: &Syntax) -> String {
        let text = self.print(syntax);
        if self.binding(syntax) < needed || self.leads_with_minus() { format!("({text})") } else { text }
    }
}
