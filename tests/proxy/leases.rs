//! CACHE.GET over shared links.

use ochre_testkit::{Cluster, Server, wait_until};

use crate::{converse, ochre, pool, proxy_for_cluster, proxy_for_file};

/// `b` and `a` are on different servers of a cluster.
fn waits_only_where_it_may(proxy: &Server, servers: &[Server]) {
    let [mut loader, mut debtor, mut waiter] = [(); 3].map(|()| proxy.client());
    let token = loader.run("CACHE.GET b").items()[2].text().to_owned();
    let state = |reply: &ochre_testkit::Value| reply.items()[0].text().to_owned();
    let replies = debtor.pipeline([["CACHE.GET", "b"], ["CACHE.GET", "a"]]);
    assert_eq!(Vec::from_iter(replies.iter().map(state)), ["busy", "miss"]);
    assert_eq!(state(&waiter.run("CACHE.GET b WAIT 20")), "busy");

    waiter.send_raw("CACHE.GET b\r\nGET b\r\nSET b later\r\n");
    wait_until(|| servers.iter().any(|server| server.client().info("blocked_clients") == "1"));
    converse(&mut loader, &format!("CACHE.FILL b {token} VALUE v => :1"));
    assert_eq!([waiter.read().items()[1].text(), waiter.read().text(), waiter.read().text()], ["v", "v", "OK"]);

    // Having filled, the loader may wait in its turn.
    loader.send(["CACHE.GET", "a"]);
    wait_until(|| servers.iter().any(|server| server.client().info("blocked_clients") == "1"));
    converse(&mut debtor, &format!("CACHE.RELEASE a {} => :1", replies[1].items()[2].text()));
    assert_eq!(state(&loader.read()), "miss");

    // A lease from a transaction is owed too, whatever other tokens are used.
    converse(&mut waiter, "MULTI => +OK\nCACHE.GET c => +QUEUED\nEXEC => ...\nCACHE.RELEASE c other => :0");
    assert_eq!(state(&waiter.run("CACHE.GET a WAIT 600000")), "busy");
}

#[test]
fn a_lease_is_awaited_on_a_link_of_its_own_unless_the_client_owes_a_fill() {
    let cluster = Cluster::start(&[ochre(), ochre()], 2);
    waits_only_where_it_may(&proxy_for_cluster(&cluster.nodes[0]).start(), &cluster.nodes);
    let servers = [ochre().start(), ochre().start()];
    waits_only_where_it_may(&proxy_for_file(&pool(&servers, "")).start(), &servers);
}

#[test]
fn no_get_holds_up_a_shared_link() {
    let server = ochre().args(["--cache-policy", "* coalesce 60000"]).start();
    let proxy = proxy_for_file(&pool([&server], "timeout: 10000")).start();
    let miss = server.client().run("GET k");
    assert_eq!(proxy.client().run("GET k"), miss);
}
