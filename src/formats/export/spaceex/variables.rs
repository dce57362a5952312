//! The export's variables: the model's, then a clock, then the unknowns that scale deviations.

use std::collections::HashMap;

use super::namer;
use crate::expr::VarId;
use crate::formats::interchange::notes::VariableNote;
use crate::model::{Bounds, Role, Timing, Variable, Variables};
use crate::{Automaton, Trace};

pub(super) struct Space {
    /// The identifiers of the model's variables and of the clock.
    names: Vec<String>,
    /// The identifier of each parameter, by its name.
    pub(super) constants: HashMap<String, String>,
    /// The range of each input, by `VarId`.
    pub(super) ranges: Vec<Option<Bounds>>,
    /// A prefix that no other identifier begins with.
    error_prefix: String,
}

impl Space {
    pub(super) fn new(automaton: &Automaton, scenario: Option<&Trace>) -> Self {
        let mut namer = namer();
        let mut names = namer.variables(&automaton.variables);
        let constants: HashMap<_, _> =
            automaton.parameters.iter().map(|each| (each.name.clone(), namer.verbatim(&each.name))).collect();
        names.push(namer.name("clock"));
        let mut error_prefix = String::from("error");
        while names.iter().chain(constants.values()).any(|name| name.starts_with(&error_prefix)) {
            error_prefix.push('r');
        }
        let mut ranges = vec![None; automaton.variables.count()];
        for id in automaton.variables.inputs() {
            let samples = scenario.map_or([].as_slice(), |scenario| scenario.column(id));
            let each = samples.iter().map(|&value| Bounds { low: value, high: value }).chain(automaton.seen(id));
            ranges[id.0] = each.reduce(Bounds::hull);
        }
        Self { names, constants, ranges, error_prefix }
    }

    /// The time since the last sample or, with continuous timing, since a pause began.
    pub(super) fn clock(&self) -> VarId {
        VarId(self.ranges.len())
    }

    /// The unknown in [-1, 1] for an equation of `target`. Each equation of one chain needs its own `turn`.
    pub(super) fn error(&self, target: VarId, turn: usize) -> VarId {
        VarId(self.names.len() * (turn + 1) + target.0)
    }

    /// The range of a variable that the environment chooses: an input or an error.
    pub(super) fn range(&self, id: VarId) -> Option<Bounds> {
        let unit = Bounds { low: -1.0, high: 1.0 };
        if id > self.clock() { Some(unit) } else { self.ranges.get(id.0).copied().flatten() }
    }

    pub(super) fn name(&self, id: VarId) -> String {
        let name = &self.names[id.0 % self.names.len()];
        match id.0 / self.names.len() {
            0 => name.clone(),
            1 => format!("{}_{name}", self.error_prefix),
            turn => format!("{}{turn}_{name}", self.error_prefix),
        }
    }

    /// The model's variable that has this name in the spec or in the export.
    pub(super) fn find(&self, variables: &Variables, name: &str) -> Option<VarId> {
        variables
            .find(name)
            .or_else(|| self.names[..variables.count()].iter().position(|exported| exported == name).map(VarId))
    }

    pub(super) fn note(&self, automaton: &Automaton, id: VarId) -> VariableNote {
        if id >= self.clock() {
            return match (id == self.clock(), automaton.timing) {
                (true, Timing::Continuous) => VariableNote::PauseClock,
                (true, _) => VariableNote::SampleClock,
                (false, _) => VariableNote::Error,
            };
        }
        let Variable { name, column, .. } = automaton.variables[id].clone();
        let (is_hidden, column) = (column.is_none(), column.unwrap_or_default());
        match automaton.variables[id].role {
            Role::Delayed { .. } => unreachable!("the export refuses dead times"),
            Role::Time => VariableNote::Time,
            Role::Dwell => VariableNote::Dwell,
            Role::State if is_hidden => VariableNote::HiddenState { name },
            Role::Output if is_hidden => VariableNote::HiddenOutput { name },
            Role::State => VariableNote::State { column },
            Role::Output => VariableNote::Output { column },
            Role::Input { held } => VariableNote::Input { column, held },
            Role::Derivative { of } => VariableNote::Derivative { of: self.name(of) },
            Role::Past { of } => VariableNote::Past { of: self.name(of) },
        }
    }
}
