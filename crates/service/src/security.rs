//! TLS and the bearer token.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;

use constant_time_eq::constant_time_eq;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

const MIN_TOKEN_BYTES: usize = 16;

/// A certificate chain with its private key.
#[derive(Clone, Debug)]
pub struct Tls(Arc<ServerConfig>);

impl Tls {
    /// Reads the two PEM files. Fails unless the key belongs to the chain's first certificate.
    pub fn from_pem_files(certificates: &Path, key: &Path) -> io::Result<Self> {
        let unusable = |path: &Path, cause: &dyn Display| {
            io::Error::other(format!("cannot use {} for TLS: {cause}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(certificates)
            .and_then(Iterator::collect)
            .map_err(|error| unusable(certificates, &error))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
        #[allow(deprecated, reason = "ring has no post-quantum exchange, but is quick to build")]
        let mut config =
            ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|error| unusable(certificates, &error))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self(config.into()))
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.0.clone().into()
    }
}

/// A secret that clients send as `authorization: Bearer TOKEN`.
#[derive(Clone)]
pub struct Token(Arc<str>);

impl Token {
    /// Fails unless the secret is 16 or more visible ASCII characters.
    pub fn new(secret: &str) -> io::Result<Self> {
        if secret.len() < MIN_TOKEN_BYTES || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(io::Error::other(format!(
                "a token must be {MIN_TOKEN_BYTES} or more visible ASCII characters, with no spaces"
            )));
        }
        Ok(Self(secret.into()))
    }

    pub(crate) fn is_in(&self, headers: &HeaderMap) -> bool {
        let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        value.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && constant_time_eq(given.trim_start().as_bytes(), self.0.as_bytes())
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").finish_non_exhaustive()
    }
}
