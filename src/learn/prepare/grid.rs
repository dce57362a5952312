//! The traces on one grid of samples, averaged against noise, with the derivatives and past samples that they lack.

use std::ops::Range;

use rayon::prelude::*;

use super::Data;
use super::interpolate::{Differences, MOST_DEGREE};
use crate::Trace;
use crate::data::fill_gaps;
use crate::expr::VarId;
use crate::model::{Role, Variables};
use crate::numeric::size;

/// The two Gauss nodes of an interval, as shares of it. They integrate cubics exactly.
pub(super) const NODES: [f64; 2] = [0.211_324_865_405_187_1, 0.788_675_134_594_812_9];
/// Interpolation is of this degree above an equation's order, so that it errs less than the quadrature.
const EXTRA_DEGREE: usize = 4;

/// Every trace's samples, one trace after another. A sample is the mean of `stride` rows.
pub(in crate::learn) struct Grid {
    pub stride: usize,
    /// The samples of each trace.
    pub traces: Vec<Range<usize>>,
    /// Each variable at each sample, by [`VarId`]. NaN where unknown.
    pub values: Vec<Vec<f64>>,
    /// Each variable at the Gauss nodes of the interval that leads to each sample. Empty for a discrete model.
    pub(super) nodes: Vec<Vec<f64>>,
    /// The interpolation's error on that interval, as a share of the range of the variable that errs most.
    pub blur: Vec<f64>,
    /// The range of each variable. Never 0.
    pub sizes: Vec<f64>,
}

/// One trace's part of the grid.
struct Part {
    values: Vec<Vec<f64>>,
    nodes: Vec<Vec<f64>>,
    /// The absolute interpolation error of each variable.
    errors: Vec<Vec<f64>>,
}

impl Grid {
    pub fn new(data: &Data, stride: usize) -> Self {
        let parts: Vec<Part> = data.traces.par_iter().map(|trace| Part::new(data, trace, stride)).collect();
        let join = |of: fn(&Part) -> &Vec<Vec<f64>>| -> Vec<Vec<f64>> {
            let column = |i: usize| parts.iter().map(|part| of(part)[i].as_slice()).collect::<Vec<_>>().concat();
            (0..data.variables().count()).into_par_iter().map(column).collect()
        };
        let (values, nodes) = (join(|part| &part.values), join(|part| &part.nodes));
        let mut sizes: Vec<f64> = values.iter().map(|column| size(column.iter().copied())).collect();
        // The derivative of a straight line ranges only over its rounding errors.
        for (id, variable) in data.variables().iter() {
            if let Role::Derivative { of } = variable.role {
                sizes[id.0] = sizes[id.0].max(sizes[of.0] / (data.period * data.longest() as f64));
            }
        }
        let (mut traces, mut blur) = (Vec::new(), vec![0f64; values[0].len()]);
        for part in &parts {
            let first = traces.last().map_or(0, |last: &Range<usize>| last.end);
            traces.push(first..first + part.values[0].len());
            for (errors, size) in part.errors.iter().zip(&sizes) {
                blur[first..].iter_mut().zip(errors).for_each(|(blur, error)| *blur = blur.max(error / size));
            }
        }
        Self { stride, traces, values, nodes, blur, sizes }
    }

    pub fn samples(&self) -> usize {
        self.values[0].len()
    }

    pub fn time(&self) -> &[f64] {
        &self.values[0]
    }

    /// The row in the middle of a sample of `trace`.
    pub fn row(&self, trace: usize, sample: usize) -> usize {
        (sample - self.traces[trace].start) * self.stride + self.stride / 2
    }

    /// The sample that holds a row, or the trace's last.
    pub fn sample(&self, trace: usize, row: usize) -> usize {
        (self.traces[trace].start + row / self.stride).min(self.traces[trace].end - 1)
    }

    /// Every variable at one sample.
    pub fn state(&self, sample: usize) -> Vec<f64> {
        self.values.iter().map(|column| column[sample]).collect()
    }
}

