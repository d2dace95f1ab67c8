//! SET, its older spellings, and the other commands that take its options.

use super::conditional::Comparison;
use ochre_values::Kind;

use crate::args::{Args, Options, count};
use crate::command::commands;
use crate::command::key_spec::KeyFlags;
use crate::commands::deadlines::TimeForm;
use crate::context::Context;
use crate::db::{Event, Ttl};
use crate::error::{CommandError, Outcome};
use crate::key::Key;

commands! {
    group: "string";

    /// Stores a string at a key, whatever it held, perhaps on a condition or with a deadline.
    "SET key value [NX|XX|IFEQ ifeq-value|IFNE ifne-value|IFDEQ ifdeq-digest|IFDNE ifdne-digest] [GET] \
     [EX seconds:int|PX milliseconds:int|EXAT unix-time-seconds:time|PXAT unix-time-milliseconds:time|KEEPTTL]" => set {
        since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM, acl: STRING,
        keys: [at(1, RW | ACCESS | UPDATE | VARIABLE_FLAGS)], exact_keys: set_keys }

    /// Stores a string at a key that does not exist.
    "SETNX key value" => msetnx { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST, acl: STRING,
        keys: [at(1, OW | INSERT)], deprecated: ("2.6.12", "`SET` with `NX`") }

    /// Stores a string that lives for some seconds.
    "SETEX key seconds:int value" => setex(TimeForm::Seconds) { since: "2.0.0", complexity: "O(1)",
        flags: WRITE | DENYOOM, acl: STRING, keys: [at(1, OW | UPDATE)], deprecated: ("2.6.12", "`SET` with `EX`") }

    /// Stores a string that lives for some milliseconds.
    "PSETEX key milliseconds:int value" => setex(TimeForm::Milliseconds) { since: "2.6.0", complexity: "O(1)",
        flags: WRITE | DENYOOM, acl: STRING, keys: [at(1, OW | UPDATE)], deprecated: ("2.6.12", "`SET` with `PX`") }

    /// Stores a string, and gives the one that it replaces.
    "GETSET key value" => getset { since: "1.0.0", complexity: "O(1)", flags: WRITE | DENYOOM | FAST, acl: STRING,
        keys: [at(1, RW | ACCESS | UPDATE)], deprecated: ("6.2.0", "`SET` with `GET`") }

    /// Gives the string at a key, and sets or clears the key's deadline.
    "GETEX key [EX seconds:int|PX milliseconds:int|EXAT unix-time-seconds:time|PXAT unix-time-milliseconds:time|PERSIST]"
        => getex { since: "6.2.0", complexity: "O(1)", flags: WRITE | FAST, acl: STRING, keys: [at(1, RW | ACCESS | UPDATE)] }

    /// Stores several strings at once.
    "MSET (key value)..." => mset { since: "1.0.1", complexity: "O(N) for N keys", flags: WRITE | DENYOOM, acl: STRING,
        keys: [range(1, -1, OW | UPDATE).step(2)], tips: "request_policy:multi_shard response_policy:all_succeeded" }

    /// Stores several strings at once, if none of their keys exists.
    "MSETNX (key value)..." => msetnx { since: "1.0.1", complexity: "O(N) for N keys", flags: WRITE | DENYOOM,
        acl: STRING, keys: [range(1, -1, OW | INSERT).step(2)] }

    /// Stores several strings at once, under one condition and one deadline.
    "MSETEX numkeys:int (key value)... [NX|XX] \
     [EX seconds:int|PX milliseconds:int|EXAT unix-time-seconds:time|PXAT unix-time-milliseconds:time|KEEPTTL]" => msetex {
        since: "8.4.0", complexity: "O(N) for N keys", flags: WRITE | DENYOOM, acl: STRING,
        keys: [counted(1, OW | UPDATE).step(2)], tips: "request_policy:multi_shard response_policy:all_succeeded" }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Set,
    SetMany,
    Get,
}

#[derive(Default)]
struct SetOptions<'a> {
    must_exist: Option<bool>,
    comparison: Option<(Comparison, &'a [u8])>,
    gives_old: bool,
    expiry: Option<Expiry<'a>>,
}

#[derive(Clone, Copy)]
enum Expiry<'a> {
    Time(TimeForm, &'a [u8]),
    /// KEEPTTL or PERSIST.
    Fixed(Ttl),
}

