//! A model of a server, as far as a sentinel can see it.

use ochre_resp::Value;
use ochre_sentinel::Millis;

use crate::network::{Host, PORT, host_at, ip_of};

pub(crate) struct Node {
    pub(crate) is_up: bool,
    pub(crate) is_loading: bool,
    pub(crate) upstream: Option<Host>,
    pub(crate) is_linked: bool,
    pub(crate) offset: u64,
    pub(crate) priority: u32,
    /// Whether CONFIG REWRITE works.
    pub(crate) has_file: bool,
    /// What it follows after a restart.
    stored_upstream: Option<Host>,
    /// `None` if it has not been linked since it started or was a primary.
    linked_at: Option<Millis>,
    pub(crate) run_id: u64,
}

impl Node {
    pub(crate) fn new(upstream: Option<Host>, rng: &mut fastrand::Rng) -> Self {
        let (stored_upstream, run_id, has_file) = (upstream, rng.u64(..), rng.u8(..4) > 0);
        Self {
            is_up: true,
            is_loading: false,
            upstream,
            is_linked: false,
            offset: 0,
            priority: 100,
            has_file,
            stored_upstream,
            linked_at: None,
            run_id,
        }
    }

    pub(crate) fn restart(&mut self, rng: &mut fastrand::Rng) {
        *self = Self { priority: self.priority, has_file: self.has_file, ..Self::new(self.stored_upstream, rng) };
    }

    /// `source` is the offset of the node that it follows, if it can have that node's stream.
    pub(crate) fn replicate(&mut self, now: Millis, source: Option<u64>) {
        self.is_linked = self.is_up && source.is_some();
        if let Some(offset) = source {
            (self.offset, self.linked_at) = (offset, Some(now));
        } else if self.is_up && self.upstream.is_none() {
            (self.offset, self.linked_at) = (self.offset + 1, None);
        }
    }

    /// Runs a command that changes only this node.
    pub(crate) fn obey(&mut self, words: &[String]) -> Value {
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["SLAVEOF", "NO", "ONE"] => (self.upstream, self.is_linked) = (None, false),
            ["SLAVEOF", ip, _] => {
                let upstream = Some(host_at(ip.parse().unwrap()));
                (self.is_linked, self.upstream) = (self.is_linked && upstream == self.upstream, upstream);
            }
            ["CONFIG", "REWRITE"] if self.has_file => self.stored_upstream = self.upstream,
            ["CONFIG", "REWRITE"] => return Value::Error("ERR The server is running without a config file".into()),
            _ => panic!("a node is sent {words:?}"),
        }
        Value::Simple("OK".into())
    }

    pub(crate) fn info(&self, now: Millis, replicas: impl Iterator<Item = Host>) -> Value {
        let mut text = format!("run_id:{:040x}\r\n", self.run_id);
        if let Some(upstream) = self.upstream {
            let (ip, status) = (ip_of(upstream), if self.is_linked { "up" } else { "down" });
            text += &format!("role:slave\r\nmaster_host:{ip}\r\nmaster_port:{PORT}\r\nmaster_link_status:{status}\r\n");
            text += &format!("slave_repl_offset:{}\r\nslave_priority:{}\r\n", self.offset, self.priority);
            if !self.is_linked {
                let seconds = self.linked_at.map_or(-1, |at| (now - at) as i64 / 1000);
                text += &format!("master_link_down_since_seconds:{seconds}\r\n");
            }
        } else {
            text += "role:master\r\n";
        }
        text.extend(
            replicas.enumerate().map(|(index, host)| format!("slave{index}:ip={},port={PORT}\r\n", ip_of(host))),
        );
        Value::bulk(text)
    }
}
