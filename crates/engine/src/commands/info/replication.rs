//! The Replication section, and replication's part of Stats.

use std::sync::atomic::Ordering;

use super::Report;
use crate::context::Context;
use crate::replication::{FailoverPhase, LinkPhase, LinkStatus, ReplicaPhase, ReplicaStatus};

pub(super) fn report(cx: &Context<'_>, report: &mut Report) {
    let (status, config) = (cx.engine.replication_status(), &cx.config);
    report.add("role", if status.link.is_some() { "slave" } else { "master" });
    if let Some(link) = &status.link {
        describe_link(link, status.offset, report);
        report.add("slave_priority", config.replica_priority);
        report.add("slave_read_only", u8::from(config.replica_read_only));
        report.add("replica_announced", u8::from(config.replica_announced));
    }
    report.add("connected_slaves", status.replicas.len());
    if config.min_replicas_to_write > 0 && config.min_replicas_max_lag > 0 {
        report.add("min_slaves_good_slaves", cx.engine.replication.good_replicas.load(Ordering::Relaxed));
    }
    for (number, ReplicaStatus { address, phase, offset, lag, .. }) in status.replicas.iter().enumerate() {
        let (state, lag) = match phase {
            ReplicaPhase::AwaitingSnapshot => ("wait_bgsave", 0),
            ReplicaPhase::ReceivingSnapshot => ("send_bulk", 0),
            ReplicaPhase::Online => ("online", lag.as_secs()),
        };
        report.add(
            format_args!("slave{number}"),
            format_args!("ip={},port={},state={state},offset={offset},lag={lag}", address.host, address.port),
        );
    }
    let failover = match status.failover {
        None => "no-failover",
        Some(FailoverPhase::CatchingUp) => "waiting-for-sync",
        Some(FailoverPhase::HandingOver) => "failover-in-progress",
    };
    report.add("master_failover_state", failover);
    report.add("master_replid", status.id);
    report.add("master_replid2", status.previous.unwrap_or_default().0);
    report.add("master_repl_offset", status.offset);
    report.add("second_repl_offset", status.previous.map_or(-1, |(_, offset)| i128::from(offset) + 1));
    report.add("repl_backlog_active", u8::from(status.backlog.is_some()));
    report.add("repl_backlog_size", config.repl_backlog_size);
    report.add("repl_backlog_first_byte_offset", status.backlog.map_or(0, |backlog| status.offset - backlog.len + 1));
    report.add("repl_backlog_histlen", status.backlog.map_or(0, |backlog| backlog.len));
}

fn describe_link(link: &LinkStatus, offset: u64, report: &mut Report) {
    let (is_up, silence_s) = (link.phase == LinkPhase::Up, link.silence.as_secs());
    report.add("master_host", &link.primary.host);
    report.add("master_port", link.primary.port);
    report.add("master_link_status", if is_up { "up" } else { "down" });
    report.add("master_last_io_seconds_ago", if is_up { silence_s.cast_signed() } else { -1 });
    report.add("master_sync_in_progress", u8::from(matches!(link.phase, LinkPhase::Syncing { .. })));
    report.add("slave_read_repl_offset", link.read_offset.max(offset));
    report.add("slave_repl_offset", offset);
    if let LinkPhase::Syncing { read_bytes, total_bytes } = link.phase {
        let share = total_bytes.map_or(0.0, |total| read_bytes as f64 / total.max(1) as f64);
        report.add("master_sync_total_bytes", total_bytes.unwrap_or(0));
        report.add("master_sync_read_bytes", read_bytes);
        report.add("master_sync_left_bytes", total_bytes.unwrap_or(0).saturating_sub(read_bytes));
        report.add("master_sync_perc", format_args!("{:.2}", 100.0 * share));
        report.add("master_sync_last_io_seconds_ago", silence_s);
    }
    let name = if is_up { "master_link_up_since_seconds" } else { "master_link_down_since_seconds" };
    report.add(name, link.age.map_or(-1, |age| age.as_secs().cast_signed()));
}

pub(super) fn counts(cx: &Context<'_>, report: &mut Report) {
    let counts = cx.engine.replication_status().counts;
    report.add("total_net_repl_input_bytes", counts.input_bytes);
    report.add("total_net_repl_output_bytes", counts.output_bytes);
    report.add("sync_full", counts.full_syncs);
    report.add("sync_partial_ok", counts.partial_syncs);
    report.add("sync_partial_err", counts.refused_partial_syncs);
    report.add("unexpected_error_replies", counts.failed_commands);
}
