//! Forming a group, and changing its members or its leader.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers};
use tokio::time::timeout;
use tracing::info;

use super::{Group, Member, Role, Status};
use crate::codec::{Wire, checksum};
use crate::folder::{Image, VERSION};
use crate::messages::{Profile, Request, Response};
use crate::network::out_of_turn;
use crate::{LogId, Membership, Meta, Snapshot, StoredMembership, Vote};

const MAX_MEMBERS: usize = 9;
/// How long a new member may take to catch up.
const CATCH_UP_TIME: Duration = Duration::from_secs(3600);

fn refusal<T>(text: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(text.into()))
}

impl Status {
    /// By its address or its ID.
    pub fn member(&self, name: &str) -> io::Result<&Member> {
        let is_named = |member: &&Member| member.address == name || format!("{:016x}", member.id) == name;
        self.members
            .iter()
            .find(is_named)
            .map_or_else(|| refusal("the group has no such node: RAFT STATUS lists them"), Ok)
    }

    pub fn leading_member(&self) -> Option<&Member> {
        self.members.iter().find(|member| Some(member.id) == self.leader)
    }

    pub fn require_leader(&self) -> io::Result<()> {
        match self.leading_member() {
            _ if self.role == Role::Leader => Ok(()),
            Some(leader) => refusal(format!("this node is not the leader: send that to {}", leader.address)),
            None => refusal("this node knows no leader"),
        }
    }

    fn voters(&self) -> BTreeSet<u64> {
        self.members.iter().filter(|member| member.is_voter).map(|member| member.id).collect()
    }
}

impl Group {
    /// Makes the nodes at these addresses a group, and waits until it has a leader.
    pub async fn init(&self, addresses: &[String]) -> io::Result<()> {
        self.form(addresses, true).await
    }

    /// Makes a node a voter once it has caught up, in place of any other that had its address.
    pub async fn add(&self, address: &str) -> io::Result<()> {
        let (_changing, status) = (self.begin_change()?, self.status());
        let Profile { id, group, .. } = self.probe(address).await?;
        if group.is_some() && group != status.group {
            return refusal(format!("{address} belongs to another group: stop it, and remove its folder 'raft'"));
        }
        let (known, node) = (status.members.iter().find(|member| member.id == id), BasicNode::new(address));
        let replaced =
            Vec::from_iter(status.members.iter().filter(|it| it.address == address && it.id != id).map(|it| it.id));
        match known {
            Some(known) if known.is_voter && known.address == address => {
                return refusal(format!("{address} is a member already"));
            }
            Some(_) => self.change(ChangeMembers::SetNodes([(id, node)].into())).await?,
            None if status.members.len() - replaced.len() >= MAX_MEMBERS => {
                return refusal(format!("a group has at most {MAX_MEMBERS} nodes"));
            }
            None => self.change(ChangeMembers::AddNodes([(id, node)].into())).await?,
        }
        let goal = self.status().last_index;
        let has_caught_up =
            |status: &Status| status.members.iter().any(|it| it.id == id && it.matched_index >= Some(goal));
        let is_lost = |status: &Status| {
            let is_silent =
                |it: &Member| it.fault.is_some() && it.silence.is_none_or(|time| time > self.network.patience);
            status.role != Role::Leader || status.members.iter().any(|it| it.id == id && is_silent(it))
        };
        self.wait_until(CATCH_UP_TIME, |status| has_caught_up(status) || is_lost(status)).await;
        if !has_caught_up(&self.status()) {
            return refusal(format!(
                "{address} has not caught up, and does not vote: send RAFT ADD again, or RAFT REMOVE"
            ));
        }
        let voters = self.status().voters().into_iter().filter(|voter| !replaced.contains(voter)).chain([id]);
        self.change(ChangeMembers::ReplaceAllVoters(voters.collect())).await?;
        self.forget(&replaced).await.inspect(|()| info!("The node at {address} is now a member"))
    }

