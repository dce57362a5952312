//! Thins traces that have far more rows than their shape needs, as an oscilloscope's do.
//!
//! Averaging turns quantisation and ringing into nearly white noise, and makes each trial of a model cheap.

use super::{Data, Noise};
use crate::Trace;
use crate::expr::VarId;
use crate::model::{Role, Timing};
use crate::numeric::{mean, median};
use crate::simulate::STEP;

/// Thinned traces keep at least this many rows in all, and that many per time scale of the signals.
const LEAST_ROWS: usize = 2000;
const ROWS_A_TIME_SCALE: usize = 32;
/// To match a coarser trace, they go down to this many.
const FEWEST_A_TIME_SCALE: usize = 4;

/// The estimates of noise before and after averaging differ by less than this factor if it is white.
const COLOURED: f64 = 1.5;

/// Thinned traces, and where their rows came from.
pub(in crate::learn) struct Thinned {
    pub data: Data,
    /// About this many rows were averaged into one.
    pub factor: usize,
    /// For each trace, the original row in the middle of each of its rows.
    pub rows: Vec<Vec<usize>>,
    /// Whether averaging has left far more than it does of white noise.
    pub is_coloured: bool,
}

impl Thinned {
    /// `None` if the traces have no rows to spare.
    pub fn new(data: &Data, time_scale: usize) -> Option<Self> {
        let period =
            |trace: &Trace| median(trace.time().windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(data.period);
        // Traces with other periods are brought to the coarsest, if that still resolves the signals' time scale.
        let coarsest = data.traces.iter().map(period).fold(0.0, f64::max) / data.period;
        let factor = (data.rows() / LEAST_ROWS)
            .min(time_scale / ROWS_A_TIME_SCALE)
            .max((coarsest as usize).min(time_scale / FEWEST_A_TIME_SCALE));
        // Averages would blur what happens at the rate of the rows.
        let is_continuous = data.spec.timing.is_none_or(|timing| timing == Timing::Continuous);
        (factor > 1 && is_continuous && data.traces.iter().all(|trace| trace.rows() > 0)).then_some(())?;
        let factor_of =
            |trace: &Trace| ((factor as f64 * data.period / period(trace)).round() as usize).clamp(1, trace.rows());
        let rows: Vec<Vec<usize>> = data.traces.iter().map(|trace| kept_rows(data, trace, factor_of(trace))).collect();
        let traces: Vec<Trace> =
            data.traces.iter().zip(&rows).map(|(trace, rows)| averaged(data, trace, rows, factor_of(trace))).collect();
        let mut thinned = Data::new(&data.spec, &traces.iter().collect::<Vec<_>>());
        // A controller's rate does not show in averages, and nor does a window or a tolerance in rows mean the same.
        (thinned.spec.timing, thinned.spec.window, thinned.spec.step) = (Some(Timing::Continuous), None, None);
        let left = |id: &VarId| thinned.noise[id.0].absolute * (factor as f64).sqrt() / data.noise[id.0].absolute;
        let is_coloured = data.variables().measured().iter().all(|id| left(id) > COLOURED);
        Some(Self { data: thinned, factor, rows, is_coloured })
    }

    /// The stride on the original traces that matches one on these. It leaves each trace as many samples.
    pub fn stride(&self, stride: usize) -> usize {
        let each = self
            .rows
            .iter()
            .filter(|rows| rows.len() >= stride)
            .map(|rows| (rows[rows.len() - 1] + 1) / (rows.len() / stride));
        each.min().unwrap_or(1).max(1)
    }
}

/// The traces with as few rows as still show their shape, if they have any to spare. Each keeps its share of the rows.
pub(in crate::learn) fn thin(data: &Data) -> Option<Vec<Trace>> {
    /// The search for a model's structure needs this many rows in all, and that many in a time scale.
    const ENOUGH_ROWS: usize = 1200;
    const ENOUGH_A_TIME_SCALE: usize = 16;
    /// Averages that look this many times noisier than the rows have lost a quick cycle, such as a relay's ripple,
    /// unless it is all below that share of the range.
    const ROUGHER: f64 = 2.0;
    const UNSEEN: f64 = 1e-3;
    let factor = (data.rows() / ENOUGH_ROWS).min(data.time_scale() / ENOUGH_A_TIME_SCALE);
    let is_continuous = data.spec.timing.is_none_or(|timing| timing == Timing::Continuous);
    (is_continuous && data.traces.iter().all(|trace| trace.rows() > 0)).then_some(())?;
    let thinned = |factor: usize| {
        data.traces.iter().map(|trace| averaged(data, trace, &kept_rows(data, trace, factor), factor)).collect()
    };
    let keeps_shape = |traces: &Vec<Trace>| {
        let is_calm = |id: &VarId| {
            let noise = Noise::estimate(&traces.iter().collect::<Vec<_>>(), *id).absolute;
            noise <= (ROUGHER * data.noise[id.0].absolute).max(UNSEEN * data.sizes[id.0])
        };
        data.variables().measured().iter().all(is_calm)
    };
    let factors = std::iter::successors(Some(factor), |factor| Some(factor / 2)).take_while(|factor| *factor > 1);
    factors.map(thinned).find(keeps_shape)
}

/// The first and the last row, each step of a held input, and rows about `factor` apart between those.
fn kept_rows(data: &Data, trace: &Trace, factor: usize) -> Vec<usize> {
    let held = data.variables().with_role(|role| role == Role::Input { held: true });
    let steps = |row: &usize| {
        held.iter().any(|&id| (trace.column(id)[*row] - trace.column(id)[row - 1]).abs() > STEP * data.sizes[id.0])
    };
    let last = trace.rows() - 1;
    let borders: Vec<usize> = [0].into_iter().chain((1..last).filter(steps)).chain([last]).collect();
    let between = |pair: &[usize]| {
        let (first, length) = (pair[0], pair[1] - pair[0]);
        let count = ((length + factor / 2) / factor).max(1).min(length);
        (0..count).map(move |i| first + i * length / count)
    };
    borders.windows(2).flat_map(between).chain([last]).collect()
}

fn averaged(data: &Data, trace: &Trace, rows: &[usize], factor: usize) -> Trace {
    let time = trace.time();
    let column = |(id, variable): (VarId, &crate::model::Variable)| {
        let samples = trace.column(id);
        let value = |(index, &row): (usize, &usize)| match variable.role {
            Role::Time => time[row],
            Role::Input { held: true } => {
                let next = rows.get(index + 1).copied().filter(|next| time[*next] > time[row]);
                let area = |next: usize| (row..next).map(|i| (samples[i] - samples[row]) * (time[i + 1] - time[i]));
                samples[row] + next.map_or(0.0, |next| area(next).sum::<f64>() / (time[next] - time[row]))
            }
            _ => {
                let reach = (factor / 2).min(row).min(samples.len() - 1 - row);
                on_line(&time[row - reach..=row + reach], &samples[row - reach..=row + reach], time[row])
            }
        };
        rows.iter().enumerate().filter(|_| !samples.is_empty()).map(value).collect()
    };
    Trace::from_columns(trace.name.clone(), data.variables().iter().map(column).collect())
}

/// The least squares line through the samples, at the time `at`. Unlike a mean, it allows for uneven and missing rows.
fn on_line(time: &[f64], samples: &[f64], at: f64) -> f64 {
    let known = || time.iter().zip(samples).filter(|(_, x)| !x.is_nan()).map(|(t, x)| (t - at, *x));
    let (centre, level) = (mean(known().map(|(t, _)| t)), mean(known().map(|(_, x)| x)));
    let (along, square) =
        known().fold((0.0, 0.0), |(a, s), (t, x)| (a + (t - centre) * (x - level), s + (t - centre).powi(2)));
    if known().next().is_none() { f64::NAN } else { level - if square > 0.0 { centre * along / square } else { 0.0 } }
}
