//! Counted references to parts of buffers.
//!
//! A part of an `Arc<[u8]>` takes four words to hold, or a bounds check at each use. This takes two
//! and none, and rows are little else.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::fmt;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use crate::intrinsics::prefetch;

/// What a buffer keeps just before its bytes.
struct Header {
    /// How many [`SharedBytes`] there are of it.
    count: AtomicUsize,
    capacity: usize,
}

/// Bytes that never change, in a buffer that is freed with its last part.
pub struct SharedBytes {
    // The `len` bytes at `start` are initialised, lie `offset` bytes into a buffer, and are never
    // written again. This holds one of that buffer's counts.
    start: NonNull<u8>,
    len: u32,
    offset: u32,
}

// SAFETY: the bytes are only read, and the count is atomic.
unsafe impl Send for SharedBytes {}
// SAFETY: as above.
unsafe impl Sync for SharedBytes {}

impl SharedBytes {
    /// The longest buffer. The limits on commits, pages and rows keep far below it.
    pub const MAX_BYTES: usize = (1 << 31) - 64;
    /// The header's and the allocator's share of a buffer.
    pub const OVERHEAD_BYTES: usize = 2 * size_of::<Header>();

    /// A buffer of `len` zeros, as `write` leaves them if it gives true.
    #[inline]
    pub fn filled(len: usize, write: impl FnOnce(&mut [u8]) -> bool) -> Option<Self> {
        let mut buffer = Self::with_capacity(len);
        // SAFETY: the buffer has room for them, and nothing else refers to it.
        let bytes = unsafe {
            buffer.start.write_bytes(0, len);
            std::slice::from_raw_parts_mut(buffer.start.as_ptr(), len)
        };
        buffer.len = len as u32;
        write(bytes).then_some(buffer)
    }

    /// A copy of `first` and then `second`.
    #[inline]
    pub fn concat(first: &[u8], second: &[u8]) -> Self {
        let mut buffer = Self::with_capacity(first.len() + second.len());
        // SAFETY: the buffer has room for both, and nothing else refers to it.
        unsafe {
            buffer.push(first);
            buffer.push(second);
        }
        buffer
    }

    /// The bytes in `range`, or none if that is out of bounds.
    #[inline(always)]
    pub fn part(mut self, range: Range<usize>) -> Self {
        let Range { start, end } = if self.get(range.clone()).is_some() { range } else { 0..0 };
        // SAFETY: `start` is at most `len`.
        self.start = unsafe { self.start.add(start) };
        (self.len, self.offset) = ((end - start) as u32, self.offset + start as u32);
        self
    }

    /// Whether this is all of its buffer.
    #[inline]
    pub fn is_whole(&self) -> bool {
        // SAFETY: the buffer lives for as long as this part does.
        self.offset == 0 && unsafe { self.header().as_ref() }.capacity == self.len()
    }

    /// Starts loading `len` bytes from `offset` on, and the count, into the processor's cache.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, len: usize) {
        prefetch(self.header().as_ptr(), 1);
        prefetch(self.as_ptr().wrapping_add(offset), len);
    }

    /// The empty start of a new buffer.
    #[inline]
    fn with_capacity(capacity: usize) -> Self {
        let layout = layout(capacity);
        // SAFETY: the layout is not empty. It has room for the header, and is aligned for it.
        unsafe {
            let header = NonNull::new(alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout));
            header.cast().write(Header { count: AtomicUsize::new(1), capacity });
            Self { start: header.add(size_of::<Header>()), len: 0, offset: 0 }
        }
    }

    /// # Safety
    ///
    /// The buffer must have room for `bytes` after this part, and no other part may reach there.
    #[inline(always)]
    unsafe fn push(&mut self, bytes: &[u8]) {
        // SAFETY: the caller's promise.
        unsafe {
            let end = self.start.add(self.len as usize);
            end.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.len += bytes.len() as u32;
    }

    #[inline(always)]
    fn header(&self) -> NonNull<Header> {
        // SAFETY: it lies there, in the same allocation.
        unsafe { self.start.sub(self.offset as usize + size_of::<Header>()).cast() }
    }

    #[inline(always)]
    fn add_counts(&self, counts: usize) {
        // Only clones that are forgotten on purpose could take the count so far, as with `Arc`.
        if self.count().fetch_add(counts, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    #[inline(always)]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: the buffer lives for as long as this part does.
        unsafe { &self.header().as_ref().count }
    }
}

#[inline]
fn layout(capacity: usize) -> Layout {
    assert!(capacity <= SharedBytes::MAX_BYTES, "a buffer of {capacity} bytes");
    // SAFETY: the alignment is that of a type, and the size is below `isize::MAX` on any machine.
    unsafe {
        Layout::from_size_align_unchecked(size_of::<Header>() + capacity, align_of::<Header>())
    }
}

impl Clone for SharedBytes {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.add_counts(1);
        Self { ..*self }
    }
}

