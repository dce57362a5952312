//! Parameters through the imports, and new values for them in a user's Modelica file.

use std::sync::Arc;

use modeforge::Automaton;
use modeforge::expr::Parameter;
use modeforge::import::{file_with_values, from_modelica, from_modelica_with_columns, from_spaceex, with_values};
use modeforge::simulate::simulate;

use crate::interchange::{column, edited, free_run, mean_error};
use crate::modelica::{component, read, refusal};
use crate::systems;

const THERMOSTAT: &str = "model M
  parameter Real high(min = 19, max = 23) = 21, low(min = 17, max = 21) = 19, power = 3, leak = 0;
  Real T(start = 20); Boolean on(start = false);
equation
  der(T) = 0.1*(10 - T) - leak*T + (if on then power else 0);
  when T >= high then on = false; elsewhen T <= low then on = true; end when;
  annotation(experiment(StopTime = 10, Interval = 0.02));
end M;";

const BALL: &str = "model M
  parameter Real g = 9.81, e(min = 0.5, max = 0.99) = 0.8, ground = 0;
  Real h(start = 4), v(start = 0);
equation
  der(h) = v; der(v) = -g;
  when h <= ground then reinit(v, -e*pre(v)); end when;
  annotation(experiment(StopTime = 4, Interval = 0.01));
end M;";

/// Both thresholds and both gains are equal, by chance. The bounds of the dead zone overlap with theirs.
const KINKS: &str = "model M
  parameter Real a(min = -2, max = 2) = 1, b(min = -2, max = 2) = 1, p = 2, q = 2, gap(min = 0, max = 1) = 0;
  Real x(start = -2), y(start = 0), z(start = 0);
equation
  der(x) = 1;
  der(y) = (if x > a then p else 0) + (if x > b then 0 else q);
  der(z) = if x > gap then x - gap elseif x < -gap then x + gap else 0;
  annotation(experiment(StopTime = 5, Interval = 0.01));
end M;";

fn listed(automaton: &Automaton) -> Vec<String> {
    let line = |each: &Arc<Parameter>| {
        format!(
            "{} = {} in {} .. {}{}",
            each.name,
            each.value,
            each.low,
            each.high,
            if each.fixed { " fixed" } else { "" }
        )
    };
    automaton.parameters.iter().map(line).collect()
}

#[test]
fn parameters_keep_their_names_and_bounds() {
    let automaton = read(
        "model M
          type Share = Real(min = 0, max = 1); type Half = Share(max = 0.5);
          parameter Half share(min = 0.1) = 0.25;
          parameter Modelica.Units.SI.Mass m(max = Modelica.Constants.inf) = 2;
          parameter Real low(max = high) = -1, high(min = low) = +3, ratio = 1/4, twice = 2*m, first(start = 7);
          constant Real g = 10; final parameter Real area = 5; parameter Integer n = 2;
          parameter Real chosen = 1, safe(min = 1) = 2, step = 0.5, unread = 9;
          Real x(start = first);
          Boolean above(start = first > high);
        equation
          der(x) = (if chosen > 0 and safe > 0 then twice*x^n else 0) + (if above then share*ratio else g*area);
          when sample(step, step) then above = x > high; end when;
        end M;",
    );
    let expected = [
        "share = 0.25 in 0.1 .. 0.5",
        "m = 2 in 0 .. inf",
        "low = -1 in -inf .. 3",
        "high = 3 in -1 .. inf",
        "ratio = 0.25 in -inf .. inf fixed",
        "first = 7 in -inf .. inf",
        "g = 10 in -inf .. inf fixed",
        "area = 5 in -inf .. inf fixed",
        "n = 2 in -inf .. inf fixed",
        "chosen = 1 in -inf .. inf fixed",
        "safe = 2 in 1 .. inf",
        "step = 0.5 in -inf .. inf fixed",
        "unread = 9 in -inf .. inf",
    ];
    assert_eq!(listed(&automaton), expected);
    assert!(automaton.to_string().contains("x' = 2*m*x^n + share*ratio"), "{automaton}");
}

#[test]
fn a_value_outside_its_bounds_is_refused_at_its_place() {
    let message = refusal(&edited(BALL, "= 0.8", "= 1.2"));
    assert!(message.contains("the value of `e`, 1.2, is above its `max` of 0.99") && message.contains("M.mo:2:"));
}

#[test]
fn automata_stay_small_and_stay_right_when_the_values_move() {
    let cases: [(_, _, &[(&str, f64)]); 3] = [
        (THERMOSTAT, Some((2, 2)), &[("high", 22.5), ("low", 17.5), ("leak", 0.02)]),
        (BALL, Some((1, 1)), &[("e", 0.9), ("ground", 1.5)]),
        (KINKS, None, &[("a", 2.0), ("b", -1.0), ("q", 5.0), ("gap", 0.7)]),
    ];
    for (text, size, values) in cases {
        let automaton = read(text);
        assert!(size.is_none_or(|size| size == (automaton.locations.len(), automaton.edges.len())), "{automaton}");
        let expected = read(&with_values(text, "M.mo", values).unwrap());
        let mut moved = automaton.clone().into_definition();
        moved.set_parameters(&expected.parameters);
        let runs = [automaton, Automaton::new(moved).unwrap(), expected.clone()].map(|each| free_run(&each));
        let error = |run: usize| {
            let each = expected
                .variables
                .measured()
                .into_iter()
                .map(|id| mean_error(runs[2].column(id), runs[run].column(id)));
            each.fold(0.0, f64::max)
        };
        assert!(error(0) > 0.01 && error(1) < 1e-6, "{} and {} in {expected}", error(0), error(1));
    }
}

