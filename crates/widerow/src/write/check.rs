//! What can be refused without looking at the database.

use foldhash::{HashMap, HashMapExt};
use widerow_model::errors::check_limit;
use widerow_model::limits::*;
use widerow_request::check::mutation;

use super::Change;
use crate::{Error, Operation, Result};

/// Checks the form and the limits of a commit, and gives its size. `token` is the batch's own.
#[inline]
pub(super) fn changes(changes: &[Change<'_>], token: Option<&[u8]>) -> Result<usize> {
    check_limit("the number of mutations in the batch", changes.len(), MAX_OPERATIONS)?;
    let bytes = changes.iter().map(|change| change.mutation.size_bytes()).sum();
    check_limit("the commit's size in bytes", bytes, MAX_COMMIT_BYTES)?;
    let mut increments = false;
    for change in changes {
        increments |= mutation(change.mutation).map_err(|error| change.blame(error))?;
    }
    if increments && changes.len() > 1 {
        incremented_rows_come_once(changes)?;
    }
    let has_token = |change: &Change<'_>| change.mutation.token().is_some();
    match token {
        Some(token) => widerow_request::check::token(token)?,
        None if changes.iter().any(has_token) && !changes.iter().all(has_token) => {
            return Err(Error::invalid(
                "only some mutations of the batch have an idempotency token, so a repeat would \
                 apply the others again; give the batch a token of its own",
            ));
        }
        None => {}
    }
    Ok(bytes)
}

fn incremented_rows_come_once(changes: &[Change<'_>]) -> Result<()> {
    let mut rows = HashMap::with_capacity(changes.len());
    for Change { table, mutation } in changes {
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
