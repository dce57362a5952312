//! Statements to a [`Spec`]. They may come in any order: declarations are read first, then targets, then the rest.

use std::ops::RangeInclusive;

use super::domain::{check_count, formula, linear, symbolic};
use super::scope::{Context, Scope};
use super::{Candidates, Domain, Spec};
use crate::expr::{Expr, VarId};
use crate::fault::{Fault, Parsed};
use crate::model::layout::{Clock, Layout};
use crate::model::{Role, Timing};
use crate::syntax::expression::{Reference, Suffix, number};
use crate::syntax::{Node, Rule, child, children, optional, parse, span, unquote};

/// Far more rows or modes than a trace holds, yet safe to add and multiply.
const LARGEST_COUNT: usize = 1_000_000_000;

pub(super) fn read(text: &str) -> Parsed<Spec> {
    let mut statements = parse(Rule::spec_text, text)?;
    statements.retain(|node| !matches!(node.as_rule(), Rule::line_end | Rule::EOI));
    let scope = Scope::declare(&statements)?;
    let spec = Spec::without_flows(Layout::default(), scope.variables.clone());
    let mut reader = Reader { spec, scope, given: Vec::new(), common_tolerance: None };
    reader.flows(&statements)?;
    statements.iter().try_for_each(|statement| reader.setting(statement))?;
    let Reader { spec, scope, .. } = &reader;
    super::dependence::check(spec, scope)?;
    Ok(reader.finish())
}

struct Reader<'a> {
    spec: Spec,
    scope: Scope<'a>,
    /// The statements so far that may not be repeated.
    given: Vec<Rule>,
    /// The tolerance of signals that have none of their own.
    common_tolerance: Option<f64>,
}

