//! The text of a model file to a network.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::format::{self, ByName, Text, addresses};
use super::scope::Scope;
use crate::expr::{Expr, Parameter, VarId};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::model::{
    Accuracy, Bounds, Comparison, Edge, Equation, Guard, Inequality, Location, LocationId, Mode, ModeId, Network, Part,
    Timing, Variables,
};
use crate::syntax::expression::{Reference, expression};
use crate::syntax::{Node, Rule, child, children, parse};

pub(super) fn read(text: &str) -> Parsed<Network> {
    let source = Source(text);
    source.check_header()?;
    let file: format::Model = source.json()?;
    let parameters = source.parameters(&file.parameters)?;
    let terms = file.variables.iter().enumerate().filter(|(_, variable)| variable.role == format::Role::Term);
    let terms = terms.map(|(index, _)| VarId(index)).collect();
    let reader = Reader { source, scope: source.scope(&file.variables, &parameters)?, terms, timing: file.timing };
    let [first, start] = [file.variables.first().map(|first| &first.name), file.start.location.as_ref()];
    let start = start.or(file.start.values.0.first().map(|(name, _)| name)).or(first).expect("there are variables");
    Ok(Network {
        name: file.name.clone(),
        layout: file.layout.clone(),
        timing: file.timing,
        period: file.period,
        horizon: file.horizon,
        shared: reader.flow(&file.flow)?,
        parts: reader.parts(&file, start)?,
        seen: reader.seen(file.seen.as_ref(), start)?,
        start: reader.values(&file.start.values, 0.0, "values", start)?,
        accuracy: file.accuracy.iter().map(|accuracy| reader.accuracy(accuracy)).collect::<Parsed<_>>()?,
        variables: reader.scope.variables,
        terms: reader.terms,
        parameters,
    })
}

/// The file's text.
#[derive(Clone, Copy)]
struct Source<'a>(&'a str);

impl<'a> Source<'a> {
    fn json<T: serde::Deserialize<'a>>(self) -> Parsed<T> {
        serde_json::from_str(self.0).map_err(|error| {
            let line: usize = self.0.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let at = self.0.floor_char_boundary((line + error.column()).saturating_sub(1));
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            if error.is_eof() {
                let end = self.0.trim_end().len();
                return Fault::new(end..end, "the model file ends too soon").help("it is empty, or was cut short");
            }
            Fault::new(at..self.0.ceil_char_boundary(at + 1), format!("not a valid model file: {cause}"))
        })
    }

    /// A newer version may have any fields, so its number is read before they are.
    fn check_header(self) -> Parsed<()> {
        let header: format::Header = self.json()?;
        let is_ours = header.format.is_some_and(|name| name.get().trim_matches('"') == format::FORMAT);
        let Some(version) = header.version.filter(|_| is_ours).map(|version| version.get()) else {
            let fault = Fault::new(0..0, "not a model file: it lacks `\"format\": \"modeforge\"` or `\"version\"`");
            return Err(fault.help("`modeforge learn` and `modeforge import` write model files"));
        };
        let span = self.span(&addresses(version));
        match version.parse() {
            Ok(1..=format::VERSION) => Ok(()),
            Ok(newer) if newer > format::VERSION => {
                let cause =
                    format!("this file has version {newer}, and this modeforge reads up to {}", format::VERSION);
                Err(Fault::new(span, cause).help("upgrade modeforge"))
            }
            _ => Err(Fault::new(span, "a version is a whole number from 1 up")),
        }
    }

    fn span(self, addresses: &Range<usize>) -> Range<usize> {
        let origin = self.0.as_ptr().addr();
        addresses.start - origin..addresses.end - origin
    }

    fn fault(self, text: &Text, cause: impl Into<String>) -> Fault {
        Fault::new(self.span(&text.addresses), cause)
    }

    /// Reads the contents of a string, and moves a fault in them to its place in the file.
    fn within<T>(self, text: &Text, read: impl FnOnce(&str) -> Parsed<T>) -> Parsed<T> {
        limits::check_formula(&text.value).and_then(|()| read(&text.value)).map_err(|fault| {
            let whole = self.span(&text.addresses);
            let (first, escaped) = (whole.start + 1, whole.len() != text.value.len() + 2);
            Fault { span: if escaped { whole } else { first + fault.span.start..first + fault.span.end }, ..fault }
        })
    }

    fn parameters(self, list: &[format::Parameter]) -> Parsed<Vec<Arc<Parameter>>> {
        if let Some(parameter) = list.get(limits::PARAMETERS) {
            return Err(self.fault(&parameter.name, format!("a model may have {} parameters", limits::PARAMETERS)));
        }
        let parameter = |file: &format::Parameter| Parameter {
            name: file.name.value.clone(),
            value: file.value,
            low: file.min.unwrap_or(f64::NEG_INFINITY),
            high: file.max.unwrap_or(f64::INFINITY),
            fixed: file.fixed,
            standard_error: file.standard_error,
        };
        Ok(list.iter().map(parameter).map(Arc::new).collect())
    }

    fn scope(self, list: &[format::Variable], parameters: &[Arc<Parameter>]) -> Parsed<Scope> {
        if let Some(variable) = list.get(limits::VARIABLES) {
            return Err(self.fault(&variable.name, format!("a model may have {} variables", limits::VARIABLES)));
        }
        match list {
            [time, dwell, rest @ ..] if (time.role, dwell.role) == (format::Role::Time, format::Role::Dwell) => {
                let variables = Variables::new(&time.name.value, &dwell.name.value);
                let parameters = parameters.iter().map(|each| (each.name.clone(), each.clone())).collect();
                let mut scope = Scope { variables, parameters };
                for variable in rest {
                    self.within(&variable.name, |_| scope.add(variable))?;
                }
                Ok(scope)
            }
            _ => {
                let span = list.first().map_or(0..0, |first| self.span(&first.name.addresses));
                Err(Fault::new(span, "`variables` must start with the roles `time` and `dwell`"))
            }
        }
    }
}

