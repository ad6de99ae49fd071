//! How a Tablestore table is stored in a widerow table.
//!
//! The attributes are the columns of one family. A Tablestore row can exist with no attributes, so
//! each put or update also writes a marker cell in a second family. The TTL and the number of
//! versions are the families' rules, and the rest of the definition is in the table's metadata.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use widerow::{Family, Rule, Schema};

use crate::error::{ensure, refuse_feature};
use crate::wire::messages::{Definition, TableOptions};
use crate::{Error, KeySchema, Result};

/// The family of the attributes.
pub const ATTRIBUTES: &str = "attr";
/// The family of the cell that says that a row exists.
pub const MARKER: &str = "row";
/// The key of the [`Definition`] in the metadata.
pub const DEFINITION: &str = "tablestore.definition";

/// The TTL of cells that never expire.
const NEVER: i32 = -1;
const DEFAULT_OFFSET_SECONDS: i64 = 86_400;

pub struct Table {
    pub handle: widerow::Table,
    pub schema: Arc<Schema>,
    pub definition: Definition,
    pub key: KeySchema,
    pub retention: Retention,
}

/// Which versions are kept.
#[derive(Clone, Copy, PartialEq)]
pub struct Retention {
    pub ttl_seconds: i32,
    pub max_versions: i32,
}

impl KeySchema {
    /// The key columns of a table that was made through Tablestore's protocol.
    pub fn of(schema: &Schema) -> Option<Self> {
        Self::new(&definition(schema)?.table_meta.primary_key).ok()
    }
}

fn definition(schema: &Schema) -> Option<Definition> {
    Definition::decode(&**schema.metadata.get(DEFINITION)?).ok()
}

impl Table {
    /// Decodes a table's definition. A table that has none does not exist for this protocol.
    pub fn load(handle: widerow::Table) -> Result<Self> {
        let schema = handle.schema()?;
        let (Some(definition), Some(key), Some(attributes)) =
            (definition(&schema), KeySchema::of(&schema), schema.family(ATTRIBUTES))
        else {
            return Err(Error::no_table());
        };
        let mut retention = Retention { ttl_seconds: NEVER, max_versions: i32::MAX };
        retention.include(&attributes.rule);
        Ok(Self { handle, schema, definition, key, retention })
    }

    /// Whether the table's schema is still the one that was loaded.
    pub fn is_current(&self) -> bool {
        self.handle.schema().is_ok_and(|schema| Arc::ptr_eq(&schema, &self.schema))
    }

    pub fn options(&self) -> TableOptions {
        TableOptions {
            time_to_live: Some(self.retention.ttl_seconds),
            max_versions: Some(self.retention.max_versions),
            deviation_cell_version_in_sec: Some(self.definition.max_version_offset_seconds),
            allow_update: Some(self.definition.allows_update),
            update_full_row: Some(false),
        }
    }

    /// Refuses a version that lies too far from the clock, or has expired already.
    pub fn check_version(&self, millis: i64) -> Result<()> {
        let (now, offset) =
            (jiff::Timestamp::now().as_second(), self.definition.max_version_offset_seconds);
        let back = match self.retention.ttl_seconds {
            NEVER => offset,
            ttl => offset.min(ttl.into()),
        };
        let seconds = now - back..now + offset;
        ensure!(
            seconds.contains(&(millis / 1000)),
            "The timestamp {millis} must be in milliseconds, and within the seconds {seconds:?} that \
             the table's max version offset and TTL allow."
        );
        Ok(())
    }
}

impl Retention {
    /// Takes the limits that `rule` sets.
    fn include(&mut self, rule: &Rule) {
        match rule {
            Rule::MaxVersions(count) => self.max_versions = (*count).try_into().unwrap_or(i32::MAX),
            Rule::MaxAge(age) => self.ttl_seconds = age.as_secs().try_into().unwrap_or(i32::MAX),
            Rule::Union(members) => members.iter().for_each(|member| self.include(member)),
            _ => {}
        }
    }

    pub fn families(self) -> [Family; 2] {
        [(ATTRIBUTES, self.max_versions), (MARKER, 1)].map(|(name, versions)| {
            let family = Family::new(name).max_versions(versions as u32);
            match u64::try_from(self.ttl_seconds) {
                Ok(seconds) => family.max_age(Duration::from_secs(seconds)),
                Err(_) => family,
            }
        })
    }
}

/// Checks the options in `given`, taking those that it omits from `old`. Gives the retention, and
/// stores the other options in `definition`.
pub fn apply_options(
    given: &TableOptions,
    old: &TableOptions,
    definition: &mut Definition,
) -> Result<Retention> {
    let (Some(ttl_seconds), Some(max_versions)) =
        (given.time_to_live.or(old.time_to_live), given.max_versions.or(old.max_versions))
    else {
        return Err(Error::invalid("A table needs a time_to_live and a max_versions."));
    };
    ensure!(ttl_seconds > 0 || ttl_seconds == NEVER, "The time_to_live must be positive, or -1.");
    ensure!(max_versions > 0, "The max_versions must be at least 1.");
    let offset = given.deviation_cell_version_in_sec.or(old.deviation_cell_version_in_sec);
    let (offset, limit) = (offset.unwrap_or(DEFAULT_OFFSET_SECONDS), i64::MAX / 1_000_000);
    ensure!(
        (1..=limit).contains(&offset),
        "The max version offset must be from 1 to {limit} seconds."
    );
    refuse_feature("update_full_row", given.update_full_row == Some(true))?;
    definition.max_version_offset_seconds = offset;
    definition.allows_update = given.allow_update.or(old.allow_update).unwrap_or(true);
    Ok(Retention { ttl_seconds, max_versions })
}
