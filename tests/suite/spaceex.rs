//! The SpaceEx export, run by an independent simulator, and the import.

use modeforge::Automaton;
use modeforge::export::{Options, Target, Verification, export};
use modeforge::expr::{Expr, Func};
use modeforge::import::{from_spaceex, import, omissions};
use modeforge::model::Comparison::{Greater, Less};
use modeforge::model::Timing;

use crate::interchange::{
    assert_keeps_names, assert_runs_alike, column, damage, edited, free_run, mean_error, model_path, physical, texts,
};
use crate::systems::{self, System, WARMUP, is, num};
use crate::verifier::Model;

fn files(automaton: &Automaton, verification: Verification) -> [String; 2] {
    texts(automaton, Target::SpaceEx, &Options { verification, ..Options::default() }).try_into().unwrap()
}

fn read(xml: &str, config: &str) -> modeforge::Result<Automaton> {
    from_spaceex(xml, "m.xml", config, "m.cfg")
}

/// Guards that overlap, so that the run gets through the overlap only by pauses.
fn overlap() -> System {
    let mut model = systems::Model::new("overlap", Timing::Continuous, 0.01);
    let x = model.state("x", 0.3);
    let (slow, fast) = (model.location("slow", [(x, num(1.0))]), model.location("fast", [(x, num(1.5))]));
    model.edge(slow, fast, [vec![is(x, Greater, 1.0)]], []);
    model.edge(fast, slow, [vec![is(x, Less, 1.01)]], []);
    model.run(150)
}

/// The shared systems, with the `sign` of a value that is always positive written as 1.
fn exportable() -> Vec<System> {
    fn unsigned(expr: &Expr) -> Expr {
        match expr {
            Expr::Call(Func::Sign, _) => num(1.0),
            Expr::Binary(op, a, b) => Expr::binary(*op, unsigned(a), unsigned(b)),
            other => other.clone(),
        }
    }
    let change = |system: System| {
        let mut parts = system.automaton.into_definition();
        parts.modes.iter_mut().flat_map(|mode| &mut mode.flow).for_each(|each| each.value = unsigned(&each.value));
        System { automaton: Automaton::new(parts).unwrap(), ..system }
    };
    let prompt = physical().into_iter().filter(|system| system.automaton.variables.delayed().next().is_none());
    systems::all().into_iter().chain(prompt).chain([overlap()]).map(change).collect()
}

/// The values at each row in the run that jumps as late as the invariants allow.
fn latest_run(model: &Model, System { automaton, truth, .. }: &System) -> Vec<Vec<f64>> {
    let (mut location, mut values) = (model.start, vec![0.0; model.names.len()]);
    model.assign(&model.initially, &mut values);
    values[model.noted("role", "time").unwrap()] = truth.time()[0];
    let mut rows = vec![values.clone()];
    for row in 1..truth.rows() {
        let moved = model.go_to_row(automaton, truth, row, 1.0, &mut location, &mut values);
        assert!(moved, "{} is stuck before row {row}", automaton.name);
        let mut shown = values.clone();
        for id in automaton.variables.inputs() {
            let index = model.noted("column", automaton.variables[id].column.as_ref().unwrap());
            index.into_iter().for_each(|index| shown[index] = truth.column(id)[row]);
        }
        model.assign(model.locations[location].formula("invariant"), &mut shown);
        rows.push(shown);
    }
    rows
}

#[test]
fn exports_are_as_reviewed() {
    for system in [systems::ball(), systems::thermostat(), systems::piecewise_arx()] {
        insta::assert_snapshot!(
            system.automaton.name.clone(),
            files(&system.automaton, Verification::default()).join("\n")
        );
    }
}

#[test]
fn every_export_keeps_the_rules_and_its_invariants_force_the_run() {
    // A sliding run jumps each time that it has crossed the invariants' slack, which is millions of times.
    // And the explicit steps of this simulator can't follow a stiff flow.
    for system in exportable().into_iter().filter(|system| !["chatter", "stiff"].contains(&&*system.automaton.name)) {
        let (automaton, variables) = (&system.automaton, &system.automaton.variables);
        let [xml, config] =
            files(automaton, Verification { horizon: Some(2.0 * automaton.horizon), ..Verification::default() });
        let model = Model::read(&xml, &config);
        let rows = latest_run(&model, &system);
        for id in variables.measured() {
            let index = model.noted("column", variables[id].column.as_ref().unwrap()).unwrap();
            let found: Vec<_> = rows[1..].iter().map(|row| row[index]).collect();
            let error = mean_error(&system.truth.column(id)[1..], &found);
            assert!(error < 2e-3, "{}: {} is off by {error:e}", automaton.name, variables[id].name);
        }
    }
}

#[test]
fn every_export_comes_back_with_the_same_run() {
    for system in exportable() {
        let [xml, config] = files(&system.automaton, Verification::default());
        Model::read(&xml, &config);
        let imported = read(&xml, &config).unwrap_or_else(|fault| panic!("{fault}"));
        let shape = |of: &Automaton| (of.timing, of.period, of.variables.count());
        assert_eq!(shape(&imported), shape(&system.automaton));
        assert_keeps_names(&system.automaton, &imported);
        assert_runs_alike(&system, &imported, 0);
        assert_runs_alike(&system, &imported, WARMUP);
    }
}

