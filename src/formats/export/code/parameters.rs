//! Which parameters stay names in generated code.

use serde::Serialize;

use super::Settings;
use super::language::{Language, is_product};
use crate::expr::{Expr, Func, Op, Parameter};
use crate::formats::export::Float;
use crate::formats::names::{Case, Namer, comment};
use crate::model::{Role, Timing, Variables};
use crate::{Automaton, Result};

/// A parameter as the templates see it.
#[derive(Serialize)]
pub(in crate::formats::export) struct Named {
    #[serde(skip)]
    pub(in crate::formats::export) parameter: Parameter,
    pub(super) name: String,
    about: String,
    pub(super) value: String,
    /// Whether its value is worked into other numbers, so that it can't be changed after the export.
    pub(in crate::formats::export) is_fixed: bool,
}

impl Named {
    /// How an expression reads it.
    pub(super) fn path(&self, settings: &Settings) -> String {
        match settings.language {
            _ if settings.is_unit => format!("given.{}", self.name),
            Language::Rust => format!("parameters::{}", self.name.to_uppercase()),
            Language::C => format!("{}_PARAMETER_{}", settings.prefix, self.name).to_uppercase(),
        }
    }
}

/// Every parameter, with its value left blank, and the automaton with values in place of those that are fixed.
pub(super) fn name(automaton: &Automaton, settings: &Settings) -> Result<(Vec<Named>, Automaton)> {
    let fixed = fixed(automaton, settings);
    let is_fixed = |parameter: &Parameter| fixed.contains(&parameter.name);
    let mut namer = Namer::new(Case::Snake, settings.language.keywords().filter(|_| settings.is_unit));
    let named = automaton.parameters.iter().map(|parameter| Named {
        parameter: (**parameter).clone(),
        name: namer.name(&parameter.name),
        about: comment(&parameter.name),
        value: String::new(),
        is_fixed: is_fixed(parameter),
    });
    let mut definition = automaton.clone().into_definition();
    definition.bind_some(is_fixed);
    Ok((named.collect(), Automaton::new(definition)?))
}

/// The names of the parameters that size the history, that `f32` needs worked into a better form, or that would cost
/// a call of the maths library. An FMU pays for such calls, since its caller can't export again.
fn fixed(automaton: &Automaton, settings: &Settings) -> Vec<String> {
    let single = settings.float == Float::F32;
    let mut parts: Vec<&Expr> = automaton.variables.delayed().map(|(.., delay)| delay).collect();
    if single && automaton.timing == Timing::Discrete {
        let flows = automaton.modes.iter().flat_map(|mode| &mode.flow);
        parts.extend(flows.filter(|each| automaton.variables[each.target].role == Role::State).map(|each| &each.value));
    }
    for expr in automaton.expressions().filter(|expr| !settings.is_unit && !expr.parameters().is_empty()) {
        expr.walk(&mut |node| match node {
            Expr::Call(..) | Expr::Pow(..) | Expr::Binary(Op::Raise, ..) if node.variables().is_empty() => {
                parts.push(node);
            }
            Expr::Binary(Op::Raise, _, exponent) if is_product(exponent.eval(&[])) => parts.push(exponent),
            Expr::Call(Func::Sin | Func::Cos, phase) if single && phase.variables().contains(&Variables::TIME) => {
                parts.push(phase);
            }
            _ => {}
        });
    }
    parts.iter().flat_map(|part| part.parameters()).map(|parameter| parameter.name.clone()).collect()
}
