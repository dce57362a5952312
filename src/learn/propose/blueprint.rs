//! A model while it grows: an automaton with a parameter for each constant.

use std::sync::Arc;

use crate::expr::{Expr, Op, Parameter, VarId};
use crate::model::{Bounds, Definition, Edge, Equation, Guard, Inequality, LocationId, Mode, ModeId, Role};

/// What begins the name of a parameter that the learner has made. No identifier does, so it is none of the spec's.
const MARK: char = '$';

/// Whether the learner has made a parameter, rather than the spec.
pub(in crate::learn) fn is_learned(parameter: &Parameter) -> bool {
    parameter.name.starts_with(MARK)
}

/// An expression that counts in some modes, and is 0 in the rest.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::learn) struct Term {
    pub value: Expr,
    /// Whether it counts in each mode. `None` for all.
    pub modes: Option<Vec<bool>>,
}

impl Term {
    pub fn everywhere(value: Expr) -> Self {
        Self { value, modes: None }
    }

    pub fn counts_in(&self, mode: usize) -> bool {
        self.modes.as_ref().is_none_or(|modes| modes[mode])
    }
}

/// Where a term may be added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::learn) enum Slot {
    /// The equation with this target.
    Flow(VarId),
    /// The reading of a measured state, which then becomes an output.
    Reading(VarId),
}

#[derive(Debug, Clone)]
pub(in crate::learn) struct Blueprint {
    pub definition: Definition,
    /// The parameters that are plain factors of a term, each with its natural size.
    coefficients: Vec<(String, f64)>,
    /// For each switch, the modes in which it is on.
    pub switches: Vec<Vec<bool>>,
    /// The targets of the equations that may gain any term. The others stay within the spec's domains.
    pub open: Vec<VarId>,
    /// The hidden states that only follow something else.
    pub lags: Vec<VarId>,
    /// The pieces that were added, in words.
    pub pieces: Vec<String>,
    /// How each new variable begins, from the others.
    pub initial: Vec<(VarId, Expr)>,
    /// The traces and rows, in order, at which a new relay is taken to be on.
    pub first_on: Vec<(usize, usize)>,
    /// The hidden signals of the spec, which stay whether or not they matter.
    stated: Vec<VarId>,
    made: usize,
    /// So many parameters were made for the model with no switch. Its terms stay in place when their coefficients
    /// are 0, since a later piece may need them.
    basic: usize,
}

impl Blueprint {
    pub fn new(definition: Definition, open: Vec<VarId>) -> Self {
        let (coefficients, switches, lags, pieces, initial, first_on) = Default::default();
        let stated = definition.variables.iter().filter(|(_, each)| each.is_hidden()).map(|(id, _)| id).collect();
        Self { definition, stated, coefficients, switches, open, lags, pieces, initial, first_on, made: 0, basic: 0 }
    }

    /// Marks the terms so far as those that stay in place.
    pub fn set_basic(&mut self) {
        self.basic = self.made;
    }

    /// Whether a parameter is a coefficient that is 0.
    pub fn is_dormant(&self, parameter: &Parameter) -> bool {
        parameter.value == 0.0 && self.size_of(parameter).is_some()
    }

    /// The parameters that were fitted.
    pub fn size(&self) -> usize {
        self.definition.parameters.iter().filter(|each| !each.fixed && !self.is_dormant(each)).count()
    }

    /// The terms that make the model nonlinear: by their form, or because only some modes have them.
    pub fn nonlinearities(&self) -> usize {
        let (products, modes) = (self.nonlinear_products(), &self.definition.modes);
        let is_nonlinear = |factor: &&Arc<Parameter>| {
            let has = |mode: &Mode| mode.flow.iter().any(|each| each.value.parameters().contains(factor));
            products.iter().any(|(other, _)| other == *factor) || !modes.iter().all(has)
        };
        let coefficients = self.definition.parameters.iter().filter(|each| self.size_of(each).is_some());
        coefficients.filter(|each| each.value != 0.0).filter(is_nonlinear).count()
    }

    /// The model with no coefficient at 0, to count what it may come to use.
    pub fn awake(&self) -> Self {
        let mut awake = self.clone();
        let values =
            self.definition.parameters.iter().map(|each| if self.is_dormant(each) { -1.0 } else { each.value });
        awake.set_values(&values.collect::<Vec<_>>());
        awake
    }

    /// The model without any term whose coefficient is 0.
    pub fn bare(&self) -> Self {
        let mut bare = Self { basic: 0, ..self.clone() };
        bare.drop_unused();
        bare
    }

    /// A new parameter. It is fitted unless its bounds are one value.
    pub fn parameter(&mut self, value: f64, [low, high]: [f64; 2]) -> Expr {
        self.made += 1;
        let parameter = Parameter::new(format!("{MARK}{}", self.made), value.clamp(low, high));
        let parameter = Arc::new(Parameter { low, high, fixed: low == high, ..parameter });
        self.definition.parameters.push(parameter.clone());
        Expr::Param(parameter)
    }

