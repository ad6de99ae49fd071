//! Reads a request's body within its limits of size, memory and time.

use std::error::Error;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

use crate::{Busy, Context, Reservation};

/// Each byte that arrives extends the deadline by this much, so a client must send 64 KiB a second.
const NANOS_PER_BYTE: u64 = 1_000_000_000 / (64 << 10);

/// A request's body, from a connection or from memory.
pub trait RequestBody: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin {}

impl<B: Body<Data = Bytes, Error: Error + Send + Sync + 'static> + Unpin> RequestBody for B {}

/// Why a request's body was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It is longer than this many bytes.
    #[error("the request is longer than {0} bytes")]
    TooLarge(usize),
    /// Other calls hold the memory that it needs.
    #[error(transparent)]
    Busy(#[from] Busy),
    /// The client sent it too slowly.
    #[error("the request arrived too slowly")]
    TimedOut,
    /// The connection or the stream broke.
    #[error("the request was cut short: {0}")]
    Broken(Box<dyn Error + Send + Sync>),
}

impl Context {
    /// Reads a whole body, and reserves its memory. Keep the reservation for as long as the bytes,
    /// or anything decoded from them, are in use.
    pub async fn read_body(
        &self,
        mut body: impl RequestBody,
        limit_bytes: usize,
    ) -> Result<(Bytes, Reservation), BodyError> {
        // Only bytes that have arrived are reserved, so a false `Content-Length` takes no memory.
        let mut reservation = self.reservation();
        let limit_bytes = limit_bytes.min(reservation.max_bytes());
        if body.size_hint().lower() > limit_bytes as u64 {
            return Err(BodyError::TooLarge(limit_bytes));
        }
        let deadline = Instant::now() + self.options().stall_timeout;
        let mut bytes = BytesMut::new();
        while !body.is_end_stream() {
            let extension = Duration::from_nanos(bytes.len() as u64 * NANOS_PER_BYTE);
            let frame = timeout_at(deadline + extension, body.frame()).await;
            let Some(frame) = frame.or(Err(BodyError::TimedOut))? else { break };
            let frame = frame.map_err(|cause| BodyError::Broken(cause.into()))?;
            let Ok(data) = frame.into_data() else { continue };
            let length = bytes.len() + data.len();
            if length > limit_bytes {
                return Err(BodyError::TooLarge(limit_bytes));
            }
            reservation.resize(length)?;
            if bytes.is_empty() && body.is_end_stream() {
                return Ok((data, reservation));
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.freeze(), reservation))
    }
}
