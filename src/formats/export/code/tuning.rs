//! The numbers that steer the generated integrator and tracker.

use crate::Automaton;
use crate::expr::{VarId, rounded};
use crate::formats::export::Float;
use crate::model::{Role, Timing};
use crate::simulate::{
    CHECK_SLACK, CRAWL, GRAZE, LEAST_SHARE, PRECISION, RECOVERED, SAME_INSTANT, SIZE_SHARE, STRETCH, seen_range,
};

/// Tuning needs no more digits than this, and more would only look exact.
const DIGITS: usize = 3;
/// The tracker averages over at least this many rows of a clean signal, and at most this many of a noisy one.
const MEMORY: (f64, f64) = (3.0, 30.0);
/// Its memory over the square root of the noise's share of the range: 16 rows at 1%.
const MEMORY_PER_NOISE: f64 = 160.0;
/// A tolerance is about this many standard deviations.
const DEVIATIONS_IN_TOLERANCE: f64 = 4.0;

/// A margin seldom bends by more than this share of its change within a step, and one secant then saves five halvings.
const WIDE_ZOOM: f64 = 1.0 / 64.0;

/// The longest step that is taken at all, in periods. It needs some seconds, and a longer one is a mistake in `dt`.
const LONGEST_DT: f64 = 1e8;
/// The tracker ignores this many outliers in a row. More would delay its following a real jump.
pub(super) const OUTLIERS: usize = 3;
/// The tracker's constants that are the same for every model.
const TRACKER: [Constant; 8] = [
    ("JUMP", 12.0, "What a guess pays, as chi-squared, for a change of location that no edge explains."),
    ("STEEPEST", 100.0, "The most by which one `UNIT` of a state moves another in a step. More is an edge."),
    ("GATE", 25.0, "A miss of more than this, as chi-squared, is an outlier. That is five standard deviations."),
    ("BIAS_MEMORY", 10.0, "About how many misses show whether they lean to one side."),
    ("LEANING", 9.0, "They do if their mean has this chi-squared, which chance seldom gives."),
    ("DOUBT_GROWTH", 4.0, "The factor by which `DRIFT` then grows in each step, so that the tracker soon follows."),
    ("DOUBT_DECAY", 0.8, "The factor by which it shrinks otherwise."),
    ("MOST_DOUBT", 100.0, "The most that `DRIFT` is scaled by. The tracker then averages ten times fewer rows."),
];

/// What depends on the precision of the float type.
struct Precision {
    /// The error estimate allowed in one step, over a state's scale. It is of order 3, so the step is far better.
    tolerance: f64,
    /// How finely edges are located, in periods.
    edges: f64,
    /// How near two instants are the same, in periods.
    instant: f64,
    /// The least noise that the tracker assumes, over a signal's size. Its finite differences step by as much.
    noise: f64,
    /// The tracker's variance of a value that it knows nothing of, over that of the noise.
    ignorance: f64,
    /// The least factor on the tracker's drift. Its covariance must stay positive in spite of rounding.
    doubt: f64,
    /// The share of a step over which a stiff flow's change in time is measured.
    nudge: f64,
    /// How far rounding may move an arrival, as a share of the dead time.
    arrivals: f64,
}

impl Precision {
    fn of(float: Float) -> Self {
        match float {
            Float::F64 => Self {
                tolerance: 5e-9,
                edges: PRECISION,
                instant: SAME_INSTANT,
                noise: 1e-6,
                ignorance: 1e8,
                doubt: 1e-8,
                nudge: 1.0 / 4096.0,
                arrivals: 1e-12,
            },
            Float::F32 => Self {
                tolerance: 1e-5,
                edges: 4e-6,
                instant: 2e-5,
                noise: 1e-4,
                ignorance: 1e4,
                doubt: 1e-6,
                nudge: 1.0 / 32.0,
                arrivals: 5e-7,
            },
        }
    }
}

/// A named constant of the generated code, and its comment.
pub(super) type Constant = (&'static str, f64, &'static str);

pub(super) struct Tuning<'a> {
    automaton: &'a Automaton,
    precision: Precision,
}

impl<'a> Tuning<'a> {
    pub(super) fn new(automaton: &'a Automaton, float: Float) -> Self {
        Self { automaton, precision: Precision::of(float) }
    }

    /// The constants that the model's timing needs.
    pub(super) fn constants(&self) -> Vec<Constant> {
        let (period, precision) = (self.automaton.period, &self.precision);
        let periods = |count: f64| rounded(count * period, DIGITS);
        let steps = [
            ("SAME_INSTANT", precision.instant, "Two instants this share of a period apart are the same."),
            ("TOLERANCE", precision.tolerance, "The error estimate allowed in one step, over a state's scale."),
            ("SIZE_SHARE", SIZE_SHARE, "A state far above `MOST_SCALE` has this share of its size as its scale."),
            ("LONGEST_STEP", periods(STRETCH), "The longest step of the integrator."),
            ("SHORTEST_STEP", periods(precision.instant), "The shortest step."),
            ("CRAWL", periods(CRAWL), "The shortest step after many shorter ones, as when `sign` sticks."),
            ("RECOVERED", periods(RECOVERED), "A step this long allows shorter ones than `CRAWL` again."),
        ];
        let continuous = [
            ("PAUSE", self.automaton.pause(), "An edge that repeats within this time suspends the guards for as long."),
            ("PRECISION", periods(precision.edges), "How finely edges are located."),
            ("GRAZE", periods(GRAZE), "An inequality that holds for less time than this may be missed."),
            ("ZOOM", GRAZE / 4.0, "How far a secant through less than `GRAZE` is trusted, as a share of its width."),
            ("WIDE_ZOOM", WIDE_ZOOM, "The same for a longer secant, before which the guards are also searched."),
        ];
        let sampled =
            [("CHECK_SLACK", CHECK_SLACK, "A check this share of a step from its start or end happens there.")];
        let common = [
            ("LONGEST_DT", periods(LONGEST_DT).min(f32::MAX.into()), "A longer step or prediction is refused."),
            ("MEMORY", self.memory(), "About how many measurements the tracker averages with a poor model."),
            ("LEAST_DOUBT", precision.doubt, "The least that `DRIFT` is scaled by."),
        ];
        match self.automaton.timing {
            Timing::Continuous => [&steps[..], &continuous, &common, &TRACKER].concat(),
            Timing::Sampled => [&steps[..], &sampled, &common, &TRACKER].concat(),
            Timing::Discrete => [&common[..], &TRACKER].concat(),
        }
    }

