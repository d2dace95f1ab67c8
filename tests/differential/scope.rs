//! Which commands are not generated, and why. A command's entry covers its subcommands.

use crate::table::Spec;

const LEFT_OUT: &[(&str, &str)] = &[
    ("quit shutdown client|kill", "ends the connection or the server"),
    ("client|pause client|unpause client|unblock", "acts on other connections"),
    ("client|reply client|tracking client|caching monitor", "changes which replies come at all; see listeners.rs"),
    ("client|list client|info info role lolwut memory latency slowlog module", "describes the server's own internals"),
    ("hotkeys", "its figures are times; tests/server/incidents.rs compares the rest"),
    (OWN, "ochre's own"),
    ("command", "compared in command_info.rs; the texts are each server's own"),
    ("acl", "compared in acl.rs"),
    ("config", "the parameters differ, and setting them at random would take the servers apart"),
    ("script|kill function|kill script|debug", "succeeds only beside a busy script, or starts a debugger"),
    ("function|dump function|restore", "the payloads have different versions; scripts.rs carries them across"),
    ("debug", "for a server's own tests"),
    ("pfdebug pfselftest", "for a server's own tests; encoded.rs compares what PFDEBUG shows"),
    ("delifeq script|show", "Valkey's, and unknown to Redis"),
    (BLOOM, "this build of Redis has no Bloom module"),
    ("save bgsave bgrewriteaof lastsave waitaof", "writes files, or depends on them"),
    ("migrate replicaof slaveof failover", "connects to another server"),
    ("cluster asking readonly readwrite", "needs a cluster; see tests/cluster"),
    ("restore-asking", "RESTORE under another name"),
    ("replconf sync psync wait", "needs a replica; see tests/replication"),
];

const BLOOM: &str = "bf.add bf.card bf.exists bf.info bf.insert bf.loadchunk bf.madd bf.mexists bf.reserve bf.scandump";

const OWN: &str = "topkeys memory|prefixes cluster|importslots cache.get cache.fill cache.release cache.invalidate \
    client|no-coalesce raft origin";

/// Their flags are ochre's own.
const MOVES: &str = "cluster|migrateslots cluster|getslotmigrations cluster|cancelslotmigrations";

/// Commands with the `admin` flag that are harmless.
const HARMLESS: &str = "client|no-evict";

/// Commands that accept any arguments.
const NEVER_FAIL: &str = "unsubscribe punsubscribe sunsubscribe pubsub|numsub pubsub|shardnumsub";

/// Commands whose successful replies are all empty, or zero, under the default configuration.
const NEVER_FIND: &str = "object|freq object|idletime";

/// Whether `spec` is generated. Nothing that administers a server or names a host is, unless it is listed as harmless.
pub(crate) fn includes(spec: &Spec) -> bool {
    if spec.is_container() || LEFT_OUT.iter().any(|(names, _reason)| lists(names, spec)) {
        return false;
    }
    let is_risky = spec.has_flag("admin") || spec.has_argument(|it| ["host", "ip", "port"].contains(&&*it.name));
    assert!(!is_risky || lists(HARMLESS, spec), "{} is too risky to generate: list it in scope.rs", spec.name);
    true
}

/// Whether Redis or Valkey should have a row for it.
pub(crate) fn has_model(spec: &Spec) -> bool {
    [BLOOM, OWN, MOVES].iter().all(|names| !lists(names, spec))
}

pub(crate) fn can_fail(spec: &Spec) -> bool {
    !lists(NEVER_FAIL, spec)
}

/// Whether a success only counts if it finds or changes something.
pub(crate) fn must_find(spec: &Spec) -> bool {
    spec.has_argument(|argument| argument.kind == "key") && !lists(NEVER_FIND, spec)
}

fn lists(names: &str, spec: &Spec) -> bool {
    names.split(' ').any(|name| name == spec.name || Some(name) == spec.name.split('|').next())
}
