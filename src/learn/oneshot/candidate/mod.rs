//! One whole automaton, built from one labelling, and how well it runs.

mod assemble;
pub(super) mod edits;
mod score;
mod validation;

use rayon::prelude::*;

use self::assemble::assemble;
pub(super) use self::assemble::mode;
pub(super) use self::score::score;
use self::validation::validate;
use super::guards::{self, Structure, Taste};
use super::modes::Problem;
use super::polish::{self, Effort, Horizons};
use super::runs::{Outset, Runs, stretches};
use super::switches::{NEAR_NOISE, Segmentation, noise_levels, over_noise};
use crate::learn::Segment;
use crate::learn::deviation::Stretch;
use crate::model::Timing;
use crate::{Automaton, Result};

/// Errors grow along a free run, so one within this many times the noise is as good as exact data allows.
const EXACT_RUN: f64 = 10.0;
/// An exact model is nearly right already, so only this many of the longest horizons are fitted.
const EXACT_HORIZONS: usize = 2;

/// Two fits of one model end with scores this near.
const SAME_SCORE: f64 = 0.05;
/// Modes that explain less than this share of the rows have picked the easy ones.
const MOST_ROWS: f64 = 0.9;
#[derive(Clone)]
pub(super) struct Candidate {
    pub automaton: Automaton,
    pub found: Segmentation,
    pub structure: Structure,
    /// The error of runs of one length for all candidates, over what noise alone would leave. At least about 1.
    pub error: f64,
    /// The same for runs from a short warm-up, once they have been tried.
    pub validated: Option<f64>,
    /// The same for each flow followed within its own segments, where guards play no part.
    pub flow_error: f64,
    /// Whether runs leave nothing but noise, and whether they do so between the switches that no guard explains.
    pub at_noise: bool,
    pub flows_at_noise: bool,
    /// Whether its modes explain nearly all rows.
    covers: bool,
    /// Whether its runs use each mode where the segments do.
    pub keeps_modes: bool,
    /// Whether runs do far better when they start anew at each unexplained switch and row.
    pub has_strays: bool,
    /// The runs that were fitted to the traces, each with its last row.
    pub fitted: Vec<(Outset, usize)>,
    /// The rows that each mode explains, by trace and row.
    pub segments: Vec<Segment>,
    /// The parts of the traces that it explains without a break.
    pub stretches: Vec<Stretch>,
    /// The stride of its grid, and the work that its fit has had.
    pub stride: usize,
    pub effort: Effort,
    /// Whether its edges have been through the local search.
    pub is_refined: bool,
    /// Whether the relays on its modes have had their turn.
    pub is_split: bool,
}

