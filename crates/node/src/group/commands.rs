//! RAFT, and the group as INFO, ROLE and WAIT show it.

use std::io;
use std::sync::atomic::Ordering;

use ochre_config::Primary;
use ochre_consensus::{Member, Role, Status};
use ochre_engine::{LinkPhase, LinkStatus, ReplicaPhase, ReplicaStatus, ReplicationStatus};
use ochre_resp::Value;

use super::Driver;
use crate::workers;

impl ochre_engine::Group for Driver {
    fn call(&self, words: &[&[u8]], client: u64) -> Value {
        let (subcommand, argument) =
            (words[1].to_ascii_lowercase(), words.get(2).map(|word| String::from_utf8_lossy(word)));
        if words[0].eq_ignore_ascii_case(b"sentinel") {
            return self.discover(&subcommand, words.get(2).copied());
        }
        let outcome = self.group().and_then(|group| match (&subcommand[..], argument.as_deref()) {
            (b"status", _) => Ok(self.describe(&group.status())),
            (subcommand, node) => self.change(subcommand, node, client).and(Ok(Value::Simple("OK".into()))),
        });
        outcome.unwrap_or_else(|error| Value::Error(format!("ERR {error}").into()))
    }

    fn status(&self) -> ReplicationStatus {
        let (status, mut shown) = (self.current(), ReplicationStatus::default());
        shown.offset = status.as_ref().map_or(0, |status| status.applied_index);
        match status {
            Some(status) if status.role == Role::Leader => {
                let replica = |member: &Member| {
                    let (offset, lag) = (member.matched_index?, member.silence.filter(|_| member.fault.is_none())?);
                    // A shutdown need not wait for it, since a majority has all that was answered.
                    let (phase, confirms) = (ReplicaPhase::Online, false);
                    Some(ReplicaStatus { address: member.address.parse().ok()?, phase, confirms, offset, lag })
                };
                shown.replicas = status.members.iter().filter(|it| it.id != status.id).filter_map(replica).collect();
            }
            status => {
                let leader = status.as_ref().and_then(|status| status.leading_member()?.address.parse().ok());
                shown.link = Some(LinkStatus {
                    phase: if leader.is_some() { LinkPhase::Up } else { LinkPhase::Waiting },
                    primary: leader.unwrap_or(Primary { host: "?".into(), port: 0 }),
                    age: None,
                    has_been_up: false,
                    silence: Default::default(),
                    read_offset: status.map_or(0, |status| status.last_index),
                });
            }
        }
        shown
    }

    fn copies(&self, cut: u64) -> usize {
        let index = self.released.lock().iter().find(|(released, _)| *released >= cut).map(|&(_, index)| index);
        let Some((status, index)) = self.current().zip(index) else { return 0 };
        status.members.iter().filter(|member| member.id != status.id && member.matched_index >= Some(index)).count()
    }

    fn report(&self) -> Vec<(&'static str, String)> {
        let Some(status) = self.current() else { return Vec::new() };
        let leader = status.leading_member().map(|member| member.address.clone());
        let voters = status.members.iter().filter(|member| member.is_voter).count() as u64;
        let texts = [("raft_id", id_text(status.id)), ("raft_role", name_of(status.role).into())];
        let numbers = [
            ("raft_has_leader", leader.is_some().into()),
            ("raft_term", status.term),
            ("raft_voters", voters),
            ("raft_last_index", status.last_index),
            ("raft_committed_index", status.committed_index),
            ("raft_applied_index", status.applied_index),
            ("raft_snapshot_index", status.snapshot_index),
        ];
        let numbers = numbers.map(|(name, number)| (name, number.to_string()));
        texts.into_iter().chain([("raft_leader", leader.unwrap_or_default())]).chain(numbers).collect()
    }

    fn has_state(&self) -> bool {
        self.current().is_some_and(|status| status.applied_index > 0)
    }
}

impl Driver {
    fn change(&self, subcommand: &[u8], node: Option<&str>, client: u64) -> io::Result<()> {
        let group = self.group()?;
        let id = || node.map(|name| Ok::<_, io::Error>(group.status().member(name)?.id)).transpose();
        workers::hand_off();
        if subcommand == b"init" {
            let peers = Vec::from_iter(self.engine.config().raft_peers.iter().map(Primary::address));
            return self.wait_for(group.init(&peers));
        }
        group.status().require_leader()?;
        match subcommand {
            b"add" => {
                let address = node.unwrap_or_default().parse::<Primary>().map_err(io::Error::other)?;
                self.wait_for(group.add(&address.address()))
            }
            b"remove" => match id()?.expect("the command has an argument") {
                id if id == group.status().id => self.drained(client, group.remove(id)),
                id => self.wait_for(group.remove(id)),
            },
            _ => match id()? {
                Some(id) if id == group.status().id => Ok(()),
                id => self.drained(client, group.transfer(id)),
            },
        }
    }

    /// Gives the lead up with nothing uncommitted, so that the data need not be loaded again.
    fn drained(&self, client: u64, step_down: impl Future<Output = io::Result<()>> + Send) -> io::Result<()> {
        let (_pause, moment) = self.engine.in_barrier(|barrier| (barrier.stop_writes(&self.engine), barrier.moment()));
        if !self.engine.await_committed(moment) {
            return Err(io::Error::other("this node is no longer the leader"));
        }
        self.spared.store(client, Ordering::Relaxed);
        let outcome = self.wait_for(step_down);
        self.spared.store(0, Ordering::Relaxed);
        outcome
    }

    /// A worker's thread may not enter another runtime, so this takes one of its own.
    fn wait_for(&self, work: impl Future<Output = io::Result<()>> + Send) -> io::Result<()> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || self.runtime.block_on(work))?;
            thread.join().expect("a panic ends the process")
        })
    }

    fn describe(&self, status: &Status) -> Value {
        let number = |number: Option<u64>| number.map_or(Value::Null, |number| Value::Integer(number.cast_signed()));
        let text = |text: Option<String>| text.map_or(Value::Null, Value::bulk);
        let member = |member: &Member| {
            Value::map([
                ("id", Value::bulk(id_text(member.id))),
                ("address", Value::bulk(&*member.address)),
                ("voter", Value::Integer(member.is_voter.into())),
                ("matched-index", number(member.matched_index)),
                ("silent-ms", number(member.silence.map(|time| time.as_millis() as u64))),
                ("error", text(member.fault.clone())),
            ])
        };
        Value::map([
            ("id", Value::bulk(id_text(status.id))),
            ("group", Value::bulk(&*self.engine.config().raft_group)),
            ("group-id", text(status.group.map(id_text))),
            ("role", Value::bulk(name_of(status.role))),
            ("leader", text(status.leading_member().map(|member| member.address.clone()))),
            ("term", number(Some(status.term))),
            ("last-index", number(Some(status.last_index))),
            ("committed-index", number(Some(status.committed_index))),
            ("applied-index", number(Some(status.applied_index))),
            ("snapshot-index", number(Some(status.snapshot_index))),
            ("members", Value::Array(status.members.iter().map(member).collect())),
        ])
    }
}

pub(super) fn id_text(id: u64) -> String {
    format!("{id:016x}")
}

fn name_of(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Candidate => "candidate",
        Role::Outsider => "outsider",
    }
}
