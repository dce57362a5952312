//! The Modelica export and import, as far as they can be tested without OpenModelica.

use modeforge::Automaton;
use modeforge::export::{Options, Target};
use modeforge::import::{from_modelica, import};

use crate::interchange::{
    assert_keeps_names, assert_runs_alike, column, damage, edited, free_run, model_path, physical, texts,
};
use crate::systems::{self, System, WARMUP};

pub const HAND_WRITTEN: [&str; 8] = ["Ball", "Batch", "Digital", "Kicks", "Relay", "RestingBall", "Room", "Walls"];

pub fn component(automaton: &Automaton) -> String {
    texts(automaton, Target::Modelica, &Options::default()).remove(0)
}

pub fn bench(system: &System) -> String {
    let options = Options { scenario: Some(system.scenario.clone()), ..Options::default() };
    texts(&system.automaton, Target::Modelica, &options).remove(0)
}

pub fn read(text: &str) -> Automaton {
    from_modelica(text, "M.mo").unwrap_or_else(|fault| panic!("{fault}"))
}

pub fn refusal(text: &str) -> String {
    from_modelica(text, "M.mo").map(|automaton| automaton.to_string()).expect_err(text).to_string()
}

#[test]
fn exports_are_as_reviewed() {
    insta::assert_snapshot!("ball", component(&systems::ball().automaton));
    insta::assert_snapshot!("difference_ball", component(&systems::difference_ball().automaton));
}

#[test]
fn every_export_comes_back_with_the_same_structure_and_run() {
    for system in systems::all().into_iter().chain(physical()) {
        let (original, imported) = (&system.automaton, read(&component(&system.automaton)));
        let shape = |of: &Automaton| {
            (of.timing, of.period, of.modes.len(), of.locations.len(), of.edges.len(), of.variables.count())
        };
        assert_eq!(shape(&imported), shape(original), "{}", original.name);
        assert_keeps_names(original, &imported);
        assert_runs_alike(&system, &imported, 0);
        assert_runs_alike(&system, &read(&bench(&system)), WARMUP);
    }
}

#[test]
fn numbers_come_back_exactly() {
    let original = systems::nonlinear().automaton;
    let imported = read(&component(&original)).bind().unwrap();
    let printed = |of: &Automaton| {
        let mut each: Vec<_> =
            of.modes.iter().flat_map(|mode| &mode.flow).map(|each| of.variables.print(&each.value)).collect();
        each.sort();
        each
    };
    assert_eq!(printed(&imported), printed(&original));
}

#[test]
fn edits_to_an_export_are_read() {
    let text = component(&systems::ball().automaton);
    let shown = |text: &str| read(text).bind().unwrap().to_string();
    assert!(shown(&edited(&text, "= -9.81", "= -2*0.81")).contains("h'' = -1.62"));
    assert!(
        shown(&edited(&text, "else flight_h_d1_1", "else flight_h_d1_1 - 0.25*h_d1*abs(h_d1)"))
            .contains("0.25*h'*abs(h')")
    );
    assert!(shown(&edited(&text, "h <= edge1_guard1", "not h > 0.125")).contains("h <= 0.125"));
    let bare = text.lines().filter(|line| !line.trim_start().starts_with("//")).map(str::trim).collect::<Vec<_>>();
    assert_eq!(read(&bare.join(" /* end; */ ")), read(&text));
    assert_eq!(read(&text.replace('\n', "\r\n").replace("1e60", "1.0E+60")), read(&text));
}

#[test]
fn edits_with_no_meaning_here_are_refused_at_their_place() {
    let text = component(&systems::ball().automaton);
    let edits = [
        ("0.1*period", "0.2*period"),
        ("else flight_h_d1_1", "else (if h > 1 then 0 else flight_h_d1_1)"),
        ("when switching.taken > 0", "when h < 0"),
    ];
    insta::assert_snapshot!(edits.map(|(old, new)| refusal(&edited(&text, old, new))).join("\n\n"));
}

#[test]
fn hand_written_models_become_small_automata() {
    let shown = HAND_WRITTEN.map(|name| import(&model_path(&format!("{name}.mo"))).unwrap().to_string());
    // Of the larger ones, the first line gives the size.
    let shown =
        shown.map(|text| if text.lines().count() > 40 { text[..=text.find('\n').unwrap()].to_owned() } else { text });
    insta::assert_snapshot!(shown.join("\n"));
}

