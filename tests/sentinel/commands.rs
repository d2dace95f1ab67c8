//! Our sentinel's replies beside those of Redis's.

use std::collections::BTreeSet;

use ochre_testkit::{Client, Deployment, Server, Value, wait_until};

use crate::{LOOPBACK, ochre, ok, redis, three};

/// `@` is the primary's port, and `_` an empty word.
const REQUESTS: &str = "
    ROLE; PING; PING a; QUIT; RESET; GET k; MULTI; CONFIG GET port; CLIENT NO-TOUCH on; CLIENT SETNAME a; CLIENT GETNAME
    PUBLISH a b; PUBLISH __sentinel__:hello x; PUBLISH __SENTINEL__:hello x; ACL WHOAMI; COMMAND COUNT; INFO keyspace
    SENTINEL; SENTINEL x; SENTINEL MYID x; SENTINEL HELP x; SENTINEL MASTERS; SENTINEL master m; SENTINEL MASTER M
    SENTINEL REPLICAS m; SENTINEL SLAVES m; SENTINEL REPLICAS x; SENTINEL SENTINELS m; SENTINEL SENTINELS x
    SENTINEL GET-MASTER-ADDR-BY-NAME m; SENTINEL GET-MASTER-ADDR-BY-NAME x; SENTINEL CKQUORUM m; SENTINEL CKQUORUM x
    SENTINEL FAILOVER m; SENTINEL FAILOVER x; SENTINEL REMOVE x; SENTINEL RESET x*; SENTINEL INFO-CACHE x
    SENTINEL INFO-CACHE; SENTINEL PENDING-SCRIPTS; SENTINEL FLUSHCONFIG; INFO sentinel
    SENTINEL IS-MASTER-DOWN-BY-ADDR a b 0 *; SENTINEL IS-MASTER-DOWN-BY-ADDR a 1 b *
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 99999999 -5 abc; SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 @ 9 *
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 @ 5 abc; SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 @ 5 def
    SENTINEL IS-MASTER-DOWN-BY-ADDR 127.0.0.1 @ 4 def
    SENTINEL MONITOR m 127.0.0.1 @ 1; SENTINEL MONITOR n 127.0.0.1 @ 0; SENTINEL MONITOR n 127.0.0.1 x x
    SENTINEL MONITOR n 127.0.0.1 x 1; SENTINEL MONITOR n 127.0.0.1 70000 1; SENTINEL MONITOR n localhost @ 1
    SENTINEL MONITOR n 127.0.0.1 @ 1; SENTINEL GET-MASTER-ADDR-BY-NAME n; SENTINEL RESET n; SENTINEL REMOVE n; ROLE
    SENTINEL SET x a b; SENTINEL SET m a b; SENTINEL SET m quorum; SENTINEL SET m quorum 2 quorum
    SENTINEL SET m quorum 0; SENTINEL SET m QUORUM x; SENTINEL SET m down-after-milliseconds 0
    SENTINEL SET m failover-timeout -1; SENTINEL SET m parallel-syncs 0; SENTINEL SET m master-reboot-down-after-period -1
    SENTINEL SET m notification-script /x; SENTINEL SET m client-reconfig-script _; SENTINEL SET m rename-command a b
    SENTINEL SET m rename-command a _; SENTINEL SET m quorum 3 rename-command a; SENTINEL CKQUORUM m
    SENTINEL SET m parallel-syncs 4 failover-timeout 77000 down-after-milliseconds 66000 quorum 2; SENTINEL MASTERS
    SENTINEL CONFIG x y; SENTINEL CONFIG GET; SENTINEL CONFIG GET *; SENTINEL CONFIG SET a; SENTINEL CONFIG SET a b
    SENTINEL CONFIG SET announce-port x; SENTINEL CONFIG SET announce-port 70000; SENTINEL CONFIG SET announce-port 0 x
    SENTINEL CONFIG SET announce-port 0 announce-ip; SENTINEL CONFIG SET announce-port 0 ANNOUNCE-PORT 0
    SENTINEL CONFIG SET resolve-hostnames x; SENTINEL CONFIG SET sentinel-user u loglevel x; SENTINEL CONFIG GET *user
    SENTINEL CONFIG SET loglevel VERBOSE announce-ip 127.0.0.1; SENTINEL CONFIG GET sentinel-* LOGLEVEL *-ip announce-ip x
    SENTINEL DEBUG; SENTINEL DEBUG x; SENTINEL DEBUG x 1; SENTINEL DEBUG info-period; SENTINEL DEBUG info-period 0
    SENTINEL DEBUG ask-period 999 TILT-PERIOD 7; SENTINEL DEBUG
    SENTINEL SIMULATE-FAILURE; SENTINEL SIMULATE-FAILURE x; SENTINEL SIMULATE-FAILURE crash-after-promotion; INFO sentinel
    SENTINEL SIMULATE-FAILURE help; ACL SETUSER u on nopass +sentinel|masters +role; ACL DRYRUN u SENTINEL MASTERS
    ACL DRYRUN u SENTINEL MYID; ACL DRYRUN u ROLE";

