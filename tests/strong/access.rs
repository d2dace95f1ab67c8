//! The links between nodes.

use ochre_testkit::{Authority, Group, Value, free_port, wait_until};

use crate::{expect, ochre};

#[test]
fn nodes_log_in_to_each_other_over_tls() {
    let (authority, ports) = (Authority::new("ours"), [(); 3].map(|()| free_port()));
    let peers = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let nodes = ports.map(|port| {
        let arguments = format!(
            "--consistency strong --raft-peers {peers} --tls-replication yes --requirepass secret \
             --user raft on >between +raft|link --masteruser raft --masterauth wrong"
        );
        ochre().args(authority.server_args(&authority.issue("node"), port)).args(arguments.split(' ')).start()
    });
    let run = |node: usize, line: &str| {
        nodes[node].client().pipeline(["AUTH secret", line].map(|it| it.split(' '))).remove(1)
    };
    assert!(nodes[0].client().run("RAFT LINK").text().starts_with("NOAUTH"));
    assert!(run(0, "RAFT INIT").text().contains("WRONGPASS"));
    (0..3).for_each(|node| _ = run(node, "CONFIG SET masterauth between"));
    assert_eq!(run(0, "RAFT INIT").text(), "OK");
    wait_until(|| (0..3).any(|node| run(node, "INCR n") == Value::Integer(1)));
    assert!(nodes.iter().all(|node| !node.log().contains("between")));
}

#[test]
fn nonsense_on_a_link_ends_that_link_alone() {
    let (group, mut rng) = (Group::start(&ochre(), 1), fastrand::Rng::with_seed(1));
    for round in 0..200 {
        let mut link = group.nodes[0].client();
        assert_eq!(link.run("RAFT LINK").text(), "OK");
        // The second kind would have the node connect to addresses.
        let kind = *rng.choice(&[0, 2, 3, 4, 5, 6, 7, 99]).unwrap();
        let body = Vec::from_iter([kind].into_iter().chain((0..rng.usize(..80)).map(|_| rng.u8(..3))));
        let len = if round % 10 == 0 { u64::MAX } else { body.len() as u64 };
        link.send_raw([&len.to_le_bytes()[..], &body].concat());
        _ = link.try_close_for_writing();
        link.read_until_closed();
    }
    // A node that is alone hears no majority, and must lead all the same.
    std::thread::sleep(std::time::Duration::from_millis(2200));
    expect(&group, 0, "INCR n", ":1");
}

#[test]
fn nodes_that_are_full_or_paused_still_elect_a_leader() {
    let mut group = Group::start(&ochre(), 3);
    let old = group.leader();
    expect(&group, old, "DEBUG POPULATE 1", "must reach the log");
    let mut clients = Vec::from_iter(group.others(old).into_iter().map(|node| group.nodes[node].client()));
    for client in &mut clients {
        assert_eq!(client.run("CONFIG SET maxclients 1").text(), "OK");
    }
    expect(&group, group.others(old)[0], "PING", "max number of clients");
    for client in &mut clients {
        assert_eq!(client.run("CLIENT PAUSE 600000 ALL").text(), "OK");
    }
    group.nodes[old].kill();
    wait_until(|| group.others(old).into_iter().any(|node| group.nodes[node].log().contains("leads the group")));
}
