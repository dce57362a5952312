//! Which parameters a fit moves, and which starts it takes as known.

use super::failure;
use crate::Result;
use crate::expr::{Parameter, VarId};
use crate::fault::listed;
use crate::model::{Definition, Role};

/// Which constants to fit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FitOptions {
    /// The parameters to fit, and no others. With none, the model decides.
    pub free: Vec<String>,
    /// Parameters to leave as they are, and states that begin each trace at the model's start.
    pub fix: Vec<String>,
    /// Whether the model came from Modelica or SpaceEx. Then only named parameters are fitted: those with both bounds,
    /// or all if none has them.
    pub is_imported: bool,
    /// The parameters that no equation reads, and that give start values.
    pub starts: Vec<StartParameter>,
}

/// A parameter of which a state's start is a linear function. Fitted, it gives the start of the first trace.
#[derive(Debug, Clone, PartialEq)]
pub struct StartParameter {
    /// The parameter's name.
    pub name: String,
    /// The state.
    pub state: VarId,
    /// The derivative of the start by the parameter.
    pub slope: f64,
}

#[derive(Default)]
pub(super) struct Choice {
    /// The indices of the parameters that the equations read, and that are fitted.
    pub free: Vec<usize>,
    /// Those that give a start, and are fitted.
    pub starts: Vec<(usize, StartParameter)>,
    /// The names of those that would be fitted if anything read them.
    pub unread: Vec<String>,
    /// The states whose start is not estimated.
    pub known: Vec<VarId>,
}

impl FitOptions {
    /// Refuses a name that the model lacks. `parameters` are those that the user has named.
    pub(super) fn check<'p>(
        &self,
        parameters: impl Iterator<Item = &'p Parameter> + Clone,
        definition: &Definition,
    ) -> Result<()> {
        let fix = self.fix.iter().filter(|name| state(definition, name).is_none());
        if let Some(name) = self.free.iter().chain(fix).find(|name| parameters.clone().all(|each| each.name != **name))
        {
            let known: Vec<String> = parameters.map(|each| format!("`{}`", each.name)).collect();
            let known = if known.is_empty() { "none with a name".to_owned() } else { listed(&known, "and") };
            return Err(failure(format!("the model has no parameter `{name}`; it has {known}")));
        }
        match self.free.iter().find(|name| self.fix.contains(name)) {
            Some(name) => Err(failure(format!("`{name}` is both in --free and in --fix"))),
            None => Ok(()),
        }
    }

    pub(super) fn choose(&self, definition: &Definition) -> Result<Choice> {
        let parameters = &definition.parameters;
        let by_bounds = self.is_imported && parameters.iter().any(|each| !each.fixed && each.is_bounded());
        let is_chosen = |each: &Parameter| match self.free.is_empty() {
            true => !each.fixed && (each.is_bounded() || !by_bounds) && !self.fix.contains(&each.name),
            false => self.free.contains(&each.name),
        };
        let start = |name: &str| self.starts.iter().find(|start| start.name == name);
        let known = |name: &String| state(definition, name).or(start(name).map(|start| start.state));
        let mut choice = Choice { known: self.fix.iter().filter_map(known).collect(), ..Choice::default() };
        let read: Vec<&str> =
            definition.expressions().flat_map(|expr| expr.parameters()).map(|each| each.name.as_str()).collect();
        for (index, each) in parameters.iter().enumerate().filter(|(_, each)| is_chosen(each) && each.low < each.high) {
            match start(&each.name) {
                _ if read.contains(&each.name.as_str()) => choice.free.push(index),
                Some(start) if choice.known.contains(&start.state) => {}
                Some(start) => choice.starts.push((index, start.clone())),
                None => choice.unread.push(each.name.clone()),
            }
        }
        let is_empty = choice.free.is_empty() && choice.starts.is_empty();
        match choice.unread.first() {
            // The user has asked for this one, by its name or by its bounds.
            Some(name) if by_bounds || !self.free.is_empty() || is_empty => Err(failure(format!(
                "no flow, guard or reset reads `{name}`, so the traces say nothing of it; leave it out with --fix {name}"
            ))),
            None if is_empty => Err(failure("the model has no parameter to fit; name some with --free")),
            _ => Ok(choice),
        }
    }
}

/// The state, derivative or past sample of this name.
fn state(definition: &Definition, name: &str) -> Option<VarId> {
    let variables = &definition.variables;
    variables.find(name).filter(|id| variables[variables.signal(*id).0].role == Role::State)
}
