//! Moving whole slots, under Valkey's commands.

use std::sync::Arc;
use std::time::Duration;

use crate::args::{Args, Keyword, Options, integer};
use crate::command::commands;
use crate::context::Context;
use crate::db::EffectState;
use crate::error::{CommandError, Outcome, Stop};
use crate::key::Slot;
use crate::migration::{MigrationPhase, Progress, SlotMigration, SlotSet};
use crate::replication::{ReplicaPhase, ReplicaStatus, ReplicationId};
use crate::routing::Fate;

commands! {
    group: "cluster";

    /// Starts moving some of this node's slots to other ochre nodes, each group all at once or not at all.
    "CLUSTER|MIGRATESLOTS (SLOTSRANGE (start-slot:int end-slot:int)... NODE node-id)..." => migrate { since: "8.8.0",
        complexity: "O(N) for N slots, and then O(M) in the background for M keys", arity: -4,
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Describes the moves of whole slots to and from this node, the newest first.
    "CLUSTER|GETSLOTMIGRATIONS" => list { since: "8.8.0", complexity: "O(N) for N moves", flags: ADMIN | STALE | LOADING,
        tips: "nondeterministic_output" }

    /// Stops the moves of whole slots from and to this node. The slots stay where they were.
    "CLUSTER|CANCELSLOTMIGRATIONS" => cancel { since: "8.8.0", complexity: "O(N) for N moves",
        flags: ADMIN | STALE | ROAMS }

    /// Takes whole slots from the node that sends this. Only nodes do.
    "CLUSTER|IMPORTSLOTS step [argument...]" => import { since: "8.8.0", complexity: "O(N) for N slots",
        flags: ADMIN | NOSCRIPT | NO_MULTI | MAY_REPLICATE | ROAMS }
}

/// How long a target waits for its replicas before it gives the move up.
const SAFETY_TIME: Duration = Duration::from_secs(30);
/// A replica confirms once a second. One that has been silent for this long does not stop a move.
const MAX_SILENCE: Duration = Duration::from_secs(2);
const SAFETY_RECHECK: Duration = Duration::from_micros(500);

fn refusal(text: impl AsRef<str>) -> CommandError {
    CommandError::quoting(&[b"ERR ", text.as_ref().as_bytes()])
}

/// Reads pairs of slots, up to the end or to NODE. `taken` has those of earlier groups.
fn ranges(options: &mut Options<'_>, taken: &mut SlotSet) -> Result<SlotSet, CommandError> {
    let slot =
        |word| integer(word).ok().and_then(|it| Slot::new(it.try_into().ok()?)).ok_or(CommandError::SlotOutOfRange);
    let mut slots = SlotSet::default();
    loop {
        let (first, last) = (slot(options.value()?)?.number(), slot(options.value()?)?.number());
        if first > last {
            return Err(refusal(format!("Start slot number {first} is greater than end slot number {last}.")));
        }
        if !(first..=last).filter_map(Slot::new).all(|slot| taken.insert(slot) && slots.insert(slot)) {
            return Err(refusal(format!("Slot range {first}-{last} overlaps with previous range.")));
        }
        if options.rest().first().is_none_or(|word| word.eq_ignore_ascii_case(b"NODE")) {
            return Ok(slots);
        }
    }
}

fn migrate(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let cluster = cx.engine.cluster()?;
    cx.barrier()?;
    cx.config.refresh(cx.engine);
    if cx.config.standing.is_replica {
        return Err(refusal("Slot migration can only be used on primary nodes.").into());
    }
    let (mut options, mut taken, mut moves) = (args.options(2), SlotSet::default(), Vec::new());
    while let Some(keyword) = options.keyword() {
        let slots =
            if &*keyword == b"SLOTSRANGE" { ranges(&mut options, &mut taken)? } else { Err(CommandError::Syntax)? };
        let target = options.value().and_then(|_node| options.value())?;
        let unknown = || refusal(format!("Unknown node name: {}", target[..target.len().min(128)].escape_ascii()));
        let (endpoint, target) = (cluster.address_of(target).ok_or_else(unknown)?, target.escape_ascii().to_string());
        let migration = SlotMigration {
            name: ReplicationId::random().to_string(),
            source: cluster.id(),
            target,
            slots,
            importer: None,
            created_ms: cx.db.now_ms(),
            progress: Progress::new(MigrationPhase::Waiting, cx.engine).into(),
        };
        if migration.target == migration.source {
            return Err(refusal("Slots are already served by myself.").into());
        } else if !migration.is_owned(cx.engine) {
            return Err(refusal("Slots are not served by myself, or are being moved key by key.").into());
        }
        moves.push((Arc::new(migration), endpoint));
    }
    let mut migrations = cx.engine.migrations.lock();
    if let Some(slot) = migrations.active().find_map(|other| other.slots.iter().find(|&slot| taken.contains(slot))) {
        return Err(refusal(format!("I am already migrating slot {}.", slot.number())).into());
    }
    // Two nodes that handed slots to each other at once would each wait for the other's pause to end.
    if migrations.active().any(|other| other.importer.is_some()) {
        return Err(refusal("Slots are being imported, and a node moves slots in one direction at a time.").into());
    }
    for (migration, endpoint) in moves {
        migrations.add(&migration, cx.config.cluster_slot_migration_max_archived_tasks as usize);
        cx.engine.host.export_slots(migration, endpoint);
    }
    cx.reply.ok();
    Ok(())
}

fn list(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    let (migrations, reply) = (Vec::from_iter(cx.engine.migrations.lock().all().cloned()), &mut *cx.reply);
    reply.array(migrations.len());
    for migration in migrations {
        let progress = migration.progress.lock().clone();
        let ranges = Vec::from_iter(migration.slots.ranges().iter().map(|[first, last]| format!("{first}-{last}")));
        reply.map(11);
        reply.field("name").bulk(&migration.name);
        reply.field("operation").bulk(if migration.importer.is_some() { "IMPORT" } else { "EXPORT" });
        reply.field("slot_ranges").bulk(ranges.join(" "));
        reply.field("target_node").bulk(&migration.target);
        reply.field("source_node").bulk(&migration.source);
        reply.field("create_time").integer(migration.created_ms / 1000);
        reply.field("last_update_time").integer(progress.updated_ms / 1000);
        reply.field("last_ack_time").integer(progress.answered.0 / 1000);
        reply.field("state").bulk(progress.phase.name());
        reply.field("message").bulk(progress.message);
        reply.field("remaining_repl_size").integer(progress.waiting_bytes);
    }
    Ok(())
}

fn cancel(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    cx.barrier()?;
    let (engine, phase, reason) = (cx.engine, MigrationPhase::Cancelled, "it was cancelled");
    let mut cancelled = Vec::from_iter(engine.migrations.lock().active().cloned());
    cancelled.retain(|migration| migration.stop(engine, phase, reason));
    for import in cancelled.iter().filter(|migration| migration.importer.is_some()) {
        import.abort_import(engine, phase, reason);
        engine.begin_term();
    }
    if cancelled.is_empty() {
        return Err(refusal("No migrations ongoing").into());
    }
    cx.reply.ok();
    Ok(())
}

fn import(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    let migration = match (&*Keyword::of(args[2]), &args[3..], cx.session.import.clone()) {
        (b"BEGIN", [_, _, _, ..], None) if !cx.db.is_replaying => begin(cx, args)?,
        (b"SYNC", [], Some(migration)) => make_safe(cx, &migration).and(Ok(migration))?,
        (b"COMMIT", [max_age_ms, epoch], Some(migration)) => {
            let epoch = integer(epoch)?.max(0).cast_unsigned();
            let max_age = Duration::from_millis(integer(max_age_ms)?.max(0).cast_unsigned());
            make_safe(cx, &migration).and_then(|()| commit(cx, &migration, max_age, epoch)).and(Ok(migration))?
        }
        _ => return Err(CommandError::Syntax.into()),
    };
    cx.db.effect = EffectState::Unchanged;
    migration.note_answer(cx.engine);
    // An importer's replies are dropped, but not its mail.
    cx.db.leave();
    cx.session.client.post(|mail| mail.ok());
    Ok(())
}

fn begin(cx: &mut Context<'_>, args: Args<'_>) -> Result<Arc<SlotMigration>, Stop> {
    let (cluster, mut options) = (cx.engine.cluster()?, args.options(5));
    let slots = ranges(&mut options, &mut SlotSet::default())?;
    let [name, source] = [args[3], args[4]].map(|word| word[..word.len().min(64)].escape_ascii().to_string());
    cx.engine.host.hand_off();
    cx.barrier()?;
    cx.check_pause(cx.command)?;
    let routes = cx.config.routes.clone().expect("a cluster has routes");
    let migration = Arc::new(SlotMigration {
        name,
        source,
        target: cluster.id(),
        slots,
        importer: Some(Arc::downgrade(&cx.session.client)),
        created_ms: cx.db.now_ms(),
        progress: Progress::new(MigrationPhase::Receiving, cx.engine).into(),
    });
    if cx.config.standing.is_replica {
        return Err(refusal("the target is a replica").into());
    } else if cx.engine.migrations.lock().active().any(|other| other.importer.is_none()) {
        return Err(refusal("the target is exporting slots, and a node moves slots in one direction at a time").into());
    } else if !migration.is_importable(cx.engine, &routes) {
        return Err(refusal("the target does not see the slots as the source's, or imports one key by key").into());
    } else if let Some(slot) = migration.slots.iter().find(|&slot| cx.engine.fates.is(slot, Fate::Arriving)) {
        return Err(refusal(format!("the target is importing slot {} already", slot.number())).into());
    }
    for slot in migration.slots.iter() {
        cx.db.purge_slot(slot);
        cx.engine.fates.set(slot, Fate::Arriving);
    }
    cx.engine.migrations.lock().add(&migration, cx.config.cluster_slot_migration_max_archived_tasks as usize);
    (cx.session.import, cx.session.is_replaying, cx.db.is_replaying) = (Some(Arc::clone(&migration)), true, true);
    cx.session.is_unusual = true;
    Ok(migration)
}

/// The source is about to delete its copy, which a crash or a failover of this node must then not miss.
fn make_safe(cx: &mut Context<'_>, migration: &SlotMigration) -> Outcome {
    migration.check().map_err(refusal)?;
    cx.storage_unlocked()?.sync_log().map_err(|_| refusal("the target cannot sync its append-only file"))?;
    let (engine, replication) = (cx.engine, cx.engine.replication()?);
    let (cut, end) = (cx.session.written_cut.max(cx.db.written_cut), engine.host.monotonic_time() + SAFETY_TIME);
    replication.request_confirmations();
    let is_heard = |it: &&ReplicaStatus| it.confirms && it.phase == ReplicaPhase::Online && it.lag < MAX_SILENCE;
    while replication.copies(cut).applied < replication.status().replicas.iter().filter(is_heard).count() {
        migration.check().map_err(refusal)?;
        if engine.host.monotonic_time() > end {
            return Err(refusal("a replica of the target does not keep up").into());
        }
        engine.host.sleep(SAFETY_RECHECK);
    }
    Ok(())
}

fn commit(cx: &mut Context<'_>, migration: &SlotMigration, max_age: Duration, epoch: u64) -> Outcome {
    let (engine, cluster, slots) = (cx.engine, cx.engine.cluster()?, Vec::from_iter(migration.slots.iter()));
    let unstored = |cause| refusal(format!("the target cannot write its nodes.conf: {cause}"));
    cluster.await_stored().map_err(unstored)?;
    let answered_at = migration.progress.lock().answered.1;
    cx.in_barrier(|barrier| {
        if engine.host.monotonic_time() - answered_at > max_age {
            return Err("the target has taken too long for the pause of writes".into());
        } else if slots.iter().any(|&slot| cluster.owner_of(slot).as_ref() != Some(&migration.source)) {
            return Err("the slots have another owner by now".into());
        }
        migration.advance(engine, MigrationPhase::HandingOver, "")?;
        let taken = cluster.transfer(barrier, &slots, migration.target.as_bytes(), epoch);
        // Nobody hears of the change before it is stored. The barrier stays, so that no client writes here meanwhile.
        let stored = taken.and_then(|()| {
            cluster
                .await_stored()
                .inspect_err(|_| _ = cluster.transfer(barrier, &slots, migration.source.as_bytes(), 0))
        });
        match &stored {
            Ok(()) => slots.iter().for_each(|&slot| engine.fates.set(slot, Fate::Kept)),
            Err(cause) => return migration.advance(engine, MigrationPhase::Failed, cause).and(stored),
        }
        migration.advance(engine, MigrationPhase::Succeeded, "")
    })?
    .map_err(|cause| refusal(cause).into())
}
