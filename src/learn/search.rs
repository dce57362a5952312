//! Chooses among whole automata: how many rows to average, and how many modes to have.
//!
//! The search ends at the first automaton that leaves nothing but noise. If none does, the plant lies outside Φ,
//! and each further mode must cut the error of free runs by a fixed share.

use super::Size;
use super::candidate::Candidate;
use super::modes::{self, Group, Labelling, Problem};
use super::numeric::{least_by, mean};
use super::polish::horizons;
use super::prepare::{Data, Grid, natural_stride};
use crate::{Error, Result};

/// A further mode must leave no more than this share of the error that is not noise.
const WORTH_A_MODE: f64 = 0.75;
/// Error below this share of the noise's variance is lost in the uncertainty of the noise.
const NEGLIGIBLE: f64 = 0.03;
/// Without an exact fit, at least this many modes are tried, and at most that many.
const FEWEST_TRIED: usize = 3;
const MOST_TRIED: usize = 8;
/// The search over sizes ends after this many in a row that are no better.
const PATIENCE: usize = 2;
/// A grid must keep this many samples.
const LEAST_SAMPLES: usize = 40;
/// True flows leave exact probes far below ε. A patchwork of wrong ones takes all that ε allows.
const SHARP: f64 = 0.2;
/// Short windows that fit this many times better than the rows' roughness suggests show that it is not noise.
const NOT_NOISE: f64 = 2.0;

struct Search<'a> {
    data: &'a Data,
    horizons: Vec<usize>,
    progress: &'a (dyn Fn(&str) + Sync),
    candidates: Vec<Candidate>,
}

pub(super) fn search(data: &mut Data, progress: &(dyn Fn(&str) + Sync)) -> Result<(Candidate, Vec<Size>)> {
    let (groups, grid) = (modes::groups(data), Grid::new(data, 1));
    let problem = Problem::new(data, &grid, &groups);
    if problem.is_exact() {
        let mut search = Search::new(data, 1, progress);
        if search.try_tight(problem)? {
            return search.choose();
        }
    } else {
        let found = problem.local_noise();
        lower_noise(data, &groups, &found);
    }
    let stride = natural_stride(data);
    let mut search = Search::new(data, stride, progress);
    let mut strides = vec![stride];
    for other in [stride / 2, 2 * stride, 4 * stride].into_iter().filter(|_| !data.is_discrete()) {
        strides.extend((other > 0 && data.rows() / other >= LEAST_SAMPLES).then_some(other));
    }
    let grids: Vec<std::cell::OnceCell<Grid>> = strides.iter().map(|_| Default::default()).collect();
    let problem = |i: usize| Problem::new(data, grids[i].get_or_init(|| Grid::new(data, strides[i])), &groups);
    for i in 0..strides.len() {
        if search.try_tight(problem(i))? {
            return search.choose();
        }
    }
    for i in 0..strides.len() {
        if search.try_sizes(problem(i))? {
            break;
        }
    }
    search.choose()
}

/// A signal is rough without being noisy if an input that changes at every row drives it.
fn lower_noise(data: &mut Data, groups: &[Group], found: &[Vec<(f64, f64)>]) {
    for (target, (sigma, ratio)) in groups.iter().flat_map(|group| &group.targets).zip(found.iter().flatten()) {
        let signal = data.variables().signal(*target).0;
        if ratio * NOT_NOISE < 1.0 && data.tolerance(signal).is_none() {
            data.noise[signal.0].absolute = data.noise[signal.0].absolute.min(*sigma);
        }
    }
}

impl<'a> Search<'a> {
    fn new(data: &'a Data, stride: usize, progress: &'a (dyn Fn(&str) + Sync)) -> Self {
        let longest = data.traces.iter().map(|trace| trace.rows()).max().unwrap_or(0);
        Self { data, horizons: horizons(longest, stride), progress, candidates: Vec::new() }
    }

