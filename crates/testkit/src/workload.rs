//! Random work, as forms of commands with blanks.

mod contents;

use std::collections::BTreeSet;
use std::thread;

use fastrand::Rng;

pub use self::contents::{Contents, contents};
use crate::Server;

pub const DATABASES: usize = 3;

/// `$s`, `$h`, `$l`, `$e` and `$z` are keys, mostly of strings, hashes, lists, sets and sorted sets, and `$k` is any.
/// `$b`, `$p` and `$g` are mostly bitmaps, HyperLogLogs and places.
/// `$w` is a word, `$n` a small number, `$f` a fraction, `$t` some milliseconds and `$d` a database.
pub const WRITES: &str = "
    SET $s $w; SET $s $n PX $t; SET $s $n KEEPTTL GET; SET $s $w NX EX 1; SET $s $w IFEQ $n; SET $s $n IFNE $w PX $t
    SETNX $s $n; SETEX $s 1 $w; PSETEX $s $t $n; GETSET $s $n; GETDEL $s; GETEX $s PX $t; GETEX $s PERSIST; GET $s
    MSET $s $n $s $w; MSETNX $s $n $s $n; MSETEX 2 $s $n $s $w PX $t; MSETEX 1 $s $n KEEPTTL; APPEND $s $n
    SETRANGE $s $n $w; INCR $s; DECRBY $s $n; INCRBYFLOAT $s 0.1; INCREX $s BYINT $n PX $t; DELEX $s IFNE $n; DELIFEQ $s $n
    SETBIT $b $t 1; BITFIELD $b OVERFLOW SAT INCRBY i5 $n $t; BITOP NOT $b $b; BITOP DIFF $b $b $b $s; BITOP DIFF1 $b $b $b
    BITOP ANDOR $b $b $b $s; BITOP ONE $b $b $b $s; PFADD $p $t $t; PFCOUNT $p; PFMERGE $p $p; GEOADD $g $f $f $w $f $f $n
    GEORADIUS $g 0 0 $t km COUNT 2 STORE $g; GEOSEARCHSTORE $z $g FROMLONLAT $f $f BYBOX $t $t km STOREDIST
    HSET $h $w $n $w $n; HSET $h $w $w $n $n; HSETNX $h $w $n; HDEL $h $w; HINCRBY $h $w $n; HINCRBYFLOAT $h $w 0.1
    HPEXPIRE $h $t FIELDS 2 $w $w; HPEXPIRE $h $t GT FIELDS 1 $w; HEXPIRE $h 0 FIELDS 1 $w; HPERSIST $h FIELDS 1 $w
    HSETEX $h PX $t FIELDS 2 $w $n $w $n; HSETEX $h FXX KEEPTTL FIELDS 1 $w $n; HSETEX $h FNX FIELDS 1 $w $n
    HGETEX $h PX $t FIELDS 2 $w $w; HGETEX $h PERSIST FIELDS 1 $w; HGETDEL $h FIELDS 2 $w $w; HGETALL $h
    LPUSH $l $w $n; RPUSH $l $n $w $w; RPUSHX $l $w; LPOP $l; RPOP $l $n; LSET $l 0 $w; LINSERT $l AFTER $w $n
    LREM $l -1 $w; LTRIM $l 1 $n; LMOVE $l $l LEFT RIGHT; RPOPLPUSH $l $l; LMPOP 2 $l $l RIGHT COUNT 2
    SORT $l ALPHA DESC STORE $l; SORT $e BY nosort GET # GET s* LIMIT 0 3 STORE $l
    SADD $e $w $w $n; SADD $e $n $n; SREM $e $w; SPOP $e; SPOP $e $n; SMOVE $e $e $w; SUNIONSTORE $e $e $e
    SINTERSTORE $e $e $e; SDIFFSTORE $e $e $e
    ZADD $z $f $w $f $w; ZADD $z GT CH $f $w; ZADD $z INCR $f $w; ZINCRBY $z 0.1 $w; ZREM $z $w; ZPOPMIN $z; ZPOPMAX $z $n
    ZMPOP 2 $z $z MIN COUNT 2; ZREMRANGEBYRANK $z 1 1; ZREMRANGEBYSCORE $z 0 $f; ZRANGESTORE $z $z 0 $n
    ZUNIONSTORE $z 2 $z $e WEIGHTS $f 1; ZINTERSTORE $z 2 $z $z AGGREGATE MAX; ZDIFFSTORE $z 2 $z $z
    DEL $k $k; UNLINK $k; RENAME $l $l; RENAME $h $h; RENAMENX $z $z; COPY $h $h DB $d REPLACE; COPY $e $e; MOVE $k $d
    PEXPIRE $k $t; PEXPIRE $k $t LT; EXPIRE $k -1; PERSIST $k; RANDOMKEY; PUBLISH $w $w; SELECT $d";
pub const RARE_WRITES: &str = "SWAPDB $d $d; SWAPDB 0 1; SWAPDB 1 2; FLUSHDB; FLUSHALL";
pub const WAITS: &str = "
    BLPOP $l $l 0; BRPOP $l 0; BLMOVE $l $l RIGHT LEFT 0; BRPOPLPUSH $l $l 0; BLMPOP 0 2 $l $l LEFT COUNT 2
    BZPOPMIN $z $z 0; BZPOPMAX $z 0; BZMPOP 0 1 $z MAX COUNT 2";

