//! Linking or copying a file, or its undamaged rows, into another database.

use std::sync::Arc;

use widerow_model::{KeyRange, Result};

use crate::{BlockOptions, Corruption, FileStore, SsTable, WalkItem, Writer};

const BUFFER_BYTES: u64 = 1 << 20;

impl SsTable {
    /// Hard-links the file into `to`. Returns false if that fails, as it does across file systems.
    pub fn link(&self, to: &FileStore) -> Result<bool> {
        // A file that is missing or cut short must not go unnoticed.
        self.index()?;
        let number = self.metadata().number;
        Ok(to.vfs.link(&self.store.path(number), &to.path(number)).is_ok())
    }

    /// Copies the file to `to` as it is, and syncs the copy.
    pub fn copy(&self, to: &Arc<FileStore>) -> Result<Arc<Self>> {
        let (number, size_bytes) = (self.metadata().number, self.metadata().size_bytes);
        let source = self.store.handle(number, size_bytes)?;
        let copy = to.vfs.create(&to.path(number))?;
        for offset in (0..size_bytes).step_by(BUFFER_BYTES as usize) {
            let range = offset..size_bytes.min(offset + BUFFER_BYTES);
            source.read(range, |bytes| copy.write_at(offset, bytes))?;
        }
        copy.sync().map(|()| Self::new(to.clone(), self.metadata().clone()))
    }

    /// Writes the rows that `corruptions` do not touch, if there are any, to a file of the same
    /// number in `to`. Any further damage is an error.
    pub fn copy_intact_rows(
        &self,
        corruptions: &[Corruption],
        to: &Arc<FileStore>,
    ) -> Result<Option<Arc<Self>>> {
        let lost =
            KeyRange::union(corruptions.iter().map(|corruption| corruption.keys.clone()).collect());
        let lost_at = |key: &[u8]| {
            let next = lost.get(lost.partition_point(|keys| !keys.ends_after(key)));
            next.filter(|keys| keys.contains(key))
        };
        let metadata = self.metadata();
        let mut writer = Writer::create(
            to.clone(),
            metadata.number,
            BlockOptions::default(),
            metadata.compression,
        )?;
        self.walk(|item| match item {
            WalkItem::Block { records, .. } => records
                .iter()
                .filter(|record| lost_at(record.key()).is_none())
                .try_for_each(|record| writer.add(&record.as_ref())),
            WalkItem::Corruption(Corruption { cause, keys, .. }) => {
                let is_known = lost_at(&keys.start).is_some_and(|it| it.intersect(&keys) == keys);
                if is_known || keys.is_empty() { Ok(()) } else { Err(cause) }
            }
        })?;
        (writer.data_bytes() > 0).then(|| writer.finish()).transpose()
    }
}
