//! Sending commands and printing replies, while following what they do to the connection.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use anyhow::bail;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ochre_resp::Value;

use super::format::{self, Format};
use super::target::Target;
use super::{Options, lost, lowered, print};
use crate::client::{Address, printable};
use crate::wire::Wire;

pub(super) struct Session {
    pub(super) format: Format,
    /// Whether commands come as lines, from a person or a script. Then an error ends nothing, and a redirection is shown.
    pub(super) reads_lines: bool,
    target: Target,
    /// Absent until it is needed, and after it has failed.
    wire: Option<Wire>,
    state: State,
    interval: Duration,
    shows_pushes: bool,
    exits_on_error: bool,
    follows_redirections: bool,
}

/// What a new connection does not inherit.
#[derive(Default)]
struct State {
    /// In a transaction, the database that its EXEC will leave selected.
    transaction: Option<u32>,
    is_monitor: bool,
    subscriptions: i64,
    shard_subscriptions: i64,
}

const MAX_REDIRECTIONS: usize = 16;

impl Session {
    pub(super) fn new(options: &Options) -> anyhow::Result<Self> {
        Ok(Self {
            format: Format::new(options),
            reads_lines: false,
            target: Target::new(options)?,
            wire: None,
            state: State::default(),
            interval: options.interval,
            shows_pushes: options.show_pushes.unwrap_or_else(|| io::stdout().is_terminal()),
            exits_on_error: options.exits_on_error,
            follows_redirections: options.follows_redirections,
        })
    }

    /// Connects if need be.
    pub(super) fn wire(&mut self) -> anyhow::Result<&mut Wire> {
        let wire = self.wire.take().map_or_else(|| self.target.connect(), Ok)?;
        Ok(self.wire.insert(wire))
    }

    pub(super) fn disconnect(&mut self) {
        (self.wire, self.state) = (None, State::default());
    }

    pub(super) fn move_to(&mut self, address: Address) -> anyhow::Result<&mut Wire> {
        self.disconnect();
        (self.target.address, self.target.socket) = (address, None);
        self.wire()
    }

    pub(super) fn prompt(&self) -> String {
        if self.wire.is_none() {
            return "not connected> ".into();
        }
        let db = if self.target.db == 0 { String::new() } else { format!("[{}]", self.target.db) };
        let mode = match self.state {
            State { transaction: Some(_), .. } => "(TX)",
            State { is_monitor: true, .. } => "(monitor mode)",
            _ if self.is_listening() => "(subscribed mode)",
            _ => "",
        };
        format!("{}{db}{mode}> ", self.target)
    }

    pub(super) fn is_queueing(&self) -> bool {
        self.state.transaction.is_some()
    }

    pub(super) fn is_monitor(&self) -> bool {
        self.state.is_monitor
    }

    /// Whether the server sends without being asked.
    pub(super) fn is_listening(&self) -> bool {
        self.state.is_monitor || self.state.subscriptions + self.state.shard_subscriptions > 0
    }

    /// Sends a command and prints its reply, `times` times or, if that is negative, for ever.
    pub(super) fn repeat(&mut self, words: &[Vec<u8>], mut times: i64) -> anyhow::Result<()> {
        // A monitor's replies could not be told from what it overhears.
        if self.state.is_monitor {
            self.disconnect();
        }
        while times != 0 && !self.state.is_monitor {
            self.execute(words).inspect_err(|_| self.disconnect())?;
            times -= i64::from(times > 0);
            thread::sleep(if times == 0 { Duration::ZERO } else { self.interval });
        }
        Ok(())
    }

    pub(super) fn listen_for_ever(&mut self) -> anyhow::Result<()> {
        while self.is_listening() {
            let message = self.wire()?.receive().map_err(lost)?;
            self.show_message(&message);
        }
        Ok(())
    }

    /// Prints messages until `input` has something to read, with `banner` beneath them while there are none.
    pub(super) fn listen_until(&mut self, input: BorrowedFd<'_>, banner: Option<&str>) -> anyhow::Result<()> {
        const BATCH: usize = 256;
        while self.is_listening() {
            let mut shown = 0;
            while shown < BATCH
                && let Some(message) = self.wire()?.try_receive().map_err(lost).inspect_err(|_| self.disconnect())?
            {
                self.show_message(&message);
                shown += 1;
            }
            let banner = banner.filter(|_| shown < BATCH);
            let patience = if shown == BATCH || !self.is_listening() { PollTimeout::ZERO } else { PollTimeout::NONE };
            let mut sources = [input, Wire::as_fd(self.wire()?)].map(|source| PollFd::new(source, PollFlags::POLLIN));
            banner.inspect(|text| print(format!("{text}\r")));
            poll(&mut sources, patience).or_else(|error| if error == Errno::EINTR { Ok(0) } else { Err(error) })?;
            banner.inspect(|_| print("\x1b[K"));
            if sources[0].any() == Some(true) {
                break;
            }
        }
        Ok(())
    }

