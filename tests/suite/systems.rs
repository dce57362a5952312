//! Automata of every kind, each with a scenario, for the tests of the simulator and of every back end.

use std::sync::Arc;

use modeforge::expr::{Expr, Func, Op, Parameter, VarId};
use modeforge::model::Comparison::{AtLeast, AtMost, Greater, Less};
use modeforge::model::{
    Bounds, Clause, Comparison, Definition, Edge, Equation, Guard, Inequality, Location, LocationId, Mode, ModeId,
    Role, Start, Timing, Variables,
};
use modeforge::simulate::{RunState, Simulator};
use modeforge::trace::Layout;
use modeforge::{Automaton, Trace};

/// The rows of each scenario that hold measurements.
pub const WARMUP: usize = 20;

/// An automaton and one run of it.
pub struct System {
    /// It knows the bounds that the run has seen.
    pub automaton: Automaton,
    /// The run from the automaton's start, with every cell filled.
    pub truth: Trace,
    /// The state at each row of that run.
    pub states: Vec<RunState>,
    /// The same run, with states and outputs blank after [`WARMUP`] rows.
    pub scenario: Trace,
}

/// Every system.
pub fn all() -> Vec<System> {
    let each = [
        ball,
        resting_ball,
        thermostat,
        sampled,
        slow_controller,
        timer,
        chain,
        chatter,
        band,
        fourth_order,
        nonlinear,
        duffing,
        gauge,
        piecewise_arx,
        difference_ball,
        static_map,
        hostile_names,
        no_edges,
    ];
    each.iter().map(|build| build()).collect()
}

/// Systems as physical models are written: with named parameters, hidden states, dead times or stiff flows.
pub fn physical() -> Vec<System> {
    let each = [cell, radiator, pipe, smooth_pipe, limited_tank, stiff];
    each.iter().map(|build| build()).collect()
}

/// A ball with an unmeasured velocity, which bounces a few times.
pub fn ball() -> System {
    falling("ball", 0.9, 400)
}

/// A ball that bounces infinitely often before the time 2.1, and then rests.
pub fn resting_ball() -> System {
    falling("resting_ball", 0.6, 300)
}

fn falling(name: &str, restitution: f64, rows: usize) -> System {
    let mut model = Model::new(name, Timing::Continuous, 0.01);
    let h = model.state("h", 1.3);
    let v = model.derivative(h, 0.0);
    let flight = model.location("flight", [(v, num(-9.81))]);
    let landing = vec![is(h, AtMost, 0.0), is(v, Less, 0.0)];
    model.edge(flight, flight, [landing], [(h, num(0.0)), (v, affine(0.0, [(-restitution, v)]))]);
    model.run(rows)
}

/// A smooth input in the flows, and a held one in the guards.
pub fn thermostat() -> System {
    let mut model = Model::new("thermostat", Timing::Continuous, 0.5);
    let temp = model.state("temp", 17.0);
    let setpoint = model.input("setpoint", true, |t| [21.0, 18.5, 22.3][(t / 100.0) as usize % 3]);
    let outside = model.input("outside", false, |t| 6.0 + 4.0 * (0.02 * t).sin());
    let flow = |power| [(temp, affine(power, [(-0.0113, temp), (0.0113, outside)]))];
    let (on, off) = (model.location("heating", flow(0.371)), model.location("cooling", flow(0.0)));
    let excess = || var(temp) - var(setpoint);
    model.edge(on, off, [vec![Inequality::new(excess(), AtLeast, 0.83)]], []);
    model.edge(off, on, [vec![Inequality::new(excess(), AtMost, -0.61)]], []);
    model.run(600)
}

/// A controller that looks at its plant once a row.
pub fn sampled() -> System {
    heater("sampled", 0.05).run(300)
}

/// A controller whose checks fall between rows.
pub fn slow_controller() -> System {
    heater("slow_controller", 0.17).run_at((0..300).map(|row| 0.05 * f64::from(row)).collect())
}

fn heater(name: &str, period: f64) -> Model {
    let mut model = Model::new(name, Timing::Sampled, period);
    let x = model.state("x", 12.0);
    let on = model.location("on", [(x, affine(0.5, [(0.5, x)]))]);
    let off = model.location("off", [(x, affine(0.0, [(-0.5, x)]))]);
    model.edge(on, off, [vec![is(x, AtLeast, 25.0)]], []);
    model.edge(off, on, [vec![is(x, AtMost, 20.0)]], []);
    model
}

