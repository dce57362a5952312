pub mod MODEL;

/// Calls the whole interface, so that all of it is compiled.
#[inline(never)]
pub fn use_MODEL(tracker: &mut MODEL::Tracker, row: &(MODEL::Output, MODEL::Input, MODEL::Real)) -> Option<MODEL::Output> {
    tracker.follow(&row.0, &row.1, row.2).ok()?;
    tracker.predict(&row.1, row.2).ok()
}
