//! Any request is answered or refused, never a server fault, and no response panics the client.

#![no_main]

use prost::Message;
use widerow::{Aggregate, ErrorKind, Family, Mutation, Remedy};
use widerow_bigtable::Bigtable;
use widerow_bigtable_proto::Dialect;
use widerow_bigtable_proto::convert::chunk_reader::Reader;
use widerow_bigtable_proto::messages::data::ReadRowsResponse;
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
            // Nearly every request names its subject in its first field, where a `String` encodes.
            let name =
                if method & 0x80 == 0 { TABLE } else { &TABLE[..TABLE.len() - "/tables/t".len()] };
            let message = [&name.to_owned().encode_to_vec(), fields].concat();
            let dialect = if method & 0x40 == 0 { Dialect::Bigtable } else { Dialect::Native };
            let method = usize::from(method & 0x3F);
            if let Err(error) = server.answer_directly(method, message.into(), dialect).await {
                assert_eq!(error.kind().remedy(), Remedy::FixCall, "{error}");
                assert_ne!(error.kind(), ErrorKind::Closed);
            }
            read_chunks(fields);
        }
    });
});

/// Reassembles the rows of an encoded response, as a scan would.
fn read_chunks(response: &[u8]) {
    let mut reader = Reader::default();
    let chunks = ReadRowsResponse::decode(response).unwrap_or_default().chunks;
    let _ = chunks.into_iter().try_for_each(|chunk| {
        reader.push(chunk)?;
        reader.take_row(None).and_then(|_| reader.take_part(None)).map(drop)
    });
}
