//! Loading a cache without stampedes or stale values. [`crate::leases`] has the design.

pub(super) mod policies;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::policies::jitter;
use super::deadlines::TimeForm;
use super::strings::store_string;
use crate::args::{Args, Options, integer};
use crate::blocking::{Follower, Readiness, Timeout};
use crate::client::Client;
use crate::command::commands;
use crate::context::Context;
use crate::db::{Db, Ttl};
use crate::error::{CommandError, Outcome};
use crate::key::Key;
use crate::leases::{Token, Vacancy};
use crate::reply::Reply;
use crate::stats::Counter;

commands! {
    group: "cache";

    /// Gives a string, or else lets one caller load it while the others wait. Answers a state, the value and a token.
    "CACHE.GET key [LEASE lease-ms:int] [WAIT wait-ms:int] [REFRESH refresh-ms:int]" => get { since: "8.8.0",
        complexity: "O(1) for a hit, else O(log N) for N leases and absences", flags: WRITE | BLOCKING | FAST | TRACKED,
        acl: STRING, keys: [at(1, RW | ACCESS | UPDATE)], tips: "nondeterministic_output" }

    /// Stores what was loaded under a lease, or that there is nothing, unless the key was written to meanwhile.
    "CACHE.FILL key token (VALUE value|ABSENT) [EX seconds:int|PX milliseconds:int] [JITTER percent:int]" => fill {
        since: "8.8.0", complexity: "O(N) for N waiting clients", arity: -4, flags: WRITE | DENYOOM, acl: STRING,
        keys: [at(1, OW | UPDATE)] }

    /// Gives a lease up, so that another client can load the key.
    "CACHE.RELEASE key token" => release { since: "8.8.0", complexity: "O(N) for N waiting clients",
        flags: WRITE | FAST, acl: STRING, keys: [at(1, RW | UPDATE)] }

    /// Deletes a key, and perhaps has whatever is stored in it during a holdoff expire when that ends.
    "CACHE.INVALIDATE key [HOLDOFF milliseconds:int]" => invalidate { since: "8.8.0",
        complexity: "O(N) for N waiting clients", flags: WRITE | FAST, acl: KEYSPACE, keys: [at(1, RM | DELETE)] }
}

struct Terms {
    lease_ms: i64,
    wait_ms: Option<i64>,
    refresh_ms: i64,
}

#[derive(Default)]
struct Filling<'a> {
    /// `None` for ABSENT.
    value: Option<&'a [u8]>,
    deadline_ms: Option<i64>,
    jitter_percent: Option<u8>,
}

const DEFAULT_LEASE_MS: i64 = 10_000;
/// A day, for a lease or a holdoff. One that never ended would keep its memory.
const MAX_MS: i64 = 24 * 60 * 60 * 1000;

/// The value of the option that was just read.
fn amount(options: &mut Options<'_>, name: &str, min: i64, max: i64) -> Result<i64, CommandError> {
    let refusal = || CommandError::quoting(&[format!("ERR {name} must be from {min} to {max}").as_bytes()]);
    Some(integer(options.value()?)?).filter(|amount| (min..=max).contains(amount)).ok_or_else(refusal)
}

