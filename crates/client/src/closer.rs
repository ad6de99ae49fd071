//! Closing an embedded database on another thread when its last async handle is dropped.
//!
//! Closing waits for the disk, which must not block the async task that drops the handle.

use std::any::Any;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::runtime::runtime;

/// How many handles have been handed to another thread and are not gone yet.
static PENDING: Mutex<usize> = Mutex::new(0);
static NONE_PENDING: Condvar = Condvar::new();

/// Keeps a database open for the async handles that share it. It must be their last field, so that
/// their own library handles are dropped first.
#[derive(Clone, Debug)]
pub struct Closer {
    _handle: Option<Arc<DropInBackground>>,
}

/// Sends its handle to another thread to be dropped.
#[derive(Debug)]
struct DropInBackground(Option<Box<dyn Any + Send + Sync>>);

/// Counts towards [`PENDING`] while it lives.
struct Pending;

impl Closer {
    /// `handle` is one of the library's, or `None` for a remote database.
    pub fn new(handle: Option<impl Any + Send + Sync>) -> Self {
        Self { _handle: handle.map(|handle| Arc::new(DropInBackground(Some(Box::new(handle))))) }
    }
}

/// Waits until the directories whose async handles have been dropped can be opened again.
pub fn wait_for_dropped() {
    NONE_PENDING.wait_while(&mut PENDING.lock(), |pending| *pending > 0);
}

impl Drop for DropInBackground {
    fn drop(&mut self) {
        *PENDING.lock() += 1;
        let handle = (self.0.take(), Pending);
        if let Ok(runtime) = runtime() {
            runtime.spawn_blocking(move || drop(handle));
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        *PENDING.lock() -= 1;
        NONE_PENDING.notify_all();
    }
}
