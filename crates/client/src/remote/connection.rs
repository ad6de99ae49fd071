//! Parsing an address, and connecting to it with the right credentials.

use std::collections::HashMap;
use std::error::Error as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use gcp_auth::TokenProvider;
use parking_lot::Mutex;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri};
use widerow::{Error, ErrorKind, Result, Schema};
use widerow_bigtable_proto::{Dialect, ensure};
use widerow_model::errors;

use super::options::RemoteOptions;

const CLOUD_DATA: &str = "https://bigtable.googleapis.com";
const CLOUD_ADMIN: &str = "https://bigtableadmin.googleapis.com";
const SCOPES: &[&str] = &[
    "https://www.googleapis.com/auth/bigtable.data",
    "https://www.googleapis.com/auth/bigtable.admin.table",
];
/// The HTTP/2 flow-control window of one stream.
const WINDOW_BYTES: u32 = 2 << 20;

/// When a schema was fetched, and that schema.
pub type CachedSchema = (Instant, Arc<Schema>);

/// The channels to one instance. Only Cloud Bigtable has separate hosts for data and admin calls.
pub struct Connection {
    pub data: Channel,
    pub admin: Channel,
    pub dialect: Dialect,
    /// `projects/P/instances/I`.
    pub instance: String,
    pub options: RemoteOptions,
    pub is_closed: AtomicBool,
    /// The cached schemas, by their tables' full names.
    pub schemas: Mutex<HashMap<Arc<str>, CachedSchema>>,
    /// The source of tokens for Cloud Bigtable.
    google: Option<Arc<dyn TokenProvider>>,
}

impl Connection {
    pub async fn open(address: &str, options: RemoteOptions) -> Result<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or_default();
        let parts = Vec::from_iter(rest.trim_end_matches('/').split('/'));
        let forms = "grpc[s]://HOST:PORT[/PROJECT/INSTANCE] or bigtable://PROJECT/INSTANCE";
        let malformed =
            || Error::invalid(format!("the address {address:?} has none of the forms {forms}"));
        let (host, project, instance) = match (&*scheme.to_lowercase(), &parts[..]) {
            _ if parts.contains(&"") => return Err(malformed()),
            ("grpc" | "grpcs", [host]) => (Some(*host), "widerow", "default"),
            ("grpc" | "grpcs", [host, project, instance]) => (Some(*host), *project, *instance),
            ("bigtable", [project, instance]) => (None, *project, *instance),
            _ => return Err(malformed()),
        };

        let is_cloud = host.is_none() && options.emulator_host.is_none();
        let google =
            if is_cloud { Some(gcp_auth::provider().await.map_err(denied)?) } else { None };
        let is_tls = scheme.eq_ignore_ascii_case("grpcs");
        let urls = match (host, &options.emulator_host, &options.bigtable_endpoint) {
            (Some(host), ..) if is_tls => vec![format!("https://{host}")],
            (Some(host), ..) => {
                let url = format!("http://{host}");
                let is_safe = options.token.is_none() || is_loopback(&url);
                ensure!(is_safe, "a token is sent only over grpcs://, or to loopback");
                vec![url]
            }
            (None, Some(emulator), _) => vec![format!("http://{emulator}")],
            (None, None, Some(endpoint)) => vec![format!("https://{endpoint}")],
            (None, None, None) => vec![CLOUD_DATA.into(), CLOUD_ADMIN.into()],
        };
        let data = channel(&urls[0], &options).await?;
        let admin = match urls.get(1) {
            Some(url) => channel(url, &options).await?,
            None => data.clone(),
        };
        let dialect = if host.is_some() { Dialect::Native } else { Dialect::Bigtable };
        let instance = format!("projects/{project}/instances/{instance}");
        let (is_closed, schemas) = Default::default();
        Ok(Self { data, admin, dialect, instance, options, is_closed, schemas, google })
    }

    /// The bearer token for the next call, if it needs one. An emulator gets none.
    pub async fn token(&self) -> Result<Option<String>> {
        Ok(match &self.google {
            Some(provider) => Some(provider.token(SCOPES).await.map_err(denied)?.as_str().into()),
            None => self.options.token.clone().filter(|_| self.dialect == Dialect::Native),
        })
    }
}

/// Connects at once, so that a wrong address is reported early. The channel reconnects by itself.
async fn channel(url: &str, options: &RemoteOptions) -> Result<Channel> {
    let unusable = |error: tonic::transport::Error| {
        let cause = error.source().map_or(error.to_string(), with_causes);
        Error::new(ErrorKind::Unavailable, format!("cannot connect to {url}: {cause}"))
            .with_source(error)
    };
    let mut endpoint = Endpoint::from_shared(url.to_string())
        .map_err(|_| Error::invalid(format!("{url:?} does not name a host and a port")))?
        .connect_timeout(options.attempt_timeout)
        .http2_keep_alive_interval(Duration::from_secs(30))
        .initial_connection_window_size(8 * WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES);
    if url.starts_with("https") {
        let tls = match &options.ca_file {
            Some(path) => {
                let pem = fs::read(path).map_err(|cause| errors::io("read", path, cause))?;
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        endpoint = endpoint.tls_config(tls.timeout(options.attempt_timeout)).map_err(unusable)?;
    }
    endpoint.connect().await.map_err(unusable)
}

fn is_loopback(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|uri| {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

fn denied(error: gcp_auth::Error) -> Error {
    let message = format!("no Google credentials: {}", with_causes(&error));
    Error::new(ErrorKind::Denied, message).with_source(error)
}

/// An error's message, followed by those of its sources.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let mut texts = Vec::from_iter(causes.map(ToString::to_string));
    texts.dedup();
    texts.join(": ")
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.instance).finish()
    }
}
