//! Protocol versions and cipher suites, from OpenSSL's notation.
//!
//! The outcome is what OpenSSL would allow, less what rustls lacks. If that is nothing, it is an error.

use std::io;
use std::sync::Arc;

use ochre_config::Config;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::*;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ConfigSide, SupportedCipherSuite, SupportedProtocolVersion, WantsVerifier, WantsVersions};

use crate::error::{Doing, Error};

/// A suite, its name in OpenSSL, and the other words that stand for it there. Those must be complete, since an
/// unknown word excludes nothing.
type Suite = (SupportedCipherSuite, &'static str, &'static str);

/// In OpenSSL's order of preference.
static TLS13_SUITES: [Suite; 3] = [
    (TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384", ""),
    (TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256", ""),
    (TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256", ""),
];
static TLS12_SUITES: [Suite; 6] = [
    (TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384", "aECDSA ECDSA AES AESGCM AES256 FIPS"),
    (TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384", "aRSA AES AESGCM AES256 FIPS"),
    (TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305", "aECDSA ECDSA CHACHA20"),
    (TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305", "aRSA CHACHA20"),
    (TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256", "aECDSA ECDSA AES AESGCM AES128 FIPS"),
    (TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256", "aRSA AES AESGCM AES128 FIPS"),
];
/// The words for all six.
const COMMON_WORDS: &str = "DEFAULT ALL HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Starts either side's configuration.
pub(super) fn builder<Side: ConfigSide>(
    config: &Config,
    start: fn(Arc<CryptoProvider>) -> ConfigBuilder<Side, WantsVersions>,
) -> Result<ConfigBuilder<Side, WantsVerifier>, Error> {
    let text = String::from_utf8_lossy;
    let versions = versions(&text(&config.tls_protocols)).doing(|| "use tls-protocols".into())?;
    let mut suites = Vec::<&Suite>::new();
    if versions.contains(&&TLS13) {
        suites.extend(tls13_suites(&text(&config.tls_ciphersuites)).doing(|| "use tls-ciphersuites".into())?);
    }
    if versions.contains(&&TLS12) {
        suites.extend(tls12_suites(&text(&config.tls_ciphers)).doing(|| "use tls-ciphers".into())?);
    }
    let cipher_suites = suites.into_iter().map(|suite| suite.0).collect();
    let provider = CryptoProvider { cipher_suites, ..provider() };
    Ok(start(Arc::new(provider)).with_protocol_versions(&versions).expect("each version has a suite"))
}

fn versions(list: &str) -> io::Result<Vec<&'static SupportedProtocolVersion>> {
    if list.is_empty() {
        return Ok(vec![&TLS13, &TLS12]);
    }
    let mut versions = Vec::new();
    for word in list.split_whitespace() {
        match &*word.to_ascii_lowercase() {
            "tlsv1" | "tlsv1.1" => tracing::warn!("tls-protocols: {word} is obsolete, and is not offered"),
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1.3" => versions.push(&TLS13),
            _ => return Err(io::Error::other(format!("{word:?} is neither TLSv1.2 nor TLSv1.3"))),
        }
    }
    if versions.is_empty() { Err(io::Error::other("it must include TLSv1.2 or TLSv1.3")) } else { Ok(versions) }
}

fn tls13_suites(list: &str) -> io::Result<Vec<&'static Suite>> {
    let named = |name: &str| TLS13_SUITES.iter().find(|suite| suite.1.eq_ignore_ascii_case(name.trim()));
    let chosen =
        if list.is_empty() { TLS13_SUITES.iter().collect() } else { list.split(':').filter_map(named).collect() };
    at_least_one(chosen, &TLS13_SUITES)
}

/// Follows the rules of `openssl ciphers`.
fn tls12_suites(list: &str) -> io::Result<Vec<&'static Suite>> {
    let (mut allowed, mut chosen) = (Vec::from_iter(&TLS12_SUITES), Vec::<&Suite>::new());
    for rule in if list.is_empty() { "DEFAULT" } else { list }.split([':', ',', ';', ' ']) {
        let words = rule.trim_start_matches(['!', '-', '+']);
        let matches = |suite: &Suite| words.split('+').all(|word| is_called(suite, word));
        match rule {
            "@STRENGTH" => chosen.sort_by_key(|suite| suite.1.contains("AES128")),
            "@SECLEVEL=0" | "@SECLEVEL=1" | "@SECLEVEL=2" => {}
            _ if rule.contains('@') || rule.starts_with("SUITEB") => {
                return Err(io::Error::other(format!("{rule:?} is not supported")));
            }
            _ if rule.starts_with('!') => {
                allowed.retain(|suite| !matches(suite));
                chosen.retain(|suite| !matches(suite));
            }
            _ if rule.starts_with('-') => chosen.retain(|suite| !matches(suite)),
            _ if rule.starts_with('+') => chosen.sort_by_key(|suite| matches(suite)),
            _ => {
                chosen.extend(Vec::from_iter(allowed.iter().filter(|suite| matches(suite) && !chosen.contains(suite))))
            }
        }
    }
    at_least_one(chosen, &TLS12_SUITES)
}

fn is_called((suite, name, groups): &Suite, word: &str) -> bool {
    let mut words = groups.split(' ').chain(COMMON_WORDS.split(' ')).chain([*name]).chain(suite.suite().as_str());
    words.any(|known| known.eq_ignore_ascii_case(word))
}

fn at_least_one(chosen: Vec<&'static Suite>, known: &[Suite]) -> io::Result<Vec<&'static Suite>> {
    let names = Vec::from_iter(known.iter().map(|suite| suite.1)).join(", ");
    if chosen.is_empty() { Err(io::Error::other(format!("it allows none of {names}"))) } else { Ok(chosen) }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use ochre_testkit::Peer;

    use super::*;

    #[test]
    fn a_cipher_list_means_what_it_does_to_openssl() {
        let Some(redis) = Peer::Redis.require() else { return };
        let words = "ALL COMPLEMENTOFALL COMPLEMENTOFDEFAULT HIGH MEDIUM LOW FIPS TLSv1 TLSv1.2 RSA kRSA aRSA DH DHE ECDH \
            ECDHE EECDH kECDHE kEECDH ECDSA aECDSA aNULL AES AES128 AES256 AESGCM AESCCM CBC CHACHA20 SHA SHA256 SHA384";
        let lists = [
            "DEFAULT:!MEDIUM",
            "ECDHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305",
            "EECDH+CHACHA20,EECDH+AESGCM+aRSA",
            "HIGH:+AES256 !ECDSA:ECDSA",
            "CHACHA20:-aRSA:AES128:ECDHE-RSA-CHACHA20-POLY1305:@STRENGTH:@SECLEVEL=2",
            "AES256-SHA",
        ];
        for list in words.split(' ').map(|word| format!("ALL:!{word}")).chain(lists.map(String::from)) {
            let theirs = Command::new(redis.openssl()).args(["ciphers", &list]).output().unwrap().stdout;
            let theirs = str::from_utf8(&theirs).unwrap().trim().split(':');
            let theirs = Vec::from_iter(theirs.filter(|name| TLS12_SUITES.iter().any(|suite| suite.1 == *name)));
            let ours = Vec::from_iter(tls12_suites(&list).unwrap_or_default().iter().map(|suite| suite.1));
            assert_eq!(ours, theirs, "{list}");
        }
    }
}