/// `$x` is a stream, `$g` a group and `$i` an ID.
// XSETID has no ENTRIESADDED, which could go below what a group has read. No effect can restore such a count, since
// XGROUP SETID caps it at the entries added.
pub const STREAM_WRITES: &str = "
    XADD $x 1-* $w $n; XADD $x 1-* a $w b $n; XADD $x 1-* a $n; XADD $x 1-* a $w; XADD $x MAXLEN ~ 4 * a $n
    XADD $x DELREF MAXLEN 5 1-* a $n; XTRIM $x MINID $i; XTRIM $x MAXLEN ~ $n LIMIT 3 DELREF; XDEL $x $i
    XSETID $x 1-9; XGROUP CREATE $x $g 0 MKSTREAM; XGROUP CREATE $x $g $i MKSTREAM; XGROUP SETID $x $g $i
    XGROUP DESTROY $x $g; XGROUP CREATECONSUMER $x $g $w; XGROUP DELCONSUMER $x $g $w; XREADGROUP GROUP $g $w STREAMS $x 0
    XREADGROUP GROUP $g $w COUNT 2 STREAMS $x >; XREADGROUP GROUP $g $w NOACK COUNT 1 STREAMS $x $x > >
    XREADGROUP GROUP $g $w CLAIM $t STREAMS $x >; XACK $x $g $i $i; XACKDEL $x $g ACKED IDS 2 $i $i
    XACKDEL $x $g DELREF IDS 2 $i $i; XDELEX $x DELREF IDS 1 $i; XDELEX $x ACKED IDS 1 $i; XCLAIM $x $g $w $t $i $i
    XCLAIM $x $g $w 0 $i $i FORCE IDLE $t LASTID $i; XAUTOCLAIM $x $g $w $t - COUNT 2; DEL $x; COPY $x $x REPLACE
    CONFIG SET stream-node-max-entries $n";
/// These have no effect in a form that Valkey knows.
pub const REDIS_STREAM_WRITES: &str = "
    XTRIM $x MAXLEN ~ $n ACKED; XADD $x ACKED MAXLEN $n 1-* a $n; XNACK $x $g SILENT IDS 2 $i $i FORCE
    XADD $x IDMP $g $n MAXLEN $n * a $n; XADD $x IDMPAUTO $g * a $n; XCFGSET $x IDMP-MAXSIZE $n";
pub const STREAM_WAITS: &str = "
    XREADGROUP GROUP $g $w BLOCK 0 STREAMS $x $x > >; XREADGROUP GROUP $g $w BLOCK 0 CLAIM $t COUNT 1 STREAMS $x >";

/// The forms in one of the lists.
pub fn forms(list: &str) -> Vec<&str> {
    list.split([';', '\n']).map(str::trim).filter(|form| !form.is_empty()).collect()
}

/// A command of words separated by spaces.
pub fn fill(form: &str, rng: &mut Rng) -> String {
    let word = |word: &str| match word.strip_prefix('$') {
        None => word.to_owned(),
        // One word is too long for the packed encodings.
        Some("w") => rng.choice(["a", "b", "c", "d", "7", &"long".repeat(20)]).unwrap().to_owned(),
        Some("n") => rng.u8(..5).to_string(),
        Some("f") => (f64::from(rng.i8(-8..8)) / 4.0).to_string(),
        Some("t") => rng.u16(1..800).to_string(),
        Some("g") => format!("g{}", rng.u8(..2)),
        Some("i") => format!("1-{}", rng.u8(..6)),
        Some("d") => rng.usize(..DATABASES).to_string(),
        Some(kind) if kind != "k" && rng.u8(..30) > 0 => format!("{kind}{}", rng.u8(..4)),
        Some(_) => format!("{}{}", rng.choice(["s", "h", "l", "e", "z"]).unwrap(), rng.u8(..4)),
    };
    Vec::from_iter(form.split(' ').map(word)).join(" ")
}

/// Two clients at once. Forms that the primary does not know fail, and change nothing.
pub fn run(primary: &Server, writes: &[&str], seed: u64, steps: usize) {
    let client = |number: u64| {
        let (mut client, mut rng, rare) = (primary.client(), Rng::with_seed(2 * seed + number), forms(RARE_WRITES));
        let mut succeeded = BTreeSet::new();
        for _ in 0..steps {
            let choices = if rng.u16(..1000) == 0 { &rare } else { writes };
            let count = if rng.u8(..8) == 0 { 3 } else { 1 };
            let forms = Vec::from_iter((0..count).map(|_| *rng.choice(choices).unwrap()));
            let mut lines = Vec::from_iter(forms.iter().map(|form| {
                // Some deadlines pass during the test, and some must arrive exactly.
                let lasts = (form.contains(" PX ") || form.contains("PEXPIRE")) && rng.bool();
                fill(&if lasts { form.replace("$t", "9000000") } else { (*form).to_owned() }, &mut rng)
            }));
            if count > 1 {
                lines = [vec!["MULTI".into()], lines, vec!["EXEC".into()]].concat();
            }
            if !client.pipeline(lines.iter().map(|line| line.split(' '))).pop().unwrap().is_error() {
                succeeded.extend(forms);
            }
        }
        assert!(succeeded.len() > writes.len() / 3, "only {succeeded:?} succeeded");
    };
    thread::scope(|scope| [0, 1].map(|number| scope.spawn(move || client(number))).map(|it| it.join().unwrap()));
}
