//! Moving whole slots atomically, and single keys with MIGRATE.

use ochre_testkit::workload::{self, STREAM_WRITES, WRITES, fill, forms};
use ochre_testkit::{Cluster, Value, free_port, wait_until};

use crate::load::Writers;
use crate::{ochre, redis, times};

/// That of the tag `{b}`, which the first of two or three primaries has.
const SLOT: u16 = 3300;

#[track_caller]
fn start(cluster: &Cluster, from: usize, to: usize, ranges: &str) {
    cluster.ok(from, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE {ranges} NODE {}", cluster.ids[to]));
}

/// A field of a node's latest move.
fn latest(cluster: &Cluster, node: usize, field: &str) -> String {
    let moves = cluster.run(node, "CLUSTER GETSLOTMIGRATIONS");
    moves.items().first().map(|it| it.get(field).unwrap().text().to_owned()).unwrap_or_default()
}

/// The final state, and the reason for it.
#[track_caller]
fn outcome(cluster: &Cluster, node: usize) -> String {
    wait_until(|| ["success", "failed", "cancelled"].contains(&&*latest(cluster, node, "state")));
    format!("{} {}", latest(cluster, node, "state"), latest(cluster, node, "message")).trim().into()
}

fn keys(cluster: &Cluster, node: usize) -> i64 {
    cluster.run(node, "DBSIZE").integer()
}

#[test]
fn slots_move_there_and_back_under_writers_and_reach_the_replicas_and_the_log() {
    let mut cluster = Cluster::start(&times(4, &ochre().args(["--appendonly", "yes"])), 2);
    let writers = Writers::start(&cluster);
    for (from, to, ranges) in [(0, 1, "0 3000 4000 4000"), (1, 0, "2000 3000 9000 12000"), (0, 1, "2000 2500")] {
        start(&cluster, from, to, ranges);
        assert_eq!([outcome(&cluster, from), outcome(&cluster, to)], ["success"; 2]);
        writers.wait_for_writes(200);
        cluster.wait_until_settled();
    }
    assert_eq!(cluster.line(0, 0).unwrap()[8..], ["2501-3999", "4001-8191", "9000-12000"]);
    let total = writers.check(&cluster);
    wait_until(|| keys(&cluster, 0) + keys(&cluster, 1) == total);
    let digest = |cluster: &Cluster, node| (keys(cluster, node), cluster.run(node, "CLUSTER COUNTKEYSINSLOT 4000"));
    wait_until(|| [0, 1].iter().all(|&node| digest(&cluster, node) == digest(&cluster, node + 2)));

    let before = digest(&cluster, 1);
    cluster.nodes[1].kill();
    cluster.nodes[1].restart(&[]);
    assert_eq!(digest(&cluster, 1), before);
}

#[test]
fn every_type_arrives_as_it_is_though_it_changes_during_the_move() {
    let (cluster, twin) = (Cluster::start(&times(2, &ochre()), 2), ochre().start());
    let (mut client, mut twin_client, mut rng) = (cluster.client(), twin.client(), fastrand::Rng::with_seed(1));
    // The twin gets the same commands, so none may depend on time or chance.
    let is_certain = |form: &&str| {
        !["SPOP", "SELECT", "SORT", "CONFIG", "CLAIM", " DB ", "MOVE $k", " * ", "EX 1", "SETEX $s", "PX ", "PEXPIRE"]
            .iter()
            .any(|it| form.contains(it))
    };
    let all = Vec::from_iter([WRITES, STREAM_WRITES].into_iter().flat_map(forms).filter(is_certain));
    let mut write = |steps| {
        for _ in 0..steps {
            let form = *rng.choice(&all).unwrap();
            let is_key =
                |blank: &str| blank.len() == 2 && "$s$h$l$e$z$k$b$p$x".contains(blank) && blank.starts_with('$');
            let is_place = |blank: &str| blank == "$g" && form.starts_with("GEO");
            let words = form.split(' ').map(|blank| {
                let word = fill(blank, &mut rng);
                if is_key(blank) || is_place(blank) { format!("{{b}}{word}") } else { word }
            });
            let line = Vec::from_iter(words).join(" ");
            assert_eq!(client.run(&line).is_error(), twin_client.run(&line).is_error(), "{line}");
        }
    };
    write(1500);
    let big =
        Vec::from_iter(["SADD".into(), "{b}big".into()].into_iter().chain((0..50_000).map(|n: u32| format!("m{n}"))));
    for server in [&cluster.nodes[0], &twin] {
        let lasting = ["SET {b}lasting v PXAT 9000000000000", "HSETEX {b}fields PXAT 9000000000000 FIELDS 1 f v"];
        assert!(!server.client().call(&big).is_error() && lasting.iter().all(|it| !server.client().run(it).is_error()));
    }
    cluster.ok(0, "CONFIG SET rdb-key-save-delay 10000");
    start(&cluster, 0, 1, &format!("{SLOT} {SLOT}"));
    while latest(&cluster, 0, "state") != "success" {
        assert_ne!(latest(&cluster, 0, "state"), "failed");
        write(50);
    }

    let contents = |server: &ochre_testkit::Server| {
        let mut client = server.client();
        let mut is_first = false;
        workload::contents(|line| match line.strip_prefix("SELECT ") {
            Some(db) => Value::Integer(std::mem::replace(&mut is_first, db == "0").into()),
            None if is_first => client.run(line),
            None => Value::Array(Vec::new()),
        })
    };
    let (found, expected) = (contents(&cluster.nodes[1]), contents(&twin));
    assert!(expected.len() > 20);
    for key in expected.keys().chain(found.keys()) {
        assert!(
            found.get(key) == expected.get(key),
            "{key:?}: {:.300}",
            format!("{:?}", (found.get(key), expected.get(key)))
        );
    }
    assert_eq!(cluster.run(0, "KEYS *"), Value::Array(Vec::new()));
}

#[test]
fn a_move_that_is_cancelled_or_fails_leaves_all_with_the_source() {
    let mut cluster = Cluster::start(&times(2, &ochre().args(["--enable-debug-command", "yes"])), 2);
    let fill = "EVAL for~n=1,300~do~redis.call('SET','{b}'..n,string.rep('x',50000))~end 0".split(' ');
    assert!(!cluster.nodes[0].client().call(fill.map(|word| word.replace('~', " "))).is_error());
    let check = |cluster: &Cluster, expected: &str| {
        let found = outcome(cluster, 0);
        assert!(found.starts_with(expected), "{found}");
        wait_until(|| keys(cluster, 1) == 0 && latest(cluster, 1, "state") != "receiving");
        assert_eq!((keys(cluster, 0), cluster.run(0, "STRLEN {b}300").integer()), (300, 50_000));
        assert!(cluster.run(1, "GET {b}1").text().starts_with("MOVED"));
    };
    let stall = |cluster: &Cluster| {
        cluster.ok(0, "CONFIG SET rdb-key-save-delay 100000000");
        start(cluster, 0, 1, "0 5000");
        wait_until(|| latest(cluster, 0, "state") == "snapshot");
    };

    stall(&cluster);
    assert!(
        cluster
            .run(0, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE 5000 5001 NODE {}", cluster.ids[1]))
            .text()
            .contains("already migrating slot 5000")
    );
    let back = cluster.run(1, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE 9000 9000 NODE {}", cluster.ids[0]));
    assert!(back.text().contains("one direction at a time"));
    cluster.ok(0, "CLUSTER CANCELSLOTMIGRATIONS");
    check(&cluster, "cancelled");

    for (disturb, cause) in [
        ("CANCELSLOTMIGRATIONS".into(), "cancelled"),
        (format!("SETSLOT 9 IMPORTING {}", cluster.ids[0]), "key by key"),
    ] {
        cluster.ok(0, "CONFIG SET rdb-key-save-delay 2000");
        start(&cluster, 0, 1, "0 5000");
        wait_until(|| latest(&cluster, 1, "state") == "receiving");
        cluster.ok(1, &format!("CLUSTER {disturb}"));
        check(&cluster, "failed");
        assert!(latest(&cluster, 1, "message").contains(cause));
    }
    cluster.ok(1, "CLUSTER SETSLOT 9 STABLE");

    cluster.ok(0, "CONFIG SET rdb-key-save-delay 0");
    let used: u64 = cluster.nodes[1].client().info("used_memory").parse().unwrap();
    cluster.ok(1, &format!("CONFIG SET maxmemory {}", used + (4 << 20)));
    for policy in ["noeviction", "allkeys-lru"] {
        cluster.ok(1, &format!("CONFIG SET maxmemory-policy {policy}"));
        start(&cluster, 0, 1, "0 5000");
        check(&cluster, "failed");
        assert!(latest(&cluster, 1, "message").starts_with("OOM"));
    }
    cluster.ok(1, "CONFIG SET maxmemory 0");

    // The commit cannot be in time for a pause of no length.
    cluster.ok(0, "CONFIG SET cluster-slot-migration-write-pause-timeout 0");
    start(&cluster, 0, 1, "0 5000");
    check(&cluster, "failed");

    cluster.ok(0, "CONFIG SET cluster-slot-migration-write-pause-timeout 10000 rdb-key-save-delay 5000");
    for disturb in ["FLUSHALL", "SHUTDOWN NOSAVE"] {
        start(&cluster, 0, 1, "0 5000");
        wait_until(|| latest(&cluster, 1, "state") == "receiving");
        if cluster.nodes[1].client().try_call(disturb.split(' ')).is_err() {
            cluster.nodes[1].restart(&[]);
            cluster.wait_until_settled();
        }
        check(&cluster, "failed");
    }
    cluster.ok(0, "CONFIG SET rdb-key-save-delay 0");
    start(&cluster, 0, 1, "0 5000");
    assert_eq!((outcome(&cluster, 0), keys(&cluster, 1)), ("success".into(), 300));
}

#[test]
fn an_importer_has_no_more_rights_than_its_user_and_stays_in_its_slots() {
    let cluster = Cluster::start(&times(2, &ochre()), 2);
    cluster.ok(1, "ACL SETUSER app on nopass ~{b}app:* +@all");
    cluster.ok(1, "SET a kept");
    for (line, refusal) in
        [("SET {b}other 1", "NOPERM"), ("FLUSHALL", "ERR"), ("DEL a", "ERR"), ("EVAL return 1 {b}app:1", "ERR")]
    {
        wait_until(|| latest(&cluster, 1, "state") != "receiving");
        let mut client = cluster.nodes[1].client();
        for line in ["AUTH app any", &format!("CLUSTER IMPORTSLOTS BEGIN name {} {SLOT} {SLOT}", cluster.ids[0])] {
            assert_eq!(client.run(line).text(), "OK");
        }
        assert!(client.run(line).text().starts_with(refusal), "{line}");
    }
    assert_eq!(cluster.run(1, "GET a").text(), "kept");
}

#[test]
fn a_move_is_refused_with_its_cause() {
    let Some(redis) = redis() else { return };
    let cluster = Cluster::start(&[ochre(), ochre(), redis], 3);
    for (ranges, node, cause) in [
        ("5 4", 1, "Start slot number 5 is greater"),
        ("0 16384", 1, "out of range slot"),
        ("1 5 5 9", 1, "overlaps"),
        ("5000 6000", 1, "not served by myself"),
        ("1 1", 0, "already served by myself"),
    ] {
        let reply = cluster.run(0, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE {ranges} NODE {}", cluster.ids[node]));
        assert!(reply.text().contains(cause), "{reply}");
    }
    assert!(cluster.run(0, "CLUSTER CANCELSLOTMIGRATIONS").is_error());
    start(&cluster, 0, 2, "1 1");
    assert!(outcome(&cluster, 0).starts_with("failed the target answers: ERR unknown subcommand 'IMPORTSLOTS'"));
}

#[test]
fn migrate_answers_as_in_redis_and_moves_keys_to_it() {
    let Some(redis) = redis() else { return };
    let script = "MSET a 1 b 2 c 3; PEXPIRE a 9000000; $ a 0 9000; $ a 0 9000 AUTH wrong; $ none 0 9000; $ a x 9000
        $ a 0 9000 KEYS a; $ a 0 9000 AUTH2 default; $ b 0 9000 COPY AUTH secret; $ ~ 0 9000 AUTH2 default secret KEYS a b none
        KEYS [ab]; $ b 0 9000 REPLACE AUTH secret; $ c 3 9000 AUTH secret; DBSIZE; SET d 4; MIGRATE 127.0.0.1 % d 0 9000; DBSIZE";
    let [ours, theirs] = [ochre(), redis.clone()].map(|source| {
        let (source, target) = (source.start(), redis.clone().args(["--requirepass", "secret"]).start());
        let (mut client, start) = (source.client(), format!("MIGRATE 127.0.0.1 {}", target.port()));
        let lines =
            forms(script).into_iter().map(|line| line.replace('$', &start).replace('%', &free_port().to_string()));
        let replies = Vec::from_iter(lines.map(|line| client.call(line.split(' ').map(|word| word.trim_matches('~')))));
        let arrived = ["AUTH secret", "MGET a b c", "EXPIRE a 8000 LT", "EXPIRE b 8000 XX", "SELECT 3", "GET c"];
        (replies, target.client().pipeline(arrived.map(|line| line.split(' '))))
    });
    assert_eq!(ours, theirs);
}
