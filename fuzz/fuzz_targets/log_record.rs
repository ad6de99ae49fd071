//! Recovering and using a database in whose log one payload was patched and framed again.

#![no_main]

use widerow_fuzz::log::{self, DATA, Segment};
use widerow_fuzz::{database, patch};
use widerow_testkit::Choices;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let choices = &mut Choices::Bytes(input);
    let vfs = database::killed();
    let path = vfs.files().into_iter().rfind(|path| path.extension() == Some("log".as_ref()));
    let path = path.expect("the database has a log");
    let mut payloads = log::payloads(&vfs, std::slice::from_ref(&path)).expect("a sound segment");
    let victim = choices.below(payloads.len());
    patch(choices, &mut payloads[victim]);
    let mut segment = Segment::new(1, 0, 0);
    payloads.iter().for_each(|payload| segment.push(payload, DATA, 0));
    vfs.set_contents(path, segment.bytes);
    let result = database::exercise(&vfs);
    assert!(result.is_ok() || !input.is_empty(), "{result:?}");
});
