//! Clients route and authorize by COMMAND INFO, so it must say what Redis's says.

use std::collections::BTreeSet;

use ochre_testkit::{Peer, Server, Value};

use crate::scope;
use crate::table::Table;

/// The fields of a row, in order. The subcommands that follow them are rows of their own.
const FIELDS: [&str; 9] =
    ["name", "arity", "flags", "first key", "last key", "key step", "ACL categories", "tips", "key specs"];

/// The commands of Redis that ochre lacks, and why. A command's entry covers its subcommands.
const MISSING: &[(&str, &str)] = &[
    (
        "trimslots cluster|migration cluster|syncslots cluster|slot-stats",
        "ochre moves whole slots with Valkey's commands, and keeps no statistics by slot",
    ),
    ("module|load module|loadex module|unload", "loadable modules are not planned"),
    (
        "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim",
        "vector sets are not planned",
    ),
    (
        "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext arop \
         arring arscan arseek arset",
        "arrays are not planned",
    ),
];

#[test]
fn each_command_of_redis_exists_or_is_listed_as_missing() {
    let (Some(subject), Some(redis)) = (crate::subject(), Server::peer(Peer::Redis)) else { return };
    let [ours, theirs] = [subject, redis].map(|builder| {
        let names = builder.start().client().run("COMMAND LIST");
        names.items().iter().map(|name| name.text().to_lowercase()).collect::<BTreeSet<_>>()
    });
    let listed: BTreeSet<_> = MISSING.iter().flat_map(|(names, _reason)| names.split(' ')).collect();
    let missing: BTreeSet<_> = theirs.difference(&ours).map(String::as_str).collect();
    let is_listed = |name: &str| listed.contains(name) || name.split_once('|').is_some_and(|it| listed.contains(it.0));

    let unlisted: Vec<_> = missing.iter().filter(|name| !is_listed(name)).collect();
    assert!(unlisted.is_empty(), "Redis has these commands, and the server lacks them: {unlisted:?}");
    let stale: Vec<_> = listed.difference(&missing).collect();
    assert!(stale.is_empty(), "these commands are listed, but not missing: {stale:?}");
}

#[test]
fn each_command_is_described_as_in_redis() {
    let (Some(subject), Some(redis), Some(valkey)) =
        (crate::subject(), Server::peer(Peer::Redis), Server::peer(Peer::Valkey))
    else {
        return;
    };
    let servers = [subject, redis, valkey].map(|builder| builder.start());
    let mut differences = Vec::new();
    for protocol in ["2", "3"] {
        let [subject, redis, valkey] = servers.each_ref().map(|server| {
            let mut client = server.client();
            client.call(["HELLO", protocol]);
            Table::read(&mut client)
        });
        assert!(subject.0.contains_key("get"));
        for (name, spec) in subject.0.iter().filter(|(_, spec)| scope::has_model(spec)) {
            let Some(model) = redis.0.get(name).or(valkey.0.get(name)) else {
                differences.push(format!("{name}: neither Redis nor Valkey has it"));
                continue;
            };
            for (index, field) in FIELDS.iter().enumerate() {
                let [ours, theirs] = [spec, model].map(|spec| without_notes(&spec.info[index]));
                if ours != theirs {
                    differences
                        .push(format!("{name}, {field}, in RESP{protocol}:\n  expected {theirs}\n  found    {ours}"));
                }
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

/// The notes on a key spec are prose, which each server writes for itself.
fn without_notes(value: &Value) -> Value {
    let notes = Value::bulk("notes");
    match value {
        Value::Map(pairs) => Value::Map(pairs.iter().filter(|(name, _)| *name != notes).cloned().collect()),
        Value::Array(items) if items.first() == Some(&notes) => Value::Array(items[2..].to_vec()),
        Value::Array(items) => Value::Array(items.iter().map(without_notes).collect()),
        Value::Set(items) => Value::Set(items.iter().map(without_notes).collect()),
        _ => value.clone(),
    }
}
