//! The parser for `grammar/spec.pest`, and its errors in a user's words. Specs and model files share it.

pub(crate) mod expression;

use std::ops::Range;

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::fault::{Fault, Parsed, listed};
use crate::limits;

#[derive(pest_derive::Parser)]
#[grammar = "grammar/spec.pest"]
struct Grammar;

/// A node of the parse tree.
pub(crate) type Node<'a> = pest::iterators::Pair<'a, Rule>;

/// The forms of each statement, shown under a syntax error in it.
const USAGE: &[(&str, &str)] = &[
    ("system", "`system thermostat`"),
    ("time", "`time t`, `time t = \"Time (s)\"` or `time every 0.01`"),
    ("state", "`state x, v` or `state temp = \"Room temp (°C)\"`"),
    ("input", "`input u`, `input valve held` or `input valve = \"Valve (%)\" held`"),
    ("output", "`output y` or `output y = \"Level (m)\"`"),
    ("hidden", "`hidden air, oil`"),
    ("parameter", "`parameter lag`, `parameter lag in 1 .. 7` or `parameter lag = 2 in 1 .. 7`"),
    ("constant", "`constant g = 9.81`"),
    (
        "flow",
        "`flow x' in linear { 1, x, u }`, `flow x', v' in matrix`, `flow x' in symbolic(x, u) { +, *, sin }` \
         or `flow x' = (u - x)/lag`",
    ),
    ("guard", "`guard in linear { x, x^2 }`"),
    ("tolerance", "`tolerance 1e-6` or `tolerance x 0.1, y 2`"),
    ("window", "`window 10` or `window 10 step 5`"),
    ("step", "`step 5`"),
    ("switching", "`switching sampled` or `switching continuous`"),
    ("modes", "`modes 3` or `modes at most 3`"),
    ("runs", "`runs by trial` or `runs restart`"),
    ("dates", "`dates \"%d/%m/%Y %H:%M:%S\"`"),
    ("timezone", "`timezone \"Europe/Berlin\"`"),
    ("separator", "`separator semicolon`"),
    ("decimal", "`decimal comma` or `decimal point`"),
    ("header", "`header 12` or `header none`"),
    ("encoding", "`encoding \"windows-1250\"`"),
    ("ignore", "`ignore \"Total\"`"),
];

impl Fault {
    pub fn at(node: &Node, cause: impl Into<String>) -> Self {
        Self::new(span(node), cause)
    }
}

/// Parses `text` by one of the grammar's entry points.
pub(crate) fn parse(rule: Rule, text: &str) -> Parsed<Vec<Node<'_>>> {
    check_nesting(text)?;
    Ok(Grammar::parse(rule, text).map_err(|error| explain(&error, text))?.collect())
}

/// Whether a spec can use `text` as a name.
pub(crate) fn is_identifier(text: &str) -> bool {
    Grammar::parse(Rule::name, text).is_ok_and(|name| name.as_str() == text)
}

/// The bytes of a node, without the blanks and comment that pest counts into a rule with an optional end.
pub(crate) fn span(node: &Node) -> Range<usize> {
    let last_token = node.clone().into_inner().flatten().last();
    node.as_span().start()..last_token.as_ref().unwrap_or(node).as_span().end()
}

/// The children of `node` that `rule` matched.
pub(crate) fn children<'a>(node: &Node<'a>, rule: Rule) -> impl Iterator<Item = Node<'a>> + use<'a> {
    node.clone().into_inner().filter(move |child| child.as_rule() == rule)
}

/// The first child that `rule` matched, if any.
pub(crate) fn optional<'a>(node: &Node<'a>, rule: Rule) -> Option<Node<'a>> {
    children(node, rule).next()
}

/// The first child that `rule` matched, where the grammar demands one.
pub(crate) fn child<'a>(node: &Node<'a>, rule: Rule) -> Node<'a> {
    optional(node, rule).expect("the grammar demands this child")
}

/// The text within a string's quotes.
pub(crate) fn unquote(string: &Node) -> String {
    let quoted = string.as_str();
    quoted[1..quoted.len() - 1].replace("\"\"", "\"")
}

/// Refuses brackets so deep that the parser would overflow the stack.
pub(crate) fn check_nesting(text: &str) -> Parsed<()> {
    let (mut depth, mut in_string, mut in_comment) = (0_usize, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' | b'\r' => (in_string, in_comment) = (false, false),
            b'"' if !in_comment => in_string = !in_string,
            _ if in_string || in_comment => {}
            b'#' => in_comment = true,
            b'(' => depth += 1,
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limits::NESTING {
            return Err(Fault::new(at..at + 1, format!("brackets are nested more than {} deep", limits::NESTING)));
        }
    }
    Ok(())
}

