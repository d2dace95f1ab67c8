//! INFO.

mod calls;
mod hot_keys;
mod persistence;
mod replication;

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::{env, process};

use super::sentinel;
use crate::REDIS_VERSION;
use crate::args::Args;
use crate::client::Part;
use crate::command::commands;
use crate::context::Context;
use crate::error::Outcome;
use crate::key::DbId;
use crate::pubsub::Scope;
use crate::stats::Counter;

commands! {
    group: "server";

    /// Reports on the server, in sections of named figures.
    "INFO [section...]" => info { since: "1.0.0", complexity: "O(N) for N connections", flags: LOADING | STALE,
        acl: DANGEROUS, tips: "nondeterministic_output request_policy:all_shards response_policy:special" }
}

type Section = fn(&Context<'_>, &mut Report);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", super::memory_stats::report),
    ("Persistence", persistence::report),
    ("Stats", stats),
    ("Cache", cache),
    ("Origin", super::origin::report),
    ("Replication", replication::report),
    ("Raft", super::raft::report),
    ("CPU", cpu),
    ("Hotkeys", hot_keys::report),
    ("Modules", |_, _| {}),
    ("Commandstats", calls::commandstats),
    ("Errorstats", calls::errorstats),
    ("Latencystats", calls::latencystats),
    ("Cluster", |cx, report| report.add("cluster_enabled", u8::from(cx.config.cluster_enabled))),
    ("Keyspace", keyspace),
    ("Sentinel", sentinel::report),
];

/// The sections that come only when asked for by name, or with `all`.
const LONG_SECTIONS: [&str; 2] = ["Commandstats", "Latencystats"];

pub(super) struct Report(String);

impl Report {
    pub(super) fn add(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{}\r\n", value.to_string().replace(['\r', '\n'], " "));
    }

    /// Adds a number of bytes, and beside it the same for people.
    pub(super) fn add_bytes(&mut self, name: &str, bytes: u64) {
        self.add(name, bytes);
        let power = (bytes.max(1).ilog2() / 10).min(5);
        let (scaled, unit) = (bytes as f64 / (1u64 << (10 * power)) as f64, char::from(b"BKMGTP"[power as usize]));
        self.add(format_args!("{name}_human"), format_args!("{scaled:.*}{unit}", if power == 0 { 0 } else { 2 }));
    }
}

fn info(cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let asks_for = |name: &str| args[1..].iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let (wants_default, wants_all) =
        (args.len() == 1 || asks_for("default"), asks_for("all") || asks_for("everything"));
    let wants = |title: &str| wants_all || asks_for(title) || wants_default && !LONG_SECTIONS.contains(&title);
    cx.session.publish_now(cx.db.id, cx.reply, cx.db.now_ms());
    let mut report = Report(String::new());
    for (title, fill) in SECTIONS.iter().filter(|(title, _)| wants(title) && sentinel::shows(cx, title)) {
        let gap = if report.0.is_empty() { "" } else { "\r\n" };
        _ = write!(report.0, "{gap}# {title}\r\n");
        fill(cx, &mut report);
    }
    if cx.config.sentinel.is_some() {
        cx.reply.bulk(report.0)
    } else {
        cx.reply.verbatim(report.0)
    }
    Ok(())
}

