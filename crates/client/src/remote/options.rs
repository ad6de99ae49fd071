//! The settings of a remote database.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

/// How a remote database is reached. The defaults come from the environment.
#[derive(Clone)]
#[non_exhaustive]
pub struct RemoteOptions {
    /// A widerow server's bearer token: `WIDEROW_TOKEN`.
    pub token: Option<String>,
    /// A PEM file of certificates to trust in place of the system's: `WIDEROW_CA_FILE`.
    pub ca_file: Option<PathBuf>,
    /// Where `bigtable://` goes, with no TLS and no credentials: `BIGTABLE_EMULATOR_HOST`.
    pub emulator_host: Option<String>,
    /// Where `bigtable://` otherwise goes, in place of Google's public hosts, as `HOST:PORT`:
    /// `WIDEROW_BIGTABLE_ENDPOINT`.
    pub bigtable_endpoint: Option<String>,
    /// The longest wait for one attempt, or for a scan's next response. 20 seconds.
    pub attempt_timeout: Duration,
    /// How long a call is tried again while it makes no progress. One minute.
    pub timeout: Duration,
}

impl Default for RemoteOptions {
    fn default() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            token: variable("WIDEROW_TOKEN"),
            ca_file: variable("WIDEROW_CA_FILE").map(PathBuf::from),
            emulator_host: variable("BIGTABLE_EMULATOR_HOST"),
            bigtable_endpoint: variable("WIDEROW_BIGTABLE_ENDPOINT"),
            attempt_timeout: Duration::from_secs(20),
            timeout: Duration::from_mins(1),
        }
    }
}

/// Leaves out the token, which is a secret.
impl fmt::Debug for RemoteOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteOptions").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
