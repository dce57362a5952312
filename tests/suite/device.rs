//! Generated Rust and C as a device uses them: with bad time steps, for a long time, and with a faulty sensor.

use modeforge::Automaton;
use modeforge::export::{Float, Options, Target, export};
use modeforge::expr::Func;
use modeforge::model::{Accuracy, Comparison, Role, Timing, Variables};

use crate::generated::with_noise;
use crate::recording::{normal, seeded};
use crate::scripted::{LANGUAGES, Line, Program, Script};
use crate::systems::{self, Model, System, affine, is, num, var};

const YEAR: f64 = 365.0 * 86_400.0;

fn each_build() -> impl Iterator<Item = (Target, Float)> {
    LANGUAGES.iter().flat_map(|language| [Float::F64, Float::F32].map(|float| (*language, float)))
}

fn rms(errors: impl Iterator<Item = f64>) -> f64 {
    let squares: Vec<_> = errors.map(|error| error * error).collect();
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}

fn refusal(model: &Model, float: Float) -> String {
    let options = Options { float, ..Options::default() };
    export(&model.blank(vec![0.0]).0, Target::C, &options, "plant").unwrap_err().to_string()
}

#[test]
fn a_step_that_is_negative_or_not_finite_is_refused_and_changes_nothing() {
    let each = [systems::fourth_order, systems::sampled, systems::piecewise_arx, systems::pipe];
    for (System { automaton, .. }, language) in each.iter().flat_map(|build| LANGUAGES.iter().map(|l| (build(), *l))) {
        let (given, period) = (vec![0.5; automaton.variables.inputs().len()], automaton.period);
        let row = [given.clone(), vec![1.0; automaton.variables.measured().len()]].concat();
        let mut script = Script::default();
        script.add('f', 1, f64::NAN, &row).add('f', 1, period, &row).add('s', 3, period, &given);
        for dt in [-period, -0.3 * period, -1e-300, f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            script.add('s', 1, dt, &given).add('w', 1, dt, &given).add('p', 1, dt, &given).add('f', 1, dt, &row);
        }
        script.add('p', 1, 1e30, &given).add('s', 1, -0.0, &given).add('f', 1, period, &row);
        let lines = Program::new(&automaton, language, Float::F64).run(&script);
        let (unchanged, last) = (Line { worked: false, ..lines[2].clone() }, lines.len() - 2);
        assert!(lines[..3].iter().chain(&lines[last..]).all(|line| line.worked), "{}: {lines:?}", automaton.name);
        assert!(lines[3..last].iter().all(|line| *line == unchanged), "{}: {lines:?}", automaton.name);
        assert_eq!(lines[last + 1].time, 2.0 * period, "{}", automaton.name);
    }
}

#[test]
fn single_precision_clocks_and_phases_are_exact_after_a_year() {
    let mut model = Model::new("wave", Timing::Continuous, 0.001);
    let x = model.state("x", 0.0);
    model.location("only", [(x, var(Variables::TIME).call(Func::Sin) - var(x))]);
    let mut script = Script::default();
    script.add('s', 600_000, 0.001, &[]).add('t', 1, YEAR, &[]).add('s', 600_000, 0.001, &[]);
    for &language in LANGUAGES {
        let lines = Program::new(&model.blank(vec![0.0]).0, language, Float::F32).run(&script);
        for (line, time, dwell) in [(&lines[0], 600.0, 600.0), (&lines[2], YEAR + 600.0, 1200.0)] {
            assert_eq!((line.time, line.dwell), (time, dwell));
            assert!((line.values[0] - 0.5 * (time.sin() - time.cos())).abs() < 1e-4, "{line:?}");
        }
    }
}

