//! Checks a request's signature and date, and chooses the key that signs its response.

use std::sync::Arc;
use std::{fmt, io};

use constant_time_eq::constant_time_eq;
use hyper::HeaderMap;
use hyper::header::USER_AGENT;
use parking_lot::RwLock;

use crate::error::{ensure, quoted};
use crate::wire::signature::{API_VERSION, SigningKey, header, value_of};
use crate::{Code, Error, Result};

/// The secret that a server with no access key signs its responses with. For a client whose secret
/// equals its key id, it signs with that instead.
pub const DEFAULT_SECRET: &str = "widerow";

const MAX_SKEW_SECONDS: i64 = 15 * 60;
/// The user agents of SDKs that verify each response's signature. With an unknown secret they are
/// refused at once, since they would otherwise fail only after their write had been applied.
const VERIFYING_SDKS: [&[u8]; 2] = [b"aliyun-tablestore-sdk-python", b"aliyun-tablestore-sdk-php"];

/// The key that clients must sign with.
#[derive(Clone)]
pub struct AccessKey {
    id: String,
    secret: String,
}

impl AccessKey {
    /// Fails for an empty secret, or an id that SDKs cannot use.
    pub fn new(id: &str, secret: &str) -> io::Result<Self> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
            return Err(io::Error::other("an access key's id must be visible ASCII, without ':'"));
        } else if secret.is_empty() {
            return Err(io::Error::other("an access key's secret may not be empty"));
        }
        Ok(Self { id: id.into(), secret: secret.into() })
    }
}

impl fmt::Debug for AccessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessKey").field("id", &self.id).finish_non_exhaustive()
    }
}

pub struct Authenticator {
    /// `None` if any client is accepted.
    required: Option<AccessKey>,
    /// The V2 key of the server's secret.
    v2_key: Arc<SigningKey>,
    /// The V4 key of that secret for the last request's date and region. Deriving one takes four
    /// HMACs, where the rest of a call takes two.
    last_v4_key: RwLock<Option<V4Key>>,
}

struct V4Key {
    date: Vec<u8>,
    region: Vec<u8>,
    key: Arc<SigningKey>,
}

/// The key that signs a refusal, so that an unauthenticated client gets nothing made with a secret.
pub fn key_for_refusals() -> Arc<SigningKey> {
    SigningKey::v2(DEFAULT_SECRET.as_bytes()).into()
}

impl Authenticator {
    pub fn new(required: Option<AccessKey>) -> Self {
        let v2_key = SigningKey::v2(secret_of(&required)).into();
        Self { required, v2_key, last_v4_key: RwLock::default() }
    }

    pub fn requires_key(&self) -> bool {
        self.required.is_some()
    }

    /// Checks a request's headers, and gives the key that signs its response.
    pub fn authenticate(&self, path: &str, headers: &HeaderMap) -> Result<Arc<SigningKey>> {
        let missing = |name| Error::invalid(format!("Missing header: '{name}'."));
        let required = |name| value_of(headers, &name).ok_or_else(|| missing(name));
        let (id, version) = (required(header::ACCESS_KEY_ID)?, required(header::API_VERSION)?);
        let is_served = version == API_VERSION.as_bytes();
        ensure!(is_served, "The API version {} is unknown.", quoted(version));
        required(header::INSTANCE).and(required(header::CONTENT_MD5))?;
        let (signature, scope) = match value_of(headers, &header::SIGNATURE_V4) {
            Some(signature) => {
                (signature, Some((required(header::SIGN_DATE)?, required(header::SIGN_REGION)?)))
            }
            None => (required(header::SIGNATURE)?, None),
        };
        check_date(required(header::DATE)?)?;

        let has_signed = |key: &SigningKey| {
            constant_time_eq(key.sign_request(path, headers).as_bytes(), signature)
        };
        let server_key = match scope {
            Some((date, region)) => self.v4_key(date, region),
            None => self.v2_key.clone(),
        };
        let is_known =
            self.required.as_ref().is_none_or(|key| constant_time_eq(key.id.as_bytes(), id));
        if has_signed(&server_key) & is_known {
            return Ok(server_key);
        } else if self.requires_key() {
            let message = "The access key id or the signature is wrong.";
            return Err(Error::new(Code::AuthFailed, message));
        }
        // No key is required, so what remains is to sign in a way that the client will accept.
        let key_from_id = match scope {
            Some((date, region)) => SigningKey::v4(id, date, region),
            None => SigningKey::v2(id),
        };
        let agent = headers.get(USER_AGENT).map_or(&[][..], |it| it.as_bytes());
        if has_signed(&key_from_id) {
            Ok(key_from_id.into())
        } else if VERIFYING_SDKS.iter().any(|sdk| agent.starts_with(sdk)) {
            let message =
                format!("This server has no access key. Use the secret '{DEFAULT_SECRET}'.");
            Err(Error::new(Code::AuthFailed, message))
        } else {
            Ok(server_key)
        }
    }

    fn v4_key(&self, date: &[u8], region: &[u8]) -> Arc<SigningKey> {
        if let Some(last) = &*self.last_v4_key.read()
            && last.date == date
            && last.region == region
        {
            return last.key.clone();
        }
        let key = Arc::new(SigningKey::v4(secret_of(&self.required), date, region));
        *self.last_v4_key.write() =
            Some(V4Key { date: date.into(), region: region.into(), key: key.clone() });
        key
    }
}

fn secret_of(required: &Option<AccessKey>) -> &[u8] {
    required.as_ref().map_or(DEFAULT_SECRET, |key| &key.secret).as_bytes()
}

fn check_date(text: &[u8]) -> Result<()> {
    let date = jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(text);
    let date =
        date.map_err(|_| Error::invalid(format!("The date {} is unreadable.", quoted(text))))?;
    if (date.as_second() - jiff::Timestamp::now().as_second()).abs() > MAX_SKEW_SECONDS {
        let message = "The request's date is more than 15 minutes from the server's.";
        return Err(Error::new(Code::AuthFailed, message));
    }
    Ok(())
}
