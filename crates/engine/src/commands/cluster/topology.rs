//! The nodes, their roles and their slots. The rows are here, and what they do is behind [`Cluster`](crate::Cluster).

use ochre_resp::Value;

use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::db::EffectState;
use crate::error::{CommandError, Outcome, Stop};
use crate::journal::Audience;

commands! {
    group: "cluster";

    /// Takes some slots that have no owner.
    "CLUSTER|ADDSLOTS slot:int..." => change { since: "3.0.0", complexity: "O(N) for N slots",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Takes some ranges of slots that have no owner.
    "CLUSTER|ADDSLOTSRANGE (start-slot:int end-slot:int)..." => change_ranges { since: "7.0.0",
        complexity: "O(N) for N slots", flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Takes a configuration epoch above all others, unless this node has one.
    "CLUSTER|BUMPEPOCH" => change { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS, tips: "nondeterministic_output" }

    /// Counts the other primaries that say that a node is down.
    "CLUSTER|COUNT-FAILURE-REPORTS node-id" => describe { since: "3.0.0", complexity: "O(N) for N reports",
        flags: ADMIN | LOADING | STALE, tips: "nondeterministic_output" }

    /// Forgets who owns some slots.
    "CLUSTER|DELSLOTS slot:int..." => change { since: "3.0.0", complexity: "O(N) for N slots",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Forgets who owns some ranges of slots.
    "CLUSTER|DELSLOTSRANGE (start-slot:int end-slot:int)..." => change_ranges { since: "7.0.0",
        complexity: "O(N) for N slots", flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Has this replica replace its primary: with no loss, without asking the primary, or without asking anyone.
    "CLUSTER|FAILOVER [FORCE|TAKEOVER]" => change { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Gives up all slots, if there are no keys.
    "CLUSTER|FLUSHSLOTS" => change { since: "3.0.0", complexity: "O(N) for N slots",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Removes a node from the cluster, and ignores gossip about it for a minute.
    "CLUSTER|FORGET node-id" => change { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Reports on the cluster's state and on the messages of its bus.
    "CLUSTER|INFO" => describe { since: "3.0.0", complexity: "O(N) for N nodes", flags: LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Lists this node's connections on the bus.
    "CLUSTER|LINKS" => describe { since: "7.0.0", complexity: "O(N) for N nodes", flags: LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Joins this node's cluster with that of another node.
    "CLUSTER|MEET ip port:int [cluster-bus-port:int]" => change { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Gives this node's ID.
    "CLUSTER|MYID" => describe { since: "3.0.0", complexity: "O(1)", flags: LOADING | STALE }

    /// Gives the ID that this node shares with its primary or its replicas.
    "CLUSTER|MYSHARDID" => describe { since: "7.2.0", complexity: "O(1)", flags: LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Describes each known node in a line.
    "CLUSTER|NODES" => describe { since: "3.0.0", complexity: "O(N) for N nodes", flags: LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Describes the replicas of a primary.
    "CLUSTER|REPLICAS node-id" => describe { since: "5.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | LOADING | STALE, tips: "nondeterministic_output" }

    /// Makes this node, if it is empty or a replica already, a replica of a primary.
    "CLUSTER|REPLICATE node-id" => change { since: "3.0.0", complexity: "O(N) for N connections",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Forgets all other nodes and all slots, and empties a replica. HARD also takes a new ID and zeroes the epochs.
    "CLUSTER|RESET [HARD|SOFT]" => reset { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | NOSCRIPT | STALE | ROAMS }

    /// Writes nodes.conf.
    "CLUSTER|SAVECONFIG" => change { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Gives a new node its configuration epoch.
    "CLUSTER|SET-CONFIG-EPOCH config-epoch:int" => change { since: "3.0.0", complexity: "O(1)",
        flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Starts, finishes or calls off the move of a slot, key by key.
    "CLUSTER|SETSLOT slot:int (IMPORTING importing|MIGRATING migrating|NODE node|STABLE)" => change { since: "3.0.0",
        complexity: "O(N) for N nodes", flags: ADMIN | STALE | NO_ASYNC_LOADING | ROAMS }

    /// Lists the shards, each with its slots and its nodes.
    "CLUSTER|SHARDS" => describe { since: "7.0.0", complexity: "O(N) for N nodes", flags: LOADING | STALE,
        tips: "nondeterministic_output" }

    /// Describes the replicas of a primary.
    "CLUSTER|SLAVES node-id" => describe { since: "3.0.0", complexity: "O(N) for N nodes",
        flags: ADMIN | LOADING | STALE, tips: "nondeterministic_output", deprecated: ("5.0.0", "`CLUSTER REPLICAS`") }

    /// Lists the ranges of slots, each with the nodes that serve it.
    "CLUSTER|SLOTS" => describe { since: "3.0.0", complexity: "O(N) for N ranges", flags: LOADING | STALE,
        tips: "nondeterministic_output", deprecated: ("7.0.0", "`CLUSTER SHARDS`") }
}

fn describe(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let cluster = cx.engine.cluster()?;
    let value = cluster.describe(&args[1..], cx.session.client.peer.is_tls).map_err(refusal)?;
    // A client that has read `cluster_state:ok`, or a new map, must not be routed by the old one.
    if !cx.is_nested && !cx.engine.is_loading() && cluster.is_ahead() {
        cx.in_barrier(|barrier| cluster.settle(barrier))?;
    }
    answer(cx, &value)
}

fn change(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let value = apply(cx, args)?;
    confirm(cx, &value)
}

fn change_ranges(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.engine.cluster()?;
    if args.len() % 2 == 1 { Err(cx.arity_error()) } else { change(cx, args) }
}

fn reset(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let was_replica = cx.config.standing.is_replica;
    let value = apply(cx, args)?;
    if was_replica || cx.engine.key_count() > 0 {
        cx.db.flush(None)?;
        cx.db.journal_request(Args::new(&[b"FLUSHALL"], &[None]), Audience::All);
        cx.engine.storage().into_iter().for_each(|storage| storage.note_emptied());
        cx.engine.replication().iter().for_each(|replication| replication.change_id());
    }
    confirm(cx, &value)
}

fn apply(cx: &mut Context<'_>, args: Args<'_>) -> Result<Value, Stop> {
    let cluster = cx.engine.cluster()?;
    cx.barrier()?;
    if !cx.is_nested {
        // A full sync may have begun to load since this was admitted.
        cx.check_pause(cx.command)?;
    }
    Ok(cx.in_barrier(|barrier| cluster.change(barrier, &args[1..]))?.map_err(refusal)?)
}

/// Answers once the change would survive a crash. Other clients do not wait for that, except behind a transaction.
fn confirm(cx: &mut Context<'_>, value: &Value) -> Outcome {
    // Keys may have gone, but the request itself is nothing for a replica or a log.
    cx.db.effect = EffectState::Unchanged;
    if !cx.is_nested {
        cx.db.leave();
    }
    let stored = cx.engine.cluster()?.await_stored();
    stored.map_err(|cause| refusal(format!("error saving the cluster node config: {cause}")))?;
    answer(cx, value)
}

fn answer(cx: &mut Context<'_>, value: &Value) -> Outcome {
    let protocol = cx.reply.protocol;
    value.encode(cx.reply.wire(), protocol);
    cx.reply.trim();
    Ok(())
}

fn refusal(text: String) -> CommandError {
    CommandError::quoting(&[b"ERR ", text.as_bytes()])
}
