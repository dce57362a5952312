//! Building, splitting and differentiating expressions.

use super::{Expr, Func, Op, VarId, power};

impl Expr {
    /// `a op b`, simplified only in ways that change no finite value.
    pub fn binary(op: Op, a: Expr, b: Expr) -> Expr {
        use Expr::{Const, Neg};
        match (op, a, b) {
            (_, Const(a), Const(b)) => Const(op.apply(a, b)),
            (Op::Raise, a, Const(exponent)) => a.pow(exponent),
            (Op::Add | Op::Sub, a, Const(0.0)) | (Op::Mul | Op::Div, a, Const(1.0)) => a,
            (Op::Add, Const(0.0), b) | (Op::Mul, Const(1.0), b) => b,
            (Op::Sub, Const(0.0), b) | (Op::Mul, Const(-1.0), b) => -b,
            (Op::Mul | Op::Div, Const(0.0), _) | (Op::Mul, _, Const(0.0)) => Const(0.0),
            (Op::Mul, a, Const(b)) => Const(b) * a,
            (Op::Mul | Op::Div, Neg(a), b) => -Self::binary(op, *a, b),
            (Op::Add, a, b) if b.leads_with_minus() => a - (-b),
            (Op::Sub, a, b) if b.leads_with_minus() => a + (-b),
            (op, a, b) => Expr::Binary(op, Box::new(a), Box::new(b)),
        }
    }

    /// Whether it is a product whose first factor is negative.
    pub(super) fn leads_with_minus(&self) -> bool {
        match self {
            Expr::Const(c) => *c < 0.0,
            Expr::Neg(_) => true,
            Expr::Binary(Op::Mul | Op::Div, a, _) => a.leads_with_minus(),
            _ => false,
        }
    }

    /// `self ^ exponent`.
    pub fn pow(self, exponent: f64) -> Expr {
        match (self, exponent) {
            (_, 0.0) => Expr::Const(1.0),
            (base, 1.0) => base,
            (Expr::Const(base), _) => Expr::Const(power(base, exponent)),
            (base, _) => Expr::Pow(Box::new(base), exponent),
        }
    }

    /// `func(self)`.
    pub fn call(self, func: Func) -> Expr {
        match self {
            Expr::Const(x) => Expr::Const(func.apply(x)),
            argument => Expr::Call(func, Box::new(argument)),
        }
    }

    /// `coefficient` times this term, with the coefficient as the first factor: `2*a*b`, `2/x`.
    pub fn scaled(self, coefficient: f64) -> Expr {
        match self {
            Expr::Neg(a) => a.scaled(-coefficient),
            Expr::Binary(op @ (Op::Mul | Op::Div), a, b) => Self::binary(op, a.scaled(coefficient), *b),
            term => Expr::Const(coefficient) * term,
        }
    }

    /// The sum of each coefficient times its term.
    pub fn weighted_sum(terms: impl IntoIterator<Item = (f64, Expr)>) -> Expr {
        terms.into_iter().fold(Expr::Const(0.0), |sum, (coefficient, term)| sum + term.scaled(coefficient))
    }

    /// The summands as (coefficient, term), from left to right. The constant's term is 1, and 0 has no summand.
    pub fn terms(&self) -> Vec<(f64, Expr)> {
        let negated = |terms: Vec<(f64, Expr)>| terms.into_iter().map(|(c, term)| (-c, term));
        match self {
            Expr::Const(0.0) => Vec::new(),
            Expr::Neg(a) => negated(a.terms()).collect(),
            Expr::Binary(Op::Add, a, b) => a.terms().into_iter().chain(b.terms()).collect(),
            Expr::Binary(Op::Sub, a, b) => a.terms().into_iter().chain(negated(b.terms())).collect(),
            product => vec![product.split_coefficient()],
        }
    }

