//! Clients that send too much, too little or nonsense harm only themselves.

use ochre_testkit::{Cluster, Server, encode, wait_until};

use crate::{converse, ochre, pool, proxy_for_cluster, proxy_for_file};

fn start(settings: &str, arguments: &[&str]) -> (Server, Server) {
    let server = ochre().start();
    let proxy = proxy_for_file(&pool([&server], settings)).args(["--workers", "1"]).args(arguments).start();
    (server, proxy)
}

#[test]
fn bad_input_ends_its_own_connection_after_the_earlier_replies() {
    let (_server, proxy) = start("", &["--proto-max-bulk-len", "1mb"]);
    let mut bystander = proxy.client();
    for (input, output) in [
        ("GET a\r\n*1\r\n+x\r\n", "$-1\r\n-ERR Protocol error: expected '$', got '+'\r\n"),
        ("*2\r\n$3\r\nGET\r\n$2000000\r\n", "-ERR Protocol error: invalid bulk length\r\n"),
        ("*0\r\n\r\n*2\r\n$3\r\nGET..$1\r\na..QUIT\r\nSET a 1\r\n", "$-1\r\n+OK\r\n"),
        ("POST / HTTP/1.1\r\n\r\nSET a 1\r\n", ""),
    ] {
        let mut client = proxy.client();
        client.send_raw(input);
        assert_eq!(String::from_utf8(client.read_until_closed()).unwrap(), output);
        converse(&mut bystander, "GET a => $-1");
    }
}

#[test]
fn a_pipeline_may_be_written_whole_before_a_reply_is_read() {
    let (_server, proxy) = start("", &[]);
    let (mut client, value) = (proxy.client(), "v".repeat(20_000));
    client.send_raw(encode(["SET", "a", &value, "GET"]).repeat(2000));
    client.close_for_writing();
    let reply = format!("$20000\r\n{value}\r\n");
    assert!(client.read_until_closed() == format!("$-1\r\n{}", reply.repeat(1999)).as_bytes());
}

#[test]
fn a_client_that_does_not_read_is_closed_at_its_limit() {
    let limits =
        ["--client-query-buffer-limit", "2mb", "--client-output-buffer-limit", "normal 4mb 0 0 pubsub 1mb 0 0"];
    let (_server, proxy) = start("", &limits);
    let (mut other, value) = (proxy.client(), "v".repeat(100_000));
    let closings = |limit| proxy.log().matches(&format!("has passed client-{limit}-buffer-limit")).count();
    other.call(["SET", "a", &value]);

    let mut greedy = proxy.client();
    greedy.send_raw(encode(["GET", "a"]).repeat(1000));
    wait_until(|| closings("output") == 1);

    let mut subscriber = proxy.client();
    subscriber.run("SUBSCRIBE news");
    wait_until(|| other.call(["PUBLISH", "news", &value]).integer() == 0);
    assert_eq!(closings("output"), 2);

    let mut deaf = proxy.client();
    wait_until(|| deaf.try_send_raw(encode(["ECHO", &value]).repeat(10)).is_err());
    assert_eq!(closings("query"), 1);
    converse(&mut other, "STRLEN a => :100000");
}

#[test]
fn a_pool_takes_no_more_clients_than_client_connections() {
    let (_server, proxy) = start("client_connections: 1", &[]);
    let admitted = || Some(proxy.client()).and_then(|mut it| it.try_call(["PING"]).ok().map(|reply| (it, reply.value)));
    let mut first = None;
    wait_until(|| {
        first = admitted().filter(|(_, reply)| !reply.is_error());
        first.is_some()
    });
    assert_eq!(proxy.client().read_until_closed(), b"-ERR max number of clients reached\r\n");
    drop(first);
    wait_until(|| admitted().is_some_and(|(_, reply)| !reply.is_error()));
}

#[test]
fn logins_with_ever_new_passwords_do_not_use_up_a_servers_connections() {
    let cluster = Cluster::start(&[ochre()], 1);
    let proxy = proxy_for_cluster(&cluster.nodes[0]).args(["--workers", "1"]).start();
    let logins = (0..500).map(|number| ["AUTH".into(), "default".into(), number.to_string()]);
    assert!(proxy.client().pipeline(logins).iter().all(|reply| reply.text() == "OK"));
    let links: u32 = cluster.nodes[0].client().info("connected_clients").parse().unwrap();
    assert!(links < 300, "{links}");
}
