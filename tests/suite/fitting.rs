//! `modeforge fit`, on plants whose constants are known.

use modeforge::estimate::{FitOptions, fit, simulate};
use modeforge::import::from_modelica;
use modeforge::{Automaton, Model, Trace};
use rand::Rng;
use serde_json::Value;

use crate::commands::{Folder, finish};
use crate::recording::{normal, seeded};

/// A Modelica model. Each parameter is given as its declaration, its true value and its first guess.
struct Plant {
    parameters: &'static [(&'static str, f64, f64)],
    rest: &'static str,
}

const LAG: Plant = Plant {
    parameters: &[("gain(min = 0.2, max = 20)", 2.0, 15.0), ("lag(min = 1, max = 50)", 7.0, 1.5)],
    rest: "discrete input Real u; Real y(start = 0); equation lag*der(y) = gain*u - y;",
};
const TWO_LAGS: Plant = Plant {
    parameters: &[
        ("a(min = 100, max = 1e4)", 2e3, 150.0),
        ("b(min = 0.003, max = 0.3)", 0.03, 0.2),
        ("c(min = 1e-10, max = 1e-7)", 4e-9, 5e-8),
    ],
    rest: "discrete input Real u; Real p(start = 1e5), y(start = 0);
        equation der(p) = a*u - b*(p - 1e5); der(y) = c*(p - 1e5) - 0.1*y;",
};
const THERMOSTAT: &[(&str, f64, f64)] = &[
    ("power(min = 0.25, max = 2)", 0.5, 1.9),
    ("loss(min = 0.005, max = 0.1)", 0.02, 0.07),
    ("low(min = 17, max = 19.9)", 19.0, 17.9),
    ("high(min = 20.1, max = 23)", 21.3, 22.8),
];

impl Plant {
    fn text(&self, value: impl Fn(f64, f64) -> f64) -> String {
        let line = |&(name, truth, guess): &(&str, f64, f64)| {
            format!("  parameter Real {name} = {:?};\n", value(truth, guess))
        };
        format!("model Plant\n{}  {}\nend Plant;\n", self.parameters.iter().map(line).collect::<String>(), self.rest)
    }

    fn truth(&self) -> Automaton {
        let text = self.text(|truth, _| truth).replace("end Plant", "annotation(experiment(Interval = 1)); end Plant");
        from_modelica(&text, "Plant.mo").unwrap()
    }

    /// A folder with the guesses in `Plant.mo`, and `y` in `trace.csv`.
    fn folder(&self) -> Folder {
        let folder = Folder::new();
        folder.write("Plant.mo", self.text(|_, guess| guess));
        folder.write("trace.csv", Log::of(&self.truth(), &["y"], 1).noisy(0.0, 1).csv());
        folder
    }

    /// Asserts that a fit's summary has each parameter within this share of the truth, and no warning.
    fn assert_found(&self, summary: &Value, share: f64) {
        assert_eq!(summary["undetermined"], serde_json::json!([]), "{summary:#}");
        for (declaration, truth, _) in self.parameters {
            let found = parameter(summary, declaration.split('(').next().unwrap());
            assert!((found["value"].as_f64().unwrap() / truth - 1.0).abs() < share, "{summary:#}");
            assert_eq!(found["on_bound"], false);
        }
    }

    fn assert_fits(&self, share: f64) -> Value {
        let summary = summary(&self.folder(), "Plant.mo trace.csv");
        self.assert_found(&summary, share);
        summary
    }
}

