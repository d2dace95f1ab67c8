//! Each client has its own user's rights, and TLS works on both sides.

use ochre_testkit::{Authority, Client, ServerBuilder, Value, free_port, wait_until};

use crate::shards::Shards;
use crate::{converse, ochre, pool, proxy, proxy_for_cluster, proxy_for_file, redis};

#[test]
fn a_client_of_redis_has_the_rights_of_its_own_user_and_no_more() {
    let Some(redis) = redis() else { return };
    keeps_users_apart(&redis);
}

#[test]
fn a_client_of_ochre_has_the_rights_of_its_own_user_and_no_more() {
    keeps_users_apart(&ochre());
}

fn keeps_users_apart(node: &ServerBuilder) {
    let shards = Shards::start(node);
    shards.on_all("ACL SETUSER proxy on >own +cluster|slots +cluster|nodes");
    shards.on_all("ACL SETUSER admin on >first ~* &* +@all");
    shards.on_all("ACL SETUSER reader on >read ~public:* +@read");
    shards.on_all("ACL SETUSER clerk on >write ~public:* +@write +@transaction");
    // With one worker, every client meets the links that the others have left open.
    let builder = proxy_for_cluster(&shards.nodes[0]).args(["--workers", "1"]);
    let proxy = builder.clone().args(["--user", "proxy"]).env("OCHRE_PROXY_PASSWORD", "own").start();
    let (mut admin, mut reader, mut early) = (proxy.client(), proxy.client(), proxy.client());
    converse(&mut admin, "AUTH admin first => +OK \n MSET public:a 1 secret 2 => +OK");
    converse(&mut early, "DBSIZE => :2");
    converse(
        &mut reader,
        r#"AUTH reader read => +OK
           GET public:a => "1"
           GET secret => -NOPERM...
           MGET public:a secret => -NOPERM...
           SET public:a 2 => -NOPERM...
           AUTH admin wrong => -WRONGPASS...
           GET secret => -NOPERM...
           MULTI => -NOPERM...
           SUBSCRIBE news => -NOPERM...
           INFO => -NOPERM...
           BLPOP secret 0 => -NOPERM...
           AUTH clerk write => +OK
           MULTI => +OK
           SET {secret}x 3 => +QUEUED
           EXEC => -EXECABORT Transaction discarded because of: NOPERM..."#,
    );

    let mut nodes = Vec::from_iter(shards.nodes.iter().map(|node| node.client()));
    let mut on_all = |command| nodes.iter_mut().for_each(|node| assert!(!node.run(command).is_error()));
    on_all("ACL SETUSER admin resetpass >second");
    on_all("ACL SETUSER default resetpass >closed");
    let mut late = proxy.client();
    converse(
        &mut late,
        "GET secret => -NOAUTH Authentication required.
         PING => -NOAUTH...
         HELLO 3 => -NOAUTH HELLO must be called...
         AUTH admin first => -WRONGPASS...
         GET secret => -NOAUTH...",
    );
    assert!(matches!(late.run("HELLO 3 AUTH admin second"), Value::Map(_)));
    converse(&mut late, "MGET secret no => [\"2\", _] \n RESET => +RESET \n GET secret => -NOAUTH...");
    converse(&mut late, "AUTH closed => +OK \n ACL WHOAMI => \"default\"");
    on_all("ACL DELUSER admin");
    wait_until(|| admin.run("GET secret").to_string().starts_with("-WRONGPASS"));

    let mut stranger = proxy.client();
    stranger.send_raw("*2\r\n$3\r\nGET\r\n$100000\r\n");
    assert_eq!(stranger.read_until_closed(), b"-ERR Protocol error: unauthenticated bulk length\r\n");
    let error = builder.try_start().err().expect("the proxy has no password").to_string();
    assert!(error.contains("it wants a password"), "{error}");
}

#[test]
fn a_pool_asks_for_its_password_and_keeps_to_its_database() {
    let server = ochre().args(["--requirepass", "0123"]).start();
    let proxy = proxy_for_file(&pool([&server], "redis_auth: 0123, redis_db: 5")).start();
    converse(
        &mut proxy.client(),
        "GET a => -NOAUTH...
         AUTH 123 => -WRONGPASS...
         AUTH other 0123 => -WRONGPASS...
         AUTH 0123 => +OK
         SET a 1 => +OK",
    );
    let mut direct = server.client();
    converse(&mut direct, "AUTH 0123 => +OK \n GET a => $-1 \n SELECT 5 => +OK \n GET a => \"1\"");

    let astray = proxy_for_file(&pool([&server], "redis_auth: 0123, redis_db: 99")).start();
    converse(&mut astray.client(), "AUTH 0123 => +OK \n SET b 1 => -ERR DB index is out of range");
    converse(&mut direct, "SELECT 0 => +OK \n DBSIZE => :0");
}

#[test]
fn tls_goes_to_a_cluster_and_comes_from_clients() {
    let Some(redis) = redis() else { return };
    let (authority, foreign) = (Authority::new("ours"), Authority::new("theirs"));
    let (own, node_port, port) = (authority.issue("own"), free_port(), free_port());
    let in_cluster = ["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()];
    let node = redis.args(authority.server_args(&own, node_port)).args(in_cluster).start();
    node.client().run("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until(|| !node.client().run("GET a").is_error());

    let secured = |trusted: &Authority| {
        let addresses = ["--cluster", &format!("127.0.0.1:{node_port}"), "--listen", &format!("127.0.0.1:{port}")];
        let certificates = &trusted.server_args(&own, 0)[2..];
        proxy().args(addresses).args(["--tls-clients", "--tls-servers"]).args(certificates).until_it_logs("Ready")
    };
    let error = secured(&foreign).try_start().err().expect("the node is not trusted").to_string();
    assert!(error.contains("UnknownIssuer"), "{error}");
    let _proxy = secured(&authority).start();
    let (mut client, value) =
        (Client::connect_tls(port, &authority.client_config(Some(&own))).unwrap(), "v".repeat(3 << 20));
    assert_eq!(client.call(["SET", "a", &value]).text(), "OK");
    assert!(client.run("GET a").text() == value);
    assert!(Client::connect_tls(port, &authority.client_config(None)).unwrap().try_call(["PING"]).is_err());
}