#[test]
fn options_set_the_question() {
    let text = |text: &str| Some(text.to_owned());
    let question = Verification {
        initial: text("loc(plant) == cooling & 15 <= temp <= 30"),
        inputs: text("setpoint == 20"),
        forbidden: text("temp > 31 | temp < 5 & t >= 1"),
        horizon: Some(12.5),
        ..Verification::default()
    };
    let [xml, config] = files(&systems::thermostat().automaton, question);
    let model = Model::read(&xml, &config);
    assert_eq!(model.config["initially"], "loc(plant) == cooling_start & t == 0 & temp >= 15 & temp <= 30");
    assert_eq!(model.config["forbidden"], "temp >= 31 | temp <= 5 & t >= 1");
    assert_eq!(model.config["time-horizon"], "12.5");
    // The set straddles a guard, and no part of it may be lost.
    for (temp, expected) in [(15.0, "heating"), (30.0, "cooling")] {
        let mut values = vec![7.0; model.names.len()];
        [("t", 0.0), ("temp", temp), ("setpoint", 20.0)]
            .into_iter()
            .for_each(|(name, value)| values[model.index(name)] = value);
        let targets: Vec<_> =
            model.jumps(model.start, &values).map(|(target, _)| &model.locations[target].attributes["name"]).collect();
        assert_eq!(targets, [expected]);
    }
}

#[test]
fn invariants_for_the_worst_inputs_bound_one_variable_each() {
    let [xml, config] =
        files(&systems::thermostat().automaton, Verification { worst_inputs: true, ..Verification::default() });
    let model = Model::read(&xml, &config);
    assert!(
        model
            .locations
            .iter()
            .flat_map(|each| each.formula("invariant"))
            .all(|bound| model.names.contains(&bound.name))
    );
    assert!(model.locations[0].texts["invariant"].starts_with("temp <= 23.13"));
}