/// Named columns, of which the first two are the time and the input `u`.
#[derive(Clone)]
struct Log(Vec<(&'static str, Vec<f64>)>);

impl Log {
    const ROWS: usize = 500;

    /// Exact rows of a plant that has run for a while under random steps.
    fn of(truth: &Automaton, measured: &[&'static str], seed: u64) -> Self {
        Self::after(52, truth, measured, seed)
    }

    fn after(skipped: usize, truth: &Automaton, measured: &[&'static str], seed: u64) -> Self {
        let (rows, mut random) = (skipped + Self::ROWS, seeded(seed));
        let time: Vec<f64> = (0..rows).map(|row| row as f64 * truth.period.min(1.0)).collect();
        let steps = std::iter::repeat_with(|| vec![random.random::<f64>(); random.random_range(10..40)]);
        let input: Vec<f64> = steps.flatten().take(rows).collect();
        let inputs = truth.variables.find("u").map(|_| ("u", input.clone()));
        let scenario = Trace::new("scenario", &truth.variables, time.clone(), inputs).unwrap();
        let run = simulate(truth, &scenario, None).unwrap().trace;
        let signals = measured.iter().map(|name| (*name, run.column(truth.variables.find(name).unwrap()).to_vec()));
        let columns = [("t", time), ("u", input)].into_iter().chain(signals);
        Self(columns.map(|(name, column)| (name, column[skipped..].to_vec())).collect())
    }

    /// With noise of a 300th of each signal's range, of which each row keeps this share of the one before.
    fn noisy(mut self, kept: f64, seed: u64) -> Self {
        let mut random = seeded(seed + 1000);
        for (_, column) in &mut self.0[2..] {
            let [low, high] = [f64::min, f64::max].map(|pick| column.iter().copied().reduce(pick).unwrap());
            let mut noise = normal(&mut random);
            for sample in column {
                noise = kept * noise + (1.0 - kept * kept).sqrt() * normal(&mut random);
                *sample += noise * (high - low) / 300.0;
            }
        }
        self
    }

    fn csv(&self) -> String {
        let line = |cell: &dyn Fn(&str, &[f64]) -> String| {
            self.0.iter().map(|(name, column)| cell(name, column)).collect::<Vec<_>>().join(",") + "\n"
        };
        let rows = (0..self.0[0].1.len()).map(|row| line(&|_, column| column[row].to_string().replace("NaN", "")));
        line(&|name, _| name.to_string()) + &rows.collect::<String>()
    }
}

/// Fits into `fitted.json`.
fn summary(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.output(&format!("fit {arguments} -o fitted.json --json"))).unwrap()
}

fn parameter<'a>(summary: &'a Value, name: &str) -> &'a Value {
    let mut all = summary["parameters"].as_array().unwrap().iter();
    all.find(|each| each["name"] == name).unwrap_or_else(|| panic!("no {name} in {summary:#}"))
}

fn assert_near(summary: &Value, name: &str, truth: f64, within: f64) {
    assert!((parameter(summary, name)["value"].as_f64().unwrap() - truth).abs() < within, "{name}: {summary:#}");
}

fn assert_at_noise(summary: &Value) {
    for signal in summary["signals"].as_array().unwrap() {
        assert!(signal["after"].as_f64().unwrap() < 1.2 * signal["noise"].as_f64().unwrap(), "{summary:#}");
    }
}

#[test]
fn a_stiff_run_meets_its_closed_form() {
    let text = "model Stiff Real x(start = 0), y(start = 1); equation der(x) = 1e7*(y - x); der(y) = -0.01*y;
        annotation(experiment(Interval = 1)); end Stiff;";
    let log = Log::after(0, &from_modelica(text, "Stiff.mo").unwrap(), &["x"], 1);
    for (time, x) in log.0[0].1.iter().zip(&log.0[2].1) {
        let exact = ((-0.01 * time).exp() - (-1e7 * time).exp()) / (1.0 - 1e-9);
        assert!((x - exact).abs() < 1e-7, "{x} is not {exact} at {time}");
    }
}

#[test]
fn a_stiff_motor_is_fitted() {
    let parameters = &[("R(min = 0.2, max = 20)", 2.0, 11.0), ("J(min = 0.5, max = 50)", 5.0, 45.0)];
    let rest = "discrete input Real u; Real i(start = 0), y(start = 0);
        equation 1e-5*der(i) = u - R*i - 0.8*y; J*der(y) = 0.8*i - 0.3*y;";
    assert_at_noise(&Plant { parameters, rest }.assert_fits(0.01));
}

#[test]
fn a_dead_time_is_found_though_the_input_before_the_trace_is_unknown() {
    let parameters = &[("gain(min = 0.2, max = 20)", 2.0, 0.4), ("pipe(min = 0, max = 60)", 43.4, 3.0)];
    let rest = "discrete input Real u; Real y(start = 0); equation 7*der(y) = gain*delay(u, pipe, 60) - y;";
    assert_at_noise(&Plant { parameters, rest }.assert_fits(0.003));
}

#[test]
fn a_timer_that_began_before_the_trace_is_fitted() {
    let parameters = &[
        ("power(min = 0.1, max = 2)", 0.5, 1.5),
        ("low(min = 17, max = 20.5)", 19.0, 20.0),
        ("stay(min = 5, max = 60)", 23.0, 9.0),
    ];
    let rest = "Real y(start = 20); Boolean on(start = false); discrete Real since(start = 0);
        equation der(y) = (if on then power else 0) - 0.02*(y - 10);
        when y <= low then on = true; since = time;
        elsewhen time >= pre(since) + stay then on = false; since = pre(since); end when;";
    let folder = Plant { parameters, rest }.folder();
    let summary = summary(&folder, "Plant.mo trace.csv");
    Plant { parameters, rest }.assert_found(&summary, 0.003);
    assert_at_noise(&summary);
}

#[test]
fn friction_at_rest_and_in_motion_is_fitted() {
    let parameters = &[
        ("k(min = 0.01, max = 0.4)", 0.09, 0.2),
        ("slip(min = 0.001, max = 0.012)", 0.005, 0.01),
        ("stick(min = 0.013, max = 0.05)", 0.02, 0.04),
    ];
    let rest = "discrete input Real u; Real y(start = 0), v(start = 0), pull; Integer d(start = 0);
        equation pull = k*(u - y); der(y) = v; der(v) = if d == 0 then 0 else pull - 0.1*v - d*slip;
        when pre(d) == 0 and pull > stick then d = 1; elsewhen pre(d) == 0 and pull < -stick then d = -1;
        elsewhen pre(d)*v < 0 then d = 0; reinit(v, 0); end when;";
    let summary = summary(&Plant { parameters, rest }.folder(), "Plant.mo trace.csv");
    assert_near(&summary, "k", 0.09, 0.001);
    assert_near(&summary, "slip", 0.005, 0.0001);
    // Only the steps of the input that it does and does not hold against bracket the friction at rest.
    assert_near(&summary, "stick", 0.02, 0.004);
}

#[test]
fn thresholds_that_are_checked_now_and_then_are_fitted() {
    let every_row = "discrete input Real u; Real y(start = 20); Boolean on(start = false);
        equation der(y) = (if on then power else 0) - loss*(y - 8 - 6*u);
        when sample(0, 1) then on = if y <= low then true elseif y >= high then false else pre(on); end when;";
    Plant { parameters: THERMOSTAT, rest: every_row }.assert_fits(0.01);
    // The trace begins two rows after a scan.
    Plant { parameters: THERMOSTAT, rest: every_row.replace("(0, 1)", "(0, 5)").leak() }.assert_fits(0.02);
}

#[test]
fn the_thresholds_of_a_difference_equation_are_fitted() {
    let file = |[power, kept, low, high]: [f64; 4]| {
        format!(
            r#"{{"format": "modeforge", "version": 2, "name": "oven", "timing": "discrete", "period": 1, "horizon": 500,
            "variables": [{{"name": "t", "role": "time"}}, {{"name": "dwell", "role": "dwell"}},
                {{"name": "y", "role": "state"}}, {{"name": "y[k-1]", "role": "past"}}, {{"name": "u", "role": "held_input"}}],
            "parameters": [{{"name": "power", "value": {power}}}, {{"name": "kept", "value": {kept}, "min": 0.8, "max": 1}},
                {{"name": "low", "value": {low}}}, {{"name": "high", "value": {high}}}],
            "modes": [{{"name": "on", "flow": [{{"equation": "y[k] = kept*y[k-1] + 0.1*u + power"}}]}},
                {{"name": "off", "flow": [{{"equation": "y[k] = kept*y[k-1] + 0.1*u"}}]}}],
            "locations": [{{"name": "on", "mode": "on"}}, {{"name": "off", "mode": "off"}}],
            "edges": [{{"from": "on", "to": "off", "guard": "y[k-1] >= high"}}, {{"from": "off", "to": "on", "guard": "y[k-1] <= low"}}],
            "start": {{"location": "on", "values": {{"t": 0, "dwell": 0, "y": 10, "y[k-1]": 10, "u": 0}}}}}}"#
        )
    };
    let (folder, truth) = (Folder::new(), [0.5, 0.98, 9.0, 11.3]);
    folder.write("model.json", file([2.0, 0.85, 5.0, 20.0]));
    folder.write(
        "trace.csv",
        Log::of(&Automaton::from_json(&file(truth), "truth").unwrap(), &["y"], 1).noisy(0.0, 1).csv(),
    );
    let summary = summary(&folder, "model.json trace.csv");
    for (name, truth) in ["power", "kept", "low", "high"].into_iter().zip(truth) {
        assert_near(&summary, name, truth, 0.01 * truth);
    }
}