    pub async fn remove(&self, id: u64) -> io::Result<()> {
        let (_changing, status) = (self.begin_change()?, self.status());
        let mut voters = status.voters();
        if voters.remove(&id) {
            let is_there =
                |it: &&Member| it.id == status.id || it.silence.is_some_and(|time| time < self.election_timeout);
            let there = status.members.iter().filter(|it| voters.contains(&it.id)).filter(is_there).count();
            if 2 * there <= voters.len() {
                return refusal("without that node, no majority of the others could be reached");
            }
            self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        }
        self.forget(&[id]).await?;
        if id == status.id {
            self.wait_until(self.network.patience, |status| status.role != Role::Leader).await;
        }
        Ok(())
    }

    /// Hands the lead to a voter, or to the first that has all of the log. The host must have stopped its writes.
    pub async fn transfer(&self, to: Option<u64>) -> io::Result<()> {
        let _changing = self.begin_change()?;
        let heir = |status: &Status| {
            let is_fit = |it: &&Member| {
                let is_there = it.silence.is_some_and(|time| time < self.election_timeout / 2) && it.fault.is_none();
                it.is_voter && it.id != status.id && is_there && it.matched_index == Some(status.last_index)
            };
            status.members.iter().filter(is_fit).map(|member| member.id).find(|&id| to.is_none_or(|to| to == id))
        };
        self.wait_until(self.election_timeout, |status| heir(status).is_some()).await;
        let Some(heir) = heir(&self.status()) else {
            return refusal("no such voter is in touch and has all of the log");
        };
        self.raft.trigger().transfer_leader(heir).await.map_err(io::Error::other)?;
        let has_passed = self.wait_until(self.network.patience, |status| status.leader == Some(heir)).await;
        if has_passed { Ok(()) } else { refusal("the other node has not taken over in time") }
    }

    pub(super) async fn profile(&self) -> io::Result<Profile> {
        let ((id, group, _), is_formed) = (self.machine.folder.identity(), self.raft.is_initialized().await);
        let seed =
            self.with_machine(|machine| machine.host.seed().map(|path| fingerprint(&File::open(path)?)).transpose());
        let (name, is_formed) = (self.name.clone(), is_formed.map_err(io::Error::other)?);
        Ok(Profile { version: VERSION, id, name, group, is_formed, seed: seed.await? })
    }

    /// If only another node has a file to start from, that one does it, unless it is what has asked.
    pub(super) async fn form(&self, addresses: &[String], may_delegate: bool) -> io::Result<()> {
        let _changing = self.changing.try_lock().or_else(|_| refusal("the group is being formed"))?;
        let (own, mut nodes, mut seeds) = (self.profile().await?, BTreeMap::new(), BTreeMap::new());
        if own.is_formed {
            return refusal("this node is in a group already");
        } else if !(1..=MAX_MEMBERS).contains(&addresses.len()) {
            return refusal(format!("raft-peers must name 1 to {MAX_MEMBERS} nodes, this one among them"));
        }
        for address in addresses {
            let profile = self.probe(address).await?;
            if profile.is_formed {
                return refusal(format!("{address} is in a group already: RAFT ADD on its leader admits this node"));
            } else if let Some(BasicNode { addr }) = nodes.insert(profile.id, BasicNode::new(address)) {
                return refusal(format!("{addr} and {address} are one node, or one has a copy of the other's folder"));
            }
            seeds.extend(profile.seed.map(|seed| (seed, address)));
        }
        match (Vec::from_iter(seeds).as_slice(), own.seed) {
            _ if !nodes.contains_key(&own.id) => return refusal("raft-peers must name this node too"),
            ([(_, one), (_, other), ..], _) => {
                return refusal(format!("{one} and {other} have different snapshots to start from: move one away"));
            }
            ([((len, _), address)], None) if may_delegate => {
                let mut link = self.network.dial(address).await?;
                self.network.ask(&mut link, &Request::Init(addresses.to_vec()), len + (30 << 20)).await?;
            }
            (_, seed) => self.found(nodes, seed.map(|_| own.id)).await?,
        }
        let has_leader =
            self.wait_until(CATCH_UP_TIME.min(30 * self.network.patience), |status| status.leader.is_some()).await;
        if has_leader { Ok(()) } else { refusal("the group is formed, but has no leader yet") }
    }

