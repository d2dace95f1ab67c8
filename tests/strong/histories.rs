//! Clients work on shared objects while faults strike, and the Wing-Gong-Lowe checker of `todc-utils` judges what they saw.
//!
//! `OCHRE_STRONG_FAULTS`, `OCHRE_STRONG_NODES` and `OCHRE_STRONG_SEED` give a longer or another campaign.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io, thread};

use fastrand::Rng;
use ochre_testkit::{Client, Group, Server, Value, encode, wait_until};
use todc_utils::{Action, History, WGLChecker};

use crate::model::{KINDS, Kind, Object, Operation, Request};
use crate::nemesis::{FAULTS, Fault, Nemesis};
use crate::ochre;
use crate::relay::Relays;

/// All that has happened to one object, in order. Each operation is a process of its own.
struct Record {
    kind: Kind,
    events: Vec<(usize, Action<Operation>)>,
    unanswered: Vec<(usize, Operation)>,
    started: usize,
}

/// The last few objects are in use.
struct Records(Mutex<Vec<Record>>);

struct Visitor<'a> {
    addresses: &'a [SocketAddr],
    connections: BTreeMap<usize, Client>,
    records: &'a Records,
}

const CLIENTS: i64 = 6;
/// The checker's time grows with both, so an object is retired at either.
const MAX_OPERATIONS: usize = 80;
const MAX_UNANSWERED: usize = 2;

