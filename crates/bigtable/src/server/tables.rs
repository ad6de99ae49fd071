//! Table admin. What the library has no notion of is kept in a table's metadata.

use prost::Message;
use tonic::Code;
use widerow::{Alteration, Error, ErrorKind, KeyRange, Result, Table};

use super::instances::{CLUSTER, finished};
use super::{Call, names};
use crate::convert::{ensure, not_served, ranges, schema, status};
use crate::proto::admin::{self, *};
use crate::proto::{Any, Dialect, Empty, Name, Operation, Seconds};

pub const SPLITS: &str = "bigtable.initial_splits";
const PROTECTION: &str = "bigtable.deletion_protection";
const MAX_TABLE_ID_CHARS: usize = 50;
const MAX_PAGE_TABLES: usize = 1000;
const READY: i32 = 4;

mod view {
    pub const NAME_ONLY: i32 = 1;
    pub const SCHEMA: i32 = 2;
    pub const REPLICATION: i32 = 3;
    pub const FULL: i32 = 4;
    pub const ENCRYPTION: i32 = 5;
}

impl Call<'_> {
    pub async fn create_table(&self, request: CreateTableRequest) -> Result<admin::Table> {
        let CreateTableRequest { parent, table_id: id, table, initial_splits: splits } = request;
        let is_bigtables = id.len() <= MAX_TABLE_ID_CHARS
            && id.starts_with(|first| first != '-' && first != '.')
            && id.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        ensure!(
            is_bigtables || self.dialect == Dialect::Native && !id.contains('/'),
            "a table's id has 1 to {MAX_TABLE_ID_CHARS} letters, digits, '_', and after the first '-' or '.'"
        );
        [
            "change_stream_config",
            "automated_backup_policy",
            "tiered_storage_config",
            "row_key_schema",
        ]
        .into_iter()
        .try_for_each(|field| require_unset(&table, field))?;
        let is_protected = table.deletion_protection;
        let mut schema = schema::decode(table)?;
        if is_protected {
            schema = schema.metadata(PROTECTION, []);
        }
        if !splits.is_empty() {
            splits.iter().try_for_each(|split| ranges::decode_key(&split.value).map(drop))?;
            schema = schema.metadata(SPLITS, Splits { splits }.encode_to_vec());
        }
        let name = format!("{parent}/tables/{id}");
        self.context.db().create_table(names::stored(&name)?, schema)?;
        self.describe(name, view::SCHEMA)
    }

    pub async fn get_table(&self, request: GetTableRequest) -> Result<admin::Table> {
        self.describe(request.name, if request.view == 0 { view::SCHEMA } else { request.view })
    }

    pub async fn list_tables(&self, request: ListTablesRequest) -> Result<ListTablesResponse> {
        let ListTablesRequest { parent, view, page_token, page_size } = request;
        names::split_instance(&parent)?;
        ensure!(page_size >= 0, "page_size may not be negative");
        let is_ours = page_token.is_empty() || page_token.starts_with(&format!("{parent}/tables/"));
        ensure!(is_ours, "the page token is not from a listing of this instance");
        let size =
            if page_size == 0 { MAX_PAGE_TABLES } else { MAX_PAGE_TABLES.min(page_size as usize) };
        let stored = self.context.db().table_names();
        let all = stored.iter().filter_map(|name| names::full(&parent, name));
        let mut rest = all.skip_while(|name| *name < page_token);
        let view = if view == 0 { view::NAME_ONLY } else { view };
        let tables = rest.by_ref().take(size).map(|name| self.describe(name, view));
        let tables = tables.collect::<Result<_>>()?;
        Ok(ListTablesResponse { tables, next_page_token: rest.next().unwrap_or_default() })
    }

    pub async fn delete_table(&self, Name { name }: Name) -> Result<Empty> {
        let table = self.table(&name)?;
        require_unprotected(&table)?;
        self.context.db().drop_table(table.name()).map(|()| Empty {})
    }

    pub async fn update_table(&self, request: UpdateTableRequest) -> Result<Operation> {
        let (wanted, start_time) = (request.table, Some(Seconds::now()));
        let table = self.table(&wanted.name)?;
        ensure!(!request.update_mask.paths.is_empty(), "update_mask is required");
        let mut alterations = Vec::new();
        for path in &request.update_mask.paths {
            match path.split('.').next().unwrap_or_default() {
                "deletion_protection" => {
                    let flag = wanted.deletion_protection.then(Vec::new);
                    alterations.push(Alteration::SetMetadata(PROTECTION.into(), flag));
                }
                field => require_unset(&wanted, field)?,
            }
        }
        table.alter(alterations)?;
        let (name, end_time) = (wanted.name, Some(Seconds::now()));
        let metadata = UpdateTableMetadata { name: name.clone(), start_time, end_time };
        Ok(finished(
            &name,
            Any::new("google.bigtable.admin.v2.UpdateTableMetadata", &metadata),
            Any::new("google.bigtable.admin.v2.Table", &self.describe(name.clone(), view::SCHEMA)?),
        ))
    }

    pub async fn modify_column_families(
        &self,
        request: ModifyColumnFamiliesRequest,
    ) -> Result<admin::Table> {
        let table = self.table(&request.name)?;
        ensure!(!request.modifications.is_empty(), "No modifications provided");
        let alteration =
            |Modification { id, create, update, drop, update_mask }| match (create, update, drop) {
                (Some(family), None, false) => {
                    schema::decode_family(id, family).map(Alteration::AddFamily)
                }
                (None, Some(family), false) => {
                    let paths = update_mask.unwrap_or_default().paths;
                    ensure!(
                        paths.iter().all(|path| path == "gc_rule"),
                        "only a family's gc_rule can be updated"
                    );
                    Ok(Alteration::SetRule(id, schema::decode_rule(family.gc_rule)?))
                }
                (None, None, true) => {
                    require_unprotected(&table).map(|()| Alteration::DropFamily(id))
                }
                _ => Err(Error::invalid("a modification must create, update or drop")),
            };
        table.alter(
            request.modifications.into_iter().map(alteration).collect::<Result<Vec<_>>>()?,
        )?;
        self.describe(request.name, view::SCHEMA)
    }

    pub async fn drop_row_range(&self, request: DropRowRangeRequest) -> Result<Empty> {
        let table = self.table(&request.name)?;
        let keys =
            match (request.row_key_prefix, request.delete_all_data_from_table, request.row_range) {
                (Some(prefix), None, None) if !prefix.is_empty() => KeyRange::prefix(prefix),
                (None, Some(false), None) => return Ok(Empty {}),
                (None, Some(true), None) => KeyRange::ALL,
                (None, None, Some(range)) => ranges::decode_range(range)?,
                _ => {
                    return Err(Error::invalid(
                        "give a row_key_prefix that is not empty, or delete_all_data_from_table",
                    ));
                }
            };
        table.delete_rows(keys).map(|()| Empty {})
    }

    pub async fn generate_consistency_token(&self, Name { name }: Name) -> Result<Name> {
        Ok(Name { name: consistency_token(&self.table(&name)?) })
    }

    pub async fn check_consistency(
        &self,
        request: CheckConsistencyRequest,
    ) -> Result<CheckConsistencyResponse> {
        let token = consistency_token(&self.table(&request.name)?);
        ensure!(request.consistency_token == token, "the consistency token is not this table's");
        Ok(CheckConsistencyResponse { consistent: true })
    }

    fn describe(&self, name: String, view: i32) -> Result<admin::Table> {
        let schema = self.table(&name)?.schema()?;
        let mut table = match view {
            view::SCHEMA | view::FULL => admin::Table {
                deletion_protection: schema.metadata.contains_key(PROTECTION),
                ..schema::encode(&schema, self.dialect)?
            },
            view::NAME_ONLY | view::REPLICATION | view::ENCRYPTION => admin::Table::default(),
            _ => return Err(Error::invalid(format!("the view {view} is unknown"))),
        };
        if let (Dialect::Native, Some(leap)) = (self.dialect, self.context.db().clock_doubt()) {
            table.clock_doubt_millis = leap.as_millis() as u64;
        }
        if view > view::SCHEMA {
            table.cluster_states.insert(CLUSTER.into(), ClusterState { replication_state: READY });
        }
        Ok(admin::Table { name, ..table })
    }
}

/// With one node every write is everywhere at once, so the token need only name its table.
fn consistency_token(table: &Table) -> String {
    format!("consistent:{}", table.name())
}

fn require_unprotected(table: &Table) -> Result<()> {
    if table.schema()?.metadata.contains_key(PROTECTION) {
        let message = "the table has deletion protection";
        return Err(status::with_code(ErrorKind::Unsupported, Code::FailedPrecondition, message));
    }
    Ok(())
}

/// Refuses a setting that the server lacks, unless the request leaves it off.
fn require_unset(table: &admin::Table, field: &str) -> Result<()> {
    let is_set = match field {
        "change_stream_config" => table.change_stream_config.is_some(),
        "automated_backup_policy" => table.automated_backup_policy.is_some(),
        "tiered_storage_config" => table.tiered_storage_config.is_some(),
        "row_key_schema" => table.row_key_schema.is_some(),
        "column_families" => true,
        _ => return Err(Error::invalid(format!("the field {field:.100} cannot be updated"))),
    };
    if is_set { Err(not_served(&format!("setting {field} here"))) } else { Ok(()) }
}
