//! The signatures and digests in the headers of requests and responses.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use hyper::HeaderMap;
use hyper::header::HeaderName;
use md5::{Digest, Md5};
use sha1::Sha1;
use sha2::Sha256;

/// The names of the protocol's headers.
#[allow(missing_docs, reason = "each is the header that it spells")]
pub mod header {
    use hyper::header::HeaderName;

    pub const ACCESS_KEY_ID: HeaderName = HeaderName::from_static("x-ots-accesskeyid");
    pub const API_VERSION: HeaderName = HeaderName::from_static("x-ots-apiversion");
    pub const COMPRESSION: HeaderName = HeaderName::from_static("x-ots-request-compress-type");
    pub const CONTENT_MD5: HeaderName = HeaderName::from_static("x-ots-contentmd5");
    pub const CONTENT_TYPE: HeaderName = HeaderName::from_static("x-ots-contenttype");
    pub const DATE: HeaderName = HeaderName::from_static("x-ots-date");
    pub const INSTANCE: HeaderName = HeaderName::from_static("x-ots-instancename");
    pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-ots-requestid");
    pub const SIGN_DATE: HeaderName = HeaderName::from_static("x-ots-signdate");
    pub const SIGN_REGION: HeaderName = HeaderName::from_static("x-ots-signregion");
    pub const SIGNATURE: HeaderName = HeaderName::from_static("x-ots-signature");
    pub const SIGNATURE_V4: HeaderName = HeaderName::from_static("x-ots-signaturev4");
}

/// The one version of the protocol.
pub const API_VERSION: &str = "2015-12-31";

/// A key that signs requests and their responses.
pub struct SigningKey {
    sha1: Hmac<Sha1>,
    /// Only in a V4 key, for requests. Responses are signed with SHA-1 under either version.
    sha256: Option<Hmac<Sha256>>,
}

impl SigningKey {
    /// The key for signatures of version 2.
    pub fn v2(secret: &[u8]) -> Self {
        Self { sha1: keyed(secret), sha256: None }
    }

    /// The key for signatures of version 4, on one day (`YYYYMMDD`) in one region.
    pub fn v4(secret: &[u8], date: &[u8], region: &[u8]) -> Self {
        let derive = |key: &[u8], text: &[u8]| {
            keyed::<Hmac<Sha256>>(key).chain_update(text).finalize().into_bytes()
        };
        let first = derive(&[b"aliyun_v4", secret].concat(), date);
        let texts = [region, b"ots", b"aliyun_v4_request"];
        let key = BASE64_STANDARD.encode(texts.iter().fold(first, |key, text| derive(&key, text)));
        Self { sha256: Some(keyed(key.as_bytes())), ..Self::v2(key.as_bytes()) }
    }

    /// The value of a request's signature header. `path` is a slash and the operation's name.
    pub fn sign_request(&self, path: &str, headers: &HeaderMap) -> String {
        let mut sorted = Vec::with_capacity(headers.len());
        sorted.extend(headers.iter().filter(|(name, _)| is_signed(name)));
        sorted.sort_by_key(|(name, _)| name.as_str());
        let mut text = Vec::with_capacity(512);
        text.extend_from_slice(path.as_bytes());
        text.extend_from_slice(b"\nPOST\n\n");
        for (name, value) in sorted {
            put_line(&mut text, name, value.as_bytes().trim_ascii());
        }
        match &self.sha256 {
            None => signed(&self.sha1, &text),
            Some(sha256) => signed(sha256, &[&text, &b"ots"[..]].concat()),
        }
    }

    /// The signature within a response's `Authorization` header. `headers` must be sorted by name.
    pub fn sign_response<'a>(
        &self,
        path: &str,
        headers: impl IntoIterator<Item = (&'a HeaderName, &'a [u8])>,
    ) -> String {
        let mut text = Vec::with_capacity(512);
        headers.into_iter().for_each(|(name, value)| put_line(&mut text, name, value));
        text.extend_from_slice(path.as_bytes());
        signed(&self.sha1, &text)
    }
}

/// Whether a request's signature covers the header.
fn is_signed(name: &HeaderName) -> bool {
    let suffix = name.as_str().strip_prefix("x-ots-");
    !matches!(suffix, None | Some("signature" | "signaturev4"))
}

fn put_line(text: &mut Vec<u8>, name: &HeaderName, value: &[u8]) {
    text.extend_from_slice(name.as_ref());
    text.push(b':');
    text.extend_from_slice(value);
    text.push(b'\n');
}

/// The first value of the named header, without the spaces around it.
pub fn value_of<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a [u8]> {
    // A request has about ten headers, so a search is faster than hashing the name.
    let (_, value) = headers.iter().find(|(other, _)| other.as_str() == name.as_str())?;
    Some(value.as_bytes().trim_ascii())
}

/// The value of a body's [`header::CONTENT_MD5`].
pub fn content_md5(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(body))
}

fn keyed<M: KeyInit>(key: &[u8]) -> M {
    M::new_from_slice(key).expect("HMAC takes keys of any length")
}

fn signed(key: &(impl Mac + Clone), text: &[u8]) -> String {
    BASE64_STANDARD.encode(key.clone().chain_update(text).finalize().into_bytes())
}

#[cfg(test)]
mod tests {
    use super::header::*;
    use super::*;

    fn headers(pairs: &[(HeaderName, &str)]) -> HeaderMap {
        let of_body = (CONTENT_MD5, content_md5(b"").as_bytes().try_into().unwrap());
        pairs
            .iter()
            .map(|(name, value)| (name.clone(), value.parse().unwrap()))
            .chain([of_body])
            .collect()
    }

    #[test]
    fn both_versions_give_the_known_signatures() {
        let (v2, v4) =
            (SigningKey::v2(b"secret"), SigningKey::v4(b"secret", b"20250101", b"cn-hangzhou"));
        let mut request = vec![
            (DATE, "2025-01-01T00:00:00.000Z"),
            (header::API_VERSION, super::API_VERSION),
            (ACCESS_KEY_ID, "id"),
            (INSTANCE, "demo"),
        ];
        assert_eq!(
            v2.sign_request("/ListTable", &headers(&request)).as_bytes(),
            b"PGTJ3yysmYKgVfWyR2YftLp0pDg="
        );
        request.extend([(SIGN_DATE, "20250101"), (SIGN_REGION, "cn-hangzhou")]);
        assert_eq!(
            v4.sign_request("/ListTable", &headers(&request)).as_bytes(),
            b"VVGa+9UrnnWMK9OcsADxsomvDRKU6Ifet6QZ2AFvoGQ="
        );
        let digest = content_md5(b"");
        let response = [
            (&CONTENT_MD5, digest.as_bytes()),
            (&CONTENT_TYPE, b"protocol buffer"),
            (&DATE, b"2025-01-01T00:00:00.000000Z"),
            (&REQUEST_ID, b"1"),
        ];
        let signatures = [v2, v4].map(|key| key.sign_response("/ListTable", response));
        assert_eq!(signatures[0].as_bytes(), b"tzjb7XKOCzG2z8qmWhrbInzPGdE=");
        assert_eq!(signatures[1].as_bytes(), b"UlgVjSbgMo1scqi/xiA5vAKfPHs=");
    }
}
