//! The parser for both grammars, and the one tree that their expressions become.

use std::ops::Range;

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::expr::Op;
use crate::fault::{Fault, Parsed, listed};
use crate::limits;
use crate::model::Comparison;

#[derive(pest_derive::Parser)]
#[grammar = "grammar/modelica.pest"]
#[grammar = "grammar/spaceex.pest"]
struct Grammar;

pub(crate) type Pair<'a> = pest::iterators::Pair<'a, Rule>;

/// An expression. Two are equal if they differ only in where they stand.
#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) span: Range<usize>,
    pub(crate) kind: Kind,
    pub(crate) operands: Vec<Node>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Number(f64),
    Truth(bool),
    Text(String),
    Name(String),
    Call(String),
    Minus,
    Not,
    /// The operators between the operands, applied from the left.
    Chain(Vec<Op>),
    Power,
    Compare(Relation),
    All,
    Any,
    /// Conditions and values in turn, and then the value for no condition.
    If,
    List,
    /// Something that parses and has no meaning here, in the plural.
    Unsupported(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Relation {
    Order(Comparison),
    Equal,
    Unequal,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.operands == other.operands
    }
}

impl Node {
    pub(crate) fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(self.span.clone(), cause)
    }

    /// Another node at the same place.
    pub(crate) fn with(&self, kind: Kind, operands: Vec<Node>) -> Self {
        Self { span: self.span.clone(), kind, operands }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        if let Kind::Name(name) = &self.kind { Some(name) } else { None }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Kind::Text(text) = &self.kind { Some(text) } else { None }
    }

    /// If it is a number with or without a sign, the node of its digits and its value.
    pub(crate) fn literal(&self) -> Option<(&Node, f64)> {
        match (&self.kind, self.operands.as_slice()) {
            (Kind::Number(value), _) => Some((self, *value)),
            (Kind::Chain(_), [only]) => only.literal(),
            (Kind::Minus, [digits @ Node { kind: Kind::Number(value), .. }]) => Some((digits, -value)),
            _ => None,
        }
    }

    /// The arguments, if it is a call of `function`.
    pub(crate) fn call(&self, function: &str) -> Option<&[Node]> {
        matches!(&self.kind, Kind::Call(name) if name == function).then_some(&self.operands)
    }

    /// The argument of `function(name)`.
    pub(crate) fn call_on_name(&self, function: &str) -> Option<&str> {
        if let [argument] = self.call(function)? { argument.name() } else { None }
    }

    /// Visits this node and, wherever `visit` returns true, the operands.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node) -> bool) {
        if visit(self) {
            self.operands.iter().for_each(|operand| operand.walk(visit));
        }
    }

    /// The first node that passes `test`.
    pub(crate) fn find(&self, test: &impl Fn(&Node) -> bool) -> Option<&Node> {
        if test(self) { Some(self) } else { self.operands.iter().find_map(|operand| operand.find(test)) }
    }

    /// The parts of a conjunction, however it is bracketed.
    pub(crate) fn conjuncts(&self) -> Vec<&Node> {
        if self.kind == Kind::All { self.operands.iter().flat_map(Node::conjuncts).collect() } else { vec![self] }
    }

    /// Replaces each name that is a condition of its own or part of one, if `definition` gives a node for it.
    pub(crate) fn replace_names(&mut self, definition: &impl Fn(&str) -> Option<Node>) {
        if let Some(node) = self.name().and_then(definition) {
            *self = node;
        } else if matches!(self.kind, Kind::All | Kind::Any | Kind::Not) {
            self.operands.iter_mut().for_each(|operand| operand.replace_names(definition));
        }
    }

    /// Moves it and its operands to other places.
    pub(crate) fn relocate(&mut self, place: &impl Fn(&Range<usize>) -> Range<usize>) {
        self.span = place(&self.span);
        self.operands.iter_mut().for_each(|operand| operand.relocate(place));
    }
}

/// Parses `text` by one of the entry points.
pub(crate) fn parse(rule: Rule, text: &str) -> Parsed<impl Iterator<Item = Pair<'_>>> {
    if rule == Rule::modelica_file { check_tokens(text) } else { limits::check_formula(text) }?;
    Grammar::parse(rule, text).map_err(|error| explain(&error, text))
}

/// Refuses Modelica whose parse tree would fill the memory. A fault in its syntax is left to the parser.
fn check_tokens(text: &str) -> Parsed<()> {
    let after_hundred = |at| Some(at + Grammar::parse(Rule::hundred_tokens, &text[at..]).ok()?.as_str().len());
    let cause = || format!("this is too long: a model may have {} words and signs", limits::TOKENS);
    (0..limits::TOKENS / 100)
        .try_fold(0, |at, _| after_hundred(at))
        .map_or(Ok(()), |at| Err(Fault::new(at..at, cause())))
}

