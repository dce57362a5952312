//! The Runge-Kutta pair of order 5(4) by Dormand and Prince (1980), with its dense output of order 4.
//!
//! Where a flow is stiff, the steps are those of `implicit`.

use super::code::Formulas;
use super::guards::Path;
use super::implicit::{Jacobian, Radau};
use super::inputs::Inputs;
use super::simulator::SAME_INSTANT;
use crate::Automaton;
use crate::expr::VarId;
use crate::model::Variables;

/// The error allowed in one step, over a state's scale. Runs then hold about 1e-8.
pub(crate) const TOLERANCE: f64 = 1e-9;
/// The longest step, in periods. Polynomial flows have no error that would limit it.
const LONGEST: f64 = 32.0;
/// The shortest step, in periods: enough to cross a jump in a flow within the tolerance.
const SHORTEST: f64 = 1e-9;
/// The shortest step, in periods, once [`PATIENCE`] is spent. A flow that slides along a jump, as `sign` can, would
/// otherwise never get on.
pub(crate) const CRAWL: f64 = 1.0 / 4096.0;
/// How many steps below [`CRAWL`] are tried. Crossing one jump takes about 40.
pub(crate) const PATIENCE: usize = 200;
/// A step this long, in periods, shows that the rough spot is over.
pub(crate) const RECOVERED: f64 = 1.0 / 64.0;
/// The share of a state's size that adds to its range, so that a state far outside that range stays cheap.
pub(crate) const SIZE_SHARE: f64 = 1e-3;
/// A state that stays far below its range has its size as its scale, down to this share of the range.
pub(crate) const LEAST_SHARE: f64 = 1e-4;
/// A state with no known range has at least this share of the largest state as its scale. Otherwise one that is zero
/// but for rounding would be followed to its last digit.
const NEGLIGIBLE: f64 = 1e-6;
/// Explicit steps below this many periods may be held back by stiffness, and every so many of them are looked into.
const SUSPECT: f64 = 0.25;
const BETWEEN_LOOKS: usize = 16;
/// An implicit step takes about as long as this many evaluations of the rates.
const IMPLICIT_COST: usize = 60;
/// A fit to noisy rows allows this much error or more. Where the next row then comes this many times sooner than the
/// step could end, the pair of order 3(2) by Bogacki and Shampine (1989) does with half the evaluations.
const LOOSE: f64 = 1e-6;
const CUT_SHORT: f64 = 1.5;
/// Its estimate is that of the lower order, and this many times its true error on a step so short.
const PESSIMISM: f64 = 10.0;
const SHORT_ERROR: [f64; 4] = [-5.0 / 72.0, 1.0 / 12.0, 1.0 / 9.0, -1.0 / 8.0];

const NODES: [f64; 6] = [0.2, 0.3, 0.8, 8.0 / 9.0, 1.0, 1.0];
const STAGE_2: [f64; 1] = [0.2];
const STAGE_3: [f64; 2] = [3.0 / 40.0, 9.0 / 40.0];
const STAGE_4: [f64; 3] = [44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0];
const STAGE_5: [f64; 4] = [19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0];
const STAGE_6: [f64; 5] = [9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0];
const RESULT: [f64; 6] = [35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0];
const ERROR: [f64; 7] =
    [71.0 / 57600.0, 0.0, -71.0 / 16695.0, 71.0 / 1920.0, -17253.0 / 339200.0, 22.0 / 525.0, -1.0 / 40.0];
const DENSE: [f64; 7] = [
    -12715105075.0 / 11282082432.0,
    0.0,
    87487479700.0 / 32700410799.0,
    -10690763975.0 / 1880347072.0,
    701980252875.0 / 199316789632.0,
    -1453857185.0 / 822651844.0,
    69997945.0 / 29380423.0,
];

/// How far a variable moved in training, if it did so by more than rounding.
pub(crate) fn seen_range(automaton: &Automaton, id: VarId) -> Option<f64> {
    const ROUNDING: f64 = 1e-12;
    let seen = automaton.seen(id)?;
    Some(seen.high - seen.low).filter(|range| range.is_finite() && *range > ROUNDING * seen.high.abs())
}

