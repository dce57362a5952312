//! Chooses among whole automata: how tight ε is, how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

mod noisy;
pub(super) mod orders;
mod pool;
mod refine;
mod scales;
mod sizes;

use self::noisy::noisy;
use self::pool::{Pool, rank};
use super::Size;
use super::candidate::{Candidate, score};
use super::modes::{self, Problem};
use super::polish::Effort;
use super::prepare::{Data, Grid};
use super::switches::Segmentation;
use crate::numeric::least_by;
use crate::{Error, Result};

/// The precisions, as shares of a typical derivative, that data without noise is held to. A fine solver's output
/// meets the first, and a coarse solver's or a file with six digits one of the others.
pub(super) const PRECISIONS: [f64; 3] = [1e-6, 3e-5, 1e-3];
/// The best automata that get the full fit.
const FINALISTS: usize = 3;
/// Short windows that fit this many times better than the rows' roughness suggests show that it is not noise.
const NOT_NOISE: f64 = 2.0;

/// Is told what the learner is doing.
pub(super) type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// The best automaton, and the error of each size that was tried.
pub(super) struct Choice {
    pub best: Candidate,
    pub sizes: Vec<Size>,
}

impl Choice {
    pub fn is_worth_more_than(&self, simpler: &Self) -> bool {
        self.best.score() + score(1.0, 1.0) - score(1.0, 0.0) < simpler.best.score()
    }
}

pub(super) fn search(data: &mut Data, progress: Progress) -> Result<Choice> {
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
    Ok(pool.choose().ok())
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
    let is_final = |own: &Candidate| own.effort.is_final() && data.spec.modes.contains(&own.automaton.modes.len());
    let best = least_by(candidates.into_iter().filter(is_final), rank);
    Ok(Choice { best: best.ok_or_else(|| Error::Learn { cause: why_none(data) })?, sizes })
}

fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
