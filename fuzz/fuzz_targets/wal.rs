//! Replay of log segments whose checksums are right, whatever their fields claim, and which may
//! then be patched.

#![no_main]

use std::path::PathBuf;

use widerow::Remedy;
use widerow::vfs::sim::SimVfs;
use widerow_fuzz::log::{DATA, END, Segment, payloads};
use widerow_fuzz::patch;
use widerow_testkit::Choices;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let choices = &mut Choices::Bytes(input);
    let vfs = SimVfs::new(0);
    let paths =
        Vec::from_iter((0..choices.within(1..=3)).map(|n| PathBuf::from(format!("/{n}.log"))));
    // What replay must give if it succeeds: all up to the first place where the log breaks off.
    let (mut expected, mut is_broken) = (Vec::new(), false);
    for (salt, path) in (1..).zip(&paths) {
        let mut segment = Segment::new(salt, choices.below(256) as u32, choices.below(64) as u32);
        let mut has_ended = false;
        for _ in 0..choices.below(8) {
            let kind = choices.pick(&[DATA, DATA, DATA, END, 7]);
            let payload = vec![choices.below(256) as u8; choices.below(20)];
            let synced = choices.below(segment.bytes.len() + 1) as u32;
            segment.push(&payload, kind, synced);
            has_ended |= kind == END && payload.is_empty();
            is_broken |= !has_ended && kind != DATA;
            expected.extend((!has_ended && !is_broken).then_some(payload));
        }
        is_broken |= !has_ended;
        segment.bytes.resize(segment.bytes.len() + choices.below(64), 0);
        vfs.set_contents(path, segment.bytes);
    }
    let is_patched = !choices.is_exhausted();
    let victim = choices.pick(&paths);
    let mut bytes = vfs.contents(&victim).unwrap();
    patch(choices, &mut bytes);
    vfs.set_contents(victim, bytes);

    match payloads(&vfs, &paths) {
        Ok(found) => assert!(is_patched || found == expected, "{found:?} is not {expected:?}"),
        Err(error) => assert!(error.kind().remedy() == Remedy::Repair && error.path().is_some()),
    }
});
