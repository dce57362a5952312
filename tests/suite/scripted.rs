//! Generated Rust and C behind one script language, so that each test of their behaviour serves both.

use std::fmt::Write;
use std::process::Command;

use modeforge::Automaton;
use modeforge::export::{Float, Options, Target, export};
use modeforge::model::Timing;
use tempfile::TempDir;

use crate::generated::{fields, output_of};

/// The languages whose compilers the tests may use.
pub const LANGUAGES: &[Target] =
    if cfg!(feature = "tool-tests") { &[Target::Rust, Target::C] } else { &[Target::Rust] };

/// A generated model, built with a driver.
pub struct Program(TempDir);

/// Commands for a [`Program`]. `drivers/script.c` says what they do.
#[derive(Default)]
pub struct Script(String);

/// The model after one command.
#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    pub worked: bool,
    pub time: f64,
    pub dwell: f64,
    pub location: usize,
    /// The outputs, and then the state.
    pub values: Vec<f64>,
}

impl Script {
    /// Adds a command. `numbers` are the inputs, and for `f` also the measurements.
    pub fn add(&mut self, command: char, count: usize, time: f64, numbers: &[f64]) -> &mut Self {
        write!(self.0, "{command} {count} {time:?}").unwrap();
        numbers.iter().for_each(|number| write!(self.0, " {number:?}").unwrap());
        self.0.push('\n');
        self
    }
}

impl Program {
    pub fn new(automaton: &Automaton, language: Target, float: Float) -> Self {
        Self::edited(automaton, language, float, |source| source)
    }

    /// The same after a user's change to the source.
    pub fn edited(automaton: &Automaton, language: Target, float: Float, edit: impl Fn(String) -> String) -> Self {
        let file = export(automaton, language, &Options { float, ..Options::default() }, "plant").unwrap().remove(0);
        let (source, folder) = (edit(String::from_utf8(file.bytes).unwrap()), tempfile::tempdir().unwrap());
        let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        let mut compiler = Command::new(if language == Target::Rust { "rustc" } else { "cc" });
        if language == Target::Rust {
            let [state, input, output] = ["State", "Input", "Output"].map(|name| fields(&source, name));
            let drivers = [include_str!("drivers/libm.rs"), include_str!("drivers/script.rs")].concat();
            write("plant.rs", &source.replace("libm::", "crate::libm::"));
            write("main.rs", &format!("{drivers} mod plant; fn main() {{ obey!([{state}], [{input}], [{output}]) }}"));
            compiler.args(["main.rs", "--edition=2024", "-Copt-level=1"]);
        } else {
            write("plant.c", &source);
            write("main.c", include_str!("drivers/script.c"));
            compiler.args(["main.c", "-O1", "-lm", &format!("-DNAMED(name)={}_##name", automaton.name)]);
            compiler.arg(format!("-DGIVEN={}", automaton.variables.inputs().len()));
            compiler.args((automaton.timing != Timing::Discrete).then_some("-DHAS_CURVES"));
        }
        output_of(compiler.args(["-o", "built"]).current_dir(&folder));
        Self(folder)
    }

    /// The model after each command.
    pub fn run(&self, script: &Script) -> Vec<Line> {
        let path = self.0.path().join("script.txt");
        std::fs::write(&path, &script.0).unwrap();
        let printed = output_of(Command::new(self.0.path().join("built")).stdin(std::fs::File::open(path).unwrap()));
        let line = |text: &str| {
            let numbers: Vec<f64> = text.split(' ').map(|word| word.parse().unwrap()).collect();
            let (worked, location) = (numbers[0] == 1.0, numbers[3] as usize);
            Line { worked, time: numbers[1], dwell: numbers[2], location, values: numbers[4..].to_vec() }
        };
        assert_eq!(printed.lines().count(), script.0.lines().count());
        printed.lines().map(line).collect()
    }
}
