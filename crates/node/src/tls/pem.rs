//! Certificates and keys, from files as people save them.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use pkcs8::EncryptedPrivateKeyInfo;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::SigningKey;
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// A bundle of every public authority has about a twentieth of this.
const MAX_FILE_BYTES: u64 = 4 << 20;
const ENCRYPTED_LABEL: &str = "ENCRYPTED PRIVATE KEY";

/// At least one, in the order of the file.
pub(super) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<_, _>>().map_err(damaged)?;
    if found.is_empty() { Err(io::Error::other("it holds no certificate in PEM form")) } else { Ok(found) }
}

pub(super) fn parse(certificate: &[u8]) -> io::Result<Certificate> {
    Certificate::from_der(certificate).map_err(|error| io::Error::other(format!("a certificate is damaged: {error}")))
}

pub(super) fn private_key(path: &Path, password: &[u8]) -> io::Result<Arc<dyn SigningKey>> {
    let text = read(path)?;
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(io::Error::other("it is encrypted in OpenSSL's old form; convert it with 'openssl pkcs8 -topk8'"));
    }
    // The reader of PEM skips a section with that label.
    let key = match PrivateKeyDer::from_pem_slice(text.replace(ENCRYPTED_LABEL, "PRIVATE KEY").as_bytes()) {
        Ok(key) if text.contains(ENCRYPTED_LABEL) => decrypt(key.secret_der(), password)?,
        Err(pem::Error::NoItemsFound) => return Err(io::Error::other("it holds no private key in PEM form")),
        key => key.map_err(damaged)?,
    };
    any_supported_type(&key)
        .map_err(|_| io::Error::other("it is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"))
}

fn decrypt(key: &[u8], password: &[u8]) -> io::Result<PrivateKeyDer<'static>> {
    if password.is_empty() {
        return Err(io::Error::other("it is encrypted, and no password is set for it"));
    }
    let key = EncryptedPrivateKeyInfo::try_from(key)
        .ok()
        .filter(|key| key.encryption_algorithm.pbes2().is_some())
        .ok_or_else(|| io::Error::other("its cipher is not supported; convert it with 'openssl pkcs8 -topk8'"))?;
    let plain = key.decrypt(password).map_err(|_| io::Error::other("the password is wrong"))?;
    Ok(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
}

/// The text, without what editors, YAML and `cat` leave around its sections.
fn read(path: &Path) -> io::Result<String> {
    // A reload holds up every client, so it must not wait for a pipe or a device.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is not a regular file of at most {} MB", MAX_FILE_BYTES >> 20)));
    }
    let text = String::from_utf8_lossy(&fs::read(path)?).replace('\u{feff}', "").replace("-----BEGIN", "\n-----BEGIN");
    Ok(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

/// The reader's own messages quote the file, which may be a key.
fn damaged(error: pem::Error) -> io::Error {
    io::Error::other(match error {
        pem::Error::MissingSectionEnd { .. } => "it ends before its END line",
        _ => "its PEM text is damaged",
    })
}
