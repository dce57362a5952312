//! Simulated recordings, the flaws that sensors add to them, and what the learner makes of them.

use std::path::Path;

use modeforge::learn::Learned;
use modeforge::model::{ModeId, Variables};
use modeforge::simulate::simulate;
use modeforge::trace::Layout;
use modeforge::{Automaton, Result, Spec, Trace};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::systems::{Model, WARMUP};

/// If this variable names a folder, each test leaves its last spec and traces there, for `modeforge learn`.
const KEEP: &str = "MODEFORGE_KEEP";

/// Samples by name, which any spec or model with those names can read.
#[derive(Clone)]
pub struct Recording {
    pub time: Vec<f64>,
    /// States and outputs.
    pub measured: Vec<(String, Vec<f64>)>,
    pub inputs: Vec<(String, Vec<f64>)>,
    /// The true mode of each row. Empty if no automaton made the rows.
    pub modes: Vec<Option<ModeId>>,
}

impl Model {
    /// A run at these times, with the first states and derivatives at `start`.
    pub fn record_at(&mut self, start: &[f64], time: Vec<f64>) -> Result<Recording> {
        for (id, value) in self.parts.variables.memory().into_iter().zip(start) {
            self.parts.start.values[id.0] = *value;
        }
        let (automaton, scenario) = self.blank(time.clone());
        let (run, variables) = (simulate(&automaton, &scenario, None)?, &automaton.variables);
        let named = |ids: Vec<_>, trace: &Trace| {
            ids.into_iter().map(|id| (variables[id].name.clone(), trace.column(id).to_vec())).collect()
        };
        let (measured, inputs) = (named(variables.predicted(), &run.trace), named(variables.inputs(), &scenario));
        Ok(Recording { time, measured, inputs, modes: run.modes })
    }

    /// The same for some rows, one period apart.
    pub fn record(&mut self, start: &[f64], rows: usize) -> Recording {
        self.record_at(start, even(rows, self.parts.period)).unwrap()
    }
}

impl Recording {
    /// One state, `x`, at whole times.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<f64> = samples.into_iter().collect();
        let time = even(samples.len(), 1.0);
        Self { time, measured: vec![("x".into(), samples)], inputs: Vec::new(), modes: Vec::new() }
    }

    fn signals(&self) -> impl Iterator<Item = &(String, Vec<f64>)> {
        self.measured.iter().chain(&self.inputs)
    }

    /// The signals that `variables` has.
    pub fn trace(&self, variables: &Variables) -> Trace {
        let known = self.signals().filter(|(name, _)| variables.find(name).is_some());
        let signals = known.map(|(name, samples)| (name.as_str(), samples.clone()));
        Trace::new("trace.csv", variables, self.time.clone(), signals).unwrap()
    }

    /// With each measured sample changed by a function of it and its signal's range.
    pub fn distorted(mut self, mut change: impl FnMut(f64, f64) -> f64) -> Self {
        for (_, samples) in &mut self.measured {
            let range = range(samples);
            samples.iter_mut().for_each(|sample| *sample = change(*sample, range));
        }
        self
    }

    /// With white noise whose standard deviation is this share of each signal's range.
    pub fn noisy(self, share: f64, random: &mut ChaCha8Rng) -> Self {
        self.distorted(|sample, range| sample + share * range * normal(random))
    }

    /// The mean error of a free run after the warm-up, as a share of the range, for the worst signal.
    ///
    /// It is infinite if the run diverges.
    pub fn error(&self, automaton: &Automaton) -> f64 {
        let Ok(run) = simulate(automaton, &self.trace(&automaton.variables), Some(WARMUP)) else {
            return f64::INFINITY;
        };
        let errors = self.measured.iter().map(|(name, truth)| {
            let found = run.trace.column(automaton.variables.find(name).unwrap());
            let total: f64 = truth.iter().zip(found).skip(WARMUP).map(|(a, b)| (a - b).abs()).sum();
            total / (truth.len() - WARMUP) as f64 / range(truth)
        });
        errors.max_by(f64::total_cmp).unwrap()
    }

    /// Writes it as CSV.
    pub fn save(&self, path: &Path) {
        let mut out = csv::Writer::from_path(path).unwrap();
        out.write_record(["t"].into_iter().chain(self.signals().map(|(name, _)| name.as_str()))).unwrap();
        for (row, time) in self.time.iter().enumerate() {
            let cells = [time].into_iter().chain(self.signals().map(|(_, samples)| &samples[row]));
            out.write_record(cells.map(|cell| format!("{cell:?}"))).unwrap();
        }
    }
}

/// Learns with a spec or, if that is empty, with every measured signal as a state of unknown order.
pub fn try_learn(spec: &str, recordings: &[Recording]) -> Result<Learned> {
    keep(spec, recordings);
    let spec = if spec.is_empty() {
        let names: Vec<String> = recordings[0].measured.iter().map(|(name, _)| name.clone()).collect();
        Spec::assume(Layout::default(), &names)?
    } else {
        Spec::parse(spec, "spec.phi")?
    };
    let traces: Vec<Trace> = recordings.iter().map(|recording| recording.trace(&spec.variables)).collect();
    modeforge::learn::learn(&spec, &traces, &|_| {})
}

/// The same where learning must succeed. It prints the result, which a failing test then shows.
pub fn learn(spec: &str, recordings: &[Recording]) -> Learned {
    let learned = try_learn(spec, recordings).unwrap();
    println!("{}\n{}", learned.automaton, learned.findings);
    learned
}

fn keep(spec: &str, recordings: &[Recording]) {
    let Some(root) = std::env::var_os(KEEP) else { return };
    let thread = std::thread::current();
    let folder = Path::new(&root).join(thread.name().and_then(|name| name.rsplit(':').next()).unwrap_or("unnamed"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("spec.phi"), spec).unwrap();
    for (index, recording) in recordings.iter().enumerate() {
        recording.save(&folder.join(format!("trace{index}.csv")));
    }
}

/// Times from 0 on, one period apart.
pub fn even(rows: usize, period: f64) -> Vec<f64> {
    (0..rows).map(|row| row as f64 * period).collect()
}

/// The range of some samples, or 1 if they are all the same.
pub fn range(samples: &[f64]) -> f64 {
    let range = samples.iter().copied().fold(f64::MIN, f64::max) - samples.iter().copied().fold(f64::MAX, f64::min);
    if range > 0.0 { range } else { 1.0 }
}

pub fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// A standard normal number, by the method of Box and Muller.
pub fn normal(random: &mut ChaCha8Rng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * random.random::<f64>()).cos()
}
