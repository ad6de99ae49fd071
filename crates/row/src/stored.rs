//! A record in either of its encodings.

use widerow_bytes::SharedBytes;
use widerow_model::Bounds;

use crate::record::{Record, flag};
use crate::shaped::{MAX_RECORD_BYTES, ShapedRecord};

/// A record as a memtable or a file holds it: plain, or shaped if its buffer has a codebook attached.
/// Both encodings start with the same header.
#[derive(Clone)]
pub struct StoredRecord(Record);

/// A view of a [`StoredRecord`].
#[derive(Clone, Copy)]
pub enum Encoding<'a> {
    /// Self-contained.
    Plain(&'a Record),
    /// Read through its file's codebook.
    Shaped(ShapedRecord<'a>),
}

impl StoredRecord {
    /// A record of a block. `None` if it is malformed.
    #[inline]
    pub fn new(bytes: SharedBytes) -> Option<Self> {
        Record::new(bytes).map(Self)
    }

    /// The record in whichever encoding it has.
    #[inline(always)]
    pub fn encoding(&self) -> Encoding<'_> {
        let Self(record) = self;
        if record.flags() & flag::SHAPED != 0
            && let Some(codebook) = record.0.attachment()
        {
            return Encoding::Shaped(ShapedRecord { header: record, codebook });
        }
        Encoding::Plain(record)
    }

    /// Only the header may be read through the result.
    #[inline]
    pub(crate) fn header(&self) -> &Record {
        &self.0
    }

    /// The bytes, in either encoding.
    #[inline]
    pub(crate) fn into_bytes(self) -> SharedBytes {
        self.0.0
    }

    /// The row's key.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.0.key()
    }

    /// The size of the encoding, which for a shaped record leaves out names and coded values.
    #[inline]
    pub fn encoded_bytes(&self) -> usize {
        self.0.bytes().len()
    }

    /// About the size of the record in the plain encoding.
    pub fn size_bytes(&self) -> usize {
        let Encoding::Shaped(record) = self.encoding() else { return self.encoded_bytes() };
        let mut cells = record.cells(-1);
        let sizes = std::iter::from_fn(|| cells.next_cell())
            .map(|cell| 3 + cell.qualifier.len() + cell.value.as_bytes().map_or(8, <[u8]>::len));
        self.0.base_end() + sizes.sum::<usize>()
    }

    /// Whether [`Self::size_bytes`] is at most `max_bytes`.
    #[inline]
    pub fn fits_in(&self, max_bytes: usize) -> bool {
        max_bytes >= MAX_RECORD_BYTES.max(self.encoded_bytes()) || self.size_bytes() <= max_bytes
    }

    /// See [`Record::bounds`].
    #[inline(always)]
    pub fn bounds(&self) -> Bounds {
        self.0.bounds()
    }

    /// See [`Record::continues`].
    #[inline]
    pub fn continues(&self) -> bool {
        self.0.continues()
    }

    /// See [`Record::all_families`].
    #[inline]
    pub fn all_families(&self, mut test: impl FnMut(&[u8]) -> bool) -> bool {
        match self.encoding() {
            Encoding::Plain(record) => record.all_families(test),
            Encoding::Shaped(record) => record.names().all(|(family, _)| test(family.as_bytes())),
        }
    }

    /// The record in the plain encoding, which a merge needs.
    #[inline]
    pub fn to_plain(&self) -> Record {
        match self.encoding() {
            Encoding::Plain(record) => record.clone(),
            Encoding::Shaped(record) => record.expand(),
        }
    }
}

impl From<Record> for StoredRecord {
    #[inline]
    fn from(record: Record) -> Self {
        Self(record)
    }
}
