//! A reader and a simulator for SpaceEx files that share no code with the export or the import.
//!
//! The reader takes only what Hyst 1.6 and its Flow* printer take, and panics at anything else.

use std::collections::HashMap;
use std::rc::Rc;

use modeforge::model::{Role, Timing};
use modeforge::trace::Cubic;
use modeforge::{Automaton, Trace};
use quick_xml::events::Event;
use rand::Rng;

/// How many periods ahead a run looks for the end of its invariant.
const LOOK_AHEAD: f64 = 4.0;

type Function = Rc<dyn Fn(&[f64]) -> f64>;

/// `left sign right`.
#[derive(Clone)]
pub struct Constraint {
    /// The left side, if it is one name. It keeps its prime.
    pub name: String,
    pub sign: String,
    left: Function,
    pub right: Function,
}

impl Constraint {
    pub fn holds(&self, values: &[f64]) -> bool {
        let (left, right) = ((self.left)(values), (self.right)(values));
        match self.sign.as_str() {
            "<=" => left <= right,
            ">=" => left >= right,
            _ => true,
        }
    }
}

#[derive(Default, Clone)]
pub struct Part {
    pub attributes: HashMap<String, String>,
    pub texts: HashMap<String, String>,
    pub formulas: HashMap<String, Vec<Constraint>>,
}

impl Part {
    pub fn formula(&self, tag: &str) -> &[Constraint] {
        self.formulas.get(tag).map_or(&[], Vec::as_slice)
    }

    pub fn holds(&self, tag: &str, values: &[f64]) -> bool {
        self.formula(tag).iter().all(|constraint| constraint.holds(values))
    }

    /// The index of the location that an attribute names.
    pub fn end(&self, attribute: &str) -> usize {
        self.attributes[attribute].parse::<usize>().unwrap() - 1
    }
}

pub struct Model {
    pub names: Vec<String>,
    pub params: Vec<Part>,
    pub locations: Vec<Part>,
    pub transitions: Vec<Part>,
    pub config: HashMap<String, String>,
    pub start: usize,
    pub initially: Vec<Constraint>,
}

impl Model {
    pub fn read(xml: &str, config: &str) -> Self {
        let mut parts = elements(xml);
        let mut take = |tag: &str| parts.remove(tag).unwrap_or_default();
        let (root, components, binds, mut params) = (take("sspaceex"), take("component"), take("bind"), take("param"));
        let setting = |line: &str| {
            line.split_once(" = ").map(|(key, value)| (key.to_owned(), value.trim_matches('"').to_owned()))
        };
        let config: HashMap<_, _> = config.lines().map(|line| setting(line).unwrap()).collect();
        assert_eq!(root[0].attributes["version"], "0.2");
        assert_eq!((components.len(), binds.len()), (2, 1));
        assert_eq!(binds[0].attributes["component"], components[0].attributes["id"]);
        assert_eq!(config["system"], components[1].attributes["id"]);
        let name = |param: &Part| param.attributes["name"].clone();
        let outer: Vec<_> = params.split_off(params.len() / 2).iter().map(name).collect();
        let names: Vec<_> = params.iter().map(name).collect();
        assert_eq!(outer, names);
        assert_eq!(take("map").iter().map(|map| map.attributes["key"].clone()).collect::<Vec<_>>(), names);
        let [mut locations, mut transitions] = [take("location"), take("transition")];
        for part in locations.iter_mut().chain(&mut transitions) {
            let formulas = part.texts.iter().filter(|(tag, _)| *tag != "note");
            part.formulas = formulas.map(|(tag, text)| (tag.clone(), conjunction(text, &names))).collect();
        }
        let prefix = format!("loc({}) == ", binds[0].attributes["as"]);
        let (location, bounds) = config["initially"].strip_prefix(&prefix).unwrap().split_once(" & ").unwrap();
        let start = locations.iter().position(|each| each.attributes["name"] == location).unwrap();
        let initially = conjunction(bounds, &names);
        let model = Self { names, params, locations, transitions, config, start, initially };
        model.check_rules();
        model
    }