    fn execute(&mut self, words: &[Vec<u8>]) -> anyhow::Result<()> {
        let [name, second] = lowered(words);
        for _ in 0..=MAX_REDIRECTIONS {
            self.wire()?.send([words]).map_err(lost)?;
            let reply = match self.reply_to(&name, words.len()) {
                Ok(reply) => reply,
                Err(error) if name == "shutdown" && error.kind() != io::ErrorKind::Other => {
                    self.disconnect();
                    return Ok(());
                }
                Err(error) => return Err(lost(error)),
            };
            match &reply {
                Value::Error(text) if self.follows_redirections && self.follow(&printable(text))? => continue,
                Value::Error(text) if self.exits_on_error && !self.reads_lines => bail!(printable(text)),
                _ if is_report(&name, &second, words.len()) => print(format::report(&reply)),
                _ => print(self.format.reply(&reply)),
            }
            return self.note(words, &reply);
        }
        bail!("Error: the command was redirected more than {MAX_REDIRECTIONS} times")
    }

    /// Prints all that comes before it. Where each channel is confirmed on its own, the last of those is the reply.
    fn reply_to(&mut self, name: &str, words: usize) -> io::Result<Value> {
        let subscribes = name.ends_with("subscribe");
        let mut confirmations = (words - 1).max(1);
        loop {
            let value = self.wire.as_mut().ok_or(io::ErrorKind::NotConnected)?.receive()?;
            match message_kind(&value, subscribes || self.is_listening()) {
                Some(kind) if kind == name.as_bytes() => {
                    confirmations -= 1;
                    if confirmations == 0 {
                        self.count_subscriptions(&value);
                        return Ok(value);
                    }
                }
                None if !matches!(value, Value::Push(_)) => return Ok(value),
                _ => {}
            }
            self.show_message(&value);
        }
    }

    fn show_message(&mut self, value: &Value) {
        self.count_subscriptions(value);
        match value {
            Value::Push(_) if message_kind(value, false).is_none() && !self.shows_pushes => {}
            _ => print(self.format.push(value)),
        }
    }

    fn count_subscriptions(&mut self, value: &Value) {
        if let Value::Array(items) | Value::Push(items) = value
            && let [kind, _, Value::Integer(count)] = &items[..]
        {
            match kind.as_text() {
                Some(b"ssubscribe" | b"sunsubscribe") => self.state.shard_subscriptions = *count,
                _ => self.state.subscriptions = *count,
            }
        }
    }

    /// Goes where an error redirects, if it does. A transaction stays, since its commands would run singly there.
    fn follow(&mut self, error: &str) -> anyhow::Result<bool> {
        let [kind @ ("MOVED" | "ASK"), slot, place] = Vec::from_iter(error.split(' '))[..] else { return Ok(false) };
        let (Ok(mut address), None) = (place.parse::<Address>(), self.state.transaction) else { return Ok(false) };
        if address.host.is_empty() {
            address.host.clone_from(&self.target.address.host);
        }
        if self.reads_lines {
            print(format!("-> Redirected to slot [{slot}] located at {address}\n"));
        }
        let wire = self.move_to(address)?;
        if kind == "ASK" {
            wire.call(&["ASKING"]).map_err(lost)?;
        }
        Ok(true)
    }

    /// Keeps what the prompt shows, and what another connection must be told to go on alike.
    fn note(&mut self, words: &[Vec<u8>], reply: &Value) -> anyhow::Result<()> {
        let ([name, second], target) = (lowered(words), &mut self.target);
        match (&*name, reply) {
            ("exec", Value::Array(_)) => target.db = self.state.transaction.take().unwrap_or(target.db),
            ("exec" | "discard", _) => self.state.transaction = None,
            (_, Value::Error(_)) => {}
            ("select", _) => *self.state.transaction.as_mut().unwrap_or(&mut target.db) = second.parse().unwrap_or(0),
            ("reset", _) => (self.state, target.db, target.resp3) = (State::default(), 0, false),
            _ if self.state.transaction.is_some() => {}
            ("multi", _) => self.state.transaction = Some(target.db),
            ("monitor", _) => self.state.is_monitor = true,
            ("auth" | "hello", _) => {
                if name == "auth" {
                    (target.user, target.password) = (words.get(2).map(|_| words[1].clone()), words.last().cloned());
                } else if let Some([_, user, password]) =
                    words.windows(3).find(|it| it[0].eq_ignore_ascii_case(b"auth"))
                {
                    (target.user, target.password) = (Some(user.clone()), Some(password.clone()));
                }
                target.resp3 = if name == "hello" { matches!(reply, Value::Map(_)) } else { target.resp3 };
                return self.wire.as_mut().map_or(Ok(()), |wire| target.select(wire));
            }
            _ => {}
        }
        Ok(())
    }
}

/// The first word of a published message or a confirmation. In RESP2 those are arrays, like replies.
fn message_kind(value: &Value, may_be_array: bool) -> Option<&[u8]> {
    let items = match value {
        Value::Push(items) => items,
        Value::Array(items) if may_be_array => items,
        _ => return None,
    };
    let kind = items.first()?.as_text()?;
    (items.len() >= 3 && (kind.ends_with(b"message") || kind.ends_with(b"subscribe"))).then_some(kind)
}

/// Whether the reply is printed as it is, in every format.
fn is_report(name: &str, second: &str, words: usize) -> bool {
    matches!(
        (name, second, words),
        ("info" | "lolwut", ..)
            | ("client", "list" | "info", _)
            | ("memory", "doctor" | "malloc-stats", _)
            | ("debug", "htstats" | "htstats-key" | "client-eviction", _)
            | ("cluster", "nodes" | "info", 2)
            | ("latency", "doctor", 2)
            | ("latency", "graph", 3)
    )
}
