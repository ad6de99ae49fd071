//! Reads a request's body within its limits of size, memory and time.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

use crate::{Busy, Context, Reservation};

/// Each byte that arrives earns this much more time: a floor of 64 KiB a second.
const NANOS_PER_BYTE: u64 = 1_000_000_000 / (64 << 10);

/// A request's body, from a connection or from memory.
pub trait RequestBody: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin {}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> RequestBody for B {}

/// Why a request's body was not read.
#[derive(Debug)]
pub enum BodyError {
    /// It is longer than this many bytes.
    TooLarge(usize),
    /// Other calls hold the memory that it needs.
    Busy,
    /// The client sent it too slowly.
    TimedOut,
    /// The connection or the stream broke.
    Broken(Box<dyn Error + Send + Sync>),
}

impl Context {
    /// Reads a whole body. Keep the reservation for as long as the bytes, or what was made of them.
    pub async fn read_body(
        &self,
        mut body: impl RequestBody,
        limit_bytes: usize,
    ) -> Result<(Bytes, Reservation), BodyError> {
        // Only what has arrived is charged, so that a claim of a great length takes nothing.
        let mut held = self.reservation();
        let limit_bytes = limit_bytes.min(held.max_bytes());
        if body.size_hint().lower() > limit_bytes as u64 {
            return Err(BodyError::TooLarge(limit_bytes));
        }
        let mut start = None;
        let mut bytes = BytesMut::new();
        while !body.is_end_stream() {
            // Most bodies come with their head, and need no timer.
            let frame = match poll_fn(|it| Poll::Ready(pin!(body.frame()).poll(it))).await {
                Poll::Ready(frame) => frame,
                Poll::Pending => {
                    let earned = Duration::from_nanos(bytes.len() as u64 * NANOS_PER_BYTE);
                    let allowed = self.options().stall_timeout + earned;
                    let deadline = *start.get_or_insert_with(Instant::now) + allowed;
                    timeout_at(deadline, body.frame()).await.or(Err(BodyError::TimedOut))?
                }
            };
            let Some(frame) = frame else { break };
            let Ok(data) = frame.map_err(|it| BodyError::Broken(it.into()))?.into_data() else {
                continue;
            };
            let length = bytes.len() + data.len();
            if length > limit_bytes {
                return Err(BodyError::TooLarge(limit_bytes));
            }
            held.resize(length).or(Err(BodyError::Busy))?;
            if bytes.is_empty() && body.is_end_stream() {
                return Ok((data, held));
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.freeze(), held))
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge(limit) => write!(f, "the request is longer than {limit} bytes"),
            Self::Busy => Busy.fmt(f),
            Self::TimedOut => f.write_str("the request arrived too slowly"),
            Self::Broken(cause) => write!(f, "the request was cut short: {cause}"),
        }
    }
}

impl Error for BodyError {}
