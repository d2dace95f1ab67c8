//! Failovers over links that need passwords, TLS, host names or renamed commands.

use ochre_testkit::{Authority, Deployment, ServerBuilder, Value, free_port, wait_until};

use crate::{Events, LOOPBACK, QUICK, fail_over, living, ochre, ok, redis, sentinel};

const PASSWORD: &str = Deployment::PASSWORD;

#[test]
fn with_passwords_users_and_renamed_commands() {
    let Some(redis) = redis() else { return };
    // These are the rights that the manual lists.
    let user = "--user watcher on >eyes &__sentinel__:hello +multi +slaveof +ping +exec +subscribe +config|rewrite \
                +publish +info +client|setname +client|kill +script|kill --rename-command slaveof follow";
    let guard = |node: ServerBuilder| {
        node.args(["--requirepass", PASSWORD, "--masterauth", PASSWORD]).args(user.split_whitespace())
    };
    let nodes = [redis.clone(), redis.clone(), ochre()].map(guard);
    let lines = "sentinel auth-user m watcher\nsentinel auth-pass m eyes\nsentinel rename-command m SLAVEOF follow\n";
    let sentinels = [ochre(), redis].map(|it| it.args(["--requirepass", PASSWORD]));
    let mut deployment = Deployment::start(&nodes, &sentinels, LOOPBACK, &format!("{lines}{QUICK}"));
    assert!(deployment.sentinels[0].client().run("SENTINEL MASTERS").text().starts_with("NOAUTH"));

    let mut clients = living(&mut deployment);
    ok(&mut clients[1], "SENTINEL SET m quorum 3");
    ok(&mut clients[1], "ACL SETUSER peer on >pass allchannels +@all");
    ok(&mut clients[0], "SENTINEL CONFIG SET sentinel-user peer sentinel-pass wrong");
    wait_until(|| deployment.sentinels[0].log().contains("refuses AUTH: WRONGPASS"));
    ok(&mut clients[0], "SENTINEL CONFIG SET sentinel-pass pass");
    wait_until(|| clients[1].run("CLIENT LIST").text().contains("user=peer"));
    fail_over(&mut deployment);
}

#[test]
fn over_tls() {
    let Some(redis) = redis() else { return };
    let authority = Authority::new("ca");
    let certificate = authority.issue("server");
    let secure = |program: &ServerBuilder| {
        program.clone().args(authority.server_args(&certificate, free_port())).args(["--tls-replication", "yes"])
    };
    let mut deployment =
        Deployment::start(&[&redis, &ochre()].map(secure), &[&ochre(), &redis].map(secure), LOOPBACK, QUICK);
    let mut theirs = living(&mut deployment).remove(1);
    let peer = theirs.run("SENTINEL SENTINELS m");
    assert_ne!(peer.items()[0].get("port").unwrap().text(), deployment.sentinels[0].port().to_string());
    ok(&mut theirs, "SENTINEL SET m quorum 3");
    assert_eq!(fail_over(&mut deployment), 1);
}

#[test]
fn with_host_names() {
    let Some(redis) = redis() else { return };
    let nodes = [ochre(), redis.clone(), ochre()].map(|node| node.args(["--replica-announce-ip", "localhost"]));
    let lines = "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\nsentinel announce-ip localhost\n";
    let mut deployment = Deployment::start(&nodes, &[ochre(), redis], "localhost", &format!("{lines}{QUICK}"));
    let mut clients = living(&mut deployment);
    ok(&mut clients[1], "SENTINEL SET m quorum 3");
    let new = fail_over(&mut deployment);
    assert_eq!(deployment.nodes[3 - new].client().info("master_host"), "localhost");
    for client in &mut clients {
        assert_eq!(client.run("SENTINEL GET-MASTER-ADDR-BY-NAME m").items()[0].text(), "localhost");
        assert_eq!(client.run("SENTINEL SENTINELS m").items()[0].get("ip"), Some(&Value::bulk("localhost")));
    }
    ok(&mut clients[0], "SENTINEL CONFIG SET announce-hostnames no");
    assert_eq!(clients[0].run("SENTINEL GET-MASTER-ADDR-BY-NAME m").items()[0].text(), LOOPBACK);
}

#[test]
fn peers_that_move_or_are_replaced_are_counted_once() {
    let [primary, first, second] = [(); 3].map(|()| free_port());
    let (server, mut client) = sentinel(&ochre(), "sentinel resolve-hostnames yes\n");
    ok(&mut client, &format!("SENTINEL MONITOR m localhost {primary} 2"));
    ok(&mut client, &format!("SENTINEL MONITOR n {LOOPBACK} {primary} 2"));
    let mut events = Events::of(&server);
    for (port, id, group, event) in [
        (first, "a", "m", "+sentinel"),
        (first, "a", "n", "+sentinel"),
        (second, "a", "m", "+sentinel-address-update"),
        (second, "b", "m", "+sentinel-invalid-addr"),
    ] {
        client.run(&format!("PUBLISH __sentinel__:hello localhost,{port},{id},0,{group},{LOOPBACK},{primary},0"));
        events.next(event);
    }
    for group in ["m", "n"] {
        let peers = client.call(["SENTINEL", "SENTINELS", group]);
        let [peer] = peers.items() else { panic!("{peers}") };
        assert_eq!(
            ["runid", "port", "link-refcount"].map(|it| peer.get(it).unwrap().text()),
            ["b", &second.to_string(), "2"]
        );
    }
}
