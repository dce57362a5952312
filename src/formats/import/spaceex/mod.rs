//! The SpaceEx front end. A SpaceEx model has many runs; the import is the one that takes each transition at once.

mod component;
mod config;
mod document;
mod edges;
mod meaning;

use super::draft::{Assignments, Draft};
use crate::Result;
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed};
use crate::formats::interchange::states;
use crate::formats::interchange::syntax::{Kind, Node};
use crate::model::{Bounds, LocationId, Timing};
use component::{Component, Location, right_side};
use config::Config;
use document::Element;
use meaning::{Meaning, Reader};

pub(super) fn read(text: &str, file_name: &str, config_text: &str, config_name: &str) -> Result<Draft> {
    let in_model = |fault: Fault| fault.in_file(file_name, text);
    let in_config = |fault: Fault| fault.in_file(config_name, config_text);
    let root = Element::parse(text).map_err(in_model)?;
    let config = Config::parse(config_text).map_err(in_config)?;
    let component = Component::select(&root, &config).map_err(in_model)?;
    let (location, values) = initial(&component, config.initially.as_ref()).map_err(in_config)?;
    let mut reader = Reader::new(&component, &values).map_err(in_model)?;
    reader.draft.horizon = config.horizon;
    reader.draft.period = config.step;
    reader.finish(location).map_err(in_model)
}

/// The first location, and each param's initial range. Of several sets, the first counts.
fn initial(component: &Component, initially: Option<&Node>) -> Parsed<(usize, Vec<Option<Bounds>>)> {
    let params = &component.params;
    let mut values: Vec<_> =
        params.iter().map(|param| param.value.map(|value| Bounds { low: value, high: value })).collect();
    let Some(mut set) = initially else { return Ok((0, values)) };
    while set.kind == Kind::Any {
        set = &set.operands[0];
    }
    let find = |path: &str| {
        let name = path.rsplit('.').next().unwrap_or(path);
        let unmapped =
            || component.outer_names.iter().position(|outer| *outer == name).map(|index| params.len() + index);
        params.iter().position(|param| param.value.is_none() && param.outer == name).or_else(unmapped).map(VarId)
    };
    let (location, bounds) = states::start(set, &find)?;
    for (id, range) in bounds.into_iter().filter(|(id, _)| id.0 < params.len()) {
        let same = params
            .iter()
            .zip(&mut values)
            .filter(|(param, _)| param.value.is_none() && param.outer == params[id.0].outer);
        same.for_each(|(_, value)| *value = Some(range));
    }
    let Some(name) = location else { return Ok((0, values)) };
    let found = component.locations.iter().position(|location| Some(location.name) == name.name());
    Ok((found.ok_or_else(|| name.fault("the model has no location of this name"))?, values))
}

impl Reader<'_> {
    fn finish(mut self, start: usize) -> Parsed<Draft> {
        // The convex parts of one location become one again.
        let component = self.component;
        let name =
            |location: &Location<'_>| location.note.as_ref().map_or(location.name, |note| &note.location).to_owned();
        let (mut firsts, mut ids) = (Vec::<usize>::new(), Vec::new());
        for (index, location) in component.locations.iter().enumerate() {
            let known = firsts
                .iter()
                .position(|first| location.note.is_some() && name(&component.locations[*first]) == name(location));
            ids.push(LocationId(known.unwrap_or(firsts.len())));
            firsts.extend(known.is_none().then_some(index));
        }
        let steps = self.add_edges(&ids)?;
        for (id, &first) in firsts.iter().enumerate() {
            let location = &component.locations[first];
            let flow =
                if self.draft.definition.timing == Timing::Discrete { steps[id].clone() } else { self.flow(location)? };
            self.draft.add_location(&name(location), location.note.as_ref().map(|note| note.mode.as_str()), flow);
        }
        for (location, id) in component.locations.iter().zip(&ids).filter(|(location, _)| !is_passing(location)) {
            if self.flow(location)? != self.flow(&component.locations[firsts[id.0]])? {
                let fault = location
                    .element
                    .fault(format!("this is a part of the location `{}`, but its flow differs", name(location)));
                return Err(fault.help("change the flow in each part"));
            }
        }
        self.draft.definition.start.location = ids[start];
        Ok(self.draft)
    }

    /// The flow of a location, after a check that clocks and lower derivatives have the rates that make them so.
    fn flow(&mut self, location: &Location) -> Parsed<Assignments> {
        let mut flow = Assignments::new();
        for (index, param) in self.component.params.iter().enumerate() {
            let (variables, discrete) =
                (&self.draft.definition.variables, self.draft.definition.timing == Timing::Discrete);
            let (target, expected) = match self.meanings[index] {
                Meaning::Output(id) => {
                    flow.push((id, self.output(location, index)?));
                    continue;
                }
                Meaning::Time(_) | Meaning::Dwell | Meaning::Clock => (None, Some(Expr::Const(1.0))),
                Meaning::State(_) if discrete => (None, Some(Expr::Const(0.0))),
                Meaning::State(id) => (Some(id), variables.derivative(id).map(Expr::Var)),
                Meaning::Error | Meaning::Parameter(_) | Meaning::Input(_) | Meaning::Unused => continue,
            };
            let rate = match right_side(&location.flow, index) {
                Some(node) => self.expression(location, node)?,
                None if location.is_urgent => expected.clone().unwrap_or(Expr::Const(0.0)),
                None => return Err(location.element.fault(format!("this location has no flow for `{}`", param.name))),
            };
            match (target, expected) {
                (Some(target), None) => flow.push((target, rate)),
                (_, Some(expected)) if expected != rate && !is_passing(location) => {
                    let fault = location
                        .element
                        .fault(format!("the flow of `{}` here does not fit the role in its note", param.name));
                    return Err(fault.help("restore the flow, or delete the note"));
                }
                _ => {}
            }
        }
        flow.sort_by_key(|(target, _)| self.draft.definition.variables.signal(*target).0);
        Ok(flow)
    }
}

fn is_passing(location: &Location) -> bool {
    location.note.as_ref().is_some_and(|note| note.passing)
}