/// The modes or the locations, by name.
struct Index<'a> {
    kind: &'static str,
    names: Vec<&'a str>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Index<'a> {
    fn new(kind: &'static str, names: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<&str> = names.collect();
        Self { kind, positions: names.iter().copied().zip(0..).collect(), names }
    }

    fn find(&self, source: Source, name: &Text) -> Parsed<usize> {
        self.positions.get(name.value.as_str()).copied().ok_or_else(|| {
            let fault = source.fault(name, format!("there is no {} `{}`", self.kind, name.value));
            fault.suggest(&name.value, self.names.iter().copied())
        })
    }
}

struct Reader<'a> {
    source: Source<'a>,
    scope: Scope,
    terms: Vec<VarId>,
    timing: Timing,
}

impl Reader<'_> {
    fn named(&self, name: &Text) -> Parsed<VarId> {
        self.scope.variable(&name.value, self.source.span(&name.addresses))
    }

    fn expression(&self, node: &Node) -> Parsed<Expr> {
        expression(node, &mut &self.scope)
    }

    fn flow_target(&self, left: &Reference) -> Parsed<VarId> {
        let signal = self.scope.variable(left.name, left.span.clone())?;
        let target = self.scope.variables.flow_target(signal);
        let expected = self.scope.variables.flow_side(target, self.timing);
        if self.scope.variables.predicted().contains(&signal) && expected != left.to_string() {
            return Err(left.fault(format!("with these variables and this timing, the flow must give `{expected}`")));
        }
        Ok(target)
    }

    fn equation(&self, file: &format::Equation, target: impl Fn(&Reference) -> Parsed<VarId>) -> Parsed<Equation> {
        self.source.within(&file.equation, |text| {
            let parts = parse(Rule::equation_text, text)?;
            Ok(Equation {
                target: target(&Reference::read(&parts[0])?)?,
                value: self.expression(&parts[2])?,
                standard_errors: file.standard_errors.clone(),
                deviation: file.deviation.unwrap_or(0.0),
            })
        })
    }

    fn flow(&self, file: &[format::Equation]) -> Parsed<Vec<Equation>> {
        file.iter().map(|equation| self.equation(equation, |left| self.flow_target(left))).collect()
    }

    /// A value for each variable, by [`VarId`]. One that is missing is reported at `owner`.
    ///
    /// A delayed input may be left to have its input's, and a term to have `zero`.
    fn values<T: Copy>(&self, entries: &ByName<T>, zero: T, field: &str, owner: &Text) -> Parsed<Vec<T>> {
        let variables = &self.scope.variables;
        let mut values = vec![None; variables.count()];
        for (name, value) in &entries.0 {
            if values[self.named(name)?.0].replace(*value).is_some() {
                return Err(self.source.fault(name, format!("`{}` is given twice", name.value)));
            }
        }
        for (delayed, input, _) in variables.delayed() {
            values[delayed.0] = values[delayed.0].or(values[input.0]);
        }
        self.terms.iter().for_each(|term| _ = values[term.0].get_or_insert(zero));
        let missing = |name: &str| self.source.fault(owner, format!("`{field}` has no entry for `{name}`"));
        variables.iter().map(|(id, variable)| values[id.0].ok_or_else(|| missing(&variable.name))).collect()
    }

    fn seen(&self, file: Option<&ByName<[f64; 2]>>, owner: &Text) -> Parsed<Vec<Bounds>> {
        let seen = file.map_or(Ok(Vec::new()), |seen| self.values(seen, [0.0; 2], "seen", owner))?;
        Ok(seen.into_iter().map(|[low, high]| Bounds { low, high }).collect())
    }

    /// The listed parts, or else the one that the file's `modes`, `locations` and `edges` make. `start` is its place.
    fn parts(&self, file: &format::Model, start: &Text) -> Parsed<Vec<Part>> {
        if let Some(part) = file.parts.get(limits::PARTS) {
            return Err(self.source.fault(&part.name, format!("a model may have {} parts", limits::PARTS)));
        }
        let listed = |part: &format::Part| {
            let graph = self.part(&part.modes, &part.locations, &part.edges, &part.start)?;
            Ok(Part { name: part.name.value.clone(), label: part.label.clone(), ..graph })
        };
        match (&file.modes, &file.locations, &file.edges, &file.start.location, file.parts.first()) {
            (None, None, None, None, _) => file.parts.iter().map(listed).collect(),
            (Some(modes), Some(locations), Some(edges), Some(start), None) => {
                Ok(vec![self.part(modes, locations, edges, start)?])
            }
            (.., Some(part)) => {
                let cause = "beside `parts`, a model has no `modes`, `locations`, `edges` or start `location`";
                Err(self.source.fault(&part.name, cause).help("move them into a part"))
            }
            (modes, locations, edges, ..) => {
                let fields =
                    [("modes", modes.is_none()), ("locations", locations.is_none()), ("edges", edges.is_none())];
                let missing =
                    fields.into_iter().find(|(_, is_missing)| *is_missing).map_or("location", |(name, _)| name);
                let fault = self.source.fault(start, format!("the field `{missing}` is missing"));
                Err(fault.help("an automaton has `modes`, `locations`, `edges`, and a `location` in `start`"))
            }
        }
    }

    fn part(
        &self,
        modes: &[format::Mode],
        locations: &[format::Location],
        edges: &[format::Edge],
        start: &Text,
    ) -> Parsed<Part> {
        let mode_names = Index::new("mode", modes.iter().map(|mode| mode.name.as_str()));
        let location_names = Index::new("location", locations.iter().map(|location| location.name.value.as_str()));
        let mode = |file: &format::Mode| Ok(Mode { name: file.name.clone(), flow: self.flow(&file.flow)? });
        let location = |file: &format::Location| {
            let (mode, seen) = (mode_names.find(self.source, &file.mode)?, self.seen(file.seen.as_ref(), &file.name)?);
            Ok(Location { name: file.name.value.clone(), mode: ModeId(mode), seen })
        };
        Ok(Part::main(
            modes.iter().map(mode).collect::<Parsed<_>>()?,
            locations.iter().map(location).collect::<Parsed<_>>()?,
            edges.iter().map(|edge| self.edge(edge, &location_names)).collect::<Parsed<_>>()?,
            LocationId(location_names.find(self.source, start)?),
        ))
    }

    fn inequality(&self, node: &Node) -> Parsed<Inequality> {
        let sides = children(node, Rule::expression).map(|side| self.expression(&side)).collect::<Parsed<Vec<_>>>()?;
        let [left, right] = sides.try_into().expect("an inequality has two sides");
        let comparison = match child(node, Rule::comparison).as_str() {
            "<" => Comparison::Less,
            "<=" => Comparison::AtMost,
            ">" => Comparison::Greater,
            _ => Comparison::AtLeast,
        };
        Ok(Inequality::between(left, comparison, right))
    }

    fn guard(&self, file: &format::Edge) -> Parsed<Guard> {
        let mut clauses: Vec<Vec<Inequality>> = self.source.within(&file.guard, |text| {
            let clauses = parse(Rule::guard_text, text)?.into_iter().filter(|node| node.as_rule() == Rule::clause);
            clauses
                .map(|clause| children(&clause, Rule::inequality).map(|node| self.inequality(&node)).collect())
                .collect()
        })?;
        let count = clauses.iter().flatten().count();
        for (field, given) in [("standard_errors", file.standard_errors.len()), ("deviations", file.deviations.len())] {
            if given != 0 && given != count {
                let fault = self
                    .source
                    .fault(&file.guard, format!("`{field}` has {given} entries, and this guard needs {count}"));
                return Err(fault.help("give one for each inequality, or remove the list"));
            }
        }
        for (index, inequality) in clauses.iter_mut().flatten().enumerate() {
            inequality.standard_error = file.standard_errors.get(index).copied().flatten();
            inequality.deviation = file.deviations.get(index).copied().unwrap_or(0.0);
        }
        Ok(Guard(clauses))
    }

    fn edge(&self, file: &format::Edge, locations: &Index) -> Parsed<Edge> {
        let reset = file.reset.iter().map(|equation| self.equation(equation, |left| self.scope.mentioned(left)));
        Ok(Edge {
            from: LocationId(locations.find(self.source, &file.from)?),
            to: LocationId(locations.find(self.source, &file.to)?),
            guard: self.guard(file)?,
            reset: reset.collect::<Parsed<_>>()?,
            switches: file.switches,
        })
    }

    fn accuracy(&self, file: &format::Accuracy) -> Parsed<Accuracy> {
        let format::Accuracy { noise, tolerance, free_run, deviation, .. } = *file;
        Ok(Accuracy {
            signal: self.named(&file.signal)?,
            noise,
            tolerance,
            free_run,
            deviation: deviation.unwrap_or(0.0),
        })
    }
}