/// Timers, and one mode in two locations.
pub fn timer() -> System {
    let mut model = Model::new("timer", Timing::Continuous, 0.1);
    let level = model.state("level", 0.7);
    let fill = model.location("fill", [(level, num(0.173))]);
    let soak = model.location("soak", [(level, num(0.0))]);
    let drain = model.location("drain", [(level, affine(0.0, [(-0.134, level)]))]);
    let wait = model.twin("wait", soak);
    model.edge(fill, soak, [vec![is(level, AtLeast, 2.37)]], []);
    model.edge(soak, drain, [vec![is(Variables::DWELL, AtLeast, 11.43)]], []);
    model.edge(drain, wait, [vec![is(level, AtMost, 0.313)]], []);
    model.edge(wait, fill, [vec![is(Variables::DWELL, AtLeast, 6.27)]], []);
    model.run(700)
}

/// Two edges that are enabled at once, an edge that follows another at the same instant, and a reset that swaps.
pub fn chain() -> System {
    let mut model = Model::new("chain", Timing::Continuous, 0.02);
    let (x, y) = (model.state("x", 0.013), model.state("y", 0.4));
    let rise = model.location("rise", [(x, num(1.0)), (y, num(-0.1))]);
    let pass = model.location("pass", [(x, num(50.0)), (y, num(50.0))]);
    let sink = model.location("sink", [(x, num(-0.7)), (y, affine(0.0, [(-1.3, y)]))]);
    model.edge(rise, pass, [vec![is(x, AtLeast, 1.0)]], [(x, var(y)), (y, var(x))]);
    model.edge(rise, sink, [vec![is(x, AtLeast, 1.0)]], [(x, num(100.0))]);
    model.edge(pass, sink, [vec![is(y, AtLeast, 0.5)]], [(x, affine(0.25, [(1.0, x)]))]);
    model.edge(sink, rise, [vec![is(x, AtMost, -5.0)], vec![is(y, AtMost, 0.3)]], []);
    model.run(300)
}

/// Two locations that push towards their common border, and so slide along it.
pub fn chatter() -> System {
    let mut model = Model::new("chatter", Timing::Continuous, 0.01);
    let (x, y) = (model.state("x", 0.4037), model.state("y", 0.0));
    let down = model.location("down", [(x, num(-1.0)), (y, num(1.0))]);
    let up = model.location("up", [(x, num(0.73)), (y, num(1.0))]);
    model.edge(down, up, [vec![is(x, Less, 0.0)]], []);
    model.edge(up, down, [vec![is(x, AtLeast, 0.0)]], []);
    model.run(100)
}

/// A guard that holds for a fifth of the time between two rows, and one on the time.
pub fn band() -> System {
    let mut model = Model::new("band", Timing::Continuous, 0.1);
    let (x, count) = (model.state("x", -3.04), model.state("count", 0.0));
    let before = model.location("before", [(x, num(1.0)), (count, num(0.0))]);
    let after = model.location("after", [(x, num(-0.5)), (count, num(1.0))]);
    model.edge(before, after, [vec![is(x, AtLeast, 0.0), is(x, AtMost, 0.02)]], []);
    model.edge(after, before, [vec![is(Variables::TIME, AtLeast, 5.55), is(x, AtMost, -1.0)]], []);
    model.run(100)
}

/// Three unmeasured derivatives.
pub fn fourth_order() -> System {
    let mut model = Model::new("fourth_order", Timing::Continuous, 0.01);
    let (ramp, x) = (model.state("ramp", 0.3053), model.state("x", 2.0));
    let d1 = model.derivative(x, 0.5);
    let d2 = model.derivative(d1, -1.0);
    let d3 = model.derivative(d2, 3.0);
    let flow =
        |slope, drive| [(ramp, num(slope)), (d3, affine(drive, [(-80.0, x), (-80.0, d1), (-74.0, d2), (-7.0, d3)]))];
    let (up, down) = (model.location("up", flow(1.0, 100.0)), model.location("down", flow(-1.0, 0.0)));
    model.edge(up, down, [vec![is(ramp, AtLeast, 2.0)]], []);
    model.edge(down, up, [vec![is(ramp, AtMost, 0.0)]], []);
    model.run(500)
}

