//! What the tests of generated Rust and C share: building, running, and holding the results against `simulate`.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use modeforge::Automaton;
use modeforge::export::{Float, Options, Target, export};
use modeforge::expr::Func;
use modeforge::model::Accuracy;
use modeforge::model::{Comparison, Inequality, Role, Timing, Variables};
use modeforge::results::write_runs;
use modeforge::simulate::simulate;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::recording::range as range_of;
use crate::systems::{self, Model, System, affine, is, num, var};

/// A tracker joins its run at this row, so that the model's start tells it nothing.
const JOINS: usize = 13;
/// The rows that it has to settle.
const SETTLES: usize = 30;

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|fault| panic!("{command:?}: {fault}"));
    let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?}\n{out}\n{errors}");
    out
}

/// The main file of an export, as text.
pub fn source(system: &System, target: Target, float: Float, bench: bool) -> String {
    let options = Options { scenario: bench.then(|| system.scenario.clone()), float, ..Options::default() };
    String::from_utf8(export(&system.automaton, target, &options, "model").unwrap().remove(0).bytes).unwrap()
}

/// The names of the fields of a struct in generated Rust, with spaces between.
pub fn fields(source: &str, name: &str) -> String {
    let body = source.split(&format!("pub struct {name} {{")).nth(1).unwrap().split('}').next().unwrap();
    let names = body.lines().filter_map(|line| line.trim().strip_prefix("pub ")?.strip_suffix(": Real,"));
    names.collect::<Vec<_>>().join(" ")
}

/// The systems of every back end, and more with dead times and stiff flows.
pub fn every_system() -> Vec<System> {
    let mut each = systems::all();
    let further = [scanned_belt(), delayed_rows(), stiff_valve(Timing::Continuous), stiff_valve(Timing::Sampled)];
    for system in systems::physical().into_iter().chain(further) {
        if each.iter().all(|known| known.automaton.name != system.automaton.name) {
            each.push(system);
        }
    }
    each
}

/// A sampled relay with dead times of 0, of less than a row, and of more than the warm-up, and a hidden output.
fn scanned_belt() -> System {
    let mut model = Model::new("scanned_belt", Timing::Sampled, 0.17);
    let (x, feed) = (model.state("x", 0.3), model.input("feed", true, |t| 1.5 + (0.5 * (10.0 * t).round()).sin()));
    let [now, soon, late] = [0.0, 0.0335, 2.5].map(|time| model.delayed(feed, num(time)));
    let load = model.parts.variables.add_hidden("load", Role::Output);
    model.parts.start.values.push(0.0);
    let weight = model.signal("weight", "weight", Role::Output, 0.0);
    let flow = |rate: f64| {
        [(x, affine(0.0, [(1.0, late), (0.3, soon), (rate, x)])), (load, var(now)), (weight, var(late) + var(x))]
    };
    let (slow, fast) = (model.location("slow", flow(-0.2)), model.location("fast", flow(-2.0)));
    model.edge(slow, fast, [vec![is(x, Comparison::AtLeast, 3.0)]], []);
    model.edge(fast, slow, [vec![is(x, Comparison::AtMost, 1.5)]], []);
    model.run_at((0..200).map(|row| 0.1 * f64::from(row)).collect())
}

/// A difference equation with a hidden state, a held input that is late by 2.4 rows, and a smooth one by 3.
fn delayed_rows() -> System {
    let mut model = Model::new("delayed_rows", Timing::Discrete, 0.1);
    let (y, z) = (model.state("y", 0.3), model.hidden("z", 0.5));
    let (held, smooth) = (model.input("held", true, |t| (7.0 * t * t).sin()), model.input("smooth", false, f64::cos));
    let (y1, z1, keep) = (model.past(y, 0.3), model.past(z, 0.5), model.parameter("keep", 0.9));
    let (held, smooth) = (model.delayed(held, num(0.24)), model.delayed(smooth, num(0.3)));
    model.location("only", [(y, keep * var(y1) + var(z1) + var(held)), (z, affine(0.0, [(0.8, z1), (0.1, smooth)]))]);
    model.run(150)
}

/// A nonlinear flow with a fast state, which follows a smooth input and the time, and which the guards read.
fn stiff_valve(timing: Timing) -> System {
    let mut model = Model::new(&format!("stiff_valve_{timing:?}").to_lowercase(), timing, 0.1);
    let (level, rate) = (model.state("level", 1.0), model.state("rate", 0.2));
    let head = model.input("head", false, |t| 2.0 + (0.7 * t).sin());
    let flow = |opening: f64| {
        let push = num(opening) * var(head) + num(0.1) * var(Variables::TIME).call(Func::Sin);
        [
            (level, var(rate) - num(0.6) * var(level).call(Func::Sqrt)),
            (rate, num(1e5) * (push - var(rate) * (num(1.0) + var(level)))),
        ]
    };
    let (open, shut) = (model.location("open", flow(1.0)), model.location("shut", flow(0.1)));
    model.edge(open, shut, [vec![Inequality::new(var(rate) + var(level), Comparison::AtLeast, 2.8)]], []);
    model.edge(shut, open, [vec![is(level, Comparison::AtMost, 0.6)]], []);
    model.run(200)
}

