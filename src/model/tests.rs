//! The model file, validation and `show`, on a saved model and on random ones.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::expr::Op;
use crate::expr::tests::{random_expr, random_number};
use crate::{Spec, limits};

/// A file of format version 1. It must go on opening, and is never regenerated.
const SAVED: &str = include_str!("../../tests/fixtures/model-v1.json");

fn saved() -> Automaton {
    Automaton::from_json(SAVED, "m.json").unwrap_or_else(|error| panic!("{error}"))
}

fn edited(from: &str, to: &str) -> Result<Automaton> {
    assert!(SAVED.contains(from), "{from}");
    Automaton::from_json(&SAVED.replacen(from, to, 1), "m.json")
}

#[test]
fn version_1_files_of_each_timing_lose_nothing() {
    let sampled = include_str!("../../tests/fixtures/sampled-v1.json");
    for text in [SAVED, sampled, include_str!("../../tests/fixtures/discrete-v1.json")] {
        let written = Automaton::from_json(text, "m.json").unwrap().to_json();
        assert_eq!(written, text.replace("\"version\": 1", "\"version\": 2"));
    }
}

#[test]
fn a_signal_with_no_column_field_is_read_from_the_column_of_its_name() {
    let model = edited(", \"column\": \"Height (m)\"", "").unwrap();
    assert_eq!(model.variables[VarId(2)].column.as_deref(), Some("h"));
}

/// A file with parameters, hidden signals and a delay.
const OVEN: &str = include_str!("../../tests/fixtures/oven-v2.json");

#[test]
fn parameters_hidden_signals_and_delays_are_saved_and_shown() {
    let model = Automaton::from_json(OVEN, "m.json").unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(model.to_json(), OVEN);
    assert_eq!(model.variables.measured(), [VarId(2)]);
    let bound = model.bind().unwrap();
    assert_eq!(bound.guard_text(&bound.edges[0].guard), "T >= 80");
    assert_eq!(Automaton::from_json(&bound.to_json(), "m.json").unwrap(), bound);
    insta::assert_snapshot!(model);
}

#[test]
fn a_guard_with_parameters_is_written_as_it_was_read() {
    for guard in ["T > -high", "T <= high - 2*lag", "T - high < 3", "high - T <= 0", "T >= lag*core", "T^lag > 0"] {
        let text = OVEN.replace("T >= high", guard);
        assert_eq!(Automaton::from_json(&text, "m.json").unwrap().to_json(), text);
    }
}

#[test]
fn two_delays_that_are_bound_to_one_time_are_saved_as_one() {
    let listed = "{\"name\": \"delay(power, transport)\", \"role\": \"delayed\"}";
    let text = OVEN.replace(listed, &format!("{listed}, {}", listed.replace("transport", "1.5")));
    let bound = Automaton::from_json(&text, "m.json").unwrap().bind().unwrap();
    assert_eq!(Automaton::from_json(&bound.to_json(), "m.json").unwrap().variables.delayed().count(), 1);
}

#[test]
fn shows_a_model() {
    insta::assert_snapshot!(saved());
}

#[test]
fn an_edited_guard_may_have_variables_on_both_sides() {
    let model = edited("thrust > 2", "thrust > h + 2").unwrap();
    assert_eq!(model.guard_text(&model.edges[1].guard), "thrust - (h + 2) > 0");
}

