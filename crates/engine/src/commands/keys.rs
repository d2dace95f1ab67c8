//! Commands on keys of any type: deleting, inspecting, renaming and copying them.

mod databases;
mod expiry;
mod listing;
mod object;

use ochre_values::Entry;

use crate::args::Args;
use crate::command::{Command, commands};
use crate::context::Context;
use crate::db::{Db, Event};
use crate::error::{CommandError, Outcome};
use crate::key::Key;

pub(super) fn all() -> impl Iterator<Item = Command> {
    [commands(), expiry::commands(), object::commands(), listing::commands(), databases::commands()]
        .into_iter()
        .flatten()
}

commands! {
    group: "generic";

    /// Deletes keys, and counts those that existed. Large values are freed in the background.
    "DEL key..." => del { since: "1.0.0", complexity: "O(N) for N keys", flags: WRITE, acl: KEYSPACE,
        keys: [range(1, -1, RM | DELETE)], tips: "request_policy:multi_shard response_policy:agg_sum" }

    /// Deletes keys, just as DEL does.
    "UNLINK key..." => del { since: "4.0.0", complexity: "O(N) for N keys", flags: WRITE | FAST, acl: KEYSPACE,
        keys: [range(1, -1, RM | DELETE)], tips: "request_policy:multi_shard response_policy:agg_sum" }

    /// Counts how many of the given keys exist.
    "EXISTS key..." => exists { since: "1.0.0", complexity: "O(N) for N keys", flags: READONLY | FAST, acl: KEYSPACE,
        keys: [range(1, -1, RO)], tips: "request_policy:multi_shard response_policy:agg_sum" }

    /// Marks keys as just used, and counts those that exist.
    "TOUCH key..." => touch { since: "3.2.1", complexity: "O(N) for N keys", flags: READONLY | FAST, acl: KEYSPACE,
        keys: [range(1, -1, RO)], tips: "request_policy:multi_shard response_policy:agg_sum" }

    /// Names the type of the value at a key.
    "TYPE key" => type_of { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST, acl: KEYSPACE, keys: [at(1, RO)] }

    /// Moves a value and its deadline to another key, whatever that held.
    "RENAME key newkey:key" => rename { since: "1.0.0", complexity: "O(1)", flags: WRITE, acl: KEYSPACE,
        keys: [at(1, RW | ACCESS | DELETE), at(2, OW | UPDATE)] }

    /// Moves a value and its deadline to a key that does not exist.
    "RENAMENX key newkey:key" => renamenx { since: "1.0.0", complexity: "O(1)", flags: WRITE | FAST, acl: KEYSPACE,
        keys: [at(1, RW | ACCESS | DELETE), at(2, OW | INSERT)] }

    /// Gives another key, perhaps in another database, the same value and deadline.
    "COPY source:key destination:key [DB destination-db:int] [REPLACE]" => copy { since: "6.2.0",
        complexity: "O(1): a large value is shared until either key is written", flags: WRITE | DENYOOM, acl: KEYSPACE,
        keys: [at(1, RO | ACCESS), at(2, OW | UPDATE)] }

    /// Moves a key to another database, unless it exists there.
    "MOVE key db:int" => move_to_db { since: "1.0.0", complexity: "O(1)", flags: WRITE | FAST, acl: KEYSPACE,
        keys: [at(1, RW | ACCESS | UPDATE)] }
}

fn del(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    count_keys(cx, args, |db, key| {
        let existed = db.delete(key);
        if existed {
            db.changed(key, Event::DEL);
        }
        existed
    })
}

fn exists(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    count_keys(cx, args, |db, key| db.inspect(key).is_some())
}

fn touch(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    // Touching is the whole point, so CLIENT NO-TOUCH does not apply.
    let touches = std::mem::replace(&mut cx.db.touches, true);
    let outcome = count_keys(cx, args, |db, key| db.get(key).is_some());
    cx.db.touches = touches;
    outcome
}

fn count_keys(cx: &mut Context<'_>, args: Args<'_>, counts: impl Fn(&mut Db<'_>, Key<'_>) -> bool) -> Outcome {
    cx.db.expect_work(args.len() * 10);
    cx.reply.integer(args.keys(1..args.len()).filter(|&key| counts(&mut cx.db, key)).count());
    Ok(())
}

fn type_of(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.simple(cx.db.inspect(args.key(1)).map_or("none", |entry| entry.kind().name()));
    Ok(())
}

