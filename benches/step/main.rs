//! Times the generated Rust `step` against hand-written ones for the same models, and the simulator on those models.

#[allow(dead_code)]
#[path = "../../tests/suite/systems.rs"]
mod systems;

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use modeforge::export::{Options, Target, export};
use modeforge::simulate::{Estimator, Simulator};

/// The least of this many timings is the one that other processes disturbed least.
const REPEATS: usize = 200;

fn nanoseconds(mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e9
    };
    (0..REPEATS).map(time).fold(f64::MAX, f64::min)
}

fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    println!("{:16} {:>14} {:>14}", "model", "simulator/row", "warm-up of 20");
    for systems::System { automaton, truth, states, .. } in systems::all() {
        let rust = export(&automaton, Target::Rust, &Options::default(), "")?.remove(0);
        std::fs::write(folder.path().join(format!("{}.rs", automaton.name)), rust.bytes)?;
        let last = truth.rows() - 1;
        let run = nanoseconds(|| {
            black_box(Simulator::new(&automaton).advance(&mut states[0].clone(), &truth, 0, last, |_, _| ()).is_ok());
        });
        let mut estimator = Estimator::new(&automaton);
        let warmup = nanoseconds(|| drop(black_box(estimator.estimate(&truth, 0..systems::WARMUP, None))));
        println!("{:16} {:11.0} ns {:11.0} µs", automaton.name, run / last as f64, warmup / 1e3);
    }
    std::fs::write(folder.path().join("race.rs"), include_str!("race.rs"))?;
    let built = Command::new("rustc")
        .args(["--edition=2024", "-O", "-Ccodegen-units=1", "race.rs"])
        .current_dir(&folder)
        .status()?;
    anyhow::ensure!(built.success() && Command::new(folder.path().join("race")).status()?.success(), "the race failed");
    Ok(())
}
