//! One run of a script: the commands that it may call, and the time that it may take.

use std::io::IoSlice;
use std::mem;
use std::time::Duration;

use ochre_lua::{Call, Dialect, Function, Host, Interruption, Replication, ScriptFlags, Ticker, Vm};
use ochre_resp::Protocol;
use smallvec::SmallVec;

use super::InScript;
use super::busy::BusyScript;
use crate::acl::Setting;
use crate::args::Args;
use crate::command::{Command, Flags, Names};
use crate::context::Context;
use crate::db::EffectState;
use crate::engine::{Conditions, Engine};
use crate::error::{CommandError, Outcome};
use crate::journal::Audience;
use crate::key::{CHANNEL_SHARD, Place, Slot};
use crate::reply::Reply;

/// After this long, the worker goes on without the script.
const MAX_TIME_ON_WORKER: Duration = Duration::from_millis(1);
/// How often a busy script wakes the requests that wait for its locks.
const INTERRUPTION_INTERVAL: Duration = Duration::from_millis(10);
/// Nothing can kill the compiler, which is slow on some generated code and otherwise reads tens of megabytes a second.
const MAX_COMPILE_TIME: Duration = Duration::from_secs(30);

/// A request to run a script: `name script numkeys key... argument...`.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<'a> {
    words: &'a [&'a [u8]],
    key_count: usize,
}

/// Keeps the time of Lua code. It starts at the first tick, so that a short script reads no clock.
pub(crate) struct Pacer<'a> {
    engine: &'a Engine,
    started: Option<Duration>,
    has_left_worker: bool,
    limit: (Duration, Interruption),
}

struct Runner<'r, 'a> {
    cx: &'r mut Context<'a>,
    pacer: Pacer<'a>,
    dialect: Dialect,
    name: &'r [u8],
    words: &'r [&'r [u8]],
    is_read_only: bool,
    /// Whether the first write is refused if it may take memory. Later ones are not: there is no way back.
    lacks_memory: bool,
    has_written: bool,
    /// In a cluster, a script with flags keeps to one slot unless it declares otherwise. This is that slot, once known.
    only_slot: Option<Option<Slot>>,
    /// How long the script had run when it last interrupted the others, once it is busy.
    interrupted_at: Option<Duration>,
}

impl<'a> Invocation<'a> {
    #[inline]
    pub(crate) fn new(args: Args<'a>, key_count: i64) -> Result<Self, CommandError> {
        match usize::try_from(key_count) {
            Ok(key_count) if key_count <= args.len() - 3 => Ok(Self { words: args.words(), key_count }),
            Ok(_) => Err(CommandError::MoreKeysThanArguments),
            Err(_) => Err(CommandError::NegativeKeyCount),
        }
    }

    /// `flags` are `None` for a script that declares nothing, which is judged by each command that it calls.
    pub(super) fn run(
        self,
        cx: &mut Context<'_>,
        vm: &mut Vm,
        function: &Function,
        name: &[u8],
        flags: Option<ScriptFlags>,
    ) -> Outcome {
        cx.db.hold_messages();
        let declares = |flag| flags.is_some_and(|flags| flags.contains(flag));
        let lacks_memory = cx.db.lacks_memory && !declares(ScriptFlags::ALLOW_OOM);
        if flags.is_some() && !declares(ScriptFlags::NO_WRITES) {
            if lacks_memory {
                return Err(CommandError::OutOfMemory.into());
            }
            cx.check_writable()?;
            if cx.command.is(Flags::READONLY) {
                return Err(CommandError::WritingScriptAsReadOnly.into());
            }
        }
        if cx.config.cluster_enabled && declares(ScriptFlags::NO_CLUSTER) {
            return Err(CommandError::ScriptNotForCluster.into());
        }
        if cx.is_stale() && !declares(ScriptFlags::ALLOW_STALE) {
            return Err(CommandError::PrimaryDown.into());
        }
        let is_read_only = declares(ScriptFlags::NO_WRITES) || cx.command.is(Flags::READONLY);
        let (keys, arguments) = self.words[3..].split_at(self.key_count);
        let keeps_to_one_slot =
            cx.config.cluster_enabled && flags.is_some() && !declares(ScriptFlags::ALLOW_CROSS_SLOT_KEYS);
        let only_slot = keeps_to_one_slot.then(|| keys.first().map(|key| Slot::of(key)));
        let call = Call { function, name, keys, arguments, protocol: cx.reply.protocol };

        // The script's commands write to an output of their own, while its result goes to the client's.
        let mut output = mem::replace(cx.reply, Reply::new(Protocol::Resp2));
        let outside = (cx.db.id, mem::replace(&mut cx.is_nested, true));
        cx.session.script = Some(InScript::default());
        let mut runner = Runner {
            pacer: Pacer::for_loading(cx.engine, Duration::MAX),
            cx,
            dialect: vm.dialect(),
            name,
            words: self.words,
            is_read_only,
            lacks_memory,
            has_written: false,
            only_slot,
            interrupted_at: None,
        };
        let outcome = vm.call(&call, &mut runner, output.wire());
        if runner.interrupted_at.is_some() {
            cx.engine.hot.set_condition(Conditions::BUSY, false);
            cx.engine.locks.end_interruption();
            *cx.engine.scripts.busy.lock() = None;
        }
        cx.session.script = None;
        (cx.db.id, cx.is_nested) = outside;
        (cx.db.audience, cx.db.effect) = (Some(Audience::All), EffectState::Recorded);
        *cx.reply = output;
        cx.reply.trim();

        let Err(failure) = outcome else { return Ok(()) };
        let error = CommandError::quoting(&[&failure.text]);
        if !failure.is_from_command {
            return Err(error.into());
        }
        cx.db.lane.stats.calls.of(cx.command).failed.add(1);
        cx.reply.error(&error);
        Ok(())
    }
}

