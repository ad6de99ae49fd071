//! Reference-counted slices of immutable buffers.
//!
//! An `Arc<[u8]>` with a range takes four words, or a bounds check at each use. [`SharedBytes`]
//! takes two words and no check, which matters because a row is little more than one of these.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use crate::intrinsics::prefetch;

/// Stored directly before a buffer's bytes.
struct Header {
    /// The number of references to the buffer.
    count: AtomicUsize,
    capacity: usize,
    attachment: Option<Arc<dyn Any + Send + Sync>>,
}

/// An immutable part of a buffer. The buffer is freed when its last part is dropped.
pub struct SharedBytes {
    // The `len` bytes at `start` are initialised, lie `offset` bytes into a buffer, and are never
    // written again. This value holds one reference to that buffer.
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
    /// The memory that a buffer takes beyond its bytes, for the header and the allocator.
    pub const OVERHEAD_BYTES: usize = size_of::<Header>() + 16;

    /// Allocates `len` zeros and lets `write` fill them in. `None` if it returns false.
    #[inline]
    pub fn filled(len: usize, write: impl FnOnce(&mut [u8]) -> bool) -> Option<Self> {
        let mut buffer = Self::with_capacity(len);
        // SAFETY: the buffer has room for `len` bytes, and nothing else refers to it.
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

    /// A copy of `bytes` that keeps `attachment` alive. Each part of it can then reach that, with no
    /// pointer or reference count of its own.
    #[inline]
    pub fn with_attachment(bytes: &[u8], attachment: Arc<dyn Any + Send + Sync>) -> Self {
        let buffer = Self::from(bytes);
        // SAFETY: nothing else refers to the new buffer.
        unsafe { buffer.header().as_mut().attachment = Some(attachment) };
        buffer
    }

    /// The buffer's attachment, if it has one of this type.
    #[inline]
    pub fn attachment<T: Any>(&self) -> Option<&T> {
        // SAFETY: the buffer lives for as long as this part does, and its attachment never changes.
        unsafe { self.header().as_ref() }.attachment.as_ref()?.downcast_ref()
    }

    /// Narrows this to `range`, or to nothing if that is out of bounds.
    #[inline]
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

    /// Starts loading the reference count, and `len` bytes at `offset`, into the processor's cache.
    #[inline]
    pub fn prefetch(&self, offset: usize, len: usize) {
        prefetch(self.header().as_ptr(), 1);
        prefetch(self.as_ptr().wrapping_add(offset), len);
    }

    /// Allocates a buffer, and returns an empty part at its start.
    #[inline]
    fn with_capacity(capacity: usize) -> Self {
        let layout = layout(capacity);
        // SAFETY: the layout is not empty. It has room for the header, and is aligned for it.
        unsafe {
            let header = NonNull::new(alloc(layout)).unwrap_or_else(|| handle_alloc_error(layout));
            header.cast().write(Header { count: AtomicUsize::new(1), capacity, attachment: None });
            Self { start: header.add(size_of::<Header>()), len: 0, offset: 0 }
        }
    }

    /// # Safety
    ///
    /// The buffer must have room for `bytes` after this part, and no other part may reach there.
    #[inline]
    unsafe fn push(&mut self, bytes: &[u8]) {
        // SAFETY: the caller guarantees the room, and exclusive access to it.
        unsafe {
            let end = self.start.add(self.len as usize);
            end.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        self.len += bytes.len() as u32;
    }

    #[inline]
    fn header(&self) -> NonNull<Header> {
        // SAFETY: the header directly precedes the buffer's bytes, in the same allocation.
        unsafe { self.start.sub(self.offset as usize + size_of::<Header>()).cast() }
    }

    #[inline]
    fn add_references(&self, references: usize) {
        // As with `Arc`, only leaked clones could bring the count near an overflow.
        if self.count().fetch_add(references, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    #[inline]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: the buffer lives for as long as this part does.
        unsafe { &self.header().as_ref().count }
    }
}

#[inline]
fn layout(capacity: usize) -> Layout {
    assert!(capacity <= SharedBytes::MAX_BYTES, "a buffer of {capacity} bytes");
    // SAFETY: the alignment is that of a type, and the size is below `isize::MAX` on any target.
    unsafe {
        Layout::from_size_align_unchecked(size_of::<Header>() + capacity, align_of::<Header>())
    }
}

impl Clone for SharedBytes {
    #[inline]
    fn clone(&self) -> Self {
        self.add_references(1);
        Self { ..*self }
    }
}

impl Drop for SharedBytes {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        unsafe fn free(header: NonNull<Header>) {
            fence(Acquire);
            // SAFETY: the caller held the last reference, and this is the allocation's layout. The
            // header is read once, which drops its attachment.
            unsafe { dealloc(header.cast().as_ptr(), layout(header.read().capacity)) }
        }
        if self.count().fetch_sub(1, Release) == 1 {
            // SAFETY: this was the last part, and the fence orders the others' uses before it.
            unsafe { free(self.header()) }
        }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and immutable, and `self` keeps them allocated.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl AsRef<[u8]> for SharedBytes {
    #[inline]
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

/// Makes many parts of one buffer. It takes their references in batches, to save atomic operations.
pub struct Slicer {
    whole: SharedBytes,
    /// The references taken and not yet given to a part.
    spare: usize,
}

impl Slicer {
    const BATCH: usize = 32;

    /// As [`SharedBytes::part`].
    #[inline]
    pub fn part(&mut self, range: Range<usize>) -> SharedBytes {
        if self.spare == 0 {
            self.whole.add_references(Self::BATCH);
            self.spare = Self::BATCH;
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

    #[inline]
    fn deref(&self) -> &SharedBytes {
        &self.whole
    }
}

impl Drop for Slicer {
    #[inline]
    fn drop(&mut self) {
        if self.spare > 0 {
            // `whole` still holds a reference, so this is never the last and needs no ordering.
            self.whole.count().fetch_sub(self.spare, Relaxed);
        }
    }
}

/// Copies small byte strings into one buffer, so that they need no allocations of their own.
pub struct Arena {
    /// An empty part, directly after the last copy.
    end: SharedBytes,
    free_bytes: usize,
}

impl Arena {
    /// An arena with room for `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self { end: SharedBytes::with_capacity(bytes), free_bytes: bytes }
    }

    /// A copy of `bytes`, if they fit.
    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Option<SharedBytes> {
        self.free_bytes = self.free_bytes.checked_sub(bytes.len())?;
        let mut part = self.end.clone();
        // SAFETY: there is room, and no part reaches beyond `end`, which then moves past this one.
        unsafe {
            part.push(bytes);
            self.end.start = self.end.start.add(bytes.len());
        }
        self.end.offset += part.len;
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
        let write = |bytes: &mut [u8]| std::mem::replace(&mut bytes[1], 7) == 0;
        assert_eq!(*SharedBytes::filled(2, write).unwrap(), [0, 7]);
        assert!(SharedBytes::filled(2, |_| false).is_none());
    }

    #[test]
    fn an_attachment_lives_as_long_as_any_part() {
        let attachment = Arc::new(7_u8);
        let whole = SharedBytes::with_attachment(b"widerow", attachment.clone());
        let part = whole.clone().part(4..7);
        drop(whole);
        assert_eq!((part.attachment(), part.attachment::<i8>()), (Some(&7_u8), None));
        drop(part);
        assert_eq!(Arc::strong_count(&attachment), 1);
    }

    #[test]
    fn a_slicer_releases_the_references_that_it_did_not_use() {
        let whole = SharedBytes::from(&b"widerow"[..]);
        let mut slicer = Slicer::from(whole.clone());
        let parts = Vec::from_iter((0..40).map(|_| slicer.part(4..7)));
        drop(slicer);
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
