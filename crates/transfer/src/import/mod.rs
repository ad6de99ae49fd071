//! Reading a file's lines into a table.
//!
//! One thread turns lines into mutations, and the caller's stores them, a batch at a time.

mod delimited;
mod fields;
mod header;
mod json_lines;
mod keys;
mod mapping;
mod records;
mod report;
mod settings;
mod source;
mod store;

use std::io::{Cursor, Read};

use anyhow::{Context, bail, ensure};
use widerow::Schema;
use widerow_client::{Database, Table};
use widerow_model::errors;

pub use self::fields::Type;
pub use self::keys::{HashInKey, Repeats};
use self::report::error_of;
pub use self::report::{Imported, Stopped};
pub use self::settings::{Import, Quotes};
use self::source::Source;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// How much of a file is read to detect its format.
const SNIFFED_BYTES: u64 = 4 << 10;

impl Import {
    /// Streams `input` into the named table. An export makes the table if it is missing.
    ///
    /// Into an embedded table with no counters it is a [bulk load](widerow::Loader): nothing shows
    /// until it ends or stops.
    pub fn run(
        &self,
        db: &Database,
        table: &str,
        input: impl Read + Send + 'static,
    ) -> Result<Imported, Box<Stopped>> {
        let (table, source) =
            self.open(db, table, input).map_err(|cause| Stopped::before_start(error_of(cause)))?;
        store::run(self, db, &table, source)
    }

    /// Detects the file's format, and opens the table and a source for it.
    fn open(
        &self,
        db: &Database,
        name: &str,
        mut input: impl Read + Send + 'static,
    ) -> anyhow::Result<(Table, Box<dyn Source>)> {
        let mut start = Vec::new();
        input.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
        let start = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start).to_vec();
        let mut visible = start.iter().filter(|byte| !byte.is_ascii_whitespace()).copied();
        let is_json = match [visible.next(), visible.next()] {
            [None, _] => bail!("the file is empty"),
            [Some(b'['), Some(b'{' | b']')] => {
                bail!("this is a JSON array; give one object on each line, as `jq -c '.[]'` does")
            }
            [Some(0x1F), Some(0x8B)] => {
                bail!("the file is compressed; decompress it first, as `zcat` does")
            }
            [first, _] => first == Some(b'{'),
        };
        let input = Cursor::new(start).chain(input);
        if self.key.is_empty() {
            ensure!(is_json, "a key column is needed, unless the file is an export");
            ensure!(
                self.columns().next().is_none() && self.family.is_none() && self.count.is_none(),
                "these settings need a key column"
            );
            return json_lines::open_export(input, db, name);
        }
        let table = db.table(name)?;
        self.check_families(&*table.schema()?)?;
        let source: Box<dyn Source> = match is_json {
            true => Box::new(json_lines::Objects::new(input, self)?),
            false => Box::new(delimited::Delimited::new(input, self)?),
        };
        Ok((table, source))
    }

    fn check_families(&self, schema: &Schema) -> anyhow::Result<()> {
        let mut names = self.family.iter().chain(self.families.iter().map(|it| &it.1)).peekable();
        names.peek().context("a family is needed for the cells")?;
        names.try_for_each(|name| {
            schema.family(name).map(drop).ok_or_else(|| errors::no_family(name).into())
        })
    }
}
