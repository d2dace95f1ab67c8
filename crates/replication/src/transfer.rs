//! Finds the end of a snapshot in a primary's output.
//!
//! It comes as `$<length>\r\n` and that many bytes or, from a primary that sends it while it is being written, as
//! `$EOF:<40 bytes>\r\n`, the snapshot, and those 40 bytes again. No line end follows either.

use ochre_values::number::parse_i64;

#[derive(Debug, PartialEq, Eq)]
pub enum Transfer {
    Sized { left_bytes: u64 },
    Marked([u8; MARK_BYTES]),
}

const MARK_BYTES: usize = 40;

impl Transfer {
    /// Reads the line that comes first.
    pub fn parse(line: &[u8]) -> Option<Self> {
        match line.strip_prefix(b"$EOF:") {
            Some(mark) => mark.try_into().ok().map(Self::Marked),
            None => Some(Self::Sized { left_bytes: parse_i64(line.strip_prefix(b"$")?)?.try_into().ok()? }),
        }
    }

    /// Moves the part of `input` that is sure to be snapshot out of it, and says whether that was the last.
    pub fn take(&mut self, input: &mut Vec<u8>) -> (Vec<u8>, bool) {
        let (len, end) = match self {
            Self::Sized { left_bytes } => {
                let len = (*left_bytes).min(input.len() as u64);
                *left_bytes -= len;
                (len as usize, (*left_bytes == 0).then_some(len as usize))
            }
            Self::Marked(mark) => match memchr::memmem::find(input, mark) {
                Some(len) => (len, Some(len + MARK_BYTES)),
                None => (input.len().saturating_sub(MARK_BYTES - 1), None),
            },
        };
        let rest = input.split_off(end.unwrap_or(len));
        let mut piece = std::mem::replace(input, rest);
        piece.truncate(len);
        (piece, end.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snapshot_and_the_stream_come_apart_however_they_arrive() {
        let (mark, stream) = ("0123456789".repeat(4), "*1\r\n$4\r\nPING\r\n");
        let snapshot = format!("REDIS0011 {} almost the mark", &mark[..39]);
        for (line, end) in [(format!("${}", snapshot.len()), ""), (format!("$EOF:{mark}"), &mark)] {
            let wire = [&snapshot, end, stream].concat();
            for step in 1..=wire.len() {
                let (mut transfer, mut pieces) =
                    (Transfer::parse(line.as_bytes()).unwrap(), wire.as_bytes().chunks(step));
                let (mut input, mut taken, mut is_over) = (Vec::new(), Vec::new(), false);
                while !is_over {
                    input.extend(pieces.next().unwrap());
                    let piece;
                    (piece, is_over) = transfer.take(&mut input);
                    taken.extend(piece);
                }
                input.extend(pieces.flatten());
                assert_eq!((&taken[..], &input[..]), (snapshot.as_bytes(), stream.as_bytes()));
            }
        }
        assert!(["$-1", "$EOF:short", "+OK", "$"].iter().all(|line| Transfer::parse(line.as_bytes()).is_none()));
    }
}
