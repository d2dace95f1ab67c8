//! Handshakes with clients, bounded in time and number.
//!
//! When every place is taken the listener waits, so a storm of honest clients queues in the kernel and all get through.
//! Meanwhile those that have dawdled lose their places, so silent ones cannot keep the honest out for long.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::UnixTime;
use rustls::{CertificateError, InvalidMessage, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_cert::TbsCertificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use super::{pem, trust};
use crate::logging::Throttle;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The time limit while others wait for a place.
const CROWDED_TIME_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Handshakes {
    config: Mutex<Option<Arc<ServerConfig>>>,
    places: Semaphore,
    crowded: Notify,
    refusals: Throttle,
}

/// The right to shake hands with one client.
pub(crate) struct Place<'a> {
    handshakes: &'a Handshakes,
    config: Arc<ServerConfig>,
    _permit: SemaphorePermit<'a>,
}

pub(crate) struct Secured {
    pub(crate) stream: Box<TlsStream<TcpStream>>,
    /// From the client's verified certificate.
    pub(crate) common_name: Option<Vec<u8>>,
}

impl Handshakes {
    /// How many may be under way. rustls buffers at most 64 KB for each.
    pub(crate) const MAX: usize = 256;

    pub(crate) fn new() -> Self {
        let (places, refusals) = (Semaphore::new(Self::MAX), Throttle::new(20));
        Self { config: Mutex::default(), places, crowded: Notify::new(), refusals }
    }

    /// Puts a configuration in force for the handshakes to come, and returns the one before.
    pub(crate) fn configure(&self, config: Option<Arc<ServerConfig>>) -> Option<Arc<ServerConfig>> {
        std::mem::replace(&mut self.config.lock(), config)
    }

    /// Waits for a place. There is none before the first configuration.
    pub(crate) async fn place(&self) -> Option<Place<'_>> {
        loop {
            if self.places.available_permits() == 0 {
                self.end_slow_ones();
            }
            if let Ok(permit) = timeout(CROWDED_TIME_LIMIT / 10, self.places.acquire()).await {
                return Some(Place { handshakes: self, config: self.config.lock().clone()?, _permit: permit.ok()? });
            }
        }
    }

    pub(crate) fn end_slow_ones(&self) {
        self.crowded.notify_waiters();
    }
}

impl Place<'_> {
    /// A failure is logged under the client's `address`.
    pub(crate) async fn shake_hands(self, stream: TcpStream, address: &str) -> Option<Secured> {
        let crowded_out = async {
            sleep(CROWDED_TIME_LIMIT).await;
            _ = timeout(TIME_LIMIT - CROWDED_TIME_LIMIT, self.handshakes.crowded.notified()).await;
        };
        let outcome = tokio::select! {
            biased;
            stream = TlsAcceptor::from(self.config).accept(stream) => stream.and_then(identify),
            () = crowded_out => Err(io::Error::new(ErrorKind::TimedOut, "its handshake took too long")),
        };
        let report = |error: &io::Error| match error.kind() {
            // Health checks connect and leave.
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                tracing::debug!("{address} left before the end of its TLS handshake");
            }
            _ => self.handshakes.refusals.warn(format_args!("Refused the TLS client {address}: {}", explain(error))),
        };
        outcome.inspect_err(report).ok()
    }
}

fn identify(stream: TlsStream<TcpStream>) -> io::Result<Secured> {
    let mut common_name = None;
    if let Some([own, ..]) = stream.get_ref().1.peer_certificates() {
        let certificate = pem::parse(own)?.tbs_certificate;
        // A resumed session skips verification, and may outlive its certificate.
        trust::check_dates(&certificate, UnixTime::now())
            .map_err(|error| io::Error::other(rustls::Error::from(error)))?;
        common_name = common_name_in(&certificate);
    }
    Ok(Secured { stream: Box::new(stream), common_name })
}

fn common_name_in(certificate: &TbsCertificate) -> Option<Vec<u8>> {
    let mut attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    attributes.find(|attribute| attribute.oid == COMMON_NAME).map(|name| name.value.value().to_vec())
}

fn explain(error: &io::Error) -> String {
    use CertificateError::*;
    use rustls::Error::*;
    let Some(error) = error.get_ref().and_then(|cause| cause.downcast_ref()) else { return error.to_string() };
    match error {
        NoCertificatesPresented => "it sent no certificate, which tls-auth-clients demands".into(),
        InvalidCertificate(Expired | ExpiredContext { .. }) => "its certificate has expired".into(),
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => "its certificate is not valid yet".into(),
        InvalidCertificate(UnknownIssuer) => "its certificate is not from a trusted authority".into(),
        InvalidCertificate(BadSignature) => {
            "its certificate is not from a trusted authority, or its key is wrong".into()
        }
        InvalidCertificate(cause) => format!("its certificate is not acceptable: {cause}"),
        InvalidMessage(self::InvalidMessage::InvalidContentType) => "it sent plain text to the TLS port".into(),
        AlertReceived(alert) => format!("it broke off with the alert {alert:?}, and may not trust tls-cert-file"),
        other => other.to_string(),
    }
}
