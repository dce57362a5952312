//! A Modelica class as it is written.

use crate::fault::{Fault, Parsed};
use crate::formats::interchange::syntax::{Kind, Node, Pair, Rule, children, deeper, node, parse, span};

/// The annotation that holds what equations can't say.
pub(super) const NOTES: &str = "__modeforge";

#[derive(Debug)]
pub(super) struct Class {
    pub(super) name: Node,
    pub(super) kinds: Vec<String>,
    /// The literals, if it is an enumeration.
    pub(super) literals: Vec<String>,
    /// The prefixes and the type that it stands for, if it is an alias.
    pub(super) alias: Option<(Vec<String>, String)>,
    /// The modifiers of an alias.
    pub(super) modifiers: Modifiers,
    /// Each imported name, with its path. A wildcard has no name.
    pub(super) imports: Vec<(String, String)>,
    pub(super) classes: Vec<Class>,
    pub(super) components: Vec<Component>,
    pub(super) equations: Vec<Equation>,
    pub(super) initial: Vec<Equation>,
    pub(super) annotation: Modifiers,
    /// The first part that import does not read. It is a fault only in the model itself.
    pub(super) unread: Option<Fault>,
}

#[derive(Debug)]
pub(super) struct Component {
    pub(super) name: Node,
    pub(super) type_name: Node,
    pub(super) prefixes: Vec<String>,
    pub(super) protected: bool,
    pub(super) modifiers: Modifiers,
    pub(super) binding: Option<Node>,
    pub(super) annotation: Modifiers,
}

/// Each modifier's name, value and own modifiers.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Modifiers(pub(super) Vec<(String, Option<Node>, Modifiers)>);

#[derive(Debug, PartialEq)]
pub(super) enum Equation {
    Equal(Node, Node),
    Call(Node),
    /// The branches. That of `else` has the condition `true`.
    If(Vec<(Node, Vec<Equation>)>),
    When(Vec<(Node, Vec<Equation>)>),
}

impl Modifiers {
    pub(super) fn value(&self, name: &str) -> Option<&Node> {
        self.0.iter().find(|(modified, ..)| modified == name)?.1.as_ref()
    }

    /// The value of `inner` in `outer(inner = value)`.
    pub(super) fn nested(&self, outer: &str, inner: &str) -> Option<&Node> {
        self.0.iter().filter(|(modified, ..)| modified == outer).find_map(|(.., nested)| nested.value(inner))
    }

    fn extend(&mut self, parent: &Pair, depth: usize) -> Parsed<()> {
        let depth = deeper(parent, depth)?;
        for modifier in children(parent, Rule::modifiers).flat_map(|list| children(&list, Rule::modifier)) {
            let mut nested = Self::default();
            nested.extend(&modifier, depth)?;
            self.0.push((text(&modifier, Rule::path).concat(), child(&modifier, Rule::expression, depth)?, nested));
        }
        Ok(())
    }
}

impl Component {
    /// Whether the note of this name is `true`.
    pub(super) fn is_noted(&self, note: &str) -> bool {
        self.annotation.nested(NOTES, note).is_some_and(|value| value.kind == Kind::Truth(true))
    }

    /// The string in the note of this name, or else the component's name.
    pub(super) fn noted_name(&self, note: &str) -> &str {
        self.annotation.nested(NOTES, note).and_then(Node::text).unwrap_or(self.name())
    }

    pub(super) fn name(&self) -> &str {
        self.name.name().unwrap_or_default()
    }

    pub(super) fn type_name(&self) -> &str {
        self.type_name.name().unwrap_or_default()
    }
}

impl Class {
    /// The one model in a file.
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let mut classes = parse(Rule::modelica_file, text)?.filter(|pair| pair.as_rule() == Rule::class);
        let first = classes.next().ok_or_else(|| Fault::new(0..0, "expected `model`"))?;
        match classes.next() {
            Some(second) => {
                Err(Self::read(&second, 0)?.name.fault("import reads a file with one model, and this is a second"))
            }
            None => Self::read(&first, 0),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.name.name().unwrap_or_default()
    }

    /// A path with its first name replaced as the imports say, and then as each wildcard import would have it.
    pub(super) fn expand(&self, path: &str) -> Vec<String> {
        let first = path.split('.').next().unwrap_or(path);
        match self.imports.iter().find(|(name, _)| name == first) {
            Some((_, full)) => vec![format!("{full}{}", &path[first.len()..])],
            None => {
                let wildcards = self.imports.iter().filter(|(name, _)| name.is_empty());
                [path.to_owned()].into_iter().chain(wildcards.map(|(_, full)| format!("{full}.{path}"))).collect()
            }
        }
    }

    /// Whether both have the same variables and equations, whatever their layout and descriptions.
    pub(super) fn acts_like(&self, other: &Self) -> bool {
        let same = |(a, b): (&Component, &Component)| {
            (&a.name, &a.type_name, &a.prefixes, &a.modifiers, &a.binding)
                == (&b.name, &b.type_name, &b.prefixes, &b.modifiers, &b.binding)
        };
        self.components.len() == other.components.len()
            && self.components.iter().zip(&other.components).all(same)
            && (&self.equations, &self.initial) == (&other.equations, &other.initial)
    }

