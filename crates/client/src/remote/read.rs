//! Reading rows and cells of a remote table. Every read is a [`Scan`].

use widerow::{CellBuf, Filter, Query, Result, Row};
use widerow_model::errors;

use super::scan::Scan;
use super::table::Table;

impl Table {
    pub async fn get_cell(
        &self,
        key: impl AsRef<[u8]>,
        family: &str,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<CellBuf>> {
        let latest = Filter::column(family, qualifier).then(Filter::latest(1));
        let row = self.get_row_with(key, &latest).await?;
        if let Some(cell) = row.as_ref().and_then(|row| row.cells().next()) {
            return Ok(CellBuf::new(cell.timestamp, cell.value));
        }
        let missing = || errors::no_family(family);
        self.checked_schema(|schema| schema.family(family).map(drop).ok_or_else(missing)).await?;
        Ok(None)
    }

    pub async fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.get_row_with(key, &Filter::PassAll).await
    }

    pub async fn get_row_with(
        &self,
        key: impl AsRef<[u8]>,
        filter: &Filter,
    ) -> Result<Option<Row>> {
        let mut scan = self.scan(Query::key(key).filter(filter.clone()));
        let row = scan.next().await.transpose()?;
        // Read to the end: dropping an open stream resets it, and servers limit such resets.
        scan.next().await;
        Ok(row)
    }

    /// Several rows, in the order of `keys`. On Bigtable they need not be of one moment.
    pub async fn get_rows(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<Option<Row>>> {
        let keys = Vec::from_iter(keys.into_iter().map(|key| key.as_ref().to_vec()));
        let (mut scan, mut rows) = (self.scan(Query::keys(&keys)), Vec::new());
        while let Some(row) = scan.next().await {
            rows.push(row?);
        }
        let find = |key: &Vec<u8>| rows.binary_search_by(|row| row.key().cmp(key)).ok();
        Ok(keys.iter().map(|key| find(key).map(|position| rows[position].clone())).collect())
    }

    /// The rows that `query` asks for. A broken stream goes on after the last row.
    pub fn scan(&self, query: Query) -> Scan {
        Scan::new(self.clone(), query)
    }
}
