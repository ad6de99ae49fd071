//! The settings of an import.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::fields::Type;
use super::keys::HashInKey;

/// How a CSV, TSV or JSON Lines file becomes rows. Each line is one mutation, applied in order.
///
/// With no `key`, the file must be an [export](crate::export), which needs no other setting.
/// Columns are named as in the file's header, in any letter case.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// The columns that make the row key, joined by `#`.
    pub key: Vec<String>,
    /// What to do with a `#` in any key column but the last.
    pub hash_in_key: HashInKey,
    /// The family of every other column, unless `families` names one.
    pub family: Option<String>,
    /// Columns, each with its family.
    pub families: Vec<(String, String)>,
    /// Columns, each with its type. Others are text or, from JSON, keep the type that they have.
    pub types: Vec<(String, Type)>,
    /// Columns that are summed into counters of the same names.
    pub add: Vec<String>,
    /// A counter that each line adds 1 to.
    pub count: Option<String>,
    /// The column with the timestamp of a line's cells, in RFC 3339 or microseconds.
    pub timestamp: Option<String>,
    /// Another format for that column: `s`, `ms`, `us`, or a pattern such as `%d/%m/%Y %H:%M`.
    pub time_format: Option<String>,
    /// For times that name no offset: `UTC`, or a name such as `Europe/Paris`.
    pub time_zone: Option<String>,
    /// What a `"` means in CSV or TSV. If unset it is [`Quotes::Csv`], but the import stops at a
    /// quoted field whose lines could each be a row.
    pub quotes: Option<Quotes>,
    /// Lines before this one are skipped, to resume an import that stopped.
    pub from_line: u64,
    /// Whether a stop leaves nothing stored. It needs an embedded table, and no counters.
    pub is_atomic: bool,
    /// Setting this stops the import between two lines.
    pub interrupt: Arc<AtomicBool>,
}

/// What a `"` means in a CSV or TSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotes {
    /// It encloses a field, which may then hold delimiters, line breaks and doubled quotes.
    Csv,
    /// It is text, so every line is a record.
    None,
}

impl Import {
    /// Every column that the settings name.
    pub(super) fn columns(&self) -> impl Iterator<Item = &String> {
        let placed =
            self.families.iter().map(|it| &it.0).filter(|it| Some(*it) != self.count.as_ref());
        let of_pairs = placed.chain(self.types.iter().map(|it| &it.0));
        self.key.iter().chain(&self.add).chain(&self.timestamp).chain(of_pairs)
    }

    pub(super) fn has_counters(&self) -> bool {
        !self.add.is_empty() || self.count.is_some()
    }
}
