use std::sync::Arc;

use fastrand::Rng;
use widerow_bytes::codec::Decoder;
use widerow_bytes::{SharedBytes, range_within};
use widerow_model::Timestamp;

use super::codebook::coding;
use super::*;
use crate::{Body, Builder, Delta, Encoding, Entry, Probe, Record, StoredRecord, masked_cells};

const WORDS: [&str; 6] = ["the ", "größer ", "flight ", "leaves ", "at ", "noon, "];

/// A row whose columns have one value, few, many, or no two alike, in every type.
fn random_record(rng: &mut Rng, number: usize) -> Record {
    let mut builder = Builder::default();
    if rng.u8(..20) == 0 {
        builder.delete_row();
    }
    let (base, is_spread) = (rng.i64(0..1 << 50), rng.u8(..4) == 0);
    for family in ["f", "g"] {
        let family_deleted = rng.u8(..30) == 0;
        for qualifier in ["", "a", "b", "c", "d", "e", "f", "h"] {
            let prose = String::from_iter((0..rng.usize(..40)).map(|_| WORDS[rng.usize(..6)]));
            let (noise, few) = (rng.u128(..).to_le_bytes(), rng.u32(..300).to_string());
            let body = match qualifier {
                "" => Body::Text(b""),
                "a" => Body::Text(prose.as_bytes()),
                "b" => Body::Bytes(&noise[..rng.usize(8..) % 16]),
                "c" if family == "g" && rng.bool() => continue,
                "c" => Body::Text(few.as_bytes()),
                "d" => Body::Int([0, -1, i64::MIN, i64::MAX, rng.i64(..)][rng.usize(..5)]),
                "e" => Body::Float([0.0, -0.0, 0.5, f64::INFINITY][rng.usize(..4)]),
                "f" => Body::Bool(rng.bool()),
                _ => Body::Int(rng.i64(..5000) % 5000),
            };
            let column_deleted = qualifier == "c" && rng.bool();
            for age in 0..if is_spread && qualifier == "a" { 2 } else { 1 } {
                let shift = if is_spread { 2 * rng.i64(0..2) - 9 * age } else { 0 };
                let time = Timestamp::from_micros(base + shift);
                let entry = Entry::new(family.as_bytes(), qualifier.as_bytes(), time, body);
                builder.push(&Entry { family_deleted, column_deleted, ..entry });
            }
        }
    }
    builder.finish(format!("row{number:05}").as_bytes(), false)
}

/// Packs `records` eight to a block. Returns the blocks, the unpacked sizes and the codebook.
fn pack(records: &[Record], dictionary_bytes: usize) -> (Vec<Vec<u8>>, Vec<usize>, Vec<u8>) {
    let (mut shaper, mut sizes, mut codebook) =
        (Shaper::new(dictionary_bytes, true), vec![], vec![]);
    let blocks = Vec::from_iter(records.chunks(8).map(|chunk| {
        let (mut block, mut bytes) = (PackedBlock::default(), Vec::new());
        for record in chunk.iter().map(Record::as_ref) {
            let tail = shaper.shape(&record).expect("the record has only cells");
            sizes.push(tail.record_bytes);
            block.push(&record, &tail);
        }
        block.finish(&mut bytes);
        bytes
    }));
    shaper.encode_codebook(&mut codebook);
    (blocks, sizes, codebook)
}

fn records_of(unpacked: &SharedBytes) -> Vec<StoredRecord> {
    let mut decoder = Decoder::new(unpacked);
    let stored =
        |bytes: &[u8]| StoredRecord::new(unpacked.clone().part(range_within(bytes, unpacked)));
    std::iter::from_fn(|| decoder.bytes()).filter_map(stored).collect()
}

fn probe(record: &StoredRecord, family: &str, qualifier: &str) -> String {
    let delta = Delta { first: record.clone(), rest: None, epoch: 0 };
    match delta.probe(family.as_bytes(), qualifier.as_bytes(), record.bounds().times.newest) {
        Probe::Absent { hides_older } => format!("absent, {hides_older}"),
        Probe::Cell(cell) => format!("{cell:?}"),
        Probe::NeedsMerge(_) => "needs a merge".into(),
    }
}

