//! Merges well-formed deltas, grouped and split into records at random, and compares with a map.

#![no_main]

use std::cmp::Reverse;
use std::collections::BTreeMap;

use widerow::{Row, Timestamp};
use widerow_fuzz::{FAMILIES, delta_of, merge};
use widerow_row::{Body, Builder, Deletes, Delta, Entry};
use widerow_testkit::Choices;

type Cells = BTreeMap<(&'static str, &'static [u8], Reverse<Timestamp>), i64>;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let choices = &mut Choices::Bytes(input);
    let mut expected = Cells::new();
    let mut deltas = Vec::new();
    while !choices.is_exhausted() {
        deltas.insert(0, change(choices, &mut expected));
        let start = choices.below(deltas.len());
        let end = choices.within(start + 1..=deltas.len());
        let is_bottom = end == deltas.len() && choices.one_in(2);
        let deletes = if is_bottom { Deletes::Drop } else { Deletes::Keep };
        let merged = merge(deltas[start..end].to_vec(), deletes, choices.below(64));
        deltas.splice(start..end, delta_of(merged.expect("memory cannot fail")));
    }
    let records = merge(deltas, Deletes::Drop, usize::MAX).expect("memory cannot fail");
    let rows = Vec::from_iter(records.into_iter().map(Row::from));
    let found = rows.iter().flat_map(Row::cells).map(|cell| {
        ((cell.family, cell.qualifier, Reverse(cell.timestamp)), cell.value.as_int().unwrap())
    });
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
});

/// The delta of one random write or delete, which is also applied to `cells`.
fn change(choices: &mut Choices<'_>, cells: &mut Cells) -> Delta {
    let (family, qualifier) = (choices.pick(&FAMILIES), choices.pick(&[&b""[..], b"q", b"q\0"]));
    let time = Timestamp::from_secs(choices.below(8) as i64);
    let mut entry = Entry::new(family.as_bytes(), qualifier, time, Body::Marker);
    let mut builder = Builder::default();
    match choices.below(16) {
        0 => {
            cells.clear();
            builder.delete_row();
        }
        1 => {
            cells.retain(|(f, ..), _| *f != family);
            entry.family_deleted = true;
        }
        2 => {
            cells.retain(|(f, q, _), _| (*f, *q) != (family, qualifier));
            entry.column_deleted = true;
        }
        3..7 => {
            let oldest = time.min(Timestamp::from_secs(choices.below(8) as i64));
            cells.retain(|(f, q, t), _| {
                (*f, *q) != (family, qualifier) || !(oldest..=time).contains(&t.0)
            });
            entry.body = Body::DeleteDownTo(oldest);
        }
        _ => {
            let value = choices.below(256) as i64;
            cells.insert((family, qualifier, Reverse(time)), value);
            entry.body = Body::Int(value);
        }
    }
    if builder.is_empty() {
        builder.push(&entry);
    }
    Delta { first: builder.finish(b"k", false).into(), rest: None, epoch: 0 }
}