/// Each step adds less than the last digit of the charge, and the timer and the checks count many thousands of steps.
#[test]
fn single_precision_adds_up_short_steps_under_every_timing() {
    for (timing, period) in [(Timing::Continuous, 10.0), (Timing::Sampled, 10.0), (Timing::Discrete, 0.001)] {
        let mut model = Model::new("trickle", timing, period);
        let x = model.state("x", 0.9);
        let last = (timing == Timing::Discrete).then(|| model.past(x, 0.9));
        let flow = |rate: f64| [(x, last.map_or(num(rate), |last| affine(rate * period, [(1.0, last)])))];
        let (drain, rest) = (model.location("drain", flow(-2e-5)), model.location("rest", flow(0.0)));
        model.edge(drain, rest, [vec![is(Variables::DWELL, Comparison::AtLeast, 999.9995)]], []);
        let mut script = Script::default();
        script.add('s', 999_990, 0.001, &[]).add('s', 1010, 0.001, &[]);
        for &language in LANGUAGES {
            let lines = Program::new(&model.blank(vec![0.0]).0, language, Float::F32).run(&script);
            assert_eq!((lines[0].location, lines[1].location), (0, 1), "{timing:?} {lines:?}");
            assert!((lines[1].dwell - 1.0).abs() < 1e-3 && (lines[1].values[0] - 0.88).abs() < 2e-7, "{lines:?}");
        }
    }
}

/// A cell as a difference equation with a pole at 1 - 3e-8, and rows of its current, voltage and voltage without noise.
fn cell_in_rows() -> (Automaton, Vec<[f64; 3]>) {
    let automaton = Automaton::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cell-rows.json")).unwrap();
    let row = |line: &str| std::array::from_fn(|index| line.split(',').nth(index + 1).unwrap().parse().unwrap());
    (automaton, include_str!("../fixtures/cell-rows.csv").lines().skip(1).map(row).collect())
}

#[test]
fn single_precision_keeps_the_slow_poles_of_a_difference_equation() {
    let ((automaton, rows), mut script) = (cell_in_rows(), Script::default());
    rows.iter().for_each(|row| _ = script.add('s', 1, 1.0, &row[..1]));
    for &language in LANGUAGES {
        let [double, single] =
            [Float::F64, Float::F32].map(|float| Program::new(&automaton, language, float).run(&script));
        let error = rms(double.iter().zip(&single).map(|(a, b)| a.values[0] - b.values[0]));
        println!("{error:e}");
        assert!(error < 1e-5, "{error}");
    }
}

#[test]
fn what_single_precision_cannot_hold_is_refused() {
    // A small leak beside a fast exchange, multiplied out.
    let mut leak = Model::new("leak", Timing::Continuous, 0.1);
    let (a, b) = (leak.state("a", 1.0), leak.state("b", 1.0));
    leak.location("only", [(a, affine(0.0, [(-10_000.001, a), (1e4, b)])), (b, affine(0.0, [(1e4, a), (-1e4, b)]))]);
    leak.parts.horizon = 1000.0;
    let cause = "in mode only, rounding to f32 puts `a` off by about 0.0078 in a range of 1; use f64";
    assert_eq!(refusal(&leak, Float::F32), format!("cannot export to C: {cause}"));

    // A parabola around 3000, multiplied out.
    let mut rows = Model::new("rows", Timing::Discrete, 1.0);
    let (x, u) = (rows.state("x", 0.0), rows.input("u", true, |_| 3000.7));
    let last = rows.past(x, 0.0);
    rows.location("only", [(x, var(u).pow(2.0) + affine(9e6, [(-6000.0, u), (0.1, last)]))]);
    rows.parts.horizon = 100.0;
    assert!(refusal(&rows, Float::F32).contains("puts `x` off by"));

    let mut dated = Model::new("dated", Timing::Continuous, 1.0);
    let x = dated.state("x", 0.0);
    dated.location("only", [(x, var(Variables::TIME).call(Func::Sin))]);
    dated.parts.start.values[0] = 1.7e9;
    assert!(refusal(&dated, Float::F32).contains("near 1700000000 an f32 can't tell periods apart"));
}

