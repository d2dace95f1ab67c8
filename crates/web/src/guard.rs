//! Keeps other sites' pages out. A browser lets any page send requests here, also to loopback.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

/// Sent with every response. The page loads only its own files, cannot turn a string into markup, and cannot be framed.
/// With no CORS header, no other origin may read a response.
pub(crate) const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Whether a page of another origin made the request, other than by a link.
pub(crate) fn is_cross_origin(request: &Parts) -> bool {
    let header = |name| request.headers.get(name).map(|value| value.as_bytes());
    let is_foreign = matches!(header("sec-fetch-site"), Some(b"cross-site" | b"same-site"));
    // A GET from the same origin names none, except that some browsers do so for a script module.
    let is_own = |origin: &[u8]| {
        let authority = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
        header("sec-fetch-site") == Some(b"same-origin") || authority.is_some() && authority == header(HOST.as_str())
    };
    is_foreign && header("sec-fetch-dest") != Some(b"document") || header(ORIGIN.as_str()).is_some_and(|it| !is_own(it))
}

/// Whether the request names this server in a way that no other site can. A site that points its own name at this
/// address (DNS rebinding) would be the same origin as the dashboard, but its name has a dot and is not listed.
pub(crate) fn is_own_host<'a>(request: &Parts, mut listed: impl Iterator<Item = &'a str>) -> bool {
    // Every browser sends one.
    let Some(host) = request.headers.get(HOST) else { return true };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host();
    !host.contains('.')
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || listed.any(|name| name == "*" || name.eq_ignore_ascii_case(host.strip_suffix('.').unwrap_or(host)))
}
