//! The model's equations: flows, guards and resets, with each number as a parameter.

use serde::Serialize;

use super::variables::Declaration;
use super::{Writer, real};
use crate::expr::{Expr, Func, Op, Parameter, Syntax, VarId, rounded};
use crate::formats::interchange::sides;
use crate::model::sets::magnitude;
use crate::model::{Edge, Inequality, Role, Timing, Variables};

/// An if-expression, or a plain value if it has no cases.
#[derive(Debug, Serialize)]
struct Choice {
    cases: Vec<(String, String)>,
    otherwise: String,
}

impl Choice {
    /// The last of `cases` needs no condition.
    fn among(mut cases: Vec<(String, String)>) -> Self {
        let otherwise = cases.pop().map(|(_, value)| value).unwrap_or_default();
        Self { cases, otherwise }
    }

    fn only(otherwise: String) -> Self {
        Self { cases: Vec::new(), otherwise }
    }
}

/// An equation or a `reinit`.
#[derive(Debug, Serialize)]
pub(super) struct Statement {
    opening: String,
    choice: Choice,
    closing: &'static str,
}

impl Statement {
    fn equation(left: &str, choice: Choice) -> Self {
        Self { opening: format!("{left} ="), choice, closing: "" }
    }
}

/// A `when` or an `elsewhen`.
#[derive(Debug, Serialize)]
pub(super) struct Branch {
    condition: String,
    body: Vec<Statement>,
}

