//! nodes.conf. A node runs on whatever loads, and starts as the same node from the file that it writes.

use ochre_cluster::{Cluster, Input, Record, SLOTS, Settings};
use ochre_config::Config;

use crate::{Verdict, assert_one_line};

/// Two primaries with a replica each. This node is the one whose ID is made of `own`.
pub(crate) fn file(own: char) -> String {
    let lines = "@a 192.0.2.1:1@2,a.example,tls-port=3,nodename=a,shard-id=@e master - 0 0 1 connected 0-4095 9000\n\
        @b 192.0.2.2:1@2,,tcp-port=3,shard-id=@f master - 0 0 2 connected 4096-8191\n\
        @c ::1:1@2 slave @a 0 0 1 connected\n\
        @d 192.0.2.4:1 slave,nofailover @b 0 0 2 disconnected\n";
    let mark = |line: &str| match line.starts_with(&format!("@{own}")) {
        true => line.replace("master", "myself,master").replace("slave", "myself,slave") + "\n",
        false => format!("{line}\n"),
    };
    let text = String::from_iter(lines.lines().map(mark)) + "vars currentEpoch 2 lastVoteEpoch 1\n";
    ('a'..='f').fold(text, |text, letter| text.replace(&format!("@{letter}"), &letter.to_string().repeat(40)))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let moving = file('a').replace(" 9000", &format!(" [7->-{0}] [5000-<-{0}]", "b".repeat(40)));
    let failed = file('c').replace(" master", " master,fail,noaddr").replace('\n', "\r\n");
    [file('a'), file('d'), moving, failed].map(Vec::from).into()
}

pub fn check(input: &[u8]) -> Verdict {
    let parsed = Record::parse(input, input.len().is_multiple_of(2));
    let Ok(Some(record)) = parsed.inspect_err(|error| assert_one_line(error.to_string().as_bytes())) else {
        return Verdict::Refused;
    };
    let (text, again) = (record.to_string(), reload(&record.to_string()));
    assert_eq!(text.lines().last(), again.to_string().lines().last());
    let [mut first, second] = [record, again].map(start);
    assert_eq!((first.id(), first.primary()), (second.id(), second.primary()));
    assert!((0..SLOTS).all(|slot| first.owner_of(slot) == second.owner_of(slot)));
    (0..4).for_each(|tick| first.step(400 * tick, Input::Tick, &mut Vec::new()));
    inspect(&mut first);
    Verdict::Accepted
}

#[track_caller]
pub(crate) fn reload(text: &str) -> Record {
    Record::parse(text.as_bytes(), false).unwrap().expect("a node's file is not blank")
}

pub(crate) fn start(record: Record) -> Cluster {
    let settings = Settings::of(&Config { cluster_node_timeout: 500, ..Config::default() });
    Cluster::new(record, settings, fastrand::Rng::with_seed(0), 0)
}

/// Asks all that a client or the engine would.
pub(crate) fn inspect(cluster: &mut Cluster) {
    for name in ["nodes", "slots", "shards", "info", "links", "myshardid"] {
        cluster.describe(&[name.as_bytes()], false, &|_| 0).unwrap();
    }
    let duties = cluster.take_duties();
    let mut named = duties.owners.iter().flatten().chain(duties.migrating.iter().map(|(_, to)| to));
    assert!(named.all(|&node| usize::from(node) < duties.endpoints.len()));
}
