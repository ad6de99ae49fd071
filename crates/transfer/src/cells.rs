//! Moving stored cells between tables: how many go at once, and how one is written back.

use widerow::{Cell, Mutation, Operation, Schema, TimeRange};

/// How much of a wide row is read, or written, at once.
pub const PART_BYTES: usize = 1 << 20;
pub const PART_CELLS: usize = 10_000;

/// What a cell counts towards [`PART_BYTES`].
pub fn size_bytes(cell: &Cell<'_>) -> usize {
    cell.qualifier.len() + cell.value.as_bytes().map_or(0, <[u8]>::len)
}

/// Makes `mutation` write exactly this cell, however often it is applied. An aggregate's cell is
/// deleted first, so that the input is not added to it.
pub fn restore(mutation: &mut Mutation, schema: &Schema, cell: Cell<'_>) {
    let Cell { family, qualifier, timestamp, value, .. } = cell;
    let aggregates = || schema.family(family).is_some_and(|family| family.aggregate.is_some());
    if let Some(input) = value.to_int().filter(|_| aggregates()) {
        let times = TimeRange::new(timestamp..=timestamp);
        mutation.push(Operation::DeleteVersions { family, qualifier, times });
        mutation.push(Operation::Accumulate { family, qualifier, timestamp, input });
    } else {
        mutation.push(Operation::Set { family, qualifier, timestamp: Some(timestamp), value });
    }
}
