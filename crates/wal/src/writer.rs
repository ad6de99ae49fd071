//! Appending and rotating, under the append lock.

use widerow_base::Result;

use crate::primitives::{MutexGuard, lock};
use crate::{Frame, Log, Segment, Ticket};

/// The log's append lock, from [`Log::writer`].
pub struct Writer<'a> {
    log: &'a Log,
    active: MutexGuard<'a, Option<Segment>>,
}

impl Log {
    /// Takes the append lock. Every other method may be called while it is held.
    #[inline]
    pub fn writer(&self) -> Writer<'_> {
        Writer { log: self, active: lock(&self.active) }
    }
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
        self.erase_partial_write()?;
        let log = self.log;
        let Some(segment) = self.active.as_mut().filter(|_| log.is_writable()) else {
            return Ok(None);
        };
        if let Some(preallocation) = segment.write_data(frame, log.synced_offset(), synced)? {
            log.request_preallocation(preallocation);
        }
        let sequence = log.last_ticket().sequence() + 1;
        apply(sequence, frame.payload());
        log.update(|progress| progress.append(segment.extent, synced));
        Ok(Some(Ticket(sequence)))
    }

    /// Overwrites the remains of a failed write with zeros, and syncs. Each append calls this
    /// first. If the sync fails, the log is no longer writable.
    #[inline]
    pub fn erase_partial_write(&mut self) -> Result<()> {
        let log = self.log;
        let segment = self.active.as_mut().filter(|it| it.has_partial_write() && log.is_writable());
        if let Some(segment) = segment {
            segment.erase_partial_write()?;
            let _ = log.wait_for(log.update(|progress| progress.note_rewrite(&segment.file)));
        }
        Ok(())
    }

    /// Seals the active segment with an end record, without a sync, and goes on in `next`. Returns
    /// the last sequence number so far, for [`Log::retire`]. Sealing an empty segment uses up a
    /// number, so that no two segments end at the same one.
    ///
    /// If the log was not writable, or the end record cannot be written, it stays unwritable until
    /// that segment is retired.
    pub fn rotate(&mut self, next: Option<Segment>) -> u64 {
        let log = self.log;
        let mut previous = std::mem::replace(&mut *self.active, next);
        let ended = previous.as_mut().filter(|_| log.is_writable()).and_then(|segment| {
            segment.write_end(log.synced_offset()).ok().map(|()| segment.extent)
        });
        log.update(|progress| {
            if previous.is_some() {
                progress.seal_segment(ended);
            }
            if let Some(segment) = &*self.active {
                progress.start_segment(segment);
            }
            progress.appended()
        })
    }
}
