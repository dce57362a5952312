//! Moves that change the number of modes: merging two, dropping one, splitting one.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::cover::{first_window, is_hopeless, lasts};
use super::reform::reformed;
use super::{Flow, Labelling};
use crate::learn::prepare::Data;
use crate::numeric::{least_by, mean, median, spread};

/// Weak-form rows of each mode that a trial merge is fitted on, and that dropping it is judged on.
const MERGE_SAMPLE: usize = 300;
/// Of the ways to split, this many are followed to their end after a first look.
const FINALISTS: usize = 2;
/// The rounds of that first look.
const FIRST_LOOK: usize = 2;
/// The windows that are tried as the seed of a further mode, of each length.
const WINDOW_SEEDS: usize = 2;

/// Merges modes while that lowers the total. With `newest`, only the last mode is tried with the others.
pub(super) fn merged(mut labelling: Labelling, newest: bool) -> Labelling {
    loop {
        let count = labelling.count();
        let first = if newest { count.saturating_sub(1) } else { 0 };
        let members: Vec<Vec<usize>> = (0..count).map(|mode| labelling.core(mode)).collect();
        let pairs: Vec<(usize, usize)> = (first..count).flat_map(|b| (0..b).map(move |a| (a, b))).collect();
        let trials: Vec<_> = pairs.par_iter().map(|&(a, b)| (a, b, joint(&labelling, [a, b], &members))).collect();
        let best = least_by(trials, |(.., (_, loss))| *loss).filter(|(.., (_, loss))| *loss < 0.0);
        let trial = best.map(|(a, b, (flow, _))| labelling.edited(&[a, b], vec![flow]).settled());
        match trial.filter(|trial| trial.total < labelling.total) {
            Some(trial) => labelling = trial,
            None => return labelling,
        }
    }
}

/// One flow for two modes, and about how much it would add to the total.
fn joint(labelling: &Labelling, pair: [usize; 2], members: &[Vec<usize>]) -> (Flow, f64) {
    let (problem, flows) = (labelling.problem, pair.map(|mode| labelling.flows()[mode]));
    let samples =
        pair.map(|mode| spread(members[mode].len(), MERGE_SAMPLE).map(|i| members[mode][i]).collect::<Vec<_>>());
    let flow = problem.refit(&samples.concat(), &flows);
    let mut loss = labelling.price(&flow) - labelling.price(flows[0]) - labelling.price(flows[1]);
    for (mode, sample) in pair.into_iter().zip(&samples) {
        let new = problem.mean_cost(&flow, sample) / labelling.looseness();
        let old = sample.iter().map(|&weak_row| labelling.cost(Some(mode), weak_row)).sum::<f64>()
            / sample.len().max(1) as f64;
        loss += (new - old) * members[mode].len() as f64;
    }
    // Changes between the two are saved.
    let runs = labelling.runs();
    let changes = runs.windows(2).filter(|two| two.iter().all(|run| run.mode.is_some_and(|mode| pair.contains(&mode))));
    (flow, loss - changes.count() as f64 * 0.5 * problem.limit())
}

/// The labelling without the mode that the others can best stand in for.
fn fewer<'a>(labelling: &Labelling<'a>) -> Option<Labelling<'a>> {
    let loss = |&mode: &usize| {
        let others = || (0..labelling.count()).filter(|&other| other != mode).map(Some).chain([None]);
        let extra = |weak_row: usize| {
            others().map(|other| labelling.cost(other, weak_row)).fold(f64::MAX, f64::min)
                - labelling.cost(Some(mode), weak_row)
        };
        let members = labelling.members(Some(mode));
        mean(spread(members.len(), MERGE_SAMPLE).map(|i| extra(members[i]))) * members.len() as f64
            - labelling.price(labelling.flows()[mode])
    };
    let mode = least_by((0..labelling.count()).filter(|_| labelling.count() > 1), loss)?;
    Some(labelling.edited(&[mode], Vec::new()).settled())
}

/// The best labelling found with one more mode.
fn more<'a>(labelling: &Labelling<'a>) -> Option<Labelling<'a>> {
    let halves = (0..labelling.count())
        .flat_map(|mode| halves(labelling, mode).into_iter().map(move |flows| (vec![mode], flows)));
    let edits: Vec<_> = halves.chain(windows(labelling).into_iter().map(|flow| (Vec::new(), vec![flow]))).collect();
    let look = |(removed, added): (Vec<usize>, Vec<Flow>)| {
        let mut trial = labelling.edited(&removed, added);
        trial.settle(FIRST_LOOK);
        trial
    };
    let mut trials: Vec<Labelling> = edits.into_par_iter().map(look).collect();
    trials.retain(|trial| trial.count() > labelling.count());
    trials.sort_by(|a, b| a.total.total_cmp(&b.total));
    let finalists = trials.into_iter().filter(lasts).take(FINALISTS).map(Labelling::settled);
    least_by(finalists.filter(|trial| trial.count() > labelling.count() && lasts(trial)), |trial| trial.total)
}

