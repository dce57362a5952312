//! Results as CSV files.

use std::io::{self, Write};

use crate::Trace;
use crate::data::cells::line;
pub use crate::estimate::run_file::write_runs;
use crate::learn::Learned;

/// Writes `segments.csv` for a model that was learned from `traces`. Rows have their numbers in the files.
pub fn write_segments(learned: &Learned, traces: &[Trace], out: &mut dyn Write) -> io::Result<()> {
    let columns = if traces.iter().any(|trace| trace.run.is_some()) { 6 } else { 5 };
    out.write_all(&line(&["trace", "first_row", "last_row", "mode", "location", "run"][..columns]))?;
    learned.segments.iter().try_for_each(|segment| {
        let (trace, automaton) = (&traces[segment.trace], &learned.automaton);
        let [first, last] = [segment.first_row, segment.last_row].map(|row| trace.file_row(row).to_string());
        let (mode, location) = (&automaton.modes[segment.mode.0], &automaton.locations[segment.location.0]);
        let run = trace.run.clone().unwrap_or_default();
        out.write_all(&line(&[&trace.name, &first, &last, &mode.name, &location.name, &run][..columns]))
    })
}
