//! What the proxy does with each command. Keys and flags come from the engine's table, and only the exceptions are here.

use std::sync::LazyLock;

use ochre_engine::Signature;

use crate::merge::Merge;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    /// Goes to the server of its keys, or without any to the hub.
    Keyed,
    /// The same, on a link of the client's own.
    Blocking,
    /// CACHE.GET.
    Lease,
    /// A keyed command that ends a lease.
    Fill,
    /// Becomes one command for each place among its keys.
    Split(Merge),
    /// Goes to the server that has the subscriptions.
    Hub,
    /// Every server would answer alike, and nothing changes, so the next may be tried.
    Anywhere,
    Everywhere(Merge),
    /// FLUSHALL and FLUSHDB, from which twemproxy protects a pool.
    Flush,
    Scan,
    Info,
    Connection(Connection),
    Transaction(Step),
    Subscribe(Topic),
    Unsubscribe(Topic),
    Refused,
}

/// What the proxy answers itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Connection {
    Auth,
    Hello,
    Quit,
    Reset,
    Ping,
    Echo,
    Select,
    Id,
    GetName,
    SetName,
    SetInfo,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
}

/// What can be subscribed to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

/// By the index of the command.
static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(|| {
    let mut classes = vec![Class::Refused; Signature::all().map(Signature::index).max().unwrap_or(0) + 1];
    Signature::all().for_each(|command| classes[command.index()] = classify(command));
    classes
});

impl Class {
    #[inline]
    pub(crate) fn of(command: Signature) -> Self {
        CLASSES[command.index()]
    }
}

fn classify(command: Signature) -> Class {
    match command.name() {
        "mget" => Class::Split(Merge::ByKey),
        "mset" => Class::Split(Merge::Same),
        "del" | "unlink" | "exists" | "touch" => Class::Split(Merge::Sum),

        "cache.get" => Class::Lease,
        "cache.fill" | "cache.release" => Class::Fill,

        "publish" | "pubsub|channels" | "pubsub|numsub" | "pubsub|numpat" => Class::Hub,
        "function|list" | "function|dump" => Class::Hub,
        "command" | "time" | "lolwut" | "acl|whoami" | "acl|cat" | "acl|genpass" => Class::Anywhere,
        name if name.starts_with("command|") || name.ends_with("|help") => Class::Anywhere,

        "dbsize" | "pubsub|shardnumsub" => Class::Everywhere(Merge::Sum),
        "keys" | "pubsub|shardchannels" => Class::Everywhere(Merge::Concatenate),
        "randomkey" => Class::Everywhere(Merge::Random),
        "script|exists" => Class::Everywhere(Merge::Least),
        "script|load" | "script|flush" => Class::Everywhere(Merge::Same),
        "function|load" | "function|delete" | "function|flush" | "function|restore" => Class::Everywhere(Merge::Same),
        "script|kill" | "function|kill" => Class::Everywhere(Merge::AnySuccess),
        "flushall" | "flushdb" => Class::Flush,
        "scan" => Class::Scan,
        "info" => Class::Info,

        "auth" => Class::Connection(Connection::Auth),
        "hello" => Class::Connection(Connection::Hello),
        "quit" => Class::Connection(Connection::Quit),
        "reset" => Class::Connection(Connection::Reset),
        "ping" => Class::Connection(Connection::Ping),
        "echo" => Class::Connection(Connection::Echo),
        "select" => Class::Connection(Connection::Select),
        "client|id" => Class::Connection(Connection::Id),
        "client|getname" => Class::Connection(Connection::GetName),
        "client|setname" => Class::Connection(Connection::SetName),
        "client|setinfo" => Class::Connection(Connection::SetInfo),

        "multi" => Class::Transaction(Step::Multi),
        "exec" => Class::Transaction(Step::Exec),
        "discard" => Class::Transaction(Step::Discard),
        "watch" => Class::Transaction(Step::Watch),
        "unwatch" => Class::Transaction(Step::Unwatch),

        "subscribe" => Class::Subscribe(Topic::Channel),
        "psubscribe" => Class::Subscribe(Topic::Pattern),
        "ssubscribe" => Class::Subscribe(Topic::ShardChannel),
        "unsubscribe" => Class::Unsubscribe(Topic::Channel),
        "punsubscribe" => Class::Unsubscribe(Topic::Pattern),
        "sunsubscribe" => Class::Unsubscribe(Topic::ShardChannel),

        "migrate" | "restore-asking" | "pfdebug" => Class::Refused,
        _ if !command.takes_keys() => Class::Refused,
        _ if command.may_block() => Class::Blocking,
        _ => Class::Keyed,
    }
}
