//! What is measured, as data. A new workload or shape is one row.

use super::load::{Fill, Request};

/// Keys of 12 bytes, and values of 32.
pub(super) const SET: Request = Request { words: "SET key:######## 0123456789abcdefghijklmnopqrstuv", reply: "+OK" };
pub(super) const GET: Request = Request { words: "GET key:########", reply: "$32\r\n" };
const SET_WITH_TTL: Request =
    Request { words: "SET key:######## 0123456789abcdefghijklmnopqrstuv EX 86400", reply: "+OK" };

const MILLION: u32 = 1_000_000;
const STRINGS: &[Fill] = &[Fill::once(SET, 2 * MILLION)];

pub(super) struct Workload {
    pub(super) name: &'static str,
    /// Neighbouring rows with the same data share their servers, so a request must leave the data fit for the others.
    pub(super) data: &'static [Fill<'static>],
    /// Given to each server.
    pub(super) arguments: &'static [&'static str],
    pub(super) setting: Setting,
    /// Sent with random numbers from the range that the first fill covers.
    pub(super) request: Request<'static>,
    /// Each pipeline depth, with the least ratio to the faster peer that is wanted there.
    pub(super) targets: &'static [(usize, f64)],
    /// Whether it is one of the collection, stream, script and AOF workloads, whose mean has a target.
    pub(super) is_in_mean: bool,
}

/// What a workload needs besides data and arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    Plain,
    Tls,
    /// So many clients read what the request publishes.
    Subscribers(usize),
    /// The data does not fit, and the requests name new keys, so that each must evict another.
    Evicting,
    /// ochre has a worker on the load's core too.
    TwoWorkers,
}

const MAIN_TARGETS: &[(usize, f64)] = &[(1, 1.2), (16, 1.8), (64, 2.5)];
const ACL_TARGETS: &[(usize, f64)] = &[(1, 1.1), (16, 1.5), (64, 2.0)];

const AT_LEAST_AS_FAST: &[(usize, f64)] = &[(16, 1.0)];

const SCRIPT: Request = Request { words: "SCRIPT LOAD return~redis.call('GET',KEYS[1])", reply: "$40" };
const STRINGS_AND_SCRIPT: &[Fill] = &[STRINGS[0], Fill::once(SCRIPT, 1)];
const TEN_KEYS: &[Fill] = &[Fill::once(
    Request {
        words: "MSET 0:###### v 1:###### v 2:###### v 3:###### v 4:###### v 5:###### v 6:###### v 7:###### v 8:###### v 9:###### v",
        reply: "+OK",
    },
    MILLION / 5,
)];
const INCR: Request = Request { words: "INCR key:########", reply: ":" };
/// A million elements: in 100,000 packed collections of ten, or in 100 large ones.
const HSET: Request = Request { words: "HSET hash:##### field:######## value:##########", reply: ":" };
const SADD: Request = Request { words: "SADD set:## member:########", reply: ":" };
const ZADD: Request = Request { words: "ZADD zset:## ###### member:########", reply: ":" };
const LPUSH: Request = Request { words: "LPUSH list:#### item:########", reply: ":" };
const XADD: Request = Request { words: "XADD stream:### * sensor ######## event value:##########", reply: "$" };
const HASHES: &[Fill] = &[Fill::once(HSET, MILLION)];
const SETS: &[Fill] = &[Fill::once(SADD, MILLION)];
const SORTED_SETS: &[Fill] = &[Fill::once(ZADD, MILLION)];

/// 200 MB each, which no processor's cache holds.
const SET_1_KB: Request = request("SET key:######## <1024>", "+OK");
const SET_100_KB: Request = request("SET key:######## <102400>", "+OK");
const VALUES_OF_1_KB: &[Fill] = &[Fill::once(SET_1_KB, 200_000)];
const VALUES_OF_100_KB: &[Fill] = &[Fill::once(SET_100_KB, 2000)];
const ONE_KEY: &[Fill] = &[Fill::once(SET, 1), Fill::once(request("SET counter 0", "+OK"), 1)];
const AT_THE_LIMIT: &[&str] = &["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"];