/// Parses a SpaceEx formula. `place` says where in the file each byte of `text` stands. An empty formula is true.
pub(crate) fn formula(text: &str, place: &impl Fn(usize) -> usize) -> Parsed<Node> {
    let moved = |span: &Range<usize>| place(span.start)..place(span.end);
    let parsed = parse(Rule::spaceex_formula, text).and_then(|mut pairs| {
        match pairs.find(|pair| pair.as_rule() == Rule::union) {
            Some(pair) => node(pair, 0),
            None => Ok(Node { span: 0..0, kind: Kind::Truth(true), operands: Vec::new() }),
        }
    });
    let mut formula = parsed.map_err(|fault| Fault { span: moved(&fault.span), ..fault })?;
    formula.relocate(&moved);
    Ok(formula)
}

/// The children of `pair` that `rule` matched.
pub(crate) fn children<'a>(pair: &Pair<'a>, rule: Rule) -> impl Iterator<Item = Pair<'a>> + use<'a> {
    pair.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

/// The bytes of a pair, without the blanks and comments that pest counts into a rule with an optional end.
pub(crate) fn span(pair: &Pair) -> Range<usize> {
    use Rule::*;
    let mut last = pair.clone();
    while matches!(
        last.as_rule(),
        expression | if_expression | disjunction | conjunction | negation | relation | sum | product | power | access
    ) && let Some(child) = last.clone().into_inner().next_back()
    {
        last = child;
    }
    pair.as_span().start()..last.as_span().start() + last.as_str().trim_end().len()
}

/// One level further down. Trees are walked recursively, so their depth has a limit.
pub(crate) fn deeper(pair: &Pair, depth: usize) -> Parsed<usize> {
    let start = pair.as_span().start();
    let fault = || Fault::new(start..start, format!("this is nested more than {} deep", limits::NESTING));
    (depth < limits::NESTING).then_some(depth + 1).ok_or_else(fault)
}

/// The tree of an expression in either language.
pub(crate) fn node(mut pair: Pair, depth: usize) -> Parsed<Node> {
    while let Some(only) = only_operand(&pair) {
        pair = only;
    }
    let below = deeper(&pair, depth)?;
    let inner = || pair.clone().into_inner();
    let operands = |pair: &Pair| {
        pair.clone().into_inner().filter(is_operand).map(|each| node(each, below)).collect::<Parsed<Vec<_>>>()
    };
    let made = |kind, operands| Node { span: span(&pair), kind, operands };
    let text = pair.as_str();
    let kind = match pair.as_rule() {
        Rule::number => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Kind::Number(number),
            _ => return Err(Fault::new(span(&pair), "this number is too large")),
        },
        Rule::truth => Kind::Truth(text == "true"),
        Rule::string => Kind::Text(unescape(&text[1..text.len() - 1])),
        Rule::name | Rule::path => Kind::Name(text.to_owned()),
        Rule::access | Rule::mention => {
            let name = inner().next().map(|name| name.as_str().trim_start_matches('.').to_owned()).unwrap_or_default();
            return Ok(match inner().nth(1) {
                Some(index) if index.as_rule() == Rule::subscripts => made(
                    Kind::Unsupported("arrays"),
                    [vec![made(Kind::Name(name), Vec::new())], operands(&index)?].concat(),
                ),
                Some(list) if list.as_rule() == Rule::arguments => made(Kind::Call(name), operands(&list)?),
                Some(_) => made(Kind::Call(name), operands(&pair)?),
                None => made(Kind::Name(name), Vec::new()),
            });
        }
        Rule::sum | Rule::terms | Rule::product | Rule::factors => return Ok(chain(&pair, operands(&pair)?)),
        Rule::signed => {
            let mut signs = inner().filter(|sign| !is_operand(sign) && sign.as_str() != "+");
            let (_, signed) = signs.try_fold((below, operands(&pair)?.remove(0)), |(depth, operand), sign| {
                let kind = if sign.as_rule() == Rule::bang { Kind::Not } else { Kind::Minus };
                Ok::<_, Fault>((deeper(&sign, depth)?, made(kind, vec![operand])))
            })?;
            return Ok(signed);
        }
        Rule::relation | Rule::constraint => {
            let (sides, signs) = (operands(&pair)?, inner().filter(|sign| !is_operand(sign)));
            let compare = |(sign, sides): (Pair, &[Node])| made(Kind::Compare(relation(sign.as_str())), sides.to_vec());
            let mut each: Vec<_> = signs.zip(sides.windows(2)).map(compare).collect();
            // A middle operand is copied, so that conditions nested there would double at each level.
            return match sides.iter().find_map(|side| side.find(&|node| matches!(node.kind, Kind::Compare(_)))) {
                Some(nested) if each.len() > 1 => Err(nested.fault("this must be a number, not a condition")),
                _ if each.len() == 1 => Ok(each.remove(0)),
                _ => Ok(made(Kind::All, each)),
            };
        }
        Rule::disjunction | Rule::union => Kind::Any,
        Rule::conjunction | Rule::intersection => Kind::All,
        Rule::negation => Kind::Not,
        Rule::power | Rule::raised => Kind::Power,
        Rule::if_expression => Kind::If,
        Rule::list => Kind::List,
        Rule::named => Kind::Unsupported("named arguments"),
        _ => Kind::Unsupported("arrays"),
    };
    Ok(made(kind, operands(&pair)?))
}

