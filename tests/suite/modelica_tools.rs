//! The Modelica export and import against OpenModelica.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use modeforge::expr::Parameter;
use modeforge::import::import;
use modeforge::learn::learn;
use modeforge::model::{Role, Timing};
use modeforge::simulate::simulate;
use modeforge::{Automaton, Spec, Trace, trace};

use crate::interchange::{free_run, mean_error, model_path, physical};
use crate::modelica::{HAND_WRITTEN, bench, component, pitfalls};
use crate::systems::{self, WARMUP};

/// The mean error over the range that an export may have.
const LIMIT: f64 = 1e-3;

/// The columns of a result file.
struct Results(HashMap<String, Vec<f64>>);

/// Simulates the model `name` of `text` in `folder`, which then holds `result.csv`.
fn omc(folder: &Path, text: &str, name: &str) -> Results {
    std::fs::write(folder.join("model.mo"), text).unwrap();
    let script = format!(
        r#"loadFile("model.mo"); getErrorString();
           simulate({name}, outputFormat="csv", fileNamePrefix="run", simflags="-alarm=120 -r=result.csv"); getErrorString();"#
    );
    std::fs::write(folder.join("run.mos"), script).unwrap();
    // Without CC, conda-forge's omc looks for the compiler of the machine that built it.
    let output = Command::new("omc")
        .arg("run.mos")
        .env("CC", "cc")
        .current_dir(folder)
        .output()
        .expect("omc must be on the path");
    // omc exits with 0 whatever happens.
    let log = String::from_utf8_lossy(&output.stdout);
    assert!(log.contains("The simulation finished successfully") && !log.contains("Error"), "{name}: {log}");
    let mut reader = csv::Reader::from_path(folder.join("result.csv")).unwrap();
    let names: Vec<_> = reader.headers().unwrap().iter().map(str::to_owned).collect();
    let rows: Vec<Vec<f64>> = reader.deserialize().collect::<Result<_, _>>().unwrap();
    Results(
        names
            .into_iter()
            .enumerate()
            .map(|(index, name)| (name, rows.iter().map(|row| row[index]).collect()))
            .collect(),
    )
}

fn run(text: &str, name: &str) -> Results {
    omc(tempfile::tempdir().unwrap().path(), text, name)
}

impl Results {
    /// A signal at some times, just before or just after any event at them.
    fn at(&self, name: &str, times: &[f64], after: bool) -> Vec<f64> {
        let (time, values) = (&self.0["time"], self.0.get(name).unwrap_or_else(|| panic!("no column {name}")));
        let nudge = 1e-9 * (times[times.len() - 1] - times[0]) * if after { 1.0 } else { -1.0 };
        let sample = |t: &f64| {
            let next = time.partition_point(|instant| *instant < t + nudge).clamp(1, time.len() - 1);
            let share = ((t - time[next - 1]) / (time[next] - time[next - 1])).clamp(0.0, 1.0);
            if share.is_nan() { values[next] } else { values[next - 1] + share * (values[next] - values[next - 1]) }
        };
        times.iter().map(sample).collect()
    }

    /// Checks each state and output from row `first` on. In the results, their names begin with `prefix`.
    fn assert_matches(&self, automaton: &Automaton, expected: &Trace, first: usize, prefix: &str) {
        for id in automaton.variables.measured() {
            let name = format!("{prefix}{}", automaton.variables[id].name);
            let name = if name != "time" && self.0.contains_key(&name) { name } else { format!("{name}_2") };
            // A row shows the states that led into it, and what is computed from its own inputs.
            let is_computed = automaton.timing == Timing::Discrete || automaton.variables[id].role == Role::Output;
            let found = self.at(&name, &expected.time()[first..], is_computed);
            let error = mean_error(&expected.column(id)[first..], &found);
            println!("{} {name} {error:.1e}", automaton.name);
            assert!(error < LIMIT, "{}: {name} is off by {error:e}", automaton.name);
        }
    }
}

#[test]
fn the_test_bench_of_each_system_repeats_simulate() {
    for system in systems::all().into_iter().chain(physical()) {
        let expected = simulate(&system.automaton, &system.scenario, None).unwrap().trace;
        run(&bench(&system), "Bench").assert_matches(&system.automaton, &expected, WARMUP, "");
    }
}

#[test]
fn exports_of_each_timing_are_components_of_one_larger_model() {
    let parts =
        [systems::ball(), systems::slow_controller(), systems::difference_ball()].map(|system| system.automaton);
    let mut expected = parts.clone().map(Automaton::into_definition);
    expected[0].start.values[2] = 2.0;
    let whole = "model Whole
          ball a(h_start = 2); slow_controller b; difference_ball c;
          thermostat d(setpoint = b.x, outside = 5 + a.h);
          annotation(experiment(StopTime = 3, Interval = 0.01, Tolerance = 1e-9));
        end Whole;";
    let text = parts.iter().chain([&systems::thermostat().automaton]).map(component).collect::<String>() + whole;
    let results = run(&text, "Whole");
    for (mut parts, prefix) in expected.into_iter().zip(["a.", "b.", "c."]) {
        parts.horizon = 2.8;
        let automaton = Automaton::new(parts).unwrap();
        results.assert_matches(&automaton, &free_run(&automaton), 0, prefix);
    }
    let temperature = &results.0["d.temp"];
    assert!(temperature.iter().any(|value| *value != temperature[0]));
}

