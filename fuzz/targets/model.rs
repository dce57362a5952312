//! A model file.
#![no_main]

use modeforge::Automaton;
use modeforge_fuzz::{exercise, rendered};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    modeforge_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(automaton) = rendered(Automaton::from_json(text, "model.json")) {
        exercise(&automaton, text.len());
    }
});