impl Candidate {
    /// Builds an automaton for each timing that the switches allow, and keeps the one that runs best.
    pub fn new(problem: &Problem, found: &Segmentation, horizons: &Horizons, effort: Effort) -> Result<Option<Self>> {
        let mut best: Option<Self> = None;
        let tastes: &[Taste] = if problem.is_exact() { &[Taste::KEEN] } else { &[Taste::PLAIN, Taste::KEEN] };
        'search: for timing in found.timings(problem).into_iter().filter(|_| !found.visits.is_empty()) {
            let found = if timing == Timing::Sampled { found.on_rows(problem) } else { found.clone() };
            let mut last: Option<Structure> = None;
            for &taste in tastes {
                let structure = guards::learn(problem, &found, timing, taste);
                if last.replace(structure.clone()).is_some_and(|last| last.has_shape_of(&structure)) {
                    continue;
                }
                let candidate = Self::with(problem, found.clone(), structure, timing, horizons, effort)?;
                let is_enough = candidate.flow_error > NEAR_NOISE
                    && candidate.structure.unexplained.is_empty()
                    && candidate.structure.edges.iter().all(|edge| edge.from != edge.to);
                let done = candidate.at_noise || (problem.is_exact() && candidate.error <= EXACT_RUN);
                best = best.filter(|best| !done && best.score() <= candidate.score()).or(Some(candidate));
                if done {
                    break 'search;
                }
                // Flows that miss the plant leave nothing for a keener guard to fit but their own error. A self-loop
                // may need a side condition, though.
                if is_enough {
                    break;
                }
            }
        }
        if let Some(first) =
            best.as_ref().filter(|candidate| !problem.is_exact() && !candidate.at_noise && candidate.is_continuous())
        {
            let structure = guards::learn_plain(problem, &first.found, &first.structure);
            if !structure.has_shape_of(&first.structure) {
                let plain = Self::with(problem, found.clone(), structure, Timing::Continuous, horizons, effort)?;
                best = best.filter(|best| !plain.at_noise && best.score() <= plain.score()).or(Some(plain));
            }
        }
        // Where every switch is explained and exact runs still drift, a constant is slightly off.
        let drifts = |best: &&Self| {
            problem.is_exact()
                && best.automaton.timing == Timing::Continuous
                && best.error > EXACT_RUN
                && best.structure.unexplained.is_empty()
        };
        if let Some(mut polished) = best.as_ref().filter(drifts).cloned() {
            polished.error = polished.polish(problem, &horizons.longest(EXACT_HORIZONS), Effort::EXACT)?;
            // A fit that only eases the drift has bent true flows to suit a wrong guard.
            best = best.filter(|best| best.error <= EXACT_RUN * polished.error).or(Some(polished));
        }
        Ok(best)
    }

    /// The automaton of these visits, locations and edges.
    pub fn with(
        problem: &Problem,
        found: Segmentation,
        structure: Structure,
        timing: Timing,
        horizons: &Horizons,
        effort: Effort,
    ) -> Result<Self> {
        let automaton = Automaton::new(assemble(problem, &found, &structure, timing))?;
        let (flow_error, stride) = (found.error(problem), problem.grid.stride);
        let mut candidate = Self {
            automaton,
            covers: found.covered_rows() as f64 > MOST_ROWS * problem.data.rows() as f64,
            found,
            structure,
            error: f64::INFINITY,
            validated: None,
            flow_error,
            at_noise: false,
            flows_at_noise: false,
            keeps_modes: true,
            has_strays: false,
            fitted: Vec::new(),
            segments: Vec::new(),
            stretches: Vec::new(),
            stride,
            effort,
            is_refined: false,
            is_split: false,
        };
        if problem.is_exact() {
            candidate.error = candidate.free_run(problem, &noise_levels(problem))?;
        } else {
            candidate.polish(problem, horizons, effort)?;
        }
        Ok(candidate)
    }

    pub fn is_continuous(&self) -> bool {
        self.automaton.timing == Timing::Continuous
    }

    /// The same flows with other edges, fitted from where its own fit ended.
    pub fn edited(&self, problem: &Problem, structure: Structure, horizons: &Horizons) -> Result<Self> {
        let automaton = Automaton::new(assemble(problem, &self.found, &structure, self.automaton.timing))?;
        let mut edited = Self { automaton, structure, ..self.clone() };
        edited.polish(problem, horizons, Effort::QUICK)?;
        Ok(edited)
    }

    /// The same with the visits of its own runs and a further fit, unless that is worse.
    pub fn refitted(&self, problem: &Problem, horizons: &Horizons) -> Result<Self> {
        let Some(mut refitted) = self.on_own_visits(problem, horizons)? else {
            return Ok(Self { keeps_modes: false, ..self.clone() });
        };
        refitted.polish(problem, horizons, Effort::BRIEF)?;
        Ok(if refitted.at_noise || refitted.score() < self.score() + SAME_SCORE { refitted } else { self.clone() })
    }

    /// Lets runs from a short warm-up count towards its score.
    pub fn validate(&mut self, problem: &Problem, horizons: &Horizons) {
        let noise = noise_levels(problem);
        self.validated =
            (!self.at_noise).then(|| validate(&self.automaton, problem.data, &noise, horizons.time_scale)).flatten();
    }

    /// The candidate as it may be given out: fitted in full, and with the visits of its own runs.
    pub fn finished(mut self, problem: &Problem, horizons: &Horizons) -> Result<Self> {
        self.polish(problem, horizons, Effort::FULL)?;
        self.validate(problem, horizons);
        let revisited = self.is_continuous().then(|| self.on_own_visits(problem, horizons)).transpose()?;
        self.keeps_modes &= self.at_noise || !matches!(revisited, Some(None));
        let Some(mut revisited) = revisited.flatten() else { return Ok(self) };
        revisited.free_run(problem, &noise_levels(problem))?;
        Ok(revisited)
    }

    /// The same automaton with the visits of its own runs. `None` if those leave a location out.
    fn on_own_visits(&self, problem: &Problem, horizons: &Horizons) -> Result<Option<Self>> {
        let pieces = polish::follow(problem, self, &noise_levels(problem), horizons);
        let runs = Runs::new(problem, &self.found, &self.structure);
        let Some((found, structure)) = Segmentation::of_runs(&runs, &self.automaton, &pieces) else { return Ok(None) };
        let automaton = Automaton::new(assemble(problem, &found, &structure, self.automaton.timing))?;
        Ok(Some(Self { automaton, found, structure, ..self.clone() }))
    }

    /// A candidate from thinned traces, fitted to those that they came from.
    pub fn unthinned(&self, problem: &Problem, rows: &[Vec<usize>], horizons: &Horizons) -> Result<Self> {
        let found = self.found.unthinned(problem, rows);
        let structure = Structure { edges: self.automaton.edges.clone(), ..self.structure.clone() };

        let moved = |(outset, last): &(Outset, usize)| {
            (Outset { row: rows[outset.trace][outset.row], ..outset.clone() }, rows[outset.trace][*last])
        };
        let candidate = Self {
            automaton: Automaton::new(assemble(problem, &found, &structure, self.automaton.timing))?,
            flow_error: found.error(problem),
            found,
            structure,
            fitted: self.fitted.iter().map(moved).collect(),
            stride: problem.grid.stride,
            ..self.clone()
        };
        candidate.finished(problem, horizons)
    }

    /// Fits the constants jointly. Returns the error of free runs, as a multiple of the noise.
    pub fn polish(&mut self, problem: &Problem, horizons: &Horizons, effort: Effort) -> Result<f64> {
        let noise = noise_levels(problem);
        polish::polish(problem, self, &noise, horizons, effort)?;
        self.effort = effort;
        // Only a candidate that may be chosen needs its free runs.
        if effort.is_final() { self.free_run(problem, &noise) } else { Ok(self.error) }
    }

    /// One line for the log.
    pub fn summary(&self) -> String {
        format!(
            "stride {}: {} modes, {} edges, {} visits, {} unexplained; flows {:.3}, runs {:.3}{}, score {:.3}{}",
            self.stride,
            self.automaton.modes.len(),
            self.automaton.edges.len(),
            self.found.visits.len(),
            self.structure.unexplained.len(),
            self.flow_error,
            self.error,
            self.validated.map_or(String::new(), |error| format!(" ({error:.3} validated)")),
            self.score(),
            if self.at_noise { ", only noise is left" } else { "" }
        )
    }

    /// Runs the automaton free over each trace, and records each signal's root mean square error in it.
    ///
    /// Returns those errors as one multiple of the noise.
    fn free_run(&mut self, problem: &Problem, noise: &[f64]) -> Result<f64> {
        let runs = Runs::new(problem, &self.found, &self.structure);
        self.segments = runs.segments(&self.automaton);
        let firsts = self
            .found
            .visits
            .chunk_by(|a, b| a.trace == b.trace)
            .scan(0, |next, visits| Some(std::mem::replace(next, *next + visits.len())));
        let outsets: Vec<Outset> = firsts
            .map(|visit| runs.outset(&self.automaton, visit, *self.found.visits[visit].rows.start()))
            .map(|outset| {
                let fitted = self
                    .fitted
                    .iter()
                    .map(|(fitted, _)| fitted)
                    .find(|fitted| (fitted.trace, fitted.row) == (outset.trace, outset.row));
                fitted.cloned().unwrap_or(outset)
            })
            .collect();
        let sums: Option<Vec<Vec<(f64, usize, f64)>>> =
            outsets.par_iter().map(|outset| runs.squared_errors(&self.automaton, outset)).collect();
        let largest = outsets
            .iter()
            .zip(sums.iter().flatten())
            .map(|(outset, sums)| (outset.trace, sums.iter().map(|sum| sum.2).collect()));
        self.stretches = stretches(&runs, &self.automaton, &self.fitted, &largest.collect());
        let error = |sums: &[Vec<(f64, usize, f64)>], signal: usize| {
            let (sum, count) = sums.iter().map(|sums| sums[signal]).fold((0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
            (sum / count.max(1) as f64).sqrt()
        };
        let errors = sums.map(|sums| (0..noise.len()).map(|signal| error(&sums, signal)).collect::<Vec<_>>());
        let errors = errors.filter(|errors| errors.iter().all(|error| error.is_finite()));
        let mut parts = self.automaton.clone().into_definition();
        parts
            .accuracy
            .iter_mut()
            .enumerate()
            .for_each(|(i, accuracy)| accuracy.free_run = errors.as_ref().map(|errors| errors[i]));
        self.automaton = Automaton::new(parts)?;
        Ok(errors.map_or(f64::INFINITY, |errors| over_noise(&errors, noise).sqrt()))
    }
}