#[test]
fn what_generated_code_cannot_follow_is_refused_by_name() {
    let mut bell = Model::new("bell", Timing::Continuous, 0.1);
    let x = bell.state("x", 1.0);
    let v = bell.derivative(x, 0.0);
    bell.location("struck", [(v, affine(0.0, [(-1e10, x), (-1.0, v)]))]);
    assert!(refusal(&bell, Float::F64).contains("the flow of mode struck rings 1590 times in a period"));

    for (timing, delay, cause) in
        [(Timing::Continuous, 6e3, "lasts 6000 periods"), (Timing::Discrete, 1.5, "lies between")]
    {
        let mut model = Model::new("late", timing, 1.0);
        let (y, u) = (model.signal("y", "y", Role::Output, 0.0), model.input("u", false, |_| 0.0));
        let late = model.delayed(u, num(delay));
        model.location("only", [(y, var(late))]);
        assert!(refusal(&model, Float::F64).contains(&format!("`delay(u, {delay})` {cause}")));
    }
}

#[test]
fn a_changed_parameter_takes_effect_in_an_affine_flow() {
    let System { automaton, .. } = systems::pipe();
    let mut script = Script::default();
    script.add('s', 8, 0.5, &[1.0]).add('s', 10, 0.4, &[1.0]);
    for &language in LANGUAGES {
        let edit = |source: String| {
            assert!(source.contains("`transport` = 3.7") && source.contains("one period with this input"));
            source.replace("LAG: super::Real = 4.0", "LAG: super::Real = 8.0").replace("_LAG (4.0)", "_LAG (8.0)")
        };
        let lines = Program::edited(&automaton, language, Float::F64, edit).run(&script);
        for (line, lags) in lines.iter().zip([0.5_f64, 1.0]) {
            assert!((line.values[0] - (55.0 - 35.0 * (-lags).exp())).abs() < 1e-6, "{line:?}");
        }
    }
}

#[test]
fn a_dead_time_is_exact_or_the_step_fails() {
    let mut model = Model::new("belt", Timing::Continuous, 0.1);
    let (x, u) = (model.state("x", 0.0), model.input("u", true, |_| 0.0));
    let (late, y) = (model.delayed(u, num(1.0)), model.signal("y", "y", Role::Output, 0.0));
    model.location("only", [(x, var(late)), (y, var(late))]);
    let automaton = model.blank(vec![0.0]).0;
    let ramp = |dt: f64, steps: usize| {
        let mut script = Script::default();
        (0..steps).for_each(|step| _ = script.add('s', 1, dt, &[step as f64]));
        script
    };
    // After step `k`, counted from 0, the input of step `k + 1 - lag` is arriving.
    let is_exact = |lines: &[Line], lag: usize| {
        lines
            .iter()
            .enumerate()
            .all(|(step, line)| line.worked && line.values[1] == (step + 1).saturating_sub(lag) as f64)
    };
    for (language, float) in each_build() {
        let program = Program::new(&automaton, language, float);
        assert!(is_exact(&program.run(&ramp(0.05, 20_000)), 20));

        let lines = program.run(&ramp(0.01, 30));
        assert!(
            is_exact(&lines[..23], 100) && lines[23..].iter().all(|line| !line.worked && line.time == lines[22].time)
        );

        // An input that stands still takes no room.
        let lines = program.run(Script::default().add('s', 1, 0.1, &[0.0]).add('s', 30_000, 1e-4, &[2.0]));
        assert!(lines[1].worked && (lines[1].values[0] - 4.0).abs() < 1e-5, "{lines:?}");
    }
    for &language in LANGUAGES {
        let edit = |source: String| source.replace("usize = 23;", "usize = 103;").replace("HISTORY 23", "HISTORY 103");
        assert!(is_exact(&Program::edited(&automaton, language, Float::F32, edit).run(&ramp(0.01, 1000)), 100));
    }
}

