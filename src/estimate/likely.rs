//! What the traces suggest of a parameter whose guess and bounds say little.

use super::scenario::sample;
use super::stage::Fitter;
use crate::expr::{Expr, VarId};
use crate::model::{Role, Variables};
use crate::numeric::{extremes, mean, spread};

/// The rows of each trace that are looked at: enough to come near each signal's extremes.
const ROWS: usize = 100;

/// The variable whose column shows the values of `id`: a past sample takes those of its signal.
fn logged(variables: &Variables, id: VarId) -> VarId {
    if matches!(variables[id].role, Role::Past { .. }) { variables.signal(id).0 } else { id }
}

impl Fitter<'_, '_> {
    fn reads(&self, expr: &Expr, index: usize) -> bool {
        expr.parameters().contains(&&self.engine.automaton.parameters[index])
    }

    /// Whether a dead time reads the parameter.
    pub fn is_delay(&self, index: usize) -> bool {
        self.engine.automaton.variables.delayed().any(|(.., delay)| self.reads(delay, index))
    }

    /// The variables at some rows. One that no column holds is a whole range away from its start.
    fn some_rows(&self) -> impl Iterator<Item = Vec<f64>> {
        let (start, variables) = (&self.engine.automaton.start.values, &self.engine.automaton.variables);
        self.samples.traces.iter().flat_map(move |trace| {
            spread(trace.rows(), ROWS).map(move |row| {
                let value = |id: usize| {
                    sample(trace, logged(variables, VarId(id)), row).unwrap_or(start[id] + self.engine.sizes[id])
                };
                (0..start.len()).map(value).collect()
            })
        })
    }

    /// The least and the greatest value of a threshold at which the traces cross it. `None` if the parameter is no
    /// plain threshold on columns.
    pub fn crossed_between(&self, index: usize) -> Option<[f64; 2]> {
        let automaton = self.engine.automaton;
        let (parameter, variables) = (&automaton.parameters[index], &automaton.variables);
        let has_column = |id: &VarId| *id == Variables::TIME || variables[logged(variables, *id)].column.is_some();
        let mut inequalities = automaton.edges.iter().flat_map(|edge| edge.guard.inequalities());
        let (inequality, slope) = inequalities.find_map(|each| {
            let is_plain = self.reads(&each.value, index) && each.value.variables().iter().all(has_column);
            let slope = is_plain.then(|| each.value.partial(&Expr::Param(parameter.clone())))?;
            if let Expr::Const(slope) = slope { Some((each, slope)) } else { None }
        })?;
        let root = |values: Vec<f64>| parameter.value + (inequality.threshold - inequality.value.eval(&values)) / slope;
        let (least, most) = extremes(self.some_rows().map(root));
        (most - least).is_normal().then_some([least, most]).filter(|_| least < most)
    }

    /// The value at which a parameter's term moves a state through its range in one time scale. 1 if that is unknown.
    pub fn natural_size(&self, index: usize) -> f64 {
        let automaton = self.engine.automaton;
        let (variables, time) = (&automaton.variables, self.samples.spacing * self.samples.time_scale as f64);
        let mut equations = automaton.modes.iter().flat_map(|mode| &mode.flow);
        let size = equations.find(|each| self.reads(&each.value, index)).map(|equation| {
            let term = equation.value.partial(&Expr::Param(automaton.parameters[index].clone()));
            let is_rate = variables.memory().contains(&equation.target);
            let change = self.engine.sizes[equation.target.0] / if is_rate { time } else { 1.0 };
            change / mean(self.some_rows().map(|values| term.eval(&values).abs()))
        });
        size.filter(|size| size.is_normal()).unwrap_or(1.0)
    }
}