#[test]
fn a_damaged_file_gets_its_place_and_cause() {
    let edits = [
        ("\"version\": 1", "\"version\": 3, \"new\": true"),
        ("\"format\": \"modeforge\",", ""),
        ("\"period\": 0.01,", "\"period\": 0.01"),
        ("\"period\": 0.01", "\"period\": \"0.01\""),
        ("\"period\": 0.01", "\"period\": 0"),
        ("\"switches\": 7", "\"swiches\": 7"),
        ("\"role\": \"derivative\"", "\"role\": \"state\""),
        ("\"mode\": \"driven\"", "\"mode\": \"drivn\""),
        ("\"to\": \"lifted\"", "\"to\": 1"),
        ("2.5*thrust", "2.5*trust"),
        ("2.5*thrust", "2.5 thrust"),
        ("2.5*thrust", "2.5*\\u00e9"),
        ("h'' = -9.8100", "h' = -9.8100"),
        ("[{\"equation\": \"h'' = -9.810000000000002 + 2.5*thrust\"}]", "[]"),
        ("- 0.1*h'", "- 0.1*h' + h"),
        ("h <= 0 and h' < 0", "h <= 0"),
        ("thrust > 2", "thrust == 2"),
        ("h' := ", "thrust := "),
        ("\"h\": 2.0, ", ""),
        ("\"h\": 2.0, ", "\"h\": 2.0, \"h\": 3.0, "),
        ("\"hopper\"", "\"a */ b\""),
    ];
    let mut messages = edits.map(|(from, to)| edited(from, to).expect_err(to).to_string()).to_vec();
    messages.extend(
        ["", "t,x\n0,1\n", &SAVED[..40]].map(|text| Automaton::from_json(text, "m.json").unwrap_err().to_string()),
    );
    let edits = [
        ("\"max\": 7.0", "\"max\": 2.0"),
        ("{\"name\": \"n\",", "{\"name\": \"lag\", \"value\": 1}, {\"name\": \"n\","),
        ("T)/lag", "T)/lags"),
        ("\"hidden\": true", "\"hidden\": true, \"column\": \"core\""),
        ("\"name\": \"delay(power, transport)\"", "\"name\": \"late\""),
        ("\"name\": \"delay(power, transport)\"", "\"name\": \"delay(power, -1)\""),
        ("min(delay(power, transport)", "min(delay(power, 2)"),
        (", 0.8)", ")"),
    ];
    let refusal = |(from, to)| Automaton::from_json(&OVEN.replacen(from, to, 1), "m.json").expect_err(to).to_string();
    messages.extend(edits.map(refusal));
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn no_cut_or_changed_character_panics() {
    for at in (0..SAVED.len() - 2).step_by(3) {
        assert!(!Automaton::from_json(&SAVED[..at], "m.json").unwrap_err().to_string().is_empty());
        for other in ["é", "'", "\n"] {
            let result = Automaton::from_json(&format!("{}{other}{}", &SAVED[..at], &SAVED[at + 1..]), "m.json");
            assert!(result.map_or_else(|error| error.to_string().contains("m.json"), |model| model.modes.len() == 2));
        }
    }
}

#[test]
fn validation_names_the_broken_rule() {
    type Damage = fn(&mut Definition);
    let cases: [(Damage, &str); 12] = [
        (|p| p.locations[0].mode = ModeId(2), "location free: its mode does not exist"),
        (|p| p.locations[1].name = "free".into(), "locations: the name `free` is used twice"),
        (|p| p.locations[0].seen[2].low = 9.0, "location free: 9 to 2 is no range for `h`"),
        (|p| p.edges[2].to = LocationId(2), "edge 3: its location does not exist"),
        (|p| p.edges[0].guard.0[0][0].threshold = f64::NAN, "edge 1: a threshold of its guard is NaN"),
        (|p| p.edges[0].guard.0[0][0].value = Expr::Var(VarId(9)), "edge 1: in its guard, a variable does not exist"),
        (
            |p| p.modes[1].flow[0].value = Expr::Const(f64::INFINITY),
            "mode driven: in the equation for `h'`, a number is inf",
        ),
        (
            |p| p.modes[1].flow.push(Equation::new(VarId(4), Expr::Const(0.0))),
            "mode driven: it has two equations for `h'`",
        ),
        (|p| p.timing = Timing::Discrete, "variable h: discrete timing needs its past sample `h[k-1]`"),
        (|p| _ = p.variables.add_past(VarId(3)), "variable thrust[k-1]: only discrete timing has past samples"),
        (|p| p.start.values.clear(), "start: it must have a value for every variable"),
        (
            |p| p.accuracy[0].signal = VarId(3),
            "accuracy: it must have one entry for each measured state and output, or none",
        ),
    ];
    for (damage, message) in cases {
        let mut definition = saved().into_definition();
        damage(&mut definition);
        assert_eq!(Automaton::new(definition).unwrap_err().to_string(), message);
    }
}

#[test]
fn the_deepest_valid_expression_is_saved_and_walked() {
    let with_depth = |depth| {
        let (mut definition, h) = (saved().into_definition(), Expr::Var(VarId(2)));
        definition.modes[1].flow[0].value = (1..depth).fold(h.clone(), |sum, _| Expr::binary(Op::Add, sum, h.clone()));
        Automaton::new(definition)
    };
    assert!(with_depth(limits::DEPTH + 1).is_err());
    let model = with_depth(limits::DEPTH).unwrap();
    assert_eq!(Automaton::from_json(&model.to_json(), "m.json").unwrap(), model);
    assert_eq!(model.modes[1].flow[0].value.derivative(VarId(2)), Expr::Const(limits::DEPTH as f64));
    assert!(model.to_string().len() > limits::DEPTH);
}

struct Draw {
    rng: ChaCha8Rng,
    readable: Vec<VarId>,
}

impl Draw {
    fn list<T>(&mut self, count: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..count).map(|_| item(self)).collect()
    }

    fn some<T>(&mut self, item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let count = self.rng.random_range(0..3);
        self.list(count, item)
    }

    fn size(&mut self) -> f64 {
        random_number(&mut self.rng).abs()
    }

    fn maybe(&mut self) -> Option<f64> {
        self.rng.random_bool(0.5).then(|| self.size())
    }

    fn expr(&mut self) -> Expr {
        random_expr(&mut self.rng, &self.readable, 4, random_number)
    }

    fn equation(&mut self, target: VarId) -> Equation {
        let value = self.expr();
        let errors = self.maybe().map_or(0, |_| value.terms().len());
        Equation {
            target,
            value,
            standard_errors: self.list(errors, Self::size),
            deviation: self.maybe().unwrap_or(0.0),
        }
    }

    fn inequality(&mut self) -> Inequality {
        let all = [Comparison::Less, Comparison::AtMost, Comparison::Greater, Comparison::AtLeast];
        let plain = Inequality::new(self.expr(), all[self.rng.random_range(0..4)], random_number(&mut self.rng));
        Inequality { standard_error: self.maybe(), deviation: self.maybe().unwrap_or(0.0), ..plain }
    }

    fn edge(&mut self, variables: &Variables) -> Edge {
        Edge {
            from: LocationId(self.rng.random_range(0..2)),
            to: LocationId(self.rng.random_range(0..2)),
            guard: Guard(self.some(|draw| draw.some(Self::inequality))),
            reset: variables.memory().into_iter().filter_map(|id| self.maybe().map(|_| self.equation(id))).collect(),
            switches: self.maybe().map(|_| self.rng.random_range(0..99)),
        }
    }

    fn definition(&mut self, spec: &Spec) -> Definition {
        let (variables, count) = (&spec.variables, spec.variables.count());
        let mode = |draw: &mut Self, name: &str| {
            let flow = spec.flows.iter().flat_map(|flow| &flow.targets).map(|&target| draw.equation(target)).collect();
            Mode { name: name.into(), flow }
        };
        let seen = self.list(count, |draw| Bounds { low: -draw.size(), high: draw.size() });
        let location = |name: &str, mode, seen| Location { name: name.into(), mode: ModeId(mode), seen };
        Definition {
            parameters: Vec::new(),
            name: spec.name.clone(),
            layout: spec.layout.clone(),
            variables: variables.clone(),
            timing: spec.timing.unwrap_or(Timing::Continuous),
            period: self.size(),
            horizon: self.size(),
            modes: vec![mode(self, "a"), mode(self, "ü")],
            locations: vec![location("p", 1, seen), location("q", 0, Vec::new())],
            edges: self.some(|draw| draw.edge(variables)),
            start: Start { location: LocationId(1), values: self.list(count, |draw| random_number(&mut draw.rng)) },
            accuracy: (variables.predicted().into_iter())
                .map(|signal| Accuracy {
                    signal,
                    noise: self.size(),
                    tolerance: self.size(),
                    free_run: self.maybe(),
                    deviation: self.size(),
                })
                .collect(),
        }
    }
}

#[test]
fn random_models_read_back_exactly() {
    let specs = [
        "time every 0.1\nstate e, θ = \"a \"\"b\"\" \\ c\"\ninput pi held\noutput y\nflow e''', θ', y in matrix",
        "state true, false, and\ninput or\nflow true', false', and' in matrix\nswitching sampled",
        "time t\nstate k\ninput sin\noutput y\nflow k[k], y in linear { k[k-3], sin[k-1] }",
    ];
    for (spec, seed) in specs.map(|text| Spec::parse(text, "s.phi").unwrap()).iter().cycle().zip(0..300) {
        let discrete = spec.timing == Some(Timing::Discrete);
        let readable = spec.variables.with_role(|role| role != Role::Output && !(discrete && role == Role::State));
        let model = Automaton::new(Draw { rng: ChaCha8Rng::seed_from_u64(seed), readable }.definition(spec)).unwrap();
        assert_eq!(Automaton::from_json(&model.to_json(), "m.json").unwrap_or_else(|error| panic!("{error}")), model);
    }
}
