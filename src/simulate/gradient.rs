//! Expressions with their partial derivatives, compiled.

use super::code::Formulas;
use crate::expr::{Expr, VarId};

/// One partial derivative that is not 0 everywhere.
#[derive(Clone, Copy)]
struct Partial {
    /// The index of the expression.
    of: usize,
    /// The index of the variable or the parameter.
    by: usize,
    register: usize,
}

/// Expressions, each of which gives the value or the rate of a variable.
#[derive(Clone)]
pub(super) struct Gradient {
    pub targets: Vec<VarId>,
    pub formulas: Formulas,
    by_variable: Vec<Partial>,
    by_parameter: Vec<Partial>,
}

/// The sensitivities of all variables: a row of `width` for each. `columns` has the column of each free parameter.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub entries: &'a [f64],
    pub width: usize,
    pub columns: &'a [Option<usize>],
}

impl Gradient {
    /// Differentiates by the named `parameters`, and by the variables that `varies` picks.
    pub fn new(
        variables: usize,
        parameters: &[&str],
        equations: &[(VarId, Expr)],
        varies: impl Fn(VarId) -> bool,
    ) -> Self {
        let mut all: Vec<Expr> = equations.iter().map(|(_, value)| value.clone()).collect();
        let (mut by_variable, mut by_parameter) = (Vec::new(), Vec::new());
        for (of, (_, value)) in equations.iter().enumerate() {
            let mut add = |list: &mut Vec<Partial>, by: usize, leaf: Expr| {
                let partial = value.partial(&leaf);
                if partial != Expr::Const(0.0) {
                    list.push(Partial { of, by, register: all.len() });
                    all.push(partial);
                }
            };
            for id in value.variables().into_iter().filter(|id| varies(*id)) {
                add(&mut by_variable, id.0, Expr::Var(id));
            }
            for parameter in value.parameters() {
                if let Some(index) = parameters.iter().position(|name| *name == parameter.name) {
                    add(&mut by_parameter, index, Expr::Param(parameter.clone()));
                }
            }
        }
        let formulas = Formulas::new(variables, parameters, &all);
        for partial in by_variable.iter_mut().chain(&mut by_parameter) {
            partial.register = formulas.program.outputs()[partial.register];
        }
        Self { targets: equations.iter().map(|(target, _)| *target).collect(), formulas, by_variable, by_parameter }
    }

    /// A derivative that does not exist, as that of a root at 0, moves nothing.
    #[inline]
    fn partial(&self, partial: &Partial) -> f64 {
        Some(self.formulas.registers[partial.register]).filter(|x| x.is_finite()).unwrap_or(0.0)
    }

    /// How fast expression `index` changes when the variables change at `rates`.
    pub fn rate(&self, index: usize, rates: &[f64]) -> f64 {
        let partials = self.by_variable.iter().filter(|partial| partial.of == index);
        partials.map(|partial| self.partial(partial) * rates[partial.by]).sum()
    }

    /// Each derivative by a variable, as the index of the expression, that of the variable, and the value.
    #[inline]
    pub fn jacobian(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.by_variable.iter().map(|partial| (partial.of, partial.by, self.partial(partial)))
    }

    /// Writes a row of sensitivities for each expression to `out`, by the chain rule.
    #[inline]
    pub fn chain(&self, Table { entries, width, columns }: Table, out: &mut Vec<f64>) {
        out.clear();
        out.resize(self.targets.len() * width, 0.0);
        for (of, by, factor) in self.jacobian() {
            let from = &entries[by * width..][..width];
            out[of * width..][..width].iter_mut().zip(from).for_each(|(out, from)| *out += factor * from);
        }
        for partial in &self.by_parameter {
            if let Some(column) = columns[partial.by] {
                out[partial.of * width + column] += self.partial(partial);
            }
        }
    }
}