impl Writer<'_> {
    /// The plain equations, and the when-equations.
    pub(super) fn equations(&mut self) -> (Vec<Statement>, Vec<Vec<Branch>>) {
        let automaton = self.automaton;
        let switching = self.names.switching.clone();
        let on = |signal: &str, body| Branch { condition: format!("{switching}.{signal}"), body };
        let (mut plain, mut whens) = (vec![self.mode_of_location()], Vec::new());
        let mut flows = self.flows();
        let enabled = self.enabled();
        let mut taken = vec![self.next_location()];
        let (reset, kept): (Vec<_>, Vec<_>) = (automaton.variables.iter().map(|(id, _)| id))
            .partition(|id| automaton.edges.iter().flat_map(|edge| &edge.reset).any(|equation| equation.target == *id));
        let resets: Vec<_> = reset.iter().map(|id| self.reset(*id)).collect();
        match automaton.timing {
            Timing::Continuous => plain.extend(flows.drain(..).chain([enabled])),
            Timing::Sampled => {
                plain.append(&mut flows);
                whens.push(vec![on("check", vec![enabled])]);
            }
            Timing::Discrete => whens.push(vec![on("check", vec![enabled])]),
        }
        if automaton.timing != Timing::Discrete {
            taken.extend(resets);
            whens.push(vec![on("taken > 0", taken)]);
            return (plain, whens);
        }
        whens.push(vec![on("taken > 0", taken)]);
        flows.extend(kept.iter().filter_map(|id| self.shift(*id)));
        whens.push(vec![on("done", flows)]);
        if !resets.is_empty() {
            whens.push(vec![
                on("taken > 0", resets),
                on("done", reset.iter().filter_map(|id| self.shift(*id)).collect()),
            ]);
        }
        (plain, whens)
    }

    fn location(&self, index: usize) -> String {
        format!("{}.{}", self.names.location_type, self.names.locations[index])
    }

    fn is_at(&self, index: usize) -> String {
        format!("{} == {}", self.names.location, self.location(index))
    }

    fn is_taken(&self, index: usize) -> String {
        format!("{}.taken == {}", self.names.switching, index + 1)
    }

    fn mode_of_location(&self) -> Statement {
        let mode = |index: usize| format!("{}.{}", self.names.mode_type, self.names.modes[index]);
        let cases = self.automaton.locations.iter().enumerate().map(|(index, at)| (self.is_at(index), mode(at.mode.0)));
        Statement::equation(&self.names.mode, Choice::among(cases.collect()))
    }

    fn next_location(&self) -> Statement {
        let edges = self.automaton.edges.iter().enumerate().filter(|(_, edge)| edge.from != edge.to);
        let cases = edges.map(|(index, edge)| (self.is_taken(index), self.location(edge.to.0))).collect();
        Statement::equation(&self.names.location, Choice { cases, otherwise: format!("pre({})", self.names.location) })
    }

    fn flows(&mut self) -> Vec<Statement> {
        let (variables, discrete) = (&self.automaton.variables, self.automaton.timing == Timing::Discrete);
        let targets = variables.with_role(|role| matches!(role, Role::State | Role::Derivative { .. } | Role::Output));
        let flow = |id: VarId| {
            let name = self.names.variables[id.0].clone();
            let is_plain = discrete || variables[id].role == Role::Output;
            let left = if is_plain { name } else { format!("der({name})") };
            let mut choice = match variables.derivative(id) {
                Some(derivative) => Choice::only(self.names.variables[derivative.0].clone()),
                None => self.by_mode(id, &left),
            };
            let edges = self.automaton.edges.iter().enumerate();
            let rests = edges.filter(|(_, edge)| self.automaton.resting(edge).contains(&id));
            let rests: Vec<_> =
                rests.map(|(index, _)| format!("{}.resting == {}", self.names.switching, index + 1)).collect();
            if self.automaton.timing == Timing::Continuous && !rests.is_empty() {
                choice.cases.insert(0, (rests.join(" or "), "0".into()));
            }
            Statement::equation(&left, choice)
        };
        targets.into_iter().map(flow).collect()
    }

    fn by_mode(&mut self, target: VarId, left: &str) -> Choice {
        let mut cases = Vec::new();
        for (index, mode) in self.automaton.modes.iter().enumerate() {
            for equation in mode.flow.iter().filter(|equation| equation.target == target) {
                let literal = self.names.modes[index].clone();
                let prefix = format!("{literal}_{}", self.names.variables[target.0]);
                let value =
                    self.with_parameters(&equation.value, &prefix, &format!("In {left}, mode {literal}"), false);
                cases.push((format!("{} == {}.{literal}", self.names.mode, self.names.mode_type), value));
            }
        }
        Choice::among(cases)
    }

    /// Moves a sample one place into the past, ready for the next step.
    fn shift(&self, id: VarId) -> Option<Statement> {
        let Role::Past { of } = self.automaton.variables[id].role else { return None };
        Some(Statement::equation(&self.names.variables[id.0], Choice::only(self.read(of, false))))
    }

    fn enabled(&mut self) -> Statement {
        let edges = self.automaton.edges.iter().enumerate().filter(|(_, edge)| !edge.guard.0.is_empty());
        let cases = edges.map(|(index, edge)| (self.condition(index, edge), (index + 1).to_string())).collect();
        Statement::equation(&format!("{}.enabled", self.names.switching), Choice { cases, otherwise: "0".into() })
    }

    fn condition(&mut self, index: usize, edge: &Edge) -> String {
        let mut count = 0;
        let mut clauses = Vec::new();
        for clause in &edge.guard.0 {
            let each = clause.iter().map(|inequality| {
                count += 1;
                let prefix = format!("edge{}_guard{count}", index + 1);
                let relation = self.inequality(inequality, edge, &prefix);
                if clause.len() == 1 || self.automaton.timing != Timing::Continuous {
                    return relation;
                }
                // The solver watches a conjunction as a whole, and would step over a narrow one.
                let name = self.namer.name(&format!("{prefix}_holds"));
                let binding = Some(format!("{} and {relation}", self.is_at(edge.from.0)));
                self.relations.push(Declaration { binding, ..Declaration::new("Boolean", &name, "") });
                name
            });
            clauses.push(if clause.is_empty() { "true".into() } else { each.collect::<Vec<_>>().join(" and ") });
        }
        let guard = if clauses.len() == 1 { clauses.remove(0) } else { format!("({})", clauses.join(" or ")) };
        format!("{} and {guard}", self.is_at(edge.from.0))
    }

    fn inequality(&mut self, inequality: &Inequality, edge: &Edge, prefix: &str) -> String {
        let of = format!("the guard from {} to {}", self.names.locations[edge.from.0], self.names.locations[edge.to.0]);
        let (left, right) = sides(inequality);
        let mut value = self.with_parameters(&left, prefix, &format!("In {of}"), false);
        let mut threshold = match right {
            Expr::Const(threshold) => self.parameter(prefix, threshold, &format!("Threshold in {of}")),
            _ => self.with_parameters(
                &right,
                &format!("{prefix}_threshold"),
                &format!("In the threshold of {of}"),
                false,
            ),
        };
        let continuous = self.automaton.timing == Timing::Continuous;
        if continuous && is_partial(&left) {
            // The solver watches every relation in every location, and stops at one that has no value.
            value = format!("(if {} then {value} else 0)", self.is_at(edge.from.0));
        }
        if continuous && self.may_land_on(inequality, edge) {
            // The solver's hysteresis keeps a relation's old truth at the threshold itself.
            let size = magnitude(&left, &|id| self.automaton.seen(id)).unwrap_or(1.0);
            let size = real(rounded(size + right.eval(&[]).abs(), 1));
            let holds_there = inequality.comparison.holds(0.0, 0.0);
            let sign = if holds_there == inequality.comparison.is_above() { '-' } else { '+' };
            threshold = format!("{threshold} {sign} {size}*{}.margin", self.names.switching);
        }
        format!("{value} {} {threshold}", inequality.comparison.symbol())
    }

    /// Whether the value can jump exactly onto the threshold: by a step of an input, or by another edge's reset.
    fn may_land_on(&self, inequality: &Inequality, edge: &Edge) -> bool {
        let is_input =
            |id: &VarId| matches!(self.automaton.variables[*id].role, Role::Input { .. } | Role::Delayed { .. });
        let lands = |other: &Edge| {
            let after = |id| match other.reset.iter().find(|equation| equation.target == id) {
                Some(equation) => Some(equation.value.clone()),
                None => (id == Variables::DWELL).then_some(Expr::Const(0.0)),
            };
            inequality.value.bind().substitute(&after).bind() == Expr::Const(inequality.threshold)
        };
        inequality.value.variables().iter().all(is_input)
            || self.automaton.edges.iter().any(|other| !std::ptr::eq(other, edge) && lands(other))
    }

    fn reset(&mut self, target: VarId) -> Statement {
        let name = self.names.variables[target.0].clone();
        let mut cases = Vec::new();
        for (index, edge) in self.automaton.edges.iter().enumerate() {
            for equation in edge.reset.iter().filter(|equation| equation.target == target) {
                let (prefix, description) = (format!("edge{}_{name}", index + 1), format!("In the reset of {name}"));
                cases.push((self.is_taken(index), self.with_parameters(&equation.value, &prefix, &description, true)));
            }
        }
        let choice = Choice { cases, otherwise: format!("pre({name})") };
        match self.automaton.timing {
            Timing::Discrete => Statement::equation(&name, choice),
            _ => Statement { opening: format!("reinit({name},"), choice, closing: ")" },
        }
    }

    /// A variable as an expression reads it. In a reset, `pre` keeps one assignment from seeing another.
    pub(super) fn read(&self, id: VarId, in_reset: bool) -> String {
        let name = &self.names.variables[id.0];
        match self.automaton.variables[id].role {
            Role::Past { .. } => format!("pre({name})"),
            Role::State | Role::Derivative { .. } | Role::Dwell if in_reset => format!("pre({name})"),
            _ => name.clone(),
        }
    }

    /// Prints an expression, with a new parameter for each number in it but 0.
    fn with_parameters(&mut self, expr: &Expr, prefix: &str, description: &str, in_reset: bool) -> String {
        let first = self.names.variables.len();
        let mut parameters = Vec::new();
        let named = expr.map_leaves(&mut |leaf| match leaf {
            Expr::Const(value) if *value != 0.0 => {
                parameters.push(self.parameter(&format!("{prefix}_{}", parameters.len() + 1), *value, description));
                Expr::Var(VarId(first + parameters.len() - 1))
            }
            leaf => leaf.clone(),
        });
        let variable =
            |id: VarId| id.0.checked_sub(first).map_or_else(|| self.read(id, in_reset), |i| parameters[i].clone());
        self.print(&named, &variable)
    }

    pub(super) fn print(&self, expr: &Expr, variable: &dyn Fn(VarId) -> String) -> String {
        let parameter = |parameter: &Parameter| self.names.parameters[&parameter.name].clone();
        let call = |name: &str, argument: &str| match name {
            "sqrt" => format!("sqrt(max({argument}, 0))"),
            _ => format!("{name}({argument})"),
        };
        expr.print(&Syntax { call: &call, number: &real, parameter: &parameter, ..Syntax::native(variable) })
    }
}

/// Whether it lacks a value somewhere.
fn is_partial(expr: &Expr) -> bool {
    let here = match expr {
        Expr::Binary(op, ..) => matches!(op, Op::Div | Op::Raise),
        Expr::Pow(_, exponent) => *exponent < 0.0 || exponent.fract() != 0.0,
        Expr::Call(func, _) => *func == Func::Log,
        _ => false,
    };
    here || expr.operands().any(is_partial)
}