#[test]
fn the_tracker_finds_the_charge_of_a_cell_from_a_wrong_start() {
    let System { automaton, truth, states, .. } = systems::cell();
    let [charge, current, voltage] =
        ["charge", "current", "voltage"].map(|name| automaton.variables.find(name).unwrap());
    // With the noise that the model states, with none, and with noise that an imported model does not know of.
    for (noise, stated, allowed) in [(2e-3, true, 3e-3), (0.0, false, 1e-3), (2e-3, false, 1e-2)] {
        let mut definition = automaton.clone().into_definition();
        definition.start.values[charge.0] = 0.2;
        let accuracy = Accuracy { signal: voltage, noise, tolerance: 0.0, free_run: None, deviation: 0.0 };
        definition.accuracy.extend(stated.then_some(accuracy));
        let (mut script, mut random) = (Script::default(), seeded(1));
        for row in 0..truth.rows() {
            script.add(
                'f',
                1,
                1.0,
                &[truth.column(current)[row], truth.column(voltage)[row] + noise * normal(&mut random)],
            );
        }
        for (language, float) in each_build() {
            let lines = Program::new(&Automaton::new(definition.clone()).unwrap(), language, float).run(&script);
            let errors = lines.iter().zip(&states).map(|(line, state)| (line.values[1] - state.values[charge.0]).abs());
            let worst = errors.skip(100).fold(0.0, f64::max);
            println!("{language:?} {float:?} {noise} {stated}: {worst:e}");
            assert!(worst < allowed, "{language:?} {float:?} with noise {noise}: {worst}");
        }
    }
}

#[test]
fn the_tracker_predicts_no_worse_than_a_free_run() {
    const SETTLES: usize = 200;
    const AHEAD: usize = 60;
    /// The error of a free run over all the rows, from a warm-up of 300.
    const FREE_RUN: f64 = 5e-4;
    let ((automaton, rows), mut script) = (cell_in_rows(), Script::default());
    // For each command, the voltage that it should end at if it ends a prediction.
    let mut expected = Vec::new();
    for (index, row) in rows[..rows.len() - AHEAD].iter().enumerate() {
        script.add('f', 1, 1.0, &[row[0], if index % 97 == 96 { 0.0 } else { row[1] }]);
        expected.push(None);
        for ahead in (1..=AHEAD).filter(|_| index >= SETTLES && index % 10 == 0) {
            script.add('s', 1, 1.0, &rows[index + ahead][..1]);
            expected.push((ahead == AHEAD).then_some(rows[index + ahead][2]));
        }
    }
    for (language, float) in each_build() {
        let lines = Program::new(&automaton, language, float).run(&script);
        let error = rms(lines.iter().zip(&expected).filter_map(|(line, voltage)| Some(line.values[0] - (*voltage)?)));
        println!("{language:?} {float:?}: {error:e}");
        assert!(error < FREE_RUN, "{language:?} {float:?}: {error}");
    }
}

#[test]
fn the_tracker_ignores_outliers_and_follows_a_jump_or_a_drift() {
    const NOISE: f64 = 0.02;
    let mut model = Model::new("spring", Timing::Continuous, 0.05);
    let x = model.state("x", 1.0);
    let v = model.derivative(x, 0.0);
    model.location("swing", [(v, affine(0.0, [(-4.0, x)]))]);
    let automaton = with_noise(model.run(100), NOISE / 2.0).automaton;
    // The swing is knocked at row 400, and from row 600 a force that the model lacks moves its centre.
    let truth = |row: usize| {
        let (phase, centre) = (if row < 400 { 0.0 } else { 2.0 }, 0.002 * row.saturating_sub(600) as f64);
        (0.1 * row as f64 + phase).cos() + centre
    };
    let (mut script, mut random) = (Script::default(), seeded(2));
    for row in 0..800 {
        let measured = match row {
            0 | 150 => 1e3,
            180..=182 => -5.0,
            220 => 1e30,
            260 => f64::INFINITY,
            _ => truth(row) + NOISE * normal(&mut random),
        };
        script.add('f', 1, 0.05, &[measured]);
    }
    for (language, float) in each_build() {
        let lines = Program::new(&automaton, language, float).run(&script);
        assert!(lines.iter().all(|line| line.worked));
        for (rows, allowed) in [(100..400, NOISE), (420..600, 2.0 * NOISE), (600..800, 5.0 * NOISE)] {
            let worst = rows.clone().map(|row| (lines[row].values[0] - truth(row)).abs()).fold(0.0, f64::max);
            println!("{language:?} {float:?} {rows:?}: {worst:e}");
            assert!(worst < allowed, "{language:?} {float:?} in rows {rows:?}: {worst}");
        }
    }
}
