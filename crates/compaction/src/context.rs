//! The [`CompactionContext`], through which flushes, merges and bulk loads write rows to files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use widerow_model::retention::Policy;
use widerow_model::{Error, ErrorKind, Result};
use widerow_row::{Builder, Deletes, Deltas, Merge, Record};
use widerow_sstable::{BlockOptions, Compression, FileStore, SsTable, Writer};
use widerow_tree::MergingCursor;

use crate::Tuning;

/// A row of up to this many blocks' worth stays in one record, which reads need not copy.
const WHOLE_ROW_BLOCKS: usize = 4;
/// A file ends after this many files' worth of input, however little was kept.
const MAX_INPUT_FILES: usize = 8;

/// What flushes and merges need of the database.
#[derive(Clone, Copy)]
pub struct CompactionContext<'a> {
    /// The store that new files are created in.
    pub store: &'a Arc<FileStore>,
    /// The sizes of blocks and files.
    pub tuning: Tuning,
    /// The next unused number for a file or a run.
    pub next_number: &'a AtomicU64,
    /// Once set, work ends early with an error.
    pub cancelled: &'a AtomicBool,
}

impl CompactionContext<'_> {
    pub(crate) fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// Writes rows until they end or a file is full. Returns no file if nothing was kept. With
    /// `warm_cache`, reads the new file into the cache.
    pub(crate) fn write_file(
        &self,
        rows: &mut MergingCursor,
        policy: &Policy<'_>,
        deletes: Deletes,
        compression: Compression,
        warm_cache: bool,
    ) -> Result<Option<Arc<SsTable>>> {
        let Tuning { block_bytes, file_bytes, .. } = self.tuning;
        let whole_row_bytes = WHOLE_ROW_BLOCKS * block_bytes;
        let mut output = Output { context: self, compression, writer: None, scratch: Vec::new() };
        let (mut deltas, mut merge, mut builder) =
            (Deltas::default(), Merge::default(), Builder::default());
        let mut input_bytes = 0;
        while output.data_bytes() < file_bytes as u64
            && input_bytes < MAX_INPUT_FILES * file_bytes
            && rows.next(&mut deltas)?
        {
            input_bytes += deltas.iter().map(|delta| delta.first.encoded_bytes()).sum::<usize>();
            if let Some(only) = deltas.only()
                && only
                    .intact(policy)
                    .is_some_and(|bounds| deletes == Deletes::Keep || !bounds.deletes)
                && let record = only.first.to_plain()
                && (record.bytes().len() <= whole_row_bytes || record.entries().nth(1).is_none())
            {
                output.add(&record)?;
                continue;
            }
            let mut cut_at = whole_row_bytes;
            merge.rewrite(&deltas, policy, deletes, &mut builder, |builder| {
                if builder.len() >= cut_at {
                    cut_at = block_bytes;
                    output.add_built(deltas.key(), true, builder)?;
                }
                Ok(cut_at)
            })?;
            if builder.is_empty() {
                builder.clear();
            } else {
                output.add_built(deltas.key(), false, &mut builder)?;
            }
        }
        let file = output.writer.map(Writer::finish).transpose()?;
        if let Some(file) = file.as_ref().filter(|_| warm_cache) {
            // The file replaces rows that were cached. An error is ignored, since readers will meet
            // and report it.
            let _ = file.warm();
        }
        Ok(file)
    }
}

/// A file that is created when its first record comes.
struct Output<'a> {
    context: &'a CompactionContext<'a>,
    compression: Compression,
    writer: Option<Writer>,
    scratch: Vec<u8>,
}

impl Output<'_> {
    fn data_bytes(&self) -> u64 {
        self.writer.as_ref().map_or(0, Writer::data_bytes)
    }

    fn add(&mut self, record: &Record<impl AsRef<[u8]>>) -> Result<()> {
        if self.context.cancelled.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Closed, "the database is closing"));
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let (store, number) = (self.context.store.clone(), self.context.take_number());
                let Tuning { block_bytes: bytes, max_packed_ratio, .. } = self.context.tuning;
                let blocks = BlockOptions { bytes, max_packed_ratio };
                none.insert(Writer::create(store, number, blocks, self.compression)?)
            }
        };
        writer.add(&record.as_ref())
    }

    fn add_built(&mut self, key: &[u8], continues: bool, builder: &mut Builder) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        let result = self.add(&builder.finish_into(key, continues, &mut scratch));
        self.scratch = scratch;
        result
    }
}
