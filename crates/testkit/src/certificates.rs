//! Certificates that are made on the spot, in temporary folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

/// A certificate authority. Its files, and those of what it issues, last as long as it does.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What follows each certificate that it issues: its own, unless it is a root.
    chain: String,
    folder: TempDir,
}

/// The files of a certificate and its key. It serves for a client, and for a server at `localhost` or 127.0.0.1.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub file: PathBuf,
    pub key_file: PathBuf,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self::with(
            CertifiedIssuer::self_signed(authority(name), key()).expect("the parameters are valid"),
            String::new(),
        )
    }

    /// An authority beneath this one.
    pub fn intermediate(&self, name: &str) -> Self {
        let issuer =
            CertifiedIssuer::signed_by(authority(name), key(), &self.issuer).expect("the parameters are valid");
        let chain = issuer.pem() + &self.chain;
        Self::with(issuer, chain)
    }

    /// Its own certificate.
    pub fn file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// Issuing the same common name again overwrites the files, as a renewal does.
    pub fn issue(&self, name: &str) -> Certificate {
        self.sign(name, parameters(name))
    }

    pub fn issue_expired(&self, name: &str) -> Certificate {
        let mut parameters = parameters(name);
        parameters.not_after = date_time_ymd(2001, 1, 1);
        self.sign(name, parameters)
    }

    /// The arguments for a server that shows `own` on `tls_port`, and trusts this authority.
    pub fn server_args(&self, own: &Certificate, tls_port: u16) -> Vec<String> {
        let text = |path: &Path| path.display().to_string();
        let values = [tls_port.to_string(), text(&own.file), text(&own.key_file), text(&self.file())];
        let names = ["--tls-port", "--tls-cert-file", "--tls-key-file", "--tls-ca-cert-file"];
        names.into_iter().zip(values).flat_map(|(name, value)| [name.to_owned(), value]).collect()
    }

    /// For [`Client::connect_tls`](crate::Client::connect_tls): trusts this authority, and shows `own` if asked.
    pub fn client_config(&self, own: Option<&Certificate>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).expect("the certificate is valid");
        #[expect(deprecated, reason = "the server has no post-quantum key exchange either")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder =
            builder.with_safe_default_protocol_versions().expect("ring has suites").with_root_certificates(roots);
        let Some(own) = own else { return Arc::new(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(&own.key_file).expect("the key is there");
        Arc::new(builder.with_client_auth_cert(own.chain(), key).expect("the key matches"))
    }

    fn with(issuer: CertifiedIssuer<'static, KeyPair>, chain: String) -> Self {
        let authority = Self { issuer, chain, folder: TempDir::new().expect("a folder can be made") };
        fs::write(authority.file(), authority.issuer.pem()).expect("the folder is writable");
        authority
    }

    fn sign(&self, name: &str, parameters: CertificateParams) -> Certificate {
        let key = key();
        let chain = parameters.signed_by(&key, &self.issuer).expect("the parameters are valid").pem() + &self.chain;
        let [file, key_file] = ["crt", "key"].map(|suffix| self.folder.path().join(format!("{name}.{suffix}")));
        fs::write(&file, chain).and(fs::write(&key_file, key.serialize_pem())).expect("the folder is writable");
        Certificate { file, key_file }
    }
}

impl Certificate {
    /// What its file holds now.
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_file_iter(&self.file).and_then(Iterator::collect).expect("the file holds certificates")
    }
}

fn key() -> KeyPair {
    KeyPair::generate().expect("the system has random numbers")
}

fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).expect("the names are valid");
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

fn authority(name: &str) -> CertificateParams {
    let mut parameters = parameters(name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    parameters
}
