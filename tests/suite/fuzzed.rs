//! What `fuzz/run.sh` has found, each cut down to its cause.

use modeforge::Automaton;
use modeforge::export::{Options, Target, export};
use modeforge::import::from_spaceex;

use crate::interchange::{edited, texts};

/// The saved model, with some text replaced.
fn model(edits: &[(&str, &str)]) -> Automaton {
    let saved = include_str!("../fixtures/model-v1.json").to_owned();
    Automaton::from_json(&edits.iter().fold(saved, |text, (old, new)| edited(&text, old, new)), "model.json").unwrap()
}

fn refusal(automaton: &Automaton, target: Target) -> String {
    export(automaton, target, &Options::default(), "Model").unwrap_err().to_string()
}

fn through_spaceex(automaton: &Automaton) -> Automaton {
    let files = texts(automaton, Target::SpaceEx, &Options::default());
    from_spaceex(&files[0], "model.xml", &files[1], "model.cfg").unwrap()
}

#[test]
fn constants_that_overflow_are_not_exported() {
    for (old, new, place) in [
        ("2.5*thrust", "(2.5*1e308)*thrust", "mode driven"),
        ("2.5*thrust", "1e200*thrust*1e200", "mode driven"),
        ("2.5*thrust", "1/exp(1e9)", "mode driven"),
        ("-0.8*h'", "-(2/0)*h'", "edge 1"),
        ("thrust > 2", "thrust > h - log(-1)", "edge 2"),
    ] {
        for target in [Target::SpaceEx, Target::Modelica, Target::Rust, Target::C] {
            let message = refusal(&model(&[(old, new)]), target);
            assert!(message.ends_with(&format!("in {place}, constants combine to an infinity or NaN")), "{message}");
        }
    }
}

#[test]
fn numbers_that_overflow_during_an_export_are_refused() {
    let repeated = refusal(&model(&[("-0.8*h'", "1e308*h'")]), Target::SpaceEx);
    assert!(repeated.contains("a number overflows"), "{repeated}");
    let tuned = refusal(&model(&[("\"period\": 0.01", "\"period\": 1e308")]), Target::C);
    assert!(tuned.contains("a number overflows"), "{tuned}");
}

#[test]
fn a_guard_of_constants_leaves_no_empty_location_in_spaceex() {
    let exported = |guard| through_spaceex(&model(&[("thrust <= 2 or dwell >= 3", guard)]));
    assert_eq!(exported("abs(0) <= 2 or dwell >= 2").edges, exported("true or dwell >= 2").edges);
}
