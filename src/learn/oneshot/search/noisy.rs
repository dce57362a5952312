//! The search on data with noise: first for flows that leave nothing else, and then for the best that Φ can do.

use std::cell::OnceCell;

use rayon::prelude::*;

use super::pool::{CONTENDS, Pool};
use super::scales::{Scale, ladder};
use super::{Choice, FINALISTS, Progress, choose, sizes};
use crate::Result;
use crate::learn::Size;
use crate::learn::oneshot::candidate::Candidate;
use crate::learn::oneshot::modes::{self, Group, Labelling, Problem, most_modes};
use crate::learn::oneshot::polish::Effort;
use crate::learn::oneshot::switches::{NEAR_NOISE, Segmentation};
use crate::learn::prepare::{Data, Grid, Thinned, natural_stride};

/// The best automaton for data with noise, or for a plant outside Φ.
pub(super) fn noisy(data: &Data, progress: Progress) -> Result<Choice> {
    let (groups, time_scale, stride) = (modes::groups(data), data.time_scale(), natural_stride(data));
    let mut pool = Pool::new(data, time_scale, progress);
    let near = [stride, stride / 2, 2 * stride, stride / 4, 4 * stride];
    let scales = Scale::all(data, &groups, near.into_iter().chain(ladder(data, stride, time_scale)));
    let problems: Vec<OnceCell<Problem>> = scales.iter().map(|_| OnceCell::new()).collect();
    let mut tight = Vec::new();
    let thinned = Thinned::new(data, time_scale);
    // No flows leave white noise where the noise is not white, and fine grids take the longest to show that.
    let near = if thinned.as_ref().is_some_and(|thinned| thinned.is_coloured) && !data.has_tolerances() {
        &near[..1]
    } else {
        &near
    };
    for (scale, problem) in scales.iter().zip(&problems).filter(|(scale, _)| near.contains(&scale.stride)) {
        // The thinned traces show coarser grids as well, and sooner. Only a near miss is worth a second try here.
        let is_near = pool.candidates.iter().any(|candidate| candidate.flow_error < NEAR_NOISE);
        if !tight.is_empty() && !is_near && thinned.as_ref().is_some_and(|thinned| scale.stride >= thinned.factor) {
            continue;
        }
        progress("finding flows");
        let plain = scale.plain();
        let problem = match plain.calibrated() {
            // Short windows also miss the noise if most of them hold a switch, so the noise alone gets its chance.
            Some(_) if try_at_noise(&mut pool, &plain)? => return end(pool, &plain),
            Some(calibrated) => problem.get_or_init(|| calibrated),
            None => problem.get_or_init(|| plain),
        };
        tight.push(modes::improve(modes::cover(problem, pool.known_flows())));
        if try_tight(&mut pool, &tight[tight.len() - 1])? {
            return end(pool, problem);
        }
    }
    let (mut finalists, sizes) = if let Some(thinned) = thinned {
        on_thinned(&pool, &thinned, &groups, progress)?
    } else {
        let ladder = ladder(data, stride, time_scale);
        let on_ladder = scales.iter().zip(&problems).filter(|(scale, _)| ladder.contains(&scale.stride));
        let fresh: Vec<&Problem> = on_ladder
            .filter(|(_, cell)| cell.get().is_none())
            .map(|(scale, cell)| cell.get_or_init(|| scale.problem()))
            .collect();
        tight.retain(|tight| ladder.contains(&tight.problem.grid.stride));
        tight.extend(cover_all(&mut pool, &fresh)?);
        sizes::grow(&mut pool, &tight)?;
        (Vec::new(), pool.sizes())
    };
    progress("fitting the best model to all rows");
    let problem_of = |candidate: &Candidate| {
        problems.iter().filter_map(OnceCell::get).find(|problem| sizes::is_on(candidate, problem))
    };
    pool.merge_spare_modes(problem_of)?;
    let bar = finalists.iter().map(|finalist| finalist.score() + CONTENDS).fold(f64::INFINITY, f64::min);
    let contenders = pool.finalists(if finalists.is_empty() { FINALISTS } else { 1 }, problem_of);
    let contenders = contenders.into_par_iter().filter(|(_, candidate)| candidate.score() <= bar);
    finalists.extend(
        contenders
            .map(|(problem, candidate)| candidate.finished(problem, &pool.horizons))
            .collect::<Result<Vec<_>>>()?,
    );
    log::info!("finalists:");
    finalists.iter().for_each(|finalist| log::info!("{}", finalist.summary()));
    choose(data, finalists, sizes)
}

