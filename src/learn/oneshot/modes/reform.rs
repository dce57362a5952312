//! Searches again for the formulas of modes, now that their weak-form rows are known.
//!
//! A flow's structure comes from one short window, and refitting keeps to it. On all the mode's weak-form rows, the
//! true law may beat what only resembled it there. Linear regression has no need of this, as each refit chooses its
//! terms anew.

use super::Labelling;

/// The labelling with a new search for each mode from `first` on, unless that raises the total.
pub(super) fn reformed(labelling: Labelling, first: usize) -> Labelling {
    let problem = labelling.problem;
    if first >= labelling.count() || problem.groups.iter().all(|group| group.regressor.is_linear()) {
        return labelling;
    }
    let modes: Vec<usize> = (first..labelling.count()).collect();
    let flows = modes.iter().map(|&mode| problem.identify(&labelling.core(mode), &labelling.flows())).collect();
    let trial = labelling.edited(&modes, flows).settled();
    if trial.total <= labelling.total { trial } else { labelling }
}
