//! Hashes a mutation, to tell a retry from a different mutation with the same idempotency token.

use widerow_bytes::codec::{put_bytes, put_signed};
use widerow_model::{Timestamp, Value};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{Mutation, Operation};

/// A hash of everything that a valid mutation asks for. In a batch, `seed` is the hash of the
/// mutations before it.
pub fn of(mutation: &Mutation, seed: u64) -> u64 {
    let flags = [mutation.is_required(), mutation.is_untyped(), mutation.is_dated_by_clock()];
    let mut out = Vec::from(flags.map(u8::from));
    let (family, qualifier) = mutation.preceding_column().unwrap_or_default();
    for name in [mutation.key(), mutation.token().unwrap_or_default(), family.as_bytes(), qualifier]
    {
        put_bytes(&mut out, name);
    }
    if let Some(condition) = mutation.condition() {
        // The hash is stored, so changing a condition's `Debug` form makes earlier tokens mismatch.
        put_bytes(&mut out, format!("{condition:?}").as_bytes());
    }
    for matched in [true, false] {
        put_signed(&mut out, mutation.operations(matched).len() as i64);
        mutation.operations(matched).for_each(|operation| put_operation(&mut out, operation));
    }
    xxh3_64_with_seed(&out, seed)
}

fn put_operation(out: &mut Vec<u8>, operation: Operation<'_>) {
    let hash = |value: Value<'_>| {
        xxh3_64_with_seed(&value.to_bytes(), xxh3_64(value.type_name().as_bytes())) as i64
    };
    let (kind, qualifier, numbers) = match operation {
        Operation::Set { qualifier, timestamp, value, .. } => {
            (0, qualifier, [timestamp.map_or(-1, Timestamp::as_micros), hash(value)])
        }
        Operation::DeleteVersions { qualifier, times, .. } => {
            (1, qualifier, [times.oldest, times.newest].map(Timestamp::as_micros))
        }
        Operation::DeleteFamily { .. } => (2, &[][..], [0; 2]),
        Operation::DeleteRow => (3, &[][..], [0; 2]),
        Operation::Increment { qualifier, amount, .. } => (4, qualifier, [amount, 0]),
        Operation::Append { qualifier, suffix, .. } => (5, qualifier, [hash(suffix), 0]),
        Operation::Accumulate { qualifier, timestamp, input, .. } => {
            (6, qualifier, [timestamp.as_micros(), input])
        }
    };
    out.push(kind);
    put_bytes(out, operation.family().unwrap_or_default().as_bytes());
    put_bytes(out, qualifier);
    numbers.into_iter().for_each(|number| put_signed(out, number));
}