impl<'a> SetOptions<'a> {
    /// An option may be repeated, and the last one counts. Redis takes NX or XX after a comparison, but not before.
    fn parse(mut options: Options<'a>, family: Family) -> Result<Self, CommandError> {
        let mut set = Self::default();
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"NX" if family != Family::Get && set.must_exist != Some(true) => set.must_exist = Some(false),
                b"XX" if family != Family::Get && set.must_exist != Some(false) => set.must_exist = Some(true),
                b"GET" if family == Family::Set => set.gives_old = true,
                b"KEEPTTL" if family != Family::Get && set.time_form().is_none() => {
                    set.expiry = Some(Expiry::Fixed(Ttl::Keep))
                }
                b"PERSIST" if family == Family::Get && set.time_form().is_none() => {
                    set.expiry = Some(Expiry::Fixed(Ttl::Clear))
                }
                word if let Some(form) = TimeForm::of(word)
                    && (set.expiry.is_none() || set.time_form() == Some(form)) =>
                {
                    set.expiry = Some(Expiry::Time(form, options.value()?));
                }
                word if let Some(comparison) = Comparison::of(word)
                    && family == Family::Set
                    && set.must_exist.is_none()
                    && set.comparison.is_none_or(|(earlier, _)| earlier == comparison) =>
                {
                    set.comparison = Some((comparison, options.value()?));
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(set)
    }

    fn time_form(&self) -> Option<TimeForm> {
        if let Some(Expiry::Time(form, _)) = self.expiry { Some(form) } else { None }
    }

    fn ttl(&self, cx: &Context<'_>, default: Ttl) -> Result<Ttl, CommandError> {
        match self.expiry {
            Some(Expiry::Time(form, time)) => form.positive_deadline_ms(cx, time).map(Ttl::At),
            Some(Expiry::Fixed(ttl)) => Ok(ttl),
            None => Ok(default),
        }
    }

    /// What [`SetOptions::ttl`] gave, under the key's `cache-policy`.
    #[inline(always)]
    fn jitter(&self, cx: &Context<'_>, key: Key<'_>, ttl: Ttl) -> Ttl {
        match (ttl, self.time_form()) {
            (Ttl::At(deadline_ms), Some(form)) => Ttl::At(cx.with_jitter(key, form, deadline_ms)),
            _ => ttl,
        }
    }

    fn allow(&self, cx: &mut Context<'_>, key: Key<'_>) -> Result<bool, CommandError> {
        if self.gives_old || self.comparison.is_some() {
            cx.db.string_for_write(key)?;
        }
        if self.must_exist.is_some_and(|must_exist| must_exist != cx.db.get_mut(key).is_some()) {
            return Ok(false);
        }
        let Some((comparison, operand)) = self.comparison else { return Ok(true) };
        // As in Redis, the comparison counts as a hit but never as a miss.
        let current = if cx.db.peek(key).is_some() { cx.db.string(key)? } else { None };
        comparison.holds(current.as_deref(), operand)
    }
}

fn set(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, value) = (args.key(1), args[2]);
    if args.len() == 3 {
        cx.db.announce_overwrite(key, Kind::String);
        cx.db.set_string(key, value, Ttl::Clear);
        cx.db.changed(key, SET);
        cx.reply.ok();
        return Ok(());
    }
    let options = SetOptions::parse(args.options(3), Family::Set)?;
    let ttl = options.ttl(cx, Ttl::Clear)?;
    let is_allowed = options.allow(cx, key)?;
    match (options.gives_old, is_allowed) {
        (true, _) => cx.reply.text(cx.db.string(key)?),
        (false, true) => cx.reply.ok(),
        (false, false) => cx.reply.null(),
    }
    if is_allowed {
        store(cx, key, value, options.jitter(cx, key, ttl), SET);
    }
    Ok(())
}

fn set_keys(words: &[&[u8]]) -> Vec<(usize, KeyFlags)> {
    let has = |option: &[u8]| words[3..].iter().any(|word| word.eq_ignore_ascii_case(option));
    let compares = [&b"IFEQ"[..], b"IFNE", b"IFDEQ", b"IFDNE"].into_iter().any(has);
    let reading = if has(b"GET") {
        KeyFlags::RW | KeyFlags::ACCESS
    } else if compares {
        KeyFlags::RW
    } else {
        KeyFlags::OW
    };
    vec![(1, reading | KeyFlags::UPDATE)]
}

fn setex(cx: &mut Context<'_>, args: Args<'_>, form: TimeForm) -> Outcome {
    let deadline_ms = cx.with_jitter(args.key(1), form, form.positive_deadline_ms(cx, args[2])?);
    store(cx, args.key(1), args[3], Ttl::At(deadline_ms), SET);
    cx.reply.ok();
    Ok(())
}

fn getset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.reply.text(cx.db.string(args.key(1))?);
    store(cx, args.key(1), args[2], Ttl::Clear, SET);
    Ok(())
}

fn getex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, options) = (args.key(1), SetOptions::parse(args.options(2), Family::Get)?);
    let ttl = options.ttl(cx, Ttl::Keep);
    let text = cx.db.string(key)?;
    let ttl = if text.is_some() { ttl? } else { Ttl::Keep };
    cx.reply.text(text);
    match options.jitter(cx, key, ttl) {
        Ttl::Keep => {}
        Ttl::Clear => _ = cx.db.persist(key),
        Ttl::At(deadline_ms) => cx.db.expire_at(key, deadline_ms),
    }
    Ok(())
}

