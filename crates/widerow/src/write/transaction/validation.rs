//! The checks that a commit makes of its transaction, under the row locks.

use std::sync::Arc;

use widerow_model::{Error, ErrorKind, Remedy};
use widerow_request::Outcome;

use super::attempt::{Attempt, BufferedWrite};
use crate::Result;
use crate::engine::pipeline::StripeSet;
use crate::engine::{State, TableState};
use crate::write::buffer::CommitBuffer;

impl Attempt {
    /// Unpins the snapshot, which would keep the deltas that the transaction's writes replace.
    pub fn release_snapshot(&self) {
        self.snapshot.unpin();
    }

    /// The row locks that cover all that the transaction has read.
    pub fn stripes_read(&self) -> StripeSet {
        let mut stripes = StripeSet::default();
        self.state.lock().reads.iter().for_each(|read| read.add_to(&mut stripes));
        stripes
    }

    /// Fails unless every read would give the same result in `current`. The caller holds the locks
    /// of [`Self::stripes_read`].
    pub fn check_reads(&self, current: &State) -> Result<()> {
        let state = &*self.state.lock();
        let time = self.engine().env.clock.read();
        for read in &state.reads {
            let base =
                self.snapshot.state.get(read.table).or_else(|| state.new_tables.get(&read.table));
            let Some(base) = base else { continue };
            let has_same_families = |table: &&Arc<TableState>| {
                Arc::ptr_eq(&table.schema, &base.schema)
                    || table.schema.families == base.schema.families
            };
            let Some(table) = current.get(read.table).filter(has_same_families) else {
                let message = format!(
                    "the table {:?} was altered or dropped during the transaction",
                    base.name
                );
                return Err(Error::new(ErrorKind::Conflict, message));
            };
            if read.ignores_expiry {
                let then = self.snapshot.reader(&base.tree);
                then.check_nothing_hidden(self.snapshot.point.time, || read.query())?;
            }
            if let Some(key) =
                read.changed_row(self.snapshot.reader(&base.tree), &table.tree, time)?
            {
                return Err(conflict(&key).with_row(&table.name, &key));
            }
        }
        Ok(())
    }

    /// Has the mutation at `index` write at its provisional time, if it must keep that.
    pub fn keep_timestamp(&self, index: usize, buffer: &mut CommitBuffer<'_>) -> Result<()> {
        if self.writes[index].keeps_timestamp {
            if self.snapshot.point.time.apparent() > buffer.write_time() {
                let message = "the clock went back during the transaction";
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            buffer.set_write_time(self.provisional_time(index));
        }
        Ok(())
    }

    /// Fails unless the mutation at `index` has done in the commit what the caller was told.
    pub fn check_outcome(&self, index: usize, outcome: Result<&Outcome>) -> Result<()> {
        let BufferedWrite { mutation, outcome: provisional, .. } = &self.writes[index];
        match outcome {
            Ok(outcome) if provisional.agrees_with(outcome) => Ok(()),
            Ok(_) => Err(conflict(mutation.key())),
            Err(error) if error.kind().remedy() == Remedy::FixCall => {
                Err(conflict(mutation.key()).with_source(error))
            }
            Err(error) => Err(error),
        }
    }
}

fn conflict(key: &[u8]) -> Error {
    let message = format!(
        "the row \"{}\" was written, or a cell of it expired, during the transaction",
        key.escape_ascii()
    );
    Error::new(ErrorKind::Conflict, message)
}
