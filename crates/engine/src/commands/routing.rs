//! What a client tells a cluster node about its next requests.

use crate::args::Args;
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};

commands! {
    group: "cluster";

    /// Has the next command, or transaction, served though its slot is still being imported.
    "ASKING" => asking { since: "3.0.0", complexity: "O(1)", flags: FAST, acl: CONNECTION }

    /// Has a replica serve this connection's reads instead of redirecting them.
    "READONLY" => read_replicas(true) { since: "3.0.0", complexity: "O(1)", flags: LOADING | STALE | FAST, acl: CONNECTION }

    /// Undoes READONLY.
    "READWRITE" => read_replicas(false) { since: "3.0.0", complexity: "O(1)", flags: LOADING | STALE | FAST, acl: CONNECTION }
}

impl Context<'_> {
    pub(crate) fn require_cluster(&self) -> Result<(), CommandError> {
        if self.config.cluster_enabled { Ok(()) } else { Err(CommandError::NoCluster) }
    }

    /// For a command that makes no sense there.
    pub(crate) fn refuse_in_cluster(&self, error: CommandError) -> Result<(), CommandError> {
        if self.config.cluster_enabled { Err(error) } else { Ok(()) }
    }
}

fn asking(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    cx.require_cluster()?;
    (cx.session.is_asking, cx.session.is_unusual) = (true, true);
    cx.reply.ok();
    Ok(())
}

fn read_replicas(cx: &mut Context<'_>, _: Args<'_>, reads_replicas: bool) -> Outcome {
    if !cx.engine.hot.is_strong {
        cx.require_cluster()?;
    }
    cx.session.set_reads_replicas(reads_replicas);
    cx.reply.ok();
    Ok(())
}
