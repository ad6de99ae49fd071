//! The data that the benchmarks write.
//!
//! A row is known by its *rank*, its place in key order. Its key and values follow from the rank in
//! a few nanoseconds, so a benchmark can tell what any read must return without keeping a copy.

mod dataset;
mod keys;
mod values;

pub use dataset::{Column, Dataset, NewCell, NewRow, Shape};
pub use keys::{Key, Keys};

/// A well-mixed function of `n`: the finaliser of SplitMix64.
#[inline]
pub fn mix(n: u64) -> u64 {
    let n = n.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let n = (n ^ (n >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ (n >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ (n >> 31)
}

/// The `n`th uniform draw below `bound` in the random sequence named `stream`.
#[inline]
pub fn draw(stream: u64, n: u64, bound: u64) -> u64 {
    ((u128::from(mix(n ^ (stream << 48))) * u128::from(bound)) >> 64) as u64
}
