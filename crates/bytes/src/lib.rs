//! Byte strings: reference-counted buffers, the primitives of the stored formats, and comparison.

pub mod codec;
mod intrinsics;
mod order;
mod shared;

pub use intrinsics::{as_text, prefetch};
pub use order::{AbbreviatedKey, abbreviate, compare, equal, range_within, shared_prefix};
pub use shared::{Arena, SharedBytes, Slicer};
