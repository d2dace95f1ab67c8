//! One row for each metric. Those named `redis_*` have the names, types and labels that redis_exporter gives them, also
//! where those break Prometheus's conventions. What that program does not export is named `ochre_*`.
//!
//! A row without its field in INFO gives nothing.
//!
//! | Source | Is |
//! | --- | --- |
//! | `used_memory` | that field. `ok` and `up` count as 1, and their opposites as 0. |
//! | `cmdstat_*.calls` | the part `calls=` of each field that starts so; the label source `*` is the rest of its name |
//! | `db#.keys` | the same, for fields that end in a number; the label source `#` is the whole name |
//!
//! A label's source may also be `.ip`, a part of the same field, or the name of another field.

pub(super) struct Metric {
    pub(super) source: &'static str,
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) help: &'static str,
    pub(super) labels: Labels,
    pub(super) divisor: f64,
    /// Whether it is 1 if the field is there, and only its labels tell anything.
    pub(super) is_marker: bool,
}

/// Each name with its source.
type Labels = &'static [(&'static str, &'static str)];

const fn gauge(source: &'static str, name: &'static str, help: &'static str) -> Metric {
    Metric { source, name, kind: "gauge", help, labels: &[], divisor: 1.0, is_marker: false }
}

const fn counter(source: &'static str, name: &'static str, help: &'static str) -> Metric {
    Metric { kind: "counter", ..gauge(source, name, help) }
}

const fn marker(source: &'static str, name: &'static str, help: &'static str) -> Metric {
    Metric { is_marker: true, ..gauge(source, name, help) }
}