#[test]
fn a_when_acts_only_as_its_condition_becomes_true() {
    let automaton = import(&model_path("Kicks.mo")).unwrap();
    let run = free_run(&automaton);
    let (x, kicks) = (column(&automaton, &run, "x"), column(&automaton, &run, "kicks"));
    let rises = x.windows(2).filter(|pair| pair[0] <= 1.0 && pair[1] > 1.0).count();
    assert!(x[0] > 1.0 && rises > 0);
    assert_eq!(kicks[kicks.len() - 1], rises as f64);
}

#[test]
fn an_if_equation_in_a_when_means_the_same_as_an_if_expression() {
    let text = std::fs::read_to_string(model_path("Walls.mo")).unwrap();
    let equations = "if x > 0 then reinit(v, -0.9*pre(v)); else reinit(v, -1.05*pre(v)); end if;";
    assert_eq!(read(&edited(&text, "reinit(v, if x > 0 then -0.9*pre(v) else -1.05*pre(v));", equations)), read(&text));
}

#[test]
fn what_lies_outside_the_subset_is_named_at_its_place() {
    let bodies = [
        "Real x; equation der(x) = 1 end M;",
        "Real x; equation der(x) = speed; end M;",
        "Real x[2]; equation der(x) = {1, 2}; end M;",
        "extends Base; end M;",
        "Modelica.Blocks.Sources.Step step; end M;",
        "Real x; algorithm x := 1; end M;",
        "Real x; equation der(x) = delay(x, 1); end M;",
        "Real x, y; equation der(x) = y; end M;",
        "Real x, a, b; equation der(x) = a; a + b = x; a - b = 1; end M;",
        "Real x; equation der(x)^2 = x; end M;",
        "Real x; equation der(x) = 1; x = 2; end M;",
        "parameter Real k; Real x; equation der(x) = k; end M;",
        "Real x, y; equation der(x) = 1; der(y) = 1; when x > 1 then reinit(x, y); reinit(y, x); end when; end M;",
        "Real x; equation der(x) = 1; when x > 1 then terminate(\"done\"); end when; end M;",
        "Real x; Boolean b; equation der(x) = if b then 1 else 0; b = not pre(b); end M;",
        "Real x; equation der(x) = 1; when {sample(0, 1), x > 3} then reinit(x, 0); end when; end M;",
        "Real x; initial equation der(x) = 0; equation der(x) = 1 - x; end M;",
        "Real x(start = y), y; equation der(x) = 1; der(y) = 1; end M;",
        "Real x; equation der(x) = 1; end M; model N end N;",
    ];
    insta::assert_snapshot!(bodies.map(|body| refusal(&format!("model M {body}"))).join("\n\n"));
}

/// Models that are easily misread, each with a variable and its value at the time 2.
pub fn pitfalls() -> Vec<(String, &'static str, f64)> {
    let rising_power =
        (2..10).fold(-1.0_f64, |x, n| -(x.powi(1 - n) + f64::from(1 - n) * 0.025).abs().powf(1.0 / f64::from(1 - n)));
    let cases = [
        (
            "parameter Real C = 2; Real q, v(start = 5, fixed = true); equation q = C*v; der(q) = -v;",
            "q",
            10.0 / 1_f64.exp(),
        ),
        (
            "Real x(start = 9), y, a(start = 3, fixed = true), b(start = 1, fixed = true);
             equation a = x + y; b = 2*y - 1; der(x) = 1; der(y) = x;",
            "x",
            4.0,
        ),
        ("Real x, alias(start = 3); equation alias = -x; der(x) = 1;", "x", -1.0),
        ("Real x(start = 1, fixed = true), y, sum(start = 3); equation sum = x + y; der(x) = 1; der(y) = x;", "y", 6.0),
        ("type Level = Real(start = 4); Level x(fixed = true); equation der(x) = 1;", "x", 6.0),
        ("parameter Real most = 1e20; Real x; equation der(x) = min(2 - x, most);", "x", 2.0 - 2.0 * (-2_f64).exp()),
        (
            "Real x(start = -1); Integer n(start = 2);
             equation der(x) = 0.1*x^n; when sample(0.25, 0.25) then n = pre(n) + 1; end when;",
            "x",
            rising_power,
        ),
        (
            "Real x, z; equation der(x) = 1; der(z) = 0; when time > 0.73 then reinit(z, pre(x)); reinit(x, 5); end when;",
            "z",
            0.73,
        ),
        ("Real x; output Real y; equation der(x) = 1; when time > 0.73 then reinit(x, 5); y = x; end when;", "y", 0.73),
    ];
    let model = |body| format!("model M {body} annotation(experiment(StopTime = 2, Interval = 0.01)); end M;");
    cases.map(|(body, name, value)| (model(body), name, value)).to_vec()
}