fn is_operand(pair: &Pair) -> bool {
    use Rule::*;
    matches!(pair.as_rule(), |expression| if_expression
        | disjunction
        | conjunction
        | negation
        | relation
        | sum
        | product
        | power
        | number
        | string
        | truth
        | list
        | numbers
        | matrix
        | access
        | named
        | iterator
        | union
        | intersection
        | constraint
        | terms
        | factors
        | signed
        | raised
        | mention)
}

/// The operand of a rule that adds nothing to it, such as a sum of one term.
fn only_operand<'a>(pair: &Pair<'a>) -> Option<Pair<'a>> {
    let mut inner = pair.clone().into_inner().filter(|child| child.as_rule() != Rule::close);
    let wraps = !matches!(pair.as_rule(), Rule::list | Rule::matrix);
    inner.next().filter(|only| wraps && is_operand(only) && inner.next().is_none())
}

fn chain(pair: &Pair, mut operands: Vec<Node>) -> Node {
    let operator = |sign: Pair| match sign.as_str() {
        "+" => Op::Add,
        "-" => Op::Sub,
        "*" => Op::Mul,
        _ => Op::Div,
    };
    let mut operators: Vec<_> = pair.clone().into_inner().filter(|sign| !is_operand(sign)).map(operator).collect();
    if operators.len() == operands.len() && operators.remove(0) == Op::Sub {
        let first = operands.remove(0);
        operands.insert(0, Node { span: first.span.clone(), kind: Kind::Minus, operands: vec![first] });
    }
    Node { span: span(pair), kind: Kind::Chain(operators), operands }
}

fn relation(sign: &str) -> Relation {
    match sign {
        "<" => Relation::Order(Comparison::Less),
        "<=" => Relation::Order(Comparison::AtMost),
        ">" => Relation::Order(Comparison::Greater),
        ">=" => Relation::Order(Comparison::AtLeast),
        "<>" | "!=" => Relation::Unequal,
        _ => Relation::Equal,
    }
}

fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    let next = || match characters.next()? {
        '\\' => characters.next().map(|escaped| match escaped {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            other => other,
        }),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

fn explain(error: &pest::error::Error<Rule>, text: &str) -> Fault {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let ErrorVariant::ParsingError { positives, .. } = &error.variant else {
        return Fault::new(at..at, format!("this is nested more than {} deep", limits::NESTING));
    };
    let mut labels: Vec<_> = positives.iter().filter_map(|rule| label(*rule)).collect();
    labels.sort_by_key(|label| (!label.starts_with('`'), label.clone()));
    labels.dedup();
    let width = text[at..].find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len() - at);
    let cause = if labels.is_empty() {
        "this does not belong here".into()
    } else {
        format!("expected {}", listed(&labels, "or"))
    };
    Fault::new(at..at + width, cause)
}

/// What to call a rule that was expected. Those that may follow almost anything go unmentioned.
fn label(rule: Rule) -> Option<String> {
    use Rule::*;
    let label = match rule {
        kw_annotation | kw_and | kw_or | kw_not | kw_initial | kw_for | kw_while | kw_algorithm | kw_each
        | kw_final => return None,
        string | subscripts | arguments | iterator | wildcard | bang | prefix | open | modifiers | annotation => {
            return None;
        }
        semicolon => "`;`",
        comma => "`,`",
        equals => "`=`",
        close => "`)`",
        EOI => "the end",
        class | class_kind | kw_within => "`model`",
        name | path | component | modifier | variable => "a name",
        components | import | extends | kw_import | kw_extends | kw_public | kw_protected => "a declaration",
        add | multiply | comparison | constraint_sign => "an operator",
        other => {
            return Some(
                format!("{other:?}").strip_prefix("kw_").map_or("an expression".into(), |word| format!("`{word}`")),
            );
        }
    };
    Some(label.to_owned())
}
