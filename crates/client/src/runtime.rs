//! The threads that drive remote calls, so that a caller may use any async runtime, or none.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use widerow::{Error, ErrorKind, Result};

/// Starts the threads on first use. It must have succeeded before [`drive`] or [`block_on`] runs.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(2).thread_name("widerow-client").enable_all().build()
    });
    let failed =
        |cause| Error::new(ErrorKind::Io, format!("cannot start the client's threads: {cause}"));
    RUNTIME.as_ref().map_err(failed)
}

/// Awaits a remote call, whose sockets and timers are served by our threads.
pub async fn drive<T>(call: impl Future<Output = T>) -> T {
    let mut call = pin!(call);
    poll_fn(|context| {
        let _entered = runtime().map(Runtime::enter);
        call.as_mut().poll(context)
    })
    .await
}

/// Blocks on a remote call. Unlike tokio's `block_on`, this does not panic within a task.
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(drive(call)))
}

/// Runs a call that waits for the disk on another thread, and awaits it.
pub async fn unblock<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = runtime()?.spawn_blocking(call).await;
    ended.map_err(|cause| {
        Error::new(ErrorKind::OutcomeUnknown, cause.to_string()).with_source(cause)
    })?
}