/// A rewrite would run in a peer's child process, whose time is not counted.
const EVERYSEC: &[&str] = &["--appendonly", "yes", "--appendfsync", "everysec", "--auto-aof-rewrite-percentage", "0"];

/// Every connection is the default user's. The pattern that matches comes last.
const RULES: &[&str] =
    &["--user", "default", "on", "nopass", "~session:*", "%R~shared:*", "~key:*", "+@all", "-@dangerous"];

const fn workload(name: &'static str, data: &'static [Fill<'static>], request: Request<'static>) -> Workload {
    Workload {
        name,
        data,
        arguments: &[],
        setting: Setting::Plain,
        request,
        targets: AT_LEAST_AS_FAST,
        is_in_mean: false,
    }
}

const fn in_mean(name: &'static str, data: &'static [Fill<'static>], request: Request<'static>) -> Workload {
    Workload { is_in_mean: true, ..workload(name, data, request) }
}

const fn request(words: &'static str, reply: &'static str) -> Request<'static> {
    Request { words, reply }
}

/// The targets are the most that it may cost, where GET costs 1.
pub(super) const LEASES: &[Workload] = &[Workload {
    targets: &[(1, 1.15), (16, 1.15), (64, 1.15)],
    ..workload("CACHE.GET", STRINGS, request("CACHE.GET key:########", "*3\r\n$3\r\nhit"))
}];

pub(super) const SPEED: &[Workload] = &[
    Workload { targets: MAIN_TARGETS, ..workload("GET", STRINGS_AND_SCRIPT, GET) },
    Workload { targets: MAIN_TARGETS, ..workload("SET", STRINGS_AND_SCRIPT, SET) },
    in_mean(
        "script of one GET",
        STRINGS_AND_SCRIPT,
        request("EVALSHA 620cd258c2c9c88c9d10db67812ccf663d96bdc6 1 key:########", "$32"),
    ),
    workload("SET EX", STRINGS_AND_SCRIPT, SET_WITH_TTL),
    workload("INCR", &[Fill::once(INCR, MILLION)], INCR),
    workload(
        "MGET of ten",
        TEN_KEYS,
        request(
            "MGET 0:###### 1:###### 2:###### 3:###### 4:###### 5:###### 6:###### 7:###### 8:###### 9:######",
            "*10\r\n$1",
        ),
    ),
    in_mean("HSET", HASHES, HSET),
    in_mean("HGET", HASHES, request("HGET hash:##### field:########", "$16")),
    in_mean(
        "LPUSH and RPOP",
        &[Fill::once(LPUSH, MILLION)],
        request("LPUSH list:#### item:######## ; RPOP list:####", ":101 ; $13"),
    ),
    in_mean("SADD", SETS, request("SADD set:## newcomer:######", ":")),
    in_mean("SISMEMBER", SETS, request("SISMEMBER set:## member:########", ":1")),
    in_mean("ZADD", SORTED_SETS, request("ZADD zset:## INCR 1### member:########", "$")),
    in_mean("ZRANK", SORTED_SETS, request("ZRANK zset:## member:########", ":")),
    in_mean("ZREVRANGE of ten", SORTED_SETS, request("ZREVRANGE zset:## 0 9 WITHSCORES", "*20")),
    in_mean("XADD", &[Fill::once(XADD, MILLION)], XADD),
    Workload { arguments: RULES, targets: ACL_TARGETS, ..workload("GET under ACL rules", STRINGS, GET) },
    Workload { arguments: RULES, targets: ACL_TARGETS, ..workload("SET under ACL rules", STRINGS, SET) },
    Workload { arguments: EVERYSEC, targets: &[(16, 1.5)], ..in_mean("SET with everysec", STRINGS, SET) },
    workload("GET of 1KB", VALUES_OF_1_KB, request(GET.words, "$1024\r")),
    workload("SET of 1KB", VALUES_OF_1_KB, SET_1_KB),
    Workload { targets: &[(1, 1.0)], ..workload("GET of 100KB", VALUES_OF_100_KB, request(GET.words, "$102400\r")) },
    Workload { targets: &[(1, 1.0)], ..workload("SET of 100KB", VALUES_OF_100_KB, SET_100_KB) },
    Workload { setting: Setting::Tls, ..workload("GET over TLS", STRINGS, GET) },
    Workload { setting: Setting::Tls, ..workload("SET over TLS", STRINGS, SET) },
    Workload {
        setting: Setting::Subscribers(100),
        targets: &[(1, 1.0), (16, 1.0)],
        ..workload("PUBLISH to 100 subscribers", &[], request("PUBLISH news <32>", ":100\r"))
    },
    Workload { arguments: AT_THE_LIMIT, setting: Setting::Evicting, ..workload("SET with eviction", STRINGS, SET) },
    Workload { setting: Setting::TwoWorkers, ..workload("GET of one hot key", ONE_KEY, GET) },
    Workload { setting: Setting::TwoWorkers, ..workload("INCR of one hot key", ONE_KEY, request("INCR counter", ":")) },
];

pub(super) const SAVED_STRINGS: Fill = Fill::once(SET, 3 * MILLION);
pub(super) const SAVED_HASH: Fill = Fill::once(request("HSET hash key:######## value:##########", ":"), 2 * MILLION);

/// What saving and loading are timed on.
pub(super) const STORED: &[(&str, &[Fill])] = &[
    ("3M strings", &[SAVED_STRINGS]),
    (
        "5M elements of all types",
        &[HASHES[0], SETS[0], SORTED_SETS[0], Fill::once(LPUSH, MILLION), Fill::once(XADD, MILLION)],
    ),
];

/// What a primary is filled with, and then sent at random as fast as it takes it.
pub(super) const REPLICATED: &[(&str, Fill)] = &[("SET", STRINGS[0]), ("HSET", HASHES[0])];

/// Commands that cost the server far more than the load generator, which has to share two cores with it. The ratio is
/// that of two workers to one.
pub(super) const SCALING: &[Workload] = &[Workload {
    name: "LPOS",
    arguments: &[],
    setting: Setting::Plain,
    data: &[
        Fill {
            request: Request { words: "RPUSH list:######## item:########", reply: ":" },
            numbers: 64,
            times: 16_000,
        },
        Fill::once(Request { words: "RPUSH list:######## item:--last--", reply: ":16001\r" }, 64),
    ],
    request: Request { words: "LPOS list:######## item:--last--", reply: ":16000\r" },
    targets: &[(16, 1.7)],
    is_in_mean: false,
}];

const fn shape(words: &'static str, reply: &'static str) -> Fill<'static> {
    Fill::once(Request { words, reply }, MILLION)
}