/// Pairs of flows for a mode's weak-form rows, divided at the median of a variable or of a target's left side.
fn halves(labelling: &Labelling, mode: usize) -> Vec<Vec<Flow>> {
    let (problem, members) = (labelling.problem, labelling.core(mode));
    let variables =
        problem.read().iter().map(|id| members.iter().map(|&weak_row| problem.grid.values[id.0][weak_row]).collect());
    let targets = problem
        .weak_rows
        .iter()
        .flat_map(|weak_rows| (0..weak_rows.targets.len()).map(move |target| (weak_rows, target)));
    let sides = targets
        .map(|(weak_rows, target)| members.iter().map(|&weak_row| weak_rows.measured(target, weak_row)).collect());
    let divide = |keys: Vec<f64>| {
        let middle = median(keys.iter().copied())?;
        let half = |low: bool| {
            members
                .iter()
                .zip(&keys)
                .filter(|(_, key)| (**key < middle) == low)
                .map(|(weak_row, _)| *weak_row)
                .collect()
        };
        let halves: [Vec<usize>; 2] = [half(true), half(false)];
        let enough = halves.iter().all(|half| half.len() >= first_window(problem));
        enough.then(|| halves.iter().map(|half| problem.refit(half, &[labelling.flows()[mode]])).collect())
    };
    variables.chain(sides).filter_map(divide).collect()
}

/// Flows for the windows that the labelling explains worst, of several lengths.
fn windows(labelling: &Labelling) -> Vec<Flow> {
    /// Each length is this many times the last.
    const GROWTH: usize = 3;
    let problem = labelling.problem;
    let longest = problem.grid.traces.iter().map(|trace| trace.len()).max().unwrap_or(0);
    let lengths = std::iter::successors(Some(first_window(problem)), |length| Some(length * GROWTH));
    let mut flows = Vec::new();
    for length in lengths.take_while(|length| 2 * length <= longest) {
        let starts = problem
            .grid
            .traces
            .iter()
            .flat_map(|trace| trace.clone().step_by(length).filter(|start| start + length <= trace.end));
        // The median passes over a window that only holds a switch.
        let misfit = |start: usize| {
            median((start..start + length).map(|weak_row| labelling.cost(labelling.label(weak_row), weak_row)))
        };
        let mut ranked: Vec<(f64, usize)> = starts.filter_map(|start| Some((misfit(start)?, start))).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let fit = |&(_, start): &(f64, usize)| {
            problem.refit(&(start..start + length).collect::<Vec<_>>(), &labelling.flows())
        };
        flows.extend(ranked.iter().take(WINDOW_SEEDS).map(fit));
    }
    flows
}

/// The most modes of a model for noisy data. More are a patchwork over a poor Φ, unless the spec asks for them.
pub(in crate::learn::oneshot) fn most_modes(data: &Data) -> usize {
    const UNASKED: usize = 8;
    if data.has_tolerances() { usize::MAX } else { UNASKED.max(*data.spec.modes.start()) }
}

/// Merges, drops and splits modes while that lowers the total.
pub(in crate::learn::oneshot) fn improve(mut labelling: Labelling) -> Labelling {
    /// Each round changes the number of modes by one or more, and the loop leaves fewer too many than this.
    const MOST_ROUNDS: usize = 60;
    if is_hopeless(&labelling) {
        return labelling;
    }
    for _ in 0..MOST_ROUNDS {
        labelling = merged(labelling, false);
        let better = |trial: &Labelling| trial.total < labelling.total;
        // Exact weak-form rows leave no weak modes hidden in the noise.
        let may_split = !labelling.problem.is_exact() && labelling.count() <= most_modes(labelling.problem.data);
        let split = || may_split.then(|| more(&labelling)).flatten().filter(better);
        match fewer(&labelling).filter(better).or_else(split) {
            Some(trial) => labelling = trial,
            None => break,
        }
    }
    reformed(labelling, 0)
}

/// The best labelling found for each number of modes, with ε as loose as that number needs.
pub(in crate::learn::oneshot) struct Sizes<'a> {
    tight: Labelling<'a>,
    /// By number of modes. Empty until one is asked for.
    best: BTreeMap<usize, Labelling<'a>>,
}

impl<'a> Sizes<'a> {
    pub fn new(tight: &Labelling<'a>) -> Self {
        Self { tight: tight.clone(), best: BTreeMap::new() }
    }

    fn offer(&mut self, trial: Labelling<'a>) {
        if lasts(&trial) && self.best.get(&trial.count()).is_none_or(|old| trial.total < old.total) {
            self.best.insert(trial.count(), trial);
        }
    }

    /// The labelling with `count` modes. Smaller counts must be asked for first.
    pub fn with(&mut self, count: usize) -> Option<Labelling<'a>> {
        let problem = self.tight.problem;
        if count == 1 {
            let flow = problem.identify(&(0..problem.grid.samples()).collect::<Vec<_>>(), &self.tight.flows());
            self.offer(Labelling::empty(problem).freed().edited(&[], vec![flow]).settled());
            std::iter::successors((!is_hopeless(&self.tight)).then(|| self.tight.freed()), fewer)
                .for_each(|trial| self.offer(trial));
        } else if let Some(trial) = self.best.get(&(count - 1)).and_then(more) {
            self.offer(trial);
        }
        self.best.get(&count).map(|best| reformed(best.clone(), 0))
    }
}
