//! Whom a tool trusts.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ochre_config::Config;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(clap::Args, Clone, Default)]
#[group(id = "tls_options")]
pub(crate) struct Options {
    /// Connect with TLS
    #[arg(long, global = true)]
    tls: bool,
    /// Trust these authorities, for any name, instead of the system's
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The same for a folder that `openssl rehash` has prepared
    #[arg(long, global = true, value_name = "FOLDER")]
    cacertdir: Option<PathBuf>,
    /// Trust any server
    #[arg(long, global = true)]
    insecure: bool,
    /// The certificate to show
    #[arg(long, global = true, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name to ask the server for, instead of the host's
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) sni: Option<String>,
}

impl Options {
    pub(crate) fn names_authorities(&self) -> bool {
        self.cacert.is_some() || self.cacertdir.is_some()
    }

    /// `None` for a connection without TLS. `is_implied` turns it on without `--tls`.
    pub(crate) fn config(&self, is_implied: bool) -> anyhow::Result<Option<Arc<ClientConfig>>> {
        if !self.tls && !is_implied {
            return Ok(None);
        }
        let config = Config {
            tls_ca_cert_file: self.cacert.clone(),
            tls_ca_cert_dir: self.cacertdir.clone(),
            tls_cert_file: self.cert.clone(),
            tls_key_file: self.key.clone(),
            ..Config::default()
        };
        Ok(Some(if self.insecure {
            ochre_node::client_tls_with(&config, Arc::new(Anyone))?
        } else if self.names_authorities() {
            ochre_node::client_tls(&config)?
        } else {
            ochre_node::client_tls_with(&config, system_authorities()?)?
        }))
    }
}

/// These sign for anyone, so here the name must match too.
fn system_authorities() -> anyhow::Result<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "This system trusts no certificate authority: name one with --cacert");
    let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), ochre_node::tls_provider().into());
    builder.build().context("Cannot use the system's certificate authorities")
}

#[derive(Debug)]
struct Anyone;

type Verdict<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ochre_node::tls_provider().signature_verification_algorithms.supported_schemes()
    }
}
