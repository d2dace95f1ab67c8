//! A connection to a server, for the tools.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, bail};
use ochre_resp::Value;

use crate::tls;
use crate::wire::Wire;

/// How to be let in, by every server that a tool meets.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct Access {
    /// The ACL user to log in as
    #[arg(long, global = true, requires = "password")]
    pub(crate) user: Option<String>,
    /// The password; REDISCLI_AUTH keeps it out of the list of processes
    #[arg(short = 'a', long = "pass", global = true, env = "REDISCLI_AUTH", hide_env_values = true)]
    pub(crate) password: Option<String>,
    #[command(flatten, next_help_heading = "TLS")]
    tls: tls::Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

pub(crate) struct Client {
    pub(crate) address: Address,
    /// That of the host, which CLUSTER MEET needs.
    pub(crate) ip: String,
    wire: Wire,
}

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Longer than the time that a MIGRATE is given.
const REPLY_TIME: Duration = Duration::from_secs(90);

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').ok_or("an address is HOST:PORT")?;
        let port = port.parse().map_err(|_| "a port is a number up to 65535")?;
        Ok(Self { host: host.trim_matches(['[', ']']).into(), port })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{}:{}", self.host.escape_debug(), self.port))
    }
}

impl Address {
    /// Tries each address of the host in turn.
    pub(crate) fn dial(&self, patience: Duration) -> io::Result<TcpStream> {
        let mut tries = (&*self.host, self.port).to_socket_addrs()?.map(|it| TcpStream::connect_timeout(&it, patience));
        let first = tries.next().ok_or_else(|| io::Error::other("the host has no address"))?;
        let socket = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

impl Client {
    pub(crate) fn connect(address: &Address, access: &Access) -> anyhow::Result<Self> {
        let open = || {
            let socket = address.dial(CONNECT_TIME)?;
            socket.set_read_timeout(Some(REPLY_TIME))?;
            let ip = socket.peer_addr()?.ip().to_string();
            let config = access.tls.config(access.tls.names_authorities())?;
            let wire = Wire::over(socket, config, access.tls.sni.as_ref().unwrap_or(&address.host))?;
            anyhow::Ok(Self { address: address.clone(), ip, wire })
        };
        let mut client = open().with_context(|| format!("cannot connect to {address}"))?;
        if let Some(password) = &access.password {
            client.call(["AUTH"].into_iter().chain(access.user.as_deref()).chain([&**password]))?;
        }
        Ok(client)
    }

    /// An error in the reply is one here too. It names the command, but none of its arguments.
    pub(crate) fn call(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> anyhow::Result<Value> {
        let words = Vec::from_iter(words);
        let shown = if words[0].as_ref() == b"CLUSTER" { &words[..2] } else { &words[..1] };
        let name = Vec::from_iter(shown.iter().map(|word| word.as_ref().escape_ascii().to_string())).join(" ");
        match self.wire.call(&words).with_context(|| format!("{name} on {} has no answer", self.address))? {
            Value::Error(text) => bail!("{name} on {} fails: {}", self.address, printable(&text)),
            value => Ok(value),
        }
    }

    /// For words without spaces in them.
    pub(crate) fn run(&mut self, line: &str) -> anyhow::Result<Value> {
        self.call(line.split(' '))
    }

    pub(crate) fn text(&mut self, line: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(bytes(&self.run(line)?)).into_owned())
    }

    pub(crate) fn integer(&mut self, line: &str) -> anyhow::Result<i64> {
        let Value::Integer(integer) = self.run(line)? else { bail!("{line} on {} gives no number", self.address) };
        Ok(integer)
    }

    /// A field of a report such as INFO's.
    pub(crate) fn field(&mut self, line: &str, name: &str) -> anyhow::Result<Option<String>> {
        Ok(self.text(line)?.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.to_owned())))
    }
}

/// Those of a string, and none of anything else.
pub(crate) fn bytes(value: &Value) -> &[u8] {
    if let Value::Bulk(bytes) | Value::Simple(bytes) = value { bytes } else { &[] }
}

/// Those of an array, and none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    if let Value::Array(items) = value { items } else { &[] }
}

pub(crate) fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
