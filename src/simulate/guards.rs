//! The guards of one location: which holds now, and when one first holds within a step.

use std::ops::Range;

use super::code::Formulas;
use crate::Automaton;
use crate::expr::Expr;
use crate::model::LocationId;

/// Guards are sampled at the ends and the middle of stretches this long, in periods, and closer where they curve.
/// A trace can't show a guard that swings back and forth faster.
pub(crate) const STRETCH: f64 = 4.0;
/// An inequality that holds for less than this many periods may be missed.
pub(crate) const GRAZE: f64 = 1.0 / 1024.0;
/// Edges are located to this many periods: far below the integrator's error, and above the rounding of a state.
pub(crate) const PRECISION: f64 = 1e-11;
/// Halving a stretch reaches [`PRECISION`] in 39 levels. Each needs one slot, and the ends need two.
const SLOTS: usize = 48;

/// Writes the variables as they are at some time after the start of a step.
pub(super) trait Path {
    fn load(&self, elapsed: f64, values: &mut [f64]);
}

/// An inequality as a margin that is positive where it holds.
#[derive(Clone)]
struct Test {
    register: usize,
    sign: f64,
    threshold: f64,
    /// The least margin at which it holds.
    least: f64,
}

/// What three samples say about a stretch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Clear,
    /// A margin curves enough to cross zero between the samples.
    Near,
    /// Each inequality of a clause holds at one of the samples.
    Touched,
}

/// A time within a step, and the slot that holds the margins there.
#[derive(Clone, Copy)]
struct Probe {
    at: f64,
    slot: usize,
}

#[derive(Clone)]
pub(super) struct Guards {
    /// The left side of each inequality.
    pub(super) sides: Formulas,
    tests: Vec<Test>,
    /// Each clause in order of priority: its edge and its tests.
    clauses: Vec<(usize, Range<usize>)>,
    /// One margin for each test, in each slot.
    margins: Vec<f64>,
    pub(super) period: f64,
}

impl Guards {
    pub(super) fn new(automaton: &Automaton, location: LocationId, compile: impl Fn(Vec<&Expr>) -> Formulas) -> Self {
        let (mut inequalities, mut clauses) = (Vec::new(), Vec::new());
        for (index, edge) in automaton.edges_from(location) {
            for clause in &edge.guard.0 {
                clauses.push((index, inequalities.len()..inequalities.len() + clause.len()));
                inequalities.extend(clause);
            }
        }
        let sides = compile(inequalities.iter().map(|each| &each.value).collect());
        let tests = inequalities.iter().zip(sides.program.outputs()).map(|(inequality, &register)| Test {
            register,
            sign: if inequality.comparison.is_above() { 1.0 } else { -1.0 },
            threshold: inequality.threshold,
            least: if inequality.comparison.holds(0.0, 0.0) { 0.0 } else { f64::MIN_POSITIVE },
        });
        let tests: Vec<_> = tests.collect();
        let margins = vec![0.0; SLOTS * tests.len()];
        Self { sides, tests, clauses, margins, period: automaton.period }
    }

    /// The first edge whose guard holds at `values`.
    #[inline]
    pub(super) fn enabled(&mut self, values: &[f64]) -> Option<usize> {
        if self.clauses.is_empty() {
            return None;
        }
        self.sides.registers[..values.len()].copy_from_slice(values);
        self.evaluate(0);
        self.edge(0)
    }

    /// Whether a guard holds at a time on `path`.
    pub(super) fn holds_at(&mut self, path: &impl Path, at: f64) -> bool {
        self.probe(path, at, 0);
        self.edge(0).is_some()
    }

    /// The first time up to `length` at which a guard holds. The last call of [`Self::enabled`] was for the start
    /// of `path`, and found none.
    pub(super) fn first_instant(&mut self, path: &impl Path, length: f64) -> Option<f64> {
        if self.tests.is_empty() {
            return None;
        }
        let stretch = STRETCH * self.period;
        let mut from = Probe { at: 0.0, slot: 0 };
        while from.at < length {
            let to = self.probe(path, length.min(from.at + stretch), 1 - from.slot);
            if let Some(found) = self.search(path, from, to, 2) {
                return Some(found);
            }
            from = to;
        }
        None
    }