/// The automaton that leaves nothing but noise, if the first grid gives one.
pub(super) fn at_noise(data: &Data, progress: Progress) -> Result<Option<Choice>> {
    let (groups, mut pool) = (modes::groups(data), Pool::new(data, data.time_scale(), progress));
    progress("finding flows");
    for scale in Scale::all(data, &groups, [natural_stride(data)]) {
        let problem = scale.plain();
        if try_at_noise(&mut pool, &problem)? {
            return end(pool, &problem).map(Some);
        }
    }
    Ok(None)
}

/// Ends the search at the candidate that `problem` has just given.
fn end(mut pool: Pool, problem: &Problem) -> Result<Choice> {
    if !pool.data.has_tolerances() {
        pool.merge_spare_modes(|_| Some(problem))?;
    }
    pool.choose()
}

/// The flows within ε on each grid. Their candidates go to the pool.
fn cover_all<'p>(pool: &mut Pool, problems: &[&'p Problem<'p>]) -> Result<Vec<Labelling<'p>>> {
    let tight: Vec<Labelling> = problems.par_iter().map(|problem| modes::improve(modes::cover(problem, &[]))).collect();
    let build = |tight: &Labelling| {
        let found = (tight.count() <= most_modes(pool.data)).then(|| Segmentation::new(tight));
        found.map_or(Ok(None), |found| pool.build(tight.problem, &found, Effort::BRIEF))
    };
    let built: Result<Vec<Option<Candidate>>> = tight.par_iter().map(build).collect();
    pool.extend(built?.into_iter().flatten());
    Ok(tight)
}

/// Searches on thinned traces, and fits the best candidates to those of the `pool`. Also gives the error of each size.
fn on_thinned(
    pool: &Pool,
    thinned: &Thinned,
    groups: &[Group],
    progress: Progress,
) -> Result<(Vec<Candidate>, Vec<Size>)> {
    let (data, time_scale) = (&thinned.data, thinned.data.time_scale());
    let scales = Scale::all(data, groups, ladder(data, natural_stride(data), time_scale));
    log::info!("thinned by {} to {} rows, with a time scale of {time_scale}", thinned.factor, data.rows());
    let (problems, mut thinned_pool): (Vec<Problem>, _) =
        (scales.iter().map(Scale::problem).collect(), Pool::new(data, time_scale, progress));
    let tight = cover_all(&mut thinned_pool, &problems.iter().collect::<Vec<_>>())?;
    if !thinned_pool.has_reached_noise() {
        sizes::grow(&mut thinned_pool, &tight)?;
    }
    let unthinned = |(_, candidate): (_, Candidate)| {
        let grid = Grid::new(pool.data, thinned.stride(candidate.stride));
        candidate.unthinned(&Problem::new(pool.data, &grid, groups, None), &thinned.rows, &pool.horizons)
    };
    let problem_of = |candidate: &Candidate| problems.iter().find(|problem| sizes::is_on(candidate, problem));
    thinned_pool.merge_spare_modes(problem_of)?;
    let finalists = thinned_pool.finalists(FINALISTS, problem_of);
    Ok((finalists.into_par_iter().map(unthinned).collect::<Result<_>>()?, thinned_pool.sizes()))
}

/// Tries the flows that explain the weak-form rows within the noise. Only a model that leaves nothing else is kept.
fn try_at_noise(pool: &mut Pool, problem: &Problem) -> Result<bool> {
    let labelling = modes::cover(problem, pool.known_flows());
    let found = (labelling.count() <= most_modes(pool.data)).then(|| Segmentation::new(&modes::improve(labelling)));
    if let Some(found) = found.filter(|found| found.error(problem) < NEAR_NOISE) {
        let candidate = pool.build(problem, &found, Effort::BRIEF)?;
        pool.extend(candidate.filter(|candidate| candidate.at_noise && pool.allows(candidate)));
    }
    Ok(pool.has_reached_noise())
}

/// Tries the flows that explain the weak-form rows within ε, and a split of them. Says whether that ends the search.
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