/// The mean of each `stride` rows. Rows left over at the end are dropped.
pub(super) fn averaged(time: &[f64], samples: &[f64], stride: usize) -> Vec<f64> {
    if stride == 1 {
        return samples.to_vec();
    }
    // Filling first keeps a mean centred on its time when some of its rows are missing.
    let mut filled = samples.to_vec();
    fill_gaps(time, &mut filled, false);
    let mean = |(raw, filled): (&[f64], &[f64])| {
        if raw.iter().all(|x| x.is_nan()) { f64::NAN } else { filled.iter().sum::<f64>() / stride as f64 }
    };
    samples.chunks_exact(stride).zip(filled.chunks_exact(stride)).map(mean).collect()
}

impl Part {
    fn new(data: &Data, trace: &Trace, stride: usize) -> Self {
        let variables = data.variables();
        let (count, samples) = (variables.count(), trace.rows() / stride);
        let mut part = Self { values: Vec::new(), nodes: vec![Vec::new(); count], errors: vec![Vec::new(); count] };
        for (id, variable) in variables.iter() {
            part.values.push(match variable.role {
                Role::Past { of } => std::iter::once(f64::NAN).chain(part.values[of.0].clone()).take(samples).collect(),
                Role::Dwell | Role::Derivative { .. } => vec![0.0; samples],
                _ => averaged(trace.time(), trace.column(id), stride),
            });
        }
        if data.is_discrete() {
            return part;
        }
        for (id, variable) in variables.iter() {
            match variable.role {
                Role::Input { held: true } if stride == 1 => part.piecewise(id, |before, _, _| before),
                Role::Time => part.piecewise(id, |before, after, share| before + share * (after - before)),
                Role::State | Role::Input { .. } => part.interpolate(variables, id),
                _ => {}
            }
        }
        part
    }

    fn piecewise(&mut self, id: VarId, at: impl Fn(f64, f64, f64) -> f64) {
        let values = &self.values[id.0];
        let each = (0..values.len()).flat_map(|i| NODES.map(|share| at(values[i.saturating_sub(1)], values[i], share)));
        self.nodes[id.0] = each.collect();
    }

    fn interpolate(&mut self, variables: &Variables, signal: VarId) {
        let chain: Vec<VarId> = std::iter::successors(Some(signal), |&id| variables.derivative(id)).collect();
        let time = self.values[0].clone();
        let differences = Differences::new(&time, &self.values[signal.0], chain.len() + EXTRA_DEGREE);
        for id in &chain {
            self.nodes[id.0] = vec![f64::NAN; NODES.len() * time.len()];
            self.errors[id.0] = vec![0.0; time.len()];
        }
        // With the usual lengths known, the compiler keeps the derivatives in registers.
        match chain.len() {
            1 => self.fill::<1>(&chain[..1], &time, &differences),
            2 => self.fill::<2>(&chain[..2], &time, &differences),
            _ => self.fill::<MOST_DEGREE>(&chain, &time, &differences),
        }
    }

    /// Fills in a signal and its derivatives, which are `N` at most.
    #[inline(always)]
    fn fill<const N: usize>(&mut self, chain: &[VarId], time: &[f64], differences: &Differences) {
        for i in 1..time.len() {
            let (local, length) = (differences.local(i - 1, chain.len()), time[i] - time[i - 1]);
            let [early, late] = NODES.map(|share| time[i - 1] + share * length);
            let (values, mut error) = (local.at::<N, 3>([early, late, time[i]], chain.len()), local.error);
            for (order, (id, [early, late, end])) in chain.iter().zip(values).enumerate() {
                self.nodes[id.0][NODES.len() * i..][..NODES.len()].copy_from_slice(&[early, late]);
                self.errors[id.0][i] = error;
                if order > 0 {
                    self.values[id.0][i] = end;
                }
                // A derivative of the last term is larger by about this factor.
                error *= local.degree as f64 / length;
            }
            if i == 1 {
                let first = local.at::<N, 1>([time[0]], chain.len());
                chain.iter().zip(first).skip(1).for_each(|(id, [value])| self.values[id.0][0] = value);
            }
        }
    }
}
