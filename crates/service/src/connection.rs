//! Accepts a port's connections, and runs each until it ends, idles or is drained.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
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

use crate::guard::Guard;
use crate::{Context, Corked, Protocol};

/// Calls at once on an HTTP/2 connection.
const MAX_STREAMS: u32 = 256;
/// What a connection may send before it is read. The budget does not count it.
const WINDOW_BYTES: u32 = 1 << 20;
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// Accepting fails when descriptors run out, which takes time to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Ended = Result<(), Box<dyn Error + Send + Sync>>;

/// Serves a port until the drain, and then waits for its connections.
pub(crate) async fn serve<P: Protocol>(
    listener: std::net::TcpListener,
    protocol: Arc<P>,
    guard: Guard,
    context: Context,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    loop {
        let has_room = connections.len() < context.options().max_connections;
        select! {
            () = context.draining() => break,
            Some(_) = connections.join_next() => {
                context.shared.connections.fetch_sub(1, Relaxed);
            }
            accepted = listener.accept(), if has_room => match accepted {
                Ok((stream, peer)) => {
                    context.shared.connections.fetch_add(1, Relaxed);
                    let connection = open(stream, protocol.clone(), guard.clone(), context.clone());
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

async fn open(
    stream: TcpStream,
    protocol: Arc<impl Protocol>,
    guard: Guard,
    context: Context,
) -> Ended {
    let stall_timeout = context.options().stall_timeout;
    stream.set_nodelay(true)?;
    // Ends a connection whose peer takes none of a response.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(stall_timeout))?;
    let Some(tls) = &context.options().tls else {
        return speak(stream, protocol, guard, &context).await;
    };
    select! {
        () = context.draining() => Ok(()),
        secured = timeout(stall_timeout, tls.acceptor().accept(stream)) => {
            speak(secured??, protocol, guard, &context).await
        }
    }
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocol: Arc<impl Protocol>,
    guard: Guard,
    context: &Context,
) -> Ended {
    let options = context.options();
    let was_used = Arc::new(AtomicBool::new(false));
    let service = service_fn({
        let was_used = was_used.clone();
        move |request| {
            was_used.store(true, Relaxed);
            let (protocol, refusal) = (protocol.clone(), guard.refusal(&request));
            // It takes kilobytes, which hyper would move several times, and `Box::pin` once.
            let place = Box::new_uninit();
            let call = async move {
                Ok::<_, Infallible>(match refusal {
                    None => protocol.call(request).await,
                    Some(cause) => protocol.forbid(&request, cause),
                })
            };
            Box::into_pin(Box::write(place, call))
        }
    });
    let mut http = Builder::new(Eager);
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
    let stream = Corked::new(stream);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream.clone()), service));
    // On a task of its own, so that each request need not poll a timer and a lock that all share.
    let (context, (mut running, must_end)) = (context.clone(), oneshot::channel::<()>());
    tokio::spawn(async move {
        let idle = async {
            sleep(context.options().stall_timeout).await;
            while was_used.swap(false, Relaxed) {
                sleep(context.options().idle_timeout).await;
            }
        };
        select! {
            () = idle => {}
            () = context.draining() => {}
            () = running.closed() => {}
        }
    });
    let lifetime = async {
        select! {
            biased;
            _ = must_end => {}
            ended = &mut connection => return ended,
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    };
    stream.drive(lifetime).await?
}

/// Starts each HTTP/2 call on its connection's task. Most end there, and so wake no other thread.
#[derive(Clone)]
struct Eager;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Eager {
    fn execute(&self, call: F) {
        let mut call = Box::pin(call);
        let start = || call.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
        // As on a task of its own, a panic ends only that call.
        if let Ok(Poll::Pending) = catch_unwind(AssertUnwindSafe(start)) {
            tokio::spawn(call);
        }
    }
}
