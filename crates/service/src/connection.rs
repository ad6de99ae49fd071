//! Accepts a port's connections, and runs each until it ends, idles or is drained.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use hyper::rt::Executor;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::browser_guard::BrowserGuard;
use crate::{BatchedWrites, Context, Options, Protocol};

/// The most concurrent calls on an HTTP/2 connection.
const MAX_STREAMS: u32 = 256;
/// HTTP/2's flow-control window: the most bytes received but unread. They are outside the budget.
const WINDOW_BYTES: u32 = 1 << 20;
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// The pause after `accept` fails. The usual cause, a lack of descriptors, does not clear at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type ConnectionResult = Result<(), Box<dyn Error + Send + Sync>>;

/// What the connections of one port share.
pub(crate) struct Port<P> {
    pub protocol: P,
    pub guard: BrowserGuard,
    pub context: Context,
}

/// Accepts connections until the server drains, and then waits for them to end.
pub(crate) async fn serve<P: Protocol>(
    listener: std::net::TcpListener,
    port: Arc<Port<P>>,
) -> io::Result<()> {
    let (listener, context) = (TcpListener::from_std(listener)?, &port.context);
    let mut connections = JoinSet::new();
    loop {
        let has_room = connections.len() < context.options().max_connections;
        select! {
            () = context.draining() => break,
            Some(_) = connections.join_next() => context.shared.metrics.connections.dec(),
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, peer)) => {
                    context.shared.metrics.connections.inc();
                    let connection = serve_tcp(stream, port.clone());
                    connections.spawn(async move {
                        if let Err(cause) = connection.await {
                            debug!(protocol = P::NAME, %peer, %cause, "connection broke");
                        }
                    });
                }
                Err(cause) => {
                    warn!(protocol = P::NAME, %cause, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    Ok(())
}

/// Sets the socket's options, does any TLS handshake, and serves the connection.
async fn serve_tcp(stream: TcpStream, port: Arc<Port<impl Protocol>>) -> ConnectionResult {
    let Options { stall_timeout, ref tls, .. } = *port.context.options();
    stream.set_nodelay(true)?;
    // Ends a connection whose client has stopped reading its response.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(stall_timeout))?;
    let Some(tls) = tls else { return serve_http(stream, &port).await };
    select! {
        () = port.context.draining() => Ok(()),
        secured = timeout(stall_timeout, tls.acceptor().accept(stream)) => {
            serve_http(secured??, &port).await
        }
    }
}

/// Serves requests until the client leaves, the connection is idle or the server drains.
async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    port: &Arc<Port<impl Protocol>>,
) -> ConnectionResult {
    let options = port.context.options();
    let was_used = Arc::new(AtomicBool::new(false));
    let service = service_fn(|request| {
        was_used.store(true, Relaxed);
        let port = port.clone();
        // The future is kilobytes long, and hyper would move it several times if not boxed.
        Box::pin(async move {
            Ok::<_, Infallible>(match port.guard.refusal(&request) {
                None => port.protocol.call(request).await,
                Some(cause) => port.protocol.forbid(&request.into_parts().0, cause),
            })
        })
    });
    let mut http = Builder::new(EagerExecutor);
    http.http1().timer(TokioTimer::new()).header_read_timeout(options.stall_timeout);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(options.stall_timeout)
        .keep_alive_timeout(options.stall_timeout)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .auto_date_header(false);
    let stream = BatchedWrites::new(stream);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream.clone()), service));
    let (close, must_close) = oneshot::channel();
    tokio::spawn(watch(port.context.clone(), was_used.clone(), close));
    let lifetime = async {
        select! {
            biased;
            _ = must_close => {}
            ended = &mut connection => return ended,
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    };
    stream.drive(lifetime).await?
}

/// Drops `close` once the connection is idle or the server drains. This runs on a task of its own,
/// so that each request need not poll a timer, and a lock that all connections share.
async fn watch(context: Context, was_used: Arc<AtomicBool>, mut close: oneshot::Sender<()>) {
    let idle = async {
        sleep(context.options().stall_timeout).await;
        while was_used.swap(false, Relaxed) {
            sleep(context.options().idle_timeout).await;
        }
    };
    select! {
        () = idle => {}
        () = context.draining() => {}
        () = close.closed() => {}
    }
}

/// Polls each HTTP/2 call once on its connection's task, and spawns it only if it has to wait.
/// Most calls end in that poll, and so wake no other thread.
#[derive(Clone)]
struct EagerExecutor;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for EagerExecutor {
    fn execute(&self, call: F) {
        let mut call = Box::pin(call);
        let start = || call.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        // A panic must end only this call, as it would on a task of its own.
        if let Ok(Poll::Pending) = catch_unwind(AssertUnwindSafe(start)) {
            tokio::spawn(call);
        }
    }
}
