//! The search for a plant outside Φ: each number of modes in turn, with ε as loose as that number needs.

use rayon::prelude::*;

use super::FINALISTS;
use super::pool::Pool;
use super::refine::refined;
use crate::Result;
use crate::learn::oneshot::candidate::Candidate;
use crate::learn::oneshot::guesses::{levels::levels, walls::walls};
use crate::learn::oneshot::modes::{Labelling, Problem, Sizes, most_modes};
use crate::learn::oneshot::polish::Effort;
use crate::learn::oneshot::switches::Segmentation;
use crate::model::Timing;
use crate::numeric::least_by;

/// At least this many modes are tried.
const FEWEST_TRIED: usize = 3;
/// The search ends after this many numbers of modes in a row that gain too little.
const PATIENCE: usize = 2;
/// The candidates of one size that are split further, and the relays that are tried on each.
const PARENTS: usize = 2;
const RELAYS: usize = 2;
/// Edits seldom lower a score by more than this.
const MENDABLE: f64 = 1.0;

/// Adds candidates of 1, 2, 3 and more modes to the pool. `tight` has a labelling for each grid.
pub(super) fn grow(pool: &mut Pool, tight: &[Labelling]) -> Result<()> {
    let allowed = pool.data.spec.modes.clone();
    let found = tight.iter().map(|tight| tight.count() + 1).max().unwrap_or(0);
    let most = found.clamp(FEWEST_TRIED, most_modes(pool.data)).clamp(*allowed.start(), *allowed.end());
    let mut ladders: Vec<Sizes> = tight.iter().map(Sizes::new).collect();
    for count in 1..=most {
        let shared = &*pool;
        let (labelled, split) =
            rayon::join(|| by_labels(shared, &mut ladders, tight, count), || by_relays(shared, tight, count));
        pool.candidates.iter_mut().for_each(|candidate| candidate.is_split |= candidate.found.flows.len() < count);
        pool.extend(labelled?.into_iter().chain(split?));
        if count == 1 {
            let guessed = by_guesses(pool, tight)?;
            pool.extend(guessed);
        }
        let bar =
            pool.best().filter(|_| count >= *allowed.start()).map_or(f64::INFINITY, |best| best.score() + MENDABLE);
        refine_best(pool, tight, |candidate| candidate.found.flows.len() == count && candidate.score() < bar, PARENTS)?;
        let best = pool.best().map_or(count, |best| best.found.flows.len());
        let closest =
            least_by(&pool.candidates, |candidate| candidate.error).map_or(0, |candidate| candidate.found.flows.len());
        let is_done = pool.is_spent() || (best + PATIENCE <= count && count >= closest);
        if pool.has_reached_noise() || (is_done && count >= *allowed.start()) {
            break;
        }
    }
    let is_allowed = |candidate: &Candidate| allowed.contains(&candidate.found.flows.len());
    refine_best(pool, tight, is_allowed, FINALISTS)?;
    // A relay may have become the best since its size had its turn.
    let best = pool.best().filter(|best| !best.is_split && !best.at_noise && best.found.flows.len() < *allowed.end());
    if let Some(best) = best.filter(|_| !pool.is_spent()) {
        let (count, children) = (best.found.flows.len() + 1, split(pool, tight, &[best])?);
        pool.extend(children);
        refine_best(pool, tight, |candidate| candidate.found.flows.len() == count, 1)?;
    }
    Ok(())
}

/// Refines those of the `count` best candidates among some that have not been refined.
fn refine_best(pool: &mut Pool, tight: &[Labelling], keep: impl Fn(&Candidate) -> bool, count: usize) -> Result<()> {
    let chosen = pool
        .ranked(keep)
        .into_iter()
        .take(count)
        .filter(|candidate| !candidate.is_refined && candidate.is_continuous());
    let chosen: Vec<&Candidate> = chosen.filter(|_| !pool.has_reached_noise() && !pool.is_spent()).collect();
    let refine = |candidate: &&Candidate| {
        let problem = tight.iter().map(|tight| tight.problem).find(|problem| is_on(candidate, problem));
        problem.map(|problem| refined(pool, problem, candidate))
    };
    let (refined, scores): (Result<Vec<Candidate>>, Vec<f64>) =
        (chosen.par_iter().filter_map(refine).collect(), chosen.iter().map(|candidate| candidate.score()).collect());
    pool.candidates.retain(|candidate| !scores.contains(&candidate.score()));
    log::info!("refined:");
    pool.extend(refined?);
    Ok(())
}

