//! A spec.
#![no_main]

use modeforge::Spec;
use modeforge_fuzz::rendered;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    modeforge_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(spec) = rendered(Spec::parse(text, "spec.phi")) {
        let mut targets: Vec<_> = spec.flows.iter().flat_map(|flow| &flow.targets).map(|id| id.0).collect();
        targets.sort_unstable();
        targets.dedup();
        assert_eq!(targets.len(), spec.variables.predicted().len());
    }
});
