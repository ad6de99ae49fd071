//! Requests end in an answer or a refusal and never in a fault, and any responses can be read.

#![no_main]

use prost::Message;
use widerow::{Aggregate, ErrorKind, Family, Mutation, Remedy};
use widerow_bigtable::Bigtable;
use widerow_bigtable::proto::{Dialect, Name};
use widerow_fuzz::serving;

const TABLE: &str = "projects/p/instances/default/tables/t";

libfuzzer_sys::fuzz_target!(|calls: Vec<(u8, &[u8])>| {
    serving(async |context| {
        let families =
            [Family::new("f").max_versions(2), Family::new("s").aggregate(Aggregate::Sum)];
        let table = context.db().create_table("t", families).unwrap();
        table.apply_async(Mutation::row("k").set("f", "q", 1).set("f", "", "text")).await.unwrap();
        let server = Bigtable::new(context);
        for (method, fields) in calls {
            // Nearly every request names its subject in its first field.
            let name =
                if method & 0x80 == 0 { TABLE } else { &TABLE[..TABLE.len() - "/tables/t".len()] };
            let message = [&Name { name: name.into() }.encode_to_vec(), fields].concat();
            let dialect = if method & 0x40 == 0 { Dialect::Bigtable } else { Dialect::Native };
            let method = usize::from(method & 0x3F);
            if let Err(error) = server.exercise(method, message.into(), dialect).await {
                assert_eq!(error.kind().remedy(), Remedy::FixCall, "{error}");
                assert_ne!(error.kind(), ErrorKind::Closed);
            }
            widerow_bigtable::client::read_chunks(fields);
        }
    });
});
