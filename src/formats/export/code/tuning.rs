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
}

impl Precision {
    fn of(float: Float) -> Self {
        match float {
            Float::F64 => {
                Self { tolerance: 5e-9, edges: PRECISION, instant: SAME_INSTANT, noise: 1e-6, ignorance: 1e8 }
            }
            Float::F32 => Self { tolerance: 1e-5, edges: 4e-6, instant: 2e-5, noise: 1e-4, ignorance: 1e4 },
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
        let tracker = [
            ("IGNORANCE", precision.ignorance, "The tracker's variance of an unknown value, in its `UNIT`."),
            ("MEMORY", self.memory(), "About how many measurements the tracker averages."),
        ];
        match self.automaton.timing {
            Timing::Continuous => [&steps[..], &continuous, &tracker].concat(),
            Timing::Sampled => [&steps[..], &sampled, &tracker].concat(),
            Timing::Discrete => tracker.to_vec(),
        }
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

    /// The change in a value that shows as one standard deviation of noise within the tracker's memory.
    pub(super) fn unit(&self, id: VarId) -> f64 {
        let (signal, steps) = self.automaton.variables.signal(id);
        let order = if self.automaton.timing == Timing::Discrete { 0 } else { steps as i32 };
        rounded(self.noise(signal) / (self.memory() * self.automaton.period).powi(order), DIGITS)
    }

    /// The variance, in its unit, that the model's own error adds to a value in one row.
    pub(super) fn drift(&self, id: VarId) -> f64 {
        let moves = matches!(self.automaton.variables[id].role, Role::State | Role::Derivative { .. });
        if moves { rounded(self.memory().powi(-2), DIGITS) } else { 0.0 }
    }

    fn memory(&self) -> f64 {
        let share = |id| Some(self.noise(id) / seen_range(self.automaton, id)?);
        let noisiest = self.automaton.variables.predicted().into_iter().filter_map(share).fold(0.0, f64::max);
        (MEMORY_PER_NOISE * noisiest.sqrt()).clamp(MEMORY.0, MEMORY.1).round()
    }

    /// How large a variable gets, as far as the model knows. 1 if it knows only zeros.
    pub(super) fn size(&self, id: VarId) -> f64 {
        let seen = self.automaton.seen(id).map_or(0.0, |seen| seen.low.abs().max(seen.high.abs()));
        Some(seen.max(self.automaton.start.values[id.0].abs())).filter(|size| *size > 0.0).unwrap_or(1.0)
    }
}
