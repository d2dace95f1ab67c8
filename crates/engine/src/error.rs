//! Why a command did not run.

use crate::lock::Obstacle;

/// What a handler returns. With an `Err`, it must have changed nothing and written no reply.
pub(crate) type Outcome = Result<(), Stop>;

#[derive(Debug)]
pub(crate) enum Stop {
    Error(CommandError),
    /// The command needs a lock that is taken, and will be run again from the start.
    Contended(Obstacle),
}

macro_rules! command_errors {
    ($($name:ident => $text:literal,)+) => {
        /// A client's mistake. Clients depend on the exact texts, which are Redis's.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub(crate) enum CommandError {
            $($name,)+
            /// A text that quotes the request. It is boxed twice to keep [`Outcome`] in two registers.
            Quoting(Box<Box<[u8]>>),
        }

        impl CommandError {
            /// The text on the wire, starting with its code.
            pub(crate) fn text(&self) -> &[u8] {
                match self {
                    $(Self::$name => $text.as_bytes(),)+
                    Self::Quoting(text) => text,
                }
            }
        }
    };
}

command_errors! {
    // Any command
    Syntax => "ERR syntax error",
    WrongType => "WRONGTYPE Operation against a key holding the wrong kind of value",
    NotInteger => "ERR value is not an integer or out of range",
    NotFloat => "ERR value is not a valid float",
    NotPositive => "ERR value is out of range, must be positive",
    OutOfRange => "ERR value is out of range",
    EndlessReply => "ERR value is out of range, the reply would be longer than 'proto-max-bulk-len'",
    NumKeysNotPositive => "ERR numkeys should be greater than 0",
    CountNotPositive => "ERR count should be greater than 0",
    NoSuchKey => "ERR no such key",
    InvalidCursor => "ERR invalid cursor",
    NoValuesOutsideHscan => "ERR NOVALUES option can only be used in HSCAN",
    OutOfMemory => "OOM command not allowed when used memory > 'maxmemory'.",
    ValueTooLarge => "OOM the value would be larger than 'maxmemory'",
    TimeoutNotFloat => "ERR timeout is not a float or out of range",
    TimeoutNegative => "ERR timeout is negative",
    TimeoutOutOfRange => "ERR timeout is out of range",

    // Replication
    NoReplication => "ERR this server has no network, and cannot replicate",
    ReadOnlyReplica => "READONLY You can't write against a read only replica.",
    TooFewReplicas => "NOREPLICAS Not enough good replicas to write.",
    PrimaryDown => "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
    StaleInScript => "ERR Can not execute the command on a stale replica",
    Demoted => "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
    BadPrimaryPort => "ERR Invalid master port",
    BadPrimaryHost => "ERR Invalid master host",
    BadAnnouncedHost => "ERR REPLCONF ip-address is neither an address nor a host name",
    BadReplicaVersion => "ERR Unrecognized version format",
    NoSnapshotFilter => "ERR Missing rdb-filter-only values",
    FilteredStream => "ERR Filtered replica requires the rdb-only option",
    SyncWithoutLink => "NOMASTERLINK Can't SYNC while not connected with my master",
    SyncDuringFailover => "NOMASTERLINK Can't SYNC while failing over",
    TakeOverOnPrimary => "ERR PSYNC FAILOVER can't be sent to a master.",
    TakeOverOfOtherHistory => "ERR PSYNC FAILOVER replid must match my replid.",
    RoleDuringFailover => "ERR REPLICAOF not allowed while failing over.",
    NoFailover => "ERR No failover in progress.",
    FailoverInProgress => "ERR FAILOVER already in progress.",
    FailoverTimeout => "ERR FAILOVER timeout must be greater than 0",
    FailoverOnReplica => "ERR FAILOVER is not valid when server is a replica.",
    FailoverWithoutReplicas => "ERR FAILOVER requires connected replicas.",
    FailoverForcedBlindly => "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
    FailoverToStranger => "ERR FAILOVER target HOST and PORT is not a replica.",
    FailoverTargetOffline => "ERR FAILOVER target replica is not online.",
    WaitOnReplica => "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica \
        is configured to be writable (which is not the default) writes to replicas are just local and are not propagated.",
    WaitAofOnReplica => "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are \
        just local and are not propagated.",

    // Routing
    NoOrigin => "ERR this server has no origin-map",
    NotMapped => "ERR no origin-map of the selected database has that key or pattern",
    TooManyPending => "ERR origin-max-pending rows wait to be written: ORIGIN STATUS says why",
    SwapOfMapped => "ERR a database that has an origin-map cannot be swapped",
    TooManyClients => "ERR max number of clients reached",
    Unlogged => "ERR in strong mode every change must reach the log, which this one would not",
    NotStrong => "ERR this server is not in strong mode: start it with '--consistency strong'",
    NotLeader => "READONLY this node is not its group's leader: ask that one, or send READONLY to accept stale data",
    ReplicationInGroup => "ERR in strong mode Raft chooses the roles and copies the data: see RAFT HELP",
    NoCluster => "ERR This instance has cluster support disabled",
    CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot",
    SlotUnserved => "CLUSTERDOWN Hash slot not served",
    ClusterDown => "CLUSTERDOWN The cluster is down",
    ClusterDownForWrites => "CLUSTERDOWN The cluster is down and only accepts read commands",
    AbsentWithoutTtl => "ERR ABSENT needs EX or PX",
    JitterWithoutTtl => "ERR JITTER needs EX or PX",
    TooManyLeases => "OOM too many leases and holdoffs for 'cache-max-memory', or for a quarter of 'maxmemory'",
    SlotUnstable => "TRYAGAIN Multiple keys request during rehashing of slot",
    NoSuchSlot => "ERR Invalid slot",
    SlotOutOfRange => "ERR Invalid or out of range slot",
    NoSuchSlotOrCount => "ERR Invalid slot or number of keys",
    SelectInCluster => "ERR SELECT is not allowed in cluster mode",
    MoveInCluster => "ERR MOVE is not allowed in cluster mode",
    SwapInCluster => "ERR SWAPDB is not allowed in cluster mode",
    RoleInCluster => "ERR REPLICAOF not allowed in cluster mode.",
    FailoverInCluster => "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
    SortByInCluster => "ERR BY option of SORT denied in Cluster mode when keys formed by the pattern may be in different slots.",
    SortGetInCluster => "ERR GET option of SORT denied in Cluster mode when keys formed by the pattern may be in different slots.",
    ScriptNotForCluster => "ERR Can not run script on cluster, 'no-cluster' flag is set.",
    ScriptSlotUnserved => "ERR Script attempted to access a slot not served",
    ScriptClusterDown => "ERR Script attempted to access a key while the cluster is down",
    ScriptClusterDownForWrites => "ERR Script attempted to execute a write command while the cluster is down and readonly",
    ScriptForeignKey => "ERR Script attempted to access a non local key in a cluster node",
    ScriptCrossSlot => "ERR Script attempted to access keys that do not hash to the same slot",
    MigrateKeyAndKeys => "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
    MigrateWriting => "IOERR error or timeout writing to target instance",
    MigrateReading => "IOERR error or timeout reading to target instance",

    // Strings
    IncrementOverflow => "ERR increment or decrement would overflow",
    IncrementNotFinite => "ERR increment would produce NaN or Infinity",
    DecrementOverflow => "ERR decrement would overflow",
    OffsetOutOfRange => "ERR offset is out of range",
    StringTooLong => "ERR string exceeds maximum allowed size (proto-max-bulk-len)",
    InvalidNumKeys => "ERR invalid numkeys value",
    TooFewPairs => "ERR wrong number of key-value pairs",
    DigestLength => "ERR must be exactly 16 hexadecimal characters",
    ConditionNeedsString => "ERR Key should be of string type if conditions are specified",
    UnknownCondition => "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE",
    IncrementNotInteger => "ERR Increment is not an integer or out of range",
    IncrementNotFloat => "ERR Increment is not a valid float",
    IncrementInfinite => "ERR BYFLOAT increment cannot be Infinity",
    ValueInfinite => "ERR value cannot be Infinity",
    AppliedOverflow => "ERR applied increment would overflow",
    AppliedInfinite => "ERR applied increment would be Infinity",
    LowerBoundNotInteger => "ERR LBOUND is not an integer or out of range",
    UpperBoundNotInteger => "ERR UBOUND is not an integer or out of range",
    LowerBoundNotFloat => "ERR LBOUND is not a valid float",
    UpperBoundNotFloat => "ERR UBOUND is not a valid float",
    BoundsReversed => "ERR LBOUND can't be greater than UBOUND",
    EnxWithoutExpiry => "ERR ENX flag requires an expiration",
    LcsNeedsStrings => "ERR The specified keys must contain string values",
    LcsLenAndIdx => "ERR If you want both the length and indexes, please just use IDX.",
    LcsTooLarge => "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",

    // Bitmaps
    BitOffset => "ERR bit offset is not an integer or out of range",
    BitValue => "ERR bit is not an integer or out of range",
    BitSought => "ERR The bit argument must be 1 or 0.",
    NotOfSeveral => "ERR BITOP NOT must be called with a single source key.",
    BitFieldType => "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
    BitFieldOverflow => "ERR Invalid OVERFLOW type specified",
    BitFieldReadOnly => "ERR BITFIELD_RO only supports the GET subcommand",

    // HyperLogLog
    NotHyperLogLog => "WRONGTYPE Key is not a valid HyperLogLog string value.",
    CorruptHyperLogLog => "INVALIDOBJ Corrupted HLL object detected",
    NoHyperLogLog => "ERR The specified key does not exist",
    NotSparse => "ERR HLL encoding is not sparse",
    NotOnOrOff => "ERR Argument must be ON or OFF",

    // Geo
    UnknownUnit => "ERR unsupported unit provided. please use M, KM, FT, MI",
    NoSuchPlace => "ERR could not decode requested zset member",
    RadiusNotFloat => "ERR need numeric radius",
    WidthNotFloat => "ERR need numeric width",
    HeightNotFloat => "ERR need numeric height",
    RadiusNegative => "ERR radius cannot be negative",
    BoxNegative => "ERR height or width cannot be negative",
    GeoCountNotPositive => "ERR COUNT must be > 0",
    AnyWithoutCount => "ERR the ANY argument requires COUNT argument",
    StoreWithDetails => "ERR STORE option in GEORADIUS is not compatible with WITHDIST, WITHHASH and WITHCOORD options",
    SearchStoreWithDetails => "ERR GEOSEARCHSTORE is not compatible with WITHDIST, WITHHASH and WITHCOORD options",

    // Bloom filters
    FilterExists => "ERR item exists",
    FilterNotFound => "ERR not found",
    FilterFull => "ERR non scaling filter is full",
    FilterTooLarge => "ERR a Bloom filter cannot have more than 2 GiB of bits or 1024 sub-filters",
    BadErrorRate => "ERR bad error rate",
    BadCapacity => "ERR bad capacity",
    BadExpansion => "ERR bad expansion",
    ErrorRateRange => "ERR (0 < error rate range < 1)",
    CapacityRange => "ERR (capacity should be larger than 0)",
    ExpansionRange => "ERR expansion must be between 0 and 32768",
    NonscalingWithExpansion => "ERR nonscaling filters cannot expand",
    NoCreateWithSize => "ERR NOCREATE cannot be used together with CAPACITY or ERROR",
    UnknownFigure => "ERR invalid information value",
    BadIterator => "ERR invalid iterator",
    PieceDamaged => "ERR received bad data: it is not what ochre's BF.SCANDUMP gave with this iterator",
    PieceVersion => "ERR received bad data: it has an unknown version",
    PieceMismatch => "ERR received bad data: it does not fit the filter",

    // Keys
    SameObject => "ERR source and destination objects are the same",
    NxWithOtherCondition => "ERR NX and XX, GT or LT options at the same time are not compatible",
    GtWithLt => "ERR GT and LT options at the same time are not compatible",
    InvalidFirstDb => "ERR invalid first DB index",
    InvalidSecondDb => "ERR invalid second DB index",
    PolicyNotLfu => "ERR An LFU maxmemory policy is not selected, access frequency not tracked. Please note that when \
        switching between policies at runtime LRU and LFU data will take some time to adjust.",
    PolicyIsLfu => "ERR An LFU maxmemory policy is selected, idle time not tracked. Please note that when \
        switching between policies at runtime LRU and LFU data will take some time to adjust.",

    // Lists
    IndexOutOfRange => "ERR index out of range",
    RankZero => "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
    CountNegative => "ERR COUNT can't be negative",
    MaxLenNegative => "ERR MAXLEN can't be negative",
    SortWeightNotFloat => "ERR One or more scores can't be converted into double",

    // Hashes
    FieldNotInteger => "ERR hash value is not an integer",
    FieldNotFloat => "ERR hash value is not a float",
    FieldIncrementNotFinite => "ERR value is NaN or Infinity",
    FieldsMisplaced => "ERR Mandatory argument FIELDS is missing or not at the right position",
    FieldsMissing => "ERR missing FIELDS argument",
    FieldsRepeated => "ERR FIELDS keyword specified multiple times",
    FieldsIncomplete => "ERR FIELDS requires at least numfields and one field argument",
    FieldCountNotPositive => "ERR Number of fields must be a positive integer",
    FieldCountBelowOne => "ERR Parameter `numFields` should be greater than 0",
    FieldCountInvalid => "ERR invalid number of fields",
    FieldCountMismatch => "ERR The `numfields` parameter must match the number of arguments",
    TooFewFields => "ERR wrong number of arguments",
    FieldTimeNegative => "ERR invalid expire time, must be >= 0",
    FieldTimeMissing => "ERR missing expire time",
    SeveralFieldConditions => "ERR Multiple condition flags specified",
    SeveralHgetexTimes => "ERR Only one of EX, PX, EXAT, PXAT or PERSIST arguments can be specified",
    SeveralHsetexTimes => "ERR Only one of EX, PX, EXAT, PXAT or KEEPTTL arguments can be specified",
    SeveralHsetexConditions => "ERR Only one of FXX or FNX arguments can be specified",

    // Sets
    MoreKeysThanArguments => "ERR Number of keys can't be greater than number of args",
    LimitNegative => "ERR LIMIT can't be negative",

    // Sorted sets
    ZaddNxAndXx => "ERR XX and NX options at the same time are not compatible",
    ZaddConditions => "ERR GT, LT, and/or NX options at the same time are not compatible",
    ZaddIncrementsSeveral => "ERR INCR option supports a single increment-element pair",
    ScoreNotNumber => "ERR resulting score is not a number (NaN)",
    InvalidScoreRange => "ERR min or max is not a float",
    InvalidLexRange => "ERR min or max not valid string range item",
    LimitByRank => "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
    ScoresByLex => "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
    WeightNotFloat => "ERR weight value is not a float",

    // Streams
    InvalidStreamId => "ERR Invalid stream ID specified as stream command argument",
    InvalidStartId => "ERR invalid start ID for the interval",
    InvalidEndId => "ERR invalid end ID for the interval",
    StreamIdZero => "ERR The ID specified in XADD must be greater than 0-0",
    StreamIdTooSmall => "ERR The ID specified in XADD is equal or smaller than the target stream top item",
    StreamExhausted => "ERR The stream has exhausted the last possible ID, unable to add more items",
    EntryTooLarge => "ERR Elements are too large to be stored",
    SeveralThresholds => "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
    TrimLengthNegative => "ERR The MAXLEN argument must be >= 0.",
    TrimLimitNegative => "ERR The LIMIT argument must be >= 0.",
    LimitWithoutThreshold => "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
    LimitWithoutTilde => "ERR syntax error, LIMIT cannot be used without the special ~ option",
    TrimWithoutThreshold => "ERR syntax error, XTRIM must be called with a trimming strategy",
    EntriesAddedNegative => "ERR entries_added must be positive",
    EntriesAddedBelowLength => "ERR The entries_added specified in XSETID is smaller than the target stream length",
    LastIdBelowGivenDeleted => "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id",
    LastIdBelowDeleted => "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id",
    LastIdBelowTop => "ERR The ID specified in XSETID is smaller than the target stream top item",
    IdempotentWithId => "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
    SeveralMessageIds => "ERR syntax error, IDMP/IDMPAUTO specified multiple times",
    IdmpAutoProducerEmpty => "ERR syntax error, IDMPAUTO requires a non-empty producer ID",
    IdmpProducerEmpty => "ERR syntax error, IDMP requires a non-empty producer ID",
    IdmpMessageEmpty => "ERR syntax error, IDMP requires a non-empty idempotent ID",
    ProducerEmpty => "ERR producer ID must be non-empty",
    MessageEmpty => "ERR idempotent ID must be non-empty",
    NoSuchEntry => "ERR No such message in stream",
    MessageHasOtherEntry => "ERR IID already exists for this producer with a different stream ID",
    NoStreamParameter => "ERR At least one parameter must be specified",
    SeveralDurations => "ERR IDMP-DURATION specified multiple times",
    SeveralMaxSizes => "ERR IDMP-MAXSIZE specified multiple times",
    DurationOutOfRange => "ERR IDMP-DURATION must be between 1 and 86400 seconds",
    MaxSizeOutOfRange => "ERR IDMP-MAXSIZE must be between 1 and 10000 entries",
    IdsMissing => "ERR IDS option is required",
    IdCountNotPositive => "ERR Number of IDs must be a positive integer",
    IdCountMismatch => "ERR The `numids` parameter must match the number of arguments",
    TimeoutNotInteger => "ERR timeout is not an integer or out of range",
    UnbalancedRead => "ERR Unbalanced 'xread' list of streams: for each stream key an ID, '+', or '$' must be specified.",
    UnbalancedGroupRead => "ERR Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified.",
    GroupMissing => "ERR Missing GROUP option for XREADGROUP",
    MinIdleNotInteger => "ERR min-idle-time is not an integer or out of range",
    MinIdleNegative => "ERR min-idle-time must be a positive integer",
    EndIdInGroup => "ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this \
        consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty \
        result set.",
    LastIdInGroup => "ERR The + ID is meaningless in the context of XREADGROUP: you want to read the history of this \
        consumer by specifying a proper ID, or use the > ID to get new messages. The + ID would just return an empty \
        result set.",
    UndeliveredWithoutGroup => "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> \
        <consumer> option.",
    GroupExists => "BUSYGROUP Consumer Group name already exists",
    GroupNeedsKey => "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the \
        MKSTREAM option to create an empty stream automatically.",
    EntriesReadNegative => "ERR value for ENTRIESREAD must be positive or -1",
    ClaimMinIdle => "ERR Invalid min-idle-time argument for XCLAIM",
    ClaimIdle => "ERR Invalid IDLE option argument for XCLAIM",
    ClaimTime => "ERR Invalid TIME option argument for XCLAIM",
    ClaimRetryCount => "ERR Invalid RETRYCOUNT option argument for XCLAIM",
    AutoclaimMinIdle => "ERR Invalid min-idle-time argument for XAUTOCLAIM",
    AutoclaimCount => "ERR COUNT must be > 0",
    NackMode => "ERR mode must be SILENT, FAIL, or FATAL",
    NackIdsMissing => "ERR syntax error, expected IDS keyword",
    NackIdCount => "ERR numids must be a positive integer",
    NackIdCountMismatch => "ERR number of IDs doesn't match numids",
    NackRetryCount => "ERR Invalid RETRYCOUNT value, must be >= 0",

    // HOTKEYS
    HotKeysRunning => "ERR hotkey tracking session already in progress",
    HotKeysNotStopped => "ERR hotkey tracking session in progress, stop tracking first",
    MetricsMissing => "ERR METRICS parameter is required",
    MetricsCount => "ERR METRICS count must be > 0 and <= 2",
    MetricsTooFew => "ERR METRICS count does not match number of metric types provided",
    MetricCpuTwice => "ERR METRICS CPU defined more than once!",
    MetricNetTwice => "ERR METRICS NET defined more than once!",
    MetricsUnknown => "ERR METRICS no valid metrics passed. Supported: CPU|NET",
    HotKeysCount => "ERR COUNT must be between 1 and 64",
    HotKeysDuration => "ERR DURATION must be between 1 and 1000000",
    HotKeysSample => "ERR SAMPLE ratio must be positive",
    HotKeysSlots => "ERR SLOTS parameter cannot be used in non-cluster mode",

    // ACL
    BadUserName => "ERR Usernames can't contain spaces or null characters",
    EmptyUserName => "ERR Usernames can't be empty",
    DefaultUserStays => "ERR The 'default' user cannot be removed",
    PasswordBits => "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up \
        to 4096",
    NoAclFile => "ERR This Redis instance is not configured to use an ACL file. You may want to specify users via the \
        ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis configuration file set) in order \
        to store users in the Redis configuration.",
    AclNotSaved => "ERR There was an error trying to save the ACLs. Please check the server logs for more information",
    SortByDenied => "ERR BY option of SORT denied due to insufficient ACL permissions.",
    SortGetDenied => "ERR GET option of SORT denied due to insufficient ACL permissions.",

    // Transactions
    ForbiddenInTransaction => "ERR Command not allowed inside a transaction",
    NestedMulti => "ERR MULTI calls can not be nested",
    ExecWithoutMulti => "ERR EXEC without MULTI",
    DiscardWithoutMulti => "ERR DISCARD without MULTI",
    WatchInMulti => "ERR WATCH inside MULTI is not allowed",
    TransactionSpoiled => "EXECABORT Transaction discarded because of previous errors.",

    // Scripts and functions
    NoScript => "NOSCRIPT No matching script. Please use EVAL.",
    NegativeKeyCount => "ERR Number of keys can't be negative",
    BadKeyCount => "ERR Bad number of keys provided",
    ShebangUnended => "ERR Invalid script shebang",
    ShebangUnreadable => "ERR Invalid engine in script shebang",
    WritingScriptAsReadOnly => "ERR Can not execute a script with write flag using *_ro command.",
    ScriptUnknownCommand => "ERR Unknown Redis command called from script",
    ScriptArity => "ERR Wrong number of args calling Redis command from script",
    ForbiddenInScript => "ERR This Redis command is not allowed from script",
    WriteInReadOnlyScript => "ERR Write commands are not allowed from read-only scripts.",
    BusyWithScript => "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
    BusyWithFunction => "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.",
    NotBusy => "NOTBUSY No scripts in execution right now.",
    Unkillable => "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait \
        the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
    ScriptFlushMode => "ERR SCRIPT FLUSH only support SYNC|ASYNC option",
    ScriptDebugMode => "ERR Use SCRIPT DEBUG YES/SYNC/NO",
    NoDebugger => "ERR ochre has no Lua debugger",
    NoSuchFunction => "ERR Function not found",
    NoSuchLibrary => "ERR Library not found",
    LibraryHeaderMissing => "ERR Missing library metadata",
    LibraryHeaderInvalid => "ERR Invalid library metadata",
    LibraryNameMissing => "ERR Library name was not given",
    LibraryNameRepeated => "ERR Invalid metadata value, name argument was given multiple times",
    LibraryNameInvalid => "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one \
        character long",
    LibraryEmpty => "ERR No functions registered",
    LibraryPatternMissing => "ERR library name argument was not given",
    RestorePolicy => "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
    PastScriptMemory => "ERR not enough memory: past script-memory-limit",
    FunctionPayload => "ERR DUMP payload version or checksum are wrong",
    FunctionFlushMode => "ERR FUNCTION FLUSH only supports SYNC|ASYNC option",

    // Persistence
    Loading => "LOADING Redis is loading the dataset in memory",
    NoStorage => "ERR this server keeps no files",
    NoEffect => "ERR this command changes no data, and has no place in an append-only file or a stream",
    SaveFailed => "ERR",
    SaveInProgress => "ERR Background save already in progress",
    RewriteInProgress => "ERR Background append only file rewriting already in progress",
    SaveDuringRewrite => "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE SCHEDULE in order \
        to schedule a BGSAVE whenever possible.",
    SnapshotsFail => "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. \
        Commands that may modify the data set are disabled, because this instance is configured to report errors during \
        writes if RDB snapshotting fails (stop-writes-on-bgsave-error option). Please check the Redis logs for details \
        about the RDB error.",
    WaitWithoutLog => "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
    ReloadOption => "ERR DEBUG RELOAD only supports the MERGE, NOFLUSH and NOSAVE options.",
    ReloadFailed => "ERR Error trying to load the RDB dump, check server logs.",
    LoadLogFailed => "ERR Error trying to load the AOF files, check server logs.",
    BusyKey => "BUSYKEY Target key name already exists.",
    BadTtl => "ERR Invalid TTL value, must be >= 0",
    BadIdleTime => "ERR Invalid IDLETIME value, must be >= 0",
    BadFrequency => "ERR Invalid FREQ value, must be >= 0 and <= 255",
    BadPayloadSeal => "ERR DUMP payload version or checksum are wrong",
    BadPayload => "ERR Bad data format",

    // Connections and the server
    DbOutOfRange => "ERR DB index is out of range",
    NoAuth => "NOAUTH Authentication required.",
    Unblocked => "UNBLOCKED client unblocked via CLIENT UNBLOCK",
    UnblockReason => "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
    NoPasswordSet => "ERR AUTH <password> called without any password configured for the default user. Are you sure your \
        configuration is correct?",
    WrongPassword => "WRONGPASS invalid username-password pair or user is disabled.",
    HelloWithoutAuth => "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
        AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same \
        time",
    UnsupportedProtocol => "NOPROTO unsupported protocol version",
    ProtocolNotInteger => "ERR Protocol version is not an integer or out of range",
    ClientName => "ERR Client names cannot contain spaces, newlines or special characters.",
    InvalidClientId => "ERR Invalid client ID",
    ClientIdNotPositive => "ERR client-id should be greater than 0",
    MaxAgeNotInteger => "ERR maxage is not an integer or out of range",
    MaxAgeNotPositive => "ERR maxage should be greater than 0",
    NoSuchClient => "ERR No such client",
    NoConfigFile => "ERR The server is running without a config file",
    NoShutdown => "ERR No shutdown in progress.",
    ShutdownFailed => "ERR Errors trying to SHUTDOWN. Check logs.",
    GetKeysUnknown => "ERR Invalid command specified",
    GetKeysNone => "ERR The command has no key arguments",
    GetKeysArity => "ERR Invalid number of arguments specified for command",
    GetKeysInvalid => "ERR Invalid arguments specified for command",
    SeveralRedirects => "ERR A client can only redirect to a single other client",
    NoSuchRedirect => "ERR The client ID you want redirect to does not exist",
    PrefixWithoutBroadcast => "ERR PREFIX option requires BCAST mode to be enabled",
    BroadcastSwitched => "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and then \
        re-enabling it with a different mode.",
    OptingWithBroadcast => "ERR OPTIN and OPTOUT are not compatible with BCAST",
    OptInAndOut => "ERR You can't specify both OPTIN mode and OPTOUT mode",
    OptingSwitched => "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then \
        re-enabling it with a different mode.",
    CachingWithoutTracking => "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
        OPTOUT mode enabled",
    CachingYesMisplaced => "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
    CachingNoMisplaced => "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
    PauseMode => "ERR CLIENT PAUSE mode must be WRITE or ALL",
    PauseNotInteger => "ERR timeout is not an integer or out of range",
    NestedMonitor => "ERR MONITOR isn't allowed for DENY BLOCKING client",
    NestedShardSubscription => "ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client",
    MonitorOnKeyspace => "ERR Replica can't interact with the keyspace",
    SlowlogCount => "ERR count should be greater than or equal to -1",
    DebugForbidden => "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run \
        it from a local connection, otherwise you need to set this option in the configuration file, and then restart the \
        server.",
    NeedsResp3 => "ERR RESP2 is not supported by this command",
    UnknownProtocolType => "ERR Wrong protocol type name. Please use one of the following: \
        string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
    PackedThreshold => "ERR argument must be a memory value bigger than 1 and smaller than 4gb",
    PopulateTooLarge => "ERR that many keys would take more memory than this machine has",
}