    fn check_rules(&self) {
        let mut identifiers: Vec<_> =
            self.names.iter().chain(self.locations.iter().map(|each| &each.attributes["name"])).collect();
        for name in &identifiers {
            let is_legal = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            assert!(is_legal && *name != "time", "{name}");
        }
        identifiers.sort();
        assert!(identifiers.windows(2).all(|pair| pair[0] != pair[1]), "{identifiers:?}");
        let flowing =
            |location: &Part| location.formula("flow").iter().map(|each| each.name.clone()).collect::<Vec<_>>();
        let bounds = |all: &[Constraint], name: &str| {
            [">=", "<="]
                .iter()
                .all(|sign| all.iter().any(|each| each.name == name && [sign, "=="].contains(&each.sign.as_str())))
        };
        for (index, location) in self.locations.iter().enumerate() {
            assert_eq!(location.end("id"), index);
            assert_eq!(flowing(location), flowing(&self.locations[0]));
            for name in &self.names {
                let is_constant = self.params[self.index(name)].attributes["dynamics"] == "const";
                let limits = if is_constant || flowing(location).contains(&format!("{name}'")) {
                    &self.initially
                } else {
                    location.formula("invariant")
                };
                assert!(bounds(limits, name), "{name} is unbounded");
            }
        }
        for transition in &self.transitions {
            assert!(transition.end("source").max(transition.end("target")) < self.locations.len());
            assert!(!transition.attributes.contains_key("asap"));
        }
        for clause in self.config.get("forbidden").iter().flat_map(|set| set.split(" | ")) {
            conjunction(clause, &self.names);
        }
        for key in ["sampling-time", "time-horizon", "iter-max"] {
            assert!(self.config[key].parse::<f64>().unwrap() > 0.0);
        }
    }

    pub fn index(&self, name: &str) -> usize {
        self.names
            .iter()
            .position(|declared| declared == name.trim_end_matches('\''))
            .unwrap_or_else(|| panic!("no param {name}"))
    }

    /// The param whose note has this text as the value of a key.
    pub fn noted(&self, key: &str, value: &str) -> Option<usize> {
        let entry = format!("\"{key}\":{}", serde_json::Value::from(value));
        self.params.iter().position(|param| param.texts["note"].contains(&entry))
    }

    /// Sets each variable that the equations give, all at once.
    pub fn assign(&self, equations: &[Constraint], values: &mut [f64]) {
        let before = values.to_vec();
        for equation in equations.iter().filter(|each| ["==", ":="].contains(&each.sign.as_str())) {
            values[self.index(&equation.name)] = (equation.right)(&before);
        }
    }

    /// One Runge-Kutta step in a location. `choose` sets what the environment chooses.
    pub fn flow(&self, location: usize, values: &[f64], step: f64, choose: &dyn Fn(&mut [f64])) -> Vec<f64> {
        let flow: Vec<_> =
            self.locations[location].formula("flow").iter().map(|each| (self.index(&each.name), &each.right)).collect();
        let moved = |rates: &[f64], by: f64| {
            let mut moved = values.to_vec();
            flow.iter().zip(rates).for_each(|((index, _), rate)| moved[*index] += by * rate);
            choose(&mut moved);
            moved
        };
        let rates = |at: Vec<f64>| flow.iter().map(|(_, rate)| rate(&at)).collect::<Vec<_>>();
        let k1 = rates(moved(&[], 0.0));
        let k2 = rates(moved(&k1, step / 2.0));
        let k3 = rates(moved(&k2, step / 2.0));
        let k4 = rates(moved(&k3, step));
        moved(&(0..flow.len()).map(|i| (k1[i] + 2.0 * (k2[i] + k3[i]) + k4[i]) / 6.0).collect::<Vec<_>>(), step)
    }

    /// Each transition that can be taken, with its target and the values after it.
    pub fn jumps<'a>(&'a self, location: usize, values: &'a [f64]) -> impl Iterator<Item = (usize, Vec<f64>)> + 'a {
        let enabled =
            self.transitions.iter().filter(move |each| each.end("source") == location && each.holds("guard", values));
        let jump = |transition: &Part| {
            let mut after = values.to_vec();
            self.assign(transition.formula("assignment"), &mut after);
            (transition.end("target"), after)
        };
        enabled.map(jump).filter(|(target, after)| self.locations[*target].holds("invariant", after))
    }