    /// The constant that a stiff model needs.
    pub(super) fn stiff_constant(&self) -> Constant {
        ("NUDGE", self.precision.nudge, "The share of a step over which the flow's change in time is measured.")
    }

    /// The constants of a model whose longest dead time is this.
    pub(super) fn delay_constants(&self, longest: f64) -> [Constant; 2] {
        let slack = self.precision.instant * self.automaton.period + self.precision.arrivals * longest;
        [
            ("LONGEST_DEAD_TIME", longest, "The longest dead time."),
            ("ARRIVAL_SLACK", rounded(slack, DIGITS), "A delayed input that arrives this soon has arrived."),
        ]
    }

    /// The error estimate allowed in one step, over a state's scale.
    pub(super) fn tolerance(&self) -> f64 {
        self.precision.tolerance
    }

    /// The bounds on a state's scale, which is otherwise its largest size so far.
    pub(super) fn scale(&self, id: VarId) -> [f64; 2] {
        let range = seen_range(self.automaton, id);
        [LEAST_SHARE * range.unwrap_or(self.size(id)), range.unwrap_or(f32::MAX.into())].map(|x| rounded(x, DIGITS))
    }

    /// The standard deviation that the tracker assumes for measurements of a signal.
    pub(super) fn noise(&self, signal: VarId) -> f64 {
        let accuracy = self.automaton.accuracy.iter().find(|accuracy| accuracy.signal == signal);
        let known = accuracy.map_or(0.0, |accuracy| accuracy.noise.max(accuracy.tolerance / DEVIATIONS_IN_TOLERANCE));
        rounded(known.max(self.precision.noise * self.size(signal)), DIGITS)
    }

    /// The noise of a signal. A hidden one has the share of its range that the noisiest measured one has.
    fn blur(&self, signal: VarId) -> f64 {
        let variables = &self.automaton.variables;
        let range = |id| seen_range(self.automaton, id).unwrap_or(self.size(id));
        if variables[signal].column.is_some() {
            return self.noise(signal);
        }
        let share = variables.measured().into_iter().map(|id| self.noise(id) / range(id)).fold(0.0, f64::max);
        self.noise(signal).max(share * range(signal))
    }

    /// The variance, in its unit, of a value before any measurement. That of a hidden one spans only its size, since
    /// a wild first correction would leave the region where the flow is roughly linear.
    pub(super) fn ignorance(&self, id: VarId) -> f64 {
        let signal = self.automaton.variables.signal(id).0;
        let is_hidden = self.automaton.variables[signal].column.is_none();
        let spanned = if is_hidden { (self.size(signal) / self.blur(signal)).powi(2) } else { f64::INFINITY };
        rounded(spanned.min(self.precision.ignorance), DIGITS)
    }

    /// The change in a value that shows as one standard deviation of noise within the tracker's memory.
    pub(super) fn unit(&self, id: VarId) -> f64 {
        let (signal, steps) = self.automaton.variables.signal(id);
        let order = if self.automaton.timing == Timing::Discrete { 0 } else { steps as i32 };
        rounded(self.blur(signal) / (self.memory() * self.automaton.period).powi(order), DIGITS)
    }

    /// The variance, in its unit, that a poor model's error adds to a value in one row.
    pub(super) fn drift(&self, id: VarId) -> f64 {
        let variables = &self.automaton.variables;
        let moves = variables[variables.signal(id).0].role == Role::State;
        if moves { rounded(self.memory().powi(-2), DIGITS) } else { 0.0 }
    }

    fn memory(&self) -> f64 {
        let share = |id| Some(self.noise(id) / seen_range(self.automaton, id)?);
        let noisiest = self.automaton.variables.measured().into_iter().filter_map(share).fold(0.0, f64::max);
        (MEMORY_PER_NOISE * noisiest.sqrt()).clamp(MEMORY.0, MEMORY.1).round()
    }

    /// How large a variable gets, as far as the model knows. 1 if it knows only zeros.
    pub(super) fn size(&self, id: VarId) -> f64 {
        let seen = self.automaton.seen(id).map_or(0.0, |seen| seen.low.abs().max(seen.high.abs()));
        Some(seen.max(self.automaton.start.values[id.0].abs())).filter(|size| *size > 0.0).unwrap_or(1.0)
    }
}
