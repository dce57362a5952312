//! The Rust, C and dot exports, as far as Rust alone can test them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use modeforge::export::{Float, Options, Target, export};
use modeforge::model::Timing;

use crate::generated::{
    Tracked, assert_repeats_simulate, every_system, fields, output_of, robust_systems, shortcut_systems, source,
};
use crate::systems::{self, Model, affine};

fn build(folder: &Path, text: &str, flags: &[&str]) -> PathBuf {
    std::fs::write(folder.join("main.rs"), text).unwrap();
    output_of(Command::new("rustc").args(["main.rs", "-o", "built"]).args(flags).current_dir(folder));
    folder.join("built")
}

/// One program with the modules `m0`, `m1` and so on, since that builds far sooner than many. Each has its source and
/// an expression to run when its number is the argument.
fn build_many(folder: &Path, prelude: &str, modules: impl Iterator<Item = (String, String)>) -> PathBuf {
    let (mut text, mut arms) = (prelude.to_owned(), String::new());
    for (index, (source, call)) in modules.enumerate() {
        std::fs::write(folder.join(format!("m{index}.rs")), source).unwrap();
        writeln!(text, "mod m{index};").unwrap();
        writeln!(arms, "\"{index}\" => {},", call.replace("MODULE", &format!("m{index}"))).unwrap();
    }
    write!(text, "fn main() {{ match &*std::env::args().nth(1).unwrap() {{ {arms} _ => panic!() }} }}").unwrap();
    build(folder, &text, &["--edition=2024"])
}

#[test]
fn rust_test_benches_repeat_simulate() {
    let double = every_system().into_iter().chain(shortcut_systems()).map(|system| (system, Float::F64, 1e-6));
    let double = double.chain([(systems::dry_friction(), Float::F64, 1e-4)]);
    let cases: Vec<_> = double.chain(robust_systems().into_iter().map(|system| (system, Float::F32, 2e-3))).collect();
    let module = |(system, float, _): &(_, _, _)| {
        (source(system, Target::Rust, *float, true).replace("fn main", "pub fn main"), "MODULE::main()".to_owned())
    };
    let folder = tempfile::tempdir().unwrap();
    let program = build_many(folder.path(), "", cases.iter().map(module));
    for (index, (system, _, tolerance)) in cases.iter().enumerate() {
        assert_repeats_simulate(system, &output_of(Command::new(&program).arg(index.to_string())), *tolerance);
    }
}

#[test]
fn plain_rustc_builds_a_test_bench_and_a_library() {
    let (system, folder) = (systems::hostile_names(), tempfile::tempdir().unwrap());
    let program = build(folder.path(), &source(&system, Target::Rust, Float::F64, true), &["-Dwarnings"]);
    assert_repeats_simulate(&system, &output_of(&mut Command::new(program)), 1e-6);
    let as_error = "/// It compiles if `?` can box the error.\npub const ERROR: &dyn core::error::Error = &Diverged;\n";
    build(
        folder.path(),
        &(source(&system, Target::Rust, Float::F32, false) + as_error),
        &["-Dwarnings", "-Dmissing-docs", "--crate-type=lib"],
    );
}

#[test]
fn rust_trackers_follow_and_predict() {
    let cases = Tracked::all();
    let module = |tracked: &Tracked| {
        let text = source(&tracked.system, Target::Rust, Float::F64, false).replace("libm::", "crate::libm::");
        let call = format!("follow!(MODULE, [{}], [{}])", fields(&text, "Input"), fields(&text, "Output"));
        (text, call)
    };
    let folder = tempfile::tempdir().unwrap();
    let drivers = [include_str!("drivers/libm.rs"), include_str!("drivers/tracker.rs")].concat();
    let program = build_many(folder.path(), &drivers, cases.iter().map(module));
    for (index, tracked) in cases.iter().enumerate() {
        tracked.assert_followed(Command::new(&program).arg(index.to_string()), folder.path());
    }
}

#[test]
fn a_diverging_test_bench_fails_as_simulate_does() {
    let mut model = Model::new("runaway", Timing::Continuous, 0.1);
    let x = model.state("x", 1.0);
    model.location("burning", [(x, systems::var(x).pow(2.0))]);
    let (automaton, scenario) = model.blank(vec![0.0, 0.7, 1.4]);
    let options = Options { scenario: Some(scenario), ..Options::default() };
    let text =
        String::from_utf8(export(&automaton, Target::Rust, &options, "runaway").unwrap().remove(0).bytes).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(build(folder.path(), &text, &[])).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(String::from_utf8_lossy(&output.stderr), "the run diverged by time 1.4 in mode burning\n");
}

#[test]
fn what_a_target_lacks_is_refused() {
    let mut model = Model::new("tiny", Timing::Continuous, 0.1);
    let x = model.state("x", 1.0);
    model.location("only", [(x, affine(1e-50, [(-1.0, x)]))]);
    let (automaton, scenario) = model.blank(vec![0.0]);
    let refusal = |target, options| export(&automaton, target, &options, "tiny").unwrap_err().to_string();
    let single = Options { float: Float::F32, ..Options::default() };
    assert_eq!(refusal(Target::C, single.clone()), "cannot export to C: 1e-50 does not fit an f32; use f64");
    assert_eq!(refusal(Target::Fmu, single), "cannot export to FMU: only Rust and C have f32");
    let bench = Options { scenario: Some(scenario), ..Options::default() };
    assert_eq!(refusal(Target::Dot, bench), "cannot export to dot: it has no test bench; leave out the scenario");
}

/// What follows the equations is the same for every model of one timing, and the tests above run it.
#[test]
fn snapshots() {
    let model_part = |text: String, rest: &str| text[..text.find(rest).unwrap()].to_owned();
    let rust = source(&systems::thermostat(), Target::Rust, Float::F64, false);
    insta::assert_snapshot!("thermostat_rust", model_part(rust, "/// A run of the automaton."));
    let c = source(&systems::difference_ball(), Target::C, Float::F32, false);
    insta::assert_snapshot!("difference_ball_c", model_part(c, "#define EACH"));
    insta::assert_snapshot!("chain_dot", source(&systems::chain(), Target::Dot, Float::F64, false));
}
