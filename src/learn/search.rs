//! Chooses among whole automata: how tight ε is, how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

use std::cell::OnceCell;

use super::Size;
use super::candidate::Candidate;
use super::modes::{self, Labelling, Problem};
use super::numeric::least_by;
use super::polish::horizons;
use super::prepare::{Data, Grid, natural_stride};
use super::switches::Segmentation;
use crate::{Error, Result};

/// The precisions, as shares of a typical derivative, that data without noise is held to. A fine solver's output
/// meets the first, and a coarse solver's or a file with six digits one of the others.
pub(super) const PRECISIONS: [f64; 3] = [1e-6, 3e-5, 1e-3];
/// A further mode, or a higher order, must leave no more than this share of the error that is not noise.
const WORTH_A_MODE: f64 = 0.75;
/// Error below this share of the noise's variance is lost in the uncertainty of the noise.
const NEGLIGIBLE: f64 = 0.03;
/// Without an exact fit, at least this many modes are tried, and at most that many.
const FEWEST_TRIED: usize = 3;
const MOST_TRIED: usize = 8;
/// The search over sizes ends after this many in a row that are no better.
const PATIENCE: usize = 2;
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
        self.best.score() < simpler.best.score() + WORTH_A_MODE.ln()
    }
}

pub(super) fn search(data: &mut Data, progress: Progress) -> Result<Choice> {
    if data.is_discrete() && !data.may_be_exact(PRECISIONS[0]) {
        lower_noise(data);
    }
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
    let labelling = modes::cover(&problem);
    let labelling = if modes::is_hopeless(&labelling) { labelling } else { modes::improve(labelling) };
    dbgl!(
        "precision {precision} modes {} unexplained {} sharp {}",
        labelling.count(),
        labelling.members(None).len(),
        labelling.is_sharp()
    );
    if std::env::var_os("MFR").is_some() {
        for r in labelling.runs().iter().take(30) {
            eprintln!("{:?} near {}", r, r.probes.clone().filter(|&p| labelling.cost(r.mode, p) > 1.0).count());
        }
        eprintln!(
            "{:?}",
            labelling
                .flows()
                .iter()
                .map(|f| f.iter().flatten().map(|x| data.variables().print(&x.value())).collect::<Vec<_>>())
                .collect::<Vec<_>>()
        );
    }
    if !labelling.is_sharp() || !data.spec.modes.contains(&labelling.count()) {
        return Ok(None);
    }
    let mut search = Search::new(data, 1, progress);
    search.add(&labelling)?;
    Ok(search.choose().ok())
}

/// The best automaton for data with noise, or for a plant outside Φ.
pub(super) fn noisy(data: &mut Data, progress: Progress) -> Result<Choice> {
    lower_noise(data);
    let groups = modes::groups(data);
    let (data, stride) = (&*data, natural_stride(data));
    let mut search = Search::new(data, stride, progress);
    let others = [stride / 2, 2 * stride, stride / 4, 4 * stride].into_iter();
    let others = others.filter(|&other| !data.is_discrete() && other > 0 && data.longest() / other >= LEAST_SAMPLES);
    let grids: Vec<(usize, OnceCell<Grid>)> =
        [stride].into_iter().chain(others).map(|stride| (stride, OnceCell::new())).collect();
    let problems: Vec<OnceCell<Problem>> = grids.iter().map(|_| OnceCell::new()).collect();
    let mut tight = Vec::new();
    for ((stride, grid), problem) in grids.iter().zip(&problems) {
        progress("finding flows");
        let problem = problem.get_or_init(|| {
            Problem::new(data, grid.get_or_init(|| Grid::new(data, *stride)), &groups, None).calibrated()
        });
        tight.push(modes::improve(modes::cover(problem)));
        if search.try_tight(&tight[tight.len() - 1])? {
            return search.choose();
        }
    }
    for labelling in &tight {
        if search.try_sizes(labelling)? {
            break;
        }
    }
    search.choose()
}

/// A signal is rough without being noisy if an input that changes at every row drives it.
fn lower_noise(data: &mut Data) {
    let groups = modes::groups(data);
    let found = Problem::new(data, &Grid::new(data, 1), &groups, None).local_noise();
    for (target, (sigma, ratio)) in groups.iter().flat_map(|group| &group.targets).zip(found.iter().flatten()) {
        let signal = data.variables().signal(*target).0;
        if ratio * NOT_NOISE < 1.0 && data.tolerance(signal).is_none() {
            data.noise[signal.0].absolute = data.noise[signal.0].absolute.min(*sigma);
        }
    }
}

struct Search<'a> {
    data: &'a Data,
    horizons: Vec<usize>,
    progress: Progress<'a>,
    candidates: Vec<Candidate>,
}

