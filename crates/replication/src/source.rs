//! A server's history, and the replicas that follow it.
//!
//! The backlog is the one copy of the stream in memory. Each replica has a cursor in it, and it keeps
//! `repl-backlog-size` bytes or whatever the last cursor needs. Without a backlog, writes are not counted, so the ID stands
//! for nothing and is replaced before it is used.

#[cfg(test)]
mod tests;

use std::time::Duration;

use ochre_config::{Config, Primary};
use ochre_engine::{
    BacklogStatus, Copies, DbId, Position, ReplicaPhase, ReplicationCounts, ReplicationId, ReplicationStatus,
    SyncRequest, SyncStart,
};

use crate::backlog::Backlog;
use crate::cuts::Cuts;
use crate::flavor::Flavor;
use crate::replica::{Dismissal, Remark, Replica, ReplicaId, Ticket};

pub struct Source {
    position: Position,
    /// The history that this one branched from, and where.
    previous: Option<(ReplicationId, u64)>,
    backlog: Option<Backlog>,
    cuts: Cuts,
    /// For each flavor, where the last command ends that it is known to fail at.
    unfit_until: [u64; Flavor::COUNT],
    replicas: Vec<Replica>,
    /// Those whose connections have yet to notice.
    dismissed: Vec<(ReplicaId, Dismissal)>,
    last_replica: u64,
    /// When there last was a replica, or a change of role.
    needed_at: Duration,
    pinged_at: Duration,
    pub counts: ReplicationCounts,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    /// The stream goes on under this ID, from this offset.
    Continue(ReplicationId, u64),
    /// For this reason.
    FullSync(&'static str),
}

/// What a primary must do now.
#[derive(Debug, PartialEq, Eq)]
pub enum Chore {
    /// Append a PING, so that the replicas know that it is alive.
    Ping,
    /// Stop recording, and call [`Source::forget`].
    EndHistory,
}

/// A replica that confirms an offset this close to the end has caught up.
const NEARLY_ALL_BYTES: u64 = 1 << 20;

impl Source {
    pub fn new(id: ReplicationId) -> Self {
        Self {
            position: Position { id, offset: 0, db: DbId::default() },
            previous: None,
            backlog: None,
            cuts: Cuts::default(),
            unfit_until: [0; Flavor::COUNT],
            replicas: Vec::new(),
            dismissed: Vec::new(),
            last_replica: 0,
            needed_at: Duration::ZERO,
            pinged_at: Duration::ZERO,
            counts: ReplicationCounts::default(),
        }
    }

    /// Where the data stands, if that is known.
    pub fn position(&self) -> Option<Position> {
        self.backlog.as_ref().map(|_| self.position)
    }

    pub fn offset(&self) -> u64 {
        self.position.offset
    }

    /// Takes up another history. There must be no backlog.
    pub fn adopt(&mut self, now: Duration, position: Position) {
        assert!(self.backlog.is_none(), "a history is forgotten before the next starts");
        (self.position, self.previous, self.backlog) = (position, None, Some(Backlog::at(position.offset)));
        (self.needed_at, self.pinged_at) = (now, now);
    }

    /// Goes on under a new ID. Replicas of the old history can follow, unless they are ahead.
    pub fn branch(&mut self, now: Duration, id: ReplicationId) {
        self.previous = Some((std::mem::replace(&mut self.position.id, id), self.position.offset));
        (self.cuts, self.needed_at) = (Cuts::default(), now);
        self.dismiss_all(&Dismissal::NewHistory);
    }

    /// Goes on under an ID that no replica can reach from an earlier one.
    pub fn rename(&mut self, id: ReplicationId) {
        (self.position.id, self.previous) = (id, None);
    }

    /// The data no longer follows from the stream.
    pub fn forget(&mut self, id: ReplicationId) {
        self.rename(id);
        self.dismiss_all(&Dismissal::NewHistory);
        (self.backlog, self.cuts, self.unfit_until) = (None, Cuts::default(), [0; Flavor::COUNT]);
    }

    /// The data is about to be replaced. Until that has worked, no offset may make this server seem up to date.
    pub fn rewind(&mut self, id: ReplicationId) {
        self.forget(id);
        self.position.offset = 0;
    }

    /// Adds to the stream, if there is a backlog.
    pub fn append(&mut self, now: Duration, bytes: &[u8], config: &Config) {
        let Some(backlog) = &mut self.backlog else { return };
        self.position.offset += bytes.len() as u64;
        let kept = usize::try_from(config.repl_backlog_size).unwrap_or(usize::MAX);
        if self.replicas.is_empty() && bytes.len() > kept {
            *backlog = Backlog::at(self.position.offset - kept as u64);
            backlog.append(&bytes[bytes.len() - kept..]);
        } else {
            backlog.append(bytes);
        }
        self.enforce_limits(now, config);
    }

    /// Says which database the stream has selected at its end.
    pub fn select(&mut self, db: DbId) {
        self.position.db = db;
    }

    /// Says that the stream has all of a cut of the journal.
    pub fn note_cut(&mut self, cut: u64) {
        self.cuts.note(cut, self.position.offset);
    }