fn explain(error: &pest::error::Error<Rule>, text: &str) -> Fault {
    let (InputLocation::Pos(at) | InputLocation::Span((at, _))) = error.location;
    let expected = match &error.variant {
        ErrorVariant::ParsingError { positives, .. } => positives.as_slice(),
        ErrorVariant::CustomError { message } => return Fault::new(at..at, message),
    };
    let (before, found) = (&text[..at], first_token(&text[at..]));
    let keywords: Vec<String> = expected.iter().filter_map(|&rule| keyword(rule)).collect();
    let fault = if expected.contains(&Rule::kw_system) {
        let statements: Vec<_> = USAGE.iter().map(|(keyword, _)| format!("`{keyword}`")).collect();
        Fault::new(at..at + found.len(), format!("unknown statement `{}`", found.escape_debug()))
            .help(format!("a line starts with {}", listed(&statements, "or")))
    } else {
        let mut labels: Vec<String> = Vec::new();
        for label in expected.iter().filter_map(|&rule| label(rule)) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        let cause = format!("expected {}", listed(&labels, "or"));
        // What is missing at the end of the text belongs just after its last token.
        let start = if text[at..].trim().is_empty() { before.trim_end().len() } else { at };
        Fault { span: start..start + found.len(), cause, help: hint(before, found, expected) }
    };
    fault.suggest(found, keywords.iter().map(String::as_str))
}

/// The word or else the character that `rest` starts with. Nothing at the end of a line.
fn first_token(rest: &str) -> &str {
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let character = rest.chars().next().filter(|c| !matches!(c, '\n' | '\r')).map_or(0, char::len_utf8);
    &rest[..word.max(character)]
}

fn keyword(rule: Rule) -> Option<String> {
    format!("{rule:?}").strip_prefix("kw_").map(str::to_owned)
}

fn label(rule: Rule) -> Option<String> {
    let label = match rule {
        Rule::primes | Rule::sample | Rule::kw_poly | Rule::poly => return None,
        Rule::name | Rule::signal | Rule::reference => "a name",
        Rule::string => "a text in double quotes",
        Rule::amount | Rule::lag => "a number",
        Rule::expression | Rule::product | Rule::factor | Rule::exponent | Rule::number | Rule::call => "an expression",
        Rule::formula => "an expression",
        Rule::bounds => "bounds",
        Rule::dots => "`..`",
        Rule::clause | Rule::inequality => "an inequality",
        Rule::plus | Rule::minus | Rule::times | Rule::over | Rule::caret | Rule::operator => "an operator",
        Rule::comparison => "`<`, `<=`, `>`, `>=`",
        Rule::unit => "`in`",
        Rule::line_end | Rule::EOI => "the end of the line",
        Rule::comma => "`,`",
        Rule::semicolon => "`;`",
        Rule::equals | Rule::assign => "`=`",
        Rule::open => "`(`",
        Rule::close => "`)`",
        Rule::open_brace => "`{`",
        Rule::close_brace => "`}`",
        Rule::close_square => "`]`",
        other => return Some(keyword(other).map_or_else(|| format!("{other:?}"), |word| format!("`{word}`"))),
    };
    Some(label.to_owned())
}

/// The likeliest fix for a syntax error, or else the forms of the statement that it is in.
fn hint(before: &str, found: &str, expected: &[Rule]) -> Option<String> {
    let usage = |word: &str| USAGE.iter().find(|(keyword, _)| *keyword == word).map(|(_, forms)| *forms);
    let expects = |rule| expected.contains(&rule);
    let in_poly = expects(Rule::semicolon) || before.rsplit_once("poly(").is_some_and(|(_, rest)| !rest.contains(')'));
    let hint = match found {
        "’" | "′" | "″" | "´" | "`" => "write a derivative with the plain apostrophe, as in `x'`",
        "“" | "”" | "„" => "write a column name between plain double quotes",
        "²" | "³" => "write a power with `^`, as in `x^2`",
        "−" | "–" => "write a minus sign as a plain `-`",
        "\"" if expects(Rule::string) => "the closing quote is missing",
        "{" if expects(Rule::times) => {
            "a domain follows `in`, or a formula and `+`, as in `flow x' = -x + linear { 1 }`"
        }
        _ if expects(Rule::kw_k) || expects(Rule::close_square) || expects(Rule::lag) => {
            "write the new sample as `x[k]`, and earlier ones as `x[k-1]`, `x[k-2]` and so on"
        }
        _ if in_poly => "write the degree after a semicolon, as in `poly(x, y; 2)`",
        _ if expects(Rule::close_brace) && (found.is_empty() || usage(found).is_some()) => "close the list with `}`",
        _ if expects(Rule::times) && found.starts_with(|c: char| c.is_alphanumeric() || c == '(') => {
            "write `*` between factors, and `,` between terms"
        }
        _ => {
            let forms = before.rsplit(['\n', '\r']).find_map(|line| usage(first_token(line.trim_start())))?;
            return Some(format!("write it like {forms}"));
        }
    };
    Some(hint.to_owned())
}
