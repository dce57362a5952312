//! Chooses among whole automata: how tight ε is, how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

pub(super) mod orders;
mod pool;
mod refine;
mod sizes;

use std::cell::OnceCell;

use rayon::prelude::*;

use self::pool::{CONTENDS, Pool, rank};
use super::Size;
use super::candidate::{Candidate, score};
use super::modes::{self, Group, Labelling, Problem, most_modes};
use super::numeric::least_by;
use super::polish::Effort;
use super::prepare::{Data, Grid, Thinned, natural_stride, swing};
use super::switches::{NEAR_NOISE, Segmentation};
use crate::{Error, Result};

/// The precisions, as shares of a typical derivative, that data without noise is held to. A fine solver's output
/// meets the first, and a coarse solver's or a file with six digits one of the others.
pub(super) const PRECISIONS: [f64; 3] = [1e-6, 3e-5, 1e-3];
/// The grids on which each number of modes is tried. Long traces get as few as keep their rows together below that.
const SIZED_GRIDS: std::ops::RangeInclusive<usize> = 2..=5;
const GRID_ROWS: usize = 40_000;
/// The coarsest of them has this many samples in the time that a signal takes to swing, and the finest at least that many.
const COARSE_SAMPLES: usize = 4;
const FINE_SAMPLES: usize = 32;
/// The best automata that get the full fit.
const FINALISTS: usize = 3;
/// The longest trace must keep this many samples on a grid.
const LEAST_SAMPLES: usize = 24;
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
    Ok(choose(pool).ok())
}

/// The best automaton for data with noise, or for a plant outside Φ.
pub(super) fn noisy(data: &Data, progress: Progress) -> Result<Choice> {
    let (groups, swing, stride) = (modes::groups(data), swing(data), natural_stride(data));
    let mut pool = Pool::new(data, swing, progress);
    let near = [stride, stride / 2, 2 * stride, stride / 4, 4 * stride];
    let levels = Level::all(data, &groups, near.into_iter().chain(ladder(data, stride, swing)));
    let problems: Vec<OnceCell<Problem>> = levels.iter().map(|_| OnceCell::new()).collect();
    let mut tight = Vec::new();
    let thinned = Thinned::new(data, swing);
    // No flows leave white noise where the noise is not white, and fine grids take the longest to show that.
    let near =
        if thinned.as_ref().is_some_and(|own| own.is_coloured) && !data.has_tolerances() { &near[..1] } else { &near };
    for (level, problem) in levels.iter().zip(&problems).filter(|(level, _)| near.contains(&level.stride)) {
        // The thinned traces show coarser grids as well, and sooner. Only a near miss is worth a second try here.
        let is_near = pool.candidates.iter().any(|own| own.flow_error < NEAR_NOISE);
        if !tight.is_empty() && !is_near && thinned.as_ref().is_some_and(|own| level.stride >= own.factor) {
            continue;
        }
        progress("finding flows");
        let plain = level.plain();
        let problem = match plain.calibrated() {
            // Short windows also miss the noise if most of them hold a switch, so the noise alone gets its chance.
            Some(_) if try_at_noise(&mut pool, &plain)? => return choose(pool),
            Some(calibrated) => problem.get_or_init(|| calibrated),
            None => problem.get_or_init(|| plain),
        };
        tight.push(modes::improve(modes::cover(problem, pool.known_flows())));
        if try_tight(&mut pool, &tight[tight.len() - 1])? {
            return choose(pool);
        }
    }
    let mut finalists = Vec::new();
    if let Some(thinned) = thinned {
        finalists = on_thinned(&pool, &thinned, &groups, progress)?;
    } else {
        let ladder = ladder(data, stride, swing);
        let on_ladder = levels.iter().zip(&problems).filter(|(level, _)| ladder.contains(&level.stride));
        let fresh: Vec<&Problem> = on_ladder
            .filter(|(_, own)| own.get().is_none())
            .map(|(level, own)| own.get_or_init(|| level.problem()))
            .collect();
        tight.retain(|tight| ladder.contains(&tight.problem.grid.stride));
        tight.extend(cover_all(&mut pool, &fresh)?);
        sizes::grow(&mut pool, &tight)?;
    }
    progress("fitting the best model to all rows");
    let problem_of =
        |own: &Candidate| problems.iter().filter_map(OnceCell::get).find(|problem| sizes::is_on(own, problem));
    let bar = finalists.iter().map(|own| own.score() + CONTENDS).fold(f64::INFINITY, f64::min);
    let own = pool.finalists(if finalists.is_empty() { FINALISTS } else { 1 }, problem_of);
    let own = own.into_par_iter().filter(|(_, own)| own.score() <= bar);
    finalists.extend(own.map(|(problem, own)| own.finished(problem, &pool.horizons)).collect::<Result<Vec<_>>>()?);
    log::info!("finalists:");
    pool.candidates.iter_mut().for_each(|own| own.effort = Effort::BRIEF);
    pool.extend(finalists);
    choose(pool)
}

