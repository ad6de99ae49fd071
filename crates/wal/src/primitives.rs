//! The synchronisation primitives. This crate's unit tests get shuttle's, which explore schedules.

use std::sync::PoisonError;

#[cfg(test)]
use shuttle as platform;
#[cfg(not(test))]
use std as platform;

pub(crate) use platform::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
pub(crate) use platform::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use platform::thread;

/// Ignores poison: a panic in one caller's closure should not spread to every other thread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}