impl Terms {
    #[inline(always)]
    fn parse(mut options: Options<'_>) -> Result<Self, CommandError> {
        let mut terms = Self { lease_ms: DEFAULT_LEASE_MS, wait_ms: None, refresh_ms: 0 };
        while let Some(keyword) = options.keyword() {
            match &*keyword {
                b"LEASE" => terms.lease_ms = amount(&mut options, "LEASE", 1, MAX_MS)?,
                b"WAIT" => terms.wait_ms = Some(amount(&mut options, "WAIT", 0, 2 * MAX_MS)?),
                b"REFRESH" => terms.refresh_ms = amount(&mut options, "REFRESH", 0, i64::MAX)?,
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(terms)
    }
}

impl<'a> Filling<'a> {
    fn parse(cx: &Context<'_>, mut options: Options<'a>) -> Result<Self, CommandError> {
        let mut filling = Self::default();
        match options.keyword().as_deref() {
            Some(b"VALUE") => filling.value = Some(options.value()?),
            Some(b"ABSENT") => {}
            _ => return Err(CommandError::Syntax),
        }
        while let Some(keyword) = options.keyword() {
            match (&*keyword, TimeForm::of(&keyword).filter(|form| form.is_relative())) {
                (_, Some(form)) if filling.deadline_ms.is_none() => {
                    filling.deadline_ms = Some(form.positive_deadline_ms(cx, options.value()?)?);
                }
                (b"JITTER", _) => filling.jitter_percent = Some(amount(&mut options, "JITTER", 0, 100)? as u8),
                _ => return Err(CommandError::Syntax),
            }
        }
        match filling {
            Self { value: None, deadline_ms: None, .. } => Err(CommandError::AbsentWithoutTtl),
            Self { jitter_percent: Some(_), deadline_ms: None, .. } => Err(CommandError::JitterWithoutTtl),
            _ => Ok(filling),
        }
    }
}

fn get(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, terms) = (args.key(1), Terms::parse(args.options(2))?);
    let token = if terms.refresh_ms > 0 { lease_to_refresh(cx, key, &terms) } else { None };
    if answer_value(cx, key, token)? { Ok(()) } else { miss(cx, key, &terms) }
}

/// A value that there is no room to lease is still a hit.
fn lease_to_refresh(cx: &mut Context<'_>, key: Key<'_>, terms: &Terms) -> Option<Token> {
    let deadline_ms = cx.db.peek(key).filter(|entry| entry.as_string().is_some())?.deadline_ms()?;
    let is_due = deadline_ms - cx.db.now_ms() < terms.refresh_ms && cx.db.may_refresh(key);
    is_due.then(|| cx.db.lease(key, &cx.session.client, terms.lease_ms, cx.config).ok())?
}

/// Says whether the key has one.
#[inline(always)]
fn answer_value(cx: &mut Context<'_>, key: Key<'_>, token: Option<Token>) -> Result<bool, CommandError> {
    let Some(text) = cx.db.string(key)? else { return Ok(false) };
    cx.reply.array(3);
    if token.is_some() {
        cx.reply.bulk("refresh")
    } else {
        cx.reply.bulk("hit")
    }
    cx.reply.text(Some(text));
    match token {
        Some(token) => cx.reply.bulk(token.text()),
        None => cx.reply.null(),
    }
    Ok(true)
}

fn answer_without_value(reply: &mut Reply, state: &str, token: Option<Token>) {
    reply.array(3);
    reply.bulk(state);
    reply.null();
    reply.bulk_or_null(token.map(Token::text));
}

#[inline(never)]
fn miss(cx: &mut Context<'_>, key: Key<'_>, terms: &Terms) -> Outcome {
    let (client, lease_ms) = (Arc::clone(&cx.session.client), terms.lease_ms);
    let Some(lapse_ms) = answer_vacancy(cx, key, &client, lease_ms)? else { return Ok(()) };
    let busy = |reply: &mut Reply| answer_without_value(reply, "busy", None);
    let wait_ms = terms.wait_ms.unwrap_or(2 * lease_ms);
    if wait_ms == 0 || !cx.may_await_fill() {
        busy(cx.reply);
        return Ok(());
    }
    let follower = Follower {
        timeout: Timeout::milliseconds(wait_ms, cx.db.now_ms())?,
        alarm_ms: Some(lapse_ms),
        give_up: busy,
        test: |db: &mut Db<'_>, key: Key<'_>| match db.vacancy(key) {
            Vacancy::Leased { until_ms } if db.peek(key).is_none() => Readiness::At(until_ms),
            _ => Readiness::Ready,
        },
        serve: move |cx: &mut Context<'_>, key: Key<'_>| {
            if !answer_value(cx, key, None)? {
                answer_vacancy(cx, key, &client, lease_ms)?;
            }
            Ok(())
        },
    };
    cx.db.lane.stats.count(Counter::CoalescedWaits, 1);
    cx.follow([key], follower)
}

/// Answers for a missing key, unless another client holds its lease. Then it gives the time at which that lapses.
fn answer_vacancy(
    cx: &mut Context<'_>,
    key: Key<'_>,
    client: &Arc<Client>,
    lease_ms: i64,
) -> Result<Option<i64>, CommandError> {
    match cx.db.vacancy(key) {
        Vacancy::Leased { until_ms } => return Ok(Some(until_ms)),
        Vacancy::Free => answer_without_value(cx.reply, "miss", Some(cx.db.lease(key, client, lease_ms, cx.config)?)),
        Vacancy::Absent => {
            cx.db.lane.stats.count(Counter::AbsentHits, 1);
            answer_without_value(cx.reply, "absent", None);
        }
    }
    Ok(None)
}

fn fill(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, Filling { value, deadline_ms, jitter_percent }) = (args.key(1), Filling::parse(cx, args.options(3))?);
    let is_good = Token::parse(args[2]).is_some_and(|token| cx.db.is_good(key, token));
    cx.reply.integer(is_good);
    let percent = jitter_percent.or_else(|| Some(cx.config.cache_policy_for(key)?.jitter_percent)).unwrap_or(0);
    match (value, deadline_ms.map(|deadline_ms| jitter(cx.db.now_ms(), deadline_ms, percent))) {
        _ if !is_good => cx.db.lane.stats.count(Counter::RefusedFills, 1),
        (Some(value), deadline_ms) => store_string(cx, key, value, deadline_ms.map_or(Ttl::Clear, Ttl::At)),
        (None, deadline_ms) => {
            cx.db.delete_as_del(key);
            cx.db.mark_absent(key, deadline_ms.expect("ABSENT has a TTL"), cx.config);
        }
    }
    Ok(())
}

fn release(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, token) = (args.key(1), Token::parse(args[2]));
    let token = token.filter(|&token| cx.db.is_good(key, token));
    token.into_iter().for_each(|token| cx.db.release(key, token));
    cx.reply.integer(token.is_some());
    Ok(())
}

fn invalidate(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (key, mut options) = (args.key(1), args.options(2));
    let holdoff_ms = match options.keyword().as_deref() {
        None => 0,
        Some(b"HOLDOFF") if args.len() == 4 => amount(&mut options, "HOLDOFF", 0, MAX_MS)?,
        Some(_) => return Err(CommandError::Syntax.into()),
    };
    // The old value goes even if there is no room for the holdoff.
    let existed = cx.db.delete_as_del(key);
    if holdoff_ms > 0 {
        cx.db.hold_off(key, holdoff_ms, cx.config)?;
    }
    cx.reply.integer(existed);
    Ok(())
}

impl Context<'_> {
    fn may_await_fill(&self) -> bool {
        !self.is_nested && !self.session.client.debts.is_owing(self.db.now_ms())
    }
}
