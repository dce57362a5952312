//! Times the library's public calls on a small and a large input: `cargo bench --bench library [-- WORD]`.
//!
//! With a word, it times only the calls whose names hold it.

#![allow(dead_code, reason = "the tests use the rest of their modules")]

#[path = "../../tests/suite/recording.rs"]
mod recording;
#[path = "../../tests/suite/systems.rs"]
mod systems;

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use modeforge::export::{Options, Target, export};
use modeforge::import::{from_modelica, from_spaceex};
use modeforge::learn::learn;
use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::Timing;
use modeforge::report::report;
use modeforge::results::write_runs;
use modeforge::simulate::simulate;
use modeforge::{Automaton, Spec, Trace, check, trace};
use recording::{Recording, seeded};
use systems::{Model, WARMUP, affine, is};

const ROWS: [usize; 2] = [2_000, 200_000];
const MODES: [usize; 2] = [2, 200];
/// The noise's standard deviation, as a share of the range.
const NOISE: f64 = 0.01;
const DOMAINS: [(&str, &str); 3] = [
    ("linear", "linear { 1, x, x^2, u }"),
    ("matrix", "matrix"),
    ("symbolic", "symbolic(x, u) { +, -, *, /, sqrt, sin }"),
];
/// A call is repeated for this long, and its quickest run is the one that other processes disturbed least.
const PATIENCE: Duration = Duration::from_secs(1);

/// A heater that cycles through an even number of modes, with a switch about every 100 rows.
fn heater(modes: usize) -> Model {
    let mut model = Model::new("heater", Timing::Continuous, 0.04);
    let x = model.state("x", 18.3);
    let u = model.input("u", false, |t| (0.37 * t).sin());
    let flow =
        |mode: usize| affine([7.9, 2.7][mode % 2] + 1e-3 * mode as f64, [([-0.31, -0.19][mode % 2], x), (0.4, u)]);
    let ring: Vec<_> = (0..modes).map(|mode| model.location(&format!("m{mode}"), [(x, flow(mode))])).collect();
    for (index, from) in ring.iter().enumerate() {
        let guard = if index % 2 == 0 { is(x, AtLeast, 22.4) } else { is(x, AtMost, 17.6) };
        model.edge(*from, ring[(index + 1) % modes], [vec![guard]], []);
    }
    model
}

fn spec(domain: &str) -> Result<Spec> {
    Ok(Spec::parse(&format!("time t\nstate x\ninput u\nflow x' in {domain}\n"), "spec.phi")?)
}

/// Prints a row of the table: the least time of `call` on each input.
fn time<I, T>(name: &str, inputs: &[I], call: impl Fn(&I) -> Result<T>) -> Result<()> {
    // Cargo passes `--bench` too.
    if std::env::args().skip(1).any(|word| !word.starts_with('-') && !name.contains(&word)) {
        return Ok(());
    }
    print!("| {name} |");
    for input in inputs {
        let (began, mut least) = (Instant::now(), Duration::MAX);
        while began.elapsed() < PATIENCE {
            let start = Instant::now();
            black_box(call(input)?);
            least = least.min(start.elapsed());
        }
        print!(" {least:.2?} |");
    }
    println!();
    Ok(())
}

fn time_learning(clean: &[Recording; 2]) -> Result<()> {
    let noisy = clean.clone().map(|recording| recording.noisy(NOISE, &mut seeded(1)));
    for (method, domain) in DOMAINS {
        let spec = spec(domain)?;
        for (data, recordings) in [("clean", clean), ("noisy", &noisy)] {
            let traces = recordings.each_ref().map(|recording| [recording.trace(&spec.variables)]);
            time(&format!("`learn`, {method}, {data}"), &traces, |traces| {
                let modes = learn(&spec, traces, &|_| {})?.automaton.modes.len();
                ensure!(modes == 2, "{method} found {modes} modes in {data} data");
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn time_traces() -> Result<()> {
    println!("| Call | {} rows | {} rows |\n|---|---|---|", ROWS[0], ROWS[1]);
    let (recordings, automaton) = (ROWS.map(|rows| heater(2).record(&[], rows)), heater(2).run(ROWS[0]).automaton);
    let folder = tempfile::tempdir()?;
    let paths = ROWS.map(|rows| folder.path().join(format!("{rows}.csv")));
    recordings.iter().zip(&paths).for_each(|(recording, path)| recording.save(path));
    time("`trace::read`", &paths, |path| Ok(trace::read(path, &automaton.layout, &automaton.variables)?))?;
    time_learning(&recordings)?;

    let traces = recordings.each_ref().map(|recording| [recording.trace(&automaton.variables)]);
    let run = |[trace]: &[Trace; 1]| Ok(simulate(&automaton, trace, Some(WARMUP))?);
    time("`simulate`", &traces, run)?;
    let runs = traces.iter().map(|trace| Ok((trace, [run(trace)?]))).collect::<Result<Vec<_>>>()?;
    time("`write_runs`", &runs, |(trace, run)| Ok(write_runs(&automaton, *trace, run, &mut std::io::sink())?))?;
    let options = check::Options::default();
    time("`check`", &traces, |traces| Ok(check::check(&automaton, traces, &options)?))?;
    time("`report`", &traces, |traces| Ok(report(&automaton, traces, &options)?))
}

fn time_models() -> Result<()> {
    println!("\n| Call | {} modes | {} modes |\n|---|---|---|", MODES[0], MODES[1]);
    // The run passes through every location, and so gives the ranges that a learned model has.
    let automata = MODES.map(|modes| heater(modes).run(200 * modes).automaton);
    time("`to_json`", &automata, |automaton| Ok(automaton.to_json()))?;
    let saved = automata.each_ref().map(Automaton::to_json);
    time("`from_json`", &saved, |text| Ok(Automaton::from_json(text, "model.json")?))?;
    let files = |automaton: &Automaton, target| Ok(export(automaton, target, &Options::default(), "Heater")?);
    for target in [Target::SpaceEx, Target::Modelica, Target::Rust, Target::C, Target::Dot, Target::Fmu] {
        time(&format!("`export` to {}", target.name()), &automata, |automaton| files(automaton, target))?;
    }
    let texts = |target| -> Result<Vec<Vec<String>>> {
        let text = |file: modeforge::export::File| Ok(String::from_utf8(file.bytes)?);
        automata.iter().map(|automaton| files(automaton, target)?.into_iter().map(text).collect()).collect()
    };
    time("`from_modelica`", &texts(Target::Modelica)?, |texts| Ok(from_modelica(&texts[0], "Heater.mo")?))?;
    time("`from_spaceex`", &texts(Target::SpaceEx)?, |texts| Ok(from_spaceex(&texts[0], "a.xml", &texts[1], "a.cfg")?))
}

fn main() -> Result<()> {
    time_traces()?;
    time_models()
}
