//! The variables that a spec declares and an automaton runs on.

use super::Timing;
use crate::expr::{Expr, Syntax, VarId};

/// What a variable stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The trace's time.
    Time,
    /// The time since the last edge.
    Dwell,
    /// A signal that a differential or difference equation predicts. With no column it is hidden.
    State,
    /// A signal that a static map predicts.
    Output,
    /// A signal that the scenario gives.
    Input {
        /// Whether it is constant until the next row, rather than smooth.
        held: bool,
    },
    /// The time derivative of a state or of a lower derivative. It is a state that traces lack.
    Derivative {
        /// The variable one order lower.
        of: VarId,
    },
    /// The previous sample of a state, an input or a more recent past sample.
    Past {
        /// The variable one sample later.
        of: VarId,
    },
    /// An input as it was [`Variable::delay`] ago. Before a trace begins, an input has its first value.
    Delayed {
        /// The input.
        of: VarId,
    },
}

/// One variable.
#[derive(Debug, Clone, PartialEq)]
pub struct Variable {
    /// The name in expressions: `x`, `x'`, `x[k-1]` or `delay(u, 2)`.
    pub name: String,
    /// What it stands for.
    pub role: Role,
    /// The trace column of an input, or of a state or output that is measured. No other role has one.
    pub column: Option<String>,
    /// The dead time of a delayed input. It reads no variable.
    pub delay: Option<Expr>,
}

impl Variable {
    /// Whether it is a state or an output that no column holds.
    pub fn is_hidden(&self) -> bool {
        matches!(self.role, Role::State | Role::Output) && self.column.is_none()
    }
}

/// The variables of a spec or an automaton. Time and dwell come first, and each variable after the one it is `of`.
#[derive(Debug, Clone, PartialEq)]
pub struct Variables(Vec<Variable>);

impl Variables {
    /// The trace's time.
    pub const TIME: VarId = VarId(0);
    /// The time since the last edge.
    pub const DWELL: VarId = VarId(1);

    /// Time and dwell alone, under these names.
    pub fn new(time: &str, dwell: &str) -> Self {
        let clock = |name: &str, role| Variable { name: name.to_owned(), role, column: None, delay: None };
        Self(vec![clock(time, Role::Time), clock(dwell, Role::Dwell)])
    }

    /// Adds a state, output or input.
    pub fn add_signal(&mut self, name: &str, column: &str, role: Role) -> VarId {
        self.add(Variable { name: name.to_owned(), role, column: Some(column.to_owned()), delay: None })
    }

    /// Adds a state or output that no column holds.
    pub fn add_hidden(&mut self, name: &str, role: Role) -> VarId {
        self.add(Variable { name: name.to_owned(), role, column: None, delay: None })
    }

    /// The input `of` as it was `delay` ago, added if new.
    pub fn add_delayed(&mut self, of: VarId, delay: Expr) -> VarId {
        let name = self.delayed_name(of, &delay);
        let role = Role::Delayed { of };
        self.find(&name).unwrap_or_else(|| self.add(Variable { name, role, column: None, delay: Some(delay) }))
    }

    /// The name of the input `of` as it was `delay` ago.
    pub(super) fn delayed_name(&self, of: VarId, delay: &Expr) -> String {
        format!("delay({}, {})", self[of].name, self.print(delay))
    }

    /// Rewrites the dead time of each delayed input.
    pub(crate) fn map_delays(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        for (id, of, delay) in self.clone().delayed() {
            let delay = change(delay);
            (self.0[id.0].name, self.0[id.0].delay) = (self.delayed_name(of, &delay), Some(delay));
        }
    }

    /// Makes the derivatives of one state those of another.
    pub(crate) fn move_derivatives(&mut self, from: VarId, to: VarId) {
        let Some(first) = self.derivative(from) else { return };
        self.0[first.0].role = Role::Derivative { of: to };
        for id in std::iter::successors(Some(first), |id| self.derivative(*id)).collect::<Vec<_>>() {
            self.0[id.0].name = format!("{}{}", self[to].name, "'".repeat(self.signal(id).1));
        }
    }

    /// These variables alone, in this order. What each is `of` must be among them.
    pub(crate) fn reordered(&self, order: &[VarId]) -> Self {
        let new = |id: VarId| VarId(order.iter().position(|kept| *kept == id).unwrap_or_default());
        let moved = |id: &VarId| {
            let mut variable = self[*id].clone();
            if let Role::Derivative { of } | Role::Past { of } | Role::Delayed { of } = &mut variable.role {
                *of = new(*of);
            }
            variable
        };
        Self(order.iter().map(moved).collect())
    }

    /// Makes a state with no derivatives an output.
    pub(crate) fn make_output(&mut self, state: VarId) {
        self.0[state.0].role = Role::Output;
    }

    /// Names the column of a state or output, or with `None` hides it.
    pub fn set_column(&mut self, signal: VarId, column: Option<String>) {
        self.0[signal.0].column = column;
    }

