//! Whether a peer's certificate comes from the configured authorities.
//!
//! webpki judges chains. It refuses two kinds of certificate that OpenSSL takes and that Redis's users have, so those
//! are judged here: one that is itself among the trusted, as a self-signed one is, and one of X.509 version 1, which
//! `openssl x509 -req` made by default until 3.2. The latter must be signed by a trusted authority directly.

use std::sync::Arc;
use std::{fs, io};

use ochre_config::{ClientCertificates, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, TbsCertificate, Version};

use super::{pem, suites};
use crate::error::{Doing, Error};

/// Without extensions a certificate is small, and parsing a stranger's must be quick.
const MAX_VERSION_1_BYTES: usize = 4096;

type Verdict<T> = Result<T, rustls::Error>;

#[derive(Debug)]
pub(super) struct Trust {
    trusted: Vec<(CertificateDer<'static>, TbsCertificate)>,
    /// Those of them that may sign others.
    roots: Arc<RootCertStore>,
    /// Absent if there are none.
    client_chains: Option<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    is_mandatory: bool,
}

impl Trust {
    pub(super) fn load(config: &Config) -> Result<Self, Error> {
        let trusted = read_trusted(config)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().filter(|(_, it)| may_sign(it)).map(|(der, _)| der.clone()));
        let (roots, provider) = (Arc::new(roots), Arc::new(suites::provider()));
        Ok(Self {
            trusted,
            algorithms: provider.signature_verification_algorithms,
            client_chains: WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), provider).build().ok(),
            roots,
            is_mandatory: config.tls_auth_clients == ClientCertificates::Yes,
        })
    }

    fn verify(
        &self,
        der: &CertificateDer<'_>,
        now: UnixTime,
        verify_chain: impl FnOnce() -> Verdict<()>,
    ) -> Verdict<()> {
        if let Some((_, pinned)) = self.trusted.iter().find(|(trusted, _)| trusted == der) {
            return Ok(check_dates(pinned, now)?);
        }
        let Some(Certificate { tbs_certificate: body, signature, .. }) = version_1(der) else { return verify_chain() };
        check_dates(&body, now)?;
        let signed = body.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = self.algorithms.all.iter().filter(|it| is(&body.signature, &it.signature_alg_id()));
        let has_signed = |issuer: &TbsCertificate| {
            let is_constrained = issuer.extensions.iter().flatten().any(|it| it.extn_id == NameConstraints::OID);
            (issuer.subject == body.issuer && may_sign(issuer) && !is_constrained)
                && is_signed_by(issuer, algorithms.clone(), &signed, signature.raw_bytes())
        };
        let is_trusted = self.trusted.iter().any(|(_, issuer)| has_signed(issuer));
        if is_trusted { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let Some(old) = version_1(der) else {
            return crypto::verify_tls12_signature(message, der, dss, &self.algorithms);
        };
        let algorithms = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == dss.scheme).flat_map(|it| it.1);
        let is_signed = is_signed_by(&old.tbs_certificate, algorithms, message, dss.signature());
        if is_signed { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        dss: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        let Some(old) = version_1(der) else {
            return crypto::verify_tls13_signature(message, der, dss, &self.algorithms);
        };
        let key = old.tbs_certificate.subject_public_key_info.to_der().map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), dss, &self.algorithms)
    }
}

/// The methods that the verifiers of both sides have alike.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            dss: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            self.verify_tls12(message, certificate, dss)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            dss: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            self.verify_tls13(message, certificate, dss)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    /// A folder of authorities would not fit in a handshake.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.verify(own, now, || {
            let chains = self.client_chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            chains.verify_client_cert(own, others, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.verify(own, now, || {
            let own = ParsedCertificate::try_from(own)?;
            verify_server_cert_signed_by_trust_anchor(&own, &self.roots, others, now, self.algorithms.all)
        })?;
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

pub(super) fn check_dates(certificate: &TbsCertificate, time: UnixTime) -> Result<(), CertificateError> {
    let [not_before, not_after] = [certificate.validity.not_before, certificate.validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else {
        Ok(())
    }
}

fn read_trusted(config: &Config) -> Result<Vec<(CertificateDer<'static>, TbsCertificate)>, Error> {
    let read = |path: &_| -> io::Result<Vec<_>> {
        let parsed = |der: CertificateDer<'static>| pem::parse(&der).map(|parsed| (der, parsed.tbs_certificate));
        pem::certificates(path)?.into_iter().map(parsed).collect()
    };
    let mut trusted = Vec::new();
    if let Some(file) = &config.tls_ca_cert_file {
        trusted = read(&config.dir.join(file)).doing(|| format!("use tls-ca-cert-file {file:?}"))?;
    }
    if let Some(folder) = &config.tls_ca_cert_dir {
        let action = || format!("use tls-ca-cert-dir {folder:?}");
        for entry in fs::read_dir(config.dir.join(folder)).doing(action)? {
            let path = entry.doing(action)?.path();
            if path.file_name().and_then(|name| name.to_str()).is_some_and(is_hashed_name) {
                match read(&path) {
                    Ok(certificates) => trusted.extend(certificates),
                    Err(error) => tracing::warn!("Not trusting {path:?}: {error}"),
                }
            }
        }
        if trusted.is_empty() {
            return Err(io::Error::other("it holds no certificate that 'openssl rehash' has linked")).doing(action);
        }
    }
    if trusted.is_empty() {
        let cause = "neither tls-ca-cert-file nor tls-ca-cert-dir is set; see also tls-auth-clients";
        return Err(io::Error::other(cause)).doing(|| "verify certificates".into());
    }
    Ok(trusted)
}

/// OpenSSL trusts only the files with names like `9d66eef0.0`, whatever else lies in the folder.
fn is_hashed_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(hash, number)| {
        hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && number.parse::<u32>().is_ok()
    })
}

/// An authority says that it is one or, if it is too old to say so, has signed itself.
fn may_sign(certificate: &TbsCertificate) -> bool {
    match certificate.get::<BasicConstraints>() {
        Ok(Some((_, constraints))) => constraints.ca,
        Ok(None) if certificate.version == Version::V1 => certificate.subject == certificate.issuer,
        Ok(None) => matches!(certificate.get::<KeyUsage>(), Ok(Some((_, usage))) if usage.key_cert_sign()),
        Err(_) => false,
    }
}

fn version_1(der: &CertificateDer<'_>) -> Option<Certificate> {
    if der.len() > MAX_VERSION_1_BYTES || ParsedCertificate::try_from(der).is_ok() {
        return None;
    }
    let parsed = Certificate::from_der(der).ok()?;
    (parsed.tbs_certificate.version == Version::V1 && parsed.tbs_certificate.extensions.is_none()).then_some(parsed)
}

fn is_signed_by<'a>(
    signer: &TbsCertificate,
    algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.subject_public_key_info;
    algorithms
        .filter(|algorithm| is(&key.algorithm, &algorithm.public_key_alg_id()))
        .any(|algorithm| algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok())
}

/// rustls spells an algorithm in DER, without the outer tag and length.
fn is(algorithm: &AlgorithmIdentifierOwned, encoded: &[u8]) -> bool {
    let mut bytes = Vec::new();
    algorithm.encode_value(&mut bytes).is_ok() && bytes == encoded
}
