//! What the soak's clients send, as data.
//!
//! In a form, `%N` is a random number below N, `@N` is text of up to N bytes, `$` is one number throughout the form and
//! `~` is a space inside a word. What follows ` ... ` is repeated, ` ; ` separates commands, and ` ! ` comes before the
//! start of an error that is to be expected. Keys in capitals hold large values.
//!
//! Eviction spares what is in use, so each collection is bounded by its range of members or by trimming.

use fastrand::Rng;

/// Groups of forms, each with how often one of its forms is drawn.
pub(super) const MIX: &[(u32, &str)] = &[(100, FILLER), (650, SMALL), (140, LARGE), (105, COMPOUND), (5, RARE)];

/// No TTL that is meant to run out is longer. The others last for days.
pub(super) const LONGEST_TTL_MS: u64 = 2000;

const MAX_REPEATS: usize = 40;
const SMALL_KEYS: u32 = 500;

/// These keep the server at its limit.
const FILLER: &str = "
    SET page:%100000000 @8000
    SET page:%100000000 @3000 EX 900000";

const SMALL: &str = "
    SET s:$ @100
    SET s:$ @100 PX 1%999
    SET brief:%1000000 @40 PX 1%999
    MSET s:$ @20 s:%500 @300 ; MGET s:$ s:%500
    APPEND s:$ @20 ; GETRANGE s:$ 0 %50
    GETEX s:$ EX 900000 ; GETDEL s:%500
    INCRBY n:$ %100 ; INCRBYFLOAT f:$ 0.%100
    RPUSH l:$ @20 @20 ; LTRIM l:$ -20 -1
    LPOP l:$ ; LRANGE l:$ 0 -1
    LMOVE l:$ l:%500 LEFT RIGHT
    HSET h:$ f%12 @30 f%12 @70 ; HGETALL h:$
    HSETEX h:$ PX 1%999 FIELDS 1 f%12 @30
    HPEXPIRE h:$ 1%999 FIELDS 2 f%12 f%12 ; HPERSIST h:$ FIELDS 1 f%12
    HEXPIRE h:$ 900000 FIELDS 1 f%12 ; HDEL h:$ f%12 ; HINCRBY h:$ count 1
    SADD e:$ m%20 %20 ; SPOP e:%500
    SADD i:$ %50 %50 ; SREM i:$ %50 ; SUNION i:$ e:$
    ZADD z:$ %100 m%20 0.%100 m%20 ; ZRANGE z:$ 0 -1 WITHSCORES
    ZINCRBY z:$ 0.1 m%20 ; ZPOPMIN z:%500
    XADD x:$ MAXLEN 10 * a @20 ; XRANGE x:$ - +
    PFADD p:$ %100 %100 ; PFCOUNT p:$
    GEOADD g:$ %20.%999 %20.%999 m%20 ; GEOSEARCH g:$ FROMLONLAT 10 10 BYRADIUS 500 km ASC
    SETBIT b:$ %2000 %2 ; BITFIELD b:$ INCRBY u8 %1000 1 ; BITCOUNT b:$
    BF.ADD bf:$ %300 ; BF.EXISTS bf:$ %300
    CACHE.INVALIDATE c:%50
    CACHE.INVALIDATE c:%50 HOLDOFF 1%99
    PEXPIRE l:$ 1%999 ; PEXPIRE z:$ 1%999 ; PERSIST z:%500 ; UNLINK x:$ bf:$
    COPY h:$ h:$ DB 1 REPLACE ; MOVE e:$ 1
    LPUSH queue:%4 @30 ; ZADD ranked:%4 %100 m%100 ; LTRIM queue:%4 0 99
    PUBLISH news:%4 @200
    SPUBLISH shard @200";

const LARGE: &str = "
    SETRANGE S:%2 %300000 @500 ; GETRANGE S:%2 %1000 %100000
    RPUSH L:%2 ... @60
    LTRIM L:%2 -5000 -1 ; LREM L:%2 2 @2 ; LPOP L:%2 %10 ; LRANGE L:%2 %3000 %100
    HSET H:%2 ... f%5000 @60
    HSETEX H:%2 PX 1%999 FIELDS 2 f%5000 @60 f%5000 @60 ; HDEL H:%2 f%5000 ; HSCAN H:%2 0 COUNT 20
    SADD E:%2 ... m%5000
    SPOP E:%2 %10 ; SRANDMEMBER E:%2 10 ; SMOVE E:0 E:1 m%5000
    ZADD Z:%2 ... %10000 m%5000
    ZPOPMAX Z:%2 %10 ; ZRANK Z:%2 m%5000 ; ZRANGE Z:%2 %10000 +inf BYSCORE LIMIT 0 20
    XADD X:%2 MAXLEN 2000 * a @40 b %1000 ; XADD X:%2 MAXLEN 2000 * c @40
    XGROUP CREATE X:%2 g%2 0 MKSTREAM ! BUSYGROUP
    XREADGROUP GROUP g%2 c%4 COUNT 5 STREAMS X:%2 > ! NOGROUP
    XAUTOCLAIM X:%2 g%2 c%4 500 - COUNT 10 ! NOGROUP
    PFADD P:%2 ... %1000000
    GEOADD G:%2 ... %20.%999 %20.%999 m%3000
    SETBIT B:%2 %2000000 %2
    BF.MADD BF:%2 ... %20000";

