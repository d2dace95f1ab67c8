//! Every parameter of Redis 8.8, and ochre's own, with Redis's defaults and ranges.
//!
//! A row is `field | "alias": Type = "default", kind, [traits], support;`. When a feature arrives, change the support
//! of its rows. Lines of a file that are not parameters (`include`, `user`, retired names) are in `directives.rs`.

use std::path::PathBuf;

use crate::kinds::*;
use crate::parameter::Support::{NoEffect, Refused, Works};
use crate::parameter::{Parameter, Trait, hyphenate, parameters};
use crate::types::*;

const MAX_WORKERS: usize = 1024;
const MIB: i128 = 1 << 20;
const PORT: One<Number> = integer(0, u16::MAX as i128);
const COUNT: One<Number> = integer(0, INT);
const POSITIVE: One<Number> = integer(1, INT);
const SIGNED: One<Number> = integer(-INT - 1, INT);
const LONG_COUNT: One<Number> = integer(0, LONG);
const SIZE: One<Number> = memory(0, LONG);

fn available_cores() -> String {
    std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS).to_string()
}

parameters! {
    // The process
    /// Threads that execute commands. Redis has no such parameter.
    workers: usize = &available_cores(), integer(1, MAX_WORKERS as i128), [Immutable], Works;
    databases: u32 = "16", integer(1, 65536), [Immutable], Works;
    /// Always absolute. The other paths are kept as written, and start here when relative.
    dir: PathBuf = ".", DIRECTORY, [Protected], Works;
    daemonize: bool = "no", SWITCH, [Immutable], Works;
    pidfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    hz: u32 = "10", clamped(COUNT, 1, 500), [], Works;
    dynamic_hz: bool = "yes", SWITCH, [], NoEffect;
    supervised: Supervisor = "no", KEYWORD, [Immutable], NoEffect;
    set_proc_title: bool = "yes", SWITCH, [Immutable], NoEffect;
    proc_title_template: Vec<u8> = "{title} {listen-addr} {server-mode}", TEXT, [], NoEffect;
    locale_collate: Vec<u8> = "", TEXT, [], NoEffect;
    shutdown_timeout: u32 = "10", COUNT, [], Works;
    shutdown_on_sigint: Vec<ShutdownFlag> = "default", SHUTDOWN_FLAGS, [], Works;
    shutdown_on_sigterm: Vec<ShutdownFlag> = "default", SHUTDOWN_FLAGS, [], Works;
    oom_score_adj: OomScoreAdjust = "no", KEYWORD, [], NoEffect;
    oom_score_adj_values: [i16; 3] = "0 200 800", OomScores, [], NoEffect;
    /// Whether to put the parts of the heap that are wholly in use on huge pages.
    huge_pages: bool = "yes", SWITCH, [Immutable], Works;
    disable_thp: bool = "yes", SWITCH, [Immutable], NoEffect;
    io_threads: u32 = "1", integer(1, 128), [Immutable], NoEffect;
    lookahead: u32 = "16", POSITIVE, [], NoEffect;
    prefetch_batch_max_size: u32 = "16", integer(0, 128), [Hidden], NoEffect;
    server_cpulist | "server_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    bio_cpulist | "bio_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    aof_rewrite_cpulist | "aof_rewrite_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    bgsave_cpulist | "bgsave_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;

    // Caching
    /// Jitter for TTLs, and coalescing of GETs that miss. The first rule whose pattern matches a key applies.
    cache_policy: Vec<CachePolicy> = "", Rules, [Repeatable], Works;
    /// What leases, absences and holdoffs may take. They never get more than a quarter of `maxmemory`.
    cache_max_memory: u64 = "128mb", memory(1 << 16, LONG), [], Works;

    // The log
    logfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    loglevel: LogLevel = "notice", KEYWORD, [], Works;
    syslog_enabled: bool = "no", SWITCH, [Immutable], NoEffect;
    syslog_ident: Vec<u8> = "redis", TEXT, [Immutable], NoEffect;
    syslog_facility: SyslogFacility = "local0", KEYWORD, [Immutable], NoEffect;
    always_show_logo: bool = "no", SWITCH, [Immutable], NoEffect;
    hide_user_data_from_log: bool = "no", SWITCH, [], NoEffect;
    ignore_warnings: Vec<u8> = "", TEXT, [], NoEffect;
    crash_log_enabled: bool = "yes", SWITCH, [], NoEffect;
    crash_memcheck_enabled: bool = "yes", SWITCH, [], NoEffect;
    use_exit_on_panic: bool = "no", SWITCH, [Hidden], NoEffect;
    watchdog_period: u32 = "0", COUNT, [Hidden], NoEffect;

    // Connections
    port: u16 = "6379", PORT, [], Works;
    bind: Vec<BindAddress> = "* -::*", Addresses, [], Works;
    unixsocket: Option<PathBuf> = "", TEXT, [Immutable], Works;
    /// Zero leaves the socket's permissions to the umask.
    unixsocketperm: u32 = "0", MODE, [Immutable], Works;
    tcp_backlog: u32 = "511", COUNT, [Immutable], Works;
    tcp_keepalive: u32 = "300", COUNT, [], Works;
    /// Seconds after which an idle client is closed. Zero is never.
    timeout: u32 = "0", COUNT, [], Works;
    maxclients: u32 = "10000", integer(1, u32::MAX as i128), [], Works;
    proto_max_bulk_len: usize = "512mb", memory(MIB, LONG), [], Works;
    client_query_buffer_limit: usize = "1gb", memory(MIB, LONG), [], Works;
    client_output_buffer_limit: OutputLimits =
        "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", LimitsByClass, [], Works;
    bind_source_addr: Vec<u8> = "", TEXT, [], Works;
    max_new_connections_per_cycle: u32 = "10", integer(1, 1000), [], NoEffect;
    socket_mark_id: u32 = "0", integer(0, u32::MAX as i128), [Immutable],
        Refused(|c| c.socket_mark_id != 0, "ochre does not mark its sockets, so rules for the mark would not apply");

    // Access
    protected_mode: bool = "yes", SWITCH, [], Works;
    /// Empty when there is no password.
    requirepass: Vec<u8> = "", TEXT, [Sensitive], Works;
    enable_protected_configs: Access = "no", KEYWORD, [Immutable], Works;
    enable_debug_command: Access = "no", KEYWORD, [Immutable], Works;
    enable_module_command: Access = "no", KEYWORD, [Immutable], NoEffect;
    aclfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    acllog_max_len: usize = "128", LONG_COUNT, [], Works;
    acl_pubsub_default: ChannelDefault = "resetchannels", KEYWORD, [], Works;
    sanitize_dump_payload: SanitizePayload = "no", KEYWORD, [], NoEffect;

    // TLS
    tls_port: u16 = "0", PORT, [], Works;
    tls_replication: bool = "no", SWITCH, [], Works;
    tls_cluster: bool = "no", SWITCH, [], Works;
    tls_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    tls_key_file: Option<PathBuf> = "", TEXT, [], Works;
    tls_key_file_pass: Vec<u8> = "", TEXT, [Sensitive], Works;
    tls_client_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    tls_client_key_file: Option<PathBuf> = "", TEXT, [], Works;
    tls_client_key_file_pass: Vec<u8> = "", TEXT, [Sensitive], Works;
    tls_dh_params_file: Option<PathBuf> = "", TEXT, [], NoEffect;
    tls_ca_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    tls_ca_cert_dir: Option<PathBuf> = "", TEXT, [], Works;
    tls_auth_clients: ClientCertificates = "yes", KEYWORD, [], Works;
    tls_auth_clients_user: CertificateUser = "off", KEYWORD, [], Works;
    tls_protocols: Vec<u8> = "", TEXT, [], Works;
    tls_ciphers: Vec<u8> = "", TEXT, [], Works;
    tls_ciphersuites: Vec<u8> = "", TEXT, [], Works;
    tls_prefer_server_ciphers: bool = "no", SWITCH, [], Works;
    tls_session_caching: bool = "yes", SWITCH, [], Works;
    tls_session_cache_size: u32 = "20480", COUNT, [], Works;
    tls_session_cache_timeout: u32 = "300", COUNT, [], Works;
    max_new_tls_connections_per_cycle: u32 = "1", integer(1, 1000), [], NoEffect;

    // Memory
    /// Zero is no limit.
    maxmemory: u64 = "0", memory(0, u64::MAX as i128), [], Works;
    maxmemory_policy: MaxmemoryPolicy = "noeviction", KEYWORD, [], Works;
    maxmemory_clients: ClientMemory = "0", CLIENT_MEMORY, [], Works;
    maxmemory_samples: u32 = "5", integer(1, 64), [], Works;
    maxmemory_eviction_tenacity: u32 = "10", integer(0, 100), [], Works;
    lfu_log_factor: u32 = "10", COUNT, [], Works;
    lfu_decay_time: u32 = "1", COUNT, [], Works;
    active_expire_effort: u32 = "1", integer(1, 10), [], NoEffect;
    lazyexpire_nested_arbitrary_keys: bool = "yes", SWITCH, [Hidden], NoEffect;
    lazyfree_lazy_eviction: bool = "no", SWITCH, [], NoEffect;
    lazyfree_lazy_expire: bool = "no", SWITCH, [], NoEffect;
    lazyfree_lazy_server_del: bool = "no", SWITCH, [], NoEffect;
    lazyfree_lazy_user_del: bool = "no", SWITCH, [], NoEffect;
    lazyfree_lazy_user_flush: bool = "no", SWITCH, [], NoEffect;
    activerehashing: bool = "yes", SWITCH, [], NoEffect;
    jemalloc_bg_thread: bool = "yes", SWITCH, [], NoEffect;
    activedefrag: bool = "no", SWITCH, [], Works;
    active_defrag_ignore_bytes: u64 = "100mb", memory(1, LONG), [], Works;
    active_defrag_threshold_lower: u32 = "10", integer(0, 1000), [], Works;
    active_defrag_threshold_upper: u32 = "100", integer(0, 1000), [], NoEffect;
    active_defrag_cycle_min: u32 = "1", integer(1, 99), [], NoEffect;
    active_defrag_cycle_max: u32 = "25", integer(1, 99), [], Works;
    active_defrag_max_scan_fields: u64 = "1000", integer(1, LONG), [], NoEffect;

    // Encodings
    hash_max_listpack_entries | "hash-max-ziplist-entries": usize = "512", LONG_COUNT, [], Works;
    hash_max_listpack_value | "hash-max-ziplist-value": usize = "64", SIZE, [], Works;
    list_max_listpack_size | "list-max-ziplist-size": i32 = "-2", SIGNED, [], Works;
    set_max_intset_entries: usize = "512", LONG_COUNT, [], Works;
    set_max_listpack_entries: usize = "128", LONG_COUNT, [], Works;
    set_max_listpack_value: usize = "64", LONG_COUNT, [], Works;
    zset_max_listpack_entries | "zset-max-ziplist-entries": usize = "128", LONG_COUNT, [], Works;
    zset_max_listpack_value | "zset-max-ziplist-value": usize = "64", SIZE, [], Works;
    list_compress_depth: u32 = "0", COUNT, [], NoEffect;
    hll_sparse_max_bytes: usize = "3000", SIZE, [], Works;
    bf_error_rate: f64 = "0.01", RATE, [], Works;
    bf_initial_size: u64 = "100", integer(1, 1 << 20), [], Works;
    /// With 0, a Bloom filter does not grow.
    bf_expansion_factor: u32 = "2", integer(0, 32768), [], Works;
    stream_node_max_bytes: usize = "4096", SIZE, [], Works;
    stream_node_max_entries: usize = "100", LONG_COUNT, [], Works;
    stream_idmp_duration: u32 = "100", integer(1, 86_400), [], Works;
    stream_idmp_maxsize: u32 = "100", integer(1, 10_000), [], Works;
    array_slice_size: u32 = "4096", integer(256, 65_536), [], NoEffect;
    array_sparse_kmax: u32 = "10", integer(0, 256), [], NoEffect;
    array_sparse_kmin: u32 = "5", integer(0, 256), [], NoEffect;
    vset_force_single_threaded_execution: bool = "no", SWITCH, [], NoEffect;

    // Observing
    notify_keyspace_events: KeyspaceEvents = "", EVENTS, [], Works;
    tracking_table_max_keys: usize = "1000000", LONG_COUNT, [], Works;
    slowlog_log_slower_than: i64 = "10000", integer(-1, LONG), [], Works;
    slowlog_max_len: usize = "128", LONG_COUNT, [], Works;
    slowlog_entry_max_argc: usize = "32", integer(2, INT), [], Works;
    slowlog_entry_max_string_len: usize = "128", integer(1, LONG), [], Works;
    latency_monitor_threshold: u64 = "0", LONG_COUNT, [], Works;
    latency_tracking: bool = "yes", SWITCH, [], Works;
    latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Percentiles, [], Works;
    key_memory_histograms: bool = "no", SWITCH, [], NoEffect;

    // Scripts
    busy_reply_threshold | "lua-time-limit": u64 = "5000", LONG_COUNT, [], Works;
    /// What may be live in the Lua machine of scripts, and again in that of functions. Redis has no such parameter.
    script_memory_limit: usize = "1gb", memory(MIB, LONG), [], Works;
    lua_enable_deprecated_api: bool = "no", SWITCH, [Immutable, Hidden], NoEffect;

    // Snapshots
    save: Vec<SavePoint> = "3600 1 300 100 60 10000", SavePoints, [], Works;
    dbfilename: PathBuf = "dump.rdb", text(|name| bare_name(name, "dbfilename", "filename")), [Protected], Works;
    /// Redis has no such parameter.
    rdb_dialect: RdbDialect = "redis", KEYWORD, [], Works;
    /// Redis has no such parameter.
    rdb_keep: KeptSnapshots = "", KeptCounts, [], Works;
    stop_writes_on_bgsave_error: bool = "yes", SWITCH, [], Works;
    rdbcompression: bool = "yes", SWITCH, [], Works;
    rdbchecksum: bool = "yes", SWITCH, [Immutable], Works;
    rdb_del_sync_files: bool = "no", SWITCH, [], Works;
    rdb_save_incremental_fsync: bool = "yes", SWITCH, [], NoEffect;
    rdb_key_save_delay: i32 = "0", SIGNED, [Hidden], Works;
    key_load_delay: i32 = "0", SIGNED, [Hidden], Works;
    loading_process_events_interval_bytes: u32 = "524288", integer(1024, INT), [Hidden], NoEffect;

    // The append-only file
    appendonly: bool = "no", SWITCH, [], Works;
    appendfilename: PathBuf =
        "appendonly.aof", text(|name| bare_name(name, "appendfilename", "filename")), [Immutable], Works;
    appenddirname: PathBuf =
        "appendonlydir", text(|name| bare_name(name, "appenddirname", "dirname")), [Immutable], Works;
    appendfsync: AppendFsync = "everysec", KEYWORD, [], Works;
    no_appendfsync_on_rewrite: bool = "no", SWITCH, [], NoEffect;
    auto_aof_rewrite_percentage: u32 = "100", COUNT, [], Works;
    auto_aof_rewrite_min_size: u64 = "64mb", SIZE, [], Works;
    aof_load_truncated: bool = "yes", SWITCH, [], Works;
    aof_load_corrupt_tail_max_size: u64 = "0", LONG_COUNT, [], Works;
    aof_use_rdb_preamble: bool = "yes", SWITCH, [], Works;
    aof_timestamp_enabled: bool = "no", SWITCH, [], Works;
    aof_rewrite_incremental_fsync: bool = "yes", SWITCH, [], NoEffect;
    aof_disable_auto_gc: bool = "no", SWITCH, [Hidden], NoEffect;

    // Replication
    replicaof | "slaveof": Option<Primary> = "", PrimaryAddress, [Immutable],
        Refused(|c| c.cluster_enabled && c.replicaof.is_some(), "in cluster mode, CLUSTER REPLICATE sets the role");
    min_replicas_to_write | "min-slaves-to-write": u32 = "0", COUNT, [], Works;
    min_replicas_max_lag | "min-slaves-max-lag": u32 = "10", COUNT, [], Works;
    masterauth: Vec<u8> = "", TEXT, [Sensitive], Works;
    masteruser: Vec<u8> = "", TEXT, [Sensitive], Works;
    replica_serve_stale_data | "slave-serve-stale-data": bool = "yes", SWITCH, [], Works;
    replica_read_only | "slave-read-only": bool = "yes", SWITCH, [], Works;
    replica_priority | "slave-priority": u32 = "100", COUNT, [], Works;
    replica_announced: bool = "yes", SWITCH, [], Works;
    replica_announce_ip | "slave-announce-ip": Vec<u8> = "", TEXT, [], Works;
    replica_announce_port | "slave-announce-port": u16 = "0", PORT, [], Works;
    replica_ignore_maxmemory | "slave-ignore-maxmemory": bool = "yes", SWITCH, [], Works;
    replica_ignore_disk_write_errors: bool = "no", SWITCH, [], Works;
    replica_lazy_flush | "slave-lazy-flush": bool = "no", SWITCH, [], NoEffect;
    replica_full_sync_buffer_limit: u64 = "0", SIZE, [], NoEffect;
    repl_ping_replica_period | "repl-ping-slave-period": u32 = "10", POSITIVE, [], Works;
    repl_timeout: u32 = "60", POSITIVE, [], Works;
    repl_backlog_size: u64 = "1mb", clamped(memory(1, LONG), 16 << 10, u64::MAX), [], Works;
    repl_backlog_ttl: u64 = "3600", LONG_COUNT, [], Works;
    repl_disable_tcp_nodelay: bool = "no", SWITCH, [], NoEffect;
    repl_diskless_sync: bool = "yes", SWITCH, [], NoEffect;
    repl_diskless_sync_delay: u32 = "5", COUNT, [], NoEffect;
    repl_diskless_sync_max_replicas: u32 = "0", COUNT, [], NoEffect;
    repl_diskless_load: DisklessLoad = "disabled", KEYWORD, [], NoEffect;
    repl_rdb_channel: bool = "yes", SWITCH, [Hidden], NoEffect;
    propagation_error_behavior: PropagationError = "ignore", KEYWORD, [], NoEffect;

    // Cluster
    cluster_enabled: bool = "no", SWITCH, [Immutable],
        Refused(|c| c.cluster_enabled && c.sentinel.is_some(), "a sentinel cannot be a node of a cluster");
    cluster_config_file: PathBuf = "nodes.conf", TEXT, [Immutable], Works;
    cluster_port: u16 = "0", PORT, [Immutable], Works;
    cluster_node_timeout: u64 = "15000", LONG_COUNT, [], Works;
    cluster_ping_interval: u64 = "0", LONG_COUNT, [Hidden], Works;
    cluster_link_sendbuf_limit: u64 = "0", memory(0, u64::MAX as i128), [], Works;
    cluster_replica_validity_factor | "cluster-slave-validity-factor": u32 = "10", COUNT, [], Works;
    cluster_replica_no_failover | "cluster-slave-no-failover": bool = "no", SWITCH, [], Works;
    cluster_migration_barrier: u32 = "1", COUNT, [], Works;
    cluster_allow_replica_migration: bool = "yes", SWITCH, [], Works;
    cluster_require_full_coverage: bool = "yes", SWITCH, [], Works;
    cluster_allow_reads_when_down: bool = "no", SWITCH, [], Works;
    cluster_allow_pubsubshard_when_down: bool = "yes", SWITCH, [], Works;
    cluster_preferred_endpoint_type: EndpointType = "ip", KEYWORD, [], Works;
    cluster_announce_ip: Vec<u8> = "", text(announced_address), [], Works;
    cluster_announce_hostname: Vec<u8> = "", text(hostname), [], Works;
    cluster_announce_human_nodename: Vec<u8> = "", text(node_name), [], Works;
    cluster_announce_port: u16 = "0", PORT, [], Works;
    cluster_announce_tls_port: u16 = "0", PORT, [], Works;
    cluster_announce_bus_port: u16 = "0", PORT, [], Works;
    cluster_compatibility_sample_ratio: u32 = "0", integer(0, 100), [], NoEffect;
    cluster_slot_stats_enabled: Vec<SlotStatistic> = "no", Flags::<SlotStatistic>(|_| Ok(())), [], NoEffect;
    cluster_slot_migration_handoff_max_lag_bytes: u64 = "1mb", SIZE, [], Works;
    cluster_slot_migration_write_pause_timeout: u64 = "10000", LONG_COUNT, [], Works;
    cluster_slot_migration_sync_buffer_drain_timeout: u64 = "60000", LONG_COUNT, [Hidden], NoEffect;
    cluster_slot_migration_max_archived_tasks: u32 = "32", POSITIVE, [Hidden], Works;
}
