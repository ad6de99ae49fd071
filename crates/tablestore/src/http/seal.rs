//! The headers that date, number and sign a response.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use jiff::Timestamp;

use crate::wire::signature::{Base64, SigningKey, content_md5, header};

const CONTENT_TYPE: &str = "protocol buffer";
/// SHA-1 in Base64.
const SIGNATURE_BYTES: usize = 28;
/// An answer that tells only the consumed capacity fits in this.
const MAX_ROWLESS_BYTES: usize = 16;

/// What is known of a response's headers when its request arrives, which is also its date.
pub struct Seal {
    date: HeaderValue,
    request_id: HeaderValue,
    /// Up to the signature.
    authorization: Vec<u8>,
}

impl Seal {
    pub fn new(date: Date, next_request_id: &AtomicU64, key_id: &[u8]) -> Self {
        let key_id = if key_id.is_ascii() { key_id } else { &[] };
        // With no room to spare, it becomes the header's value as it is.
        let mut authorization = Vec::with_capacity("OTS :".len() + key_id.len() + SIGNATURE_BYTES);
        for part in [b"OTS ", key_id, b":"] {
            authorization.extend_from_slice(part);
        }
        Self {
            date: date.text,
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

/// The time to the second, so that a thread seldom has to read the clock and spell it.
#[derive(Clone)]
pub struct Date {
    pub second: i64,
    text: HeaderValue,
}

impl Date {
    /// `now` has only just passed. If the clock is set, the date follows within a second.
    pub fn at(now: Instant) -> Self {
        thread_local!(static LAST: RefCell<Option<(Date, Instant)>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| match last {
            Some((date, end)) if now < *end => date.clone(),
            _ => {
                let time = Timestamp::now();
                let passed = Duration::from_nanos(time.subsec_nanosecond().unsigned_abs().into());
                // The Python SDK needs the fraction.
                let text = text(time.strftime("%FT%T.000Z").to_string());
                let date = Self { second: time.as_second(), text };
                last.insert((date, now + (Duration::from_secs(1) - passed))).0.clone()
            }
        })
    }
}

/// Most writes get the same few bytes for an answer, so a thread keeps their digest.
pub fn digest(body: &[u8]) -> Base64 {
    thread_local!(static LAST: RefCell<Option<(Vec<u8>, Base64)>> = const { RefCell::new(None) });
    if body.len() > MAX_ROWLESS_BYTES {
        return content_md5(body);
    }
    LAST.with_borrow_mut(|last| match last {
        Some((same, digest)) if same == body => *digest,
        _ => last.insert((body.into(), content_md5(body))).1,
    })
}

fn text(bytes: impl Into<Bytes>) -> HeaderValue {
    HeaderValue::from_maybe_shared(bytes.into()).unwrap_or(const { HeaderValue::from_static("") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_digest_serves_only_the_same_bytes() {
        let long = [1; MAX_ROWLESS_BYTES + 1];
        for body in [&[1, 2][..], &[1, 2], &[1, 3], &[], &long, &[], &[1], &long[1..], &[1, 2]] {
            assert_eq!(digest(body).as_bytes(), content_md5(body).as_bytes());
        }
    }

    #[test]
    fn a_date_is_kept_only_until_its_second_ends() {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(1100) {
            let earliest = Timestamp::now() - Duration::from_millis(1);
            let Date { second, text } = Date::at(Instant::now());
            assert!((earliest.as_second()..=Timestamp::now().as_second()).contains(&second));
            assert_eq!(text, format!("{:.3}", Timestamp::from_second(second).unwrap()));
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
