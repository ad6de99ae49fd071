//! Checks that random keys and bounds, once encoded, sort like their plain values.

use fastrand::Rng;

use super::*;

/// A column's value. Values of one type sort as they do in Tablestore.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Plain {
    Min,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    Max,
}

fn schema(kinds: impl IntoIterator<Item = KeyType>) -> KeySchema {
    let column = |(kind, name): (KeyType, &str)| ColumnSchema {
        name: name.into(),
        kind: kind as i32,
        option: None,
    };
    KeySchema::new(&Vec::from_iter(kinds.into_iter().zip(["a", "b", "c", "d"]).map(column)))
        .unwrap()
}

fn random_schema(random: &mut Rng) -> KeySchema {
    schema((0..random.usize(1..=4)).map(|_| KeyType::try_from(random.i32(1..=3)).unwrap()))
}

/// Draws from few values, so that ties, prefixes and the bytes of the encoding are common.
fn random_key(random: &mut Rng, schema: &KeySchema) -> Vec<Plain> {
    let integers = [i64::MIN, i64::MIN + 1, -256, -1, 0, 1, 255, 256, i64::MAX - 1, i64::MAX];
    let texts = ["\0", "\x01", "\x02", "#", "%", "%23", "25", "a", "é"];
    let column = |column: &Column| {
        let length = 0..random.usize(..3);
        match column.kind {
            KeyType::Integer => Plain::Int(random.choice(integers).unwrap()),
            KeyType::String => Plain::Text(length.filter_map(|_| random.choice(texts)).collect()),
            KeyType::Binary => {
                Plain::Bytes(length.filter_map(|_| random.choice([0, 1, 2, 255])).collect())
            }
        }
    };
    schema.columns.iter().map(column).collect()
}

fn cells<'a>(schema: &'a KeySchema, key: &'a [Plain]) -> Vec<Cell<'a>> {
    let cell = |(column, plain): (&'a Column, &'a Plain)| {
        let datum = match plain {
            Plain::Min => Datum::Min,
            Plain::Int(number) => Datum::Value(Value::Int(*number)),
            Plain::Text(text) => Datum::Value(Value::Text(text)),
            Plain::Bytes(bytes) => Datum::Value(Value::Bytes(bytes)),
            Plain::Max => Datum::Max,
        };
        Cell { name: column.name.as_bytes(), datum: Some(datum), ..Cell::default() }
    };
    schema.columns.iter().zip(key).map(cell).collect()
}

#[test]
fn encoded_keys_sort_like_their_columns_and_come_back_whole() -> Result<()> {
    let random = &mut Rng::with_seed(1);
    for _ in 0..20_000 {
        let schema = random_schema(random);
        let (a, mut b) = (random_key(random, &schema), random_key(random, &schema));
        let shared = random.usize(..a.len());
        b[..shared].clone_from_slice(&a[..shared]);
        let (left, right) =
            (schema.encode(&cells(&schema, &a))?, schema.encode(&cells(&schema, &b))?);
        assert_eq!(left.cmp(&right), a.cmp(&b), "{a:?} {b:?}");
        assert_eq!(schema.partition(&left) == schema.partition(&right), a[0] == b[0]);
        assert_eq!(Vec::from_iter(schema.decode(&left).unwrap().cells()), cells(&schema, &a));
        assert_eq!(schema.parse(&schema.format(&left).unwrap())?, left);
    }
    Ok(())
}

#[test]
fn a_range_holds_the_keys_between_its_bounds() -> Result<()> {
    let random = &mut Rng::with_seed(2);
    let significant = |bound: &[Plain]| {
        let infinite = |plain: &Plain| matches!(plain, Plain::Min | Plain::Max);
        bound.split_inclusive(infinite).next().unwrap().to_vec()
    };
    for _ in 0..50_000 {
        let schema = random_schema(random);
        let key = random_key(random, &schema);
        let [start, end] = [(); 2].map(|()| {
            let other = random_key(random, &schema);
            Vec::from_iter(key.iter().zip(other).map(|(same, other)| match random.u8(..8) {
                0 => Plain::Min,
                1 => Plain::Max,
                2 | 3 => other,
                _ => same.clone(),
            }))
        });
        let is_backward = random.bool();
        let range = schema.range(&cells(&schema, &start), &cells(&schema, &end), is_backward);
        let (start, end) = (significant(&start), significant(&end));
        let (is_valid, is_inside) = match is_backward {
            false => (start < end, start <= key && key < end),
            true => (start > end, start >= key && key > end),
        };
        let encoded = schema.encode(&cells(&schema, &key))?;
        let found = range.ok().map(|range| range.contains(&encoded));
        assert_eq!(found, is_valid.then_some(is_inside), "{start:?} {key:?} {end:?}");
    }
    Ok(())
}

#[test]
fn keys_have_a_pinned_form_and_a_legible_one() -> Result<()> {
    let schema = schema([KeyType::String, KeyType::Integer, KeyType::Binary]);
    let key = schema.parse("a%23b#-2#00ff")?;
    assert_eq!(key, b"a#b\0\x7f\xff\xff\xff\xff\xff\xff\xfe\x01\x01\xff\0");
    for prefix in ["", "a", "a%23b", "a%23b#", "a%23b#-2", "a%23b#-2#", "a%23b#-2#00"] {
        assert!(key.starts_with(&schema.parse_prefix(prefix)?), "{prefix}");
    }
    assert!(!key.starts_with(&schema.parse_prefix("a#")?));
    for text in ["a#1", "a#x#00", "a#1#0", "a#1#00#"] {
        assert!(schema.parse(text).unwrap_err().message.contains("a:STRING#b:INTEGER#c:HEX"));
    }
    for foreign in [&b"plain"[..], b"\xff\0aaaaaaaa\0", b"\0aaaaaaaa\x01\0", b"\0aaaaaaaa\0more"] {
        assert_eq!(schema.format(foreign), None);
    }
    Ok(())
}