/// Every function and kind of power, and complementary nonlinear guards.
pub fn nonlinear() -> System {
    let mut model = Model::new("nonlinear", Timing::Continuous, 0.02);
    let a = model.state("angle", 2.0);
    let (w, z) = (model.derivative(a, 0.0), model.state("z", 1.0));
    let u = model.input("drive", false, |t| 0.4 * (1.3 * t).cos());
    let swing = |damping: f64| num(-4.0) * var(a).call(Func::Sin) - num(damping) * var(w).call(Func::Tanh) + var(u);
    let first = (-var(a).pow(2.0)).call(Func::Exp) - num(0.3) * var(z).call(Func::Sqrt) + num(0.1) / var(z).pow(3.0);
    let second = num(0.2) * var(a).call(Func::Abs) - var(z).call(Func::Log) * var(z).call(Func::Sign)
        + num(0.1) * var(z).pow(-1.5)
        - num(0.01) * var(z).pow(4.0);
    let outer = model.location("outer", [(w, swing(0.1)), (z, first)]);
    let inner = model.location("inner", [(w, swing(0.4)), (z, second)]);
    let height = || var(a).call(Func::Cos) - num(0.05) * var(w);
    model.edge(outer, inner, [vec![Inequality::new(height(), AtLeast, 0.7)]], []);
    model.edge(inner, outer, [vec![Inequality::new(height(), Less, 0.7)]], []);
    model.run(400)
}

/// A polynomial flow with two dampings, and a reset of the unmeasured velocity.
pub fn duffing() -> System {
    let mut model = Model::new("duffing", Timing::Continuous, 0.002);
    let x = model.state("x", 2.5);
    let v = model.derivative(x, 0.0);
    let flow =
        |damping: f64, stiffness| [(v, affine(0.0, [(-damping, v), (1.0, x)]) - num(stiffness) * var(x).pow(3.0))];
    let (outer, inner) = (model.location("outer", flow(0.5, 1.5)), model.location("inner", flow(0.2, 0.5)));
    let brake = || [(v, affine(0.0, [(0.95, v)]))];
    model.edge(outer, inner, [vec![Inequality::new(var(x).pow(2.0), AtMost, 0.64)]], brake());
    model.edge(inner, outer, [vec![Inequality::new(var(x).pow(2.0), AtLeast, 1.44)]], brake());
    model.run(1000)
}

/// A mass that sticks and slips. It is not in [`all`], since tools follow a flow that sticks only roughly.
pub fn dry_friction() -> System {
    let mut model = Model::new("dry_friction", Timing::Continuous, 0.1);
    let (v, force) = (model.state("v", 0.3), model.input("force", false, |t| 0.8 * (0.6 * t).sin()));
    model.location("only", [(v, var(force) - num(0.5) * var(v).call(Func::Sign))]);
    model.run(100)
}

/// An output beside a differential equation, at uneven times that don't begin at 0 and repeat where the input steps.
pub fn gauge() -> System {
    let mut model = Model::new("gauge", Timing::Continuous, 1e-5);
    let charge = model.state("charge", 1e-9);
    let supply = model.input("supply", true, |t| if t < 1.5e-3 { 5.0 } else { 3.3 });
    let current = model.signal("current", "current", Role::Output, 0.0);
    let flow = |gain: f64| {
        [(charge, affine(0.0, [(gain * 1e-5, supply), (-4e3, charge)])), (current, affine(0.0, [(gain, supply)]))]
    };
    let (closed, open) = (model.location("closed", flow(1.0)), model.location("open", flow(0.1)));
    model.edge(closed, open, [vec![is(charge, Greater, 7.5e-9)]], []);
    model.edge(open, closed, [vec![is(charge, Less, 3e-9)]], []);
    let mut time: Vec<_> =
        (0..200).map(|row| 5e-4 + 1e-5 * (f64::from(row) + 0.4 * f64::from(row * row).sin())).collect();
    time[101] = time[100];
    model.run_at(time)
}

