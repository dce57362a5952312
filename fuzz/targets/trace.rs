//! A trace file, which a spec and a form feed may precede.
#![no_main]

use modeforge::trace::{Purpose, read_all};
use modeforge::{Spec, Trace, init};
use modeforge_fuzz::{rendered, two_files};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    modeforge_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(
    // libFuzzer's hook aborts even at the `parquet` crate's panics, which the reader catches. Others still abort.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| read(input)
);

fn read(input: &[u8]) {
    let (spec, bytes) = two_files(input);
    let spec = str::from_utf8(spec).ok().and_then(|text| Spec::parse(text, "spec.phi").ok());
    let file = tempfile::NamedTempFile::new().expect("the temporary folder takes a file");
    std::fs::write(&file, if spec.is_some() { bytes } else { input }).expect("the temporary folder has room");
    let read = match spec {
        Some(spec) => read_all(&[&file], &spec.layout, &spec.variables, Purpose::Checking).map(|traces| (spec, traces)),
        None => init::assume(&[&file]),
    };
    if let Some((spec, traces)) = rendered(read) {
        traces.iter().for_each(|trace| assert_sound(trace, &spec));
    }
}

/// What the learner and the simulator rely on.
fn assert_sound(trace: &Trace, spec: &Spec) {
    assert!(trace.rows() > 0 && trace.time().is_sorted() && trace.time().iter().all(|time| time.is_finite()));
    assert!(!trace.time_text(trace.rows() - 1).is_empty());
    for (id, _) in spec.variables.iter().filter(|(_, variable)| variable.column.is_some()) {
        let (samples, may_be_missing) = (trace.column(id), !spec.variables.inputs().contains(&id));
        assert_eq!(samples.len(), trace.rows());
        assert!(samples.iter().all(|sample| sample.is_finite() || sample.is_nan() && may_be_missing));
    }
}