#[test]
fn guesses_may_be_zero_or_ten_times_off_with_no_bounds() {
    let rest = "discrete input Real u; Real y(start = 0), v(start = 0); equation der(y) = v; der(v) = g*u - k*y - c*v;";
    Plant { parameters: &[("g", 0.03, 0.0), ("k", 0.09, 0.0), ("c", 0.04, 0.0)], rest }.assert_fits(0.01);
    Plant { parameters: &[("g", 0.03, 0.3), ("k", 0.09, 0.009), ("c", 0.04, 0.4)], rest }.assert_fits(0.01);
    let parameters = &[("power", 0.5, 0.05), ("loss", 0.02, 0.2), ("low", 19.0, 15.0), ("high", 21.3, 25.0)];
    let rest = "discrete input Real u; Real y(start = 20); Boolean on(start = false);
        equation der(y) = (if on then power else 0) - loss*(y - 8 - 6*u);
        when y <= low then on = true; elsewhen y >= high then on = false; end when;";
    Plant { parameters, rest }.assert_fits(0.01);
}

#[test]
fn traces_may_differ_in_their_columns_and_have_gaps_and_outliers() {
    let (folder, truth) = (TWO_LAGS.folder(), TWO_LAGS.truth());
    let mut log = Log::of(&truth, &["p"], 2).noisy(0.0, 2);
    for (row, sample) in log.0[2].1.iter_mut().enumerate() {
        *sample = if row % 41 == 0 {
            -9999.0
        } else if row % 3 == 1 {
            f64::NAN
        } else {
            *sample
        };
    }
    folder.write("pressure.csv", log.csv());
    let summary = summary(&folder, "Plant.mo trace.csv pressure.csv");
    TWO_LAGS.assert_found(&summary, 0.01);
    assert_eq!([&summary["signals"][0]["outliers"], &summary["signals"][1]["outliers"]], [13, 0]);
}