    /// Nodes that found the same group at the same time agree on its ID, unless each has its own data for it.
    async fn found(&self, nodes: BTreeMap<u64, BasicNode>, seeder: Option<u64>) -> io::Result<()> {
        let mut bytes = Vec::new();
        (Vec::from_iter(nodes.clone()), seeder).put(&mut bytes);
        let seed = self.with_machine(move |machine| {
            let seed = machine.host.seed().filter(|_| seeder.is_some());
            seed.iter().try_for_each(|seed| machine.try_loading(seed))?;
            machine.folder.join(checksum(&bytes))?;
            seed.map(File::open).transpose()
        });
        let Some(seed) = seed.await? else { return self.raft.initialize(nodes).await.map_err(io::Error::other) };
        // As if a leader had left it: so the others get it whole or not at all, and cannot lead before they have it.
        let (first, voters) = (Some(LogId::new_term_index(1, 0)), vec![nodes.keys().copied().collect()]);
        let members = Membership::new(voters, nodes).map_err(io::Error::other)?;
        let meta = Meta { last_log_id: first, last_membership: StoredMembership::new(first, members) };
        let snapshot = Snapshot { meta, snapshot: Image::Open(seed) };
        self.raft.install_full_snapshot(Vote::new_committed(1, 0), snapshot).await.map_err(io::Error::other)?;
        self.raft.trigger().elect(false).await.map_err(io::Error::other)
    }

    async fn probe(&self, address: &str) -> io::Result<Profile> {
        let ask = async { self.network.ask(&mut self.network.dial(address).await?, &Request::Probe, 0).await };
        match ask.await.or_else(|error| refusal(format!("cannot reach {address}: {error}")))? {
            Response::Profile(Profile { version, .. }) if version != VERSION => {
                refusal(format!("{address} speaks version {version} of the protocol, not {VERSION}"))
            }
            Response::Profile(Profile { name, .. }) if name != self.name => {
                refusal(format!("{address} has the raft-group {name:?}, not {:?}", self.name))
            }
            Response::Profile(profile) => Ok(profile),
            _ => Err(out_of_turn()),
        }
    }

    /// A change of voters has two entries. A leader that finds only the first needs majorities of both sets, until this.
    pub(super) async fn finish_change(&self) {
        if let [_, voters] = &self.metrics().membership_config.membership().get_joint_config()[..]
            && let Ok(_changing) = self.begin_change()
        {
            _ = self.change(ChangeMembers::ReplaceAllVoters(voters.clone())).await;
        }
    }

    fn begin_change(&self) -> io::Result<tokio::sync::MutexGuard<'_, ()>> {
        self.status().require_leader()?;
        self.changing.try_lock().or_else(|_| refusal("another change of the group is under way"))
    }

    /// Removes those of these nodes that are still listed. None of them may be a voter.
    async fn forget(&self, ids: &[u64]) -> io::Result<()> {
        let listed = BTreeSet::from_iter(self.status().members.iter().map(|it| it.id).filter(|id| ids.contains(id)));
        if listed.is_empty() { Ok(()) } else { self.change(ChangeMembers::RemoveNodes(listed)).await }
    }

    async fn change(&self, change: ChangeMembers<u64, BasicNode>) -> io::Result<()> {
        let unknown = |cause: String| {
            refusal(format!("the change may or may not take effect, as RAFT STATUS will show: {cause}"))
        };
        let index = match timeout(5 * self.network.patience, self.raft.change_membership(change, false)).await {
            Ok(Ok(response)) => response.log_id.index,
            Ok(Err(error)) => return unknown(error.to_string()),
            Err(_) => return unknown("no majority answers".into()),
        };
        self.wait_until(self.network.patience, |status| status.applied_index > index).await;
        Ok(())
    }
}

/// A snapshot ends with its checksum.
fn fingerprint(file: &File) -> io::Result<(u64, u64)> {
    let len = file.metadata()?.len();
    let mut end = vec![0; len.min(4096) as usize];
    file.read_exact_at(&mut end, len - len.min(4096))?;
    Ok((len, checksum(&end)))
}
