//! All that a handler can reach.

use ochre_values::Entry;

use crate::args::Args;
use crate::backing::run_backed;
use crate::command::key_spec::KeyFlags;
use crate::command::{Command, Flags, Handler, Names};
use crate::db::{Db, EffectState};
use crate::engine::{Conditions, Engine};
use crate::error::{CommandError, Outcome, Stop};
use crate::journal::Audience;
use crate::key::DbId;
use crate::lane::Settings;
use crate::lock::{Obstacle, ShardId};
use crate::reply::Reply;
use crate::session::State;
use crate::stats::Counter;

/// The fields are separate so that a value borrowed from `db` can be written to `reply`.
pub(crate) struct Context<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) db: Db<'a>,
    pub(crate) reply: &'a mut Reply,
    pub(crate) session: &'a mut State,
    pub(crate) config: &'a mut Settings,
    pub(crate) rng: &'a mut fastrand::Rng,
    /// The command that is running.
    pub(crate) command: &'static Command,
    /// Whether that is one of several that run as a unit. It then cannot block, and cannot be restarted.
    pub(crate) is_nested: bool,
    /// How much of the input lies before the request at hand, and how long that is.
    pub(crate) consumed: usize,
    pub(crate) request_len: usize,
    /// MONITOR's line for a script, which waits until the script is sure to run.
    pub(crate) unshown_script: Option<Vec<u8>>,
}

/// Who asked for a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Client,
    Script,
}

