//! Turns a handler's result into an HTTP response, and records how the call ended.

use std::task::{Poll, ready};

use bytes::BufMut;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use hyper::Response;
use hyper::header::CONTENT_TYPE;
use prost::Message;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody, EncodeBuf, Encoder};
use tonic::{Code, Status};
use widerow::{Error, Result};
use widerow_bigtable_proto::convert::status;
use widerow_bigtable_proto::messages::Any;
use widerow_bigtable_proto::messages::longrunning::{Operation, operation};
use widerow_bigtable_proto::{Dialect, NATIVE_HEADER, NATIVE_REVISION};
use widerow_service::{Call, Reservation};

/// The encoded messages of a response. An error ends the stream.
pub struct Reply(BoxStream<'static, Result<Vec<u8>>>);

impl Reply {
    pub fn stream(messages: impl Stream<Item = Result<Vec<u8>>> + Send + 'static) -> Self {
        Self(messages.boxed())
    }

    /// Keeps a share of the memory budget until the messages have been sent or dropped.
    pub fn holding(self, reservation: Reservation) -> Self {
        Self::stream(self.0.inspect(move |_| _ = &reservation))
    }

    pub fn list(messages: impl IntoIterator<Item: Message>) -> Self {
        let encoded = Vec::from_iter(messages.into_iter().map(|it| it.encode_to_vec()));
        Self::stream(stream::iter(encoded).map(Ok))
    }
}

impl<M: Message> From<M> for Reply {
    fn from(message: M) -> Self {
        Self::stream(stream::iter([Ok(message.encode_to_vec())]))
    }
}

/// A long-running operation on `subject` that is already done, so the client has nothing to poll.
pub fn finished_operation(subject: &str, metadata: Any, response: Any) -> Operation {
    let name = format!("operations/{subject}/operations/{}", fastrand::u32(..));
    let result = Some(operation::Result::Response(response));
    Operation { name, metadata: Some(metadata), done: true, result }
}

pub fn respond(reply: Result<Reply>, call: Call, dialect: Dialect) -> Response<Body> {
    let mut response = match reply {
        Ok(reply) => {
            let messages = recorded(reply, call, dialect);
            let body = EncodeBody::new_server(Verbatim, messages, None, Default::default(), None);
            let mut response = Response::new(Body::new(body));
            response.headers_mut().insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
            response
        }
        Err(error) => record(call, &error, dialect).into_http(),
    };
    if dialect == Dialect::Native {
        response.headers_mut().insert(NATIVE_HEADER, NATIVE_REVISION.into());
    }
    response
}

/// Records a failed call as the server's fault or as a refusal, and gives its status.
fn record(call: Call, error: &Error, dialect: Dialect) -> Status {
    let status = status::encode(error, dialect);
    let name = status::name(status.code());
    match status.code() {
        Code::Unknown | Code::Internal | Code::DataLoss | Code::ResourceExhausted => {
            call.fail(name, error);
        }
        _ => call.refuse(name, error),
    }
    status
}

/// Passes on a reply's messages, and records the call's result when they end.
fn recorded(
    mut reply: Reply,
    call: Call,
    dialect: Dialect,
) -> impl Stream<Item = Result<Vec<u8>, Status>> {
    let mut call = Some(call);
    stream::poll_fn(move |context| {
        Poll::Ready(match ready!(reply.0.poll_next_unpin(context)) {
            Some(Ok(message)) => Some(Ok(message)),
            Some(Err(error)) => call.take().map(|call| Err(record(call, &error, dialect))),
            None => {
                call.take().into_iter().for_each(Call::succeed);
                None
            }
        })
    })
}

/// Lets tonic frame messages that are already encoded.
struct Verbatim;

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(512, 32 << 10)
    }
}
