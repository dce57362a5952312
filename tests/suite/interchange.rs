//! What the tests of the Modelica and SpaceEx exports and imports share.

use std::path::{Path, PathBuf};

use modeforge::export::{Options, Target, export};
use modeforge::expr::{Expr, Parameter};
use modeforge::model::Comparison::{AtLeast, AtMost, Less};
use modeforge::model::{Inequality, Role, Timing};
use modeforge::simulate::simulate;
use modeforge::{Automaton, Trace};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::systems::{self, System, is, num, tabulate, var};

/// The systems with parameters, hidden states and dead times, under each timing and with awkward names.
pub fn physical() -> Vec<System> {
    systems::physical().into_iter().chain([scanned_pipe(), hidden_steps(), awkward_parameters()]).collect()
}

/// A controller that scans a delayed input.
fn scanned_pipe() -> System {
    let mut model = systems::Model::new("scanned_pipe", Timing::Sampled, 0.5);
    let x = model.state("x", 0.0);
    let u = model.input("u", true, |t| [0.2, 1.0, 0.0, 0.6][(t / 3.5) as usize % 4]);
    let (late, whole_rows) = (model.delayed(u, num(1.3)), model.delayed(u, num(1.0)));
    let (on, off) = (model.location("on", [(x, var(whole_rows) - var(x))]), model.location("off", [(x, -var(late))]));
    model.edge(on, off, [vec![is(late, AtLeast, 0.5)]], []);
    model.edge(off, on, [vec![is(late, Less, 0.5)]], []);
    model.run(80)
}

/// Difference equations with a hidden state.
fn hidden_steps() -> System {
    let mut model = systems::Model::new("hidden_steps", Timing::Discrete, 0.5);
    let (y, z) = (model.state("y", 1.0), model.hidden("z", 0.5));
    let u = model.input("u", true, |t| (0.7 * t).sin());
    let (y1, z1, pole) = (model.past(y, 1.0), model.past(z, 0.5), model.parameter("pole", 0.8));
    model.location("only", [(y, num(0.5) * var(y1) + var(z1)), (z, pole * var(z1) + var(u))]);
    model.run(80)
}

/// Names that a target reserves or has no letters for, with bounds, and a hidden output.
fn awkward_parameters() -> System {
    let mut model = systems::Model::new("awkward_parameters", Timing::Continuous, 0.05);
    let (x, core) = (model.state("x", 0.0), model.hidden("end", 0.0));
    let spread = model.signal("spread", "spread", Role::Output, 0.0);
    let [rate, high, low] =
        [("τ", 0.7), ("period", 1.0), ("floor_", -0.5)].map(|(name, value)| model.parameter(name, value));
    let flow =
        |drive: f64| [(x, var(core)), (core, (num(drive) - var(core)) / rate.clone()), (spread, var(x) - var(core))];
    let (up, down) = (model.location("up", flow(1.0)), model.location("down", flow(-1.0)));
    let against = |limit: Expr, comparison| [vec![Inequality::new(var(x) - limit, comparison, 0.0)]];
    model.edge(up, down, against(high, AtLeast), []);
    model.edge(down, up, against(low, AtMost), []);
    let system = model.run(300);
    let mut definition = system.automaton.into_definition();
    let bounded = Parameter { low: 0.1, high: 2.0, ..Parameter::new("τ", 0.7) };
    definition.set_parameters(&[bounded.into(), Parameter { fixed: true, ..Parameter::new("period", 1.0) }.into()]);
    definition.variables.set_column(spread, None);
    let automaton = Automaton::new(definition).unwrap();
    let [truth, scenario] = [system.truth, system.scenario]
        .map(|trace| tabulate(&automaton, trace.time(), |id, row| trace.column(id)[row]));
    System { automaton, truth, scenario, states: system.states }
}

