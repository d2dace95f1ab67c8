//! What a replica says to its primary before the stream starts.

use ochre_config::Primary;
use ochre_resp::split_words;
use ochre_values::number::parse_i64;

use crate::args::{Args, Keyword, integer, integer_in};
use crate::command::commands;
use crate::context::Context;
use crate::error::{CommandError, Outcome};
use crate::replication::{Contents, FailoverPhase, LinkPhase, ReplicationId, SyncStart};

commands! {
    group: "server";

    /// Describes a replica to its primary. Only servers and tools send it.
    "REPLCONF" => replconf { since: "3.0.0", complexity: "O(1)", arity: -1,
        flags: ADMIN | NOSCRIPT | LOADING | STALE | ALLOW_BUSY }

    /// Turns the connection into a snapshot, followed by all later writes.
    "SYNC" => sync { since: "1.0.0", complexity: "O(N) for N keys", flags: ADMIN | NOSCRIPT | NO_ASYNC_LOADING | NO_MULTI }

    /// Like SYNC, but leaves the snapshot out if the backlog reaches back to an offset.
    "PSYNC replicationid offset:int" => psync { since: "2.8.0", complexity: "O(N) for N keys, if it takes a snapshot",
        arity: -3, flags: ADMIN | NOSCRIPT | NO_ASYNC_LOADING | NO_MULTI }
}

/// The longest host name, as in Redis.
const MAX_HOST_BYTES: usize = 255;

fn replconf(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (pairs, []) = args[1..].as_chunks() else { return Err(CommandError::Syntax.into()) };
    for &[option, value] in pairs {
        let request = cx.session.sync_request.get_or_insert_default();
        match &*Keyword::of(option) {
            // These two belong to a running stream, and get no reply.
            b"ACK" => return Ok(()),
            b"GETACK" => {
                cx.session.is_asked_for_offset = true;
                return Ok(());
            }
            b"LISTENING-PORT" => request.listening_port = integer(value)?.try_into().unwrap_or(0),
            b"IP-ADDRESS" if value.len() > MAX_HOST_BYTES => {
                let text =
                    format!("ERR REPLCONF ip-address provided by replica instance is too long: {} bytes", value.len());
                return Err(CommandError::quoting(&[text.as_bytes()]).into());
            }
            b"IP-ADDRESS" => {
                request.announced_host = Some(Primary::new(value, 0).ok_or(CommandError::BadAnnouncedHost)?.host);
            }
            b"CAPA" => {
                request.takes_new_id |= value.eq_ignore_ascii_case(b"psync2");
                request.is_ochre |= value.eq_ignore_ascii_case(b"ochre");
            }
            b"VERSION" => {
                let major = value.split(|&byte| byte == b'.').next().and_then(parse_i64);
                let major = major.and_then(|major| major.try_into().ok());
                request.major_version = Some(major.ok_or(CommandError::BadReplicaVersion)?);
            }
            b"RDB-ONLY" => request.is_snapshot_only = integer_in(value, 0..=1)? == 1,
            b"RDB-FILTER-ONLY" => request.contents = contents(value)?,
            // These are permissions, which need not be used.
            b"RDB-NO-COMPRESS" | b"RDB-NO-CHECKSUM" => _ = integer_in(value, 0..=1)?,
            _ => return Err(CommandError::quoting(&[b"ERR Unrecognized REPLCONF option: ", option]).into()),
        }
    }
    cx.reply.ok();
    Ok(())
}

fn contents(filter: &[u8]) -> Result<Contents, CommandError> {
    let words = split_words(filter).ok_or(CommandError::NoSnapshotFilter)?;
    match words.iter().find(|word| !word.eq_ignore_ascii_case(b"functions")) {
        Some(word) => Err(CommandError::quoting(&[b"ERR Unsupported rdb-filter-only option: ", word])),
        None if words.is_empty() => Ok(Contents::Nothing),
        None => Ok(Contents::Functions),
    }
}

fn sync(cx: &mut Context<'_>, _: Args<'_>) -> Outcome {
    check_source(cx)?;
    become_replica(cx, SyncStart::Untracked);
    Ok(())
}

fn psync(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let id = ReplicationId::parse(args[1]);
    if args.get(3).is_some_and(|word| word.eq_ignore_ascii_case(b"FAILOVER")) {
        take_over(cx, id)?;
    }
    check_source(cx)?;
    // The request names the first byte that is wanted, and counts from 1.
    let offset = u64::try_from(integer(args[2])?).ok().and_then(|first| first.checked_sub(1));
    become_replica(cx, if args[1] == b"?" { SyncStart::Fresh } else { SyncStart::Resume { id, offset } });
    Ok(())
}

/// The primary has stepped down in favour of this server.
fn take_over(cx: &mut Context<'_>, id: Option<ReplicationId>) -> Outcome {
    cx.refuse_in_cluster(CommandError::FailoverInCluster)?;
    let replication = cx.engine.replication()?;
    cx.barrier()?;
    cx.check_pause(cx.command)?;
    let status = replication.status();
    if status.link.is_none() {
        return Err(CommandError::TakeOverOnPrimary.into());
    } else if id != Some(status.id) {
        return Err(CommandError::TakeOverOfOtherHistory.into());
    }
    tracing::info!("The primary, at {}, hands its role over", cx.session.client.peer.address);
    Ok(cx.in_barrier(|barrier| replication.follow(barrier, None))?)
}

fn check_source(cx: &Context<'_>) -> Result<(), CommandError> {
    let status = cx.engine.replication()?.status();
    if matches!(status.failover, Some(FailoverPhase::CatchingUp | FailoverPhase::HandingOver)) {
        Err(CommandError::SyncDuringFailover)
    } else if status.link.is_some_and(|link| link.phase != LinkPhase::Up) {
        Err(CommandError::SyncWithoutLink)
    } else if cx
        .session
        .sync_request
        .as_ref()
        .is_some_and(|it| it.contents != Contents::Everything && !it.is_snapshot_only)
    {
        Err(CommandError::FilteredStream)
    } else {
        Ok(())
    }
}

/// The session ends, and its connection is handed on.
fn become_replica(cx: &mut Context<'_>, start: SyncStart) {
    cx.session.sync_request.get_or_insert_default().start = start;
    (cx.session.has_asked_for_sync, cx.session.is_closing) = (true, true);
}
