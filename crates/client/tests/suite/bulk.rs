//! Bulk writes to a service that turns single entries away, as a busy Bigtable does.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use widerow_bigtable::Bigtable;
use widerow_bigtable_proto::messages::data::{EntryResult, MutateRowsRequest, MutateRowsResponse};
use widerow_bigtable_proto::messages::rpc::Status;
use widerow_client::*;
use widerow_service::Protocol;

use crate::servers::{Server, connect};

const OK: u8 = 0;
const DEADLINE_EXCEEDED: u8 = 4;
const NOT_FOUND: u8 = 5;
const ABORTED: u8 = 10;
const UNAVAILABLE: u8 = 14;

/// A row's key lists the status codes of its attempts. Other calls go to the real server.
struct Scripted {
    server: Bigtable,
    received: Arc<Mutex<Vec<Bytes>>>,
}

impl Protocol for Scripted {
    const NAME: &str = "scripted";
    type Body = <Bigtable as Protocol>::Body;

    fn authenticates(&self) -> bool {
        false
    }

    async fn call(&self, request: Request<Incoming>) -> Response<Self::Body> {
        if !request.uri().path().ends_with("/MutateRows") {
            return self.server.call(request).await;
        }
        let frame = request.collect().await.unwrap().to_bytes();
        let (mut received, mut response) =
            (self.received.lock().unwrap(), MutateRowsResponse::default());
        for (index, entry) in (0..).zip(MutateRowsRequest::decode(&frame[5..]).unwrap().entries) {
            let attempt = received.iter().filter(|key| **key == entry.row_key).count();
            let status = Status { code: entry.row_key[attempt].into(), ..Status::default() }.into();
            // Results may come in any order.
            response.entries.insert(0, EntryResult { index, status, outcome: None });
            received.push(entry.row_key);
        }
        let message = response.encode_to_vec();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        let body = Full::new(Bytes::from(frame)).with_trailers(async { Some(Ok(trailers)) });
        Response::new(Self::Body::new(body))
    }
}

#[test]
fn only_the_entries_that_may_yet_succeed_are_sent_again() -> Result<()> {
    let received = Arc::<Mutex<_>>::default();
    let server = Server::speaking(|context| Scripted {
        server: Bigtable::new(context),
        received: received.clone(),
    });
    let table =
        connect(&server.host, false, Options::default()).create_table("t", [Family::new("f")])?;
    let scripts: [&[u8]; _] = [
        &[OK],
        &[UNAVAILABLE, ABORTED, OK],
        &[NOT_FOUND],
        &[DEADLINE_EXCEEDED, OK],
        &[DEADLINE_EXCEEDED, NOT_FOUND],
    ];

    let results = table.apply_each(&scripts.map(|key| Mutation::row(key).set("f", "q", "v")));

    let failures = Vec::from_iter(results.iter().map(|it| it.as_ref().err().map(Error::kind)));
    // The last one's refusal says nothing of its first attempt.
    assert_eq!(
        failures,
        [None, None, Some(ErrorKind::NotFound), None, Some(ErrorKind::OutcomeUnknown)]
    );
    assert_eq!(*received.lock().unwrap(), [0, 1, 2, 3, 4, 1, 3, 4, 1].map(|row| scripts[row]));
    Ok(())
}