    /// The derivative of `of`, added if new.
    pub fn add_derivative(&mut self, of: VarId) -> VarId {
        let name = format!("{}'", self[of].name);
        self.derivative(of)
            .unwrap_or_else(|| self.add(Variable { name, role: Role::Derivative { of }, column: None, delay: None }))
    }

    /// The sample before `of`, added if new.
    pub fn add_past(&mut self, of: VarId) -> VarId {
        let (signal, lag) = self.signal(of);
        let name = format!("{}[k-{}]", self[signal].name, lag + 1);
        self.past(of).unwrap_or_else(|| self.add(Variable { name, role: Role::Past { of }, column: None, delay: None }))
    }

    /// Makes an input a held one.
    pub(crate) fn hold(&mut self, input: VarId) {
        self.0[input.0].role = Role::Input { held: true };
    }

    fn add(&mut self, variable: Variable) -> VarId {
        self.0.push(variable);
        VarId(self.0.len() - 1)
    }

    /// How many there are, time and dwell included.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Every variable with its index.
    pub fn iter(&self) -> impl Iterator<Item = (VarId, &Variable)> {
        self.0.iter().enumerate().map(|(index, variable)| (VarId(index), variable))
    }

    /// The variables whose role passes `test`.
    pub fn with_role(&self, test: impl Fn(Role) -> bool) -> Vec<VarId> {
        self.iter().filter(|(_, variable)| test(variable.role)).map(|(id, _)| id).collect()
    }

    /// The variable with this name.
    pub fn find(&self, name: &str) -> Option<VarId> {
        self.0.iter().position(|variable| variable.name == name).map(VarId)
    }

    /// The derivative of `of`, if that is a variable.
    pub fn derivative(&self, of: VarId) -> Option<VarId> {
        self.0.iter().position(|variable| variable.role == Role::Derivative { of }).map(VarId)
    }

    /// The sample before `of`, if that is a variable.
    pub fn past(&self, of: VarId) -> Option<VarId> {
        self.0.iter().position(|variable| variable.role == Role::Past { of }).map(VarId)
    }

    /// The signal that `id` derives from, and the order of the derivative or the lag. A signal gives itself and 0.
    pub fn signal(&self, mut id: VarId) -> (VarId, usize) {
        let mut steps = 0;
        while let Role::Derivative { of } | Role::Past { of } = self[id].role {
            (id, steps) = (of, steps + 1);
        }
        (id, steps)
    }

    /// The inputs.
    pub fn inputs(&self) -> Vec<VarId> {
        self.with_role(|role| matches!(role, Role::Input { .. }))
    }

    /// The states and outputs: the signals that a model predicts.
    pub fn predicted(&self) -> Vec<VarId> {
        self.with_role(|role| matches!(role, Role::State | Role::Output))
    }

    /// The states and outputs that have a column.
    pub fn measured(&self) -> Vec<VarId> {
        self.predicted().into_iter().filter(|id| self[*id].column.is_some()).collect()
    }

    /// Each delayed input, with the input that it follows and its dead time.
    pub fn delayed(&self) -> impl Iterator<Item = (VarId, VarId, &Expr)> {
        self.iter().filter_map(|(id, variable)| match variable.role {
            Role::Delayed { of } => Some((id, of, variable.delay.as_ref()?)),
            _ => None,
        })
    }

    /// What a run remembers and a reset may assign: states and their derivatives, or else the past samples of states.
    pub fn memory(&self) -> Vec<VarId> {
        let remembered = |(id, variable): &(VarId, &Variable)| match variable.role {
            Role::State => self.past(*id).is_none(),
            Role::Derivative { .. } => true,
            Role::Past { .. } => self[self.signal(*id).0].role == Role::State,
            _ => false,
        };
        self.iter().filter(remembered).map(|(id, _)| id).collect()
    }

    /// The target of a signal's flow equation: its highest derivative that is a variable, or else itself.
    pub(crate) fn flow_target(&self, signal: VarId) -> VarId {
        std::iter::successors(Some(signal), |&lower| self.derivative(lower)).last().unwrap_or(signal)
    }

    /// The left side of the flow equation with this target: `x''`, `x[k]` or `y`.
    pub(crate) fn flow_side(&self, target: VarId, timing: Timing) -> String {
        let Variable { name, role, .. } = &self[target];
        match (role, timing) {
            (Role::Output, _) => name.clone(),
            (_, Timing::Discrete) => format!("{name}[k]"),
            _ => format!("{name}'"),
        }
    }

    /// An expression in the syntax of specs, with every number exact.
    pub fn print(&self, expr: &Expr) -> String {
        expr.print(&Syntax::native(&|id| self[id].name.clone()))
    }
}

impl std::ops::Index<VarId> for Variables {
    type Output = Variable;

    fn index(&self, id: VarId) -> &Variable {
        &self.0[id.0]
    }
}