    /// A new factor for a term. `size` would change a run thoroughly, and `high` is its greatest value.
    pub fn coefficient(&mut self, value: f64, size: f64, high: f64) -> Expr {
        let parameter = self.parameter(value, [f64::NEG_INFINITY, high]);
        self.coefficients.push((format!("{MARK}{}", self.made), size));
        parameter
    }

    /// The natural size of a parameter, if it is a coefficient.
    pub fn size_of(&self, parameter: &Parameter) -> Option<f64> {
        self.coefficients.iter().find(|(name, _)| *name == parameter.name).map(|(_, size)| *size)
    }

    /// Adds a term to the equations of `target`.
    pub fn add(&mut self, target: VarId, term: &Term) {
        for (_, mode) in self.definition.modes.iter_mut().enumerate().filter(|(index, _)| term.counts_in(*index)) {
            for equation in mode.flow.iter_mut().filter(|equation| equation.target == target) {
                equation.value = equation.value.clone() + term.value.clone();
            }
        }
    }

    /// Adds a hidden state that begins at `initial` and stays within about `bounds`. Its rate is 0 so far.
    pub fn add_hidden(&mut self, name: &str, initial: Expr, bounds: Bounds) -> VarId {
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|count| format!("{name}{count}")));
        let is_free = |name: &String| {
            self.definition.variables.find(name).is_none()
                && self.definition.parameters.iter().all(|each| each.name != *name)
        };
        let name = names.find(is_free).unwrap_or_default();
        let id = self.definition.variables.add_hidden(&name, Role::State);
        self.definition.modes.iter_mut().for_each(|mode| mode.flow.push(Equation::new(id, Expr::Const(0.0))));
        self.open.push(id);
        self.announce(id, initial, bounds);
        id
    }

    /// Gives a variable that was just added its start and its range.
    pub fn announce(&mut self, id: VarId, initial: Expr, bounds: Bounds) {
        let start = initial.eval(&self.definition.start.values);
        self.definition.start.values.push(if start.is_finite() { start } else { 0.0 });
        let seen = self.definition.locations.iter_mut().map(|location| &mut location.seen);
        seen.filter(|seen| !seen.is_empty()).for_each(|seen| seen.push(bounds));
        self.initial.push((id, initial));
    }

    /// Moves the dynamics of a measured state to a hidden one, and returns that. The signal's own equation is then 0.
    /// Guards still read the signal.
    pub fn separate(&mut self, signal: VarId, bounds: Bounds) -> VarId {
        let name = format!("{}_inner", self.definition.variables[signal].name);
        let is_lowest = self.definition.variables.derivative(signal).is_none();
        let inner = self.add_hidden(&name, Expr::Var(signal), bounds);
        self.definition.variables.move_derivatives(signal, inner);
        let moved = |expr: &Expr| expr.substitute(&|id| (id == signal).then_some(Expr::Var(inner)));
        for mode in &mut self.definition.modes {
            mode.flow.pop();
            for equation in &mut mode.flow {
                equation.value = moved(&equation.value);
                equation.target = if equation.target == signal { inner } else { equation.target };
            }
            mode.flow.push(Equation::new(signal, Expr::Const(0.0)));
        }
        for equation in self.definition.edges.iter_mut().flat_map(|edge| &mut edge.reset) {
            equation.value = moved(&equation.value);
            equation.target = if equation.target == signal { inner } else { equation.target };
        }
        self.open.retain(|id| *id != signal && (*id != inner || is_lowest));
        self.open.push(signal);
        inner
    }

    /// The target of the equation for a slot. A reading is given an equation first.
    pub fn target(&mut self, slot: Slot, bounds: impl Fn(VarId) -> Bounds) -> (VarId, Option<VarId>) {
        let signal = match slot {
            Slot::Flow(target) => return (target, None),
            Slot::Reading(signal) => signal,
        };
        let inner = self.separate(signal, bounds(signal));
        self.definition.variables.make_output(signal);
        self.add(signal, &Term::everywhere(Expr::Var(inner)));
        for inequality in self.definition.edges.iter_mut().flat_map(|edge| edge.guard.0.iter_mut().flatten()) {
            inequality.value = inequality.value.substitute(&|id| (id == signal).then_some(Expr::Var(inner)));
        }
        (signal, Some(inner))
    }

    /// Doubles every mode and location, with a switch that goes on at `on` and off at `off`. Returns where it is on.
    pub fn add_switch(&mut self, on: Inequality, off: Inequality) -> Vec<bool> {
        let Definition { modes, locations, edges, .. } = &mut self.definition;
        let (count, places) = (modes.len(), locations.len());
        modes.extend_from_within(..);
        locations.extend_from_within(..);
        locations[places..].iter_mut().for_each(|location| location.mode = ModeId(location.mode.0 + count));
        let twin = |location: LocationId| LocationId(location.0 + places);
        edges.extend(edges.clone().into_iter().map(|edge| Edge { from: twin(edge.from), to: twin(edge.to), ..edge }));
        for location in (0..places).map(LocationId) {
            for (from, to, inequality) in [(location, twin(location), &on), (twin(location), location, &off)] {
                let guard = Guard(vec![vec![inequality.clone()]]);
                edges.push(Edge { from, to, guard, reset: Vec::new(), switches: None });
            }
        }
        self.switches.iter_mut().for_each(|is_on| is_on.extend_from_within(..));
        self.switches.push((0..2 * count).map(|mode| mode >= count).collect());
        self.switches[self.switches.len() - 1].clone()
    }

    /// The values of the parameters.
    pub fn values(&self) -> Vec<f64> {
        self.definition.parameters.iter().map(|parameter| parameter.value).collect()
    }

    pub fn set_values(&mut self, values: &[f64]) {
        let each = self.definition.parameters.iter().zip(values);
        let new: Vec<_> = each.map(|(old, &value)| Arc::new(Parameter { value, ..(**old).clone() })).collect();
        self.definition.set_parameters(&new);
    }

    /// Removes the terms whose coefficient is 0, the hidden states that then matter no more, and their parameters.
    pub fn drop_unused(&mut self) {
        let is_basic = |each: &Parameter| each.name[1..].parse().is_ok_and(|number: usize| number <= self.basic);
        let zeros = self.definition.parameters.iter().filter(|each| self.is_dormant(each) && !is_basic(each));
        let zeros: Vec<String> = zeros.map(|parameter| parameter.name.clone()).collect();
        self.definition.bind_some(|parameter| zeros.contains(&parameter.name));
        let live = self.live();
        for equation in self.definition.modes.iter_mut().flat_map(|mode| &mut mode.flow) {
            if !live[equation.target.0] {
                equation.value = Expr::Const(0.0);
            }
        }
        for edge in &mut self.definition.edges {
            edge.reset.retain(|equation| live[equation.target.0] && equation.value != Expr::Var(equation.target));
        }
        self.open.retain(|id| live[id.0]);
        let dead: Vec<Expr> =
            self.definition.variables.delayed().filter(|(id, ..)| !live[id.0]).map(|(.., time)| time.clone()).collect();
        self.definition.bind_some(|each| {
            is_learned(each) && dead.iter().any(|time| time.parameters().iter().any(|read| read.name == each.name))
        });
        let read: Vec<String> =
            self.definition.expressions().flat_map(Expr::parameters).map(|each| each.name.clone()).collect();
        self.definition.parameters.retain(|parameter| !is_learned(parameter) || read.contains(&parameter.name));
    }

    /// Whether a signal of the spec or a guard depends on each variable.
    pub fn live(&self) -> Vec<bool> {
        let Definition { variables, modes, edges, .. } = &self.definition;
        let equations = || modes.iter().flat_map(|mode| &mode.flow).chain(edges.iter().flat_map(|edge| &edge.reset));
        let (mut live, mut pending) =
            (vec![false; variables.count()], [variables.measured(), self.stated.clone()].concat());
        pending.extend(edges.iter().flat_map(|edge| edge.guard.variables()));
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut live[id.0], true) {
                pending.extend(variables.derivative(id).into_iter().chain(variables.past(id)));
                pending.push(variables.signal(id).0);
                pending.extend(equations().filter(|each| each.target == id).flat_map(|each| each.value.variables()));
            }
        }
        live
    }

    /// A term of the spec with its parameters at their present values.
    pub fn current(&self, term: &Expr) -> Expr {
        let now = |old: &Parameter| self.definition.parameters.iter().find(|each| each.name == old.name).cloned();
        term.substitute_parameters(&|old| now(old).map(Expr::Param))
    }

    /// Each coefficient whose term is more than a variable or a difference of two, with that term.
    pub fn nonlinear_products(&self) -> Vec<(Arc<Parameter>, Expr)> {
        let mut products: Vec<(Arc<Parameter>, Expr)> = Vec::new();
        for equation in self.definition.modes.iter().flat_map(|mode| &mode.flow) {
            equation.value.walk(&mut |node| {
                if let Expr::Binary(Op::Mul, factor, term) = node
                    && let Expr::Param(factor) = &**factor
                    && self.size_of(factor).is_some()
                    && products.iter().all(|(known, _)| known != factor)
                    && term.variables().iter().any(|id| !term.derivative(*id).variables().is_empty())
                {
                    products.push((factor.clone(), (**term).clone()));
                }
            });
        }
        products
    }

    /// The margin of each kink that the learner has put in the flows: the `s - c` of a `max(s - c, 0)`.
    pub fn kinks(&self) -> Vec<Expr> {
        let mut margins: Vec<Expr> = Vec::new();
        for equation in self.definition.modes.iter().flat_map(|mode| &mode.flow) {
            equation.value.walk(&mut |node| {
                if let Expr::Binary(Op::Min | Op::Max, margin, _) = node
                    && margin.parameters().into_iter().any(|parameter| is_learned(parameter))
                    && !margins.contains(margin)
                {
                    margins.push((**margin).clone());
                }
            });
        }
        margins
    }
}