/// The systems whose runs a change in the seventh digit does not send another way.
pub fn robust_systems() -> Vec<System> {
    let robust = every_system().into_iter().filter(|system| system.automaton.name != "chatter");
    robust.chain([Timing::Continuous, Timing::Sampled].map(stiff_spring)).collect()
}

/// A spring that turns by 0.4 radians in a period, so that its series is long even in `f32`. It is stepped off its period.
fn stiff_spring(timing: Timing) -> System {
    let mut model = Model::new("stiff_spring", timing, 0.1);
    let x = model.state("x", 1.0);
    let v = model.derivative(x, 0.0);
    let load = model.input("load", true, |t| if t < 4.0 { 1.5 } else { -2.5 });
    let [early, late] = [("early", -16.0), ("late", -9.0)]
        .map(|(name, stiffness)| model.location(name, [(v, affine(0.7, [(stiffness, x), (-0.2, v), (1.0, load)]))]));
    model.edge(early, late, [vec![is(Variables::DWELL, Comparison::AtLeast, 3.123)]], []);
    model.run_at((0..150).map(|row| 0.05 * f64::from(row)).collect())
}

/// Systems for the shortcuts of a step: affine flows stepped off their period, and edges with opposite guards.
pub fn shortcut_systems() -> Vec<System> {
    // From a third of a period, through steps that the series is too short for, to more than the longest step.
    // No row lies at exactly 1% of a period from a sampled check, where rounding would decide if it happens there.
    let lengths = [0.9, 0.3137, 0.9, 1.1, 0.4713, 2.6, 0.9, 5.3];
    let off_period = |system: System| {
        let parts = system.automaton.into_definition();
        let time = lengths
            .iter()
            .cycle()
            .take(300)
            .scan(0.0, |time, length| Some(std::mem::replace(time, *time + length * parts.period)));
        let time = time.collect();
        Model::from(parts).run_at(time)
    };
    let affine = [systems::fourth_order(), systems::sampled(), systems::timer()];
    let delayed = |build: fn() -> System| {
        let (mut model, time) = (Model::from(build().automaton.into_definition()), lengths.iter().cycle().take(100));
        let period = model.parts.period;
        model.drive(|t| 50.0 + 10.0 * (0.31 * t).sin());
        model.run_at(time.scan(0.0, |time, length| Some(std::mem::replace(time, *time + length * period))).collect())
    };
    let others =
        [undone_guards(), stiff_spring(Timing::Continuous), delayed(systems::pipe), delayed(systems::smooth_pipe)];
    affine.into_iter().map(off_period).chain(others).collect()
}

/// The guard of each second edge is the opposite of the first's, which a reset or the restart of `dwell` makes true.
fn undone_guards() -> System {
    let mut model = Model::new("undone_guards", Timing::Discrete, 1.0);
    let x = model.state("x", 0.0);
    let last = model.past(x, 0.0);
    let [rise, reset, wait, restart] = [("rise", 1.0), ("reset", 2.0), ("wait", 0.25), ("restart", 3.0)]
        .map(|(name, slope)| model.location(name, [(x, affine(slope, [(1.0, last)]))]));
    let (high, late) = (is(last, Comparison::Greater, 7.1), is(Variables::DWELL, Comparison::Greater, 3.5));
    model.edge(reset, wait, [vec![high.negated()]], []);
    model.edge(rise, reset, [vec![high]], [(last, systems::num(0.0))]);
    model.edge(restart, rise, [vec![late.negated()]], []);
    model.edge(wait, restart, [vec![late]], []);
    model.run(60)
}

/// Holds the CSV that a test bench printed against that of `simulate`. Numbers may differ by `tolerance` of their range.
pub fn assert_repeats_simulate(system: &System, printed: &str, tolerance: f64) {
    let System { automaton, scenario, .. } = system;
    let (runs, mut expected) = ([simulate(automaton, scenario, None).unwrap()], Vec::new());
    write_runs(automaton, std::slice::from_ref(scenario), &runs, &mut expected).unwrap();
    let records = |text: &[u8]| -> Vec<csv::StringRecord> {
        csv::ReaderBuilder::new().has_headers(false).from_reader(text).records().map(Result::unwrap).collect()
    };
    let (expected, found, name) = (records(&expected), records(printed.as_bytes()), &automaton.name);
    assert_eq!((&found[0], found.len()), (&expected[0], expected.len()), "{name}");
    let predicted = automaton.variables.predicted();
    for (expected, found) in expected.iter().zip(&found).skip(1) {
        assert_eq!(found[0].parse::<f64>(), expected[0].parse(), "{name}");
        assert_eq!(found[predicted.len() + 1], expected[predicted.len() + 1], "{name} at {}", &found[0]);
    }
    for column in 1..=predicted.len() {
        let numbers = |rows: &[csv::StringRecord]| rows[1..].iter().map(|row| row[column].parse().unwrap()).collect();
        let (wanted, got): (Vec<f64>, Vec<f64>) = (numbers(&expected), numbers(&found));
        let error =
            wanted.iter().zip(&got).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap() / range_of(&wanted);
        println!("{name} {} {error:.1e}", &found[0][column]);
        assert!(error <= tolerance, "{} of {name} is off by {error}", &found[0][column]);
    }
}