impl Metric {
    const fn by(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    const fn over(self, divisor: f64) -> Self {
        Self { divisor, ..self }
    }
}

const INSTANCE: Labels = &[
    ("maxmemory_policy", "maxmemory_policy"),
    ("os", "os"),
    ("process_id", "process_id"),
    ("redis_build_id", "redis_build_id"),
    ("redis_mode", "redis_mode"),
    ("redis_version", "redis_version"),
    ("role", "role"),
    ("run_id", "run_id"),
    ("tcp_port", "tcp_port"),
];
const COMMAND: Labels = &[("cmd", "*")];
const DB: Labels = &[("db", "#")];
const EVENT: Labels = &[("event_name", "*")];
const PRIMARY: Labels = &[("master_host", "master_host"), ("master_port", "master_port")];
const ROLE: Labels =
    &[("master_host", "master_host"), ("master_port", "master_port"), ("read_only", "slave_read_only")];
const REPLICA: Labels = &[("slave_ip", ".ip"), ("slave_port", ".port"), ("slave_state", ".state")];
const WATCHED: Labels = &[("master_address", ".address"), ("master_name", ".name")];
const VERDICT: Labels = &[("master_address", ".address"), ("master_name", ".name"), ("master_status", ".status")];

#[rustfmt::skip]
pub(super) const METRICS: &[Metric] = &[
    // The process
    marker("run_id", "redis_up", "Always 1: a server that is down answers no scrape."),
    marker("run_id", "redis_instance_info", "What the server is.").by(INSTANCE),
    marker("run_id", "ochre_build_info", "The version of ochre.").by(&[("version", "ochre_version")]),
    gauge("workers", "ochre_workers", "Threads that execute commands."),
    gauge("process_id", "redis_process_id", "The ID of the process."),
    gauge("start_time", "redis_start_time_seconds", "The Unix time of the start."),
    gauge("uptime_in_seconds", "redis_uptime_in_seconds", "Time since the start."),
    counter("used_cpu_sys", "redis_cpu_sys_seconds_total", "CPU time in the kernel."),
    counter("used_cpu_user", "redis_cpu_user_seconds_total", "CPU time outside the kernel."),

    // Clients
    gauge("connected_clients", "redis_connected_clients", "Connections, without those of replicas."),
    gauge("maxclients", "redis_config_maxclients", "The limit on connections."),
    gauge("blocked_clients", "redis_blocked_clients", "Clients that wait in a blocking command or a pause."),
    gauge("client_recent_max_input_buffer", "redis_client_recent_max_input_buffer_bytes", "The most unread input of a client."),
    gauge("client_recent_max_output_buffer", "redis_client_recent_max_output_buffer_bytes", "The most unsent output of a client."),
    counter("total_connections_received", "redis_connections_received_total", "Connections admitted."),
    counter("rejected_connections", "redis_rejected_connections_total", "Connections turned away."),
    counter("evicted_clients", "ochre_evicted_clients_total", "Clients closed for maxmemory-clients."),
    counter("client_query_buffer_limit_disconnections", "ochre_input_limit_disconnections_total", "Clients closed for their input."),
    counter("client_output_buffer_limit_disconnections", "ochre_output_limit_disconnections_total", "Clients closed for their output."),
    counter("acl_access_denied_*", "ochre_access_denied_total", "Refused logins and commands.").by(&[("reason", "*")]),
    counter("total_net_input_bytes", "redis_net_input_bytes_total", "Bytes from clients."),
    counter("total_net_output_bytes", "redis_net_output_bytes_total", "Bytes to clients."),
    gauge("pubsub_channels", "redis_pubsub_channels", "Channels with a subscriber."),
    gauge("pubsub_patterns", "redis_pubsub_patterns", "Patterns with a subscriber."),
    gauge("tracking_clients", "redis_tracking_clients", "Clients with CLIENT TRACKING on."),
    gauge("tracking_total_keys", "redis_tracking_total_keys", "Keys that clients track."),
    gauge("tracking_total_items", "redis_tracking_total_items", "Pairs of a tracked key and a client."),
    gauge("tracking_total_prefixes", "redis_tracking_total_prefixes", "Prefixes that clients track."),
    gauge("migrate_cached_sockets", "redis_migrate_cached_sockets_total", "Idle connections of MIGRATE."),

    // Commands
    counter("total_commands_processed", "redis_commands_processed_total", "Commands executed."),
    counter("cmdstat_*.calls", "redis_commands_total", "Calls of each command.").by(COMMAND),
    counter("cmdstat_*.usec", "redis_commands_duration_seconds_total", "Time in each command.").by(COMMAND).over(1e6),
    counter("cmdstat_*.rejected_calls", "redis_commands_rejected_calls_total", "Calls refused before they ran.").by(COMMAND),
    counter("cmdstat_*.failed_calls", "redis_commands_failed_calls_total", "Calls that ended in an error.").by(COMMAND),
    counter("errorstat_*.count", "redis_errors_total", "Error replies by their code.").by(&[("err", "*")]),
    counter("total_error_replies", "redis_total_error_replies", "Error replies."),
    counter("unexpected_error_replies", "redis_unexpected_error_replies", "Commands of the primary that failed here."),
    gauge("slowlog_length", "redis_slowlog_length", "Entries in the slow log."),
    gauge("slowlog_last.id", "redis_slowlog_last_id", "The number of the latest slow command."),
    gauge("slowlog_last.usec", "redis_last_slow_execution_duration_seconds", "The time of the latest slow command.").over(1e6),
    counter("slowlog_commands_count", "ochre_slow_commands_total", "Commands that entered the slow log."),
    gauge("spike_*.time", "redis_latency_spike_last", "The Unix time of each event's latest spike.").by(EVENT),
    gauge("spike_*.ms", "redis_latency_spike_duration_seconds", "The length of each event's latest spike.").by(EVENT).over(1e3),
    gauge("number_of_cached_scripts", "redis_number_of_cached_scripts", "Scripts in the cache."),

    // Keys
    gauge("db#.keys", "redis_db_keys", "Keys in each database.").by(DB),
    gauge("db#.expires", "redis_db_keys_expiring", "Keys with a TTL in each database.").by(DB),
    gauge("db#.avg_ttl", "redis_db_avg_ttl_seconds", "The mean TTL in each database.").by(DB).over(1e3),
    counter("keyspace_hits", "redis_keyspace_hits_total", "Reads that found their key."),
    counter("keyspace_misses", "redis_keyspace_misses_total", "Reads that did not find their key."),
    counter("expired_keys", "redis_expired_keys_total", "Keys removed at their deadline."),
    counter("expired_subkeys", "ochre_expired_fields_total", "Fields of hashes removed at their deadline."),
    counter("evicted_keys", "redis_evicted_keys_total", "Keys removed for maxmemory."),
    counter("total_eviction_exceeded_time", "ochre_over_maxmemory_seconds_total", "Time spent above maxmemory.").over(1e3),

    // Caching
    counter("cache_leases", "ochre_cache_leases_total", "Leases granted."),
    counter("cache_coalesced_waits", "ochre_cache_coalesced_waits_total", "Misses that waited for another client's fill."),
    counter("cache_refused_fills", "ochre_cache_refused_fills_total", "Fills refused because their token was void."),
    counter("cache_absent_hits", "ochre_cache_absent_hits_total", "Reads answered by a remembered absence."),
    gauge("cache_memory", "ochre_cache_memory_bytes", "Memory of leases, absences and holdoffs."),

    // Memory
    gauge("used_memory", "redis_memory_used_bytes", "Memory allocated."),
    gauge("used_memory_rss", "redis_memory_used_rss_bytes", "Memory resident."),
    gauge("used_memory_peak", "redis_memory_used_peak_bytes", "The most memory ever allocated."),
    gauge("used_memory_dataset", "redis_memory_used_dataset_bytes", "Memory of the data."),
    gauge("used_memory_overhead", "redis_memory_used_overhead_bytes", "Memory beside the data."),
    gauge("used_memory_startup", "redis_memory_used_startup_bytes", "Memory allocated at the start."),
    gauge("used_memory_lua", "redis_memory_used_lua_bytes", "Memory of the Lua machine for scripts."),
    gauge("maxmemory", "redis_memory_max_bytes", "The limit on memory, or 0."),
    gauge("maxmemory", "redis_config_maxmemory", "The limit on memory, or 0."),
    gauge("total_system_memory", "redis_total_system_memory_bytes", "The machine's memory."),
    gauge("mem_clients_normal", "redis_mem_clients_normal", "Bytes that clients hold."),
    gauge("mem_clients_slaves", "redis_mem_clients_slaves", "Bytes that replicas hold."),
    gauge("mem_not_counted_for_evict", "redis_mem_not_counted_for_eviction_bytes", "Memory that maxmemory leaves out."),
    gauge("mem_fragmentation_bytes", "redis_mem_fragmentation_bytes", "Resident less allocated memory."),
    gauge("mem_fragmentation_ratio", "redis_mem_fragmentation_ratio", "Resident over allocated memory."),
    gauge("allocator_allocated", "redis_allocator_allocated_bytes", "What the allocator has handed out."),
    gauge("allocator_active", "redis_allocator_active_bytes", "The allocator's pages in use."),
    gauge("allocator_resident", "redis_allocator_resident_bytes", "The allocator's resident pages."),
    gauge("allocator_frag_bytes", "redis_allocator_frag_bytes", "The allocator's active less its allocated memory."),
    gauge("allocator_frag_ratio", "redis_allocator_frag_ratio", "The allocator's active over its allocated memory."),
    gauge("allocator_rss_bytes", "redis_allocator_rss_bytes", "The allocator's resident less its active memory."),
    gauge("allocator_rss_ratio", "redis_allocator_rss_ratio", "The allocator's resident over its active memory."),
    gauge("active_defrag_running", "redis_active_defrag_running", "Whether the defragmenter is at work."),
    gauge("active_defrag_hits", "redis_defrag_hits", "Allocations that the defragmenter moved."),
    gauge("active_defrag_misses", "redis_defrag_misses", "Allocations that the defragmenter left."),
    gauge("lazyfree_pending_objects", "redis_lazyfree_pending_objects", "Values that wait to be freed."),

    // Persistence
    gauge("loading", "redis_loading_dump_file", "Whether data is being loaded."),
    gauge("rdb_changes_since_last_save", "redis_rdb_changes_since_last_save", "Changes that no snapshot has."),
    gauge("rdb_last_save_time", "redis_rdb_last_save_timestamp_seconds", "The Unix time of the last snapshot."),
    gauge("rdb_bgsave_in_progress", "redis_rdb_bgsave_in_progress", "Whether a snapshot is being written."),
    gauge("rdb_last_bgsave_status", "redis_rdb_last_bgsave_status", "Whether the last snapshot succeeded."),
    gauge("rdb_last_bgsave_time_sec", "redis_rdb_last_bgsave_duration_sec", "The time of the last snapshot, or -1."),
    gauge("rdb_current_bgsave_time_sec", "redis_rdb_current_bgsave_duration_sec", "The time of this snapshot so far, or -1."),
    gauge("aof_enabled", "redis_aof_enabled", "Whether there is an append-only file."),
    gauge("aof_last_write_status", "redis_aof_last_write_status", "Whether the append-only file can be written."),
    gauge("aof_current_size", "redis_aof_current_size_bytes", "The size of the append-only file."),
    gauge("aof_base_size", "redis_aof_base_size_bytes", "Its size after the last rewrite."),
    gauge("aof_buffer_length", "redis_aof_buffer_length", "Bytes that wait for the append-only file."),
    gauge("aof_rewrite_in_progress", "redis_aof_rewrite_in_progress", "Whether a rewrite is under way."),
    gauge("aof_rewrite_scheduled", "redis_aof_rewrite_scheduled", "Whether a rewrite waits for its turn."),
    gauge("aof_pending_rewrite", "redis_aof_pending_rewrite", "Whether a rewrite waits for its turn."),
    gauge("aof_last_bgrewrite_status", "redis_aof_last_bgrewrite_status", "Whether the last rewrite succeeded."),
    gauge("aof_last_rewrite_time_sec", "redis_aof_last_rewrite_duration_sec", "The time of the last rewrite, or -1."),
    gauge("aof_current_rewrite_time_sec", "redis_aof_current_rewrite_duration_sec", "The time of this rewrite so far, or -1."),

    // Replication
    gauge("connected_slaves", "redis_connected_slaves", "Replicas that are connected."),
    gauge("slave#.offset", "redis_connected_slave_offset_bytes", "The offset that each replica has confirmed.").by(REPLICA),
    gauge("slave#.lag", "redis_connected_slave_lag_seconds", "Time since each replica's last confirmation.").by(REPLICA),
    gauge("master_repl_offset", "redis_master_repl_offset", "The end of the replication stream."),
    gauge("second_repl_offset", "redis_second_repl_offset", "Where the previous history ends, or -1."),
    gauge("repl_backlog_active", "redis_repl_backlog_is_active", "Whether there is a backlog."),
    gauge("repl_backlog_size", "redis_replication_backlog_bytes", "The limit on the backlog."),
    gauge("repl_backlog_first_byte_offset", "redis_repl_backlog_first_byte_offset", "Where the backlog starts."),
    gauge("repl_backlog_histlen", "redis_repl_backlog_history_bytes", "What the backlog holds."),
    gauge("sync_full", "redis_replica_resyncs_full", "Full syncs given."),
    gauge("sync_partial_ok", "redis_replica_partial_resync_accepted", "Partial syncs given."),
    gauge("sync_partial_err", "redis_replica_partial_resync_denied", "Partial syncs refused."),
    marker("master_host", "redis_slave_info", "Whose replica this is.").by(ROLE),
    gauge("master_link_status", "redis_master_link_up", "Whether the link to the primary is up.").by(PRIMARY),
    gauge("master_last_io_seconds_ago", "redis_master_last_io_seconds_ago", "Time since the primary was heard, or -1.").by(PRIMARY),
    gauge("master_sync_in_progress", "redis_master_sync_in_progress", "Whether a full sync is arriving.").by(PRIMARY),
    gauge("slave_repl_offset", "redis_slave_repl_offset", "The offset that this replica has applied.").by(PRIMARY),
    gauge("slave_priority", "redis_slave_priority", "This replica's rank in a failover."),

    // Cluster
    gauge("cluster_enabled", "redis_cluster_enabled", "Whether this is a node of a cluster."),
    gauge("cluster_state", "redis_cluster_state", "Whether the cluster is up."),
    gauge("cluster_known_nodes", "redis_cluster_known_nodes", "Nodes that this one knows."),
    gauge("cluster_size", "redis_cluster_size", "Primaries that own slots."),
    gauge("cluster_slots_assigned", "redis_cluster_slots_assigned", "Slots with an owner."),
    gauge("cluster_slots_ok", "redis_cluster_slots_ok", "Slots whose owner answers."),
    gauge("cluster_slots_pfail", "redis_cluster_slots_pfail", "Slots whose owner is suspected."),
    gauge("cluster_slots_fail", "redis_cluster_slots_fail", "Slots whose owner has failed."),
    gauge("cluster_current_epoch", "redis_cluster_current_epoch", "The cluster's epoch."),
    gauge("cluster_my_epoch", "redis_cluster_my_epoch", "The epoch of this node's shard."),
    gauge("cluster_stats_messages_sent", "redis_cluster_messages_sent_total", "Messages sent on the bus."),
    gauge("cluster_stats_messages_received", "redis_cluster_messages_received_total", "Messages received on the bus."),

    // Origins
    gauge("origin_down", "ochre_origin_down", "Databases that cannot be reached."),
    gauge("origin_following", "ochre_origin_following", "Databases whose changes are arriving."),
    gauge("origin_follow_lag_ms", "ochre_origin_follow_lag_seconds", "How far the slowest change feed is behind.").over(1e3),
    gauge("origin_flush_lag_ms", "ochre_origin_flush_lag_seconds", "For how long a flush has been unfinished.").over(1e3),
    gauge("origin_pending_rows", "ochre_origin_pending_rows", "Rows with changes that have yet to be written."),
    gauge("origin_failed_rows", "ochre_origin_failed_rows", "Rows whose changes the database has rejected."),
    counter("origin_loads", "ochre_origin_loads_total", "Queries for rows that were missed."),
    counter("origin_written_rows", "ochre_origin_written_rows_total", "Rows that were written to a database."),
    counter("origin_followed_changes", "ochre_origin_followed_changes_total", "Changes that a feed has told of."),
    counter("origin_drops", "ochre_origin_drops_total", "Times that all cached rows of a mapping were dropped."),
    counter("origin_errors", "ochre_origin_errors_total", "Failures of databases, and their refusals."),

    // Strong mode
    gauge("raft_has_leader", "ochre_raft_has_leader", "Whether this node knows a leader of its group."),
    gauge("raft_term", "ochre_raft_term", "The group's term, which rises with each election."),
    gauge("raft_voters", "ochre_raft_voters", "Nodes that vote."),
    gauge("raft_last_index", "ochre_raft_last_index", "Entries that the log has had."),
    gauge("raft_committed_index", "ochre_raft_committed_index", "Entries that are known to have committed."),
    gauge("raft_applied_index", "ochre_raft_applied_index", "Entries that the data has."),
    gauge("raft_snapshot_index", "ochre_raft_snapshot_index", "Entries that the last snapshot has."),

    // Sentinel
    gauge("sentinel_masters", "redis_sentinel_masters", "Primaries that are watched."),
    gauge("sentinel_tilt", "redis_sentinel_tilt", "Whether the sentinel distrusts its clock."),
    gauge("sentinel_running_scripts", "redis_sentinel_running_scripts", "Scripts that are running."),
    gauge("sentinel_scripts_queue_length", "redis_sentinel_scripts_queue_length", "Scripts in the queue."),
    gauge("sentinel_simulate_failure_flags", "redis_sentinel_simulate_failure_flags", "What SENTINEL SIMULATE-FAILURE has set."),
    gauge("master#.status", "redis_sentinel_master_status", "Whether each primary answers.").by(VERDICT),
    gauge("master#.slaves", "redis_sentinel_master_slaves", "Known replicas of each primary.").by(WATCHED),
    gauge("master#.sentinels", "redis_sentinel_master_sentinels", "Known sentinels of each primary.").by(WATCHED),
];