fn mset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    set_pairs(cx, args, None)?;
    cx.reply.ok();
    Ok(())
}

fn msetnx(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let is_stored = set_pairs(cx, args, Some(false))?;
    cx.reply.integer(is_stored);
    Ok(())
}

fn set_pairs(cx: &mut Context<'_>, args: Args<'_>, must_exist: Option<bool>) -> Result<bool, CommandError> {
    if args.len().is_multiple_of(2) {
        return Err(CommandError::arity(&cx.command.name));
    }
    let indexes = (1..args.len()).step_by(2);
    let is_allowed = all_meet(cx, args, indexes.clone(), must_exist);
    for index in indexes.filter(|_| is_allowed) {
        cx.db.announce_overwrite(args.key(index), Kind::String);
        cx.db.set_string(args.key(index), args[index + 1], Ttl::Clear);
        cx.db.changed(args.key(index), SET);
    }
    Ok(is_allowed)
}

fn msetex(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let pairs = count(args[1], 1, CommandError::InvalidNumKeys)?;
    if pairs > i32::MAX as usize {
        return Err(CommandError::InvalidNumKeys.into());
    }
    let end = Some(2 + 2 * pairs).filter(|&end| end <= args.len()).ok_or(CommandError::TooFewPairs)?;
    let options = SetOptions::parse(args.options(end), Family::SetMany)?;
    let ttl = options.ttl(cx, Ttl::Clear)?;
    let indexes = (2..end).step_by(2);
    let is_allowed = all_meet(cx, args, indexes.clone(), options.must_exist);
    for index in indexes.filter(|_| is_allowed) {
        store(cx, args.key(index), args[index + 1], options.jitter(cx, args.key(index), ttl), SET);
    }
    cx.reply.integer(is_allowed);
    Ok(())
}

fn all_meet(
    cx: &mut Context<'_>,
    args: Args<'_>,
    mut keys: impl Iterator<Item = usize>,
    must_exist: Option<bool>,
) -> bool {
    cx.db.expect_work(args.len() * 10);
    must_exist.is_none_or(|must_exist| keys.all(|index| cx.db.get_mut(args.key(index)).is_some() == must_exist))
}

const SET: Event = Event::string("set");

/// Does what a SET does that is allowed.
pub(in crate::commands) fn store_string(cx: &mut Context<'_>, key: Key<'_>, value: &[u8], ttl: Ttl) {
    store(cx, key, value, ttl, SET);
}

/// Stores a string, and journals that as a SET with no condition and an absolute deadline.
#[inline]
pub(super) fn store(cx: &mut Context<'_>, key: Key<'_>, value: &[u8], ttl: Ttl, event: Event) {
    if matches!(ttl, Ttl::At(deadline_ms) if cx.db.has_passed(deadline_ms)) {
        cx.db.delete_as_del(key);
        return;
    }
    if event == SET {
        cx.db.announce_overwrite(key, Kind::String);
    }
    cx.db.set_string(key, value, ttl);
    match ttl {
        Ttl::At(_) if cx.db.is_notifying() => {
            // Redis's MSETEX has these two the other way round.
            let [first, second] =
                if cx.command.name == "msetex" { [Event::EXPIRE, event] } else { [event, Event::EXPIRE] };
            cx.db.changed(key, first);
            cx.db.notify(key, second);
        }
        _ => cx.db.changed(key, event),
    }
    cx.db.journal(key, |effect| {
        effect.word("SET").word(key).word(value);
        match ttl {
            Ttl::Keep => _ = effect.word("KEEPTTL"),
            Ttl::Clear => {}
            Ttl::At(deadline_ms) => _ = effect.word("PXAT").integer(deadline_ms),
        }
    });
}

#[cfg(test)]
mod tests {
    use crate::transcript::transcript;

    #[test]
    fn the_journal_has_outcomes_instead_of_conditions_and_relative_times() {
        transcript(
            r#"
            > SET a 1 NX EX 10
            OK
            > SET a 2 IFEQ 0
            (nil)
            > SET a 3 IFEQ 1 GET KEEPTTL
            "1"
            > MSETEX 2 b 1 c 2 PX 5
            (integer) 1
            > GETEX b PERSIST
            "1"
            > GETEX b EX 1
            "1"
            > SET a 4 PXAT 1
            OK
            @journal
            SELECT 0
            SET a 1 PXAT 1700000010000
            SET a 3 KEEPTTL
            MULTI
            SET b 1 PXAT 1700000000005
            SET c 2 PXAT 1700000000005
            EXEC
            PERSIST b
            PEXPIREAT b 1700000001000
            DEL a
        "#,
        );
    }
}