/// The system with a model that states this share of each measured signal's range as its noise.
pub fn with_noise(mut system: System, noise: f64) -> System {
    let accuracy = |signal| Accuracy {
        signal,
        noise: noise * range(&system.automaton, signal),
        tolerance: 0.0,
        free_run: None,
        deviation: 0.0,
    };
    let mut parts = system.automaton.clone().into_definition();
    parts.accuracy = parts.variables.measured().into_iter().map(accuracy).collect();
    system.automaton = Automaton::new(parts).unwrap();
    system
}

/// A system for a tracker to follow, with uniform noise whose standard deviation is this share of each signal's range.
pub struct Tracked {
    pub system: System,
    noise: f64,
}

impl Tracked {
    /// Clean systems of every timing, and noisy ones.
    pub fn all() -> Vec<Self> {
        let clean = [
            systems::ball,
            systems::thermostat,
            systems::sampled,
            systems::timer,
            systems::nonlinear,
            systems::gauge,
            systems::piecewise_arx,
            systems::difference_ball,
            systems::static_map,
            systems::radiator,
            systems::pipe,
            systems::stiff,
            delayed_rows,
        ];
        let noisy = [systems::ball, systems::thermostat, systems::no_edges, systems::radiator];
        let each = clean.map(|build| (build, 0.0)).into_iter().chain(noisy.map(|build| (build, 0.01)));
        each.map(|(build, noise)| Self { system: with_noise(build(), noise), noise }).collect()
    }

    /// Runs a driver on a file with a line for each row: the time since the last, the inputs and the measurements.
    ///
    /// For each, the driver prints the location and the signals that it predicts for a row with these inputs, before
    /// it follows that row.
    pub fn assert_followed(&self, driver: &mut Command, folder: &Path) {
        let System { automaton, truth, states, .. } = &self.system;
        let (mut random, mut rows) = (ChaCha8Rng::seed_from_u64(1), String::new());
        for row in JOINS..truth.rows() {
            write!(rows, "{:?}", truth.time()[row] - truth.time()[row - 1]).unwrap();
            automaton.variables.inputs().iter().for_each(|id| write!(rows, " {:?}", truth.column(*id)[row]).unwrap());
            for Accuracy { signal, noise, .. } in &automaton.accuracy {
                let measured = truth.column(*signal)[row] + noise * 3.0_f64.sqrt() * random.random_range(-1.0..1.0);
                write!(rows, " {:?}", if row % 17 == 0 { f64::NAN } else { measured }).unwrap();
            }
            rows.push('\n');
        }
        std::fs::write(folder.join("rows.txt"), rows).unwrap();
        let printed = output_of(driver.stdin(std::fs::File::open(folder.join("rows.txt")).unwrap()));
        assert_eq!(printed.lines().count(), truth.rows() - JOINS);

        let (mut errors, mut misplaced) = (Vec::new(), 0);
        for (line, row) in printed.lines().zip(JOINS..).skip(SETTLES) {
            let numbers: Vec<f64> = line.split_whitespace().map(|word| word.parse().unwrap()).collect();
            misplaced += usize::from(numbers[0] as usize != states[row - 1].location.0);
            let predicted = automaton.variables.measured().into_iter().zip(&numbers[1..]);
            errors.extend(predicted.map(|(id, value)| (value - truth.column(id)[row]).abs() / range(automaton, id)));
        }
        errors.sort_by(f64::total_cmp);
        // A prediction holds a smooth input still. With noise, it must beat the measurement of the row itself.
        let (typical, allowed) = (errors[errors.len() * 9 / 10], self.noise.max(1e-3));
        let name = format!("{} with noise {}", automaton.name, self.noise);
        println!("{name}: {typical:.1e}, {misplaced} wrong locations");
        assert!(typical < allowed, "{name} is off by {typical}");
        assert!(misplaced as f64 <= 5.0 * self.noise * truth.rows() as f64, "{name}: {misplaced} wrong locations");
    }
}

fn range(automaton: &Automaton, id: modeforge::expr::VarId) -> f64 {
    automaton.seen(id).map(|seen| seen.high - seen.low).unwrap()
}
