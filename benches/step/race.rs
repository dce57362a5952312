//! Built beside the exports. Each hand-written step is the classic Runge-Kutta rule, with a check of the guard at its
//! end and bisection to locate an edge. It has no error control, and does not look for guards that hold briefly.

mod ball;
mod duffing;
mod fourth_order;
mod piecewise_arx;
mod sampled;
mod thermostat;

use std::array::from_fn;
use std::hint::black_box;
use std::time::Instant;

const REPEATS: usize = 3000;
/// As many halvings as locate an edge as finely as the generated code does.
const HALVINGS: usize = 37;

#[inline(always)]
fn rk4<const N: usize>(x: [f64; N], h: f64, f: impl Fn([f64; N]) -> [f64; N]) -> [f64; N] {
    let k1 = f(x);
    let k2 = f(from_fn(|i| x[i] + 0.5 * h * k1[i]));
    let k3 = f(from_fn(|i| x[i] + 0.5 * h * k2[i]));
    let k4 = f(from_fn(|i| x[i] + h * k3[i]));
    from_fn(|i| x[i] + h / 6.0 * (k1[i] + 2.0 * (k2[i] + k3[i]) + k4[i]))
}

#[derive(Clone, Copy)]
struct Hand<const N: usize> {
    on: bool,
    x: [f64; N],
}

impl<const N: usize> Hand<N> {
    #[inline(always)]
    fn step(
        &mut self,
        mut dt: f64,
        flow: impl Fn(bool, [f64; N]) -> [f64; N],
        guard: impl Fn(bool, [f64; N]) -> bool,
        take: impl Fn(&mut Self),
    ) {
        loop {
            if guard(self.on, self.x) {
                take(self);
            }
            let Self { on, x } = *self;
            let after = |h| rk4(x, h, |x| flow(on, x));
            self.x = after(dt);
            if !guard(on, self.x) {
                return;
            }
            let (mut low, mut high) = (0.0, dt);
            for _ in 0..HALVINGS {
                let middle = 0.5 * (low + high);
                *if guard(on, after(middle)) { &mut high } else { &mut low } = middle;
            }
            (self.x, dt) = (after(high), dt - high);
        }
    }
}

/// The least time for one step, and the value at the end. The model is in memory between steps, as on a device.
fn time<M: Copy>(start: M, steps: usize, step: impl Fn(&mut M, usize), value: impl Fn(&M) -> f64) -> (f64, f64) {
    let mut best = (f64::MAX, 0.0);
    for _ in 0..REPEATS {
        let (mut model, began) = (start, Instant::now());
        (0..steps).for_each(|row| step(black_box(&mut model), row));
        best = (best.0.min(began.elapsed().as_secs_f64() * 1e9 / steps as f64), value(&model));
    }
    best
}

fn report(name: &str, generated: (f64, f64), hand: (f64, f64)) {
    assert!((generated.1 - hand.1).abs() < 1e-5 * hand.1.abs(), "{name}: {} against {}", generated.1, hand.1);
    println!("{name:16} {:8.1} ns {:10.1} ns {:7.2}", generated.0, hand.0, generated.0 / hand.0);
}

fn race_ball() {
    let generated = |model: &mut ball::Model, _| model.step(&ball::Input {}, black_box(0.01)).unwrap();
    let bounce = |ball: &mut Hand<2>| ball.x = [0.0, -0.9 * ball.x[1]];
    let hand = |ball: &mut Hand<2>, _| {
        ball.step(black_box(0.01), |_, [_, v]| [v, -9.81], |_, [h, v]| h <= 0.0 && v < 0.0, bounce)
    };
    let start = Hand { on: true, x: [1.3, 0.0] };
    report("ball", time(Default::default(), 400, generated, |m| m.state.h), time(start, 400, hand, |m| m.x[0]));
}

fn race_thermostat() {
    let generated = |model: &mut thermostat::Model, _| {
        model.step(&thermostat::Input { setpoint: black_box(21.0), outside: black_box(6.0) }, black_box(0.5)).unwrap()
    };
    let hand = |room: &mut Hand<1>, _| {
        let (setpoint, outside) = (black_box(21.0), black_box(6.0));
        let flow = |on, [temp]: [f64; 1]| [0.0113 * (outside - temp) + if on { 0.371 } else { 0.0 }];
        let guard = |on, [temp]: [f64; 1]| if on { temp - setpoint >= 0.83 } else { temp - setpoint <= -0.61 };
        room.step(black_box(0.5), flow, guard, |room| room.on = !room.on);
    };
    let start = Hand { on: true, x: [17.0] };
    report(
        "thermostat",
        time(Default::default(), 600, generated, |m| m.state.temp),
        time(start, 600, hand, |m| m.x[0]),
    );
}