    fn split_coefficient(&self) -> (f64, Expr) {
        match self {
            Expr::Const(c) => (*c, Expr::Const(1.0)),
            Expr::Neg(a) => {
                let (c, term) = a.split_coefficient();
                (-c, term)
            }
            Expr::Binary(op @ (Op::Mul | Op::Div), a, b) => {
                let ((ca, a), (cb, b)) = (a.split_coefficient(), b.split_coefficient());
                (op.apply(ca, cb), Self::binary(*op, a, b))
            }
            term => (1.0, term.clone()),
        }
    }

    /// The same function as one weighted sum: constants multiplied into brackets, and like terms collected.
    pub fn simplified(&self) -> Expr {
        let mut collected = Vec::new();
        self.collect(1.0, &mut collected);
        Self::weighted_sum(collected)
    }

    fn collect(&self, factor: f64, collected: &mut Vec<(f64, Expr)>) {
        for (c, term) in self.terms() {
            if matches!(term, Expr::Binary(Op::Add | Op::Sub, ..)) {
                term.collect(factor * c, collected);
            } else if let Some(like) = collected.iter_mut().find(|(_, other)| *other == term) {
                like.0 += factor * c;
            } else {
                collected.push((factor * c, term));
            }
        }
    }

    /// The partial derivative with respect to a variable.
    pub fn derivative(&self, by: VarId) -> Expr {
        self.partial(&Expr::Var(by))
    }

    /// The partial derivative with respect to `by`, which is a variable or a parameter.
    pub(crate) fn partial(&self, by: &Expr) -> Expr {
        let one = || Expr::Const(1.0);
        match self {
            Expr::Const(_) => Expr::Const(0.0),
            Expr::Var(_) | Expr::Param(_) => Expr::Const(f64::from(self == by)),
            Expr::Neg(a) => -a.partial(by),
            Expr::Binary(op @ (Op::Add | Op::Sub), a, b) => Self::binary(*op, a.partial(by), b.partial(by)),
            Expr::Binary(op, a, b) => {
                let (da, db, a, b) = (a.partial(by), b.partial(by), (**a).clone(), (**b).clone());
                match op {
                    Op::Mul => da * b + a * db,
                    Op::Div => da / b.clone() - a * db / b.pow(2.0),
                    Op::Raise => {
                        let lower = Self::binary(Op::Raise, a.clone(), b.clone() - one());
                        b * lower * da + self.clone() * a.call(Func::Log) * db
                    }
                    _ => {
                        let lead = if *op == Op::Max { a - b } else { b - a };
                        let is_first = Expr::Const(0.5) * (one() + lead.call(Func::Sign));
                        is_first.clone() * da + (one() - is_first) * db
                    }
                }
            }
            Expr::Pow(a, n) => Expr::Const(*n) * (**a).clone().pow(n - 1.0) * a.partial(by),
            Expr::Call(func, a) => {
                let x = (**a).clone();
                let outer = match func {
                    Func::Sin => x.call(Func::Cos),
                    Func::Cos => -x.call(Func::Sin),
                    Func::Exp => self.clone(),
                    Func::Log => one() / x,
                    // Not `0.5/sqrt(x)`, which is infinite below 0, where the root is flat.
                    Func::Sqrt => Expr::Const(0.5) * self.clone() / x,
                    Func::Abs => x.call(Func::Sign),
                    Func::Tanh => one() - self.clone().pow(2.0),
                    Func::Sign => Expr::Const(0.0),
                };
                outer * a.partial(by)
            }
        }
    }
}

impl std::ops::Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        match self {
            Expr::Const(c) => Expr::Const(0.0 - c),
            Expr::Neg(a) => *a,
            Expr::Binary(op @ (Op::Mul | Op::Div), a, b) => Expr::Binary(op, Box::new(-*a), b),
            other => Expr::Neg(Box::new(other)),
        }
    }
}

macro_rules! operator {
    ($($name:ident $method:ident),*) => {$(
        impl std::ops::$name for Expr {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                Expr::binary(Op::$name, self, other)
            }
        }
    )*};
}
operator!(Add add, Sub sub, Mul mul, Div div);