/// The probes of one stride, built when they are first needed.
struct Level<'a> {
    data: &'a Data,
    groups: &'a [Group],
    stride: usize,
    grid: OnceCell<Grid>,
}

impl<'a> Level<'a> {
    /// A level for each of the `strides` that the traces are long enough for, and at least for the first.
    fn all(data: &'a Data, groups: &'a [Group], strides: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let mut levels: Vec<Self> = Vec::new();
        for stride in strides {
            let fits = !data.is_discrete() && stride > 0 && data.longest() / stride >= LEAST_SAMPLES;
            if levels.is_empty() || (fits && levels.iter().all(|level| level.stride != stride)) {
                levels.push(Self { data, groups, stride, grid: OnceCell::new() });
            }
        }
        levels
    }

    /// The problem with ε at the noise.
    fn plain(&self) -> Problem<'_> {
        Problem::new(self.data, self.grid.get_or_init(|| Grid::new(self.data, self.stride)), self.groups, None)
    }

    /// The problem with ε at what short windows meet.
    fn problem(&self) -> Problem<'_> {
        let plain = self.plain();
        plain.calibrated().unwrap_or(plain)
    }
}

/// Strides from about the natural one up to one that just shows each swing.
///
/// Quantisation and ringing pass for signal on a fine grid, and a fine grid can't see a weak mode.
fn ladder(data: &Data, natural: usize, swing: usize) -> Vec<usize> {
    let coarsest = (2 * natural).max(swing / COARSE_SAMPLES).min(data.longest() / LEAST_SAMPLES);
    let finest = (natural / 2).min(swing / FINE_SAMPLES).max(1);
    let doubled = |stride: &usize| Some(2 * stride).filter(|_| !data.is_discrete());
    let below = std::iter::successors(Some(natural), |stride| Some(stride / 2).filter(|half| *half >= finest));
    let mut all: Vec<usize> = below
        .chain(std::iter::successors(doubled(&natural), doubled).take_while(|stride| *stride <= coarsest))
        .collect();
    all.sort_unstable();
    let (count, taken) =
        (all.len(), all.len().min((GRID_ROWS / data.rows()).clamp(*SIZED_GRIDS.start(), *SIZED_GRIDS.end())));
    (0..taken).map(|i| all[(2 * i + 1) * count / (2 * taken)]).collect()
}

/// The flows within ε on each grid. Their candidates go to the pool.
fn cover_all<'p>(pool: &mut Pool, problems: &[&'p Problem<'p>]) -> Result<Vec<Labelling<'p>>> {
    let tight: Vec<Labelling> = problems.par_iter().map(|own| modes::improve(modes::cover(own, &[]))).collect();
    let build = |tight: &Labelling| {
        let found = (tight.count() <= most_modes(pool.data)).then(|| Segmentation::new(tight));
        found.map_or(Ok(None), |found| pool.build(tight.problem, &found, Effort::BRIEF))
    };
    let built: Result<Vec<Option<Candidate>>> = tight.par_iter().map(build).collect();
    pool.extend(built?.into_iter().flatten());
    Ok(tight)
}

