//! What arrives on the bus from something that is not a well-behaved node.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use ochre_testkit::{Cluster, PATIENCE, wait_until};

use crate::{ochre, times};

const HEADER: usize = 2256;

/// A ping from a stranger, which is answered and has no other effect.
fn ping(extensions: &[u8], extension_count: u16) -> Vec<u8> {
    let mut bytes = vec![0; HEADER];
    bytes[..4].copy_from_slice(b"RCmb");
    bytes[4..8].copy_from_slice(&((HEADER + extensions.len()) as u32).to_be_bytes());
    bytes[40..80].fill(b'a');
    bytes[2214..2216].copy_from_slice(&extension_count.to_be_bytes());
    (bytes[9], bytes[2251], bytes[2253]) = (1, 1, 4);
    [&bytes, extensions].concat()
}

fn with(mut bytes: Vec<u8>, offset: usize, patch: &[u8]) -> Vec<u8> {
    bytes[offset..][..patch.len()].copy_from_slice(patch);
    bytes
}

/// Whether a ping that follows is answered, rather than the link closed.
fn survives(port: u16, bytes: &[u8]) -> bool {
    let mut link = TcpStream::connect(("127.0.0.1", port)).unwrap();
    link.set_read_timeout(Some(PATIENCE)).unwrap();
    _ = link.write_all(&[bytes, &ping(&[], 0)].concat());
    let mut answer = [0; 14];
    match link.read_exact(&mut answer) {
        Ok(()) => assert_eq!((&answer[..4], answer[13]), (&b"RCmb"[..], 1)),
        Err(error) => assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock),
    }
    answer != [0; 14]
}

#[test]
fn a_malformed_message_closes_its_link_and_nothing_else() {
    let cluster = Cluster::start(&times(2, &ochre()), 2);
    wait_until(|| cluster.run(0, "CLUSTER LINKS").items().len() == 2);
    let state = || {
        let links = cluster.run(0, "CLUSTER LINKS");
        let ages = Vec::from_iter(links.items().iter().map(|link| link.get("create-time").cloned()));
        (ages, cluster.run(0, "CLUSTER SLOTS"), cluster.info(0, "cluster_known_nodes"))
    };
    let (before, port, plain) = (state(), cluster.bus_port(0), || ping(&[], 0));
    let malformed = [
        ("text", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("no length", with(plain(), 4, &[0; 4])),
        ("a huge length", with(plain(), 4, &[0xff; 4])),
        ("a huge publication", with(with(plain(), 4, &[0xff; 4]), 13, &[4])),
        ("a short header", with(plain(), 4, &[0, 0, 1, 0])),
        ("missing gossip", with(plain(), 14, &[0xff; 2])),
        ("a missing extension", ping(&[], 1)),
        ("an empty extension", ping(&[0; 8], 1)),
        ("an unaligned extension", ping(&[0, 0, 0, 9, 0, 0, 0, 0, 0], 1)),
        ("a short shard ID", ping(&[0, 0, 0, 8, 0, 3, 0, 0], 1)),
        ("a line break in the ID", with(plain(), 50, b"\n")),
        ("a space in the address", with(plain(), 2168, b"a b")),
        ("the last epoch", with(plain(), 16, &[0xff; 8])),
        ("a publication longer than its message", with(ping(&[0xff; 8], 0), 13, &[4])),
        ("an update without slots", with(plain(), 13, &[7])),
    ];
    malformed.iter().for_each(|(name, bytes)| assert!(!survives(port, bytes), "{name}"));
    let skipped = [
        ("extension 4", ping(&[0, 0, 0, 16, 0, 4, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8], 1)),
        ("a module's message", with(plain(), 13, &[9])),
        ("an unknown type", with(ping(&[1; 5], 0), 12, &[0x80, 4])),
        ("another version", with(plain(), 9, &[2])),
        ("a stranger's claim", with(with(plain(), 80, &[0xff; 2048]), 24, &[1; 8])),
    ];
    skipped.iter().for_each(|(name, bytes)| assert!(survives(port, bytes), "{name}"));
    assert_eq!(state(), before);
    assert!(cluster.nodes[0].log().contains("a message is malformed, as it does not start as a message"));
}

#[test]
fn a_link_whose_peer_does_not_read_is_closed_at_its_limit() {
    let mut cluster = Cluster::start(&times(2, &ochre().args(["--cluster-link-sendbuf-limit", "1mb"])), 2);
    cluster.nodes[1].signal("STOP");
    let (mut client, message) = (cluster.nodes[0].client(), vec![0; 1 << 20]);
    wait_until(|| {
        client.call([&b"PUBLISH"[..], b"c", &message]);
        cluster.info(0, "total_cluster_links_buffer_limit_exceeded") != "0"
    });
    cluster.nodes[1].signal("CONT");
    cluster.wait_until_settled();
}

#[test]
fn a_handshake_that_nobody_answers_is_given_up() {
    let cluster = Cluster::apart(&[ochre().args(["--cluster-node-timeout", "100"])]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    cluster.ok(0, &format!("CLUSTER MEET 127.0.0.1 {port} {port}"));
    wait_until(|| {
        cluster.nodes[0].log().contains(&format!("No node has answered on the cluster bus at 127.0.0.1:{port}"))
    });
    wait_until(|| cluster.info(0, "cluster_known_nodes") == "1");
}

#[test]
fn an_answer_under_the_made_up_id_of_its_handshake_only_ends_that() {
    let cluster = Cluster::apart(&[ochre()]);
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.ok(0, &format!("CLUSTER MEET 127.0.0.1 1 {}", peer.local_addr().unwrap().port()));
    let nodes = cluster.run(0, "CLUSTER NODES");
    let id = &nodes.text().lines().find(|line| line.contains("handshake")).unwrap()[..40];
    let (mut link, _) = peer.accept().unwrap();
    link.write_all(&with(with(ping(&[], 0), 13, &[1]), 40, id.as_bytes())).unwrap();
    wait_until(|| cluster.info(0, "cluster_known_nodes") == "1");
}
