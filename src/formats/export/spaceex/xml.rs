//! Writes the automaton as XML.

use std::collections::BTreeSet;
use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::operators::plain;
use super::{Cell, Graph, Problem, Transition, namer, refusal};
use crate::Result;
use crate::expr::{Expr, Parameter, Syntax, VarId, number};
use crate::formats::export::numbers::is_finite;
use crate::formats::interchange::notes::{ComponentNote, LocationNote, TransitionNote, VariableNote};
use crate::formats::interchange::sides;
use crate::model::sets::project;
use crate::model::{Bounds, Comparison, Guard, Inequality, Role, Timing, Variables};

/// The network component, which the configuration names.
pub(super) const SYSTEM: &str = "system";
/// The base component's name inside the network.
pub(super) const INSTANCE: &str = "plant";

type Xml = Writer<Vec<u8>>;

/// The automaton with a name for each of its parts.
pub(super) struct Listing<'a> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) graph: &'a Graph,
    /// The variables in use.
    pub(super) variables: Vec<VarId>,
    pub(super) cell_names: Vec<String>,
}

impl<'a> Listing<'a> {
    pub(super) fn new(problem: &'a Problem, graph: &'a Graph, forbidden: Option<&Guard>) -> Result<Self> {
        let automaton = problem.automaton;
        let mut used = BTreeSet::from_iter(automaton.variables.predicted());
        used.insert(Variables::TIME);
        let flows = automaton.modes.iter().flat_map(|mode| &mode.flow).filter(|_| automaton.timing != Timing::Discrete);
        let mut values: Vec<_> = flows.map(|equation| problem.widened(equation, 0)).collect();
        used.extend(automaton.variables.with_role(|role| matches!(role, Role::Derivative { .. })));
        let conditions =
            graph.cells.iter().map(|cell| &cell.invariant).chain(graph.transitions.iter().map(|t| &t.guard));
        let conditions = conditions.chain(forbidden.iter().flat_map(|guard| &guard.0));
        values.extend(conditions.flatten().flat_map(|each| [each.value.clone(), Expr::Const(each.threshold)]));
        values.push(Expr::Const(problem.begins() + problem.horizon));
        for (target, value) in graph.transitions.iter().flat_map(|transition| &transition.assignments) {
            used.insert(*target);
            values.push(value.clone());
        }
        values.iter().try_for_each(|value| plain(value, &|_| None).map(drop))?;
        if !values.iter().all(is_finite) {
            return Err(refusal("a number overflows in a chain of resets, in a guard or in the horizon"));
        }
        used.extend(values.iter().flat_map(Expr::variables));
        let mut namer = namer();
        for id in &used {
            namer.name(&problem.space.name(*id));
        }
        for parameter in &automaton.parameters {
            namer.verbatim(&problem.space.constants[&parameter.name]);
        }
        let name = |cell: &Cell| {
            namer.name(&format!("{} {}", automaton.locations[cell.location.0].name, cell.passing.unwrap_or_default()))
        };
        Ok(Self {
            problem,
            graph,
            variables: used.into_iter().collect(),
            cell_names: graph.cells.iter().map(name).collect(),
        })
    }

    pub(super) fn name(&self, id: VarId) -> String {
        self.problem.space.name(id)
    }

    fn is_discrete(&self) -> bool {
        self.problem.automaton.timing == Timing::Discrete
    }

    /// The variables that the environment chooses, with their ranges.
    pub(super) fn chosen(&self) -> impl Iterator<Item = (VarId, Bounds)> {
        self.variables.iter().filter_map(|id| Some((*id, self.problem.space.range(*id)?)))
    }

    /// The range of a variable that may change at any instant. In a discrete model each step draws a value instead.
    pub(super) fn free_range(&self, id: VarId) -> Option<Bounds> {
        self.problem.space.range(id).filter(|_| !self.is_discrete())
    }

    /// Whether an invariant defines the variable.
    pub(super) fn is_algebraic(&self, id: VarId) -> bool {
        !self.is_discrete()
            && id < self.problem.space.clock()
            && self.problem.automaton.variables[id].role == Role::Output
    }

    fn expression(&self, expr: &Expr) -> String {
        let call = |name: &str, argument: &str| format!("{}({argument})", if name == "log" { "ln" } else { name });
        let expr = plain(expr, &|id| self.problem.automaton.seen(id)).unwrap_or_else(|_| expr.clone());
        let parameter = |parameter: &Parameter| self.problem.space.constants[&parameter.name].clone();
        expr.print(&Syntax { call: &call, parameter: &parameter, ..Syntax::native(&|id| self.name(id)) })
    }