    /// After [`Admission::FullSync`], the replica must [`Source::join`] a snapshot or [`Source::enlist`] for one.
    pub fn admit(&mut self, now: Duration, request: &SyncRequest, address: Primary) -> (ReplicaId, Admission) {
        let flavor = Flavor::of(request);
        let cursor = match request.start {
            SyncStart::Resume { id, offset } if !request.is_snapshot_only => {
                let cursor = self.resume(id, offset, flavor, request.takes_new_id);
                self.counts.refused_partial_syncs += u64::from(cursor.is_err());
                cursor
            }
            _ => Err("it asks for one"),
        };
        *(if cursor.is_ok() { &mut self.counts.partial_syncs } else { &mut self.counts.full_syncs }) += 1;
        self.last_replica += 1;
        let id = ReplicaId(self.last_replica);
        self.replicas.push(Replica {
            id,
            address,
            flavor,
            phase: if cursor.is_ok() { ReplicaPhase::Online } else { ReplicaPhase::AwaitingSnapshot },
            confirms: request.start != SyncStart::Untracked,
            wants_stream: !request.is_snapshot_only,
            ticket: None,
            cursor: cursor.ok(),
            is_catching_up: cursor.is_err(),
            applied: None,
            stored: None,
            heard_at: now,
            over_soft_limit_since: None,
        });
        (id, cursor.map_or_else(Admission::FullSync, |offset| Admission::Continue(self.position.id, offset)))
    }

    /// Lets a replica share a snapshot that has started, if the stream since then is still here and fit for it.
    pub fn join(&mut self, id: ReplicaId, snapshot: Position) -> bool {
        let Ok(flavor) = self.replica(id).map(|replica| replica.flavor) else { return false };
        let cursor = self.resume(Some(snapshot.id), Some(snapshot.offset), flavor, false).ok();
        self.replica(id).into_iter().for_each(|replica| replica.cursor = cursor);
        cursor.is_some()
    }

    pub fn enlist(&mut self, id: ReplicaId, ticket: Ticket) {
        self.replica(id).into_iter().for_each(|replica| replica.ticket = Some(ticket));
    }

    /// Whether any replica needs the stream from the start of a snapshot on.
    pub fn is_stream_wanted(&self, ticket: Ticket) -> bool {
        self.replicas.iter().any(|replica| replica.ticket == Some(ticket) && replica.wants_stream)
    }

    /// The snapshot starts here. The position is one to go on from only if there is a backlog.
    pub fn start_snapshot(&mut self, ticket: Ticket) -> Position {
        for replica in self.replicas.iter_mut().filter(|it| it.ticket == Some(ticket) && it.wants_stream) {
            replica.cursor = self.backlog.as_ref().map(|_| self.position.offset);
        }
        let is_stranded = |it: &mut Replica| it.ticket == Some(ticket) && it.wants_stream && it.cursor.is_none();
        self.dismiss_if(&Dismissal::NewHistory, is_stranded);
        self.position
    }

    pub fn set_phase(&mut self, now: Duration, id: ReplicaId, phase: ReplicaPhase) {
        self.replica(id).into_iter().for_each(|replica| (replica.phase, replica.heard_at) = (phase, now));
    }

    /// How much of the stream waits for a replica, and whether that is still catching up with a full sync.
    pub fn waiting(&mut self, id: ReplicaId) -> Result<(u64, bool), Dismissal> {
        let end = self.position.offset;
        self.replica(id).map(|replica| (end - replica.cursor.unwrap_or(end), replica.is_catching_up))
    }

    /// Appends the next bytes for a replica to `out`, and moves its cursor.
    pub fn take(&mut self, id: ReplicaId, max_len: usize, out: &mut Vec<u8>) {
        let replica = self.replicas.iter_mut().find(|replica| replica.id == id);
        if let (Some(cursor), Some(backlog)) = (replica.and_then(|it| it.cursor.as_mut()), &self.backlog) {
            let before = out.len();
            backlog.read(*cursor, max_len, out);
            *cursor += (out.len() - before) as u64;
        }
    }

    /// No replica of this flavor may resume before `offset`.
    pub fn note_unfit(&mut self, id: ReplicaId, offset: u64) {
        if let Ok(flavor) = self.replica(id).map(|replica| replica.flavor as usize) {
            self.unfit_until[flavor] = self.unfit_until[flavor].max(offset);
        }
    }

    pub fn hear(&mut self, now: Duration, id: ReplicaId, remark: Remark) {
        let end = self.position.offset;
        let Ok(replica) = self.replica(id) else { return };
        replica.heard_at = now;
        if let Remark::Confirms { applied, stored } = remark {
            replica.applied = replica.applied.max(Some(applied.min(end)));
            replica.stored = replica.stored.max(stored.map(|stored| stored.min(end)));
            replica.is_catching_up &= applied.saturating_add(NEARLY_ALL_BYTES) < end;
        }
    }

