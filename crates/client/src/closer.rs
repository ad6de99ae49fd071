//! Dropping the last handle on a directory closes it, which waits for the disk. For async handles
//! that happens on another thread.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::runtime;

/// How many handles have been handed to another thread and are not gone yet.
static PENDING: Mutex<usize> = Mutex::new(0);
static NONE_PENDING: Condvar = Condvar::new();

/// Keeps a database open for the async handles that share it. It must be their last field, so that
/// their own library handles are dropped first.
#[derive(Clone)]
pub struct Closer {
    _kept: Option<Arc<Kept>>,
}

struct Kept(Option<Box<dyn Any + Send + Sync>>);

/// Counts towards [`PENDING`] while it lives.
struct Pending;

impl Closer {
    /// `handle` is one of the library's, or `None` for a remote database.
    pub fn new(handle: Option<impl Any + Send + Sync>) -> Self {
        Self { _kept: handle.map(|handle| Arc::new(Kept(Some(Box::new(handle))))) }
    }
}

/// Waits until the directories whose async handles have been dropped can be opened again.
pub fn wait_for_dropped() {
    NONE_PENDING.wait_while(&mut PENDING.lock(), |pending| *pending > 0);
}

impl Drop for Kept {
    fn drop(&mut self) {
        *PENDING.lock() += 1;
        runtime::drop_elsewhere((self.0.take(), Pending));
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        *PENDING.lock() -= 1;
        NONE_PENDING.notify_all();
    }
}

impl fmt::Debug for Closer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Closer")
    }
}
