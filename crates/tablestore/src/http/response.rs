//! Builds a response: its status, its body, and the headers that date, number and sign it.

use std::io::Cursor;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Response, StatusCode};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use prost::Message;
use widerow_service::{Call, Reservation, offload};

use crate::limits::LIGHT_BYTES;
use crate::wire::messages;
use crate::wire::signature::{SigningKey, content_md5, header, value_of};
use crate::{Code, Error};

/// The Python SDK needs the fraction of a second.
const DATE_FORMAT: DateTimePrinter = DateTimePrinter::new().precision(Some(3));

pub type ResponseBody = Full<Cursor<Payload>>;

/// The bytes of a response, which count against the server's budget until they have been sent.
pub struct Payload {
    bytes: Vec<u8>,
    /// `None` for an error, whose message is short.
    _reservation: Option<Reservation>,
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A response that lacks only its headers.
pub struct UnsignedResponse {
    status: StatusCode,
    md5: String,
    payload: Payload,
}

impl UnsignedResponse {
    /// Ends `call` as a success. `bytes` is the operation's encoded response.
    pub async fn success(call: Call, bytes: Vec<u8>, reservation: Reservation) -> Self {
        let md5 = offload(bytes.len() > LIGHT_BYTES, async { content_md5(&bytes) }).await;
        call.succeed();
        let payload = Payload { bytes, _reservation: Some(reservation) };
        Self { status: StatusCode::OK, md5, payload }
    }

    /// Ends `call` with an error.
    pub fn error(call: Call, error: Error) -> Self {
        match error.code {
            Code::InternalServerError => call.fail(error.code.name(), &error),
            code => call.refuse(code.name(), &error),
        }
        let (status, bytes) = (error.code.status(), messages::Error::from(error).encode_to_vec());
        Self { status, md5: content_md5(&bytes), payload: Payload { bytes, _reservation: None } }
    }

    /// Adds the headers. `id` is the number that the server gives the request.
    pub fn sign(self, key: &SigningKey, request: &Parts, id: u64) -> Response<ResponseBody> {
        let signed = [
            (header::CONTENT_MD5, header_value(self.md5)),
            (header::CONTENT_TYPE, const { HeaderValue::from_static("protocol buffer") }),
            (header::DATE, header_value(DATE_FORMAT.timestamp_to_string(&Timestamp::now()))),
            (header::REQUEST_ID, id.into()),
        ];
        let lines = signed.iter().map(|(name, value)| (name, value.as_bytes()));
        let signature = key.sign_response(request.uri.path(), lines);
        let key_id = value_of(&request.headers, &header::ACCESS_KEY_ID).filter(|id| id.is_ascii());
        let authorization = [b"OTS ", key_id.unwrap_or_default(), b":", signature.as_bytes()];
        let mut headers = HeaderMap::with_capacity(2 * signed.len());
        headers.extend(signed);
        headers.insert(AUTHORIZATION, header_value(authorization.concat()));

        let mut response = Response::new(Full::new(Cursor::new(self.payload)));
        (*response.status_mut(), *response.headers_mut()) = (self.status, headers);
        response
    }
}

fn header_value(text: impl Into<Bytes>) -> HeaderValue {
    HeaderValue::from_maybe_shared(text.into()).unwrap_or_else(|_| HeaderValue::from_static(""))
}