    /// Halves the stretch, earlier half first, wherever a guard might hold. Slots from `free` on are unused.
    fn search(&mut self, path: &impl Path, from: Probe, to: Probe, free: usize) -> Option<f64> {
        let middle = self.probe(path, 0.5 * (from.at + to.at), free);
        let prospect = self.prospect([from.slot, middle.slot, to.slot]);
        if prospect == Prospect::Clear {
            return None;
        }
        let width = to.at - from.at;
        if width <= GRAZE * self.period {
            if let Some((low, high)) =
                [(from, middle), (middle, to)].into_iter().find(|(_, p)| self.edge(p.slot).is_some())
            {
                return Some(self.locate(path, low, high, free + 1));
            }
            if prospect == Prospect::Near || width <= PRECISION * self.period {
                return None;
            }
        }
        self.search(path, from, middle, free + 1).or_else(|| self.search(path, middle, to, free + 1))
    }

    fn prospect(&self, slots: [usize; 3]) -> Prospect {
        let of_test = |test: usize| {
            let (a, b, c) = (self.margin(slots[0], test), self.margin(slots[1], test), self.margin(slots[2], test));
            let highest = a.max(b).max(c);
            if highest >= self.tests[test].least {
                Prospect::Touched
            } else if highest + (a - 2.0 * b + c).abs() > 0.0 {
                // The second difference bounds how far a parabola or a corner rises above its samples.
                Prospect::Near
            } else {
                Prospect::Clear
            }
        };
        let of_clause = |tests: &Range<usize>| tests.clone().map(of_test).min().unwrap_or(Prospect::Touched);
        self.clauses.iter().map(|(_, tests)| of_clause(tests)).max().unwrap_or(Prospect::Clear)
    }

    /// Narrows a bracket by false position, and by halving where that stalls. A guard holds at the time returned.
    fn locate(&mut self, path: &impl Path, low: Probe, high: Probe, slot: usize) -> f64 {
        let precision = PRECISION * self.period;
        let mut bracket = [low, high].map(|probe| (probe.at, self.nearest(probe.slot)));
        for round in 1_usize.. {
            let [(low, below), (high, above)] = bracket;
            if high - low <= precision {
                break;
            }
            let share = below / (below - above);
            let share = if round.is_multiple_of(3) || !share.is_finite() { 0.5 } else { share };
            // Staying off the ends makes the far side of the bracket close in too.
            let at = (low + share * (high - low)).max(low + 0.25 * precision).min(high - 0.25 * precision);
            self.probe(path, at, slot);
            bracket[usize::from(self.edge(slot).is_some())] = (at, self.nearest(slot));
        }
        bracket[1].0
    }

    /// The margin of the clause that is nearest to holding.
    fn nearest(&self, slot: usize) -> f64 {
        let least = |tests: &Range<usize>| tests.clone().map(|test| self.margin(slot, test)).fold(f64::MAX, f64::min);
        self.clauses.iter().map(|(_, tests)| least(tests)).fold(f64::MIN, f64::max)
    }

    fn edge(&self, slot: usize) -> Option<usize> {
        let holds = |test: usize| self.margin(slot, test) >= self.tests[test].least;
        self.clauses.iter().find(|(_, tests)| tests.clone().all(holds)).map(|(edge, _)| *edge)
    }

    fn margin(&self, slot: usize, test: usize) -> f64 {
        self.margins[slot * self.tests.len() + test]
    }

    #[inline]
    fn probe(&mut self, path: &impl Path, at: f64, slot: usize) -> Probe {
        path.load(at, &mut self.sides.registers);
        self.evaluate(slot);
        Probe { at, slot }
    }

    #[inline]
    fn evaluate(&mut self, slot: usize) {
        self.sides.program.run(&mut self.sides.registers);
        for (margin, test) in self.margins[slot * self.tests.len()..].iter_mut().zip(&self.tests) {
            *margin = test.sign * (self.sides.registers[test.register] - test.threshold);
        }
    }
}
