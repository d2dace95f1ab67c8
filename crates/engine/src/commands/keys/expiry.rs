//! Setting, reading and clearing the deadline of a key.

use crate::args::{Args, Keyword, integer};
use crate::command::commands;
use crate::commands::deadlines::TimeForm;
use crate::context::Context;
use crate::error::{CommandError, Outcome};

commands! {
    group: "generic";

    /// Makes a key expire after some seconds.
    "EXPIRE key seconds:int [NX|XX|GT|LT]" => expire(TimeForm::Seconds) { since: "1.0.0", complexity: "O(1)",
        flags: WRITE | FAST, acl: KEYSPACE, keys: [at(1, RW | UPDATE)] }

    /// Makes a key expire after some milliseconds.
    "PEXPIRE key milliseconds:int [NX|XX|GT|LT]" => expire(TimeForm::Milliseconds) { since: "2.6.0", complexity: "O(1)",
        flags: WRITE | FAST, acl: KEYSPACE, keys: [at(1, RW | UPDATE)] }

    /// Makes a key expire at a Unix time in seconds.
    "EXPIREAT key unix-time-seconds:time [NX|XX|GT|LT]" => expire(TimeForm::UnixSeconds) { since: "1.2.0",
        complexity: "O(1)", flags: WRITE | FAST, acl: KEYSPACE, keys: [at(1, RW | UPDATE)] }

    /// Makes a key expire at a Unix time in milliseconds.
    "PEXPIREAT key unix-time-milliseconds:time [NX|XX|GT|LT]" => expire(TimeForm::UnixMilliseconds) { since: "2.6.0",
        complexity: "O(1)", flags: WRITE | FAST, acl: KEYSPACE, keys: [at(1, RW | UPDATE)] }

    /// Gives the seconds that a key has left.
    "TTL key" => ttl(TimeForm::Seconds) { since: "1.0.0", complexity: "O(1)", flags: READONLY | FAST, acl: KEYSPACE,
        keys: [at(1, RO | ACCESS)], tips: "nondeterministic_output" }

    /// Gives the milliseconds that a key has left.
    "PTTL key" => ttl(TimeForm::Milliseconds) { since: "2.6.0", complexity: "O(1)", flags: READONLY | FAST,
        acl: KEYSPACE, keys: [at(1, RO | ACCESS)], tips: "nondeterministic_output" }

    /// Gives a key's deadline as a Unix time in seconds.
    "EXPIRETIME key" => ttl(TimeForm::UnixSeconds) { since: "7.0.0", complexity: "O(1)", flags: READONLY | FAST,
        acl: KEYSPACE, keys: [at(1, RO | ACCESS)] }

    /// Gives a key's deadline as a Unix time in milliseconds.
    "PEXPIRETIME key" => ttl(TimeForm::UnixMilliseconds) { since: "7.0.0", complexity: "O(1)", flags: READONLY | FAST,
        acl: KEYSPACE, keys: [at(1, RO | ACCESS)] }

    /// Clears a key's deadline.
    "PERSIST key" => persist { since: "2.2.0", complexity: "O(1)", flags: WRITE | FAST, acl: KEYSPACE,
        keys: [at(1, RW | UPDATE)] }
}

/// When a new deadline replaces the current one. XX combines with GT or LT.
#[derive(Default)]
struct Conditions {
    if_none: bool,
    if_some: bool,
    if_later: bool,
    if_earlier: bool,
}

impl Conditions {
    fn parse(words: &[&[u8]]) -> Result<Self, CommandError> {
        let mut all = Self::default();
        for word in words {
            match &*Keyword::of(word) {
                b"NX" => all.if_none = true,
                b"XX" => all.if_some = true,
                b"GT" => all.if_later = true,
                b"LT" => all.if_earlier = true,
                _ => return Err(CommandError::quoting(&[b"ERR Unsupported option ", word])),
            }
        }
        if all.if_none && (all.if_some || all.if_later || all.if_earlier) {
            return Err(CommandError::NxWithOtherCondition);
        }
        if all.if_later && all.if_earlier { Err(CommandError::GtWithLt) } else { Ok(all) }
    }

    /// No deadline counts as the latest of all.
    fn allow(&self, current_ms: Option<i64>, new_ms: i64) -> bool {
        match current_ms {
            None => !self.if_some && !self.if_later,
            Some(current_ms) if self.if_later => new_ms > current_ms,
            Some(current_ms) if self.if_earlier => new_ms < current_ms,
            Some(_) => !self.if_none,
        }
    }
}

fn expire(cx: &mut Context<'_>, args: Args<'_>, form: TimeForm) -> Outcome {
    let (key, conditions) = (args.key(1), Conditions::parse(&args[3..])?);
    let deadline_ms = form.deadline_ms(integer(args[2])?, cx.db.now_ms());
    let deadline_ms = deadline_ms.ok_or_else(|| CommandError::expire_time(&cx.command.name))?;
    let deadline_ms = cx.with_jitter(key, form, deadline_ms);
    let is_allowed = cx.db.get_mut(key).is_some_and(|entry| conditions.allow(entry.deadline_ms(), deadline_ms));
    if is_allowed {
        cx.db.expire_at(key, deadline_ms);
    } else if args.len() == 3 && cx.db.has_passed(deadline_ms) {
        // Some applications invalidate so.
        cx.db.void_note(key);
    }
    cx.reply.integer(is_allowed);
    Ok(())
}

fn ttl(cx: &mut Context<'_>, args: Args<'_>, form: TimeForm) -> Outcome {
    let (origin_ms, unit_ms) = (form.origin_ms(cx.db.now_ms()), form.unit_ms().unsigned_abs());
    match cx.db.inspect(args.key(1)).map(|entry| entry.deadline_ms()) {
        None => cx.reply.integer(-2),
        Some(None) => cx.reply.integer(-1),
        // Unsigned, so that the last possible deadline can be rounded up.
        Some(Some(deadline_ms)) => cx.reply.integer((deadline_ms.abs_diff(origin_ms) + unit_ms / 2) / unit_ms),
    }
    Ok(())
}

fn persist(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.integer(cx.db.persist(args.key(1)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn a_key_lives_through_its_last_millisecond() {
        transcript(
            r#"
            > SET a 1
            OK
            > PEXPIRE a 1500
            (integer) 1
            > TTL a
            (integer) 2
            @advance 1ms
            > TTL a
            (integer) 1
            > EXPIRETIME a
            (integer) 1700000002
            @advance 1499ms
            > PTTL a
            (integer) 0
            @advance 1ms
            > PTTL a
            (integer) -2
        "#,
        );
    }

    #[test]
    fn the_journal_has_absolute_deadlines_without_conditions() {
        transcript(
            r#"
            > SET a 1
            OK
            > EXPIRE a 10 GT
            (integer) 0
            > EXPIRE a 10 LT
            (integer) 1
            > EXPIREAT a 1700000020 XX GT
            (integer) 1
            > PERSIST a
            (integer) 1
            > PERSIST a
            (integer) 0
            > EXPIRE a 0
            (integer) 1
            @journal
            SELECT 0
            SET a 1
            PEXPIREAT a 1700000010000
            PEXPIREAT a 1700000020000
            PERSIST a
            DEL a
        "#,
        );
    }
}
