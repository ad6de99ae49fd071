//! The shortcuts that need `unsafe`.
#![allow(unsafe_code)]

mod shared;

pub use shared::{Arena, Lender, Shared};

const CACHE_LINE_BYTES: usize = 64;

/// Appends `bytes`. Short ones, as most names and values are, cost no function call.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    /// Copies the first `N` bytes and the last `N`, which may overlap.
    #[inline(always)]
    unsafe fn copy_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller gives `len` bytes on each side, and `len` is at least `N`.
        unsafe {
            to.copy_from_nonoverlapping(from, N);
            to.add(len - N).copy_from_nonoverlapping(from.add(len - N), N);
        }
    }
    let (from, len) = (bytes.as_ptr(), bytes.len());
    out.reserve(len);
    // SAFETY: there is room for `len` more bytes, and each arm writes exactly those.
    unsafe {
        let to = out.as_mut_ptr().add(out.len());
        if len > 32 {
            to.copy_from_nonoverlapping(from, len);
        } else if len >= 16 {
            copy_ends::<16>(from, to, len);
        } else if len >= 8 {
            copy_ends::<8>(from, to, len);
        } else if len >= 4 {
            copy_ends::<4>(from, to, len);
        } else if len > 0 {
            copy_ends::<1>(from, to, len);
            *to.add(len / 2) = *from.add(len / 2);
        }
        out.set_len(out.len() + len);
    }
}

/// Starts loading `len` bytes at `address` into the processor's cache, so that their misses overlap.
/// The memory need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T, len: usize) {
    for offset in (0..len).step_by(CACHE_LINE_BYTES) {
        let _line = address.cast::<i8>().wrapping_add(offset);
        // SAFETY: every x86-64 has SSE, and a prefetch is a hint that never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line);
        }
    }
}

/// `bytes` as text. Short ASCII, which most names and values are, costs no function call.
#[inline(always)]
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let high_bits = match (bytes.as_chunks::<8>().0, bytes.last_chunk()) {
        (words, Some(last)) => {
            words.iter().chain([last]).fold(0, |bits, word| bits | u64::from_ne_bytes(*word))
        }
        _ => crate::codec::abbreviate(bytes),
    };
    if high_bits & 0x8080_8080_8080_8080 != 0 {
        return str::from_utf8(bytes).ok();
    }
    // SAFETY: the words above cover every byte, so all are ASCII, which is UTF-8.
    Some(unsafe { str::from_utf8_unchecked(bytes) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_any_length_are_appended() {
        let bytes = Vec::from_iter(1..=70);
        for len in 0..bytes.len() {
            let mut out = vec![0];
            append(&mut out, &bytes[..len]);
            assert_eq!(out, [&[0], &bytes[..len]].concat());
        }
    }

    #[test]
    fn a_stray_byte_is_found_at_any_place() {
        for len in 1..40 {
            assert_eq!(as_text(&vec![b'a'; len]), Some(&*"a".repeat(len)));
            for place in 0..len {
                let mut bytes = vec![b'a'; len];
                bytes[place] = 0x80;
                assert_eq!(as_text(&bytes), None);
            }
        }
        assert_eq!(as_text("größer".as_bytes()), Some("größer"));
    }
}
