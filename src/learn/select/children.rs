//! From one model to the best few with one more piece: propose, screen, fit briefly, and validate.

use rayon::prelude::*;

use super::Search;
use super::bench::Fit;
use super::candidate::{CHANCE, Candidate, price};
use super::modes::with_modes;
use super::screen::Linearised;
use crate::learn::propose::Context;
use crate::learn::propose::blueprint::Blueprint;

/// The ideas that are fitted for one model on long runs, and on short ones. There, one step says little of what a
/// switch will gain, so nearly every kind gets its turn. The best two of each are then validated.
const FITTED: usize = 4;
const FITTED_SHORT: usize = 6;
const VALIDATED: usize = 2;
/// An idea must promise this share of the cost. One step of Gauss-Newton can't be trusted to show more than that.
const LEAST_GAIN: f64 = 0.02;
const MOST_GAIN: f64 = 0.99;
/// On long runs and for its price, it must also promise this share of what the best one does.
const OF_BEST: f64 = 0.15;
/// A brief fit shows about this share of what a piece will gain, so it pays that share of the price.
const UNFINISHED: f64 = 0.5;

impl Search<'_> {
    /// The best models with one more piece.
    pub(super) fn children(&self, parent: &Candidate) -> Vec<Candidate> {
        let (bench, long) = (&self.bench, parent.in_step.as_ref().unwrap_or(&parent.fit));
        let short = (long.stage.horizon > bench.horizons[0]).then(|| bench.at(long, bench.horizons[0]));
        let (mut fits, more) = rayon::join(
            || self.fitted(long, short.as_ref().unwrap_or(long), true),
            || short.as_ref().map(|short| self.fitted(short, short, false)),
        );
        fits.extend(more.into_iter().flatten());
        // A child has had more steps than its parent, and must not get the credit for those.
        let further = bench.at(long, long.stage.horizon);
        fits.extend((bench.excess(&further.errors) < bench.excess(&long.errors) - CHANCE).then_some(further));
        fits.into_par_iter().map(|fit| self.complete(fit, Some(&short.as_ref().unwrap_or(long).errors))).collect()
    }

    /// The best brief fits of the pieces that the runs of `from` suggest. `short` is its fit at the shortest horizon.
    fn fitted(&self, from: &Fit, short: &Fit, is_longest: bool) -> Vec<Fit> {
        let bench = &self.bench;
        let merit = |fit: &Fit| bench.excess(&fit.errors) + UNFINISHED * price(&fit.blueprint);
        let fit = |(child, runs_as_before): (Blueprint, bool)| {
            // Other switches change a run from the first on, so they begin on short runs, whose starts are sought anew.
            let edges = child.definition.edges.len();
            let is_alike = edges == from.blueprint.definition.edges.len() && (runs_as_before || edges == 0);
            let from = if is_alike { from } else { short };
            let is_smaller = child.definition.locations.len() < from.blueprint.definition.locations.len();
            let mut fit = if is_smaller { bench.begin(child) } else { bench.resume(child, from) };
            if !is_alike {
                fit = bench.at(&fit, fit.stage.horizon);
            }
            let change = merit(&fit) - merit(from);
            log::debug!("  {change:+.3} at {}: {:?}", fit.stage.horizon, fit.blueprint.pieces.last());
            (change, fit)
        };
        let proposals = self.proposals(from, from.stage.horizon == short.stage.horizon, is_longest);
        let mut fitted: Vec<(f64, Fit)> =
            proposals.into_par_iter().map(fit).filter(|(change, _)| *change < CHANCE).collect();
        fitted.sort_by(|a, b| a.0.total_cmp(&b.0));
        fitted.into_iter().map(|(_, fit)| fit).take(VALIDATED).collect()
    }

    /// The most promising pieces for a model, as its runs at one horizon show them. With each goes whether the model
    /// still runs as before.
    fn proposals(&self, fit: &Fit, is_shortest: bool, is_longest: bool) -> Vec<(Blueprint, bool)> {
        let linearised = self.bench.with(&fit.blueprint, &fit.errors, |fitter| Linearised::new(fitter, &fit.stage));
        let (samples, course) = (&self.bench.samples, &linearised.course);
        if course.rows() == 0 {
            return Vec::new();
        }
        let context = Context { spec: self.spec, samples, blueprint: &fit.blueprint, course };
        let (ideas, rebuilt) = context.propose(is_shortest, is_longest);
        let mut gains = linearised.gains(&ideas);
        gains.sort_by(|a, b| b.2.total_cmp(&a.2));
        let (mut kinds, mut promising) = (Vec::new(), Vec::new());
        for (index, slot, gain) in gains.into_iter().take_while(|(.., gain)| *gain > LEAST_GAIN) {
            if !kinds.contains(&ideas[index].kind) {
                kinds.push(ideas[index].kind);
                let child = context.realise(&ideas[index], slot);
                log::debug!("  gain {gain:.3} at {}: {:?}", fit.stage.horizon, child.pieces.last());
                let cost = UNFINISHED * (price(&child.awake()) - price(&fit.blueprint.awake()));
                let promise = -0.5 * (1.0 - gain.min(MOST_GAIN)).ln() - cost;
                promising
                    .extend((with_modes(&child).modes.len() <= *self.spec.modes.end()).then_some((promise, child)));
            }
        }
        promising.sort_by(|a, b| b.0.total_cmp(&a.0));
        let least = promising.first().map_or(0.0, |(best, _)| (OF_BEST * best).min(*best));
        let best = promising.into_iter().take(if is_shortest { FITTED_SHORT } else { FITTED });
        let best = best.filter(|(promise, _)| is_shortest || *promise >= least).map(|(_, child)| (child, true));
        rebuilt.into_iter().map(|child| (child, false)).chain(best).collect()
    }
}
