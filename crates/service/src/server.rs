//! [`Server`]: binds the ports, serves them, and at shutdown drains them (lets running calls end).

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;

use socket2::SockRef;
use tokio::runtime::Builder;
use tokio::select;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{info, warn};
use widerow::Database;

use crate::browser_guard::BrowserGuard;
use crate::budget::Budget;
use crate::connection::{Port, serve};
use crate::context::Shared;
use crate::metrics::Metrics;
use crate::metrics_port::MetricsPort;
use crate::{Context, Options, Protocol};

/// The most connections that may wait to be accepted.
const BACKLOG: i32 = 1024;

/// Serves one database on any number of ports.
pub struct Server {
    shared: Arc<Shared>,
    ports: Vec<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

impl Server {
    /// A server with no ports yet.
    pub fn new(db: Database, options: Options) -> Self {
        let shared = Shared {
            db,
            budget: Budget::new(options.budget_bytes),
            options,
            metrics: Metrics::new().expect("the metrics' names are valid").into(),
            draining: Default::default(),
        };
        Self { shared: shared.into(), ports: Vec::new() }
    }

    /// Binds `HOST:PORT`, or a `PORT` of loopback, for the protocol that `make` gives. Port 0 picks
    /// a free one. Connections wait until the server runs.
    ///
    /// Beyond loopback it fails without TLS and authentication, unless [`Options::insecure`] is set.
    pub fn listen<P: Protocol>(
        &mut self,
        address: &str,
        make: impl FnOnce(Context) -> P,
    ) -> io::Result<SocketAddr> {
        let context = self.context(P::NAME);
        let protocol = make(context.clone());
        let listener = self.bind(address, protocol.authenticates()).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot serve {} on {address}: {cause}", P::NAME))
        })?;
        let guard = BrowserGuard::new(protocol.authenticates(), address, listener.local_addr()?);
        let address = listener.local_addr()?;
        info!(protocol = P::NAME, %address, tls = self.shared.options.tls.is_some(), "listening");
        self.ports.push(Box::pin(serve(listener, Port { protocol, guard, context }.into())));
        Ok(address)
    }

    /// The context for a protocol of this name. With it, tests can run a protocol without a port.
    pub fn context(&self, protocol: &'static str) -> Context {
        Context { protocol, shared: self.shared.clone() }
    }

    /// As [`Self::listen`], for Prometheus to read `/metrics`.
    pub fn listen_for_metrics(&mut self, address: &str) -> io::Result<SocketAddr> {
        self.listen(address, MetricsPort)
    }

    fn bind(&self, address: &str, authenticates: bool) -> io::Result<TcpListener> {
        let addresses = Vec::from_iter(match address.parse::<u16>() {
            Ok(port) => ("127.0.0.1", port).to_socket_addrs()?,
            Err(_) => address.to_socket_addrs()?,
        });
        let lacks = match (self.shared.options.tls.is_some(), authenticates) {
            _ if addresses.iter().all(|address| address.ip().to_canonical().is_loopback()) => None,
            (true, true) => None,
            (true, false) => Some("authentication"),
            (false, true) => Some("TLS"),
            (false, false) => Some("TLS and authentication"),
        };
        if let Some(lacks) = lacks {
            if !self.shared.options.insecure {
                let cause = format!("an address beyond loopback needs {lacks}, or --insecure");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
            }
            warn!(address, lacks, "serving insecurely");
        }
        let listener = TcpListener::bind(&*addresses)?;
        SockRef::from(&listener).listen(BACKLOG)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    /// Serves until `stop` is ready. Then it closes the ports, and gives running calls
    /// [`Options::drain_timeout`] to finish. The database stays open.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        let mut ports = JoinSet::from_iter(self.ports);
        select! {
            () = stop => info!("draining"),
            Some(failed) = ports.join_next() => return failed?,
        }
        self.shared.draining.send_replace(true);
        if timeout(self.shared.options.drain_timeout, ports.join_all()).await.is_err() {
            warn!("closing the connections that outlasted the drain");
        }
        info!("stopped");
        Ok(())
    }

    /// Blocks in [`Self::run`] until SIGTERM or SIGINT. Calls `ready` once it handles both.
    pub fn run_until_signal(self, ready: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let threads = self.shared.options.threads.get();
        Builder::new_multi_thread().worker_threads(threads).enable_all().build()?.block_on(async {
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            ready()?;
            self.run(async {
                select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            })
            .await
        })
    }
}