    fn read(pair: &Pair, depth: usize) -> Parsed<Self> {
        let depth = deeper(pair, depth)?;
        let mut class = Self {
            name: required(pair, Rule::name, depth)?,
            kinds: text(pair, Rule::class_kind),
            literals: children(pair, Rule::enumeration).flat_map(|list| text(&list, Rule::name)).collect(),
            alias: children(pair, Rule::alias)
                .map(|alias| (text(&alias, Rule::prefix), text(&alias, Rule::path).concat()))
                .next(),
            modifiers: Modifiers::default(),
            imports: children(pair, Rule::import).map(|each| import(&each)).collect(),
            classes: children(pair, Rule::class).map(|nested| Self::read(&nested, depth)).collect::<Parsed<_>>()?,
            components: Vec::new(),
            equations: Vec::new(),
            initial: Vec::new(),
            annotation: annotation(pair, depth)?,
            unread: None,
        };
        children(pair, Rule::alias).try_for_each(|alias| class.modifiers.extend(&alias, depth))?;
        let mut protected = false;
        for section in pair.clone().into_inner() {
            match section.as_rule() {
                Rule::kw_public | Rule::kw_protected => protected = section.as_rule() == Rule::kw_protected,
                Rule::components => class.add_components(&section, protected, depth)?,
                Rule::equations => {
                    let equations = class.body(&section, depth)?;
                    let is_initial = children(&section, Rule::kw_initial).next().is_some();
                    if is_initial { &mut class.initial } else { &mut class.equations }.extend(equations);
                }
                Rule::algorithm => class.skip(&section, "algorithm sections", "write it as equations"),
                Rule::extends => class.skip(&section, "`extends`", "copy the base model's contents into this one"),
                _ => {}
            }
        }
        Ok(class)
    }

    fn skip(&mut self, pair: &Pair, what: &str, help: &str) {
        let start = span(&pair.clone().into_inner().next().unwrap_or(pair.clone()));
        self.unread.get_or_insert(Fault::new(start, format!("import does not read {what}")).help(help));
    }

    fn add_components(&mut self, list: &Pair, protected: bool, depth: usize) -> Parsed<()> {
        for each in children(list, Rule::component) {
            if children(list, Rule::subscripts).chain(children(&each, Rule::subscripts)).next().is_some() {
                self.skip(&each, "arrays", "declare one variable for each element");
            }
            let mut modifiers = Modifiers::default();
            modifiers.extend(&each, depth)?;
            let annotation = annotation(&each, depth)?;
            self.components.push(Component {
                name: required(&each, Rule::name, depth)?,
                type_name: required(list, Rule::path, depth)?,
                prefixes: text(list, Rule::prefix),
                protected,
                modifiers,
                // A test bench takes a delayed input from its table, and notes what that stands for.
                binding: annotation.nested(NOTES, "means").cloned().or(child(&each, Rule::expression, depth)?),
                annotation,
            });
        }
        Ok(())
    }

    /// The equations in the body of `parent`.
    fn body(&mut self, parent: &Pair, depth: usize) -> Parsed<Vec<Equation>> {
        let depth = deeper(parent, depth)?;
        let mut equations = Vec::new();
        for each in children(parent, Rule::body).flat_map(Pair::into_inner) {
            match each.as_rule() {
                Rule::plain_equation => {
                    let left = required(&each, Rule::disjunction, depth)?;
                    equations.push(match child(&each, Rule::expression, depth)? {
                        Some(right) => Equation::Equal(left, right),
                        None => Equation::Call(left),
                    });
                }
                Rule::if_equation => {
                    let mut branches = self.branches(&each, depth)?;
                    branches.push((branches[0].0.with(Kind::Truth(true), Vec::new()), self.body(&each, depth)?));
                    equations.push(Equation::If(branches));
                }
                Rule::when_equation => equations.push(Equation::When(self.branches(&each, depth)?)),
                Rule::loop_equation => self.skip(&each, "loops", "write out each equation"),
                _ => {}
            }
        }
        Ok(equations)
    }

    fn branches(&mut self, parent: &Pair, depth: usize) -> Parsed<Vec<(Node, Vec<Equation>)>> {
        let branch = |each: Pair| Ok((required(&each, Rule::expression, depth)?, self.body(&each, depth)?));
        children(parent, Rule::branch).map(branch).collect()
    }
}

fn annotation(parent: &Pair, depth: usize) -> Parsed<Modifiers> {
    let mut all = Modifiers::default();
    children(parent, Rule::annotation).try_for_each(|each| all.extend(&each, depth))?;
    Ok(all)
}

fn import(pair: &Pair) -> (String, String) {
    let path = text(pair, Rule::path).concat();
    let last = path.rsplit('.').next().filter(|_| text(pair, Rule::wildcard).is_empty()).unwrap_or_default();
    (text(pair, Rule::name).pop().unwrap_or(last.to_owned()), path)
}

fn text(parent: &Pair, rule: Rule) -> Vec<String> {
    children(parent, rule).map(|child| child.as_str().to_owned()).collect()
}

fn child(parent: &Pair, rule: Rule, depth: usize) -> Parsed<Option<Node>> {
    children(parent, rule).next().map(|child| node(child, depth)).transpose()
}

fn required(parent: &Pair, rule: Rule, depth: usize) -> Parsed<Node> {
    Ok(child(parent, rule, depth)?.expect("the grammar demands this child"))
}
