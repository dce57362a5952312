//! The traces that a model is fitted to, with the scales of their signals.

use std::borrow::Cow;
use std::ops::Range;

use super::noise::Noise;
use crate::Trace;
use crate::expr::VarId;
use crate::model::Variables;
use crate::numeric::{mean, median, size, spread};

/// No residual below this share of a signal's range is told from zero: it is the accuracy of a long run.
const RESOLUTION: f64 = 1e-7;
/// Enough intervals of one trace for a median.
const SPACING_SAMPLES: usize = 1001;

/// Rows of one trace.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Span {
    pub trace: usize,
    pub rows: Range<usize>,
}

/// One measured state or output.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Signal {
    pub id: VarId,
    /// The standard deviation of its measurement noise. Never 0.
    pub noise: f64,
    /// Residuals of this size are no outliers, however small the others are.
    pub least_scale: f64,
    /// Its range. Never 0.
    pub size: f64,
    /// Its standard deviation: the error of a model that predicts its mean.
    pub deviation: f64,
}

#[derive(Clone)]
pub(crate) struct Samples<'a> {
    pub traces: &'a [Trace],
    pub signals: Vec<Signal>,
    /// The median time between rows.
    pub spacing: f64,
    /// See [`time_scale`].
    pub time_scale: usize,
}

impl<'a> Samples<'a> {
    pub fn new(traces: &'a [Trace], measured: &[VarId]) -> Self {
        let borrowed: Vec<&Trace> = traces.iter().collect();
        let signal = |&id: &VarId| {
            let samples = || traces.iter().flat_map(|trace| trace.column(id)).copied();
            let (size, centre) = (size(samples()), mean(samples()));
            let noise = noise(traces, id).at(centre).max(RESOLUTION * size);
            Signal {
                id,
                noise,
                least_scale: noise,
                size,
                deviation: mean(samples().map(|x| (x - centre).powi(2))).sqrt(),
            }
        };
        let signals = measured.iter().map(signal).collect();
        Self { traces, signals, spacing: spacing(&borrowed), time_scale: time_scale(traces, measured) }
    }

    pub fn least_scales(&self) -> Vec<f64> {
        self.signals.iter().map(|signal| signal.least_scale).collect()
    }

    /// The same for a model that errs by so much. It must not give up on the few rows that it finds hard.
    pub fn with_least_scales(&self, errors: &[f64]) -> Self {
        /// One more piece may well cut the error to this share.
        const SHARE: f64 = 0.7;
        let mut samples = self.clone();
        samples
            .signals
            .iter_mut()
            .zip(errors)
            .for_each(|(signal, error)| signal.least_scale = signal.noise.max(SHARE * error));
        samples
    }

    /// The noise of the cleanest signal, as a share of its range.
    pub fn noise_share(&self) -> f64 {
        self.signals.iter().map(|signal| signal.noise / signal.size).fold(f64::INFINITY, f64::min)
    }

    /// Every row, trace by trace.
    pub fn spans(&self) -> Vec<Span> {
        self.traces.iter().enumerate().map(|(trace, each)| Span { trace, rows: 0..each.rows() }).collect()
    }
}

/// A signal's noise, from the rows that hold it. One that is logged in every other row has no two in a row.
fn noise(traces: &[Trace], id: VarId) -> Noise {
    fn without_gaps(trace: &Trace, id: VarId) -> Cow<'_, Trace> {
        if !trace.column(id).iter().any(|sample| sample.is_nan()) {
            return Cow::Borrowed(trace);
        }
        let mut columns = vec![Vec::new(); id.0 + 1];
        let rows = trace.time().iter().zip(trace.column(id)).filter(|(_, sample)| !sample.is_nan());
        (columns[Variables::TIME.0], columns[id.0]) = rows.map(|(time, sample)| (*time, *sample)).unzip();
        Cow::Owned(Trace::from_columns(trace.name.clone(), columns))
    }
    let traces: Vec<_> = traces.iter().map(|trace| without_gaps(trace, id)).collect();
    Noise::estimate(&traces.iter().map(Cow::as_ref).collect::<Vec<_>>(), id)
}

/// The median time between rows. Never 0.
pub(crate) fn spacing(traces: &[&Trace]) -> f64 {
    let intervals = traces.iter().flat_map(|trace| {
        let time = trace.time();
        spread(time.len().saturating_sub(1), SPACING_SAMPLES).map(|row| time[row + 1] - time[row])
    });
    median(intervals.filter(|interval| *interval > 0.0)).unwrap_or(1.0)
}

/// The rows in which a signal changes thoroughly: means of so many rows miss half of how it varies. It is a third of a
/// sine's period. Of several signals, the quickest counts.
pub(crate) fn time_scale(traces: &[Trace], signals: &[VarId]) -> usize {
    let longest = traces.iter().map(Trace::rows).max().unwrap_or(0);
    let missed = |id: VarId, rows: usize| {
        let blocks = traces.iter().flat_map(|trace| trace.column(id).chunks(rows.max(1)));
        mean(blocks.flat_map(|block| {
            let centre = mean(block.iter().copied());
            block.iter().map(move |x| (x - centre).abs())
        }))
    };
    let of_signal = |&id: &VarId| {
        let whole = missed(id, longest);
        let lengths = std::iter::successors(Some(longest), |rows| Some(2 * rows / 3).filter(|rows| *rows > 1));
        lengths.take_while(|rows| missed(id, *rows) >= 0.5 * whole).last().filter(|_| whole > 0.0)
    };
    signals.iter().filter_map(of_signal).min().unwrap_or(longest)
}

/// The rows of all `spans`.
pub(crate) fn rows(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.rows.len()).sum()
}

/// About `most` of the rows of `spans`, spread evenly, in spans of at most `length` rows.
pub(crate) fn subset(spans: &[Span], most: usize, length: usize) -> Vec<Span> {
    if rows(spans) <= most {
        return spans.to_vec();
    }
    let cut = |Span { trace, rows }: &Span| {
        let (trace, first, all, count) = (*trace, rows.start, rows.len(), rows.len().div_ceil(length));
        (0..count).map(move |i| Span { trace, rows: first + i * all / count..first + (i + 1) * all / count })
    };
    let pieces: Vec<Span> = spans.iter().flat_map(cut).collect();
    spread(pieces.len(), (pieces.len() * most).div_ceil(rows(spans))).map(|i| pieces[i].clone()).collect()
}