    /// The closure of an inequality: Flow* has no strict ones.
    pub(super) fn inequality(&self, inequality: &Inequality) -> String {
        let symbol = if inequality.comparison.is_above() { ">=" } else { "<=" };
        let (left, right) = sides(inequality);
        format!("{} {symbol} {}", self.expression(&left), self.expression(&right))
    }

    /// Hyst leaves out for Flow* each inequality that reads an input, so each is followed by what it says without.
    fn conditions(&self, inequalities: &[Inequality]) -> Vec<String> {
        let projections = inequalities.iter().filter_map(|inequality| project(inequality, &|id| self.free_range(id)));
        inequalities.iter().cloned().chain(projections).map(|inequality| self.inequality(&inequality)).collect()
    }

    pub(super) fn write(&self) -> Result<Vec<u8>> {
        let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
        let root =
            [("xmlns", "http://www-verimag.imag.fr/xml-namespaces/sspaceex"), ("version", "0.2"), ("math", "SpaceEx")];
        let base = namer().name(&self.problem.automaton.name);
        let written = xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))).and_then(|()| {
            let element = xml.create_element("sspaceex").with_attributes(root);
            element.write_inner_content(|xml| self.base(xml, &base).and_then(|()| self.network(xml, &base))).map(drop)
        });
        written.map_err(|fault| refusal(fault.to_string()))?;
        Ok([xml.into_inner(), b"\n".to_vec()].concat())
    }

    fn base(&self, xml: &mut Xml, name: &str) -> io::Result<()> {
        let element = xml.create_element("component").with_attribute(("id", name));
        element.write_inner_content(|xml| {
            note(xml, &ComponentNote { layout: self.problem.automaton.layout.clone(), discrete: self.is_discrete() })?;
            self.params().try_for_each(|param| param.write(xml, true))?;
            (0..self.graph.cells.len()).try_for_each(|index| self.location(xml, index))?;
            self.graph.transitions.iter().try_for_each(|transition| self.transition(xml, transition))
        })?;
        Ok(())
    }

    fn network(&self, xml: &mut Xml, base: &str) -> io::Result<()> {
        xml.create_element("component").with_attribute(("id", SYSTEM)).write_inner_content(|xml| {
            self.params().try_for_each(|param| param.write(xml, false))?;
            xml.create_element("bind").with_attributes([("component", base), ("as", INSTANCE)]).write_inner_content(
                |xml| {
                    self.params().try_for_each(|Param { name, .. }| {
                        let map = xml.create_element("map").with_attribute(("key", name.as_str()));
                        map.write_text_content(BytesText::new(&name)).map(drop)
                    })
                },
            )?;
            Ok(())
        })?;
        Ok(())
    }

    /// The variables, and then the constants.
    fn params(&self) -> impl Iterator<Item = Param> {
        let Problem { automaton, space, .. } = self.problem;
        let variable = |id: &VarId| Param {
            name: self.name(*id),
            is_free: self.free_range(*id).is_some(),
            note: space.note(automaton, *id),
        };
        let constant = |Parameter { name, low, high, fixed, .. }: &Parameter| {
            let [min, max] = [*low, *high].map(|bound| bound.is_finite().then_some(bound));
            let note = VariableNote::Parameter { name: name.clone(), min, max, fixed: *fixed };
            Param { name: space.constants[name].clone(), is_free: false, note }
        };
        self.variables.iter().map(variable).chain(automaton.parameters.iter().map(move |each| constant(each)))
    }

    fn location(&self, xml: &mut Xml, index: usize) -> io::Result<()> {
        let (automaton, cell) = (self.problem.automaton, &self.graph.cells[index]);
        let id = (index + 1).to_string();
        let element =
            xml.create_element("location").with_attributes([("id", &*id), ("name", &*self.cell_names[index])]);
        element.write_inner_content(|xml| {
            let (location, mode) =
                (automaton.locations[cell.location.0].name.clone(), automaton.mode(cell.location).name.clone());
            note(xml, &LocationNote { location, mode, passing: cell.passing.is_some() })?;
            conjunction(xml, "invariant", &self.invariant(cell))?;
            let moving = self.variables.iter().filter(|id| self.free_range(**id).is_none() && !self.is_algebraic(**id));
            let flow = moving.map(|id| format!("{}' == {}", self.name(*id), self.expression(&self.rate(cell, *id))));
            conjunction(xml, "flow", &flow.collect::<Vec<_>>())
        })?;
        Ok(())
    }

    fn invariant(&self, cell: &Cell) -> Vec<String> {
        let problem = self.problem;
        let end = Inequality::new(Expr::Var(Variables::TIME), Comparison::AtMost, problem.begins() + problem.horizon);
        let worst =
            |inequality: &Inequality| project(inequality, &|id| self.free_range(id)).filter(|_| problem.worst_inputs);
        let bounds = cell.invariant.iter().map(|inequality| worst(inequality).unwrap_or_else(|| inequality.clone()));
        let mut invariant = self.conditions(&bounds.chain([end]).collect::<Vec<_>>());
        invariant.extend(
            self.chosen().filter(|_| !self.is_discrete()).flat_map(|(id, range)| within(&self.name(id), range)),
        );
        let outputs = problem.automaton.mode(cell.location).flow.iter().filter(|each| self.is_algebraic(each.target));
        invariant.extend(
            outputs.map(|each| format!("{} == {}", self.name(each.target), self.expression(&problem.widened(each, 0)))),
        );
        invariant
    }

    fn rate(&self, cell: &Cell, id: VarId) -> Expr {
        let (problem, automaton) = (self.problem, self.problem.automaton);
        if [Variables::TIME, Variables::DWELL, problem.space.clock()].contains(&id) {
            return Expr::Const(1.0);
        }
        let equation = automaton.mode(cell.location).flow.iter().find(|equation| equation.target == id);
        let rate = automaton.variables.derivative(id).map(Expr::Var).or(equation.map(|each| problem.widened(each, 0)));
        rate.filter(|_| !self.is_discrete() && !cell.resting.contains(&id)).unwrap_or(Expr::Const(0.0))
    }

    fn transition(&self, xml: &mut Xml, transition: &Transition) -> io::Result<()> {
        let [source, target] = [transition.from, transition.to].map(|cell| (cell + 1).to_string());
        let element = xml.create_element("transition").with_attributes([("source", &*source), ("target", &*target)]);
        element.write_inner_content(|xml| {
            let is_strict = |index: &usize| !transition.guard[*index].comparison.holds(0.0, 0.0);
            let strict: Vec<_> = (0..transition.guard.len()).filter(is_strict).collect();
            if !strict.is_empty() {
                note(xml, &TransitionNote { strict })?;
            }
            conjunction(xml, "guard", &self.conditions(&transition.guard))?;
            let assign =
                |(target, value): &(VarId, Expr)| format!("{} := {}", self.name(*target), self.expression(value));
            let drawn = self.chosen().filter(|_| self.is_discrete());
            let draws = drawn.flat_map(|(id, range)| within(&format!("{}'", self.name(id)), range));
            conjunction(xml, "assignment", &transition.assignments.iter().map(assign).chain(draws).collect::<Vec<_>>())
        })?;
        Ok(())
    }
}

