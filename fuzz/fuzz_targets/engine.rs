//! The whole engine against the model, with the fuzzer's bytes choosing the history.

#![no_main]

use widerow_testkit::{Choices, Hazards, History, Tally};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let choices = &mut Choices::Bytes(input);
    let hazards =
        choices.pick(&[Hazards::None, Hazards::Crashes, Hazards::Faults, Hazards::Damage]);
    if let Err(failure) = History::generate(choices, hazards, 200).check(&mut Tally::default()) {
        panic!("{failure}");
    }
});