/// One state or derivative within a step.
#[derive(Default, Clone)]
struct Lane {
    variable: usize,
    range: Option<f64>,
    /// The largest size so far.
    peak: f64,
    resting: bool,
    start: f64,
    slopes: [f64; 7],
    /// The change over the step, as coefficients of the share of the step, from the first power on.
    curve: [f64; 4],
}

impl Lane {
    /// What errors are measured against. `size` is the variable's own, and `largest` that of any.
    #[inline]
    fn scale(&self, size: f64, largest: f64) -> f64 {
        match self.range {
            Some(range) => size.max(LEAST_SHARE * range).min(range + SIZE_SHARE * size),
            None => size + NEGLIGIBLE * largest,
        }
    }

    #[inline]
    fn blend<const N: usize>(&self, weights: &[f64; N]) -> f64 {
        (1..N).fold(weights[0] * self.slopes[0], |sum, stage| sum + weights[stage] * self.slopes[stage])
    }
}

/// Takes steps, and is the [`Path`] of the latest.
#[derive(Clone)]
pub(super) struct Integrator {
    lanes: Vec<Lane>,
    pub(super) inputs: Inputs,
    pub(super) period: f64,
    pub(super) tolerance: f64,
    /// The shortest step at a rough spot, in periods, and how many shorter ones are tried first.
    pub(super) crawl: f64,
    pub(super) patience: usize,
    /// The time and dwell at the start of the step.
    clocks: [f64; 2],
    per_length: f64,
    proposal: f64,
    short_steps: usize,
    suspect_steps: usize,
    is_stiff: bool,
    /// How often the rates have been computed. An implicit step counts as [`IMPLICIT_COST`] times.
    pub(super) evaluations: usize,
}

impl Integrator {
    /// `range` gives how far a variable moves, if that is known.
    pub(super) fn new(variables: &Variables, period: f64, range: impl Fn(VarId) -> Option<f64>) -> Self {
        let lane = |id: VarId| Lane { variable: id.0, range: range(id), ..Lane::default() };
        Self {
            lanes: variables.memory().into_iter().map(lane).collect(),
            inputs: Inputs::new(variables, SAME_INSTANT * period),
            period,
            tolerance: TOLERANCE,
            crawl: CRAWL,
            patience: PATIENCE,
            clocks: [0.0; 2],
            per_length: 0.0,
            proposal: period,
            short_steps: 0,
            suspect_steps: 0,
            is_stiff: false,
            evaluations: 0,
        }
    }

    /// Forgets earlier steps, so that a run does not depend on the runs before it.
    pub(super) fn restart(&mut self) {
        (self.proposal, self.short_steps, self.suspect_steps, self.is_stiff) = (self.period, 0, 0, false);
        self.lanes.iter_mut().for_each(|lane| lane.peak = 0.0);
        self.inputs.restart();
    }

    /// Makes these variables stand still, and all others move.
    pub(super) fn rest(&mut self, resting: &[VarId]) {
        self.lanes.iter_mut().for_each(|lane| lane.resting = resting.contains(&VarId(lane.variable)));
    }

    /// Takes one step from `values` towards `limit`, which may lie in the past, and returns the time at its end.
    ///
    /// `continued` says that `values` are the end of the last step, whose last slopes then serve again.
    pub(super) fn step(&mut self, rates: &mut Formulas, values: &[f64], limit: f64, continued: bool) -> f64 {
        let now = values[Variables::TIME.0];
        self.clocks = [now, values[Variables::DWELL.0]];
        for lane in &mut self.lanes {
            (lane.start, lane.slopes[0]) = (values[lane.variable], lane.slopes[6]);
            lane.peak = lane.peak.max(lane.start.abs());
            rates.registers[lane.variable] = lane.start;
        }
        if !continued {
            self.evaluate(rates, 0.0, 0);
        }
        let (is_forwards, nearest) = if limit > now { (true, now.next_up()) } else { (false, now.next_down()) };
        if self.tolerance >= LOOSE && is_forwards && !self.is_stiff && CUT_SHORT * (limit - now) <= self.proposal {
            if self.attempt_short(rates, limit - now) {
                return limit;
            }
            self.proposal = limit - now;
        }
        loop {
            let floor = self.period * if self.short_steps < self.patience { SHORTEST } else { self.crawl };
            let wanted = self.proposal.max(floor).max((nearest - now).abs());
            // Stretching a step by a hundredth avoids a sliver after it.
            let end = if 1.01 * wanted >= (limit - now).abs() { limit } else { now + wanted.copysign(limit - now) };
            let forced = wanted <= floor || end == nearest;
            let implicit = if self.is_stiff && is_forwards { self.attempt_implicit(rates, end - now) } else { None };
            let error = implicit.unwrap_or_else(|| self.attempt(rates, end - now));
            // Rounding may leave a whole step a little short, and it must not pass for one that was cut.
            self.adapt(if end == limit { (end - now).abs() } else { wanted }, error);
            if error <= 1.0 || forced && (implicit.is_some() || !is_forwards) {
                if implicit.is_none() {
                    self.fit_curves(end - now);
                    self.suspect_steps += usize::from(end != limit && wanted < SUSPECT * self.period);
                    self.is_stiff = self.suspect_steps >= BETWEEN_LOOKS;
                    self.suspect_steps %= BETWEEN_LOOKS;
                }
                return end;
            }
            if forced {
                // An explicit step that is too long for a stiff flow would blow up.
                self.fit_curves(end - now);
                self.attempt_implicit(rates, end - now);
                return end;
            }
        }
    }

