//! Tells sampled switching from continuous.

use super::{NEAR_NOISE, Segmentation, Switch};
use crate::learn::oneshot::modes::Problem;
use crate::model::{Role, Timing};
use crate::numeric::mean;

impl Segmentation {
    /// The same with each switch at a row, and bracketed by that row and the one before.
    pub fn on_rows(&self, problem: &Problem) -> Self {
        let mut moved = self.clone();
        for index in 0..moved.visits.len() {
            let (visit, later) = moved.visits[index..].split_first_mut().expect("the index is in range");
            let (Some(exit), Some(next)) = (&mut visit.exit, later.first_mut()) else { continue };
            let (time, mut row) = (problem.data.traces[visit.trace].time(), exit.anchors[0].row);
            row += usize::from(exit.located && exit.time - time[row] > time[row + 1] - exit.time);
            (exit.time, exit.earliest, exit.latest, exit.located) =
                (time[row], time[row.saturating_sub(1)], time[row], false);
            if (*visit.rows.start()..*next.rows.end()).contains(&row) {
                (visit.rows, next.rows) = (*visit.rows.start()..=row, row + 1..=*next.rows.end());
            }
        }
        moved
    }

    /// The timings that the switches allow, the likelier first.
    pub fn timings(&self, problem: &Problem) -> Vec<Timing> {
        /// The mean cosine of the instants' phase between rows. Uniform phases give 0, and instants on rows give 1.
        const ON_ROWS: f64 = 0.75;
        /// With this many switches, uniform phases reach that cosine once in a hundred times.
        const ENOUGH: usize = 5;
        /// Even one switch is on a row by design if its cosine is this near to 1.
        const SURELY_ON_ROWS: f64 = 0.9999;
        if let Some(timing) = problem.data.spec.timing {
            return vec![timing];
        }
        let switches = self.visits.iter().filter_map(|visit| Some((visit.trace, visit.exit.as_ref()?)));
        let all = switches.clone().count();
        let free: Vec<_> = switches.filter(|(trace, switch)| !follows_step(problem, *trace, switch)).collect();
        let phase = |(trace, switch): &(usize, &Switch)| {
            let offset = switch.time - problem.data.traces[*trace].time()[switch.anchors[0].row];
            switch.located.then(|| (std::f64::consts::TAU * offset / problem.data.period).cos())
        };
        let phases: Vec<f64> = free.iter().filter_map(phase).collect();
        let needed = if phases.len() >= ENOUGH { ON_ROWS } else { SURELY_ON_ROWS };
        // Flows that miss the plant can't place a switch within a row.
        let is_blurred = self.error(problem) > NEAR_NOISE;
        match (all == 0 || is_blurred || !problem.data.is_even(), 3 * phases.len() >= all) {
            (false, false) => vec![Timing::Continuous, Timing::Sampled],
            (false, true) if mean(phases) >= needed => vec![Timing::Sampled],
            _ => vec![Timing::Continuous],
        }
    }
}

/// Whether a held input steps at a switch, which is then its likely cause.
pub(in crate::learn::oneshot) fn follows_step(problem: &Problem, trace: usize, switch: &Switch) -> bool {
    let (trace, row) = (&problem.data.traces[trace], switch.anchors[0].row);
    let held = problem.data.variables().with_role(|role| role == Role::Input { held: true });
    let within = (row.max(1)..=row + 1).filter(|&row| (switch.earliest..=switch.latest).contains(&trace.time()[row]));
    within.into_iter().any(|row| held.iter().any(|&id| trace.column(id)[row] != trace.column(id)[row - 1]))
}
