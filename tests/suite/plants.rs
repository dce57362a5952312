//! Known systems, each with a spec that holds it, for tests and measurements of the learner.

use modeforge::model::Comparison::{AtLeast, AtMost, Less};
use modeforge::model::Timing;

use crate::recording::{Recording, seeded};
use crate::systems::{Model, affine, is, num};

pub struct Plant {
    pub model: Model,
    pub spec: &'static str,
    /// Clean runs from different starts.
    pub training: Vec<Recording>,
    /// A clean run from another start.
    pub fresh: Recording,
}

impl Plant {
    /// The last start is the fresh one.
    pub fn new<const N: usize>(mut model: Model, spec: &'static str, starts: &[[f64; N]], rows: usize) -> Self {
        let mut training: Vec<Recording> = starts.iter().map(|start| model.record(start, rows)).collect();
        let fresh = training.pop().unwrap();
        Self { model, spec, training, fresh }
    }

    /// The training runs with white noise of this share of each signal's range.
    pub fn noisy(&self, share: f64, seed: u64) -> Vec<Recording> {
        let mut random = seeded(seed);
        self.training.iter().map(|recording| recording.clone().noisy(share, &mut random)).collect()
    }
}

/// Two first-order modes with hysteresis.
pub fn heater() -> Plant {
    heater_with(Timing::Continuous)
}

pub fn heater_with(timing: Timing) -> Plant {
    let mut model = Model::new("heater", timing, 0.1);
    let x = model.state("x", 0.0);
    let on = model.location("on", [(x, affine(8.13, [(-0.317, x)]))]);
    let off = model.location("off", [(x, affine(2.71, [(-0.193, x)]))]);
    model.edge(on, off, [vec![is(x, AtLeast, 22.37)]], []);
    model.edge(off, on, [vec![is(x, AtMost, 17.61)]], []);
    Plant::new(model, "state x\nflow x' in linear { 1, x }\n", &[[15.2], [19.3], [16.9]], 500)
}

/// One mode, and a self-loop that resets the unmeasured velocity.
pub fn ball() -> Plant {
    let mut model = Model::new("ball", Timing::Continuous, 0.01);
    let h = model.state("h", 0.0);
    let v = model.derivative(h, 0.0);
    let flight = model.location("flight", [(v, num(-9.81))]);
    model.edge(flight, flight, [vec![is(h, AtMost, 0.0), is(v, Less, 0.0)]], [(v, affine(0.0, [(-0.87, v)]))]);
    Plant::new(model, "state h\nflow h'' in matrix\n", &[[2.3, 0.0], [1.1, 4.3], [1.7, 1.2]], 500)
}

/// A damped mass whose drive a relay reverses. Its velocity is not measured.
pub fn servo() -> Plant {
    let mut model = Model::new("servo", Timing::Continuous, 0.02);
    let x = model.state("x", 0.0);
    let v = model.derivative(x, 0.0);
    let push = model.location("push", [(v, affine(7.3, [(-3.1, x), (-1.7, v)]))]);
    let pull = model.location("pull", [(v, affine(-5.9, [(-4.3, x), (-1.1, v)]))]);
    model.edge(push, pull, [vec![is(x, AtLeast, 0.83)]], []);
    model.edge(pull, push, [vec![is(x, AtMost, -0.57)]], []);
    Plant::new(model, "state x\nflow x'' in matrix\n", &[[-1.9, 0.0], [0.1, -1.3], [-0.8, 0.4]], 600)
}

/// Two coupled levels, with three modes in a ring.
pub fn tanks() -> Plant {
    let mut model = Model::new("tanks", Timing::Continuous, 0.05);
    let (a, b) = (model.state("a", 0.0), model.state("b", 0.0));
    let fill = model.location("fill", [(a, affine(1.9, [(-0.41, a)])), (b, affine(0.0, [(-0.23, b)]))]);
    let pass = model.location("pass", [(a, affine(0.0, [(-0.53, a)])), (b, affine(0.0, [(0.67, a), (-0.23, b)]))]);
    let drain = model.location("drain", [(a, affine(0.0, [(-0.11, a)])), (b, affine(0.0, [(-0.71, b)]))]);
    model.edge(fill, pass, [vec![is(a, AtLeast, 3.43)]], []);
    model.edge(pass, drain, [vec![is(a, AtMost, 1.21)]], []);
    model.edge(drain, fill, [vec![is(b, AtMost, 0.77)]], []);
    Plant::new(model, "state a, b\nflow a', b' in matrix\n", &[[0.3, 2.9], [1.9, 0.2], [0.9, 1.4]], 600)
}