    /// Tries the flows that explain the probes within ε. Says whether that ends the search.
    fn try_tight(&mut self, mut problem: Problem) -> Result<bool> {
        problem.calibrate();
        (self.progress)("finding flows");
        let labelling = modes::improve(modes::cover(&problem));
        dbgl!(
            "stride {} tight {} total {:.0} unexplained {} levels {:?}",
            problem.grid.stride,
            labelling.count(),
            labelling.total,
            labelling.members(None).len(),
            problem.probes.iter().flat_map(|p| &p.levels).map(|l| l.sigma).collect::<Vec<_>>()
        );
        if !self.data.spec.modes.contains(&labelling.count()) {
            return Ok(false);
        }
        let stated = self.data.variables().predicted().iter().all(|&id| self.data.tolerance(id).is_some());
        let settled = stated || (problem.is_exact() && is_sharp(&labelling));
        if settled || (labelling.count() <= MOST_TRIED.max(*self.data.spec.modes.start()) && !problem.is_exact()) {
            return Ok(self.add(&labelling)?.is_some_and(|candidate| settled || candidate.at_noise));
        }
        Ok(false)
    }

    /// Tries each number of modes, with ε as loose as it needs. Says whether that ends the search.
    fn try_sizes(&mut self, mut problem: Problem) -> Result<bool> {
        problem.loose = true;
        problem.calibrate();
        let allowed = &self.data.spec.modes;
        let tight = modes::improve(modes::cover(&problem));
        let most = (tight.count() + 1).clamp(FEWEST_TRIED, MOST_TRIED).clamp(*allowed.start(), *allowed.end());
        let (mut best, mut worse) = (f64::INFINITY, 0);
        for labelling in
            modes::sizes(&problem, &tight, most).iter().filter(|labelling| allowed.contains(&labelling.count()))
        {
            dbgl!(
                "stride {} size {} total {:.0} looseness {:.2}",
                problem.grid.stride,
                labelling.count(),
                labelling.total,
                labelling.looseness()
            );
            let Some(candidate) = self.add(labelling)? else { continue };
            if candidate.at_noise {
                return Ok(true);
            }
            let score = score(candidate);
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
        let Some(candidate) = Candidate::new(labelling, &self.horizons)? else { return Ok(None) };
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

    fn choose(self) -> Result<(Candidate, Vec<Size>)> {
        let count = |candidate: &Candidate| candidate.automaton.modes.len();
        let mut sizes: Vec<Size> =
            self.candidates.iter().map(|candidate| Size { modes: count(candidate), error: candidate.error }).collect();
        sizes.sort_by(|a, b| a.modes.cmp(&b.modes).then(a.error.total_cmp(&b.error)));
        sizes.dedup_by_key(|size| size.modes);
        let allowed = self.candidates.into_iter().filter(|candidate| self.data.spec.modes.contains(&count(candidate)));
        let best = least_by(allowed, score).ok_or_else(|| Error::Learn { cause: why_none(self.data) })?;
        Ok((best, sizes))
    }
}

/// The logarithm of the error that is not noise, with a price for each mode.
fn score(candidate: &Candidate) -> f64 {
    let excess = (candidate.error.powi(2) - 1.0).clamp(0.0, f64::MAX) + NEGLIGIBLE;
    0.5 * excess.ln() - WORTH_A_MODE.ln() * candidate.automaton.modes.len() as f64
}

fn is_sharp(labelling: &Labelling) -> bool {
    let probes = (0..labelling.problem.grid.samples()).filter(|&probe| labelling.problem.live[probe]);
    let (explained, unexplained): (Vec<usize>, Vec<usize>) =
        probes.partition(|&probe| labelling.label(probe).is_some());
    let cost = mean(explained.iter().map(|&probe| labelling.cost(labelling.label(probe), probe)));
    explained.len() >= unexplained.len() && cost < SHARP * labelling.problem.targets()
}

fn why_none(data: &Data) -> String {
    match *data.spec.modes.start() {
        0 | 1 => "no flow explains any rows; the traces may be too short, or have too many missing cells".into(),
        least => format!("the traces do not show {least} different modes; write `modes at most {least}`"),
    }
}
