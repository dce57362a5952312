//! Improves the edges of one candidate by local search, with the joint fit as the judge.

use rayon::prelude::*;

use super::pool::{Pool, rank};
use crate::Result;
use crate::learn::oneshot::candidate::Candidate;
use crate::learn::oneshot::candidate::edits::{Edit, edits};
use crate::learn::oneshot::modes::Problem;
use crate::learn::oneshot::polish::Effort;

/// Later rounds seldom gain anything.
const MOST_ROUNDS: usize = 3;
/// An edit must lower the score by this much, which is more than a further step of the fit would.
const LEAST_GAIN: f64 = 0.02;
/// So many edits take as long as a new candidate.
const EDITS_A_CANDIDATE: usize = 3;

/// The candidate after the edits that lower its score, with the visits of its own runs.
pub(super) fn refined(pool: &Pool, problem: &Problem, candidate: &Candidate) -> Result<Candidate> {
    let mut best = candidate.refitted(problem, &pool.horizons)?;
    for _ in 0..MOST_ROUNDS {
        let attempt = |edit: &Edit, on: &Candidate| {
            pool.spend(Effort::QUICK.rows().min(pool.data.rows()) / EDITS_A_CANDIDATE);
            edit.applied(on).map(|structure| on.edited(problem, structure, &pool.horizons)).transpose()
        };
        let gains = |trial: &Candidate, over: &Candidate| !over.at_noise && rank(trial) + LEAST_GAIN < rank(over);
        let edits = if best.at_noise { Vec::new() } else { edits(problem, &best) };
        let trials: Vec<_> = edits.par_iter().map(|edit| attempt(edit, &best)).collect::<Result<_>>()?;
        let mut better: Vec<(Candidate, &Edit)> = trials
            .into_iter()
            .zip(&edits)
            .filter_map(|(trial, edit)| Some((trial.filter(|edited| gains(edited, &best))?, edit)))
            .collect();
        better.sort_by(|a, b| rank(&a.0).total_cmp(&rank(&b.0)));
        let mut better = better.into_iter();
        let Some((first, edit)) = better.next() else { break };
        log::debug!("{edit:?} gives {}", first.summary());
        best = first;
        for (_, edit) in better {
            if let Some(trial) = attempt(edit, &best)?.filter(|trial| gains(trial, &best)) {
                log::debug!("{edit:?} gives {}", trial.summary());
                best = trial;
            }
        }
        best = best.refitted(problem, &pool.horizons)?;
    }
    (best.is_refined, best.is_split) = (true, false);
    pool.confirmed(problem, best)
}