/// Searches on thinned traces, and fits the best candidates to those of the `pool`.
fn on_thinned(pool: &Pool, thinned: &Thinned, groups: &[Group], progress: Progress) -> Result<Vec<Candidate>> {
    let (data, swing) = (&thinned.data, swing(&thinned.data));
    let levels = Level::all(data, groups, ladder(data, natural_stride(data), swing));
    log::info!("thinned by {} to {} rows, which swing in {swing}", thinned.factor, data.rows());
    let (problems, mut own): (Vec<Problem>, _) =
        (levels.iter().map(Level::problem).collect(), Pool::new(data, swing, progress));
    let tight = cover_all(&mut own, &problems.iter().collect::<Vec<_>>())?;
    if !own.has_reached_noise() {
        sizes::grow(&mut own, &tight)?;
    }
    let unthinned = |(_, candidate): (_, Candidate)| {
        let grid = Grid::new(pool.data, thinned.stride(candidate.stride));
        candidate.unthinned(&Problem::new(pool.data, &grid, groups, None), &thinned.rows, &pool.horizons)
    };
    let finalists = own.finalists(FINALISTS, |own| problems.iter().find(|problem| sizes::is_on(own, problem)));
    finalists.into_par_iter().map(unthinned).collect()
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

/// Tries the flows that explain the probes within the noise. Only a model that leaves nothing else is kept.
fn try_at_noise(pool: &mut Pool, problem: &Problem) -> Result<bool> {
    let labelling = modes::cover(problem, pool.known_flows());
    let found = (labelling.count() <= most_modes(pool.data)).then(|| Segmentation::new(&modes::improve(labelling)));
    if let Some(found) = found.filter(|found| found.error(problem) < NEAR_NOISE) {
        let candidate = pool.build(problem, &found, Effort::BRIEF)?;
        pool.extend(candidate.filter(|candidate| candidate.at_noise && pool.allows(candidate)));
    }
    Ok(pool.has_reached_noise())
}

/// Tries the flows that explain the probes within ε, and a split of them. Says whether that ends the search.
fn try_tight(pool: &mut Pool, labelling: &Labelling) -> Result<bool> {
    let (problem, stated) = (labelling.problem, pool.data.has_tolerances());
    log::info!("stride {}: {} flows within ε", problem.grid.stride, labelling.count());
    if labelling.count() > most_modes(pool.data) {
        return Ok(false);
    }
    let effort = if stated { Effort::FULL } else { Effort::BRIEF };
    let Some(candidate) = pool.build(problem, &Segmentation::new(labelling), effort)? else { return Ok(false) };
    // Flows that nearly reach the noise may hide one that differs little from them.
    let parent = (!stated && !candidate.at_noise && candidate.error < NEAR_NOISE).then(|| candidate.clone());
    pool.extend([candidate]);
    for parent in parent.iter() {
        for (relay, moving) in Pool::relays(problem, parent, 1) {
            let built =
                if pool.has_reached_noise() { Vec::new() } else { pool.split(problem, parent, &relay, moving)? };
            pool.extend(built);
        }
    }
    Ok(stated || pool.has_reached_noise())
}

fn choose(pool: Pool) -> Result<Choice> {
    let (sizes, data) = (pool.sizes(), pool.data);
    let is_final = |own: &Candidate| own.effort.is_final() && data.spec.modes.contains(&own.automaton.modes.len());
    let best = least_by(pool.candidates.into_iter().filter(is_final), rank);
    Ok(Choice { best: best.ok_or_else(|| Error::Learn { cause: why_none(data) })?, sizes })
}

fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