/// A variable or a constant.
struct Param {
    name: String,
    /// Whether it may change at any instant.
    is_free: bool,
    note: VariableNote,
}

impl Param {
    fn write(&self, xml: &mut Xml, noted: bool) -> io::Result<()> {
        let dynamics = if matches!(self.note, VariableNote::Parameter { .. }) { "const" } else { "any" };
        let name = self.name.as_str();
        let common =
            [("name", name), ("type", "real"), ("local", "false"), ("d1", "1"), ("d2", "1"), ("dynamics", dynamics)];
        let uncontrolled = self.is_free.then_some(("controlled", "false"));
        let element = xml.create_element("param").with_attributes(common.into_iter().chain(uncontrolled));
        if noted {
            element.write_inner_content(|xml| note(xml, &self.note)).map(drop)
        } else {
            element.write_empty().map(drop)
        }
    }
}

/// The constraints that keep a variable within bounds.
pub(super) fn within(name: &str, Bounds { low, high }: Bounds) -> Vec<String> {
    let bound = |symbol, value: f64| format!("{name} {symbol} {}", number(value + 0.0));
    if low == high { vec![bound("==", low)] } else { vec![bound(">=", low), bound("<=", high)] }
}

fn conjunction(xml: &mut Xml, tag: &str, parts: &[String]) -> io::Result<()> {
    if parts.is_empty() { Ok(()) } else { text(xml, tag, &parts.join(" & ")) }
}

fn note(xml: &mut Xml, note: &impl serde::Serialize) -> io::Result<()> {
    text(xml, "note", &serde_json::to_string(note)?)
}

fn text(xml: &mut Xml, tag: &str, text: &str) -> io::Result<()> {
    // Quotes need no escape in content, and primes read better without.
    xml.create_element(tag)
        .write_text_content(BytesText::from_escaped(quick_xml::escape::partial_escape(text)))
        .map(drop)
}