#[test]
fn exact_data_gives_exact_values() {
    let folder = TWO_LAGS.folder();
    folder.write("trace.csv", Log::of(&TWO_LAGS.truth(), &["p", "y"], 1).csv());
    TWO_LAGS.assert_found(&summary(&folder, "Plant.mo trace.csv"), 1e-6);
}

#[test]
fn standard_errors_cover_the_truth_under_white_and_coloured_noise() {
    let truth = LAG.truth();
    let (model, options) = (Model::from(truth.clone()), FitOptions { is_imported: true, ..Default::default() });
    for kept in [0.0, 0.9] {
        let scores = (0..100).flat_map(|seed| {
            let Log(mut columns) = Log::of(&truth, &["y"], seed).noisy(kept, seed);
            let trace = Trace::new("trace", &truth.variables, columns.remove(0).1, columns).unwrap();
            let fitted = fit(&model, &[trace], &options).unwrap().calibration.parameters;
            fitted.into_iter().map(|each| (each.value - each.guess).abs() / each.standard_error.unwrap())
        });
        let scores: Vec<f64> = scores.collect();
        let within = |limit: f64| scores.iter().filter(|score| **score < limit).count() as f64 / scores.len() as f64;
        println!("kept {kept}: {} within 1.96, {} within 0.67", within(1.96), within(0.67));
        assert!(within(1.96) >= 0.9 && within(0.67) < 0.75, "{kept}");
    }
}

#[test]
fn only_what_the_traces_leave_open_is_named() {
    let parameters = &[
        ("a(min = 0.1, max = 10)", 2.0, 1.0),
        ("lag(min = 1, max = 50)", 7.0, 20.0),
        ("b(min = 0.1, max = 10)", 1.5, 1.0),
    ];
    let folder = Plant { parameters, rest: "discrete input Real u; Real y; equation lag*der(y) = a*b*u - y;" }.folder();
    let loose = summary(&folder, "Plant.mo trace.csv");
    assert_eq!(loose["undetermined"], serde_json::json!([["a", "b"]]));
    assert!(parameter(&loose, "a")["standard_error"].is_null() && parameter(&loose, "lag")["standard_error"].is_f64());
    let fixed = summary(&folder, "Plant.mo trace.csv --fix b");
    assert_eq!(fixed["undetermined"], serde_json::json!([]));
    assert_near(&fixed, "a", 3.0, 0.01);

    let folder = LAG.folder();
    folder.write("Plant.mo", folder.read("Plant.mo").replace("max = 50", "max = 6"));
    let printed = folder.output("fit Plant.mo trace.csv -o Fitted.mo");
    assert_eq!(printed.matches("Warning").count(), 1, "{printed}");
    assert!(printed.contains("`lag` ended on its bound 6"), "{printed}");
}