fn rename(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    rename_key(&mut cx.db, args.key(1), args.key(2), Occupied::Replace)?;
    cx.reply.ok();
    Ok(())
}

fn renamenx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(rename_key(&mut cx.db, args.key(1), args.key(2), Occupied::Refuse)?);
    Ok(())
}

/// What to do when the destination exists.
#[derive(Clone, Copy)]
enum Occupied {
    Replace,
    Refuse,
}

impl Occupied {
    /// Says whether `key` is now free.
    fn make_room(self, db: &mut Db<'_>, key: Key<'_>) -> bool {
        match self {
            Self::Replace => _ = db.delete(key),
            Self::Refuse if db.get_mut(key).is_some() => return false,
            Self::Refuse => {}
        }
        true
    }
}

fn rename_key(db: &mut Db<'_>, from: Key<'_>, to: Key<'_>, occupied: Occupied) -> Result<bool, CommandError> {
    let kind = db.get_mut(from).ok_or(CommandError::NoSuchKey)?.kind();
    let old_kind = db.peek(to).map(Entry::kind);
    if from.name == to.name || !occupied.make_room(db, to) {
        return Ok(false);
    }
    let entry = db.take(from).expect("the source was just found").with_key(&to);
    db.put(to, entry);
    db.changed(from, Event::generic("rename_from"));
    db.changed(to, Event::generic("rename_to"));
    db.notify_overwritten(to, old_kind, kind);
    Ok(true)
}

fn copy(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (from, to, mut options) = (args.key(1), args.key(2), args.options(3));
    let (mut target, mut occupied) = (cx.db.id, Occupied::Refuse);
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"DB" => target = cx.db_id(options.value()?)?,
            b"REPLACE" => occupied = Occupied::Replace,
            _ => return Err(CommandError::Syntax.into()),
        }
    }
    if target == cx.db.id && from.name == to.name {
        return Err(CommandError::SameObject.into());
    }
    let copy = cx.db.get(from).map(|entry| entry.with_key(&to));
    let old_kind = copy.as_ref().and_then(|_| cx.db.within(target, |db| db.peek(to).map(Entry::kind)));
    let copy = copy.filter(|_| cx.db.within(target, |db| occupied.make_room(db, to)));
    cx.reply.integer(copy.is_some());
    if let Some(copy) = copy {
        let kind = copy.kind();
        cx.db.within(target, |db| {
            db.store(to, copy, Event::generic("copy_to"));
            db.notify_overwritten(to, old_kind, kind);
        });
    }
    Ok(())
}

fn move_to_db(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.refuse_in_cluster(CommandError::MoveInCluster)?;
    let (key, target) = (args.key(1), cx.db_id(args[2])?);
    if target == cx.db.id {
        return Err(CommandError::SameObject.into());
    }
    let moves = cx.db.get_mut(key).is_some() && cx.db.within(target, |db| Occupied::Refuse.make_room(db, key));
    if moves {
        let entry = cx.db.take(key).expect("the key was just found");
        cx.db.within(target, |db| db.put(key, entry));
        cx.db.changed(key, Event::generic("move_from"));
        cx.db.within(target, |db| db.changed(key, Event::generic("move_to")));
    }
    cx.reply.integer(moves);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_deadline_follows_its_value_and_only_changes_are_journaled() {
        transcript(
            r#"
            > SET a 1 PX 100
            OK
            > SET b 2
            OK
            > RENAMENX a b
            (integer) 0
            > RENAME a a
            OK
            > RENAME a b
            OK
            > COPY b c
            (integer) 1
            > COPY b c
            (integer) 0
            > MOVE c 1
            (integer) 1
            > DEL a c
            (integer) 0
            @advance 101ms
            @housekeeping
            @journal
            SELECT 0
            SET a 1 PXAT 1700000000100
            SET b 2
            RENAME a b
            COPY b c
            MOVE c 1
            SELECT 1
            DEL c
            SELECT 0
            DEL b
        "#,
        );
    }

    #[test]
    fn a_write_to_another_database_spoils_only_the_watches_there() {
        transcript(
            r#"
            > SET a 1
            OK
            2> WATCH b
            OK
            3> WATCH a
            OK
            > COPY a b DB 1
            (integer) 1
            > MOVE a 1
            (integer) 1
            2> MULTI
            OK
            2> EXEC
            []
            3> MULTI
            OK
            3> EXEC
            (nil)
        "#,
        );
    }
}