#[test]
fn an_algebraic_variable_with_a_column_is_an_output() {
    let text = "model M Real x(start = 1), y = 2*x, z = 3*x; equation der(x) = 1; end M;";
    let automaton = from_modelica_with_columns(text, "M.mo", &|name| name != "z").unwrap();
    assert_eq!(automaton.variables.find("z"), None);
    assert!((column(&automaton, &free_run(&automaton), "y").last().unwrap() - 4.0).abs() < 1e-9);
}

#[test]
fn a_delay_of_inputs_is_a_dead_time() {
    let automaton = read(
        "model M parameter Real tau = 2; input Real u; Real w = 3*u, x;
         equation der(x) = delay(w, tau) + delay(u, 0.5, 1); end M;",
    );
    assert!(automaton.to_string().contains("x' = 3*delay(u, tau) + delay(u, 0.5)"), "{automaton}");
}

#[test]
fn a_guessed_period_follows_the_slow_motion_and_the_pace_of_the_edges() {
    let period = |body: &str| read(&format!("model M {body} end M;")).period;
    let relay = "Boolean on; equation when x > 1 then on = false; elsewhen x < 0.5 then on = true; end when;";
    // A sensor that settles at once is no time scale.
    let stiff = period(&format!("Real x, y; {relay} der(y) = ((if on then 2 else 0) - y)/50; der(x) = (y - x)/1e-6;"));
    assert!((0.002..=1.0).contains(&stiff), "{stiff}");
    // The same time constant sets the pace if the relay drives it.
    assert!(period(&format!("Real x; {relay} der(x) = ((if on then 2 else 0) - x)/1e-6;")) < 1e-7);
    // A faint drag says nothing of how soon a ball bounces.
    let ball = "Real h(start = 1), v; equation der(h) = v; der(v) = -10 - 1e-4*v;
                when h < 0 then reinit(v, -0.9*pre(v)); end when;";
    assert!(period(ball) < 0.01);
    assert_eq!(period("input Real u; Real x; equation der(x) = (u - x)/1000;"), 20.0);
}

#[test]
fn a_stiff_model_with_no_experiment_runs_through_a_long_scenario() {
    let automaton = read("model M discrete input Real u; Real x; equation der(x) = (u - x)/1e-7; end M;");
    let (time, inputs): (Vec<_>, _) = ((0..2000).map(f64::from).collect(), automaton.variables.inputs());
    let cell = |id, row: usize| if inputs.contains(&id) { (row / 50 % 3) as f64 } else { f64::NAN };
    let run = simulate(&automaton, &systems::tabulate(&automaton, &time, cell), None).unwrap().trace;
    assert!((column(&automaton, &run, "x")[1920] - 2.0).abs() < 1e-6);
}

#[test]
fn only_the_values_change_in_a_modelica_file() {
    let text = |[a, b, c, d, e]: [&str; 5]| {
        format!(
            "\u{feff}model M // Wärme, a = 1\r\n  parameter Real a(min = -9) = {a} /* °C */ \"größer\", b = {b};\r\n  \
             parameter Real c(start = {c}), d = {d} /* kept */;\n parameter Real 'e f' = {e}, same = 1.50;\
             Real x; equation der(x) = a + b + c + d; end M;"
        )
    };
    let (old, new) =
        (text(["1", "- /* sign */ 2", "-3", "470/(830)", "5"]), text(["-0.5", " /* sign */ 1e-7", "-4", "0.5", "6"]));
    let values = [("d", 0.5), ("a", -0.5), ("b", 1e-7), ("c", -4.0), ("e_f", 6.0), ("same", 1.5)];
    assert_eq!(with_values(&old, "M.mo", &values).unwrap(), new);

    let encodings: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |text| text.chars().skip(1).map(|c| c as u8).collect(),
        // UTF-8 with a damaged letter.
        |text| text.bytes().map(|byte| if byte == 0xa4 { 0xff } else { byte }).collect(),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("M.mo");
    for encode in encodings {
        std::fs::write(&path, encode(&old)).unwrap();
        assert_eq!(file_with_values(&path, &values).unwrap(), encode(&new));
    }
    for (name, value, cause) in
        [("a", -10.0, "outside its bounds"), ("x", 1.0, "no parameter `x`"), ("b", f64::NAN, "NaN")]
    {
        assert!(with_values(&old, "M.mo", &[(name, value)]).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn an_export_takes_new_values() {
    let text = component(&systems::ball().automaton);
    let changed = with_values(&text, "M.mo", &[("flight_h_d1_1", -1.62)]).unwrap();
    assert_eq!(changed, edited(&text, "= -9.81", "= -1.62"));
    let names = listed(&from_modelica(&changed, "M.mo").unwrap()).join("\n");
    assert!(names.contains("flight_h_d1_1 = -1.62") && !names.contains("start") && !names.contains("period"));
}

#[test]
fn spaceex_constants_keep_their_names() {
    let xml = r#"<sspaceex><component id="c">
        <param name="x" type="real"/><param name="k" type="real" dynamics="const"/>
        <param name="g" type="real" dynamics="const"/><param name="h" type="real" dynamics="const"/>
        <location id="1" name="only"><flow>x' == g - k*x + h</flow></location></component>
        <component id="s"><param name="x" type="real"/><param name="rate" type="real" dynamics="const"/>
        <bind component="c" as="p"><map key="k">rate</map><map key="g">-9.81</map><map key="h">rate</map></bind>
        </component></sspaceex>"#;
    let automaton = from_spaceex(xml, "m.xml", "initially = \"x == 0 & 1 <= rate <= 3\"", "m.cfg").unwrap();
    assert_eq!(listed(&automaton), ["rate = 2 in 1 .. 3", "g = -9.81 in -inf .. inf"]);
    assert!(automaton.to_string().contains("x' = g - rate*x + rate"), "{automaton}");
}