fn setting(name: &str, default: u64) -> u64 {
    env::var(format!("OCHRE_STRONG_{name}")).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn histories_are_linearizable_under_every_fault() {
    let builder = ochre().args(["--raft-election-timeout", "150", "--raft-log-size", "8kb"]);
    let (group, relays) = Relays::group(&builder, setting("NODES", 3) as usize);
    let mut nemesis = Nemesis { group, relays, primary: None, rng: Rng::with_seed(setting("SEED", 1)) };
    let faults = setting("FAULTS", 20) as usize;
    let broken = campaign(&mut nemesis, &FAULTS, faults);
    let logs = String::from_iter(nemesis.group.nodes.iter().map(Server::log));
    let [reigns, reloads, snapshots] =
        ["leads the group in", "loads its data again", "Sending"].map(|it| logs.matches(it).count());
    println!("{faults} faults, {reigns} reigns, {reloads} reloads, {snapshots} snapshots sent");
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(reigns > faults / 5 && reloads > 0 && snapshots > 0);
}

#[test]
fn those_of_asynchronous_replication_are_not() {
    let (nodes, relays) = Relays::start(&ochre().args(["--appendonly", "yes", "--appendfsync", "always"]), 3);
    let mut nemesis =
        Nemesis { group: Group { nodes }, relays, primary: Some(0), rng: Rng::with_seed(setting("SEED", 1)) };
    nemesis.point_at_primary(&[0, 1, 2]);
    assert!(!campaign(&mut nemesis, &FAULTS[..7], setting("FAULTS", 7) as usize).is_empty());
}

/// Gives the histories that are not linearizable.
fn campaign(nemesis: &mut Nemesis, kinds: &[Fault], count: usize) -> Vec<String> {
    let (records, is_over) = (Records(Mutex::new(KINDS.map(Record::new).into())), AtomicBool::new(false));
    let addresses = Vec::from_iter(nemesis.group.nodes.iter().map(Server::address));
    let visitor = || Visitor { addresses: &addresses, connections: BTreeMap::new(), records: &records };
    let mut faults = Vec::from_iter(kinds.iter().copied().cycle().take(count));
    nemesis.rng.shuffle(&mut faults);
    thread::scope(|scope| {
        for client in 0..CLIENTS {
            let (mut visitor, mut rng, is_over) = (visitor(), nemesis.rng.fork(), &is_over);
            scope.spawn(move || {
                // Half of them stay with a node that answers, and the others try any.
                let mut node = 0;
                while !is_over.load(Ordering::Relaxed) {
                    let (object, kind) = visitor.records.pick(&mut rng);
                    if !visitor.perform(node, object, kind.request(&mut rng, client)) || client % 2 == 0 {
                        node = rng.usize(..visitor.addresses.len());
                    }
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        let outcome = scope.spawn(|| faults.into_iter().for_each(|fault| nemesis.strike(fault))).join();
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });

    // This is what shows a loss in an object that was retired.
    let (mut visitor, mut nodes) = (visitor(), (0..addresses.len()).cycle());
    let (mut node, objects) = (nemesis.primary.unwrap_or(0), records.0.lock().unwrap().len());
    for object in 0..objects {
        wait_until(|| {
            visitor.perform(node, object, Request::Read) || {
                node = nodes.next().unwrap();
                false
            }
        });
    }
    let records = records.0.into_inner().unwrap();
    let answered = records.iter().map(|it| (it.events.len() - it.unanswered.len()) / 2).sum::<usize>();
    let unanswered = records.iter().map(|it| it.unanswered.len()).sum::<usize>();
    let broken = Vec::from_iter(records.into_iter().filter_map(Record::violation));
    println!(
        "{answered} operations answered, {unanswered} writes in doubt; {} of {objects} objects not linearizable",
        broken.len()
    );
    assert!(answered > 20 * count);
    broken
}

impl Record {
    fn new(kind: Kind) -> Self {
        Self { kind, events: Vec::new(), unanswered: Vec::new(), started: 0 }
    }

    fn violation(mut self) -> Option<String> {
        self.events.extend(self.unanswered.into_iter().map(|(id, operation)| (id, Action::Response(operation))));
        let is_sound = WGLChecker::<Object>::is_linearizable(History::from_actions(self.events.clone()));
        (!is_sound).then(|| format!("{:?}: {:?}", self.kind, self.events))
    }
}

impl Records {
    fn pick(&self, rng: &mut Rng) -> (usize, Kind) {
        let (mut records, kind) = (self.0.lock().unwrap(), *rng.choice(&KINDS).unwrap());
        let last = records.iter().rposition(|record| record.kind == kind).unwrap();
        if records[last].events.len() < 2 * MAX_OPERATIONS && records[last].unanswered.len() < MAX_UNANSWERED {
            return (last, kind);
        }
        records.push(Record::new(kind));
        (records.len() - 1, kind)
    }

    fn with<R>(&self, object: usize, work: impl FnOnce(&mut Record) -> R) -> R {
        work(&mut self.0.lock().unwrap()[object])
    }
}

impl Visitor<'_> {
    /// Says whether it got an answer. An error is taken as a promise that nothing has happened.
    fn perform(&mut self, node: usize, object: usize, request: Request) -> bool {
        let Ok(mut client) = self.connections.remove(&node).map_or_else(|| Client::connect(self.addresses[node]), Ok)
        else {
            return false;
        };
        let (id, kind) = self.records.with(object, |record| {
            record.started += 1;
            record.events.push((record.started, Action::Call(Operation(request, None))));
            (record.started, record.kind)
        });
        let reply = exchange(&mut client, &kind.commands(&format!("object:{object}"), request));
        self.connections.extend(reply.is_ok().then_some((node, client)));
        self.records.with(object, |record| match &reply {
            Ok(reply) if !reply.is_error() => {
                record.events.push((id, Action::Response(Operation(request, Some(kind.answer(request, reply))))));
            }
            Err(_) if !matches!(request, Request::Read) => record.unanswered.push((id, Operation(request, None))),
            _ => record.events.retain(|(other, _)| *other != id),
        });
        reply.is_ok_and(|reply| !reply.is_error())
    }
}

fn exchange(client: &mut Client, lines: &[String]) -> io::Result<Value> {
    client.set_timeout(Duration::from_millis(400));
    client.try_send_raw(Vec::from_iter(lines.iter().flat_map(|line| encode(line.split(' ')))))?;
    lines.iter().try_fold(Value::Null, |_, _| Ok(client.try_read()?.value))
}
