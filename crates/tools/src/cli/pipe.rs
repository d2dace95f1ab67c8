//! `--pipe`: streams standard input to the server, and counts the replies.
//!
//! The input is not parsed, so the number of its requests is unknown. An ECHO of random text follows it, and marks the
//! last reply. Replies are read all along, since a server stops reading from a client that does not.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::ensure;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ochre_resp::{Value, encode};

use super::{complain, lost, print};
use crate::Verdict;
use crate::client::printable;
use crate::wire::Wire;

#[derive(Default)]
struct Tally {
    replies: u64,
    errors: u64,
}

pub(super) fn run(wire: &mut Wire, patience: Duration) -> anyhow::Result<Verdict> {
    let mut tally = Tally::default();
    let outcome = transfer(wire, patience, &mut tally);
    print(format!("errors: {}, replies: {}\n", tally.errors, tally.replies));
    outcome.and(Ok(if tally.errors == 0 { Verdict::Sound } else { Verdict::Faulty }))
}

fn transfer(wire: &mut Wire, patience: Duration, tally: &mut Tally) -> anyhow::Result<()> {
    let mark = format!("{:032x}", fastrand::u128(..));
    let (mut piece, mut unsent) = (vec![0; 64 * 1024], Vec::new());
    let (mut has_read_all, mut has_sent_all) = (false, false);
    loop {
        if unsent.is_empty() && !has_read_all {
            let len = io::stdin().read(&mut piece)?;
            unsent.extend(&piece[..len]);
            has_read_all = len == 0;
            if has_read_all {
                unsent.extend(b"\r\n");
                encode::command(&mut unsent, &["ECHO", &mark]);
            }
        }
        // If this fails, the replies may say why.
        let is_sent = wire.try_send(&mut unsent);
        if has_read_all && !has_sent_all && matches!(is_sent, Ok(true)) {
            has_sent_all = true;
            print("All data transferred. Waiting for the last reply...\n");
        }
        while let Some(reply) = wire.try_receive().map_err(lost)? {
            if reply.as_text() == Some(mark.as_bytes()) {
                print("Last reply received from server.\n");
                return Ok(());
            }
            tally.replies += 1;
            if let Value::Error(text) = reply {
                tally.errors += 1;
                complain(printable(&text));
            }
        }
        let awaited = match is_sent.map_err(lost)? {
            false => PollFlags::POLLIN | PollFlags::POLLOUT,
            true if has_read_all => PollFlags::POLLIN,
            true => continue,
        };
        let limit = Some(patience).filter(|it| has_sent_all && !it.is_zero()).and_then(|it| it.try_into().ok());
        let events = poll(&mut [PollFd::new(wire.as_fd(), awaited)], limit.unwrap_or(PollTimeout::NONE))?;
        ensure!(events > 0, "No replies for {} seconds: exiting.", patience.as_secs_f64());
    }
}