impl Reader<'_> {
    fn flows(&mut self, statements: &[Node]) -> Parsed<()> {
        let mut flows = Vec::new();
        for flow in statements.iter().filter(|statement| statement.as_rule() == Rule::flow) {
            let targets = children(flow, Rule::reference).map(|target| self.scope.target(&Reference::read(&target)?));
            flows.push((flow, targets.collect::<Parsed<Vec<_>>>()?));
        }
        let open = self.scope.open_flows()?;
        let Some(last) = statements.last().filter(|_| !self.scope.variables.measured().is_empty()) else {
            let fault = Fault::new(statements.last().map_or(0..0, span), "the spec has no state or output to learn");
            return Err(fault.help("name a measured column, as in `state x`"));
        };
        flows.into_iter().try_for_each(|(flow, targets)| self.flow(flow, targets))?;
        self.spec.open.clone_from(&open);
        self.matrix(last, open, &Expr::Const(0.0))
    }

    fn flow(&mut self, flow: &Node, targets: Vec<VarId>) -> Parsed<()> {
        let written = optional(flow, Rule::formula);
        let known = written.as_ref().map_or(Ok(Expr::Const(0.0)), |node| formula(node, &mut self.scope))?;
        let domain = if let Some(node) = optional(flow, Rule::linear) {
            Domain::Linear(linear(&node, &mut self.scope, Context::Flow)?)
        } else if let Some(node) = optional(flow, Rule::symbolic) {
            Domain::Symbolic(symbolic(&node, &mut self.scope)?)
        } else if let Some(word) = optional(flow, Rule::kw_matrix) {
            if written.is_some() && self.scope.is_declared(word.as_str()) {
                let fault = Fault::at(&word, "`matrix` is both a domain and a declared name");
                return Err(fault.help("write `(matrix)` for the name, or list the domain's terms with `linear`"));
            }
            return self.matrix(&word, targets, &known);
        } else {
            Domain::Linear(Vec::new())
        };
        self.spec.flows.push(Candidates { targets, known, domain });
        Ok(())
    }

    /// `matrix` gives states and outputs different terms, so one statement may make two flows.
    fn matrix(&mut self, place: &Node, targets: Vec<VarId>, known: &Expr) -> Parsed<()> {
        let (outputs, states): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|&id| self.scope.variables[id].role == Role::Output);
        for (targets, role) in [(states, Role::State), (outputs, Role::Output)] {
            if !targets.is_empty() {
                let terms = self.scope.matrix(role);
                check_count(place, terms.len() as f64)?;
                self.spec.flows.push(Candidates { targets, known: known.clone(), domain: Domain::Linear(terms) });
            }
        }
        Ok(())
    }

    fn setting(&mut self, statement: &Node) -> Parsed<()> {
        let rule = statement.as_rule();
        if !matches!(rule, Rule::state | Rule::input | Rule::output | Rule::flow | Rule::tolerance | Rule::ignore)
            && !matches!(rule, Rule::hidden | Rule::parameter | Rule::constant)
        {
            once(statement, &mut self.given)?;
        }
        super::layout::apply(statement, &mut self.spec.layout)?;
        match rule {
            Rule::system => self.spec.name = child(statement, Rule::name).as_str().to_owned(),
            Rule::time => self.spec.layout.time = clock(statement)?,
            Rule::guard => self.guard(statement)?,
            Rule::tolerance => self.tolerance(statement)?,
            Rule::window => {
                self.spec.window = Some(whole_number(statement, "the window", 1..=LARGEST_COUNT)?);
                children(statement, Rule::step).try_for_each(|step| self.setting(&step))?;
            }
            Rule::step => self.spec.step = Some(whole_number(statement, "the step", 1..=LARGEST_COUNT)?),
            Rule::switching => self.spec.timing = Some(self.switching(statement)?),
            Rule::modes => {
                let count = whole_number(statement, "the number of modes", 1..=LARGEST_COUNT)?;
                self.spec.modes = optional(statement, Rule::kw_most).map_or(count, |_| 1)..=count;
            }
            _ => {}
        }
        Ok(())
    }

    fn guard(&mut self, statement: &Node) -> Parsed<()> {
        let list = child(statement, Rule::linear);
        let mut terms = linear(&list, &mut self.scope, Context::Guard)?;
        // The threshold is a guard's constant.
        terms.retain(|term| !term.variables().is_empty());
        if terms.is_empty() {
            return Err(Fault::at(&list, "a guard needs a term that is not constant"));
        }
        self.spec.guard_terms = Some(terms);
        Ok(())
    }

    fn tolerance(&mut self, statement: &Node) -> Parsed<()> {
        let value = |amount: &Node| {
            positive(amount, "a tolerance")
                .map_err(|fault| fault.help("leave it out to have it estimated from the data"))
        };
        if optional(statement, Rule::name).is_none() {
            once(statement, &mut self.given)?;
            self.common_tolerance = Some(value(&child(statement, Rule::amount))?);
        }
        for (name, amount) in children(statement, Rule::name).zip(children(statement, Rule::amount)) {
            let reference = Reference { name: name.as_str(), suffix: Suffix::None, span: span(&name) };
            let signal = self.scope.signal(&reference)?;
            if self.scope.variables[signal].is_hidden() {
                return Err(reference.fault(format!("`{reference}` is hidden, so it has no samples and no tolerance")));
            }
            if !self.scope.variables.predicted().contains(&signal) {
                return Err(reference.fault(format!("`{reference}` is no state or output, so it has no tolerance")));
            }
            if self.spec.tolerance.iter().any(|(other, _)| *other == signal) {
                return Err(reference.fault(format!("`{reference}` already has a tolerance")));
            }
            self.spec.tolerance.push((signal, value(&amount)?));
        }
        Ok(())
    }

    fn switching(&self, statement: &Node) -> Parsed<Timing> {
        match optional(statement, Rule::kw_continuous) {
            None => Ok(Timing::Sampled),
            Some(_) if self.scope.differential => Ok(Timing::Continuous),
            Some(word) => Err(Fault::at(&word, "difference equations and static maps switch only on samples")
                .help("remove this line, or give the flows as differential equations")),
        }
    }

    fn finish(self) -> Spec {
        let Self { spec, scope, common_tolerance, .. } = self;
        let tolerance = |id| {
            let own = spec.tolerance.iter().find(|(signal, _)| *signal == id).copied();
            own.or(common_tolerance.map(|common| (id, common)))
        };
        let tolerance = scope.variables.measured().into_iter().filter_map(tolerance).collect();
        let timing = if scope.differential { spec.timing } else { Some(Timing::Discrete) };
        let parameters = scope.parameters.into_iter().map(|(parameter, _)| parameter).collect();
        Spec { variables: scope.variables, parameters, tolerance, timing, ..spec }
    }
}

fn clock(statement: &Node) -> Parsed<Clock> {
    Ok(match (optional(statement, Rule::every), optional(statement, Rule::string)) {
        (Some(every), _) => Clock::Every(positive(&child(&every, Rule::amount), "the time between rows")?),
        (_, Some(string)) => Clock::Column(unquote(&string)),
        _ => Clock::Column(child(statement, Rule::name).as_str().to_owned()),
    })
}

/// Notes that `statement` was given, and refuses it the second time.
pub(super) fn once(statement: &Node, given: &mut Vec<Rule>) -> Parsed<()> {
    let rule = statement.as_rule();
    if given.contains(&rule) {
        return Err(Fault::at(statement, format!("`{rule:?}` is given twice")).help("remove one"));
    }
    given.push(rule);
    Ok(())
}

fn positive(amount: &Node, what: &str) -> Parsed<f64> {
    Some(number(amount)?)
        .filter(|value| *value > 0.0)
        .ok_or_else(|| Fault::at(amount, format!("{what} must be above 0")))
}

/// The amount in `node`, which must be a whole number in `range`.
pub(super) fn whole_number(node: &Node, what: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let amount = child(node, Rule::amount);
    let value = number(&amount)?;
    if value >= 0.0 && value.fract() == 0.0 && range.contains(&(value as usize)) {
        return Ok(value as usize);
    }
    Err(Fault::at(&amount, format!("{what} must be a whole number from {} to {}", range.start(), range.end())))
}
