//! An open loop: pipelines leave on a fixed schedule, whether or not the earlier ones have been answered.
//!
//! A wait counts from the moment at which its pipeline was due. A client that waited for each reply would send less
//! during a stall, and so record one slow request where real users would have suffered thousands.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mio::Events;
use ochre_testkit::PATIENCE;

use super::{Load, Request, Template};

#[derive(Clone, Copy)]
pub(in crate::bench) struct Schedule<'a> {
    /// A single command.
    pub(in crate::bench) request: Request<'a>,
    pub(in crate::bench) depth: usize,
    pub(in crate::bench) requests_per_second: f64,
    /// Whether to sleep between pipelines. That leaves the core to others, but blurs each wait by about 0.1 ms.
    pub(in crate::bench) shares_core: bool,
}

impl Load {
    /// Sends pipelines on the connections in turn, and returns the wait for each. `goes_on` is told how many requests
    /// have been sent.
    pub(in crate::bench) fn run_on_schedule(
        &mut self,
        schedule: Schedule,
        mut next_number: impl FnMut() -> u32,
        goes_on: impl Fn(usize) -> bool,
    ) -> anyhow::Result<Vec<Duration>> {
        let Schedule { request, depth, requests_per_second, shares_core } = schedule;
        let (template, period) =
            (Template::new(request.words), Duration::from_secs_f64(depth as f64 / requests_per_second));
        // For each connection, when its unanswered pipelines were due.
        let mut in_flight = vec![VecDeque::new(); self.connections.len()];
        let mut events = Events::with_capacity(self.connections.len());
        let (mut waits, mut pipelines) = (Vec::with_capacity(1 << 20), 0);
        let mut due = Instant::now();

        while goes_on(pipelines * depth) || waits.len() < pipelines {
            let now = Instant::now();
            while due <= now && goes_on(pipelines * depth) {
                let index = pipelines % self.connections.len();
                let connection = &mut self.connections[index];
                if connection.sent == connection.output.len() {
                    connection.output.clear();
                    connection.sent = 0;
                }
                (0..depth).for_each(|_| template.append(&mut connection.output, next_number()));
                connection.awaited += depth;
                connection.send()?;
                in_flight[index].push_back(due);
                (due, pipelines) = (due + period, pipelines + 1);
            }
            ensure!(now < due + PATIENCE, "no reply to `{}` within {PATIENCE:?}", request.words);

            match self.poll.poll(&mut events, Some(Duration::ZERO)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in &events {
                let (connection, in_flight) = (&mut self.connections[event.token().0], &mut in_flight[event.token().0]);
                connection.send()?;
                connection
                    .receive(&[request.reply.as_bytes()], None)
                    .with_context(|| format!("`{}`", request.words))?;
                let answered = in_flight.len() - connection.awaited.div_ceil(depth);
                waits.extend(in_flight.drain(..answered).map(|due| due.elapsed()));
            }
            if shares_core && events.is_empty() {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        }
        Ok(waits)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;

    use ochre_testkit::{Peer, Server};

    use super::*;

    #[test]
    fn a_stall_counts_against_every_pipeline_that_was_due_in_it() {
        let Some(redis) = Server::peer(Peer::Redis) else { return };
        let server = redis.start();
        let (mut client, mut load) = (server.client(), Load::connect(&server, 3).unwrap());
        let request = Request { words: "INCR key:#", reply: ":" };
        let schedule = Schedule { request, depth: 4, requests_per_second: 4000.0, shares_core: true };
        let start = Instant::now();
        client.run("CLIENT PAUSE 300 WRITE");
        let began = OnceCell::new();
        let goes_on = |sent| {
            began.get_or_init(|| start.elapsed());
            sent < 400
        };
        let waits = load.run_on_schedule(schedule, || 0, goes_on).unwrap();
        assert_eq!((waits.len(), client.run("GET key:0").text()), (100, "400"));
        // The last was due after 99 ms.
        assert!(waits.iter().all(|&wait| wait + *began.get().unwrap() >= Duration::from_millis(195)), "{waits:?}");
    }
}
