//! Any file is imported or refused, and what was stored exports and imports as itself.

#![no_main]

use std::io::Cursor;

use widerow::Family;
use widerow_client::Database;
use widerow_transfer::{Format, HashInKey, Import, Quotes, Type, export};

const STARTS: [&str; 5] = [
    "",
    "id,n,t\n",
    "Title\r\nID; n; t\r\n",
    "{\"id\":1,\"n\":",
    "{\"schema\":{\"families\":[{\"name\":\"f\",\"rule\":\"never\"}],\"granularity\":\"micros\"}}\n\
     {\"key\":\"k\",\"cells\":[{\"family\":\"f\",\"qualifier\":\"q\",\"timestamp\":1,\"value\":",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [settings, start, rest @ ..] = input else { return };
    let has = |bit: u8| settings >> bit & 1 == 1;
    let db = Database::from(widerow_fuzz::database::empty());
    let table = db.create_table("t", [Family::new("f")]).unwrap();
    let kind =
        [Type::Text, Type::Int, Type::Float, Type::Bool, Type::Base64][usize::from(start >> 4) % 5];
    let keyed = Import {
        key: if has(7) { vec!["id".into(), "t".into()] } else { vec!["id".into()] },
        hash_in_key: if has(5) { HashInKey::Escape } else { HashInKey::Refuse },
        family: Some("f".into()),
        types: Vec::from_iter(has(1).then(|| ("n".into(), kind))),
        add: Vec::from_iter(has(2).then(|| "n".into())),
        timestamp: has(3).then(|| "t".into()),
        time_format: has(4).then(|| "%d/%m/%Y".into()),
        time_zone: has(5).then(|| "UTC".into()),
        quotes: has(6).then_some(if start & 1 == 0 { Quotes::Csv } else { Quotes::None }),
        ..Import::default()
    };
    let file = [STARTS[usize::from(start & 15) % STARTS.len()].as_bytes(), rest].concat();
    let _ = if has(0) { keyed } else { Import::default() }.run(&db, "t", Cursor::new(file));

    let (mut first, mut second) = (Vec::new(), Vec::new());
    export(&table, Format::JsonLines, &mut first).unwrap();
    Import::default().run(&db, "twin", Cursor::new(first.clone())).unwrap();
    export(&db.table("twin").unwrap(), Format::JsonLines, &mut second).unwrap();
    assert_eq!(first, second);
});
