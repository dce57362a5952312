//! Chooses among whole automata: how tight ε is, how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

mod noisy;
pub(in crate::learn) mod orders;
mod pool;
mod refine;
mod scales;
mod sizes;

use self::noisy::{at_noise, noisy};
use self::pool::{Pool, rank};
use super::candidate::{Candidate, score};
use super::modes::{self, Problem};
use super::polish::Effort;
use super::switches::Segmentation;
use crate::learn::prepare::{Data, Grid};
use crate::learn::{Findings, Learned, Progress, Size, deviation};
use crate::model::Accuracy;
use crate::numeric::least_by;
use crate::{Automaton, Error, Result, Spec, Trace};

/// The precisions, as shares of a typical derivative, that data without noise is held to. A fine solver's output
/// meets the first, and a coarse solver's or a file with six digits one of the others.
pub(super) const PRECISIONS: [f64; 3] = [1e-6, 3e-5, 1e-3];
/// The best automata that get the full fit.
const FINALISTS: usize = 3;
/// Short windows that fit this many times better than the rows' roughness suggests show that it is not noise.
const NOT_NOISE: f64 = 2.0;

/// The best automaton, and the error of each size that was tried.
pub(in crate::learn) struct Choice {
    best: Candidate,
    sizes: Vec<Size>,
    /// Whether its flows explain data without noise.
    pub is_exact: bool,
}

impl Choice {
    /// Whether its flows leave nothing but noise, whether or not guards explain all switches.
    pub fn is_settled(&self) -> bool {
        self.is_exact || self.best.at_noise || self.best.flows_at_noise
    }

    /// Whether no guard explains some of its switches.
    pub fn has_strays(&self) -> bool {
        !self.best.structure.unexplained.is_empty()
    }

    pub fn automaton(&self) -> &Automaton {
        &self.best.automaton
    }

    /// With its deviations and findings. `spec` and `traces` are as the user gave them.
    pub fn into_learned(self, spec: &Spec, data: &Data, traces: &[&Trace]) -> Result<Learned> {
        let findings = Findings::of_loop(spec, data, &self.best, self.sizes, traces);
        let automaton = deviation::measure(self.best.automaton, data, &self.best.stretches)?;
        Ok(Learned { automaton, segments: self.best.segments, findings })
    }

    fn is_worth_more_than(&self, simpler: &Self) -> bool {
        self.best.score() + score(1.0, 1.0) - score(1.0, 0.0) < simpler.best.score()
    }
}

pub(in crate::learn) fn search(data: &mut Data, progress: Progress) -> Result<Choice> {
    lower_noise(data);
    for precision in PRECISIONS {
        if let Some(found) = exact(data, precision, progress)? {
            return Ok(found);
        }
    }
    noisy(data, progress)
}

/// The automaton whose flows explain the rows to `precision` with room to spare, if there is one.
pub(super) fn exact(data: &Data, precision: f64, progress: Progress) -> Result<Option<Choice>> {
    if !data.may_be_exact(precision) {
        return Ok(None);
    }
    let (groups, grid) = (modes::groups(data), Grid::new(data, 1));
    let problem = Problem::new(data, &grid, &groups, Some(precision));
    if !problem.is_exact() {
        return Ok(None);
    }
    progress("finding flows");
    let labelling = modes::improve(modes::cover(&problem, &[]));
    if !labelling.is_sharp() || !data.spec.modes.contains(&labelling.count()) {
        return Ok(None);
    }
    let mut pool = Pool::new(data, data.longest(), progress);
    let candidate = pool.build(&problem, &Segmentation::new(&labelling), Effort::EXACT)?;
    pool.extend(candidate);
    // A high derivative of any smooth signal is nearly 0, so a coarse precision proves nothing until runs bear it out.
    let stays_near = |each: &Accuracy| each.free_run.is_some_and(|error| error < data.sizes[each.signal.0]);
    let is_borne_out =
        |choice: &Choice| precision == PRECISIONS[0] || choice.automaton().accuracy.iter().all(stays_near);
    Ok(pool.choose().ok().filter(is_borne_out).map(|choice| Choice { is_exact: true, ..choice }))
}

/// A signal is rough without being noisy if an input that changes at every row drives it, or if it switches often.
pub(super) fn lower_noise(data: &mut Data) {
    if data.is_smooth() {
        return;
    }
    let groups = modes::groups(data);
    let found = Problem::new(data, &Grid::new(data, 1), &groups, None).local_noise();
    for (target, (sigma, ratio)) in groups.iter().flat_map(|group| &group.targets).zip(found.iter().flatten()) {
        let signal = data.variables().signal(*target).0;
        if ratio * NOT_NOISE < 1.0 && data.tolerance(signal).is_none() && !data.noise[signal.0].is_quantised {
            data.noise[signal.0].absolute = data.noise[signal.0].absolute.min(*sigma);
        }
    }
}

/// The best of those `candidates` that may be given out.
fn choose(data: &Data, candidates: Vec<Candidate>, sizes: Vec<Size>) -> Result<Choice> {
    let is_final = |candidate: &Candidate| {
        candidate.effort.is_final() && data.spec.modes.contains(&candidate.automaton.modes.len())
    };
    let best = least_by(candidates.into_iter().filter(is_final), rank);
    Ok(Choice { best: best.ok_or_else(|| Error::Learn { cause: why_none(data) })?, sizes, is_exact: false })
}

pub(in crate::learn) fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
