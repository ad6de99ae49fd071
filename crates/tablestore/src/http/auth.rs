//! Who may call, and which key signs the answer.

use std::borrow::Cow;
use std::{fmt, io};

use hyper::HeaderMap;
use hyper::header::{HeaderName, USER_AGENT};
use parking_lot::RwLock;
use subtle::ConstantTimeEq;

use crate::error::{ensure, quoted};
use crate::wire::signature::{API_VERSION, Headers, SigningKey, header};
use crate::{Code, Error, Result};

/// The secret that a server with no key signs with, unless the client's is its key id.
pub const DEFAULT_SECRET: &str = "widerow";

const MAX_SKEW_SECONDS: i64 = 15 * 60;
/// These SDKs verify every response, and would fail only after their write had been applied.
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

pub struct Keys {
    required: Option<AccessKey>,
    /// The V2 key of the required secret or else of the default one, which is worth making once.
    usual: SigningKey,
    /// Its V4 key is dearer still, and depends on the request.
    last_v4: RwLock<Option<Scoped>>,
}

struct Scoped {
    date: Vec<u8>,
    region: Vec<u8>,
    key: SigningKey,
}

impl Keys {
    pub fn new(required: Option<AccessKey>) -> Self {
        let usual = SigningKey::v2(secret_of(&required));
        Self { required, usual, last_v4: RwLock::default() }
    }

    pub fn are_required(&self) -> bool {
        self.required.is_some()
    }

    /// A key that gives nothing away.
    pub fn public(&self) -> Cow<'_, SigningKey> {
        Cow::Owned(SigningKey::v2(DEFAULT_SECRET.as_bytes()))
    }

    /// Checks a request's headers, and gives the key for its response.
    pub fn authenticate(
        &self,
        path: &str,
        headers: &Headers<'_>,
        all: &HeaderMap,
        second: i64,
    ) -> Result<Cow<'_, SigningKey>> {
        let required = |name| required(headers, name);
        let (id, version) = (required(header::ACCESS_KEY_ID)?, required(header::API_VERSION)?);
        ensure!(
            version == API_VERSION.as_bytes(),
            "The API version {} is unknown.",
            quoted(version)
        );
        required(header::INSTANCE).and(required(header::CONTENT_MD5))?;
        let (signature, scope) = match headers.get(&header::SIGNATURE_V4) {
            Some(signature) => {
                (signature, Some((required(header::SIGN_DATE)?, required(header::SIGN_REGION)?)))
            }
            None => (required(header::SIGNATURE)?, None),
        };
        check_date(required(header::DATE)?, second)?;

        let key_of = |secret: &[u8]| match scope {
            Some((date, region)) => Cow::Owned(SigningKey::v4(secret, date, region)),
            None => Cow::Owned(SigningKey::v2(secret)),
        };
        let has_signed = |key: &SigningKey| key.sign_request(path, headers).matches(signature);
        let usual = match scope {
            Some((date, region)) => Cow::Owned(self.usual_v4(date, region)),
            None => Cow::Borrowed(&self.usual),
        };
        let is_known = self.required.as_ref().map_or(1.into(), |key| key.id.as_bytes().ct_eq(id));
        if (has_signed(&usual) & is_known).into() {
            return Ok(usual);
        } else if self.are_required() {
            return Err(Error::new(
                Code::AuthFailed,
                "The access key id or the signature is wrong.",
            ));
        }
        let (of_id, agent) = (key_of(id), all.get(USER_AGENT).map_or(&[][..], |it| it.as_bytes()));
        if has_signed(&of_id).into() {
            Ok(of_id)
        } else if VERIFYING_SDKS.iter().any(|sdk| agent.starts_with(sdk)) {
            let message =
                format!("This server has no access key. Use the secret '{DEFAULT_SECRET}'.");
            Err(Error::new(Code::AuthFailed, message))
        } else {
            Ok(usual)
        }
    }

    fn usual_v4(&self, date: &[u8], region: &[u8]) -> SigningKey {
        if let Some(last) = &*self.last_v4.read()
            && last.date == date
            && last.region == region
        {
            return last.key.clone();
        }
        let key = SigningKey::v4(secret_of(&self.required), date, region);
        *self.last_v4.write() =
            Some(Scoped { date: date.into(), region: region.into(), key: key.clone() });
        key
    }
}

fn secret_of(required: &Option<AccessKey>) -> &[u8] {
    required.as_ref().map_or(DEFAULT_SECRET, |key| &key.secret).as_bytes()
}

/// Inlined, so that each name is compared as a constant.
#[inline(always)]
fn required<'a>(headers: &Headers<'a>, name: HeaderName) -> Result<&'a [u8]> {
    headers.get(&name).ok_or_else(|| Error::invalid(format!("Missing header: '{name}'.")))
}

fn check_date(text: &[u8], second: i64) -> Result<()> {
    let date = jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(text);
    let date =
        date.map_err(|_| Error::invalid(format!("The date {} is unreadable.", quoted(text))))?;
    if (date.as_second() - second).abs() > MAX_SKEW_SECONDS {
        let message = "The request's date is more than 15 minutes from the server's.";
        return Err(Error::new(Code::AuthFailed, message));
    }
    Ok(())
}
