//! The keys of a slot.

use crate::args::{Args, integer};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::key::Slot;

commands! {
    group: "cluster";

    /// Gives the slot of a key.
    "CLUSTER|KEYSLOT key:string" => keyslot { since: "3.0.0", complexity: "O(N) for a key of N bytes", flags: LOADING | STALE }

    /// Counts the keys that this node has in a slot.
    "CLUSTER|COUNTKEYSINSLOT slot:int" => count_keys { since: "3.0.0", complexity: "O(1)", flags: STALE | ROAMS }

    /// Lists some of the keys that this node has in a slot.
    "CLUSTER|GETKEYSINSLOT slot:int count:int" => list_keys { since: "3.0.0",
        complexity: "O(N) for N keys that are listed, or passed in the fifteen slots that share a shard with it",
        flags: STALE | ROAMS, tips: "nondeterministic_output" }
}

fn keyslot(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    cx.reply.integer(i64::from(Slot::of(args[2]).number()));
    Ok(())
}

fn count_keys(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    let slot = integer(args[2])?.try_into().ok().and_then(Slot::new).ok_or(CommandError::NoSuchSlot)?;
    cx.db.visit(slot.shard())?;
    let keys = if cx.engine.fates.is_kept(slot) { cx.db.count_in_slot(slot) } else { 0 };
    cx.reply.integer(keys);
    Ok(())
}

fn list_keys(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    let (slot, max) = (integer(args[2])?.try_into().ok().and_then(Slot::new), integer(args[3])?.try_into().ok());
    let (slot, max) = slot.zip(max).ok_or(CommandError::NoSuchSlotOrCount)?;
    cx.db.visit(slot.shard())?;
    let names = cx.db.names_in_slot(slot, if cx.engine.fates.is_kept(slot) { max } else { 0 });
    cx.reply.bulks(names);
    Ok(())
}