const COMPOUND: &str = "
    MULTI ; INCR n:$ ; RPUSH l:$ @20 ; LTRIM l:$ -20 -1 ; HSET h:$ f%12 @20 ; EXEC
    WATCH n:%4 ; MULTI ; INCR n:%4 ; SET s:$ @50 PX 1%999 ; SPOP E:%2 ; EXEC
    MULTI ; SELECT 1 ; SET s:$ @50 ; SELECT 0 ; DEL s:$ ; EXEC
    MULTI ; DEL s:$ ; DISCARD
    EVAL redis.call('SET',KEYS[1],cjson.encode({ARGV[1]}))~return~redis.call('INCR',KEYS[2]) 2 s:$ n:$ @50
    EVAL for~i=1,5~do~redis.call('ZADD','z:'..ARGV[1],math.random(100),'m'..i)~end 0 $
    EVAL return~{%2000,redis.call('SPOP',KEYS[1])} 1 e:$
    EVAL for~_,e~in~ipairs(redis.call('XPENDING',KEYS[1],ARGV[1],'-','+',20))~do~redis.call('XACK',KEYS[1],ARGV[1],e[1])~end 1 X:%2 g%2 ! NOGROUP
    FCALL bump 1 n:$";

/// Work on whole large values. Those that end in 1 are never deleted.
const RARE: &str = "
    ZUNIONSTORE Z:union 2 Z:0 Z:1 ; PEXPIRE Z:union 1%999
    SINTERSTORE E:common E:0 E:1
    SORT L:%2 ALPHA LIMIT 0 500 STORE L:sorted
    COPY H:%2 H:copy REPLACE ; COPY X:%2 X:copy REPLACE
    HGETALL H:%2 ; SMEMBERS E:%2 ; LRANGE L:%2 0 -1
    BITOP XOR B:mixed B:0 B:1 ; PFMERGE P:all P:0 P:1
    GEOSEARCHSTORE G:near G:%2 FROMLONLAT 10 10 BYRADIUS 300 km
    SCAN 0 COUNT 200 ; RANDOMKEY ; KEYS queue:*
    UNLINK L:0 H:0 E:0
    DEL Z:0 X:0 G:0 BF:0 S:0 P:0
    SELECT 1 ; FLUSHDB ASYNC ; SELECT 0";

pub(super) const LIBRARY: &str =
    "#!lua name=soak\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)";

/// Each gives up after a moment.
pub(super) const WAITS: &str = "
    BLPOP queue:%4 queue:%4 0.1
    BLMOVE queue:%4 queue:%4 RIGHT LEFT 0.1
    BLMPOP 0.1 1 queue:%4 LEFT COUNT 100
    BZMPOP 0.1 1 ranked:%4 MIN COUNT 100
    BZPOPMAX ranked:%4 0.1
    XREAD BLOCK 100 STREAMS X:%2 +
    XREADGROUP GROUP g%2 c%4 BLOCK 100 COUNT 50 STREAMS X:%2 > ! NOGROUP";

/// What a client sends before it leaves without reading, perhaps in the middle of it.
pub(super) const VISITS: &str = "
    SET visit:%100 @50000 PX 1%999
    GET S:%2 ; LRANGE L:%2 0 -1
    BLPOP nothing:%1000000 0
    XREAD BLOCK 0 STREAMS nothing:%1000000 0
    WATCH s:$ nothing:%1000000 ; MULTI ; SET s:$ @50
    SUBSCRIBE news:%4 nothing:%1000000 ; PSUBSCRIBE nothing:%1000000*
    HELLO 3 ; CLIENT TRACKING ON ; GET s:$
    HELLO 3 ; CLIENT TRACKING ON BCAST PREFIX s:$
    CACHE.GET c:%50 LEASE 50
    MONITOR";

/// What a replica is asked.
pub(super) const READS: &str = "
    GET s:$ ; HGETALL h:$ ; LRANGE l:$ 0 -1 ! LOADING
    ZRANGE Z:%2 0 50 ; XRANGE X:%2 - + COUNT 20 ; SCARD E:%2 ! LOADING";

pub(super) struct Form {
    pub(super) text: &'static str,
    pub(super) expected_error: Option<&'static str>,
}

impl Form {
    pub(super) fn all_in(list: &'static str) -> Vec<Self> {
        let form = |line: &'static str| match line.split_once(" ! ") {
            Some((text, error)) => Self { text, expected_error: Some(error) },
            None => Self { text: line, expected_error: None },
        };
        list.lines().map(str::trim).filter(|line| !line.is_empty()).map(form).collect()
    }

    /// Appends its commands in RESP, and returns how many they are.
    pub(super) fn write(&self, rng: &mut Rng, wire: &mut Vec<u8>) -> usize {
        let key = rng.u32(..SMALL_KEYS);
        let commands = self.text.split(" ; ");
        for command in commands.clone() {
            let (head, tail) = command.split_once(" ... ").unwrap_or((command, ""));
            let tails = std::iter::repeat_n(tail, rng.usize(1..=MAX_REPEATS));
            let words = std::iter::once(head).chain(tails).flat_map(str::split_whitespace);
            wire.extend(ochre_testkit::encode(words.map(|word| fill(word, key, rng))));
        }
        commands.count()
    }
}

fn fill(mut word: &str, key: u32, rng: &mut Rng) -> String {
    let mut filled = String::new();
    while let Some(at) = word.find(['%', '@', '$', '~']) {
        let (mark, rest) = (&word[at..=at], &word[at + 1..]);
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        filled += &word[..at];
        let (text, next) = match (mark, digits.parse()) {
            ("%", Ok(bound)) => (rng.usize(..bound).to_string(), after),
            ("@", Ok(longest)) => (rng.alphanumeric().to_string().repeat(rng.usize(1..=longest)), after),
            ("$", _) => (key.to_string(), rest),
            ("~", _) => (" ".to_owned(), rest),
            _ => panic!("`{word}` lacks a number"),
        };
        filled += &text;
        word = next;
    }
    filled + word
}
