//! A client's request for rows.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ochre_config::WriteMode;
use ochre_values::Entry;

use super::reserved::Shelf;
use super::rows::deadline_ms;
use super::{Changes, Edit, Lease, Load, RowId, Ticket};
use crate::args::{Args, integer};
use crate::command::key_spec::KeyFlags;
use crate::command::{Categories, Command, Flags};
use crate::context::Context;
use crate::db::EffectState;
use crate::error::{CommandError, Outcome, Stop};
use crate::journal::Audience;
use crate::key::{DbId, Key};
use crate::leases::Vacancy;
use crate::lock::Obstacle;

/// What a session's next request waits for.
pub(crate) struct Wait {
    /// On the monotonic clock. A write has none, since only the backing knows whether it has happened.
    pub(crate) deadline: Option<Duration>,
    tickets: Vec<Arc<Ticket>>,
    rounds: u32,
    /// Whether the last try has ended for this, and not for a lock.
    pub(crate) is_parked: bool,
}

/// What a request does with a key that is a row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// It concerns only the cached copy, as DEL does.
    Copy,
    Read,
    WriteBack,
    WriteThrough,
}

const WRITES: [&str; 4] = ["hset", "hmset", "hdel", "hincrby"];
const ON_THE_COPY: [&str; 9] =
    ["del", "unlink", "cache.invalidate", "expire", "pexpire", "expireat", "pexpireat", "persist", "origin|retry"];
const MAX_VOIDED_LOADS: u32 = 2;

/// Stands in for the handler of each command of a client, while there is an `origin-map`.
pub(crate) fn run_backed(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let command = cx.command;
    if cx.session.is_writing_through() {
        return cx.finish_write();
    }
    let rows = cx.rows_of(command, args, cx.db.id, cx.is_nested)?;
    if command.runs_script() {
        cx.session.declared_rows = rows.iter().map(|(_, row, _)| row.clone()).collect();
    } else if cx.session.script.is_some()
        && let Some((key, ..)) = rows.iter().find(|(_, row, _)| !cx.session.declared_rows.contains(row))
    {
        return Err(refusal(*key, "is a row of an origin, which a script must have among its KEYS").into());
    }
    let needed = rows.iter().filter(|(.., usage)| matches!(usage, Use::Read | Use::WriteBack));
    cx.require_rows(needed.map(|(_, row, _)| row.clone()).collect())?;
    match rows.into_iter().next() {
        Some((key, row, Use::WriteBack)) => cx.write_back(key, &row, args),
        Some((_, row, Use::WriteThrough)) => cx.write_through(row, args),
        _ => (command.handler)(cx, args),
    }
}

fn refusal(key: Key<'_>, text: &str) -> CommandError {
    CommandError::quoting(&[format!("ERR '{}' {text}", key[..key.len().min(128)].escape_ascii()).as_bytes()])
}

fn failure(text: String) -> CommandError {
    CommandError::quoting(&[text.as_bytes()])
}

/// The columns that a write names. An increment stands for its result.
fn changes_of(command: &Command, args: Args<'_>) -> Result<Changes, CommandError> {
    match (&*command.name, args[2..].as_chunks()) {
        ("hdel", _) => Ok(args[2..].iter().map(|name| (name.to_vec(), None)).collect()),
        (_, (pairs, [])) => Ok(pairs.iter().map(|[name, value]| (name.to_vec(), Some(value.to_vec()))).collect()),
        _ => Err(CommandError::arity(&command.name)),
    }
}

