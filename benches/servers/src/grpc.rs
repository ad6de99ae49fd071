//! A minimal gRPC client. A full one would spend more time on each call than the server does.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{Builder, SendRequest};
use hyper::http::uri::{Authority, Scheme};
use hyper::{Request, Uri};
use prost::Message;
use tokio::net::TcpStream;
use widerow_service::BatchedWrites;

const WINDOW_BYTES: u32 = 4 << 20;
const FRAME_HEADER_BYTES: usize = 5;

/// Clones share the connection.
#[derive(Clone)]
pub struct Channel(SendRequest<Bytes>, Authority);

impl Channel {
    pub async fn connect(host: &str) -> Result<Self> {
        let (stream, mut builder) = (TcpStream::connect(host).await?, Builder::new());
        stream.set_nodelay(true)?;
        let stream = BatchedWrites::new(stream);
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, driver) = builder.handshake(stream.clone()).await?;
        tokio::spawn(async move { stream.drive(driver).await });
        Ok(Self(sender, host.parse()?))
    }

    /// Makes a call, and hands each of its responses to `take`.
    pub async fn call<R: Message + Default>(
        &mut self,
        path: &'static str,
        request: impl Message,
        mut take: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let length = request.encoded_len();
        let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES + length);
        frame.put_uint(length as u64, FRAME_HEADER_BYTES);
        request.encode(&mut frame)?;
        let uri =
            Uri::builder().scheme(Scheme::HTTP).authority(self.1.clone()).path_and_query(path);
        let head =
            Request::post(uri.build()?).header("content-type", "application/grpc").body(())?;
        std::future::poll_fn(|context| self.0.poll_ready(context)).await?;
        let (response, mut sending) = self.0.send_request(head, false)?;
        sending.send_data(frame.into(), true)?;

        let ((head, mut body), mut unread) = (response.await?.into_parts(), BytesMut::new());
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            unread.extend_from_slice(&data);
            while let Ok(length) = (&unread[..]).try_get_uint(FRAME_HEADER_BYTES)
                && unread.len() >= FRAME_HEADER_BYTES + length as usize
            {
                unread.advance(FRAME_HEADER_BYTES);
                take(R::decode(unread.split_to(length as usize).freeze())?)?;
            }
        }
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        ensure!(trailers.get("grpc-status").context("no status")? == "0", "{path}: {trailers:?}");
        Ok(())
    }
}
