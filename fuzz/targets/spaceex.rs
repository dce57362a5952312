//! A SpaceEx configuration, a form feed, and a SpaceEx model.
#![no_main]

use modeforge::import::from_spaceex;
use modeforge_fuzz::{exercise, rendered, two_files};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    modeforge_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (config, model) = two_files(input);
    let (config, model) = (String::from_utf8_lossy(config), String::from_utf8_lossy(model));
    if let Some(automaton) = rendered(from_spaceex(&model, "model.xml", &config, "model.cfg")) {
        exercise(&automaton, input.len());
    }
});