/// A difference equation whose mode may change at every row.
pub fn piecewise_arx() -> System {
    let mut model = Model::new("piecewise_arx", Timing::Discrete, 1.0);
    let y = model.state("y", 0.3);
    let u = model.input("u", true, |t| 4.0 * (t * t).sin());
    let (y1, u1) = (model.past(y, 0.0), model.past(u, 0.0));
    let laws = [("low", 1.5, -0.4, 1.0), ("middle", -0.5, 0.5, -1.0), ("high", -1.7, -0.3, 0.5)];
    let locations = laws.map(|(name, c, a, b)| model.location(name, [(y, affine(c, [(a, y1), (b, u1)]))]));
    let low = Inequality::new(affine(0.0, [(4.0, y1), (-1.0, u1)]), Less, -10.0);
    let high = Inequality::new(affine(0.0, [(5.0, y1), (1.0, u1)]), Greater, 6.0);
    let regions = [vec![low.clone()], vec![low.negated(), high.negated()], vec![low.negated(), high]];
    for from in locations {
        for (&to, region) in locations.iter().zip(&regions).filter(|(to, _)| **to != from) {
            model.edge(from, to, [region.clone()], []);
        }
    }
    model.run(120)
}

/// A ball as a difference equation, whose bounce resets past samples.
pub fn difference_ball() -> System {
    let mut model = Model::new("difference_ball", Timing::Discrete, 0.01);
    let h = model.state("h", 1.3);
    let h1 = model.past(h, 1.3);
    let h2 = model.past(h1, 1.3);
    let flight = model.location("flight", [(h, affine(-9.81e-4, [(2.0, h1), (-1.0, h2)]))]);
    let landing = vec![is(h1, AtMost, 0.0), Inequality::new(var(h1) - var(h2), Less, 0.0)];
    model.edge(flight, flight, [landing], [(h1, num(0.0)), (h2, affine(0.0, [(0.8, h1), (-0.8, h2)]))]);
    model.run(300)
}

/// A piecewise-linear function of an input.
pub fn static_map() -> System {
    let mut model = Model::new("static_map", Timing::Discrete, 1.0);
    let x = model.input("x", false, |t| 0.03 * t + 0.011);
    let y = model.signal("y", "y", Role::Output, 0.0);
    let rising = model.location("rising", [(y, var(x))]);
    let flat = model.location("flat", [(y, num(1.0))]);
    let falling = model.location("falling", [(y, affine(3.0, [(-1.0, x)]))]);
    model.edge(rising, flat, [vec![is(x, AtLeast, 1.0)]], []);
    model.edge(flat, falling, [vec![is(x, AtLeast, 2.0)]], []);
    model.run(100)
}

/// Names that are keywords somewhere or differ only in case, and columns that would end a comment or a string.
pub fn hostile_names() -> System {
    let mut model = Model::new("model", Timing::Continuous, 0.1);
    let signals = [
        ("time", "time */ \"x\" <b>&amp; ??/"),
        ("T", "Room temp (°C), \\"),
        ("self", "θ %s {} /*"),
        ("der", "line\nbreak"),
        ("double", "`double` \\n"),
        ("mode", "Mode"),
    ];
    let states = signals.map(|(name, column)| model.signal(name, column, Role::State, 1.0));
    let input = model.input("fn", true, |t| 1.0 + (t / 2.05).floor() % 2.0);
    let flow = |gain: f64| states.map(|x| (x, affine(0.0, [(gain, input), (-0.1 * x.0 as f64, x)])));
    let (first, second) = (model.location("end", flow(1.0)), model.location("End", flow(-0.2)));
    model.edge(first, second, [vec![is(states[0], AtLeast, 3.0)]], []);
    model.edge(second, first, [vec![is(states[1], AtMost, 0.5)]], []);
    model.run(100)
}

/// One location, no edge and no input.
pub fn no_edges() -> System {
    let mut model = Model::new("no_edges", Timing::Continuous, 0.05);
    let x = model.state("x", 1.0);
    let v = model.derivative(x, 0.0);
    model.location("swing", [(v, affine(0.0, [(-4.0, x)]))]);
    model.run(400)
}

/// A cell whose charge and RC branch are hidden. Its voltage reads the current directly.
pub fn cell() -> System {
    let mut model = Model::new("cell", Timing::Continuous, 1.0);
    let (charge, branch) = (model.hidden("charge", 0.85), model.hidden("branch", 0.0));
    let current = model.input("current", true, |t| [2.0, 0.0, 3.5, -1.5, 1.0][(t / 7.0) as usize % 5]);
    let voltage = model.signal("voltage", "voltage", Role::Output, 0.0);
    let (capacity, r0) = (model.parameter("capacity", 900.0), model.parameter("r0", 0.03));
    let (r1, tau) = (model.parameter("r1", 0.02), model.parameter("tau", 12.0));
    let open_circuit = affine(3.2, [(0.6, charge)]) + num(0.35) * var(charge).pow(2.0);
    let flow = [
        (charge, -var(current) / capacity),
        (branch, (r1 * var(current) - var(branch)) / tau),
        (voltage, open_circuit - r0 * var(current) - var(branch)),
    ];
    model.location("only", flow);
    model.run(500)
}

