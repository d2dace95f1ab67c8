//! The end of a stream, in blocks, so that it grows and shrinks without moving.

use std::collections::VecDeque;

pub(crate) struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    spare: Option<Vec<u8>>,
    start: u64,
    end: u64,
}

const BLOCK_BYTES: usize = 16 * 1024;

impl Backlog {
    pub(crate) fn at(offset: u64) -> Self {
        Self { blocks: VecDeque::new(), spare: None, start: offset, end: offset }
    }

    pub(crate) fn len(&self) -> u64 {
        self.end - self.start
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        (self.blocks.len() * BLOCK_BYTES) as u64
    }

    /// Whether it has all that follows `offset`.
    pub(crate) fn reaches(&self, offset: u64) -> bool {
        (self.start..=self.end).contains(&offset)
    }

    pub(crate) fn append(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.blocks.back().is_none_or(|block| block.len() == BLOCK_BYTES) {
                self.blocks.push_back(self.spare.take().unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES)));
            }
            let block = self.blocks.back_mut().expect("there is one now");
            let (head, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - block.len()));
            block.extend_from_slice(head);
            bytes = rest;
        }
    }

    /// Appends up to `max_len` bytes that follow `offset`, which it reaches.
    pub(crate) fn read(&self, offset: u64, max_len: usize, out: &mut Vec<u8>) {
        let (distance, mut left) = ((offset - self.start) as usize, max_len);
        let mut skipped = distance % BLOCK_BYTES;
        for block in self.blocks.range(distance / BLOCK_BYTES..) {
            let rest = &block[std::mem::take(&mut skipped)..];
            out.extend_from_slice(&rest[..rest.len().min(left)]);
            left -= rest.len().min(left);
            if left == 0 {
                break;
            }
        }
    }

    /// Frees the blocks that have nothing past `offset`.
    pub(crate) fn trim(&mut self, offset: u64) {
        while self.start + BLOCK_BYTES as u64 <= offset.min(self.end) {
            self.spare = self.blocks.pop_front();
            self.spare.iter_mut().for_each(Vec::clear);
            self.start += BLOCK_BYTES as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_like_the_end_of_one_long_vector() {
        const FIRST: u64 = 12_345;
        let (mut rng, mut backlog, mut model) = (fastrand::Rng::with_seed(1), Backlog::at(FIRST), Vec::new());
        let mut kept = 0;
        for _ in 0..2000 {
            let len = rng.choice([0, 1, 50, BLOCK_BYTES - model.len() % BLOCK_BYTES, 40_000]).unwrap();
            let bytes = Vec::from_iter(std::iter::repeat_n(rng.u8(..), len));
            backlog.append(&bytes);
            model.extend(bytes);
            kept = rng.usize(kept..=model.len());
            backlog.trim(FIRST + kept as u64);
            assert!(backlog.memory_bytes() <= (model.len() - kept + 2 * BLOCK_BYTES) as u64);

            let (from, max_len, mut read) = (rng.usize(kept..=model.len()), rng.usize(..50_000), Vec::new());
            assert!(backlog.reaches(FIRST + from as u64) && !backlog.reaches(FIRST + model.len() as u64 + 1));
            backlog.read(FIRST + from as u64, max_len, &mut read);
            assert_eq!(read, model[from..model.len().min(from + max_len)]);
        }
    }
}