/// Fields whose values are ages, or belong to the one sentinel.
const VARYING: &str = "link-pending-commands last-ping-sent last-ok-ping-reply last-ping-reply info-refresh \
                       role-reported-time last-hello-message slave-repl-offset id";

#[test]
fn replies_are_those_of_redis_in_both_protocols() {
    let Some(redis) = redis() else { return };
    let nodes = [redis.clone(), redis.clone().args(["--replica-priority", "0"])];
    let deployment = Deployment::start(&nodes, &[ochre(), redis], LOOPBACK, "");
    let mut clients = [0, 1].map(|index| deployment.sentinels[index].client());
    // Each describes the other.
    let own = [0, 1].map(|index| {
        [clients[index].run("SENTINEL MYID"), Value::bulk(deployment.sentinels[index].port().to_string())]
    });
    // A stall of the machine must not show in INFO.
    clients.iter_mut().for_each(|client| ok(client, "SENTINEL DEBUG tilt-trigger 3600000 tilt-period 1"));
    let port = deployment.nodes[0].port().to_string();
    for version in ["HELLO 2", "HELLO 3"] {
        for request in [version].into_iter().chain(REQUESTS.split([';', '\n']).filter(|it| !it.trim().is_empty())) {
            let request = request.replace('@', &port);
            let words = Vec::from_iter(request.split_whitespace().map(|word| if word == "_" { "" } else { word }));
            let [ours, theirs] = [0, 1].map(|index| steady(clients[index].call(&words), &own[1 - index]));
            assert_eq!(ours, theirs, "{request}");
        }
    }
    // The order of commands is that of a hash table in Redis.
    let [ours, theirs] = clients.each_mut().map(|client| {
        let names = client.run("COMMAND LIST").items().to_vec();
        let facts = |name: &Value| client.call(["COMMAND", "INFO", name.text()]).items()[0].items()[..7].to_vec();
        let facts = BTreeSet::from_iter(names.iter().map(facts));
        (facts, BTreeSet::from_iter(client.run("ACL CAT admin").items().to_vec()), sections(client))
    });
    assert_eq!(Vec::from_iter(ours.0.symmetric_difference(&theirs.0)), [] as [&Vec<Value>; 0]);
    assert_eq!(ours, theirs);
    assert_eq!(clients[0].info("redis_mode"), "sentinel");
    let cache = clients[0].run("SENTINEL INFO-CACHE m");
    let roles = cache.items()[1].items().iter().map(|node| node.items()[1].info_field("role"));
    assert_eq!(Vec::from_iter(roles), [Some("master"), Some("slave")]);
}

#[test]
fn a_server_has_no_sentinel_command() {
    let server = ochre().start();
    assert!(server.client().run("SENTINEL MASTERS").text().starts_with("ERR unknown command 'SENTINEL'"));
}

#[test]
fn a_reset_forgets_the_dead_and_finds_the_living_again() {
    let mut deployment = Deployment::start(&three(&ochre()), &three(&ochre()), LOOPBACK, "");
    // They keep their ports until the end.
    let mut dead = [deployment.nodes.remove(2), deployment.sentinels.remove(2)];
    dead.iter_mut().for_each(Server::kill);
    let mut client = deployment.sentinels[0].client();
    wait_until(|| deployment.nodes[0].client().info("connected_slaves") == "1");
    assert_eq!(client.run("SENTINEL RESET *").integer(), 1);
    wait_until(|| client.info("master0").ends_with("slaves=1,sentinels=2"));
    drop(deployment);
}

fn sections(client: &mut Client) -> Vec<String> {
    client.run("INFO everything").text().lines().filter(|line| line.starts_with('#')).map(String::from).collect()
}

/// Blanks what may differ.
fn steady(value: Value, other_sentinel: &[Value; 2]) -> Value {
    let blank = |name: Option<&Value>, value: Value| match name.and_then(Value::as_bytes) {
        Some(name) if VARYING.split(' ').any(|varying| varying.as_bytes() == name) => Value::Null,
        _ => steady(value, other_sentinel),
    };
    match value {
        Value::Map(pairs) => {
            Value::Map(pairs.into_iter().map(|(name, it)| (name.clone(), blank(Some(&name), it))).collect())
        }
        Value::Array(items) => {
            let before = |index: usize| index.checked_sub(1).map(|index| &items[index]);
            Value::Array(items.iter().enumerate().map(|(index, it)| blank(before(index), it.clone())).collect())
        }
        Value::Bulk(text) if text.windows(4).any(|word| word == b"tilt") => {
            let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"sentinel_total_tilt:"));
            Value::Bulk(Vec::from_iter(lines).join(&b'\n'))
        }
        value if other_sentinel.contains(&value) => Value::Null,
        value => value,
    }
}
