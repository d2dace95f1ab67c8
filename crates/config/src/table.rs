//! Every parameter of Redis 8.8, and ochre's own, with Redis's defaults and ranges.
//!
//! A row is `field | "alias": Type = "default", kind, [traits], support;`. Its doc comment is its description in
//! docs/parameters.md, and a `["Title"]` starts a section there. When a feature arrives, change the support of its
//! rows. Lines of a file that are not parameters (`include`, `user`, retired names) are in `directives.rs`.

use std::path::PathBuf;

use crate::kinds::*;
use crate::origins::{Origin, OriginMap};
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

impl Config {
    pub fn is_strong(&self) -> bool {
        self.consistency == Consistency::Strong
    }
}

parameters! {
    ["The process"]
    /// Threads that execute commands. Redis has no such parameter.
    workers: usize = &available_cores(), integer(1, MAX_WORKERS as i128), [Immutable], Works;
    /// How many numbered databases SELECT can choose from. A node of a cluster has one.
    databases: u32 = "16", integer(1, 65536), [Immutable], Works;
    /// The folder for data files, and where the other paths start when they are relative.
    dir: PathBuf = ".", DIRECTORY, [Protected], Works;
    /// Whether to leave the terminal and run in the background.
    daemonize: bool = "no", SWITCH, [Immutable], Works;
    /// A file that holds the ID of the process while it runs. A daemon without one uses /var/run/redis.pid.
    pidfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    /// How many times a second expired keys are removed and other chores are done.
    hz: u32 = "10", clamped(COUNT, 1, 500), [], Works;
    dynamic_hz: bool = "yes", SWITCH, [], NoEffect;
    /// With `systemd`, or `auto` under systemd, the server reports when it is ready and when it stops.
    supervised: Supervisor = "no", KEYWORD, [Immutable], Works;
    set_proc_title: bool = "yes", SWITCH, [Immutable], NoEffect;
    proc_title_template: Vec<u8> = "{title} {listen-addr} {server-mode}", TEXT, [], NoEffect;
    locale_collate: Vec<u8> = "", TEXT, [], NoEffect;
    /// Seconds for which a shutdown waits for replicas to catch up.
    shutdown_timeout: u32 = "10", COUNT, [], Works;
    /// What SIGINT does, in SHUTDOWN's words: `default`, or some of `save`, `nosave`, `now` and `force`.
    shutdown_on_sigint: Vec<ShutdownFlag> = "default", SHUTDOWN_FLAGS, [], Works;
    /// The same for SIGTERM.
    shutdown_on_sigterm: Vec<ShutdownFlag> = "default", SHUTDOWN_FLAGS, [], Works;
    oom_score_adj: OomScoreAdjust = "no", KEYWORD, [], NoEffect;
    oom_score_adj_values: [i16; 3] = "0 200 800", OomScores, [], NoEffect;
    /// Whether to put the parts of the heap that are in use on huge pages.
    huge_pages: bool = "yes", SWITCH, [Immutable], Works;
    disable_thp: bool = "yes", SWITCH, [Immutable], NoEffect;
    io_threads: u32 = "1", integer(1, 128), [Immutable], NoEffect;
    lookahead: u32 = "16", POSITIVE, [], NoEffect;
    prefetch_batch_max_size: u32 = "16", integer(0, 128), [Hidden], NoEffect;
    server_cpulist | "server_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    bio_cpulist | "bio_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    aof_rewrite_cpulist | "aof_rewrite_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;
    bgsave_cpulist | "bgsave_cpulist": Vec<u8> = "", TEXT, [Immutable], NoEffect;

    ["Caching"]
    /// Jitter for TTLs, and coalescing of GETs that miss. The first rule whose pattern matches a key applies.
    cache_policy: Vec<CachePolicy> = "", Rules, [Repeatable], Works;
    /// What leases, absences and holdoffs may take. They never get more than a quarter of `maxmemory`.
    cache_max_memory: u64 = "128mb", memory(1 << 16, LONG), [], Works;

    ["Databases behind the cache"]
    /// `NAME URL`: a PostgreSQL, MySQL or MariaDB database. CONFIG GET leaves its password out.
    origin: Vec<Origin> = "", Rules, [Immutable, Repeatable, Sensitive], Refused(
        |c| !c.origin.is_empty() && (c.cluster_enabled || c.is_strong() || c.sentinel.is_some()),
        "it cannot be combined with cluster-enabled, strong mode or --sentinel");
    /// `PATTERN ORIGIN TABLE key COLUMN` and options: makes the rows of a table hashes.
    origin_map: Vec<OriginMap> = "", Rules, [Immutable, Repeatable],
        Refused(Config::has_stray_map, "each needs an 'origin' line with its origin's name, and a db below 'databases'");
    /// The milliseconds that a load or a write may take in the database.
    origin_timeout: u64 = "2000", integer(10, 600_000), [Immutable], Works;
    /// For how many milliseconds a missing row is remembered.
    origin_absence_ttl: u64 = "5000", integer(100, 86_400_000), [], Works;
    /// The milliseconds between two flushes of write-back changes.
    origin_flush_interval: u64 = "500", integer(1, 3_600_000), [], Works;
    /// How many rows may have pending or rejected changes. Write-back to any other is then refused.
    origin_max_pending: usize = "100000", integer(1, 10_000_000), [], Works;

    ["Strong mode"]
    /// With `strong`, the server is a node of a Raft group, which loses no acknowledged write in a failover.
    consistency: Consistency = "eventual", KEYWORD, [Immutable], Refused(
        |c| c.is_strong() && (c.cluster_enabled || c.sentinel.is_some() || c.replicaof.is_some()),
        "strong mode cannot be combined with cluster-enabled, replicaof or --sentinel");
    /// The nodes of which RAFT INIT forms a group, as HOST:PORT with commas between them.
    raft_peers: Vec<Primary> = "", Peers, [], Works;
    /// The name under which Sentinel-aware clients find the leader.
    raft_group: Vec<u8> = "mymaster", text(group_name), [Immutable], Works;
    /// The milliseconds of silence after which a leader is given up.
    raft_election_timeout: u64 = "500", integer(50, 60_000), [Immutable], Works;
    /// How far the log may grow before a snapshot replaces it, unless the last snapshot was larger.
    raft_log_size: u64 = "64mb", memory(1 << 10, LONG), [], Works;

    ["The log"]
    /// Where the log goes instead of standard output. It can be rotated without a signal.
    logfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    /// How much is logged: `debug`, `verbose`, `notice`, `warning` or `nothing`.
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

    ["Connections"]
    /// The TCP port for clients without TLS. Zero is none.
    port: u16 = "6379", PORT, [], Works;
    /// The addresses to listen on. One that starts with `-` is skipped if the machine lacks it.
    bind: Vec<BindAddress> = "* -::*", Addresses, [], Works;
    /// The path of a Unix socket to listen on too.
    unixsocket: Option<PathBuf> = "", TEXT, [Immutable], Works;
    /// That socket's permissions, in octal. Zero leaves them to the umask.
    unixsocketperm: u32 = "0", MODE, [Immutable], Works;
    /// How many connections the kernel may hold until they are accepted.
    tcp_backlog: u32 = "511", COUNT, [Immutable], Works;
    /// Seconds of silence after which TCP probes a client. Zero is never.
    tcp_keepalive: u32 = "300", COUNT, [], Works;
    /// Seconds after which an idle client is closed. Zero is never.
    timeout: u32 = "0", COUNT, [], Works;
    /// How many clients may be connected at once. It is lowered to fit the limit on open files.
    maxclients: u32 = "10000", integer(1, u32::MAX as i128), [], Works;
    /// The size of the largest argument, and of the largest string.
    proto_max_bulk_len: usize = "512mb", memory(MIB, LONG), [], Works;
    /// How much unprocessed input a client may have before it is closed.
    client_query_buffer_limit: usize = "1gb", memory(MIB, LONG), [], Works;
    /// For each class of client: the output that closes it at once, and that which does after some seconds.
    client_output_buffer_limit: OutputLimits =
        "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60", LimitsByClass, [], Works;
    /// The local address of connections to other servers.
    bind_source_addr: Vec<u8> = "", TEXT, [], Works;
    max_new_connections_per_cycle: u32 = "10", integer(1, 1000), [], NoEffect;
    /// Only zero is accepted, since ochre does not mark its sockets.
    socket_mark_id: u32 = "0", integer(0, u32::MAX as i128), [Immutable],
        Refused(|c| c.socket_mark_id != 0, "ochre does not mark its sockets, so rules for the mark would not apply");

    ["HTTP"]
    /// The port of the dashboard, the metrics and the probes. Zero is off.
    http_port: u16 = "0", PORT, [Immutable], Works;
    /// The addresses of `http-port`, written as for `bind`.
    http_bind: Vec<BindAddress> = "127.0.0.1 -::1", Addresses, [Immutable], Works;
    /// The names with a dot under which `http-port` may be asked, or `*` for any.
    http_hosts: Vec<BindAddress> = "", Addresses, [], Works;

    ["Access"]
    /// Whether to refuse clients from other machines while the default user has no password.
    protected_mode: bool = "yes", SWITCH, [], Works;
    /// The default user's password. Empty is none.
    requirepass: Vec<u8> = "", TEXT, [Sensitive], Works;
    /// Who may change protected parameters: `no` one, `local` clients, or with `yes` all.
    enable_protected_configs: Access = "no", KEYWORD, [Immutable], Works;
    /// Who may call DEBUG: `no` one, `local` clients, or with `yes` all.
    enable_debug_command: Access = "no", KEYWORD, [Immutable], Works;
    enable_module_command: Access = "no", KEYWORD, [Immutable], NoEffect;
    /// A file of users, which ACL LOAD reads again and ACL SAVE writes.
    aclfile: Option<PathBuf> = "", TEXT, [Immutable], Works;
    /// How many refusals ACL LOG keeps.
    acllog_max_len: usize = "128", LONG_COUNT, [], Works;
    /// The channels that a new user starts with: `resetchannels` for none, or `allchannels`.
    acl_pubsub_default: ChannelDefault = "resetchannels", KEYWORD, [], Works;
    sanitize_dump_payload: SanitizePayload = "no", KEYWORD, [], NoEffect;

    ["TLS"]
    /// The TCP port for clients with TLS. Zero is none.
    tls_port: u16 = "0", PORT, [], Works;
    /// Whether a replica or a sentinel connects with TLS.
    tls_replication: bool = "no", SWITCH, [], Works;
    /// Whether the cluster's bus and its moves of keys use TLS.
    tls_cluster: bool = "no", SWITCH, [], Works;
    /// The server's certificate, followed by its chain, in PEM.
    tls_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    /// That certificate's private key, in PEM.
    tls_key_file: Option<PathBuf> = "", TEXT, [], Works;
    /// The passphrase of that key, if it is encrypted.
    tls_key_file_pass: Vec<u8> = "", TEXT, [Sensitive], Works;
    /// Another certificate, to show when this server connects to others.
    tls_client_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    /// The private key of that other certificate.
    tls_client_key_file: Option<PathBuf> = "", TEXT, [], Works;
    /// The passphrase of that key, if it is encrypted.
    tls_client_key_file_pass: Vec<u8> = "", TEXT, [Sensitive], Works;
    tls_dh_params_file: Option<PathBuf> = "", TEXT, [], NoEffect;
    /// The authorities whose certificates are trusted, in PEM.
    tls_ca_cert_file: Option<PathBuf> = "", TEXT, [], Works;
    /// A folder of such files.
    tls_ca_cert_dir: Option<PathBuf> = "", TEXT, [], Works;
    /// Whether clients must show a certificate: `yes`, `no` or `optional`.
    tls_auth_clients: ClientCertificates = "yes", KEYWORD, [], Works;
    /// With `CN`, a client is logged in as the user that its certificate's common name names.
    tls_auth_clients_user: CertificateUser = "off", KEYWORD, [], Works;
    /// The versions to allow, of `TLSv1.2` and `TLSv1.3`. Empty is both.
    tls_protocols: Vec<u8> = "", TEXT, [], Works;
    /// The cipher suites to allow in TLS 1.2, as OpenSSL names them.
    tls_ciphers: Vec<u8> = "", TEXT, [], Works;
    /// The cipher suites to allow in TLS 1.3.
    tls_ciphersuites: Vec<u8> = "", TEXT, [], Works;
    /// Whether the server's order of suites decides, and not the client's.
    tls_prefer_server_ciphers: bool = "no", SWITCH, [], Works;
    /// Whether clients may resume a session, which shortens the handshake.
    tls_session_caching: bool = "yes", SWITCH, [], Works;
    /// How many sessions are kept for that.
    tls_session_cache_size: u32 = "20480", COUNT, [], Works;
    /// Seconds for which a session is kept.
    tls_session_cache_timeout: u32 = "300", COUNT, [], Works;
    max_new_tls_connections_per_cycle: u32 = "1", integer(1, 1000), [], NoEffect;

    ["Memory"]
    /// The memory past which keys are evicted or writes refused. Zero is no limit.
    maxmemory: u64 = "0", memory(0, u64::MAX as i128), [], Works;
    /// Which keys go at that limit. With `noeviction` none do, and writes are refused.
    maxmemory_policy: MaxmemoryPolicy = "noeviction", KEYWORD, [], Works;
    /// What all clients' buffers may hold, in bytes or percent of `maxmemory`. Past it the largest are closed.
    maxmemory_clients: ClientMemory = "0", CLIENT_MEMORY, [], Works;
    /// How many keys are compared to choose each one to evict.
    maxmemory_samples: u32 = "5", integer(1, 64), [], Works;
    /// How long a write may spend on evicting before it goes on. With 100 there is no bound.
    maxmemory_eviction_tenacity: u32 = "10", integer(0, 100), [], Works;
    /// The higher it is, the more uses a key needs to raise its LFU counter.
    lfu_log_factor: u32 = "10", COUNT, [], Works;
    /// Minutes without a use that lower a key's LFU counter by one. Zero is never.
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
    /// Whether to move values out of sparse pages in the background, so that memory goes back.
    activedefrag: bool = "no", SWITCH, [], Works;
    /// Defragmenting starts only once this much is wasted.
    active_defrag_ignore_bytes: u64 = "100mb", memory(1, LONG), [], Works;
    /// Defragmenting starts only once the waste is this many percent.
    active_defrag_threshold_lower: u32 = "10", integer(0, 1000), [], Works;
    active_defrag_threshold_upper: u32 = "100", integer(0, 1000), [], NoEffect;
    active_defrag_cycle_min: u32 = "1", integer(1, 99), [], NoEffect;
    /// The percentage of one core that defragmenting may take.
    active_defrag_cycle_max: u32 = "25", integer(1, 99), [], Works;
    active_defrag_max_scan_fields: u64 = "1000", integer(1, LONG), [], NoEffect;

    ["Encodings"]
    /// A hash with more fields leaves the packed form.
    hash_max_listpack_entries | "hash-max-ziplist-entries": usize = "512", LONG_COUNT, [], Works;
    /// A hash with a longer field or value leaves the packed form.
    hash_max_listpack_value | "hash-max-ziplist-value": usize = "64", SIZE, [], Works;
    /// The most elements in a packed list, or from -1 to -5 its size: 4, 8, 16, 32 or 64 KB.
    list_max_listpack_size | "list-max-ziplist-size": i32 = "-2", SIGNED, [], Works;
    /// A set of more integers leaves the form for integers.
    set_max_intset_entries: usize = "512", LONG_COUNT, [], Works;
    /// A set with more members leaves the packed form.
    set_max_listpack_entries: usize = "128", LONG_COUNT, [], Works;
    /// A set with a longer member leaves the packed form.
    set_max_listpack_value: usize = "64", LONG_COUNT, [], Works;
    /// A sorted set with more members leaves the packed form.
    zset_max_listpack_entries | "zset-max-ziplist-entries": usize = "128", LONG_COUNT, [], Works;
    /// A sorted set with a longer member leaves the packed form.
    zset_max_listpack_value | "zset-max-ziplist-value": usize = "64", SIZE, [], Works;
    list_compress_depth: u32 = "0", COUNT, [], NoEffect;
    /// A HyperLogLog that outgrows this becomes dense, at 12 KB.
    hll_sparse_max_bytes: usize = "3000", SIZE, [], Works;
    /// The rate of false positives of a Bloom filter that is created by adding to it.
    bf_error_rate: f64 = "0.01", RATE, [], Works;
    /// How many items such a filter holds before it first grows.
    bf_initial_size: u64 = "100", integer(1, 1 << 20), [], Works;
    /// How many times larger each addition to such a filter is. With 0 it does not grow.
    bf_expansion_factor: u32 = "2", integer(0, 32768), [], Works;
    /// The size at which a stream starts a new node. Approximate trimming drops whole nodes.
    stream_node_max_bytes: usize = "4096", SIZE, [], Works;
    /// The number of entries at which it does. For both, zero is no limit.
    stream_node_max_entries: usize = "100", LONG_COUNT, [], Works;
    /// Seconds for which a stream remembers an idempotent XADD, unless XCFGSET says otherwise.
    stream_idmp_duration: u32 = "100", integer(1, 86_400), [], Works;
    /// How many of those it remembers for each producer.
    stream_idmp_maxsize: u32 = "100", integer(1, 10_000), [], Works;
    array_slice_size: u32 = "4096", integer(256, 65_536), [], NoEffect;
    array_sparse_kmax: u32 = "10", integer(0, 256), [], NoEffect;
    array_sparse_kmin: u32 = "5", integer(0, 256), [], NoEffect;
    vset_force_single_threaded_execution: bool = "no", SWITCH, [], NoEffect;

    ["Observing"]
    /// The events to publish, a letter for each class, such as `KEA` for nearly all. Empty is none.
    notify_keyspace_events: KeyspaceEvents = "", EVENTS, [], Works;
    /// How many keys client-side caching tracks before it invalidates some. Zero is no limit.
    tracking_table_max_keys: usize = "1000000", LONG_COUNT, [], Works;
    /// Microseconds from which a command enters the slow log. With -1 none does.
    slowlog_log_slower_than: i64 = "10000", integer(-1, LONG), [], Works;
    /// How many commands the slow log keeps.
    slowlog_max_len: usize = "128", LONG_COUNT, [], Works;
    /// How many words of a command it keeps.
    slowlog_entry_max_argc: usize = "32", integer(2, INT), [], Works;
    /// How many bytes of a word it keeps.
    slowlog_entry_max_string_len: usize = "128", integer(1, LONG), [], Works;
    /// Milliseconds from which LATENCY records a spike. Zero is off.
    latency_monitor_threshold: u64 = "0", LONG_COUNT, [], Works;
    /// Whether to keep a histogram of each command's times.
    latency_tracking: bool = "yes", SWITCH, [], Works;
    /// The percentiles that INFO latencystats shows.
    latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Percentiles, [], Works;
    key_memory_histograms: bool = "no", SWITCH, [], NoEffect;

    ["Scripts"]
    /// Milliseconds after which those who wait for a script are told BUSY, and it can be killed.
    busy_reply_threshold | "lua-time-limit": u64 = "5000", LONG_COUNT, [], Works;
    /// What may be live in the Lua machine of scripts, and again in that of functions. Redis has no such parameter.
    script_memory_limit: usize = "1gb", memory(MIB, LONG), [], Works;
    lua_enable_deprecated_api: bool = "no", SWITCH, [Immutable, Hidden], NoEffect;

    ["Snapshots"]
    /// Pairs of seconds and changes: a snapshot is saved once both of a pair are reached. Empty is never.
    save: Vec<SavePoint> = "3600 1 300 100 60 10000", SavePoints, [], Works;
    /// The snapshot's name in `dir`.
    dbfilename: PathBuf = "dump.rdb", text(|name| bare_name(name, "dbfilename", "filename")), [Protected], Works;
    /// Whether `redis` or `valkey` can load files that hold TTLs of hash fields. Redis has no such parameter.
    rdb_dialect: RdbDialect = "redis", KEYWORD, [], Works;
    /// How many hourly and daily copies of the snapshot to keep. Redis has no such parameter.
    rdb_keep: KeptSnapshots = "", KeptCounts, [], Works;
    /// Whether to refuse writes while snapshots are due and the last one has failed.
    stop_writes_on_bgsave_error: bool = "yes", SWITCH, [], Works;
    /// Whether to compress long strings in snapshots.
    rdbcompression: bool = "yes", SWITCH, [], Works;
    /// Whether to write and verify the checksum that ends a snapshot.
    rdbchecksum: bool = "yes", SWITCH, [Immutable], Works;
    /// Whether a server that persists nothing deletes the snapshot of a full sync afterwards.
    rdb_del_sync_files: bool = "no", SWITCH, [], Works;
    rdb_save_incremental_fsync: bool = "yes", SWITCH, [], NoEffect;
    /// For tests: microseconds to pause after saving each key.
    rdb_key_save_delay: i32 = "0", SIGNED, [Hidden], Works;
    /// For tests: microseconds to pause after loading each key.
    key_load_delay: i32 = "0", SIGNED, [Hidden], Works;
    loading_process_events_interval_bytes: u32 = "524288", integer(1024, INT), [Hidden], NoEffect;

    ["The append-only file"]
    /// Whether to log each write to the append-only file, and load that at the start.
    appendonly: bool = "no", SWITCH, [],
        Refused(|c| c.appendonly && c.is_strong(), "in strong mode Raft's log takes its place, and is always synced");
    /// What the names of that file's parts start with.
    appendfilename: PathBuf =
        "appendonly.aof", text(|name| bare_name(name, "appendfilename", "filename")), [Immutable], Works;
    /// The folder in `dir` that holds the parts.
    appenddirname: PathBuf =
        "appendonlydir", text(|name| bare_name(name, "appenddirname", "dirname")), [Immutable], Works;
    /// When it is synced: `always` before a reply, `everysec`, or with `no` when the system likes.
    appendfsync: AppendFsync = "everysec", KEYWORD, [], Works;
    no_appendfsync_on_rewrite: bool = "no", SWITCH, [], NoEffect;
    /// The growth since the last rewrite at which the next one starts. Zero is never.
    auto_aof_rewrite_percentage: u32 = "100", COUNT, [], Works;
    /// A smaller file is not rewritten for its growth.
    auto_aof_rewrite_min_size: u64 = "64mb", SIZE, [], Works;
    /// Whether to start from a file whose last command is cut short, without that command.
    aof_load_truncated: bool = "yes", SWITCH, [], Works;
    /// How many damaged bytes at the end of the file a start may drop.
    aof_load_corrupt_tail_max_size: u64 = "0", LONG_COUNT, [], Works;
    /// Whether a rewrite writes its base as a snapshot, and not as commands.
    aof_use_rdb_preamble: bool = "yes", SWITCH, [], Works;
    /// Whether to note the time in the file, once in each second that has a write.
    aof_timestamp_enabled: bool = "no", SWITCH, [], Works;
    aof_rewrite_incremental_fsync: bool = "yes", SWITCH, [], NoEffect;
    aof_disable_auto_gc: bool = "no", SWITCH, [Hidden], NoEffect;

    ["Replication"]
    /// The host and port of the primary to follow. At run time, REPLICAOF changes it.
    replicaof | "slaveof": Option<Primary> = "", PrimaryAddress, [Immutable],
        Refused(|c| c.cluster_enabled && c.replicaof.is_some(), "in cluster mode, CLUSTER REPLICATE sets the role");
    /// A primary refuses writes while it has fewer good replicas. Zero is off.
    min_replicas_to_write | "min-slaves-to-write": u32 = "0", COUNT, [], Works;
    /// Seconds since its last confirmation within which a replica counts as good.
    min_replicas_max_lag | "min-slaves-max-lag": u32 = "10", COUNT, [], Works;
    /// The password with which a replica logs in to its primary.
    masterauth: Vec<u8> = "", TEXT, [Sensitive], Works;
    /// The user as which it logs in.
    masteruser: Vec<u8> = "", TEXT, [Sensitive], Works;
    /// Whether a replica answers reads while its link to the primary is down.
    replica_serve_stale_data | "slave-serve-stale-data": bool = "yes", SWITCH, [], Works;
    /// Whether a replica refuses its clients' writes.
    replica_read_only | "slave-read-only": bool = "yes", SWITCH, [], Works;
    /// Sentinel promotes the replica with the lowest, but never one with zero.
    replica_priority | "slave-priority": u32 = "100", COUNT, [], Works;
    /// Whether Sentinel names this replica to clients.
    replica_announced: bool = "yes", SWITCH, [], Works;
    /// The address that a replica reports to its primary, as behind NAT.
    replica_announce_ip | "slave-announce-ip": Vec<u8> = "", TEXT, [], Works;
    /// The port that it reports. Zero is its own.
    replica_announce_port | "slave-announce-port": u16 = "0", PORT, [], Works;
    /// Whether a replica leaves evicting to its primary.
    replica_ignore_maxmemory | "slave-ignore-maxmemory": bool = "yes", SWITCH, [], Works;
    /// Whether a replica goes on applying writes that its disk does not take.
    replica_ignore_disk_write_errors: bool = "no", SWITCH, [], Works;
    replica_lazy_flush | "slave-lazy-flush": bool = "no", SWITCH, [], NoEffect;
    replica_full_sync_buffer_limit: u64 = "0", SIZE, [], NoEffect;
    /// Seconds between a primary's pings to its replicas.
    repl_ping_replica_period | "repl-ping-slave-period": u32 = "10", POSITIVE, [], Works;
    /// Seconds of silence after which either side drops a replication link.
    repl_timeout: u32 = "60", POSITIVE, [], Works;
    /// How much of the latest writes is kept, so that a replica can resume without a full sync.
    repl_backlog_size: u64 = "1mb", clamped(memory(1, LONG), 16 << 10, u64::MAX), [], Works;
    /// Seconds without a replica after which a primary frees its backlog. Zero is never.
    repl_backlog_ttl: u64 = "3600", LONG_COUNT, [], Works;
    repl_disable_tcp_nodelay: bool = "no", SWITCH, [], NoEffect;
    repl_diskless_sync: bool = "yes", SWITCH, [], NoEffect;
    repl_diskless_sync_delay: u32 = "5", COUNT, [], NoEffect;
    repl_diskless_sync_max_replicas: u32 = "0", COUNT, [], NoEffect;
    repl_diskless_load: DisklessLoad = "disabled", KEYWORD, [], NoEffect;
    repl_rdb_channel: bool = "yes", SWITCH, [Hidden], NoEffect;
    propagation_error_behavior: PropagationError = "ignore", KEYWORD, [], NoEffect;

    ["Cluster"]
    /// Whether this server is a node of a cluster.
    cluster_enabled: bool = "no", SWITCH, [Immutable],
        Refused(|c| c.cluster_enabled && c.sentinel.is_some(), "a sentinel cannot be a node of a cluster");
    /// The file in which the node keeps its ID and what it knows of the cluster.
    cluster_config_file: PathBuf = "nodes.conf", TEXT, [Immutable], Works;
    /// The port of the cluster's bus. Zero is the clients' port plus 10000.
    cluster_port: u16 = "0", PORT, [Immutable], Works;
    /// Milliseconds of silence after which a node is suspected to have failed.
    cluster_node_timeout: u64 = "15000", LONG_COUNT, [], Works;
    /// Milliseconds between pings to each node. Zero derives them from the timeout.
    cluster_ping_interval: u64 = "0", LONG_COUNT, [Hidden], Works;
    /// How much may wait to be sent on a link of the bus before the link is dropped.
    cluster_link_sendbuf_limit: u64 = "0", memory(0, u64::MAX as i128), [], Works;
    /// A replica that lost its primary more timeouts ago than this does not stand for election. Zero is no limit.
    cluster_replica_validity_factor | "cluster-slave-validity-factor": u32 = "10", COUNT, [], Works;
    /// Whether this replica takes over only when told to.
    cluster_replica_no_failover | "cluster-slave-no-failover": bool = "no", SWITCH, [], Works;
    /// How many replicas a primary keeps when one leaves for a primary that has none.
    cluster_migration_barrier: u32 = "1", COUNT, [], Works;
    /// Whether replicas move to primaries that have none, and emptied primaries become replicas.
    cluster_allow_replica_migration: bool = "yes", SWITCH, [], Works;
    /// Whether the whole cluster refuses commands while any slot is not served.
    cluster_require_full_coverage: bool = "yes", SWITCH, [], Works;
    /// Whether a node answers reads of its own slots while the cluster is down.
    cluster_allow_reads_when_down: bool = "no", SWITCH, [], Works;
    /// Whether it serves its shard channels then.
    cluster_allow_pubsubshard_when_down: bool = "yes", SWITCH, [], Works;
    /// How redirections name a node: `ip`, `hostname` or `unknown-endpoint`.
    cluster_preferred_endpoint_type: EndpointType = "ip", KEYWORD, [], Works;
    /// The address that the node gives as its own, as behind NAT.
    cluster_announce_ip: Vec<u8> = "", text(announced_address), [], Works;
    /// The host name that it gives.
    cluster_announce_hostname: Vec<u8> = "", text(hostname), [], Works;
    /// A name for the node in other nodes' logs.
    cluster_announce_human_nodename: Vec<u8> = "", text(node_name), [], Works;
    /// The port for clients that it gives. Zero is its own.
    cluster_announce_port: u16 = "0", PORT, [], Works;
    /// The port for clients with TLS that it gives. Zero is its own.
    cluster_announce_tls_port: u16 = "0", PORT, [], Works;
    /// The port of the bus that it gives. Zero is its own.
    cluster_announce_bus_port: u16 = "0", PORT, [], Works;
    cluster_compatibility_sample_ratio: u32 = "0", integer(0, 100), [], NoEffect;
    cluster_slot_stats_enabled: Vec<SlotStatistic> = "no", Flags::<SlotStatistic>(|_| Ok(())), [], NoEffect;
    /// An atomic move of slots pauses writes to finish once the target is this close.
    cluster_slot_migration_handoff_max_lag_bytes: u64 = "1mb", SIZE, [], Works;
    /// Milliseconds for which that pause may last before the move is given up.
    cluster_slot_migration_write_pause_timeout: u64 = "10000", LONG_COUNT, [], Works;
    cluster_slot_migration_sync_buffer_drain_timeout: u64 = "60000", LONG_COUNT, [Hidden], NoEffect;
    /// How many finished moves CLUSTER GETSLOTMIGRATIONS remembers.
    cluster_slot_migration_max_archived_tasks: u32 = "32", POSITIVE, [Hidden], Works;
}
