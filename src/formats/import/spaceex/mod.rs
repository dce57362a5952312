//! The SpaceEx front end. A SpaceEx model has many runs; the import is the one that takes each transition at once.

mod borders;
mod component;
mod config;
mod document;
mod edges;
mod meaning;
mod start;

use super::draft::{Assignments, Draft};
use crate::Result;
use crate::expr::Expr;
use crate::fault::{Fault, Parsed};
use crate::formats::interchange::syntax::Kind;
use crate::model::{LocationId, Timing};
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
    let (named, ranges) = start::initial(&component, config.initially.as_ref()).map_err(in_config)?;
    let mut reader = Reader::new(&component, &ranges).map_err(in_model)?;
    (reader.draft.horizon, reader.draft.period) = (config.horizon, config.step);
    let location = match (reader.enter(named, &ranges).map_err(in_model)?, &config.initially) {
        (Some(location), _) => location,
        (None, None) => 0,
        (None, Some(set)) => {
            let fault = set.fault("import finds no start in this set that meets an invariant of its locations");
            return Err(in_config(fault.help("name the location, and give each variable one value")));
        }
    };
    reader.finish(location).map_err(in_model)
}

/// What a configuration says and an automaton can't hold.
pub(super) fn omissions(config_text: &str, config_name: &str) -> Result<Vec<String>> {
    let config = Config::parse(config_text).map_err(|fault| fault.in_file(config_name, config_text))?;
    let forbidden = config.forbidden.map(|set| {
        format!("{config_name}: a model holds no `forbidden` set; to ask again, export with --forbidden {set:?}")
    });
    let starts = config.initially.filter(|set| set.kind == Kind::Any);
    let starts =
        starts.map(|_| format!("{config_name}: a model has one start, and takes it from the first initial set"));
    Ok(forbidden.into_iter().chain(starts).collect())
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
        if component.note.is_none() {
            borders::settle(&mut self.draft.definition);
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
