//! A replica's side of the talk before the stream: who it is, and where it stands.

use std::collections::VecDeque;

use ochre_config::Config;
use ochre_engine::{Position, ReplicationId};
use ochre_resp::encode;
use ochre_values::number::parse_i64;

pub struct Handshake {
    /// What the next lines answer.
    awaited: VecDeque<Question>,
    psync: Vec<u8>,
    can_resume: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Read another line.
    Read,
    /// Send this, and then read another line.
    Send(Vec<u8>),
    /// The stream goes on, perhaps under a new ID.
    Continue(Option<ReplicationId>),
    /// A snapshot of this point comes first.
    FullSync { id: ReplicationId, offset: u64 },
}

/// Each has the primary's answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("it refuses masteruser and masterauth: {0}")]
    Login(String),
    #[error("it refuses to sync: {0}")]
    Sync(String),
    #[error("it does not answer as a primary would: {0}")]
    Nonsense(String),
}

#[derive(Clone, Copy)]
enum Question {
    Login,
    /// Each server lacks some options, so any answer will do.
    Option,
    Sync,
}

/// Valkey sends the deadlines of fields only to a replica that claims to be 9 or later.
const CLAIMED_VERSION: &str = "9.1.0";

impl Rejection {
    /// For a line in place of a snapshot.
    pub fn of(line: &[u8]) -> Self {
        line.strip_prefix(b"-").map_or_else(|| Self::Nonsense(quote(line)), |error| Self::Sync(quote(error)))
    }
}

/// For the log.
fn quote(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(1024)]).replace(char::is_control, " ")
}

impl Handshake {
    /// Also gives what to send first. `takes_over` asks a replica of this server to become its primary.
    pub fn start(config: &Config, position: Option<Position>, takes_over: bool) -> (Self, Vec<u8>) {
        let (mut out, mut awaited) = (Vec::new(), VecDeque::new());
        let mut ask = |question, words: &[&[u8]]| {
            awaited.push_back(question);
            encode::command(&mut out, words);
        };
        match (&config.masteruser[..], &config.masterauth[..]) {
            (_, []) => {}
            ([], password) => ask(Question::Login, &[b"AUTH", password]),
            (user, password) => ask(Question::Login, &[b"AUTH", user, password]),
        }
        let port = match config.replica_announce_port {
            0 if config.tls_replication && config.tls_port != 0 => config.tls_port,
            0 => config.port,
            announced => announced,
        };
        ask(Question::Option, &[b"REPLCONF", b"listening-port", port.to_string().as_bytes()]);
        if !config.replica_announce_ip.is_empty() {
            ask(Question::Option, &[b"REPLCONF", b"ip-address", &config.replica_announce_ip]);
        }
        ask(Question::Option, &[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2", b"capa", b"ochre"]);
        ask(Question::Option, &[b"REPLCONF", b"version", CLAIMED_VERSION.as_bytes()]);

        // The request names the first byte that is wanted, and counts from 1.
        let (id, first) =
            position.map_or(("?".into(), "-1".into()), |it| (it.id.to_string(), (it.offset + 1).to_string()));
        let mut psync = Vec::new();
        encode::command(&mut psync, &["PSYNC", &id, &first, "FAILOVER"][..3 + usize::from(takes_over)]);
        (Self { awaited, psync, can_resume: position.is_some() }, out)
    }

    /// Takes a line of the primary's, without its end. An empty one only says that the primary is alive.
    pub fn step(&mut self, line: &[u8]) -> Result<Step, Rejection> {
        let (answer, error) = match line {
            [] => return Ok(Step::Read),
            [b'+', answer @ ..] => (answer, None),
            [b'-', error @ ..] => (line, Some(quote(error))),
            _ => return Err(Rejection::Nonsense(quote(line))),
        };
        match (self.awaited.pop_front(), error) {
            (Some(Question::Login), Some(error)) => Err(Rejection::Login(error)),
            (Some(Question::Sync), Some(error)) => Err(Rejection::Sync(error)),
            (Some(Question::Sync) | None, _) => self.outcome(answer).ok_or_else(|| Rejection::Nonsense(quote(line))),
            // A primary refuses PSYNC while it has replies to send.
            _ if self.awaited.is_empty() => {
                self.awaited.push_back(Question::Sync);
                Ok(Step::Send(std::mem::take(&mut self.psync)))
            }
            _ => Ok(Step::Read),
        }
    }

    fn outcome(&self, answer: &[u8]) -> Option<Step> {
        match Vec::from_iter(answer.split(|&byte| byte == b' '))[..] {
            [b"CONTINUE"] if self.can_resume => Some(Step::Continue(None)),
            [b"CONTINUE", id] if self.can_resume => Some(Step::Continue(Some(ReplicationId::parse(id)?))),
            [b"FULLRESYNC", id, offset] => {
                let offset = u64::try_from(parse_i64(offset)?).ok().filter(|&offset| offset <= Position::MAX_OFFSET)?;
                Some(Step::FullSync { id: ReplicationId::parse(id)?, offset })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(config: &Config, lines: &[&str]) -> Result<Step, Rejection> {
        let (mut handshake, _) = Handshake::start(config, None, false);
        lines.iter().try_fold(Step::Read, |_, line| handshake.step(line.as_bytes()))
    }

    #[test]
    fn unknown_options_are_passed_over_but_a_refused_login_or_a_strange_answer_is_not() {
        let (plain, id) = (Config::default(), ReplicationId::random());
        let options = ["+OK", "+OK", "-ERR Unrecognized REPLCONF option: version", ""];
        let after_options = |line: &str| outcome(&plain, &[&options[..], &[line]].concat());
        assert_eq!(after_options(&format!("+FULLRESYNC {id} 7")), Ok(Step::FullSync { id, offset: 7 }));
        assert_eq!(after_options("-NOAUTH first"), Err(Rejection::Sync("NOAUTH first".into())));
        for line in ["+CONTINUE", "+FULLRESYNC short 7", &format!("+FULLRESYNC {id} -1"), "HTTP/1.1 400"] {
            assert_eq!(after_options(line), Err(Rejection::Nonsense(line.into())));
        }
        let locked = Config { masterauth: b"secret".to_vec(), ..Config::default() };
        assert_eq!(outcome(&locked, &["-WRONGPASS"]), Err(Rejection::Login("WRONGPASS".into())));
    }
}