impl Context<'_> {
    /// Has the rows of a transaction loaded. Its locks are held, and nothing of it has run.
    pub(crate) fn require_queued_rows(&mut self) -> Outcome {
        let (mut needed, mut db, mut outcome) = (Vec::new(), self.db.id, Ok(()));
        self.session.transaction.iter().for_each(|transaction| {
            transaction.for_each(|command, args| match self.rows_of(command, args, db, true) {
                _ if command.name == "select" => db = self.db_id(args[1]).unwrap_or(db),
                Ok(rows) => needed.extend(rows.into_iter().filter(|it| it.2 != Use::Copy).map(|(_, row, _)| row)),
                Err(error) => outcome = Err(Stop::Error(error)),
            });
        });
        outcome.and_then(|()| self.require_rows(needed)).map_err(|stop| match stop {
            Stop::Error(error) => {
                self.session.discard();
                CommandError::quoting(&[b"EXECABORT Transaction discarded because of: ", error.text()]).into()
            }
            stop => stop,
        })
    }

    /// The keys of a request that are rows, unless it may not run.
    fn rows_of<'a>(
        &self,
        command: &Command,
        args: Args<'a>,
        db: DbId,
        is_nested: bool,
    ) -> Result<Vec<(Key<'a>, RowId, Use)>, CommandError> {
        let (mut rows, name) = (Vec::new(), &*command.name);
        for (index, flags) in command.keys_of(&args).into_iter().flatten() {
            let key = args.key(index);
            // MOVE and COPY can write to any database.
            let is_there = |number| number == db.0 || ["move", "copy"].contains(&name);
            let mut maps = self.config.origin_map.iter().enumerate().filter(|(_, map)| is_there(map.db));
            if flags.contains(KeyFlags::NOT_KEY) {
                continue;
            } else if self.engine.is_reserved(&key) {
                return Err(refusal(key, "is under the reserved prefix __ochre:"));
            }
            let Some((map, id)) = maps.find_map(|(index, map)| Some((index, map.id_of(&key)?))) else { continue };
            let usage = match self.config.origin_map[map].write {
                _ if command.runs_script() || name == "watch" => Use::Read,
                _ if !command.is(Flags::WRITE) && command.categories.contains(Categories::HASH) => Use::Read,
                _ if !command.is(Flags::WRITE) || flags.contains(KeyFlags::RO) || ON_THE_COPY.contains(&name) => {
                    Use::Copy
                }
                _ if !WRITES.contains(&name) && name != "origin|delete" => {
                    return Err(refusal(key, "is a row of an origin, which only HSET, HMSET, HDEL and HINCRBY change"));
                }
                _ if self.config.standing.is_replica => return Err(CommandError::ReadOnlyReplica),
                WriteMode::None => {
                    return Err(refusal(key, "is read-only: its origin-map has no 'write through' or 'write back'"));
                }
                WriteMode::Back if name != "origin|delete" => Use::WriteBack,
                _ if is_nested => {
                    return Err(refusal(key, "is written through, which no transaction or script can do"));
                }
                _ => Use::WriteThrough,
            };
            rows.push((key, RowId { map, id: id.to_vec() }, usage));
        }
        Ok(rows)
    }

    /// Ends well once each row is cached or known to be absent. Their shards are held.
    fn require_rows(&mut self, mut rows: Vec<RowId>) -> Outcome {
        rows.retain(|row| !self.config.standing.is_replica && !self.knows(row));
        let Some(first) = rows.first() else { return Ok(()) };
        let name = self.config.origin_map[first.map].key_of(&first.id);
        if self.is_nested {
            return Err(refusal(Key::new(&name), "was dropped earlier in this transaction or script").into());
        }
        let (now, timeout) = (self.engine.host.monotonic_time(), Duration::from_millis(self.config.origin_timeout));
        // The backing's own time-out comes first, and names the cause.
        let deadline = Some(now + timeout + timeout / 4);
        let mut wait = self.session.row_wait.take().unwrap_or_else(|| Wait::until(deadline));
        let outcomes = Vec::from_iter(wait.tickets.iter().map(|ticket| ticket.outcome()));
        if let Some(Err(text)) = outcomes.iter().flatten().find(|outcome| outcome.is_err()) {
            return Err(failure(text.clone()).into());
        } else if wait.deadline < Some(now) {
            return Err(refusal(Key::new(&name), "was not loaded within origin-timeout").into());
        } else if outcomes.iter().all(Option::is_some) {
            let is_stubborn = wait.rounds >= MAX_VOIDED_LOADS;
            wait.tickets = rows.into_iter().map(|row| self.join_load(row, is_stubborn)).collect::<Result<_, _>>()?;
            wait.tickets.iter().for_each(|ticket| ticket.watch(self.session.client.waker()));
            wait.rounds += 1;
        }
        self.park(wait)
    }

    fn knows(&mut self, row: &RowId) -> bool {
        let map = &self.config.origin_map[row.map];
        let name = map.key_of(&row.id);
        let key = Key::new(&name);
        self.db.within(DbId(map.db), |db| db.peek(key).is_some() || matches!(db.vacancy(key), Vacancy::Absent))
    }

    fn join_load(&mut self, row: RowId, is_stubborn: bool) -> Result<Arc<Ticket>, CommandError> {
        let (backing, map) = (self.engine.backing()?, &self.config.origin_map[row.map]);
        backing.check(&row, &Changes::new()).map_err(failure)?;
        let (name, running) = (map.key_of(&row.id), self.engine.backing.loads.lock().get(&row).cloned());
        let load = self.db.within(DbId(map.db), |db| match running {
            Some(load) if load.lease.is_good(db, Key::new(&name)) => Ok(load),
            _ => {
                let (lease, (is_stubborn, is_doubtful)) =
                    (Lease::take(db, Key::new(&name), self.config)?, Default::default());
                let load = Arc::new(Load { row: row.clone(), lease, ticket: Ticket::new(), is_stubborn, is_doubtful });
                db.engine.backing.loads.lock().insert(row, Arc::clone(&load));
                backing.load(Arc::clone(&load));
                Ok::<_, CommandError>(load)
            }
        })?;
        load.is_stubborn.fetch_or(is_stubborn, Ordering::Relaxed);
        Ok(Arc::clone(&load.ticket))
    }

    fn park(&mut self, mut wait: Box<Wait>) -> Outcome {
        wait.is_parked = true;
        self.session.row_wait = Some(wait);
        Err(Obstacle::Token.into())
    }

    /// Also refuses a change of the key column. Says whether the columns are known to exist.
    fn check_changes(&self, row: &RowId, changes: &Changes) -> Result<bool, CommandError> {
        let map = &self.config.origin_map[row.map];
        let is_moved = |id: &Option<Vec<u8>>| id.as_ref() != Some(&row.id) || self.command.name == "hincrby";
        if changes.get(map.key_column.as_bytes()).is_some_and(is_moved) {
            let text = format!("cannot change its key column {}: ORIGIN DELETE removes a row", map.key_column);
            return Err(refusal(Key::new(&map.key_of(&row.id)), &text));
        }
        self.engine.backing()?.check(row, changes).map_err(failure)
    }

    fn write_through(&mut self, row: RowId, args: Args<'_>) -> Outcome {
        let changes = if self.command.name == "origin|delete" { None } else { Some(changes_of(self.command, args)?) };
        self.check_changes(&row, changes.as_ref().unwrap_or(&Changes::new()))?;
        let edit = match changes {
            Some(_) if self.command.name == "hincrby" => Edit::Add(args[2].to_vec(), integer(args[3])?),
            Some(changes) => Edit::Change(changes),
            None => Edit::Delete,
        };
        let (mut wait, ticket) = (Wait::until(None), Ticket::new());
        ticket.watch(self.session.client.waker());
        wait.tickets.push(Arc::clone(&ticket));
        self.engine.backing()?.write(row, edit, ticket);
        self.park(wait)
    }

    /// The row's shard is held, so the reply waits for the cut that has the cache's part of the write.
    fn finish_write(&mut self) -> Outcome {
        let wait = self.session.row_wait.take().expect("a write is under way");
        match wait.tickets[0].outcome().map(|outcome| outcome.map_err(failure)).transpose()? {
            None => return self.park(wait),
            Some(_) if self.command.name == "hmset" => self.reply.ok(),
            Some(number) => self.reply.integer(number),
        }
        Ok(())
    }

    fn write_back(&mut self, key: Key<'_>, row: &RowId, args: Args<'_>) -> Outcome {
        let (mut changes, limits) = (changes_of(self.command, args)?, self.config.hash_limits);
        let are_columns = self.check_changes(row, &changes)?;
        let (index, is_queued) = (&self.engine.backing.index, !self.db.shelved(Shelf::Pending, key).is_empty());
        if !is_queued && index.count(Shelf::Pending) + index.count(Shelf::Failed) >= self.config.origin_max_pending {
            return Err(CommandError::TooManyPending.into());
        }
        // The sum would lack the rejected increments, and then replace them.
        if self.command.name == "hincrby" && self.db.shelved(Shelf::Failed, key).contains_key(args[2]) {
            return Err(refusal(key, "has a rejected change of that field: see ORIGIN FAILED and ORIGIN RETRY").into());
        }
        let cached = self.db.peek(key).and_then(Entry::as_hash);
        if !are_columns && !changes.keys().all(|name| cached.is_some_and(|hash| hash.get(name).is_some())) {
            return Err(refusal(key, "cannot take a new field until its origin has been reached").into());
        }
        let is_new = cached.is_none();
        (self.command.handler)(self, args)?;
        if self.db.effect != EffectState::Changed {
            return Ok(());
        }
        self.db.journal_request(args, Audience::All);
        let (map, hash) = (&self.config.origin_map[row.map], self.db.peek(key).and_then(Entry::as_hash));
        changes.iter_mut().for_each(|(name, value)| *value = hash.and_then(|hash| hash.get(name)).map(<[u8]>::to_vec));
        self.db.shelve(Shelf::Pending, key, &changes, limits);
        self.db.unshelve(Shelf::Failed, key, |name, _| changes.contains_key(name));
        if is_new {
            self.db.set_fields(key, &[(&map.key_column, &row.id)], limits);
            deadline_ms(map, self.db.now_ms()).into_iter().for_each(|deadline_ms| self.db.cap(key, deadline_ms));
        }
        Ok(())
    }
}

impl Wait {
    fn until(deadline: Option<Duration>) -> Box<Self> {
        Box::new(Self { deadline, tickets: Vec::new(), rounds: 0, is_parked: false })
    }
}