impl Host for Runner<'_, '_> {
    fn call(
        &mut self,
        words: &[&[u8]],
        protocol: Protocol,
        wire: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<(), Interruption> {
        (self.cx.reply.protocol, self.cx.reply.max_bytes) = (protocol, Some(max_bytes));
        mem::swap(self.cx.reply.wire(), wire);
        let names = self.cx.names();
        let called = names.find_called(words);
        match self.admit(called, words) {
            Ok(command) if names.has_renames => {
                self.execute(command, &[&[Names::own_word(words[0], command)], &words[1..]].concat())?;
            }
            Ok(command) => self.execute(command, words)?,
            Err(error) => {
                called.into_iter().for_each(|command| self.cx.db.lane.stats.calls.of(command).rejected.add(1));
                self.cx.refuse(&error);
            }
        }
        if !self.cx.reply.has_segments() {
            mem::swap(self.cx.reply.wire(), wire);
            return Ok(());
        }
        while !self.cx.reply.is_empty() && wire.len() <= max_bytes {
            let (mut slices, before) = ([IoSlice::new(&[])], wire.len());
            self.cx.reply.pending(&*self.cx.engine.host, |_| true, &mut slices);
            wire.extend_from_slice(&slices[0]);
            self.cx.reply.advance(wire.len() - before);
            self.tick()?;
        }
        Ok(())
    }

    fn permits(&mut self, words: &[&[u8]]) -> Result<bool, &'static str> {
        let command = self.cx.names().find_called(words).ok_or("Invalid command passed to redis.acl_check_cmd()")?;
        command
            .accepts(words.len())
            .then(|| self.cx.is_permitted(command, words))
            .ok_or("Wrong number of args for redis.acl_check_cmd()")
    }

    fn replicate_to(&mut self, Replication { aof, replicas }: Replication) {
        self.cx.db.audience = match (aof, replicas) {
            // No node of a group may have other data than the rest.
            _ if self.cx.engine.hot.is_strong => Some(Audience::All),
            (true, true) => Some(Audience::All),
            (true, false) => Some(Audience::Storage),
            (false, true) => Some(Audience::Replicas),
            (false, false) => None,
        };
    }
}

impl Ticker for Runner<'_, '_> {
    fn tick(&mut self) -> Result<(), Interruption> {
        let (elapsed, threshold) = (self.pacer.elapsed(), Duration::from_millis(self.cx.config.busy_reply_threshold));
        if elapsed < threshold || threshold.is_zero() {
            return Ok(());
        }
        if self.interrupted_at.is_none() {
            self.become_busy(elapsed);
        }
        if self.interrupted_at.is_none_or(|at| elapsed >= at + INTERRUPTION_INTERVAL) {
            self.interrupted_at = Some(elapsed);
            self.cx.engine.locks.interrupt();
        }
        self.check_for_kill()
    }
}

