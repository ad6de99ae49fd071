//! [`Context`], through which a protocol reaches the database, the budget and the metrics.

use std::sync::Arc;

use hyper::HeaderMap;
use tokio::sync::watch;
use widerow::Database;

use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::{Call, Options, Reservation};

/// What all the ports of a server have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub db: Database,
    pub options: Options,
    pub budget: Arc<Budget>,
    pub metrics: Arc<Metrics>,
    /// Becomes true when the server is told to stop.
    pub draining: watch::Sender<bool>,
}

/// What the server offers to one protocol. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) protocol: &'static str,
    pub(crate) shared: Arc<Shared>,
}

impl Context {
    /// The database that is served.
    pub fn db(&self) -> &Database {
        &self.shared.db
    }

    /// The server's settings.
    pub fn options(&self) -> &Options {
        &self.shared.options
    }

    /// Whether the headers carry the server's bearer token. Always true if it has no token.
    pub fn is_authorized(&self, headers: &HeaderMap) -> bool {
        self.options().token.as_ref().is_none_or(|token| token.is_in(headers))
    }

    /// Starts to time a call. `method` becomes a label, so give all unknown methods the same name.
    pub fn begin(&self, method: &'static str) -> Call {
        Call::begin(self.shared.metrics.clone(), self.protocol, method)
    }

    /// An empty share of the budget for calls in flight.
    pub fn reservation(&self) -> Reservation {
        self.shared.budget.empty_reservation()
    }

    /// Whether the server has been told to stop.
    pub fn is_draining(&self) -> bool {
        *self.shared.draining.borrow()
    }

    /// Returns when the server has been told to stop.
    pub async fn draining(&self) {
        // The wait fails only if the sender is dropped, and `self` holds the sender.
        let _ = self.shared.draining.subscribe().wait_for(|draining| *draining).await;
    }
}
