//! A Modelica model.
#![no_main]

use modeforge::import::from_modelica;
use modeforge_fuzz::{exercise, rendered};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    modeforge_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(automaton) = rendered(from_modelica(text, "Model.mo")) {
        exercise(&automaton, text.len());
    }
});