#[test]
fn starts_limits_powers_and_restarts_have_their_values() {
    for (text, name, expected) in pitfalls() {
        let automaton = read(&text);
        let found = *column(&automaton, &free_run(&automaton), name).last().unwrap();
        assert!((found - expected).abs() < 1e-6, "{found} for {expected} in {text}");
    }
    let automaton = read("model M Modelica.Units.SI.Temperature T(fixed = true); equation der(T) = 1; end M;");
    assert_eq!(automaton.start.values[2], 288.15);
}

#[test]
fn what_would_run_otherwise_than_in_openmodelica_is_refused() {
    let two = "Real x, z; equation der(x) = 1; der(z) = -1;";
    let cases = [
        (format!("{two} when time > 1 then reinit(z, x); reinit(x, 5); end when;"), "another `reinit`"),
        (
            format!("{two} when time > 1 then reinit(x, 5); end when; when 1 < time then reinit(z, x); end when;"),
            "another `reinit`",
        ),
        (format!("Real w = -x; {two} when time > 1 then reinit(x, 5); reinit(z, w); end when;"), "another `reinit`"),
        (
            format!("{two} when x > 1 then reinit(x, 5); end when; when x > 1 then reinit(x, 6); end when;"),
            "another `reinit`",
        ),
        (
            format!("{two} when x > 1 then reinit(x, 5); elsewhen x > 1 then reinit(z, 6); end when;"),
            "an earlier branch",
        ),
        (
            format!(
                "Real w = 2*x; Boolean hit; output Real y; {two}
                 when x > 1 then reinit(x, 0); hit = not pre(hit); end when; when pre(hit) then y = pre(w); end when;"
            ),
            "its previous value",
        ),
        (
            format!(
                "output Real y; {two} when sample(0, 0.1) then y = if sample(0, 0.5) then x else pre(y); end when;"
            ),
            "one clock",
        ),
        (
            "function sign input Real u; output Real y; algorithm y := tanh(u); end sign;
             Real x; equation der(x) = sign(x);"
                .into(),
            "functions that the model defines",
        ),
        ("import Mine.sin; Real x; equation der(x) = sin(x);".into(), "functions that the model defines"),
        (format!("Real time = 2*x; {two}"), "built-in `time`"),
        (format!("Real w(start = 4, fixed = true) = x^3; {two}"), "can't tell the states' start"),
        (format!("Real w(start = 4, fixed = true) = x + z; {two}"), "can't tell the states' start"),
    ];
    for (body, cause) in cases {
        let message = refusal(&format!("model M {body} end M;"));
        assert!(message.contains(cause) && message.contains("M.mo:"), "{message}");
    }
    // Only chance makes these two act together.
    read(&format!(
        "model M {two} when x > 1 then reinit(x, 0); end when; when z < -3 then reinit(z, x); end when; end M;"
    ));
}

#[test]
fn huge_and_deep_models_are_refused_without_a_crash() {
    let with =
        |declarations: &str, rate: &str| format!("model M Real x; {declarations} equation der(x) = {rate}; end M;");
    let each = |line: &dyn Fn(usize) -> String, count| (1..count).map(line).collect::<String>();
    let cases = [
        (with("", &format!("{}x{}", "(".repeat(100_000), ")".repeat(100_000))), "nested"),
        (with("", &format!("{}x{}", "sin(".repeat(100), ")".repeat(100))), "nested"),
        (with("", &("x + ".repeat(20_000) + "1")), "chains"),
        (with(&format!("Real a0 = x; {}", each(&|i| format!("Real a{i} = a{0}*a{0};", i - 1), 60)), "a59"), "too long"),
        (with(&format!("Real a0 = x; {}", each(&|i| format!("Real a{i} = a{};", i - 1), 900)), "a899"), "levels deep"),
        (with("", &(each(&|i| format!("(if sin({i}*x) > 0 then {i}*x^{i} else 0) + "), 40) + "1")), "too many"),
    ];
    for (text, cause) in cases {
        let message = refusal(&text);
        assert!(message.lines().next().unwrap().contains(cause), "{}", message.lines().next().unwrap());
    }
}

#[test]
fn damaged_models_are_read_or_refused() {
    let exported =
        [systems::chain(), systems::sampled(), systems::difference_ball()].map(|system| component(&system.automaton));
    for text in HAND_WRITTEN
        .map(|name| std::fs::read_to_string(model_path(&format!("{name}.mo"))).unwrap())
        .iter()
        .chain(&exported)
    {
        let counts = damage(text, |copy| from_modelica(copy, "M.mo"));
        assert!(counts.iter().all(|count| *count > 0), "{counts:?}");
    }
}
