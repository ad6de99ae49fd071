//! Fuzzes the patterns and labels in filters. Each is refused or runs without a panic. Any bytes,
//! quoted as Bigtable's clients quote them, match themselves and nothing longer.

#![no_main]

use widerow::{Cell, ErrorKind, Filter, Timestamp, Value};
use widerow_filter::Program;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, text)) = input.split_first() else { return };
    let lossy = || String::from_utf8_lossy(text).into_owned();
    let filter = match kind % 8 {
        0 => Filter::KeyRegex(text.into()),
        1 => Filter::FamilyRegex(lossy()),
        2 => Filter::Label(lossy()),
        3 => return check_quoting(text),
        4 => Filter::QualifierRegex(text.into()),
        _ => Filter::ValueRegex(text.into()),
    };
    match Program::compile(&filter, 0) {
        Ok(mut program) => drop(passes(&mut program, text)),
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidInput),
    }
});

fn check_quoting(text: &[u8]) {
    let text = &text[..text.len().min(1000)];
    let quoted = text.iter().flat_map(|&byte| match byte {
        0 => br"\x00".to_vec(),
        b'_' | 0x80.. => vec![byte],
        _ if byte.is_ascii_alphanumeric() => vec![byte],
        _ => vec![b'\\', byte],
    });
    let filter = Filter::ValueRegex(quoted.collect());
    let mut program = Program::compile(&filter, 0).expect("quoted bytes are a valid pattern");
    assert!(passes(&mut program, text));
    assert!(!passes(&mut program, &[text, b"\n"].concat()));
}

/// Whether the program passes a cell whose row key, qualifier and value are all `subject`.
fn passes(program: &mut Program, subject: &[u8]) -> bool {
    let (timestamp, value) = (Timestamp::ZERO, Value::Bytes(subject));
    let cell = Cell { family: "f", qualifier: subject, timestamp, value, label: None };
    let mut passed = false;
    if program.start_row(subject) {
        program.feed(cell, true, &mut |_| passed = true);
    }
    passed
}
