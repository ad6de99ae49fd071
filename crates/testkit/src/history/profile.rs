//! Profiles, which set the sizes and the emphasis of a history. Each is small in most ways, so that
//! its actions touch the same rows and columns.

use crate::Choices;

/// What may go wrong around the database in a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazards {
    /// Nothing.
    None,
    /// Kills and power cuts, also during recovery.
    Crashes,
    /// Failing file calls and a full disk, with some crashes.
    Faults,
    /// Flipped bits, truncated files and deleted files.
    Damage,
}

#[derive(Clone, Copy)]
pub(super) struct Profile {
    pub tables: usize,
    pub keys: usize,
    pub families: usize,
    pub qualifiers: usize,
    /// The most operations in one branch of a mutation.
    pub operations: usize,
    /// How many different timestamps each second offers.
    pub versions_a_second: usize,
    /// Whether to favour rules that mix age and count, changes of rules, and deletes of versions.
    pub stresses_rules: bool,
    /// Whether values are long and whole families are often deleted, so that rows are cut into
    /// several records, in the memtable too, with delete markers at the cuts.
    pub is_bulky: bool,
    /// Whether to do little but put, delete recent versions, flush, wait and merge, under rules
    /// such as "3 seconds, but always the newest". A merge that cannot see such a delete is apt to
    /// remove a cell that the delete has made the newest.
    pub exposes_old_versions: bool,
    /// Whether rows are deleted as often as written, and scanned all the time, as in a queue. Scans
    /// then record stretches of deleted rows to skip, and commits land inside those.
    pub empties_rows: bool,
    /// Whether rows are read whole between commits, so that the memtable caches their merged form.
    pub rereads_rows: bool,
}

const SMALL: Profile = Profile {
    tables: 2,
    keys: 4,
    families: 3,
    qualifiers: 3,
    operations: 3,
    versions_a_second: 1,
    stresses_rules: false,
    is_bulky: false,
    exposes_old_versions: false,
    empties_rows: false,
    rereads_rows: false,
};
const ONE_COLUMN: Profile = Profile {
    tables: 1,
    keys: 1,
    families: 1,
    qualifiers: 1,
    operations: 2,
    stresses_rules: true,
    ..SMALL
};
const EXPOSED_VERSIONS: Profile = Profile { keys: 2, exposes_old_versions: true, ..ONE_COLUMN };
const FEW_COLUMNS: Profile = Profile { keys: 5, families: 2, ..ONE_COLUMN };
const MANY_TABLES: Profile = Profile { tables: 4, keys: 2, families: 4, ..SMALL };
const WIDE_ROWS: Profile = Profile { tables: 1, keys: 2, qualifiers: 40, operations: 24, ..SMALL };
const MANY_VERSIONS: Profile =
    Profile { keys: 2, qualifiers: 2, operations: 16, versions_a_second: 20, ..ONE_COLUMN };
const BULKY_ROWS: Profile = Profile { tables: 1, keys: 1, operations: 6, is_bulky: true, ..SMALL };
const MANY_ROWS: Profile = Profile { tables: 1, keys: 80, families: 2, qualifiers: 2, ..SMALL };
const QUEUE: Profile = Profile { keys: 9, stresses_rules: false, empties_rows: true, ..ONE_COLUMN };
const HOT_ROWS: Profile = Profile { tables: 1, keys: 2, families: 2, rereads_rows: true, ..SMALL };

impl Profile {
    pub fn choose(choices: &mut Choices<'_>) -> Self {
        choices.weighted(&[
            (4, SMALL),
            (4, ONE_COLUMN),
            (4, FEW_COLUMNS),
            (4, EXPOSED_VERSIONS),
            (1, MANY_TABLES),
            (1, WIDE_ROWS),
            (1, MANY_VERSIONS),
            (2, BULKY_ROWS),
            (2, MANY_ROWS),
            (2, QUEUE),
            (2, HOT_ROWS),
        ])
    }
}
