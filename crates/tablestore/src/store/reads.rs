//! GetRow, BatchGetRow and GetRange.

use std::collections::HashSet;

use prost::Message;
use widerow::{Query, Row, Scan};
use widerow_service::{Reservation, offload};

use super::Store;
use super::selection::{Selection, parameters};
use crate::error::ensure;
use crate::limits::{
    self, LIGHT_BYTES, MAX_BATCH_GET_ROWS, MAX_PAGE_BYTES, MAX_PAGE_ROWS, capacity_units,
};
use crate::wire::messages::{
    BatchGetRowRequest, BatchResponse, Capacity, Direction, GetRangeRequest, GetRangeResponse,
    GetRowRequest, RowResponse, TableInBatchResponse,
};
use crate::wire::plainbuffer::{decode_key, encode_row};
use crate::{Code, Error, Result};

impl Store {
    /// Encodes the response itself, so that this too is offloaded if the row is large.
    pub(super) async fn get_row(
        &self,
        request: GetRowRequest,
        reservation: &mut Reservation,
    ) -> Result<Vec<u8>> {
        let table = self.table(&request.table_name)?;
        let selection = Selection::new(&table, parameters!(request))?;
        let key = table.key.encode(&decode_key(&request.primary_key)?)?;
        let row = match &request.transaction_id {
            Some(id) => {
                let mut guard = self.transactions.acquire(id, &table)?;
                guard.transaction()?.get_row_with(key, &selection.filter)
            }
            None => table.handle.get_row_with(key, &selection.filter),
        }?;
        let is_heavy = row.as_ref().is_some_and(|row| row.size_bytes() > LIGHT_BYTES);
        offload(is_heavy, async { Ok(row_response(&selection, row, reservation)?.encode_to_vec()) })
            .await
    }

    pub(super) fn batch_get_row(
        &self,
        request: BatchGetRowRequest,
        reservation: &mut Reservation,
    ) -> Result<BatchResponse> {
        ensure!(!request.tables.is_empty(), "No row specified in the request of BatchGetRow.");
        let count = request.tables.iter().map(|table| table.primary_key.len()).sum();
        limits::check_row_count(count, MAX_BATCH_GET_ROWS)?;
        let (mut names, mut tables) = (HashSet::new(), Vec::new());
        for part in &request.tables {
            let (name, table) = (&part.table_name, self.table(&part.table_name)?);
            ensure!(names.insert(name), "Duplicated table name: '{name}'.");
            let (selection, mut rows) = (Selection::new(&table, parameters!(part))?, Vec::new());
            for key in &part.primary_key {
                rows.push(match table.key.encode(&decode_key(key)?) {
                    Ok(key) => {
                        let row = table.handle.get_row_with(key, &selection.filter)?;
                        Ok(row_response(&selection, row, reservation)?).into()
                    }
                    Err(error) if error.code == Code::InvalidPK => Err(error).into(),
                    Err(error) => return Err(error),
                });
            }
            tables.push(TableInBatchResponse { table_name: name.clone(), rows });
        }
        Ok(BatchResponse { tables })
    }

    pub(super) fn get_range(
        &self,
        request: GetRangeRequest,
        reservation: &mut Reservation,
    ) -> Result<GetRangeResponse> {
        let table = self.table(&request.table_name)?;
        let selection = Selection::new(&table, parameters!(request))?;
        ensure!(request.limit.is_none_or(|limit| limit > 0), "The limit must be greater than 0.");
        let direction = Direction::try_from(request.direction);
        let is_backward = direction.map_err(|_| Error::invalid("The direction is unknown."))?
            == Direction::Backward;
        let (start, end) =
            (&request.inclusive_start_primary_key, &request.exclusive_end_primary_key);
        let keys = table.key.range(&decode_key(start)?, &decode_key(end)?, is_backward)?;
        let mut query = Query::ranges([keys.clone()]).filter(selection.filter.clone());
        query.reverse = is_backward;
        let limit = request.limit.unwrap_or(i32::MAX);
        let mut read = |scan: &mut Scan| read_page(&selection, scan, limit, reservation);
        match &request.transaction_id {
            Some(id) => {
                let mut guard = self.transactions.acquire(id, &table)?;
                guard.check_range(&keys)?;
                guard.transaction()?.scan(query, read)
            }
            None => read(&mut table.handle.scan(query)),
        }
    }
}

fn row_response(
    selection: &Selection<'_>,
    row: Option<Row>,
    reservation: &mut Reservation,
) -> Result<RowResponse> {
    let mut out = Vec::with_capacity(512);
    let bytes = row.map_or(0, |row| selection.write(&row, &mut out));
    reservation.resize(reservation.bytes() + out.len())?;
    Ok(RowResponse { consumed: Capacity::new(capacity_units(bytes), 0), row: Some(out) })
}

/// Reads one page of GetRange: up to `limit` rows, and the key at which the next page starts.
fn read_page(
    selection: &Selection<'_>,
    scan: &mut Scan,
    limit: i32,
    reservation: &mut Reservation,
) -> Result<GetRangeResponse> {
    let (mut rows, mut next_start_primary_key) = (Vec::new(), None);
    let (mut returned, mut scanned, mut bytes) = (0, 0, 0);
    for row in scan {
        let row = row?;
        if returned < limit && scanned < MAX_PAGE_ROWS && bytes < MAX_PAGE_BYTES {
            let before = rows.len();
            bytes += selection.write(&row, &mut rows);
            returned += i32::from(rows.len() > before);
            scanned += 1;
        } else if let Some(key) = selection.table.key.decode(row.key()) {
            next_start_primary_key = Some(encode_row(key.cells(), []));
            break;
        }
    }
    reservation.resize(reservation.bytes() + rows.len())?;
    let consumed = Capacity::new(capacity_units(bytes), 0);
    Ok(GetRangeResponse { consumed, rows, next_start_primary_key })
}
