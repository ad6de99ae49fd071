//! The checks of a commit that need no look at the database.

use foldhash::{HashMap, HashMapExt};
use widerow_model::errors::check_limit;
use widerow_model::limits::*;
use widerow_request::check::mutation;

use super::Write;
use crate::{Error, Operation, Result};

/// Checks the form and the limits of a commit, and returns its size. `token` is that of a whole batch.
#[inline]
pub(super) fn writes(writes: &[Write<'_>], token: Option<&[u8]>) -> Result<usize> {
    check_limit("the number of mutations in the batch", writes.len(), MAX_OPERATIONS)?;
    let bytes = writes.iter().map(|write| write.mutation.size_bytes()).sum();
    check_limit("the commit's size in bytes", bytes, MAX_COMMIT_BYTES)?;
    let mut increments = false;
    for write in writes {
        increments |= mutation(write.mutation).map_err(|error| write.name_row_in(error))?;
    }
    if increments && writes.len() > 1 {
        incremented_rows_come_once(writes)?;
    }
    let has_token = |write: &Write<'_>| write.mutation.token().is_some();
    match token {
        Some(token) => widerow_request::check::token(token)?,
        None if writes.iter().any(has_token) && !writes.iter().all(has_token) => {
            return Err(Error::invalid(
                "only some mutations of the batch have an idempotency token, so a repeat would \
                 apply the others again; give the batch a token of its own",
            ));
        }
        None => {}
    }
    Ok(bytes)
}

fn incremented_rows_come_once(writes: &[Write<'_>]) -> Result<()> {
    let mut rows = HashMap::with_capacity(writes.len());
    for Write { table, mutation } in writes {
        let mut operations = mutation.operations(true).chain(mutation.operations(false));
        let increments =
            operations.any(|operation| matches!(operation, Operation::Increment { .. }));
        if rows
            .insert((table.id, mutation.key()), increments)
            .is_some_and(|earlier| earlier || increments)
        {
            let key = mutation.key().escape_ascii();
            return Err(Error::invalid(format!(
                "the batch increments the row \"{key}\", and so may not have a second mutation for it"
            )));
        }
    }
    Ok(())
}
