//! One whole automaton, built from one labelling, and how well it runs.

use rayon::prelude::*;

use super::Segment;
use super::deviation::Stretch;
use super::edits::is_plain;
use super::guards::{self, Structure, Taste};
use super::guesses::levels::keep_off_levels;
use super::modes::{Flow, Problem};
use super::numeric::{extremes, median};
use super::polish::{self, Effort, Horizons};
use super::prepare::TOLERANCE_IN_SIGMAS;
use super::rehearsal::rehearse;
use super::runs::{Outset, Runs};
use super::switches::{NEAR_NOISE, Segmentation, noise_levels, over_noise};
use crate::automaton::{Accuracy, Bounds, Edge, Equation, Location, Mode, Parts, Role, Start, Timing, Variables};
use crate::expr::Expr;
use crate::{Automaton, Result};

/// Errors grow along a free run, so one within this many times the noise is as good as exact data allows.
const EXACT_RUN: f64 = 10.0;
/// An exact model is nearly right already, so only this many of the longest horizons are fitted.
const EXACT_HORIZONS: usize = 2;

/// A further mode must leave no more than this share of the error that is not noise.
const WORTH_A_MODE: f64 = 0.8;
/// Each mode brings one guard term with it. Any further term or reset counts as this share of a mode.
const PART_OF_A_MODE: f64 = 0.4;
/// On an edge with one switch, each counts this many times more. That falls with the square of the switches.
const UNCONFIRMED: f64 = 3.0;
/// A clock in a guard counts as this many terms more. A fit may choose its phase, but a warm-up seldom shows it.
const CLOCK: usize = 2;
/// The weight of runs from short warm-ups in the error. They vary more by chance than fitted runs do.
const REHEARSAL: f64 = 1.0 / 3.0;
/// Two fits of one model end with scores this near.
const SAME_SCORE: f64 = 0.05;
/// A mode keeps coming back if it has this many visits.
const RETURNS: usize = 2;
/// Modes that explain less than this share of the rows have picked the easy ones.
const MOST_ROWS: f64 = 0.9;
/// A mode that runs never use counts as this many.
const UNUSED: f64 = 5.0;
/// Error below this share of the noise's variance is lost in the uncertainty of the noise.
const NEGLIGIBLE: f64 = 0.12;

/// The score of an `error`, in multiples of the noise, at a size in modes.
pub(super) fn score(error: f64, modes: f64) -> f64 {
    0.5 * ((error * error - 1.0).clamp(0.0, f64::MAX) + NEGLIGIBLE).ln() - WORTH_A_MODE.ln() * modes
}

#[derive(Clone)]
pub(super) struct Candidate {
    pub automaton: Automaton,
    pub found: Segmentation,
    pub structure: Structure,
    /// The error of runs of one length for all candidates, over what noise alone would leave. At least about 1.
    pub error: f64,
    /// The same for runs from a short warm-up, once they have been tried.
    pub rehearsed: Option<f64>,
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
        if let Some(first) = best.as_ref().filter(|own| !problem.is_exact() && !own.at_noise && own.is_continuous()) {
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
            rehearsed: None,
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
        let Some(mut refitted) = self.on_own_visits(problem, horizons)? else { return Ok(self.clone()) };
        refitted.polish(problem, horizons, Effort::BRIEF)?;
        Ok(if refitted.at_noise || refitted.score() < self.score() + SAME_SCORE { refitted } else { self.clone() })
    }

    /// Lets runs from a short warm-up count towards its score.
    pub fn rehearse(&mut self, problem: &Problem, horizons: &Horizons) {
        let noise = noise_levels(problem);
        self.rehearsed =
            (!self.at_noise).then(|| rehearse(&self.automaton, problem.data, &noise, horizons.swing)).flatten();
    }

