//! Table admin. Settings that the library lacks are kept in a table's metadata.

use std::time::SystemTime;

use prost::Message;
use tonic::Code;
use widerow::Alteration::{AddFamily, DropFamily, SetMetadata, SetRule};
use widerow::{Error, ErrorKind, KeyRange, Result, Table};
use widerow_bigtable_proto::convert::{ranges, schema, status};
use widerow_bigtable_proto::errors::not_served;
use widerow_bigtable_proto::messages::admin::drop_row_range_request::Target;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::Modification;
use widerow_bigtable_proto::messages::admin::modify_column_families_request::modification::Mod;
use widerow_bigtable_proto::messages::admin::table::cluster_state::ReplicationState;
use widerow_bigtable_proto::messages::admin::table::{ClusterState, View};
use widerow_bigtable_proto::messages::admin::{self, *};
use widerow_bigtable_proto::messages::any;
use widerow_bigtable_proto::messages::longrunning::Operation;
use widerow_bigtable_proto::{Dialect, ensure};

use crate::call::Call;
use crate::names::{self, CLUSTER};
use crate::reply::finished_operation;

/// The metadata key of a table's [`StoredSplits`].
pub const SPLITS: &str = "bigtable.initial_splits";
/// The metadata key that is present while a table has deletion protection.
const PROTECTION: &str = "bigtable.deletion_protection";
/// The settings of a table that the server lacks.
const UNSUPPORTED_FIELDS: [&str; 4] =
    ["change_stream_config", "automated_backup_policy", "tiered_storage_config", "row_key_schema"];
const MAX_TABLE_ID_CHARS: usize = 50;
const MAX_PAGE_TABLES: usize = 1000;

