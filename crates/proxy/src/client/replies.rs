//! Puts a client's replies back into the order of its commands.

use std::collections::VecDeque;

use crate::merge::Gather;

/// The replies from the first one that is not complete. A reply that has none before it goes straight to the output.
#[derive(Default)]
pub(super) struct Replies {
    queue: VecDeque<Reply>,
    /// That of the first in the queue.
    first_ticket: u64,
    held_bytes: usize,
}

enum Reply {
    Awaited,
    Gathering(Box<Gather>),
    Complete(Vec<u8>),
}

impl Replies {
    #[inline]
    pub(super) fn outstanding(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The ticket for a reply that is one server's answer.
    #[inline]
    pub(super) fn reserve(&mut self) -> u64 {
        self.push(Reply::Awaited)
    }

    pub(super) fn reserve_for(&mut self, gather: Gather) -> u64 {
        self.push(Reply::Gathering(Box::new(gather)))
    }

    pub(super) fn add(&mut self, output: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        if self.queue.is_empty() {
            return write(output);
        }
        let mut reply = Vec::new();
        write(&mut reply);
        self.held_bytes += reply.len();
        self.push(Reply::Complete(reply));
    }

    #[inline]
    pub(super) fn answer(&mut self, output: &mut Vec<u8>, ticket: u64, part: u16, answer: &[u8]) {
        let index = (ticket - self.first_ticket) as usize;
        let reply = &mut self.queue[index];
        match reply {
            Reply::Awaited if index == 0 => {
                output.extend_from_slice(answer);
                self.pop();
            }
            Reply::Awaited => {
                self.held_bytes += answer.len();
                *reply = Reply::Complete(answer.to_vec());
            }
            Reply::Gathering(gather) => {
                self.held_bytes += answer.len();
                if gather.add(part, answer) {
                    let whole = gather.finish();
                    self.held_bytes = self.held_bytes - gather.held_bytes() + whole.len();
                    *reply = Reply::Complete(whole);
                }
            }
            Reply::Complete(_) => unreachable!("a call is answered once"),
        }
        while let Some(Reply::Complete(reply)) = self.queue.front() {
            output.extend_from_slice(reply);
            self.held_bytes -= reply.len();
            self.pop();
        }
    }

    pub(super) fn trim(&mut self) {
        self.queue.shrink_to(2 * self.queue.len() + 4);
    }

    #[inline]
    fn push(&mut self, reply: Reply) -> u64 {
        self.queue.push_back(reply);
        self.first_ticket + self.queue.len() as u64 - 1
    }

    #[inline]
    fn pop(&mut self) {
        self.queue.pop_front();
        self.first_ticket += 1;
    }
}