/// A room that is heated through a hidden core and hidden oil, between thresholds that are parameters.
pub fn radiator() -> System {
    let mut model = Model::new("radiator", Timing::Continuous, 0.5);
    let (room, oil, core) = (model.state("room", 18.6), model.hidden("oil", 24.0), model.hidden("core", 27.0));
    let outside = model.input("outside", false, |t| 6.0 + 4.0 * (0.02 * t).sin());
    let (power, lag) = (model.parameter("power", 14.0), model.parameter("lag", 2.5));
    let (transfer, loss) = (model.parameter("transfer", 0.021), model.parameter("loss", 0.03));
    let (low, high) = (model.parameter("low", 19.1), model.parameter("high", 21.3));
    let flow = |heat: Expr| {
        [
            (room, transfer.clone() * (var(oil) - var(room)) - loss.clone() * (var(room) - var(outside))),
            (oil, (var(core) - var(oil)) / lag.clone() - num(0.3) * (var(oil) - var(room))),
            (core, heat - (var(core) - var(oil)) / lag.clone()),
        ]
    };
    let (on, off) = (model.location("heating", flow(power)), model.location("cooling", flow(num(0.0))));
    model.edge(on, off, [vec![Inequality::new(var(room) - high, AtLeast, 0.0)]], []);
    model.edge(off, on, [vec![Inequality::new(var(room) - low, AtMost, 0.0)]], []);
    model.run(400)
}

/// A held input that arrives 7.4 rows late, by a dead time that is a parameter.
pub fn pipe() -> System {
    let mut model = Model::new("pipe", Timing::Continuous, 0.5);
    let outlet = model.state("outlet", 20.0);
    let valve = model.input("valve", true, |t| [0.2, 1.0, 0.0, 0.6, 0.9][(t / 6.5) as usize % 5]);
    let (transport, lag) = (model.parameter("transport", 3.7), model.parameter("lag", 4.0));
    let arrived = model.delayed(valve, transport);
    model.location("only", [(outlet, affine(15.0, [(40.0, arrived), (-1.0, outlet)]) / lag)]);
    model.run(200)
}

/// A smooth input with two dead times, of which a flow reads one and the guards the other.
pub fn smooth_pipe() -> System {
    let mut model = Model::new("smooth_pipe", Timing::Continuous, 0.25);
    let outlet = model.state("outlet", 48.0);
    let inlet = model.input("inlet", false, |t| 50.0 + 10.0 * (0.31 * t).sin() + 3.0 * (0.83 * t).cos());
    let (sensed, arrived) = (model.delayed(inlet, num(0.6)), model.delayed(inlet, num(2.13)));
    let flow = |rate: f64| [(outlet, affine(0.0, [(rate, arrived), (-rate, outlet)]))];
    let (open, throttled) = (model.location("open", flow(0.8)), model.location("throttled", flow(0.2)));
    model.edge(open, throttled, [vec![is(sensed, AtLeast, 56.0)]], []);
    model.edge(throttled, open, [vec![is(sensed, AtMost, 47.0)]], []);
    model.run(300)
}

/// A pump that saturates at both ends, and an outflow with a parameter in its exponent.
pub fn limited_tank() -> System {
    let mut model = Model::new("limited_tank", Timing::Continuous, 0.2);
    let level = model.state("level", 1.2);
    let demand = model.input("demand", false, |t| 0.5 + 0.7 * (0.4 * t).sin());
    let (most, exponent) = (model.parameter("most", 0.9), model.parameter("exponent", 0.62));
    let pumped = Expr::binary(Op::Min, Expr::binary(Op::Max, var(demand), num(0.1)), most);
    model.location("only", [(level, pumped - num(0.4) * Expr::binary(Op::Raise, var(level), exponent))]);
    model.run(300)
}

