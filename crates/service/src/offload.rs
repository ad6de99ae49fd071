//! Keeps long work from holding up other calls.

use std::future::poll_fn;
use std::pin::pin;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;

/// Yields, so that the connection's other calls can go on. An HTTP/2 call runs on its connection's
/// task until it first waits, and on a task of its own after that.
pub use tokio::task::yield_now as yield_to_other_calls;

/// Awaits `work`. If `is_heavy`, the work may block: this thread's other tasks move to another
/// thread during each poll. Moving them costs more than a light call does, hence the flag.
pub async fn offload<T>(is_heavy: bool, work: impl Future<Output = T>) -> T {
    if is_heavy {
        yield_to_other_calls().await;
    }
    let can_move = || Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    let mut work = pin!(work);
    poll_fn(|context| match is_heavy && can_move() {
        true => block_in_place(|| work.as_mut().poll(context)),
        false => work.as_mut().poll(context),
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn heavy_work_leaves_the_only_worker_to_other_calls() {
        let (done, other_call) = channel();
        let work = async move {
            tokio::spawn(async move { done.send(()) });
            other_call.recv_timeout(Duration::from_secs(20))
        };
        assert_eq!(tokio::spawn(offload(true, work)).await.unwrap(), Ok(()));
    }
}
