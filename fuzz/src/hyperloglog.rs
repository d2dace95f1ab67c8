//! A string that claims to be a HyperLogLog. Its sparse and dense forms agree, and a change that fails changes nothing.
//!
//! The first byte says how the rest becomes a value, and the second how long a sparse one may grow.

use ochre_values::Entry;
use ochre_values::hyperloglog::{EMPTY, HyperLogLog, HyperLogLogMut, Run};

use crate::Verdict;

const HEADER_LEN: usize = 16;
const REGISTERS: usize = 1 << 14;
const DENSE_LEN: usize = REGISTERS * 6 / 8;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut entry = Entry::new_string(b"", EMPTY, None);
    HyperLogLogMut::new(&mut entry).unwrap().add(&["a", "b", "c", "d"], usize::MAX).unwrap();
    vec![
        [b"\0\xff", bytes(&entry)].concat(),
        b"\x01\x02\x80\x83\x05\xff\x41\x00\x84".into(),
        b"\x02\0\x41\x10\0".into(),
    ]
}

pub fn check(input: &[u8]) -> Verdict {
    let [form, room, rest @ ..] = input else { return Verdict::Refused };
    let value = match form % 3 {
        0 => rest.to_vec(),
        1 => completed([&EMPTY[..HEADER_LEN], rest].concat()),
        _ => {
            b"HYLL\0".iter().chain(&EMPTY[5..HEADER_LEN]).chain(rest.iter().cycle().take(DENSE_LEN)).copied().collect()
        }
    };
    let [mut entry, mut dense] = [(); 2].map(|()| Entry::new_string(b"", &value, None));
    let Ok(mut edited) = HyperLogLogMut::new(&mut entry) else { return Verdict::Refused };
    let (elements, max_sparse_len) = (Vec::from_iter(rest.rchunks(3).take(20)), usize::from(*room) * 16);
    let (count, registers) = (edited.view().count(), edited.view().registers());
    let width = |run: Run| 1 + usize::from(run.is_wide);
    let is_cut = edited.view().runs().is_some_and(|runs| HEADER_LEN + runs.map(width).sum::<usize>() > value.len());
    let added = edited.add(&elements, max_sparse_len);
    let Ok(registers) = registers else {
        assert!(count.is_err() && (added.is_ok() || bytes(&entry) == value));
        return Verdict::Refused;
    };
    assert_eq!(count, Ok(registers.count()));
    if is_cut {
        // As in Redis, a last run that lacks its second byte can be read, but a change to it leaves a corrupt value.
        return Verdict::Refused;
    }

    let mut model = HyperLogLogMut::new(&mut dense).unwrap();
    model.make_dense().unwrap();
    assert_eq!(model.add(&elements, 0), added);
    let union = edited.view().registers().unwrap();
    assert!(model.view().registers().unwrap().values() == union.values());

    let mut merged = Entry::new_string(b"", &value, None);
    let mut merged = HyperLogLogMut::new(&mut merged).unwrap();
    merged.store(&union, max_sparse_len).unwrap();
    assert!(merged.view().registers().unwrap().values() == union.values());
    Verdict::Accepted
}

/// Adds the run of zeros without which nearly every sparse value would be refused.
fn completed(mut value: Vec<u8>) -> Vec<u8> {
    let covered: usize = HyperLogLog::new(&value).unwrap().runs().unwrap().map(|run| run.len).sum();
    value.extend((REGISTERS - 1).checked_sub(covered).into_iter().flat_map(|len| (0x4000 | len as u16).to_be_bytes()));
    value
}

fn bytes(entry: &Entry) -> &[u8] {
    entry.as_string().unwrap().bytes()
}
