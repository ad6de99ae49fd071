//! Salvaging with no catalog.
//!
//! A data file does not say which table it belongs to, how old it is beside the others, or which of
//! its rows were deleted by range. Nothing is guessed: each file becomes a table, and so does each
//! table's share of the log. Their families keep everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use widerow_memtable::Memtable;
use widerow_model::HashedKey;
use widerow_sstable::SsTable;
use widerow_tree::{Run, Slice};

use super::destination::Destination;
use super::inspector::Inspector;
use super::salvage::verify_file;
use crate::engine::state::TOKENS;
use crate::engine::{LogRecord, Manifest, TableState};
use crate::{Family, KeyRange, Result, Schema};

pub(super) fn table_name(file: &SsTable) -> String {
    format!("file-{:06}", file.metadata().number)
}

/// Adds a table to the inspector's manifest for each data file, and for each table id in the log.
pub(super) fn recover_as_tables(inspector: &mut Inspector, dest: &Destination) -> Result<()> {
    let files = inspector.orphan_files()?;
    inspector.manifest.next_number = files.last().map_or(0, |file| file.metadata().number) + 1;
    for file in files {
        let name = table_name(&file);
        let corruptions = verify_file(inspector, &file, &name, &[&KeyRange::ALL])?;
        let Some(copy) = file.copy_intact_rows(&corruptions, &dest.store)? else {
            continue;
        };
        let families = copy.metadata().families.iter().map(|(name, _)| name);
        let mut table = new_table(&mut inspector.manifest, &name, families)?;
        table.tree.runs.push(Run::new(table.id, vec![Slice::whole(copy, 0)]));
        inspector.manifest.state.tables.push(table.into());
    }

    let mut logged = BTreeMap::new();
    inspector.read_log(|_, bytes| {
        let mut payload = LogRecord::decode(bytes)?;
        while payload.has_more() {
            let (id, _, record) = payload.next_delta()?;
            let (memtable, families) =
                logged.entry(id).or_insert_with(|| (Memtable::new(0), BTreeSet::new()));
            memtable.insert(HashedKey::new(record.key()), 0, &record);
            families.extend(record.entries().map(|entry| entry.family.to_vec()));
        }
        Some(())
    })?;
    logged.remove(&TOKENS);
    for (id, (memtable, families)) in logged {
        let mut table = new_table(&mut inspector.manifest, &format!("log-{id}"), families.iter())?;
        table.tree.memtables = vec![Arc::new(memtable)];
        inspector.manifest.state.tables.push(table.into());
    }
    Ok(())
}

fn new_table<'a>(
    manifest: &mut Manifest,
    name: &str,
    families: impl Iterator<Item = &'a Vec<u8>>,
) -> Result<TableState> {
    let families = families.map(|name| Family::new(String::from_utf8_lossy(name)));
    let schema = Schema::new(Vec::from_iter(families)).validated()?;
    manifest.next_number += 1;
    Ok(TableState::new(manifest.next_number - 1, name, schema, manifest.clock))
}
