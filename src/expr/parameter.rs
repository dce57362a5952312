//! Named constants.

use std::sync::Arc;

use super::Expr;

/// A named constant. Within a model, the name identifies it.
#[derive(Debug, Clone, PartialEq)]
pub struct Parameter {
    /// An identifier, distinct from those of variables and of other parameters.
    pub name: String,
    /// Its value.
    pub value: f64,
    /// The least value that a fit may give it. It may be infinite.
    pub low: f64,
    /// The greatest such value. It may be infinite.
    pub high: f64,
    /// Whether it is known, so that a fit leaves it alone unless told otherwise.
    pub fixed: bool,
    /// The standard error that the latest fit gave it, if any.
    pub standard_error: Option<f64>,
}

impl Parameter {
    /// A parameter that may be fitted to any value.
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        let (low, high) = (f64::NEG_INFINITY, f64::INFINITY);
        Self { name: name.into(), value, low, high, fixed: false, standard_error: None }
    }

    /// Whether both of its bounds are finite.
    pub fn is_bounded(&self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }
}

impl Expr {
    /// The parameters that it reads, from left to right, each once.
    pub fn parameters(&self) -> Vec<&Arc<Parameter>> {
        let mut found: Vec<&Arc<Parameter>> = Vec::new();
        self.walk(&mut |node| {
            if let Self::Param(parameter) = node
                && found.iter().all(|known| known.name != parameter.name)
            {
                found.push(parameter);
            }
        });
        found
    }

    /// Replaces each parameter for which `value` gives an expression.
    pub fn substitute_parameters(&self, value: &impl Fn(&Parameter) -> Option<Expr>) -> Expr {
        if self.parameters().is_empty() {
            return self.clone();
        }
        self.map_leaves(&mut |leaf| match leaf {
            Self::Param(parameter) => value(parameter).unwrap_or_else(|| leaf.clone()),
            _ => leaf.clone(),
        })
    }

    /// The same function with each parameter's value in place of its name.
    pub fn bind(&self) -> Expr {
        self.substitute_parameters(&|parameter| Some(Self::Const(parameter.value)))
    }
}