/// How much of a client's argument an error repeats.
const MAX_QUOTED_LEN: usize = 128;

impl CommandError {
    /// An error made of `parts`. As in Redis, each ends at its first zero byte, and line breaks at the very end go.
    pub(crate) fn quoting(parts: &[&[u8]]) -> Self {
        let mut text: Vec<u8> = parts.iter().flat_map(|part| until_zero(part)).copied().collect();
        while text.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
        Self::Quoting(Box::new(text.into()))
    }

    pub(crate) fn arity(command: &str) -> Self {
        Self::quoting(&[b"ERR wrong number of arguments for '", command.as_bytes(), b"' command"])
    }

    pub(crate) fn expire_time(command: &str) -> Self {
        Self::quoting(&[b"ERR invalid expire time in '", command.as_bytes(), b"' command"])
    }

    pub(crate) fn while_subscribed(command: &str) -> Self {
        let allowed = b"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
        Self::quoting(&[b"ERR Can't execute '", command.as_bytes(), allowed])
    }

    pub(crate) fn not_between(min: i64, max: i64) -> Self {
        Self::quoting(&[format!("ERR value is out of range, value must between {min} and {max}").as_bytes()])
    }

    pub(crate) fn unknown_command(words: &[&[u8]]) -> Self {
        let mut shown = Vec::new();
        for word in &words[1..] {
            let Some(room @ 1..) = MAX_QUOTED_LEN.checked_sub(shown.len()) else { break };
            shown.extend([b"'", clip(word, room), b"' "].concat());
        }
        let lead: &[u8] = if shown.is_empty() { b"'" } else { b"', with args beginning with: " };
        Self::quoting(&[b"ERR unknown command '", clip(words[0], MAX_QUOTED_LEN), lead, &shown])
    }

    pub(crate) fn unknown_subcommand(words: &[&[u8]]) -> Self {
        Self::try_help(b"ERR unknown subcommand '", words)
    }

    pub(crate) fn subcommand_syntax(words: &[&[u8]]) -> Self {
        Self::try_help(b"ERR unknown subcommand or wrong number of arguments for '", words)
    }

    fn try_help(lead: &[u8], words: &[&[u8]]) -> Self {
        Self::quoting(&[lead, clip(words[1], MAX_QUOTED_LEN), b"'. Try ", &words[0].to_ascii_uppercase(), b" HELP."])
    }
}

fn clip(text: &[u8], max_len: usize) -> &[u8] {
    until_zero(&text[..text.len().min(max_len)])
}

fn until_zero(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

impl From<CommandError> for Stop {
    fn from(error: CommandError) -> Self {
        Self::Error(error)
    }
}

impl From<Obstacle> for Stop {
    fn from(obstacle: Obstacle) -> Self {
        Self::Contended(obstacle)
    }
}
