//! Primaries that die, stall and return.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use ochre_testkit::{Deployment, ServerBuilder, Value, wait_until};

use crate::{Events, LOOPBACK, QUICK, alert, fail_over, living, ochre, ok, redis, successor, three};

#[test]
fn our_sentinels_fail_over_redis() {
    let Some(redis) = redis() else { return };
    keeps_confirmed_writes(&three(&redis), &three(&ochre()));
}

#[test]
fn redis_sentinels_fail_over_ochre() {
    let Some(redis) = redis() else { return };
    keeps_confirmed_writes(&three(&ochre()), &three(&redis));
}

#[test]
fn our_sentinels_fail_over_ochre() {
    keeps_confirmed_writes(&three(&ochre()), &three(&ochre()));
}

#[test]
fn ours_leads_with_the_vote_of_a_redis_sentinel_and_the_reverse() {
    let Some(redis) = redis() else { return };
    for sentinels in [[ochre(), redis.clone()], [redis.clone(), ochre()]] {
        let mut deployment = Deployment::start(&[redis.clone(), redis.clone()], &sentinels, LOOPBACK, QUICK);
        // The second never finds a quorum, so it only votes. A majority of two needs that vote.
        ok(&mut living(&mut deployment)[1], "SENTINEL SET m quorum 3");
        assert_eq!(fail_over(&mut deployment), 1);
        assert_eq!(leaders(&deployment).into_values().max(), Some(0));
    }
}

#[test]
fn a_mixed_group_elects_one_leader() {
    let Some(redis) = redis() else { return };
    let sentinels = [ochre(), redis.clone(), ochre(), redis.clone(), ochre()];
    let mut deployment = Deployment::start(&[ochre(), redis, ochre()], &sentinels, LOOPBACK, QUICK);
    deployment.sentinels[4].kill();
    fail_over(&mut deployment);
    let epoch =
        living(&mut deployment)[1].run("SENTINEL MASTER m").get("config-epoch").unwrap().text().parse().unwrap();
    assert!(leaders(&deployment).contains_key(&epoch));
}

