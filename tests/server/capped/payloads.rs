//! Payloads that claim, or really stand for, far more than they take.

use super::{Capped, MB, TOO_LARGE};

const STRING: u8 = 0;
const LIST: u8 = 1;
const INTSET: u8 = 11;
const LIST_OF_LISTPACKS: u8 = 18;
const FUNCTION: u8 = 245;
/// The most that one match of LZF repeats.
const MATCH_LEN: usize = 264;

#[test]
fn claimed_sizes() {
    let mut capped = Capped::start();
    for form in 0..=27 {
        for size in [1 << 30, u32::MAX as usize, usize::MAX] {
            for body in [length(size), [vec![0xc3, 2], length(size), vec![0, b'x']].concat()] {
                capped.assert_refuses(restore(form, &body), "ERR Bad data format");
            }
        }
    }
}

#[test]
fn compressed_bombs() {
    let mut capped = Capped::start();
    let text = |len| compressed(b"x", len / MATCH_LEN, b"");
    capped.assert_refuses(restore(STRING, &text(300 * MB)), TOO_LARGE);
    capped.assert_refuses(restore(LIST, &[length(300), text(MB).repeat(300)].concat()), TOO_LARGE);
    capped.assert_refuses(
        [b"FUNCTION".into(), b"RESTORE".into(), sealed(FUNCTION, &text(300 * MB))],
        "script-memory-limit",
    );

    // These fit as bytes, but not as elements. In a listpack, two bytes of 1 are the number 1.
    let matches = 40 * MB / MATCH_LEN;
    let size = (matches * MATCH_LEN) as u32;
    let listpack = compressed(&[&(size + 9).to_le_bytes()[..], &[0xff, 0xff, 1, 1]].concat(), matches, &[0xff]);
    capped.assert_refuses(restore(LIST_OF_LISTPACKS, &[vec![1, 2], listpack].concat()), TOO_LARGE);
    let intset = compressed(&[&[2, 0, 0, 0], &(size / 2 + 1).to_le_bytes()[..], &[1, 1]].concat(), matches, b"");
    capped.assert_refuses(restore(INTSET, &intset), TOO_LARGE);

    assert_eq!(capped.bystander.call(restore(STRING, &text(20 * MB))).text(), "OK");
}

fn restore(form: u8, body: &[u8]) -> [Vec<u8>; 4] {
    [b"RESTORE".into(), b"key".into(), b"0".into(), sealed(form, body)]
}

/// A checksum of zero is not compared.
fn sealed(form: u8, body: &[u8]) -> Vec<u8> {
    [&[form], body, &[14, 0], &[0; 8]].concat()
}

fn length(len: usize) -> Vec<u8> {
    [&[0x81], &(len as u64).to_be_bytes()[..]].concat()
}

/// `start`, then its last byte for so many matches, and then `end`.
fn compressed(start: &[u8], matches: usize, end: &[u8]) -> Vec<u8> {
    let literal = |bytes: &[u8]| Vec::from_iter(bytes.iter().flat_map(|&byte| [0, byte]));
    let body = [literal(start), [0xe0, 0xff, 0].repeat(matches), literal(end)].concat();
    [vec![0xc3], length(body.len()), length(start.len() + matches * MATCH_LEN + end.len()), body].concat()
}
