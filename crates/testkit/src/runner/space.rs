//! Checking that deleted and expired data also leaves the disk.

use widerow::Database;

use super::{Runner, Verdict};

impl Runner<'_> {
    pub(super) fn compact(&mut self) -> Verdict {
        self.run_maintenance(Database::compact)?;
        self.check_space(&self.empty_tables())
    }

    pub(super) fn empty_tables(&self) -> Vec<String> {
        let is_empty = |name: &String| {
            self.timeline.present().all(|oracle| oracle.table(name).is_ok_and(|it| it.is_empty()))
        };
        self.db.table_names().into_iter().filter(is_empty).collect()
    }

    /// Checks that `empty_tables` have no files, and that every data file belongs to a table or a
    /// reader.
    pub(super) fn check_space(&self, empty_tables: &[String]) -> Verdict {
        if self.disk_may_fail() {
            return Ok(());
        }
        let stats = self.db.stats();
        if stats.tables.iter().any(|table| table.files > 0 && empty_tables.contains(&table.name)) {
            return Err(format!("one of the empty tables {empty_tables:?} has files: {stats:?}"));
        }
        let mut files = self.vfs.files();
        files.retain(|path| path.extension() == Some("sst".as_ref()));
        let named: usize = stats.tables.iter().map(|table| table.files).sum();
        // The table of idempotency tokens has files too, but is hidden.
        if files.len() > named && self.readers.is_empty() && !self.has_used_tokens {
            return Err(format!("the tables have {named} files, but the disk has {files:?}"));
        }
        Ok(())
    }
}
