//! The append-only file: the input is read as a manifest, and as a part.

use std::path::Path;

use ochre_rdb::aof::{self, Manifest, Step};
use ochre_rdb::{Limits, ReadError};
use ochre_resp::{Parsed, Parser};
use ochre_testkit::encode;

use crate::{Verdict, assert_one_line};

pub fn seeds() -> Vec<Vec<u8>> {
    let log = |lines: &str| Vec::from_iter(lines.split(';').flat_map(|line| encode(line.split(' '))));
    let commands = log("SELECT 0;SET key a\r\n*b;MULTI;select 1;INCR count;EXEC");
    vec![
        "file a.1.base.rdb seq 1 type b\nfile a.1.incr.aof seq 1 type h\nfile a.2.incr.aof seq 2 type i\n".into(),
        "\u{feff}# note\r\ntype i seq 7 file \"a b\\xc3\\xa9\" startoffset 9\r\nfile 'c' seq 8 type i".into(),
        [b"#TS:1700000000\r\n", &commands[..]].concat(),
        [b"REDIS0011\xfe\0\0\x01k\x01v\xff\0\0\0\0\0\0\0\0", &commands[..]].concat(),
        [commands, log("MULTI;DEL key"), b"*2\r\n$3\r\nDE\0\0\0".into()].concat(),
    ]
}

pub fn check(input: &[u8]) -> Verdict {
    Verdict::of(is_manifest(input) | is_part(input))
}

/// A manifest is written as it was read, and names only files in its own folder.
fn is_manifest(input: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse(input) else { return false };
    for part in manifest.parts().chain(&manifest.history) {
        assert_eq!(Path::new(&part.name).file_name(), Some(part.name.as_ref()));
    }
    assert_eq!(Manifest::parse(manifest.text().as_bytes()), Ok(manifest));
    true
}

/// Cutting off a torn tail leaves a whole file with the same commands.
fn is_part(input: &[u8]) -> bool {
    match read(input) {
        Ok((commands, whole_len)) if whole_len < input.len() => {
            assert_eq!(read(&input[..whole_len]).unwrap(), (commands, whole_len));
        }
        Ok(_) => {}
        Err(error) => {
            assert!(error.offset().is_some_and(|offset| offset <= input.len() as u64), "{error}");
            assert_one_line(error.to_string().as_bytes());
            return false;
        }
    }
    true
}

/// The commands, and where the whole units end. The server's parser must split them as the scanner has.
fn read(file: &[u8]) -> Result<(Vec<u8>, usize), ReadError> {
    let mut scanner = aof::open(Path::new("part"), file, |next_batch| {
        let mut batches = std::iter::from_fn(|| next_batch().transpose());
        batches.try_for_each(|batch| batch?.decode(&Limits::default(), |_| Ok(())))
    })?;
    let mut commands = Vec::new();
    loop {
        let (whole_len, len) = match scanner.step()? {
            Step::Units(chunk) => {
                assert!(chunk.runs().all(|(offset, run)| file[offset as usize..].starts_with(run)));
                let rewritten = Vec::from_iter(chunk.runs().flat_map(|(_, run)| rewrite(run)));
                assert_eq!(rewritten.len(), chunk.commands());
                assert_eq!(rewritten.concat(), Vec::from_iter(chunk.runs().map(|(_, run)| run)).concat());
                commands.extend(rewritten.concat());
                continue;
            }
            Step::End { len } => (len, len),
            Step::Torn { whole_len, len } => (whole_len, len),
        };
        assert_eq!(len, file.len() as u64);
        return Ok((commands, whole_len as usize));
    }
}

fn rewrite(mut run: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    std::iter::from_fn(move || {
        let (limits, mut words) = (ochre_resp::Limits { max_bulk_len: run.len(), authenticated: true }, Vec::new());
        let Ok(Parsed::Array { len }) = Parser::default().parse(run, limits, &mut words) else { return None };
        run = &run[len..];
        Some(encode(words))
    })
}
