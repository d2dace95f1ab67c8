//! Which node of a cluster serves a request.
//!
//! The routes are part of each lane's parameters and change inside a barrier, so a request that finds new ones once it
//! has its locks starts again. One whose keys share a slot that is simply this node's stays on the fast path. For a slot
//! that is being moved key by key, the answer depends on which keys are here, and is found under their locks.

mod slots;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::slots::{Fate, Fates, SlotIndex};
use crate::args::Args;
use crate::client::{Client, Peer};
use crate::command::{Command, Flags};
use crate::context::Context;
use crate::error::CommandError;
use crate::key::{Key, SLOTS, Slot};
use crate::lane::Settings;
use crate::migration::SlotSet;
use crate::pubsub::Scope;
use crate::replication::Barrier;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Routes {
    pub endpoints: Vec<Endpoint>,
    /// One for each slot.
    pub slots: Vec<Route>,
    pub is_down: bool,
}

/// Where clients find a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Empty if a client is to use the host that it has just asked.
    pub host: String,
    pub port: u16,
    pub tls_port: u16,
}

/// The numbers are indexes of [`Routes::endpoints`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Unassigned,
    Own,
    /// Own, and being moved key by key.
    Migrating {
        to: u16,
    },
    Foreign {
        owner: u16,
    },
    Importing {
        owner: Option<u16>,
    },
    /// The owner is this replica's primary.
    Replicated {
        owner: u16,
    },
}

/// Why this node does not serve a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detour {
    CrossSlot,
    Unserved,
    Down,
    DownForWrites,
    /// Some of its keys have moved and some have not.
    Unstable,
    Ask(Slot, u16),
    Moved(Slot, u16),
}

/// What routing needs to know of a request.
#[derive(Clone, Copy)]
struct Request {
    slot: Slot,
    writes: bool,
    is_for_channels: bool,
    /// After ASKING.
    is_invited: bool,
    /// MIGRATE works on whichever keys of an open slot are here.
    is_migration: bool,
}

/// Whether a request is served if its keys allow it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passage {
    Free,
    /// If all of its keys are still here. Otherwise they are at that node.
    Leaving(Slot, u16),
    /// If it has one key, or all of them are here already.
    Arriving,
}

/// Those of a node that has heard nothing yet.
impl Default for Routes {
    fn default() -> Self {
        Self { endpoints: Vec::new(), slots: vec![Route::Unassigned; SLOTS.into()], is_down: true }
    }
}

impl Route {
    /// Whether this node may take writes for the slot.
    fn is_served(self) -> bool {
        matches!(self, Self::Own | Self::Migrating { .. } | Self::Importing { .. })
    }
}

impl Routes {
    #[inline]
    pub fn of(&self, slot: Slot) -> Route {
        self.slots[usize::from(slot.number())]
    }

    fn judge(&self, request: Request, reads_replicas: bool, config: &Settings) -> Result<Passage, Detour> {
        let Request { slot, writes, is_for_channels, is_invited, is_migration } = request;
        let route = self.of(slot);
        let allows_any = if is_for_channels {
            config.cluster_allow_pubsubshard_when_down
        } else {
            config.cluster_allow_reads_when_down
        };
        match route {
            Route::Unassigned | Route::Importing { owner: None } => Err(Detour::Unserved),
            _ if self.is_down && !allows_any => Err(Detour::Down),
            _ if self.is_down && writes => Err(Detour::DownForWrites),
            Route::Own => Ok(Passage::Free),
            Route::Migrating { .. } if is_migration || is_for_channels => Ok(Passage::Free),
            Route::Migrating { to } => Ok(Passage::Leaving(slot, to)),
            Route::Importing { .. } if is_migration || is_invited && is_for_channels => Ok(Passage::Free),
            Route::Importing { .. } if is_invited => Ok(Passage::Arriving),
            Route::Replicated { .. } if (reads_replicas || is_for_channels) && !writes => Ok(Passage::Free),
            Route::Foreign { owner } | Route::Replicated { owner } | Route::Importing { owner: Some(owner) } => {
                Err(Detour::Moved(slot, owner))
            }
        }
    }

    /// Whether subscribers of its shard channels belong here.
    fn has_channels(&self, slot: Slot) -> bool {
        matches!(
            self.of(slot),
            Route::Own | Route::Migrating { .. } | Route::Replicated { .. } | Route::Importing { .. }
        )
    }