    /// The candidate as it may be given out: fitted in full, and with the visits of its own runs.
    pub fn finished(mut self, problem: &Problem, horizons: &Horizons) -> Result<Self> {
        self.polish(problem, horizons, Effort::FULL)?;
        self.rehearse(problem, horizons);
        let own = self.is_continuous().then(|| self.on_own_visits(problem, horizons)).transpose()?;
        let Some(mut own) = own.flatten() else { return Ok(self) };
        own.free_run(problem, &noise_levels(problem))?;
        Ok(own)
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
        let timing = problem.data.spec.timing.unwrap_or(self.automaton.timing);
        let moved = |(outset, last): &(Outset, usize)| {
            (Outset { row: rows[outset.trace][outset.row], ..outset.clone() }, rows[outset.trace][*last])
        };
        let candidate = Self {
            automaton: Automaton::new(assemble(problem, &found, &structure, timing))?,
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

    /// The logarithm of the error that is not noise, with a price for the size. The least is the best.
    pub fn score(&self) -> f64 {
        let parts = |edge: &Edge| {
            let terms = edge.guard.inequalities().flat_map(|own| own.value.terms());
            let term = |(_, term): (f64, Expr)| {
                1 + CLOCK * usize::from(term.variables().iter().any(|id| *id <= Variables::DWELL))
            };
            let reset = |equation: &Equation| if is_plain(equation) { 1 } else { equation.value.terms().len() + 1 };
            let parts = terms.map(term).chain(edge.reset.iter().map(reset)).sum::<usize>();
            // A guard or a reset can be made to suit one or two switches, unless the step of an input fixes their time.
            let is_commanded = edge
                .guard
                .variables()
                .iter()
                .all(|id| self.automaton.variables[*id].role == Role::Input { held: true });
            parts as f64
                * (1.0
                    + if is_commanded { 0.0 } else { UNCONFIRMED / (edge.switches.unwrap_or(0).max(1) as f64).powi(2) })
        };
        let (modes, parts) = (self.automaton.modes.len() as f64, self.automaton.edges.iter().map(parts).sum::<f64>());
        let size = modes + PART_OF_A_MODE * (parts - modes).max(0.0) + if self.keeps_modes { 0.0 } else { UNUSED };
        // Flows that leave only noise, and that keep coming back, are real even if no guard says when. Their error
        // is then half that of the runs and half their own.
        let is_real = self.flows_at_noise
            && modes > 1.0
            && self.found.visits.len() >= RETURNS * self.found.flows.len()
            && self.covers;
        let error =
            self.rehearsed.map_or(self.error, |rehearsed| self.error * (rehearsed / self.error).powf(REHEARSAL));
        score(error, size).min(if is_real { score(error.sqrt(), size + 1.0) } else { f64::INFINITY })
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
            self.rehearsed.map_or(String::new(), |error| format!(" ({error:.3} rehearsed)")),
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
        self.stretches = Stretch::all(&runs, &self.automaton, &self.fitted, &largest.collect());
        let error = |sums: &[Vec<(f64, usize, f64)>], signal: usize| {
            let (sum, count) = sums.iter().map(|sums| sums[signal]).fold((0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
            (sum / count.max(1) as f64).sqrt()
        };
        let errors = sums.map(|sums| (0..noise.len()).map(|signal| error(&sums, signal)).collect::<Vec<_>>());
        let errors = errors.filter(|errors| errors.iter().all(|error| error.is_finite()));
        let mut parts = self.automaton.clone().into_parts();
        parts
            .accuracy
            .iter_mut()
            .enumerate()
            .for_each(|(i, accuracy)| accuracy.free_run = errors.as_ref().map(|errors| errors[i]));
        self.automaton = Automaton::new(parts)?;
        Ok(errors.map_or(f64::INFINITY, |errors| over_noise(&errors, noise).sqrt()))
    }
}

pub(super) fn mode(problem: &Problem, index: usize, flow: &Flow) -> Mode {
    let targets = problem.groups.iter().flat_map(|group| &group.targets);
    let mut flow: Vec<_> =
        targets.zip(flow.iter().flatten()).map(|(target, formula)| formula.equation(*target)).collect();
    flow.sort_by_key(|equation| problem.data.variables().signal(equation.target).0);
    Mode { name: format!("m{}", index + 1), flow }
}

fn assemble(problem: &Problem, found: &Segmentation, structure: &Structure, timing: Timing) -> Parts {
    let data = problem.data;
    let location = |(index, &mode): (usize, &crate::automaton::ModeId)| {
        let copy = structure.modes[..index].iter().filter(|other| **other == mode).count();
        let shared = structure.modes.iter().filter(|other| **other == mode).count() > 1;
        let suffix = if shared { char::from(b'a' + copy as u8).to_string() } else { String::new() };
        Location { name: format!("m{}{suffix}", mode.0 + 1), mode, seen: seen(problem, found, structure, index) }
    };
    let accuracy = |(i, (signal, noise)): (usize, (crate::expr::VarId, f64))| {
        let worst = found.scales.iter().map(|scales| scales[i]).fold(noise, f64::max);
        Accuracy {
            signal,
            noise,
            tolerance: data.tolerance(signal).filter(|stated| *stated >= worst).unwrap_or(TOLERANCE_IN_SIGMAS * worst),
            free_run: None,
            deviation: 0.0,
        }
    };
    let mut edges = structure.edges.clone();
    if !problem.is_exact() {
        keep_off_levels(problem, &mut edges);
        guards::share_borders(&mut edges);
    }
    let durations = data.traces.iter().filter_map(|trace| Some(trace.time().last()? - trace.time().first()?));
    let first = &found.visits[0];
    let mut values = problem.grid.state(first.samples.start);
    let row = (*first.rows.start()).max(if data.is_discrete() { data.depth() } else { 0 }).min(*first.rows.end());
    for (id, _) in data.variables().iter() {
        values[id.0] = data.traces[first.trace]
            .column(id)
            .get(row)
            .copied()
            .unwrap_or(problem.grid.values[id.0][problem.grid.sample(first.trace, row)]);
    }
    if !data.is_discrete() {
        data.variables()
            .memory()
            .iter()
            .zip(found.guess(problem, first, &data.variables().memory(), row))
            .for_each(|(id, value)| values[id.0] = value);
    }
    Parts {
        name: data.spec.name.clone(),
        layout: data.spec.layout.clone(),
        variables: data.variables().clone(),
        timing,
        period: crate::expr::rounded(data.period, 12),
        horizon: crate::expr::rounded(median(durations).unwrap_or(0.0).max(data.period), 12),
        modes: found.flows.iter().enumerate().map(|(index, flow)| mode(problem, index, flow)).collect(),
        locations: structure.modes.iter().enumerate().map(location).collect(),
        edges,
        start: Start {
            location: structure.locations[0],
            values: values.into_iter().map(|x| if x.is_finite() { x } else { 0.0 }).collect(),
        },
        accuracy: data
            .variables()
            .predicted()
            .into_iter()
            .zip(noise_levels(problem))
            .enumerate()
            .map(accuracy)
            .collect(),
    }
}

/// The values that each variable took in a location.
fn seen(problem: &Problem, found: &Segmentation, structure: &Structure, location: usize) -> Vec<Bounds> {
    let visits =
        || found.visits.iter().zip(&structure.locations).filter(|(_, own)| own.0 == location).map(|(visit, _)| visit);
    let bounds = |(id, _)| {
        let of_visit = |visit: &super::switches::Visit| {
            let trace = &problem.data.traces[visit.trace];
            match trace.column(id).get(visit.rows.clone()) {
                _ if id == Variables::DWELL => {
                    (0.0, trace.time()[*visit.rows.end()] - trace.time()[*visit.rows.start()] + problem.data.period)
                }
                Some(rows) => extremes(rows.iter().copied()),
                None => extremes(found.values(problem)[id.0][visit.samples.clone()].iter().copied()),
            }
        };
        let (low, high) = extremes(visits().map(of_visit).flat_map(<[f64; 2]>::from).filter(|x| x.is_finite()));
        if low <= high { Bounds { low, high } } else { Bounds { low: 0.0, high: 0.0 } }
    };
    problem.data.variables().iter().map(bounds).collect()
}
