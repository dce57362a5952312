//! Draws hybrid automata at random, simulates them and learns them back.
//!
//! `MODEFORGE_DRAWS=100..400 cargo test random` tries other seeds.

use std::ops::Range;

use modeforge::expr::{Expr, VarId};
use modeforge::learn::Learned;
use modeforge::model::Comparison::{AtLeast, AtMost};
use modeforge::model::{Automaton, Inequality, LocationId, ModeId, Timing, Variables};
use modeforge::simulate::simulate;
use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::recording::{Recording, even, seeded, try_learn};
use crate::systems::{Model, WARMUP, is, num, var};

const SEEDS: Range<u64> = 0..30;
const TRAINING_TRACES: usize = 3;
const FRESH_TRACES: usize = 2;
const ROWS: usize = 500;
/// The period, as a share of the flows' time constants.
const PERIOD: f64 = 0.03;
/// A draw is fair if each visit has this many rows, and each trace goes round all locations this often.
const SHORTEST_VISIT: usize = 6;
const FEWEST_ROUNDS: usize = 2;
/// The mean error of a free run, as a share of the range.
const ERROR: f64 = 1e-3;
/// Sampled switching leaves a threshold open within a row's change. From a new start, a switch may so be a row early
/// or late, and the visit after it be off by this many rows.
const SLIP: usize = 3;

/// A state or a derivative, with the unit and offset in which it is recorded.
#[derive(Clone, Copy)]
struct Axis {
    id: VarId,
    unit: f64,
    offset: f64,
}

impl Axis {
    /// The variable in units in which it stays near -1 to 1.
    fn natural(self) -> Expr {
        (var(self.id) - num(self.offset)) / num(self.unit)
    }
}

/// A ring of locations. The first state rises in the first half of them and falls in the rest.
struct Draw {
    random: ChaCha8Rng,
    model: Model,
    /// The flows' time constant.
    second: f64,
    states: Vec<Axis>,
    /// The first state's derivative, if its flow is of second order.
    hidden: Option<Axis>,
    input: Option<VarId>,
    spec: String,
}

impl Draw {
    fn new(mut random: ChaCha8Rng, timing: Timing) -> Self {
        let second = 10f64.powf(random.random_range(-6.0..4.0));
        let mut model = Model::new("drawn", timing, PERIOD * second);
        let names = &["x", "y", "z"][..random.random_range(1..=3)];
        let axis = |name: &&str| {
            let unit = 10f64.powf(random.random_range(-3.0..3.0));
            Axis { id: model.state(name, 0.0), unit, offset: unit * random.random_range(-5.0..5.0) }
        };
        let states: Vec<Axis> = names.iter().map(axis).collect();
        let derivative =
            || Axis { id: model.derivative(states[0].id, 0.0), unit: states[0].unit / second, offset: 0.0 };
        let hidden = random.random_bool(0.4).then(derivative);
        let (rate, held) = (random.random_range(0.5..2.0) / second, random.random_bool(0.5));
        let wave = move |t: f64| if held { (2.4 * (rate * t).floor()).sin() } else { (rate * t).sin() };
        let input = random.random_bool(0.4).then(|| model.input("u", held, wave));
        let declared = input.map_or("", |_| if held { "input u held\n" } else { "input u\n" });
        let (states_line, targets, prime) = (names.join(", "), names.join("', "), hidden.map_or("", |_| "'"));
        let spec = format!("state {states_line}\n{declared}flow x{prime}{}' in matrix\n", &targets[1..]);
        let mut draw = Self { random, model, second, states, hidden, input, spec };
        draw.add_ring();
        draw
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        self.random.random_range(low..high)
    }

    /// A coefficient that is clearly not 0.
    fn weight(&mut self) -> Expr {
        num(self.between(0.1, 0.4) * if self.random.random() { 1.0 } else { -1.0 })
    }

    /// Each state tends to a goal, pulled aside by some of the others and the input.
    fn flow(&mut self, direction: f64) -> Vec<(VarId, Expr)> {
        let states = self.states.clone();
        let equation = |(index, axis): (usize, Axis)| {
            let goal = if index == 0 { direction * self.between(1.5, 3.0) } else { self.between(-1.5, 1.5) };
            let mut rate = num(self.between(0.5, 1.5)) * (num(goal) - axis.natural());
            let others = self.states.iter().filter(|other| other.id != axis.id).map(|other| other.natural());
            for term in others.chain(self.input.map(var)).collect::<Vec<_>>() {
                if self.random.random() {
                    rate = rate + self.weight() * term;
                }
            }
            let target = self.hidden.filter(|_| index == 0).unwrap_or(axis);
            if target.id != axis.id {
                rate = rate - num(self.between(1.0, 2.5)) * target.natural();
            }
            (target.id, num(target.unit / self.second) * rate)
        };
        states.into_iter().enumerate().map(equation).collect()
    }

    /// A level of the first state, which may be tilted by the second, or else a timer.
    fn guard(&mut self, direction: f64, level: f64, locations: usize) -> Inequality {
        // In a ring of two, a timer may chain straight back to its own location, which no row shows.
        if self.random.random_bool(0.1) && locations > 2 {
            return is(Variables::DWELL, AtLeast, self.between(0.4, 0.8) * self.second);
        }
        let mut value = self.states[0].natural();
        if self.states.len() > 1 && self.random.random_bool(0.3) {
            value = value + self.weight() * self.states[1].natural();
        }
        Inequality::new(value, if direction > 0.0 { AtLeast } else { AtMost }, direction * level)
    }

