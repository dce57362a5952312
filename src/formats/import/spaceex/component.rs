//! The base component that a configuration selects, with its formulas parsed and its constants known.

use std::collections::HashMap;

use super::config::Config;
use super::document::Element;
use crate::fault::Parsed;
use crate::formats::interchange::evaluate::Scope;
use crate::formats::interchange::notes::{ComponentNote, LocationNote, TransitionNote, VariableNote};
use crate::formats::interchange::states::Plain;
use crate::formats::interchange::syntax::{Kind, Node, Relation};
use crate::limits;

/// Locations are compared in pairs, and this many take seconds.
const MOST_LOCATIONS: usize = 20_000;

pub(super) struct Component<'a> {
    pub(super) name: &'a str,
    pub(super) note: Option<ComponentNote>,
    pub(super) params: Vec<Param<'a>>,
    /// The index of each param, by its name in the component.
    pub(super) index: HashMap<&'a str, usize>,
    pub(super) locations: Vec<Location<'a>>,
    pub(super) transitions: Vec<Transition<'a>>,
    /// The names in the outermost network. Those that no param is mapped to play no part.
    pub(super) outer_names: Vec<&'a str>,
}

pub(super) struct Param<'a> {
    pub(super) element: &'a Element,
    pub(super) name: &'a str,
    /// Its name in the outermost network, which the configuration and the traces use.
    pub(super) outer: String,
    /// The number that a network maps it to.
    pub(super) value: Option<f64>,
    pub(super) note: Option<VariableNote>,
}

pub(super) struct Location<'a> {
    pub(super) element: &'a Element,
    pub(super) name: &'a str,
    pub(super) note: Option<LocationNote>,
    pub(super) invariant: Vec<Node>,
    /// The derivative of each param that has one here.
    pub(super) flow: Vec<(usize, Node)>,
    /// Whether its flow is `false`, so that no time passes in it.
    pub(super) is_urgent: bool,
}

pub(super) struct Transition<'a> {
    pub(super) element: &'a Element,
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) note: TransitionNote,
    pub(super) guard: Vec<Node>,
    pub(super) assignments: Vec<(usize, Node)>,
}

impl<'a> Component<'a> {
    pub(super) fn select(root: &'a Element, config: &Config) -> Parsed<Self> {
        let find = |id: &str| root.children("component").find(|component| component.attribute("id") == Some(id));
        let top = match &config.system {
            Some(id) => find(id).ok_or_else(|| {
                root.fault(format!("the configuration names the system `{id}`, which is no component here"))
            })?,
            None => root
                .children("component")
                .last()
                .ok_or_else(|| root.fault("this is no SpaceEx model: it has no component"))?,
        };
        let (mut base, mut binds) = (top, Vec::new());
        while let Some(bind) = base.children("bind").next() {
            if let Some(second) = base.children("bind").nth(1) {
                let fault = second.fault("import reads flat models, and this network binds a second component");
                return Err(fault.help("flatten it first, for instance with Hyst"));
            }
            let inner = find(bind.required("component")?).filter(|_| binds.len() < limits::NESTING);
            base =
                inner.ok_or_else(|| bind.fault("this binds a component that does not exist, or that binds itself"))?;
            binds.push(bind);
        }
        let reals = base.children("param").filter(|param| param.attribute("type") != Some("label"));
        if let Some(surplus) = base.children("param").nth(limits::VARIABLES) {
            return Err(surplus.fault(format!("a component has at most {} params", limits::VARIABLES)));
        }
        let params = reals.map(|element| Param::new(element, &binds)).collect::<Parsed<Vec<_>>>()?;
        let mut component = Self {
            name: base.required("id")?,
            note: base.note(),
            index: params.iter().enumerate().map(|(index, param)| (param.name, index)).collect(),
            params,
            locations: Vec::new(),
            transitions: Vec::new(),
            outer_names: top.children("param").filter_map(|param| param.attribute("name")).collect(),
        };
        component.read_graph(base)?;
        Ok(component)
    }