    /// The error of an implicit step over the tolerance, if the flow is stiff at this length. The curves are left as
    /// they are if it is not, or if the step fails.
    #[cold]
    fn attempt_implicit(&mut self, rates: &mut Formulas, length: f64) -> Option<f64> {
        let largest = self.lanes.iter().fold(f64::MIN_POSITIVE, |largest, lane| largest.max(lane.peak));
        let reach = |lane: &Lane| lane.peak.max(LEAST_SHARE * (length * lane.slopes[0]).abs());
        let scales: Vec<f64> = self.lanes.iter().map(|lane| lane.scale(reach(lane), largest)).collect();
        let start: Vec<f64> = self.lanes.iter().map(|lane| lane.start).collect();
        let mut rate = |elapsed: f64, state: &[f64], out: &mut [f64]| {
            self.lanes.iter().zip(state).for_each(|(lane, value)| rates.registers[lane.variable] = *value);
            self.load_given(elapsed, &mut rates.registers);
            rates.program.run(&mut rates.registers);
            for (index, (lane, out)) in self.lanes.iter().zip(out).enumerate() {
                *out = if lane.resting { 0.0 } else { rates.value(index) };
            }
        };
        let jacobian = Jacobian::new(&mut rate, &start, &scales);
        let is_stiff = jacobian.decay_rate() * length > 1.0;
        let step = is_stiff.then(|| {
            // Shorter steps let Newton's method converge. If none may be taken, the rough one is at least stable.
            Radau::step(&mut rate, &jacobian, &start, &scales, length, self.tolerance)
                .or_else(|| Radau::rough(&mut rate, &jacobian, &start, &scales, length))
        });
        (self.is_stiff, self.evaluations) = (is_stiff, self.evaluations + IMPLICIT_COST);
        let step = step.flatten()?;
        self.per_length = 1.0 / length;
        for ((lane, [a, b, c]), slope) in self.lanes.iter_mut().zip(step.curves).zip(step.last_slopes) {
            (lane.curve, lane.slopes[6]) = ([a, b, c, 0.0], slope);
        }
        Some(step.error)
    }

    /// Takes a step of order 3, and says whether it is within the tolerance.
    #[inline]
    fn attempt_short(&mut self, rates: &mut Formulas, length: f64) -> bool {
        self.stage(rates, length, 0.5, &[0.5]);
        self.stage(rates, length, 0.75, &[0.0, 0.75]);
        self.stage(rates, length, 1.0, &[2.0 / 9.0, 1.0 / 3.0, 4.0 / 9.0]);
        self.per_length = 1.0 / length;
        for lane in &mut self.lanes {
            let (change, first, last) =
                (rates.registers[lane.variable] - lane.start, length * lane.slopes[0], length * lane.slopes[3]);
            (lane.curve, lane.slopes[6]) =
                ([first, 3.0 * change - 2.0 * first - last, first + last - 2.0 * change, 0.0], lane.slopes[3]);
        }
        self.error(rates, length, &SHORT_ERROR) <= PESSIMISM
    }