    fn error(&self, detour: Detour, client: &Peer) -> CommandError {
        let (code, slot, node) = match detour {
            Detour::CrossSlot => return CommandError::CrossSlot,
            Detour::Unserved => return CommandError::SlotUnserved,
            Detour::Down => return CommandError::ClusterDown,
            Detour::DownForWrites => return CommandError::ClusterDownForWrites,
            Detour::Unstable => return CommandError::SlotUnstable,
            Detour::Ask(slot, node) => ("ASK", slot, node),
            Detour::Moved(slot, node) => ("MOVED", slot, node),
        };
        let Endpoint { host, port, tls_port } = &self.endpoints[usize::from(node)];
        let port = if client.is_tls { tls_port } else { port };
        CommandError::quoting(&[format!("{code} {} {host}:{port}", slot.number()).as_bytes()])
    }
}

impl Barrier<'_, '_> {
    /// Clients that are blocked on a slot which has left are redirected, and its shard channels lose their subscribers.
    pub fn set_routes(&mut self, routes: Routes) {
        let engine = self.db.engine;
        assert_eq!(routes.slots.len(), usize::from(SLOTS));
        engine.review_migrations(&routes);
        for slot in engine.fates.doomed() {
            // What is left of its former keys must not come back to life.
            if !matches!(routes.of(slot), Route::Foreign { .. } | Route::Unassigned) {
                self.db.purge_slot(slot);
            }
        }
        let routes = Arc::new(routes);
        if let Some(old) = engine.routes.lock().replace(Arc::clone(&routes)) {
            let has_moved = |slot| old.of(slot).is_served() && old.of(slot) != routes.of(slot);
            let mut moved = SlotSet::default();
            (0..SLOTS).filter_map(Slot::new).filter(|&slot| has_moved(slot)).for_each(|slot| _ = moved.insert(slot));
            self.db.forget_notes_in(&moved);
        }
        engine.begin_term();
        engine.clients.all().iter().for_each(|client| self.reroute(client, &routes));
    }

    fn reroute(&self, client: &Client, routes: &Routes) {
        let details = client.details();
        let (waiter, reads_replicas) = (details.waiter(), details.reads_replicas);
        if details.subscriptions[Scope::ShardChannel as usize] > 0 {
            client.waker().wake_by_ref();
        }
        drop(details);
        let Some((waiter, slot)) =
            waiter.and_then(|it| it.keys.first().map(|(_, key)| key.key().place.slot).map(|slot| (it, slot)))
        else {
            return;
        };
        let detour = match routes.of(slot) {
            _ if routes.is_down => Detour::Down,
            // The key that it waits for is missing, and so would be filled there.
            Route::Migrating { to } if waiter.awaits_fill() => Detour::Ask(slot, to),
            Route::Own | Route::Migrating { .. } | Route::Importing { .. } => return,
            Route::Replicated { .. } if reads_replicas && !waiter.command.is(Flags::WRITE) => return,
            Route::Unassigned => Detour::Unserved,
            Route::Foreign { owner } | Route::Replicated { owner } => Detour::Moved(slot, owner),
        };
        waiter.answer(self.db.engine, |reply| reply.error(&routes.error(detour, &client.peer)));
    }
}

