//! `ochre cluster`.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use ochre_testkit::{Authority, Client, Cluster, free_port, wait_until};

use crate::load::Writers;
use crate::{ochre, redis, times};

/// `@N` stands for a node's address. Gives the exit status and all that is printed.
#[track_caller]
fn tool(cluster: &Cluster, line: &str) -> (i32, String) {
    let address = |line: String, (index, node): (usize, &ochre_testkit::Server)| {
        line.replace(&format!("@{index}"), &node.address().to_string())
    };
    let line = cluster.nodes.iter().enumerate().fold(line.to_owned(), address);
    let output = Command::new(env!("CARGO_BIN_EXE_ochre")).arg("cluster").args(line.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect(cluster: &Cluster, line: &str, status: i32, text: &str) {
    let found = tool(cluster, line);
    assert!(found.0 == status && found.1.contains(text), "{line}: {found:?}");
}

#[test]
fn a_cluster_is_created_grown_rebalanced_and_shrunk_under_writers() {
    let mut cluster = Cluster::apart(&times(6, &ochre()));
    expect(&cluster, "create @0 @1 @2 @3 --replicas 1", 2, "fewer than 3 primaries");
    expect(&cluster, "create @0 @1 @0", 2, "is named twice");
    expect(&cluster, "create @0 @1 @2 @3 @4 @5 --replicas 1", 0, "All 6 nodes agree, and all 16384 slots are served");
    expect(&cluster, "create @0 @1 @2", 2, "is in a cluster already");
    expect(&cluster, "rebalance @0", 0, "Each primary has its share");
    let library = ["FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() return 1 end)"];
    cluster.nodes[0].client().call(library);
    let writers = Writers::start(&cluster);

    [(); 2].into_iter().for_each(|()| _ = cluster.add(&ochre()));
    expect(&cluster, "add-node @6 @0", 0, "is a primary without slots");
    assert_eq!(cluster.run(6, "FCALL f 0").integer(), 1);
    expect(&cluster, "rebalance @0 --dry-run", 0, "Nothing was moved");
    expect(&cluster, "rebalance @0", 0, "4096 slots have moved");
    expect(&cluster, "add-node @7 @0 --replica", 0, &format!("is a replica of {}", cluster.nodes[6].address()));
    expect(&cluster, "del-node @1 @0", 2, "has 4096 slots: --drain");
    expect(&cluster, "del-node @1 @0 --drain", 0, "has left the cluster");
    expect(&cluster, "check @1", 0, "All 7 nodes agree");

    cluster.nodes[0].kill();
    let keys = writers.check(&cluster);
    wait_until(|| [1, 2, 6].map(|node| cluster.run(node, "DBSIZE").integer()).iter().sum::<i64>() == keys);
}

#[test]
fn the_tools_take_the_clients_options_for_tls_and_logins() {
    let (authority, ports) = (Authority::new("ca"), [(); 3].map(|()| free_port()));
    let certificate = authority.issue("node");
    let options = ["--tls-cluster", "yes", "--tls-auth-clients", "no", "--user", "ann", "on", ">secret", "+@all"];
    let cluster =
        Cluster::apart(&ports.map(|port| ochre().args(authority.server_args(&certificate, port)).args(options)));
    let nodes = ports.map(|port| format!("127.0.0.1:{port}"));
    let trust = format!("--cacert {}", authority.file().display());
    expect(
        &cluster,
        &format!("create {} --tls {trust} --user ann --pass secret", nodes.join(" ")),
        0,
        "All 3 nodes agree",
    );
    expect(&cluster, &format!("{trust} check {}", nodes[1]), 0, "All 3 nodes agree");
    expect(&cluster, &format!("check {} {trust} --user ann -a wrong", nodes[1]), 2, "WRONGPASS");
    let stranger = Authority::new("stranger");
    expect(&cluster, &format!("check {} --cacert {}", nodes[1], stranger.file().display()), 2, "TLS fails");
}

#[test]
fn slots_go_to_and_from_redis_key_by_key_and_faults_are_named() {
    let Some(redis) = redis() else { return };
    let mut cluster = Cluster::start(&[ochre(), ochre(), redis], 3);
    let writers = Writers::start(&cluster);
    expect(&cluster, "rebalance @0 --weight @2=1.01", 0, "slots have moved");
    expect(&cluster, "rebalance @0", 0, "slots have moved");
    let keys = writers.check(&cluster);
    assert_eq!((0..3).map(|node| cluster.run(node, "DBSIZE").integer()).sum::<i64>(), keys);

    cluster.ok(0, &format!("CLUSTER SETSLOT 7 MIGRATING {}", cluster.ids[1]));
    expect(&cluster, "check @1", 1, "is in the middle of moving slot 7");
    expect(&cluster, "rebalance @0 --weight @2=2", 2, "nothing was moved");
    cluster.ok(0, "CLUSTER SETSLOT 7 STABLE");
    cluster.nodes[2].kill();
    expect(&cluster, "check @1", 1, "cannot connect");
}

#[test]
fn the_demo_serves_until_it_is_interrupted() {
    // Below those that other tests take, and with the bus ports below them too.
    let is_free = |port: u16| [port, port + 10_000].iter().all(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    let first =
        std::iter::repeat_with(|| fastrand::u16(8000..9990)).take(100).find(|&it| (it..it + 6).all(is_free)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ochre"));
    let mut demo =
        command.args(["cluster", "demo", "--port", &first.to_string()]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let folder =
        lines.filter_map(|line| Some(line.strip_prefix("The logs are in ")?.split_once(". ")?.0.to_owned())).next();
    let reply = folder
        .as_ref()
        .map(|_| Client::connect(("127.0.0.1", first)).and_then(|mut it| it.try_call(["SET", "b", "1"])));

    Command::new("sh").args(["-c", r#"kill -s INT "$0""#, &demo.id().to_string()]).status().unwrap();
    assert!(demo.wait().unwrap().success());
    assert_eq!(reply.unwrap().unwrap().raw, b"+OK\r\n");
    assert!(!std::path::Path::new(&folder.unwrap()).exists() && (first..first + 6).all(is_free));
}