    fn reset(&mut self) -> Option<(VarId, Expr)> {
        let axis = self.hidden.or(self.states.get(1).copied()).filter(|_| self.random.random_bool(0.3))?;
        let value = num(self.between(0.3, 0.8)) * axis.natural() + self.weight();
        Some((axis.id, num(axis.offset) + num(axis.unit) * value))
    }

    fn add_ring(&mut self) {
        let count: usize = self.random.random_range(2..=4);
        let rising = count.div_ceil(2);
        for index in 0..count {
            let direction = if index < rising { 1.0 } else { -1.0 };
            let turns = index + 1 == rising || index + 1 == count;
            let level = if turns { self.between(0.6, 1.0) } else { self.between(-0.2, 0.2) };
            let (flow, guard, reset) = (self.flow(direction), self.guard(direction, level, count), self.reset());
            let from = self.model.location(&format!("m{index}"), flow);
            self.model.edge(from, LocationId((index + 1) % count), [vec![guard]], reset);
        }
    }

    /// A run from a random start, if it shows each mode well.
    fn record(&mut self) -> Option<Recording> {
        let mut start = Vec::new();
        for (index, axis) in self.states.clone().into_iter().chain(self.hidden).enumerate() {
            let natural = if index == 0 { self.between(-1.4, -0.8) } else { self.between(-1.0, 1.0) };
            start.push(axis.offset + axis.unit * natural);
        }
        let recording = self.model.record_at(&start, even(ROWS, self.model.parts.period)).ok()?;
        let visits: Vec<_> = recording.modes.chunk_by(|a, b| a == b).collect();
        let count = self.model.parts.modes.len();
        let shown =
            |(index, visit): (usize, &&[_])| visit.len() >= SHORTEST_VISIT && visit[0] == Some(ModeId(index % count));
        let whole = &visits[..visits.len() - 1];
        let truth = Automaton::new(self.model.parts.clone()).unwrap();
        // A start from which even the true automaton can't be followed, such as within a timer, is not fair.
        (whole.len() >= FEWEST_ROUNDS * count && whole.iter().enumerate().all(shown) && recording.error(&truth) < 1e-5)
            .then_some(recording)
    }
}

/// The first fair draw from a seed, with its recordings.
fn fair_draw(seed: u64, timing: Timing) -> (Draw, Vec<Recording>) {
    let mut random = seeded(seed);
    loop {
        let mut draw = Draw::new(random, timing);
        if let Some(recordings) = (0..TRAINING_TRACES + FRESH_TRACES).map(|_| draw.record()).collect() {
            return (draw, recordings);
        }
        random = draw.random;
    }
}

/// The most rows by which a visit of a free run is longer or shorter than the true one.
fn slip(recording: &Recording, automaton: &Automaton) -> usize {
    let Ok(run) = simulate(automaton, &recording.trace(&automaton.variables), Some(WARMUP)) else { return usize::MAX };
    let lengths = |modes: &[_]| modes.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>();
    let (truth, found) = (lengths(&recording.modes), lengths(&run.modes));
    let round = truth.iter().zip(&found).take(automaton.locations.len() + 1);
    round.map(|(truth, found)| truth.abs_diff(*found)).max().unwrap()
}

/// What is wrong with the model that is learned from a seed's draw, if anything.
fn fault(seed: u64, timing: Timing) -> Option<String> {
    let (draw, recordings) = fair_draw(seed, timing);
    let (training, fresh) = recordings.split_at(TRAINING_TRACES);
    let truth = Automaton::new(draw.model.parts).unwrap();
    let Learned { automaton, findings, .. } = match try_learn(&draw.spec, training) {
        Ok(learned) => learned,
        Err(error) => return Some(format!("{error}\n{truth}")),
    };
    let followed = if timing == Timing::Sampled { training } else { fresh };
    let error = followed.iter().map(|recording| recording.error(&automaton)).fold(0.0, f64::max);
    let slip = fresh.iter().map(|recording| slip(recording, &automaton)).max().unwrap();
    let [found, shape] = [&automaton, &truth].map(|model| (model.modes.len(), model.edges.len(), model.timing));
    (found != shape || error > ERROR || slip > SLIP)
        .then(|| format!("{found:?} for {shape:?}, error {error:.1e}, slip {slip}\n{truth}\n{automaton}\n{findings}"))
}

fn learn_back(timing: Timing) {
    let seeds = std::env::var("MODEFORGE_DRAWS").map_or(SEEDS, |text| {
        let (first, end) = text.split_once("..").expect("a range such as 100..400");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| {
        // The thread's name is that of the folder in which the draw is kept.
        let thread = std::thread::Builder::new().name(format!("{timing:?}{seed}"));
        let found = thread.spawn(move || fault(seed, timing)).unwrap().join();
        found.unwrap_or(Some("panic".into())).inspect(|fault| println!("{timing:?} seed {seed}: {fault}")).is_some()
    };
    let failed: Vec<u64> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "seeds {failed:?}");
}

#[test]
fn continuous_switching_is_learned_back() {
    learn_back(Timing::Continuous);
}

#[test]
fn sampled_switching_is_learned_back() {
    learn_back(Timing::Sampled);
}