impl Drop for SharedBytes {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn free(header: NonNull<Header>) {
            fence(Acquire);
            // SAFETY: the caller's promise. The layout is the one that it was allocated with.
            unsafe { dealloc(header.cast().as_ptr(), layout(header.as_ref().capacity)) }
        }
        if self.count().fetch_sub(1, Release) == 1 {
            // SAFETY: this was the last part, and the fence orders the others' uses before it.
            unsafe { free(self.header()) }
        }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: see the fields.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl AsRef<[u8]> for SharedBytes {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for SharedBytes {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self::concat(bytes, &[])
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Lends out many parts of one buffer, taking their counts in bulk.
pub struct Slicer {
    whole: SharedBytes,
    /// The counts that it holds besides that of `whole`.
    spare: usize,
}

impl Slicer {
    const BULK: usize = 32;

    /// As [`SharedBytes::part`].
    #[inline(always)]
    pub fn part(&mut self, range: Range<usize>) -> SharedBytes {
        if self.spare == 0 {
            self.whole.add_counts(Self::BULK);
            self.spare = Self::BULK;
        }
        self.spare -= 1;
        SharedBytes { ..self.whole }.part(range)
    }
}

impl From<SharedBytes> for Slicer {
    #[inline]
    fn from(whole: SharedBytes) -> Self {
        Self { whole, spare: 0 }
    }
}

impl Deref for Slicer {
    type Target = SharedBytes;

    #[inline(always)]
    fn deref(&self) -> &SharedBytes {
        &self.whole
    }
}

impl Drop for Slicer {
    #[inline]
    fn drop(&mut self) {
        if self.spare > 0 {
            self.whole.count().fetch_sub(self.spare, Relaxed);
        }
    }
}

/// A buffer that is handed out part by part, so that small parts cost no allocation of their own.
pub struct Arena {
    /// Empty, and just after the last part handed out.
    end: SharedBytes,
    room: usize,
}

impl Arena {
    /// An arena with room for `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self { end: SharedBytes::with_capacity(bytes), room: bytes }
    }

    /// A copy of `bytes`, if they fit.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Option<SharedBytes> {
        self.room = self.room.checked_sub(bytes.len())?;
        let mut part = self.end.clone();
        // SAFETY: there is room, and no part reaches beyond `end`, which then moves past this one.
        unsafe {
            part.push(bytes);
            self.end.start = self.end.start.add(bytes.len());
        }
        self.end.offset += part.len;
        prefetch(self.end.as_ptr(), self.room.min(bytes.len() + 64));
        Some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_outlive_their_buffer_and_stay_within_bounds() {
        let whole = SharedBytes::concat(b"wide", b"row");
        let part = whole.clone().part(2..6).part(1..4);
        assert!(whole.clone().part(3..8).is_empty());
        drop(whole);
        assert_eq!(*std::thread::spawn(move || part).join().unwrap(), *b"ero");
        assert_eq!(*SharedBytes::filled(2, |bytes| bytes.len() == 2).unwrap(), [0, 0]);
        assert!(SharedBytes::filled(2, |_| false).is_none());
    }

    #[test]
    fn a_lender_gives_back_the_counts_that_it_did_not_use() {
        let whole = SharedBytes::from(&b"widerow"[..]);
        let mut lender = Slicer::from(whole.clone());
        let parts = Vec::from_iter((0..40).map(|_| lender.part(4..7)));
        drop(lender);
        assert_eq!(whole.count().load(Relaxed), 41);
        assert!(parts.iter().all(|part| **part == *b"row"));
    }

    #[test]
    fn an_arena_hands_out_what_fits() {
        let mut arena = Arena::new(7);
        let parts = [&b"wide"[..], b"wide", b"row", b"", b"s"].map(|bytes| arena.copy(bytes));
        drop(arena);
        let expected = [Some(&b"wide"[..]), None, Some(b"row"), Some(b""), None];
        assert_eq!(parts.each_ref().map(Option::as_deref), expected);
    }
}