/// Each request adds one key or one element.
pub(super) const MEMORY: &[(&str, Fill)] = &[
    ("string of 32 bytes", Fill::once(SET, MILLION)),
    ("string with a TTL", Fill::once(SET_WITH_TTL, MILLION)),
    ("counter", shape("INCRBY key:######## 1########", ":1")),
    (
        "hash of four fields",
        shape("HSET key:######## name user######## email ########@example.com age 42 city Lisbon", ":4"),
    ),
    ("field of a large hash", shape("HSET hash key:######## value:##########", ":1")),
    ("member of a large set", shape("SADD set key:########", ":1")),
    ("member of a large sorted set", shape("ZADD zset ######## key:########", ":1")),
];

/// Shapes that are no part of the mean.
pub(super) const OTHER_MEMORY: &[(&str, Fill)] = &[
    ("entry of a stream", shape("XADD stream * sensor ######## event value:##########", "$")),
    ("two set members of unlike lengths", shape("SADD set key:####### key:#########", ":2")),
    ("two sorted set members of unlike lengths", shape("ZADD zset ######## key:####### ######## key:#########", ":2")),
];

/// The keys that stay, among which others expire.
pub(super) const EXPIRY: &[(&str, Fill)] = &[
    ("among 1M keys with a distant TTL", Fill::once(SET_WITH_TTL, MILLION)),
    ("among 1M keys without a TTL", Fill::once(SET, MILLION)),
];