/// Checks that an import has the parameters, the hidden signals and the dead times of the model that was exported.
pub fn assert_keeps_names(original: &Automaton, imported: &Automaton) {
    assert!(imported.parameters.starts_with(&original.parameters), "{:?}", imported.parameters);
    let hidden = |of: &Automaton| {
        let is_hidden = |role| matches!(role, Role::State | Role::Output | Role::Delayed { .. });
        let ids = of.variables.with_role(is_hidden).into_iter().filter(|id| of.variables[*id].column.is_none());
        ids.map(|id| of.variables[id].name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(hidden(imported), hidden(original));
}

/// The text of each exported file.
pub fn texts(automaton: &Automaton, target: Target, options: &Options) -> Vec<String> {
    let files =
        export(automaton, target, options, "Bench").unwrap_or_else(|fault| panic!("{}: {fault}", automaton.name));
    files.into_iter().map(|file| String::from_utf8(file.bytes).unwrap()).collect()
}

/// A hand-written model.
pub fn model_path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models").join(file)
}

/// `text` with its first `old` replaced.
pub fn edited(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "no {old:?} in\n{text}");
    text.replacen(old, new, 1)
}

/// Gives `read` damaged copies of `text`, in which a word or two are replaced. It must not panic.
///
/// Returns how many it accepted and how many it refused.
pub fn damage(text: &str, read: impl Fn(&str) -> modeforge::Result<Automaton>) -> [usize; 2] {
    let copies = std::env::var("DAMAGED_COPIES").map_or(150, |count| count.parse().unwrap());
    let (mut random, mut counts) = (ChaCha8Rng::seed_from_u64(3), [0; 2]);
    let bounds: Vec<_> = text
        .match_indices(|c: char| !c.is_alphanumeric() && c != '_')
        .flat_map(|(at, sign)| [at, at + sign.len()])
        .collect();
    let words: Vec<_> = bounds.windows(2).map(|pair| &text[pair[0]..pair[1]]).filter(|word| !word.is_empty()).collect();
    for _ in 0..copies {
        let mut copy = words.clone();
        for _ in 0..random.random_range(1..3) {
            let at = random.random_range(0..copy.len());
            let is_alike =
                |other: &&&str| other.starts_with(char::is_alphanumeric) == copy[at].starts_with(char::is_alphanumeric);
            let alike: Vec<_> = words.iter().filter(is_alike).chain(&["", "0", "é", "1e308"]).collect();
            copy[at] = alike[random.random_range(0..alike.len())];
        }
        let copy = [&text[..bounds[0]], &copy.concat()].concat();
        counts[usize::from(read(&copy).map_err(|fault| fault.to_string()).is_err())] += 1;
    }
    counts
}

/// The mean difference between two signals, over the range of the first.
pub fn mean_error(expected: &[f64], found: &[f64]) -> f64 {
    assert_eq!(expected.len(), found.len());
    let range = expected.iter().copied().fold(f64::MIN, f64::max) - expected.iter().copied().fold(f64::MAX, f64::min);
    let total: f64 = expected.iter().zip(found).map(|(a, b)| (a - b).abs()).sum();
    total / expected.len() as f64 / if range > 0.0 { range } else { 1.0 }
}

/// The run of an automaton without inputs from its own start, with a row for each period of its horizon.
pub fn free_run(automaton: &Automaton) -> Trace {
    let rows = (automaton.horizon / automaton.period).round() as usize;
    let time: Vec<_> = (0..=rows).map(|row| automaton.start.values[0] + row as f64 * automaton.period).collect();
    simulate(automaton, &tabulate(automaton, &time, |_, _| f64::NAN), None).unwrap().trace
}

/// The samples of the signal in a column.
pub fn column<'a>(automaton: &Automaton, trace: &'a Trace, column: &str) -> &'a [f64] {
    let found = automaton.variables.iter().find(|(_, variable)| variable.column.as_deref() == Some(column));
    trace.column(found.unwrap_or_else(|| panic!("{} has no column {column:?}", automaton.name)).0)
}

/// Checks that an import repeats a system's run, from its own start and from the first `warmup` rows.
pub fn assert_runs_alike(system: &System, imported: &Automaton, warmup: usize) {
    let original = &system.automaton;
    let cell = |id, row: usize| {
        let is_given = row < warmup || imported.variables.inputs().contains(&id);
        let samples = column(original, &system.truth, imported.variables[id].column.as_ref().unwrap());
        if is_given { samples[row] } else { f64::NAN }
    };
    let run = simulate(imported, &tabulate(imported, system.truth.time(), cell), None).unwrap();
    for id in original.variables.measured() {
        let name = original.variables[id].column.as_ref().unwrap();
        let error = mean_error(system.truth.column(id), column(imported, &run.trace, name));
        assert!(error < 2e-4, "{}: {name} is off by {error:e} in\n{imported}", original.name);
    }
}