impl Context<'_> {
    /// Whether a request needs no further routing.
    #[inline(always)]
    pub(crate) fn is_plainly_routed(&self, command: &Command, args: Args<'_>) -> bool {
        #[inline(never)]
        fn in_cluster(cx: &Context<'_>, routes: &Routes, command: &Command, args: Args<'_>) -> bool {
            command.has_sole_key && routes.of(args.key(1).place.slot) == Route::Own && !routes.is_down
                || cx.passage(command, args) == Ok(Passage::Free)
        }
        self.config.routes.as_ref().is_none_or(|routes| in_cluster(self, routes, command, args))
    }

    /// Redirects a request, as far as that does not depend on its keys being here.
    pub(crate) fn route(&self, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
        self.passage(command, args).map(drop).map_err(|detour| self.redirection(detour))
    }

    /// The rest, for a request that has its locks. EXEC has those of its commands only once it runs.
    pub(crate) fn route_keys(&mut self, command: &Command, args: Args<'_>) -> Result<(), CommandError> {
        self.check_keys(command, args).map_err(|detour| self.redirection(detour))
    }

    /// Both, for a command of a script. `only` is the one slot that the script may use, once that is known.
    pub(crate) fn route_call(
        &mut self,
        command: &Command,
        args: Args<'_>,
        only: Option<&mut Option<Slot>>,
    ) -> Result<(), CommandError> {
        self.check_keys(command, args).map_err(|detour| match detour {
            Detour::CrossSlot => CommandError::quoting(&[
                b"ERR Command '",
                command.name.as_bytes(),
                b"' in script attempted to access keys that don't hash to the same slot",
            ]),
            Detour::Unstable => CommandError::quoting(&[
                b"ERR Unable to execute multiple keys command '",
                command.name.as_bytes(),
                b"' in script because undeclared keys were accessed during rehashing of the slot",
            ]),
            Detour::Unserved => CommandError::ScriptSlotUnserved,
            Detour::Down => CommandError::ScriptClusterDown,
            Detour::DownForWrites => CommandError::ScriptClusterDownForWrites,
            Detour::Ask(..) | Detour::Moved(..) => CommandError::ScriptForeignKey,
        })?;
        match (only, slots(command, args).next()) {
            (Some(only), Some(slot)) if !self.db.is_replaying => {
                (*only.get_or_insert(slot) == slot).then_some(()).ok_or(CommandError::ScriptCrossSlot)
            }
            _ => Ok(()),
        }
    }

    /// Ends the subscriptions to the shard channels of slots that have left.
    #[cold]
    pub(crate) fn follow_routes(&mut self) {
        let Some(routes) = self.config.routes.clone() else { return };
        for channel in self.session.subscriptions.topics(Scope::ShardChannel) {
            if !routes.has_channels(Slot::of(&channel)) {
                let (session, reply) = (&mut *self.session, &mut *self.reply);
                session.subscriptions.remove(&self.engine.broker, session.client.id, Scope::ShardChannel, &channel);
                session.client.set_subscribed(!session.subscriptions.is_empty());
                session.client.collect_mail(reply);
                reply.push(3);
                reply.bulk("sunsubscribe");
                reply.bulk(&channel);
                reply.integer(session.subscriptions.counts()[Scope::ShardChannel as usize]);
            }
        }
    }

    fn redirection(&self, detour: Detour) -> CommandError {
        self.config.routes.as_ref().expect("only a cluster has detours").error(detour, &self.session.client.peer)
    }

    fn passage(&self, command: &Command, args: Args<'_>) -> Result<Passage, Detour> {
        let Some(routes) = self.config.routes.as_ref().filter(|_| !self.db.is_replaying) else {
            return Ok(Passage::Free);
        };
        let mut all = SmallVec::<[Slot; 8]>::new();
        self.for_each_part(command, args, |command, args| all.extend(slots(command, args)));
        let Some(&slot) = all.first() else { return Ok(Passage::Free) };
        if routes.of(slot) != Route::Unassigned && all.iter().any(|&other| other != slot) {
            return Err(Detour::CrossSlot);
        }
        let flags = self.flags_of(command);
        let request = Request {
            slot,
            writes: flags.contains(Flags::WRITE),
            is_for_channels: command.is(Flags::PUBSUB),
            is_invited: self.session.is_asking || flags.contains(Flags::ASKING),
            is_migration: command.name == "migrate",
        };
        routes.judge(request, self.session.reads_replicas, self.config)
    }

    fn check_keys(&mut self, command: &Command, args: Args<'_>) -> Result<(), Detour> {
        let passage = self.passage(command, args)?;
        if passage == Passage::Free {
            return Ok(());
        }
        let mut names = Vec::<Box<[u8]>>::new();
        self.for_each_part(command, args, |_, args| {
            names.extend(
                args.iter().zip(args.places()).filter(|(_, place)| place.is_some()).map(|(&name, _)| name.into()),
            );
        });
        names.sort_unstable();
        names.dedup();
        let present = names.iter().filter(|name| self.db.peek(Key::new(name)).is_some()).count();
        match passage {
            _ if present == names.len() => Ok(()),
            Passage::Leaving(slot, to) if present == 0 => Err(Detour::Ask(slot, to)),
            Passage::Arriving if names.len() == 1 => Ok(()),
            _ => Err(Detour::Unstable),
        }
    }

    /// Visits a request or, for EXEC, those that are queued.
    fn for_each_part(&self, command: &Command, args: Args<'_>, mut visit: impl FnMut(&Command, Args<'_>)) {
        match &self.session.transaction {
            Some(transaction) if command.name == "exec" => transaction.for_each(&mut visit),
            _ => visit(command, args),
        }
    }
}

/// Those of a request's keys, or of its shard channels.
fn slots<'a>(command: &Command, args: Args<'a>) -> impl Iterator<Item = Slot> + use<'a> {
    let channels = command.keys.first().filter(|_| command.is(Flags::PUBSUB)).and_then(|spec| spec.locate(&args));
    let channels = channels.into_iter().flatten().map(move |index| Slot::of(args.words()[index]));
    args.places().iter().flatten().map(|place| place.slot).chain(channels)
}