#[test]
fn a_component_delays_its_inputs_and_takes_new_values() {
    let (mut pipe, smooth) = (systems::pipe(), systems::smooth_pipe());
    let whole = "model Whole
          Real steps = mod(floor(time/6.5), 5);
          pipe a(transport = 2.2, valve = if steps < 0.5 then 0.2 elseif steps < 1.5 then 1 elseif steps < 2.5 then 0
                                          elseif steps < 3.5 then 0.6 else 0.9);
          smooth_pipe b(inlet = 50 + 10*sin(0.31*time) + 3*cos(0.83*time));
          annotation(experiment(StopTime = 100, Interval = 0.05, Tolerance = 1e-9));
        end Whole;";
    let results = run(&(component(&pipe.automaton) + &component(&smooth.automaton) + whole), "Whole");
    let mut definition = pipe.automaton.into_definition();
    definition.set_parameters(&[Parameter::new("transport", 2.2).into()]);
    pipe.automaton = Automaton::new(definition).unwrap();
    for (systems::System { automaton, truth, .. }, prefix) in [(pipe, "a."), (smooth, "b.")] {
        let inputs = automaton.variables.inputs();
        let cell = |id, row| if inputs.contains(&id) { truth.column(id)[row] } else { f64::NAN };
        let expected = simulate(&automaton, &systems::tabulate(&automaton, truth.time(), cell), None).unwrap().trace;
        results.assert_matches(&automaton, &expected, 0, prefix);
    }
}

#[test]
fn openmodelica_has_the_values_that_the_import_is_held_to() {
    let cases = pitfalls();
    let (mut text, mut parts) = (String::new(), String::new());
    for (index, (model, ..)) in cases.iter().enumerate() {
        text += &model.replace("model M ", &format!("model M{index} ")).replace("end M;", &format!("end M{index};"));
        parts += &format!("M{index} m{index};");
    }
    text += &format!("model Whole {parts} annotation(experiment(StopTime = 2, Tolerance = 1e-10)); end Whole;");
    let results = run(&text, "Whole");
    for (index, (model, name, expected)) in cases.iter().enumerate() {
        let found = results.0[&format!("m{index}.{name}")].last().unwrap();
        assert!((found - expected).abs() < 1e-6, "{found} for {expected} in {model}");
    }
}

#[test]
fn a_held_input_that_steps_onto_a_threshold_switches() {
    use modeforge::model::Comparison::{AtLeast, AtMost};
    let mut model = systems::Model::new("valve", Timing::Continuous, 0.1);
    let x = model.state("x", 0.0);
    let open = model.input("open", true, |t| (t / 2.45).floor() % 2.0);
    let (shut, flowing) =
        (model.location("shut", [(x, systems::num(-0.5))]), model.location("flowing", [(x, systems::num(1.0))]));
    model.edge(shut, flowing, [vec![systems::is(open, AtLeast, 1.0)]], []);
    model.edge(flowing, shut, [vec![systems::is(open, AtMost, 0.0)]], []);
    let system = model.run(100);
    run(&bench(&system), "Bench").assert_matches(&system.automaton, &system.truth, WARMUP, "");
}

#[test]
fn imports_of_hand_written_models_run_as_in_openmodelica() {
    for name in HAND_WRITTEN {
        let path = model_path(&format!("{name}.mo"));
        let automaton = import(&path).unwrap();
        run(&std::fs::read_to_string(path).unwrap(), name).assert_matches(
            &automaton,
            &hand_written_run(&automaton),
            1,
            "",
        );
    }
}

#[test]
fn a_model_learned_from_a_result_file_runs_as_the_model_that_wrote_it() {
    let specs = [("Ball", "state h, v\nflow h', v' in matrix"), ("Room", "state T\nflow T' in matrix")];
    for (name, spec) in specs {
        let (folder, spec) = (tempfile::tempdir().unwrap(), Spec::parse(spec, "spec.phi").unwrap());
        let original = omc(folder.path(), &std::fs::read_to_string(model_path(&format!("{name}.mo"))).unwrap(), name);
        let traces = trace::read(&folder.path().join("result.csv"), &spec.layout, &spec.variables).unwrap();
        let automaton = learn(&spec, &traces, &|_| {}).unwrap().automaton;
        let again = run(&component(&automaton), "Bench");
        let times: Vec<_> =
            (1..500).map(|row| traces[0].time()[0] + automaton.horizon * f64::from(row) / 500.0).collect();
        for state in automaton.variables.predicted().into_iter().map(|id| &automaton.variables[id].name) {
            let error = mean_error(&original.at(state, &times, false), &again.at(state, &times, false));
            println!("{name} {state} {error:.1e}");
            assert!(error < LIMIT, "{state} is off by {error:e} in\n{automaton}");
        }
    }
}

/// A run with more rows than a sampled model has periods.
fn hand_written_run(automaton: &Automaton) -> Trace {
    let time: Vec<_> =
        (0..=400).map(|row| automaton.start.values[0] + automaton.horizon * f64::from(row) / 400.0).collect();
    simulate(automaton, &systems::tabulate(automaton, &time, |_, _| f64::NAN), None).unwrap().trace
}
