//! How Rust and C spell numbers, text and expressions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use crate::Result;
use crate::expr::{Expr, Func, Power, Syntax, VarId, number};
use crate::formats::export::{Float, Target};
use crate::model::Variables;

/// Whole powers up to this are products, which need no maths library.
const LARGEST_PRODUCT: f64 = 16.0;
/// Longer expressions continue on the next line. C99 promises lines of only 4095 characters.
const LINE: usize = 90;

const RUST_KEYWORDS: &str = "Self abstract as async await become box break const continue crate do dyn else enum extern \
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static struct \
    super trait true try type typeof unsafe unsized use virtual where while yield";
/// Those of C up to C23 and of C++, which may read the declarations, and macros in lower case that compilers define.
const C_KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl \
    complex concept const const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum errno explicit export extern false float for friend goto i386 if imaginary inline int linux \
    long math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private \
    protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert \
    static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename \
    typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq";

/// A language that models are compiled to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::formats::export) enum Language {
    Rust,
    C,
}

impl Language {
    pub(super) fn target(self) -> Target {
        if self == Self::Rust { Target::Rust } else { Target::C }
    }

    pub(super) fn keywords(self) -> impl Iterator<Item = &'static str> {
        if self == Self::Rust { RUST_KEYWORDS } else { C_KEYWORDS }.split_whitespace()
    }

    /// A string literal.
    pub(super) fn string(self, text: &str) -> String {
        // Octal escapes end after three digits. `?` could begin a trigraph.
        let escape = |byte: u8| match byte {
            b'"' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
            b' '..=b'~' => char::from(byte).to_string(),
            _ => format!("\\{byte:03o}"),
        };
        match self {
            Self::Rust => format!("{text:?}"),
            Self::C => format!("\"{}\"", text.bytes().map(escape).collect::<String>()),
        }
    }
}

/// Whether a power with this exponent is printed as a product.
pub(super) fn is_product(exponent: f64) -> bool {
    exponent.fract() == 0.0 && exponent.abs() <= LARGEST_PRODUCT
}

/// Prints in one language and float type, and remembers what the printed code needs.
pub(super) struct Printer {
    pub(super) language: Language,
    pub(super) float: Float,
    /// How an expression reads each variable, by [`VarId`].
    paths: RefCell<Vec<String>>,
    /// How it reads each parameter, by name.
    parameters: HashMap<String, String>,
    functions: RefCell<BTreeSet<&'static str>>,
    /// A coefficient that the float type can't hold.
    out_of_range: Cell<Option<f64>>,
}

impl Printer {
    pub(super) fn new(
        language: Language,
        float: Float,
        paths: Vec<String>,
        parameters: HashMap<String, String>,
    ) -> Self {
        Self {
            language,
            float,
            paths: paths.into(),
            parameters,
            functions: RefCell::default(),
            out_of_range: Cell::new(None),
        }
    }

    /// The shortest literal that reads back as the value of the float type nearest to `x`.
    pub(super) fn number(&self, x: f64) -> String {
        let single = (x as f32).clamp(f32::MIN, f32::MAX);
        match (self.float, self.language) {
            (Float::F64, _) => format!("{x:?}"),
            (Float::F32, Language::Rust) => format!("{single:?}"),
            (Float::F32, Language::C) => format!("{single:?}f"),
        }
    }

    /// A number that the model's behaviour depends on. [`Self::finish`] fails if it does not fit the float type.
    pub(super) fn coefficient(&self, x: f64) -> String {
        if !x.is_finite() || self.float == Float::F32 && x != 0.0 && !(x as f32).is_normal() {
            self.out_of_range.set(Some(x));
        }
        self.number(x)
    }

    /// `expr` with 0 for each constant that is too small for the float type.
    pub(super) fn without_negligible(&self, expr: &Expr) -> Expr {
        expr.map_leaves(&mut |leaf| match leaf {
            Expr::Const(c) if self.float == Float::F32 && c.abs() < f64::from(f32::MIN_POSITIVE) => Expr::Const(0.0),
            _ => leaf.clone(),
        })
    }

    fn call(&self, name: &'static str, arguments: &str) -> String {
        self.functions.borrow_mut().insert(name);
        format!("{}{name}({arguments})", if self.language == Language::C { "real_" } else { "" })
    }

    /// `expr` with whole cycles taken off the time in each sine and cosine. After a day, an `f32` time is too coarse
    /// for a phase.
    fn with_short_phases(&self, expr: &Expr) -> Expr {
        let inner = |operand: &Expr| Box::new(self.with_short_phases(operand));
        match expr {
            Expr::Call(func @ (Func::Sin | Func::Cos), phase) if let Some(frequency) = frequency(phase) => {
                let cycle = std::f64::consts::TAU / frequency.abs();
                let (high, low) = (self.coefficient(cycle), self.number(cycle - f64::from(cycle as f32)));
                let mut paths = self.paths.borrow_mut();
                paths.push(self.call("cycle", &format!("clock, {high}, {low}")));
                let within_cycle = Expr::Var(VarId(paths.len() - 1));
                phase.substitute(&|id| (id == Variables::TIME).then(|| within_cycle.clone())).call(*func)
            }
            Expr::Call(func, a) => Expr::Call(*func, inner(a)),
            Expr::Neg(a) => Expr::Neg(inner(a)),
            Expr::Pow(a, exponent) => Expr::Pow(inner(a), *exponent),
            Expr::Binary(op, a, b) => Expr::Binary(*op, inner(a), inner(b)),
            Expr::Const(_) | Expr::Var(_) | Expr::Param(_) => expr.clone(),
        }
    }

    pub(super) fn expression(&self, expr: &Expr) -> String {
        let expr = if self.float == Float::F32 { &self.with_short_phases(expr) } else { expr };
        let call = |name: &'static str, arguments: &str| self.call(name, arguments);
        let power = |base: &str, exponent: f64| {
            if is_product(exponent) {
                call("powi", &format!("{base}, {exponent}"))
            } else {
                call("pow", &format!("{base}, {}", self.coefficient(exponent)))
            }
        };
        let text = expr.print(&Syntax {
            variable: &|id: VarId| self.paths.borrow()[id.0].clone(),
            number: &|x| self.coefficient(x),
            parameter: &|parameter| self.parameters[&parameter.name].clone(),
            call: &call,
            power: Power::Call(&power),
            spaced_products: true,
        });
        let options =
            textwrap::Options::new(LINE).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&text, options)
    }

    /// The functions that the printed expressions call.
    pub(super) fn finish(&self) -> Result<Vec<&'static str>> {
        match self.out_of_range.get() {
            Some(x) if !x.is_finite() => {
                Err(self.language.target().refusal("a number overflows; check the model's period and ranges"))
            }
            Some(x) => Err(self.language.target().refusal(format!("{} does not fit an f32; use f64", number(x)))),
            None => Ok(self.functions.borrow().iter().copied().collect()),
        }
    }
}

/// How fast a phase grows with time, if it does so steadily.
fn frequency(phase: &Expr) -> Option<f64> {
    let mut terms = phase.simplified().terms();
    terms.retain(|(_, term)| term.variables().contains(&Variables::TIME));
    if let [(frequency, Expr::Var(_))] = terms[..] { Some(frequency) } else { None }
}