/// A motor whose winding settles a million times sooner than its speed, under a relay.
pub fn stiff() -> System {
    let mut model = Model::new("stiff", Timing::Continuous, 0.1);
    let (speed, current) = (model.state("speed", 0.5), model.hidden("current", 0.0));
    let load = model.input("load", true, |t| if t < 14.0 { 0.3 } else { 0.8 });
    let (fast, slow) = (model.parameter("fast", 2e-6), model.parameter("slow", 2.0));
    let flow = |supply: f64| {
        [
            (speed, affine(0.0, [(1.0, current), (-0.5, speed), (-1.0, load)]) / slow.clone()),
            (current, affine(supply, [(-0.5, speed), (-1.0, current)]) / fast.clone()),
        ]
    };
    let (driven, braked) = (model.location("driven", flow(6.0)), model.location("braked", flow(0.0)));
    model.edge(driven, braked, [vec![is(speed, AtLeast, 4.1)]], []);
    model.edge(braked, driven, [vec![is(speed, AtMost, 1.7)]], []);
    model.run(300)
}

pub fn var(id: VarId) -> Expr {
    Expr::Var(id)
}

pub fn num(value: f64) -> Expr {
    Expr::Const(value)
}

pub fn affine<const N: usize>(constant: f64, terms: [(f64, VarId); N]) -> Expr {
    Expr::weighted_sum(terms.map(|(coefficient, id)| (coefficient, var(id)))) + num(constant)
}

pub fn is(id: VarId, comparison: Comparison, threshold: f64) -> Inequality {
    Inequality::new(var(id), comparison, threshold)
}

fn equations(pairs: impl IntoIterator<Item = (VarId, Expr)>) -> Vec<Equation> {
    pairs.into_iter().map(|(target, value)| Equation::new(target, value)).collect()
}

/// An input as a function of time.
type Signal = Box<dyn Fn(f64) -> f64>;

/// An automaton under construction. It starts in its first location.
pub struct Model {
    pub parts: Definition,
    inputs: Vec<(VarId, Signal)>,
}

impl From<Definition> for Model {
    /// For an automaton with no input.
    fn from(parts: Definition) -> Self {
        Self { parts, inputs: Vec::new() }
    }
}

impl Model {
    pub fn new(name: &str, timing: Timing, period: f64) -> Self {
        let parts = Definition {
            parameters: Vec::new(),
            name: name.to_owned(),
            layout: Layout::default(),
            variables: Variables::new("t", "dwell"),
            timing,
            period,
            horizon: period,
            modes: Vec::new(),
            locations: Vec::new(),
            edges: Vec::new(),
            start: Start { location: LocationId(0), values: vec![0.0; 2] },
            accuracy: Vec::new(),
        };
        parts.into()
    }

    pub fn signal(&mut self, name: &str, column: &str, role: Role, start: f64) -> VarId {
        self.parts.start.values.push(start);
        self.parts.variables.add_signal(name, column, role)
    }

    pub fn state(&mut self, name: &str, start: f64) -> VarId {
        self.signal(name, name, Role::State, start)
    }

    /// A state that no column holds.
    pub fn hidden(&mut self, name: &str, start: f64) -> VarId {
        self.parts.start.values.push(start);
        self.parts.variables.add_hidden(name, Role::State)
    }

    pub fn parameter(&mut self, name: &str, value: f64) -> Expr {
        let parameter = Arc::new(Parameter::new(name, value));
        self.parts.parameters.push(parameter.clone());
        Expr::Param(parameter)
    }

    /// An input as it was `delay` ago.
    pub fn delayed(&mut self, input: VarId, delay: Expr) -> VarId {
        self.parts.start.values.push(self.parts.start.values[input.0]);
        self.parts.variables.add_delayed(input, delay)
    }

    pub fn input(&mut self, name: &str, held: bool, at: impl Fn(f64) -> f64 + 'static) -> VarId {
        let id = self.signal(name, name, Role::Input { held }, at(0.0));
        self.inputs.push((id, Box::new(at)));
        id
    }

    /// Gives every input this course.
    pub fn drive(&mut self, at: fn(f64) -> f64) {
        self.inputs = self.parts.variables.inputs().into_iter().map(|id| (id, Box::new(at) as Signal)).collect();
    }

    pub fn derivative(&mut self, of: VarId, start: f64) -> VarId {
        self.parts.start.values.push(start);
        self.parts.variables.add_derivative(of)
    }

    pub fn past(&mut self, of: VarId, start: f64) -> VarId {
        self.parts.start.values.push(start);
        self.parts.variables.add_past(of)
    }

