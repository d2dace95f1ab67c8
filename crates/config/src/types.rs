//! The types of the parameters that are more than a number, a switch or a string.

use std::fmt;

use crate::kinds::Keyword;

/// The arguments of a `user` or `rename-command` line, which only the engine can judge.
#[derive(Clone)]
pub struct Declaration {
    pub words: Vec<Vec<u8>>,
    /// Its file and line, for an error.
    pub place: String,
}

/// The arguments of a `sentinel` line, which only the sentinel can judge.
#[derive(Clone, PartialEq)]
pub struct SentinelLine {
    pub words: Vec<Vec<u8>>,
    /// Its file and line, for an error.
    pub place: String,
    /// Whether it is in the file that the sentinel rewrites, not in an included one or on the command line.
    pub is_rewritten: bool,
}

/// Where it was written makes no difference.
impl PartialEq for Declaration {
    fn eq(&self, other: &Self) -> bool {
        self.words == other.words
    }
}

/// One address of `bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// As written, without the `-`. `*` is every IPv4 address, and `::*` every IPv6 address.
    pub host: String,
    /// Written with a leading `-`: the server starts even if this machine lacks the address.
    pub optional: bool,
}

/// A snapshot is due once `seconds` have passed and `changes` writes have been made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavePoint {
    pub seconds: u64,
    pub changes: u64,
}

/// How many dated copies of the snapshot are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeptSnapshots {
    pub hourly: u16,
    pub daily: u16,
}

/// How much unsent output a client may have. Zero bytes means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: u64,
    pub soft_bytes: u64,
    /// How long the output may stay above `soft_bytes`.
    pub soft_seconds: u64,
}

/// `client-output-buffer-limit`, by class of client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

/// `maxmemory-clients`. Zero bytes means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientMemory {
    Bytes(u64),
    PercentOfMaxmemory(u8),
}

/// The address of `replicaof`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Primary {
    /// Gives `None` for a host that could not stand as one word in a file or a report.
    pub fn new(host: &[u8], port: u16) -> Option<Self> {
        Some(Self { host: crate::kinds::host(host).ok()?, port })
    }

    /// As it is parsed: with an IPv6 address in brackets.
    pub fn address(&self) -> String {
        if self.host.contains(':') { format!("[{}]:{}", self.host, self.port) } else { self.to_string() }
    }

    /// Whether both are written alike, but for the case of letters.
    pub fn is(&self, other: &Self) -> bool {
        self.port == other.port && self.host.eq_ignore_ascii_case(&other.host)
    }
}

impl std::str::FromStr for Primary {
    type Err = &'static str;

    fn from_str(address: &str) -> Result<Self, Self::Err> {
        let parse = |(host, port): (&str, &str)| {
            Self::new(host.trim_matches(['[', ']']).as_bytes(), port.parse().ok().filter(|&port| port != 0)?)
        };
        address.rsplit_once(':').and_then(parse).ok_or("an address must be HOST:PORT")
    }
}

impl std::fmt::Display for Primary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The classes of `notify-keyspace-events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyspaceEvents(u32);

impl KeyspaceEvents {
    /// Every class, in the order in which `CONFIG GET` lists them.
    pub(crate) const CLASSES: &[u8] = b"g$lshzxetdanocKEmSTIV";
    /// The classes that `A` stands for.
    pub(crate) const COMMON: &[u8] = b"g$lshzxetda";

    /// Whether the class with this letter is on.
    pub fn contains(self, class: u8) -> bool {
        self.with(class) == Some(self)
    }

    /// `None` if no class has this letter.
    pub(crate) fn with(self, class: u8) -> Option<Self> {
        let bits = match class {
            b'A' => (1 << Self::COMMON.len()) - 1,
            _ => 1 << Self::CLASSES.iter().position(|&known| known == class)?,
        };
        Some(Self(self.0 | bits))
    }
}

/// Variants go in the order in which Redis's error lists them.
macro_rules! keywords {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal $(| $synonym:literal)*),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant),+
        }

        impl Keyword for $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant) $(, ($synonym, Self::$variant))*),+];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word),+
                })
            }
        }
    )+};
}

keywords! {
    /// Who may use a dangerous command or parameter. `Local` is loopback and Unix sockets.
    Access { No = "no", Yes = "yes", Local = "local" }
    /// What a write to a row of an origin does.
    WriteMode { None = "none", Through = "through", Back = "back" }
    AppendFsync { EverySecond = "everysec", Always = "always", No = "no" }
    /// The field of a client's certificate that names its user.
    CertificateUser { CommonName = "CN", Off = "off" }
    Consistency { Eventual = "eventual", Strong = "strong" }
    ChannelDefault { All = "allchannels", None = "resetchannels" }
    ClientCertificates { No = "no", Yes = "yes", Optional = "optional" }
    DisklessLoad { Disabled = "disabled", OnEmptyDb = "on-empty-db", SwapDb = "swapdb", FlushDb = "flushdb" }
    EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" }
    /// Ordered from the most talkative.
    LogLevel { Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning", Nothing = "nothing" }
    MaxmemoryPolicy {
        VolatileLru = "volatile-lru",
        VolatileLfu = "volatile-lfu",
        VolatileRandom = "volatile-random",
        VolatileTtl = "volatile-ttl",
        VolatileLrm = "volatile-lrm",
        AllKeysLru = "allkeys-lru",
        AllKeysLfu = "allkeys-lfu",
        AllKeysRandom = "allkeys-random",
        AllKeysLrm = "allkeys-lrm",
        NoEviction = "noeviction",
        AllKeysAdaptive = "allkeys-adaptive",
    }
    OomScoreAdjust { No = "no", Relative = "yes" | "relative", Absolute = "absolute" }
    PropagationError { Ignore = "ignore", Panic = "panic", PanicOnReplicas = "panic-on-replicas" }
    SanitizePayload { No = "no", Yes = "yes", Clients = "clients" }
    /// Whose format a snapshot takes where those of Redis and Valkey differ.
    RdbDialect { Redis = "redis", Valkey = "valkey" }
    ShutdownFlag { Default = "default", Save = "save", NoSave = "nosave", Now = "now", Force = "force" }
    SlotStatistic { No = "no", Yes = "yes", Cpu = "cpu", Net = "net", Memory = "mem" }
    Supervisor { Upstart = "upstart", Systemd = "systemd", Auto = "auto", No = "no" }
    SyslogFacility {
        User = "user",
        Local0 = "local0",
        Local1 = "local1",
        Local2 = "local2",
        Local3 = "local3",
        Local4 = "local4",
        Local5 = "local5",
        Local6 = "local6",
        Local7 = "local7",
    }
}

/// A line of `cache-policy`. Zero turns a part off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachePolicy {
    pub pattern: Vec<u8>,
    pub jitter_percent: u8,
    pub coalesce_ms: u32,
}
