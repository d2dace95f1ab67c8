//! `cache-policy`: jitter and coalesced misses, for clients that know nothing of either.

use crate::args::Args;
use crate::blocking::{Follower, Readiness, Timeout};
use crate::commands::deadlines::TimeForm;
use crate::context::Context;
use crate::db::Db;
use crate::error::Outcome;
use crate::key::Key;
use crate::leases::Vacancy;
use crate::reply::Reply;
use crate::stats::Counter;

/// Lengthens the time up to a deadline by a random 0 to `percent` percent.
pub(super) fn jitter(now_ms: i64, deadline_ms: i64, percent: u8) -> i64 {
    let ttl_ms = deadline_ms.saturating_sub(now_ms).max(0);
    deadline_ms.saturating_add(fastrand::i64(0..=(i128::from(ttl_ms) * i128::from(percent) / 100) as i64))
}

impl Context<'_> {
    /// The deadline that a key gets for one that a request has given in this form.
    #[inline(always)]
    pub(in crate::commands) fn with_jitter(&self, key: Key<'_>, form: TimeForm, deadline_ms: i64) -> i64 {
        #[inline(never)]
        fn apply(cx: &Context<'_>, key: Key<'_>, form: TimeForm, deadline_ms: i64) -> i64 {
            let policy = cx.config.cache_policy_for(key).filter(|_| form.is_relative() && !cx.db.is_replaying);
            policy.map_or(deadline_ms, |policy| jitter(cx.db.now_ms(), deadline_ms, policy.jitter_percent))
        }
        if self.config.cache_policy.is_empty() { deadline_ms } else { apply(self, key, form, deadline_ms) }
    }
}

/// Answers a GET that has missed, at once or when the key's loader has stored it.
#[inline(never)]
pub(in crate::commands) fn miss(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let key = args.key(1);
    let coalesce_ms = cx.config.cache_policy_for(key).map(|policy| policy.coalesce_ms).filter(|&ms| ms > 0);
    let until_ms = coalesce_ms.and_then(|ms| cx.db.coalesce(key, &cx.session.client, ms.into(), cx.config));
    let Some(until_ms) = until_ms.filter(|_| !cx.session.no_coalesce && cx.may_await_fill()) else {
        cx.reply.null();
        return Ok(());
    };
    let follower = Follower {
        timeout: Timeout::milliseconds(until_ms - cx.db.now_ms(), cx.db.now_ms())?,
        alarm_ms: None,
        give_up: Reply::null,
        test: |db: &mut Db<'_>, key: Key<'_>| {
            let is_known = db.peek(key).is_some() || matches!(db.vacancy(key), Vacancy::Absent);
            if is_known { Readiness::Ready } else { Readiness::NotYet }
        },
        serve: |cx: &mut Context<'_>, key: Key<'_>| {
            cx.reply.text(cx.db.string(key)?);
            Ok(())
        },
    };
    cx.db.lane.stats.count(Counter::CoalescedWaits, 1);
    cx.follow([key], follower)?;
    cx.remember_blocked(args);
    Ok(())
}
