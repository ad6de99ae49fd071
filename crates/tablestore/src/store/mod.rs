//! Carries out Tablestore's operations with the library's mutations and reads.
//!
//! [`Store::dispatch`] decodes a request and calls its handler, which is in `catalog`, `reads`,
//! `writes` or `transactions`.

mod catalog;
mod change;
mod filter;
mod reads;
mod selection;
mod table;
mod transactions;
mod writes;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use widerow_service::{Context, Reservation, offload};

use self::table::Table;
use self::transactions::Transactions;
use crate::error::quoted;
use crate::wire::decode;
use crate::wire::messages::WriteType;
use crate::{Error, Result};

/// The operations that are served, by the names in their paths.
pub const OPERATIONS: [&str; 16] = [
    "GetRow",
    "PutRow",
    "UpdateRow",
    "DeleteRow",
    "GetRange",
    "BatchGetRow",
    "BatchWriteRow",
    "StartLocalTransaction",
    "CommitTransaction",
    "AbortTransaction",
    "CreateTable",
    "ListTable",
    "DescribeTable",
    "UpdateTable",
    "DeleteTable",
    "ListSearchIndex",
];

pub struct Store {
    context: Context,
    /// A cache of decoded definitions. An entry is valid until its table's schema changes.
    tables: RwLock<HashMap<String, Arc<Table>>>,
    /// Held while a table's definition is read and written back.
    admin: Mutex<()>,
    /// Held from choosing an auto-increment number until its row has a place in the commit order.
    auto_increment: tokio::sync::Mutex<()>,
    transactions: Arc<Transactions>,
}

impl Store {
    pub fn new(context: Context) -> Self {
        let (tables, admin, auto_increment, transactions) = Default::default();
        Self { context, tables, admin, auto_increment, transactions }
    }

    /// Runs an operation, and gives its encoded response. Reads grow `reservation` to cover that.
    pub async fn dispatch(
        &self,
        operation: &str,
        body: Bytes,
        reservation: &mut Reservation,
    ) -> Result<Vec<u8>> {
        // Decodes the body. The argument is the tag of a nested message that has repeated fields.
        macro_rules! request {
            ($($tag:literal)?) => { decode(body, &[$($tag)?])? };
        }
        macro_rules! blocking {
            ($call:expr) => {
                offload(true, async { $call.map(|it| it.encode_to_vec()) }).await
            };
        }
        fn encoded(answer: Result<impl Message>) -> Result<Vec<u8>> {
            answer.map(|message| message.encode_to_vec())
        }
        // The futures of the rarer operations are boxed, to keep this one small for the others.
        match operation {
            "GetRow" => self.get_row(request!(), reservation).await,
            "PutRow" => encoded(self.write_row(WriteType::Put, request!()).await),
            "UpdateRow" => encoded(self.write_row(WriteType::Update, request!()).await),
            "DeleteRow" => encoded(self.write_row(WriteType::Delete, request!()).await),
            "GetRange" => blocking!(self.get_range(request!(), reservation)),
            "BatchGetRow" => blocking!(self.batch_get_row(request!(1), reservation)),
            "BatchWriteRow" => encoded(Box::pin(self.batch_write_row(request!(1))).await),
            "StartLocalTransaction" => encoded(Box::pin(self.start_transaction(request!())).await),
            "CommitTransaction" => encoded(Box::pin(self.end_transaction(request!(), true)).await),
            "AbortTransaction" => encoded(Box::pin(self.end_transaction(request!(), false)).await),
            "CreateTable" => blocking!(self.create_table(request!(1))),
            "ListTable" => encoded(Ok(self.list_tables())),
            "DescribeTable" => encoded(self.describe_table(request!())),
            "UpdateTable" => blocking!(self.update_table(request!())),
            "DeleteTable" => blocking!(self.delete_table(request!())),
            "ListSearchIndex" => encoded(self.list_search_indexes(request!())),
            other => Err(Error::unsupported(&format!("the operation {}", quoted(other)))),
        }
    }
}
