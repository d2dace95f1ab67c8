//! Where to connect, and what each new connection is told first.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, anyhow, bail};
use ochre_resp::Value;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;

use super::{Options, complain, lost, reason};
use crate::client::{Address, printable};
use crate::wire::Wire;

pub(super) struct Target {
    pub(super) address: Address,
    /// Overrules the address.
    pub(super) socket: Option<PathBuf>,
    pub(super) user: Option<Vec<u8>>,
    pub(super) password: Option<Vec<u8>>,
    pub(super) db: u32,
    pub(super) resp3: bool,
    /// Whether a refused login must end it, since the default user may have more rights.
    needs_login: bool,
    name: Option<Vec<u8>>,
    tls: Option<Arc<ClientConfig>>,
    server_name: Option<String>,
    patience: Duration,
}

const PASSWORD_WARNING: &str =
    "Warning: Using a password with '-a' or '-u' option on the command line interface may not be safe.";
/// Longer than any system tries to connect.
const NO_LIMIT: Duration = Duration::from_secs(3600);

impl Target {
    pub(super) fn new(options: &Options) -> anyhow::Result<Self> {
        let mut target = Self {
            address: Address { host: options.host.clone(), port: options.port },
            socket: options.socket.clone(),
            user: options.user.clone().map(OsStringExt::into_vec),
            password: options.password.clone().map(OsStringExt::into_vec),
            db: options.db,
            resp3: options.resp3 || ((options.json || options.quoted_json) && !options.resp2),
            name: options.name.clone().map(OsStringExt::into_vec),
            needs_login: !options.expire_missing.is_empty(),
            tls: None,
            server_name: options.tls.sni.clone(),
            patience: if options.timeout.is_zero() { NO_LIMIT } else { options.timeout },
        };
        let wants_tls = options.uri.as_deref().map(|uri| target.adopt(uri)).transpose()?;
        target.tls = options.tls.config(wants_tls.unwrap_or(false))?;
        if target.password.is_some() && !options.no_auth_warning {
            complain(PASSWORD_WARNING);
        }
        if options.askpass {
            target.password = Some(ask_password().context("Cannot read the password")?.into());
        } else if target.password.is_none() {
            target.password = env::var_os("REDISCLI_AUTH").map(OsStringExt::into_vec);
        }
        Ok(target)
    }

    /// A refused login is reported but leaves the connection open, as health checks with a stale password expect.
    pub(super) fn connect(&self) -> anyhow::Result<Wire> {
        let opened = self.open();
        let mut wire = opened.map_err(|error| anyhow!("Could not connect to Redis at {self}: {}", reason(&error)))?;
        let mut is_refused = false;
        if let Some(password) = &self.password {
            let words = Vec::from_iter([&b"AUTH"[..]].into_iter().chain(self.user.as_deref()).chain([&password[..]]));
            is_refused = refusal(&mut wire, &words)?.inspect(|text| complain(format!("AUTH failed: {text}"))).is_some();
        }
        if is_refused && self.needs_login {
            bail!("Nothing is changed without that login");
        }
        self.select(&mut wire)?;
        let hello = self.resp3.then(|| ("HELLO 3", vec![&b"HELLO"[..], b"3"]));
        let naming = self.name.as_deref().map(|name| ("CLIENT SETNAME", vec![&b"CLIENT"[..], b"SETNAME", name]));
        for (title, words) in hello.into_iter().chain(naming) {
            if let Some(text) = refusal(&mut wire, &words)?.filter(|_| !is_refused) {
                complain(format!("{title} failed: {text}"));
            }
        }
        Ok(wire)
    }

    /// Fails rather than let commands reach another database. Before a login none can, so that is left for afterwards.
    pub(super) fn select(&self, wire: &mut Wire) -> anyhow::Result<()> {
        if self.db != 0
            && let Some(text) = refusal(wire, &[b"SELECT", self.db.to_string().as_bytes()])?
            && !text.starts_with("NOAUTH")
        {
            bail!("SELECT {} failed: {text}", self.db);
        }
        Ok(())
    }

    fn open(&self) -> io::Result<Wire> {
        if let Some(path) = &self.socket {
            return UnixStream::connect(path).map(Wire::new);
        }
        let socket = self.address.dial(self.patience)?;
        let handle = socket.try_clone()?;
        handle.set_read_timeout(Some(self.patience))?;
        let wire = Wire::over(socket, self.tls.clone(), self.server_name.as_ref().unwrap_or(&self.address.host))?;
        handle.set_read_timeout(None).and(Ok(wire))
    }

    /// Takes the parts that a URI has, and says whether it asks for TLS. Errors do not repeat it, for its password.
    fn adopt(&mut self, uri: &str) -> anyhow::Result<bool> {
        let (scheme, rest) = uri.split_once("://").unwrap_or_default();
        let wants_tls = match &*scheme.to_lowercase() {
            "redis" => false,
            "rediss" => true,
            _ => bail!("A URI starts with redis:// or rediss://"),
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if !login.is_empty() {
            let (user, password) = login.split_once(':').unwrap_or(("", login));
            self.user = (!user.is_empty()).then(|| percent_decode_str(user).collect()).or(self.user.take());
            self.password = Some(percent_decode_str(password).collect());
        }
        let (place, db) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
        if !host.is_empty() {
            self.address.host = host.trim_matches(['[', ']']).into();
        }
        if !port.is_empty() {
            self.address.port = port.parse().ok().context("The URI's port is not a number up to 65535")?;
        }
        if !db.is_empty() {
            self.db = db.parse().ok().context("The URI's path is not the number of a database")?;
        }
        Ok(wants_tls)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.socket {
            Some(path) => path.display().fmt(f),
            None => self.address.fmt(f),
        }
    }
}

fn refusal(wire: &mut Wire, words: &[&[u8]]) -> anyhow::Result<Option<String>> {
    Ok(if let Value::Error(text) = wire.call(words).map_err(lost)? { Some(printable(&text)) } else { None })
}

fn ask_password() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password("Password: ");
    }
    io::stdin().lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}
