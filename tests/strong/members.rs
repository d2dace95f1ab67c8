//! Who may vote.

use std::fs;

use ochre_testkit::{Group, Value, wait_until};

use crate::relay::Relays;
use crate::{catch_up, expect, ochre, reader, wipe};

fn voters(group: &Group, node: usize) -> usize {
    group.status(node, "members").items().iter().filter(|it| it.get("voter") == Some(&Value::Integer(1))).count()
}

#[test]
fn forming_a_group_names_what_is_in_the_way() {
    let mut group = Group::apart(&ochre(), 3);
    expect(&group, 0, "SET k v", "-READONLY");
    expect(&group, 0, "RAFT INIT", "raft-peers must name");
    expect(&group, 0, &format!("CONFIG SET raft-peers {}", group.address(1)), "OK");
    expect(&group, 0, "RAFT INIT", "this node too");
    expect(&group, 0, "CONFIG SET raft-peers nonsense", "HOST:PORT");
    group.nodes[2].kill();
    assert!(group.init(0).text().contains(&format!("cannot reach {}", group.address(2))));
    group.nodes[2].restart(&["--raft-group", "other"]);
    assert!(group.init(0).text().contains("has the raft-group \"other\""));
    group.nodes[2].kill();
    group.nodes[2].restart(&["--raft-group", "mymaster"]);
    assert_eq!(group.init(1).text(), "OK");
    assert!(group.init(2).text().contains("in a group already"));
}

#[test]
fn a_node_with_a_new_or_foreign_folder_does_not_count_until_it_is_added() {
    let (mut group, mut stranger) = (Group::start(&ochre(), 3), Group::start(&ochre(), 1));
    let leader = group.leader();
    let [wiped, behind] = group.others(leader)[..] else { unreachable!() };
    // Only the leader and the node that is wiped have this write. If that one voted, it would be lost.
    group.nodes[behind].kill();
    expect(&group, leader, "SET k v", "OK");
    group.nodes[leader].kill();
    wipe(&mut group.nodes[wiped]);
    group.nodes[behind].restart(&[]);
    wait_until(|| group.nodes[behind].log().contains("one with a new folder"));
    expect(&group, behind, "GET k", "-READONLY");
    assert!(group.status(wiped, "group-id").is_null());

    group.nodes[leader].restart(&[]);
    assert_eq!(group.leader(), leader);
    stranger.nodes[0].kill();
    group.nodes[wiped].kill();
    let [own, foreign] = [&group.nodes[wiped], &stranger.nodes[0]].map(|node| node.dir().join("raft"));
    fs::remove_dir_all(&own).and_then(|()| fs::rename(foreign, own)).unwrap();
    group.nodes[wiped].restart(&[]);
    let add = format!("RAFT ADD {}", group.address(wiped));
    expect(&group, leader, &add, "belongs to another group");
    wipe(&mut group.nodes[wiped]);
    expect(&group, leader, &add, "OK");
    expect(&group, leader, &add, "a member already");
    assert_eq!((voters(&group, leader), group.status(leader, "members").items().len()), (3, 3));
    group.nodes[leader].kill();
    expect(&group, group.leader(), "GET k", "v");
}

#[test]
fn a_group_grows_to_five_and_loses_its_leader_and_another() {
    let mut group = Group::start(&ochre(), 3);
    let first = group.leader();
    expect(&group, first, "SET k v", "OK");
    group.nodes.append(&mut Group::apart(&ochre(), 2).nodes);
    for node in [3, 4] {
        expect(&group, first, &format!("RAFT ADD {}", group.address(node)), "OK");
        catch_up(&group, node, first);
        assert_eq!(reader(&group.nodes[node]).run("GET k").text(), "v");
    }
    assert_eq!(voters(&group, first), 5);
    expect(&group, first, "RAFT REMOVE 127.0.0.1:1", "no such node");
    expect(&group, first, &format!("RAFT REMOVE {}", group.status(first, "id").text()), "OK");
    let second = group.leader_among(&group.others(first));
    let other = group.others(second).into_iter().find(|&node| node != first).unwrap();
    expect(&group, second, &format!("RAFT REMOVE {}", group.address(other)), "OK");
    assert_eq!((voters(&group, second), group.status(first, "role").text()), (3, "outsider"));
    expect(&group, second, "APPEND k w", ":2");
}

#[test]
fn a_leader_that_is_cut_off_cannot_make_itself_a_majority() {
    let (group, relays) = Relays::group(&ochre(), 3);
    let old = group.leader();
    relays.isolate(old);
    for other in group.others(old) {
        assert_ne!(group.run(old, &format!("RAFT REMOVE {}", relays.address(other))), Value::Simple(b"OK".into()));
    }
    assert_ne!(group.run(old, "SET k old").to_string(), "+OK");
    let new = group.leader_among(&group.others(old));
    expect(&group, new, "SETNX k new", ":1");
    relays.heal();
    catch_up(&group, old, new);
    assert_eq!(voters(&group, old), 3);
}