#[test]
fn shaped_records_read_as_the_plain_ones_do() {
    let mut rng = Rng::with_seed(1);
    let plain = Vec::from_iter((0..4000).map(|number| random_record(&mut rng, number)));
    let (blocks, sizes, codebook) = pack(&plain, 64 << 10);
    let codebook = Arc::new(Codebook::decode(codebook[..].into()).unwrap());
    let fields = codebook.shapes.iter().flat_map(|shape| &shape.fields);
    let widths = std::collections::BTreeSet::from_iter(fields.map(|it| it.coding & coding::WIDTH));
    assert!(codebook.has_symbols && widths.into_iter().eq([0, 1, 2, 3, coding::INLINE]));

    let unpacked = blocks.iter().map(|block| unpack(block, &codebook, None).unwrap());
    let shaped = Vec::from_iter(unpacked.flat_map(|block| records_of(&block)));
    assert_eq!(Vec::from_iter(shaped.iter().map(StoredRecord::encoded_bytes)), sizes);
    for (number, (shaped, record)) in shaped.iter().zip(plain).enumerate() {
        assert!(matches!(shaped.encoding(), Encoding::Shaped(it) if it.is_well_formed()));
        assert_eq!(shaped.to_plain().bytes(), record.bytes());
        let only = |key: &[u8]| unpack(&blocks[number / 8], &codebook, Some(key)).unwrap();
        assert_eq!(records_of(&only(record.key()))[0].to_plain().bytes(), record.bytes());
        assert!(only(&[record.key(), b"x"].concat()).is_empty() && only(b"a").is_empty());

        let (record, mask) = (record.into(), rng.i64(..));
        assert!(masked_cells(shaped, mask).eq(masked_cells(&record, mask)));
        for (family, qualifier) in
            [("e", ""), ("f", ""), ("f", "g"), ("g", "a"), ("g", "c"), ("g", "z")]
        {
            assert_eq!(probe(shaped, family, qualifier), probe(&record, family, qualifier));
        }
    }
}

#[test]
fn codes_widen_to_sixteen_bits_and_then_values_go_inline() {
    let record = |number: i64| {
        let mut builder = Builder::default();
        for (qualifier, value) in [(b"a", number % 3), (b"b", number / 2)] {
            builder.push(&Entry::new(b"f", qualifier, Timestamp::ZERO, Body::Int(value)));
        }
        builder.finish(&number.to_be_bytes(), false)
    };
    let plain = Vec::from_iter((0..140_000).map(record));
    let (blocks, _, codebook) = pack(&plain, 1 << 20);
    let codebook = Arc::new(Codebook::decode(codebook[..].into()).unwrap());
    let last_widths = codebook.shapes.iter().rev().map(|shape| shape.fields[1].coding);
    assert!(last_widths.take(2).eq([coding::INLINE, 4]));
    let unpacked = blocks.iter().map(|block| unpack(block, &codebook, None).unwrap());
    let shaped = unpacked.flat_map(|block| records_of(&block));
    assert!(shaped.map(|it| it.to_plain().bytes().to_vec()).eq(plain.iter().map(Record::bytes)));
}

#[test]
fn records_with_too_many_cells_or_a_delete_of_versions_stay_plain() {
    let is_shaped = |cells: u8, body| {
        let mut builder = Builder::default();
        (0..cells).for_each(|it| builder.push(&Entry::new(b"f", &[it], Timestamp::ZERO, body)));
        Shaper::new(1 << 10, true).shape(&builder.finish(b"k", false).as_ref()).is_some()
    };
    assert!(is_shaped(63, Body::Int(1)) && !is_shaped(64, Body::Int(1)));
    assert!(!is_shaped(0, Body::Int(1)) && !is_shaped(1, Body::DeleteDownTo(Timestamp::ZERO)));
}