    /// Whether a replica has said anything within `repl-timeout`.
    pub fn is_heard(&self, now: Duration, id: ReplicaId, config: &Config) -> bool {
        let is_recent = |at| now.saturating_sub(at).as_secs() < config.repl_timeout.into();
        self.replicas.iter().any(|replica| replica.id == id && is_recent(replica.heard_at))
    }

    /// Call this once, when a replica's connection has ended. It gives the first reason for that.
    pub fn part_with(&mut self, id: ReplicaId, cause: &Dismissal) -> Dismissal {
        self.dismiss_if(cause, |replica| replica.id == id);
        let found = self.dismissed.extract_if(.., |(dismissed, _)| *dismissed == id).next();
        found.map_or_else(|| cause.clone(), |(_, cause)| cause)
    }

    /// Applies the limits and time-outs. The chore is for a primary alone.
    pub fn tick(&mut self, now: Duration, config: &Config) -> Option<Chore> {
        self.dismiss_if(&Dismissal::Silent, |replica| replica.is_silent(now, config));
        self.enforce_limits(now, config);
        if self.replicas.is_empty() {
            self.pinged_at = now;
            let is_stale =
                config.repl_backlog_ttl > 0 && now.saturating_sub(self.needed_at).as_secs() >= config.repl_backlog_ttl;
            return (is_stale && self.backlog.is_some()).then_some(Chore::EndHistory);
        }
        self.needed_at = now;
        let is_due = now.saturating_sub(self.pinged_at).as_secs() >= config.repl_ping_replica_period.into();
        is_due.then(|| {
            self.pinged_at = now;
            Chore::Ping
        })
    }

    pub fn has_replicas(&self) -> bool {
        !self.replicas.is_empty()
    }

    pub fn copies(&self, cut: u64) -> Copies {
        let Some(end) = self.cuts.end_of(cut) else { return Copies::default() };
        let online = || self.replicas.iter().filter(|replica| replica.phase == ReplicaPhase::Online);
        Copies {
            applied: online().filter(|replica| replica.applied >= Some(end)).count(),
            stored: online().filter(|replica| replica.stored >= Some(end)).count(),
        }
    }

    /// Those that count for `min-replicas-to-write`.
    pub fn good_replicas(&self, now: Duration, config: &Config) -> usize {
        let is_good = |replica: &&Replica| {
            replica.phase == ReplicaPhase::Online
                && now.saturating_sub(replica.heard_at).as_secs() <= config.min_replicas_max_lag.into()
        };
        self.replicas.iter().filter(is_good).count()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.backlog.as_ref().map_or(0, Backlog::memory_bytes)
    }

    /// All but the link to a primary, and the failover.
    pub fn status(&self, now: Duration) -> ReplicationStatus {
        ReplicationStatus {
            id: self.position.id,
            previous: self.previous,
            offset: self.position.offset,
            backlog: self.backlog.as_ref().map(|it| BacklogStatus { len: it.len(), memory_bytes: it.memory_bytes() }),
            replicas: self.replicas.iter().map(|replica| replica.status(now)).collect(),
            counts: self.counts,
            ..ReplicationStatus::default()
        }
    }

    fn resume(
        &self,
        id: Option<ReplicationId>,
        offset: Option<u64>,
        flavor: Flavor,
        takes_new_id: bool,
    ) -> Result<u64, &'static str> {
        let (id, offset) = id.zip(offset).ok_or("its position is nonsense")?;
        match (self.previous, &self.backlog) {
            _ if id == self.position.id => {}
            (Some((previous, end)), _) if id == previous && takes_new_id && offset <= end => {}
            (Some((previous, end)), _) if id == previous && offset > end => {
                return Err("it has writes that this server never got");
            }
            _ => return Err("it has another history"),
        }
        if !self.backlog.as_ref().is_some_and(|backlog| backlog.reaches(offset)) {
            Err("the backlog does not have its offset")
        } else if offset < self.unfit_until[flavor as usize] {
            Err("the backlog has a command that it cannot apply")
        } else {
            Ok(offset)
        }
    }

    fn replica(&mut self, id: ReplicaId) -> Result<&mut Replica, Dismissal> {
        let cause = || self.dismissed.iter().find(|it| it.0 == id).map_or(Dismissal::NewHistory, |it| it.1.clone());
        self.replicas.iter_mut().find(|replica| replica.id == id).ok_or_else(cause)
    }

    fn enforce_limits(&mut self, now: Duration, config: &Config) {
        let end = self.position.offset;
        self.dismiss_if(&Dismissal::Lagging, |replica| replica.is_lagging(now, end, config));
        let cursors = self.replicas.iter().filter_map(|replica| replica.cursor);
        let needed = cursors.fold(end.saturating_sub(config.repl_backlog_size), u64::min);
        self.backlog.iter_mut().for_each(|backlog| backlog.trim(needed));
    }

    fn dismiss_all(&mut self, cause: &Dismissal) {
        self.dismiss_if(cause, |_| true);
    }

    fn dismiss_if(&mut self, cause: &Dismissal, is_doomed: impl FnMut(&mut Replica) -> bool) {
        self.dismissed.extend(self.replicas.extract_if(.., is_doomed).map(|replica| (replica.id, cause.clone())));
    }
}
