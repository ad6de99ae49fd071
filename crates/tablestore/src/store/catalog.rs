//! CreateTable, ListTable, DescribeTable, UpdateTable and DeleteTable, and the cache of tables.

use std::collections::HashSet;
use std::sync::Arc;

use prost::Message;
use widerow::{Alteration, Granularity, Schema};

use super::Store;
use super::table::{DEFINITION, Table, apply_options};
use crate::error::{ensure, refuse_feature};
use crate::limits::{self, MAX_DEFINED_COLUMNS, MAX_TIMESTAMP_LEAD};
use crate::wire::messages::*;
use crate::{KeySchema, Result};

impl Store {
    pub(super) fn table(&self, name: &str) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.read().get(name).filter(|table| table.is_current()) {
            return Ok(table.clone());
        }
        limits::check_name("table", name)?;
        self.tables.write().remove(name);
        let table = Arc::new(Table::load(self.context.db().table(name)?)?);
        self.tables.write().insert(name.into(), table.clone());
        Ok(table)
    }

    pub(super) fn create_table(&self, request: CreateTableRequest) -> Result<Empty> {
        let TableMeta { table_name: name, primary_key, defined_column } = &request.table_meta;
        limits::check_name("table", name)?;
        let key = KeySchema::new(primary_key)?;
        check_defined(defined_column, &key)?;
        refuse_feature("secondary indexes", !request.index_metas.is_empty())?;
        refuse_feature("streams", request.stream_spec.enable)?;
        refuse_feature("server-side encryption", request.sse_spec.enable)?;
        let wants_both = key.has_auto_increment() && request.enable_local_txn == Some(true);
        ensure!(!wants_both, "Local transactions can't be combined with AUTO_INCREMENT.");

        let db = self.context.db();
        let mut definition = Definition {
            table_meta: request.table_meta.clone(),
            allows_transactions: request.enable_local_txn != Some(false)
                && !key.has_auto_increment(),
            creation_time: db.unique_timestamp().as_micros(),
            ..Definition::default()
        };
        apply_throughput(&request.reserved_throughput, &mut definition)?;
        let retention =
            apply_options(&request.table_options, &TableOptions::default(), &mut definition)?;
        let schema = Schema::new(retention.families()).granularity(Granularity::Millis);
        db.create_table(name, schema.metadata(DEFINITION, definition.encode_to_vec()))?;
        Ok(Empty {})
    }

    pub(super) fn list_tables(&self) -> ListTableResponse {
        let mut table_names = self.context.db().table_names();
        table_names.retain(|name| self.table(name).is_ok());
        ListTableResponse { table_names }
    }

    pub(super) fn describe_table(&self, request: TableName) -> Result<DescribeTableResponse> {
        let table = self.table(&request.table_name)?;
        let Definition { table_meta, reserved_throughput_details, creation_time, .. } =
            table.definition.clone();
        Ok(DescribeTableResponse {
            // It may have been imported under another name.
            table_meta: TableMeta { table_name: request.table_name, ..table_meta },
            reserved_throughput_details,
            table_options: table.options(),
            table_status: TableStatus::Active as i32,
            stream_details: Switch { enable: false },
            creation_time,
        })
    }

    pub(super) fn update_table(&self, request: UpdateTableRequest) -> Result<UpdateTableResponse> {
        let _admin = self.admin.lock();
        let table = self.table(&request.table_name)?;
        refuse_feature("streams", request.stream_spec.enable)?;
        let options = &request.table_options;
        ensure!(options.update_full_row.is_none(), "update_full_row can't be updated.");
        let mut definition = table.definition.clone();
        apply_throughput(&request.reserved_throughput, &mut definition)?;
        let retention = apply_options(options, &table.options(), &mut definition)?;
        let rules =
            retention.families().map(|family| Alteration::SetRule(family.name, family.rule));
        let metadata = Alteration::SetMetadata(DEFINITION.into(), Some(definition.encode_to_vec()));
        table.handle.alter(rules.into_iter().chain([metadata]))?;
        // A table with one version dates its writes by the clock alone. Wait until the clock has
        // passed any timestamp that is ahead of it, or that cell would hide the next write.
        std::thread::sleep(MAX_TIMESTAMP_LEAD);
        Ok(UpdateTableResponse {
            reserved_throughput_details: definition.reserved_throughput_details,
            table_options: self.table(&request.table_name)?.options(),
            stream_details: Switch { enable: false },
        })
    }

    /// Gives an empty list. It is served because programs call it before they delete a table.
    pub(super) fn list_search_indexes(&self, TableName { table_name }: TableName) -> Result<Empty> {
        (!table_name.is_empty()).then(|| self.table(&table_name)).transpose().map(|_| Empty {})
    }

    pub(super) fn delete_table(&self, TableName { table_name }: TableName) -> Result<Empty> {
        self.table(&table_name)?;
        self.context.db().drop_table(&table_name)?;
        self.tables.write().remove(&table_name);
        Ok(Empty {})
    }
}

fn check_defined(columns: &[ColumnSchema], key: &KeySchema) -> Result<()> {
    let limit = MAX_DEFINED_COLUMNS;
    ensure!(columns.len() <= limit, "A table has at most {limit} predefined columns.");
    let mut names = HashSet::new();
    for ColumnSchema { name, kind, .. } in columns {
        limits::check_name("column", name)?;
        let is_new = names.insert(name) && !key.has_column(name.as_bytes());
        ensure!(is_new, "Duplicated column name: '{name}'.");
        ensure!(DefinedType::try_from(*kind).is_ok(), "The column '{name}' has an unknown type.");
    }
    Ok(())
}

/// Stores the reserved throughput, which is reported back but limits nothing.
fn apply_throughput(given: &Capacity, definition: &mut Definition) -> Result<()> {
    let details = &mut definition.reserved_throughput_details;
    let (now, CapacityUnit { read, write }) =
        (jiff::Timestamp::now().as_second(), &mut details.capacity_unit);
    for (units, wanted) in [(read, given.capacity_unit.read), (write, given.capacity_unit.write)] {
        let wanted = wanted.or(*units).unwrap_or(0);
        ensure!(wanted >= 0, "Reserved throughput can't be negative.");
        match units.replace(wanted) {
            Some(old) if old == wanted => {}
            Some(old) if old > wanted => details.last_decrease_time = Some(now),
            _ => details.last_increase_time = now,
        }
    }
    Ok(())
}
