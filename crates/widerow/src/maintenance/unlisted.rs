//! Salvaging with no catalog.
//!
//! A data file does not say which table it belongs to, how old it is beside the others, or which of
//! its rows were deleted by range. Nothing is guessed: each file becomes a table, and so does each
//! table's share of the log. Their families keep everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use widerow_compaction::Tuning;
use widerow_memtable::Memtable;
use widerow_model::HashedKey;
use widerow_sstable::SsTable;
use widerow_tree::{Run, Slice};

use super::destination::Destination;
use super::remains::Remains;
use super::salvage::examine;
use crate::engine::manifest::Manifest;
use crate::engine::{TOKENS, TableState};
use crate::write::payload::Payload;
use crate::{Family, KeyRange, Result, Schema};

pub(super) fn table_name(file: &SsTable) -> String {
    format!("file-{:06}", file.metadata().number)
}

/// Gives the manifest of `remains` a table for all that can be read.
pub(super) fn adopt(remains: &mut Remains, dest: &Destination) -> Result<()> {
    let files = remains.unlisted_files()?;
    remains.manifest.next_number = files.last().map_or(0, |file| file.metadata().number) + 1;
    for file in files {
        let name = table_name(&file);
        let corruptions = examine(remains, &file, &name, &[&KeyRange::ALL])?;
        let block_bytes = Tuning::default().block_bytes;
        let Some(copy) = file.copy_sound_rows(&corruptions, &dest.store, block_bytes)? else {
            continue;
        };
        let families = copy.metadata().families.iter().map(|(name, _)| name);
        let mut table = new_table(&mut remains.manifest, &name, families)?;
        table.tree.runs.push(Run::new(table.id, vec![Slice::whole(copy, 0)]));
        remains.manifest.state.tables.push(table.into());
    }

    let mut logged = BTreeMap::new();
    remains.read_log(|_, bytes| {
        let mut payload = Payload::decode(bytes)?;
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
        let mut table = new_table(&mut remains.manifest, &format!("log-{id}"), families.iter())?;
        table.tree.memtables = vec![Arc::new(memtable)];
        remains.manifest.state.tables.push(table.into());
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