    /// A location with a mode of its own.
    pub fn location(&mut self, name: &str, flow: impl IntoIterator<Item = (VarId, Expr)>) -> LocationId {
        self.parts.modes.push(Mode { name: name.to_owned(), flow: equations(flow) });
        self.place(name, ModeId(self.parts.modes.len() - 1))
    }

    /// A location with the mode of another.
    pub fn twin(&mut self, name: &str, of: LocationId) -> LocationId {
        self.place(name, self.parts.locations[of.0].mode)
    }

    fn place(&mut self, name: &str, mode: ModeId) -> LocationId {
        self.parts.locations.push(Location { name: name.to_owned(), mode, seen: Vec::new() });
        LocationId(self.parts.locations.len() - 1)
    }

    pub fn edge(
        &mut self,
        from: LocationId,
        to: LocationId,
        guard: impl IntoIterator<Item = Clause>,
        reset: impl IntoIterator<Item = (VarId, Expr)>,
    ) {
        let guard = Guard(guard.into_iter().collect());
        self.parts.edges.push(Edge { from, to, guard, reset: equations(reset), switches: None });
    }

    /// The automaton, and a scenario at these times that has no warm-up.
    pub fn blank(&self, time: Vec<f64>) -> (Automaton, Trace) {
        let automaton = Automaton::new(self.parts.clone()).unwrap();
        let cell = |id, row: usize| {
            self.inputs.iter().find(|input| input.0 == id).map_or(f64::NAN, |input| input.1(time[row]))
        };
        let scenario = tabulate(&automaton, &time, cell);
        (automaton, scenario)
    }

    /// Runs it for some rows, one period apart.
    pub fn run(self, rows: usize) -> System {
        let time = (0..rows).map(|row| row as f64 * self.parts.period).collect();
        self.run_at(time)
    }

    pub fn run_at(mut self, time: Vec<f64>) -> System {
        let (automaton, blank) = self.blank(time);
        let mut state = RunState::new(automaton.start.location, automaton.start.values.clone());
        let mut simulator = Simulator::new(&automaton);
        simulator.settle(&mut state, &blank, 0).unwrap();
        let mut states = vec![state.clone()];
        simulator.advance(&mut state, &blank, 0, blank.rows() - 1, |_, state| states.push(state.clone())).unwrap();

        for (index, location) in self.parts.locations.iter_mut().enumerate() {
            let visits: Vec<_> = states.iter().filter(|state| state.location.0 == index).collect();
            let bounds = |id: usize| {
                let values = || visits.iter().map(|state| state.values[id]);
                Some(Bounds { low: values().reduce(f64::min)?, high: values().reduce(f64::max)? })
            };
            location.seen = (0..automaton.variables.count()).filter_map(bounds).collect();
        }
        self.parts.horizon = blank.time()[blank.rows() - 1] - blank.time()[0];
        let truth = tabulate(&automaton, blank.time(), |id, row| states[row].values[id.0]);
        let scenario =
            tabulate(&automaton, blank.time(), |id, row| if row < WARMUP { &truth } else { &blank }.column(id)[row]);
        System { automaton: Automaton::new(self.parts).unwrap(), truth, states, scenario }
    }
}

/// A trace whose cell for each state, output and input in each row is given by `cell`.
pub fn tabulate(automaton: &Automaton, time: &[f64], mut cell: impl FnMut(VarId, usize) -> f64) -> Trace {
    let signals = automaton.variables.iter().filter(|(_, variable)| variable.column.is_some());
    let signals =
        signals.map(|(id, variable)| (variable.name.as_str(), (0..time.len()).map(|row| cell(id, row)).collect()));
    Trace::new("scenario.csv", &automaton.variables, time.to_vec(), signals).unwrap()
}

/// The largest difference between two traces in any measured signal from row `first` on, over that signal's range.
pub fn worst_error(automaton: &Automaton, expected: &Trace, found: &Trace, first: usize) -> f64 {
    assert_eq!(found.rows(), expected.rows());
    let errors = automaton.variables.measured().into_iter().flat_map(|id| {
        let (expected, found) = (expected.column(id), found.column(id));
        let range =
            expected.iter().copied().fold(f64::MIN, f64::max) - expected.iter().copied().fold(f64::MAX, f64::min);
        expected.iter().zip(found).skip(first).map(move |(a, b)| (a - b).abs() / if range > 0.0 { range } else { 1.0 })
    });
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}