/// The candidates that bounce off a wall, or follow the levels of an input.
fn by_guesses(pool: &Pool, tight: &[Labelling]) -> Result<Vec<Candidate>> {
    let wholes: Vec<_> = wholes(pool, tight).into_iter().filter(|(_, whole)| whole.is_continuous()).collect();
    let finest = wholes.iter().min_by_key(|(problem, _)| problem.grid.stride);
    let walls = wholes
        .iter()
        .flat_map(|(problem, whole)| walls(problem, &whole.found).into_iter().map(|guess| (*problem, guess)));
    let levels = finest
        .into_iter()
        .flat_map(|(problem, whole)| levels(problem, &whole.found).into_iter().map(|guess| (*problem, guess)));
    let build = |(problem, (found, structure))| {
        let candidate = Candidate::with(problem, found, structure, Timing::Continuous, &pool.horizons, Effort::BRIEF);
        pool.confirmed(problem, candidate?)
    };
    walls.chain(levels).collect::<Vec<_>>().into_par_iter().map(build).collect()
}

/// For each grid, the candidate with one mode and no switch.
fn wholes<'a, 'p>(pool: &'a Pool, tight: &[Labelling<'p>]) -> Vec<(&'p Problem<'p>, &'a Candidate)> {
    let is_whole = |candidate: &&Candidate| {
        candidate.found.flows.len() == 1 && candidate.found.visits.iter().all(|visit| visit.exit.is_none())
    };
    let on_grid = |tight: &Labelling<'p>| {
        Some((
            tight.problem,
            pool.candidates.iter().rev().filter(is_whole).find(|candidate| is_on(candidate, tight.problem))?,
        ))
    };
    tight.iter().filter_map(on_grid).collect()
}

/// The candidates whose modes come from the loop, one for each grid.
fn by_labels(pool: &Pool, ladders: &mut [Sizes], tight: &[Labelling], count: usize) -> Result<Vec<Candidate>> {
    let on_grid = |(ladder, tight): (&mut Sizes, &Labelling)| {
        let whole = (count == 1).then(|| Segmentation::whole(tight.problem, tight));
        let is_new = |labelling: &Labelling| {
            !labelling.has_labels_of(tight) && (count > 1 || !labelling.members(None).is_empty())
        };
        let labelled = ladder.with(count).filter(is_new).map(|labelling| Segmentation::new(&labelling));
        let built = whole.into_iter().chain(labelled).map(|found| pool.build(tight.problem, &found, Effort::BRIEF));
        built.filter_map(Result::transpose).collect()
    };
    let built: Result<Vec<Vec<Candidate>>> = ladders.par_iter_mut().zip(tight).map(on_grid).collect();
    Ok(built?.into_iter().flatten().collect())
}

/// The candidates in which a relay splits one mode of a smaller candidate.
fn by_relays(pool: &Pool, tight: &[Labelling], count: usize) -> Result<Vec<Candidate>> {
    let is_smaller = |candidate: &Candidate| candidate.found.flows.len() + 1 == count;
    let parents: Vec<&Candidate> = if count == 2 {
        // A split of the plainest model needs no edges mended.
        wholes(pool, tight).into_iter().map(|(_, whole)| whole).collect()
    } else {
        pool.ranked(is_smaller).into_iter().take(PARENTS).collect()
    };
    split(pool, tight, &parents)
}

fn split(pool: &Pool, tight: &[Labelling], parents: &[&Candidate]) -> Result<Vec<Candidate>> {
    let split = |parent: &&Candidate| {
        let problem = tight.iter().map(|tight| tight.problem).find(|problem| is_on(parent, problem));
        let relays = problem
            .map(|problem| Pool::relays(problem, parent, RELAYS).into_iter().map(move |relayed| (problem, relayed)));
        let relays: Vec<_> = relays.into_iter().flatten().collect();
        relays.par_iter().map(|(problem, (relay, moving))| pool.split(problem, parent, relay, *moving)).collect()
    };
    let built: Result<Vec<Vec<Vec<Candidate>>>> = parents.par_iter().map(split).collect();
    Ok(built?.into_iter().flatten().flatten().collect())
}

pub(super) fn is_on(candidate: &Candidate, problem: &Problem) -> bool {
    candidate.stride == problem.grid.stride
}
