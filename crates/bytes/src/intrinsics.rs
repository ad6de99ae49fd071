//! A prefetch hint and a fast test for ASCII, both of which need `unsafe`.
#![allow(unsafe_code)]

const CACHE_LINE_BYTES: usize = 64;

/// Starts loading `len` bytes at `address` into the processor's cache. The address need not be
/// valid.
#[inline]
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

/// `bytes` as text, if they are UTF-8. ASCII, which most names and values are, is checked inline.
#[inline(always)]
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    let high_bits = match (bytes.as_chunks::<8>().0, bytes.last_chunk()) {
        (words, Some(last)) => {
            words.iter().chain([last]).fold(0, |bits, word| bits | u64::from_ne_bytes(*word))
        }
        _ => crate::order::abbreviate(bytes),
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
    fn a_stray_byte_is_found_at_any_offset() {
        for len in 1..if cfg!(miri) { 18 } else { 40 } {
            assert_eq!(as_text(&vec![b'a'; len]), Some(&*"a".repeat(len)));
            for offset in 0..len {
                let mut bytes = vec![b'a'; len];
                bytes[offset] = 0x80;
                assert_eq!(as_text(&bytes), None);
            }
        }
        assert_eq!(as_text("größer".as_bytes()), Some("größer"));
    }
}