impl Context<'_> {
    /// Takes the locks of a command or a transaction. `shards` are distinct and ascending.
    #[inline(always)]
    pub(crate) fn lock(&mut self, shards: &[ShardId], writes: bool) -> Result<(), Obstacle> {
        self.db.held.lock(shards)?;
        if writes && self.db.held.iter_mut().any(|shard| shard.has_movers()) {
            self.db.held.take_token()?;
        }
        if self.config.is_stale(self.engine) {
            self.catch_up()?;
        }
        self.db.begin(self.config.notify_keyspace_events);
        // What was published before this command comes before its reply.
        self.session.client.collect_mail(self.reply);
        Ok(())
    }

    /// Stops all other commands until this one ends. A command without keys was authorized while it held nothing.
    pub(crate) fn barrier(&mut self) -> Result<(), Obstacle> {
        self.db.barrier()?;
        if self.is_nested { Ok(()) } else { self.catch_up() }
    }

    /// Loads new parameters. A request that was checked against other users, or another role, must start again.
    #[cold]
    fn catch_up(&mut self) -> Result<(), Obstacle> {
        let standing = self.config.standing;
        self.config.refresh(self.engine);
        let is_current = self.session.users_version == self.config.users.version && standing == self.config.standing;
        if is_current { Ok(()) } else { Err(Obstacle::Token) }
    }

    /// Those by which this session calls commands.
    #[inline]
    pub(crate) fn names(&self) -> &'static Names {
        match self.config.names {
            names if names.has_renames && self.db.is_replaying => {
                self.engine.names.get().map_or(names, |both| &both[1])
            }
            names => names,
        }
    }

    /// Runs a client's own request, whose locks are held.
    #[inline(always)]
    pub(crate) fn call_request(&mut self, command: &'static Command, args: Args<'_>) -> Result<(), Obstacle> {
        if self.session.is_unusual | !self.db.conditions.is_empty() {
            self.check_pause(command)?;
            if command.name != "exec"
                && let Err(error) = self.route_keys(command, args)
            {
                self.db.lane.stats.calls.of(command).rejected.add(1);
                self.refuse(&error);
                return Ok(());
            }
            return self.run_observed(command, args, Origin::Client);
        }
        self.run(command, command.handler, args, Origin::Client)
    }

    /// Runs a command of the current transaction or script, writes its reply or error, and records its effect.
    pub(crate) fn call(&mut self, command: &'static Command, args: Args<'_>) -> Result<(), Obstacle> {
        let caller = self.command;
        let origin = if caller.runs_script() { Origin::Script } else { Origin::Client };
        if origin == Origin::Script {
            self.show_script();
            self.db.restart_lap();
        }
        let outcome = self.run_observed(command, args, origin);
        self.command = caller;
        outcome
    }

    /// Sends a command that has its locks back to the dispatcher, if a pause or a load that holds it began meanwhile.
    #[inline(never)]
    pub(crate) fn check_pause(&mut self, command: &Command) -> Result<(), Obstacle> {
        if self.is_shut_out(command) {
            return Err(Obstacle::Token);
        }
        if self.db.conditions.intersects(Conditions::FROZEN) && self.pause_for(command).is_some() {
            return Err(Obstacle::Token);
        }
        // A script stops at its first write.
        if self.db.hides_expired() && self.flags_of(command).contains(Flags::WRITE) {
            self.db.stop_hiding();
        }
        Ok(())
    }

    /// Whether a command has a flag and, for EXEC, all of the queued commands too.
    pub(crate) fn all_have(&self, command: &Command, flag: Flags) -> bool {
        command.is(flag) && (command.name != "exec" || self.session.transaction.iter().all(|it| it.all_have(flag)))
    }

    /// A command's flags or, for EXEC, those of the queued commands.
    pub(crate) fn flags_of(&self, command: &Command) -> Flags {
        if command.name != "exec" {
            return command.flags;
        }
        self.session.transaction.as_ref().map_or(Flags::empty(), |transaction| transaction.flags())
    }

    pub(crate) fn may_write(&self, command: &Command) -> bool {
        self.flags_of(command).intersects(Flags::WRITE | Flags::MAY_REPLICATE) && !self.session.is_declared_read_only
    }

    /// Like [`Context::run`], for MONITOR, HOTKEYS and client-side caching as well.
    #[inline(never)]
    fn run_observed(&mut self, command: &'static Command, args: Args<'_>, origin: Origin) -> Result<(), Obstacle> {
        let is_shown =
            self.db.conditions.contains(Conditions::MONITORED) && !command.is(Flags::ADMIN) && self.db.lane.is_seen;
        if is_shown && command.runs_script() {
            self.unshown_script = Some(self.describe_request(command, &args, origin));
        }
        let (start, reply_start) = (self.db.lap_start, self.reply.held_bytes());
        let handler = if self.is_backed() { run_backed } else { command.handler };
        self.run(command, handler, args, origin).inspect_err(|_| self.unshown_script = None)?;
        // As in Redis, a script is charged as a whole to the keys that it declares.
        if self.db.conditions.contains(Conditions::PROFILED) && origin == Origin::Client && self.db.lane.is_seen {
            let ticks = self.db.lap_start.saturating_sub(start);
            self.charge_keys(command, args, ticks, self.reply.held_bytes().saturating_sub(reply_start));
        }
        if command.runs_script() {
            self.show_script();
        } else if is_shown {
            self.engine.show_to_monitors(&self.describe_request(command, &args, origin));
        }
        if self.config.standing.is_replica && command.is(Flags::WRITE) && !self.db.is_replaying {
            self.note_local_deadlines(args);
        }
        // After the handler, whose lookups may have invalidated a key by removing it.
        if self.tracks_reads_of(command) {
            let keys =
                command.keys_of(&args).into_iter().flatten().filter(|(_, flags)| !flags.contains(KeyFlags::NOT_KEY));
            keys.for_each(|(index, _)| self.db.track(args.key(index), &self.session.client));
        }
        Ok(())
    }

    /// Whether keys may be rows of a database. For a file or a primary they are plain hashes.
    pub(crate) fn is_backed(&self) -> bool {
        self.engine.hot.is_backed && !self.db.is_replaying
    }

    pub(crate) fn tracks_reads_of(&self, command: &Command) -> bool {
        self.session.tracking.as_ref().is_some_and(|tracking| tracking.covers_reads())
            && command.is(Flags::READONLY | Flags::TRACKED)
            && !command.runs_script()
    }

    fn show_script(&mut self) {
        self.unshown_script.take().into_iter().for_each(|line| self.engine.show_to_monitors(&line));
    }

    #[inline(always)]
    fn run(
        &mut self,
        command: &'static Command,
        handler: Handler,
        args: Args<'_>,
        origin: Origin,
    ) -> Result<(), Obstacle> {
        let start = self.db.lap_start;
        self.command = command;
        self.db.effect = EffectState::Unchanged;
        let outcome = handler(self, args);
        if self.db.effect == EffectState::Changed {
            self.db.journal_request(args, Audience::All);
        }
        self.db.apply_caps();
        self.conclude(outcome)?;
        self.note_key_uses(command, args);
        self.db.restart_lap();
        // A thread that has moved to another core may find its counter a little behind.
        let ticks = self.db.lap_start.saturating_sub(start);
        self.db.lane.stats.count(Counter::Commands, 1);
        self.db.lane.stats.calls.of(command).record(ticks, self.config.resolution);
        if ticks >= self.config.slow_ticks {
            self.note_slow(command, &args, origin, ticks);
        }
        Ok(())
    }

    /// Writes the error, if `outcome` is one.
    #[inline]
    pub(crate) fn conclude(&mut self, outcome: Outcome) -> Result<(), Obstacle> {
        match outcome {
            Ok(()) => {}
            Err(Stop::Error(error)) => self.fail(&error),
            Err(Stop::Contended(obstacle)) => return Err(obstacle),
        }
        Ok(())
    }

    /// Writes an error of the command that is running.
    #[cold]
    pub(crate) fn fail(&mut self, error: &CommandError) {
        self.db.lane.stats.calls.of(self.command).failed.add(1);
        // Before Redis 5 a script was logged as it came, even if it failed after a write.
        if self.db.is_replaying && self.session.script.is_none() && !self.command.runs_script() {
            // The data of a writable replica may differ from its primary's, but not the database that is selected.
            let is_fatal =
                self.config.standing.is_read_only || self.command.name == "select" || self.session.import.is_some();
            let place: &[&[u8]] = if self.db.is_loading { &[] } else { &[b", in ", self.command.name.as_bytes()] };
            self.fail_replay([&[error.text()], place].concat().concat().into(), is_fatal);
        }
        self.write_error(error);
    }

    /// Writes an error for a request that did not start.
    #[cold]
    pub(crate) fn refuse(&mut self, error: &CommandError) {
        if self.db.is_replaying && self.session.script.is_none() {
            self.fail_replay(error.text().into(), true);
        }
        self.write_error(error);
    }

    /// After a fatal error, no further command of a primary's runs, not even one of the same transaction.
    fn fail_replay(&mut self, error: Box<[u8]>, is_fatal: bool) {
        let ends = is_fatal && !self.db.is_loading;
        if self.session.replay_error.is_none() || ends && !self.session.is_closing {
            self.session.replay_error = Some(error);
        }
        self.session.is_closing |= ends;
    }

    fn write_error(&mut self, error: &CommandError) {
        if self.db.lane.is_seen {
            self.engine.count_error(&self.db.lane.stats, error.text());
        }
        self.reply.error(error);
    }

    /// Reads the number of a database.
    pub(crate) fn db_id(&self, word: &[u8]) -> Result<DbId, CommandError> {
        self.existing_db(crate::args::integer_in(word, i32::MIN.into()..=i32::MAX.into())?)
    }

    pub(crate) fn existing_db(&self, number: i64) -> Result<DbId, CommandError> {
        u32::try_from(number).ok().filter(|&db| db < self.config.databases).map(DbId).ok_or(CommandError::DbOutOfRange)
    }

    /// The longest string that a request may have or build, which must fit an entry with its key. What another server has built, this one takes.
    #[inline]
    pub(crate) fn max_string_len(&self) -> usize {
        Entry::MAX_LEN.min(if self.db.is_replaying { usize::MAX } else { self.config.proto_max_bulk_len })
    }

    pub(crate) fn arity_error(&self) -> Stop {
        CommandError::arity(&self.command.name).into()
    }
}
