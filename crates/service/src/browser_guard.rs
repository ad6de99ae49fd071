//! Refuses requests from web pages on a port that has no secret.
//!
//! A browser runs on this machine, so binding to loopback does not keep its pages out. A page's
//! cross-site requests carry headers that only browsers send. A page that uses DNS rebinding, to
//! point its own name at loopback, may send none of those, but its requests name a foreign host.

use std::net::{IpAddr, SocketAddr};

use hyper::Request;
use hyper::header::{HOST, HeaderName, ORIGIN};

/// Only browsers send this header, whereas Node's `fetch` sends `sec-fetch-mode` too.
static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Which requests a port refuses before its protocol sees them.
#[derive(Debug)]
pub(crate) enum BrowserGuard {
    /// Refuses nothing: the protocol requires a secret, which a page does not have.
    Off,
    /// Refuses browsers only. A port beyond loopback cannot know all of its host names.
    Browsers,
    /// For loopback: also refuses foreign host names. `own_name` is the host given to `listen`.
    BrowsersAndForeignNames { own_name: String },
}

impl BrowserGuard {
    /// Chooses the guard for a port. `address` is what the user gave, and `bound` the result.
    pub fn new(authenticates: bool, address: &str, bound: SocketAddr) -> Self {
        if authenticates {
            Self::Off
        } else if bound.ip().to_canonical().is_loopback() {
            let own_name = address.rsplit_once(':').map_or("localhost", |(host, _)| host).into();
            Self::BrowsersAndForeignNames { own_name }
        } else {
            Self::Browsers
        }
    }

    /// Why the request is refused, if it is.
    pub fn refusal<B>(&self, request: &Request<B>) -> Option<&'static str> {
        let headers = request.headers();
        match self {
            Self::Off => None,
            _ if headers.contains_key(ORIGIN) || headers.contains_key(&FETCH_SITE) => {
                Some("a port without a secret refuses requests from a browser")
            }
            Self::Browsers => None,
            Self::BrowsersAndForeignNames { own_name } => {
                let is_own = |authority: &str| is_local(authority, own_name);
                let mut hosts = headers.get_all(HOST).iter();
                let are_own = request.uri().authority().is_none_or(|it| is_own(it.as_str()))
                    && hosts.all(|host| host.to_str().is_ok_and(is_own));
                (!are_own).then_some(
                    "a port without a secret refuses a foreign host name; use localhost or its IP \
                     address, or set a secret",
                )
            }
        }
    }
}

/// Whether `HOST[:PORT]` is safe from DNS rebinding: an IP address, `localhost` or `own_name`.
fn is_local(authority: &str, own_name: &str) -> bool {
    let is_ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
    let name = host.strip_suffix('.').unwrap_or(host);
    // An IPv6 address with no port was wrongly split at its last colon, so test it whole too.
    is_ip(host)
        || is_ip(authority)
        || ["localhost", own_name, ""].iter().any(|local| name.eq_ignore_ascii_case(local))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(guard: &BrowserGuard, uri: &str, headers: &[(&str, &str)]) -> bool {
        let request = headers.iter().fold(Request::post(uri), |it, &(k, v)| it.header(k, v));
        guard.refusal(&request.body(()).unwrap()).is_none()
    }

    fn guard(authenticates: bool, address: &str, bound: &str) -> BrowserGuard {
        BrowserGuard::new(authenticates, address, bound.parse().unwrap())
    }

    #[test]
    fn loopback_admits_only_names_that_cannot_be_rebound() {
        let guard = guard(false, "box:80", "127.0.1.1:80");
        let local = ["localhost", "LOCALHOST.:80", "127.0.0.1", "0.0.0.0:80", "[::1]:80", "[::1]"];
        let foreign = ["page.example", "localhost.page.example:80", "127.0.0.1.page.example", "b"];
        for (hosts, expected) in [(&local[..], true), (&["box:80"], true), (&foreign, false)] {
            for host in hosts {
                assert_eq!(admits(&guard, "/", &[("host", host)]), expected, "{host}");
                assert_eq!(admits(&guard, &format!("http://{host}/"), &[]), expected, "{host}");
            }
        }
        assert!(admits(&guard, "/", &[]) && admits(&guard, "/", &[("host", "::1")]));
        assert!(!admits(&guard, "http://localhost/", &[("host", "page.example")]));
    }

    #[test]
    fn only_a_port_with_a_secret_admits_a_browser() {
        for (guard, admits_names, admits_browsers) in [
            (guard(false, "80", "127.0.0.1:80"), false, false),
            (guard(false, "0.0.0.0:80", "0.0.0.0:80"), true, false),
            (guard(true, "80", "127.0.0.1:80"), true, true),
        ] {
            assert!(admits(&guard, "/", &[("sec-fetch-mode", "cors")]));
            assert_eq!(admits(&guard, "/", &[("host", "db.example")]), admits_names);
            for header in [("origin", "null"), ("sec-fetch-site", "cross-site")] {
                assert_eq!(admits(&guard, "/", &[header]), admits_browsers);
            }
        }
    }
}