#[test]
fn a_failover_has_the_events_of_redis_in_their_order() {
    let Some(redis) = redis() else { return };
    let [ours, theirs] = [ochre(), redis.clone()].map(|sentinel| {
        let nodes = [redis.clone(), redis.clone(), redis.clone().args(["--replica-priority", "0"])];
        let mut deployment = Deployment::start(&nodes, &[sentinel], LOOPBACK, "");
        let mut events = Events::of(&deployment.sentinels[0]);
        deployment.nodes[0].kill();
        alert(&mut deployment);
        let mut names = vec![(living(&mut deployment)[0].run("SENTINEL MYID").text().to_owned(), "ID".to_owned())];
        names.extend(
            deployment.nodes.iter().enumerate().map(|(index, it)| (it.port().to_string(), format!("P{index}"))),
        );
        let mut events = events.until("+switch-master");
        // A busy machine may add these.
        events.retain(|event| !event[1..].starts_with("tilt") && !event[1..].starts_with("sdown slave"));
        names.iter().fold(events.join("\n"), |text, (name, place)| text.replace(name, place))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_stalled_primary_is_replaced_and_returns_as_a_replica() {
    let Some(redis) = redis() else { return };
    let mut deployment = Deployment::start(&three(&redis), &three(&ochre()), LOOPBACK, QUICK);
    deployment.nodes[0].signal("STOP");
    alert(&mut deployment);
    let new = successor(&mut deployment, 0);
    living(&mut deployment).iter_mut().for_each(|client| ok(client, "SENTINEL DEBUG publish-period 100"));
    deployment.nodes[0].signal("CONT");
    wait_until(|| deployment.follows(0, new));
}

#[test]
fn a_forced_failover_demotes_the_living_primary_and_a_stray_replica_is_called_back() {
    let mut deployment = Deployment::start(&three(&ochre()), &three(&ochre()), LOOPBACK, QUICK);
    living(&mut deployment).iter_mut().for_each(|client| ok(client, "SENTINEL DEBUG tilt-period 500"));
    ok(&mut living(&mut deployment)[0], "SENTINEL FAILOVER m");
    let new = successor(&mut deployment, 0);
    wait_until(|| deployment.follows(0, new));
    living(&mut deployment).iter_mut().for_each(|client| ok(client, "SENTINEL DEBUG info-period 500"));
    let stray = 3 - new;
    ok(&mut deployment.nodes[stray].client(), &format!("REPLICAOF {LOOPBACK} {}", deployment.nodes[0].port()));
    wait_until(|| deployment.follows(stray, new));
    assert!(deployment.sentinels.iter().any(|sentinel| sentinel.log().contains("+fix-slave-config")));
}

#[test]
fn others_finish_the_work_of_a_leader_that_dies() {
    let mut deployment =
        Deployment::start(&three(&ochre()), &three(&ochre()), LOOPBACK, "sentinel failover-timeout m 1000\n");
    let mut clients = living(&mut deployment);
    ok(&mut clients[0], "SENTINEL SIMULATE-FAILURE crash-after-election");
    clients[1..].iter_mut().for_each(|client| ok(client, "SENTINEL SET m quorum 4"));
    deployment.nodes[0].kill();
    for client in clients.iter_mut().rev() {
        ok(client, "SENTINEL DEBUG tilt-period 500");
        client.send("SENTINEL SET m down-after-milliseconds 1000".split(' '));
    }
    assert_eq!(deployment.sentinels[0].wait_for_exit().code(), Some(99));
    living(&mut deployment).iter_mut().for_each(|client| ok(client, "SENTINEL SET m quorum 2"));
    successor(&mut deployment, 0);
}

#[test]
fn a_sentinel_that_was_stalled_judges_nobody_until_its_tilt_is_over() {
    let mut deployment = Deployment::start(&[ochre(), ochre()], &[ochre()], LOOPBACK, "");
    let (mut client, mut events) = (living(&mut deployment).remove(0), Events::of(&deployment.sentinels[0]));
    ok(&mut client, "SENTINEL DEBUG tilt-period 3600000");
    deployment.sentinels[0].signal("STOP");
    deployment.nodes[0].kill();
    thread::sleep(Duration::from_millis(2100));
    deployment.sentinels[0].signal("CONT");
    assert_eq!(events.next("+tilt"), "+tilt #tilt mode entered");
    ok(&mut client, "SENTINEL SET m down-after-milliseconds 1000");
    wait_until(|| client.run("SENTINEL MASTER m").get("last-ping-sent").unwrap().text().parse::<u64>().unwrap() > 1200);
    assert_eq!(client.info("sentinel_tilt"), "1");
    ok(&mut client, "SENTINEL DEBUG tilt-period 500");
    assert!(!events.until("-tilt").iter().any(|event| event.starts_with("+sdown")));
    assert_eq!(successor(&mut deployment, 0), 1);
}

#[test]
fn a_script_that_keeps_the_primary_busy_is_killed() {
    let mut deployment = Deployment::start(&[ochre().args(["--busy-reply-threshold", "10"])], &[ochre()], LOOPBACK, "");
    alert(&mut deployment);
    let reply = deployment.nodes[0].client().call(["EVAL", "while true do end", "0"]);
    assert!(reply.text().contains("SCRIPT KILL"), "{reply}");
}

/// Kills the primary under a writer, and later starts it again.
fn keeps_confirmed_writes(nodes: &[ServerBuilder], sentinels: &[ServerBuilder]) {
    let mut deployment = Deployment::start(nodes, sentinels, LOOPBACK, QUICK);
    let (mut writer, mut reader) = (deployment.nodes[0].client(), deployment.nodes[0].client());
    let writing = thread::spawn(move || {
        let mut confirmed = 0;
        while let Ok(count) = writer.try_call(["INCR", "count"])
            && writer.try_call(["WAIT", "2", "0"]).is_ok_and(|reply| reply.value == Value::Integer(2))
        {
            confirmed = count.value.integer();
        }
        confirmed
    });
    wait_until(|| reader.run("INCRBY count 0").integer() > 20);
    let new = fail_over(&mut deployment);
    let (confirmed, kept) = (writing.join().unwrap(), deployment.nodes[new].client().run("INCR count").integer() - 1);
    assert!(confirmed >= 20 && kept >= confirmed, "{confirmed} writes were confirmed, and {kept} are kept");
    let mut replica = deployment.nodes[3 - new].client();
    wait_until(|| replica.run("GET count") == Value::bulk((kept + 1).to_string()));

    living(&mut deployment)
        .iter_mut()
        .for_each(|client| ok(client, "SENTINEL DEBUG publish-period 100 info-period 500"));
    deployment.nodes[0].restart(&[]);
    wait_until(|| deployment.follows(0, new));
    for (node, server) in deployment.nodes.iter().enumerate() {
        let line = format!("replicaof {LOOPBACK} {}", deployment.nodes[new].port());
        let file = || fs::read_to_string(server.config_path()).unwrap();
        wait_until(|| {
            if node == new { !file().contains(&format!("replicaof {LOOPBACK}")) } else { file().contains(&line) }
        });
    }
}

/// The sentinel that was elected in each epoch, by their logs.
fn leaders(deployment: &Deployment) -> BTreeMap<u64, usize> {
    let mut leaders = BTreeMap::new();
    for (index, sentinel) in deployment.sentinels.iter().enumerate() {
        let (mut latest, mut attempted) = (0, 0);
        for line in sentinel.log().lines() {
            if let Some((_, epoch)) = line.split_once("+new-epoch ") {
                latest = epoch.parse().unwrap();
            } else if line.contains("+try-failover") {
                attempted = latest;
            } else if line.contains("+elected-leader") {
                assert_eq!(leaders.insert(attempted, index), None, "epoch {attempted} has two leaders");
            }
        }
    }
    leaders
}
