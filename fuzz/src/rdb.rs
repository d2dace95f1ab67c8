//! Snapshots and the payloads of RESTORE. A value that is accepted survives DUMP, before and after commands change it.
//!
//! The first byte is the version, with its top bit set for a snapshot. Header and checksum are added here.

mod seeds;

use fastrand::Rng;
use ochre_rdb::{Dialect, Encoder, Item, Limits, ReadError, Seal, Splitter, Style, payload};
use ochre_testkit::Value;
use ochre_testkit::workload::{REDIS_STREAM_WRITES, STREAM_WRITES, WRITES, fill, forms};
use ochre_values::Entry;

pub use self::seeds::seeds;
use crate::server::{call, run};
use crate::{Verdict, assert_one_line};

const SNAPSHOT: u8 = 0x80;
const VALKEY: u8 = 80;
/// Zero stands for no checksum.
const CHECKSUM: [u8; 8] = [0; 8];

const READS: &str = "
    HGETALL $h; HRANDFIELD $h -3 WITHVALUES; HPTTL $h FIELDS 2 a b; LRANGE $l 0 -1; LPOS $l $w; SMEMBERS $e; SSCAN $e 0
    ZRANGE $z 0 -1 REV WITHSCORES; ZRANGE $z - + BYLEX; ZRANK $z $w; GEOSEARCH $z FROMMEMBER $w BYRADIUS 9 km
    XREVRANGE $x + -; XINFO STREAM $x FULL; XINFO GROUPS $x; XINFO CONSUMERS $x $g; XPENDING $x $g IDLE $n - + 9
    BF.ADD $o $w; BF.MADD $o $t $t $t; BF.INFO $o; BF.CARD $o";

pub fn check(input: &[u8]) -> Verdict {
    let [first, body @ ..] = input else { return Verdict::Refused };
    let version = first & !SNAPSHOT;
    if first & SNAPSHOT == 0 {
        let payload = [body, &[version, 0], &CHECKSUM].concat();
        let has_functions = payload::restore_functions(&payload, usize::MAX).is_ok();
        return Verdict::of(exercise(&payload) || has_functions);
    }
    let header = if version == VALKEY { "VALKEY080".into() } else { format!("REDIS{version:04}") };
    let keys = read(&[header.as_bytes(), body, b"\xff", &CHECKSUM].concat());
    let Ok(keys) = keys.inspect_err(|error| assert_one_line(error.to_string().as_bytes())) else {
        return Verdict::Refused;
    };
    let outline = |keys: &[(u32, Entry)]| {
        Vec::from_iter(keys.iter().map(|(db, entry)| (*db, entry.key().to_vec(), entry.kind(), entry.deadline_ms())))
    };
    assert!(outline(&read(&write(&keys)).unwrap()) == outline(&keys));
    Verdict::Accepted
}

fn read(file: &[u8]) -> Result<Vec<(u32, Entry)>, ReadError> {
    let (mut splitter, mut keys) = (Splitter::new(file)?, Vec::new());
    while let Some(batch) = splitter.next_batch()? {
        batch.decode(&Limits::default(), |item| {
            if let Item::Key { db, entry, .. } = item {
                keys.push((db as u32, entry));
            }
            Ok(())
        })?;
    }
    Ok(keys)
}

fn write(keys: &[(u32, Entry)]) -> Vec<u8> {
    let style = Style { dialect: Dialect::Redis, retention: Limits::default().retention, compresses: true };
    let (mut encoder, mut records, mut seal) = (Encoder::new(style), Vec::new(), Seal::default());
    keys.iter().for_each(|(db, entry)| encoder.key(*db, entry, None, &mut records, &mut |_| Ok(())).unwrap());
    seal.add(&records);
    let (header, end) = seal.finish(encoder.version(), true);
    [&header[..], &records, &end].concat()
}

/// Says whether RESTORE takes the payload.
fn exercise(payload: &[u8]) -> bool {
    if restore("key", payload).is_err() {
        return false;
    }
    assert_survives_dump(&[]);
    let blank = match run("TYPE key").text() {
        "string" => "$s",
        "hash" => "$h",
        "list" => "$l",
        "set" => "$e",
        "zset" => "$z",
        "stream" => "$x",
        _ => "$o",
    };
    thread_local! {
        static FORMS: Vec<&'static str> =
            [READS, WRITES, STREAM_WRITES, REDIS_STREAM_WRITES].into_iter().flat_map(forms).collect();
    }
    // No command may leave another key behind, or a finding would depend on earlier inputs.
    let is_harmless = |word: &str| word == blank || !word.starts_with('$') || "$w $n $f $t $g $i".contains(word);
    let fits = |form: &&str| form.contains(blank) && form.split(' ').all(is_harmless);
    let forms = FORMS.with(|forms| Vec::from_iter(forms.iter().copied().filter(fits)));
    let mut rng = Rng::with_seed(payload.iter().map(|&byte| u64::from(byte)).sum());
    let lines = [(); 4].map(|()| fill(&rng.choice(&forms).unwrap().replace(blank, "key").replace("$g", "g"), &mut rng));
    lines.iter().for_each(|line| _ = run(line));
    assert_survives_dump(&lines);
    true
}

fn restore(key: &str, payload: &[u8]) -> Result<(), String> {
    let reply = call([b"RESTORE", key.as_bytes(), b"0", payload, b"REPLACE"]);
    if reply.is_error() { Err(reply.to_string()) } else { Ok(()) }
}

fn assert_survives_dump(history: &[String]) {
    run("PERSIST key");
    if let Some(dump) = run("DUMP key").as_bytes() {
        restore("copy", dump).unwrap();
        assert_eq!(contents("key"), contents("copy"), "{} after {history:?}", dump.escape_ascii());
    }
}

fn contents(key: &str) -> Value {
    let Value::Array(mut members) = run(&format!("ZRANGE {key} 0 -1 WITHSCORES")) else {
        return run(&format!("DEBUG DIGEST-VALUE {key}"));
    };
    // A large sorted set that has shrunk comes back as a small one, which has 0 for -0.
    members.iter_mut().skip(1).step_by(2).filter(|score| score.text() == "-0").for_each(|it| *it = Value::bulk("0"));
    Value::Array(members)
}
