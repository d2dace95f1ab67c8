//! Limits on memory and on idle connections.

use ochre_testkit::wait_until;

use crate::{Connection, ochre};

const OOM: &str = "OOM command not allowed when used memory > 'maxmemory'.";

#[test]
fn writes_are_refused_at_maxmemory_until_there_is_room_again() {
    let server = ochre().start();
    let mut client = server.client();
    let limit = client.figure("used_memory") + (8 << 20);
    client.ok(&format!("CONFIG SET maxmemory {limit}"));
    let (value, mut stored) = ("v".repeat(128 << 10), 0);
    wait_until(|| {
        let reply = client.call(["SET", &format!("key{stored}"), &value]);
        stored += i64::from(reply.text() == "OK");
        reply.text() == OOM
    });
    assert!(stored > 30, "only {stored} values fitted");
    assert_eq!(client.run("DBSIZE").integer(), stored);

    client.ok("CONFIG SET maxmemory 1");
    assert_eq!(client.run("RPUSH list element").text(), OOM);
    assert!(client.run("GET key0").text() == value);
    assert_eq!(client.run("DEL key0").integer(), 1);
    client.ok(&format!("CONFIG SET maxmemory {limit}"));
    client.ok("FLUSHALL");
    wait_until(|| client.run("SET key value").text() == "OK");
}

#[test]
fn timeout_closes_idle_clients_but_not_those_who_wait_for_something() {
    let server = ochre().start();
    let [mut blocked, mut subscriber, mut idle] = [(); 3].map(|()| server.client());
    blocked.send(["BLPOP", "queue", "0"]);
    subscriber.run("SUBSCRIBE news");
    wait_until(|| idle.figure("blocked_clients") == 1 && idle.figure("pubsub_clients") == 1);
    idle.ok("CONFIG SET timeout 1");
    assert_eq!(idle.read_until_closed(), b"");
    let replies = server.client().pipeline([["RPUSH", "queue", "job"], ["PUBLISH", "news", "item"]]);
    assert_eq!(format!("{replies:?}"), "[:1, :1]");
    assert_eq!(blocked.read().to_string(), r#"["queue", "job"]"#);
}
