//! The text of a model file to the parts of an automaton.

use std::collections::HashMap;
use std::ops::Range;

use super::format::{self, ByName, Text, addresses};
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed};
use crate::limits;
use crate::model::{
    Accuracy, Bounds, Comparison, Definition, Edge, Equation, Guard, Inequality, Location, LocationId, Mode, ModeId,
    Role, Start, Timing, Variables,
};
use crate::syntax::expression::{Reference, Suffix, constant, expression};
use crate::syntax::{Node, Rule, child, children, parse};

pub(super) fn read(text: &str) -> Parsed<Definition> {
    let source = Source(text);
    source.check_header()?;
    let file: format::Model = source.json()?;
    let reader = Reader {
        source,
        variables: source.variables(&file.variables)?,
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
        variables: reader.variables,
        parameters: Vec::new(),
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
            Ok(format::VERSION) => Ok(()),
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

    fn variables(self, list: &[format::Variable]) -> Parsed<Variables> {
        if let Some(variable) = list.get(limits::VARIABLES) {
            return Err(self.fault(&variable.name, format!("a model may have {} variables", limits::VARIABLES)));
        }
        match list {
            [time, dwell, rest @ ..] if (time.role, dwell.role) == (format::Role::Time, format::Role::Dwell) => {
                let mut variables = Variables::new(&time.name.value, &dwell.name.value);
                for variable in rest {
                    self.within(&variable.name, |_| add(&mut variables, variable))?;
                }
                Ok(variables)
            }
            _ => {
                let span = list.first().map_or(0..0, |first| self.span(&first.name.addresses));
                Err(Fault::new(span, "`variables` must start with the roles `time` and `dwell`"))
            }
        }
    }
}

fn add(variables: &mut Variables, variable: &format::Variable) -> Parsed<VarId> {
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
    variables: Variables,
    timing: Timing,
    modes: Index<'a>,
    locations: Index<'a>,
}

impl Reader<'_> {
    fn variable(&self, name: &str, span: Range<usize>) -> Parsed<VarId> {
        self.variables.find(name).ok_or_else(|| {
            let fault = Fault::new(span, format!("`{name}` is not listed in `variables`"));
            fault.suggest(name, self.variables.iter().map(|(_, variable)| variable.name.as_str()))
        })
    }

    fn named(&self, name: &Text) -> Parsed<VarId> {
        self.variable(&name.value, self.source.span(&name.addresses))
    }

    fn mentioned(&self, reference: &Reference) -> Parsed<VarId> {
        let name =
            if reference.suffix == Suffix::Sample(0) { reference.name.to_owned() } else { reference.to_string() };
        self.variable(&name, reference.span.clone())
    }

    fn expression(&self, node: &Node) -> Parsed<Expr> {
        expression(node, &mut |reference| self.mentioned(reference))
    }

    fn flow_target(&self, left: &Reference) -> Parsed<VarId> {
        let signal = self.variable(left.name, left.span.clone())?;
        let target = self.variables.flow_target(signal);
        let expected = self.variables.flow_side(target, self.timing);
        if self.variables.predicted().contains(&signal) && expected != left.to_string() {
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
        let mut values = vec![None; self.variables.count()];
        for (name, value) in &entries.0 {
            if values[self.named(name)?.0].replace(*value).is_some() {
                return Err(self.source.fault(name, format!("`{}` is given twice", name.value)));
            }
        }
        let missing = |name: &str| self.source.fault(owner, format!("`{field}` has no entry for `{name}`"));
        self.variables.iter().map(|(id, variable)| values[id.0].ok_or_else(|| missing(&variable.name))).collect()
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
        Ok(match constant(&right) {
            Some(threshold) => Inequality::new(left, comparison, threshold),
            None => Inequality::new(left - right, comparison, 0.0),
        })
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
        let reset = file.reset.iter().map(|equation| self.equation(equation, |left| self.mentioned(left)));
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