impl Runner<'_, '_> {
    /// The reasons for which a script may not call a command, in Redis's order.
    #[inline]
    fn admit(&mut self, command: Option<&'static Command>, words: &[&[u8]]) -> Result<&'static Command, CommandError> {
        let command = command.ok_or(CommandError::ScriptUnknownCommand)?;
        if !command.accepts(words.len()) {
            Err(CommandError::ScriptArity)
        } else if command.is(Flags::NOSCRIPT) {
            Err(CommandError::ForbiddenInScript)
        } else if !command.is(Flags::STALE) && self.cx.is_stale() {
            Err(CommandError::StaleInScript)
        } else if let Err(denial) = self.cx.authorize(command, words, Setting::Script) {
            Err(denial.error(b"ERR ACL failure in script: ", command, &self.cx.session.user.name))
        } else if self.is_read_only && command.is(Flags::WRITE | Flags::MAY_REPLICATE) {
            Err(CommandError::WriteInReadOnlyScript)
        } else if self.lacks_memory && !self.has_written && command.is(Flags::DENYOOM) {
            Err(CommandError::OutOfMemory)
        } else if !self.has_written && command.is(Flags::WRITE) {
            self.cx.check_writable().and(Ok(command))
        } else {
            Ok(command)
        }
    }

    #[inline]
    fn execute(&mut self, command: &'static Command, words: &[&[u8]]) -> Result<(), Interruption> {
        let mut places = SmallVec::<[Option<Place>; 16]>::from_elem(None, words.len());
        command.for_each_key(words, |index| places[index] = Some(Place::of(words[index])));
        if self.cx.config.cluster_enabled
            && let Err(error) = self.cx.route_call(command, Args::new(words, &places), self.only_slot.as_mut())
        {
            self.cx.db.lane.stats.calls.of(command).rejected.add(1);
            self.cx.refuse(&error);
            return Ok(());
        }
        if command.is(Flags::WRITE) && !mem::replace(&mut self.has_written, true) {
            self.cx.db.stop_hiding();
            if self.interrupted_at.is_some() {
                self.check_for_kill()?;
            }
        }
        if command.is(Flags::PUBSUB) {
            self.cx.db.held.get(CHANNEL_SHARD);
        }
        self.cx.call(command, Args::new(words, &places)).expect("a script has the token");
        Ok(())
    }

    #[cold]
    fn become_busy(&self, elapsed: Duration) {
        let (engine, name) = (self.cx.engine, self.name.escape_ascii());
        tracing::warn!("The script {name} has run for {} ms, so other clients now get BUSY", elapsed.as_millis());
        let shown_words = self.words.iter().filter(|_| self.dialect == Dialect::Functions);
        *engine.scripts.busy.lock() = Some(BusyScript {
            dialect: self.dialect,
            name: self.name.into(),
            words: shown_words.map(|&word| word.into()).collect(),
            started: self.pacer.started.unwrap_or_default(),
            has_written: self.has_written,
            is_killed: false,
        });
        engine.hot.set_condition(Conditions::BUSY, true);
    }

    /// Also tells those who might kill the script whether it is too late for that.
    #[cold]
    fn check_for_kill(&self) -> Result<(), Interruption> {
        let mut busy = self.cx.engine.scripts.busy.lock();
        let busy = busy.as_mut().expect("the script is busy");
        if busy.is_killed {
            return Err(Interruption(match self.dialect {
                Dialect::Scripts => "ERR Script killed by user with SCRIPT KILL...",
                Dialect::Functions => "ERR Script killed by user with FUNCTION KILL...",
            }));
        }
        busy.has_written = self.has_written;
        Ok(())
    }
}

impl<'a> Pacer<'a> {
    pub(super) fn for_compiling(engine: &'a Engine) -> Self {
        Self {
            limit: (MAX_COMPILE_TIME, Interruption("ERR took too long")),
            ..Self::for_loading(engine, Duration::MAX)
        }
    }

    #[inline]
    pub(super) fn for_loading(engine: &'a Engine, limit: Duration) -> Self {
        Self {
            engine,
            started: None,
            has_left_worker: false,
            limit: (limit, Interruption("ERR FUNCTION LOAD timeout")),
        }
    }

    /// Also leaves the worker, when it is time to.
    fn elapsed(&mut self) -> Duration {
        let now = self.engine.host.monotonic_time();
        let elapsed = now - *self.started.get_or_insert(now);
        if elapsed >= MAX_TIME_ON_WORKER && !mem::replace(&mut self.has_left_worker, true) {
            self.engine.host.hand_off();
        }
        elapsed
    }
}

impl Ticker for Pacer<'_> {
    fn tick(&mut self) -> Result<(), Interruption> {
        if self.elapsed() < self.limit.0 { Ok(()) } else { Err(self.limit.1) }
    }
}
