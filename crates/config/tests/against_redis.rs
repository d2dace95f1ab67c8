//! The table, held against the real Redis.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use ochre_config::{Config, load};
use ochre_testkit::{Client, Peer, Server, Value};

const HIDDEN: &str = "aof-disable-auto-gc cluster-ping-interval cluster-slot-migration-max-archived-tasks \
    cluster-slot-migration-sync-buffer-drain-timeout key-load-delay lazyexpire-nested-arbitrary-keys \
    loading-process-events-interval-bytes lua-enable-deprecated-api prefetch-batch-max-size rdb-key-save-delay \
    repl-rdb-channel use-exit-on-panic watchdog-period";

/// Redis would act on these, or judge them by what its machine and its build allow.
const ACTED_ON: &str = "activedefrag appendonly bind locale-collate maxclients oom-score-adj port tls-port \
    tls-cluster tls-replication watchdog-period";

/// Redis checks these further, for features that ochre lacks.
const CHECKED_FURTHER: &str = "array-slice-size array-sparse-kmax array-sparse-kmin cluster-slot-stats-enabled \
    key-memory-histograms proc-title-template";

/// ochre's own, and those of the Bloom module, which this build of Redis lacks.
const UNKNOWN: &str = "workers huge-pages script-memory-limit rdb-dialect rdb-keep cache-policy cache-max-memory \
    bf-error-rate bf-expansion-factor bf-initial-size http-port http-bind http-hosts \
    consistency raft-peers raft-group raft-election-timeout raft-log-size \
    origin origin-map origin-timeout origin-absence-ttl origin-flush-interval origin-max-pending";

fn is_in(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn listed(client: &mut Client, pattern: &str) -> BTreeMap<String, String> {
    let reply = client.call(["CONFIG", "GET", pattern]);
    reply.pairs().into_iter().map(|(name, value)| (name.text().into(), value.text().into())).collect()
}

/// Compares every listed parameter but those that depend on how the test started the server.
#[track_caller]
fn assert_same_values(config: &Config, client: &mut Client) {
    let mut theirs = listed(client, "*");
    for (name, value) in config.get_all().filter(|&(name, _)| !is_in(UNKNOWN, name)) {
        let theirs = theirs.remove(name).unwrap_or_else(|| panic!("Redis does not list {name}"));
        assert!(is_in("bind dir port", name) || value == theirs.as_bytes(), "{name}: Redis has {theirs:?}");
    }
    assert_eq!(theirs, BTreeMap::new());
}

/// Sends the pairs to both, and compares the outcome.
fn set_both(config: &mut Config, client: &mut Client, words: &[&str]) {
    let theirs = client.call(["CONFIG", "SET"].iter().chain(words));
    let pairs: Vec<_> = words.chunks(2).map(|pair| (pair[0].as_bytes(), pair[1].as_bytes())).collect();
    match config.with_changes(&pairs, false) {
        Ok((changed, _)) => {
            assert_eq!(theirs.text(), "OK", "{words:?}");
            *config = changed;
            let (name, value) = config.get(pairs[0].0).unwrap();
            assert_eq!(String::from_utf8(value).unwrap(), listed(client, name)[name], "{words:?}");
        }
        Err(error) if error.message().ends_with(b", allkeys-adaptive") => {
            assert_eq!(format!("{}, allkeys-adaptive", &theirs.text()["ERR ".len()..]).as_bytes(), error.message());
        }
        Err(error) if error.message().windows(9).any(|part| part == b") - ochre") => {
            assert_eq!(theirs.text(), "OK", "{words:?}");
            client.call([&b"CONFIG"[..], b"SET", pairs[0].0, &config.get(pairs[0].0).unwrap().1]);
        }
        Err(error) => assert_eq!(Value::Error([&b"ERR "[..], &error.message()].concat()), theirs, "{words:?}"),
    }
}

#[test]
fn names_and_defaults_are_the_same() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let server = redis.config("").start();
    let (config, mut client) = (Config::default(), server.client());
    assert_same_values(&config, &mut client);
    for name in HIDDEN.split(' ') {
        assert_eq!(config.get(name.as_bytes()), Some((name, listed(&mut client, name)[name].clone().into())));
    }
}

