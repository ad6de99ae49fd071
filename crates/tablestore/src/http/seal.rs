//! The headers that date, number and sign a response.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use jiff::Timestamp;

use crate::wire::signature::{Base64, SigningKey, header};

const CONTENT_TYPE: &str = "protocol buffer";
/// SHA-1 in Base64.
const SIGNATURE_BYTES: usize = 28;

/// What is known of a response's headers when its request arrives, which is also its date.
pub struct Seal {
    date: HeaderValue,
    request_id: HeaderValue,
    /// Up to the signature.
    authorization: Vec<u8>,
}

impl Seal {
    pub fn new(now: Timestamp, next_request_id: &AtomicU64, key_id: &[u8]) -> Self {
        let key_id = if key_id.is_ascii() { key_id } else { &[] };
        // With no room to spare, it becomes the header's value as it is.
        let mut authorization = Vec::with_capacity("OTS :".len() + key_id.len() + SIGNATURE_BYTES);
        for part in [b"OTS ", key_id, b":"] {
            authorization.extend_from_slice(part);
        }
        Self {
            date: date(now),
            request_id: next_request_id.fetch_add(1, Relaxed).into(),
            authorization,
        }
    }

    /// Adds the headers for a body with this digest.
    pub fn apply(mut self, path: &str, key: &SigningKey, digest: &Base64, headers: &mut HeaderMap) {
        let signed = [
            (&const { header::CONTENT_MD5 }, digest.as_bytes()),
            (&const { header::CONTENT_TYPE }, CONTENT_TYPE.as_bytes()),
            (&const { header::DATE }, self.date.as_bytes()),
            (&const { header::REQUEST_ID }, self.request_id.as_bytes()),
        ];
        self.authorization.extend_from_slice(key.sign_response(path, signed).as_bytes());
        headers.insert(header::CONTENT_MD5, text(digest.as_bytes().to_vec()));
        headers.insert(header::CONTENT_TYPE, const { HeaderValue::from_static(CONTENT_TYPE) });
        headers.insert(header::DATE, self.date);
        headers.insert(header::REQUEST_ID, self.request_id);
        headers.insert(AUTHORIZATION, text(self.authorization));
    }
}

/// To the second, so that a thread seldom has to spell it. The Python SDK needs the fraction.
fn date(now: Timestamp) -> HeaderValue {
    thread_local!(static LAST: RefCell<Option<(i64, HeaderValue)>> = const { RefCell::new(None) });
    LAST.with_borrow_mut(|last| match last {
        Some((second, date)) if *second == now.as_second() => date.clone(),
        _ => {
            let date = text(now.strftime("%FT%T.000Z").to_string());
            last.insert((now.as_second(), date)).1.clone()
        }
    })
}

fn text(bytes: impl Into<Bytes>) -> HeaderValue {
    HeaderValue::from_maybe_shared(bytes.into()).unwrap_or(const { HeaderValue::from_static("") })
}