#[test]
fn what_can_not_be_fitted_is_an_error_and_writes_nothing() {
    let folder = LAG.folder();
    let (text, trace) = (folder.read("Plant.mo"), folder.read("trace.csv"));
    let cases = [
        (text.replace("discrete", "parameter Real idle(min = 0, max = 1) = 0.5; discrete"), &trace, "reads `idle`"),
        (text.replace("15.0", "25.0"), &trace, "the value of `gain`, 25, is above its `max` of 20"),
        (text.clone(), &trace.replacen(",y", ",level", 1), "no column is named `y`"),
        (text.replace("gain*u - y", "-gain*u - y"), &trace, "check the model's structure"),
        (text.replace("gain*u - y", "gain*u + 1e3*(1 + y^2)"), &trace, "diverge"),
        (text.clone(), &trace.lines().take(3).map(|line| format!("{line}\n")).collect(), "too few"),
    ];
    for (text, trace, cause) in cases {
        folder.write("Plant.mo", text);
        folder.write("trace.csv", trace);
        let message = folder.error("fit Plant.mo trace.csv -o Fitted.mo");
        assert!(message.contains(cause) && !folder.path().join("Fitted.mo").exists(), "{cause}: {message}");
    }
}

#[test]
fn a_parameter_that_gives_a_start_gets_that_of_the_first_trace() {
    let parameters = &[("h0(min = 1, max = 10)", 4.0, 2.0), ("rate(min = 0.001, max = 0.1)", 0.01, 0.05)];
    let plant = Plant { parameters, rest: "Real y(start = 2*h0, fixed = true); equation der(y) = -rate*y;" };
    let folder = plant.folder();
    folder.write("first.csv", Log::after(0, &plant.truth(), &["y"], 1).noisy(0.0, 2).csv());
    let found = summary(&folder, "Plant.mo first.csv trace.csv");
    plant.assert_found(&found, 0.003);
    let error = parameter(&found, "h0")["standard_error"].as_f64().unwrap();
    assert!((0.001..0.004).contains(&error), "{error}");
    folder.output("fit Plant.mo first.csv -o Fitted.mo");
    let written = from_modelica(&folder.read("Fitted.mo"), "Fitted.mo").unwrap();
    assert!((written.start.values[written.variables.find("y").unwrap().0] - 8.0).abs() < 0.03);

    folder.write("Plant.mo", folder.read("Plant.mo").replace("max = 10", "max = 3.5"));
    let held = summary(&folder, "Plant.mo first.csv");
    assert_eq!((&parameter(&held, "h0")["value"], &parameter(&held, "h0")["on_bound"]), (&3.5.into(), &true.into()));
    assert!(parameter(&held, "rate")["value"].as_f64().unwrap() < 0.0099, "{held:#}");
}

#[test]
fn a_known_start_pins_down_what_a_hidden_one_would_make_up_for() {
    let parameters = &[("volume(min = 1, max = 100)", 20.0, 3.0), ("rate(min = 0.001, max = 0.1)", 0.01, 0.05)];
    let rest = "Real gut(start = 100), y(start = 0); equation der(gut) = -0.05*gut; der(y) = 0.05*gut/volume - rate*y;";
    let plant = Plant { parameters, rest };
    let folder = plant.folder();
    folder.write("trace.csv", Log::after(0, &plant.truth(), &["y"], 1).noisy(0.0, 1).csv());
    assert_eq!(summary(&folder, "Plant.mo trace.csv")["undetermined"], serde_json::json!([["volume"]]));
    plant.assert_found(&summary(&folder, "Plant.mo trace.csv --fix gut"), 0.01);
}