#[test]
fn every_parameter_takes_and_refuses_the_same_values() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let server = redis.config("").start();
    let (mut config, mut client) = (Config::default(), server.client());
    let values = "|x y|YES|no|0|1|2|-1|-2|01|+1|101|1001|65536|3k|3KB|2gb|1.5m|50%|101%|2147483648|-2147483649";
    let names = Config::default().get_all().map(|(name, _)| name).chain(HIDDEN.split(' ')).collect::<Vec<_>>();
    for name in names.into_iter().filter(|name| !is_in(ACTED_ON, name) && !is_in(CHECKED_FURTHER, name)) {
        if !is_in(UNKNOWN, name) {
            let default = String::from_utf8(config.get(name.as_bytes()).unwrap().1).unwrap();
            for value in values.split('|').chain([&default[..]]) {
                set_both(&mut config, &mut client, &[name, value]);
            }
        }
    }
}

#[test]
fn lists_and_several_pairs_behave_the_same() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let server = redis.config("").start();
    let (mut config, mut client) = (Config::default(), server.client());
    for (name, values) in [
        ("save", "1000 2 3000 0|1000 2  3 4|0 1|1 -1|1000 2 |+1000 02"),
        ("client-output-buffer-limit", "REPLICA 1k 1kb 3 pubsub 0 0 0|master 0 0 0|normal x 0 0|normal 0 0 -1"),
        ("notify-keyspace-events", "KEA|g$lshzxetd|g$lshzxetdam|VITSacondmtEKexzhsl$"),
        ("oom-score-adj-values", "3 2 1|1 2 3000|a b c"),
        ("latency-tracking-info-percentiles", "1.50 2e1|99.9999999|nan"),
        ("shutdown-on-sigint", "force NOW|save nosave|default now"),
        ("cluster-announce-ip", "::1|10.0.0.1|a_b|a-name-that-is-much-longer-than-any-address-could-be"),
        ("cluster-announce-human-nodename", "a_b.c-d|a:b|a/b"),
        ("maxmemory", "18446744073709551615|0"),
    ] {
        values.split('|').for_each(|value| set_both(&mut config, &mut client, &[name, value]));
    }
    for words in [
        "hz 20 timeout 5",
        "hz 30 timeout x",
        "hz 1 HZ 2",
        "hz x nonsense 1",
        "Databases 1 nonsense 1",
        "SLAVE-priority x",
        "slave-priority 1 replica-priority 2",
        "include x",
        "vm-enabled no",
    ] {
        set_both(&mut config, &mut client, &words.split(' ').collect::<Vec<_>>());
    }
    assert_same_values(&config, &mut client);
}

#[test]
fn the_stock_file_loads_the_same_before_and_after_each_server_rewrites_it() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let stock = fs::read_to_string(Peer::Redis.program("server").with_file_name("../etc/redis.conf")).unwrap();
    // The package points these two into its own prefix.
    let lines = stock.split_inclusive('\n').filter(|line| !line.starts_with("dir ") && !line.starts_with("pidfile "));
    let server = redis.clone().config(lines.collect::<String>()).start();
    let mut client = server.client();
    let load_file = || load([OsString::from(server.config_path())]).unwrap().config;
    assert_same_values(&load_file(), &mut client);

    for password in ["", "it's \"odd\"\n"] {
        assert_eq!(client.call(["CONFIG", "SET", "requirepass", password, "maxmemory", "3gb"]).text(), "OK");
        assert_eq!(client.run("CONFIG REWRITE").text(), "OK");
        assert_same_values(&load_file(), &mut client);
    }

    let changes: [(&[u8], &[u8]); 3] =
        [(b"requirepass", b"'\\ \"\t"), (b"save", b"700 1 800 2"), (b"client-output-buffer-limit", b"normal 1g 1m 1")];
    let (mut config, _) = load_file().with_changes(&changes, false).unwrap();
    // Redis has added a line for the default user, which the engine would find outdated.
    config.users.clear();
    ochre_config::rewrite(&config, &server.config_path()).unwrap();
    let second = redis.config(fs::read(server.config_path()).unwrap()).start();
    let mut client = second.client();
    assert_eq!(client.call([b"AUTH", changes[0].1]).text(), "OK");
    assert_same_values(&config, &mut client);
}
