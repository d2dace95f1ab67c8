//! The data that random work leaves, in a form that is the same in ochre, Redis and Valkey.

use std::collections::{BTreeMap, BTreeSet};

use super::DATABASES;
use crate::Value;

/// Each key's type, value and deadlines, by its database and name.
pub type Contents = BTreeMap<(usize, String), String>;

/// What the work has left, as `run` shows it.
pub fn contents(mut run: impl FnMut(&str) -> Value) -> Contents {
    let mut contents = BTreeMap::new();
    for db in 0..DATABASES {
        assert!(!run(&format!("SELECT {db}")).is_error());
        for key in run("KEYS *").items().iter().map(Value::text) {
            let mut ask = |command: &str, rest: &str| run(&format!("{command} {key} {rest}"));
            let (kind, deadline) = (ask("TYPE", ""), ask("PEXPIRETIME", ""));
            let value = match kind.text() {
                "string" => ask("GET", "").to_string(),
                "list" => ask("LRANGE", "0 -1").to_string(),
                "set" => format!("{:?}", BTreeSet::from_iter(ask("SMEMBERS", "").items())),
                "zset" => {
                    let members = ask("ZRANGE", "0 -1 WITHSCORES");
                    let scored = members.pairs().into_iter().map(|(name, score)| (name, score.text().parse::<f64>()));
                    // Adding zero turns -0 into 0, which is all that some encodings keep of it.
                    format!("{:?}", Vec::from_iter(scored.map(|(name, score)| (name, score.unwrap() + 0.0))))
                }
                "hash" => {
                    let fields = ask("HGETALL", "");
                    let timed = fields.pairs().into_iter().map(|(field, value)| {
                        (field, value, ask("HPEXPIRETIME", &format!("FIELDS 1 {}", field.text())))
                    });
                    format!("{:?}", BTreeSet::from_iter(timed))
                }
                "stream" => {
                    let info = ask("XINFO STREAM", "FULL COUNT 0");
                    let fields = info.pairs();
                    let field = |name| fields.iter().find(|(other, _)| other.text() == name).unwrap().1;
                    let groups = field("groups").items().iter().map(timeless_group);
                    let log = ["entries", "last-generated-id", "max-deleted-entry-id", "entries-added"].map(field);
                    format!("{log:?} {:?}", Vec::from_iter(groups))
                }
                // It has expired since it was listed.
                "none" => continue,
                other => panic!("{key} has the type {other}"),
            };
            contents.insert((db, key.to_owned()), format!("{kind} {value} until {deadline}"));
        }
    }
    contents
}

/// A group of XINFO STREAM FULL without its times, which a copy holds to its own clock, and its lag, which is derived.
fn timeless_group(group: &Value) -> Vec<String> {
    let describe = |(name, value): (&Value, &Value)| match name.text() {
        "name" | "last-delivered-id" | "entries-read" => vec![value.to_string()],
        "pending" => {
            value.items().iter().flat_map(|row| [0, 1, 3].map(|index| row.items()[index].to_string())).collect()
        }
        "consumers" => value.items().iter().map(|consumer| consumer.items()[1].to_string()).collect(),
        _ => Vec::new(),
    };
    group.pairs().into_iter().flat_map(describe).collect()
}
