//! Checks that any bytes are either refused, or decode to rows that survive encoding and decoding.
//! Random bytes seldom pass the checksums, so it also encodes a row of fuzzed cells and patches that.

#![no_main]

use widerow::Value;
use widerow_fuzz::patch;
use widerow_tablestore::wire::plainbuffer::*;
use widerow_testkit::Choices;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = (decode_row(input), decode_key(input), decode_datum(input));
    round_trip(input);

    let (name, rest) = input.split_at(input.len().min(3));
    let datum = decode_datum(rest).ok();
    let operations = [Some(Operation::DeleteAll), Some(Operation::Increment), None];
    let operation = name.first().and_then(|it| operations[usize::from(it % 3)]);
    let cell = Cell { name, datum, operation, millis: name.get(1).map(|it| i64::from(*it)) };
    let mut valid = encode_row([Cell::new("k", Value::Text("a"))], [cell, cell]);
    assert!(round_trip(&valid));
    patch(&mut Choices::Bytes(input), &mut valid);
    round_trip(&valid);
});

fn round_trip(bytes: &[u8]) -> bool {
    let Ok(rows) = decode_rows(bytes) else { return false };
    let mut again = Vec::new();
    for row in &rows {
        put_row(&mut again, row.key.clone(), row.attributes.clone(), row.is_deleted);
    }
    // As text, so that a NaN equals itself.
    assert_eq!(format!("{:?}", decode_rows(&again).unwrap()), format!("{rows:?}"));
    true
}
