//! No token is good once its key has been in other hands.

use ochre_testkit::{Cluster, Peer, Server, wait_until};

use crate::ochre;

fn lease(server: &Server, key: &str) -> String {
    server.client().run(&format!("CACHE.GET {key}")).items()[2].text().into()
}

fn fill(server: &Server, key: &str, token: &str) -> i64 {
    server.client().run(&format!("CACHE.FILL {key} {token} VALUE v EX 100 JITTER 10")).integer()
}

#[test]
fn a_restart_and_a_change_of_role_void_tokens_and_redis_can_follow_fills() {
    let Some(redis) = Server::peer(Peer::Redis) else { return };
    let (mut server, other) = (ochre().args(["--appendonly", "yes"]).start(), redis.start());
    let token = lease(&server, "k");
    server.kill();
    server.restart(&[]);
    let newer = lease(&server, "k");
    assert_eq!(fill(&server, "k", &token), 0);

    server.client().run("CACHE.INVALIDATE held HOLDOFF 60000");
    server.client().run(&format!("REPLICAOF 127.0.0.1 {}", other.port()));
    wait_until(|| server.client().info("master_link_status") == "up");
    other.client().run("SET held v");
    wait_until(|| server.client().run("TTL held").integer() == -1);
    assert!(server.client().run("CACHE.GET k").text().starts_with("READONLY"));
    server.client().run("REPLICAOF NO ONE");
    assert_eq!(fill(&server, "k", &newer), 0);

    other.client().run(&format!("REPLICAOF 127.0.0.1 {}", server.port()));
    wait_until(|| other.client().info("master_link_status") == "up");
    assert_eq!(fill(&server, "k", &lease(&server, "k")), 1);
    ["CACHE.INVALIDATE h HOLDOFF 60000", "HSET h f v"].iter().for_each(|line| _ = server.client().run(line));
    let deadlines =
        |server: &Server| ["k", "h"].map(|key| server.client().run(&format!("PEXPIRETIME {key}")).integer());
    assert!(deadlines(&server).iter().all(|&deadline| deadline > 0));
    wait_until(|| deadlines(&other) == deadlines(&server));
}

#[test]
fn a_waiter_follows_a_slot_that_starts_to_move_key_by_key() {
    let cluster = Cluster::start(&[ochre(), ochre()], 2);
    lease(&cluster.nodes[0], "b");
    let mut waiter = cluster.nodes[0].client();
    waiter.send(["CACHE.GET", "b"]);
    wait_until(|| cluster.nodes[0].client().info("blocked_clients") == "1");
    cluster.ok(0, &format!("CLUSTER SETSLOT 3300 MIGRATING {}", cluster.ids[1]));
    assert!(waiter.read().text().starts_with("ASK 3300"));
}

#[test]
fn a_slot_that_moves_redirects_its_waiters_and_takes_no_token_along_or_back() {
    let mut cluster = Cluster::start(&[ochre(), ochre()], 2);
    let [moving, staying] = ["b", "c"].map(|key| lease(&cluster.nodes[0], key));
    let mut waiter = cluster.nodes[0].client();
    waiter.send(["CACHE.GET", "b"]);
    wait_until(|| cluster.nodes[0].client().info("blocked_clients") == "1");
    for (from, to) in [(0, 1), (1, 0)] {
        cluster.ok(from, &format!("CLUSTER MIGRATESLOTS SLOTSRANGE 3300 3300 NODE {}", cluster.ids[to]));
        wait_until(|| {
            [from, to].iter().all(|&node| {
                cluster
                    .run(node, "CLUSTER GETSLOTMIGRATIONS")
                    .items()
                    .first()
                    .is_some_and(|it| it.get("state").unwrap().text() == "success")
            })
        });
        cluster.wait_until_settled();
        assert_eq!(fill(&cluster.nodes[to], "b", &moving), 0);
    }
    assert!(waiter.read().text().starts_with("MOVED 3300"));
    assert_eq!(fill(&cluster.nodes[0], "c", &staying), 1);
}
