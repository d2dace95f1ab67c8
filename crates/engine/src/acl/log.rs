//! The latest refusals, for ACL LOG.

use std::collections::VecDeque;

use super::Denial;
use crate::client::Client;
use crate::command::Command;
use crate::engine::Engine;
use crate::reply::Reply;
use crate::stats::Counter;

#[derive(Default)]
pub(crate) struct Log {
    /// The latest comes first.
    entries: VecDeque<Entry>,
    next_id: u64,
}

#[derive(PartialEq)]
pub(crate) struct Incident {
    reason: Reason,
    setting: Setting,
    object: Box<[u8]>,
    user: Box<[u8]>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    Password,
    Certificate,
    Command,
    Key,
    Channel,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    TopLevel,
    Transaction,
    Script,
}

struct Entry {
    id: u64,
    incident: Incident,
    count: u64,
    client: String,
    /// In Unix milliseconds.
    first_ms: i64,
    last_ms: i64,
}

/// An incident joins one of this many latest entries, if that is alike and no older than a minute.
const GROUPED_ENTRIES: usize = 10;
const GROUPED_MS: i64 = 60_000;
/// Longer names are cut, so that a client with no rights cannot fill the memory.
const MAX_NAME_LEN: usize = 1024;

impl Incident {
    pub(crate) fn new(reason: Reason, setting: Setting, object: &[u8], user: &[u8]) -> Self {
        let [object, user] = [object, user].map(|name| name[..name.len().min(MAX_NAME_LEN)].into());
        Self { reason, setting, object, user }
    }

    pub(super) fn of(denial: Denial, command: &Command, words: &[&[u8]], user: &[u8], setting: Setting) -> Self {
        match denial {
            Denial::Command => Self::new(Reason::Command, setting, command.name.as_bytes(), user),
            Denial::Key(index) => Self::new(Reason::Key, setting, words[index], user),
            Denial::Channel(index) => Self::new(Reason::Channel, setting, words[index], user),
        }
    }
}

impl Reason {
    fn name_and_counter(self) -> (&'static str, Counter) {
        match self {
            Self::Password => ("auth", Counter::DeniedLogins),
            Self::Certificate => ("tls-cert", Counter::DeniedCertificates),
            Self::Command => ("command", Counter::DeniedCommands),
            Self::Key => ("key", Counter::DeniedKeys),
            Self::Channel => ("channel", Counter::DeniedChannels),
        }
    }
}

impl Engine {
    #[cold]
    pub(crate) fn log_incident(&self, incident: Incident, client: &Client, now_ms: i64) {
        self.count_without_lane(incident.reason.name_and_counter().1);
        let (mut client, max_len) = (crate::commands::describe_client(client, now_ms), self.config().acllog_max_len);
        client.truncate(client.floor_char_boundary(4 * MAX_NAME_LEN).min(client.trim_end().len()));
        let log = &mut *self.acl_log.lock();
        let is_alike = |entry: &Entry| entry.incident == incident && now_ms - entry.last_ms <= GROUPED_MS;
        let alike = log.entries.iter().take(GROUPED_ENTRIES).position(is_alike);
        let entry = match alike.and_then(|index| log.entries.remove(index)) {
            Some(old) => Entry { count: old.count + 1, client, last_ms: now_ms, ..old },
            None => {
                log.next_id += 1;
                Entry { id: log.next_id - 1, incident, count: 1, client, first_ms: now_ms, last_ms: now_ms }
            }
        };
        log.entries.push_front(entry);
        log.entries.truncate(max_len);
    }
}

impl Log {
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
    }

    pub(crate) fn write(&self, reply: &mut Reply, count: usize, now_ms: i64) {
        reply.array(count.min(self.entries.len()));
        for entry in self.entries.iter().take(count) {
            let Incident { reason, setting, object, user } = &entry.incident;
            reply.map(10);
            reply.field("count").integer(entry.count);
            reply.field("reason").bulk(reason.name_and_counter().0);
            reply.field("context").bulk(match setting {
                Setting::TopLevel => "toplevel",
                Setting::Transaction => "multi",
                Setting::Script => "lua",
            });
            reply.field("object").bulk(object);
            reply.field("username").bulk(user);
            reply.field("age-seconds").double((now_ms - entry.last_ms).max(0) as f64 / 1000.0);
            reply.field("client-info").bulk(&entry.client);
            reply.field("entry-id").integer(entry.id);
            reply.field("timestamp-created").integer(entry.first_ms);
            reply.field("timestamp-last-updated").integer(entry.last_ms);
        }
    }
}