#[test]
fn what_cannot_be_exported_is_refused_with_the_reason() {
    let (ball, default) = (systems::ball().automaton, Verification::default);
    let text = |text: &str| Some(text.to_owned());
    let mut unseen = systems::thermostat().automaton.into_definition();
    unseen.locations.iter_mut().for_each(|location| location.seen.clear());
    let cases = [
        (&systems::nonlinear().automaton, default()),
        (&systems::pipe().automaton, default()),
        (&Automaton::new(unseen).unwrap(), default()),
        (&ball, Verification { widen: true, ..default() }),
        (&ball, Verification { horizon: Some(-1.0), ..default() }),
        (&ball, Verification { initial: text("h >= 1"), ..default() }),
        (&ball, Verification { initial: text("2 <= h' <= 1"), ..default() }),
        (&ball, Verification { initial: text("h + h' == 1"), ..default() }),
        (&ball, Verification { forbidden: text("height >= 2"), ..default() }),
        (&ball, Verification { forbidden: text("loc(plant) == flight & h >= 2"), ..default() }),
    ];
    let messages = cases.map(|(automaton, verification)| {
        export(automaton, Target::SpaceEx, &Options { verification, ..Options::default() }, "m")
            .unwrap_err()
            .to_string()
    });
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn a_hand_written_model_takes_each_transition_as_soon_as_it_can() {
    let automaton = import(&model_path("well.xml")).unwrap();
    insta::assert_snapshot!(automaton.to_string());
    let run = free_run(&automaton);
    let level = column(&automaton, &run, "level");
    // It fills from 2 to 4 at the rate 0.5, and then drains to 0 at the rate 1.
    for (time, expected) in [(2.0, 3.0), (6.0, 2.0), (10.0, 1.0)] {
        assert!((level[(time / automaton.period).round() as usize] - expected).abs() < 1e-6);
    }
}

/// A variable of a hand-written model at some times.
fn values_at<const N: usize>(automaton: &Automaton, name: &str, times: [f64; N]) -> [f64; N] {
    let run = free_run(automaton);
    times.map(|time| column(automaton, &run, name)[(time / automaton.period).round() as usize])
}

fn source(name: &str) -> [String; 2] {
    ["xml", "cfg"].map(|kind| std::fs::read_to_string(model_path(&format!("{name}.{kind}"))).unwrap())
}

#[test]
fn a_run_that_stands_on_a_border_goes_on() {
    let flight = |time: f64| 12.0 * time - 5.0 * time * time;
    let jumps = 0.6_f64.sqrt() + 1.0;
    let found = values_at(&import(&model_path("hopper.xml")).unwrap(), "h", [1.5, 3.0, 6.0]);
    for (found, expected) in found.into_iter().zip([0.0, flight(3.0 - jumps), flight(6.0 - jumps - 3.4)]) {
        assert!((found - expected).abs() < 1e-6, "{found} for {expected}");
    }

    let [xml, config] = source("fill_hold_drain");
    let drains = 10.0 * (28.0_f64 / 24.7).ln() + 1.0;
    let bound_in_guard = edited(&xml, "<guard>c &gt;= 1", "<guard>c &gt;= 1 &amp; 2*h &lt;= 8.6");
    let overflow =
        r#"<transition source="2" target="1"><guard>h &gt; 4.3</guard><assignment>h := 0</assignment></transition>"#;
    let strict_rival = edited(&xml, "<transition", &format!("{overflow}<transition"));
    for xml in [&xml, &bound_in_guard, &strict_rival] {
        let [held, draining] = values_at(&read(xml, &config).unwrap(), "h", [2.0, 3.0]);
        assert!(
            (held - 4.3).abs() < 1e-6 && (draining - (4.3 - 2.0 * (3.0 - drains))).abs() < 1e-6,
            "{held} {draining}"
        );
    }
}

#[test]
fn a_run_starts_where_an_invariant_allows() {
    let [xml, config] = source("two_starts");
    let start = |set: &str| read(&xml, &edited(&config, "x==5", set)).map(|each| values_at(&each, "x", [0.0, 10.0]));
    let [first, last] = start("x==5").unwrap();
    assert!(first == 5.0 && (last - 5.0 / 1_f64.exp()).abs() < 1e-6);
    assert_eq!(start("loc(p)==high & -7 <= x <= 3").unwrap()[0], 2.0);
    for empty in ["x==0.5", "loc(p)==low & x==5"] {
        assert!(start(empty).unwrap_err().to_string().contains("m.cfg:2:"));
    }
}

#[test]
fn a_forbidden_set_is_not_dropped_without_a_note() {
    let ([xml, config], folder) = (source("two_starts"), tempfile::tempdir().unwrap());
    let path = folder.path().join("m.xml");
    std::fs::write(&path, xml).unwrap();
    std::fs::write(path.with_extension("cfg"), config + "\nforbidden = \"x >= 7\"").unwrap();
    assert!(omissions(&path).unwrap()[0].contains("--forbidden \"x >= 7\""));
    assert_eq!(omissions(&model_path("two_starts.xml")).unwrap(), [""; 0]);
}

#[test]
fn edits_to_an_export_are_read() {
    let [xml, config] = files(&systems::ball().automaton, Verification::default());
    assert!(read(&xml.replace("-9.81", "-1.62"), &config).unwrap().to_string().contains("h'' = -1.62"));
    assert!(read(&edited(&xml, "-9.81", "-1.62"), &config).unwrap_err().to_string().contains("its flow differs"));
}

#[test]
fn what_lies_outside_the_subset_is_named_at_its_place() {
    let [xml, config] =
        ["xml", "cfg"].map(|kind| std::fs::read_to_string(model_path(&format!("well.{kind}"))).unwrap());
    let edits = [
        ("x' == rate", "x' &lt;= rate"),
        ("x' == rate", "x' == rte"),
        ("x' == rate", "x' == rate *"),
        ("x' == rate &amp; ", ""),
        ("x &gt;= 0 &amp;", "x &lt;= 9 &amp;"),
        ("target=\"2\"", "target=\"3\""),
        ("</bind>", "</bind><bind component=\"tank\" as=\"other\"/>"),
        ("</location>", "</locaton>"),
    ];
    let mut messages = edits.map(|(old, new)| read(&edited(&xml, old, new), &config).unwrap_err().to_string()).to_vec();
    messages.extend(
        [String::new(), edited(&config, "== filling", "== full")]
            .map(|config| read(&xml, &config).unwrap_err().to_string()),
    );
    insta::assert_snapshot!(messages.join("\n\n"));
    for deep in [
        "<a>".repeat(100_000),
        edited(&xml, "== rate", &"(".repeat(100_000)),
        edited(&xml, "== rate", &format!("== {}1", "-".repeat(100_000))),
    ] {
        assert!(read(&deep, &config).unwrap_err().to_string().contains("nested more than"));
    }
}

#[test]
fn damaged_models_are_read_or_refused() {
    let exported = [systems::ball(), systems::gauge(), systems::difference_ball(), systems::piecewise_arx()];
    let original = ["xml", "cfg"].map(|kind| std::fs::read_to_string(model_path(&format!("well.{kind}"))).unwrap());
    for [xml, config] in
        exported.iter().map(|system| files(&system.automaton, Verification::default())).chain([original])
    {
        let counts = [damage(&xml, |copy| read(copy, &config)), damage(&config, |copy| read(&xml, copy))];
        assert!(counts.iter().flatten().all(|count| *count > 0), "{counts:?}");
    }
}

#[test]
fn a_configuration_pasted_with_no_break_spaces_reads_the_same() {
    let (model, config) = (include_str!("../models/well.xml"), include_str!("../models/well.cfg"));
    let read = |config: &str| modeforge::import::from_spaceex(model, "well.xml", config, "well.cfg").unwrap();
    assert_eq!(read(&config.replace(' ', "\u{a0}")), read(config));
}