impl<'a> Search<'a> {
    fn new(data: &'a Data, stride: usize, progress: Progress<'a>) -> Self {
        let longest = data.longest();
        Self { data, horizons: horizons(longest, stride), progress, candidates: Vec::new() }
    }

    /// Tries the flows that explain the probes within ε. Says whether that ends the search.
    fn try_tight(&mut self, labelling: &Labelling) -> Result<bool> {
        let problem = labelling.problem;
        dbgl!(
            "stride {} tight {} total {:.0} unexplained {} levels {:?}",
            problem.grid.stride,
            labelling.count(),
            labelling.total,
            labelling.members(None).len(),
            problem.probes.iter().flat_map(|p| &p.levels).map(|l| l.sigma).collect::<Vec<_>>()
        );
        let (allowed, data) = (&self.data.spec.modes, self.data);
        let stated = data.variables().predicted().iter().all(|&id| data.tolerance(id).is_some());
        if !allowed.contains(&labelling.count()) || !(stated || labelling.count() <= MOST_TRIED.max(*allowed.start())) {
            return Ok(false);
        }
        Ok(self.add(labelling)?.is_some_and(|candidate| stated || candidate.at_noise))
    }

    /// Tries each number of modes, with ε as loose as it needs. Says whether that ends the search.
    fn try_sizes(&mut self, tight: &Labelling) -> Result<bool> {
        let allowed = &self.data.spec.modes;
        let most = (tight.count() + 1).clamp(FEWEST_TRIED, MOST_TRIED).clamp(*allowed.start(), *allowed.end());
        let (mut best, mut worse) = (f64::INFINITY, 0);
        for labelling in modes::sizes(tight, most).iter().filter(|labelling| allowed.contains(&labelling.count())) {
            dbgl!(
                "stride {} size {} total {:.0} looseness {:.2}",
                tight.problem.grid.stride,
                labelling.count(),
                labelling.total,
                labelling.looseness()
            );
            let Some(candidate) = self.add(labelling)? else { continue };
            if candidate.at_noise {
                return Ok(true);
            }
            let score = candidate.score();
            (best, worse) = (best.min(score), if score < best { 0 } else { worse + 1 });
            if worse == PATIENCE {
                break;
            }
        }
        Ok(false)
    }

    fn add(&mut self, labelling: &Labelling) -> Result<Option<&Candidate>> {
        (self.progress)(&format!("fitting a model with {} modes", labelling.count()));
        let t = std::time::Instant::now();
        let found = Segmentation::new(labelling);
        // Guards and longer runs only add error, so flows that are too poor by themselves need none.
        let hope = score(found.error(labelling.problem), found.flows.len());
        if !self.data.spec.modes.contains(&found.flows.len())
            || self.candidates.iter().any(|other| other.score() < hope)
        {
            dbgl!("   skipped {} {}", found.flows.len(), found.error(labelling.problem));
            return Ok(None);
        }
        let Some(candidate) = Candidate::new(labelling.problem, &found, &self.horizons)? else { return Ok(None) };
        dbgl!(
            "   -> modes {} visits {} edges {} unexplained {} flow {:.2} error {:.3} at noise {} {:?}",
            candidate.automaton.modes.len(),
            candidate.found.visits.len(),
            candidate.automaton.edges.len(),
            candidate.structure.unexplained.len(),
            candidate.flow_error,
            candidate.error,
            candidate.at_noise,
            t.elapsed()
        );
        if std::env::var_os("MFV").is_some() {
            eprintln!("{}", candidate.automaton);
        }
        self.candidates.push(candidate);
        Ok(self.candidates.last())
    }

    fn choose(self) -> Result<Choice> {
        let count = |candidate: &Candidate| candidate.automaton.modes.len();
        let mut sizes: Vec<Size> =
            self.candidates.iter().map(|candidate| Size { modes: count(candidate), error: candidate.error }).collect();
        sizes.sort_by(|a, b| a.modes.cmp(&b.modes).then(a.error.total_cmp(&b.error)));
        sizes.dedup_by_key(|size| size.modes);
        let best = least_by(self.candidates, |candidate| if candidate.at_noise { f64::MIN } else { candidate.score() })
            .ok_or_else(|| Error::Learn { cause: why_none(self.data) })?;
        Ok(Choice { best, sizes })
    }
}

/// The logarithm of the error that is not noise, with a price for each mode. `error` is a multiple of the noise.
fn score(error: f64, modes: usize) -> f64 {
    0.5 * ((error * error - 1.0).clamp(0.0, f64::MAX) + NEGLIGIBLE).ln() - WORTH_A_MODE.ln() * modes as f64
}

impl Candidate {
    fn score(&self) -> f64 {
        score(self.error, self.automaton.modes.len())
    }
}

fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
