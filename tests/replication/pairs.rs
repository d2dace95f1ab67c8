//! Each pair of servers ends with equal data, whichever way the replica gets it.

use std::thread;

use ochre_testkit::workload::{self, REDIS_STREAM_WRITES, STREAM_WRITES, WRITES, forms};
use ochre_testkit::{Peer, Server, ServerBuilder, wait_until};

use crate::{attach, catch_up, figure, flood, is_ochre, ochre, peer, point, run, syncs};

const BLOOM_WRITES: &str = "BF.ADD bloom $w; BF.MADD bloom $t $t; BF.RESERVE other 0.01 $t; BF.INSERT other ITEMS $t";
const SCRIPTS: &str = "EVAL redis.call('INCR',KEYS[1])redis.call('SADD',KEYS[2],math.random(9)) 2 counter $e";
const LIBRARY: &str = "#!lua name=library\nredis.register_function('one', function() return 1 end)";

#[test]
fn ochre_follows_ochre() {
    check(Some(ochre()), Some(ochre()), &[REDIS_STREAM_WRITES, BLOOM_WRITES]);
}

#[test]
fn ochre_follows_redis() {
    check(peer(Peer::Redis), Some(ochre()), &[REDIS_STREAM_WRITES]);
}

#[test]
fn redis_follows_ochre() {
    check(Some(ochre()), peer(Peer::Redis), &[REDIS_STREAM_WRITES]);
}

#[test]
fn ochre_follows_valkey() {
    check(peer(Peer::Valkey), Some(ochre()), &[]);
}

#[test]
fn valkey_follows_ochre() {
    check(Some(ochre()), peer(Peer::Valkey), &[]);
}

fn check(primary: Option<ServerBuilder>, replica: Option<ServerBuilder>, own_writes: &[&str]) {
    let (Some(primary), Some(replica)) = (primary, replica) else { return };
    let (primary, witness, mut replica) = (primary.start(), primary.start(), replica.start());
    let lists = [&[WRITES, STREAM_WRITES, SCRIPTS], own_writes].concat();
    // A replica has its own parameters, and nothing depends on this one but where an approximate trim stops.
    let writes = Vec::from_iter(lists.into_iter().flat_map(forms).filter(|form| !form.starts_with("CONFIG")));
    let mut seeds = 1..;
    let mut work = |steps| workload::run(&primary, &writes, seeds.next().unwrap(), steps);

    work(1000);
    assert!(!primary.client().call(["FUNCTION", "LOAD", LIBRARY]).is_error());
    run(&primary, "HSETEX lasting EX 9999 FIELDS 1 f v");
    run(&replica, "SET leftover 1");
    point(&replica, &primary);
    workload::run(&primary, &forms(WRITES), 0, 300);
    compare(&replica, &primary, None, "a full sync");
    // Some changes to groups do not reach a peer's own replicas either. One of those shows what its stream amounts to.
    let witness = Some(&witness).filter(|_| !is_ochre(&primary)).inspect(|witness| attach(witness, &replica));
    assert_eq!(run(&replica, "FUNCTION LIST").items().len(), 1);
    let [full_syncs, partial_syncs, _] = syncs(&primary);

    for round in 0..3 {
        work(700);
        compare(&replica, &primary, witness, &format!("round {round} of live writes"));
    }
    assert_eq!(syncs(&primary)[..2], [full_syncs, partial_syncs]);

    replica.signal("STOP");
    assert_eq!(run(&primary, "CLIENT KILL TYPE replica").integer(), 1);
    work(300);
    replica.signal("CONT");
    compare(&replica, &primary, witness, "a partial resync");
    assert_eq!(syncs(&primary)[..2], [full_syncs, partial_syncs + 1]);

    replica.signal("STOP");
    run(&primary, "CLIENT KILL TYPE replica; CONFIG SET repl-backlog-size 16kb");
    flood(&primary, 1024);
    work(300);
    replica.signal("CONT");
    compare(&replica, &primary, None, "an overflowed backlog");
    assert!(syncs(&primary)[0] > full_syncs);
    assert_eq!(figure(&replica, "unexpected_error_replies"), 0);
    assert!(figure(&primary, "expired_keys") > 0);
}

#[track_caller]
fn compare(replica: &Server, primary: &Server, witness: Option<&Server>, after: &str) {
    // The longest of the short deadlines is a second.
    thread::sleep(std::time::Duration::from_millis(1050));
    let contents = |server: &Server| {
        let mut client = server.client();
        workload::contents(|line| match client.run(line) {
            reply if reply.as_bytes() == Some(b"MBbloom--") => ochre_testkit::Value::bulk("none"),
            reply => reply,
        })
    };
    // Reading makes the primary delete what has expired.
    let expected = contents(primary);
    catch_up(replica, primary);
    let found = contents(replica);
    let witnessed = witness.inspect(|witness| catch_up(witness, replica)).map(contents);
    assert!(expected.len() > 5);
    for key in expected.keys().chain(found.keys()) {
        let is_group_matter = found.get(key).is_some_and(|it| it.starts_with("+stream"))
            && witnessed.as_ref().is_some_and(|it| it.get(key) == found.get(key));
        assert!(
            is_group_matter || found.get(key) == expected.get(key),
            "{key:?} after {after}:\n{:?}\n{:?}",
            found.get(key),
            expected.get(key)
        );
    }
    let sizes = |server: &Server| [0, 1, 2].map(|db| run(server, &format!("SELECT {db}; DBSIZE")));
    wait_until(|| sizes(replica) == sizes(primary));
    // That covers the Bloom filters, which only ochre has.
    if is_ochre(primary) && is_ochre(replica) {
        assert_eq!(run(replica, "DEBUG DIGEST"), run(primary, "DEBUG DIGEST"), "after {after}");
    }
}
