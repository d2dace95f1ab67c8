//! An origin's URL. No error repeats a part of it that could be a password.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    MySql,
}

pub(crate) struct Address {
    pub(crate) dialect: Dialect,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) database: String,
    /// The authorities that the server's certificate must come from, if TLS is on.
    pub(crate) roots: Option<Vec<CertificateDer<'static>>>,
}

const FORM: &str =
    "expected SCHEME://USER[:PASSWORD]@HOST[:PORT]/DATABASE, with any / ? # % in the password percent-encoded";

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let url =
            Url::parse(text).ok().filter(|url| !url.username().is_empty() && url.fragment().is_none()).ok_or(FORM)?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| FORM);
        let database =
            url.path().strip_prefix('/').filter(|name| !name.is_empty() && !name.contains('@')).ok_or(FORM)?;
        let (mut uses_tls, mut authorities) = (None, None);
        for (name, value) in url.query_pairs() {
            match (&*name, &*value) {
                ("sslmode", "disable") => uses_tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => uses_tls = Some(true),
                ("sslrootcert", path) => authorities = Some(PathBuf::from(path)),
                _ => return Err("its options can be sslmode=disable, sslmode=verify-full and sslrootcert=FILE".into()),
            }
        }
        let (dialect, port) = if url.scheme() == "mysql" { (Dialect::MySql, 3306) } else { (Dialect::Postgres, 5432) };
        Ok(Self {
            dialect,
            host: url.host_str().ok_or(FORM)?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(port),
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
            database: decode(database)?,
            roots: uses_tls.unwrap_or(authorities.is_some()).then(|| read_roots(authorities)).transpose()?,
        })
    }

    #[expect(deprecated, reason = "ring is the only provider, as for the server's own TLS")]
    pub(crate) fn tls_config(&self) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots.iter().flatten().cloned());
        ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}/{}", self.user, self.host, self.port, self.database)
    }
}

fn read_roots(file: Option<PathBuf>) -> Result<Vec<CertificateDer<'static>>, String> {
    let Some(file) = file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    match CertificateDer::pem_file_iter(&file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(roots) if roots.is_empty() => Err(format!("{file:?} holds no certificate")),
        outcome => outcome.map_err(|error| format!("cannot read {file:?}: {error}")),
    }
}
