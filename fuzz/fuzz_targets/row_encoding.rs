//! Any bytes, taken as the records of a row, can be read and merged without a panic or a hang.

#![no_main]

use widerow::Row;
use widerow_fuzz::{delta_of, merge};
use widerow_row::{Deletes, Record};

libfuzzer_sys::fuzz_target!(|deltas: Vec<Vec<Vec<u8>>>| {
    let deltas = deltas.into_iter().take(4).filter_map(|records| {
        let records = records.into_iter().filter_map(|bytes| Record::new(bytes[..].into()));
        delta_of(records.inspect(read_alone).collect())
    });
    let deltas = Vec::from_iter(deltas);
    for deletes in [Deletes::Keep, Deletes::Drop] {
        merge(deltas.clone(), deletes, 40).expect("memory cannot fail").iter().for_each(read_alone);
    }
});

fn read_alone(record: &Record) {
    let entries = record.entries().count();
    assert!(entries <= record.bytes().len());
    assert!(record.all_families(|family| family.len() < record.bytes().len()));
    assert!(Row::from(record.clone()).cells().count() <= entries);
}