    /// A random state of the initial set.
    pub fn draw_start(&self, random: &mut impl Rng) -> Vec<f64> {
        let mut values = vec![0.0; self.names.len()];
        for bound in &self.initially {
            let (value, limit) = (&mut values[self.index(&bound.name)], (bound.right)(&[]));
            *value = if bound.sign == "<=" { random.random_range(*value..=limit) } else { limit };
        }
        values
    }

    /// Runs on to a row of a trace, with its inputs. Returns false if the run is stuck.
    ///
    /// Once a guard lets it jump, it waits for the share `patience` of the time until an invariant forces it to.
    pub fn go_to_row(
        &self,
        automaton: &Automaton,
        trace: &Trace,
        row: usize,
        mut patience: f64,
        location: &mut usize,
        values: &mut Vec<f64>,
    ) -> bool {
        let (time, clock, discrete) =
            (trace.time(), self.noted("role", "time").unwrap(), automaton.timing == Timing::Discrete);
        let curve = |id| {
            let (variable, samples) = (&automaton.variables[id], trace.column(id));
            let held = discrete || variable.role == Role::Input { held: true };
            Some((
                self.noted("column", variable.column.as_ref()?)?,
                Cubic::between(time, samples, row - usize::from(!discrete), held),
                samples,
            ))
        };
        let inputs: Vec<_> = automaton.variables.inputs().into_iter().filter_map(curve).collect();
        // A curve may leave the range of its samples by a little, which the invariants forbid.
        let range =
            |samples: &[f64]| samples.iter().fold((f64::MAX, f64::MIN), |(low, high), x| (low.min(*x), high.max(*x)));
        let inputs: Vec<_> = inputs.into_iter().map(|(index, curve, samples)| (index, curve, range(samples))).collect();
        let choose = |values: &mut [f64]| {
            inputs.iter().for_each(|(index, curve, (low, high))| {
                values[*index] = curve.at(values[clock] - time[row - 1]).clamp(*low, *high)
            });
        };
        // A row shows a discrete step at its time, and no other jump.
        let end = time[row] + if discrete { 1e-9 } else { -1e-9 } * automaton.period;
        let longest = automaton.period / 4.0;
        let (mut left, mut wait) = (end - values[clock], None);
        while left > 0.0 {
            let is_inside = |after: &[f64]| self.locations[*location].holds("invariant", after);
            let can_jump = |after: &[f64]| self.jumps(*location, after).next().is_some();
            let until = |longest: f64, goes_on: &dyn Fn(&[f64]) -> bool| {
                first_failure(longest, |step| goes_on(&self.flow(*location, values, step, &choose)))
            };
            if wait.is_none() && patience < 1.0 && can_jump(values) {
                wait = Some(patience * until(LOOK_AHEAD * automaton.period, &is_inside));
            }
            let is_watching = wait.is_none() && patience < 1.0;
            let step = left.min(longest).min(wait.unwrap_or(f64::MAX));
            let step = until(step, &|after| is_inside(after) && !(is_watching && can_jump(after)));
            let after = self.flow(*location, values, step, &choose);
            let (must_jump, may_jump) = (!is_inside(&after), wait == Some(step) && can_jump(&after));
            (*values, left, wait) = (after, left - step, wait.map(|wait| wait - step).filter(|wait| *wait > 0.0));
            if must_jump || may_jump {
                let Some(jump) = self.jumps(*location, values).next() else { return false };
                ((*location, *values), wait, patience) = (jump, None, 1.0);
            }
        }
        true
    }
}

/// The first step up to `longest` for which `holds` fails, or else `longest`.
fn first_failure(longest: f64, holds: impl Fn(f64) -> bool) -> f64 {
    let (mut holding, mut failing) = (0.0, longest);
    for _ in 0..if holds(longest) { 0 } else { 36 } {
        let middle = f64::midpoint(holding, failing);
        *(if holds(middle) { &mut holding } else { &mut failing }) = middle;
    }
    failing
}

