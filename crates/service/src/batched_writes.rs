//! Batches the responses that a connection has ready into one system call.
//!
//! `h2` flushes after every frame of more than 256 bytes, and a write to a socket costs more than
//! serving a small call does.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

const BUFFER_BYTES: usize = 32 << 10;

/// A buffered stream that ignores flushes, and leaves them to [`Self::drive`]. Clones share it.
#[derive(Debug)]
pub struct BatchedWrites<S>(Arc<Mutex<BufWriter<S>>>);

impl<S: AsyncWrite + Unpin> BatchedWrites<S> {
    /// Wraps `stream`.
    pub fn new(stream: S) -> Self {
        Self(Arc::new(BufWriter::with_capacity(BUFFER_BYTES, stream).into()))
    }

    /// Awaits `connection`, the future that writes to this stream. Flushes each time that future
    /// has to wait, and when it ends.
    pub async fn drive<T>(&self, connection: impl Future<Output = T>) -> io::Result<T> {
        let flush = |context: &mut Context<'_>| self.with(|stream| stream.poll_flush(context));
        let mut connection = pin!(connection);
        let ended = poll_fn(|context| match connection.as_mut().poll(context) {
            Poll::Ready(ended) => Poll::Ready(Ok(ended)),
            Poll::Pending => match flush(context) {
                Poll::Ready(Err(cause)) => Poll::Ready(Err(cause)),
                _ => Poll::Pending,
            },
        })
        .await?;
        poll_fn(flush).await.map(|()| ended)
    }

    fn with<T>(&self, act: impl FnOnce(Pin<&mut BufWriter<S>>) -> T) -> T {
        act(Pin::new(&mut self.0.lock()))
    }
}

impl<S> Clone for BatchedWrites<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for BatchedWrites<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_read(context, buffer))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BatchedWrites<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_shutdown(context))
    }
}
