//! How soon keys that share a deadline, and that nobody reads, are really gone.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use ochre_testkit::Server;

use super::load::{Fill, Request};
use super::report::{Table, Verdict};
use super::workloads::EXPIRY;
use super::{Bench, CONTESTANTS};
use crate::machine::on_cores;

const EXPIRING: u32 = 200_000;
const TARGET: Duration = Duration::from_secs(1);
/// How long a server is watched.
const LIMIT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub(super) fn measure(bench: &Bench) -> anyhow::Result<Table> {
    let title = format!("Seconds until {EXPIRING} unread keys with one deadline are gone, by DBSIZE.");
    let mut table = Table::new(title, &[&CONTESTANTS]);
    for (name, staying) in EXPIRY.iter().filter(|(name, _)| bench.wants(name)) {
        eprintln!("expiring keys {name}");
        let outcomes = on_cores(&[bench.cores.load], || {
            // Each server ends after its turn, so that its clean-up does not take the core from the next.
            let turn = |(server, name)| watch(&server, staying).context(name);
            bench
                .start_contestants(&[bench.cores.server], &[])?
                .into_iter()
                .zip(CONTESTANTS)
                .map(turn)
                .collect::<anyhow::Result<Vec<_>>>()
        })?;
        let figures = outcomes.iter().map(|outcome| match outcome {
            Outcome::Gone { seconds } => format!("{seconds:.2}"),
            Outcome::Lingering { share_gone } => {
                format!("{:.0}% after {}", (share_gone * 100.0).floor(), LIMIT.as_secs())
            }
        });
        let seconds = if let Outcome::Gone { seconds } = outcomes[0] { seconds } else { f64::INFINITY };
        table.add(name, figures, Verdict::at_most(TARGET.as_secs_f64(), seconds));
    }
    Ok(table)
}

enum Outcome {
    Gone { seconds: f64 },
    Lingering { share_gone: f64 },
}

fn watch(server: &Server, staying: &Fill) -> anyhow::Result<Outcome> {
    let start = Instant::now();
    staying.send_to(server)?;
    // Five times as many keys took this long, so the deadline falls well after the last write.
    let deadline_ms = (SystemTime::now() + start.elapsed()).duration_since(UNIX_EPOCH)?.as_millis() as u64;
    let deadline = UNIX_EPOCH + Duration::from_millis(deadline_ms);
    let words = format!("SET old:######## 0123456789abcdefghijklmnopqrstuv PXAT {deadline_ms}");
    Fill::once(Request { words: &words, reply: "+OK" }, EXPIRING).send_to(server)?;

    let mut client = server.client();
    let mut left = || client.run("DBSIZE").integer() - i64::from(staying.numbers);
    ensure!(left() == i64::from(EXPIRING), "keys were missing before their deadline, or writing them outlasted it");
    sleep(deadline.duration_since(SystemTime::now()).unwrap_or_default());
    loop {
        let (left, waited) = (left(), deadline.elapsed().unwrap_or_default());
        ensure!(left >= 0, "keys are gone that should have stayed");
        if left == 0 {
            return Ok(Outcome::Gone { seconds: waited.as_secs_f64() });
        } else if waited >= LIMIT {
            return Ok(Outcome::Lingering { share_gone: 1.0 - left as f64 / f64::from(EXPIRING) });
        }
        sleep(POLL_INTERVAL);
    }
}