    /// Computes all stages, and returns the error over the tolerance.
    fn attempt(&mut self, rates: &mut Formulas, length: f64) -> f64 {
        self.stage(rates, length, NODES[0], &STAGE_2);
        self.stage(rates, length, NODES[1], &STAGE_3);
        self.stage(rates, length, NODES[2], &STAGE_4);
        self.stage(rates, length, NODES[3], &STAGE_5);
        self.stage(rates, length, NODES[4], &STAGE_6);
        self.stage(rates, length, NODES[5], &RESULT);
        self.error(rates, length, &ERROR)
    }

    /// The error over the tolerance, by these weights of the stages.
    #[inline]
    fn error<const N: usize>(&self, rates: &Formulas, length: f64, weights: &[f64; N]) -> f64 {
        let largest = self.lanes.iter().fold(f64::MIN_POSITIVE, |largest, lane| largest.max(lane.peak));
        let mut worst = 0.0;
        for lane in &self.lanes {
            let scale = lane.scale(lane.peak.max(rates.registers[lane.variable].abs()), largest);
            // A sum, unlike `max`, keeps a NaN.
            worst += (length * lane.blend(weights)).abs() / scale;
        }
        worst / self.tolerance
    }

    #[inline]
    fn stage<const N: usize>(&mut self, rates: &mut Formulas, length: f64, node: f64, weights: &[f64; N]) {
        for lane in &self.lanes {
            rates.registers[lane.variable] = lane.start + length * lane.blend(weights);
        }
        self.evaluate(rates, length * node, N);
    }

    #[inline]
    fn evaluate(&mut self, rates: &mut Formulas, elapsed: f64, stage: usize) {
        self.evaluations += 1;
        self.load_given(elapsed, &mut rates.registers);
        rates.program.run(&mut rates.registers);
        for (lane, &register) in self.lanes.iter_mut().zip(rates.program.outputs()) {
            lane.slopes[stage] = if lane.resting { 0.0 } else { rates.registers[register] };
        }
    }

    /// Proposes the next step, with the usual safety factor and limits on change.
    fn adapt(&mut self, length: f64, error: f64) {
        const SAFETY: f64 = 0.85;
        const MOST_CHANGE: f64 = 5.0;
        if self.proposal < self.crawl * self.period {
            self.short_steps += 1;
        } else if error <= 1.0 && length >= RECOVERED.max(2.0 * self.crawl) * self.period {
            self.short_steps = 0;
        }
        // A step that was cut short says little about a longer one, but it is a start.
        if error <= 1.0 && length < self.proposal && (self.tolerance < LOOSE || CUT_SHORT * length <= self.proposal) {
            return;
        }
        let change = if error.is_nan() { 0.0 } else { SAFETY * error.powf(-0.2) };
        let from = length.min(self.proposal.max(self.crawl * self.period));
        self.proposal = (from * change.clamp(1.0 / MOST_CHANGE, MOST_CHANGE)).min(LONGEST * self.period);
    }

    fn fit_curves(&mut self, length: f64) {
        self.per_length = 1.0 / length;
        for lane in &mut self.lanes {
            let (change, bump) = (length * lane.blend(&RESULT), length * lane.blend(&DENSE));
            let (first, last) = (length * lane.slopes[0], length * lane.slopes[6]);
            // Hermite's cubic, plus a quartic that vanishes with its slope at both ends.
            lane.curve = [first, 3.0 * change - 2.0 * first - last + bump, first + last - 2.0 * (change + bump), bump];
        }
    }

    /// Writes the clocks and the inputs.
    #[inline]
    fn load_given(&self, elapsed: f64, values: &mut [f64]) {
        values[Variables::TIME.0] = self.clocks[0] + elapsed;
        values[Variables::DWELL.0] = self.clocks[1] + elapsed;
        self.inputs.load(self.clocks[0], elapsed, values);
    }
}

impl Path for Integrator {
    #[inline]
    fn load(&self, elapsed: f64, values: &mut [f64]) {
        self.load_given(elapsed, values);
        let share = elapsed * self.per_length;
        for lane in &self.lanes {
            let [a, b, c, d] = lane.curve;
            values[lane.variable] = lane.start + share * (a + share * (b + share * (c + share * d)));
        }
    }
}
