//! TLS, on rustls with ring: from the `tls-*` parameters to configurations for both sides of a connection.
//!
//! A configuration is a snapshot of the files. A reload builds a new one, with an empty session cache, and connections
//! keep the one that they shook hands under.

mod handshake;
mod pem;
mod sessions;
mod suites;
mod trust;

use std::io;
use std::path::Path;
use std::sync::Arc;

use ochre_config::{ClientCertificates, Config};
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use rustls::server::{NoClientAuth, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use x509_cert::der::Encode;

pub(crate) use self::handshake::Handshakes;
use self::sessions::Sessions;
pub use self::suites::provider;
use self::trust::Trust;
use crate::error::{Doing, Error};

/// For those who connect to `tls-port`, if there is one.
pub(crate) fn server_config(config: &Config) -> Result<Option<Arc<ServerConfig>>, Error> {
    (config.tls_port != 0).then(|| accepting_config(config)).transpose()
}

pub(crate) fn accepting_config(config: &Config) -> Result<Arc<ServerConfig>, Error> {
    let identity = Identity::of_server(config).load(config)?;
    if config.tls_client_cert_file.is_some() {
        Identity::of_client(config).load(config)?;
    }
    let builder = suites::builder(config, ServerConfig::builder_with_provider)?;
    let builder = builder.with_client_cert_verifier(match config.tls_auth_clients {
        ClientCertificates::No => Arc::new(NoClientAuth),
        ClientCertificates::Yes | ClientCertificates::Optional => Arc::new(Trust::load(config)?),
    });
    let mut server = builder.with_cert_resolver(identity);
    server.ignore_client_order = config.tls_prefer_server_ciphers;
    if config.tls_session_caching {
        server.session_storage = Arc::new(Sessions::new(config));
    } else {
        (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    }
    Ok(Arc::new(server))
}

/// For connections to other servers, with a certificate if the parameters name one. As in Redis, their certificates must come from the CA, but may have any name.
pub fn client_config(config: &Config) -> Result<Arc<ClientConfig>, Error> {
    client_config_with(config, Arc::new(Trust::load(config)?))
}

/// The same, with another judge of the servers' certificates.
pub fn client_config_with(config: &Config, verifier: Arc<dyn ServerCertVerifier>) -> Result<Arc<ClientConfig>, Error> {
    let identity = Some(Identity::of_client(config)).filter(|identity| identity.certificate.is_some());
    let identity = identity.map(|identity| identity.load(config)).transpose()?;
    let builder = suites::builder(config, ClientConfig::builder_with_provider)?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut client = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    // Links between servers are few and long, so each may as well prove its certificate afresh.
    client.resumption = Resumption::disabled();
    Ok(Arc::new(client))
}

/// The parameters that name a certificate and its key.
struct Identity<'a> {
    /// What the names of those parameters start with.
    prefix: &'static str,
    certificate: Option<&'a Path>,
    key: Option<&'a Path>,
    password: &'a [u8],
}

impl<'a> Identity<'a> {
    fn of_server(config: &'a Config) -> Self {
        let (certificate, key) = (config.tls_cert_file.as_deref(), config.tls_key_file.as_deref());
        Self { prefix: "tls", certificate, key, password: &config.tls_key_file_pass }
    }

    fn of_client(config: &'a Config) -> Self {
        let Some(certificate) = config.tls_client_cert_file.as_deref() else { return Self::of_server(config) };
        let (key, password) = (config.tls_client_key_file.as_deref(), &config.tls_client_key_file_pass);
        Self { prefix: "tls-client", certificate: Some(certificate), key, password }
    }

    fn load(&self, config: &Config) -> Result<Arc<SingleCertAndKey>, Error> {
        let prefix = self.prefix;
        let unset =
            |kind| Error::new("set up TLS".into(), io::Error::other(format!("{prefix}-{kind}-file is not set")));
        let certificate_path = self.certificate.ok_or_else(|| unset("cert"))?;
        let key_path = self.key.ok_or_else(|| unset("key"))?;
        let use_certificate = || format!("use {prefix}-cert-file {certificate_path:?}");
        let use_key = || format!("use {prefix}-key-file {key_path:?}");

        let chain = pem::certificates(&config.dir.join(certificate_path)).doing(use_certificate)?;
        let own = pem::parse(&chain[0]).doing(use_certificate)?.tbs_certificate;
        let key = pem::private_key(&config.dir.join(key_path), self.password).doing(use_key)?;
        // rustls has this check too, but not for certificates of version 1.
        if key.public_key().as_deref() != own.subject_public_key_info.to_der().ok().as_deref() {
            let cause = format!("it does not match the first certificate in {certificate_path:?}");
            return Err(io::Error::other(cause)).doing(use_key);
        }
        if let Err(error) = trust::check_dates(&own, UnixTime::now()) {
            tracing::warn!("Peers will refuse {prefix}-cert-file {certificate_path:?}: {error}");
        }
        Ok(Arc::new(CertifiedKey::new(chain, key).into()))
    }
}

#[cfg(test)]
mod tests {
    use ochre_testkit::{Authority, Certificate};
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn node(own: &Certificate, trusted: &Authority) -> Config {
        Config {
            tls_port: 1,
            tls_cert_file: Some(own.file.clone()),
            tls_key_file: Some(own.key_file.clone()),
            tls_ca_cert_file: Some(trusted.file()),
            ..Config::default()
        }
    }

    /// The name in the certificate that the server was shown.
    fn link(client: &Config, server: &Config) -> Result<String, rustls::Error> {
        let name = "a-name-in-no-certificate".try_into().unwrap();
        let mut ends: [Connection; 2] = [
            ClientConnection::new(client_config(client).unwrap(), name)?.into(),
            ServerConnection::new(server_config(server).unwrap().unwrap())?.into(),
        ];
        for _ in 0..4 {
            let mut flight = Vec::new();
            ends[0].write_tls(&mut flight).unwrap();
            let mut rest = &flight[..];
            while !rest.is_empty() {
                ends[1].read_tls(&mut rest).unwrap();
                ends[1].process_new_packets()?;
            }
            ends.swap(0, 1);
        }
        assert!(ends.iter().all(|end| !end.is_handshaking()));
        let shown = pem::parse(&ends[1].peer_certificates().unwrap()[0]).unwrap();
        Ok(shown.tbs_certificate.subject.to_string())
    }

    #[test]
    fn a_server_links_to_any_name_from_its_authority_and_to_nothing_else() {
        let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
        let (primary, mut replica) = (node(&ours.issue("primary"), &ours), node(&ours.issue("replica"), &ours));
        assert_eq!(link(&replica, &primary).unwrap(), "CN=replica");
        let outgoing = ours.issue("outgoing");
        (replica.tls_client_cert_file, replica.tls_client_key_file) = (Some(outgoing.file), Some(outgoing.key_file));
        replica.tls_protocols = "TLSv1.2".into();
        assert_eq!(link(&replica, &primary).unwrap(), "CN=outgoing");

        for (certificate, cause) in [(theirs.issue("foreign"), "UnknownIssuer"), (ours.issue_expired("old"), "expired")]
        {
            let error = link(&replica, &node(&certificate, &ours)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