    fn read_graph(&mut self, base: &'a Element) -> Parsed<()> {
        if let Some(surplus) = base.children("location").nth(MOST_LOCATIONS) {
            return Err(surplus.fault(format!("a component has at most {MOST_LOCATIONS} locations")));
        }
        let mut ids = HashMap::new();
        for element in base.children("location") {
            if ids.insert(element.required("id")?, self.locations.len()).is_some() {
                return Err(element.fault("another location has the same id"));
            }
            let mut flow = element.conjuncts("flow")?;
            let is_urgent = flow.extract_if(.., |part| part.kind == Kind::Truth(false)).count() > 0;
            let (name, invariant) = (element.required("name")?, element.conjuncts("invariant")?);
            let flow = self.equations(flow, true)?;
            self.locations.push(Location { element, name, note: element.note(), invariant, flow, is_urgent });
        }
        if self.locations.is_empty() {
            return Err(base.fault("this component has no location"));
        }
        for element in base.children("transition") {
            let end = |name| {
                ids.get(element.required(name)?)
                    .copied()
                    .ok_or_else(|| element.fault(format!("its {name} is no location")))
            };
            let mut assignments = element.conjuncts("assignment")?;
            assignments.retain(|part| !self.is_draw(part));
            self.transitions.push(Transition {
                element,
                from: end("source")?,
                to: end("target")?,
                note: element.note().unwrap_or_default(),
                guard: element.conjuncts("guard")?,
                assignments: self.equations(assignments, false)?,
            });
        }
        Ok(())
    }

    /// Whether it bounds the next value of an input or an error in a discrete model that `export` wrote.
    fn is_draw(&self, part: &Node) -> bool {
        let param = part.operands.first().and_then(|left| self.index.get(left.name()?.strip_suffix('\'')?));
        param.is_some_and(|param| {
            matches!(self.params[*param].note, Some(VariableNote::Input { .. } | VariableNote::Error))
        })
    }

    /// Reads `x' == value`. In an assignment the prime may be missing.
    fn equations(&self, parts: Vec<Node>, is_flow: bool) -> Parsed<Vec<(usize, Node)>> {
        let mut equations = Vec::new();
        for part in parts {
            let left =
                part.operands.first().and_then(Node::name).filter(|_| part.kind == Kind::Compare(Relation::Equal));
            let Some(name) = left.and_then(|left| left.strip_suffix('\'').or((!is_flow).then_some(left))) else {
                let fault = part.fault("import reads only equations here, of the form `x' == value`");
                return Err(fault.help("a model that is simulated has one run, so it can't choose among values"));
            };
            let param = self.param(name, &part.operands[0])?;
            if equations.iter().any(|(other, _)| *other == param) {
                return Err(part.fault(format!("`{name}` has an equation already")));
            }
            equations.push((param, part.operands[1].clone()));
        }
        Ok(equations)
    }

    pub(super) fn param(&self, name: &str, node: &Node) -> Parsed<usize> {
        let known = self.params.iter().map(|param| param.name);
        self.index
            .get(name)
            .copied()
            .ok_or_else(|| node.fault(format!("`{name}` is no param of this component")).suggest(name, known))
    }
}

impl<'a> Param<'a> {
    /// Follows a param outwards through the binds, which are listed from the outermost.
    fn new(element: &'a Element, binds: &[&Element]) -> Parsed<Self> {
        let name = element.required("name")?;
        if ["d1", "d2"].iter().any(|size| element.attribute(size).is_some_and(|size| size != "1")) {
            return Err(element.fault("import does not read vectors and matrices"));
        }
        let mut param = Self { element, name, outer: name.to_owned(), value: None, note: element.note() };
        for bind in binds.iter().rev() {
            let Some(map) = bind.children("map").find(|map| map.attribute("key") == Some(&param.outer)) else { break };
            let mapped = map.formula()?;
            match mapped.name() {
                Some(outer) => param.outer = outer.to_owned(),
                None => return Ok(Self { value: Some(Plain(&|_| None).constant(&mapped)?), ..param }),
            }
        }
        Ok(param)
    }
}

/// The right side that a list of equations has for a param.
pub(super) fn right_side(equations: &[(usize, Node)], param: usize) -> Option<&Node> {
    equations.iter().find(|(target, _)| *target == param).map(|(_, value)| value)
}