impl Call<'_> {
    pub async fn create_table(&self, request: CreateTableRequest) -> Result<NativeTable> {
        let CreateTableRequest { parent, table_id: id, table, initial_splits: splits } = request;
        let is_valid_on_bigtable = id.len() <= MAX_TABLE_ID_CHARS
            && id.starts_with(|first| first != '-' && first != '.')
            && id.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        ensure!(
            is_valid_on_bigtable || self.dialect == Dialect::Native && !id.contains('/'),
            "a table's id has 1 to {MAX_TABLE_ID_CHARS} letters, digits, '_', and after the first '-' or '.'"
        );
        UNSUPPORTED_FIELDS.into_iter().try_for_each(|field| require_unset(&table.base, field))?;
        let is_protected = table.base.deletion_protection;
        let mut schema = schema::decode(table)?;
        if is_protected {
            schema = schema.metadata(PROTECTION, []);
        }
        if !splits.is_empty() {
            splits.iter().try_for_each(|split| ranges::decode_key(&split.key).map(drop))?;
            schema = schema.metadata(SPLITS, StoredSplits { splits }.encode_to_vec());
        }
        let name = format!("{parent}/tables/{id}");
        self.context.db().create_table(names::stored(&name)?, schema)?;
        self.describe(name, View::SchemaView.into())
    }

    pub async fn get_table(&self, request: GetTableRequest) -> Result<NativeTable> {
        let view = if request.view == 0 { View::SchemaView.into() } else { request.view };
        self.describe(request.name, view)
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
        let view = if view == 0 { View::NameOnly.into() } else { view };
        let tables = rest.by_ref().take(size).map(|name| self.describe(name, view));
        let tables = tables.map(|table| Ok(table?.base)).collect::<Result<_>>()?;
        Ok(ListTablesResponse { tables, next_page_token: rest.next().unwrap_or_default() })
    }

    pub async fn delete_table(&self, request: DeleteTableRequest) -> Result<()> {
        let table = self.table(&request.name)?;
        require_unprotected(&table)?;
        self.context.db().drop_table(table.name())
    }

    pub async fn update_table(&self, request: UpdateTableRequest) -> Result<Operation> {
        let (wanted, start_time) =
            (request.table.unwrap_or_default(), Some(SystemTime::now().into()));
        let table = self.table(&wanted.name)?;
        let paths = request.update_mask.unwrap_or_default().paths;
        ensure!(!paths.is_empty(), "update_mask is required");
        let mut alterations = Vec::new();
        for path in &paths {
            match path.split('.').next().unwrap_or_default() {
                "deletion_protection" => {
                    let flag = wanted.deletion_protection.then(Vec::new);
                    alterations.push(SetMetadata(PROTECTION.into(), flag));
                }
                field => require_unset(&wanted, field)?,
            }
        }
        table.alter(alterations)?;
        let (name, end_time) = (wanted.name, Some(SystemTime::now().into()));
        let metadata = UpdateTableMetadata { name: name.clone(), start_time, end_time };
        let metadata = any("google.bigtable.admin.v2.UpdateTableMetadata", &metadata);
        let table = self.describe(name.clone(), View::SchemaView.into())?;
        Ok(finished_operation(&name, metadata, any("google.bigtable.admin.v2.Table", &table)))
    }

    pub async fn modify_column_families(
        &self,
        request: ModifyColumnFamiliesRequest,
    ) -> Result<NativeTable> {
        let table = self.table(&request.name)?;
        ensure!(!request.modifications.is_empty(), "No modifications provided");
        let alteration = |Modification { id, r#mod, update_mask }| match r#mod {
            Some(Mod::Create(family)) => Ok(AddFamily(schema::decode_family(id, family)?)),
            Some(Mod::Update(family)) => {
                let paths = update_mask.unwrap_or_default().paths;
                let is_rule_only = paths.iter().all(|path| path == "gc_rule");
                ensure!(is_rule_only, "only a family's gc_rule can be updated");
                Ok(SetRule(id, schema::decode_rule(family.gc_rule)?))
            }
            Some(Mod::Drop(true)) => require_unprotected(&table).map(|()| DropFamily(id)),
            _ => Err(Error::invalid("a modification must create, update or drop")),
        };
        let alterations = request.modifications.into_iter().map(alteration);
        table.alter(alterations.collect::<Result<Vec<_>>>()?)?;
        self.describe(request.name, View::SchemaView.into())
    }

    pub async fn drop_row_range(&self, request: NativeDropRowRangeRequest) -> Result<()> {
        let table = self.table(&request.base.name)?;
        let choices = "give a row_key_prefix that is not empty, or delete_all_data_from_table";
        table.delete_rows(match (request.base.target, request.native.row_range) {
            (Some(Target::RowKeyPrefix(key)), None) if !key.is_empty() => KeyRange::prefix(key),
            (Some(Target::DeleteAllDataFromTable(false)), None) => return Ok(()),
            (Some(Target::DeleteAllDataFromTable(true)), None) => KeyRange::ALL,
            (None, Some(range)) => ranges::decode_range(range)?,
            _ => return Err(Error::invalid(choices)),
        })
    }

    pub async fn generate_consistency_token(
        &self,
        request: GenerateConsistencyTokenRequest,
    ) -> Result<GenerateConsistencyTokenResponse> {
        let consistency_token = consistency_token(&self.table(&request.name)?);
        Ok(GenerateConsistencyTokenResponse { consistency_token })
    }

    pub async fn check_consistency(
        &self,
        request: CheckConsistencyRequest,
    ) -> Result<CheckConsistencyResponse> {
        let token = consistency_token(&self.table(&request.name)?);
        ensure!(request.consistency_token == token, "the consistency token is not this table's");
        Ok(CheckConsistencyResponse { consistent: true })
    }

    /// The parts of a table's description that the [`View`] with this number asks for.
    fn describe(&self, name: String, view: i32) -> Result<NativeTable> {
        let schema = self.table(&name)?.schema()?;
        let unknown = |_| Error::invalid(format!("the view {view} is unknown"));
        let (view, mut table) = (View::try_from(view).map_err(unknown)?, NativeTable::default());
        if matches!(view, View::SchemaView | View::Full) {
            table = schema::encode(&schema, self.dialect)?;
            table.base.deletion_protection = schema.metadata.contains_key(PROTECTION);
        }
        if matches!(view, View::ReplicationView | View::EncryptionView | View::Full) {
            let mut state = ClusterState::default();
            state.set_replication_state(ReplicationState::Ready);
            table.base.cluster_states.insert(CLUSTER.into(), state);
        }
        if let (Dialect::Native, Some(leap)) = (self.dialect, self.context.db().clock_doubt()) {
            table.native.clock_doubt_millis = leap.as_millis() as u64;
        }
        table.base.name = name;
        Ok(table)
    }
}

/// One node is always consistent, so the token need only name its table.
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
        "automated_backup_policy" => table.automated_backup_config.is_some(),
        "tiered_storage_config" => table.tiered_storage_config.is_some(),
        "row_key_schema" => table.row_key_schema.is_some(),
        "column_families" => true,
        _ => return Err(Error::invalid(format!("the field {field:.100} cannot be updated"))),
    };
    if is_set { Err(not_served(&format!("setting {field} here"))) } else { Ok(()) }
}