#[test]
fn a_model_keeps_its_parts() {
    let (folder, text) = (Folder::new(), include_str!("../fixtures/house-v2.json"));
    let truth = text.replace("\"value\": 21.0", "\"value\": 21.6");
    folder.write("model.json", text);
    folder.write(
        "trace.csv",
        Log::after(0, &Automaton::from_json(&truth, "house").unwrap(), &["a", "b"], 1).noisy(0.0, 1).csv(),
    );
    assert_near(&summary(&folder, "model.json trace.csv"), "high", 21.6, 0.01);
    let [before, after] = ["model.json", "fitted.json"].map(|name| Model::read(folder.path().join(name)).unwrap());
    let outline = |model: &Model| {
        (
            model.parts.iter().map(|part| (part.name.clone(), part.label.clone())).collect::<Vec<_>>(),
            model.terms.clone(),
        )
    };
    assert_eq!((outline(&after), &after.shared), (outline(&before), &before.shared));

    // With no parameter to fit, the numbers of every part are fitted.
    let plain = text.replace("\"max\": 25.0", "\"max\": 25.0, \"fixed\": true").replace("a >= high", "a >= 21.3");
    folder.write("model.json", plain.replace("heating = 2", "heating = 2.2"));
    let found = summary(&folder, "model.json trace.csv");
    assert_near(&found, "hall, on -> off: threshold of a", 21.6, 0.02);
    assert_near(&found, "hall, on, heating: constant", 2.0, 0.02);
    assert_eq!(outline(&Model::read(folder.path().join("fitted.json")).unwrap()), outline(&before));
}

#[test]
fn a_spaceex_model_is_fitted() {
    let (folder, config) = (Folder::new(), include_str!("../models/well.cfg"));
    folder.write("well.xml", include_str!("../models/well.xml"));
    let truth = modeforge::import::from_spaceex(
        &folder.read("well.xml"),
        "xml",
        &config.replace("top == 4", "top == 3.1"),
        "cfg",
    );
    folder.write("well.cfg", config);
    let mut log = Log::of(&truth.unwrap(), &["volume"], 1).noisy(0.0, 1);
    log.0[0].0 = "time";
    folder.write("trace.csv", log.csv());
    assert_near(&summary(&folder, "well.xml trace.csv"), "top", 3.1, 0.01);
}

#[test]
fn a_learned_model_follows_a_changed_plant_and_is_no_longer_widened() {
    let rest =
        "Real y(start = 20); Boolean on(start = false); equation der(y) = (if on then power else 0) - loss*(y - 10);
        when y <= low then on = true; elsewhen y >= high then on = false; end when;";
    let folder = Plant { parameters: THERMOSTAT, rest }.folder();
    folder.write("spec.phi", "time t\nstate y\nflow y' in linear { 1, y }\n");
    folder.output("learn --spec spec.phi trace.csv -o model.json");
    folder.output("export model.json --to spaceex --widen -o wide.xml");
    let parameters = &[("power", 0.42, 0.0), ("loss", 0.027, 0.0), ("low", 18.0, 0.0), ("high", 22.5, 0.0)];
    folder.write("aged.csv", Log::of(&Plant { parameters, rest }.truth(), &["y"], 2).noisy(0.0, 2).csv());
    assert_eq!(folder.run("check model.json aged.csv").status, 1);
    assert_at_noise(&summary(&folder, "model.json aged.csv"));
    folder.output("check fitted.json aged.csv");
    assert!(folder.error("export fitted.json --to spaceex --widen -o wide.xml").contains("no measured deviations"));
}

#[test]
fn other_commands_take_traces_without_the_hidden_states() {
    let folder = TWO_LAGS.folder();
    folder.write("Truth.mo", TWO_LAGS.text(|truth, _| truth));
    folder.output("import Truth.mo -o imported.json");
    summary(&folder, "Truth.mo trace.csv --fix c");
    let exact = Log::of(&TWO_LAGS.truth(), &["y"], 3);
    folder.write("exact.csv", exact.csv());
    for model in ["imported.json", "fitted.json"] {
        let run = folder.output(&format!("simulate {model} --scenario exact.csv --warmup 50"));
        assert!(run.starts_with("t,y,p,mode\n"), "{}", &run[..30]);
        for (line, truth) in run.lines().skip(1).zip(&exact.0[2].1) {
            assert!((line.split(',').nth(1).unwrap().parse::<f64>().unwrap() / truth - 1.0).abs() < 0.005, "{line}");
        }
        folder.output(&format!("check {model} exact.csv"));
        folder.output(&format!("report {model} exact.csv -o report.html"));
    }
}

#[test]
fn the_result_does_not_depend_on_the_threads() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/calibration");
    let [one, two] = ["1", "2"].map(|threads| {
        let mut command = Folder::new().command("fit Oven.mo cold.csv warm.csv");
        finish(command.current_dir(example).env("RAYON_NUM_THREADS", threads))
    });
    assert_eq!((one.status, &one.stdout, &one.stderr), (0, &two.stdout, &two.stderr));
}
