//! Appending and rotating, under the append lock.

use widerow_base::Result;

use crate::primitives::MutexGuard;
use crate::{Frame, Log, Segment, Ticket};

/// The log's append lock, from [`Log::writer`].
pub struct Writer<'a> {
    pub(crate) log: &'a Log,
    pub(crate) active: MutexGuard<'a, Option<Segment>>,
}

impl Writer<'_> {
    /// Writes one record to the file, so that it survives a kill. Then calls `apply` with
    /// its sequence number and payload, before that number can become visible.
    ///
    /// Returns `None` if the log is not [writable](Log::is_writable). After an error nothing was
    /// applied, nothing will be replayed, and the log is still usable.
    pub fn append(
        &mut self,
        frame: &mut Frame,
        synced: bool,
        apply: impl FnOnce(u64, &[u8]),
    ) -> Result<Option<Ticket>> {
        self.repair()?;
        let log = self.log;
        let Some(segment) = self.active.as_mut().filter(|_| log.is_writable()) else {
            return Ok(None);
        };
        if let Some(growth) = segment.write_data(frame, log.synced_offset(), synced)? {
            log.ask_for(growth);
        }
        let sequence = log.tail().sequence() + 1;
        apply(sequence, frame.payload());
        log.update(|ledger| ledger.append(segment.extent, synced));
        Ok(Some(Ticket(sequence)))
    }

    /// Zeroes what a failed write has left, and syncs that. The next append does so if nobody has.
    /// If the sync fails, the log is no longer writable.
    #[inline]
    pub fn repair(&mut self) -> Result<()> {
        let log = self.log;
        if let Some(segment) = self.active.as_mut().filter(|it| it.has_stump() && log.is_writable())
        {
            segment.erase_stump()?;
            let _ = log.reach(log.update(|ledger| ledger.note_rewrite(&segment.file)));
        }
        Ok(())
    }

    /// Ends the active segment, without a sync, and goes on in `next`. Returns the last sequence
    /// number so far, for [`Log::retire`]. Ending an empty segment uses up a number, so that no
    /// two segments end at the same one.
    ///
    /// If the log was not writable, or the end record cannot be written, it stays unwritable until
    /// that segment is retired.
    pub fn rotate(&mut self, next: Option<Segment>) -> u64 {
        let log = self.log;
        let mut previous = std::mem::replace(&mut *self.active, next);
        let ended = previous.as_mut().filter(|_| log.is_writable()).and_then(|segment| {
            segment.write_end(log.synced_offset()).ok().map(|()| segment.extent)
        });
        log.update(|ledger| {
            if previous.is_some() {
                ledger.end_segment(ended);
            }
            if let Some(segment) = &*self.active {
                ledger.start_segment(segment);
            }
            ledger.appended()
        })
    }
}