fn race_fourth_order(name: &str, dt: f64) {
    let generated = |model: &mut fourth_order::Model, _| model.step(&fourth_order::Input {}, black_box(dt)).unwrap();
    let flow = |up, [_, x, a, b, c]: [f64; 5]| {
        let (slope, drive) = if up { (1.0, 100.0) } else { (-1.0, 0.0) };
        [slope, a, b, c, drive - 80.0 * x - 80.0 * a - 74.0 * b - 7.0 * c]
    };
    let guard = |up, x: [f64; 5]| if up { x[0] >= 2.0 } else { x[0] <= 0.0 };
    let hand = |motor: &mut Hand<5>, _| motor.step(black_box(dt), flow, guard, |motor| motor.on = !motor.on);
    let start = Hand { on: true, x: [0.3053, 2.0, 0.5, -1.0, 3.0] };
    report(name, time(Default::default(), 500, generated, |m| m.state.x), time(start, 500, hand, |m| m.x[1]));
}

fn race_duffing() {
    let generated = |model: &mut duffing::Model, _| model.step(&duffing::Input {}, black_box(0.002)).unwrap();
    let flow = |outer, [x, v]: [f64; 2]| {
        let (damping, stiffness) = if outer { (0.5, 1.5) } else { (0.2, 0.5) };
        [v, x - damping * v - stiffness * (x * x * x)]
    };
    let guard = |outer, [x, _]: [f64; 2]| if outer { x * x <= 0.64 } else { x * x >= 1.44 };
    let brake = |spring: &mut Hand<2>| *spring = Hand { on: !spring.on, x: [spring.x[0], 0.95 * spring.x[1]] };
    let hand = |spring: &mut Hand<2>, _| spring.step(black_box(0.002), flow, guard, brake);
    let start = Hand { on: true, x: [2.5, 0.0] };
    report("duffing", time(Default::default(), 1000, generated, |m| m.state.x), time(start, 1000, hand, |m| m.x[0]));
}

fn race_sampled() {
    let generated = |model: &mut sampled::Model, _| model.step(&sampled::Input {}, black_box(0.05)).unwrap();
    let hand = |heater: &mut Hand<1>, _| {
        let on = if heater.on { heater.x[0] < 25.0 } else { heater.x[0] <= 20.0 };
        *heater = Hand { on, x: rk4(heater.x, black_box(0.05), |[x]| [if on { 0.5 * x + 0.5 } else { -0.5 * x }]) };
    };
    let start = Hand { on: true, x: [12.0] };
    report("sampled", time(Default::default(), 300, generated, |m| m.state.x), time(start, 300, hand, |m| m.x[0]));
}

fn race_piecewise_arx() {
    let inputs: Vec<f64> = (1..=2000).map(|row| 4.0 * f64::from(row * row).sin()).collect();
    let generated = |model: &mut piecewise_arx::Model, row: usize| {
        model.step(&piecewise_arx::Input { u: inputs[row] }, 1.0).unwrap()
    };
    let hand = |last: &mut [f64; 2], row: usize| {
        let next = match *last {
            [y, u] if 4.0 * y - u < -10.0 => -0.4 * y + u + 1.5,
            [y, u] if 5.0 * y + u > 6.0 => -0.3 * y + 0.5 * u - 1.7,
            [y, u] => 0.5 * y - u - 0.5,
        };
        *last = [next, inputs[row]];
    };
    report(
        "piecewise_arx",
        time(Default::default(), 2000, generated, |m| m.state.y),
        time([0.3, 0.0], 2000, hand, |m| m[0]),
    );
}

fn main() {
    println!("\n{:16} {:>11} {:>13} {:>7}", "model", "generated", "hand-written", "ratio");
    race_ball();
    race_thermostat();
    race_fourth_order("fourth_order", 0.01);
    race_fourth_order("  at 0.9 periods", 0.009);
    race_duffing();
    race_sampled();
    race_piecewise_arx();
}
