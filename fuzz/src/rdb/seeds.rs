//! A value in each form that ochre writes, and in the older ones that it only reads.

use ochre_testkit::workload::forms;

use super::{SNAPSHOT, VALKEY};
use crate::server::run;

/// A value to a line.
const VALUES: &str = "
    SET k text
    SET k -70000
    RPUSH k a 1 -5000 b 5000000000
    SADD k 1 70000 -3
    SADD k a b 7
    ZADD k -inf a 0 b 0.1 c 1e300 d
    HSET k a 1 b text
    HSET k a 1 b 2; HPEXPIREAT k 4102444800123 FIELDS 1 a
    BF.INSERT k CAPACITY 2 ITEMS a b c
    XADD k 1-1 a 1; XADD k 1-2 a 2; XADD k 1-3 b 3 c 4; XGROUP CREATE k g 0; XREADGROUP GROUP g a STREAMS k >; XDEL k 1-2
    XADD k IDMP p 1 * a 1; XADD k IDMPAUTO q * a 2
    XADD k 1-1 a 1; XGROUP CREATE k g 0; XREADGROUP GROUP g a STREAMS k >; XNACK k g FAIL IDS 1 1-1";

pub fn seeds() -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for commands in VALUES.trim().lines() {
        run("DEL k");
        forms(commands).into_iter().for_each(|command| assert!(!run(command).is_error(), "{command}"));
        let dump = run("DUMP k");
        let (value, seal) = dump.bytes().split_last_chunk::<10>().unwrap();
        values.push((seal[0], value[0], value[1..].to_vec()));
    }
    let (pairs, timed) = (["a", "1", "b", "2"], ["a", "1", "4102444800123"]);
    let deadline = 4_102_444_800_123_u64.to_le_bytes();
    values.extend([
        (11, 0, b"\xc3\x05\x0b\0a\xe0\x01\0".into()),
        (11, 1, b"\x02\x01a\xc0\x07".into()),
        (11, 2, b"\x02\x01a\xc1\x07\x01".into()),
        (11, 3, b"\x02\x01a\x031.5\x01b\xfe".into()),
        (11, 4, b"\x01\x01a\x01b".into()),
        (11, 5, [b"\x01\x01a", &0.5_f64.to_le_bytes()[..]].concat()),
        (11, 9, string(b"\x01\x01a\x01\0b\xff")),
        (11, 11, string(b"\x02\0\0\0\x02\0\0\0\x01\0\x02\0")),
        (11, 14, [vec![1], ziplist(&pairs)].concat()),
        (11, 18, [vec![2, 2], listpack(&pairs), vec![1], string(b"plain")].concat()),
        (12, 24, [&deadline[..], b"\x01\x01\x01a\x01b"].concat()),
        (12, 25, [deadline.into(), listpack(&timed)].concat()),
        (VALKEY, 22, [b"\x01\x01a\x01b", &deadline[..]].concat()),
    ]);
    values.extend([10, 12, 13].map(|form| (11, form, ziplist(&pairs))));
    values.extend([16, 17, 20].map(|form| (11, form, listpack(&pairs))));

    let records = [b"\xfa\x01a\x01b\xf5\x01f\xfe\x01\xfb\x01\x01\xf8\x05\xf9\x05\xfc", &deadline[..]].concat();
    let both = |(version, form, value): (u8, u8, Vec<u8>)| {
        [
            [&[version, form], &value[..]].concat(),
            [&[version | SNAPSHOT], &records[..], &[form, 1, b'k'], &value].concat(),
        ]
    };
    values.into_iter().flat_map(both).collect()
}

/// Of fewer than 64 bytes.
fn string(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

fn listpack(words: &[&str]) -> Vec<u8> {
    let element = |word: &&str| [&[0x80 | word.len() as u8], word.as_bytes(), &[word.len() as u8 + 1]].concat();
    let body = Vec::from_iter(words.iter().flat_map(element));
    string(&[&[body.len() as u8 + 7, 0, 0, 0, words.len() as u8, 0], &body[..], b"\xff"].concat())
}

/// Of words of one byte.
fn ziplist(words: &[&str]) -> Vec<u8> {
    let element = |(index, word): (usize, &&str)| [if index == 0 { 0 } else { 3 }, 1, word.as_bytes()[0]];
    let body = Vec::from_iter(words.iter().enumerate().flat_map(element));
    let len = body.len() as u8;
    string(&[&[len + 11, 0, 0, 0, len + 7, 0, 0, 0, words.len() as u8, 0], &body[..], b"\xff"].concat())
}