/// The elements that have attributes, by tag, each with the texts of its children.
fn elements(xml: &str) -> HashMap<String, Vec<Part>> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let (mut parts, mut latest) = (HashMap::<String, Vec<Part>>::new(), String::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) if tag.attributes().count() > 0 => {
                latest = tag.name().as_ref().to_owned();
                let attributes = tag
                    .attributes()
                    .map(Result::unwrap)
                    .map(|each| (each.key.as_ref().to_owned(), each.value.to_string()));
                parts
                    .entry(latest.clone())
                    .or_default()
                    .push(Part { attributes: attributes.collect(), ..Part::default() });
            }
            Event::Start(tag) => {
                let span = reader.read_to_end(tag.name()).unwrap();
                let text = quick_xml::escape::unescape(&xml[span.start as usize..span.end as usize]).unwrap();
                parts
                    .get_mut(&latest)
                    .unwrap()
                    .last_mut()
                    .unwrap()
                    .texts
                    .insert(tag.name().as_ref().to_owned(), text.into_owned());
            }
            Event::Eof => return parts,
            _ => {}
        }
    }
}

fn conjunction(text: &str, names: &[String]) -> Vec<Constraint> {
    let constraint = |text: &str| {
        let sign = ["<=", ">=", "==", ":="]
            .into_iter()
            .find(|sign| text.contains(sign))
            .unwrap_or_else(|| panic!("no closed relation in {text}"));
        let (left, right) = text.split_once(sign).unwrap();
        let [name, sign] = [left.trim(), sign].map(str::to_owned);
        let [left, right] = [left, right].map(|side| {
            let mut parser = Parser { rest: side.trim(), names };
            let function = parser.chain(0);
            assert!(parser.rest.is_empty(), "{:?} is left over in {text}", parser.rest);
            function
        });
        Constraint { name, sign, left, right }
    };
    text.split('&').map(constraint).collect()
}

struct Parser<'a> {
    rest: &'a str,
    names: &'a [String],
}

impl Parser<'_> {
    fn eat(&mut self, sign: char) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn chain(&mut self, level: usize) -> Function {
        let Some(signs) = ["+-", "*/", "^"].get(level) else { return self.operand() };
        let mut result = self.chain(level + 1);
        while let Some(sign) = signs.chars().find(|sign| self.eat(*sign)) {
            let (a, b) = (result, self.chain(level + 1));
            result = match sign {
                '+' => Rc::new(move |x| a(x) + b(x)),
                '-' => Rc::new(move |x| a(x) - b(x)),
                '*' => Rc::new(move |x| a(x) * b(x)),
                '/' => Rc::new(move |x| a(x) / b(x)),
                _ => Rc::new(move |x| a(x).powf(b(x))),
            };
        }
        result
    }

    /// As in Hyst, a minus sign binds more tightly than a power.
    fn operand(&mut self) -> Function {
        if self.eat('-') {
            let inner = self.operand();
            return Rc::new(move |x| -inner(x));
        }
        if self.eat('(') {
            let inner = self.chain(0);
            assert!(self.eat(')'));
            return inner;
        }
        let (text, is_number) = (self.rest, self.rest.starts_with(|c: char| c.is_ascii_digit()));
        let continues = |(at, c): &(usize, char)| {
            c.is_ascii_alphanumeric() || "_.'".contains(*c) || (is_number && text[..*at].ends_with('e'))
        };
        let (word, rest) = text.split_at(text.char_indices().take_while(continues).count());
        self.rest = rest.trim_start();
        let functions = [
            ("sin", f64::sin as fn(f64) -> f64),
            ("cos", f64::cos),
            ("exp", f64::exp),
            ("ln", f64::ln),
            ("sqrt", f64::sqrt),
        ];
        if is_number && !word.ends_with('.') {
            let number: f64 = word.parse().unwrap();
            Rc::new(move |_| number)
        } else if let Some((_, function)) = functions.into_iter().find(|(name, _)| *name == word) {
            let inner = self.operand();
            Rc::new(move |x| function(inner(x)))
        } else {
            let index = self.names.iter().position(|name| name == word.trim_end_matches('\''));
            let index = index.unwrap_or_else(|| panic!("Hyst does not read {text:?}"));
            Rc::new(move |x| x[index])
        }
    }
}
