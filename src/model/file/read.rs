//! The text of a model file to the parts of an automaton.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::format::{self, ByName, Text, addresses};
use crate::expr::{Expr, Parameter, VarId};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::model::{
    Accuracy, Bounds, Comparison, Definition, Edge, Equation, Guard, Inequality, Location, LocationId, Mode, ModeId,
    Role, Start, Timing, Variables,
};
use crate::syntax::expression::{Delay, Names, Reference, Suffix, delay, expression};
use crate::syntax::{Node, Rule, child, children, parse};

pub(super) fn read(text: &str) -> Parsed<Definition> {
    let source = Source(text);
    source.check_header()?;
    let file: format::Model = source.json()?;
    let parameters = source.parameters(&file.parameters)?;
    let reader = Reader {
        source,
        scope: source.scope(&file.variables, &parameters)?,
        timing: file.timing,
        modes: Index::new("mode", file.modes.iter().map(|mode| mode.name.as_str())),
        locations: Index::new("location", file.locations.iter().map(|location| location.name.value.as_str())),
    };
    Ok(Definition {
        name: file.name.clone(),
        layout: file.layout.clone(),
        timing: file.timing,
        period: file.period,
        horizon: file.horizon,
        modes: file.modes.iter().map(|mode| reader.mode(mode)).collect::<Parsed<_>>()?,
        locations: file.locations.iter().map(|location| reader.location(location)).collect::<Parsed<_>>()?,
        edges: file.edges.iter().map(|edge| reader.edge(edge)).collect::<Parsed<_>>()?,
        start: reader.start(&file.start)?,
        accuracy: file.accuracy.iter().map(|accuracy| reader.accuracy(accuracy)).collect::<Parsed<_>>()?,
        variables: reader.scope.variables,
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

/// The variables and parameters that the file lists.
struct Scope {
    variables: Variables,
    parameters: BTreeMap<String, Arc<Parameter>>,
}

impl Scope {
    fn add(&mut self, variable: &format::Variable) -> Parsed<VarId> {
        let whole = 0..variable.name.value.len();
        if variable.hidden
            && (variable.column.is_some() || !matches!(variable.role, format::Role::State | format::Role::Output))
        {
            return Err(Fault::new(whole, "only a state or an output with no `column` can be `hidden`"));
        }
        if variable.role != format::Role::Delayed {
            return add_plain(&mut self.variables, variable);
        }
        let call = parse(Rule::call_text, &variable.name.value).ok().map(|nodes| nodes[0].clone());
        let call = call.filter(|call| child(call, Rule::name).as_str() == "delay");
        let call = call.ok_or_else(|| Fault::new(whole, "a delayed input has a name such as `delay(u, 2.5)`"))?;
        let Delay { of, time, span } = delay(&call, &mut &*self)?;
        let count = self.variables.count();
        Some(self.variables.add_delayed(of, time))
            .filter(|id| id.0 == count)
            .ok_or_else(|| Fault::new(span, format!("`{}` is listed twice", variable.name.value)))
    }

    fn variable(&self, name: &str, span: Range<usize>) -> Parsed<VarId> {
        self.variables.find(name).ok_or_else(|| {
            let fault = Fault::new(span, format!("`{name}` is not listed in `variables`"));
            let variables = self.variables.iter().map(|(_, variable)| &variable.name);
            fault.suggest(
                name,
                variables.chain(self.parameters.keys()).map(String::as_str).filter(|known| *known != name),
            )
        })
    }

    fn mentioned(&self, reference: &Reference) -> Parsed<VarId> {
        let name =
            if reference.suffix == Suffix::Sample(0) { reference.name.to_owned() } else { reference.to_string() };
        self.variable(&name, reference.span.clone())
    }
}

impl Names for &Scope {
    fn resolve(&mut self, reference: &Reference) -> Parsed<Expr> {
        match self.parameters.get(reference.name).filter(|_| reference.suffix == Suffix::None) {
            Some(parameter) => Ok(Expr::Param(parameter.clone())),
            None => self.mentioned(reference).map(Expr::Var),
        }
    }

    fn delayed(&mut self, delay: Delay) -> Parsed<VarId> {
        let name = self.variables.delayed_name(delay.of, &delay.time);
        let entry = format!("add `{{\"name\": \"{name}\", \"role\": \"delayed\"}}` to them");
        self.variable(&name, delay.span).map_err(|fault| fault.help(entry))
    }
}

fn add_plain(variables: &mut Variables, variable: &format::Variable) -> Parsed<VarId> {
    let reference = Reference::read(&parse(Rule::reference_text, &variable.name.value)?[0])?;
    if variables.find(&reference.to_string()).is_some() {
        return Err(reference.fault(format!("`{reference}` is listed twice")));
    }
    let before = |variables: &Variables, steps, suffix| {
        let before = Reference { suffix: if steps == 1 { Suffix::None } else { suffix }, ..reference.clone() };
        variables.find(&before.to_string()).ok_or_else(|| reference.fault(format!("`{before}` must be listed first")))
    };
    let role = match (variable.role, reference.suffix) {
        (format::Role::Derivative, Suffix::Primes(order)) => {
            return Ok(variables.add_derivative(before(variables, order, Suffix::Primes(order - 1))?));
        }
        (format::Role::Past, Suffix::Sample(lag @ 1..)) => {
            return Ok(variables.add_past(before(variables, lag, Suffix::Sample(lag - 1))?));
        }
        (format::Role::State, Suffix::None) => Role::State,
        (format::Role::Output, Suffix::None) => Role::Output,
        (format::Role::Input, Suffix::None) => Role::Input { held: false },
        (format::Role::HeldInput, Suffix::None) => Role::Input { held: true },
        _ => {
            let fault = reference.fault(format!("`{reference}` can't have this role"));
            return Err(fault.help("`x'` is a derivative, `x[k-1]` is past, and `x` is a state, an output or an input"));
        }
    };
    if variable.hidden {
        return Ok(variables.add_hidden(reference.name, role));
    }
    Ok(variables.add_signal(reference.name, variable.column.as_deref().unwrap_or(reference.name), role))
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
    timing: Timing,
    modes: Index<'a>,
    locations: Index<'a>,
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

    fn mode(&self, file: &format::Mode) -> Parsed<Mode> {
        let flow = file.flow.iter().map(|equation| self.equation(equation, |left| self.flow_target(left)));
        Ok(Mode { name: file.name.clone(), flow: flow.collect::<Parsed<_>>()? })
    }

    /// A value for each variable, by [`VarId`]. One that is missing is reported at `owner`.
    fn values<T: Copy>(&self, entries: &ByName<T>, field: &str, owner: &Text) -> Parsed<Vec<T>> {
        let mut values = vec![None; self.scope.variables.count()];
        for (name, value) in &entries.0 {
            if values[self.named(name)?.0].replace(*value).is_some() {
                return Err(self.source.fault(name, format!("`{}` is given twice", name.value)));
            }
        }
        for (delayed, input, _) in self.scope.variables.delayed() {
            values[delayed.0] = values[delayed.0].or(values[input.0]);
        }
        let missing = |name: &str| self.source.fault(owner, format!("`{field}` has no entry for `{name}`"));
        self.scope.variables.iter().map(|(id, variable)| values[id.0].ok_or_else(|| missing(&variable.name))).collect()
    }

    fn location(&self, file: &format::Location) -> Parsed<Location> {
        let seen = file.seen.as_ref().map_or(Ok(Vec::new()), |seen| self.values(seen, "seen", &file.name))?;
        Ok(Location {
            name: file.name.value.clone(),
            mode: ModeId(self.modes.find(self.source, &file.mode)?),
            seen: seen.into_iter().map(|[low, high]| Bounds { low, high }).collect(),
        })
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

    fn edge(&self, file: &format::Edge) -> Parsed<Edge> {
        let reset = file.reset.iter().map(|equation| self.equation(equation, |left| self.scope.mentioned(left)));
        Ok(Edge {
            from: LocationId(self.locations.find(self.source, &file.from)?),
            to: LocationId(self.locations.find(self.source, &file.to)?),
            guard: self.guard(file)?,
            reset: reset.collect::<Parsed<_>>()?,
            switches: file.switches,
        })
    }

    fn start(&self, file: &format::Start) -> Parsed<Start> {
        let location = LocationId(self.locations.find(self.source, &file.location)?);
        Ok(Start { location, values: self.values(&file.values, "values", &file.location)? })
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
