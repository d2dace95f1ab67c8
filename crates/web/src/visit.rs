//! The commands of one request, run as its user.

use std::sync::Arc;
use std::time::Instant;

use base64ct::{Base64, Encoding};
use hyper::header::HeaderValue;
use ochre_engine::{Engine, Inspector, Peer};
use ochre_resp::Value;

use crate::report::{Report, text_of};

pub(crate) struct Visit {
    inspector: Inspector,
    deadline: Instant,
}

/// Why a request, or one command of it, has no answer.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The credentials are missing or wrong.
    Login(String),
    /// Protected mode, an ACL rule or a guard forbids it.
    Forbidden(String),
    /// The server's state prevents it, or the command has been renamed.
    Unavailable(String),
    /// The deadline came first.
    Late,
}

impl Failure {
    pub(crate) fn message(&self) -> &str {
        match self {
            Self::Login(message) | Self::Forbidden(message) | Self::Unavailable(message) => message,
            Self::Late => "The server is not answering commands: it may be paused, or held up by a long one.",
        }
    }
}

impl Visit {
    /// Logs in with the credentials of HTTP's Basic scheme, if there are any. No name stands for the default user.
    pub(crate) fn begin(
        engine: &Arc<Engine>,
        peer: Peer,
        authorization: Option<&HeaderValue>,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let inspector = Inspector::new(engine, peer).map_err(|text| Failure::Forbidden(text.into()))?;
        let mut visit = Self { inspector, deadline };
        let credentials = authorization.and_then(basic_credentials);
        if let Some((user, password)) = &credentials {
            let user = if user.is_empty() { &b"default"[..] } else { user };
            match visit.inspector.call(&[b"AUTH", user, password], deadline).ok_or(Failure::Late)? {
                Value::Error(text) if text.starts_with(b"WRONGPASS") => return Err(Failure::Login(text_of(&text))),
                // The error for an unknown command would repeat the password.
                Value::Error(_) => return Err(Failure::Unavailable("The server does not take AUTH.".into())),
                _ => {}
            }
        }
        if visit.inspector.needs_login() {
            return Err(Failure::Login("NOAUTH Log in as a user that has a password.".into()));
        }
        Ok(visit)
    }

    /// `command` is words with single spaces between them.
    pub(crate) fn run(&mut self, command: &str) -> Result<Value, Failure> {
        match self.inspector.call(&Vec::from_iter(command.split(' ')), self.deadline).ok_or(Failure::Late)? {
            Value::Error(text) if text.starts_with(b"NOPERM") => Err(Failure::Forbidden(text_of(&text))),
            Value::Error(text) => Err(Failure::Unavailable(text_of(&text))),
            value => Ok(value),
        }
    }

    /// For a command without which there is still something to show.
    pub(crate) fn run_if_possible(&mut self, command: &str) -> Result<Option<Value>, Failure> {
        match self.run(command) {
            Err(Failure::Late) => Err(Failure::Late),
            outcome => Ok(outcome.ok()),
        }
    }

    /// The fields of an INFO and, in a cluster, those of CLUSTER INFO.
    pub(crate) fn report(&mut self, command: &str) -> Result<Report, Failure> {
        let mut report = Report::default();
        report.read(&self.run(command)?);
        if report.get("cluster_enabled") == Some("1") {
            self.run_if_possible("CLUSTER INFO")?.iter().for_each(|reply| report.read(reply));
        }
        Ok(report)
    }

    pub(crate) fn may_run(&self, command: &str) -> bool {
        self.inspector.may_run(&Vec::from_iter(command.split(' ')))
    }
}

fn basic_credentials(header: &HeaderValue) -> Option<(Vec<u8>, Vec<u8>)> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Basic"))?;
    let decoded = Base64::decode_vec(encoded.trim()).ok()?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some((decoded[..colon].to_vec(), decoded[colon + 1..].to_vec()))
}