pub(super) fn mode(cx: &Context<'_>) -> &'static str {
    match (&cx.config.sentinel, cx.config.cluster_enabled) {
        (Some(_), _) => "sentinel",
        (None, true) => "cluster",
        (None, false) => "standalone",
    }
}

fn server(cx: &Context<'_>, report: &mut Report) {
    let host = &cx.engine.host;
    let uptime_seconds = (host.monotonic_time() - cx.engine.started_at).as_secs();
    report.add("redis_version", REDIS_VERSION);
    // What Redis says when it was built outside a repository.
    report.add("redis_git_sha1", "00000000");
    report.add("redis_git_dirty", 0);
    report.add("server_name", "ochre");
    report.add("ochre_version", env!("CARGO_PKG_VERSION"));
    report.add("redis_mode", mode(cx));
    report.add("os", format_args!("{} {}", env::consts::OS, env::consts::ARCH));
    report.add("arch_bits", usize::BITS);
    report.add("process_id", process::id());
    report.add("run_id", &cx.engine.run_id);
    report.add("tcp_port", if cx.config.port == 0 { cx.config.tls_port } else { cx.config.port });
    report.add("server_time_usec", host.wall_time().as_micros());
    report.add("uptime_in_seconds", uptime_seconds);
    report.add("uptime_in_days", uptime_seconds / 86_400);
    report.add("hz", cx.config.hz);
    report.add("configured_hz", cx.config.hz);
    report.add("executable", env::current_exe().unwrap_or_default().display());
    report.add("config_file", host.config_file().unwrap_or(Path::new("")).display());
    report.add("workers", cx.config.workers);
    if let Some(deadline) = *cx.engine.replication.shutdown_deadline.lock() {
        report.add("shutdown_in_milliseconds", deadline.saturating_sub(host.monotonic_time()).as_millis());
    }
}

fn clients(cx: &Context<'_>, report: &mut Report) {
    let clients = cx.engine.clients.all();
    let (mut subscribers, mut watching, mut most_input, mut most_output) = (0, 0, 0, 0);
    for details in clients.iter().map(|client| client.details()) {
        subscribers += usize::from(details.is_subscribed());
        watching += usize::from(details.watched_keys > 0);
        most_input = details.input_bytes.max(most_input);
        most_output = details.output_bytes.max(most_output);
    }
    report.add("connected_clients", clients.iter().filter(|client| client.details().part != Part::Replica).count());
    report.add("maxclients", cx.config.maxclients);
    report.add("client_recent_max_input_buffer", most_input);
    report.add("client_recent_max_output_buffer", most_output);
    report.add("blocked_clients", cx.engine.gauges.blocked_clients.load(Ordering::Relaxed));
    report.add("tracking_clients", cx.engine.trackers.clients.load(Ordering::Relaxed));
    report.add("pubsub_clients", subscribers);
    report.add("watching_clients", watching);
    let waiters = Vec::from_iter(clients.iter().filter_map(|client| client.details().waiter()));
    // Only a consumer in a group is woken by the loss of its key.
    for (name, only) in [("total_blocking_keys", None), ("total_blocking_keys_on_nokey", Some("xreadgroup"))] {
        let waiters = waiters.iter().filter(|waiter| only.is_none_or(|command| waiter.command.name == command));
        let keys = waiters.flat_map(|waiter| &waiter.keys).map(|(db, key)| (*db, key.key().name));
        report.add(name, BTreeSet::from_iter(keys).len());
    }
}

fn cache(cx: &Context<'_>, report: &mut Report) {
    for (name, counter) in [
        ("cache_leases", Counter::Leases),
        ("cache_coalesced_waits", Counter::CoalescedWaits),
        ("cache_refused_fills", Counter::RefusedFills),
        ("cache_absent_hits", Counter::AbsentHits),
    ] {
        report.add(name, cx.engine.counter(counter));
    }
    report.add("cache_memory", cx.engine.note_volume.bytes());
}

fn stats(cx: &Context<'_>, report: &mut Report) {
    for (name, counter) in [
        ("total_connections_received", Counter::Connections),
        ("total_commands_processed", Counter::Commands),
        ("total_net_input_bytes", Counter::InputBytes),
        ("total_net_output_bytes", Counter::OutputBytes),
        ("rejected_connections", Counter::RejectedConnections),
        ("expired_subkeys", Counter::ExpiredFields),
        ("expired_keys", Counter::ExpiredKeys),
        ("evicted_clients", Counter::EvictedClients),
        ("evicted_keys", Counter::EvictedKeys),
        ("evicted_scripts", Counter::EvictedScripts),
        ("keyspace_hits", Counter::Hits),
        ("keyspace_misses", Counter::Misses),
        ("total_error_replies", Counter::ErrorReplies),
        ("acl_access_denied_auth", Counter::DeniedLogins),
        ("acl_access_denied_tls_cert", Counter::DeniedCertificates),
        ("acl_access_denied_cmd", Counter::DeniedCommands),
        ("acl_access_denied_key", Counter::DeniedKeys),
        ("acl_access_denied_channel", Counter::DeniedChannels),
        ("client_query_buffer_limit_disconnections", Counter::InputLimitDisconnections),
        ("client_output_buffer_limit_disconnections", Counter::OutputLimitDisconnections),
    ] {
        report.add(name, cx.engine.counter(counter));
    }
    let [commands, input, output] = cx.engine.gauges.per_second.each_ref().map(|rate| rate.load(Ordering::Relaxed));
    report.add("instantaneous_ops_per_sec", commands);
    report.add("instantaneous_input_kbps", format_args!("{:.2}", input as f64 / 1024.0));
    report.add("instantaneous_output_kbps", format_args!("{:.2}", output as f64 / 1024.0));
    let (budget, behind_ms) = (&cx.engine.budget, cx.engine.behind_ms(cx.db.now_ms()));
    report.add("total_eviction_exceeded_time", budget.behind_ms.load(Ordering::Relaxed) + behind_ms);
    report.add("current_eviction_exceeded_time", behind_ms);
    report.add("active_defrag_hits", budget.defragmentation.moved.load(Ordering::Relaxed));
    report.add("active_defrag_misses", budget.defragmentation.left.load(Ordering::Relaxed));
    report.add("pubsub_channels", cx.engine.broker.topic_count(Scope::Channel));
    report.add("pubsub_patterns", cx.engine.broker.topic_count(Scope::Pattern));
    report.add("pubsubshard_channels", cx.engine.broker.topic_count(Scope::ShardChannel));
    report.add("tracking_total_keys", cx.engine.trackers.keys.load(Ordering::Relaxed));
    report.add("tracking_total_items", cx.engine.trackers.items.load(Ordering::Relaxed));
    report.add("tracking_total_prefixes", cx.engine.trackers.prefix_count());
    report.add("migrate_cached_sockets", cx.engine.host.idle_connections());
    replication::counts(cx, report);
    calls::slow_totals(cx, report);
}

fn cpu(cx: &Context<'_>, report: &mut Report) {
    let time = cx.engine.host.cpu_time();
    report.add("used_cpu_sys", format_args!("{:.6}", time.system.as_secs_f64()));
    report.add("used_cpu_user", format_args!("{:.6}", time.user.as_secs_f64()));
}

fn keyspace(cx: &Context<'_>, report: &mut Report) {
    let censuses = (0..cx.config.databases).map(|db| (db, cx.engine.unreserved_census(DbId(db))));
    for (db, census) in censuses.filter(|(_, census)| census.keys > 0) {
        let mean_deadline_s = census.deadlines_s.checked_div(census.expiring).unwrap_or(0);
        let ttl_ms = mean_deadline_s.saturating_mul(1000).saturating_sub(cx.db.now_ms()).max(0);
        report.add(
            format_args!("db{db}"),
            format_args!("keys={},expires={},avg_ttl={ttl_ms}", census.keys, census.expiring),
        );
    }
}

#[cfg(test)]
mod tests {
    use crate::transcript::{Terminal, transcript};

    #[test]
    fn the_version_comes_with_the_build_that_tools_read_beside_it() {
        let report = Terminal::new().act("> INFO server").concat();
        assert!(report.contains(r"redis_version:8.8.0\r\nredis_git_sha1:00000000\r\n"), "{report}");
    }

    #[test]
    fn the_keyspace_section_follows_keys_and_deadlines() {
        transcript(
            r##"
            > MSETEX 2 a 1 b 2 EX 10
            (integer) 1
            > SET b 3 EX 30
            OK
            > SET c 4
            OK
            > SWAPDB 0 5
            OK
            > INFO keyspace CLUSTER
            "# Cluster\r\ncluster_enabled:0\r\n\r\n# Keyspace\r\ndb5:keys=3,expires=2,avg_ttl=20000\r\n"
            > FLUSHALL
            OK
            > INFO keyspace
            "# Keyspace\r\n"
        "##,
        );
    }
}
