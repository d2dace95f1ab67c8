//! Choosing a role, and waiting for replicas.

mod sync;

use std::time::Duration;

use ochre_config::Primary;

use crate::args::{Args, integer};
use crate::blocking::Timeout;
use crate::command::{Command, commands};
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::replication::{FailoverPlan, LinkPhase, ReplicaPhase, ReplicationStatus};

pub(super) fn all() -> impl Iterator<Item = Command> {
    commands().into_iter().chain(waiting::commands()).chain(sync::commands())
}

commands! {
    group: "server";

    /// Gives the server's part in replication.
    "ROLE" => role { since: "2.8.12", complexity: "O(N) for N replicas", flags: NOSCRIPT | LOADING | STALE | FAST,
        acl: ADMIN | DANGEROUS }

    /// Makes the server a copy of another, or a primary again.
    "REPLICAOF ((host port:int)|(NO ONE))" => replicaof { since: "5.0.0", complexity: "O(N) for N connections",
        flags: ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Makes the server a copy of another, or a primary again.
    "SLAVEOF ((host port:int)|(NO ONE))" => replicaof { since: "1.0.0", complexity: "O(N) for N connections",
        flags: ADMIN | NOSCRIPT | STALE | NO_ASYNC_LOADING | ROAMS, deprecated: ("5.0.0", "`REPLICAOF`") }

    /// Pauses writes until a replica has them all, and then changes roles with it.
    "FAILOVER [TO host port:int [FORCE]] [ABORT] [TIMEOUT milliseconds:int]" => failover { since: "6.2.0",
        complexity: "O(N) for N replicas", flags: ADMIN | NOSCRIPT | STALE | ROAMS }
}

mod waiting {
    use super::*;

    commands! {
        group: "generic";

        /// Waits until some replicas have applied this connection's writes.
        "WAIT numreplicas:int timeout:int" => wait { since: "3.0.0", complexity: "O(N) for N replicas",
            flags: BLOCKING, acl: CONNECTION, tips: "request_policy:all_shards response_policy:agg_min" }

        /// Waits until this connection's writes are synced to append-only files, here or on replicas.
        "WAITAOF numlocal:int numreplicas:int timeout:int" => waitaof { since: "7.2.0",
            complexity: "O(N) for N replicas", flags: BLOCKING, acl: CONNECTION,
            tips: "request_policy:all_shards response_policy:agg_min" }
    }
}

fn role(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    let ReplicationStatus { link, offset, mut replicas, .. } = cx.engine.replication_status();
    let Some(link) = link else {
        replicas.retain(|replica| replica.phase == ReplicaPhase::Online);
        cx.reply.array(3);
        cx.reply.bulk("master");
        cx.reply.integer(offset);
        cx.reply.array(replicas.len());
        for replica in replicas {
            cx.reply.bulks([replica.address.host, replica.address.port.to_string(), replica.offset.to_string()]);
        }
        return Ok(());
    };
    cx.reply.array(5);
    cx.reply.bulk("slave");
    cx.reply.bulk(link.primary.host);
    cx.reply.integer(i64::from(link.primary.port));
    cx.reply.bulk(match link.phase {
        LinkPhase::Waiting => "connect",
        LinkPhase::Connecting => "connecting",
        LinkPhase::Handshake => "handshake",
        LinkPhase::Syncing { .. } => "sync",
        LinkPhase::Up => "connected",
    });
    cx.reply.integer(if link.phase == LinkPhase::Up { offset.cast_signed() } else { -1 });
    Ok(())
}

fn replicaof(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.refuse_in_cluster(CommandError::RoleInCluster)?;
    let replication = cx.engine.replication()?;
    cx.barrier()?;
    if !cx.is_nested {
        // A full sync may have begun to load since this was admitted.
        cx.check_pause(cx.command)?;
    }
    if replication.status().failover.is_some() {
        return Err(CommandError::RoleDuringFailover.into());
    }
    let primary = if args[1].eq_ignore_ascii_case(b"NO") && args[2].eq_ignore_ascii_case(b"ONE") {
        None
    } else {
        let port = integer(args[2]).ok().and_then(|port| port.try_into().ok()).ok_or(CommandError::BadPrimaryPort)?;
        Some(Primary::new(args[1], port).ok_or(CommandError::BadPrimaryHost)?)
    };
    let answer = match (&cx.engine.config().replicaof, &primary) {
        (None, None) => "OK",
        (Some(old), Some(new)) if old.is(new) => "OK Already connected to specified master",
        _ => {
            let (id, address) = (cx.session.client.id.0, &cx.session.client.peer.address);
            tracing::info!("Client {id} at {address} changes the role");
            cx.in_barrier(|barrier| replication.follow(barrier, primary))?;
            "OK"
        }
    };
    cx.reply.simple(answer);
    Ok(())
}

fn failover(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.refuse_in_cluster(CommandError::FailoverInCluster)?;
    let replication = cx.engine.replication()?;
    cx.barrier()?;
    let status = replication.status();
    if args.len() == 2 && args[1].eq_ignore_ascii_case(b"ABORT") {
        status.failover.ok_or(CommandError::NoFailover)?;
        cx.in_barrier(|barrier| replication.abort_failover(barrier))?;
    } else {
        let plan = plan_failover(args, &status)?;
        cx.in_barrier(|barrier| replication.start_failover(barrier, plan))?;
    }
    cx.reply.ok();
    Ok(())
}

fn plan_failover(args: Args<'_>, status: &ReplicationStatus) -> Result<FailoverPlan, CommandError> {
    let (mut plan, mut target, mut options) = (FailoverPlan::default(), None, args.options(1));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"TO" if target.is_none() => target = Some((options.value()?, integer(options.value()?)?)),
            b"FORCE" if !plan.is_forced => plan.is_forced = true,
            b"TIMEOUT" if plan.timeout.is_none() => {
                let ms = u64::try_from(integer(options.value()?)?).ok().filter(|&ms| ms > 0);
                plan.timeout = Some(Duration::from_millis(ms.ok_or(CommandError::FailoverTimeout)?));
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    if status.failover.is_some() {
        return Err(CommandError::FailoverInProgress);
    } else if status.link.is_some() {
        return Err(CommandError::FailoverOnReplica);
    } else if status.replicas.is_empty() {
        return Err(CommandError::FailoverWithoutReplicas);
    } else if plan.is_forced && (plan.timeout.is_none() || target.is_none()) {
        return Err(CommandError::FailoverForcedBlindly);
    }
    if let Some((host, port)) = target {
        let wanted = port.try_into().ok().and_then(|port| Primary::new(host, port));
        let replica = wanted.and_then(|wanted| status.replicas.iter().find(|replica| replica.address.is(&wanted)));
        let replica = replica.ok_or(CommandError::FailoverToStranger)?;
        if replica.phase != ReplicaPhase::Online {
            return Err(CommandError::FailoverTargetOffline);
        }
        plan.target = Some(replica.address.clone());
    }
    Ok(plan)
}

fn timeout(cx: &Context<'_>, word: &[u8]) -> Result<Timeout, CommandError> {
    Timeout::milliseconds(integer(word).map_err(|_| CommandError::TimeoutNotInteger)?, cx.db.now_ms())
}

fn wait(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if cx.config.standing.is_replica {
        return Err(CommandError::WaitOnReplica.into());
    }
    let wanted = usize::try_from(integer(args[1])?).unwrap_or(0);
    let (timeout, cut) = (timeout(cx, args[2])?, cx.session.written_cut.max(cx.db.written_cut));
    let copies = cx.engine.copies(cut).applied;
    if cx.is_nested || copies >= wanted {
        cx.reply.integer(copies);
        return Ok(());
    }
    let waiter = cx.block_without_keys(
        timeout,
        move |engine| engine.copies(cut).applied >= wanted || engine.hot.is_replica(),
        move |engine, reply| reply.integer(engine.copies(cut).applied),
    );
    cx.engine.await_copies(&waiter);
    Ok(())
}

fn waitaof(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let local = crate::args::integer_in(args[1], 0..=1)? == 1;
    let wanted = crate::args::count(args[2], 0, CommandError::NotPositive)?;
    let (timeout, cut) = (timeout(cx, args[3])?, cx.session.written_cut.max(cx.db.written_cut));
    if cx.config.standing.is_replica {
        return Err(CommandError::WaitAofOnReplica.into());
    }
    if local && !cx.config.appendonly && !cx.config.is_strong() {
        return Err(CommandError::WaitWithoutLog.into());
    }
    // The writes of a transaction reach the journal only at its end.
    let is_committed = cx.db.recorder.is_empty();
    let count = move |engine: &crate::Engine| match is_committed {
        true => [usize::from(engine.gate.is_stored(cut)), engine.copies(cut).stored],
        false => [0, 0],
    };
    let is_enough = move |[here, elsewhere]: [usize; 2]| here >= usize::from(local) && elsewhere >= wanted;
    let report = move |engine: &crate::Engine, reply: &mut crate::reply::Reply| {
        reply.array(2);
        count(engine).into_iter().for_each(|copies| reply.integer(copies));
    };
    if cx.is_nested || is_enough(count(cx.engine)) {
        report(cx.engine, cx.reply);
        return Ok(());
    }
    let waiter = cx.block_without_keys(timeout, move |it| is_enough(count(it)) || it.hot.is_replica(), report);
    if local && !cx.config.is_strong() {
        cx.engine.gate.add_waiter(cut, &waiter);
        // No lock has kept CONFIG SET out since the test above.
        cx.engine.review_waiters();
    }
    if wanted > 0 || cx.config.is_strong() {
        cx.engine.await_copies(&waiter);
    }
    Ok(())
}
